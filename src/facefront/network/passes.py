"""Running a network on samples: their memory layout, and scores and probabilities."""

from typing import Any

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.simd import aligned_zeros
from facefront.network.genome import Network
from facefront.network.kernels import BLOCK, ConnectionSchedule, NetworkWorkspace, score_blocks
from facefront.network.strips import REGISTER

# All units read this many inputs of a block (24 kB) before any reads the next, so that
# each input comes into the first-level cache once.
_INPUTS_PER_TILE = 48


class SampleBlocks:
    """Preprocessed rows and their class indices, laid out for the kernels.

    `blocks` is (n_blocks, inputs, BLOCK), so that a connection takes a few whole vector
    operations. `targets` is (n_blocks, outputs, BLOCK). The last block is padded with zeros, and
    `sample_weights` is 1 for a row and 0 for padding.
    """

    def __init__(self, rows: Array, labels: Array, classes: int = 2) -> None:
        """Copy `rows` and their encoded `labels` into zero-padded blocks of `BLOCK` samples.

        Raises `InputError` if there are no rows, or not one label for each.
        """
        if len(rows) == 0 or len(rows) != len(labels):
            raise InputError(f"got {len(rows)} rows and {len(labels)} labels")
        self.count, self.labels, self.classes = len(rows), labels, classes
        self.blocks = _to_blocks(rows)
        self.targets = _to_blocks(encode_targets(labels, classes))
        self.sample_weights = _to_blocks(np.ones(self.count)).ravel()

    def rows(self, max_blocks: int | None = None) -> Float32Array:
        """Return the rows as (n, inputs): all, or those of the first `max_blocks` blocks."""
        blocks = self.blocks[:max_blocks]
        return blocks.transpose(0, 2, 1).reshape(-1, blocks.shape[1])[: self.count]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows, since unpickled blocks would not be aligned in memory."""
        return SampleBlocks, (self.rows(), self.labels, self.classes)


def encode_targets(labels: Int64Array, classes: int) -> Float32Array:
    """Encode class indices as (n, outputs): -1 or +1 for two classes, and otherwise one-hot."""
    targets = 2 * labels[:, None] - 1 if classes == 2 else labels[:, None] == np.arange(classes)
    return np.asarray(targets, np.float32)


def _to_blocks(rows: Array) -> Float32Array:
    """Copy rows or windows into an aligned, zero-padded (n_blocks, inputs, BLOCK) array."""
    rows = rows.reshape(len(rows), -1)
    blocks: Float32Array = aligned_zeros((-(-len(rows) // BLOCK), rows.shape[1], BLOCK))
    for block, start in zip(blocks, range(0, len(rows), BLOCK), strict=True):
        part = rows[start : start + BLOCK]
        block[:, : len(part)] = part.T
    return blocks


def predict_scores(network: Network, rows: Array) -> Float32Array:
    """Return a network's raw outputs for preprocessed rows or windows, as (n, outputs).

    With one output the shape is (n,), and a score over 0 means the second class.
    """
    shape = (len(rows), *network.output_weights.shape[1:])
    if len(rows) == 0:
        return np.empty(shape, np.float32)
    blocks = _to_blocks(rows)
    check_inputs(network.inputs, blocks)
    result = np.empty((len(blocks), network.outputs, BLOCK), np.float32)
    score_blocks(make_workspace(network), network.parameters(), blocks, result)
    return result.transpose(0, 2, 1).reshape(-1, *shape[1:])[: len(rows)]


def predict_classes(scores: Array) -> Int64Array:
    """Convert the result of `predict_scores` to class indices of shape (n,)."""
    return np.asarray(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1), np.int64)


def class_probabilities(scores: Array) -> Float64Array:
    """Convert the result of `predict_scores` to probabilities of shape (n, classes)."""
    logits = np.outer(scores, [-1.0, 1.0]) if scores.ndim == 1 else scores.astype(np.float64)
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def brier_scores(scores: Array, labels: Int64Array) -> Float64Array:
    """Return each row's Brier score: the squared distance of its probabilities from one-hot."""
    gaps = class_probabilities(scores)
    gaps[np.arange(len(labels)), labels] -= 1
    return np.asarray((gaps**2).sum(axis=1))


def make_workspace(network: Network) -> NetworkWorkspace:
    """Order a network's connections for the CPU cache, and allocate scratch memory to run it."""
    rows = len(network.biases)
    runs = network.sources.astype(np.int64) // _INPUTS_PER_TILE * rows + network.targets
    order = np.argsort(runs, kind="stable")
    runs = runs[order]
    firsts = np.flatnonzero(np.diff(runs, prepend=-1))
    others = len(order) + np.arange(rows + network.output_weights.size)
    schedule = ConnectionSchedule(
        hidden=network.hidden,
        run_units=(runs[firsts] % rows).astype(np.uint32),
        run_starts=np.append(firsts, len(order)).astype(np.uint32),
        input_offsets=network.sources[order].astype(np.uint32) * np.uint32(BLOCK),
        parameter_order=np.append(order, others).astype(np.uint32),
    )
    lanes = aligned_zeros((len(schedule.parameter_order), REGISTER))
    return NetworkWorkspace(schedule, aligned_zeros((rows, BLOCK)), lanes)


def check_inputs(inputs: int, blocks: Float32Array) -> None:
    """Raise `InputError` unless the samples in `blocks` have `inputs` features."""
    if blocks.shape[1] != inputs:
        raise InputError(f"the network has {inputs} inputs, but the data has {blocks.shape[1]}")
