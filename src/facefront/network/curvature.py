"""A quadratic model of a network's loss: which weights it can spare, and which it lacks.

Each unit is taken on its own, as a linear model of the features (the inputs, the hidden units'
activities and a constant) with a Gauss-Newton Hessian. Fixing a weight moves the unit's others to
make up for it, as in Optimal Brain Surgeon (Hassibi and Stork 1993).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger

from facefront.base.arrays import BoolArray, Float32Array, Float64Array, Int64Array
from facefront.network.genome import Network
from facefront.network.lbfgs import KNEE

MOST_FAN_IN = 512  # inverting a unit's Hessian takes the cube of this

_SHORTLIST = 32  # a unit's absent connections that are weighed in full
_FLOAT32_RIDGE = 1e-6  # of the diagonal, which keeps a rounded Hessian positive


class Sample(NamedTuple):
    """Training rows as (inputs, n), their targets as (outputs, n), and the weight decay."""

    inputs: Float32Array
    targets: Float32Array
    decay: float


class Curvature:
    """A network open for editing.

    `weights` is (units, features), with 0 for no connection and the biases last. `deltas` and
    `curvatures`, as (units, n), are the loss's first and second derivatives by each unit's sum.
    """

    def __init__(self, network: Network, sample: Sample) -> None:
        self.inputs, self.hidden, self._decay = network.inputs, network.hidden, sample.decay
        matrix = np.column_stack([network.matrix(), network.biases])
        reading, deciding = matrix[: self.hidden], matrix[self.hidden :]
        activities = np.tanh(reading[:, : self.inputs] @ sample.inputs + reading[:, -1:])
        self.features = np.vstack([sample.inputs, activities, np.ones_like(sample.inputs[:1])])
        scores, to_outputs = deciding @ self.features, deciding[:, self.inputs : -1].T
        if network.outputs == 1:
            answers = np.tanh(scores)
            of_outputs = 1 - answers**2
            of_hidden = to_outputs**2 @ of_outputs
        else:
            answers = np.exp(np.maximum(scores - scores.max(axis=0), -30))
            answers /= answers.sum(axis=0)
            of_outputs = answers * (1 - answers)
            of_hidden = to_outputs**2 @ answers - (to_outputs @ answers) ** 2
        errors, slopes, count = answers - sample.targets, 1 - activities**2, scores.shape[1]
        self.deltas = np.vstack([slopes * (to_outputs @ errors), errors]) / count
        curvatures = np.vstack([slopes**2 * of_hidden, of_outputs])
        self.curvatures = np.maximum(curvatures, 1e-9) / count  # subnormal products are slow
        self.weights: Float64Array = matrix.astype(np.float64)
        self._inverses: dict[int, tuple[Int64Array, Float64Array]] = {}

    @property
    def units(self) -> range:
        return range(len(self.weights))

    def network(self) -> Network:
        return Network.from_matrix(self.weights[:, :-1], self.weights[:, -1], self.inputs)

    def saliencies(self, unit: int) -> Float64Array:
        """For each feature, how much the loss would rise without it; infinite if it is absent."""
        read, inverse = self._inverse(unit)
        weights, rises = self.weights[unit, read], np.full(len(self.features), np.inf)
        present = weights != 0
        rises[read[present]] = weights[present] ** 2 / (2 * inverse.diagonal()[present])
        return rises[:-1]

    def fix(self, unit: int, feature: int, value: float) -> None:
        """Set a weight for good, and let the unit's unfixed weights make up for the change."""
        read, inverse = self._inverse(unit)
        place = np.searchsorted(read, feature)
        shares = inverse[place] / inverse[place, place]
        self.weights[unit, read] += (value - self.weights[unit, feature]) * shares
        self.weights[unit, feature] = value
        dger(-inverse[place, place], shares, shares, a=inverse.T, overwrite_a=True)  # in place
        inverse[place] = inverse[:, place] = 0

    def gains(self, unit: int) -> tuple[Float64Array, Float64Array]:
        """For each feature, how much the loss would fall with a new connection, and its weight."""
        gains, steps = np.zeros((2, len(self.features) - 1))
        absent = np.flatnonzero(self.absent(unit))
        if len(absent) == 0:
            return gains, steps
        slopes = self._gradients[unit, absent]
        best = np.argsort(-np.abs(slopes), kind="stable")[:_SHORTLIST]
        read, inverse = self._inverse(unit)
        new = self._weighted(unit, absent[best])
        overlaps = new @ self._weighted(unit, read).T
        own = (new**2).sum(axis=1)
        unexplained = np.maximum(own - (overlaps @ inverse * overlaps).sum(axis=1), 1e-4 * own)
        steps[absent[best]] = -slopes[best] / (unexplained + 2 * self._decay + 1e-9)
        gains[absent[best]] = -slopes[best] * steps[absent[best]] / 2
        return gains, steps

    def absent(self, unit: int) -> BoolArray:
        """The features that a unit could come to read."""
        absent = self.weights[unit, :-1] == 0
        has_room = np.count_nonzero(~absent) < MOST_FAN_IN
        absent[self.inputs :] &= unit >= self.hidden
        return np.asarray(absent & has_room)

    @cached_property
    def _gradients(self) -> Float32Array:
        return np.asarray(self.deltas @ self.features.T)

    def _weighted(self, unit: int, features: Int64Array) -> Float32Array:
        """Rows whose products with one another are the unit's Hessian."""
        return np.asarray(self.features[features] * np.sqrt(self.curvatures[unit]))

    def _inverse(self, unit: int) -> tuple[Int64Array, Float64Array]:
        """The features that a unit reads, and the inverse of its Hessian over them."""
        if unit not in self._inverses:
            read = np.append(np.flatnonzero(self.weights[unit, :-1]), len(self.features) - 1)
            weighted = self._weighted(unit, read)
            hessian = (weighted @ weighted.T).astype(np.float64)
            penalty = 2 * self._decay / np.hypot(1, self.weights[unit, read] / KNEE)
            hessian += np.diag(penalty + _FLOAT32_RIDGE * hessian.diagonal() + 1e-9)
            self._inverses[unit] = read, np.ascontiguousarray(np.linalg.inv(hessian), np.float64)
        return self._inverses[unit]
