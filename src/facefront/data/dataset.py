"""`Dataset`, the rows of features or images that `read_data` returns, and its columns' `Roles`."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from facefront.base.arrays import Array, Float64Array, Int64Array, UInt8Array
from facefront.base.checks import MAX_CLASSES
from facefront.base.errors import InputError, OnError
from facefront.base.limits import check_limit
from facefront.base.names import SPLITS, format_names, match_name, normalize_name
from facefront.data.cells import is_missing, parse_float, to_text_array
from facefront.data.labels import unify_labels
from facefront.media.images import to_gray, to_rgb

Names: TypeAlias = str | Sequence[str]

_LABEL_COLUMNS = ("label", "class", "target")
_ROW_ARRAYS = ("features", "files", "stack", "landmarks", "boxes", "lines")  # fields of `Dataset`
_DROP_ADVICE = "`drop_unlabelled=True` leaves such rows out"
_MAX_LABEL_LENGTH = 255  # characters; NumPy gives every row of labels the room of the longest
_MAX_FRACTIONAL_CLASSES = 20
_MAX_INTEGER_CLASSES = 100  # unless every one of them occurs more than once


@dataclass(frozen=True)
class Roles:
    """What a table's columns are for. A column that is not named here is a feature."""

    label: str | None = None
    group: str | None = None  # "" says that there are no groups, not even by source
    id: str | None = None  # "" says that no column is one, so that a counter stays a feature
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()  # features that hold categories, even if these are numbers
    header: bool = True  # if False, the first row is data, and the columns are named 1, 2, ...
    drop_unlabelled: bool = False
    sheet: str | None = None  # of a workbook

    @staticmethod
    def given(*, ignore: Names | None = (), categorical: Names | None = (), **rest: Any) -> "Roles":
        """Build the columns' roles from user arguments, where a list may be one name or None."""
        return Roles(ignore=_to_tuple(ignore), categorical=_to_tuple(categorical), **rest)

    def resolve(self, columns: Collection[str], source: Path, *, required: bool) -> "Roles":
        """Match these roles to a table's `columns`, and return them spelled as the table does.

        Case and extra spaces are ignored, "a,b" may name two columns, and a default label column is
        looked for. A name that is absent raises InputError if `required`, and is dropped otherwise.
        """
        spellings = {normalize_name(name): name for name in reversed(list(columns))}

        def resolve(name: str | None) -> str | None:
            """Return the table's spelling of one column name."""
            if name is None:
                return None
            key = normalize_name(str(name))  # a header's leading "# " may have been removed
            column = spellings.get(key) or spellings.get(key.removeprefix("# "))
            if required and column is None:
                raise missing_column_error(source, name, columns)
            return column

        def resolve_all(names: tuple[str, ...]) -> tuple[str, ...]:
            """Return the table's spellings of several names, splitting unknown ones at commas."""
            lists = ([n] if normalize_name(n) in spellings else n.split(",") for n in names)
            return tuple(dict.fromkeys(filter(None, map(resolve, chain(*lists)))))

        group, row_id, ignore = (
            resolve(self.group or None),
            resolve(self.id or None),
            resolve_all(self.ignore),
        )
        unused = [name for name in columns if name not in (group, row_id, *ignore)]
        usual_names = _LABEL_COLUMNS if "x" in spellings else (*_LABEL_COLUMNS, "y")
        default_label = next(filter(None, (match_name(name, unused) for name in usual_names)), None)
        label, categorical = resolve(self.label) or default_label, resolve_all(self.categorical)
        return replace(
            self, label=label, group=group, id=row_id, ignore=ignore, categorical=categorical
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of features or of images, with their labels and other columns.

    Exactly one of `features`, `files` and `stack` is set. Every array has an entry for each row,
    and missing numbers are NaN. A categorical feature holds indices into its `categories`; an
    `Encoding` turns such features into a model's input.
    """

    source: Path
    roles: Roles
    columns: dict[str, Array]  # as text; all that are not features, landmarks or boxes
    features: Array | None = None  # (n_rows, n_features), floats
    feature_names: tuple[str, ...] = ()
    files: Array | None = None  # (n_rows,), the paths of images, which are read on demand
    stack: Array | None = None  # (n_rows, height, width[, 3]) uint8, or (n_rows,) of any sizes
    landmarks: Float64Array | None = None  # (n_rows, n_landmarks, 2), as x and y
    landmark_names: tuple[str, ...] = ()
    boxes: Float64Array | None = None  # (n_rows, 4), as x, y, width and height
    lines: Int64Array | None = None  # each row's line number in a text file
    categories: dict[int, tuple[str, ...]] = field(default_factory=dict)  # by feature index
    header: tuple[str, ...] = ()  # all of a table's columns, in order
    taken_rows: Int64Array | None = None  # the rows' indices in the source, if this is a subset

    def __len__(self) -> int:
        """Return the number of rows."""
        return next(len(a) for a in (self.features, self.files, self.stack) if a is not None)

    @property
    def has_images(self) -> bool:
        """Whether the rows are images rather than features."""
        return self.features is None

    @property
    def row_numbers(self) -> Int64Array:
        """Each row's number in the source, from 1."""
        return 1 + (np.arange(len(self)) if self.taken_rows is None else self.taken_rows)

    @property
    def names(self) -> Array | None:
        """Each row's image file name as the data gives it, or None if the rows are not files."""
        return None if self.files is None else self.column("file")

    @property
    def ids(self) -> Array | None:
        """Each row's id as text, or None if there is no id column."""
        return None if self.roles.id is None else self.column(self.roles.id)

    @property
    def groups(self) -> Array | None:
        """Each row's group as text, or None if there is no group column."""
        return None if self.roles.group is None else self._require_filled(self.roles.group, "group")

    @property
    def splits(self) -> Array | None:
        """Each row's split, "train", "val", "test" or "extern", or None without a split column."""
        name = match_name("split", self.columns)
        if name is None or name == self.roles.label or name in self.roles.ignore:
            return None
        cells = self._require_filled(name, "split")
        splits = {cell: SPLITS.get(normalize_name(cell)) for cell in dict.fromkeys(cells)}
        if unknown := [cell for cell, split in splits.items() if split is None]:
            place = self.place(cells.tolist().index(unknown[0]))
            raise InputError(f"{place}: the split {unknown[0]!r} is not train, val, test or extern")
        return np.array([splits[cell] for cell in cells])

    def labels(self, classes: ArrayLike = ()) -> Array:
        """Return each row's class, as integers if all are written so and as strings otherwise.

        A label that differs from one of the known `classes` only in spelling takes its spelling.
        """
        cells = self._label_cells()
        advice = f"is {self.roles.label!r} the right column for `label`?"
        known = [str(name) for name in np.asarray(classes).tolist()]
        check_limit(len(set(cells)), MAX_CLASSES, "classes", self.source, advice)
        if longest := max(set(cells) - set(known), key=len, default=""):
            check_label_length(longest, self.place(cells.tolist().index(longest)))
        return unify_labels(cells.tolist(), known)

    def targets(self) -> Float64Array:
        """Return each row's label as a float, for regression. A non-number raises InputError."""
        cells = self._label_cells()
        values = np.array([parse_float(cell) for cell in cells])
        if len(invalid := np.flatnonzero(np.isnan(values))):
            cell = cells[invalid[0]]
            raise InputError(
                f"{self.place(invalid[0])}: regression needs a number in the column "
                f"{self.roles.label!r}, not {cell!r} ({len(invalid):,} of {len(self):,} rows have "
                f"none): {_DROP_ADVICE if is_missing(cell) else 'correct it'}"
            )
        return values

    @property
    def has_continuous_labels(self) -> bool:
        """Whether the labels are numbers with too many distinct values to be classes."""
        counts = Counter(cell for cell in self._label_cells() if not is_missing(cell))
        values = np.array([parse_float(cell) for cell in counts])
        if self.source.is_dir() or np.isnan(values).sum() > len(values) / 10:
            return False
        if (values % 1 > 0).any():
            return len(values) > min(_MAX_FRACTIONAL_CLASSES, len(self) / 2)
        return len(values) > _MAX_INTEGER_CLASSES and 1 in counts.values()

    def column(self, name: str) -> Array:
        """Return the cells of any column or feature as text, matching `name` in any letter case."""
        if column := match_name(name, self.columns):
            return self.columns[column]
        if self.features is None or not (feature := match_name(name, self.feature_names)):
            raise missing_column_error(self.source, name, (*self.columns, *self.feature_names))
        index = self.feature_names.index(feature)
        if index not in self.categories:
            return to_text_array(self.features[:, index])
        codes = np.nan_to_num(self.features[:, index], nan=-1).astype(np.int64)
        return np.array([*self.categories[index], ""], dtype=object)[codes]

    def load_image(self, row: int, *, color: bool = False) -> UInt8Array:
        """Load a row's upright image as (height, width), or as (height, width, 3) if `color`."""
        images = self.stack if self.files is None else self.files
        if images is None:
            raise InputError(f"{self.source} is a table of numbers, and images are needed here")
        return to_rgb(images[row]) if color else to_gray(images[row])

    def iter_images(self, on_error: OnError) -> Iterator[tuple[int, UInt8Array]]:
        """Yield each row's index and grayscale image. Unreadable files go to `on_error` instead."""
        for row in range(len(self)):
            try:
                image = self.load_image(row)
            except (ValueError, OSError) as error:
                if not self.has_images:
                    raise
                on_error(error)
            else:
                yield row, image

    def boxes_by_image(self) -> dict[Path, Float64Array]:
        """Group the boxes by image file, as (n, 4) xywh arrays. An image without any has n=0."""
        if self.files is None or self.boxes is None:
            advice = "give a CSV with the columns file,x,y,width,height"
            raise InputError(f"{self.source} has no boxes: {advice}")
        rows: dict[Path, list[int]] = {path: [] for path in self.files}
        for row in np.flatnonzero(~np.isnan(self.boxes[:, 0])).tolist():
            rows[self.files[row]].append(row)
        return {path: self.boxes[indices] for path, indices in rows.items()}

    def take(self, rows: ArrayLike) -> "Dataset":
        """Return a dataset of the rows that an array of indices or a boolean mask selects."""
        index = np.asarray(rows)
        arrays = {name: getattr(self, name) for name in _ROW_ARRAYS}
        subsets = {name: array[index] for name, array in arrays.items() if array is not None}
        columns = {name: cells[index] for name, cells in self.columns.items()}
        return replace(self, columns=columns, taken_rows=self.row_numbers[index] - 1, **subsets)

    def place(self, row: int) -> str:
        """Describe where a row is in the source, such as "train.csv, line 7", for messages."""
        if self.lines is not None:
            return f"{self.source}, line {self.lines[row]}"
        if self.files is not None:
            return str(self.files[row])
        return f"{self.source}, row {self.row_numbers[row]}"

    def fingerprint(self) -> dict[str, str]:
        """Hash each part that training depends on, such as "labels" and "features".

        Moving the data changes no hash. Checkpoints store them, so keys and hashes must not change.
        """
        columns = {"labels": self.roles.label, "groups": self.roles.group}
        columns["splits"] = match_name("split", self.columns)
        hashes = {
            part: hash_chunks(f"{cell}\0".encode(errors="replace") for cell in self.columns[name])
            for part, name in columns.items()
            if name is not None
        }
        arrays = {"features": self.features, "pictures": self.stack}
        arrays |= {"landmarks": self.landmarks, "boxes": self.boxes}
        for part, array in arrays.items():
            if array is not None:
                data = np.ascontiguousarray(array).data
                hashes[part] = hash_chunks([str(array.shape).encode(), data])
        if self.categories:
            hashes["categories"] = hash_chunks([ascii(self.categories).encode()])
        if self.files is not None:
            indices = {path: index for index, path in enumerate(dict.fromkeys(self.files))}
            hashes["pictures"] = hash_chunks(map(_read_bytes_or_placeholder, indices))
            hashes["files"] = hash_chunks([str([indices[path] for path in self.files]).encode()])
        return hashes

    def _label_cells(self) -> Array:
        """Return the label column as text. Raises InputError if it is absent or has empty cells."""
        if self.roles.label is not None:
            return self._require_filled(self.roles.label, "label", _DROP_ADVICE)
        names = self.header or (*self.columns, *self.feature_names)
        advice = f"name their column with `label` (it has {format_names(names, 20)})"
        if self.source.is_dir():
            advice = "put each class's images in a folder"
        raise InputError(f"{self.source} has no labels: {advice}")

    def _require_filled(self, name: str, role: str, advice: str | None = None) -> Array:
        """Return the column `name`. If a cell is empty, raise InputError that it has no `role`."""
        cells = self.columns[name]
        if len(empty := np.flatnonzero(cells == "")):
            raise InputError(
                f"{self.place(empty[0])} has no {role} ({len(empty):,} of {len(self):,} rows have "
                f"none): {advice or 'give it one, or take it out'}"
            )
        return cells


def check_label_length(label: str, location: object) -> None:
    """Raise InputError if a label is too long to be the name of a class."""
    advice = f"shorten {label[:30]!r}..., or close a quote that was left open"
    check_limit(len(label), _MAX_LABEL_LENGTH, "characters in a label", location, advice)


def require_readable(dataset: Dataset, n_readable: int) -> None:
    """Raise InputError if the dataset has rows, but none of their images could be read."""
    if len(dataset) and not n_readable:
        raise InputError(f"none of the images of {dataset.source} can be read")


def missing_column_error(source: Path, name: str, columns: Collection[str]) -> InputError:
    """Build the error that says `source` has no column `name`, and lists the columns it has."""
    return InputError(f"{source} has no column {name!r}; it has {format_names(columns, 20)}")


def hash_chunks(chunks: Iterable[bytes | memoryview]) -> str:
    """Return the first 16 hex digits of the SHA-256 of the concatenated `chunks`."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()[:16]


def _to_tuple(names: Names | None) -> tuple[str, ...]:
    """Convert one name, a sequence of names or None to a tuple of strings."""
    return (names,) if isinstance(names, str) else tuple(map(str, names or ()))


def _read_bytes_or_placeholder(path: Path) -> bytes:
    """Return a file's contents, or fixed bytes if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError:
        return b"unreadable"  # the error is reported when the image is loaded
