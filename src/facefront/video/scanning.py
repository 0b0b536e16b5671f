"""A detector on a video's frame or a file's page: in the colours and proportions that it needs."""

import os
from typing import Protocol

import numpy as np

from facefront.base.arrays import Float64Array, UInt8Array
from facefront.detection.detections import Detections
from facefront.detection.detector import Detector, as_detector, load_model
from facefront.video.sources import PathLike


class Shown(Protocol):
    """A frame or a page. `rgb` and `grey` are as it is displayed."""

    @property
    def number(self) -> int: ...
    @property
    def rgb(self) -> UInt8Array: ...
    @property
    def grey(self) -> UInt8Array: ...
    @property
    def shape(self) -> tuple[int, int]:
        """Its upright height and width in stored pixels."""

    @property
    def stretch(self) -> Float64Array:
        """The displayed pixels for each stored one, across and down."""


def open_detector(model: Detector | PathLike, positive: str | None = None) -> Detector:
    """The detector that `model` is, or that it names."""
    return as_detector(
        load_model(model) if isinstance(model, str | os.PathLike) else model, positive
    )


def pixels_for(detector: Detector, shown: Shown) -> UInt8Array:
    return shown.rgb if detector.colour else shown.grey


def in_stored_pixels(found: Detections, shown: Shown) -> Detections:
    """Detections in the picture as displayed, in the pixels that users are given."""
    landmarks = None if found.landmarks is None else found.landmarks / shown.stretch
    boxes = found.boxes / np.tile(shown.stretch, 2)
    return Detections(boxes, found.scores, found.classes, landmarks)
