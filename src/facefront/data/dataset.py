"""What the DATA reader returns, whichever form the data came in."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from facefront.base.arrays import Array, Float64Array, Int64Array, UInt8Array
from facefront.base.checks import MAX_CLASSES
from facefront.base.errors import InputError
from facefront.base.limits import check_limit
from facefront.base.names import SPLITS, format_names, match_name, normalize_name, unify_labels
from facefront.data.cells import as_number, as_text, is_blank
from facefront.media.images import read_gray, read_rgb, to_gray, to_rgb

Names: TypeAlias = str | Sequence[str]

_USUAL_LABEL_COLUMNS = ("label", "class", "target")
_DROP_ADVICE = "`drop_unlabelled=True` leaves such rows out"
_MOST_FRACTIONAL_CLASSES = 20
_MOST_NUMBERED_CLASSES = 100  # unless each of them recurs


@dataclass(frozen=True)
class Roles:
    """What a table's columns are for. A column that is not named here is a feature."""

    label: str | None = None
    group: str | None = None
    id: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()  # features that hold categories, even if these are numbers
    header: bool = True  # False: the first row is data, and the columns are named 1, 2, ...
    drop_unlabelled: bool = False

    @staticmethod
    def given(
        *, ignore: Names | None = (), categorical: Names | None = (), **others: Any
    ) -> "Roles":
        """Roles from a public function's arguments, where one name may stand for a list."""

        def several(names: Names | None) -> tuple[str, ...]:
            return (names,) if isinstance(names, str) else tuple(map(str, names or ()))

        return Roles(ignore=several(ignore), categorical=several(categorical), **others)

    def among(self, columns: Collection[str], source: Path, *, required: bool) -> "Roles":
        """These roles as `columns` spell them. Those that are absent are refused or dropped."""
        spellings = {normalize_name(name): name for name in reversed(list(columns))}

        def spelled(name: str | None) -> str | None:
            found = None if name is None else spellings.get(normalize_name(str(name)))
            if required and name is not None and found is None:
                raise _no_such_column(source, name, columns)
            return found

        def each_spelled(names: tuple[str, ...]) -> tuple[str, ...]:
            lists = (
                [name] if normalize_name(name) in spellings else name.split(",") for name in names
            )
            return tuple(dict.fromkeys(filter(None, map(spelled, chain(*lists)))))

        group, row_id, ignore = spelled(self.group), spelled(self.id), each_spelled(self.ignore)
        free = [name for name in columns if name not in (group, row_id, *ignore)]
        usual = _USUAL_LABEL_COLUMNS if "x" in spellings else (*_USUAL_LABEL_COLUMNS, "y")
        label = spelled(self.label) or next(
            filter(None, (match_name(n, free) for n in usual)), None
        )
        categorical = each_spelled(self.categorical)
        return replace(
            self, label=label, group=group, id=row_id, ignore=ignore, categorical=categorical
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of features, or of pictures: files that are read when asked for, or a stack.

    Every array has an entry for each row. Features, landmarks and boxes are NaN where they were
    left empty. A feature of text holds indices into its `categories`. An `Encoding` turns such
    features into a model's input.
    """

    source: Path
    roles: Roles
    columns: dict[str, Array]  # as text; those that hold no features, landmarks or boxes
    features: Array | None = None  # (rows, features), floats
    feature_names: tuple[str, ...] = ()
    files: Array | None = None  # of Path
    stack: Array | None = None  # (rows, height, width[, 3]) bytes, or (rows,) pictures of any sizes
    landmarks: Float64Array | None = None  # (rows, landmarks, 2), as x and y
    landmark_names: tuple[str, ...] = ()
    boxes: Float64Array | None = None  # (rows, 4), as x, y, width and height
    lines: Int64Array | None = None  # where each row stands in a file of text
    categories: dict[int, tuple[str, ...]] = field(default_factory=dict)  # by feature index
    header: tuple[str, ...] = ()  # all of a table's columns, in order
    taken_rows: Int64Array | None = None  # which of the source's rows these are, if not all

    def __len__(self) -> int:
        return next(
            len(rows) for rows in (self.features, self.files, self.stack) if rows is not None
        )

    @property
    def has_pictures(self) -> bool:
        return self.features is None

    @property
    def row_numbers(self) -> Int64Array:
        """Each row's number in the source, from 1."""
        return 1 + (np.arange(len(self)) if self.taken_rows is None else self.taken_rows)

    @property
    def names(self) -> Array | None:
        """Each row's picture file as the data names it."""
        return None if self.files is None else self.column("file")

    @property
    def ids(self) -> Array | None:
        return None if self.roles.id is None else self.column(self.roles.id)

    @property
    def groups(self) -> Array | None:
        return None if self.roles.group is None else self._filled(self.roles.group, "group")

    @property
    def splits(self) -> Array | None:
        """Each row's part: "train", "val", "test" or "extern"."""
        name = match_name("split", self.columns)
        if name is None or name == self.roles.label or name in self.roles.ignore:
            return None
        cells = self._filled(name, "split")
        splits = {cell: SPLITS.get(normalize_name(cell)) for cell in set(cells)}
        for row, cell in enumerate(cells):
            if splits[cell] is None:
                raise InputError(
                    f"{self.place(row)}: the split {cell!r} is not train, val, test or extern"
                )
        return np.array([splits[cell] for cell in cells])

    def labels(self, classes: ArrayLike = ()) -> Array:
        """Each row's class, spelled as in `classes` if it is one of them. Integers stay such."""
        cells = self._label_cells()
        advice = f"is {self.roles.label!r} the right column for `label`?"
        check_limit(len(set(cells)), MAX_CLASSES, "classes", self.source, advice)
        return unify_labels(cells.tolist(), [str(name) for name in np.asarray(classes).tolist()])

    def targets(self) -> Float64Array:
        """Each row's label as a number, for regression."""
        cells = self._label_cells()
        values = np.array([as_number(cell) for cell in cells])
        if len(faulty := np.flatnonzero(np.isnan(values))):
            cell = cells[faulty[0]]
            advice = _DROP_ADVICE if is_blank(cell) else "correct it"
            raise InputError(
                f"{self.place(faulty[0])}: regression needs a number in the column "
                f"{self.roles.label!r}, not {cell!r} ({len(faulty):,} of {len(self):,} rows have "
                f"none): {advice}"
            )
        return values

    @property
    def has_continuous_labels(self) -> bool:
        """Whether the labels are numbers of too many values to be classes."""
        counts = Counter(cell for cell in self._label_cells() if not is_blank(cell))
        values = np.array([as_number(cell) for cell in counts])
        if self.source.is_dir() or np.isnan(values).sum() > len(values) / 10:
            return False
        if (values % 1 > 0).any():
            return len(values) > min(_MOST_FRACTIONAL_CLASSES, len(self) / 2)
        return len(values) > _MOST_NUMBERED_CLASSES and 1 in counts.values()

    def column(self, name: str) -> Array:
        """The cells of a column, as text."""
        if found := match_name(name, self.columns):
            return self.columns[found]
        if self.features is None or not (found := match_name(name, self.feature_names)):
            raise _no_such_column(self.source, name, (*self.columns, *self.feature_names))
        index = self.feature_names.index(found)
        if index not in self.categories:
            return as_text(self.features[:, index])
        codes = np.nan_to_num(self.features[:, index], nan=-1).astype(np.int64)
        return np.array([*self.categories[index], ""], dtype=object)[codes]

    def picture(self, row: int, *, colour: bool = False) -> UInt8Array:
        """A row's picture, upright, and grey unless RGB is asked for."""
        if self.files is not None:
            return (read_rgb if colour else read_gray)(self.files[row])
        if self.stack is not None:
            return (to_rgb if colour else to_gray)(self.stack[row])
        raise InputError(f"{self.source} is a table of numbers, and pictures are needed here")

    def pictures(self, on_error: Callable[[Exception], None]) -> Iterator[tuple[int, UInt8Array]]:
        """Each row with its picture. A file that cannot be read goes to `on_error` instead."""
        for row in range(len(self)):
            try:
                picture = self.picture(row)
            except (ValueError, OSError) as error:
                if not self.has_pictures:
                    raise
                on_error(error)
            else:
                yield row, picture

    def boxes_by_picture(self) -> dict[Path, Float64Array]:
        """Each picture's boxes as (n, 4), where n is 0 for a picture listed with none."""
        if self.files is None or self.boxes is None:
            raise InputError(
                f"{self.source} has no boxes: give a CSV with the columns file,x,y,width,height"
            )
        rows: dict[Path, list[int]] = {path: [] for path in self.files}
        for row in np.flatnonzero(~np.isnan(self.boxes[:, 0])).tolist():
            rows[self.files[row]].append(row)
        return {path: self.boxes[boxed] for path, boxed in rows.items()}

    def take(self, rows: ArrayLike) -> "Dataset":
        """The rows that these indices, or this mask, pick."""

        def taken(array: Array | None) -> Array | None:
            return None if array is None else array[np.asarray(rows)]

        return replace(
            self,
            columns={name: cells[np.asarray(rows)] for name, cells in self.columns.items()},
            features=taken(self.features),
            files=taken(self.files),
            stack=taken(self.stack),
            landmarks=taken(self.landmarks),
            boxes=taken(self.boxes),
            lines=taken(self.lines),
            taken_rows=taken(self.row_numbers - 1),
        )

    def place(self, row: int) -> str:
        """Where a user will find this row."""
        if self.lines is not None:
            return f"{self.source}, line {self.lines[row]}"
        if self.files is not None:
            return str(self.files[row])
        return f"{self.source}, row {self.row_numbers[row]}"

    def fingerprint(self) -> dict[str, str]:
        """A digest of each part that training depends on. Moving the data changes none."""
        roles = {"labels": self.roles.label, "groups": self.roles.group}
        roles["splits"] = match_name("split", self.columns)
        parts = {
            part: _digest(f"{cell}\0".encode(errors="replace") for cell in self.columns[name])
            for part, name in roles.items()
            if name is not None
        }
        arrays = {"features": self.features, "pictures": self.stack}
        arrays |= {"landmarks": self.landmarks, "boxes": self.boxes}
        for part, array in arrays.items():
            if array is not None:
                parts[part] = _digest([str(array.shape).encode(), np.ascontiguousarray(array).data])
        if self.categories:
            parts["categories"] = _digest([ascii(self.categories).encode()])
        if self.files is not None:
            numbers = {path: number for number, path in enumerate(dict.fromkeys(self.files))}
            parts["pictures"] = _digest(map(_contents, numbers))
            parts["files"] = _digest([str([numbers[path] for path in self.files]).encode()])
        return parts

    def _label_cells(self) -> Array:
        if self.roles.label is not None:
            return self._filled(self.roles.label, "label", _DROP_ADVICE)
        names = self.header or (*self.columns, *self.feature_names)
        advice = f"name their column with `label` (it has {format_names(names, most=20)})"
        raise InputError(
            f"{self.source} has no labels: "
            + ("put each class's pictures in a folder" if self.source.is_dir() else advice)
        )

    def _filled(self, name: str, role: str, advice: str = "give it one, or take it out") -> Array:
        cells = self.columns[name]
        if len(blank := np.flatnonzero(cells == "")):
            raise InputError(
                f"{self.place(blank[0])} has no {role} ({len(blank):,} of {len(self):,} rows have "
                f"none): {advice}"
            )
        return cells


def numeric_table(
    source: Path, roles: Roles, columns: dict[str, Array], X: Array, names: Sequence[str]
) -> Dataset:
    """A data set of an array of numbers. NaN is a blank; infinity is refused."""
    X = np.ascontiguousarray(X, dtype=np.float32 if X.dtype == np.float32 else np.float64)
    if (infinite := np.isinf(X)).any():
        row, column = divmod(int(infinite.argmax()), X.shape[1])
        raise InputError(
            f"{source}, row {row + 1}: column {names[column]} holds {X[row, column]}: "
            "put a finite number there"
        )
    return Dataset(source, roles, columns, X, tuple(names))


def _no_such_column(source: Path, name: str, columns: Collection[str]) -> InputError:
    return InputError(f"{source} has no column {name!r}; it has {format_names(columns, most=20)}")


def _digest(chunks: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()[:16]


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b"unreadable"  # it is named when its picture is asked for


def require_readable(dataset: Dataset, readable: int) -> None:
    """Some pictures may be skipped, but not all."""
    if len(dataset) and not readable:
        raise InputError(f"none of the pictures of {dataset.source} can be read")
