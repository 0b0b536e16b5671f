"""From a table's text and blanks to finite numbers: one-hot encoding and imputing."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.base.limits import MAX_ARRAY_BYTES, check_limit
from facefront.base.names import format_names
from facefront.data.cells import category_key
from facefront.data.dataset import Dataset

MOST_CATEGORIES = 100  # of one column; rarer ones get no indicator

_TELLING_BLANKS = 0.05  # from this share of its rows on, a column's blanks get an indicator


@dataclass(frozen=True)
class Categories:
    """A column of text. A row has a 1 in its category's indicator, if that has one."""

    column: int
    indicated: tuple[str, ...]  # "" stands for a blank
    baseline: str | None = None  # of only two categories, the commoner needs no indicator


@dataclass(frozen=True, eq=False)
class Encoding:
    """What training taught about a table's columns.

    An encoded row holds the columns of numbers, with `fills` for their blanks; then a 1 or 0 for
    whether each `flagged` column was blank; then the indicators of each of the `categories`.
    """

    fills: Float64Array  # each column's median; 0 for text
    flagged: Int64Array
    categories: tuple[Categories, ...]

    def __post_init__(self) -> None:
        if self.fills.ndim != 1 or self.flagged.ndim != 1 or not np.isfinite(self.fills).all():
            raise InputError("the encoding needs one finite number for each column")
        special = [*self.flagged.tolist(), *(text.column for text in self.categories)]
        if len(set(special).intersection(range(len(self.fills)))) != len(special):
            raise InputError("the encoding names a column twice, or one that does not exist")

    @staticmethod
    def learn(training: Dataset) -> "Encoding":
        assert training.features is not None
        values = training.features
        blank = np.isnan(values)
        fills = np.zeros(values.shape[1])
        numeric = np.setdiff1d(np.arange(len(fills)), list(training.categories))
        for column in numeric[~blank[:, numeric].all(axis=0)]:
            fills[column] = np.median(values[~blank[:, column], column])
        shares = blank.mean(axis=0)[numeric]
        categories = []
        for column in training.categories:
            counts = Counter(training.column(training.feature_names[column]).tolist())
            names = tuple(name for name, _ in counts.most_common(MOST_CATEGORIES))
            is_binary = len(names) == 2
            categories.append(
                Categories(column, names[is_binary:], names[0] if is_binary else None)
            )
        flagged = numeric[(shares >= _TELLING_BLANKS) & (shares < 1)]
        return Encoding(fills, flagged.astype(np.int64), tuple(categories))

    @cached_property
    def numeric(self) -> Int64Array:
        """The columns that hold numbers."""
        return np.delete(np.arange(len(self.fills)), [text.column for text in self.categories])

    @cached_property
    def sources(self) -> Int64Array:
        """For each encoded feature, the column that it comes from."""
        indicators = [np.full(len(text.indicated), text.column) for text in self.categories]
        return np.concatenate([self.numeric, self.flagged, *indicators])

    @property
    def only_fills(self) -> bool:
        """Whether a row of finite numbers is its own encoding."""
        return not (self.categories or len(self.flagged))

    def names(self, columns: Sequence[str]) -> tuple[str, ...]:
        """A name for each encoded feature, such as "age", "age is blank" and "sex=male"."""
        indicators = [
            *((column, "") for column in self.flagged),
            *((text.column, name) for text in self.categories for name in text.indicated),
        ]
        return (
            *(columns[column] for column in self.numeric),
            *(
                f"{columns[i]}={name}" if name else f"{columns[i]} is blank"
                for i, name in indicators
            ),
        )

    def encode(self, dataset: Dataset) -> Array:
        """(rows, encoded features), all finite. One warning counts what had to be made up."""
        assert dataset.features is not None
        values, names = dataset.features, dataset.feature_names
        blank = np.isnan(values)
        if self.only_fills and not blank.any():
            return values
        size = 8 * len(values) * len(self.sources)
        check_limit(size, MAX_ARRAY_BYTES, "bytes when encoded", dataset.source, "keep fewer rows")
        parts = [np.where(blank, self.fills, values)[:, self.numeric], blank[:, self.flagged]]
        unknown: Counter[str] = Counter()
        for text in self.categories:
            cells = dataset.column(names[text.column]).tolist()
            places = {category_key(name): place for place, name in enumerate(text.indicated)}
            if text.baseline is not None:
                places[category_key(text.baseline)] = -1
            place_of = {cell: places.get(category_key(cell)) for cell in set(cells)}
            unknown.update(f"{names[text.column]}={c}" for c in cells if place_of[c] is None)
            chosen = np.array([place_of[cell] for cell in cells], np.float64)
            parts.append(chosen[:, None] == np.arange(len(text.indicated)))
        counts = zip(self.numeric.tolist(), blank.sum(axis=0)[self.numeric].tolist(), strict=True)
        _warn(dataset, {names[column]: count for column, count in counts if count}, unknown)
        return np.hstack(parts, dtype=np.float64)


def _warn(dataset: Dataset, blanks: dict[str, int], unknown: Counter[str]) -> None:
    notes = []
    if blanks:
        notes.append(
            f"{sum(blanks.values()):,} missing values in {format_names(blanks)} are filled with their "
            "column's median in training"
        )
    if unknown:
        notes.append(
            f"{unknown.total():,} cells hold a category that was absent or rare in training, and "
            f"count as its column's baseline or as none: {format_names(unknown)}"
        )
    if notes:
        warnings.warn(f"{dataset.source}: {'; '.join(notes)}", stacklevel=3)
