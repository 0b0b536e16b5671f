"""`normalize_windows` for the many 8-bit windows of a scan, sixteen at a time.

Ranking is a sort, and a sorting network makes the same comparisons whatever the values, so each
lane of a vector can hold another window. A pixel is sorted as one integer: its corrected
brightness in the high bits, then its index, then whether it is under the oval.
"""

from functools import cache

import numpy as np

from facefront.base.arrays import BoolArray, Float32Array, Int32Array, Int64Array, UInt8Array
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import LANES, aligned_zeros, convert, fma, load, select, splat, store
from facefront.vision.normalization import normalize_windows, oval_mask, plane_basis

_WHOLE_BITS = 10  # of a corrected brightness, with its sign
_MOST_PIXELS = 1024  # the indices of more would leave brightness too few bits


def equalise(windows: UInt8Array) -> Float32Array:
    """A row of ranks for each of the (n, height, width) windows."""
    count, height, width = windows.shape
    if height * width > _MOST_PIXELS:
        return normalize_windows(windows).reshape(count, height * width)
    values = aligned_zeros(height * width * LANES)
    keys, tallies = aligned_zeros((2, len(values)), np.int32)
    rows = windows.reshape(count, height * width)
    return _equalise(rows, *_plan(height, width), values, keys, tallies)


@cache
def _plan(height: int, width: int) -> tuple[BoolArray, Float32Array, Float32Array, Int32Array]:
    inside, plane = oval_mask(height, width).ravel(), plane_basis(height, width)
    fit = np.linalg.pinv(plane * inside).astype(np.float32, order="C")
    pairs = (_sorting_network(height * width) * LANES).astype(np.int32)
    return inside, fit, plane.T.astype(np.float32, order="C"), pairs


def _sorting_network(size: int) -> Int64Array:
    """The pairs that Batcher's merge exchange compares, in order."""
    top, rounds = 1 << (size - 1).bit_length() - 1, []
    for bit in (top >> shift for shift in range(top.bit_length())):
        span, distance, side = top, bit, 0
        while distance > 0:
            lows = np.flatnonzero(np.arange(size - distance) & bit == side)
            rounds.append(np.column_stack([lows, lows + distance]))
            span, distance, side = span // 2, span - bit, bit
    return np.concatenate(rounds)


@kernel
def _equalise(
    rows: UInt8Array,
    inside: BoolArray,
    fit: Float32Array,
    plane: Float32Array,
    pairs: Int32Array,
    values: Float32Array,
    keys: Int32Array,
    tallies: Int32Array,
) -> Float32Array:
    ranks = np.empty(rows.shape, np.float32)
    pixels, under_oval = rows.shape[1], inside.sum()
    low_bits = int(np.ceil(np.log2(pixels))) + 1
    for first in range(0, len(rows), LANES):
        lanes = min(LANES, len(rows) - first)
        for lane in range(lanes):
            for pixel, brightness in enumerate(rows[first + lane]):
                values[np.uint64(pixel * LANES + lane)] = brightness
        _make_keys(values, inside, fit, plane, low_bits, keys)
        for pair in range(len(pairs)):
            low, high = load(keys, pairs[pair, 0]), load(keys, pairs[pair, 1])
            store(keys, pairs[pair, 0], min(low, high))
            store(keys, pairs[pair, 1], max(low, high))
        _rank_sorted(keys, low_bits, under_oval, tallies, values)
        for lane in range(lanes):
            window = ranks[first + lane]
            for place in range(pixels):
                at = np.uint64(place * LANES + lane)
                window[np.uint64((keys[at] & (1 << low_bits) - 1) >> 1)] = values[at]
    return ranks


@inline
def _make_keys(
    values: Float32Array,
    inside: BoolArray,
    fit: Float32Array,
    plane: Float32Array,
    low_bits: int,
    keys: Int32Array,
) -> None:
    level = down = across = splat(np.float32(0))
    for pixel in range(len(inside)):
        value = load(values, pixel * LANES)
        level = fma(value, fit[pixel, 0], level)
        down, across = fma(value, fit[pixel, 1], down), fma(value, fit[pixel, 2], across)
    steps = np.float32(1 << 32 - _WHOLE_BITS - low_bits)  # to a grey level
    for pixel in range(len(inside)):
        lighting = fma(down, plane[pixel, 1], fma(across, plane[pixel, 2], level))
        corrected = convert((load(values, pixel * LANES) - lighting) * steps, np.int32)
        store(keys, pixel * LANES, corrected << low_bits | 2 * pixel + inside[pixel])


@inline
def _rank_sorted(
    keys: Int32Array, low_bits: int, under_oval: int, tallies: Int32Array, ranks: Float32Array
) -> None:
    """Mid-ranks from -1 to 1. Neighbours a single step apart differ by rounding, and are tied."""
    count = below = splat(np.int32(0))
    previous = load(keys, 0) >> low_bits
    for at in range(0, len(keys), LANES):
        key = load(keys, at)
        below = select((key >> low_bits) - previous > 1, count, below)
        store(tallies, at, below)
        count, previous = count + (key & 1), key >> low_bits
    not_above = count
    for at in range(len(keys) - LANES, -1, -LANES):
        key = load(keys, at)
        not_above = select(previous - (key >> low_bits) > 1, count, not_above)
        store(ranks, at, convert(load(tallies, at) + not_above, np.float32) / under_oval - 1)
        count, previous = count - (key & 1), key >> low_bits
