"""Results as CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from facefront.base.atomic import atomic_write

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")

Row = Sequence[object]


def write_csv(path: Path, header: Row, rows: Iterable[Row]) -> None:
    """Write a file, atomically, in which a spreadsheet will take no text for a formula."""
    with (
        atomic_write(path) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_defused, row) for row in chain([header], rows))


def _defused(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
