"""Decoding an original for the page. Its pixels stay in memory."""

from functools import cached_property
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from facefront.anonymization.review.seeking import KeyframeIndex, SeekingReader
from facefront.anonymization.review_folder import ReviewFile
from facefront.base.arrays import Float64Array, UInt8Array
from facefront.media.containers import open_container
from facefront.media.image_writer import ImageFile, Page
from facefront.media.video import Frame

_THUMBNAIL_MARGIN = 0.15  # of a box's size on each side; more would take in the next face


class Original:
    """The frames or pages of a run's source, by number. Threads may share it."""

    def __init__(self, file: ReviewFile) -> None:
        """Open the source file: index a video's keyframes, or decode an image's pages."""
        self._path, self._pages = file.source, list[Page]()
        self._last_image: tuple[int, Image.Image] | None = None
        if file.kind == "video":
            index = KeyframeIndex(file.source, file.times)
            self._readers = {use: SeekingReader(index) for use in ("player", "other")}
        else:
            self._pages = ImageFile(file.source).pages

    @cached_property
    def has_sound(self) -> bool:
        """Whether the source is a video with sound."""
        if self._pages:
            return False
        with open_container(self._path) as container:
            return bool(container.streams.audio)

    def frame(self, number: int, use: Literal["player", "other"] = "other") -> Frame | Page:
        """Return a frame or page by number. Each `use` has its own decoder and position."""
        return self._pages[number] if self._pages else self._readers[use].read(number)

    def scale_down(self, frame: Frame | Page, max_size: int) -> UInt8Array:
        """Return a frame's (height, width, 3) pixels as displayed, with no side over `max_size`."""
        size = frame.stretch * frame.shape[::-1]
        width, height = np.ceil(size * min(1, max_size / size.max())).astype(int).tolist()
        if isinstance(frame, Page):
            image = self._to_image(frame)
            return np.array(image.resize((width, height), Image.Resampling.BILINEAR, None, 2))
        width, height = (height, width) if frame.orientation.swap else (width, height)
        return frame.upright("rgb24", width, height)

    def thumbnail(self, number: int, box: Float64Array, size: int) -> Image.Image:
        """Return a square of `size` pixels around an xywh box, given in a frame's stored pixels."""
        image = self._to_image(frame := self.frame(number))
        x, y, width, height = (box * np.tile(frame.stretch, 2)).tolist()
        radius = min(max(width, height, 2) * (0.5 + _THUMBNAIL_MARGIN), min(image.size) / 2)
        x, y = np.clip((x + width / 2, y + height / 2), radius, np.subtract(image.size, radius))
        square = image.crop((x - radius, y - radius, x + radius, y + radius))
        small = square.resize((size, size), reducing_gap=2)
        return ImageOps.autocontrast(small, preserve_tone=True)  # for faces in the dark

    def _to_image(self, frame: Frame | Page) -> Image.Image:
        """Convert a frame to RGB as displayed. The last is kept, as a photo has many thumbnails."""
        if (last := self._last_image) is None or last[0] != frame.number:
            last = self._last_image = frame.number, Image.fromarray(frame.rgb)
        return last[1]
