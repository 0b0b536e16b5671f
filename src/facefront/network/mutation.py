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
from facefront.network.topologies import ReceptiveField, new_weights

Shape = tuple[int, int]

_RANK_PRESSURE = 2.0  # eta_max
_INPUT_PROBABILITY = 1 / 16  # p_in
_JOG_PROBABILITY = 0.3
_JOG_DEVIATION = 0.01
_LARGEST_FIELD = 1 / 4  # of the window: the paper's M = 100 of 400 pixels


def operators_for(shape: Shape | None) -> tuple[Operator[DenseNetwork], ...]:
    """All eight for a window; for a table, the five that know nothing of receptive fields."""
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


def add_connection(net: DenseNetwork, rng: Generator) -> DenseNetwork:
    if connection := _pick(~net.mask, rng):
        unit, source = connection
        _connect(net, unit, np.arange(net.inputs) == source, rng)
    return net


def delete_connection(net: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Delete a connection; the weaker, the likelier."""
    candidates = np.flatnonzero(_removable(net))
    if len(candidates) > 0:
        net.mask.flat[candidates[_pick_weak(net.weights.ravel()[candidates], rng)]] = False
    return net


def add_node(net: DenseNetwork, rng: Generator) -> DenseNetwork:
    sources = rng.random(net.inputs) < _INPUT_PROBABILITY
    if not sources.any():
        sources[rng.integers(net.inputs)] = True
    return _with_unit(net, sources, rng)


def delete_node(net: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Delete a hidden unit; the weaker its output weight, the likelier."""
    return net.without_unit(_pick_weak(net.output_weights, rng)) if net.hidden else net


def jog_weights(net: DenseNetwork, rng: Generator) -> DenseNetwork:
    def noise(count: int) -> Float32Array:
        jogged = rng.random(count) < _JOG_PROBABILITY
        return (jogged * rng.normal(0, _JOG_DEVIATION, count)).astype(np.float32)

    net.weights[net.mask] += noise(int(net.mask.sum()))
    net.biases += noise(net.biases.size)
    net.output_weights += noise(net.output_weights.size)
    return net


def add_field(shape: Shape, net: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Connect a unit to a rectangle of pixels."""
    if connection := _pick(~net.mask, rng):
        unit, source = connection
        _connect(net, unit, _field_around(source, shape, rng), rng)
    return net


def delete_field_line(shape: Shape, net: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Delete an unbroken row or column of a unit's pixels."""
    if connection := _pick(_removable(net), rng):
        unit, source = connection
        row, column = divmod(source, shape[1])
        pixels = net.mask[unit].reshape(shape)
        if rng.random() < 0.5:
            _clear_run(pixels[row], column)
        else:
            _clear_run(pixels[:, column], row)
        if unit < net.hidden and not pixels.any():
            net.mask[unit, source] = True
    return net


def add_field_node(shape: Shape, net: DenseNetwork, rng: Generator) -> DenseNetwork:
    """Add a hidden unit that reads a rectangle of pixels."""
    return _with_unit(net, _field_around(int(rng.integers(net.inputs)), shape, rng), rng)


def draw_rank(count: int, rng: Generator) -> int:
    """A rank below `count`, whose probability falls linearly from the first to the last."""
    eta = _RANK_PRESSURE
    root = math.sqrt(eta**2 - 4 * (eta - 1) * rng.random())
    return math.floor(count * (eta - root) / (2 * (eta - 1)))  # (1)


def _pick(eligible: BoolArray, rng: Generator) -> tuple[int, int] | None:
    """The unit and the source of one of the eligible connections, each as likely."""
    candidates = np.flatnonzero(eligible)
    if len(candidates) == 0:
        return None
    return divmod(int(candidates[rng.integers(len(candidates))]), int(eligible.shape[1]))


def _pick_weak(weights: Float32Array, rng: Generator) -> int:
    rank = draw_rank(len(weights), rng)
    magnitudes = np.abs(weights)
    return int(np.argmax(magnitudes == np.partition(magnitudes, rank)[rank]))


def _removable(net: DenseNetwork) -> BoolArray:
    can_spare = net.mask.sum(axis=1) > 1
    can_spare[net.hidden :] = True
    return np.asarray(net.mask & can_spare[:, None])


def _connect(net: DenseNetwork, unit: int, sources: BoolArray, rng: Generator) -> None:
    new = sources & ~net.mask[unit]
    net.weights[unit, new] = new_weights(int(new.sum()), rng)
    net.mask[unit] |= new


def _with_unit(net: DenseNetwork, sources: BoolArray, rng: Generator) -> DenseNetwork:
    bias, output_weight = new_weights(2, rng)
    net = net.with_unit(bias, output_weight)
    _connect(net, net.hidden - 1, sources, rng)
    return net


def _field_around(source: int, shape: Shape, rng: Generator) -> BoolArray:
    """A field over that pixel: each allowed size is as likely, and then each position."""
    heights, widths = np.indices(shape).reshape(2, -1) + 1
    areas, pixels = heights * widths, math.prod(shape)
    largest = max(2, _LARGEST_FIELD * pixels)
    allowed = np.flatnonzero((min(2, pixels) <= areas) & (areas <= largest))
    chosen = allowed[rng.integers(len(allowed))]
    size = np.array([heights[chosen], widths[chosen]])
    pixel = np.array(divmod(source, shape[1]))
    corner = rng.integers(
        np.maximum(pixel - size + 1, 0), np.minimum(pixel, shape - size), endpoint=True
    )
    return ReceptiveField(*corner, *size).mask(shape)


def _clear_run(line: BoolArray, position: int) -> None:
    gaps = np.flatnonzero(~line)
    first, last = gaps[gaps < position].max(initial=0), gaps[gaps > position].min(initial=len(line))
    line[first:last] = False
