"""Running a `ConvNet` with ONNX Runtime: scan the image pyramid, decode, suppress, rescore."""

import ctypes
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from weakref import WeakSet

import numpy as np
import onnxruntime

from facefront.base.arrays import Array, Float32Array, UInt8Array
from facefront.compute.memory import keep_freed_memory
from facefront.compute.threads import effective_n_jobs
from facefront.convnet.context import apply_context, min_score_before_context
from facefront.convnet.model import BOX_CHANNELS, MAX_LOG_SIZE, ConvNet, Layer, output_strides
from facefront.convnet.onnx_layers import build_runtime_model
from facefront.convnet.pyramid import PyramidLevel, build_pyramid
from facefront.convnet.rescoring import (
    MIN_RESCORED_SCORE,
    MIN_VOTE_SCORE,
    Scan,
    merge_by_voting,
    rescore_on_crops,
    suppress_duplicates,
)
from facefront.detection.boxes import box_sizes, boxes_from_centers
from facefront.detection.detections import (
    Detections,
    concatenate,
    confidence_to_score,
    rescale,
    score_to_logit,
)
from facefront.detection.model import Limits

_TILE_SIZE = 2048  # pixels; the activations of a larger input would take too much memory
_MAX_CANDIDATES_PER_CELL = 2  # on average over a head; only more than two classes can exceed it
_CROWDED = 5000  # candidates from one head and tile, above which they are suppressed in batches
_NMS_BATCH_SIZE = 1000  # candidates
_LOG_ERRORS_ONLY = 3

_SESSIONS = WeakSet[onnxruntime.InferenceSession]()


def _leak_inherited_sessions() -> None:
    """Keep a forked child from ever destroying the ONNX Runtime sessions of its parent.

    A session's destructor joins its threads, which the child does not have, so it would hang.
    """
    for session in _SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_leak_inherited_sessions)


class ConvNetFinder:
    """The whole inference pipeline of one `ConvNet`. Threads may share it."""

    def __init__(self, network: ConvNet) -> None:
        """Create a scanner for the network, and a second one if it has a `second_stride`."""
        keep_freed_memory()
        self.network = network
        strides = filter(None, [network.layers[0].stride, network.second_stride])
        self._scanners = [TileScanner(network, stride) for stride in strides]

    def find(self, image: UInt8Array, limits: Limits, jobs: int | None = 1) -> Detections:
        """Find the objects in an RGB image of shape (height, width, 3), best first.

        Boxes are not clipped to the image. `limits` only spare work, so detections just outside
        them may be returned too.
        """
        # A view with reversed channels is read as it lies in memory, by reversed filters.
        is_bgr, network = image.strides[2] < 0, self.network
        image = image[..., ::-1] if is_bgr else image
        threads = effective_n_jobs(jobs)
        scans = [partial(each.scan, threads=threads, is_bgr=is_bgr) for each in self._scanners]
        pyramid = build_pyramid(image, network.scaling, limits.min_size, limits.max_size)
        detections, *second = (self._scan_pyramid(scan, image, pyramid, limits) for scan in scans)
        if second:
            detections = merge_by_voting(detections, second[0], network.nms_iou)
        if network.max_rescored:
            images = [image, *(resized for level, resized in pyramid if level.scale < 1)]
            detections = rescore_on_crops(detections, network.max_rescored, images, scans[0])
            detections = suppress_duplicates(detections, network.nms_iou)
        if network.crowd_weight or network.size_weight:
            detections = apply_context(detections, network.crowd_weight, network.size_weight)
        return detections

    def _min_candidate_score(self, threshold: float) -> float:
        """Return the lowest score to keep from a scan, for a final score `threshold`.

        A second scan, rescoring or its peers can still raise a box's score, so it may be lower.
        """
        if self.network.second_stride:
            return MIN_VOTE_SCORE
        if self.network.crowd_weight:
            threshold = min_score_before_context(threshold, self.network.crowd_weight)
        min_score = min(threshold, MIN_RESCORED_SCORE) if self.network.max_rescored else threshold
        return max(min_score, confidence_to_score(self.network.min_confidence))

    def _scan_pyramid(
        self,
        scan: Scan,
        image: UInt8Array,
        pyramid: Sequence[tuple[PyramidLevel, UInt8Array]],
        limits: Limits,
    ) -> Detections:
        """Scan each level for its range of sizes, apply NMS, and return boxes in `image`."""
        min_score, parts = self._min_candidate_score(limits.threshold), []
        for level, resized in pyramid:
            candidates = scan(resized, min_score)
            sizes = box_sizes(candidates.boxes)
            candidates = candidates[(level.min_size <= sizes) & (sizes <= level.max_size)]
            parts.append(rescale(candidates, np.divide(image.shape[1::-1], resized.shape[1::-1])))
        return suppress_duplicates(concatenate(parts), self.network.nms_iou)


class TileScanner:
    """Forward passes over an image at one scale, tile by tile. Threads may share it.

    `stem_stride` replaces the stride of the network's first layer; see `change_stem_stride`.
    """

    def __init__(self, network: ConvNet, stem_stride: int) -> None:
        """Prepare to run `network` with the stride of its first layer set to `stem_stride`."""
        self._network = network
        self._layers = [change_stem_stride(network.layers[0], stem_stride), *network.layers[1:]]
        strides = output_strides(self._layers)
        self._head_strides = [strides[head] for head in network.heads]
        self._coarsest_stride = max(strides)
        self._sessions: dict[tuple[int, bool, int], onnxruntime.InferenceSession] = {}

    def scan(
        self, image: UInt8Array, min_score: float, *, threads: int, is_bgr: bool
    ) -> Detections:
        """Return an unsorted detection for each grid cell and class scoring at least `min_score`.

        Non-maximum suppression is applied only if there are very many, so duplicates may remain.
        """
        session, min_logit = self._get_session(threads, is_bgr), float(score_to_logit(min_score))
        parts = []
        for (top, rows), (left, columns) in product(*map(self._tile_spans, image.shape[:2])):
            tile = self._pad(image[rows, columns])
            heads = session.run(None, {"image": tile.reshape(1, 1, len(tile), -1)})
            for head, stride in zip(heads, self._head_strides, strict=True):
                own_rows = self._own_cells(top, rows, image.shape[0], stride)
                own_columns = self._own_cells(left, columns, image.shape[1], stride)
                own = head[0, :, own_rows, own_columns]
                parts.append(self._select_cells(own, stride, (left, top), min_logit))
        candidates = self._decode(*map(np.concatenate, zip(*parts, strict=True)))
        if max(len(part[0]) for part in parts) <= _CROWDED:
            return candidates
        # NMS can take quadratic time and memory. Batches of neighboring cells keep both linear.
        starts = range(0, len(candidates), _NMS_BATCH_SIZE)
        batches = (candidates[start : start + _NMS_BATCH_SIZE] for start in starts)
        return concatenate([suppress_duplicates(batch, self._network.nms_iou) for batch in batches])

    def _select_cells(
        self, head: Float32Array, stride: int, origin: tuple[int, int], min_logit: float
    ) -> tuple[Array, ...]:
        """Pick the cells and classes that reach `min_logit`, and return `_decode`'s arguments.

        `head` has shape (channels, rows, columns), and starts at the pixel (x, y) `origin`.
        """
        logits = head[BOX_CHANNELS : BOX_CHANNELS + len(self._network.class_names)]
        flat = logits.ravel()
        selected = np.flatnonzero(flat >= min_logit)
        if len(selected) > (limit := _MAX_CANDIDATES_PER_CELL * logits[0].size):
            selected = np.sort(selected[np.argpartition(-flat[selected], limit)[:limit]])
        classes, rows, columns = np.unravel_index(selected, logits.shape)
        centers = (np.array([columns, rows]).T + 0.5) * stride + origin
        strides = np.full((len(selected), 1), float(stride))
        return centers, strides, head[:, rows, columns].T, classes, flat[selected]

    def _decode(
        self, centers: Array, strides: Array, outputs: Array, classes: Array, logits: Array
    ) -> Detections:
        """Convert the raw head `outputs` of n cells, of shape (n, channels), to detections.

        The cells' `centers`, of shape (n, 2), and `strides`, of shape (n, 1), are in pixels.
        """
        outputs = outputs.astype(np.float64)
        sizes = np.exp(np.minimum(outputs[:, 2:4], MAX_LOG_SIZE)) * strides
        boxes = boxes_from_centers(centers + outputs[:, :2] * strides, sizes)
        landmarks = None
        if count := len(self._network.landmark_names):
            offsets = (outputs[:, -2 * count :] * strides).reshape(-1, count, 2)
            landmarks = centers[:, None] + offsets
        return Detections(boxes, np.logaddexp(0, logits, dtype=float), classes, landmarks)

    def _tile_spans(self, length: int) -> Iterator[tuple[int, slice]]:
        """Yield each tile's first pixel along one axis, and its pixels with a margin around."""
        size, margin = self._round_up(_TILE_SIZE), self._round_up(self._network.scaling.max_size)
        for start in range(0, length, size):
            yield start, slice(max(0, start - margin), start + size + margin)

    def _own_cells(self, start: int, span: slice, length: int, stride: int) -> slice:
        """Return the cells of a tile's output, along one axis, that are not margin or padding."""
        stop = min(start + self._round_up(_TILE_SIZE), length)
        return slice((start - span.start) // stride, math.ceil((stop - span.start) / stride))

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

    def _get_session(self, threads: int, is_bgr: bool) -> onnxruntime.InferenceSession:
        """Return this process's ONNX Runtime session for these settings, creating it if needed."""
        key = (threads, is_bgr, os.getpid())  # a session's threads do not survive a fork
        if key not in self._sessions:
            stem, *others = self._layers
            stem = replace(stem, weights=stem.weights[:, ::-1]) if is_bgr else stem
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            options.enable_mem_pattern = False  # it would be planned anew for each image size
            options.log_severity_level = _LOG_ERRORS_ONLY
            options.add_session_config_entry("session.force_spinning_stop", "1")
            model = build_runtime_model([stem, *others], self._network.activation_ranges)
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            _SESSIONS.add(session)
            self._sessions[key] = session
        return self._sessions[key]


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
