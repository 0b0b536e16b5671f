import pickle

import numpy as np
import pytest

from facefront.network.kernels import squared_error_blocks
from facefront.network.passes import SampleBlocks, make_workspace, predict_scores
from facefront.network.rprop import train_rprop

# Patterns, inputs, hidden units and density: around the edges of blocks and tiles.
CASES = [(1, 1, 0, 1), (127, 47, 1, 0.3), (128, 48, 3, 1), (129, 49, 5, 0.1), (300, 150, 9, 0.2)]


def plain_scores(network, parameters, rows):
    """The network in float64, one connection at a time."""
    count, hidden = len(network.sources), network.hidden
    sums = np.tile(parameters[count : count + hidden + 1], (len(rows), 1)).astype(float)
    for weight, source, unit in zip(parameters, network.sources, network.targets, strict=False):
        sums[:, unit] += weight * rows[:, source]
    return np.tanh(sums[:, :-1]) @ parameters[count + hidden + 1 :] + sums[:, -1]


@pytest.fixture(params=CASES, ids=str)
def case(request, random_network):
    count, inputs, hidden, density = request.param
    rng = np.random.default_rng(count)
    rows = rng.uniform(-1, 1, (count, inputs))
    return random_network(rng, inputs, hidden, density), rows, rng.random(count) < 0.5


def test_scores_and_errors_equal_plain_evaluation(case, evaluate_errors):
    network, rows, positive = case
    expected = plain_scores(network, network.parameters(), rows)
    np.testing.assert_allclose(predict_scores(network, rows), expected, atol=2e-4)
    measured = evaluate_errors(network, SampleBlocks(rows, positive))
    assert measured.n_errors == ((expected > 0) != positive).sum()
    squared_error = (np.tanh(expected) - np.where(positive, 1, -1)) ** 2
    assert measured.mse == pytest.approx(squared_error.mean(), rel=1e-4)


def test_gradient_equals_finite_differences(case):
    network, rows, positive = case
    parameters = network.parameters()
    gradient = np.empty_like(parameters)
    samples, workspace = SampleBlocks(rows, positive), make_workspace(network)
    for _ in range(2):  # nothing may be left over from the first call
        squared_error_blocks(workspace, parameters, samples.blocks, samples.targets, gradient)

    def loss(values):
        answers = np.tanh(plain_scores(network, values, rows))
        return ((answers - np.where(positive, 1, -1)) ** 2).sum() / 2

    nudges = 1e-5 * np.eye(len(parameters))
    expected = [(loss(parameters + nudge) - loss(parameters - nudge)) / 2e-5 for nudge in nudges]
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=2e-3)


def test_a_network_without_connections_answers_with_its_bias(random_network):
    network = random_network(np.random.default_rng(0), 5, 0, density=0)
    assert network.connections == 1
    np.testing.assert_array_equal(predict_scores(network, np.ones((3, 5))), [network.biases[0]] * 3)


def test_data_of_another_width_never_reaches_a_kernel(random_network):
    network, rows = random_network(np.random.default_rng(0), 5, 2), np.ones((3, 4))
    with pytest.raises(ValueError, match="5 inputs, but the data has 4"):
        predict_scores(network, rows)
    samples = SampleBlocks(rows, np.ones(3, bool))
    with pytest.raises(ValueError, match="5 inputs, but the data has 4"):
        train_rprop(network, samples, samples, 1)


def test_patterns_come_back_from_a_pickle_equal_and_aligned(case):
    _, rows, positive = case
    original = SampleBlocks(rows, positive)
    copy = pickle.loads(pickle.dumps(original))
    np.testing.assert_array_equal(copy.blocks, original.blocks)
    np.testing.assert_array_equal(copy.targets, original.targets)
    assert copy.blocks.ctypes.data % 64 == 0
