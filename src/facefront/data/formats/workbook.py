"""Reading a sheet of an Excel workbook as rows of text, as the spreadsheet shows them."""

import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from facefront.base.errors import InputError
from facefront.base.names import format_names, match_name
from facefront.data.cells import NumberedRow, format_cell

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

_WIDTH_SAMPLE_ROWS = 50
_MERGED_RANGE = re.compile(rb"mergeCell\s+ref=.([A-Z]{1,3})([0-9]+):[A-Z]+([0-9]+)\W")
_CHUNK_BYTES = 2**20
_OVERLAP_BYTES = 100  # more than a match of `_MERGED_RANGE`


def read_workbook(path: Path, sheet_name: str | None) -> Iterator[NumberedRow]:
    """Yield the non-empty rows of the named sheet, or of the first visible one with a table."""
    with _open_workbook(path) as workbook:
        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        title = (
            _choose_sheet(path, sheets) if sheet_name is None else match_name(sheet_name, sheets)
        )
        if title is not None:
            yield from _fill_merged_cells(sheets[title])
            return
    raise InputError(f"{path} has no sheet {sheet_name!r}; it has {format_names(sheets, 20)}")


def has_sheet(path: Path, sheet_name: str) -> bool:
    """Return whether `path` is a workbook with a sheet of this name, in any letter case."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return False
    with _open_workbook(path) as workbook:
        return match_name(sheet_name, workbook.sheetnames) is not None


@contextmanager
def _open_workbook(path: Path) -> Iterator[Any]:
    """Open a workbook for streaming. A damaged file raises InputError, also within the block."""
    # pandas.read_excel would turn errors such as #DIV/0! into missing values without a word.
    from openpyxl import load_workbook  # slow to import

    try:
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            yield workbook
    except (BadZipFile, zlib.error, ParseError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not an Excel workbook, or is damaged: {error}") from error


def _choose_sheet(path: Path, sheets: dict[str, Any]) -> str:
    """Return the title of the first visible sheet that holds a table, and warn of the others."""
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    widths = {title: _sheet_width(sheets[title]) for title in visible or sheets}
    chosen = max(widths, key=lambda title: min(widths[title], 2))  # 1 may be a cover page
    if others := [title for title in widths if widths[title] and title != chosen]:
        message = f"the sheet {chosen!r} is read, and not {format_names(others)}"
        warnings.warn(f"{path}: {message}; `sheet` picks another", stacklevel=2)
    return chosen


def _read_rows(sheet: Any) -> Iterator[NumberedRow]:
    """Yield the row number and cells, as text, of each non-empty row of an openpyxl worksheet."""
    sheet.reset_dimensions()  # some programs record them wrongly
    rows = (list(map(format_cell, row)) for row in sheet.iter_rows(values_only=True))
    return ((line, cells) for line, cells in enumerate(rows, 1) if any(cells))


def _sheet_width(sheet: Any) -> int:
    """Return the largest number of filled cells in one of a worksheet's first rows."""
    rows = islice(_read_rows(sheet), _WIDTH_SAMPLE_ROWS)
    return max((sum(map(bool, cells)) for _, cells in rows), default=0)


def _fill_merged_cells(sheet: Any) -> Iterator[NumberedRow]:
    """Yield a sheet's non-empty rows, repeating a merged cell in each row that it spans.

    It is not repeated across columns, since a title that spans the table would become a header.
    """
    ranges = _find_merged_ranges(sheet)
    merged: dict[int, tuple[str, int]] = {}  # the text and last row, by column index
    for line, cells in _read_rows(sheet):
        for column, last_row in ranges.get(line, ()):
            merged[column] = cells[column] if column < len(cells) else "", last_row
        for column, (text, last_row) in merged.items():
            if line <= last_row:
                cells.extend([""] * (column + 1 - len(cells)))
                cells[column] = text
        yield line, cells


def _find_merged_ranges(sheet: Any) -> dict[int, set[tuple[int, int]]]:
    """Return the first column's index and the last row of each merged range, by its first row."""
    from openpyxl.utils import column_index_from_string

    # openpyxl lists merged ranges only if it holds every cell in memory, so the XML is searched.
    ranges: dict[int, set[tuple[int, int]]] = {}
    with sheet._get_source() as file:
        text = b""
        while chunk := file.read(_CHUNK_BYTES):
            text = text[-_OVERLAP_BYTES:] + chunk
            for letters, first_row, last_row in _MERGED_RANGE.findall(text):
                column = column_index_from_string(letters.decode()) - 1
                ranges.setdefault(int(first_row), set()).add((column, int(last_row)))
    return ranges
