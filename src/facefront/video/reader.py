"""Reading any source as a sequence of frames, and running a detector over them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from facefront.base.arrays import UInt8Array
from facefront.base.errors import InputError
from facefront.base.options import PathLike
from facefront.detection.detections import Detections
from facefront.detection.detector import Detector, as_detector, load_model
from facefront.detection.search import Search
from facefront.detection.tracker import VideoScanner
from facefront.media.image_writer import WRITABLE_FORMATS, ImageFile, Page
from facefront.media.images import is_16_bit_color, open_image, read_gray, read_rgb
from facefront.video.runner import FileTask

if TYPE_CHECKING:
    from facefront.media.video import Frame

# Each has a `number` from 0, `rgb` and `gray` as displayed, its upright `shape` in stored pixels,
# and the (x, y) `stretch` from stored pixels to displayed ones.
AnyFrame: TypeAlias = "Frame | Page | StillImage"


class StillImage:
    """A file's only image, decoded straight to gray or RGB. It is lighter than a `Page`."""

    number, stretch = 0, np.ones(2)

    def __init__(self, path: Path, color: bool) -> None:
        """Decode the file to RGB if `color`, else to gray. `rgb` and `gray` are both that array."""
        self.rgb = self.gray = read_rgb(path) if color else read_gray(path)  # only one is used
        self.shape = self.rgb.shape[0], self.rgb.shape[1]


@dataclass(frozen=True)
class Clip:
    """The frames of a video or an animation, the pages of a document, or a single image."""

    frames: Iterable[Any]  # of one of the types in `AnyFrame`; a video's can be read once
    rate: Fraction | None = None  # frames a second; None for images that do not follow on
    is_single: bool = False
    image_file: ImageFile | None = None  # to write the pages again


class ScannedFrame(NamedTuple):
    """A frame with its unclipped detections, in the pixels that were scanned."""

    frame: AnyFrame
    pixels: UInt8Array  # as displayed, in gray or RGB
    detections: Detections
    is_cut: bool  # true of every image that does not continue the one before


def open_detector(model: Detector | PathLike, positive: str | None = None) -> Detector:
    """Return `model` if it is a detector, or load the one that it names."""
    is_name = isinstance(model, str | os.PathLike)
    return as_detector(load_model(model) if is_name else model, positive)  # type: ignore[arg-type]


def has_several_images(path: Path) -> bool:
    """Tell from its header whether an image file has frames or pages. An unreadable one has not."""
    try:
        with open_image(path) as image:
            if image.format == "MPO" and path.suffix.lower() != ".mpo":
                return False  # a phone's JPEG, with a preview or a gain map
            return bool(getattr(image, "is_animated", False))
    except (InputError, OSError):
        return False


def needs_pages(path: Path) -> bool:
    """Tell whether an image file has what a `StillImage` lacks: frames, alpha or over 8 bits."""
    with open_image(path) as image:
        is_deep = image.mode.startswith(("I", "F")) or image.info.get("bit_depth", 8) > 8
        has_more = is_deep or is_16_bit_color(image) or image.has_transparency_data
        return (has_more and image.format in WRITABLE_FORMATS) or has_several_images(path)


def read_clip(task: FileTask, keep_metadata: bool = False) -> Clip:
    """Open the task's source. Reading a video's frames reports progress and damage to the task."""
    if not task.source.is_video:
        file = ImageFile(task.source.path, keep_metadata)
        return Clip(file.pages, file.rate, len(file.pages) == 1, file)
    from facefront.media.video import read_frames  # PyAV is slow to import.

    def report_progress(frame: "Frame") -> "Frame":
        """Report the fraction of the video that `frame` has reached, and return the frame."""
        if frame.video_duration:
            task.advance(min(1, float(frame.time) / frame.video_duration))
        return frame

    first = next(frames := read_frames(task.source.path, task.on_damage))
    return Clip(map(report_progress, chain([first], frames)), first.rate)


def scan_clip(
    clip: Clip,
    search: Search,
    threads: int,
    full_scan_every: int | None = 1,
) -> Iterator[ScannedFrame]:
    """Yield each frame with its detections. `full_scan_every` is that of `VideoScanner`."""
    scanner = clip.rate and VideoScanner(search, full_scan_every, threads)
    for frame in clip.frames:
        pixels = frame.rgb if search.model.color else frame.gray
        if scanner:
            yield ScannedFrame(frame, pixels, *scanner.scan(pixels))
        else:
            yield ScannedFrame(frame, pixels, search.find(pixels, threads), is_cut=True)
