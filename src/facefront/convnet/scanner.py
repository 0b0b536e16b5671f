"""One scan of an image at one scale: split it into tiles, run the network, decode the boxes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, product

import numpy as np

from facefront.base.arrays import Array, Float32Array, UInt8Array
from facefront.convnet.model import BOX_CHANNELS, MAX_LOG_SIZE, ConvNet, Layer, output_strides
from facefront.convnet.rescoring import suppress_duplicates
from facefront.convnet.runtime import ForwardPass
from facefront.detection.boxes import boxes_from_centers
from facefront.detection.detections import Detections, concatenate, score_to_logit

_TILE_SIZE = 2048  # pixels; the activations of a larger input would take too much memory
_MAX_CANDIDATES_PER_CELL = 2  # on average over a tile; only more than two classes can exceed it
_CROWDED = 5000  # candidates from one tile, above which they are suppressed in batches
_NMS_BATCH_SIZE = 1000  # candidates


class TileScanner:
    """Forward passes over an image at one scale, tile by tile. Threads may share it."""

    def __init__(self, network: ConvNet, stem_stride: int) -> None:
        """Prepare to run `network` with its first layer's stride set by `change_stem_stride`."""
        self._network = network
        layers = [change_stem_stride(network.layers[0], stem_stride), *network.layers[1:]]
        self._forward = ForwardPass(layers, network.activation_ranges)
        strides = output_strides(layers)
        self._head_strides = np.array([strides[head] for head in network.heads])
        self._coarsest_stride = max(strides)

    def scan(
        self, image: UInt8Array, min_score: float, *, threads: int, is_bgr: bool
    ) -> Detections:
        """Return an unsorted detection for each grid cell and class scoring at least `min_score`.

        Non-maximum suppression is applied only if there are very many, so duplicates may remain.
        """
        min_logit, size, parts = float(score_to_logit(min_score)), self._round_up(_TILE_SIZE), []
        for (top, rows), (left, columns) in product(*map(self._tile_spans, image.shape[:2])):
            tile = self._pad(image[rows, columns])
            (outputs,) = self._forward(tile[None], threads=threads, is_bgr=is_bgr)
            cells, classes = self._select_cells(outputs, min_logit)
            corners, strides = self._locate_cells(cells, *tile.shape[:2])
            corners += columns.start, rows.start
            stop = min(left + size, image.shape[1]), min(top + size, len(image))
            own = ((corners >= (left, top)) & (corners < stop)).all(axis=1)  # not margin or padding
            candidates = self._decode(outputs[cells[own]], classes[own], corners[own], strides[own])
            parts += self._thin_out(candidates)
        return concatenate(parts)

    def _select_cells(self, outputs: Float32Array, min_logit: float) -> tuple[Array, Array]:
        """Return the cell and class of each logit in (cells, channels) `outputs` that passes."""
        class_count = len(self._network.class_names)
        logits = outputs[:, BOX_CHANNELS : BOX_CHANNELS + class_count].ravel()
        (selected,) = (logits >= min_logit).nonzero()
        if len(selected) > (limit := _MAX_CANDIDATES_PER_CELL * len(outputs)):
            selected = np.sort(selected[np.argpartition(-logits[selected], limit)[:limit]])
        return np.divmod(selected, class_count)

    def _locate_cells(self, cells: Array, height: int, width: int) -> tuple[Array, Array]:
        """Return the (n, 2) top left corners and (n, 1) strides of a tile's cells, in pixels."""
        counts = (height * width // stride**2 for stride in self._head_strides.tolist())
        starts = np.array([0, *accumulate(counts)])
        heads = starts.searchsorted(cells, "right") - 1
        strides = self._head_strides[heads, None]
        rows, columns = np.divmod((cells - starts[heads])[:, None], width // strides)
        return np.concatenate([columns, rows], axis=1) * strides, strides

    def _decode(self, outputs: Array, classes: Array, corners: Array, strides: Array) -> Detections:
        """Convert the raw (n, channels) `outputs` of cells from `_locate_cells` to detections."""
        outputs, centers = outputs.astype(np.float64), corners + strides / 2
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

    def _tile_spans(self, length: int) -> Iterator[tuple[int, slice]]:
        """Yield each tile's first pixel along one axis, and its pixels with a margin around."""
        size, margin = self._round_up(_TILE_SIZE), self._round_up(self._network.scaling.max_size)
        for start in range(0, length, size):
            yield start, slice(max(0, start - margin), start + size + margin)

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
