"""Framing the faces that any detector finds as a classifier's training faces were framed."""

import warnings

import numpy as np

from facefront.base.arrays import Float64Array, UInt8Array
from facefront.base.errors import InputError
from facefront.classify.framing import (
    BoxFraming,
    Framing,
    LandmarkFraming,
    face_box_transforms,
    select_landmarks,
)
from facefront.detection.boxes import boxes_from_centers, pairwise_iou
from facefront.detection.detections import Detections
from facefront.detection.detector import Detector
from facefront.detection.model import BOX_OVER_RADIUS, LANDMARK_SQUARE
from facefront.vision.windows import box_transforms, landmark_radius

_FACE_LANDMARKS = ("eye1", "eye2", "nose", "mouth1", "mouth2")
_SAME_FACE_IOU = 0.3


class Reframer:
    """Positions a classifier's window on each face that `detector` finds.

    Detectors draw their boxes differently, and a classifier is used to one style. So if it was
    trained with another detector, that one scans the image too, and frames the faces it finds.
    """

    def __init__(self, framing: Framing, detector: Detector) -> None:
        """Check that `detector` can locate faces as `framing` crops them, or raise `InputError`."""
        self._framing, self._detector = framing, detector
        trained_with = framing.detector
        if isinstance(framing, BoxFraming):
            warnings.warn(
                "the model of `classify` sees each box as it is, which suits it only if its "
                "training images were cropped alike; tune --crop-faces makes sure of that",
                stacklevel=2,
            )
        elif isinstance(framing, LandmarkFraming):
            if set(framing.names) == set(_FACE_LANDMARKS):
                trained_with = trained_with or Detector.named("cascade").model
            elif not set(framing.names) <= set(detector.landmark_names):
                raise InputError(
                    "the model of `classify` aligns on landmarks that the detector does not mark, "
                    "and whose places a box does not tell: tune it with --crop-faces, not --align"
                )
        self._second_detector = None
        if trained_with is not None and trained_with.box_style != detector.model.box_style:
            self._second_detector = Detector(trained_with)

    def place(self, image: UInt8Array, detections: Detections) -> Float64Array:
        """Return the (n, 3, 3) window-to-image transforms of detections in a gray or RGB image."""
        transforms, second = self._transforms(detections, self._detector), self._second_detector
        if second is not None and (faces := second.detect(image, clip=False, jobs=1)):
            ious = pairwise_iou(detections.boxes, faces.boxes)
            matched = ious.max(axis=1) >= _SAME_FACE_IOU
            transforms[matched] = self._transforms(faces, second)[ious.argmax(axis=1)[matched]]
        return transforms

    def _transforms(self, faces: Detections, detector: Detector) -> Float64Array:
        """Compute (n, 3, 3) transforms from the landmarks or boxes of one detector's `faces`."""
        framing, boxes = self._framing, faces.boxes
        names = () if faces.landmarks is None else detector.landmark_names
        if isinstance(framing, BoxFraming):
            return box_transforms(boxes, framing.shape)
        if isinstance(framing, LandmarkFraming):
            if set(framing.names) <= set(names):
                return framing.align(faces, detector.model)
            return face_box_transforms(boxes, _landmark_squares(framing.template[None])[0])
        if framing.detector.box_style == LANDMARK_SQUARE and set(_FACE_LANDMARKS) <= set(names):
            boxes = _landmark_squares(select_landmarks(faces.landmarks, names, _FACE_LANDMARKS))
        return face_box_transforms(boxes, framing.target_box)


def _landmark_squares(landmarks: Float64Array) -> Float64Array:
    """Return the (n, 4) xywh squares that a cascade draws around (n, 5, 2) face landmarks."""
    sides = BOX_OVER_RADIUS * landmark_radius(landmarks)
    return boxes_from_centers(landmarks.mean(axis=1), np.column_stack([sides, sides]))
