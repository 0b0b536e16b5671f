"""Rows of an Excel workbook."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.data.cells import as_text
from facefront.data.formats.csv import Row

_TOP = 50  # rows that tell how wide a sheet is


def workbook_rows(path: Path) -> Iterator[Row]:
    """The filled rows of the first sheet with a table, as text. Formulas give their results."""
    from openpyxl import load_workbook  # slow to import

    try:
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            sheets = workbook.worksheets
            widths = [_width(sheet) for sheet in sheets]
            if not any(widths):
                return
            # A sheet of one column may be a cover or notes.
            sheet = sheets[widths.index(next((w for w in widths if w > 1), 1))]
            if others := [s.title for s, w in zip(sheets, widths, strict=True) if w and s != sheet]:
                warnings.warn(
                    f"{path}: the sheet {sheet.title!r} is read, and not {format_names(others)}",
                    stacklevel=2,
                )
            yield from _rows(sheet)
    except (BadZipFile, zlib.error, ParseError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not an Excel workbook, or is damaged: {error}") from error


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs record them wrongly
    rows = enumerate(map(as_text, sheet.iter_rows(values_only=True)), 1)
    return ((line, cells.tolist()) for line, cells in rows if any(cells))


def _width(sheet: Any) -> int:
    """The most filled cells in one of its top rows."""
    return max((sum(map(bool, cells)) for _, cells in islice(_rows(sheet), _TOP)), default=0)
