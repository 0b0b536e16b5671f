"""Forward and backward passes of a sparse network, vectorised across the patterns of a block.

`units` has a row for each hidden unit and for each output. It holds in turn their
sums, their activities and their error derivatives. Gradients stay spread over the lanes
of a register until the last block.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from facefront.base.arrays import Float32Array
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import (
    LANES,
    Vector,
    exp,
    fma,
    lane_sum,
    load,
    select,
    splat,
    store,
    tanh,
)
from facefront.network.patterns import BLOCK
from facefront.network.strips import (
    REGISTER,
    STRIP,
    accumulate,
    add_scaled,
    dot_lanes,
    load_strip,
    repeat_vector,
    store_strip,
)


class Schedule(NamedTuple):
    """The input connections in the order of their visit, cut into runs that feed one unit each.

    Unsigned indices spare the kernels Numba's handling of negative ones.
    """

    hidden: int
    run_units: NDArray[np.uint32]
    run_starts: NDArray[np.uint32]
    input_offsets: NDArray[np.uint32]  # where a connection's input starts in a block
    parameter_order: NDArray[np.uint32]  # scheduled weights, then biases, then output weights


class Workspace(NamedTuple):
    """A topology, with the memory to run it in. Not to be shared between threads."""

    schedule: Schedule
    units: Float32Array
    gradient_lanes: Float32Array


@kernel
def compute_scores(
    workspace: Workspace, parameters: Float32Array, blocks: Float32Array, scores: Float32Array
) -> None:
    """Write `scores`, which is [block][output][pattern]."""
    schedule, units, _ = workspace
    weights = _scheduled(schedule, parameters)
    size = (len(units) - schedule.hidden) * BLOCK
    for block in range(len(blocks)):
        _forward(schedule, weights, blocks[block], units)
        for at in range(0, size, STRIP):
            store_strip(scores, block * size + at, load_strip(units, schedule.hidden * BLOCK + at))


@kernel
def compute_errors(
    workspace: Workspace,
    parameters: Float32Array,
    blocks: Float32Array,
    targets: Float32Array,
    gradient: Float32Array,
) -> tuple[float, int]:
    """The sum of squared errors and the number of mistakes.

    Also writes half the gradient of that sum, unless `gradient` is empty.
    """
    schedule, units, gradient_lanes = workspace
    weights = _scheduled(schedule, parameters)
    gradient_lanes[: len(gradient)] = 0
    squares, mistakes = 0.0, 0
    for block in range(len(blocks)):
        _forward(schedule, weights, blocks[block], units)
        block_squares, block_mistakes = _compare(targets, block * BLOCK, units)
        squares += lane_sum(block_squares)
        mistakes += lane_sum(block_mistakes)
        if len(gradient) > 0:
            _backward_to_hidden(schedule, weights, units, gradient_lanes)
            _backward_to_inputs(schedule, blocks[block], units, gradient_lanes)
    _gather(schedule, gradient_lanes, gradient)
    return squares, mistakes


@inline
def cross_entropy(
    workspace: Workspace,
    parameters: Float32Array,
    blocks: Float32Array,
    targets: Float32Array,
    shares: Float32Array,
    gradient: Float32Array,
) -> float:
    """The sum of the patterns' cross-entropies, each times its share. Also writes its gradient.

    `targets` is [block][output][pattern], of the values that `targets_of` gives.
    A share is 1, or 0 for padding.
    """
    schedule, units, gradient_lanes = workspace
    weights = _scheduled(schedule, parameters)
    gradient_lanes[:] = 0
    loss, lanes = 0.0, np.empty(LANES, np.float32)
    for block in range(len(blocks)):
        _forward(schedule, weights, blocks[block], units)
        # Multiplying the softmaxes' denominators leaves one logarithm for each lane of a block.
        margins, denominators = splat(np.float32(0)), splat(np.float32(1))
        for lane in range(0, BLOCK, LANES):
            share, at = load(shares, block * BLOCK + lane), schedule.hidden * BLOCK + lane
            if len(units) == schedule.hidden + 1:
                margin, denominator = _logistic(units, at, load(targets[block], lane), share)
            else:
                margin, denominator = _softmax(units, at, targets[block], lane, share)
            margins = fma(margin, share, margins)
            denominators = denominators * select(share > 0.0, denominator, 1.0)
        store(lanes, 0, denominators)
        loss += lane_sum(margins)
        for product in lanes:
            loss += np.log(product)
        _backward_to_hidden(schedule, weights, units, gradient_lanes)
        _backward_to_inputs(schedule, blocks[block], units, gradient_lanes)
    _gather(schedule, gradient_lanes, gradient)
    return loss


@inline
def _logistic(units: Float32Array, at: int, target: Vector, share: Vector) -> tuple[Vector, Vector]:
    """`_softmax` over the score and its negative."""
    score = load(units, at)
    smaller = exp(min(abs(score), 15.0) * -2.0)
    answer = (1.0 - smaller) / (1.0 + smaller)
    store(units, at, (select(score < 0.0, -answer, answer) - target) * share)
    return abs(score) - target * score, 1.0 + smaller


@inline
def _softmax(
    units: Float32Array, at: int, targets: Float32Array, lane: int, share: Vector
) -> tuple[Vector, Vector]:
    """m and d of the loss m + log d. Replaces the scores by their error derivatives."""
    top = load(units, at)
    for output in range(1, len(targets)):
        top = max(top, load(units, at + output * BLOCK))
    margin = denominator = splat(np.float32(0))
    for output in range(len(targets)):
        gap = top - load(units, at + output * BLOCK)
        margin = fma(load(targets, output * BLOCK + lane), gap, margin)
        power = exp(-min(gap, 30.0))  # smaller powers would give slow, subnormal gradients
        store(units, at + output * BLOCK, power)
        denominator = denominator + power
    scale = share / denominator
    for output in range(len(targets)):
        probability = load(units, at + output * BLOCK) * scale
        store(units, at + output * BLOCK, probability - load(targets, output * BLOCK + lane))
    return margin, denominator


@inline
def _gather(schedule: Schedule, lanes: Float32Array, gradient: Float32Array) -> None:
    for position in range(len(gradient)):
        total = np.float32(0)
        for lane in range(REGISTER):
            total += lanes[position, lane]
        gradient[schedule.parameter_order[position]] = total


@inline
def _scheduled(schedule: Schedule, parameters: Float32Array) -> Float32Array:
    weights = np.empty(len(parameters), np.float32)
    for position in range(len(parameters)):
        weights[position] = parameters[schedule.parameter_order[position]]
    return weights


@inline
def _forward(
    schedule: Schedule, weights: Float32Array, block: Float32Array, units: Float32Array
) -> None:
    """Leave the hidden units' activities and the outputs' scores."""
    hidden, outputs = schedule.hidden, len(units) - schedule.hidden
    biases = len(schedule.input_offsets)
    output_weights = biases + len(units)
    for unit in range(len(units)):
        for lane in range(0, BLOCK, LANES):
            store(units, unit * BLOCK + lane, splat(weights[biases + unit]))
    for run, target in enumerate(schedule.run_units):
        for at in range(0, BLOCK, STRIP):
            total = load_strip(units, target * BLOCK + at)
            for connection in range(schedule.run_starts[run], schedule.run_starts[run + 1]):
                inputs = load_strip(block, schedule.input_offsets[connection] + at)
                total = add_scaled(total, splat(weights[connection]), inputs)
            store_strip(units, target * BLOCK + at, total)
    for lane in range(0, hidden * BLOCK, LANES):
        store(units, lane, tanh(load(units, lane)))
    for output in range(outputs):
        for at in range(0, BLOCK, STRIP):
            score = load_strip(units, (hidden + output) * BLOCK + at)
            for unit in range(hidden):
                weight = weights[output_weights + unit * outputs + output]
                if weight != 0:
                    score = add_scaled(score, splat(weight), load_strip(units, unit * BLOCK + at))
            store_strip(units, (hidden + output) * BLOCK + at, score)


@inline
def _compare(targets: Float32Array, first: int, units: Float32Array) -> tuple[Vector, Vector]:
    """Squared errors and mistakes by lane. Replaces the score by its error derivative."""
    output = (len(units) - 1) * BLOCK
    squares, mistakes = splat(np.float32(0)), splat(np.int32(0))
    for lane in range(0, BLOCK, LANES):
        target, score = load(targets, first + lane), load(units, output + lane)
        answer = tanh(score)
        miss = (answer - target) * abs(target)  # nothing for padding
        squares = fma(miss, miss, squares)
        wrong = ((score > 0.0) & (target < 0.0)) | ((score <= 0.0) & (target > 0.0))
        mistakes = select(wrong, mistakes + 1, mistakes)
        store(units, output + lane, miss * _slope(answer))
    return squares, mistakes


@inline
def _backward_to_hidden(
    schedule: Schedule, weights: Float32Array, units: Float32Array, lanes: Float32Array
) -> None:
    """Add the gradients of biases and output weights. Replaces activities by error derivatives."""
    hidden, outputs = schedule.hidden, len(units) - schedule.hidden
    biases = len(schedule.input_offsets)
    output_weights = biases + len(units)
    for unit in range(hidden, len(units)):
        for lane in range(0, BLOCK, LANES):
            accumulate(lanes, biases + unit, load(units, unit * BLOCK + lane))
    for unit in range(hidden):
        if outputs == 1:
            _backward_from_one(weights, units, lanes, unit, biases + unit, output_weights + unit)
            continue
        for at in range(0, BLOCK, STRIP):
            activities = load_strip(units, unit * BLOCK + at)
            total = repeat_vector(splat(np.float32(0)))
            for output in range(outputs):
                position = output_weights + unit * outputs + output
                if weights[position] != 0:
                    deltas = load_strip(units, (hidden + output) * BLOCK + at)
                    accumulate(lanes, position, dot_lanes(deltas, activities))
                    total = add_scaled(total, splat(weights[position]), deltas)
            of_bias = splat(np.float32(0))
            for vector in range(len(total)):
                delta = total[vector] * _slope(activities[vector])
                store(units, unit * BLOCK + at + vector * LANES, delta)
                of_bias = of_bias + delta
            accumulate(lanes, biases + unit, of_bias)


@inline
def _backward_from_one(
    weights: Float32Array,
    units: Float32Array,
    lanes: Float32Array,
    unit: int,
    bias: int,
    output_weight: int,
) -> None:
    """For one hidden unit of a network with one output, in a single sweep."""
    of_bias = of_weight = splat(np.float32(0))
    for lane in range(0, BLOCK, LANES):
        activity = load(units, unit * BLOCK + lane)
        output_delta = load(units, (len(units) - 1) * BLOCK + lane)
        delta = output_delta * weights[output_weight] * _slope(activity)
        store(units, unit * BLOCK + lane, delta)
        of_bias, of_weight = of_bias + delta, fma(output_delta, activity, of_weight)
    accumulate(lanes, bias, of_bias)
    accumulate(lanes, output_weight, of_weight)


@inline
def _backward_to_inputs(
    schedule: Schedule, block: Float32Array, units: Float32Array, lanes: Float32Array
) -> None:
    for run, target in enumerate(schedule.run_units):
        for at in range(0, BLOCK, STRIP):
            delta = load_strip(units, target * BLOCK + at)
            for connection in range(schedule.run_starts[run], schedule.run_starts[run + 1]):
                inputs = load_strip(block, schedule.input_offsets[connection] + at)
                accumulate(lanes, connection, dot_lanes(delta, inputs))


@inline
def _slope(activity: Vector) -> Vector:
    """The derivative of tanh, never 0: Rprop needs only its sign to free a saturated unit."""
    return max(fma(-activity, activity, 1.0), 1e-6)
