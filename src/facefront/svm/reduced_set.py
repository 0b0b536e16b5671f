"""A smaller machine: fewer vectors, moved to where they best stand in for the support vectors.

This is the reduced set method (Burges 1996). It minimises the distance, in the kernel's feature
space, between the two machines' weight vectors. L-BFGS moves the vectors; for any place of theirs,
least squares gives the coefficients.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from facefront.base.arrays import Float64Array, Int64Array
from facefront.svm.model import SVMModel
from facefront.svm.one_vs_one import each_pair
from facefront.svm.points import Points

_ITERATIONS = 25
_RIDGE = 1e-6  # of the kernel's range, which keeps the coefficients within float32's reach
_CHECKED = 2000  # support vectors, at which the machines are compared


def reduce_vectors(machine: SVMModel, share: float) -> SVMModel:
    """A machine that decides nearly alike with `share` of the dense vectors."""
    kept = _starting_vectors(machine, share)
    if len(kept) == len(machine.vectors):
        return machine
    fit = _Approximation(machine, np.searchsorted(kept, machine.class_starts))
    start = machine.vectors.matrix[kept].astype(np.float64).ravel() / fit.unit
    found = minimize(
        fit.loss,
        start,
        jac=True,
        method="L-BFGS-B",
        options={"maxfun": _ITERATIONS, "maxcor": 5, "ftol": 0, "gtol": 0},
    )
    fit.loss(found.x)
    return replace(
        machine,
        vectors=fit.vectors,
        support=machine.support[kept],
        class_starts=fit.starts,
        coefficients=fit.coefficients,
        intercepts=fit.intercepts,
    )


def _starting_vectors(machine: SVMModel, share: float) -> Int64Array:
    """A random share of each class's vectors, with odds by the size of their coefficients."""
    generator, starts = np.random.default_rng(0), machine.class_starts
    keys = generator.exponential(size=starts[-1]) / np.abs(machine.coefficients).sum(axis=0)
    by_class = zip(starts, np.split(keys, starts[1:-1]), strict=False)
    kept = [start + np.argsort(own)[: max(1, int(share * len(own)))] for start, own in by_class]
    return np.sort(np.concatenate(kept))


class _Approximation:
    """The best machine on given vectors. `loss` sets its attributes."""

    def __init__(self, machine: SVMModel, starts: Int64Array) -> None:
        self._machine, self.starts = machine, starts
        self._pairs = list(each_pair(machine.coefficients, machine.class_starts))
        self.unit = float(np.sqrt(machine.vectors.norms.mean())) or 1.0  # L-BFGS's first step

    def loss(self, flat: Float64Array) -> tuple[float, Float64Array]:
        """The squared distance between the machines, less a constant, and its gradient."""
        machine, old = self._machine, self._machine.vectors
        moved = (flat * self.unit).reshape(self.starts[-1], -1).astype(old.matrix.dtype)
        self.vectors = new = Points(moved, old.centre)
        across = machine.kernel_values(new)[:, : len(old)]
        among = machine.kernel_values(new, new)[:, : len(new)]
        self.coefficients = np.zeros((machine.classes - 1, len(new)))
        self.intercepts = machine.intercepts.copy()
        pulls, pushes = np.zeros_like(across), np.zeros_like(among)
        loss = 0.0
        layout = each_pair(self.coefficients, self.starts)
        for pair, ((first, second, rows, _), (_, _, columns, given)) in enumerate(
            zip(layout, self._pairs, strict=True)
        ):
            square, oblong = np.ix_(rows, rows), np.ix_(rows, columns)
            wanted = across[oblong] @ given
            found, shift = _least_squares(among[square].astype(np.float64), wanted)
            loss -= float(found @ wanted)
            self.coefficients[np.where(rows < self.starts[first + 1], second - 1, first), rows] = (
                found
            )
            self.intercepts[pair] += shift
            pulls[oblong] += np.outer(found, given)
            pushes[square] += np.outer(found, found)
        pulls *= across + 1
        pushes *= among + 1
        net = (pulls.sum(axis=1) - pushes.sum(axis=1))[:, None]
        gradient = net * moved - pulls @ old.matrix + pushes @ moved
        return loss, (4 * machine.gamma * self.unit * gradient).astype(np.float64).ravel()


def _least_squares(values: Float64Array, wanted: Float64Array) -> tuple[Float64Array, float]:
    """Coefficients that sum to zero, and a constant, that turn kernel `values` into `wanted`."""
    if len(values) == 0:
        return wanted, 0.0
    # Shifted kernel values are positive definite only on such coefficients, so centre them.
    means, span = values.mean(axis=0), -values.min() or 1.0
    centred = values - means - means[:, None] + means.mean() + span / len(values)
    centred[np.diag_indices(len(values))] += _RIDGE * span * np.sqrt(len(values))
    found = cho_solve(cho_factor(centred, overwrite_a=True), wanted - wanted.mean())
    found -= found.mean()
    return found, float(np.mean(wanted - values @ found))
