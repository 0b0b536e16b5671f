"""Differential evolution (DE) that maximizes a score over the unit cube."""

import numpy as np

from facefront.base.arrays import Float64Array

_F = 0.8  # the paper's mutation factor
_CR = 0.95  # the paper's crossover rate
_SAME_POINT = 1e-3  # the distance along every axis within which a point is a repeat


class DifferentialEvolution:
    """An ask-and-tell optimizer: `ask` for a generation's points, then `tell` their scores."""

    def __init__(self, size: int, dimensions: int, rng: np.random.Generator) -> None:
        """Create a population of `size` points. It needs at least 4 to get past one generation."""
        self._rng = rng
        self._population = np.empty((size, dimensions))
        self._fitness = np.full(size, -np.inf)
        self._tried = np.empty((0, dimensions))

    def ask(self) -> Float64Array:
        """Return the next points to score, of shape (size, dimensions), each from 0 to 1."""
        size, dimensions = self._population.shape
        if len(self._tried) == 0:  # uniform, but one to a stratum: few points must cover the range
            strata = np.tile(np.arange(size)[:, None], dimensions)
            jitter = self._rng.random(strata.shape)
            return np.asarray((self._rng.permuted(strata, axis=0) + jitter) / size)
        children: Float64Array = np.empty((0, dimensions))
        for target in range(size):
            child = self._make_offspring(target)
            if np.abs(np.vstack([self._tried, children]) - child).max(axis=1).min() < _SAME_POINT:
                child = self._rng.random(dimensions)  # a repeat would teach nothing
            children = np.vstack([children, child])
        return children

    def tell(self, points: Float64Array, scores: Float64Array) -> None:
        """Replace each member by its new point, if that scored at least as well."""
        wins = scores >= self._fitness  # equation 8, for a maximum
        self._population[wins], self._fitness[wins] = points[wins], scores[wins]
        self._tried = np.vstack([self._tried, points])

    def _make_offspring(self, target: int) -> Float64Array:
        """Return a new point for the member at index `target`, by mutation and crossover."""
        others = np.delete(self._population, target, axis=0)
        base, plus, minus = self._rng.choice(others, 3, replace=False)
        mutant = np.clip(base + _F * (plus - minus), 0, 1)  # equation 6
        crossed = self._rng.random(len(mutant)) <= _CR
        crossed[self._rng.integers(len(mutant))] = True
        child: Float64Array = np.where(crossed, mutant, self._population[target])  # equation 7
        return child
