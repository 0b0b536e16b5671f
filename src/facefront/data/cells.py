"""What the text in a table's cell means: a number, a blank or a category."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

from facefront.base.arrays import Array, Float64Array
from facefront.base.names import normalize_name

# As UCI, R, pandas, SQL and spreadsheets write a missing value.
BLANKS = ("", "?", "NA", "N/A", "NaN", "NaT", "<NA>", "NULL", "None", "#N/A")

_FOLDED_BLANKS = frozenset(map(normalize_name, BLANKS))
_BOOLEANS = {"true": 1.0, "false": 0.0}


def is_blank(cell: str) -> bool:
    """Whether the cell is empty, or a usual mark for a missing value."""
    return cell.casefold() in _FOLDED_BLANKS


def as_number(cell: str) -> float:
    """The cell's finite number, with either decimal mark, or 1 or 0 for a boolean; else NaN."""
    try:
        number = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return _BOOLEANS.get(cell.casefold(), math.nan)
    return number if math.isfinite(number) and "_" not in cell else math.nan


def as_text(values: Iterable[object]) -> Array:
    """A column of text. Whole numbers lose their ".0", and NaN and None are empty."""
    items = values.tolist() if isinstance(values, np.ndarray) else values
    return np.array([_text(item) for item in items], dtype=object)


def _text(value: object) -> str:
    match value:
        case str():
            return value.strip()
        case bytes():
            return value.decode(errors="replace").strip()
        case float() if value.is_integer():
            return str(int(value))
        case float() if math.isnan(value):
            return ""
    return "" if value is None else str(value).strip()


def category_key(cell: str) -> str:
    """What all spellings of one category have in common. It is empty for a blank."""
    if is_blank(cell):
        return ""
    number = as_number(cell)
    if not math.isnan(number):
        return _text(number)
    key = normalize_name(unicodedata.normalize("NFKC", cell))
    return key.removesuffix(".") or key


def categorise(cells: Iterable[str]) -> tuple[Float64Array, tuple[str, ...]]:
    """Each cell's index into the categories, NaN for a blank; and their commonest spellings."""
    column = list(cells)
    spellings: dict[str, str] = {}
    keys = {cell: category_key(cell) for cell, _ in Counter(column).most_common()}
    for cell, key in keys.items():
        if key:
            spellings.setdefault(key, cell)
    indices = {key: float(index) for index, key in enumerate(spellings)}
    codes = {cell: indices.get(key, math.nan) for cell, key in keys.items()}
    return np.array([codes[cell] for cell in column]), tuple(spellings.values())


def natural_order(name: str) -> tuple[bool, float, list[object]]:
    """A sort key that puts -1 before 2, and 3-9 before 10-19 before "more than 70"."""
    number = as_number(name)
    parts = re.split(r"([0-9]+)", normalize_name(name))
    runs: list[object] = [float(part) if index % 2 else part for index, part in enumerate(parts)]
    return math.isnan(number), 0.0 if math.isnan(number) else number, runs
