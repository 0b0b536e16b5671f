"""The default training: L-BFGS (Liu and Nocedal 1989) on the penalized cross-entropy.

The optimizer is a kernel and not SciPy's, which is slower on networks this small and holds the GIL
between evaluations. docs/results/evolution.md has the measurement.
"""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array
from facefront.compute.jit import inline, kernel
from facefront.compute.threads import raise_if_cancelled
from facefront.network.genome import Network
from facefront.network.kernels import NetworkWorkspace, cross_entropy_blocks
from facefront.network.passes import SampleBlocks, check_inputs, make_workspace

PENALTY_KNEE = 0.1  # the weight at which the penalty turns from quadratic to linear
SMOOTHING = 2.0  # the penalty on a difference of adjacent weights, relative to that on a weight

_MEMORY = 10  # steps
_SUFFICIENT_DECREASE = 1e-4  # Armijo's constant
_MIN_GAIN = 2e-5  # of the loss, in a step; a few smaller ones in a row end the training
_BIAS_DECAY = 0.01  # of the penalty: enough to keep the bias of an absent class finite
_WORK_PER_CALL = 4 * 10**9  # connections times samples times passes: about half a second


class LbfgsResult(NamedTuple):
    """A trained network, its loss, and the number of steps taken."""

    network: Network
    loss: float  # the mean cross-entropy, plus the penalty
    iterations: int


def train_lbfgs(
    network: Network,
    samples: SampleBlocks,
    decay: float,
    iterations: int,
    shape: tuple[int, int] | None = None,
) -> LbfgsResult:
    """Train a network's weights for at most `iterations` L-BFGS steps.

    A weight w adds decay x 2k (sqrt(w^2 + k^2) - k) to the mean cross-entropy, where k is
    `PENALTY_KNEE`. That is about decay x w^2 for small weights, and grows like the lasso's penalty
    for large ones.

    Given a window `shape`, weights are made smooth and not sparse: the penalty is quadratic
    throughout, and also applies to differences between a unit's weights for adjacent pixels.
    """
    check_inputs(network.inputs, samples.blocks)
    parameters, workspace = network.parameters(), make_workspace(network)
    biases = slice(len(network.sources), len(network.sources) + len(network.biases))
    strengths = np.full(len(parameters), decay, np.float64)
    strengths[biases] *= _BIAS_DECAY
    objective = _PenalizedLoss(
        workspace,
        samples.blocks,
        samples.targets,
        samples.sample_weights,
        samples.count,
        strengths,
        knee=PENALTY_KNEE if shape is None else np.inf,
        pairs=_adjacent_weight_pairs(network, shape),
        smoothing=SMOOTHING * decay,
    )
    history = np.zeros((2, _MEMORY, len(parameters)))
    stride, done = max(2, _WORK_PER_CALL // (len(parameters) * samples.count)), 0
    while True:
        raise_if_cancelled()
        wanted = min(stride, iterations - done)
        loss, taken = _minimize(objective, parameters, history, done, wanted)
        done += taken
        if taken < wanted or done == iterations:
            return LbfgsResult(network.with_parameters(parameters), loss, done)


def _adjacent_weight_pairs(network: Network, shape: tuple[int, int] | None) -> Int32Array:
    """Return (n_pairs, 2) parameter indices of each unit's weights for adjacent pixels.

    An absent weight has the index -1. There are no pairs if `shape` is None.
    """
    if shape is None:
        return np.empty((0, 2), np.int32)
    index = np.full((len(network.biases), network.inputs), -1, np.int32)
    index[network.targets, network.sources] = np.arange(len(network.sources))
    fields = index.reshape(-1, *shape)
    first = np.append(fields[:, 1:], fields[:, :, 1:])
    second = np.append(fields[:, :-1], fields[:, :, :-1])
    return np.column_stack([first, second])[np.maximum(first, second) >= 0]


class _PenalizedLoss(NamedTuple):
    """The data and the penalty strengths of the training loss, in a form that kernels take."""

    workspace: NetworkWorkspace
    blocks: Float32Array
    targets: Float32Array
    sample_weights: Float32Array
    n_samples: int
    strengths: Float64Array
    knee: float
    pairs: Int32Array
    smoothing: float


@kernel
def _minimize(
    objective: _PenalizedLoss,
    parameters: Float32Array,
    history: Float64Array,
    first: int,
    steps: int,
) -> tuple[float, int]:
    """Take up to `steps` L-BFGS steps in place, and return the loss and the number taken.

    `first` counts the steps of earlier calls. `history` is a pair of ring buffers, of the latest
    changes in the parameters and in the gradient.
    """
    size = len(parameters)
    gradient, new_gradient, direction = np.empty(size), np.empty(size), np.empty(size)
    trial, stalls = np.empty(size, np.float32), 0
    loss = _evaluate(objective, parameters, gradient)
    for step in range(first, first + steps):
        _find_direction(history, step, gradient, direction)
        slope, length = _dot(gradient, direction), 1.0
        while True:
            for i in range(size):
                trial[i] = parameters[i] + length * direction[i]
            new_loss = _evaluate(objective, trial, new_gradient)
            if new_loss <= loss + _SUFFICIENT_DECREASE * length * slope:
                break
            length *= 0.3
            if length < 1e-3:
                return loss, step - first
        for i in range(size):
            history[0, step % _MEMORY, i] = trial[i] - parameters[i]
            history[1, step % _MEMORY, i] = new_gradient[i] - gradient[i]
            parameters[i], gradient[i] = trial[i], new_gradient[i]
        stalls = stalls + 1 if loss - new_loss < _MIN_GAIN * loss else 0
        loss = new_loss
        if stalls == 3:
            return loss, step + 1 - first
    return loss, steps


@kernel
def _evaluate(objective: _PenalizedLoss, parameters: Float32Array, gradient: Float64Array) -> float:
    """Return the mean cross-entropy plus the penalties, and write its gradient to `gradient`."""
    workspace, blocks, targets, weights, n_samples, strengths, knee, pairs, smoothing = objective
    sums = np.empty(len(parameters), np.float32)
    loss = cross_entropy_blocks(workspace, parameters, blocks, targets, weights, sums) / n_samples
    for i in range(len(parameters)):
        penalty, slope = _penalty(np.float64(parameters[i]), strengths[i], knee)
        loss += penalty
        gradient[i] = sums[i] / n_samples + slope
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        step = (parameters[i] if i >= 0 else 0.0) - (parameters[j] if j >= 0 else 0.0)
        penalty, slope = _penalty(step, smoothing, knee)
        loss += penalty
        if i >= 0:
            gradient[i] += slope
        if j >= 0:
            gradient[j] -= slope
    return loss


@inline
def _penalty(weight: float, strength: float, knee: float) -> tuple[float, float]:
    """Return the pseudo-Huber penalty on one weight, and its derivative."""
    root = np.sqrt(1 + (weight / knee) ** 2)
    return 2 * strength * weight * weight / (root + 1), 2 * strength * weight / root


@inline
def _find_direction(
    history: Float64Array, step: int, gradient: Float64Array, direction: Float64Array
) -> None:
    """Write the L-BFGS search direction to `direction`, by the two-loop recursion.

    Past steps along which the loss curved downward are skipped.
    """
    moves, changes = history[0], history[1]
    curvatures, alphas, scale = np.empty(_MEMORY), np.empty(_MEMORY), 0.0
    for i in range(len(gradient)):
        direction[i] = -gradient[i]
    for past in range(step - 1, max(step - _MEMORY, 0) - 1, -1):
        k = past % _MEMORY
        curvatures[k] = _dot(moves[k], changes[k])
        if curvatures[k] > 1e-12:
            scale = scale or curvatures[k] / _dot(changes[k], changes[k])
            alphas[k] = _dot(moves[k], direction) / curvatures[k]
            _add_scaled(direction, -alphas[k], changes[k])
    scale = scale or 1 / max(1.0, np.sqrt(_dot(gradient, gradient)))
    for i in range(len(gradient)):
        direction[i] *= scale
    for past in range(max(step - _MEMORY, 0), step):
        k = past % _MEMORY
        if curvatures[k] > 1e-12:
            correction = alphas[k] - _dot(changes[k], direction) / curvatures[k]
            _add_scaled(direction, correction, moves[k])


@inline
def _dot(first: Float64Array, second: Float64Array) -> float:
    """Return the dot product of two vectors."""
    even = odd = 0.0  # two sums halve the wait for each addition
    for i in range(1, len(first), 2):
        even += first[i - 1] * second[i - 1]
        odd += first[i] * second[i]
    return even + odd + (first[-1] * second[-1] if len(first) % 2 else 0.0)


@inline
def _add_scaled(total: Float64Array, factor: float, values: Float64Array) -> None:
    """Add ``factor * values`` to `total` in place."""
    for i in range(len(total)):
        total[i] += factor * values[i]
