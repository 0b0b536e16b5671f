"""A trained machine, and all that a fitted estimator keeps."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.base.checks import MAX_FEATURE_VALUE
from facefront.base.errors import InputError
from facefront.compute.pool import open_pool
from facefront.svm.one_vs_one import count_pairs, decide
from facefront.svm.points import (
    Features,
    Points,
    dense_rows,
    map_rows,
    take_points,
    write_distances,
)
from facefront.svm.solver.kernel_values import exponentiate, padded
from facefront.svm.trials import SearchState

_ROWS_AT_ONCE = 256
_PAIRS_AT_ONCE = 2**21  # over those rows; with many classes, this is the limit


@dataclass(frozen=True, eq=False)
class SVMModel:
    """An RBF support vector machine, in the layout of `one_vs_one.py`.

    A regression has one pair, whose second class is empty and whose decision is the prediction.
    """

    gamma: float
    vectors: Points  # by class
    support: Int64Array  # their rows in the training data
    class_starts: Int64Array
    coefficients: Float64Array
    intercepts: Float64Array
    sigmoids: Float64Array
    regression: bool = False
    metric: Float64Array | None = None  # maps rows to the space of `vectors`, by `map_rows`

    def __post_init__(self) -> None:
        starts, count = self.class_starts, len(self.vectors)
        if starts.ndim != 1 or len(starts) < 3 or (np.diff(starts) < 0).any():
            raise InputError("the machine's classes are not in order")
        pairs = count_pairs(self.classes)
        if (
            (starts[0], starts[-1]) != (0, count)
            or not ((starts >= 0) & (starts <= count)).all()
            or self.support.shape != (count,)
            or self.coefficients.shape != (self.classes - 1, count)
            or self.intercepts.shape != (pairs,)
            or self.sigmoids.shape != (pairs, 2)
        ):
            raise InputError("the machine's parts do not match its support vectors and classes")
        if ((self.support < 0) | (self.support > np.iinfo(np.int32).max)).any():
            raise InputError("the machine's support holds an index that no training row can have")
        numbers = self.gamma, self.coefficients, self.intercepts, self.sigmoids
        if not all(np.isfinite(part).all() for part in numbers) or self.gamma <= 0:
            raise InputError("the machine holds a number that is not finite, or a gamma below 0")
        centre = self.vectors.centre
        if (
            self.metric is None
            and centre is not None
            and (abs(centre) > 2 * MAX_FEATURE_VALUE).any()
        ):
            raise InputError("the machine's centre lies beyond any row that it could have seen")
        if self.regression and starts[1:].tolist() != [count, count]:
            raise InputError("the machine is a regression, but has classes")
        if self.metric is not None:
            width = self.vectors.matrix.shape[1]
            fits = self.vectors.centre is not None and self.metric.shape in (
                (width,),
                (width, width),
            )
            if not fits or not np.isfinite(self.metric).all():
                raise InputError("the machine's metric does not match its support vectors")

    @property
    def classes(self) -> int:
        return len(self.class_starts) - 1

    def respond(
        self, X: Features, answer: Callable[[Float64Array, int], Array], jobs: int | None
    ) -> Array:
        """`answer(the pairs' decision values, the number of classes)`, a tile of rows at a time."""
        if X.shape[1] != (width := self.vectors.matrix.shape[1]):
            raise InputError(f"X has {X.shape[1]} features, but the machine has {width}")
        stride = min(_ROWS_AT_ONCE, _PAIRS_AT_ONCE // len(self.intercepts) + 1)

        def task(_: None, top: int) -> Array:
            rows = np.arange(top, min(top + stride, X.shape[0]))
            return answer(self._decide(X, rows), self.classes)

        if X.shape[0] <= stride:  # opening a pool would take longer
            return task(None, 0)
        with open_pool(None, jobs=jobs) as pool:
            return np.concatenate(pool.map(task, range(0, X.shape[0], stride)))

    def place(self, X: Features, rows: Int64Array) -> Points:
        """These rows of `X`, in the space of the vectors."""
        if self.metric is not None:
            X, rows = map_rows(dense_rows(X, rows), self.metric), np.arange(len(rows))
        return take_points(X, rows, self.vectors.centre)

    def kernel_values(self, points: Points, others: Points | None = None) -> Float32Array:
        """K - 1 from `points` to the vectors, or to `others`. Rows are padded to whole vectors."""
        others = self.vectors if others is None else others
        products = points.products(slice(None), others, slice(None))
        values = np.zeros((len(points), padded(len(others))), np.float32)
        write_distances(products, points.norms, others.norms, values, np.arange(len(points)), 0)
        exponentiate(values, self.gamma)
        return values

    def _decide(self, X: Features, rows: Int64Array) -> Float64Array:
        values = self.kernel_values(self.place(X, rows))
        coefficients = np.ascontiguousarray(self.coefficients)
        return decide(values, coefficients, self.class_starts, self.intercepts)


@dataclass(frozen=True, eq=False)
class FittedSVM:
    """All that a fitted estimator keeps."""

    classes: Array | None  # None for regression
    machine: SVMModel
    search: SearchState
    baseline_score: float  # of always guessing the commonest class, or the mean
    epsilon: float = 0.0
    importances: Float64Array | None = None

    def __post_init__(self) -> None:
        machine = self.machine
        shape = None if self.classes is None else self.classes.shape
        if (
            shape != (None if machine.regression else (machine.classes,))
            or not self.search.evaluations
        ):
            raise InputError("the model's classes or search do not match its machine")
        width = machine.vectors.matrix.shape[1]
        if self.importances is not None and self.importances.shape != (width,):
            raise InputError("the model's importances do not match its features")
