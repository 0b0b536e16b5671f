"""A table's header and rows as people save them: under a title, with empty rows, or headerless."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from pathlib import Path

from facefront.base.arrays import Array
from facefront.base.errors import InputError
from facefront.base.names import normalize_name
from facefront.data.cells import is_blank
from facefront.data.formats.arff import arff_rows
from facefront.data.formats.compression import format_suffix, open_unpacked
from facefront.data.formats.csv import Row, delimited_rows
from facefront.data.formats.xlsx import workbook_rows

NO_HEADER_ADVICE = "give `header=False`, which names the columns 1, 2, ..."

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Sheet:
    """An open table. `rows` can be read once, and gives a cell for each name of `header`."""

    path: Path
    delimiter: str
    header: list[str]
    rows: Iterator[Row]
    header_is_like_data: bool = False
    ends_with_label: bool = False  # by the format's custom, unless another column is named
    categorical: Sequence[str] = ()  # the columns that the file declares so
    numbers: Mapping[str, Array] = field(default_factory=dict)  # columns left empty in `rows`
    has_lines: bool = True  # False: the rows are numbered from 1

    def place(self, line: int) -> str:
        return f"{'line' if self.has_lines else 'row'} {line}"


@contextmanager
def open_sheet(
    path: Path, *, header: bool = True, layouts: Sequence[Sequence[str]] = ()
) -> Iterator[Sheet]:
    """Open delimited text, an ARFF file or a workbook, and stream the rows below its header.

    Without a `header`, `names_by_position` names the columns from `layouts`.
    """
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        yield _sheet(path, ",", workbook_rows(path), header, layouts)
        return
    with open_unpacked(path, "rt", encoding="utf-8-sig", newline="") as file:
        if format_suffix(path) == ".arff":
            names, nominal, rows = arff_rows(path, file)
            check_header(str(path), names)
            yield Sheet(path, ",", names, rows, ends_with_label=True, categorical=nominal)
        else:
            yield _sheet(path, *delimited_rows(path, file), header, layouts)


def names_by_position(source: Path, width: int, layouts: Sequence[Sequence[str]]) -> list[str]:
    """The first of a model's `layouts` that has `width` columns; with no model, "1", "2", ..."""
    if not layouts:
        return [str(number) for number in range(1, width + 1)]
    for layout in layouts:
        if len(layout) == width:
            return list(layout)
    widths = " or ".join(map(str, dict.fromkeys(map(len, layouts))))
    raise InputError(
        f"{source} has {width} columns without names, and the model takes {widths}, "
        "in the order of training"
    )


def check_header(place: str, header: Sequence[str]) -> None:
    """Refuse a header in which two columns have one name."""
    for name, count in Counter(normalize_name(name) for name in header if name).most_common(1):
        if count > 1:
            raise InputError(
                f"{place}: the header has {count} columns named {name!r}: give each a name of its "
                f"own. If the first row is data, {NO_HEADER_ADVICE}"
            )


def _sheet(
    path: Path, delimiter: str, rows: Iterator[Row], header: bool, layouts: Sequence[Sequence[str]]
) -> Sheet:
    top = list(islice(rows, _SAMPLE_ROWS))
    if not top:
        raise InputError(f"{path} is empty")
    sample = [cells for _, cells in top]
    if not header:
        width = max(max(i for i, cell in enumerate(cells, 1) if cell) for cells in sample)
        names = names_by_position(path, width, layouts)
        start = next(index for index, cells in enumerate(sample) if len(cells) > 1 or width < 3)
        body = _under_header(path, names, chain(top[start:], rows))
        return Sheet(path, delimiter, names, body, ends_with_label=True)
    start = _header_index(sample)
    line, names = top[start]
    below = [cells for cells in sample[start + 1 :] if cells != names]
    if delimiter != "," and below and all(len(r) == len(names) + 1 and r[-1] for r in below):
        names = ["", *names]  # R's write.table gives its row names no heading
    check_header(f"{path}, line {line}", names)
    body = (row for row in chain(top[start + 1 :], rows) if row[1] != names)  # of joined files
    named = [name for name in names if name]
    return Sheet(path, delimiter, named, _under_header(path, names, body), _like_data(names, below))


def _header_index(rows: list[list[str]]) -> int:
    """Skip titles: rows that are mostly empty, or shorter than a row of words just below."""
    for index, (cells, below) in enumerate(pairwise(rows)):
        over_a_file = any(
            normalize_name(a) == "file" and "." in b for a, b in zip(cells, below, strict=False)
        )
        if over_a_file and not any(map(_is_number, cells)):
            return index
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = sorted(filled)[len(filled) // 2]
    for index, below in enumerate(rows[1:]):
        is_sparse = 2 * filled[index] <= usual
        is_short = filled[index] < filled[index + 1] and not _lacks_first_name(rows[index], below)
        if not (is_sparse or (is_short and not any(map(_is_number, below)))):
            return index
    return len(rows) - 1


def _lacks_first_name(cells: list[str], below: list[str]) -> bool:
    return len(cells) == len(below) and not cells[0] and all(cells[1:])


def _like_data(header: list[str], below: list[list[str]]) -> bool:
    """Whether its words recur in their columns, or it has only numbers that do not count up."""
    words = {i: name for i, name in enumerate(header) if not (_is_number(name) or is_blank(name))}
    if not words:
        named = [name for name in header if name]
        counting = ([str(first + i) for i in range(len(named))] for first in (0, 1))
        return len(named) < 3 or named not in counting
    recurring = sum(any(row[i : i + 1] == [name] for row in below) for i, name in words.items())
    has_numbers = any(map(_is_number, header))
    return 2 * recurring + has_numbers > len(words)


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _under_header(path: Path, header: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    """The cells that stand under a name."""
    named = [index for index, name in enumerate(header) if name]
    row_numbers_warned = False
    for line, cells in rows:
        cells += [""] * (len(header) - len(cells))
        if len(cells) == len(named):
            yield line, cells
            continue
        stray = [i for i, cell in enumerate(cells) if cell and not (i < len(header) and header[i])]
        if any(stray):
            raise InputError(
                f"{path}, line {line}: {cells[stray[-1]]!r} stands in column {stray[-1] + 1}, "
                "which has no name: name the column, or quote any cell that holds the delimiter"
            )
        if stray and not row_numbers_warned:  # as pandas and R write them
            warnings.warn(f"{path}: the first column has no name, and is left out", stacklevel=2)
            row_numbers_warned = True
        yield line, [cells[index] for index in named]
