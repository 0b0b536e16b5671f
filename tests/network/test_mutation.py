from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare, poisson

from facefront.evolution.loop import OffspringPlan, draw_operators
from facefront.network import paper_mutation as mutation
from facefront.network.genome import DenseNetwork
from facefront.network.paper_mutation import draw_rank, paper_operators
from facefront.network.topologies import dense_network, reference_network

SHAPE = (20, 20)


@pytest.fixture(scope="module")
def parent():
    return reference_network(SHAPE, np.random.default_rng(0))


def children(parent, operator, count=200):
    return (operator(parent.to_dense(), np.random.default_rng(seed)) for seed in range(count))


def mutate(parent, chosen, shape, rng):
    return (
        OffspringPlan(None, chosen, rng)
        .mutate(parent.to_dense(), paper_operators(shape))
        .to_sparse()
    )


def extent(pixels):
    """The height and width of the smallest rectangle around the pixels."""
    return np.ptp(np.nonzero(pixels.reshape(SHAPE)), axis=1) + 1


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    shape=st.tuples(st.integers(1, 6), st.integers(1, 6)),
    is_table=st.booleans(),
    hidden=st.integers(0, 3),
    choices=st.lists(st.integers(0, 7), max_size=60),
    seed=st.integers(0, 2**32),
)
def test_any_sequence_of_operators_leaves_a_valid_graph(shape, is_table, hidden, choices, seed):
    rng = np.random.default_rng(seed)
    network = dense_network(shape[0] * shape[1], hidden, rng)
    window = None if is_table else shape
    for choice in choices:
        network = mutate(network, np.array([choice % len(paper_operators(window))]), window, rng)
        dense = network.to_dense()
        assert dense.mask[:-1].any(axis=1).all()
        assert dense.mask.shape == (len(dense.output_weights) + 1, shape[0] * shape[1])


def test_mutation_leaves_the_parent_alone(parent):
    before = parent.parameters()
    mutate(parent, np.arange(8), SHAPE, np.random.default_rng(0))
    np.testing.assert_array_equal(parent.parameters(), before)


def test_tables_get_no_receptive_field_operators():
    assert len(paper_operators(SHAPE)) == 8
    assert [operator.name.endswith("RF") for operator in paper_operators(None)] == [False] * 5


def test_a_child_gets_one_operator_more_than_a_poisson_number():
    rng = np.random.default_rng(0)
    drawn = [draw_operators(np.array([0.25, 0, 0.75]), rng) for _ in range(4000)]
    counts = np.bincount([len(operators) for operators in drawn])
    assert counts[0] == 0
    np.testing.assert_allclose(counts[1:5] / 4000, poisson.pmf(range(4), 1), atol=0.025)
    shares = np.bincount(np.concatenate(drawn)) / counts.dot(range(len(counts)))
    np.testing.assert_allclose(shares, [0.25, 0, 0.75], atol=0.02)


def rank_probabilities(count):
    """Equation 1 at eta = 2 gives a rank below r when u < 1 - (1 - r / W)^2."""
    return np.diff(1 - (1 - np.arange(count + 1) / count) ** 2)


def test_ranks_follow_equation_1():
    rng = np.random.default_rng(0)
    counts = np.bincount([draw_rank(10, rng) for _ in range(20_000)])
    assert chisquare(counts, 20_000 * rank_probabilities(10)).pvalue > 0.01


def test_deletion_ranks_connections_and_units_by_magnitude():
    weights = np.float32([3, -1, 4, -2])
    by_magnitude, expected = [1, 3, 0, 2], 2000 * rank_probabilities(4)

    mask = np.ones((1, 4), bool)
    direct = DenseNetwork(weights[None], mask, np.zeros(1), np.zeros(0)).to_sparse()
    gone = sum(~child.mask[0] for child in children(direct, mutation.delete_connection, 2000))
    assert chisquare(gone[by_magnitude], expected).pvalue > 0.01

    units = DenseNetwork(np.ones((5, 1)), np.ones((5, 1), bool), np.zeros(5), weights).to_sparse()
    left = (child.output_weights for child in children(units, mutation.delete_node, 2000))
    gone = sum(~np.isin(weights, output_weights) for output_weights in left)
    assert chisquare(gone[by_magnitude], expected).pvalue > 0.01


def test_add_connection_adds_one_small_weight_and_may_reach_the_output(parent):
    before, units = parent.to_dense(), set()
    for child in children(parent, mutation.add_connection, 400):
        ((unit, source),) = np.argwhere(child.mask != before.mask)
        assert 0 < abs(child.weights[unit, source]) <= 0.05
        units.add(unit)
    assert parent.hidden in units


def test_add_node_reads_a_sixteenth_of_the_inputs(parent):
    fan_ins = [child.mask[52].sum() for child in children(parent, mutation.add_node)]
    assert np.mean(fan_ins) == pytest.approx(25, abs=1)


def test_add_node_rf_reads_a_rectangle_of_2_to_100_pixels(parent):
    for child in children(parent, partial(mutation.add_field_node, SHAPE)):
        assert child.hidden == 53
        assert 2 <= child.mask[52].sum() == extent(child.mask[52]).prod() <= 100


def test_add_connection_rf_fills_a_rectangle_and_keeps_the_old_weights(parent):
    before = parent.to_dense()
    for child in children(parent, partial(mutation.add_field, SHAPE)):
        new = child.mask != before.mask
        (unit,) = np.flatnonzero(new.any(axis=1))
        rows, columns = np.nonzero(new[unit].reshape(SHAPE))
        around = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        assert child.mask[unit].reshape(SHAPE)[around].all()
        assert extent(new[unit]).prod() <= 100
        np.testing.assert_array_equal(child.weights[before.mask], before.weights[before.mask])


def test_delete_connection_rf_clears_an_unbroken_row_or_column():
    mask = np.array([[1, 1, 0, 1], [0, 1, 1, 1]], bool).reshape(1, 8)
    network = DenseNetwork(np.ones((1, 8)), mask, np.zeros(1), np.zeros(0)).to_sparse()
    cleared = {
        tuple(np.flatnonzero(child.mask != mask))
        for child in children(network, partial(mutation.delete_field_line, (2, 4)))
    }
    assert cleared == {(0, 1), (3,), (5, 6, 7)} | {(0,), (1, 5), (6,), (3, 7)}


def test_jog_moves_three_weights_in_ten_by_a_hundredth(parent):
    child = next(children(parent, mutation.jog_weights)).to_sparse()
    moves = child.parameters() - parent.parameters()
    assert np.mean(moves != 0) == pytest.approx(0.3, abs=0.03)
    assert moves[moves != 0].std() == pytest.approx(0.01, rel=0.1)
