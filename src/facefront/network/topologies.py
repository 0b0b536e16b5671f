"""Untrained networks to start from. A window's shape is (height, width), read row by row."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import BoolArray, Float32Array
from facefront.network.genome import DenseNetwork, Network

_NEW_WEIGHT_LIMIT = 0.05  # the largest absolute value of a new weight


class ReceptiveField(NamedTuple):
    """A rectangle of a window's pixels."""

    top: int
    left: int
    height: int
    width: int

    def mask(self, shape: tuple[int, int]) -> BoolArray:
        """Return a flat boolean mask of the field's pixels in a (height, width) window."""
        inside = np.zeros(shape, np.bool_)
        inside[self.top : self.top + self.height, self.left : self.left + self.width] = True
        return inside.ravel()


def random_weights(shape: int | tuple[int, ...], rng: np.random.Generator) -> Float32Array:
    """Draw initial float32 weights uniformly from -0.05 to 0.05."""
    return rng.uniform(-_NEW_WEIGHT_LIMIT, _NEW_WEIGHT_LIMIT, shape).astype(np.float32)


def network_from_mask(hidden_mask: BoolArray, rng: np.random.Generator) -> Network:
    """Build an untrained one-output network from a (hidden, inputs) mask of connections."""
    hidden, inputs = hidden_mask.shape
    mask = np.vstack([hidden_mask, np.zeros(inputs, np.bool_)])
    return DenseNetwork(
        random_weights(mask.shape, rng),
        mask,
        random_weights(hidden + 1, rng),
        random_weights(hidden, rng),
    ).to_sparse()


def fan_in_scaled_network(
    hidden_mask: BoolArray, classes: int, rng: np.random.Generator, *, direct: bool
) -> Network:
    """Build an untrained classifier from a (hidden, inputs) mask, scaling weights by fan-in.

    The scaling keeps tanh in its nonlinear range. With `direct`, the outputs also read every
    input.
    """
    (hidden, inputs), outputs = hidden_mask.shape, 1 if classes == 2 else classes
    matrix = rng.normal(size=(hidden + outputs, inputs + hidden))
    matrix[:hidden, :inputs] *= hidden_mask / np.sqrt(hidden_mask.sum(axis=1, keepdims=True))
    matrix[:hidden, inputs:] = 0
    matrix[hidden:, :inputs] *= 1e-3 * direct
    matrix[hidden:, inputs:] *= 0.5 / math.sqrt(max(hidden, 1))
    biases = np.append(rng.normal(0, 0.5, hidden), np.zeros(outputs))
    return Network.from_matrix(matrix, biases, inputs)


def network_from_fields(
    fields: Sequence[ReceptiveField], shape: tuple[int, int], rng: np.random.Generator
) -> Network:
    """Build an untrained one-output network with a hidden unit for each receptive field."""
    return network_from_mask(np.array([field.mask(shape) for field in fields]), rng)


def dense_network(inputs: int, hidden: int, rng: np.random.Generator) -> Network:
    """Build an untrained one-output network whose hidden units each read every input."""
    return network_from_mask(np.ones((hidden, inputs), np.bool_), rng)


def reference_network(shape: tuple[int, int], rng: np.random.Generator) -> Network:
    """Build the untrained face network of Rowley, Baluja and Kanade, stretched to `shape`.

    It has 52 hidden units: two for each of the `reference_fields`.
    """
    return network_from_fields(2 * reference_fields(shape), shape, rng)


def reference_fields(shape: tuple[int, int]) -> list[ReceptiveField]:
    """Return Rowley's 26 receptive fields: 4 quarters, 16 sixteenths and 6 horizontal stripes."""
    height, width = shape
    stripe = math.ceil(height / 4)
    stripes = [ReceptiveField(round(i * (height - stripe) / 5), 0, stripe, width) for i in range(6)]
    return grid_fields(shape, 2) + grid_fields(shape, 4) + stripes


def grid_fields(shape: tuple[int, int], parts: int) -> list[ReceptiveField]:
    """Tile a window with `parts` x `parts` fields, which overlap where a side does not divide."""
    return [
        ReceptiveField(top, left, height, width)
        for top, height in _spans(shape[0], parts)
        for left, width in _spans(shape[1], parts)
    ]


def _spans(length: int, parts: int) -> list[tuple[int, int]]:
    """Split `length` pixels into `parts` intervals, and return the (start, size) of each."""
    edges = [i * length / parts for i in range(parts + 1)]
    return [(int(edges[i]), math.ceil(edges[i + 1]) - int(edges[i])) for i in range(parts)]
