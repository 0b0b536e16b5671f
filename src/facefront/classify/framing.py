"""Framings, which decide the part of each image that a classifier sees.

A framing maps each row of a data set to a gray *window* of fixed size: by the row's box, by its
landmarks, or by a detected face. It is learned from the training data and saved with the model.
Model files of tables name these classes too, so the scanning code is imported only when it is used.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TypeAlias

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array, UInt8Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.limits import check_limit
from facefront.base.progress import Progress, ignore_progress
from facefront.compute.threads import open_threads, raise_if_cancelled
from facefront.data.dataset import Dataset
from facefront.data.mirroring import depends_on_side
from facefront.detection.boxes import box_centers, set_aspect_ratio
from facefront.detection.detections import Detections
from facefront.detection.model import Limits
from facefront.detection.registry import StoredModel
from facefront.vision.windows import (
    AugmentationRanges,
    box_transforms,
    has_usable_landmarks,
    landmark_radius,
    landmark_transforms,
    mean_shape,
    sample_jitter_transforms,
    warp_windows,
)

MAX_WINDOW_PIXELS = 512 * 512

# With these, a face fills the window from forehead to chin.
_FACE_CENTER = (0.5, 0.55)  # fractions of the window's width and height
_LANDMARK_RADIUS = 0.21  # fraction of its shorter side
_FACE_BOX_SIDE = 0.84  # fraction of its shorter side

_AVERAGING_SAMPLE = 200  # images
_AGREEMENT_SAMPLE = 20  # images
_MAX_LANDMARK_ERROR = 0.5  # fraction of the landmarks' radius; swapped eyes give 0.8 or more
_THRESHOLD_FACTOR = 1 / 4  # of the detector's threshold, since the image is known to show a face
_PADDING = 1 / 4  # fraction of the image's shorter side
_MAX_PIXELS_TO_PAD = 2048 * 2048  # a larger image is not a tight crop
_ROWS_PER_TASK = 64


@dataclass(frozen=True)
class BoxFraming:
    """The row's box, or else its whole image, resized to `shape` (height, width)."""

    shape: tuple[int, int]
    detector = None

    def __post_init__(self) -> None:
        """Refuse a window that is empty or too large."""
        _check_shape(self.shape)

    def locate(self, dataset: Dataset, row: int, image: UInt8Array) -> tuple[Float64Array, bool]:
        """Return the (1, 3, 3) affine transform from the window to a row's box or whole image.

        The second result, whether a face was missed, is always False.
        """
        return box_transforms(_row_box(dataset, row, image)[None], self.shape), False


@dataclass(frozen=True)
class LandmarkFraming:
    """A window that is rotated, scaled and shifted until the landmarks best fit `template`.

    Attributes
    ----------
    shape : (height, width)
        The window's size in pixels.
    names : tuple of str
        The landmarks.
    template : ndarray of shape (landmarks, 2)
        Their target positions, in the window's pixels.
    mean_landmarks : ndarray of shape (landmarks, 2)
        Their mean positions in training, as fractions of the row's box or image. The last resort.
    detector : DetectorModel, optional
        Finds the landmarks of rows that have none.
    """

    shape: tuple[int, int]
    names: tuple[str, ...]
    template: Float64Array
    mean_landmarks: Float64Array = field(metadata={"stored_as": "usual"})
    detector: StoredModel | None = None

    def __post_init__(self) -> None:
        """Refuse fields that do not fit together, as those of a damaged file may not."""
        _check_shape(self.shape)
        for points in (self.template, self.mean_landmarks):
            if points.shape != (len(self.names), 2) or not has_usable_landmarks(points[None])[0]:
                raise InputError("a framing needs a finite x and y for each of its landmarks")
        if self.detector is not None and not set(self.names) <= set(self.detector.landmark_names):
            raise InputError("a framing's detector must mark its landmarks")

    def locate(self, dataset: Dataset, row: int, image: UInt8Array) -> tuple[Float64Array, bool]:
        """Return the (1, 3, 3) window-to-image transform of a row, and whether a face was missed.

        It aligns on the row's own landmarks, or else the detector's, or else `mean_landmarks`.
        """
        if dataset.landmarks is not None and set(self.names) <= set(dataset.landmark_names):
            landmarks = select_landmarks(
                dataset.landmarks[[row]], dataset.landmark_names, self.names
            )
            if has_usable_landmarks(landmarks)[0]:
                return landmark_transforms(self.template, landmarks), False
        if self.detector is not None and (face := _row_face(self.detector, dataset, row, image)):
            return self.align(face, self.detector), False
        box = _row_box(dataset, row, image)
        landmarks = (box[:2] + self.mean_landmarks * box[2:])[None]
        return landmark_transforms(self.template, landmarks), self.detector is not None

    def align(self, faces: Detections, detector: StoredModel) -> Float64Array:
        """Return the (n, 3, 3) transforms that align the window on the landmarks of `faces`."""
        landmarks = select_landmarks(faces.landmarks, detector.landmark_names, self.names)
        return landmark_transforms(self.template, landmarks)


@dataclass(frozen=True)
class FaceBoxFraming:
    """A window that is scaled and shifted until the box of the main face lies on `target_box`.

    Attributes
    ----------
    shape : (height, width)
        The window's size in pixels.
    detector : DetectorModel
        A copy is saved, so that an upgrade cannot change what a trained model sees.
    target_box : ndarray of shape (4,)
        x, y, width and height of a square, in the window's pixels.
    median_box : ndarray of shape (4,)
        The median face in training, as fractions of the row's box or image. The last resort.
    """

    shape: tuple[int, int]
    detector: StoredModel
    target_box: Float64Array = field(metadata={"stored_as": "square"})
    median_box: Float64Array = field(metadata={"stored_as": "usual"})

    def __post_init__(self) -> None:
        """Refuse a window or boxes of an impossible size, as a damaged file may hold."""
        _check_shape(self.shape)
        for box in (self.target_box, self.median_box):
            if box.shape != (4,) or not (np.isfinite(box).all() and box[2:].min() > 0):
                raise InputError("a framing needs boxes of a finite position and size")

    def locate(self, dataset: Dataset, row: int, image: UInt8Array) -> tuple[Float64Array, bool]:
        """Return the (1, 3, 3) window-to-image transform of a row, and whether a face was missed.

        Where the detector finds no face, `median_box` stands in for it.
        """
        if face := _row_face(self.detector, dataset, row, image):
            return face_box_transforms(face.boxes, self.target_box), False
        x, y, width, height = _row_box(dataset, row, image)
        box = self.median_box * (width, height, width, height) + (x, y, 0, 0)
        return face_box_transforms(box[None], self.target_box), True


Framing: TypeAlias = BoxFraming | LandmarkFraming | FaceBoxFraming


def read_windows(
    dataset: Dataset,
    framing: Framing,
    *,
    copies: int = 0,
    seed: int = 0,
    jobs: int | None = None,
    on_error: OnError = raise_error,
    progress: Progress = ignore_progress,
) -> tuple[Int64Array, UInt8Array]:
    """Read each row's image, and cut out a gray window by its box, landmarks or face (`framing`).

    Returns
    -------
    rows : ndarray of shape (n,)
        The rows whose images could be read. The errors of the others go to `on_error`.
    windows : ndarray of shape ((1 + copies) * n, height, width)
        Their windows, followed by `copies` sets of n randomly augmented ones. Those are not
        mirrored if a label names a side, such as "left".
    """
    faceless_rows = []
    labels = set(dataset.column(dataset.roles.label)) if copies and dataset.roles.label else ()
    ranges = AugmentationRanges(mirror=not depends_on_side(labels))

    def read_row(row: int) -> UInt8Array | Exception:
        """Return a row's window and its augmented copies, or the error of reading its image."""
        raise_if_cancelled()
        try:
            image = dataset.load_image(row)
        except (ValueError, OSError) as error:
            return error
        transforms, face_missed = framing.locate(dataset, row, image)
        if face_missed:
            faceless_rows.append(row)
        if copies:
            rng = np.random.default_rng([seed, row])
            jitter = sample_jitter_transforms(ranges, copies, framing.shape, rng)
            transforms = np.concatenate([transforms, transforms @ jitter])
        return np.rint(warp_windows(image, transforms, framing.shape)).astype(np.uint8)

    windows = np.empty((1 + copies, len(dataset), *framing.shape), np.uint8)
    all_rows, rows = range(len(dataset)), list[int]()
    batches = [all_rows[start : start + _ROWS_PER_TASK] for start in all_rows[::_ROWS_PER_TASK]]
    with open_threads(jobs) as threads:
        results = threads.imap(lambda batch: [read_row(row) for row in batch], batches)
        for row, result in enumerate(chain.from_iterable(results)):
            if isinstance(result, Exception):
                on_error(result)
            else:
                windows[:, len(rows)] = result
                rows.append(row)
            if row % _ROWS_PER_TASK == 0:
                progress("Reading images", row, len(dataset))
    if faceless_rows:
        warnings.warn(
            f"no face was found in {len(faceless_rows):,} of {len(dataset):,} images, such "
            f"as {dataset.place(min(faceless_rows))}; they are framed where faces usually were",
            stacklevel=2,
        )
    return np.array(rows, np.int64), windows[:, : len(rows)].reshape(-1, *framing.shape)


def learn_alignment(
    dataset: Dataset, shape: tuple[int, int], detector: StoredModel | None = None
) -> LandmarkFraming:
    """Learn how to align faces, so that their mean landmarks lie in the middle of the window.

    If the data has no landmarks, `detector` finds them. If the data has some, the detector is kept
    for rows that lack them, but only if it agrees with the data. `shape` is the window's (height,
    width).
    """
    if detector is not None and len(detector.landmark_names) < 2:
        detector = None
    if dataset.landmarks is not None and (usable := has_usable_landmarks(dataset.landmarks)).any():
        landmarks, names = dataset.landmarks[usable], dataset.landmark_names
        dataset = dataset.take(usable)
        sample = [(landmarks[row], box) for row, _, box in _sample_images(dataset)]
        if detector is not None and not _landmarks_agree(detector, dataset, landmarks):
            detector = None
    elif detector is not None:
        names = detector.landmark_names
        faces = _sample_faces(dataset, detector)
        sample = [(np.asarray(face.landmarks)[0], box) for face, box in faces]
        landmarks = np.array([points for points, _ in sample])
    else:
        raise InputError(
            f"`align` needs two or more landmarks, and neither {dataset.source} nor the detector "
            "has any: list the images in a CSV with columns such as eye1_x, eye1_y, eye2_x, "
            "eye2_y, or give a `detector` that marks them"
        )
    template = mean_shape(landmarks) * _LANDMARK_RADIUS * min(shape)
    template += np.multiply(_FACE_CENTER, shape[::-1])
    mean_landmarks = np.mean([(points - box[:2]) / box[2:] for points, box in sample], axis=0)
    return LandmarkFraming(shape, names, template, mean_landmarks, detector)


def learn_face_framing(
    dataset: Dataset, shape: tuple[int, int], detector: StoredModel
) -> FaceBoxFraming:
    """Learn how to crop, so that the face that `detector` finds fills a (height, width) window."""
    relative_boxes = [
        (face.boxes[0] - (x, y, 0, 0)) / (width, height, width, height)
        for face, (x, y, width, height) in _sample_faces(dataset, detector)
    ]
    side = _FACE_BOX_SIDE * min(shape)
    target_box = np.array([*np.multiply(_FACE_CENTER, shape[::-1]) - side / 2, side, side])
    return FaceBoxFraming(shape, detector, target_box, np.median(relative_boxes, axis=0))


def find_main_face(detector: StoredModel, image: UInt8Array, region: Float64Array) -> Detections:
    """Detect the largest, most central face whose center is in the box `region` (x, y, w, h).

    The result holds one face or none. A face may fill a tight crop, so an image without a
    detection is padded and scanned again.
    """
    face = _detect_main_face(detector, image, region)
    height, width = image.shape[:2]
    if face or not 0 < height * width <= _MAX_PIXELS_TO_PAD:
        return face
    padding = int(_PADDING * min(height, width))
    padded = np.pad(image, [(padding, padding)] * 2 + [(0, 0)] * (image.ndim - 2), "edge")
    shift = np.array([padding, padding, 0, 0])
    face = _detect_main_face(detector, padded, region + shift)
    landmarks = None if face.landmarks is None else face.landmarks - padding
    return replace(face, boxes=face.boxes - shift, landmarks=landmarks)


def select_landmarks(
    landmarks: Float64Array | None, names: Sequence[str], wanted: Sequence[str]
) -> Float64Array:
    """Reorder (n, len(names), 2) landmarks to (n, len(wanted), 2), by their names."""
    return np.asarray(landmarks)[:, [names.index(name) for name in wanted]]


def face_box_transforms(boxes: Float64Array, target_box: Float64Array) -> Float64Array:
    """Return the (n, 3, 3) transforms that map a window's `target_box` onto each box, made square.

    All boxes are x, y, width and height.
    """
    to_unit_square = np.linalg.inv(box_transforms(target_box[None], (1, 1)))
    return np.asarray(box_transforms(set_aspect_ratio(boxes, (1, 1)), (1, 1)) @ to_unit_square)


def _detect_main_face(detector: StoredModel, image: UInt8Array, region: Float64Array) -> Detections:
    """Detect the largest, most central face in the xywh box `region`, or none.

    A face below the detector's threshold counts only if there is none above.
    """
    from facefront.detection.search import Search

    faces = Search(detector, Limits(detector.threshold * _THRESHOLD_FACTOR)).find(image)
    offsets = (box_centers(faces.boxes) - box_centers(region[None])) / region[2:]
    inside = (np.abs(offsets) <= 0.5).all(axis=1)
    confident = inside & (faces.scores >= detector.threshold)
    candidates = np.flatnonzero(confident if confident.any() else inside)
    prominence = faces.boxes[:, 2] * (1 - np.linalg.norm(offsets, axis=1))
    return faces[candidates[np.argsort(-prominence[candidates], kind="stable")[:1]]]


def _row_face(detector: StoredModel, dataset: Dataset, row: int, gray: UInt8Array) -> Detections:
    """Detect the main face in a row's box or image, rereading it in color if the detector asks."""
    image = dataset.load_image(row, color=True) if detector.color else gray
    return find_main_face(detector, image, _row_box(dataset, row, gray))


def _row_box(dataset: Dataset, row: int, image: UInt8Array) -> Float64Array:
    """Return a row's box, or else that of its whole image, as x, y, width and height."""
    if dataset.boxes is not None and not np.isnan(dataset.boxes[row]).any():
        return np.asarray(dataset.boxes[row])
    return np.array([0.0, 0.0, image.shape[1], image.shape[0]])


def _landmarks_agree(detector: StoredModel, dataset: Dataset, landmarks: Float64Array) -> bool:
    """Return whether the detector finds the data's `landmarks` in most of a sample of its images.

    Equal names are not enough: "eye1" may be either eye, or a cat's.
    """
    if not set(dataset.landmark_names) <= set(detector.landmark_names):
        return False
    agreements = []
    for row, image, _ in _sample_images(dataset, _AGREEMENT_SAMPLE):
        error = np.inf
        if face := _row_face(detector, dataset, row, image):
            points = select_landmarks(
                face.landmarks, detector.landmark_names, dataset.landmark_names
            )
            error = np.linalg.norm(points[0] - landmarks[row], axis=1).mean()
        agreements.append(error < _MAX_LANDMARK_ERROR * landmark_radius(landmarks[[row]])[0])
    return 2 * sum(agreements) > len(agreements)


def _sample_images(
    dataset: Dataset, size: int = _AVERAGING_SAMPLE
) -> Iterator[tuple[int, UInt8Array, Float64Array]]:
    """Yield the index, gray image and xywh box of about `size` evenly spaced, readable rows."""
    rows = np.arange(0, len(dataset), max(1, len(dataset) // size))
    errors = list[Exception]()
    for index, image in dataset.take(rows).iter_images(errors.append):
        yield rows[index], image, _row_box(dataset, rows[index], image)
    if len(errors) == len(rows):
        raise errors[0]


def _sample_faces(dataset: Dataset, detector: StoredModel) -> list[tuple[Detections, Float64Array]]:
    """Detect the main face in a sample of the rows; return each with its row's xywh box."""
    faces = [
        (face, box)
        for row, image, box in _sample_images(dataset)
        if (face := _row_face(detector, dataset, row, image))
    ]
    if not faces:
        raise InputError(
            f"the detector found no face in a sample of the images of {dataset.source}: "
            "`align` and `crop_faces` need upright faces of 20 pixels or more"
        )
    return faces


def _check_shape(shape: tuple[int, int]) -> None:
    """Raise `InputError` if a window of (height, width) is empty or has too many pixels."""
    if min(shape) < 1:
        raise InputError(f"a window cannot have the shape {shape}")
    check_limit(shape[0] * shape[1], MAX_WINDOW_PIXELS, "pixels", "the window", "make it smaller")
