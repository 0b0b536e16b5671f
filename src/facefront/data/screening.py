"""Finding what a training table holds besides data: ids, free text and a second header."""

import re
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np

from facefront.base.arrays import Array
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.data.cells import parse_float
from facefront.data.dataset import Dataset
from facefront.data.encoding import MAX_CATEGORIES

FEW_VALUES = 20  # a column with more distinct values is not obviously categorical

_MIN_ROWS = 10  # in fewer, any column may look like an id, and any row like a header
_MIN_UNIQUE_FRACTION = 0.9  # of an id's values, since a few rows may be there twice
_MIN_ROWS_PER_CATEGORY = 4  # on average, for a value that occurs once to stand out
_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|nr|no)\.?|id[ _.-].*|idx|index|row([ _.]?num(ber)?)?|#|unnamed: \d+)"
    r"|.*[a-z]I[Dd]"
)


def check_single_header(dataset: Dataset) -> None:
    """Raise InputError if the first row is a second header, such as the questions of a survey.

    A row counts as one if it has no numbers, and a text of its own in every column of recurring
    categories.
    """
    assert dataset.features is not None
    numbers = np.delete(dataset.features[0], list(dataset.categories))
    if len(dataset) < _MIN_ROWS or not np.isnan(numbers).all():
        return
    names = [dataset.feature_names[index] for index in dataset.categories]
    headings = []
    for cells in map(dataset.column, filter(None, (*names, dataset.roles.label))):
        counts = Counter(cells)
        if cells[0] and _MIN_ROWS_PER_CATEGORY * (len(counts) - 1) <= len(cells):
            if counts[cells[0]] > 1 or not np.isnan(parse_float(cells[0])):
                return
            headings.append(cells[0])
    if len(headings) > 1:
        raise InputError(
            f"{dataset.place(0)} looks like a second header, since no other row has "
            f"{format_names(headings, 3)}: delete it, or move it down if it is data"
        )


def drop_unusable_features(dataset: Dataset, *, keep_ids: bool) -> Dataset:
    """Move features that are empty, free text or ids to `dataset.columns`, with a warning."""
    assert dataset.features is not None
    X, names = dataset.features, dataset.feature_names
    reasons = dict.fromkeys(np.flatnonzero(np.isnan(X).all(axis=0)).tolist(), "is empty")
    for index, categories in dataset.categories.items():
        codes = X[~np.isnan(X[:, index]), index].astype(np.int64)
        counts = np.sort(np.bincount(codes))[-MAX_CATEGORIES:]
        is_free_text = len(categories) > FEW_VALUES and 2 * counts[counts > 1].sum() < len(codes)
        if is_free_text and names[index] not in dataset.roles.categorical:
            reasons[index] = f"has {len(categories):,} different texts, as names and dates do"
    if len(reasons) == len(names):
        raise InputError(
            f"{dataset.source} has no usable feature: column {names[0]!r} {reasons[0]} "
            "(a column of images is named 'file')"
        )
    for index, name in enumerate(() if keep_ids else names):
        if index in reasons or index in dataset.categories:
            continue
        is_id = _numbers_the_rows(X[:, index], name, is_first=name == dataset.header[0])
        if is_id and len(reasons) + 1 < len(names):
            reasons[index] = "numbers the rows (an empty `id` keeps it)"
        elif is_id or _ID_NAME.fullmatch(name):
            warnings.warn(
                f"{dataset.source}: column {name!r} looks like an id, yet is used as a feature: "
                "leave it out with `id`, `group` or `ignore`",
                stacklevel=2,
            )
    if not reasons:
        return dataset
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


def _numbers_the_rows(values: Array, name: str, *, is_first: bool) -> bool:
    """Return whether a column of numbers is a row counter or an id.

    A column counts as one if it holds distinct integers, and is named like an id, or mostly steps
    by one, or is a first column that would do so if the rows were sorted by it.
    """
    head = values[:FEW_VALUES]  # rules out most columns at no cost
    if len(values) < _MIN_ROWS or (head % 1 > 0).any() or 2 * len(set(head.tolist())) < len(head):
        return False
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) < max(_MIN_ROWS, _MIN_UNIQUE_FRACTION * len(values)) or (distinct % 1).any():
        return False
    steps_by_one = np.mean(np.abs(np.diff(values)) == 1) > 0.5
    is_shuffled = is_first and len(values) > FEW_VALUES and np.mean(np.diff(distinct) == 1) > 0.7
    return bool(_ID_NAME.fullmatch(name) or steps_by_one or is_shuffled)
