"""The paper's training: iRprop+ (Igel and Hüsken 2003) on the squared error, stopped early."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array
from facefront.compute.jit import kernel
from facefront.compute.threads import raise_if_cancelled
from facefront.network.genome import Network
from facefront.network.kernels import NetworkWorkspace, squared_error_blocks
from facefront.network.passes import SampleBlocks, check_inputs, make_workspace

_FIRST_STEP = 0.0125
_GROWTH = np.float32(1.2)
_SHRINKAGE = np.float32(0.5)
_MIN_STEP = np.float32(1e-8)
_MAX_STEP = np.float32(50)

_MAX_GENERALIZATION_LOSS = 5.0  # percent
# Rprop's first steps jolt inherited weights, so a check after each would stop learning at once.
_ITERATIONS_PER_CHECK = 5
_SHORT_ITERATION = 10**9  # connections times samples; well under a tenth of a second


class RpropState(NamedTuple):
    """The parameters, with each one's step size and last gradient sign, and the last error."""

    parameters: Float32Array
    steps: Float32Array
    signs: Float32Array
    error: Float64Array  # one number

    @classmethod
    def start(cls, parameters: Float32Array) -> "RpropState":
        """Return the optimizer's initial state. `parameters` will be updated in place."""
        steps, signs = np.full_like(parameters, _FIRST_STEP), np.zeros_like(parameters)
        return cls(parameters, steps, signs, np.array([np.inf]))


@kernel
def rprop_step(rprop: RpropState, error: float, gradient: Float32Array) -> None:
    """Take one iRprop+ step in place, given the error and gradient at the current parameters."""
    parameters, steps, signs, last_error = rprop
    rose, zero = error > last_error[0], np.float32(0)
    last_error[0] = error
    # Written as selections between values, since branches on signs cannot be predicted.
    for i in range(len(parameters)):
        sign = np.float32(gradient[i] > 0) - np.float32(gradient[i] < 0)
        step, agreement = steps[i], sign * signs[i]
        flipped = agreement < 0
        grown = np.minimum(step * _GROWTH, _MAX_STEP) if agreement > 0 else step
        undo = signs[i] * step if rose else zero
        parameters[i] += undo if flipped else -sign * grown
        steps[i] = np.maximum(step * _SHRINKAGE, _MIN_STEP) if flipped else grown
        signs[i] = zero if flipped else sign


class ErrorTotals(NamedTuple):
    """The summed squared error and the misclassifications over `n_samples` samples."""

    n_samples: int
    squared_error: float
    n_errors: int

    @property
    def mse(self) -> float:
        """The mean squared error."""
        return self.squared_error / self.n_samples

    @property
    def error_rate(self) -> float:
        """The fraction of samples that are misclassified."""
        return self.n_errors / self.n_samples


class RpropIterate(NamedTuple):
    """A network's parameters after `iteration` steps, with its errors on both sets."""

    iteration: int
    parameters: Float32Array
    train: ErrorTotals
    val: ErrorTotals


def train_rprop(
    network: Network, train: SampleBlocks, val: SampleBlocks, iterations: int, decay: float = 0.0
) -> tuple[RpropIterate, int]:
    """Train a one-output network until its mean squared error on `val` is 5% over its best.

    Returns the iterate with the lowest sum of train and val mean squared errors, and the number
    of steps taken. The arguments are those of `iterate_rprop`.
    """
    best_sum = best_val = math.inf
    for iterate in iterate_rprop(network, train, val, iterations, decay):
        if iterate.iteration == 0 or iterate.train.mse + iterate.val.mse < best_sum:
            best, best_sum = iterate, iterate.train.mse + iterate.val.mse
        best_val = min(best_val, iterate.val.mse)
        is_overfitting = iterate.val.mse > best_val * (1 + _MAX_GENERALIZATION_LOSS / 100)
        if is_overfitting and iterate.iteration % _ITERATIONS_PER_CHECK == 0:
            break
    return best, iterate.iteration


def iterate_rprop(
    network: Network, train: SampleBlocks, val: SampleBlocks, iterations: int, decay: float = 0.0
) -> Iterator[RpropIterate]:
    """Train on `train`, and yield the parameters and errors at the start and after each step.

    It takes `iterations` steps on the mean squared error plus `decay` times the squared weights.
    """
    check_inputs(network.inputs, train.blocks)
    check_inputs(network.inputs, val.blocks)
    workspace, rprop = make_workspace(network), RpropState.start(network.parameters())
    summed_decay = np.float32(decay * train.count)  # the kernel sums over samples
    data = (train.blocks, train.targets, val.blocks, val.targets)
    # Threads that come back for the GIL after every short iteration wait for one another.
    is_short = network.connections * (train.count + val.count) < _SHORT_ITERATION
    stride, done = _ITERATIONS_PER_CHECK if is_short else 1, 0
    while done <= iterations:
        raise_if_cancelled()
        count = min(stride + (done == 0), iterations + 1 - done)
        snapshots = np.empty((count, network.connections), np.float32)
        totals = np.empty((count, 2, 2))
        _run_iterations(workspace, rprop, *data, summed_decay, snapshots, totals)
        for parameters, (on_train, on_val) in zip(snapshots, totals.tolist(), strict=True):
            train_errors = ErrorTotals(train.count, on_train[0], int(on_train[1]))
            val_errors = ErrorTotals(val.count, on_val[0], int(on_val[1]))
            yield RpropIterate(done, parameters, train_errors, val_errors)
            done += 1


@kernel
def _run_iterations(
    workspace: NetworkWorkspace,
    rprop: RpropState,
    train: Float32Array,
    train_targets: Float32Array,
    val: Float32Array,
    val_targets: Float32Array,
    decay: np.float32,
    snapshots: Float32Array,
    totals: Float64Array,
) -> None:
    """Take one iRprop+ step per row of `snapshots`, first recording the parameters there.

    `totals` receives (squared error, misclassifications) on train and on val, as (steps, 2, 2).
    """
    parameters = rprop.parameters
    gradient = np.empty_like(parameters)
    for row in range(len(snapshots)):
        loss, n_errors = squared_error_blocks(workspace, parameters, train, train_targets, gradient)
        totals[row, 0, 0], totals[row, 0, 1] = loss, n_errors
        totals[row, 1, 0], totals[row, 1, 1] = squared_error_blocks(
            workspace, parameters, val, val_targets, gradient[:0]
        )
        for i in range(len(parameters)):
            snapshots[row, i] = parameters[i]
        if decay > 0:
            for i in range(len(parameters)):
                loss += decay * parameters[i] * parameters[i]
                gradient[i] += decay * parameters[i]
        rprop_step(rprop, loss, gradient)
