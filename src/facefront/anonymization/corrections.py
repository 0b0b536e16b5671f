"""The CSV of boxes: its columns, and reading one that a person has corrected."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from facefront.anonymization.marks import Mark, is_visible
from facefront.base.errors import InputError
from facefront.base.names import format_names, normalize_name
from facefront.data.formats.annotations import parse_number
from facefront.data.formats.box_columns import FILE_COLUMNS, find_box_columns, find_column
from facefront.data.formats.sheet import open_sheet
from facefront.video.scanning import Shown
from facefront.video.sources import Source

S = TypeVar("S", bound=Shown)

COLUMNS = ("file", "x", "y", "width", "height", "hidden", "confidence", "frame", "track")

_YES = dict.fromkeys(["", "yes", "y", "true", "1", "x"], True)
_ANSWERS = _YES | dict.fromkeys(["no", "n", "false", "0"], False)
_MOST_AS_FRACTION = 1.05


class Correction(NamedTuple):
    """A row of the CSV: a mark, for the frames from `first` to `last`."""

    first: int
    last: float  # infinite if the row names no frame
    mark: Mark
    place: str


def cells_of(mark: Mark, frame: int | None) -> list[object]:
    """A row, without its file."""
    return [*mark.box, "yes" if mark.hidden else "no", mark.confidence, frame, mark.track]


def read_corrections(path: Path, sources: Sequence[Source]) -> dict[Source, list[Correction]]:
    """The rows for each source that the CSV lists. A row without a box lists it, and no more."""
    corrections, finder = defaultdict[Source, list[Correction]](list), _SourceFinder(sources, path)
    with open_sheet(path) as sheet:
        header = sheet.header
        file, box_columns = find_column(FILE_COLUMNS[:-1], header), find_box_columns(header)
        if file is None or box_columns is None:
            raise InputError(
                f"{path} needs the columns file,x,y,width,height, and has {format_names(header)}"
            )
        names = {key: find_column([key], header) for key in (*COLUMNS[5:], "lastframe")}
        for line, row in sheet.rows:
            cells, place = dict(zip(header, row, strict=True)), f"{path}, line {line}"
            if (source := finder.find(cells[file], place)) is None:
                continue
            rows = corrections[source]
            if any(cells[name] for name in box_columns.names):
                values = [parse_number(cells[name], name, place) for name in box_columns.names]
                box = tuple(box_columns.to_boxes(np.array([values]))[0].tolist())
                if box_columns.full_scale or max(box) <= _MOST_AS_FRACTION or min(box[2:]) <= 0:
                    raise InputError(f"{place}: a box must be in pixels, and have an area")
                others = {key: cells[name] if name else "" for key, name in names.items()}
                rows.append(_correction(box, others, place))
    if unlisted := [str(source.path) for source in sources if source not in corrections]:
        warnings.warn(
            f"{path} has no row for {format_names(unlisted)}, where the detector decides instead; to "
            "hide nothing in a file, give it a row without a box",
            stacklevel=2,
        )
    return dict(corrections)


def corrected_marks(
    frames: Iterator[S], corrections: Sequence[Correction]
) -> Iterator[tuple[S, list[Mark]]]:
    """Each frame with its marks. A box or frame that the file does not have raises InputError."""
    coming, current = sorted(corrections, key=lambda row: row.first)[::-1], list[Correction]()
    for frame in frames:
        current = [row for row in current if row.last >= frame.number]
        while coming and coming[-1].first <= frame.number:
            current.append(row := coming.pop())
            if row.mark.hidden and not is_visible(np.array(row.mark.box), frame.shape):
                size = "{1}x{0}".format(*frame.shape)
                raise InputError(f"{row.place}: the box lies outside the picture, which is {size}")
        yield frame, [row.mark for row in current]
    if coming:
        raise InputError(f"{coming[-1].place}: the last frame is {frame.number}, counting from 0")


def _correction(box: tuple[float, ...], cells: dict[str, str], place: str) -> Correction:
    def optional(key: str) -> float | None:
        return parse_number(cells[key], key, place) if cells[key] else None

    if (hidden := _ANSWERS.get(normalize_name(cells["hidden"]))) is None:
        raise InputError(f"{place}: hidden must be yes or no, not {cells['hidden']!r}")
    first, last, track = optional("frame"), optional("lastframe"), optional("track")
    last = last if last is not None else math.inf if first is None else first
    if not (0 <= (first := first or 0) <= last and first == int(first)):
        raise InputError(f"{place}: frame must be a whole number from 0, and not after last_frame")
    mark = Mark(box, hidden, optional("confidence"), None if track is None else int(track))
    return Correction(int(first), last, mark, place)


class _SourceFinder:
    """Knows a source by its path, from here or from the CSV, and by the end of its path."""

    def __init__(self, sources: Sequence[Source], csv: Path) -> None:
        self._folders = (Path(), csv.parent)
        self._by_path = {source.path.absolute(): source for source in sources}
        self._by_path = {path.resolve(): one for path, one in self._by_path.items()} | self._by_path
        self._by_ending = defaultdict[str, list[Source]](list)
        self._known: dict[str, Source | None] = {}
        for source in sources:
            parts = source.path.absolute().parts
            for start in range(len(parts)):
                self._by_ending[normalize_name("/".join(parts[start:]))].append(source)

    def find(self, cell: str, place: str) -> Source | None:
        """None for a file that exists, but is not among this run's inputs."""
        if cell not in self._known:
            self._known[cell] = self._search(cell, place)
        return self._known[cell]

    def _search(self, cell: str, place: str) -> Source | None:
        name = cell.removeprefix("'").replace("\\", "/")  # the mark that spreadsheets put on text
        paths = [folder / written for written in (cell, name) for folder in self._folders]
        for path in paths:
            if source := self._by_path.get(path.absolute()) or self._by_path.get(path.resolve()):
                return source
        alike = self._by_ending.get(normalize_name(name), [])
        if not alike and any(path.is_file() for path in paths):
            return None
        if len(alike) != 1:
            how_many = "several of the inputs" if alike else "none of the inputs"
            raise InputError(f"{place}: {cell!r} names {how_many}: give the original's path")
        return alike[0]
