"""The one reader of DATA, which every command uses."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from facefront.base.errors import InputError
from facefront.base.names import SPLITS, format_names, match_name, normalize_name
from facefront.data.cells import as_text, is_blank
from facefront.data.dataset import Dataset, Roles, numeric_table
from facefront.data.formats.compression import format_suffix
from facefront.data.formats.frames import read_parquet, sheet_in_memory
from facefront.data.formats.libsvm import is_libsvm, read_libsvm
from facefront.data.formats.npz import read_npz
from facefront.data.formats.picture_list import read_picture_list
from facefront.data.formats.sheet import NO_HEADER_ADVICE, Sheet, open_sheet
from facefront.data.table import read_table
from facefront.media.images import IMAGE_SUFFIXES, list_images

Data: TypeAlias = str | os.PathLike[str] | Any  # a path, or a table in memory such as a DataFrame

IN_MEMORY = Path("the data")  # the `source` of such a table

_OTHER_WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")


def read_data(
    data: Data,
    roles: Roles | None = None,
    *,
    features: Sequence[str] | None = None,
    layouts: Sequence[Sequence[str]] = (),
    training: bool = True,
) -> Dataset:
    """Read a folder, a table, a LIBSVM file, an .npz or one picture. Pictures are not opened yet.

    For a trained model, pass its `features`, by which a table's columns are then lined up; the
    `layouts` that may name columns without a header; and `training=False`, which lets the columns
    of `roles` be absent.
    """
    roles = roles or Roles()
    if isinstance(data, str | os.PathLike):
        dataset = _read_path(Path(data), roles, features, layouts, training)
    elif features and _is_matrix(data, len(features)):
        dataset = numeric_table(IN_MEMORY, Roles(), {}, data, features)
    else:
        dataset = _read_sheet(sheet_in_memory(IN_MEMORY, data, layouts), roles, features, training)
    return screen_labels(dataset, drop=roles.drop_unlabelled) if training else dataset


def screen_labels(dataset: Dataset, *, drop: bool) -> Dataset:
    """Leave out rows without a label, or warn of marks such as NA: they may be classes."""
    if dataset.roles.label is None:
        return dataset
    cells = dataset.columns[dataset.roles.label]
    # As a label, "none" is an answer.
    marks = Counter(cell for cell in cells if is_blank(cell) and normalize_name(cell) != "none")
    if drop and marks.total() == len(dataset):
        raise InputError(f"no row of {dataset.source} has a label in {dataset.roles.label!r}")
    if drop and marks:
        warnings.warn(
            f"{dataset.source}: {marks.total():,} rows without a label are left out", stacklevel=2
        )
        return dataset.take([cell not in marks for cell in cells])
    if marks and "" not in marks and not dataset.has_continuous_labels:
        warnings.warn(
            f"{dataset.source}: {marks.total():,} rows have the label {format_names(marks)}, taken "
            "as a class; if it marks a missing label, `drop_unlabelled=True` leaves them out",
            stacklevel=2,
        )
    return dataset


def _is_matrix(data: object, width: int) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind in "biuf" and data.shape[1:] == (width,)


def _read_path(
    path: Path,
    roles: Roles,
    features: Sequence[str] | None,
    layouts: Sequence[Sequence[str]],
    training: bool,
) -> Dataset:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _read_folder(path, roles, training)
    if suffix in IMAGE_SUFFIXES:
        return _picture_files(path, [path], {"file": [path.name]}, roles, training)
    if suffix == ".npz":
        return read_npz(path, roles, features, training)
    if suffix in (".parquet", ".pq"):
        return _read_sheet(read_parquet(path), roles, features, training)
    if suffix in _OTHER_WORKBOOK_SUFFIXES:
        raise InputError(f'{path} is a workbook: save it as .xlsx, or its sheet as "CSV UTF-8"')
    if suffix == ".zip" or format_suffix(path) == ".tar":
        raise InputError(f"{path} is an archive: unpack it, and name the folder or table inside")
    if format_suffix(path) not in (".csv", ".tsv") and path.is_file() and is_libsvm(path):
        return read_libsvm(path, roles, features, training)
    with open_sheet(path, header=roles.header, layouts=layouts) as sheet:
        return _read_sheet(sheet, roles, features, training)


def _read_sheet(
    sheet: Sheet, roles: Roles, features: Sequence[str] | None, training: bool
) -> Dataset:
    """A sheet with the column `file` lists pictures, unless that is ignored or `features` given."""
    if sheet.header_is_like_data and not features:
        raise InputError(
            f"{sheet.path} starts with a row of data, {format_names(sheet.header)}: {NO_HEADER_ADVICE}, "
            "or add a first row that names the columns"
        )
    roles = roles.among(sheet.header, sheet.path, required=training)
    if training and roles.label is None and sheet.ends_with_label:
        roles = replace(roles, label=sheet.header[-1])
    file_column = match_name("file", sheet.header)
    if file_column is None or file_column in roles.ignore or features:
        return read_table(sheet, roles, features)
    return read_picture_list(sheet, roles, file_column)


def _read_folder(folder: Path, roles: Roles, training: bool) -> Dataset:
    """Read `[split/][class/]picture`. Folders further down only keep a class tidy."""
    files = list_images(folder)
    if not files:
        raise InputError(f"{folder} holds no pictures")
    parts = [path.parts[len(folder.parts) :] for path in files]
    columns = {"file": ["/".join(names) for names in parts]}
    if _has_split_folders(folder, parts):
        columns["split"] = [names[0] if len(names) > 1 else "" for names in parts]
        parts = [names[1:] for names in parts]
    labels = [names[0] if len(names) > 1 else "" for names in parts]
    if any(labels):
        columns["label"] = labels
    return _picture_files(folder, files, columns, roles, training)


def _has_split_folders(folder: Path, parts: list[tuple[str, ...]]) -> bool:
    top = {names[0] for names in parts if len(names) > 1}
    splits = {name for name in top if normalize_name(name) in SPLITS}
    if len(splits) > 1 and splits != top:  # a single one may be a class, as in car/ and train/
        raise InputError(
            f"{folder} has folders named for splits beside {format_names(sorted(top - splits))}: "
            "move those into a split, or out of the way"
        )
    return bool(splits) and splits == top


def _picture_files(
    source: Path, files: list[Path], columns: dict[str, list[str]], roles: Roles, training: bool
) -> Dataset:
    return Dataset(
        source,
        roles.among(columns, source, required=training),
        {name: as_text(cells) for name, cells in columns.items()},
        files=np.array(files, dtype=object),
    )
