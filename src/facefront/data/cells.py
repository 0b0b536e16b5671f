"""Interpreting the text of a table's cell as a number, a missing value or a category."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from facefront.base.arrays import Array, Float64Array
from facefront.base.names import normalize_name

NumberedRow: TypeAlias = tuple[int, list[str]]  # a line number, and the stripped cells

# How UCI, R, pandas, SQL and spreadsheets write a missing value.
MISSING_VALUES = ("", "?", "NA", "N/A", "NaN", "NaT", "<NA>", "NULL", "None", "#N/A")

_LOWERCASE_MISSING_VALUES = frozenset(map(normalize_name, MISSING_VALUES))
_BOOLEANS = {"true": 1.0, "false": 0.0}
_MAX_CODE_LENGTH = 2  # characters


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


def category_keys(cells: Collection[str], *, verbatim: bool) -> dict[str, str]:
    """Map a column's distinct cells to keys, which are equal for one category and "" if missing.

    Words that differ only in letter case, spaces or a final period are one category, unless the
    column is `verbatim` or holds short codes, such as "Aa" and "aa". "None" is an answer.
    """
    marks = {cell.casefold() for cell in cells if is_missing(cell)} - {"none"}
    values = [cell for cell in cells if not is_missing(cell)]
    verbatim = verbatim or all(len(cell) <= _MAX_CODE_LENGTH for cell in values)
    # Among codes such as "EU", and beside another mark for missing values, "NA" is an answer too.
    if len(marks) > 1 and (verbatim or all(cell == cell.upper() for cell in values)):
        marks -= {"na", "n/a"}
    key = str if verbatim else _spelling_key
    return {cell: "" if cell.casefold() in marks else key(cell) for cell in cells}


def category_matcher(categories: Sequence[str]) -> Callable[[str], str | None]:
    """Return a function that finds a cell among a model's `categories`, or returns None.

    An equal category is preferred, then one in another letter case, then the same number in another
    format. A mark such as "NA" that is no category itself matches the missing value, "".
    """
    by_spelling = {_spelling_key(name): name for name in reversed(categories)}
    by_value = {_value_key(name): name for name in reversed(categories) if not is_missing(name)}
    exact = set(categories)

    def match(cell: str) -> str | None:
        """Return the category of one cell."""
        if cell in exact:
            return cell
        if (category := by_spelling.get(_spelling_key(cell))) is not None:
            return category
        return by_spelling.get("") if is_missing(cell) else by_value.get(_value_key(cell))

    return match


def matched_category_keys(cells: Iterable[str], categories: Sequence[str]) -> dict[str, str]:
    """Map new data's cells to keys as `category_keys` does, going by a model's `categories`."""
    match = category_matcher(categories)
    return {c: match(c) or ("" if is_missing(c) else _value_key(c)) for c in cells}


def _spelling_key(cell: str) -> str:
    """Reduce text to lowercase, without extra spaces or a final period."""
    key = normalize_name(unicodedata.normalize("NFKC", cell))
    return key.removesuffix(".") or key


def _value_key(cell: str) -> str:
    """Reduce a number to its shortest form, and other text as `_spelling_key` does."""
    number = parse_float(cell)
    return _spelling_key(cell) if math.isnan(number) else format_cell(number)


def factorize(cells: Array, keys: dict[str, str]) -> tuple[Float64Array, tuple[str, ...]]:
    """Encode a column of text as category indices. Cells with equal `keys` are one category.

    Returns each cell's index (NaN where its key is ""), and the most common spelling of each
    category.
    """
    categories: dict[str, tuple[float, str]] = {}  # the index and spelling of each key
    codes = {}
    for cell, _count in Counter(cells).most_common():
        if key := keys[cell]:
            codes[cell], _ = categories.setdefault(key, (float(len(categories)), cell))
    spellings = tuple(spelling for _, spelling in categories.values())
    return np.array([codes.get(cell, math.nan) for cell in cells]), spellings


def natural_sort_key(name: str) -> tuple[bool, float, list[object]]:
    """Return a sort key that orders embedded numbers by value: -1, 2, "3-9", "10-19", "over 70"."""
    number = parse_float(name)
    parts = re.split(r"([0-9]+)", normalize_name(name))
    runs: list[object] = [float(part) if index % 2 else part for index, part in enumerate(parts)]
    return math.isnan(number), 0.0 if math.isnan(number) else number, runs
