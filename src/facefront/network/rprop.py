"""iRprop+ (Igel and Hüsken 2003): a step size for each weight, led by its gradient's sign."""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array
from facefront.compute.jit import kernel

_FIRST_STEP = 0.0125
_GROWTH = np.float32(1.2)
_SHRINKAGE = np.float32(0.5)
_SMALLEST_STEP = np.float32(1e-8)
_LARGEST_STEP = np.float32(50)


class Rprop(NamedTuple):
    """The parameters, and what is remembered of the last step. `take_step` changes all in place."""

    parameters: Float32Array
    steps: Float32Array
    signs: Float32Array
    error: Float64Array  # one number

    @classmethod
    def start(cls, parameters: Float32Array) -> "Rprop":
        steps, signs = np.full_like(parameters, _FIRST_STEP), np.zeros_like(parameters)
        return cls(parameters, steps, signs, np.array([np.inf]))


@kernel
def take_step(rprop: Rprop, error: float, gradient: Float32Array) -> None:
    """Move, given the error and its gradient at the current parameters."""
    parameters, steps, signs, last_error = rprop
    rose, zero = error > last_error[0], np.float32(0)
    last_error[0] = error
    # Written as selections between values, since branches on signs cannot be predicted.
    for i in range(len(parameters)):
        sign = np.float32(gradient[i] > 0) - np.float32(gradient[i] < 0)
        step, agreement = steps[i], sign * signs[i]
        flipped = agreement < 0
        grown = np.minimum(step * _GROWTH, _LARGEST_STEP) if agreement > 0 else step
        undo = signs[i] * step if rose else zero
        parameters[i] += undo if flipped else -sign * grown
        steps[i] = np.maximum(step * _SHRINKAGE, _SMALLEST_STEP) if flipped else grown
        signs[i] = zero if flipped else sign
