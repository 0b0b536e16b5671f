"""The CSV of boxes: its columns, and reading one that a person has corrected."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facefront.anonymization.masks import Mask, MaskedFrame, is_in_image
from facefront.base.errors import InputError
from facefront.base.names import format_names, normalize_name
from facefront.data.formats.annotations import parse_number
from facefront.data.formats.box_csv import FILE_COLUMNS, find_box_columns, find_column
from facefront.data.formats.tables import open_table
from facefront.video.reader import Clip
from facefront.video.sources import Source

COLUMNS = ("file", "x", "y", "width", "height", "hidden", "confidence", "frame", "track")

_YES = ("", "yes", "y", "true", "1", "x")
_NO = ("no", "n", "false", "0")
_MAX_NORMALIZED = 1.05  # a box with no larger value is in shares of the image, not in pixels


class Correction(NamedTuple):
    """A row of the CSV: a mask for a range of frames."""

    first_frame: int
    last_frame: float  # infinite if the row names no frame
    mask: Mask
    location: str  # the file and line, for messages


def mask_to_row(mask: Mask, frame: int | None) -> list[object]:
    """Return a mask's cells for all `COLUMNS` but the file."""
    return [*mask.box, "yes" if mask.hidden else "no", mask.confidence, frame, mask.track]


def read_corrections(path: Path, sources: Sequence[Source]) -> dict[Source, list[Correction]]:
    """Read a CSV of boxes, and return the rows of each source that it lists.

    A row without a box lists its source as having nothing to hide. A warning names the others.
    """
    corrections = defaultdict[Source, list[Correction]](list)
    index, by_cell = _SourceIndex(sources, path), dict[str, Source | None]()
    with open_table(path) as sheet:
        header = sheet.header
        file_column, box_columns = find_column(FILE_COLUMNS[:-1], header), find_box_columns(header)
        if file_column is None or box_columns is None:
            raise InputError(
                f"{path} needs the columns file,x,y,width,height, and has {format_names(header)}"
            )
        names = {key: find_column([key], header) for key in (*COLUMNS[5:], "lastframe")}
        for line, row in sheet.rows:
            cells, location = dict(zip(header, row, strict=True)), f"{path}, line {line}"
            if (cell := cells[file_column]) not in by_cell:
                by_cell[cell] = index.find(cell, location)
            if (source := by_cell[cell]) is None:
                continue
            rows = corrections[source]
            if any(cells[name] for name in box_columns.names):
                values = [parse_number(cells[name], name, location) for name in box_columns.names]
                box = tuple(box_columns.to_boxes(np.array([values]))[0].tolist())
                if box_columns.full_scale or max(box) <= _MAX_NORMALIZED or min(box[2:]) <= 0:
                    raise InputError(f"{location}: a box must be in pixels, and have an area")
                optional = {key: cells[name] if name else "" for key, name in names.items()}
                rows.append(_parse_correction(box, optional, location))
    if unlisted := [str(source.path) for source in sources if source not in corrections]:
        warnings.warn(
            f"{path} has no row for {format_names(unlisted)}, where the detector decides instead; "
            "to hide nothing in a file, give it a row without a box",
            stacklevel=2,
        )
    return dict(corrections)


def apply_corrections(clip: Clip, corrections: Sequence[Correction]) -> Iterator[MaskedFrame]:
    """Yield each frame with the masks of the rows that cover it.

    Raises `InputError` for a box outside the image, or a frame that the clip does not have.
    """
    upcoming = sorted(corrections, key=lambda row: row.first_frame)[::-1]
    active: list[Correction] = []
    for frame in clip.frames:
        active = [row for row in active if row.last_frame >= frame.number]
        while upcoming and upcoming[-1].first_frame <= frame.number:
            active.append(row := upcoming.pop())
            if row.mask.hidden and not is_in_image(np.array(row.mask.box), frame.shape):
                size = "{1}x{0}".format(*frame.shape)
                raise InputError(f"{row.location}: the box lies outside the image, which is {size}")
        yield MaskedFrame(frame, [row.mask for row in active], is_cut=clip.rate is None)
    if upcoming:
        location = upcoming[-1].location
        raise InputError(f"{location}: the last frame is {frame.number}, counting from 0")


def _parse_correction(box: tuple[float, ...], cells: dict[str, str], location: str) -> Correction:
    """Combine a row's box with its optional `cells`, which are text by column name."""
    if (answer := normalize_name(cells["hidden"])) not in _YES + _NO:
        raise InputError(f"{location}: hidden must be yes or no, not {cells['hidden']!r}")
    first, last, track, confidence = (
        parse_number(cells[key], key, location) if cells[key] else None
        for key in ("frame", "lastframe", "track", "confidence")
    )
    if last is None:
        last = math.inf if first is None else first
    if not (0 <= (first := first or 0) <= last and first == int(first)):
        raise InputError(
            f"{location}: frame must be a whole number from 0, and not after last_frame"
        )
    mask = Mask(box, answer in _YES, confidence, None if track is None else int(track))
    return Correction(int(first), last, mask, location)


class _SourceIndex:
    """Looks a source up by its path, from here or from the CSV, or by the end of its path."""

    def __init__(self, sources: Sequence[Source], csv: Path) -> None:
        self._folders = (Path(), csv.parent)
        self._by_path = {source.path.resolve(): source for source in sources}
        self._by_path |= {source.path.absolute(): source for source in sources}
        self._by_ending = defaultdict[str, list[Source]](list)
        for source in sources:
            parts = source.path.absolute().parts
            for start in range(len(parts)):
                self._by_ending[normalize_name("/".join(parts[start:]))].append(source)

    def find(self, cell: str, location: str) -> Source | None:
        """Return the source that a cell names, or None for a file that exists but is no input."""
        name = cell.removeprefix("'").replace("\\", "/")  # the mark that spreadsheets put on text
        paths = [folder / spelling for spelling in (cell, name) for folder in self._folders]
        for path in paths:
            if source := self._by_path.get(path.absolute()) or self._by_path.get(path.resolve()):
                return source
        matches = self._by_ending.get(normalize_name(name), [])
        if not matches and any(path.is_file() for path in paths):
            return None
        if len(matches) != 1:
            how_many = "several of the inputs" if matches else "none of the inputs"
            raise InputError(f"{location}: {cell!r} names {how_many}: give the original's path")
        return matches[0]
