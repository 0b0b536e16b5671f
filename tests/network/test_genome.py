from dataclasses import replace

import numpy as np
import pytest

from facefront.network.genome import DenseNetwork
from facefront.network.topologies import dense_network, reference_fields, reference_network


@pytest.fixture
def network():
    mask = np.array([[1, 0, 1], [0, 1, 0], [0, 0, 1]], bool)
    weights = np.arange(1, 10).reshape(3, 3)
    return DenseNetwork(weights, mask, np.zeros(3), np.ones(2)).to_sparse()


def test_the_sparse_form_lists_the_weights_under_the_mask(network):
    assert network.starts.tolist() == [0, 2, 3, 4]
    assert network.sources.tolist() == [0, 2, 1, 2]
    assert network.to_dense().weights.tolist() == [[1, 0, 3], [0, 5, 0], [0, 0, 9]]
    assert (network.hidden, network.connections) == (2, 4 + 3 + 2)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("sources", np.int32([0, 3, 1, 2]), "between 0 and 2"),
        ("sources", np.int32([-1, 2, 1, 2]), "between 0 and 2"),
        ("sources", np.int32([2, 2, 1, 2]), "must ascend"),
        ("sources", np.int64([0, 2, 1, 2]), "4 of int32"),
        ("starts", np.int32([0, 2, 2, 4]), "at least one input"),
        ("starts", np.int32([0, 2, 5, 4]), "must run from 0"),
        ("starts", np.int32([0, 2, 3, 5]), "must run from 0"),
        ("biases", np.float32([0, 0]), "3 of float32"),
        ("output_weights", np.float32([1, np.nan]), "finite"),
        ("inputs", 0, "cannot have 0 inputs"),
    ],
)
def test_an_invalid_network_cannot_be_made(network, field, value, message):
    with pytest.raises(ValueError, match=message):
        replace(network, **{field: value})


def test_the_reference_topology_is_the_papers():
    network = reference_network((20, 20), np.random.default_rng(0))
    assert (network.inputs, network.hidden, network.connections) == (400, 52, 2905)
    assert np.abs(network.parameters()).max() <= 0.05
    fields = reference_fields((20, 20))
    assert [field[2:] for field in fields] == [(10, 10)] * 4 + [(5, 5)] * 16 + [(5, 20)] * 6
    assert [field.top for field in fields[20:]] == [0, 3, 6, 9, 12, 15]


@pytest.mark.parametrize("shape", [(19, 19), (12, 33), (3, 2), (1, 1)])
def test_each_kind_of_field_covers_any_window(shape):
    fields = reference_fields(shape)
    for kind in (fields[:4], fields[4:20], fields[20:]):
        assert np.any([field.mask(shape) for field in kind], axis=0).all()
    assert reference_network(shape, np.random.default_rng(0)).hidden == 52


def test_a_dense_network_has_every_connection_to_its_hidden_units():
    assert dense_network(7, 3, np.random.default_rng(0)).connections == 7 * 3 + 3 + 3 + 1
