"""AdamW, its learning rate schedule, and the loss that the stages and the verifier minimize."""

from collections.abc import Sequence

import numpy as np

from facefront.base.arrays import Array, Float32Array
from facefront.compute.jit import kernel

_BETA1 = 0.9
_BETA2 = 0.99
_WARMUP_STEPS = 30


class Adam:
    """Adam with decoupled weight decay. It updates contiguous float32 `parameters` in place."""

    def __init__(self, parameters: Sequence[Float32Array], weight_decay: float) -> None:
        """Keep flat views of `parameters`, and set their first and second moments to zero."""
        self._parameters = [array.reshape(-1) for array in parameters]
        self._moments = [np.zeros((2, array.size), np.float32) for array in parameters]
        self._weight_decay = weight_decay
        self._steps = 0

    def step(self, gradients: Sequence[Float32Array], max_rate: float, progress: float) -> None:
        """Update each parameter from its gradient.

        The learning rate warms up linearly, and follows a cosine from `max_rate` at `progress` 0
        to zero at 1.
        """
        self._steps += 1
        rate = float(max_rate * (1 + np.cos(np.pi * progress)) / 2)
        rate *= min(self._steps / _WARMUP_STEPS, 1)
        step_size = np.float32(rate * np.sqrt(1 - _BETA2**self._steps) / (1 - _BETA1**self._steps))
        shrink = np.float32(1 - rate * self._weight_decay)
        for values, moments, grad in zip(self._parameters, self._moments, gradients, strict=True):
            _adam_update(values, moments, grad.reshape(-1), step_size, shrink)


def logistic_gradient(logits: Array, is_object: Array) -> Float32Array:
    """Return the derivative of the binary cross-entropy with respect to each logit."""
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2) - is_object, np.float32)


@kernel
def _adam_update(
    values: Array, moments: Array, grad: Array, step_size: np.float32, shrink: np.float32
) -> None:
    """Update the (2, n) `moments`, decay `values` by the factor `shrink`, and take an Adam step."""
    mean, square = moments[0], moments[1]
    for k in range(len(values)):
        # The tiny terms keep the moments of a dead unit from becoming subnormal, and slow.
        mean[k] += np.float32(1 - _BETA1) * (grad[k] - mean[k] + np.float32(1e-30))
        square[k] += np.float32(1 - _BETA2) * (grad[k] ** 2 - square[k] + np.float32(1e-16))
        values[k] = values[k] * shrink - step_size * mean[k] / np.sqrt(square[k])
