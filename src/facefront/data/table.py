"""A sheet as a table of features: which of its columns hold numbers, categories or neither."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.base.checks import MAX_FEATURES
from facefront.base.errors import InputError
from facefront.base.limits import check_limit
from facefront.base.names import format_names, match_name, normalize_name
from facefront.data.cells import as_number, as_text, categorise
from facefront.data.dataset import Dataset, Roles
from facefront.data.encoding import MOST_CATEGORIES
from facefront.data.formats.csv import Row
from facefront.data.formats.decimals import NumberColumns, read_rows
from facefront.data.formats.sheet import NO_HEADER_ADVICE, Sheet

_ID_NAME = re.compile(r"(.*[ _])?(id|index)|unnamed: \d+")
_FEWEST_ROWS_OF_AN_ID = 10
_FEW_VALUES = 20
_TOTALS = ("total", "totals", "grand total", "sum")
_MOST_FAULTS_NAMED = 30

_AMOUNT = re.compile(r"[-+(<>~'$€£¥ ]*[0-9][0-9.,'\u2019\s]*(%|[$€£¥)-]|°?[^\W\d]{0,4})")
_CODE = re.compile(r"[0-9]+ ?[^\W\d]+")  # such as 1st or 2B
_FAILED_NUMBER = re.compile(r"#[A-Z/0]+[!?]|[-+]?(inf|infinity|[0-9.]+e[-+]?[0-9]+)", re.IGNORECASE)


def read_table(sheet: Sheet, roles: Roles, features: Sequence[str] | None) -> Dataset:
    """The sheet's rows. `roles` must spell the columns as its header does.

    With a model's `features`, only those are read, and only those in `roles.categorical` may hold
    text. Without, each column that has no other role is read as what it mostly holds.
    """
    names = _matching_columns(sheet, features) if features else _free_columns(sheet, roles)
    declared = {*roles.categorical, *(() if features else sheet.categorical)}
    numeric = [name for name in names if name not in declared]
    numbers = NumberColumns(sheet, numeric, blanks=True, advice=None)
    if sheet.has_lines and not features:
        sheet = replace(sheet, rows=_without_footer(sheet))
    columns, values, lines = read_rows(sheet, numbers)

    faults = []
    for index, name in enumerate(numeric):
        if (words := numbers.words.get(name)) is None:
            continue
        row, word = next(iter(words.items()))
        example = f"{sheet.place(lines[row])}: column {name!r} holds {word!r}"
        kind = "faulty" if features else _kind_of_text(values[:, index], Counter(words.values()))
        if kind == "faulty":
            faults.append(example + (f" and {len(words) - 1:,} more" if len(words) > 1 else ""))
            continue
        if kind == "mixed":
            warnings.warn(
                f"{sheet.path}, {example} among numbers, so it is read as categories", stacklevel=2
            )
        columns[name] = as_text(values[:, index])
        columns[name][list(words)] = list(words.values())
    if faults:
        raise _faulty_columns(sheet, faults, trained=bool(features))

    if len(numeric) < len(names):
        values, parsed = np.empty((len(lines), len(names))), values
        values[:, [name not in declared for name in names]] = parsed
    categories = {}
    for index, name in enumerate(names):
        if name in columns:
            values[:, index], categories[index] = categorise(columns.pop(name))
    dataset = Dataset(
        sheet.path,
        roles if roles.label in columns else replace(roles, label=None),  # it may be a feature
        columns,
        values,
        tuple(features or names),
        lines=lines if sheet.has_lines else None,
        categories=categories,
        header=tuple(sheet.header),
    )
    return dataset if features else _without_useless_columns(dataset)


def _without_footer(sheet: Sheet) -> Iterator[Row]:
    """The rows, less any notes and totals at the end: each starts with a text of its own."""
    held: list[Row] = []
    seen: Counter[str] = Counter()
    for line, cells in sheet.rows:
        held.append((line, cells))
        first = cells[0]
        is_note = len(cells) > 2 and not any(cells[1:]) and np.isnan(as_number(first))
        seen[first] += 1
        if seen[first] > 1 or not (is_note or first.casefold().rstrip(":") in _TOTALS):
            yield from held
            held.clear()
    if held:
        notes = format_names([cells[0] for _, cells in held])
        warnings.warn(
            f"{sheet.path}, {sheet.place(held[0][0])}: left out as a footer: {notes}", stacklevel=2
        )


def _free_columns(sheet: Sheet, roles: Roles) -> list[str]:
    taken = {roles.label, roles.group, roles.id, *roles.ignore, match_name("split", sheet.header)}
    names = [name for name in sheet.header if name not in taken]
    if not names:
        raise InputError(f"{sheet.path} has no column of features, and none named 'file'")
    check_limit(len(names), MAX_FEATURES, "features", sheet.path, "keep fewer")
    return names


def _matching_columns(sheet: Sheet, features: Sequence[str]) -> list[str]:
    spelling = {normalize_name(name): name for name in sheet.header}
    if missing := [name for name in features if normalize_name(name) not in spelling]:
        advice = f"; if that is a row of data, {NO_HEADER_ADVICE}" * sheet.header_is_like_data
        raise InputError(
            f"{sheet.path} lacks columns that the model was trained on: {format_names(missing)}; "
            f"it has {format_names(sheet.header)}{advice}"
        )
    return [spelling[normalize_name(name)] for name in features]


def _kind_of_text(values: Float64Array, words: Counter[str]) -> Literal["text", "mixed", "faulty"]:
    """Whether a column's `words` are categories, categories among numbers, or faults in numbers.

    `values` are its numbers, and NaN in the other rows.
    """
    numbers = values[~np.isnan(values)]
    filled = len(numbers) + words.total()
    amounts = sum(count for word, count in words.items() if _AMOUNT.fullmatch(word))
    if any(map(_FAILED_NUMBER.fullmatch, words)) and len(numbers):
        return "faulty"
    if 2 * (len(numbers) + amounts) < filled:
        return "mixed" if (numbers % 1).any() else "text"
    if not len(numbers):
        codes = all(_CODE.fullmatch(word) or not _AMOUNT.fullmatch(word) for word in words)
        return "text" if codes and len(words) <= _FEW_VALUES else "faulty"
    is_scale = (  # such as 2, 3, 4 and "5 or more"
        not (numbers % 1).any()
        and len(np.unique(numbers)) + len(words) <= _FEW_VALUES
        and min(words.values()) >= max(3, filled / 20)
    )
    are_codes = len(words) > _FEW_VALUES and words.total() - amounts > filled / 10  # as of tickets
    return "mixed" if is_scale or are_codes else "faulty"


def _faulty_columns(sheet: Sheet, faults: list[str], *, trained: bool) -> InputError:
    if (unnamed := len(faults) - _MOST_FAULTS_NAMED) > 0:
        faults = [*faults[:_MOST_FAULTS_NAMED], f"and so do {unnamed:,} more columns"]
    advice = (
        "The model needs a plain number or a blank there"
        if trained
        else "Put a number or a blank there, or name the column with `categorical` or `ignore`"
    )
    return InputError(f"{sheet.path}, {'; '.join(faults)}. {advice}")


def _without_useless_columns(dataset: Dataset) -> Dataset:
    """Leave out features that are empty or hold free text, and warn of those that look like ids."""
    assert dataset.features is not None
    values, names = dataset.features, dataset.feature_names
    useless = dict.fromkeys(np.flatnonzero(np.isnan(values).all(axis=0)).tolist(), "is empty")
    for index, categories in dataset.categories.items():
        codes = values[:, index]
        sizes = np.sort(np.bincount(codes[~np.isnan(codes)].astype(np.int64)))[-MOST_CATEGORIES:]
        recur = 2 * sizes[sizes > 1].sum() >= np.count_nonzero(~np.isnan(codes))
        asked_for = names[index] in dataset.roles.categorical
        if len(categories) > _FEW_VALUES and not (recur or asked_for):
            useless[index] = f"has {len(categories):,} different texts, as names and dates do"
    if len(useless) == len(names):
        raise InputError(
            f"{dataset.source} has no usable feature: column {names[0]!r} {useless[0]} "
            "(a column of pictures is named 'file')"
        )
    if useless:
        reasons = "; ".join(f"column {names[index]!r} {why}" for index, why in useless.items())
        warnings.warn(f"{dataset.source}: left out of the features: {reasons}", stacklevel=2)
        kept = [index for index in range(len(names)) if index not in useless]
        left_out = {names[index]: dataset.column(names[index]) for index in useless}
        dataset = replace(
            dataset,
            columns=dataset.columns | left_out,
            features=np.ascontiguousarray(values[:, kept]),
            feature_names=tuple(names[index] for index in kept),
            categories={
                new: dataset.categories[old]
                for new, old in enumerate(kept)
                if old in dataset.categories
            },
        )
    _warn_of_ids(dataset)
    return dataset


def _warn_of_ids(dataset: Dataset) -> None:
    assert dataset.features is not None
    steps = np.diff(dataset.features, axis=0)
    counts_rows = (steps == 1).all(axis=0) & (len(dataset) >= _FEWEST_ROWS_OF_AN_ID)
    for index, name in enumerate(dataset.feature_names):
        if index not in dataset.categories and (
            counts_rows[index] or _ID_NAME.fullmatch(normalize_name(name))
        ):
            warnings.warn(
                f"{dataset.source}: column {name!r} looks like an id, yet is used as a feature: "
                "leave it out with `id` or `ignore`",
                stacklevel=2,
            )
