"""A smaller SVM: fewer vectors, moved to where they best stand in for the support vectors.

This is the reduced set method (Burges 1996). It minimizes the distance between the two models'
weight vectors in the kernel's feature space. L-BFGS moves the vectors, and least squares gives
their coefficients.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from facefront.base.arrays import Float64Array, Int64Array
from facefront.svm.model import SVMModel
from facefront.svm.one_vs_one import iter_pairs
from facefront.svm.points import Points

_MAX_EVALUATIONS = 25  # of the loss, by L-BFGS
_RIDGE = 1e-6  # of the kernel's range, which keeps the coefficients within float32's reach


def reduce_vectors(svm: SVMModel, fraction: float) -> SVMModel:
    """Return an SVM that approximates `svm` with `fraction` as many vectors. They must be dense."""
    kept = _sample_vectors(svm, fraction)
    if len(kept) == len(svm.vectors):
        return svm
    fit = _ReducedSet(svm, np.searchsorted(kept, svm.class_starts))
    start = svm.vectors.matrix[kept].astype(np.float64).ravel() / fit.unit
    options = {"maxfun": _MAX_EVALUATIONS, "maxcor": 5, "ftol": 0, "gtol": 0}
    fit.loss(minimize(fit.loss, start, jac=True, method="L-BFGS-B", options=options).x)
    return replace(
        svm,
        vectors=fit.vectors,
        support=svm.support[kept],
        class_starts=fit.starts,
        coefficients=fit.coefficients,
        intercepts=fit.intercepts,
    )


def _sample_vectors(svm: SVMModel, fraction: float) -> Int64Array:
    """Return the indices of a random `fraction` of each class's support vectors.

    Vectors with larger coefficients are more likely to be drawn.
    """
    rng, starts = np.random.default_rng(0), svm.class_starts
    keys = rng.exponential(size=starts[-1]) / np.abs(svm.coefficients).sum(axis=0)
    runs = zip(starts, np.split(keys, starts[1:-1]), strict=False)
    kept = [start + np.argsort(own)[: max(1, int(fraction * len(own)))] for start, own in runs]
    return np.sort(np.concatenate(kept))


class _ReducedSet:
    """The best approximation of an SVM on given vectors. `loss` updates its attributes."""

    def __init__(self, svm: SVMModel, starts: Int64Array) -> None:
        """Prepare to approximate `svm` by vectors whose classes begin at the indices `starts`."""
        self._svm, self.starts = svm, starts
        self._pairs = list(iter_pairs(svm.coefficients, svm.class_starts))
        self.unit = float(np.sqrt(svm.vectors.norms.mean())) or 1.0  # L-BFGS's first step

    def loss(self, flat: Float64Array) -> tuple[float, Float64Array]:
        """Fit coefficients to the flattened vectors `flat`, and return the loss and its gradient.

        The loss is the squared distance between the two models' weight vectors, less a constant.
        """
        svm, old = self._svm, self._svm.vectors
        moved = (flat * self.unit).reshape(self.starts[-1], -1).astype(old.matrix.dtype)
        self.vectors = new = Points(moved, old.centre)
        across = svm.kernel_values(new)[:, : len(old)]
        among = svm.kernel_values(new, new)[:, : len(new)]
        self.coefficients = np.zeros((svm.classes - 1, len(new)))
        self.intercepts = svm.intercepts.copy()
        pulls, pushes = np.zeros_like(across), np.zeros_like(among)
        loss = 0.0
        layout = iter_pairs(self.coefficients, self.starts)
        for pair, (first, second, rows, _) in enumerate(layout):
            _, _, columns, original = self._pairs[pair]
            square, oblong = np.ix_(rows, rows), np.ix_(rows, columns)
            target = across[oblong] @ original
            solution, shift = _least_squares(among[square].astype(np.float64), target)
            loss -= float(solution @ target)
            opponents = np.where(rows < self.starts[first + 1], second - 1, first)
            self.coefficients[opponents, rows] = solution
            self.intercepts[pair] += shift
            pulls[oblong] += np.outer(solution, original)
            pushes[square] += np.outer(solution, solution)
        pulls *= across + 1
        pushes *= among + 1
        net = (pulls.sum(axis=1) - pushes.sum(axis=1))[:, None]
        gradient = net * moved - pulls @ old.matrix + pushes @ moved
        return loss, (4 * svm.gamma * self.unit * gradient).astype(np.float64).ravel()


def _least_squares(values: Float64Array, target: Float64Array) -> tuple[Float64Array, float]:
    """Solve `values @ x + constant = target` by ridge regression, with x summing to zero.

    `values` is a square, shifted kernel matrix. Returns x and the constant.
    """
    if len(values) == 0:
        return target, 0.0
    # Shifted kernel values are positive definite only on such coefficients, so center them.
    means, span = values.mean(axis=0), -values.min() or 1.0
    centered = values - means - means[:, None] + means.mean() + span / len(values)
    centered[np.diag_indices(len(values))] += _RIDGE * span * np.sqrt(len(values))
    solution = cho_solve(cho_factor(centered, overwrite_a=True), target - target.mean())
    solution -= solution.mean()
    return solution, float(np.mean(target - values @ solution))
