"""Which part of each picture a classifier looks at, and reading those windows from data."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array, UInt8Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.limits import check_limit
from facefront.base.progress import Progress, ignore_progress
from facefront.classify.main_face import Face, MainFace, marks, pick, place_around
from facefront.compute.pool import open_pool
from facefront.compute.threads import raise_if_cancelled
from facefront.data.dataset import Dataset
from facefront.detection.registry import StoredModel
from facefront.vision.alignment import (
    has_usable_landmarks,
    landmark_radius,
    mean_shape,
    place_boxes,
    place_on_landmarks,
)
from facefront.vision.augmentation import Jitter, sample_jitter_transforms
from facefront.vision.warping import cut_windows

MAX_WINDOW_PIXELS = 512 * 512

# Where the landmarks lie in an aligned window: a face then fills it from forehead to chin.
_LANDMARK_RADIUS = 0.21  # of the shorter side
_LANDMARK_CENTRE = (0.5, 0.55)  # of the width and the height
_FACE_SIDE = 0.84  # of the shorter side: the box that the detector draws around such landmarks
_PICTURES_FOR_AN_AVERAGE = 200
_PICTURES_FOR_A_CHECK = 20
_MOST_LANDMARK_ERROR = 0.5  # of their radius; two eyes that are swapped give 0.8 or more
_ROWS_A_TASK = 64


@dataclass(frozen=True)
class AsGiven:
    """The row's box, or else its whole picture, resized to `shape` (height, width)."""

    shape: tuple[int, int]

    def __post_init__(self) -> None:
        _check_shape(self.shape)

    def check(self, dataset: Dataset) -> None:
        """Refuse data that lacks what this framing needs."""
        if not dataset.has_pictures:
            raise InputError(f"{dataset.source} is a table of numbers, and pictures are needed")

    def place(self, dataset: Dataset, row: int, picture: UInt8Array) -> Float64Array:
        """Where the window lies in a row's picture, as a (1, 3, 3) placement."""
        return place_boxes(_region(dataset, row, picture)[None], self.shape)


@dataclass(frozen=True)
class OnLandmarks:
    """A window that is turned, scaled and shifted until the landmarks lie on `template`.

    They are a row's own or, if it has none, those that the stored `detector` marks.
    """

    shape: tuple[int, int]
    names: tuple[str, ...]
    template: Float64Array  # (landmarks, 2), in the window's pixels
    usual: Float64Array  # as fractions of the picture; they stand in where no landmarks are known
    detector: StoredModel | None = None

    def __post_init__(self) -> None:
        _check_shape(self.shape)
        for points in (self.template, self.usual):
            if points.shape != (len(self.names), 2) or not has_usable_landmarks(points[None])[0]:
                raise InputError("a framing needs a finite x and y for each of its landmarks")
        if self.detector is not None and not marks(self.detector, self.names):
            raise InputError("a framing's detector must mark its landmarks")

    def check(self, dataset: Dataset) -> None:
        AsGiven(self.shape).check(dataset)
        missing = [name for name in self.names if name not in dataset.landmark_names]
        if missing and self.detector is None:
            raise InputError(
                f"the model aligns pictures on landmarks, and {dataset.source} lacks the columns "
                f"{missing[0]}_x and {missing[0]}_y: add them, empty if the pictures are cropped "
                "as in training"
            )

    def place(self, dataset: Dataset, row: int, picture: UInt8Array) -> Float64Array | None:
        """None if the detector finds no face."""
        if dataset.landmarks is not None and set(self.names) <= set(dataset.landmark_names):
            own = pick(dataset.landmarks[row], dataset.landmark_names, self.names)[None]
            if has_usable_landmarks(own)[0]:
                return place_on_landmarks(self.template, own)
        if self.detector is None:
            return self.guess(dataset, row, picture)
        face = _find_face(self._face_finder, dataset, row, picture)
        return face and self.place_on(face.landmarks[None], self.detector.landmark_names)

    def place_on(self, landmarks: Float64Array, names: tuple[str, ...]) -> Float64Array:
        """The placements for a detector's (faces, names, 2) landmarks."""
        return place_on_landmarks(self.template, pick(landmarks, names, self.names))

    def guess(self, dataset: Dataset, row: int, picture: UInt8Array) -> Float64Array:
        region = _region(dataset, row, picture)
        return place_on_landmarks(self.template, (region[:2] + self.usual * region[2:])[None])

    @cached_property
    def _face_finder(self) -> MainFace:
        assert self.detector is not None
        return MainFace(self.detector)


@dataclass(frozen=True)
class OnFaces:
    """A window that is scaled and shifted until the box of the main face lies on `square`.

    It keeps its detector, so that a newer one cannot move what a trained model sees.
    """

    shape: tuple[int, int]
    detector: StoredModel
    square: Float64Array  # x, y, width and height, in the window's pixels
    usual: Float64Array  # as fractions of the picture; it stands in where no face is found

    def __post_init__(self) -> None:
        _check_shape(self.shape)
        for box in (self.square, self.usual):
            if box.shape != (4,) or not (np.isfinite(box).all() and box[2:].min() > 0):
                raise InputError("a framing needs boxes of a finite place and size")

    def check(self, dataset: Dataset) -> None:
        AsGiven(self.shape).check(dataset)

    def place(self, dataset: Dataset, row: int, picture: UInt8Array) -> Float64Array | None:
        """None if the picture, or the row's box in it, shows no face."""
        face = _find_face(self._face_finder, dataset, row, picture)
        return face and place_around(face.box[None], self.square)

    def guess(self, dataset: Dataset, row: int, picture: UInt8Array) -> Float64Array:
        x, y, width, height = _region(dataset, row, picture)
        face = self.usual * (width, height, width, height) + (x, y, 0, 0)
        return place_around(face[None], self.square)

    @cached_property
    def _face_finder(self) -> MainFace:
        return MainFace(self.detector)


Framing: TypeAlias = AsGiven | OnLandmarks | OnFaces


def learn_alignment(
    dataset: Dataset, shape: tuple[int, int], detector: StoredModel | None = None
) -> OnLandmarks:
    """The framing that puts the landmarks' mean shape in the middle of the window.

    Where the data has no landmarks, the `detector` marks them. Where it has, the detector is kept
    for rows that lack them, but only if it puts them in the same places.
    """
    if detector is None or len(detector.landmark_names) < 2:
        detector = None
    if dataset.landmarks is not None and (known := has_usable_landmarks(dataset.landmarks)).any():
        landmarks, names = dataset.landmarks[known], dataset.landmark_names
        usable_rows = dataset.take(known)
        marked = [(landmarks[row], region) for row, _, region in _sample(usable_rows)]
        if detector is not None and not _marks_alike(detector, usable_rows):
            detector = None
    elif detector is not None:
        marked = [(face.landmarks, region) for face, region in _sample_faces(dataset, detector)]
        landmarks, names = np.array([points for points, _ in marked]), detector.landmark_names
    else:
        raise InputError(
            f"`align` needs two or more landmarks, and neither {dataset.source} nor the detector "
            "has any: list the pictures in a CSV with columns such as eye1_x, eye1_y, eye2_x, "
            "eye2_y, or give a `detector` that marks them"
        )
    template = mean_shape(landmarks) * _LANDMARK_RADIUS * min(shape)
    template += np.multiply(_LANDMARK_CENTRE, shape[::-1])
    usual = np.mean([(points - region[:2]) / region[2:] for points, region in marked], axis=0)
    return OnLandmarks(shape, names, template, usual, detector)


def learn_face_framing(dataset: Dataset, shape: tuple[int, int], detector: StoredModel) -> OnFaces:
    """The framing in which a face fills the window, as it does when aligned on landmarks."""
    fractions = [
        face.moved(-x, -y).box / (width, height, width, height)
        for face, (x, y, width, height) in _sample_faces(dataset, detector)
    ]
    side = _FACE_SIDE * min(shape)
    square = np.array([*np.multiply(_LANDMARK_CENTRE, shape[::-1]) - side / 2, side, side])
    return OnFaces(shape, detector, square, np.median(fractions, axis=0))


def _marks_alike(detector: StoredModel, dataset: Dataset) -> bool:
    """Whether the detector's landmarks are the data's: "eye1" may be either eye, or a cat's."""
    names = dataset.landmark_names
    if dataset.landmarks is None or not marks(detector, names):
        return False
    main_face, agree = MainFace(detector), []
    for row, picture, _ in _sample(dataset, _PICTURES_FOR_A_CHECK):
        own, face = dataset.landmarks[row], _find_face(main_face, dataset, row, picture)
        found = np.inf if face is None else pick(face.landmarks, detector.landmark_names, names)
        error = np.linalg.norm(found - own, axis=1).mean()
        agree.append(error < _MOST_LANDMARK_ERROR * landmark_radius(own[None])[0])
    return 2 * sum(agree) > len(agree)


def _sample(
    dataset: Dataset, size: int = _PICTURES_FOR_AN_AVERAGE
) -> Iterator[tuple[int, UInt8Array, Float64Array]]:
    """Some readable rows from all over the data, each with its picture and its region."""
    rows = np.arange(0, len(dataset), max(1, len(dataset) // size))
    unreadable = list[Exception]()
    for index, picture in dataset.take(rows).pictures(unreadable.append):
        yield rows[index], picture, _region(dataset, rows[index], picture)
    if len(unreadable) == len(rows):
        raise unreadable[0]


def _sample_faces(dataset: Dataset, detector: StoredModel) -> list[tuple[Face, Float64Array]]:
    """The main faces of some rows, each with its row's region."""
    main_face = MainFace(detector)
    faces = [
        (face, region)
        for row, picture, region in _sample(dataset)
        if (face := _find_face(main_face, dataset, row, picture))
    ]
    if not faces:
        raise InputError(
            f"the detector found no face in a sample of the pictures of {dataset.source}: "
            "`align` and `crop_faces` need upright faces of 20 pixels or more"
        )
    return faces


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
    """The rows whose pictures can be read, and (windows, height, width) for them.

    The rows' own windows come first. Their moved `copies` follow, a whole set of rows at a time.
    """
    framing.check(dataset)
    reading = _Reading(dataset, framing, copies, seed)
    windows = np.empty((1 + copies, len(dataset), *framing.shape), np.uint8)
    rows: list[int] = []
    for row, result in enumerate(_read_in_parallel(reading, jobs)):
        if isinstance(result, Exception):
            on_error(result)
        else:
            windows[:, len(rows)] = result
            rows.append(row)
        if row % _ROWS_A_TASK == 0:
            progress("Reading pictures", row, len(dataset))
    if reading.faceless:
        warnings.warn(
            f"no face was found in {len(reading.faceless):,} of {len(dataset):,} pictures, such "
            f"as {dataset.place(min(reading.faceless))}; they are framed where faces usually were",
            stacklevel=2,
        )
    return np.array(rows, np.int64), windows[:, : len(rows)].reshape(-1, *framing.shape)


@dataclass(frozen=True)
class _Reading:
    dataset: Dataset
    framing: Framing
    copies: int
    seed: int
    faceless: list[int] = field(default_factory=list)

    def read(self, rows: range) -> list[UInt8Array | Exception]:
        return [self._windows(row) for row in rows]

    def _windows(self, row: int) -> UInt8Array | Exception:
        raise_if_cancelled()
        try:
            picture = self.dataset.picture(row)
        except (ValueError, OSError) as error:
            return error
        shape = self.framing.shape
        placements = self.framing.place(self.dataset, row, picture)
        if placements is None:
            assert not isinstance(self.framing, AsGiven)
            self.faceless.append(row)
            placements = self.framing.guess(self.dataset, row, picture)
        if self.copies:
            generator = np.random.default_rng([self.seed, row])
            moves = sample_jitter_transforms(Jitter(), self.copies, shape, generator)
            placements = np.concatenate([placements, placements @ moves])
        return np.rint(cut_windows(picture, placements, shape)).astype(np.uint8)


def _read_in_parallel(reading: _Reading, jobs: int | None) -> Iterator[UInt8Array | Exception]:
    rows = range(len(reading.dataset))
    batches = [rows[start : start + _ROWS_A_TASK] for start in rows[::_ROWS_A_TASK]]
    with open_pool(reading, jobs=jobs) as pool:
        for results in pool.imap(_Reading.read, batches):
            yield from results


def _find_face(main_face: MainFace, dataset: Dataset, row: int, picture: UInt8Array) -> Face | None:
    pixels = dataset.picture(row, colour=True) if main_face.detector.colour else picture
    return main_face.find(pixels, _region(dataset, row, picture))


def _region(dataset: Dataset, row: int, picture: UInt8Array) -> Float64Array:
    """A row's box, or the whole of its picture, as x, y, width and height."""
    if dataset.boxes is not None and not np.isnan(dataset.boxes[row]).any():
        return np.asarray(dataset.boxes[row])
    return np.array([0.0, 0.0, picture.shape[1], picture.shape[0]])


def _check_shape(shape: tuple[int, int]) -> None:
    if min(shape) < 1:
        raise InputError(f"a window cannot have the shape {shape}")
    check_limit(shape[0] * shape[1], MAX_WINDOW_PIXELS, "pixels", "the window", "make it smaller")
