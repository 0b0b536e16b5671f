"""Who survives: by a scalar fitness and a tournament, or by Pareto rank and crowding."""

from collections.abc import Sequence
from typing import NamedTuple

import moocore
import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.evolution.state import Evaluated, objectives

_OPPONENTS = 5


class Ranking(NamedTuple):
    """`order` lists candidates from the first to survive; `badness` is what benefits compare."""

    order: Int64Array
    badness: Float64Array


def rank_by_tournament(fitness: Float64Array, rng: np.random.Generator) -> Ranking:
    """EP-style tournament: a candidate wins against each random opponent that is no fitter."""
    count = len(fitness)
    opponents = (np.arange(count)[:, None] + rng.integers(1, count, (count, _OPPONENTS))) % count
    wins = (fitness[:, None] <= fitness[opponents]).sum(axis=1)
    return Ranking(np.lexsort((rng.random(count), fitness, -wins)), fitness)


def rank_by_nsga2(candidates: Sequence[Evaluated], rng: np.random.Generator) -> Ranking:
    """By Pareto rank, then by crowding distance; but every distinct point before any copy."""
    points = objectives(candidates)
    ranks = pareto_ranks(points)
    shuffled = rng.permutation(len(points))
    is_copy = np.ones(len(points), np.bool_)
    is_copy[shuffled[np.unique(points[shuffled], axis=0, return_index=True)[1]]] = False
    distances = np.zeros(len(points))
    for rank in np.unique(ranks):
        front = (ranks == rank) & ~is_copy
        distances[front] = crowding_distances(points[front])
    order = np.lexsort((rng.random(len(points)), -distances, ranks, is_copy))  # (4)
    return Ranking(order, ranks.astype(np.float64))


def pareto_ranks(points: Float64Array) -> Int64Array:
    """0 for the points that none dominates, 1 for those that only these dominate, and so on."""
    ranks: Int64Array = moocore.pareto_rank(points).astype(np.int64)
    return ranks - int(ranks.min())  # moocore's first rank depends on its version


def crowding_distances(front: Float64Array) -> Float64Array:
    """The edges of the box between a point's neighbours, as shares of the front's extent."""
    distances = np.zeros(len(front))
    for objective in front.T:
        order = np.argsort(objective, kind="stable")
        ascending = objective[order]
        if (extent := ascending[-1] - ascending[0]) > 0:
            distances[order[1:-1]] += (ascending[2:] - ascending[:-2]) / extent
        distances[order[[0, -1]]] = np.inf
    return distances
