"""One pass of a network over a picture at its own size: run it tile by tile, and decode."""

import math
import os
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import onnxruntime

from facefront.base.arrays import Float32Array, Float64Array, Int64Array, UInt8Array
from facefront.convnet.graph import runtime_model
from facefront.convnet.int8_graph import int8_runtime_model
from facefront.convnet.model import BOX_CHANNELS, ConvNet, strides_of
from facefront.convnet.stem import restrided
from facefront.detection.boxes import boxes_from_centers
from facefront.detection.detections import Detections, score_to_logit

LARGEST_LOG_SIZE = 6.0  # keeps exp() finite, whatever the weights
_TILE = 2048  # pixels; the activations of a larger input would take too much memory
_MOST_CANDIDATES = 5_000  # from one head and tile
_ERRORS_ONLY = 3


class _Cells(NamedTuple):
    """A row for each cell and class that is likely enough."""

    centres: Float64Array
    strides: Float64Array
    values: Float32Array  # of all the head's channels
    classes: Int64Array
    odds: Float32Array


class GridScanner:
    """Runs a network, with another `stride` in its first layer if given. Threads may share it."""

    def __init__(self, network: ConvNet, stride: int | None = None) -> None:
        stem, *others = network.layers
        self._network, self._layers = network, [restrided(stem, stride or stem.stride), *others]
        strides = strides_of(self._layers)
        self._strides = [strides[head] for head in network.heads]
        self._multiple = max(strides)
        self._sessions: dict[tuple[int, bool, int], onnxruntime.InferenceSession] = {}

    def scan(
        self, pixels: UInt8Array, least: float, *, threads: int, is_reversed: bool
    ) -> Detections:
        """Each cell's box that has at least this score. The pixels are BGR if `is_reversed`."""
        session, least_odds = self._session(threads, is_reversed), float(score_to_logit(least))
        sizes = self._rounded_up(_TILE), self._rounded_up(math.ceil(self._network.scaling.largest))
        parts = []
        for rows, columns in product(*(_spans(side, *sizes) for side in pixels.shape[:2])):
            tile = self._padded(pixels[rows.read, columns.read])
            heads = session.run(None, {"picture": tile.reshape(1, 1, len(tile), -1)})
            for head, stride in zip(heads, self._strides, strict=True):
                own = head[0, :, rows.own_cells(stride), columns.own_cells(stride)]
                parts.append(self._likely(own, stride, (columns.start, rows.start), least_odds))
        return self._decoded(_Cells(*map(np.concatenate, zip(*parts, strict=True))))

    def _likely(
        self, head: Float32Array, stride: int, corner: tuple[int, int], least_odds: float
    ) -> _Cells:
        """Those of a head's (channels, rows, columns), whose first cell lies at `corner`."""
        odds = head[BOX_CHANNELS : BOX_CHANNELS + len(self._network.class_names)]
        flat = odds.ravel()
        likely = np.flatnonzero(flat >= least_odds)
        if len(likely) > (most := min(_MOST_CANDIDATES, 2 * odds[0].size)):
            likely = likely[np.argpartition(-flat[likely], most)[:most]]
        classes, rows, columns = np.unravel_index(likely, odds.shape)
        centres = (np.array([columns, rows]).T + 0.5) * stride + corner
        strides = np.full((len(likely), 1), float(stride))
        return _Cells(centres, strides, head[:, rows, columns].T, classes, flat[likely])

    def _decoded(self, cells: _Cells) -> Detections:
        centres, strides, values = cells.centres, cells.strides, cells.values.astype(np.float64)
        sizes = np.exp(np.minimum(values[:, 2:4], LARGEST_LOG_SIZE)) * strides
        boxes = boxes_from_centers(centres + values[:, :2] * strides, sizes)
        landmarks = None
        if count := len(self._network.landmark_names):
            offsets = (values[:, -2 * count :] * strides).reshape(-1, count, 2)
            landmarks = centres[:, None] + offsets
        return Detections(boxes, np.logaddexp(0, cells.odds, dtype=float), cells.classes, landmarks)

    def _rounded_up(self, side: int) -> int:
        return -(-side // self._multiple) * self._multiple

    def _padded(self, pixels: UInt8Array) -> UInt8Array:
        height, width = pixels.shape[:2]
        shape = self._rounded_up(height), self._rounded_up(width), 3
        if shape == pixels.shape:
            return np.ascontiguousarray(pixels)
        padded = np.zeros(shape, np.uint8)
        padded[:height, :width] = pixels
        return padded

    def _session(self, threads: int, is_reversed: bool) -> onnxruntime.InferenceSession:
        key = (threads, is_reversed, os.getpid())  # threads do not survive a fork
        if key not in self._sessions:
            first, *others = self._layers
            if is_reversed:
                first = replace(first, weights=first.weights[:, ::-1])
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            options.enable_mem_pattern = False  # it is planned anew for each size of picture
            options.log_severity_level = _ERRORS_ONLY
            options.add_session_config_entry("session.force_spinning_stop", "1")
            layers, ranges = [first, *others], self._network.ranges
            model = int8_runtime_model(layers, ranges) if ranges else runtime_model(layers)
            self._sessions[key] = onnxruntime.InferenceSession(
                model, options, providers=["CPUExecutionProvider"]
            )
        return self._sessions[key]


class _Span(NamedTuple):
    """A tile along one axis: it answers for `start` to `stop`, and reads a margin around them."""

    start: int
    stop: int
    read: slice

    def own_cells(self, stride: int) -> slice:
        first = self.read.start
        return slice((self.start - first) // stride, -(-(self.stop - first) // stride))


def _spans(side: int, tile: int, margin: int) -> list[_Span]:
    return [
        _Span(start, min(start + tile, side), slice(max(0, start - margin), start + tile + margin))
        for start in range(0, side, tile)
    ]
