"""Running the detector over a file as `anonymize` does, and deciding its masks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count, pairwise
from typing import Any

import numpy as np
from PIL import Image

from facefront.anonymization.masks import (
    DOUBTFUL_FRACTION,
    ConfidenceThreshold,
    Mask,
    select_masks,
)
from facefront.anonymization.options import AnonymizeOptions
from facefront.anonymization.tracks import WEAK_FRACTION, FrameDetections, track_masks
from facefront.base.arrays import Float64Array, UInt8Array
from facefront.detection.boxes import non_max_suppression, pairwise_iou
from facefront.detection.detections import Detections, concatenate, rescale
from facefront.detection.frame_changes import ChangeDetector
from facefront.detection.model import DetectorModel
from facefront.detection.search import Search, resolve_limits
from facefront.detection.tracker import sample_for_cuts
from facefront.video.reader import Clip

# Chosen on the face model's held-out training images.
IMAGE_THRESHOLD = ConfidenceThreshold(0.03, 0.5, (0.04, 0.8), support=0.4, floor=0.005)
# Faint faces in a crowd flicker, and a track needs several passes, so video trusts crowds more.
_VIDEO_THRESHOLD = IMAGE_THRESHOLD._replace(support=0.55)

_THOROUGH_INTERVAL = 0.5  # seconds
_QUICK_SIZE = 540  # pixels along the shorter side, below which a frame is not reduced
_SAME_OBJECT_IOU = 0.3
_FOLLOW_CONFIDENCE = 0.15  # from which an object that a quick scan lacks is followed


def detect_masks(
    clip: Clip, model: DetectorModel, options: AnonymizeOptions, threads: int
) -> Iterator[tuple[list[Mask], bool]]:
    """Yield the masks of each frame or page, and whether it starts a shot."""
    threshold = _VIDEO_THRESHOLD if clip.rate else IMAGE_THRESHOLD
    if (fixed := options.confidence) is not None:
        threshold = ConfidenceThreshold(fixed, fixed, floor=fixed)
    min_confidence = threshold.floor * (WEAK_FRACTION if clip.rate else DOUBTFUL_FRACTION)
    if clip.rate and fixed is None:
        min_confidence = threshold.floor  # fainter boxes are too many to track in time
    limits = resolve_limits(model, confidence=min_confidence, min_size=options.min_size)
    search = Search(model, limits, options.rotations)
    if clip.rate:
        frames = scan_video(clip, search, threads, options.full_scan_every)
        yield from track_masks(frames, threshold, float(clip.rate))
        return
    tracks = count(1)
    for page in clip.frames:
        detections = search.find(page.rgb if model.color else page.gray, threads)
        masks = select_masks(detections, threshold, page.shape)
        yield [mask._replace(track=next(tracks)) for mask in masks], True


def scan_video(
    clip: Clip, search: Search, threads: int, full_scan_every: int | None
) -> Iterator[FrameDetections]:
    """Scan each frame of a video or animation, and some thoroughly.

    Those are two a second, each cut, and each frame that is shown for long. With a
    `full_scan_every` of 1, and in an animation, all are.
    """
    scanner, changes = _TwoSpeedScanner(search, threads, full_scan_every), ChangeDetector()
    is_exhaustive, since_thorough = full_scan_every == 1 or clip.image_file is not None, 0.0
    pairs: Iterator[tuple[Any, Any]] = pairwise(chain(clip.frames, [None]))
    for frame, following in pairs:
        duration = 1 / float(clip.rate or 1)
        if clip.image_file:
            duration = frame.duration / 1000 or duration
        elif following:  # the duration that a frame states may be another frame's
            duration = float(following.time - frame.time)
        else:
            duration = max(duration, float(frame.duration))
        pixels = frame.rgb if search.model.color else frame.gray
        change = changes.update(sample_for_cuts(pixels))
        since_thorough += duration
        if is_thorough := change.is_cut or since_thorough >= _THOROUGH_INTERVAL or not following:
            since_thorough = 0
        if is_exhaustive:
            detections = search.find(pixels, threads)
        else:
            detections = scanner.scan(pixels, is_thorough)
        detections = rescale(detections, 1 / frame.stretch)
        yield FrameDetections(detections, frame.shape, duration, change.is_cut, change.flash_length)


class _TwoSpeedScanner:
    """Scans the frames of one video, either quickly or thoroughly.

    A quick scan is upright, and sees a large frame at a reduced size. A thorough one adds the full
    size and the other rotations. The likely objects that only those show are then followed: later
    quick scans look at their surroundings in the same way.
    """

    def __init__(self, search: Search, threads: int, full_scan_every: int | None) -> None:
        """Prepare the quick, upright scan and the thorough one, with no boxes to follow yet."""
        self._search, self._upright = search, replace(search, rotations=False)
        self._threads, self._scanner = threads, search.model.video_scanner(full_scan_every or 1)
        self._small_boxes: Float64Array = np.empty((0, 4))  # in the frame
        self._rotated_boxes: Float64Array = np.empty((0, 4))  # in the reduced frame

    def scan(self, pixels: UInt8Array, is_thorough: bool) -> Detections:
        """Return the objects of the next gray or RGB frame."""
        factor = 1 if self._search.limits.min_size else max(1, min(pixels.shape[:2]) // _QUICK_SIZE)
        reduced = pixels if factor == 1 else np.asarray(Image.fromarray(pixels).reduce(factor))
        detections = self._upright.find(reduced, self._threads, [self._scanner])
        if self._search.rotations:
            scanners = [lambda *_: detections[:0], *[self._search.model.predict] * 3]
            scan = partial(self._search.find, jobs=self._threads, scanners=scanners)
            followed = None if is_thorough else self._rotated_boxes
            detections, self._rotated_boxes = _add_view(detections, reduced, scan, followed)
        if factor > 1:
            detections = rescale(detections, np.full(2, float(factor)))
            scan = partial(self._upright.find, jobs=self._threads)
            followed = None if is_thorough else self._small_boxes
            detections, self._small_boxes = _add_view(detections, pixels, scan, followed)
        return detections


def _add_view(
    known: Detections,
    pixels: UInt8Array,
    scan: Callable[[UInt8Array], Detections],
    followed: Float64Array | None,
) -> tuple[Detections, Float64Array]:
    """Scan a frame around the xywh boxes `followed`, or whole if None, and merge with `known`.

    Also returns the boxes to follow: the likely ones that `known` lacks.
    """
    found = None
    if followed is not None:
        if not len(followed):
            return known, followed
        from facefront.detection import motion  # SciPy is slow to import.

        regions = motion.cover_blocks(motion.blocks_around(followed, pixels.shape))
        found = motion.scan_regions(pixels, regions, scan)
    found = found or scan(pixels)  # a model that resizes whatever it is given sees nothing in parts
    likely = found.boxes[found.confidences >= _FOLLOW_CONFIDENCE]
    overlaps = pairwise_iou(likely, known.boxes[known.confidences >= _FOLLOW_CONFIDENCE / 2])
    is_new = overlaps.max(axis=1, initial=0) < _SAME_OBJECT_IOU
    both = concatenate([known, found])
    kept = non_max_suppression(both.boxes, both.scores, _SAME_OBJECT_IOU, both.classes)
    return both[kept], likely[is_new]
