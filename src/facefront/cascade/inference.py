"""Running a sliding-window model on images and video frames, within the user's size limits."""

import numpy as np
from PIL import Image

from facefront.base.arrays import Float64Array, UInt8Array
from facefront.base.limits import MAX_PIXELS, check_limit
from facefront.cascade.attention import Attention
from facefront.cascade.model import Cascade, WindowModel
from facefront.cascade.pyramid import SCALE_STEP, start_pyramid
from facefront.cascade.scan import compile_stages, propose_boxes
from facefront.cascade.suppression import IOS_THRESHOLD, IOU_THRESHOLD, PROPOSAL_IOU, suppress
from facefront.cascade.verifier import CompiledVerifier
from facefront.compute.memory import keep_freed_memory
from facefront.compute.threads import ThreadGroup, shared_threads
from facefront.detection.boxes import non_max_suppression
from facefront.detection.detections import Detections, concatenate, rescale
from facefront.detection.model import Limits

MIN_RESCORE_LOGIT = -3.0  # boxes that the verifier scores lower get no second pass
_MIN_FOLLOW_SCORE = 1 / 8  # of the threshold: video rescans around boxes that score this much
_MIN_PIXELS_FOR_THREADS = 200_000

keep_freed_memory()  # once for the process, which imports this module for its first scan


class CompiledCascade:
    """A cascade's weights, rearranged for the scanning kernels. Threads may share it."""

    def __init__(self, cascade: Cascade) -> None:
        """Rearrange the weights of the stages and of the final convnet for the compiled scan."""
        self._window, self._symmetric = cascade.window, cascade.symmetric
        self._stages = compile_stages(cascade.stages, cascade.window)
        self._verifier = CompiledVerifier(cascade.verifier, cascade.window)

    def scan(self, image: UInt8Array, regions: Float64Array, threads: ThreadGroup) -> Detections:
        """Detect the objects in some `regions` of a gray image, best first.

        The stages propose boxes, and the verifier (a small convnet) scores and refines them twice,
        each time followed by non-maximum suppression.
        """
        pyramid, finish_pyramid = start_pyramid(image, self._window)
        boxes = propose_boxes(self._stages, pyramid, regions, threads, finish_pyramid)
        logits, boxes = self._verifier.predict(pyramid, boxes, threads)
        likely = np.flatnonzero(logits > MIN_RESCORE_LOGIT)
        boxes = boxes[likely[suppress(boxes[likely], logits[likely], PROPOSAL_IOU)]]
        logits, boxes = self._verifier.predict(pyramid, boxes, threads, flip=self._symmetric)
        keep = suppress(boxes, logits, IOU_THRESHOLD, IOS_THRESHOLD)
        return Detections(boxes[keep], np.logaddexp(0, logits[keep]))


class WindowPredictor:
    """A `Predictor` for the frames of one video. It scans one in `full_scan_every` whole."""

    def __init__(self, model: WindowModel, full_scan_every: int) -> None:
        """Start tracking changes between frames, for the frame and for its enlarged copy.

        One frame in `full_scan_every` is scanned whole, and the others only where needed.
        """
        self._model = model
        self._attention = Attention(model.window, full_scan_every)
        self._zoomed_attention = Attention(model.window, full_scan_every)

    def __call__(self, image: UInt8Array, limits: Limits, jobs: int | None) -> Detections:
        """Find the objects in a gray image. Some may lie just outside `limits`.

        If `limits.min_size` is below the window's width, an enlarged copy is scanned as well.
        """
        detections = self._scan_zoomed(image, 1.0, limits, jobs, self._attention)
        width = self._model.width
        if limits.min_size is None or limits.min_size >= width:
            return detections
        # The enlarged image only adds small objects, so a lower limit never loses a large one.
        zoom = width / limits.min_size
        limits = limits._replace(max_size=min(limits.max_size, width * SCALE_STEP))
        small = self._scan_zoomed(image, zoom, limits, jobs, self._zoomed_attention)
        merged = concatenate([detections, small])
        keep = suppress(merged.boxes, merged.scores, IOU_THRESHOLD, IOS_THRESHOLD)
        merged = merged[np.union1d(np.arange(len(detections)), keep)]
        return merged[non_max_suppression(merged.boxes, merged.scores, IOU_THRESHOLD)]

    def _scan_zoomed(
        self, image: UInt8Array, zoom: float, limits: Limits, jobs: int | None, attention: Attention
    ) -> Detections:
        """Scan the regions that `attention` selects in the image enlarged by `zoom`.

        The detections are in the original image's pixels.
        """
        zoomed = image if zoom == 1 else _enlarge(image, zoom)
        regions = attention.select_regions(zoomed).copy()
        # An object near a size limit may be proposed by a window just beyond it.
        regions[:, 4] = np.maximum(regions[:, 4], (limits.min_size or 0) * zoom / SCALE_STEP)
        regions[:, 5] = np.minimum(regions[:, 5], limits.max_size * zoom * SCALE_STEP)
        threads = shared_threads(jobs)  # also refuses a wrong number of jobs for a small image
        if zoomed.size < _MIN_PIXELS_FOR_THREADS:
            threads = shared_threads(1)
        detections = self._model.scan(zoomed, regions, threads)
        is_promising = detections.scores >= limits.threshold * _MIN_FOLLOW_SCORE
        attention.remember_boxes(detections.boxes[is_promising])
        return rescale(detections, np.divide(image.shape, zoomed.shape)[::-1])


def _enlarge(image: UInt8Array, zoom: float) -> UInt8Array:
    """Resize a gray image by `zoom`, or raise `InputError` if the result would be too large."""
    height, width = (round(side * zoom) for side in image.shape)
    check_limit(height * width, MAX_PIXELS, "pixels", "the enlarged image", "raise `min_size`")
    return np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC))
