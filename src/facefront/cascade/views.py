"""Cutting what the verifier sees out of a pyramid."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from facefront.base.arrays import Float32Array, Float64Array, Int64Array, UInt8Array
from facefront.cascade.model import VERIFIER_CONTEXT
from facefront.cascade.pyramid import SCALE_STEP, Planes
from facefront.compute.jit import inline, intrinsic, kernel
from facefront.compute.simd import (
    LANES,
    Vector,
    convert,
    emit_address,
    fma,
    lane_numbers,
    lane_sum,
    load,
    splat,
    store,
)

SPREAD_FLOOR = 2.0  # grey levels


def matching_levels(pyramid: Planes, boxes: Float64Array, shape: tuple[int, int]) -> Int64Array:
    """For each box, the coarsest level with at least a pixel for each of its view's."""
    surplus = VERIFIER_CONTEXT * np.sqrt(boxes[:, 2] * boxes[:, 3] / (shape[0] * shape[1]))
    levels: Int64Array = (np.log(surplus) / np.log(SCALE_STEP)).astype(np.int64)
    return np.minimum(np.maximum(levels, 0), len(pyramid.layout) - 1)


def view_boxes(pyramid: Planes, boxes: Float64Array, shape: tuple[int, int]) -> Float32Array:
    """Each box with its context, as standardised pixels of the given (height, width)."""
    levels = matching_levels(pyramid, boxes, shape)
    x, y, width, height = boxes.T / SCALE_STEP**levels
    frames = np.zeros((len(boxes), 6))
    frames[:, 0], frames[:, 1] = x + width / 2, y + height / 2
    frames[:, 2], frames[:, 5] = width * VERIFIER_CONTEXT, height * VERIFIER_CONTEXT
    views = resample(pyramid.pixels, pyramid.layout[levels], frames, *shape)
    standardise(views)
    return views


@kernel
def resample(
    pixels: UInt8Array, layout: Int64Array, frames: Float64Array, height: int, width: int
) -> Float32Array:
    """A bilinear sample of each plane, whose edges repeat for ever.

    A frame is three (x, y) pairs in its plane: the centre, and the sample's top and left sides.
    The pixel after each plane's last column and row must be readable.
    """
    views = np.empty(len(frames) * height * width + LANES, np.float32)
    lanes = convert(lane_numbers(), np.float32)
    for view in range(len(frames)):
        origin, pitch, columns, rows = layout[view]
        centre_x, centre_y, top_x, top_y, left_x, left_y = frames[view]
        for row in range(height):
            down = (row + 0.5) / height - 0.5
            for first in range(0, width, LANES):  # the next row overwrites any surplus
                across = (lanes + (first + 0.5)) * (1 / width) - 0.5
                x = min(max(fma(across, top_x, centre_x - 0.5 + down * left_x), 0), columns - 1)
                y = min(max(fma(across, top_y, centre_y - 0.5 + down * left_y), 0), rows - 1)
                left, top = convert(x, np.int32), convert(y, np.int32)
                rightwards, downwards = x - convert(left, np.float32), y - convert(top, np.float32)
                upper = _between(_gather_pairs(pixels, origin, top * pitch + left), rightwards)
                lower = _between(
                    _gather_pairs(pixels, origin + pitch, top * pitch + left), rightwards
                )
                store(
                    views,
                    (view * height + row) * width + first,
                    fma(lower - upper, downwards, upper),
                )
    return views[:-LANES].reshape(len(frames), height, width)


@kernel
def standardise(views: Float32Array) -> None:
    """Take each view's mean away and divide by its standard deviation, in place."""
    for view in range(len(views)):
        pixels = views[view].reshape(-1)
        mean = np.float32(_sums(pixels, np.float32(0))[0] / len(pixels))
        spread = np.sqrt(_sums(pixels, mean)[1] / len(pixels))
        gain = np.float32(1 / (spread + SPREAD_FLOOR))
        for at in range(len(pixels)):
            pixels[at] = (pixels[at] - mean) * gain


@inline
def _sums(values: Float32Array, centre: np.float32) -> tuple[float, float]:
    """Of the values less `centre`, and of their squares."""
    totals = squares = splat(np.float32(0))
    whole = len(values) - len(values) % LANES
    for at in range(0, whole, LANES):
        apart = load(values, at) - centre
        totals, squares = totals + apart, fma(apart, apart, squares)
    total, square = lane_sum(totals), lane_sum(squares)
    for value in values[whole:]:
        total, square = total + (value - centre), square + (value - centre) ** 2
    return total, square


@inline
def _between(pairs: Vector, share: Vector) -> Vector:
    first, second = convert(pairs & 255, np.float32), convert(pairs >> 8, np.float32)
    return fma(second - first, share, first)


@intrinsic
def _gather_pairs(_: Any, pixels: Any, origin: Any, offsets: Any) -> Any:
    """For each offset from `origin`, its pixel plus 256 times the next."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = ir.Constant(ir.VectorType(ir.IntType(16), LANES), ir.Undefined)
        for lane in map(ir.IntType(32), range(LANES)):
            offset = builder.sext(builder.extract_element(values[2], lane), values[1].type)
            at = emit_address(
                context, builder, pixels, values[0], builder.add(values[1], offset), 2
            )
            pair = builder.load(builder.bitcast(at, ir.IntType(16).as_pointer()), align=1)
            pairs = builder.insert_element(pairs, pair, lane)
        return builder.zext(pairs, values[2].type)

    return offsets(pixels, types.intp, offsets), generate
