from types import SimpleNamespace

import numpy as np
import pytest
from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

from facefront.evolution.loop import (
    crowding_distances,
    pareto_ranks,
    rank_by_nsga2,
    rank_by_tournament,
)
from facefront.evolution.state import non_dominated_indices


def individuals(points):
    return [SimpleNamespace(cost=cost, error=error) for cost, error in points]


@pytest.mark.parametrize("seed", range(20))
def test_ranks_and_crowding_agree_with_pymoo(seed):
    points = np.random.default_rng(seed).integers(0, 15, (50, 2)).astype(float)
    fronts, ranks = NonDominatedSorting().do(points, return_rank=True)
    np.testing.assert_array_equal(pareto_ranks(points), ranks)
    np.testing.assert_array_equal(
        points[non_dominated_indices(points)], np.unique(points[fronts[0]], axis=0)
    )
    for front in fronts:
        if len(distinct := np.unique(points[front], axis=0)) > 1:
            # pymoo takes the mean of the box's two edges, and the paper their sum.
            expected = 2 * calc_crowding_distance(distinct)
            np.testing.assert_allclose(crowding_distances(distinct), expected)


def test_crowding_of_a_flat_objective_is_never_nan():
    assert crowding_distances(np.array([[1.0, 5], [2, 5], [4, 5]])).tolist() == [np.inf, 1, np.inf]
    assert crowding_distances(np.array([[1.0, 5]])).tolist() == [np.inf]


def test_nsga2_orders_by_rank_then_crowding_and_puts_copies_last():
    points = [(0, 0.9), (1, 0.8), (2, 0.7), (9, 0.1), (9, 0.9), (2, 0.7)]
    ranking = rank_by_nsga2(individuals(points), np.random.default_rng(0))
    ordered = [points[index] for index in ranking.order]
    assert set(ordered[:2]) == {(0, 0.9), (9, 0.1)}
    assert ordered[2:] == [(2, 0.7), (1, 0.8), (9, 0.9), (2, 0.7)]
    assert ranking.fitness.tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("rank", "tied"),
    [(rank_by_nsga2, individuals([(2, 0.5)] * 10)), (rank_by_tournament, np.ones(10))],
)
def test_among_equals_the_seed_alone_decides(rank, tied):
    first, again, other = (rank(tied, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert first.order.tolist() == again.order.tolist() != other.order.tolist()
    assert sorted(first.order) == list(range(10))
    assert np.isfinite(first.fitness).all()


def test_the_tournament_keeps_the_best_and_gives_the_middle_a_chance():
    candidates = np.linspace(0, 1, 20)
    orders = [rank_by_tournament(candidates, np.random.default_rng(s)).order for s in range(300)]
    survival = np.bincount(np.array(orders)[:, :10].ravel(), minlength=20) / 300
    assert survival[0] == 1
    assert survival[19] == 0
    assert 0.05 < survival[12] < survival[7] < 0.95
