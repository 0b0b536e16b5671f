"""Writing CSV files that are safe to open in a spreadsheet."""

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
    """Write a UTF-8 CSV file atomically, escaping text that a spreadsheet would run."""
    with (
        atomic_write(path) as draft,
        draft.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_escape_formula, row) for row in chain([header], rows))


def _escape_formula(cell: object) -> object:
    """Put an apostrophe before text that starts like a formula. Return other cells unchanged."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
