import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from facefront.evolution.indicators import (
    MedianSpread,
    ObjectiveBounds,
    compare_methods,
    hypervolume_history,
)
from facefront.evolution.state import EvolutionHistory, non_dominated_indices

BOX = ObjectiveBounds(np.zeros(2), np.array([4.0, 5.0]))  # 20 unit squares
STAIRS = np.array([[0.0, 4], [1, 2], [3, 0]])  # columns of 1, 3, 3 and 5 squares
CORNER = np.array([[2.0, 1]])  # columns of 0, 0, 4 and 4
INSIDE = np.array([[3.0, 3]])  # columns of 0, 0, 0 and 2


def test_hypervolume_and_coverage_difference_on_worked_fronts():
    assert BOX.hypervolume(STAIRS) == pytest.approx(12 / 20)
    assert BOX.hypervolume(CORNER) == pytest.approx(8 / 20)
    assert BOX.coverage_difference(STAIRS, CORNER) == pytest.approx(5 / 20)
    assert BOX.coverage_difference(CORNER, STAIRS) == pytest.approx(1 / 20)
    assert BOX.coverage_difference(INSIDE, STAIRS) == 0


def test_standing_on_worked_trials():
    result = compare_methods([STAIRS, STAIRS, CORNER], [CORNER, INSIDE], BOX)
    # In twentieths, D is 5, 10, 5, 10, 0, 6 and the reverse is 1, 0, 1, 0, 0, 0.
    assert result.coverage_difference.median == pytest.approx(5.5 / 20)
    assert result.coverage_difference.mad == pytest.approx(2.5 / 20)
    assert result.delta.median == pytest.approx(5 / 20)
    assert result.better == MedianSpread(
        0.5, 0
    )  # an equal front is neither beaten nor incomparable
    assert result.incomparable == MedianSpread(0.5, 0)
    # The hypervolumes rank 4.5, 4.5 and 2.5 of five: a sum of 11.5, for a mean of 9 and variance 3.
    assert result.p_value == pytest.approx(2 * norm.sf(2.5 / np.sqrt(3)))


def test_the_box_is_shared_and_reaches_beyond_the_worst_even_when_flat():
    box = ObjectiveBounds.around([np.array([[1.0, 7]]), np.array([[11.0, 7]])])
    assert box.lower.tolist() == [1, 7]
    assert box.hypervolume(np.array([[1.0, 7]])) == pytest.approx(1)
    assert box.hypervolume(np.array([[11.0, 7]])) == pytest.approx(1 / 11)


fronts = (
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=5)
    .map(lambda points: np.array(points) / [1, 2000])
    .map(lambda points: points[non_dominated_indices(points)])
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(fronts, fronts)
def test_equation_12(a, b):
    box = ObjectiveBounds.around([a, b])
    better = not np.array_equal(a, b) and all((a <= point).all(axis=1).any() for point in b)
    assert (box.coverage_difference(a, b) > 0 and box.coverage_difference(b, a) == 0) == better
    assert not better or box.hypervolume(a) > box.hypervolume(b)  # (11)


def test_hypervolume_history_counts_each_entrant_from_its_generation_on():
    history = EvolutionHistory(
        np.ones((2, 1)), np.ones((2, 1), int), np.array([[0.0, 3, 3], [2, 2, 1]])
    )
    assert hypervolume_history(history, BOX) == pytest.approx([2 / 20, 2 / 20, 8 / 20])
