"""Differential evolution in the unit cube, knowing nothing of what it maximises."""

import numpy as np

from facefront.base.arrays import Float64Array

_F = 0.8
_CR = 0.95
_SAME_POINT = 1e-3


class DifferentialEvolution:
    """`ask` for a generation's points, then `tell` their scores. `size` must be 4 to evolve."""

    def __init__(self, size: int, dimensions: int, generator: np.random.Generator) -> None:
        self._generator = generator
        self._population = np.empty((size, dimensions))
        self._fitness = np.full(size, -np.inf)
        self._tried = np.empty((0, dimensions))

    def ask(self) -> Float64Array:
        size, dimensions = self._population.shape
        if len(self._tried) == 0:  # uniform, but one to a stratum: few points must cover the range
            strata = np.tile(np.arange(size)[:, None], dimensions)
            jitter = self._generator.random(strata.shape)
            return np.asarray((self._generator.permuted(strata, axis=0) + jitter) / size)
        children: Float64Array = np.empty((0, dimensions))
        for target in range(size):
            child = self._offspring(target)
            if np.abs(np.vstack([self._tried, children]) - child).max(axis=1).min() < _SAME_POINT:
                child = self._generator.random(dimensions)  # a repeat would teach nothing
            children = np.vstack([children, child])
        return children

    def tell(self, points: Float64Array, scores: Float64Array) -> None:
        wins = scores >= self._fitness  # equation 8, for a maximum
        self._population[wins], self._fitness[wins] = points[wins], scores[wins]
        self._tried = np.vstack([self._tried, points])

    def _offspring(self, target: int) -> Float64Array:
        others = np.delete(self._population, target, axis=0)
        base, plus, minus = self._generator.choice(others, 3, replace=False)
        mutant = np.clip(base + _F * (plus - minus), 0, 1)  # equation 6
        crossed = self._generator.random(len(mutant)) <= _CR
        crossed[self._generator.integers(len(mutant))] = True
        child: Float64Array = np.where(crossed, mutant, self._population[target])  # equation 7
        return child
