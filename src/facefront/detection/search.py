"""Running a model under the user's limits: rotations, filtering by score and size, clipping."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from facefront.base.arrays import UInt8Array
from facefront.base.errors import InputError
from facefront.detection.boxes import clip_boxes, non_max_suppression
from facefront.detection.detections import (
    Detections,
    concatenate,
    confidence_to_score,
    empty_detections,
    rotate_clockwise,
    scale_odds,
)
from facefront.detection.model import DetectorModel, Limits, Predictor
from facefront.media.images import ImageLike, to_gray, to_rgb

_ROTATED_IOU_THRESHOLD = 0.3
_ROTATED_PRIOR = 0.05  # a factor on the odds of a rotated object, since few objects are rotated


@dataclass(frozen=True)
class Search:
    """A model with the options of `Detector.detect`. Threads may share it."""

    model: DetectorModel
    limits: Limits
    rotations: bool = False
    clip: bool = False

    def video_scanners(self, full_scan_every: int | None) -> list[Predictor]:
        """Create the `scanners` that `find` needs along one video: one for each rotation."""
        return [self.model.video_scanner(full_scan_every) for _ in self._quarter_turns]

    def to_pixels(self, image: ImageLike) -> UInt8Array:
        """Convert an image to the RGB or gray array that the model takes."""
        return to_rgb(image) if self.model.color else to_gray(image)

    def find(
        self, image: ImageLike, jobs: int | None = 1, scanners: Sequence[Predictor] = ()
    ) -> Detections:
        """Return the objects within the limits, best first. `scanners` replace `model.predict`."""
        pixels = self.to_pixels(image)
        if pixels.size == 0:
            return empty_detections(len(self.model.landmark_names))
        predictors = scanners or [self.model.predict for _ in self._quarter_turns]
        detections = concatenate(
            [self._find_rotated(pixels, k, jobs, predictors[k]) for k in self._quarter_turns]
        )
        if self.rotations:
            keep = non_max_suppression(
                detections.boxes, detections.scores, _ROTATED_IOU_THRESHOLD, detections.classes
            )
            detections = detections[keep]
        clipped = clip_boxes(detections.boxes, pixels.shape)
        is_visible = clipped[:, 2:].min(axis=1) > 0
        return (detections.with_boxes(clipped) if self.clip else detections)[is_visible]

    @property
    def _quarter_turns(self) -> range:
        """The rotations to scan, in steps of 90 degrees."""
        return range(4 if self.rotations else 1)

    def _find_rotated(
        self, pixels: UInt8Array, quarter_turns: int, jobs: int | None, predict: Predictor
    ) -> Detections:
        """Scan the image rotated counterclockwise, and return boxes in the upright image."""
        if quarter_turns:  # NumPy would move the three bytes of a pixel one at a time
            pixels = np.array(Image.fromarray(pixels).rotate(90 * quarter_turns, expand=True))
        detections = predict(pixels, self.limits, jobs)
        if quarter_turns:
            detections = replace(detections, scores=scale_odds(detections.scores, _ROTATED_PRIOR))
        threshold, min_size, max_size = self.limits
        scores, widths = detections.scores, detections.boxes[:, 2]
        passes = (scores >= threshold) & (scores > 0)
        detections = detections[passes & ((min_size or 0) <= widths) & (widths <= max_size)]
        for turn in range(quarter_turns):
            detections = rotate_clockwise(detections, pixels.shape[turn % 2])
        return detections


def resolve_limits(
    model: DetectorModel,
    threshold: float | None = None,
    confidence: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
) -> Limits:
    """Validate the user's limits, and fill in the model's default threshold."""
    if confidence is not None:
        if threshold is not None:
            raise InputError("give `confidence` or `threshold`, not both: they are one limit")
        if not 0 <= confidence <= 1:
            raise InputError(f"`confidence` runs from 0 to 1, not to {confidence}")
        threshold = confidence_to_score(confidence)
    threshold = model.threshold if threshold is None else threshold
    if not threshold >= 0:
        raise InputError(f"the threshold must be 0 or more, not {threshold}")
    if min_size is not None and not 1 <= min_size < math.inf:
        raise InputError(f"the smallest size must be 1 pixel or more, not {min_size}")
    smallest = min_size or model.default_min_size
    if max_size is not None and not max_size >= smallest:
        raise InputError(
            f"the largest size, {max_size:g}, is below the smallest, {smallest:g}: "
            "raise the one or lower the other"
        )
    return Limits(threshold, min_size, math.inf if max_size is None else max_size)
