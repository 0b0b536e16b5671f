"""`detect`: from files of pictures and video to the objects in each, and to drawings."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from facefront.base.arrays import UInt8Array
from facefront.base.atomic import write_text
from facefront.base.errors import InputError, OnError, raise_error
from facefront.compute.threads import effective_n_jobs, open_threads
from facefront.detection.boxes import clip_boxes
from facefront.detection.detections import Detections
from facefront.detection.detector import Detector
from facefront.detection.tracker import FULL_SCAN_EVERY
from facefront.media.drawing import FORMATS, draw_boxes, numbered_key, write_image
from facefront.media.images import read_gray, read_rgb
from facefront.video.scanning import in_stored_pixels, open_detector, pixels_for
from facefront.video.sightings import Sighting, Sightings
from facefront.video.sources import (
    Inputs,
    PathLike,
    Source,
    check_destination,
    distinct,
    list_sources,
)

if TYPE_CHECKING:
    from facefront.classify.classifier import Classifier
    from facefront.media.video import Frame
    from facefront.video.labelling import Labeller

# A classifier labels many windows far faster together than one by one.
_PICTURES_A_BATCH, _FRAMES_A_BATCH = 64, 12
_DRAWN_AS_THEY_ARE = frozenset({*FORMATS, ".mp4", ".mov", ".mkv"})
_KEY = "key.txt"


def detect(
    inputs: Inputs,
    *,
    model: Detector | PathLike = "default",
    confidence: float | None = None,
    threshold: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    rotations: bool = False,
    landmarks: bool = False,
    classify: "Classifier | PathLike | None" = None,
    draw: PathLike | None = None,
    full_scan_every: int = FULL_SCAN_EVERY,
    positive: str | None = None,
    jobs: int | None = None,
    on_error: OnError = raise_error,
) -> Sightings:
    """Find the objects in files of pictures and video, which are read as the result is used.

    Iterate over the result for each picture's and frame's `path`, `frame`, `shape`, `detections`,
    `tracks` and `labels`; or call its ``write(format, out)`` for "csv", "jsonl", "coco" or "yolo".

    Parameters
    ----------
    inputs
        A picture, a video or a folder of them, or several of these.
    model
        A `Detector`, the name of one that ships, a model file or a run folder.
    confidence, threshold, min_size, max_size, rotations
        As for `Detector.detect`.
    landmarks
        Write and draw the model's landmarks too.
    classify
        A `Classifier` of pictures, or its file, to label each object with.
    draw
        A folder in which to write each picture and video with its boxes.
    full_scan_every
        As for `Detector.tracker`.
    positive
        The class to find, if `model` is a network from `evolve`.
    jobs
        Threads; None means all cores.
    on_error
        Hears of each file that cannot be read. If it returns, the other files are done.

    Examples
    --------
    >>> from PIL import Image
    >>> from facefront import detect, sample_photo
    >>> Image.fromarray(sample_photo()).save("crew.jpg")
    >>> [(one.path.name, bool(one.detections)) for one in detect("crew.jpg")]
    [('crew.jpg', True)]
    >>> detect("crew.jpg").write("coco", "labels.json")
    """
    detector = open_detector(model, positive)
    if landmarks and not detector.landmark_names:
        raise InputError("this `model` gives no landmarks: leave `landmarks` out")
    limits = {"confidence": confidence, "threshold": threshold, "rotations": rotations}
    options: dict[str, Any] = limits | {"min_size": min_size, "max_size": max_size}
    # This refuses bad options at once. With 1 it imports nothing that only video needs.
    detector.tracker(**options, full_scan_every=min(full_scan_every, 1))
    labeller = None if classify is None else _labeller(classify, detector, jobs)
    sources = list_sources(inputs, on_error).sources
    drawing = None
    if draw is not None:
        names = [*detector.class_names] * (len(detector.class_names) > 1)
        names += labeller.names if labeller else []
        drawing = _Drawing.plan(Path(draw), sources, detector.class_names, names, landmarks)
    job = _Job(detector, options, full_scan_every, labeller, drawing, jobs, on_error)
    points = detector.landmark_names if landmarks else ()
    return Sightings(job.run(sources), sources, detector.class_names, points, bool(labeller))


@dataclass(frozen=True)
class _Drawing:
    """Where each file is drawn, and how."""

    paths: Mapping[Path, Path]
    class_names: Sequence[str]
    key: Mapping[str, str]
    with_landmarks: bool

    @staticmethod
    def plan(
        folder: Path,
        sources: Sequence[Source],
        class_names: Sequence[str],
        captions: Sequence[str],
        with_landmarks: bool,
    ) -> "_Drawing":
        """Also writes the key to those `captions` that are drawn as numbers."""
        names = distinct([_drawn_name(source) for source in sources])
        check_destination(folder, names, sources, "draw")
        if key := numbered_key(captions):
            write_text(folder / _KEY, "".join(f"{key[name]} {name}\n" for name in key))
            warnings.warn(f"some names are drawn as numbers: see {folder / _KEY}", stacklevel=3)
        paths = {one.path: folder / name for one, name in zip(sources, names, strict=True)}
        return _Drawing(paths, class_names, key, with_landmarks)

    def on(self, rgb: UInt8Array, sighting: Sighting) -> UInt8Array:
        found = sighting.detections
        words = [[f"{score:.1f}" for score in found.scores]]
        if sighting.tracks is not None:
            words = [[f"#{track}" for track in sighting.tracks]]
        if len(self.class_names) > 1:
            words.append([self.class_names[index] for index in found.classes])
        if sighting.labels is not None:
            words.append(list(map(str, sighting.labels)))
        captions = [" ".join(self.key.get(w, w) for w in one) for one in zip(*words, strict=True)]
        points = found.landmarks if self.with_landmarks else None
        return draw_boxes(rgb, found.boxes, captions, found.classes, points)


class _Unlabelled(NamedTuple):
    sighting: Sighting
    windows: UInt8Array | None  # for the classifier


@dataclass(frozen=True)
class _Job:
    detector: Detector
    options: Mapping[str, Any]
    full_scan_every: int
    labeller: "Labeller | None"
    drawing: _Drawing | None
    jobs: int | None
    on_error: OnError

    def run(self, sources: Sequence[Source]) -> Iterator[Sighting]:
        for is_video, alike in groupby(sources, lambda source: source.is_video):
            paths = [source.path for source in alike]
            if is_video:
                for path in paths:
                    yield from self._video(path)
            else:
                yield from self._pictures(paths)

    def _pictures(self, paths: list[Path]) -> Iterator[Sighting]:
        # A thread for each picture shares the decoding out too; a few pictures are split instead.
        are_many = len(paths) >= effective_n_jobs(self.jobs)
        look = partial(self._look_at, threads=1 if are_many else self.jobs)
        with open_threads(self.jobs if are_many else 1) as group:
            waiting = iter(paths)
            while batch := list(islice(waiting, max(_PICTURES_A_BATCH, 8 * group.size))):
                seen = []
                for result in group.imap(look, batch):
                    if isinstance(result, Exception):
                        self.on_error(result)
                    else:
                        seen.append(result)
                yield from group.imap(self._drawn, self._labelled(seen))

    def _look_at(self, path: Path, threads: int | None) -> _Unlabelled | Exception:
        try:
            picture = read_rgb(path) if self.detector.colour else read_gray(path)
        except (InputError, OSError) as error:
            return error
        try:
            found = self.detector.detect(picture, **self.options, clip=False, jobs=threads)
        except InputError as error:
            return InputError(f"{path}: {error}")
        shape = (picture.shape[0], picture.shape[1])
        return _Unlabelled(Sighting(path, shape, _clipped(found, shape)), self._cut(picture, found))

    def _drawn(self, sighting: Sighting) -> Sighting:
        if self.drawing is not None:
            rgb = self.drawing.on(read_rgb(sighting.path), sighting)
            write_image(self.drawing.paths[sighting.path], rgb)
        return sighting

    def _video(self, path: Path) -> Iterator[Sighting]:
        from facefront.media.video_writer import open_video_writer  # PyAV is slow to import.

        followed, writer = self._follow(path), None
        with ExitStack() as stack:
            while batch := list(islice(followed, _FRAMES_A_BATCH if self.labeller else 1)):
                frames, seen = zip(*batch, strict=True)
                for frame, sighting in zip(frames, self._labelled(seen), strict=True):
                    if self.drawing is not None:
                        writer = writer or stack.enter_context(
                            open_video_writer(
                                self.drawing.paths[path], path, threads=effective_n_jobs(self.jobs)
                            )
                        )
                        writer.add_rgb(frame, self.drawing.on(frame.upright("rgb24"), sighting))
                    yield sighting

    def _follow(self, path: Path) -> Iterator[tuple["Frame", _Unlabelled]]:
        from facefront.media.video import read_frames

        options = {**self.options, "full_scan_every": self.full_scan_every, "jobs": self.jobs}
        tracker, faults = self.detector.tracker(**options, clip=False), list[Exception]()
        try:
            for frame in read_frames(path, faults.append):
                tracked = tracker.update(picture := pixels_for(self.detector, frame))
                found = _clipped(in_stored_pixels(tracked.detections, frame), frame.shape)
                sighting = Sighting(path, frame.shape, found, frame.number, tracked.tracks)
                yield frame, _Unlabelled(sighting, self._cut(picture, tracked.detections))
        except (InputError, OSError) as error:  # the frames before it still count
            faults.append(error)
        for fault in faults:
            self.on_error(fault)

    def _cut(self, picture: UInt8Array, found: Detections) -> UInt8Array | None:
        return None if self.labeller is None else self.labeller.cut(picture, found)

    def _labelled(self, seen: Sequence[_Unlabelled]) -> list[Sighting]:
        windows = [one.windows for one in seen if one.windows is not None]
        if self.labeller is None or not windows:
            return [one.sighting for one in seen]
        labels = iter(self.labeller.labels(np.concatenate(windows)))
        pairs = zip(seen, windows, strict=True)
        return [replace(one.sighting, labels=list(islice(labels, len(own)))) for one, own in pairs]


def _labeller(
    classify: "Classifier | PathLike", detector: Detector, jobs: int | None
) -> "Labeller":
    from facefront.classify.predict import load_classifier
    from facefront.video.labelling import Labeller  # Classifiers are slow to import.

    return Labeller(load_classifier(classify, jobs), detector)


def _clipped(found: Detections, shape: tuple[int, int]) -> Detections:
    return found.with_boxes(clip_boxes(found.boxes, shape))


def _drawn_name(source: Source) -> Path:
    if source.name.suffix.lower() in _DRAWN_AS_THEY_ARE:
        return source.name
    return source.name.with_suffix(".mp4" if source.is_video else ".png")
