"""The learning nested in evolution: iRprop+, stopped early by the generalisation loss."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facefront.compute.pool import raise_if_cancelled
from facefront.network.genome import Network
from facefront.network.passes import Errors, Passes
from facefront.network.patterns import Patterns
from facefront.network.rprop import Rprop

_GENERALISATION_LOSS_LIMIT = 5.0  # percent
# Rprop's first steps jolt inherited weights, so a check after each would stop learning at once.
_ITERATIONS_A_CHECK = 5
_FIRST_STEP = 0.0125


@dataclass(frozen=True)
class Learning:
    """At most `iterations` steps on the mean squared error + `weight_decay` x squared weights."""

    iterations: int = 100
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        if self.iterations < 0:
            raise ValueError(f"iterations must be 0 or more, not {self.iterations}")
        if not 0 <= self.weight_decay < math.inf:
            raise ValueError(f"weight_decay must be 0 or more, not {self.weight_decay}")


class Trained(NamedTuple):
    network: Network
    train: Errors
    val: Errors
    iterations: int


class Descent:
    """A network's parameters on their way down the training error."""

    def __init__(self, network: Network, train: Patterns, weight_decay: float = 0.0) -> None:
        self.parameters = network.parameters()
        self._train = train
        self._decay = np.float32(weight_decay * train.count)  # the kernel sums over patterns
        self._passes = Passes(network)
        self._rprop = Rprop(self.parameters, _FIRST_STEP)
        self._gradient = np.empty_like(self.parameters)
        self.train_errors = self._passes.errors(self.parameters, train, self._gradient)

    def errors(self, patterns: Patterns) -> Errors:
        return self._passes.errors(self.parameters, patterns)

    def step(self) -> None:
        raise_if_cancelled()
        loss = self.train_errors.squares
        if self._decay:
            loss += float(self._decay * (self.parameters @ self.parameters))
            self._gradient += self._decay * self.parameters
        self._rprop.step(loss, self._gradient)
        self.train_errors = self._passes.errors(self.parameters, self._train, self._gradient)


def learn(network: Network, train: Patterns, val: Patterns, learning: Learning) -> Trained:
    """Train, and keep the weights met on the way with the least train + val mean squared error."""
    descent = Descent(network, train, learning.weight_decay)
    least_sum = least_val = math.inf
    for iteration in range(learning.iterations + 1):
        if iteration > 0:
            descent.step()
        val_errors = descent.errors(val)
        error_sum = descent.train_errors.mean_square + val_errors.mean_square
        if iteration == 0 or error_sum < least_sum:
            least_sum = error_sum
            parameters, kept = descent.parameters.copy(), (descent.train_errors, val_errors)
        least_val = min(least_val, val_errors.mean_square)
        has_lost = val_errors.mean_square > least_val * (1 + _GENERALISATION_LOSS_LIMIT / 100)
        if has_lost and iteration % _ITERATIONS_A_CHECK == 0:
            break
    return Trained(network.with_parameters(parameters), *kept, iteration)
