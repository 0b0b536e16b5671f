"""`crop`: a square picture of each object that a detector finds, and a CSV that lists them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.progress import Progress, ignore_progress
from facefront.detection.boxes import box_sizes
from facefront.detection.detections import Detections
from facefront.detection.detector import Detector
from facefront.detection.tracking import LONGEST_GAP, Tracks
from facefront.media.image_writer import ImageFile, encode_image, write_bytes
from facefront.video.manifest import open_manifest
from facefront.video.resumable import Task, work_through
from facefront.video.scanning import Shown, open_detector, pixels_for
from facefront.video.sources import (
    Inputs,
    PathLike,
    Source,
    check_destination,
    distinct,
    list_sources,
)
from facefront.vision.alignment import has_usable_landmarks, place_boxes, place_on_landmarks

SIZE, MARGIN = 224, 0.2
LIST = "crops.csv"

_LARGEST_SIZE = 4096
_MOST_SAMPLES = 8192  # along a side of a crop, before they are averaged
# Where an upright face has its landmarks, in the square around its box.
_FACE = {"eye1": (0.32, 0.4), "eye2": (0.68, 0.4), "nose": (0.5, 0.58)}
_FACE |= {"mouth1": (0.35, 0.75), "mouth2": (0.65, 0.75)}
# Not x, y, width and height, which `tune` would take for a box within the crop.
_ORIGIN = ("source", "frame", "source_left", "source_top", "source_width", "source_height")


class Cropped(NamedTuple):
    """What `crop` did.

    Attributes
    ----------
    files : list of Path
        The crops, those of an earlier run included.
    table : Path
        The CSV that lists them, which `tune` reads.
    """

    files: list[Path]
    table: Path


def crop(
    inputs: Inputs,
    out: PathLike,
    *,
    size: int = SIZE,
    margin: float = MARGIN,
    align: bool = False,
    model: Detector | PathLike = "default",
    confidence: float | None = None,
    rotations: bool = False,
    min_size: float | None = None,
    jobs: int | None = None,
    on_error: OnError = raise_error,
    progress: Progress = ignore_progress,
) -> Cropped:
    """Write each face of pictures, and each track's best frame in video, to the folder `out`.

    Crops are PNG files, named after their source and in its place below an input folder. They are
    listed in crops.csv, with the source's top folder as their label. A second call skips the files
    that are done.

    Parameters
    ----------
    inputs
        A picture, a video or a folder of them, or several of these.
    size
        A crop's width and height in pixels. What lies outside the picture is black.
    margin
        The share of a box's longer side that is added on each side.
    align
        Turn and scale each face so that its five landmarks lie in the same places.
    model
        A `Detector`, the name of one that ships, or a model file.
    confidence, rotations, min_size
        As for `Detector.detect`.
    jobs
        Threads; None means all cores.
    on_error
        Hears of each file that cannot be processed. If it returns, the other files are done.
    progress
        Hears how far the work has got, and of the time left.

    Examples
    --------
    >>> from PIL import Image
    >>> from facefront import crop, sample_photo
    >>> Image.fromarray(sample_photo()).save("crew.jpg")
    >>> result = crop("crew.jpg", "faces", size=96)
    >>> result.files[0].name, result.table.name
    ('crew-1.png', 'crops.csv')
    """
    settings = _Settings(size, margin, align, confidence, rotations, min_size)
    job, out = _Job(open_detector(model), settings), Path(out)
    found = list_sources(inputs, on_error, [out]).sources
    check_destination(out, [], found, "out")
    if any((out / source.name).resolve() == source.path.resolve() for source in found):
        raise InputError("a rerun would crop the crops: name an `out` apart from the inputs")
    names = distinct([source.name.with_suffix(".png") for source in found])
    sources = [Source(source.path, name) for source, name in zip(found, names, strict=True)]
    model_digest = job.detector.fingerprint
    with open_manifest(out, out, lambda _: (settings, model_digest)) as ledger:
        outcome = work_through(
            sources, job.do, ledger, jobs, on_error, partial(progress, "Cropping")
        )
        rows = [
            [name, _label(source), str(source.path), *cells]
            for source in outcome.finished
            for name, *cells in ledger.rows(source)
        ]
        if not ledger.write_table(out / LIST, job.columns, rows):
            raise InputError(f"{out / LIST} has been edited, so it is kept: move it for a new one")
    return Cropped([out / str(row[0]) for row in rows], out / LIST)


@dataclass(frozen=True)
class _Settings:
    size: int
    margin: float
    align: bool
    confidence: float | None
    rotations: bool
    min_size: float | None

    def __post_init__(self) -> None:
        if not 1 <= self.size <= _LARGEST_SIZE:
            raise InputError(f"`size` is from 1 to {_LARGEST_SIZE:,} pixels, not {self.size}")
        if not 0 <= self.margin <= 2:
            raise InputError(f"`margin` is a share of a box, from 0 to 2, not {self.margin}")


class _Crop(NamedTuple):
    image: Image.Image
    cells: list[object]  # of its row, from the frame on
    merit: float = 0
    last_seen: int = 0


@dataclass(frozen=True)
class _Job:
    detector: Detector
    settings: _Settings

    def __post_init__(self) -> None:
        if self.settings.align and set(self.detector.landmark_names) != set(_FACE):
            raise InputError("`align` needs a `model` that gives the five landmarks of a face")

    @property
    def columns(self) -> list[str]:
        points = [f"{name}_{axis}" for name in self.detector.landmark_names for axis in "xy"]
        kind = ["object"] if len(self.detector.class_names) > 1 else []
        return ["file", "label", *_ORIGIN, "confidence", *kind, *points]

    def do(self, task: Task) -> None:
        profile, is_single = None, False
        if task.source.is_video:
            crops = self._best_of_tracks(task.frames(), task.threads)
        else:
            file = ImageFile(task.source.path)
            if file.pages[0].image.mode.startswith("RGB"):
                profile = file.pages[0].options.get("icc_profile")
            is_single = len(file.pages) == 1
            cut = self._each if file.rate is None else self._best_of_tracks
            crops = cut(file.pages, task.threads)
        for number, (image, (frame, *cells), *_) in enumerate(crops, 1):
            name = task.source.name.with_stem(f"{task.source.name.stem}-{number}")
            content = encode_image(image, "PNG", compress_level=3, icc_profile=profile)
            write_bytes(task.entry.draft(name), content)
            task.entry.add_row(name.as_posix(), None if is_single else frame, *cells)

    def _each(self, pages: Iterable[Shown], threads: int) -> Iterator[_Crop]:
        for page in pages:
            found, image = self._find(page, threads), Image.fromarray(page.rgb)
            for index in range(len(found.boxes)):
                yield self._cut(page, image, found.select(slice(index, index + 1)))

    def _best_of_tracks(self, frames: Iterable[Shown], threads: int) -> Iterator[_Crop]:
        """For each track as it ends, the frame in which it is largest, surest and most whole."""
        tracks, best = Tracks(), dict[int, _Crop]()
        for frame in frames:
            found, image = self._find(frame, threads), None
            starts, ends = found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]
            inside = np.minimum(ends, frame.stretch * frame.shape[::-1]) - np.maximum(starts, 0)
            merits = found.scores * inside.prod(axis=1) / box_sizes(found.boxes)
            for index, track in enumerate(tracks.number(found.boxes, found.classes).tolist()):
                if track not in best or merits[index] > best[track].merit:
                    image = image or Image.fromarray(frame.rgb)
                    one = self._cut(frame, image, found.select(slice(index, index + 1)))
                    best[track] = one._replace(merit=merits[index])
                best[track] = best[track]._replace(last_seen=frame.number)
            ended = [k for k, one in best.items() if frame.number - one.last_seen > LONGEST_GAP]
            yield from map(best.pop, ended)
        yield from best.values()

    def _find(self, shown: Shown, threads: int) -> Detections:
        return self.detector.detect(
            pixels_for(self.detector, shown),
            confidence=self.settings.confidence,
            min_size=self.settings.min_size,
            rotations=self.settings.rotations,
            clip=False,
            jobs=threads,
        )

    def _cut(self, shown: Shown, image: Image.Image, one: Detections) -> _Crop:
        placement = self._placement(one)
        box = (one.boxes[0] / np.tile(shown.stretch, 2)).round(1).tolist()
        cells: list[object] = [shown.number, *box, round(float(one.confidences[0]), 3)]
        if len(names := self.detector.class_names) > 1:
            cells.append(names[one.classes[0]])
        if one.landmarks is not None:
            points = np.linalg.solve(placement[:2, :2], (one.landmarks[0] - placement[:2, 2]).T).T
            cells += points.round(1).ravel().tolist()
        return _Crop(_resampled(image, placement, self.settings.size), cells)

    def _placement(self, one: Detections) -> Float64Array:
        """The matrix that takes a crop's pixels to the picture's."""
        size, margin = self.settings.size, self.settings.margin
        if (
            self.settings.align
            and one.landmarks is not None
            and has_usable_landmarks(one.landmarks)[0]
        ):
            template = np.array([_FACE[name] for name in self.detector.landmark_names])
            template = (template + margin) / (1 + 2 * margin) * size
            return np.asarray(place_on_landmarks(template, one.landmarks)[0])
        side = one.boxes[0, 2:].max() * (1 + 2 * margin)
        corner = one.boxes[0, :2] + (one.boxes[0, 2:] - side) / 2
        return np.asarray(place_boxes(np.array([[*corner, side, side]]), (size, size))[0])


def _resampled(image: Image.Image, placement: Float64Array, size: int) -> Image.Image:
    """Sampled at least as finely as the picture and then averaged, so that it does not alias."""
    factor = min(math.ceil(math.hypot(*placement[:2, 0])), _MOST_SAMPLES // size)
    matrix = (placement[:2] / (factor, factor, 1)).ravel().tolist()
    sides = (size * factor, size * factor)
    return image.transform(sides, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC).reduce(
        factor
    )


def _label(source: Source) -> str:
    return source.name.parts[0] if len(source.name.parts) > 1 else ""
