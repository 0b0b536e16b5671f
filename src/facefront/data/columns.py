"""Parsing a table's columns, and deciding which hold numbers, categories or no usable feature."""

import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse, islice
from typing import Literal

import numpy as np

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.base.checks import MAX_FEATURES
from facefront.base.errors import InputError
from facefront.base.limits import MAX_ARRAY_BYTES, check_limit
from facefront.base.names import format_names, match_name, normalize_name
from facefront.data.cells import factorize, is_missing, parse_float, to_text_array
from facefront.data.dataset import Dataset, Roles
from facefront.data.encoding import MAX_CATEGORIES
from facefront.data.formats.tables import NO_HEADER_ADVICE, NumberedRow, RawTable, check_table_size

_FEW_VALUES = 20  # a column with more distinct values is not obviously categorical
_MIN_ROWS_OF_COUNTER = 10
_MAX_REPORTED_COLUMNS = 30
_TOTAL_ROW_NAMES = ("total", "totals", "grand total", "sum")

_ID_NAME = re.compile(r"(.*[ _])?(id|index)|unnamed: \d+")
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
    rows: list[Float64Array] = []
    for line, row in islice(table.rows, MAX_ARRAY_BYTES // (8 * len(table.header)) + 1):
        cells = [row[index] for index in indices]
        if (values := _parse_plain_numbers(cells)) is None:
            values = np.array([parse_float(cell) for cell in cells])
            for index in np.isnan(values).nonzero()[0].tolist():
                if not is_missing(cells[index]):
                    words[to_parse[index]][len(rows)] = sys.intern(cells[index])
                cells[index] = ""
        marks.update(line, cells)
        rows.append(values)
        lines.append(line)
        for name, index in positions.items():
            text[name].append(row[index])
    if not rows:
        raise InputError(f"{table.path} has no rows under its header, {format_names(table.header)}")
    check_table_size(len(rows), len(table.header), table.path)
    marks.raise_if_ambiguous()
    numbers = np.array(rows)
    if len(to_parse) < len(numeric):
        by_name = {**table.numbers, **dict(zip(to_parse, numbers.T, strict=True))}
        numbers = np.stack([by_name[name] for name in numeric], axis=1, dtype=np.float64)
    others = filterfalse(set(numeric).__contains__, table.header)
    columns = {name: to_text_array(text.get(name) or table.numbers[name]) for name in others}
    return ParsedColumns(numbers, words, columns, np.array(lines, np.int64))


def _parse_plain_numbers(cells: list[str]) -> Float64Array | None:
    """Parse a whole row in one fast call. Return None unless every cell is a finite number."""
    text = "\0".join(cells)
    try:
        values = np.array(text.replace(",", ".").split("\0") if "," in text else cells, np.float64)
    except ValueError:
        return None
    return values if "_" not in text and np.isfinite(values).all() else None


class _DecimalMarkCheck:
    """A check that a table's numbers use one decimal mark, and that 1,234 can't mean thousands."""

    def __init__(self, table: RawTable, names: Sequence[str]) -> None:
        """Start checking the numeric columns `names` of `table`."""
        self._table, self._names = table, names
        self._examples: dict[str, str] = {}  # the first number with each mark, and its location
        # The thousands separator that goes with this delimiter, until a number rules it out.
        self._suspect_mark: str | None = "." if table.delimiter == ";" else ","

    def update(self, line: int, cells: list[str]) -> None:
        """Record which marks occur in one row's numbers, given as text."""
        text = "".join(cells)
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


def read_feature_table(table: RawTable, roles: Roles, features: Sequence[str] | None) -> Dataset:
    """Read all rows of `table` into a dataset of numeric and categorical features.

    Parameters
    ----------
    table : RawTable
        The open table.
    roles : Roles
        The columns that are not plain features, spelled as in the table's header.
    features : sequence of str, or None
        A trained model's features. Only these are read, and only those in `roles.categorical` may
        hold text. If None, every column without another role is a feature, of an inferred type.
    """
    names = _match_features(table, features) if features else _columns_without_role(table, roles)
    declared = {*roles.categorical, *(() if features else table.categorical)}
    numeric = [name for name in names if name not in declared]
    if table.has_lines and not features:
        table = replace(table, rows=_drop_footer(table))
    parsed = parse_columns(table, numeric)
    columns = parsed.text | _recover_text_columns(table, parsed, numeric, trained=bool(features))
    X = parsed.numbers
    if len(numeric) < len(names):
        X = np.empty((len(X), len(names)))
        X[:, [name not in declared for name in names]] = parsed.numbers
    categories = {}
    for index, name in enumerate(names):
        if name in columns:
            X[:, index], categories[index] = factorize(columns.pop(name))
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
    if not features:
        dataset = _drop_unusable_features(dataset)
        _warn_of_id_features(dataset)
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
    columns, errors = {}, []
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
        columns[name] = to_text_array(values)
        columns[name][list(words)] = list(words.values())
    if (unreported := len(errors) - _MAX_REPORTED_COLUMNS) > 0:
        errors[_MAX_REPORTED_COLUMNS:] = [f"and so do {unreported:,} more columns"]
    if errors:
        advice = "Put a number or a blank there, or name the column with `categorical` or `ignore`"
        if trained:
            advice = "The model needs a plain number or a blank there"
        raise InputError(f"{table.path}, {'; '.join(errors)}. {advice}")
    return columns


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
        return "text" if are_codes and len(words) <= _FEW_VALUES else "invalid"
    is_scale = (  # such as 2, 3, 4 and "5 or more"
        not (numbers % 1).any()
        and len(np.unique(numbers)) + len(words) <= _FEW_VALUES
        and min(words.values()) >= max(3, n_filled / 20)
    )
    are_serial_numbers = len(words) > _FEW_VALUES and words.total() - n_amounts > n_filled / 10
    return "mixed" if is_scale or are_serial_numbers else "invalid"


def _drop_unusable_features(dataset: Dataset) -> Dataset:
    """Move features that are empty or hold free text to `dataset.columns`, with a warning."""
    assert dataset.features is not None
    X, names = dataset.features, dataset.feature_names
    reasons = dict.fromkeys(np.flatnonzero(np.isnan(X).all(axis=0)).tolist(), "is empty")
    for index, categories in dataset.categories.items():
        codes = X[~np.isnan(X[:, index]), index].astype(np.int64)
        counts = np.sort(np.bincount(codes))[-MAX_CATEGORIES:]
        is_free_text = len(categories) > _FEW_VALUES and 2 * counts[counts > 1].sum() < len(codes)
        if is_free_text and names[index] not in dataset.roles.categorical:
            reasons[index] = f"has {len(categories):,} different texts, as names and dates do"
    if not reasons:
        return dataset
    if len(reasons) == len(names):
        raise InputError(
            f"{dataset.source} has no usable feature: column {names[0]!r} {reasons[0]} "
            "(a column of images is named 'file')"
        )
    summary = "; ".join(f"column {names[index]!r} {reason}" for index, reason in reasons.items())
    warnings.warn(f"{dataset.source}: left out of the features: {summary}", stacklevel=2)
    kept, old = [index for index in range(len(names)) if index not in reasons], dataset.categories
    return replace(
        dataset,
        columns=dataset.columns | {names[index]: dataset.column(names[index]) for index in reasons},
        features=np.ascontiguousarray(X[:, kept]),
        feature_names=tuple(names[index] for index in kept),
        categories={position: old[index] for position, index in enumerate(kept) if index in old},
    )


def _warn_of_id_features(dataset: Dataset) -> None:
    """Warn of each numeric feature that counts the rows, or that is named like an id."""
    assert dataset.features is not None
    steps = np.diff(dataset.features, axis=0)
    is_counter = (steps == 1).all(axis=0) & (len(dataset) >= _MIN_ROWS_OF_COUNTER)
    for index, name in enumerate(dataset.feature_names):
        is_id = is_counter[index] or _ID_NAME.fullmatch(normalize_name(name))
        if is_id and index not in dataset.categories:
            warnings.warn(
                f"{dataset.source}: column {name!r} looks like an id, yet is used as a feature: "
                "leave it out with `id` or `ignore`",
                stacklevel=2,
            )
