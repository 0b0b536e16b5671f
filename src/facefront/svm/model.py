"""A trained SVM, and the fitted state of an estimator. The fields are the model file's format."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.base.checks import MAX_FEATURE_VALUE
from facefront.base.errors import InputError
from facefront.compute.pool import open_pool
from facefront.svm.one_vs_one import count_pairs, decision_values
from facefront.svm.points import (
    Features,
    Points,
    apply_metric,
    dense_rows,
    make_points,
    write_distances,
)
from facefront.svm.solver.kernel_values import exponentiate, padded
from facefront.svm.trials import SearchState

_BATCH_ROWS = 256  # predicted at once
_MAX_BATCH_DECISIONS = 2**21  # over those rows; with many classes, this is the limit


@dataclass(frozen=True, eq=False)
class SVMModel:
    """An RBF support vector machine, in the layout of `one_vs_one.py`.

    A regression has one pair, whose second class is empty and whose decision is the prediction.
    """

    gamma: float
    vectors: Points  # the support vectors, sorted by class
    support: Int64Array  # their rows in the training data
    class_starts: Int64Array  # (classes + 1,): the first vector of each class, then the end
    coefficients: Float64Array  # (classes - 1, vectors)
    intercepts: Float64Array  # (pairs,)
    sigmoids: Float64Array  # (pairs, 2): Platt's slope and offset
    regression: bool = False
    metric: Float64Array | None = None  # maps rows to the space of `vectors`, by `apply_metric`

    def __post_init__(self) -> None:
        """Raise `InputError` if the arrays do not fit together, as in a damaged model file."""
        starts, count = self.class_starts, len(self.vectors)
        if starts.ndim != 1 or len(starts) < 3 or (np.diff(starts) < 0).any():
            raise InputError("the SVM's classes are not in order")
        pairs = count_pairs(self.classes)
        if (
            (starts[0], starts[-1]) != (0, count)
            or not ((starts >= 0) & (starts <= count)).all()
            or self.support.shape != (count,)
            or self.coefficients.shape != (self.classes - 1, count)
            or self.intercepts.shape != (pairs,)
            or self.sigmoids.shape != (pairs, 2)
        ):
            raise InputError("the SVM's parts do not match its support vectors and classes")
        if ((self.support < 0) | (self.support > np.iinfo(np.int32).max)).any():
            raise InputError("the SVM's support holds an index that no training row can have")
        numbers = self.gamma, self.coefficients, self.intercepts, self.sigmoids
        if not all(np.isfinite(part).all() for part in numbers) or self.gamma <= 0:
            raise InputError("the SVM holds a number that is not finite, or a gamma below 0")
        center = self.vectors.centre
        too_far = center is not None and (abs(center) > 2 * MAX_FEATURE_VALUE).any()
        if too_far and self.metric is None:
            raise InputError("the SVM's center lies beyond any row that it could have seen")
        if self.regression and starts[1:].tolist() != [count, count]:
            raise InputError("the SVM is a regression, but has classes")
        if self.metric is not None:
            width = self.vectors.matrix.shape[1]
            fits = center is not None and self.metric.shape in ((width,), (width, width))
            if not fits or not np.isfinite(self.metric).all():
                raise InputError("the SVM's metric does not match its support vectors")

    @property
    def classes(self) -> int:
        """The number of classes; 2 for a regression."""
        return len(self.class_starts) - 1

    def predict(
        self, X: Features, convert: Callable[[Float64Array, int], Array], jobs: int | None
    ) -> Array:
        """Predict for the rows of `X` in batches, on `jobs` threads.

        `convert(decisions, n_classes)` turns a batch's pairwise decision values, of shape (rows,
        pairs), into labels, scores or probabilities. Returns its results, concatenated.
        """
        if X.shape[1] != (width := self.vectors.matrix.shape[1]):
            raise InputError(f"X has {X.shape[1]} features, but the SVM has {width}")
        stride = min(_BATCH_ROWS, _MAX_BATCH_DECISIONS // len(self.intercepts) + 1)

        def predict_batch(_: None, start: int) -> Array:
            """Return the converted decision values of the batch that starts at row `start`."""
            rows = np.arange(start, min(start + stride, X.shape[0]))
            return convert(self._decisions(X, rows), self.classes)

        if X.shape[0] <= stride:  # opening a pool would take longer
            return predict_batch(None, 0)
        with open_pool(None, jobs=jobs) as pool:
            return np.concatenate(pool.map(predict_batch, range(0, X.shape[0], stride)))

    def to_points(self, X: Features, rows: Int64Array) -> Points:
        """Return `rows` of `X` centered, and mapped by the metric, as the support vectors are."""
        if self.metric is not None:
            X, rows = apply_metric(dense_rows(X, rows), self.metric), np.arange(len(rows))
        return make_points(X, rows, self.vectors.centre)

    def kernel_values(self, points: Points, others: Points | None = None) -> Float32Array:
        """Return the RBF kernel minus 1 between `points` and the support vectors, or `others`.

        The shape is (points, vectors), with the columns padded to whole SIMD vectors.
        """
        others = self.vectors if others is None else others
        products = points.products(slice(None), others, slice(None))
        values = np.zeros((len(points), padded(len(others))), np.float32)
        write_distances(products, points.norms, others.norms, values, np.arange(len(points)), 0)
        exponentiate(values, self.gamma)
        return values

    def _decisions(self, X: Features, rows: Int64Array) -> Float64Array:
        """Return the decision values of `rows` of `X`, of shape (rows, pairs of classes)."""
        values = self.kernel_values(self.to_points(X, rows))
        coefficients = np.ascontiguousarray(self.coefficients)
        return decision_values(values, coefficients, self.class_starts, self.intercepts)


@dataclass(frozen=True, eq=False)
class FittedSVM:
    """The fitted state of `NestedDESVC` or `NestedDESVR`: the SVM and the search that found it."""

    classes: Array | None  # None for regression
    machine: SVMModel
    search: SearchState
    baseline_score: float  # of always guessing the most frequent class, or the mean
    epsilon: float = 0.0
    importances: Float64Array | None = None  # of the features, if a metric was asked for

    def __post_init__(self) -> None:
        """Raise `InputError` if the classes, search or importances do not match the SVM."""
        machine = self.machine
        shape = None if self.classes is None else self.classes.shape
        expected = None if machine.regression else (machine.classes,)
        if shape != expected or not self.search.evaluations:
            raise InputError("the model's classes or search do not match its SVM")
        width = machine.vectors.matrix.shape[1]
        if self.importances is not None and self.importances.shape != (width,):
            raise InputError("the model's importances do not match its features")
