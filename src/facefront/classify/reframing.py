"""Framing what any detector found, as a classifier's own detector framed its training faces."""

import warnings

import numpy as np

from facefront.base.arrays import Float64Array, UInt8Array
from facefront.base.errors import InputError
from facefront.classify.framing import AsGiven, Framing, OnFaces, OnLandmarks
from facefront.classify.main_face import face_model, marks, pick, place_around
from facefront.detection.boxes import boxes_from_centers, pairwise_iou
from facefront.detection.detections import Detections
from facefront.detection.detector import Detector
from facefront.detection.model import BOX_OVER_RADIUS, LANDMARK_SQUARE
from facefront.vision.alignment import landmark_radius, place_boxes

_FACE_LANDMARKS = ("eye1", "eye2", "nose", "mouth1", "mouth2")
_SAME_FACE_IOU = 0.3


class Reframer:
    """Places the windows of a `framing` on the detections of `detector`.

    Detectors draw their boxes differently, and a classifier is used to one way. So where it was
    trained with another detector, that one scans the picture too, and frames the faces it finds.
    """

    def __init__(self, framing: Framing, detector: Detector) -> None:
        self._framing, self._detector = framing, detector
        self._own: Detector | None = None
        if isinstance(framing, AsGiven):
            warnings.warn(
                "the model of `classify` sees each box as it is, which suits it only if its "
                "training pictures were cropped alike; tune --crop-faces makes sure of that",
                stacklevel=2,
            )
            return
        own = framing.detector
        if isinstance(framing, OnLandmarks):
            if set(framing.names) == set(_FACE_LANDMARKS):
                own = own or face_model("cascade")
            elif not marks(detector, framing.names):
                raise InputError(
                    "the model of `classify` aligns on landmarks that the detector does not mark, "
                    "and whose places a box does not tell: tune it with --crop-faces, not --align"
                )
        if own is not None and own.box_style != detector.model.box_style:
            self._own = Detector(own)

    def place(self, picture: UInt8Array, found: Detections) -> Float64Array:
        """(detections, 3, 3): where the window of each lies in the grey or RGB picture."""
        placements = self._place(found, self._detector)
        if self._own is None:
            return placements
        if again := self._own.detect(picture, clip=False, jobs=1):
            overlaps = pairwise_iou(found.boxes, again.boxes)
            matched = overlaps.max(axis=1) >= _SAME_FACE_IOU
            placements[matched] = self._place(again, self._own)[overlaps.argmax(axis=1)[matched]]
        return placements

    def _place(self, found: Detections, detector: Detector) -> Float64Array:
        framing, boxes, names = self._framing, found.boxes, detector.landmark_names
        match framing:
            case AsGiven():
                return place_boxes(boxes, framing.shape)
            case OnLandmarks() if found.landmarks is not None and marks(detector, framing.names):
                return framing.place_on(found.landmarks, names)
            case OnLandmarks():
                return place_around(boxes, _cascade_boxes(framing.template[None])[0])
            case OnFaces():
                wants_cascade = (
                    framing.detector is None or framing.detector.box_style == LANDMARK_SQUARE
                )
                if (
                    wants_cascade
                    and found.landmarks is not None
                    and marks(detector, _FACE_LANDMARKS)
                ):
                    boxes = _cascade_boxes(pick(found.landmarks, names, _FACE_LANDMARKS))
                return place_around(boxes, framing.square)


def _cascade_boxes(landmarks: Float64Array) -> Float64Array:
    """The boxes that a cascade is taught to draw around (faces, 5, 2) landmarks."""
    sides = BOX_OVER_RADIUS * landmark_radius(landmarks)
    return boxes_from_centers(landmarks.mean(axis=1), np.column_stack([sides, sides]))
