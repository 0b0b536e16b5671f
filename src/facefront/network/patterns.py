"""Labelled patterns, laid out for the kernels."""

from typing import Any

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float32Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.simd import aligned_zeros

BLOCK = 128  # patterns: one strip, or two where registers are few


class Patterns:
    """Rows of preprocessed inputs, each positive or not.

    `blocks` is [block][input][pattern], so a connection is a few whole vector operations.
    `targets` are +1 and -1, and 0 for the padding that fills the last block.
    """

    def __init__(self, rows: Array, positive: BoolArray) -> None:
        if len(rows) == 0 or len(rows) != len(positive):
            raise InputError(f"got {len(rows)} patterns and {len(positive)} labels")
        self.count = len(rows)
        self.blocks = to_blocks(rows)
        self.targets: Float32Array = aligned_zeros(len(self.blocks) * BLOCK)
        self.targets[: self.count] = np.where(positive, 1, -1)

    @property
    def inputs(self) -> int:
        return int(self.blocks.shape[1])

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickled arrays would not be aligned.
        return Patterns, (from_blocks(self.blocks)[: self.count], self.targets[: self.count] > 0)


class ClassPatterns:
    """Rows of preprocessed inputs, each with the index of its class among `classes`.

    `blocks`, `targets` and `shares` are laid out as `kernels.cross_entropy` takes them.
    """

    def __init__(self, rows: Array, labels: Int64Array, classes: int) -> None:
        self.count, self.labels, self.classes = len(rows), labels, classes
        self.blocks = to_blocks(rows)
        self.targets = to_blocks(targets_of(labels, classes))
        self.shares = to_blocks(np.ones(self.count)).ravel()

    def rows(self) -> Float32Array:
        return from_blocks(self.blocks)[: self.count]

    def __reduce__(self) -> tuple[Any, ...]:
        return ClassPatterns, (self.rows(), self.labels, self.classes)


def targets_of(labels: Int64Array, classes: int) -> Float32Array:
    """(n, outputs): -1 or +1 for two classes, and else 1 for the row's class and 0 for others."""
    targets = 2 * labels[:, None] - 1 if classes == 2 else labels[:, None] == np.arange(classes)
    return np.asarray(targets, np.float32)


def from_blocks(blocks: Float32Array) -> Float32Array:
    """The rows of `to_blocks`, with their padding."""
    return blocks.transpose(0, 2, 1).reshape(-1, blocks.shape[1])


def to_blocks(rows: Array) -> Float32Array:
    """Rows, or windows read row by row, as [block][input][pattern]."""
    rows = rows.reshape(len(rows), -1)
    blocks: Float32Array = aligned_zeros((-(-len(rows) // BLOCK), rows.shape[1], BLOCK))
    for block, start in zip(blocks, range(0, len(rows), BLOCK), strict=True):
        part = rows[start : start + BLOCK]
        block[:, : len(part)] = part.T
    return blocks
