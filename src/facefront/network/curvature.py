"""A quadratic model of a network's loss: which weights it can spare, and which it lacks.

Each unit is taken on its own, as a linear model of the features (the inputs, the hidden units'
activations and a constant) with a Gauss-Newton Hessian. Fixing a weight moves the unit's others to
make up for it, as in Optimal Brain Surgeon (Hassibi and Stork 1993).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger

from facefront.base.arrays import Float32Array, Float64Array, Int64Array
from facefront.network.genome import Network
from facefront.network.lbfgs import PENALTY_KNEE

MAX_FAN_IN = 512  # inverting a unit's Hessian takes the cube of this

_MAX_CANDIDATES = 32  # a unit's absent connections that are weighed in full
_FLOAT32_RIDGE = 1e-6  # of the diagonal, which keeps a rounded Hessian positive


class CurvatureBatch(NamedTuple):
    """Training rows as (inputs, n), their targets as (outputs, n), and the weight decay."""

    inputs: Float32Array
    targets: Float32Array
    decay: float


class QuadraticModel:
    """A network's weights, with a second-order model of the loss that guides edits to them.

    `weights` is (units, features), with 0 for no connection and the biases last. `deltas` and
    `curvatures`, both (units, n), are the loss's first and second derivatives with respect to each
    unit's sum.
    """

    def __init__(self, network: Network, batch: CurvatureBatch) -> None:
        """Run `network` on `batch`, and store the loss's first and second derivatives by unit."""
        self.inputs, self.hidden, self._decay = network.inputs, network.hidden, batch.decay
        matrix = np.column_stack([network.matrix(), network.biases])
        hidden_weights, output_weights = matrix[: self.hidden], matrix[self.hidden :]
        sums = hidden_weights[:, : self.inputs] @ batch.inputs + hidden_weights[:, -1:]
        activations = np.tanh(sums)
        self.features = np.vstack([batch.inputs, activations, np.ones_like(batch.inputs[:1])])
        scores, to_outputs = output_weights @ self.features, output_weights[:, self.inputs : -1].T
        if network.outputs == 1:
            predictions = np.tanh(scores)
            output_curvatures = 1 - predictions**2
            hidden_curvatures = to_outputs**2 @ output_curvatures
        else:
            predictions = np.exp(np.maximum(scores - scores.max(axis=0), -30))
            predictions /= predictions.sum(axis=0)
            output_curvatures = predictions * (1 - predictions)
            hidden_curvatures = to_outputs**2 @ predictions - (to_outputs @ predictions) ** 2
        errors, slopes, count = predictions - batch.targets, 1 - activations**2, scores.shape[1]
        self.deltas = np.vstack([slopes * (to_outputs @ errors), errors]) / count
        curvatures = np.vstack([slopes**2 * hidden_curvatures, output_curvatures])
        self.curvatures = np.maximum(curvatures, 1e-9) / count  # subnormal products are slow
        self.weights: Float64Array = matrix.astype(np.float64)
        self._inverses: dict[int, tuple[Int64Array, Float64Array]] = {}

    @property
    def units(self) -> range:
        """The indices of the hidden units, followed by those of the outputs."""
        return range(len(self.weights))

    def network(self) -> Network:
        """Build a `Network` from the current weights."""
        return Network.from_matrix(self.weights[:, :-1], self.weights[:, -1], self.inputs)

    def saliencies(self, unit: int) -> Float64Array:
        """Estimate the rise in loss from deleting each weight of `unit`; inf where it has none."""
        connected, inverse = self._inverse_hessian(unit)
        weights, saliencies = self.weights[unit, connected], np.full(len(self.features), np.inf)
        present = weights != 0
        saliencies[connected[present]] = weights[present] ** 2 / (2 * inverse.diagonal()[present])
        return saliencies[:-1]

    def fix_weight(self, unit: int, feature: int, value: float) -> None:
        """Set and freeze one weight, and adjust the unit's unfrozen weights to compensate.

        The weight is the one from `feature` (an input, a hidden unit or the bias) to `unit`.
        """
        connected, inverse = self._inverse_hessian(unit)
        index = np.searchsorted(connected, feature)
        shares = inverse[index] / inverse[index, index]
        self.weights[unit, connected] += (value - self.weights[unit, feature]) * shares
        self.weights[unit, feature] = value
        dger(-inverse[index, index], shares, shares, a=inverse.T, overwrite_a=True)  # in place
        inverse[index] = inverse[:, index] = 0

    def gains(self, unit: int) -> tuple[Float64Array, Float64Array]:
        """Estimate the drop in loss from connecting `unit` to each feature, and the best weight.

        Only the 32 absent connections with the steepest gradients are estimated; the rest get 0. A
        feature is an input, a hidden unit's activation or the bias's constant.
        """
        gains, steps = np.zeros((2, len(self.features) - 1))
        n_sources = len(gains) if unit >= self.hidden else self.inputs
        absent = np.flatnonzero(self.weights[unit, :n_sources] == 0)
        if len(absent) == 0 or np.count_nonzero(self.weights[unit, :-1]) >= MAX_FAN_IN:
            return gains, steps
        slopes = self._gradients[unit, absent]
        best = np.argsort(-np.abs(slopes), kind="stable")[:_MAX_CANDIDATES]
        connected, inverse = self._inverse_hessian(unit)
        new = self._hessian_factors(unit, absent[best])
        overlaps = new @ self._hessian_factors(unit, connected).T
        own = (new**2).sum(axis=1)
        unexplained = np.maximum(own - (overlaps @ inverse * overlaps).sum(axis=1), 1e-4 * own)
        steps[absent[best]] = -slopes[best] / (unexplained + 2 * self._decay + 1e-9)
        gains[absent[best]] = -slopes[best] * steps[absent[best]] / 2
        return gains, steps

    @cached_property
    def _gradients(self) -> Float32Array:
        """The loss's gradient for every possible weight, as (units, features)."""
        return np.asarray(self.deltas @ self.features.T)

    def _hessian_factors(self, unit: int, features: Int64Array) -> Float32Array:
        """Return the matrix A for which ``A @ A.T`` is the unit's Hessian over `features`."""
        return np.asarray(self.features[features] * np.sqrt(self.curvatures[unit]))

    def _inverse_hessian(self, unit: int) -> tuple[Int64Array, Float64Array]:
        """Return the features that `unit` reads and its inverse Hessian over them, cached."""
        if unit not in self._inverses:
            connected = np.append(np.flatnonzero(self.weights[unit, :-1]), len(self.features) - 1)
            weighted = self._hessian_factors(unit, connected)
            hessian = (weighted @ weighted.T).astype(np.float64)
            penalty = 2 * self._decay / np.hypot(1, self.weights[unit, connected] / PENALTY_KNEE)
            hessian += np.diag(penalty + _FLOAT32_RIDGE * hessian.diagonal() + 1e-9)
            inverse = np.ascontiguousarray(np.linalg.inv(hessian), np.float64)
            self._inverses[unit] = connected, inverse
        return self._inverses[unit]
