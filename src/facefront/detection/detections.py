"""The `Detections` dataclass, and conversions between scores and confidences.

A confidence is a probability. A score is ``-ln(1 - confidence)``, which is ``ln(1 + odds)``.
Thresholds in the code are written as confidences. `Detections` stores scores, because a float64
confidence rounds to 1 from a score of 37, and the summed outputs of a scanning network go higher.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.runs.pickles import PortablePickle

_ARRAY_FIELDS = ("boxes", "scores", "classes", "landmarks", "track_ids")
_MAX_NOTEBOOK_ROWS = 50


@dataclass(frozen=True, eq=False)
class Detections(PortablePickle):
    """The objects found in one image, best first.

    `len` counts the boxes. Indexing with a boolean mask, an array of indices, a slice or an
    integer returns another `Detections`. It unpacks as ``boxes, scores``.

    Attributes
    ----------
    boxes : ndarray of shape (n, 4)
        x, y, width and height, in the pixels of the upright image.
    scores : ndarray of shape (n,)
        The confidences as ln(1 + odds): 0.69 is a confidence of 0.5, and 2 is one of 0.86.
    classes : ndarray of shape (n,)
        Indices into the detector's ``class_names``.
    landmarks : ndarray of shape (n, k, 2), or None
        x and y of each of the detector's ``landmark_names``, if it has any.
    track_ids : ndarray of shape (n,), or None
        In video, a number from 1 that stays with each object from frame to frame.

    Examples
    --------
    >>> import numpy as np
    >>> from facefront import Detections
    >>> detections = Detections(np.array([[10.0, 20, 30, 40]]), np.array([2.0]))
    >>> detections.xyxy
    array([[10., 20., 40., 60.]])
    >>> detections.confidences.round(2)
    array([0.86])
    >>> len(detections[detections.confidences > 0.9])
    0
    >>> boxes, scores = detections
    """

    boxes: Float64Array
    scores: Float64Array
    classes: Int64Array = field(default=None)  # type: ignore[arg-type]  # None means all zeros
    landmarks: Float64Array | None = None
    track_ids: Int64Array | None = None

    def __post_init__(self) -> None:
        """Default the classes to 0, and raise `InputError` unless each field has a row per box."""
        count = len(self.scores)
        if self.classes is None:
            object.__setattr__(self, "classes", np.zeros(count, np.int64))
        for name, array in self._arrays().items():
            if len(array) != count:
                raise InputError(f"there are {count} scores, but {len(array)} {name}")
            if type(array) is not np.ndarray:
                object.__setattr__(self, name, np.asarray(array))

    @property
    def confidences(self) -> Float64Array:
        """The probability, from 0 to 1, that each box is an object."""
        return -np.expm1(-self.scores)

    @property
    def xyxy(self) -> Float64Array:
        """The boxes as left, top, right and bottom, of shape (n, 4)."""
        return np.hstack([self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]])

    def __len__(self) -> int:
        """Return the number of detections."""
        return len(self.scores)

    def __iter__(self) -> Iterator[Any]:
        """Yield the boxes and then the scores, so that ``boxes, scores = detections`` works."""
        return iter((self.boxes, self.scores))

    def __getitem__(self, index: Any) -> Self:
        """Return the `Detections` that an integer, a slice, indices or a boolean mask selects."""
        rows = [index] if isinstance(index, int | np.integer) else index
        return replace(self, **{name: array[rows] for name, array in self._arrays().items()})

    def select(self, which: Any) -> Self:
        """Return ``self[which]``, for a boolean mask, an array of indices or a slice."""
        return self[which]

    def with_boxes(self, boxes: Float64Array) -> Self:
        """Return a copy with new (n, 4) `boxes`, as x, y, width and height."""
        return replace(self, boxes=boxes)

    def _arrays(self) -> dict[str, Any]:
        """Return the fields that have a row for each box, by name."""
        return {name: array for name in _ARRAY_FIELDS if (array := getattr(self, name)) is not None}

    def _repr_html_(self) -> str:
        """Render the first detections as a table, for notebooks."""
        columns = dict(zip(("x", "y", "width", "height"), self.boxes.round(1).T, strict=True))
        columns |= {"confidence": self.confidences.round(3), "class": self.classes}
        if self.track_ids is not None:
            columns["track"] = self.track_ids
        header = "".join(f"<th>{name}</th>" for name in columns)
        rows = "".join(
            "<tr>" + "".join(f"<td>{column[row]:g}</td>" for column in columns.values()) + "</tr>"
            for row in range(min(len(self), _MAX_NOTEBOOK_ROWS))
        )
        return f"<table><caption>{len(self)} detections</caption><tr>{header}</tr>{rows}</table>"


def empty_detections(landmark_count: int = 0) -> Detections:
    """Return a `Detections` without boxes, for a model that marks `landmark_count` landmarks."""
    landmarks = np.empty((0, landmark_count, 2)) if landmark_count else None
    return Detections(np.empty((0, 4)), np.empty(0), landmarks=landmarks)


def concatenate(parts: Sequence[Detections]) -> Detections:
    """Join one or more results of the same detector, in the order given."""
    if len(parts) == 1:
        return parts[0]
    names = parts[0]._arrays()
    return Detections(**{name: np.concatenate([getattr(p, name) for p in parts]) for name in names})


def rescale(detections: Detections, factors: Float64Array) -> Detections:
    """Multiply the coordinates of boxes and landmarks by the (x, y) `factors`."""
    landmarks = None if detections.landmarks is None else detections.landmarks * factors
    return replace(detections, boxes=detections.boxes * factors[[0, 1, 0, 1]], landmarks=landmarks)


def rotate_clockwise(detections: Detections, image_height: int) -> Detections:
    """Move boxes and landmarks to where they lie once their image is rotated 90° clockwise."""
    x, y, width, height = detections.boxes.T
    boxes = np.column_stack([image_height - y - height, x, height, width])
    landmarks = detections.landmarks
    if landmarks is not None:
        landmarks = np.stack([image_height - landmarks[..., 1], landmarks[..., 0]], axis=-1)
    return replace(detections, boxes=boxes, landmarks=landmarks)


def confidence_to_score(confidence: float) -> float:
    """Convert a probability from 0 to 1 to a score, ln(1 + odds)."""
    return math.inf if confidence == 1 else -math.log1p(-confidence)


def score_to_logit(scores: ArrayLike) -> Float64Array:
    """Convert scores, ln(1 + odds), to logits, ln(odds)."""
    with np.errstate(divide="ignore"):
        return np.asarray(scores + np.log(-np.expm1(np.negative(scores))))


def scale_odds(scores: Float64Array, factors: ArrayLike) -> Float64Array:
    """Multiply the odds behind `scores` by `factors`, and return the new scores."""
    return np.logaddexp(0, score_to_logit(scores) + np.log(factors))
