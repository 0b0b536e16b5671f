"""iRprop+ (Igel and Hüsken 2003): a step size for each weight, led by its gradient's sign."""

import math

import numpy as np

from facefront.compute.arrays import Floats
from facefront.compute.jit import kernel

_GROWTH = np.float32(1.2)
_SHRINKAGE = np.float32(0.5)
_SMALLEST_STEP = np.float32(1e-8)
_LARGEST_STEP = np.float32(50)


class Rprop:
    """Moves `parameters` in place."""

    def __init__(self, parameters: Floats, first_step: float) -> None:
        self._parameters = parameters
        self._steps = np.full_like(parameters, first_step)
        self._signs = np.zeros_like(parameters)
        self._error = math.inf

    def step(self, error: float, gradient: Floats) -> None:
        """Take one step, given the error and its gradient at the current parameters."""
        _step(self._parameters, gradient, self._steps, self._signs, error > self._error)
        self._error = error


@kernel
def _step(parameters: Floats, gradient: Floats, steps: Floats, signs: Floats, rose: bool) -> None:
    """Written as selections between values, since branches on signs cannot be predicted."""
    zero = np.float32(0)
    for i in range(len(parameters)):
        sign = np.float32(gradient[i] > 0) - np.float32(gradient[i] < 0)
        step, agreement = steps[i], sign * signs[i]
        flipped = agreement < 0
        grown = np.minimum(step * _GROWTH, _LARGEST_STEP) if agreement > 0 else step
        undo = signs[i] * step if rose else zero
        parameters[i] += undo if flipped else -sign * grown
        steps[i] = np.maximum(step * _SHRINKAGE, _SMALLEST_STEP) if flipped else grown
        signs[i] = zero if flipped else sign
