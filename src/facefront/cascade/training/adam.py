"""Adam with decoupled weight decay, and the loss that every network here minimises."""

from collections.abc import Sequence

import numpy as np

from facefront.base.arrays import Array, Float32Array
from facefront.compute.jit import kernel

_MOMENTUM, _MEMORY = 0.9, 0.99
_WARM_UP_STEPS = 30


class Adam:
    """Changes contiguous float32 `parameters` in place."""

    def __init__(self, parameters: Sequence[Float32Array], decay: float) -> None:
        self._parameters = [array.reshape(-1) for array in parameters]
        self._moments = [np.zeros((2, array.size), np.float32) for array in parameters]
        self._decay = decay
        self._steps = 0

    def step(self, gradients: Sequence[Float32Array], rate: float) -> None:
        self._steps += 1
        rate *= min(self._steps / _WARM_UP_STEPS, 1)
        unbiased = rate * np.sqrt(1 - _MEMORY**self._steps) / (1 - _MOMENTUM**self._steps)
        step, shrink = np.float32(unbiased), np.float32(1 - rate * self._decay)
        for values, moments, gradient in zip(
            self._parameters, self._moments, gradients, strict=True
        ):
            _update(values, moments[0], moments[1], gradient.reshape(-1), step, shrink)


def annealed(rate: float, progress: float) -> float:
    """Half a cosine, from `rate` at progress 0 to nothing at 1."""
    return float(rate * (1 + np.cos(np.pi * progress)) / 2)


def logistic_slope(odds: Array, is_object: Array) -> Float32Array:
    """The derivative of the logistic loss with respect to the log odds."""
    return np.asarray(0.5 + 0.5 * np.tanh(odds / 2) - is_object, np.float32)


@kernel
def _update(
    values: Float32Array,
    mean: Float32Array,
    square: Float32Array,
    gradient: Float32Array,
    step: np.float32,
    shrink: np.float32,
) -> None:
    for k in range(len(values)):
        # The tiny terms keep the moments of a dead unit from becoming subnormal, and slow.
        mean[k] += np.float32(1 - _MOMENTUM) * (gradient[k] - mean[k] + np.float32(1e-30))
        square[k] += np.float32(1 - _MEMORY) * (gradient[k] ** 2 - square[k] + np.float32(1e-16))
        values[k] = values[k] * shrink - step * mean[k] / np.sqrt(square[k])
