"""The CSV of boxes: its columns, and reading one that a person has corrected."""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facefront.anonymization.masks import Hidden, Mask
from facefront.base.errors import InputError
from facefront.base.names import format_names, normalize_name
from facefront.data.formats.annotations import parse_number
from facefront.data.formats.box_csv import FILE_COLUMNS, BoxColumns, find_box_columns, find_column
from facefront.data.formats.tables import RawTable, open_table
from facefront.video.manifest import Manifest, hash_file
from facefront.video.sources import Source

COLUMNS = (
    *("file", "x", "y", "width", "height"),
    *("hidden", "confidence", "frame", "track", "last_frame"),
)

_ANSWERS: dict[str, Hidden] = {
    **dict.fromkeys(("", "yes", "y", "true", "1", "x"), "yes"),
    **dict.fromkeys(("no", "n", "false", "0"), "no"),
    **dict.fromkeys(("keep", "kept"), "keep"),
}
_OPTIONAL_COLUMNS = ("hidden", "confidence", "frame", "track", "lastframe", "score")
# What else `detect` writes, and remarks. Any other column may be meant to change what is hidden.
_IGNORED_COLUMN = re.compile(r"class|time|label|probability|notes?|comments?|.+_[xy]")
_MAX_NORMALIZED = 1.05  # a box with no larger value is in shares of the image, not in pixels
_MAX_COORDINATE = 1e6  # pixels
_COPY_TIME = 2  # seconds by which a source may be newer than boxes that were typed for it


class Correction(NamedTuple):
    """A row of the CSV, or an edit made in review.

    With a box, it is a mask from `first_frame` to `last_frame`, both included. If the mask's box is
    empty, it sets `hidden` for all of the mask's track.
    """

    mask: Mask
    first_frame: int = 0
    last_frame: float = math.inf
    location: str = "an edit"  # the file and line, for messages

    def to_row(self) -> list[Any]:
        """Return the cells for all `COLUMNS` but the file."""
        first, last = self.first_frame, self.last_frame
        if last == math.inf or not self.mask.box:
            return [*self.mask.to_row(first or None), None]
        return [*self.mask.to_row(first), None if last == first else int(last)]

    @staticmethod
    def from_row(row: Sequence[Any]) -> "Correction":
        """Build a correction from the CSV cells that `to_row` returns."""
        (first, mask), last = Mask.from_row(row[:-1]), row[-1]
        if last is None:
            last = math.inf if row[6] is None else first
        return Correction(mask, first, last)

    def check(self) -> None:
        """Raise `InputError` if the row cannot be meant for any image."""
        (box, hidden, _, track), first, where = self.mask, self.first_frame, self.location
        if hidden not in _ANSWERS.values():
            raise InputError(f"{where}: hidden must be yes, no or keep, not {hidden!r}")
        if not (0 <= first <= self.last_frame and first == int(first)):
            raise InputError(
                f"{where}: frame must be a whole number from 0, and not after last_frame"
            )
        if not box:
            if track is None or (first, self.last_frame) != (0, math.inf):
                raise InputError(f"{where}: a row without a box takes a track, and no frames")
        elif len(box) != 4 or max(box) <= _MAX_NORMALIZED or min(box[2:]) <= 0:
            raise InputError(f"{where}: a box must be in pixels, and have an area")
        elif not all(abs(value) <= _MAX_COORDINATE for value in box):
            raise InputError(f"{where}: the box is far larger than any image, or far outside it")


class TightCorrection(Correction):
    """A row whose box was typed or is from `detect`, and so has no margin around its object."""


def read_corrections(
    path: Path, sources: Sequence[Source], manifests: Sequence[Manifest] = ()
) -> dict[Source, list[Correction]]:
    """Read a CSV of boxes, and return the rows of each source that it lists.

    A row without a box or a track lists its source as having nothing to hide. A warning names the
    other sources. Raises `InputError` if the CSV is cut short or a source has changed since, as
    far as the files' times and the `manifests` of the runs that may have written it can tell.
    """
    corrections = defaultdict[Source, list[Correction]](list)
    index, by_cell = _SourceIndex(sources, path), dict[str, Source]()
    with open_table(path) as table:
        file_column, box_columns, names = _find_columns(table)
        _check_last_line(table)
        for line, row in table.rows:
            cells, location = dict(zip(table.header, row, strict=True)), f"{path}, line {line}"
            if (cell := cells[file_column]) not in by_cell:
                by_cell[cell] = index.find(cell, location)
            optional = {key: cells[name] if name else "" for key, name in names.items()}
            rows, box = corrections[by_cell[cell]], tuple[float, ...]()
            if any(cells[name] for name in box_columns.names):
                values = [parse_number(cells[name], name, location) for name in box_columns.names]
                box = tuple(box_columns.to_boxes(np.array([values]))[0].tolist())
            if box or any(optional.values()):
                rows.append(_parse_correction(box, optional, location))
    for number, (source, rows) in enumerate(corrections.items(), 1):
        _check_still_fits(path, source, rows, manifests, is_last=number == len(corrections))
    if unlisted := [str(source.path) for source in sources if source not in corrections]:
        warnings.warn(
            f"{path} has no row for {format_names(unlisted)}, where the detector decides instead; "
            "to hide nothing in a file, give it a row without a box",
            stacklevel=2,
        )
    return dict(corrections)


def number_tracks(rows: Sequence[Correction], taken: Iterable[int | None] = ()) -> list[Correction]:
    """Give each box that has no track a number of its own, above those in use or `taken`."""
    numbers = count(1 + max([0, *filter(None, taken), *(row.mask.track or 0 for row in rows)]))
    return [
        row._replace(mask=row.mask._replace(track=next(numbers))) if row.mask.track is None else row
        for row in rows
    ]


def iter_frame_rows(rows: Iterable[Correction]) -> Iterator[list[Correction]]:
    """Yield the rows with a box that cover frame 0, then frame 1, and so on without end."""
    upcoming = sorted((row for row in rows if row.mask.box), key=lambda row: row.first_frame)[::-1]
    active: list[Correction] = []
    for frame in count():
        active = [row for row in active if row.last_frame >= frame]
        while upcoming and upcoming[-1].first_frame <= frame:
            active.append(upcoming.pop())
        yield active


def _find_columns(table: RawTable) -> tuple[str, BoxColumns, dict[str, str | None]]:
    """Return the names of the file's column, the box's, and each of `_OPTIONAL_COLUMNS`."""
    header = table.header
    file_column, box_columns = find_column(FILE_COLUMNS[:-1], header), find_box_columns(header)
    if file_column is None or box_columns is None:
        raise InputError(
            f"{table.path} needs the columns file,x,y,width,height, and has {format_names(header)}"
        )
    if box_columns.full_scale:
        raise InputError(f"{table.path}: a box must be in pixels")
    names = {key: find_column([key], header) for key in _OPTIONAL_COLUMNS}
    others = [n for n in header if n not in (file_column, *box_columns.names, *names.values())]
    if unknown := [name for name in others if not _IGNORED_COLUMN.fullmatch(normalize_name(name))]:
        raise InputError(
            f"{table.path} has unknown columns, {format_names(unknown)}: remove them, or use "
            f"{', '.join(COLUMNS[5:])}"
        )
    return file_column, box_columns, names


def _check_last_line(table: RawTable) -> None:
    """Raise `InputError` if a text file ends in the middle of a row."""
    if table.path.suffix.lower() in (".csv", ".tsv", ".txt"):
        last_line = re.split(rb"[\r\n]", table.path.read_bytes()[-4096:])[-1]
        if last_line.strip() and last_line.count(table.delimiter.encode()) < len(table.header) - 1:
            raise InputError(f"{table.path} is cut short: its last row lacks cells and a line end")


def _parse_correction(box: tuple[float, ...], cells: Mapping[str, str], where: str) -> Correction:
    """Combine a row's box with its optional `cells`, which are text by column name."""
    first, last, track, confidence, score = (
        parse_number(cells[key], key, where) if cells[key] else None
        for key in ("frame", "lastframe", "track", "confidence", "score")
    )
    if last is None:
        last = math.inf if first is None else first
    if confidence is None and score is not None:
        confidence = round(-math.expm1(-max(score, 0)), 3)
    hidden: Any = _ANSWERS.get(normalize_name(cells["hidden"]), cells["hidden"])
    mask = Mask(box, hidden, confidence, None if track is None else int(track))
    Correction(mask, first or 0, last, where).check()  # type: ignore[arg-type]
    is_tight = score is not None or (confidence is None and track is None)
    return (TightCorrection if is_tight else Correction)(mask, int(first or 0), last, where)


def _check_still_fits(
    csv: Path, source: Source, rows: list[Correction], manifests: Sequence[Manifest], is_last: bool
) -> None:
    """Raise `InputError` if the source changed after its boxes were made, or the last are lost."""
    boxes = [row.mask.box for row in rows if row.mask.box]
    is_detected = any(row.mask.confidence is not None for row in rows)
    age = source.path.stat().st_mtime - csv.stat().st_mtime
    has_changed = age > (0 if is_detected else _COPY_TIME)
    for manifest in manifests:
        if not manifest.has_rows(source):
            continue
        stored = [Mask.from_row(row)[1] for row in manifest.rows(source)]
        if set(boxes).isdisjoint(mask.box for mask in stored) and (boxes or stored):
            continue  # the CSV is not from that run
        has_changed = manifest.record(source)["source_hash"] != hash_file(source.path)
        is_start = all(not row or row.mask == mask for row, mask in zip_longest(rows, stored))
        lacks_hidden = any(mask.hidden == "yes" for mask in stored[len(rows) :])
        if is_last and is_start and lacks_hidden and not manifest.notes(source)["corrected"]:
            raise InputError(
                f"{csv} is cut short: it has {len(rows):,} of the {len(stored):,} rows for "
                f"{source.path}. To show a face, set `hidden` to keep instead of deleting its row"
            )
        break
    if has_changed:
        raise InputError(
            f"{source.path} has changed since the boxes in {csv} were made: make them again"
        )


class _SourceIndex:
    """Looks a source up by its path, from here or from the CSV, or by the end of its path."""

    def __init__(self, sources: Sequence[Source], csv: Path) -> None:
        """Index `sources` by their whole paths and by every ending of them."""
        self._folders = (Path(), csv.parent)
        self._by_path = {source.path.resolve(): source for source in sources}
        self._by_path |= {source.path.absolute(): source for source in sources}
        self._by_ending = defaultdict[str, list[Source]](list)
        for source in sources:
            parts = source.path.absolute().parts
            for start in range(len(parts)):
                self._by_ending[normalize_name("/".join(parts[start:]))].append(source)

    def find(self, cell: str, location: str) -> Source:
        """Return the source that a cell names, or raise `InputError`."""
        name = cell.removeprefix("'").replace("\\", "/")  # the mark that spreadsheets put on text
        for path in (folder / spelling for spelling in (cell, name) for folder in self._folders):
            if source := self._by_path.get(path.absolute()) or self._by_path.get(path.resolve()):
                return source
        if len(matches := self._by_ending.get(normalize_name(name), [])) != 1:
            how_many = "several of the inputs" if matches else "none of the inputs"
            raise InputError(f"{location}: {cell!r} names {how_many}: give an input's path")
        return matches[0]
