"""The paper's eight mutation operators. The default method's are in `guided_mutation.py`.

Each leaves a valid graph, and does nothing where it cannot act.
They edit the `DenseNetwork` that they are given. Biases and output weights come and go with their
unit, and a unit keeps its last input. A field is a receptive field in a window of `shape`.
"""

import math
from functools import partial

import numpy as np
from numpy.random import Generator

from facefront.base.arrays import BoolArray, Float32Array
from facefront.evolution.loop import Operator
from facefront.network.genome import DenseNetwork
from facefront.network.topologies import ReceptiveField, random_weights

Shape = tuple[int, int]

_RANK_PRESSURE = 2.0  # eta_max
_INPUT_PROBABILITY = 1 / 16  # p_in
_JOG_PROBABILITY = 0.3  # that a weight is perturbed
_JOG_DEVIATION = 0.01  # of the perturbation
_MAX_FIELD_AREA = 1 / 4  # of the window: the paper's M = 100 of 400 pixels


def paper_operators(shape: Shape | None) -> tuple[Operator[DenseNetwork], ...]:
    """Return the paper's eight mutations for images of `shape`, or the five for a table if None."""
    basic = (
        Operator("add-connection", "add connections", add_connection),
        Operator("delete-connection", "delete connections", delete_connection),
        Operator("add-node", "add nodes", add_node),
        Operator("delete-node", "delete nodes", delete_node),
        Operator("jog-weights", "change weights", jog_weights),
    )
    if shape is None:
        return basic
    return (
        *basic,
        Operator("add-connection-RF", "add connections", partial(add_field, shape)),
        Operator("delete-connection-RF", "delete connections", partial(delete_field_line, shape)),
        Operator("add-node-RF", "add nodes", partial(add_field_node, shape)),
    )


def add_connection(network: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Add one random connection from an input, with a small random weight."""
    if connection := _pick_connection(~network.mask, rng):
        unit, source = connection
        _connect(network, unit, np.arange(network.inputs) == source, rng)
    return network


def delete_connection(network: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Delete one random connection, favoring those with small weights."""
    candidates = np.flatnonzero(_removable_mask(network))
    if len(candidates) > 0:
        network.mask.flat[candidates[_pick_weak(network.weights.ravel()[candidates], rng)]] = False
    return network


def add_node(network: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Add a hidden unit that reads each input with probability 1/16, and at least one."""
    sources = rng.random(network.inputs) < _INPUT_PROBABILITY
    if not sources.any():
        sources[rng.integers(network.inputs)] = True
    return _add_hidden_unit(network, sources, rng)


def delete_node(network: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Delete one random hidden unit, favoring those with small output weights."""
    if network.hidden == 0:
        return network
    return network.remove_unit(_pick_weak(network.output_weights, rng))


def jog_weights(network: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Add small Gaussian noise to a random 30% of the weights and biases."""

    def noise(count: int) -> Float32Array:
        """Draw `count` perturbations, of which about 70% are 0."""
        jogged = rng.random(count) < _JOG_PROBABILITY
        return (jogged * rng.normal(0, _JOG_DEVIATION, count)).astype(np.float32)

    network.weights[network.mask] += noise(int(network.mask.sum()))
    network.biases += noise(network.biases.size)
    network.output_weights += noise(network.output_weights.size)
    return network


def add_field(shape: Shape, network: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Connect a random unit to a random rectangle of pixels in a (height, width) `shape`."""
    if connection := _pick_connection(~network.mask, rng):
        unit, source = connection
        _connect(network, unit, _random_field(source, shape, rng), rng)
    return network


def delete_field_line(shape: Shape, network: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Delete a random unbroken row or column of one unit's pixel connections."""
    if connection := _pick_connection(_removable_mask(network), rng):
        unit, source = connection
        row, column = divmod(source, shape[1])
        pixels = network.mask[unit].reshape(shape)
        if rng.random() < 0.5:
            _clear_run(pixels[row], column)
        else:
            _clear_run(pixels[:, column], row)
        if unit < network.hidden and not pixels.any():
            network.mask[unit, source] = True
    return network


def add_field_node(shape: Shape, network: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Add a hidden unit that reads a random rectangle of pixels."""
    field = _random_field(int(rng.integers(network.inputs)), shape, rng)
    return _add_hidden_unit(network, field, rng)


def draw_rank(count: int, rng: Generator) -> int:
    """Draw a rank below `count`, with a probability that falls linearly from first to last."""
    eta = _RANK_PRESSURE
    root = math.sqrt(eta**2 - 4 * (eta - 1) * rng.random())
    return math.floor(count * (eta - root) / (2 * (eta - 1)))  # (1)


def _pick_connection(eligible: BoolArray, rng: Generator) -> tuple[int, int] | None:
    """Draw the (unit, input) of a true entry of `eligible`, or return None if it has none."""
    candidates = np.flatnonzero(eligible)
    if len(candidates) == 0:
        return None
    return divmod(int(candidates[rng.integers(len(candidates))]), int(eligible.shape[1]))


def _pick_weak(weights: Float32Array, rng: Generator) -> int:
    """Draw an index into `weights`, favoring small magnitudes by their rank."""
    rank = draw_rank(len(weights), rng)
    magnitudes = np.abs(weights)
    return int(np.argmax(magnitudes == np.partition(magnitudes, rank)[rank]))


def _removable_mask(network: DenseNetwork) -> BoolArray:
    """Return a mask of the connections whose deletion leaves every hidden unit an input."""
    can_spare = network.mask.sum(axis=1) > 1
    can_spare[network.hidden :] = True
    return np.asarray(network.mask & can_spare[:, None])


def _connect(network: DenseNetwork, unit: int, sources: BoolArray, rng: Generator) -> None:
    """Connect `unit` in place to the inputs in the mask `sources`, keeping existing weights."""
    new = sources & ~network.mask[unit]
    network.weights[unit, new] = random_weights(int(new.sum()), rng)
    network.mask[unit] |= new


def _add_hidden_unit(network: DenseNetwork, sources: BoolArray, rng: Generator) -> DenseNetwork:
    """Return the network with a new hidden unit that reads the inputs in the mask `sources`."""
    bias, output_weight = random_weights(2, rng)
    network = network.add_unit(bias, output_weight)
    _connect(network, network.hidden - 1, sources, rng)
    return network


def _random_field(source: int, shape: Shape, rng: Generator) -> BoolArray:
    """Draw a rectangle that contains the pixel `source`, and return its flat mask.

    Its size is drawn uniformly from those allowed, and then its position.
    """
    heights, widths = np.indices(shape).reshape(2, -1) + 1
    areas, pixels = heights * widths, math.prod(shape)
    largest = max(2, _MAX_FIELD_AREA * pixels)
    allowed = np.flatnonzero((min(2, pixels) <= areas) & (areas <= largest))
    chosen = allowed[rng.integers(len(allowed))]
    size = np.array([heights[chosen], widths[chosen]])
    pixel = np.array(divmod(source, shape[1]))
    first, last = np.maximum(pixel - size + 1, 0), np.minimum(pixel, shape - size)
    corner = rng.integers(first, last, endpoint=True)
    return ReceptiveField(*corner, *size).mask(shape)


def _clear_run(line: BoolArray, position: int) -> None:
    """Set to False, in place, the unbroken run of True values that includes `position`."""
    gaps = np.flatnonzero(~line)
    first, last = gaps[gaps < position].max(initial=0), gaps[gaps > position].min(initial=len(line))
    line[first:last] = False
