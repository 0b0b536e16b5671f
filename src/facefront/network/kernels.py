"""Forward and backward passes of a sparse network, vectorized across the samples of a block.

`blocks` has shape (n_blocks, inputs, BLOCK). `units` is scratch memory of shape (hidden + outputs,
BLOCK), which holds in turn the units' sums, their activations and the loss's derivatives.
Gradients stay spread over the SIMD lanes of a register until the last block.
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

BLOCK = 128  # samples: one strip, or two where registers are few


class ConnectionSchedule(NamedTuple):
    """The input connections in the order of their visit, cut into runs that feed one unit each.

    Unsigned indices spare the kernels Numba's handling of negative ones.
    """

    hidden: int
    run_units: NDArray[np.uint32]
    run_starts: NDArray[np.uint32]
    input_offsets: NDArray[np.uint32]  # where a connection's input starts in a block
    parameter_order: NDArray[np.uint32]  # scheduled weights, then biases, then output weights


class NetworkWorkspace(NamedTuple):
    """A network's topology with the scratch memory to run it. Not thread-safe."""

    schedule: ConnectionSchedule
    units: Float32Array
    gradient_lanes: Float32Array


@kernel
def score_blocks(
    workspace: NetworkWorkspace,
    parameters: Float32Array,
    blocks: Float32Array,
    scores: Float32Array,
) -> None:
    """Run the forward pass, and write the outputs to `scores` as (n_blocks, outputs, BLOCK).

    `blocks` holds the samples as (n_blocks, inputs, BLOCK).
    """
    schedule, units, _ = workspace
    weights = _reorder_parameters(schedule, parameters)
    size = (len(units) - schedule.hidden) * BLOCK
    for block in range(len(blocks)):
        _forward(schedule, weights, blocks[block], units)
        for offset in range(0, size, STRIP):
            strip = load_strip(units, schedule.hidden * BLOCK + offset)
            store_strip(scores, block * size + offset, strip)


@kernel
def squared_error_blocks(
    workspace: NetworkWorkspace,
    parameters: Float32Array,
    blocks: Float32Array,
    targets: Float32Array,
    gradient: Float32Array,
) -> tuple[float, int]:
    """Return a one-output network's sum of squared errors and its misclassification count.

    Unless `gradient` is empty, it receives the gradient of half that sum.
    """
    schedule, units, gradient_lanes = workspace
    weights = _reorder_parameters(schedule, parameters)
    gradient_lanes[: len(gradient)] = 0
    squared_error, n_errors = 0.0, 0
    for block in range(len(blocks)):
        _forward(schedule, weights, blocks[block], units)
        block_squared_error, block_errors = _squared_error(targets, block * BLOCK, units)
        squared_error += lane_sum(block_squared_error)
        n_errors += lane_sum(block_errors)
        if len(gradient) > 0:
            _backward_to_hidden(schedule, weights, units, gradient_lanes)
            _backward_to_inputs(schedule, blocks[block], units, gradient_lanes)
    _reduce_gradient(schedule, gradient_lanes, gradient)
    return squared_error, n_errors


@inline
def cross_entropy_blocks(
    workspace: NetworkWorkspace,
    parameters: Float32Array,
    blocks: Float32Array,
    targets: Float32Array,
    sample_weights: Float32Array,
    gradient: Float32Array,
) -> float:
    """Return the cross-entropy summed over the samples, and write its gradient to `gradient`.

    `targets` has shape (n_blocks, outputs, BLOCK), with the values of `encode_targets`. A sample's
    weight is 1, or 0 for padding.
    """
    schedule, units, gradient_lanes = workspace
    weights = _reorder_parameters(schedule, parameters)
    gradient_lanes[:] = 0
    loss, lanes = 0.0, np.empty(LANES, np.float32)
    for block in range(len(blocks)):
        _forward(schedule, weights, blocks[block], units)
        # Multiplying the softmaxes' denominators leaves one logarithm for each lane of a block.
        margins, denominators = splat(np.float32(0)), splat(np.float32(1))
        for lane in range(0, BLOCK, LANES):
            sample_weight = load(sample_weights, block * BLOCK + lane)
            offset = schedule.hidden * BLOCK + lane
            if len(units) == schedule.hidden + 1:
                target = load(targets[block], lane)
                margin, denominator = _logistic(units, offset, target, sample_weight)
            else:
                margin, denominator = _softmax(units, offset, targets[block], lane, sample_weight)
            margins = fma(margin, sample_weight, margins)
            denominators = denominators * select(sample_weight > 0.0, denominator, 1.0)
        store(lanes, 0, denominators)
        loss += lane_sum(margins)
        for product in lanes:
            loss += np.log(product)
        _backward_to_hidden(schedule, weights, units, gradient_lanes)
        _backward_to_inputs(schedule, blocks[block], units, gradient_lanes)
    _reduce_gradient(schedule, gradient_lanes, gradient)
    return loss


@inline
def _logistic(
    units: Float32Array, offset: int, target: Vector, sample_weight: Vector
) -> tuple[Vector, Vector]:
    """Compute the binary cross-entropy of 16 samples, as (m, d) such that the loss is m + log d.

    The scores at `offset` in `units` are replaced by the loss's derivatives.
    """
    score = load(units, offset)
    smaller = exp(min(abs(score), 15.0) * -2.0)
    activation = (1.0 - smaller) / (1.0 + smaller)
    store(units, offset, (select(score < 0.0, -activation, activation) - target) * sample_weight)
    return abs(score) - target * score, 1.0 + smaller


@inline
def _softmax(
    units: Float32Array, offset: int, targets: Float32Array, lane: int, sample_weight: Vector
) -> tuple[Vector, Vector]:
    """Compute the softmax cross-entropy of 16 samples, as (m, d) such that the loss is m + log d.

    The scores at `offset` in `units` are replaced by the loss's derivatives.
    """
    max_score = load(units, offset)
    for output in range(1, len(targets)):
        max_score = max(max_score, load(units, offset + output * BLOCK))
    margin = denominator = splat(np.float32(0))
    for output in range(len(targets)):
        gap = max_score - load(units, offset + output * BLOCK)
        margin = fma(load(targets, output * BLOCK + lane), gap, margin)
        power = exp(-min(gap, 30.0))  # smaller powers would give slow, subnormal gradients
        store(units, offset + output * BLOCK, power)
        denominator = denominator + power
    scale = sample_weight / denominator
    for output in range(len(targets)):
        probability = load(units, offset + output * BLOCK) * scale
        store(units, offset + output * BLOCK, probability - load(targets, output * BLOCK + lane))
    return margin, denominator


@inline
def _reduce_gradient(
    schedule: ConnectionSchedule, lanes: Float32Array, gradient: Float32Array
) -> None:
    """Sum each parameter's SIMD lanes, and write the totals to `gradient` in parameter order."""
    for position in range(len(gradient)):
        total = np.float32(0)
        for lane in range(REGISTER):
            total += lanes[position, lane]
        gradient[schedule.parameter_order[position]] = total


@inline
def _reorder_parameters(schedule: ConnectionSchedule, parameters: Float32Array) -> Float32Array:
    """Return a copy of `parameters` in the order in which the forward pass reads them."""
    weights = np.empty(len(parameters), np.float32)
    for position in range(len(parameters)):
        weights[position] = parameters[schedule.parameter_order[position]]
    return weights


@inline
def _forward(
    schedule: ConnectionSchedule, weights: Float32Array, block: Float32Array, units: Float32Array
) -> None:
    """Run a block of samples forward, leaving hidden activations and output scores in `units`."""
    hidden, outputs = schedule.hidden, len(units) - schedule.hidden
    biases = len(schedule.input_offsets)
    output_weights = biases + len(units)
    for unit in range(len(units)):
        for lane in range(0, BLOCK, LANES):
            store(units, unit * BLOCK + lane, splat(weights[biases + unit]))
    for run, target in enumerate(schedule.run_units):
        for offset in range(0, BLOCK, STRIP):
            total = load_strip(units, target * BLOCK + offset)
            for connection in range(schedule.run_starts[run], schedule.run_starts[run + 1]):
                inputs = load_strip(block, schedule.input_offsets[connection] + offset)
                total = add_scaled(total, splat(weights[connection]), inputs)
            store_strip(units, target * BLOCK + offset, total)
    for lane in range(0, hidden * BLOCK, LANES):
        store(units, lane, tanh(load(units, lane)))
    for output in range(outputs):
        for offset in range(0, BLOCK, STRIP):
            score = load_strip(units, (hidden + output) * BLOCK + offset)
            for unit in range(hidden):
                weight = weights[output_weights + unit * outputs + output]
                if weight != 0:
                    activities = load_strip(units, unit * BLOCK + offset)
                    score = add_scaled(score, splat(weight), activities)
            store_strip(units, (hidden + output) * BLOCK + offset, score)


@inline
def _squared_error(targets: Float32Array, first: int, units: Float32Array) -> tuple[Vector, Vector]:
    """Return the squared errors and misclassification counts of a block of samples, by SIMD lane.

    The block's targets start at index `first`. Its scores in `units` are replaced by the loss's
    derivatives.
    """
    output = (len(units) - 1) * BLOCK
    squared_error, n_errors = splat(np.float32(0)), splat(np.int32(0))
    for lane in range(0, BLOCK, LANES):
        target, score = load(targets, first + lane), load(units, output + lane)
        activation = tanh(score)
        residual = (activation - target) * abs(target)  # nothing for padding
        squared_error = fma(residual, residual, squared_error)
        wrong = ((score > 0.0) & (target < 0.0)) | ((score <= 0.0) & (target > 0.0))
        n_errors = select(wrong, n_errors + 1, n_errors)
        store(units, output + lane, residual * _tanh_derivative(activation))
    return squared_error, n_errors


@inline
def _backward_to_hidden(
    schedule: ConnectionSchedule, weights: Float32Array, units: Float32Array, lanes: Float32Array
) -> None:
    """Backpropagate one block of samples from the outputs to the hidden units.

    The gradients of biases and output weights are added to `lanes`, and the activations in `units`
    are replaced by the loss's derivatives.
    """
    hidden, outputs = schedule.hidden, len(units) - schedule.hidden
    biases = len(schedule.input_offsets)
    output_weights = biases + len(units)
    for unit in range(hidden, len(units)):
        for lane in range(0, BLOCK, LANES):
            accumulate(lanes, biases + unit, load(units, unit * BLOCK + lane))
    for unit in range(hidden):
        if outputs == 1:
            _backward_from_single_output(weights, units, lanes, unit, biases)
            continue
        for offset in range(0, BLOCK, STRIP):
            activities = load_strip(units, unit * BLOCK + offset)
            total = repeat_vector(splat(np.float32(0)))
            for output in range(outputs):
                position = output_weights + unit * outputs + output
                if weights[position] != 0:
                    deltas = load_strip(units, (hidden + output) * BLOCK + offset)
                    accumulate(lanes, position, dot_lanes(deltas, activities))
                    total = add_scaled(total, splat(weights[position]), deltas)
            bias_gradient = splat(np.float32(0))
            for vector in range(len(total)):
                delta = total[vector] * _tanh_derivative(activities[vector])
                store(units, unit * BLOCK + offset + vector * LANES, delta)
                bias_gradient = bias_gradient + delta
            accumulate(lanes, biases + unit, bias_gradient)


@inline
def _backward_from_single_output(
    weights: Float32Array, units: Float32Array, lanes: Float32Array, unit: int, biases: int
) -> None:
    """Backpropagate a block of samples to one hidden `unit` of a one-output network.

    `biases` is the index of the first bias in `weights` and `lanes`.
    """
    bias, output_weight = biases + unit, biases + len(units) + unit
    bias_gradient = weight_gradient = splat(np.float32(0))
    for lane in range(0, BLOCK, LANES):
        activity = load(units, unit * BLOCK + lane)
        output_delta = load(units, (len(units) - 1) * BLOCK + lane)
        delta = output_delta * weights[output_weight] * _tanh_derivative(activity)
        store(units, unit * BLOCK + lane, delta)
        bias_gradient = bias_gradient + delta
        weight_gradient = fma(output_delta, activity, weight_gradient)
    accumulate(lanes, bias, bias_gradient)
    accumulate(lanes, output_weight, weight_gradient)


@inline
def _backward_to_inputs(
    schedule: ConnectionSchedule, block: Float32Array, units: Float32Array, lanes: Float32Array
) -> None:
    """Add the input weights' gradients on one block of samples to the running sums `lanes`."""
    for run, target in enumerate(schedule.run_units):
        for offset in range(0, BLOCK, STRIP):
            delta = load_strip(units, target * BLOCK + offset)
            for connection in range(schedule.run_starts[run], schedule.run_starts[run + 1]):
                inputs = load_strip(block, schedule.input_offsets[connection] + offset)
                accumulate(lanes, connection, dot_lanes(delta, inputs))


@inline
def _tanh_derivative(activity: Vector) -> Vector:
    """Return tanh's derivative from its value, floored so that Rprop can free a saturated unit."""
    return max(fma(-activity, activity, 1.0), 1e-6)
