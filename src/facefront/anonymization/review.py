"""What a person needs to check the work: one page of pictures, and the CSV of boxes."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from facefront.anonymization.corrections import COLUMNS
from facefront.anonymization.marks import Mark
from facefront.base.atomic import write_text
from facefront.detection.tracking import Tracks
from facefront.media.image_writer import encode_image
from facefront.media.planes import Edit, Plane
from facefront.reports.page import data_uri, render
from facefront.video.manifest import Manifest
from facefront.video.scanning import Shown
from facefront.video.sources import Source

PAGE, BOXES = "review.html", "boxes.csv"

_VIEW_SIDE, _TILE_SIDE = 640, 88  # pixels
_MOST_VIEWS, _MOST_TILES = 12, 48  # of one file; tiles of each kind
_CONTEXT = 0.4  # of a box's size, shown on each side of it
_CLEARLY_SURER = 1.25
_PAGE_BYTES = 100_000_000  # of pictures; browsers struggle with more


class Evidence:
    """Collects one file's part of the page, in memory that does not grow with its frames."""

    def __init__(self) -> None:
        self._views: list[dict[str, Any]] = []
        self._every = 1  # frames from one view to the next
        self._tiles: dict[bool, dict[int, dict[str, Any]]] = {True: {}, False: {}}
        self._counts = {True: 0, False: 0}
        self._tracks = {True: Tracks(), False: Tracks()}
        self._frames = 0

    def add(self, shown: Shown, marks: list[Mark], hide: Edit, follows_on: bool) -> None:
        """Look at a frame or page before it is changed. `follows_on` if it continues the last."""
        image = cache(lambda: Image.fromarray(shown.rgb))
        self._frames += 1
        if shown.number % self._every == 0:
            self._add_view(shown, image(), marks, hide)
        for hidden in (True, False):
            alike = [mark for mark in marks if mark.hidden == hidden]
            boxes = np.reshape([mark.box for mark in alike], (-1, 4))
            before = self._counts[hidden]
            if follows_on:
                objects = self._tracks[hidden].number(boxes).tolist()
            else:
                objects = list(range(before + 1, before + 1 + len(alike)))
            self._counts[hidden] = max([before, *objects])
            for number, mark in zip(objects, alike, strict=True):
                self._add_tile(shown, image, number, mark, is_new=number > before)

    def notes(self) -> dict[str, Any]:
        """What the template shows, as plain values."""
        notes = {"frames": self._frames, "views": self._views}
        for kind, hidden in (("hidden", True), ("doubtful", False)):
            tiles = sorted(self._tiles[hidden].values(), key=_interest, reverse=True)
            notes[kind] = {"count": self._counts[hidden], "tiles": tiles}
        return notes

    def _add_view(self, shown: Shown, image: Image.Image, marks: list[Mark], hide: Edit) -> None:
        scale = min(1, _VIEW_SIDE / max(image.size))
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        pixels = np.array(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
        hide([Plane(pixels[..., channel], 0) for channel in range(3)])
        doubtful = [np.divide(m.box, shown.shape[::-1] * 2) for m in marks if not m.hidden]
        outlines = (100 * np.array(doubtful[:_MOST_TILES])).round(2).tolist()
        address = _jpeg(Image.fromarray(pixels))
        self._views.append({"frame": shown.number, "image": address, "outlines": outlines})
        if len(self._views) > _MOST_VIEWS:
            self._views, self._every = self._views[::2], 2 * self._every

    def _add_tile(
        self, shown: Shown, image: Callable[[], Image.Image], number: int, mark: Mark, is_new: bool
    ) -> None:
        """Keep the surest sight of each of the objects that most need a look."""
        tiles, tile = self._tiles[mark.hidden], mark._asdict() | {"frame": shown.number}
        if number in tiles:
            if (mark.confidence or 0) <= _CLEARLY_SURER * (tiles[number]["confidence"] or 0):
                return
        elif mark.hidden and not is_new:
            return
        elif len(tiles) == _MOST_TILES:
            dullest = min(tiles, key=lambda key: _interest(tiles[key]))
            if _interest(tile) <= _interest(tiles[dullest]):
                return
            del tiles[dullest]
        x, y, width, height = np.tile(shown.stretch, 2) * mark.box
        reach = min(max(width, height, 2) * (0.5 + _CONTEXT), max(image().size))
        across, down = x + width / 2, y + height / 2
        part = image().crop((across - reach, down - reach, across + reach, down + reach))
        tiles[number] = tile | {"image": _jpeg(part.resize((_TILE_SIDE,) * 2, reducing_gap=2))}


def write_review(
    folder: Path, out: Path, ledger: Manifest, sources: Sequence[Source], left_out: Sequence[str]
) -> dict[str, int]:
    """Write the page, and the CSV unless it has been edited. Gives the page's totals."""
    ledger.write_table(folder / BOXES, COLUMNS, _rows(ledger, sources))
    files = [_without_pictures(one, ledger.notes(one)) for one in sources]
    files.sort(key=lambda file: -file["doubt"])
    room = _PAGE_BYTES
    for file in files:
        if room > 0:
            file["notes"] = ledger.notes(file["source"])
            room -= len(str(file["notes"]))
    totals = {kind: sum(file[kind] for file in files) for kind in ("hidden", "doubtful")}
    page = render(totals, folder, "review", files=files, out=out, left_out=left_out)
    write_text(folder / PAGE, page)
    return totals


def _rows(ledger: Manifest, sources: Sequence[Source]) -> Iterator[list[object]]:
    for source in sources:
        cells = None
        for cells in ledger.rows(source):
            yield [str(source.path), *cells]
        if cells is None:
            yield [str(source.path), *[None] * (len(COLUMNS) - 1)]


def _without_pictures(source: Source, notes: dict[str, Any]) -> dict[str, Any]:
    doubt = max((tile["confidence"] or 0 for tile in notes["doubtful"]["tiles"]), default=0)
    counts = {kind: notes[kind]["count"] for kind in ("hidden", "doubtful")}
    return {"source": source, "doubt": doubt, "notes": None} | counts


def _interest(tile: dict[str, Any]) -> float:
    """The surest of the doubtful matter most, and the least sure of the hidden."""
    return float(tile["confidence"] or 0) * (-1 if tile["hidden"] else 1)


def _jpeg(image: Image.Image) -> str:
    return data_uri("image/jpeg", encode_image(image, "JPEG", quality=70))
