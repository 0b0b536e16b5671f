"""Running a network over patterns: scores, errors and gradients."""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.simd import aligned_zeros
from facefront.network.genome import Network
from facefront.network.kernels import Schedule, Workspace, compute_errors, compute_scores
from facefront.network.patterns import BLOCK, Patterns, to_blocks
from facefront.network.strips import REGISTER

# All units read this many inputs of a block (24 kB) before any reads the next, so that
# each input comes into the first-level cache once.
_TILE = 48
_NO_GRADIENT = np.empty(0, np.float32)


class Errors(NamedTuple):
    """Totals over some patterns."""

    patterns: int
    squares: float
    mistakes: int

    @property
    def mean_square(self) -> float:
        return self.squares / self.patterns

    @property
    def rate(self) -> float:
        return self.mistakes / self.patterns

    def joined(self, other: "Errors") -> "Errors":
        return Errors(
            self.patterns + other.patterns,
            self.squares + other.squares,
            self.mistakes + other.mistakes,
        )


class Passes:
    """One topology, ready to run with any parameters. Not to be shared between threads."""

    def __init__(self, network: Network) -> None:
        self._inputs = network.inputs
        self._workspace = workspace_for(network)

    def errors(
        self, parameters: Float32Array, patterns: Patterns, gradient: Float32Array = _NO_GRADIENT
    ) -> Errors:
        """If `gradient` is given, it receives that of half the sum of squared errors."""
        check_inputs(self._inputs, patterns.blocks)
        totals = compute_errors(
            self._workspace, parameters, patterns.blocks, patterns.targets, gradient
        )
        return Errors(patterns.count, *totals)


def errors(network: Network, patterns: Patterns) -> Errors:
    return Passes(network).errors(network.parameters(), patterns)


def scores(network: Network, rows: Array) -> Float32Array:
    """For preprocessed rows or windows: (n, outputs), or (n,) where over 0 means positive."""
    shape = (len(rows), *network.output_weights.shape[1:])
    if len(rows) == 0:
        return np.empty(shape, np.float32)
    blocks = to_blocks(rows)
    check_inputs(network.inputs, blocks)
    result = np.empty((len(blocks), network.outputs, BLOCK), np.float32)
    compute_scores(workspace_for(network), network.parameters(), blocks, result)
    return result.transpose(0, 2, 1).reshape(-1, *shape[1:])[: len(rows)]


def winners(scores: Array) -> Int64Array:
    """The index of the class that each row of scores speaks for."""
    return np.asarray(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1), np.int64)


def probabilities(scores: Array) -> Float64Array:
    """(n, classes)."""
    logits = np.outer(scores, [-1.0, 1.0]) if scores.ndim == 1 else scores.astype(np.float64)
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def brier_scores(scores: Array, labels: Int64Array) -> Float64Array:
    """Each row's squared distance from its class: smoother than mistakes, and bounded."""
    gaps = probabilities(scores)
    gaps[np.arange(len(labels)), labels] -= 1
    return np.asarray((gaps**2).sum(axis=1))


def workspace_for(network: Network) -> Workspace:
    schedule = _schedule(network)
    lanes = aligned_zeros((len(schedule.parameter_order), REGISTER))
    return Workspace(schedule, aligned_zeros((len(network.biases), BLOCK)), lanes)


def _schedule(network: Network) -> Schedule:
    rows = len(network.biases)
    runs = network.sources.astype(np.int64) // _TILE * rows + network.targets
    order = np.argsort(runs, kind="stable")
    runs = runs[order]
    firsts = np.flatnonzero(np.diff(runs, prepend=-1))
    others = len(order) + np.arange(rows + network.output_weights.size)
    return Schedule(
        hidden=network.hidden,
        run_units=(runs[firsts] % rows).astype(np.uint32),
        run_starts=np.append(firsts, len(order)).astype(np.uint32),
        input_offsets=network.sources[order].astype(np.uint32) * np.uint32(BLOCK),
        parameter_order=np.append(order, others).astype(np.uint32),
    )


def check_inputs(inputs: int, blocks: Float32Array) -> None:
    if blocks.shape[1] != inputs:
        raise InputError(f"the network has {inputs} inputs, but the data has {blocks.shape[1]}")
