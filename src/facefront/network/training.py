"""The learning nested in evolution: iRprop+, stopped early by the generalisation loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array
from facefront.base.errors import InputError
from facefront.compute.jit import kernel
from facefront.compute.threads import raise_if_cancelled
from facefront.network.genome import Network
from facefront.network.kernels import Workspace, compute_errors
from facefront.network.passes import Errors, check_inputs, workspace_for
from facefront.network.patterns import Patterns
from facefront.network.rprop import Rprop, take_step

_GENERALISATION_LOSS_LIMIT = 5.0  # percent
# Rprop's first steps jolt inherited weights, so a check after each would stop learning at once.
_ITERATIONS_A_CHECK = 5
_SHORT_ITERATION = 10**9  # connections times patterns; well under a tenth of a second


@dataclass(frozen=True)
class RpropSettings:
    """At most `iterations` steps on the mean squared error + `weight_decay` x squared weights."""

    iterations: int = 100
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        if self.iterations < 0:
            raise InputError(f"iterations must be 0 or more, not {self.iterations}")
        if not 0 <= self.weight_decay < math.inf:
            raise InputError(f"weight_decay must be 0 or more, not {self.weight_decay}")


class Trained(NamedTuple):
    network: Network
    train: Errors
    val: Errors
    iterations: int


class Iterate(NamedTuple):
    parameters: Float32Array
    train: Errors
    watched: Errors


def learn(network: Network, train: Patterns, val: Patterns, learning: RpropSettings) -> Trained:
    """Train, and keep the weights met on the way with the least train + val mean squared error."""
    least_sum = least_val = math.inf
    for iteration, now in enumerate(descend(network, train, val, learning)):
        val_error = now.watched.mean_square
        if iteration == 0 or now.train.mean_square + val_error < least_sum:
            best, least_sum = now, now.train.mean_square + val_error
        least_val = min(least_val, val_error)
        has_lost = val_error > least_val * (1 + _GENERALISATION_LOSS_LIMIT / 100)
        if has_lost and iteration % _ITERATIONS_A_CHECK == 0:
            break
    return Trained(
        network.with_parameters(best.parameters.copy()), best.train, best.watched, iteration
    )


def descend(
    network: Network, train: Patterns, watched: Patterns, learning: RpropSettings
) -> Iterator[Iterate]:
    """The network as it is, and then after each step down the training error."""
    check_inputs(network.inputs, train.blocks)
    check_inputs(network.inputs, watched.blocks)
    workspace, rprop = workspace_for(network), Rprop.start(network.parameters())
    decay = np.float32(learning.weight_decay * train.count)  # the kernel sums over patterns
    data = (train.blocks, train.targets, watched.blocks, watched.targets)
    # Threads that come back for the GIL after every short iteration wait for one another.
    is_short = network.connections * (train.count + watched.count) < _SHORT_ITERATION
    stride, done = _ITERATIONS_A_CHECK if is_short else 1, 0
    while done <= learning.iterations:
        raise_if_cancelled()
        count = min(stride + (done == 0), learning.iterations + 1 - done)
        trail, totals = np.empty((count, network.connections), np.float32), np.empty((count, 2, 2))
        _iterate(workspace, rprop, *data, decay, trail, totals)
        for parameters, (on_train, on_watched) in zip(trail, totals.tolist(), strict=True):
            yield Iterate(
                parameters,
                Errors(train.count, on_train[0], int(on_train[1])),
                Errors(watched.count, on_watched[0], int(on_watched[1])),
            )
        done += count


@kernel
def _iterate(
    workspace: Workspace,
    rprop: Rprop,
    train: Float32Array,
    train_targets: Float32Array,
    watched: Float32Array,
    watched_targets: Float32Array,
    decay: np.float32,
    trail: Float32Array,
    totals: Float64Array,
) -> None:
    """For each row of `trail`: note the parameters and their errors, then take a step."""
    parameters = rprop.parameters
    gradient = np.empty_like(parameters)
    for row in range(len(trail)):
        loss, mistakes = compute_errors(workspace, parameters, train, train_targets, gradient)
        totals[row, 0, 0], totals[row, 0, 1] = loss, mistakes
        totals[row, 1, 0], totals[row, 1, 1] = compute_errors(
            workspace, parameters, watched, watched_targets, gradient[:0]
        )
        for i in range(len(parameters)):
            trail[row, i] = parameters[i]
        if decay > 0:
            for i in range(len(parameters)):
                loss += decay * parameters[i] * parameters[i]
                gradient[i] += decay * parameters[i]
        take_step(rprop, loss, gradient)
