"""Interpreting the text of a table's cell as a number, a missing value or a category."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

from facefront.base.arrays import Array, Float64Array
from facefront.base.names import normalize_name

# How UCI, R, pandas, SQL and spreadsheets write a missing value.
MISSING_VALUES = ("", "?", "NA", "N/A", "NaN", "NaT", "<NA>", "NULL", "None", "#N/A")

_LOWERCASE_MISSING_VALUES = frozenset(map(normalize_name, MISSING_VALUES))
_BOOLEANS = {"true": 1.0, "false": 0.0}


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or marks a missing value, as "?" and "NA" do."""
    return cell.casefold() in _LOWERCASE_MISSING_VALUES


def parse_float(cell: str) -> float:
    """Return the finite number in `cell`, or NaN if it holds none.

    The decimal mark may be a point or a comma. "true" and "false" are 1 and 0.
    """
    try:
        number = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return _BOOLEANS.get(cell.casefold(), math.nan)
    return number if math.isfinite(number) and "_" not in cell else math.nan


def format_cell(value: object) -> str:
    """Convert a value to stripped text. 7.0 becomes "7", and NaN and None become ""."""
    match value:
        case bytes():
            value = value.decode(errors="replace")
        case float() if value.is_integer():
            value = int(value)
        case float() if math.isnan(value):
            return ""
    return "" if value is None else str(value).strip()


def to_text_array(values: Iterable[object]) -> Array:
    """Convert values to a 1-D object array of strings, with `format_cell`."""
    items = values.tolist() if isinstance(values, np.ndarray) else values
    return np.array([format_cell(item) for item in items], dtype=object)


def normalize_category(cell: str) -> str:
    """Return the key that all spellings of a category share, or "" for a missing value.

    Letter case, extra spaces, a final period and the format of a number are ignored.
    """
    if is_missing(cell):
        return ""
    if not math.isnan(number := parse_float(cell)):
        return format_cell(number)
    key = normalize_name(unicodedata.normalize("NFKC", cell))
    return key.removesuffix(".") or key


def factorize(cells: Array) -> tuple[Float64Array, tuple[str, ...]]:
    """Encode a column of text as category indices, merging spellings of the same category.

    Returns each cell's index (NaN for a missing value), and the most common spelling of each
    category.
    """
    categories: dict[str, tuple[float, str]] = {}  # the index and spelling of each key
    codes = {}
    for cell, _count in Counter(cells).most_common():
        if key := normalize_category(cell):
            codes[cell], _ = categories.setdefault(key, (float(len(categories)), cell))
    spellings = tuple(spelling for _, spelling in categories.values())
    return np.array([codes.get(cell, math.nan) for cell in cells]), spellings


def natural_sort_key(name: str) -> tuple[bool, float, list[object]]:
    """Return a sort key that orders embedded numbers by value: -1, 2, "3-9", "10-19", "over 70"."""
    number = parse_float(name)
    parts = re.split(r"([0-9]+)", normalize_name(name))
    runs: list[object] = [float(part) if index % 2 else part for index, part in enumerate(parts)]
    return math.isnan(number), 0.0 if math.isnan(number) else number, runs
