"""Fits whose scores depend on the very steps that LIBSVM takes: finding and repeating them."""

from itertools import combinations

import numpy as np
from scipy import sparse

from facefront.base.arrays import Float64Array, Int64Array
from facefront.compute.jit import kernel
from facefront.compute.threads import raise_if_cancelled
from facefront.svm.folds import Targets
from facefront.svm.one_vs_one import decide, winners
from facefront.svm.points import Features
from facefront.svm.search_cv.candidates import Recipe
from facefront.svm.search_cv.interrupts import call_interruptibly
from facefront.svm.solver.batch import step_limit
from facefront.svm.solver.retrace import Dual, retrace

MOST_VARIABLES = 8000  # two copies of their kernel take 0.5 GB

_DOUBTFUL_SHARE = 0.01  # of the rows, or of the pairs of rows
_ROWS_AT_ONCE = 128


def count_variables(targets: Targets, rows: int) -> int:
    """A regression has two for each row."""
    return rows if targets.classes is not None else 2 * rows


def in_doubt(decisions: Float64Array, targets: Targets, tolerance: float, ranked: bool) -> bool:
    """Whether errors of `tolerance` in the decisions could move a score noticeably.

    `ranked` says that a score may depend on the decisions' order, and not only on their signs.
    """
    if targets.classes is None:
        # Predictions far outside y's range, as a polynomial makes of outliers, magnify any error.
        wild = decisions.std() > 2 * targets.scale
        return bool(wild or tolerance > _DOUBTFUL_SHARE * targets.scale)
    count, classes = len(decisions), len(targets.classes)
    if ranked and classes == 2:
        ordered = np.sort(decisions[:, 0])
        close = np.searchsorted(ordered, ordered + tolerance) - np.arange(1, count + 1)
        if close.sum() > _DOUBTFUL_SHARE * count * (count - 1) / 2:
            return True
    rows = decisions[_near_zero(decisions, tolerance)]
    if len(rows) <= _DOUBTFUL_SHARE * count:
        return False
    swayed = winners(rows - tolerance, classes) != winners(rows + tolerance, classes)
    return bool(swayed.sum() > _DOUBTFUL_SHARE * count)


@kernel
def _near_zero(decisions: Float64Array, tolerance: float) -> Int64Array:
    """The rows that have a decision within `tolerance` of zero."""
    rows, found = np.empty(len(decisions) + 1, np.int64), 0
    for row in range(len(decisions)):
        near = False
        for pair in range(decisions.shape[1]):
            near |= abs(decisions[row, pair]) < tolerance
        rows[found] = row
        found += near
    return rows[:found]


class Retracer:
    """One kernel on one fold. `weights` are the multiples of C of the rows `trained`."""

    def __init__(
        self,
        features: Features,
        targets: Targets,
        recipe: Recipe,
        trained: Int64Array,
        scored: Int64Array,
        weights: Float64Array,
    ) -> None:
        """The recipe's gamma must be a number. Raises `ValueError` if the kernel overflows."""
        order = np.argsort(targets.labels[trained], kind="stable")
        rows, self._recipe = trained[order], recipe
        self._starts = np.searchsorted(targets.labels[rows], np.arange(targets.class_count + 1))
        self._dual, self._opponents = _lay_out(
            targets, rows, self._starts, weights[order], recipe.epsilon
        )
        X = features[rows].astype(np.float64)
        self._kernel = np.empty((len(rows), len(rows)), np.float32)
        self._diagonal = np.empty(len(rows))
        with np.errstate(over="ignore"):
            for top in range(0, len(rows), _ROWS_AT_ONCE):  # half of it, and its mirror image
                raise_if_cancelled()
                part, upto = slice(top, top + _ROWS_AT_ONCE), slice(top + _ROWS_AT_ONCE)
                values = _kernel_values(recipe, X[part], X[upto])
                self._diagonal[part] = 1 if recipe.kernel == "rbf" else values.diagonal(top)
                self._kernel[part, upto] = values
                self._kernel[:top, part] = self._kernel[part, :top].T
        if not np.isfinite(self._kernel).all():
            raise ValueError("the kernel's values are too large for float32")
        self._scored = _kernel_values(recipe, features[scored].astype(np.float64), X)

    def solve(self, C: float) -> tuple[Float64Array, bool]:
        """The scored rows' decisions, and whether the solver converged."""
        dual, stop = self._dual._replace(limits=C * self._dual.limits), np.zeros(1, bool)
        tolerance, limit = float(self._recipe.tol), step_limit(len(self._kernel), False)
        try:
            found, intercepts, converged = call_interruptibly(
                lambda: retrace(dual, self._kernel, self._diagonal, tolerance, limit, stop)
            )
        finally:
            stop[0] = True
        shape = len(self._starts) - 2, len(self._kernel)
        cells = self._opponents * shape[1] + dual.points
        coefficients = np.bincount(cells, found, shape[0] * shape[1]).astype(float).reshape(shape)
        return decide(self._scored, coefficients, self._starts, intercepts), converged


def _lay_out(
    targets: Targets, rows: Int64Array, starts: Int64Array, weights: Float64Array, epsilon: float
) -> tuple[Dual, Int64Array]:
    """The variables, backwards since LIBSVM chooses the last of equals, and each one's opponent."""
    if targets.classes is None:
        sides, opponents = [np.arange(len(rows))[::-1]] * 2, [0, 0]
    else:
        members = np.split(np.arange(len(rows)), starts[1:-1])
        pairs = list(combinations(range(len(members)), 2))
        sides = [members[label][::-1] for first, second in pairs for label in (second, first)]
        opponents = [row for first, second in pairs for row in (first, second - 1)]
    points, sizes = np.concatenate(sides).astype(np.int32), [len(side) for side in sides]
    signs = np.repeat(np.resize([-1.0, 1.0], len(sides)), sizes)
    goals = signs if targets.classes is not None else targets.y[rows][points] - epsilon * signs
    edges = np.cumsum([0, *sizes])[::2].copy()
    return Dual(edges, points, goals, signs * weights[points]), np.repeat(opponents, sizes)


def _kernel_values(recipe: Recipe, rows: Features, columns: Features) -> Float64Array:
    products = rows @ columns.T
    values: Float64Array = np.ascontiguousarray(
        products.toarray() if sparse.issparse(products) else products
    )
    gamma = float(recipe.gamma)
    if recipe.kernel == "linear":
        return values
    if recipe.kernel == "rbf":
        values *= -2
        values += _norms(rows)[:, None]
        values += _norms(columns)
        values *= -gamma
        return np.exp(values.clip(-200, 0, out=values), out=values)  # subnormals are slow
    values *= gamma
    values += recipe.coef0
    return np.tanh(values, out=values) if recipe.kernel == "sigmoid" else values**recipe.degree


def _norms(X: Features) -> Float64Array:
    return np.asarray((X.multiply(X) if sparse.issparse(X) else X * X).sum(axis=1)).ravel()
