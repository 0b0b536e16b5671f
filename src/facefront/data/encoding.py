"""Median imputation and one-hot encoding, stored as plain values that the exporters can compile."""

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
from facefront.data.cells import category_matcher
from facefront.data.dataset import Dataset

MAX_CATEGORIES = 100  # per column; rarer categories get no indicator

_MIN_MISSING_FRACTION = 0.05  # of a column's rows, for it to get a missing-value indicator


@dataclass(frozen=True)
class Categories:
    """The one-hot encoding of one categorical column."""

    column: int
    indicated: tuple[str, ...]  # the categories that have an indicator; "" is a missing value
    baseline: str | None = None  # the more common of only two categories, which needs none

    @property
    def known(self) -> tuple[str, ...]:
        """All the categories that the model knows, from the most common one on."""
        return self.indicated if self.baseline is None else (self.baseline, *self.indicated)

    def encode(self, cells: Sequence[str]) -> tuple[Array, list[str]]:
        """Return the (n_cells, n_indicated) boolean indicators, and the cells that are unknown."""
        indices: dict[str | None, int] = {self.baseline: -1} if self.baseline is not None else {}
        indices |= {name: index for index, name in enumerate(self.indicated)}
        match = category_matcher(self.known)
        codes = {cell: indices.get(match(cell)) for cell in set(cells)}
        column = np.array([codes[cell] for cell in cells], np.float64)  # None becomes NaN
        unknown = [cell for cell in cells if codes[cell] is None]
        return column[:, None] == np.arange(len(self.indicated)), unknown


@dataclass(frozen=True, eq=False)
class Encoding:
    """A fitted transform from a table's features to finite numbers.

    An encoded row holds the numeric columns, with `fills` in place of missing values; then a
    missing-value indicator for each `flagged` column; then the indicators of the `categories`.
    """

    fills: Float64Array  # (n_columns,), each column's training median; 0 for a categorical one
    flagged: Int64Array  # column indices
    categories: tuple[Categories, ...]

    def __post_init__(self) -> None:
        """Validate the fields, which may come from a damaged model file."""
        if self.fills.ndim != 1 or self.flagged.ndim != 1 or not np.isfinite(self.fills).all():
            raise InputError("the encoding needs one finite number for each column")
        columns = [*self.flagged.tolist(), *(one_hot.column for one_hot in self.categories)]
        if len(set(columns).intersection(range(len(self.fills)))) != len(columns):
            raise InputError("the encoding names a column twice, or one that does not exist")

    @staticmethod
    def fit(training: Dataset) -> "Encoding":
        """Fit an encoding to the medians, missing values and categories of the training rows."""
        assert training.features is not None
        X = training.features
        missing = np.isnan(X)
        missing_fractions = missing.mean(axis=0)
        numeric = np.setdiff1d(np.flatnonzero(missing_fractions < 1), list(training.categories))
        fills = np.zeros(X.shape[1])
        fills[numeric] = [np.median(X[~missing[:, column], column]) for column in numeric]
        flagged = numeric[missing_fractions[numeric] >= _MIN_MISSING_FRACTION]
        categories = []
        for column in training.categories:
            counts = Counter(training.column(training.feature_names[column]).tolist())
            names = tuple(name for name, _ in counts.most_common(MAX_CATEGORIES))
            indicated, baseline = (names[1:], names[0]) if len(names) == 2 else (names, None)
            categories.append(Categories(column, indicated, baseline))
        return Encoding(fills, flagged.astype(np.int64), tuple(categories))

    @cached_property
    def numeric(self) -> Int64Array:
        """The indices of the columns that are not categorical."""
        categorical = [one_hot.column for one_hot in self.categories]
        return np.delete(np.arange(len(self.fills)), categorical)

    @cached_property
    def sources(self) -> Int64Array:
        """For each encoded feature, the index of the column that it comes from."""
        indicators = [np.full(len(each.indicated), each.column) for each in self.categories]
        return np.concatenate([self.numeric, self.flagged, *indicators])

    @property
    def only_fills(self) -> bool:
        """Whether the encoding adds no indicators, and so leaves a complete row unchanged."""
        return not (self.categories or len(self.flagged))

    def names(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Name the encoded features after their `columns`: "age", "age is blank", "sex=male"."""
        suffixes = [""] * len(self.numeric) + [" is blank"] * len(self.flagged)
        for one_hot in self.categories:
            suffixes += [f"={name}" if name else " is blank" for name in one_hot.indicated]
        return tuple(columns[i] + suffix for i, suffix in zip(self.sources, suffixes, strict=True))

    def encode(self, dataset: Dataset) -> Array:
        """Transform a dataset's features to a finite array of shape (n_rows, n_encoded_features).

        One warning counts the missing values that were filled and the unknown categories.
        """
        assert dataset.features is not None
        X, names = dataset.features, dataset.feature_names
        missing = np.isnan(X)
        if self.only_fills and not missing.any():
            return X
        size = 8 * len(X) * len(self.sources)
        check_limit(size, MAX_ARRAY_BYTES, "bytes when encoded", dataset.source, "keep fewer rows")
        parts = [np.where(missing, self.fills, X)[:, self.numeric], missing[:, self.flagged]]
        unknown, notes = [], []
        for one_hot in self.categories:
            name = names[one_hot.column]
            indicators, unknown_cells = one_hot.encode(dataset.column(name).tolist())
            parts.append(indicators)
            unknown += [f"{name}={cell}" for cell in unknown_cells]
        if (counts := missing.sum(axis=0)[self.numeric]).any():
            filled = format_names([names[column] for column in self.numeric[counts > 0]])
            notes.append(
                f"{counts.sum():,} missing values in {filled} are filled with their column's "
                "median in training"
            )
        if unknown:
            notes.append(
                f"{len(unknown):,} cells hold a category that was absent or rare in training, and "
                f"count as its column's baseline or as none: {format_names(Counter(unknown))}"
            )
        if notes:
            warnings.warn(f"{dataset.source}: {'; '.join(notes)}", stacklevel=2)
        return np.hstack(parts, dtype=np.float64)
