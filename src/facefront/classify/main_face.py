"""Finding the face that a labelled picture is about, and a window around a face."""

import os
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float64Array, UInt8Array
from facefront.base.errors import InputError
from facefront.detection.boxes import box_centers, set_aspect_ratio
from facefront.detection.detector import Detector, load_model
from facefront.detection.registry import StoredModel
from facefront.vision.alignment import place_boxes

_LENIENCY = 1 / 4  # of the usual threshold, since the picture is known to show a face
_PADDING = 1 / 4  # of the shorter side, for a face that fills its picture
_LARGEST_PADDED = 2048 * 2048  # pixels; a larger picture is no tight crop


class Face(NamedTuple):
    box: Float64Array  # x, y, width and height
    landmarks: Float64Array  # (landmarks, 2); empty if the detector marks none

    def moved(self, x: float, y: float) -> "Face":
        return Face(np.add(self.box, (x, y, 0, 0)), np.add(self.landmarks, (x, y)))


class MainFace:
    """Picks one face of a picture, with a detector that a classifier has stored."""

    def __init__(self, model: StoredModel) -> None:
        self.detector = Detector(model)

    def find(self, picture: UInt8Array, region: Float64Array) -> Face | None:
        """The largest and most central face whose centre is in the box `region`."""
        height, width = picture.shape[:2]
        face = self._best(picture, region)
        if face is not None or not 0 < height * width <= _LARGEST_PADDED:
            return face
        padding = int(_PADDING * min(height, width))
        widths = [(padding, padding)] * 2 + [(0, 0)] * (picture.ndim - 2)
        face = self._best(np.pad(picture, widths, "edge"), np.add(region, (padding, padding, 0, 0)))
        return face and face.moved(-padding, -padding)

    def _best(self, picture: UInt8Array, region: Float64Array) -> Face | None:
        usual = self.detector.threshold
        found = self.detector.detect(picture, threshold=usual * _LENIENCY, clip=False, jobs=1)
        offsets = box_centers(found.boxes) - box_centers(region[None])
        inside = (np.abs(offsets) <= region[2:] / 2).all(axis=1)
        is_sure = inside & (found.scores >= usual)
        choices = np.flatnonzero(is_sure if is_sure.any() else inside)
        if len(choices) == 0:
            return None
        prominence = found.boxes[:, 2] * (1 - np.linalg.norm(offsets / region[2:], axis=1))
        best = choices[prominence[choices].argmax()]
        landmarks = np.empty((0, 2)) if found.landmarks is None else found.landmarks[best]
        return Face(found.boxes[best], landmarks)


def face_model(detector: Detector | str | os.PathLike[str]) -> StoredModel:
    """What a detector, given as such or by its name or file, is made of."""
    loaded = detector if isinstance(detector, Detector) else load_model(detector)
    if not isinstance(loaded, Detector):
        raise InputError("`detector` must be a detector that ships, or one from train-detector")
    return loaded.model


def marks(detector: object, names: Collection[str]) -> bool:
    """Whether a detector, or what it is made of, marks all of these landmarks."""
    return set(names) <= set(getattr(detector, "landmark_names", ()))


def pick(landmarks: Float64Array, names: Sequence[str], wanted: Sequence[str]) -> Float64Array:
    """From (..., names, 2) landmarks, those that are `wanted`, in that order."""
    return landmarks[..., [names.index(name) for name in wanted], :]


def place_around(faces: Float64Array, square: Float64Array) -> Float64Array:
    """The placements that bring each face's box, made square, onto the box `square` of a window."""
    to_unit_square = np.linalg.inv(place_boxes(square[None], (1, 1)))
    return np.asarray(
        place_boxes(set_aspect_ratio(faces, (1, 1)), (1, 1)) @ to_unit_square, np.float64
    )
