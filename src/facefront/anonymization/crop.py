"""`crop`: writing a square image of each detected object, and a CSV that lists them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from facefront.anonymization.options import CropOptions
from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.base.options import takes_options
from facefront.detection.boxes import box_sizes, clip_boxes
from facefront.detection.detections import Detections
from facefront.detection.search import Search, resolve_limits
from facefront.detection.tracker import TrackMatcher
from facefront.media.image_writer import encode_image, write_bytes
from facefront.video.manifest import Manifest, ManifestEntry
from facefront.video.reader import AnyFrame, ScannedFrame, open_detector, read_clip, scan_clip
from facefront.video.runner import FileTask, update_outputs
from facefront.video.sources import Source, check_destination, list_sources, make_unique
from facefront.vision.windows import box_transforms, has_usable_landmarks, landmark_transforms

TABLE_FILE = "crops.csv"

_MAX_SAMPLES = 8192  # along a side of a crop, before they are averaged
# Where an upright face has its landmarks, in the square around its box.
_FACE_TEMPLATE = {"eye1": (0.32, 0.4), "eye2": (0.68, 0.4), "nose": (0.5, 0.58)}
_FACE_TEMPLATE |= {"mouth1": (0.35, 0.75), "mouth2": (0.65, 0.75)}
# Not x, y, width and height, which `tune` would take for a box within the crop.
_SOURCE_COLUMNS = ("source", "frame", "source_left", "source_top", "source_width", "source_height")


@dataclass(frozen=True)
class CropResult:
    """What `crop` did. Its docstring describes the fields."""

    files: list[Path]
    table: Path


@takes_options(CropOptions)
def crop(options: CropOptions) -> CropResult:
    """Write each face of images, and each track's best frame in video, to the folder `out`.

    Crops are PNG files, named after their source and in its place below an input folder. What
    lies outside the source is black. They are listed in crops.csv, with the source's top folder
    as their label. A second call skips the files that are done.

    Returns
    -------
    files : list of Path
        The crops, those of an earlier run included.
    table : Path
        The CSV that lists them, which `tune` reads.

    Examples
    --------
    >>> from PIL import Image
    >>> from facefront import crop, sample_photo
    >>> Image.fromarray(sample_photo()).save("crew.jpg")
    >>> result = crop("crew.jpg", "faces", size=96)
    >>> result.files[0].name, result.table.name
    ('crew-1.png', 'crops.csv')
    """
    detector, out = open_detector(options.model), Path(options.out)
    if options.align and set(detector.landmark_names) != set(_FACE_TEMPLATE):
        raise InputError("`align` needs a `model` that gives the five landmarks of a face")
    limits = resolve_limits(
        detector.model, confidence=options.confidence, min_size=options.min_size
    )
    cropper = _Cropper(Search(detector.model, limits, options.rotations), options)
    sources, _ = list_sources(options.inputs, options.on_error, [out])
    check_destination(out, [], sources, "out")
    if any((out / source.name).resolve() == source.path.resolve() for source in sources):
        raise InputError("a rerun would crop the crops: name an `out` apart from the inputs")
    names = make_unique([source.name.with_suffix(".png") for source in sources])
    sources = [Source(source.path, name) for source, name in zip(sources, names, strict=True)]
    fingerprint, table = detector.fingerprint, out / TABLE_FILE
    manifest = Manifest(out, out, options, lambda _: fingerprint)
    with manifest.lock():
        finished, _ = update_outputs(cropper.write_crops, sources, manifest, options, "Cropping")
        rows = [
            [name, "".join(source.name.parent.parts[:1]), str(source.path), *cells]
            for source in finished
            for name, *cells in manifest.rows(source)
        ]
        if not manifest.write_table(table, cropper.columns, rows):
            raise InputError(f"{table} has been edited, so it is kept: move it for a new one")
    return CropResult([out / str(row[0]) for row in rows], table)


class _Crop(NamedTuple):
    """One object's image, with its row of the CSV."""

    image: Image.Image
    frame: int
    cells: list[object]  # from the box on


@dataclass(frozen=True)
class _Cropper:
    """Crops the objects of one file at a time. Threads may share it."""

    search: Search
    options: CropOptions

    @property
    def columns(self) -> list[str]:
        """The header of the CSV."""
        model = self.search.model
        landmarks = [f"{name}_{axis}" for name in model.landmark_names for axis in "xy"]
        class_column = ["object"] if len(model.class_names) > 1 else []
        return ["file", "label", *_SOURCE_COLUMNS, "confidence", *class_column, *landmarks]

    def write_crops(self, task: FileTask, entry: ManifestEntry) -> None:
        """Write the crops of the task's source as drafts of `entry`, and store their rows there."""
        clip, profile = read_clip(task), None
        if clip.image_file and (page := clip.image_file.pages[0]).image.mode.startswith("RGB"):
            profile = page.save_options.get("icc_profile")
        crops = self._crop_tracks(scan_clip(clip, self.search, task.threads))
        for number, (image, frame, cells) in enumerate(crops, 1):
            name = task.source.name.with_stem(f"{task.source.name.stem}-{number}")
            content = encode_image(image, "PNG", compress_level=3, icc_profile=profile)
            write_bytes(entry.draft(name), content)
            entry.add_row(name.as_posix(), None if clip.is_single else frame, *cells)

    def _crop_tracks(self, frames: Iterable[ScannedFrame]) -> Iterator[_Crop]:
        """Yield one crop for each track, from its best frame.

        Frames are ranked by score, size and the share inside the frame. Each object of a still
        image is a track of its own.
        """
        matcher, best, qualities = TrackMatcher(), dict[int, _Crop](), dict[int, float]()
        for frame, pixels, detections, is_cut in frames:
            track_ids = matcher.update(detections.boxes, detections.classes, is_cut).tolist()
            ended = [track_id for track_id in best if track_id not in matcher.tracks]
            yield from map(best.pop, ended)
            visible_areas = clip_boxes(detections.boxes, pixels.shape)[:, 2:].prod(axis=1)
            quality, image = detections.scores * visible_areas / box_sizes(detections.boxes), None
            for index, track_id in enumerate(track_ids):
                if quality[index] > qualities.get(track_id, -1):
                    image = image or Image.fromarray(pixels if pixels.ndim == 3 else frame.rgb)
                    best[track_id] = self._crop_object(frame, image, detections[index])
                    qualities[track_id] = quality[index]
        yield from best.values()

    def _crop_object(self, frame: AnyFrame, image: Image.Image, detection: Detections) -> _Crop:
        """Crop a single detection from `image`, which is the frame as displayed."""
        transform = self._crop_transform(detection)
        box = (detection.boxes[0] / np.tile(frame.stretch, 2)).round(1).tolist()
        cells: list[object] = [*box, round(float(detection.confidences[0]), 3)]
        if len(class_names := self.search.model.class_names) > 1:
            cells.append(class_names[detection.classes[0]])
        if detection.landmarks is not None:
            offsets = detection.landmarks[0] - transform[:2, 2]
            cells += np.linalg.solve(transform[:2, :2], offsets.T).T.round(1).ravel().tolist()
        return _Crop(_warp_antialiased(image, transform, self.options.size), frame.number, cells)

    def _crop_transform(self, detection: Detections) -> Float64Array:
        """Return the 3x3 affine matrix from the crop's pixels to the image's, for one detection."""
        size, margin, landmarks = self.options.size, self.options.margin, detection.landmarks
        if self.options.align and landmarks is not None and has_usable_landmarks(landmarks)[0]:
            template = np.array([_FACE_TEMPLATE[name] for name in self.search.model.landmark_names])
            template = (template + margin) / (1 + 2 * margin) * size
            return np.asarray(landmark_transforms(template, landmarks)[0])
        box = detection.boxes[0]
        side = box[2:].max() * (1 + 2 * margin)
        corner = box[:2] + (box[2:] - side) / 2
        return np.asarray(box_transforms(np.array([[*corner, side, side]]), (size, size))[0])


def _warp_antialiased(image: Image.Image, transform: Float64Array, size: int) -> Image.Image:
    """Sample a square of `size` pixels through an affine `transform`, supersampling as needed."""
    factor = min(math.ceil(math.hypot(*transform[:2, 0])), _MAX_SAMPLES // size)
    matrix = (transform[:2] / (factor, factor, 1)).ravel().tolist()
    sides = (size * factor, size * factor)
    fine = image.transform(sides, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    return fine.reduce(factor)
