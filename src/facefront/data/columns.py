"""Parsing a table's columns, and deciding which hold numbers, categories or no usable feature."""

import math
import re
import sys
import warnings
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import filterfalse, islice
from typing import Literal

import numpy as np

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.base.checks import MAX_FEATURES
from facefront.base.errors import InputError
from facefront.base.limits import MAX_ARRAY_BYTES, check_limit
from facefront.base.names import format_names, match_name, normalize_name
from facefront.data.cells import (
    NumberedRow,
    category_keys,
    factorize,
    format_cell,
    is_missing,
    matched_category_keys,
    parse_float,
    to_text_array,
)
from facefront.data.dataset import Dataset, Roles
from facefront.data.formats.tables import NO_HEADER_ADVICE, RawTable, check_table_size
from facefront.data.screening import FEW_VALUES, check_single_header, drop_unusable_features

_MAX_REPORTED_COLUMNS = 30
_CACHED_CELLS = 4096  # a word is slow to parse as a number, and recurs
_TOTAL_ROW_NAMES = ("total", "totals", "grand total", "sum")

_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_AMOUNT = re.compile(r"[-+(<>~'$€£¥ ]*[0-9][0-9.,'\u2019\s]*(%|[$€£¥)-]|°?[^\W\d]{0,4})")  # "2 kg"
_CODE = re.compile(r"[0-9]+ ?[^\W\d]+")  # such as 1st or 2B
_FAILED_NUMBER = re.compile(r"#[A-Z/0]+[!?]|[-+]?(inf|infinity|[0-9.]+e[-+]?[0-9]+)", re.IGNORECASE)


@dataclass(frozen=True)
class ParsedColumns:
    """All rows of a table, with some columns parsed as numbers and the others as text."""

    numbers: Float64Array  # (n_rows, n_numeric); NaN for missing values and for words
    words: dict[str, dict[int, str]]  # the text found in numeric columns, by column and row index
    text: dict[str, Array]  # the other columns, by name
    lines: Int64Array  # each row's line number
    source_names: list[str]  # the numeric columns that were parsed from text
    source_rows: list[str]  # each row's cells of those, joined by NUL, which takes little memory

    def source_text(self, names: Sequence[str]) -> dict[str, Array]:
        """Return the cells of some numeric columns as the file has them."""
        indices = [self.source_names.index(name) for name in names]
        rows = (row.split("\0") for row in self.source_rows) if names else ()
        cells = np.array([[sys.intern(row[index]) for index in indices] for row in rows], object)
        return dict(zip(names, cells.T, strict=True))


def parse_columns(table: RawTable, numeric: Sequence[str]) -> ParsedColumns:
    """Read all rows of `table`, parsing the columns named in `numeric` as numbers.

    Raises InputError if there are no rows, or if the decimal mark is ambiguous.
    """
    in_rows = [name for name in table.header if name not in table.numbers]
    positions = {name: index for index, name in enumerate(in_rows)}
    to_parse = [name for name in numeric if name in positions]
    indices = [positions.pop(name) for name in to_parse]
    text: dict[str, list[str]] = {name: [] for name in positions}
    words: dict[str, dict[int, str]] = defaultdict(dict)
    marks = _DecimalMarkCheck(table, to_parse)
    lines: list[int] = []
    source_rows: list[str] = []
    buffer, parse_cell = array("d"), lru_cache(_CACHED_CELLS)(parse_float)
    for line, row in islice(table.rows, MAX_ARRAY_BYTES // (8 * len(table.header)) + 1):
        cells = [row[index] for index in indices]
        source_rows.append(joined := "\0".join(cells))
        if (values := _parse_plain_numbers(cells, joined)) is None:
            values = list(map(parse_cell, cells))
            for index in (index for index, value in enumerate(values) if math.isnan(value)):
                if "\0" in cells[index]:
                    raise InputError(f'{table.path} is not UTF-8 text: save it as "CSV UTF-8"')
                if not is_missing(cells[index]):
                    words[to_parse[index]][len(lines)] = sys.intern(cells[index])
                cells[index] = ""
            joined = "".join(cells)
        marks.update(line, cells, joined)
        buffer.fromlist(values)
        lines.append(line)
        for name, index in positions.items():
            text[name].append(row[index])
    if not lines:
        raise InputError(f"{table.path} has no rows under its header, {format_names(table.header)}")
    check_table_size(len(lines), len(table.header), table.path)
    marks.raise_if_ambiguous()
    numbers = np.frombuffer(buffer).reshape(len(lines), len(to_parse))
    if len(to_parse) < len(numeric):
        by_name = {**table.numbers, **dict(zip(to_parse, numbers.T, strict=True))}
        numbers = np.stack([by_name[name] for name in numeric], axis=1, dtype=np.float64)
    others = filterfalse(set(numeric).__contains__, table.header)
    columns = {name: to_text_array(text.get(name) or table.numbers[name]) for name in others}
    return ParsedColumns(numbers, words, columns, np.array(lines, np.int64), to_parse, source_rows)


def _parse_plain_numbers(cells: list[str], text: str) -> list[float] | None:
    """Parse a row's `cells`, which `text` joins, quickly. Return None unless all are finite."""
    try:
        values = list(map(float, text.replace(",", ".").split("\0") if "," in text else cells))
    except ValueError:
        return None
    is_plain = "_" not in text and len(values) == len(cells) and math.isfinite(sum(values))
    return values if is_plain else None


class _DecimalMarkCheck:
    """A check that a table's numbers use one decimal mark, and that 1,234 can't mean thousands."""

    def __init__(self, table: RawTable, names: Sequence[str]) -> None:
        """Start checking the numeric columns `names` of `table`."""
        self._table, self._names = table, names
        self._examples: dict[str, str] = {}  # the first number with each mark, and its location
        # The thousands separator that goes with this delimiter, until a number rules it out.
        self._suspect_mark: str | None = "." if table.delimiter == ";" else ","

    def update(self, line: int, cells: list[str], text: str) -> None:
        """Record which marks occur in one row's numbers: the `cells`, which `text` joins."""
        for mark in ".,":
            if mark in text and (mark not in self._examples or mark == self._suspect_mark):
                marked = [cell for cell in cells if mark in cell]
                name = self._names[cells.index(marked[0])]
                example = f"{marked[0]} in {self._table.locate(line)}, column {name!r}"
                self._examples.setdefault(mark, example)
                if mark == self._suspect_mark and not all(map(_MAYBE_THOUSANDS.fullmatch, marked)):
                    self._suspect_mark = None

    def raise_if_ambiguous(self) -> None:
        """Raise InputError if both marks occurred, or one that may separate thousands."""
        if len(self._examples) > 1:
            raise InputError(
                f"{self._table.path} has numbers with a point ({self._examples['.']}) and with a "
                f"comma ({self._examples[',']}): use one decimal mark and no thousands separators"
            )
        if self._suspect_mark in self._examples:
            raise InputError(
                f"{self._table.path}: {self._examples[self._suspect_mark]} may be a decimal or "
                "thousands: save it with commas between cells, decimal points and no thousands "
                "separators"
            )


def find_landmark_columns(header: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Find the pairs of columns NAME_x and NAME_y, and return them by landmark NAME."""
    columns = {normalize_name(name).replace(" ", "_"): name for name in header}
    names = [key[:-2] for key in columns if key.endswith("_x") and f"{key[:-1]}y" in columns]
    return {name: (columns[f"{name}_x"], columns[f"{name}_y"]) for name in names}


def read_feature_table(
    table: RawTable,
    roles: Roles,
    features: Sequence[str] | None,
    known: Mapping[str, Sequence[str]],
    *,
    keep_ids: bool,
) -> Dataset:
    """Read all rows of `table` into a dataset of numeric and categorical features.

    Parameters
    ----------
    table : RawTable
        The open table.
    roles : Roles
        The columns that are not plain features, spelled as in the table's header.
    features : sequence of str, or None
        A trained model's features. Only these are read, and only the categorical ones may hold
        text. If None, every column without another role is a feature, of an inferred type.
    known : mapping of str to sequence of str
        A trained model's categories, by feature.
    keep_ids : bool
        Whether a column that numbers the rows stays a feature.
    """
    names = _match_features(table, features) if features else _columns_without_role(table, roles)
    known = {n: known[f] for n, f in zip(names, features or (), strict=False) if f in known}
    declared = {*roles.categorical, *known, *(() if features else table.categorical)}
    numeric = [name for name in names if name not in declared]
    if table.has_lines and not features:
        table = replace(table, rows=_drop_footer(table))
    parsed = parse_columns(table, numeric)
    columns = parsed.text | _recover_text_columns(table, parsed, numeric, trained=bool(features))
    X = parsed.numbers
    if len(numeric) < len(names):
        X = np.empty((len(X), len(names)))
        X[:, [name not in declared for name in names]] = parsed.numbers
    categories, merged = {}, []
    for index, name in enumerate(names):
        if (cells := columns.pop(name, None)) is None:
            continue
        distinct = dict.fromkeys(cells)
        if name in known:
            keys = matched_category_keys(distinct, known[name])
        else:
            keys = category_keys(distinct, verbatim=name in roles.categorical)
        X[:, index], categories[index] = factorize(cells, keys)
        if name not in known:
            kept = set(categories[index])
            merged += [(index, cell) for cell in distinct if keys[cell] and cell not in kept]
    if roles.label not in columns:  # it is one of the model's features
        roles = replace(roles, label=None)
    dataset = Dataset(
        table.path,
        roles,
        columns,
        features=X,
        feature_names=tuple(features or names),
        lines=parsed.lines if table.has_lines else None,
        categories=categories,
        header=tuple(table.header),
    )
    if features:
        return dataset
    check_single_header(dataset)
    dataset = drop_unusable_features(dataset, keep_ids=keep_ids)
    if strays := [f"{names[i]}={cell}" for i, cell in merged if names[i] in dataset.feature_names]:
        warnings.warn(
            f"{table.path}: {format_names(strays)} count as the categories that differ from them "
            "only in case, spaces or a final period; `categorical` keeps them apart",
            stacklevel=2,
        )
    return dataset


def _columns_without_role(table: RawTable, roles: Roles) -> list[str]:
    """Return the names of the columns that are not the label, group, id or split, or ignored."""
    taken = {roles.label, roles.group, roles.id, *roles.ignore, match_name("split", table.header)}
    names = [name for name in table.header if name not in taken]
    if not names:
        raise InputError(f"{table.path} has no column of features, and none named 'file'")
    check_limit(len(names), MAX_FEATURES, "features", table.path, "keep fewer")
    return names


def _match_features(table: RawTable, features: Sequence[str]) -> list[str]:
    """Return the table's spelling of each of a model's `features`, or raise if any is absent."""
    spellings = {normalize_name(name): name for name in table.header}
    spellings = {key.removeprefix("# "): name for key, name in spellings.items()} | spellings
    if absent := [name for name in features if normalize_name(name) not in spellings]:
        advice = f"; if that is a row of data, {NO_HEADER_ADVICE}"
        raise InputError(
            f"{table.path} lacks columns that the model was trained on: {format_names(absent)}; "
            f"it has {format_names(table.header)}{advice if table.header_is_like_data else ''}"
        )
    return [spellings[normalize_name(name)] for name in features]


def _drop_footer(table: RawTable) -> Iterator[NumberedRow]:
    """Yield the table's rows, leaving out notes and totals at its end with a warning."""
    pending: list[NumberedRow] = []
    counts: Counter[str] = Counter()
    for line, cells in table.rows:
        pending.append((line, cells))
        first = cells[0]
        counts[first] += 1  # a footer's first cell occurs nowhere else in the column
        is_note = len(cells) > 2 and not any(cells[1:]) and np.isnan(parse_float(first))
        if counts[first] > 1 or not (is_note or first.casefold().rstrip(":") in _TOTAL_ROW_NAMES):
            yield from pending
            pending.clear()
    if pending:
        location = f"{table.path}, {table.locate(pending[0][0])}"
        notes = format_names([cells[0] for _, cells in pending])
        warnings.warn(f"{location}: left out as a footer: {notes}", stacklevel=2)


def _recover_text_columns(
    table: RawTable, parsed: ParsedColumns, numeric: Sequence[str], *, trained: bool
) -> dict[str, Array]:
    """Return, as text, those of the `numeric` columns that turned out to hold categories.

    Raises one InputError that names every column whose words are errors among numbers. For a
    `trained` model, every word in a numeric column is an error.
    """
    text_columns, errors = [], []
    for name, values in zip(numeric, parsed.numbers.T, strict=True):
        if not (words := parsed.words.get(name)):
            continue
        row, word = next(iter(words.items()))
        example = f"{table.locate(parsed.lines[row])}: column {name!r} holds {word!r}"
        kind = "invalid" if trained else _infer_column_kind(values, Counter(words.values()))
        if kind == "invalid":
            errors.append(example + (f" and {len(words) - 1:,} more" if len(words) > 1 else ""))
            continue
        if kind == "mixed":
            message = f"{table.path}, {example} among numbers, so it is read as categories"
            warnings.warn(message, stacklevel=2)
        text_columns.append(name)
    if (unreported := len(errors) - _MAX_REPORTED_COLUMNS) > 0:
        errors[_MAX_REPORTED_COLUMNS:] = [f"and so do {unreported:,} more columns"]
    if errors:
        advice = "Put a number or a blank there, or name the column with `categorical` or `ignore`"
        if trained:
            advice = "The model needs a plain number or a blank there"
        raise InputError(f"{table.path}, {'; '.join(errors)}. {advice}")
    return {name: _shorten_numbers(c) for name, c in parsed.source_text(text_columns).items()}


def _shorten_numbers(cells: Array) -> Array:
    """Write the numbers in a column of text in their shortest form, unless two would become one."""
    numbers = {cell: parse_float(cell) for cell in set(cells)}
    short = {cell: format_cell(number) for cell, number in numbers.items() if not np.isnan(number)}
    if not short or len(set(short.values())) < len(short):
        return cells
    return np.array([short.get(cell, cell) for cell in cells], object)


def _infer_column_kind(
    values: Float64Array, words: Counter[str]
) -> Literal["text", "mixed", "invalid"]:
    """Decide whether a column is text, categories mixed with numbers, or numbers with errors.

    `values` holds its numbers, with NaN in the other rows. `words` counts its non-numeric cells.
    """
    numbers = values[~np.isnan(values)]
    n_filled = len(numbers) + words.total()
    n_amounts = sum(count for word, count in words.items() if _AMOUNT.fullmatch(word))
    if any(map(_FAILED_NUMBER.fullmatch, words)) and len(numbers):
        return "invalid"
    if 2 * (len(numbers) + n_amounts) < n_filled:
        return "mixed" if (numbers % 1).any() else "text"
    if not len(numbers):
        are_codes = all(_CODE.fullmatch(word) or not _AMOUNT.fullmatch(word) for word in words)
        return "text" if are_codes and len(words) <= FEW_VALUES else "invalid"
    is_scale = (  # such as 2, 3, 4 and "5 or more"
        not (numbers % 1).any()
        and len(np.unique(numbers)) + len(words) <= FEW_VALUES
        and min(words.values()) >= max(3, n_filled / 20)
    )
    are_serial_numbers = len(words) > FEW_VALUES and words.total() - n_amounts > n_filled / 10
    return "mixed" if is_scale or are_serial_numbers else "invalid"
