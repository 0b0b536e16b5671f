"""One scan of an image at one scale: split it into tiles, run the network, decode the boxes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float32Array, UInt8Array
from facefront.convnet.model import BOX_CHANNELS, MAX_LOG_SIZE, ConvNet, Layer, output_strides
from facefront.convnet.rescoring import suppress_duplicates
from facefront.convnet.runtime import ForwardPass
from facefront.detection.boxes import boxes_from_centers
from facefront.detection.detections import Detections, concatenate, score_to_logit

_TILE_SIZE = 2048  # pixels; the activations of a larger input would take too much memory
_MAX_CANDIDATES_PER_CELL = 2  # on average over a tile; only more than two classes can exceed it
_CROWDED = 5000  # candidates from one tile, above which they are suppressed in batches
_NMS_BATCH_SIZE = 1000  # candidates


class _Span(NamedTuple):
    """Along one axis of the image: the pixels that a tile reads, and those within its margins."""

    start: int
    stop: int
    own_start: int
    own_stop: int


class TileScanner:
    """Forward passes over an image at one scale, tile by tile. Threads may share it."""

    def __init__(self, network: ConvNet, stem_stride: int) -> None:
        """Prepare to run `network` with its first layer's stride set by `change_stem_stride`."""
        self._network = network
        layers = [change_stem_stride(network.layers[0], stem_stride), *network.layers[1:]]
        self._forward = ForwardPass(layers, network.activation_ranges)
        strides = output_strides(layers)
        self._head_strides = tuple(strides[head] for head in network.heads)
        self._coarsest_stride = max(strides)

    def scan(
        self, image: UInt8Array, min_score: float, *, threads: int, is_bgr: bool
    ) -> Detections:
        """Return an unsorted detection for each grid cell and class scoring at least `min_score`.

        Non-maximum suppression is applied only if there are very many, so duplicates may remain.
        """
        min_logit, parts = float(score_to_logit(min_score)), []
        for rows, columns in product(*map(self._tile_spans, image.shape[:2])):
            tile = self._pad(image[rows.start : rows.stop, columns.start : columns.stop])
            (outputs,) = self._forward(tile[None], threads=threads, is_bgr=is_bgr)
            grid, is_own = _list_cells(self._head_strides, tile.shape[:2], rows, columns)
            cells, classes = self._select_cells(outputs, is_own, min_logit)
            parts += self._thin_out(self._decode(outputs[cells], classes, grid[cells]))
        return concatenate(parts)

    def _select_cells(
        self, outputs: Float32Array, is_own: BoolArray, min_logit: float
    ) -> tuple[Array, ...]:
        """Return the cell and class of each logit in (cells, channels) `outputs` that passes."""
        logits = outputs[:, BOX_CHANNELS : BOX_CHANNELS + len(self._network.class_names)]
        (selected,) = ((logits >= min_logit) & is_own).ravel().nonzero()
        if len(selected) > (limit := _MAX_CANDIDATES_PER_CELL * len(outputs)):
            selected = np.sort(selected[np.argpartition(-logits.ravel()[selected], limit)[:limit]])
        return np.divmod(selected, logits.shape[1])

    def _decode(self, outputs: Array, classes: Array, grid: Array) -> Detections:
        """Convert the raw (n, channels) `outputs` of cells to detections; see `_list_cells`."""
        outputs, centers, strides = outputs.astype(np.float64), grid[:, :2], grid[:, 2:]
        sizes = np.exp(np.minimum(outputs[:, 2:4], MAX_LOG_SIZE)) * strides
        boxes = boxes_from_centers(centers + outputs[:, :2] * strides, sizes)
        landmarks = None
        if count := len(self._network.landmark_names):
            offsets = (outputs[:, -2 * count :] * strides).reshape(-1, count, 2)
            landmarks = centers[:, None] + offsets
        logits = outputs[np.arange(len(outputs)), BOX_CHANNELS + classes]
        return Detections(boxes, np.logaddexp(0, logits), classes, landmarks)

    def _thin_out(self, candidates: Detections) -> list[Detections]:
        """Return a tile's candidates in batches, after NMS within each if there are very many."""
        if len(candidates) <= _CROWDED:
            return [candidates]
        # NMS can take quadratic time and memory. Batches of neighboring cells keep both linear.
        starts = range(0, len(candidates), _NMS_BATCH_SIZE)
        batches = (candidates[start : start + _NMS_BATCH_SIZE] for start in starts)
        return [suppress_duplicates(batch, self._network.nms_iou) for batch in batches]

    def _tile_spans(self, length: int) -> Iterator[_Span]:
        """Yield the span of each tile along an axis of `length` pixels."""
        size, margin = self._round_up(_TILE_SIZE), self._round_up(self._network.scaling.max_size)
        for start in range(0, length, size):
            yield _Span(
                max(0, start - margin), start + size + margin, start, min(start + size, length)
            )

    def _round_up(self, length: float) -> int:
        """Round a length in pixels up to a multiple of the network's coarsest stride."""
        return math.ceil(length / self._coarsest_stride) * self._coarsest_stride

    def _pad(self, image: UInt8Array) -> UInt8Array:
        """Return a contiguous image, padded with black to multiples of the coarsest stride."""
        height, width = image.shape[:2]
        shape = self._round_up(height), self._round_up(width), 3
        if shape == image.shape:
            return np.ascontiguousarray(image)
        padded = np.zeros(shape, np.uint8)
        padded[:height, :width] = image
        return padded


@lru_cache(maxsize=32)
def _list_cells(
    strides: tuple[int, ...], shape: tuple[int, int], rows: _Span, columns: _Span
) -> tuple[Float32Array, BoolArray]:
    """Describe the cells of a padded tile of `shape`, in the order of the network's outputs.

    Returns the (cells, 3) x and y of their centers in the image and their strides, and (cells, 1)
    flags for those that are neither margin nor padding.
    """
    grids, flags = [], []
    for stride in strides:
        tops = np.arange(rows.start, rows.start + shape[0], stride)[:, None]
        lefts = np.arange(columns.start, columns.start + shape[1], stride)
        grid = np.full((len(tops), len(lefts), 3), stride, np.float32)
        grid[..., 0], grid[..., 1] = lefts + stride / 2, tops + stride / 2
        grids.append(grid.reshape(-1, 3))
        own_rows = (rows.own_start <= tops) & (tops < rows.own_stop)
        own_columns = (columns.own_start <= lefts) & (lefts < columns.own_stop)
        flags.append((own_rows & own_columns).reshape(-1, 1))
    return np.concatenate(grids), np.concatenate(flags)


def change_stem_stride(stem: Layer, stride: int) -> Layer:
    """Return a first layer with a smaller `stride` that acts as if the image had been upsampled.

    Bilinear upsampling by ``stem.stride / stride`` is linear and repeats with the stride, so it
    can be folded into the filters, and the larger image is never built.
    """
    if stride == stem.stride:
        return stem
    positions = (np.arange(stem.size) - stem.padding + 0.5) * stride / stem.stride - 0.5
    padding = max(math.ceil(-positions[0]), math.ceil(positions[-1]) - stride + 1, 0)
    upsampling = (1 - np.abs(positions[:, None] - np.arange(-padding, stride + padding))).clip(0)
    weights = upsampling.T @ stem.weights @ upsampling
    return replace(stem, weights=weights.astype(np.float32), stride=stride)
