"""Scanning with one network, as the paper does: every window is normalized on its own.

That normalization (lighting correction, then histogram equalization) is most of the work, so
`equalize_windows` does it for sixteen windows at a time.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array, Int32Array, UInt8Array
from facefront.base.errors import InputError
from facefront.base.names import format_names, match_name
from facefront.cascade import pyramid as pyramids
from facefront.cascade.model import SingleNetwork, scale_output
from facefront.cascade.suppression import IOS_THRESHOLD, IOU_THRESHOLD, suppress
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import LANES, aligned_zeros, convert, fma, load, select, splat, store
from facefront.compute.threads import ThreadGroup
from facefront.detection.detections import Detections
from facefront.network import passes
from facefront.vision.normalization import normalize_windows, oval_mask, plane_basis

MIN_GRAY_RANGE = 16  # gray levels; equalizing a flatter window would only amplify its noise
VOTING_RADIUS = 0.16  # in window sizes: reaches the next windows in position and in scale
_BATCH_PIXELS = 1 << 21
_BRIGHTNESS_BITS = 10  # for the sign and integer part of a corrected brightness, in a sort key
_MAX_SORTED_PIXELS = 1024  # the indices of more would leave the brightness too few bits


class _EqualizationTables(NamedTuple):
    """What equalization needs to know about one shape of window."""

    mask: Array  # whether each pixel is inside the oval
    fit: Float32Array  # (pixels, 3): maps a window to the coefficients of its lighting plane
    basis: Float32Array  # (pixels, 3): maps them back to the plane
    pairs: Int32Array  # the comparisons of a sorting network, as offsets of vectors


def from_classifier(model: Any, positive: object) -> SingleNetwork:
    """Turn a fitted two-class image classifier into a detector of the class `positive`."""
    from facefront.network.estimator import fitted_front  # imports scikit-learn

    if hasattr(model, "inputs"):  # a `Classifier`, which this layer may not import
        model, positive = model.model, model.inputs.positive if positive is None else positive
    if (fitted := fitted_front(model)) is None:
        raise InputError(
            "only a detector, or a fitted network from `evolve`, can scan images; "
            f"this {type(model).__name__} is neither"
        )
    preprocessing, network = fitted.preprocessing, fitted.network
    if preprocessing.shape is None or not preprocessing.normalize:
        raise InputError("to scan images, a network must be fitted on images, preprocessed")
    if network.outputs > 1:
        raise InputError(f"to scan, a network needs two classes, not {network.outputs}")
    classes = [str(name) for name in fitted.classes.tolist()]
    if positive is None or (target := match_name(str(positive), classes)) is None:
        raise InputError(
            f"say which of the network's classes to find, {format_names(classes)}: give `positive`"
        )
    network = network if target == classes[1] else scale_output(network, -1)
    return SingleNetwork(*preprocessing.shape, network)


def score_windows(
    model: SingleNetwork, image: UInt8Array, regions: Float64Array, threads: ThreadGroup
) -> tuple[Float64Array, Float64Array]:
    """Return xywh boxes and scores of the windows, in `regions` of an image, that score over 0."""
    pyramid = pyramids.build_pyramid(image, model.window)
    tiles = pyramids.make_tiles(pyramid.layout, *model.window, regions)
    count, batch_size = pyramids.count_windows(tiles), _BATCH_PIXELS // model.network.inputs

    def score_batch(first: int) -> tuple[Array, Float64Array]:
        """Return the positions and scores of the positive windows in the batch from `first`."""
        indices = np.arange(first, min(first + batch_size, count))
        positions = pyramids.window_positions(tiles, indices)
        kept, windows = _copy_textured_windows(*pyramid.locate_windows(positions), *model.window)
        scores = passes.predict_scores(model.network, equalize_windows(windows)).astype(np.float64)
        return positions[kept[scores > 0]], scores[scores > 0]

    batches = threads.map(score_batch, range(0, max(count, 1), batch_size))
    positions, scores = (np.concatenate(column) for column in zip(*batches, strict=True))
    return pyramids.window_boxes(positions, model.window), scores


def merge_windows(boxes: Float64Array, scores: Float64Array) -> Detections:
    """Merge each cluster of (n, 4) xywh boxes into their weighted mean, with their summed score.

    A lone window is usually a false positive, while an object shows at several places and scales.
    """
    by_top = np.argsort(boxes[:, 1], kind="stable")
    totals = _sum_votes(boxes[by_top], scores[by_top], boxes[by_top, 1])
    means, sums = totals[:, :4] / totals[:, 4:], totals[:, 4]
    return Detections(means, sums)[suppress(means, sums, IOU_THRESHOLD, IOS_THRESHOLD)]


@kernel
def _sum_votes(boxes: Float64Array, scores: Float64Array, tops: Float64Array) -> Float64Array:
    """Return, for each xywh box, the sums of box times score and of score over its neighbors.

    The shape is (n, 5). The boxes are sorted by `tops`, their y column.
    """
    totals = np.zeros((len(boxes), 5))
    for index, (x, y, width, height) in enumerate(boxes):
        first = np.searchsorted(tops, y - 2 * VOTING_RADIUS * height)
        for other in range(first, np.searchsorted(tops, y + 2 * VOTING_RADIUS * height)):
            growth = boxes[other, 2] / width - 1
            if (
                abs(boxes[other, 0] - x + growth * width / 2) <= VOTING_RADIUS * width
                and abs(boxes[other, 1] - y + growth * height / 2) <= VOTING_RADIUS * height
                and abs(growth) <= 2 * VOTING_RADIUS
            ):
                for coordinate in range(4):
                    totals[index, coordinate] += boxes[other, coordinate] * scores[other]
                totals[index, 4] += scores[other]
    return totals


@kernel
def _copy_textured_windows(
    pixels: UInt8Array, origins: Array, pitches: Array, height: int, width: int
) -> tuple[Array, UInt8Array]:
    """Return the indices and the pixels of the windows that span `MIN_GRAY_RANGE` gray levels."""
    kept, count = np.empty(len(origins), np.int64), 0
    windows = np.empty((len(origins), height, width), np.uint8)
    for index in range(len(origins)):
        for y in range(height):
            row = pixels[origins[index] + y * pitches[index] :]
            for x in range(width):
                windows[count, y, x] = row[x]
        kept[count] = index
        count += windows[count].max() - windows[count].min() >= MIN_GRAY_RANGE
    return kept[:count], windows[:count]


def equalize_windows(windows: UInt8Array) -> Float32Array:
    """Correct the lighting of (n, height, width) windows, and replace each pixel by its rank.

    This is a fast `normalize_windows` that returns shape (n, height * width). Ranking is a sort,
    and a sorting network makes the same comparisons whatever the values, so each lane of a SIMD
    vector can hold another window.
    """
    count, height, width = windows.shape
    if height * width > _MAX_SORTED_PIXELS:
        return normalize_windows(windows).reshape(count, height * width)
    values = aligned_zeros(height * width * LANES)
    keys, counts = aligned_zeros((2, len(values)), np.int32)
    rows = windows.reshape(count, height * width)
    return _equalize(rows, _make_tables(height, width), values, keys, counts)


@cache
def _make_tables(height: int, width: int) -> _EqualizationTables:
    """Compute the oval mask, the lighting fit and the sorting network for a window's size."""
    mask, basis = oval_mask(height, width).ravel(), plane_basis(height, width)
    fit = np.linalg.pinv(basis * mask).astype(np.float32, order="C")
    pairs = (_sorting_network(height * width) * LANES).astype(np.int32)
    return _EqualizationTables(mask, fit, basis.T.astype(np.float32, order="C"), pairs)


def _sorting_network(size: int) -> Array:
    """Return the (n, 2) indices that Batcher's merge exchange compares to sort `size` values."""
    top, rounds = 1 << (size - 1).bit_length() - 1, []
    for bit in (top >> shift for shift in range(top.bit_length())):
        span, distance, side = top, bit, 0
        while distance > 0:
            lows = np.flatnonzero(np.arange(size - distance) & bit == side)
            rounds.append(np.column_stack([lows, lows + distance]))
            span, distance, side = span // 2, span - bit, bit
    return np.concatenate(rounds)


@kernel
def _equalize(
    rows: UInt8Array, tables: _EqualizationTables, values: Array, keys: Array, counts: Array
) -> Float32Array:
    """Equalize flattened windows, 16 at a time. The last three arguments are scratch arrays."""
    ranks, pairs = np.empty(rows.shape, np.float32), tables.pairs
    n_pixels, n_inside = rows.shape[1], tables.mask.sum()
    low_bits = int(np.ceil(np.log2(n_pixels))) + 1
    for first in range(0, len(rows), LANES):
        lanes = min(LANES, len(rows) - first)
        for lane in range(lanes):
            for pixel, brightness in enumerate(rows[first + lane]):
                values[np.uint64(pixel * LANES + lane)] = brightness
        _make_sort_keys(values, tables, low_bits, keys)
        for pair in range(len(pairs)):
            low, high = load(keys, pairs[pair, 0]), load(keys, pairs[pair, 1])
            store(keys, pairs[pair, 0], min(low, high))
            store(keys, pairs[pair, 1], max(low, high))
        _rank_sorted_keys(keys, low_bits, n_inside, counts, values)
        for lane in range(lanes):
            window = ranks[first + lane]
            for position in range(n_pixels):
                index = np.uint64(position * LANES + lane)
                window[np.uint64((keys[index] & (1 << low_bits) - 1) >> 1)] = values[index]
    return ranks


@inline
def _make_sort_keys(values: Array, tables: _EqualizationTables, low_bits: int, keys: Array) -> None:
    """Subtract the lighting plane from 16 windows, and pack each pixel into an int32 in `keys`.

    The corrected brightness is in the high bits. The `low_bits` hold the pixel's index, and then
    whether it is inside the oval mask.
    """
    mask, fit, basis, _ = tables
    offset = slope_y = slope_x = splat(np.float32(0))
    for pixel in range(len(mask)):
        value = load(values, pixel * LANES)
        offset = fma(value, fit[pixel, 0], offset)
        slope_y, slope_x = fma(value, fit[pixel, 1], slope_y), fma(value, fit[pixel, 2], slope_x)
    steps_per_level = np.float32(1 << 32 - _BRIGHTNESS_BITS - low_bits)
    for pixel in range(len(mask)):
        lighting = fma(slope_y, basis[pixel, 1], fma(slope_x, basis[pixel, 2], offset))
        corrected = convert((load(values, pixel * LANES) - lighting) * steps_per_level, np.int32)
        store(keys, pixel * LANES, corrected << low_bits | 2 * pixel + mask[pixel])


@inline
def _rank_sorted_keys(
    keys: Int32Array, low_bits: int, n_inside: int, counts: Int32Array, ranks: Float32Array
) -> None:
    """Write each sorted key's rank among the `n_inside` masked pixels, from -1 to 1, to `ranks`.

    Ties share their mean rank. Keys one step apart differ only by rounding, and count as tied.
    """
    count = below = splat(np.int32(0))
    previous = load(keys, 0) >> low_bits
    for index in range(0, len(keys), LANES):
        key = load(keys, index)
        below = select((key >> low_bits) - previous > 1, count, below)
        store(counts, index, below)
        count, previous = count + (key & 1), key >> low_bits
    not_above = count
    for index in range(len(keys) - LANES, -1, -LANES):
        key = load(keys, index)
        not_above = select(previous - (key >> low_bits) > 1, count, not_above)
        store(ranks, index, convert(load(counts, index) + not_above, np.float32) / n_inside - 1)
        count, previous = count - (key & 1), key >> low_bits
