"""What a person needs to check the work: a page of images, and the CSV of boxes."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from facefront.anonymization.corrections import COLUMNS
from facefront.anonymization.masks import Mask, MaskedFrame
from facefront.base.atomic import write_text
from facefront.detection.tracker import TrackMatcher
from facefront.media.image_writer import encode_image
from facefront.media.images import Edit, Plane
from facefront.reports.page import data_uri, render
from facefront.video.manifest import Manifest
from facefront.video.reader import AnyFrame
from facefront.video.sources import Source

PAGE_FILE = "review.html"
BOXES_FILE = "boxes.csv"

_PREVIEW_SIZE = 640  # pixels along the longer side
_MAX_PREVIEWS = 12  # of one file
_THUMBNAIL_SIZE = 88  # pixels
_MAX_THUMBNAILS = 48  # of one file's hidden objects, and as many of its doubtful ones
_THUMBNAIL_MARGIN = 0.4  # of a box's size, on each side of it
_REPLACE_FACTOR = 1.25  # on a thumbnail's confidence, from which a later frame replaces it
_MAX_PAGE_BYTES = 100_000_000  # browsers struggle with more

# The fields of a `Mask` with "frame" and "image", as the manifest stores them in JSON.
_Thumbnail: TypeAlias = dict[str, Any]


class ReviewCollector:
    """Collects one file's part of the page, in memory that does not grow with its frames.

    A preview shows a whole frame as hidden. A thumbnail shows one object as it was.
    """

    def __init__(self) -> None:
        self._previews: list[dict[str, Any]] = []
        self._preview_interval, self._frame_count = 1, 0
        self._sheets = {"hidden": _ThumbnailSheet(True), "doubtful": _ThumbnailSheet(False)}

    def add(self, masked: MaskedFrame, hide: Edit) -> None:
        """Take previews and thumbnails from the next frame, before `hide` is applied to it."""
        get_image = cache(lambda: Image.fromarray(masked.frame.rgb))
        self._frame_count += 1
        if masked.frame.number % self._preview_interval == 0:
            self._add_preview(masked, get_image(), hide)
        for sheet in self._sheets.values():
            sheet.add(masked, get_image)

    def to_notes(self) -> dict[str, Any]:
        """Return what the page shows of the file, as JSON values for the manifest."""
        notes = {kind: sheet.to_notes() for kind, sheet in self._sheets.items()}
        return {"frames": self._frame_count, "views": self._previews, **notes}

    def _add_preview(self, masked: MaskedFrame, image: Image.Image, hide: Edit) -> None:
        """Keep a small hidden copy of the frame, and drop every second one if too many."""
        scale = min(1, _PREVIEW_SIZE / max(image.size))
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        pixels = np.array(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
        hide([Plane(pixels[..., channel], 0) for channel in range(3)])
        frame, masks, _ = masked
        doubtful = [np.divide(mask.box, frame.shape[::-1] * 2) for mask in masks if not mask.hidden]
        outlines = (100 * np.array(doubtful[:_MAX_THUMBNAILS])).round(2).tolist()  # percent
        uri = _to_jpeg_uri(Image.fromarray(pixels))
        self._previews.append({"frame": frame.number, "image": uri, "outlines": outlines})
        if len(self._previews) > _MAX_PREVIEWS:
            self._previews, self._preview_interval = self._previews[::2], 2 * self._preview_interval


class _ThumbnailSheet:
    """Counts a file's hidden or doubtful objects, and shows those that most need a look."""

    def __init__(self, hidden: bool) -> None:
        self._hidden, self._matcher = hidden, TrackMatcher()
        self._thumbnails: dict[int, _Thumbnail] = {}

    def add(self, masked: MaskedFrame, get_image: Callable[[], Image.Image]) -> None:
        """Match the next frame's masks to earlier ones, and keep each object's surest view."""
        masks = [mask for mask in masked.masks if mask.hidden == self._hidden]
        boxes, earlier_count = np.reshape([m.box for m in masks], (-1, 4)), self._matcher.count
        object_ids = self._matcher.update(boxes, is_cut=masked.is_cut).tolist()
        for object_id, mask in zip(object_ids, masks, strict=True):
            thumbnail = mask._asdict() | {"frame": masked.frame.number}
            if self._make_room(object_id, thumbnail, is_new=object_id > earlier_count):
                uri = _to_jpeg_uri(_crop_thumbnail(masked.frame, get_image(), mask))
                self._thumbnails[object_id] = thumbnail | {"image": uri}

    def to_notes(self) -> dict[str, Any]:
        """Return the count of objects and their thumbnails, the most urgent first."""
        thumbnails = sorted(self._thumbnails.values(), key=_review_priority, reverse=True)
        return {"count": self._matcher.count, "tiles": thumbnails}

    def _make_room(self, object_id: int, thumbnail: _Thumbnail, is_new: bool) -> bool:
        """Tell whether to keep a thumbnail. If so and the sheet is full, drop the least urgent."""
        kept = self._thumbnails
        if object_id in kept:
            earlier = kept[object_id]["confidence"] or 0
            return bool((thumbnail["confidence"] or 0) > _REPLACE_FACTOR * earlier)
        if self._hidden and not is_new:
            return False
        if len(kept) == _MAX_THUMBNAILS:
            least_urgent = min(kept, key=lambda key: _review_priority(kept[key]))
            if _review_priority(thumbnail) <= _review_priority(kept[least_urgent]):
                return False
            del kept[least_urgent]
        return True


def write_review(
    folder: Path, out: Path, manifest: Manifest, sources: Sequence[Source], errors: Sequence[str]
) -> tuple[int, int]:
    """Write the page to `folder`, and the CSV of boxes unless it has been edited.

    `sources` are the files that have an output in `out`, and `errors` say what was left out.
    Returns the total numbers of hidden and of doubtful objects.
    """
    manifest.write_table(folder / BOXES_FILE, COLUMNS, _box_rows(manifest, sources))
    files = [_summarize_file(source, manifest.notes(source)) for source in sources]
    files.sort(key=lambda file: -file["doubt"])
    bytes_left = _MAX_PAGE_BYTES
    for file in files:
        if bytes_left > 0:
            file["notes"] = manifest.notes(file["source"])
            bytes_left -= len(str(file["notes"]))
    totals = {kind: sum(file[kind] for file in files) for kind in ("hidden", "doubtful")}
    page = render(totals, folder, "review", files=files, out=out, left_out=errors)
    write_text(folder / PAGE_FILE, page)
    return totals["hidden"], totals["doubtful"]


def _box_rows(manifest: Manifest, sources: Sequence[Source]) -> Iterator[list[object]]:
    """Yield the rows of the CSV of boxes. A source without masks gets a row without a box."""
    for source in sources:
        cells = None
        for cells in manifest.rows(source):
            yield [str(source.path), *cells]
        if cells is None:
            yield [str(source.path), *[None] * (len(COLUMNS) - 1)]


def _summarize_file(source: Source, notes: dict[str, Any]) -> dict[str, Any]:
    """Return a file's counts and highest doubtful confidence for the template, without images."""
    doubt = max((tile["confidence"] or 0 for tile in notes["doubtful"]["tiles"]), default=0)
    counts = {kind: notes[kind]["count"] for kind in ("hidden", "doubtful")}
    return {"source": source, "doubt": doubt, "notes": None} | counts


def _review_priority(thumbnail: _Thumbnail) -> float:
    """Rank a thumbnail: high for a confident doubtful candidate, and for an unsure hidden one."""
    return float(thumbnail["confidence"] or 0) * (-1 if thumbnail["hidden"] else 1)


def _crop_thumbnail(frame: AnyFrame, image: Image.Image, mask: Mask) -> Image.Image:
    """Cut a small square around a mask from `image`, which is the frame as displayed."""
    x, y, width, height = np.tile(frame.stretch, 2) * mask.box
    radius = min(max(width, height, 2) * (0.5 + _THUMBNAIL_MARGIN), max(image.size))
    x, y = x + width / 2, y + height / 2
    square = image.crop((x - radius, y - radius, x + radius, y + radius))
    return square.resize((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), reducing_gap=2)


def _to_jpeg_uri(image: Image.Image) -> str:
    """Encode an image as a JPEG in a data URI."""
    return data_uri("image/jpeg", encode_image(image, "JPEG", quality=70))
