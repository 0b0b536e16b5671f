"""`read_data`, which reads a command's DATA in any of its forms into a `Dataset`."""

import math
import mimetypes
import os
import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from facefront.base.errors import InputError
from facefront.base.names import SPLITS, format_names, match_name, normalize_name
from facefront.data.cells import is_missing, parse_float, to_text_array
from facefront.data.columns import find_landmark_columns, parse_columns, read_feature_table
from facefront.data.dataset import Dataset, Roles
from facefront.data.formats import arrays, tables
from facefront.data.formats.workbook import WORKBOOK_SUFFIXES
from facefront.media.images import IMAGE_SUFFIXES, list_images

Data: TypeAlias = str | os.PathLike[str] | Any  # a path, or a table in memory such as a DataFrame

IN_MEMORY = Path("the data")  # the `source` of a table in memory

_UNSUPPORTED_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_BOX_COLUMNS = ("x", "y", "width", "height")
_CROPS_FILE = "crops.csv"  # which `crop` writes beside its images
_TWO_LETTER_CODE = re.compile("[A-Z]{2}")


def read_data(
    data: Data,
    roles: Roles | None = None,
    *,
    features: Sequence[str] | None = None,
    categories: Mapping[str, Sequence[str]] | None = None,
    layouts: tables.Layouts = (),
    training: bool = True,
) -> Dataset:
    """Read a table, a folder of images, a LIBSVM file, an .npz file or one image into a dataset.

    Image files are listed, but not opened yet.

    Parameters
    ----------
    data : path, DataFrame, dict of columns, list of dicts or 2-D array
        The data.
    roles : Roles, optional
        Which columns are the label, the group and so on.
    features : sequence of str, optional
        A trained model's feature names. The result has these features, in this order.
    categories : mapping of str to sequence of str, optional
        The categories that a trained model knows, for each of its categorical features.
    layouts : sequence of sequences of str
        The column orders that a trained model accepts for a table without a header.
    training : bool
        If False, the columns in `roles` may be absent, and missing labels are not looked for.
    """
    roles, known = roles or Roles(), categories or {}
    path = Path(data) if isinstance(data, str | os.PathLike) else IN_MEMORY
    if roles.sheet is not None and path.suffix.lower() not in WORKBOOK_SUFFIXES:
        raise InputError(f"`sheet` is for Excel workbooks, and {path} is none")
    is_ungrouped = roles.group == ""
    if path is IN_MEMORY:
        if features and isinstance(data, np.ndarray) and data.dtype.kind in "biuf":
            is_complete = data.ndim > 1 and math.prod(data.shape[1:]) == len(features)
            if is_complete:
                X = data.reshape(len(data), len(features))
                return arrays.dataset_from_array(path, {}, X, features)
        table = tables.table_from_memory(path, data, layouts)
        dataset = _read_table(table, roles, features, known, training)
    elif (non_table := _read_if_not_table(path, features, training)) is not None:
        roles = roles.resolve(non_table.columns, path, required=training)
        group = roles.group or match_name("groups", non_table.columns)  # an .npz file's array
        dataset = replace(non_table, roles=replace(roles, group=group))
    elif path.suffix.lower() in (".parquet", ".pq"):
        dataset = _read_table(tables.read_parquet(path), roles, features, known, training)
    else:
        with tables.open_table(
            path, header=roles.header, layouts=layouts, sheet=roles.sheet
        ) as table:
            dataset = _read_table(table, roles, features, known, training)
    if not training:
        return dataset
    dataset = handle_missing_labels(dataset, drop=roles.drop_unlabelled)
    return dataset if is_ungrouped else _group_by_source(dataset)


def handle_missing_labels(
    dataset: Dataset, *, drop: bool, classes: ArrayLike | None = None
) -> Dataset:
    """Drop the rows whose label is missing if `drop`, or else refuse marks such as "?" and "NA".

    A mark is a class if it is one of a trained model's `classes`, if it is a folder's name, or if
    the label's column is named as categorical.
    """
    if (label := dataset.roles.label) is None:
        return dataset
    cells = dataset.columns[label]
    counts = Counter(cells)
    marks = Counter({cell: count for cell, count in counts.items() if is_missing(cell)})
    others = counts.keys() - marks.keys()
    if not others or any(math.isnan(parse_float(cell)) for cell in others):
        # Among words, "none" is an answer.
        marks = Counter({c: n for c, n in marks.items() if normalize_name(c) != "none"})
    if drop and marks.total() == len(dataset):
        raise InputError(f"no row of {dataset.source} has a label in {label!r}")
    rows = f"{dataset.source}: {marks.total():,} rows"
    if drop and marks:
        warnings.warn(f"{rows} without a label are left out", stacklevel=2)
        return dataset.take([cell not in marks for cell in cells])
    known = [] if classes is None else np.asarray(classes).astype(str).tolist()
    unknown = [mark for mark in marks if match_name(mark, known) is None]
    if not unknown or label in dataset.roles.categorical:
        return dataset
    if "" in marks or dataset.has_continuous_labels:  # refused when the labels are asked for
        return dataset
    is_code = unknown == ["NA"] and all(map(_TWO_LETTER_CODE.fullmatch, others))  # as among regions
    if not (is_code or dataset.source.is_dir()):
        raise InputError(
            f"{dataset.place(cells.tolist().index(unknown[0]))}: the label {unknown[0]!r} marks a "
            f"missing value ({marks.total():,} of {len(dataset):,} rows have such a mark): "
            "`drop_unlabelled=True` leaves those rows out. To train on it as a class, name "
            f"{label!r} with `categorical`"
        )
    warnings.warn(
        f"{rows} have the label {format_names(marks)}, taken as a class; if it marks a missing "
        "label, `drop_unlabelled=True` leaves them out",
        stacklevel=2,
    )
    return dataset


def _group_by_source(dataset: Dataset) -> Dataset:
    """Group images by a column "source" of photos and videos, unless it has another role."""
    roles, column = dataset.roles, match_name("source", dataset.columns)
    if (
        dataset.files is None
        or column is None
        or roles.group
        or column in (roles.label, *roles.ignore)
    ):
        return dataset
    sources = set(dataset.columns[column])
    is_from_crop = "source_left" in dataset.columns or dataset.source.is_dir()
    if len(sources) == len(dataset) or not (is_from_crop or all(map(_is_media_file, sources))):
        return dataset
    warnings.warn(
        f"{dataset.source}: the crops of each of its {len(sources):,} sources stay in one fold; to "
        f"split them up, name {column!r} with `ignore`",
        stacklevel=2,
    )
    return replace(dataset, roles=replace(roles, group=column))


def _is_media_file(name: str) -> bool:
    """Return whether `name` ends like the name of an image or a video."""
    media_type = mimetypes.guess_type(name)[0] or ""
    return Path(name).suffix.lower() in IMAGE_SUFFIXES or media_type.startswith("video/")


def _read_if_not_table(
    path: Path, features: Sequence[str] | None, training: bool
) -> Dataset | None:
    """Read a folder, an image, an .npz or a LIBSVM file. Return None if `path` may be a table."""
    suffix, format_suffix = path.suffix.lower(), tables.format_suffix(path)
    if path.is_dir():
        return _read_image_folder(path)
    if suffix in IMAGE_SUFFIXES:
        return Dataset(path, Roles(), {"file": to_text_array([path.name])}, files=np.array([path]))
    if suffix == ".npz":
        return arrays.read_npz(path, features, training=training)
    if suffix in _UNSUPPORTED_WORKBOOKS:
        raise InputError(f'{path} is a workbook: save it as .xlsx, or its sheet as "CSV UTF-8"')
    if suffix == ".zip" or format_suffix == ".tar":
        raise InputError(f"{path} is an archive: unpack it, and name the folder or table inside")
    may_be_libsvm = format_suffix not in (".csv", ".tsv", ".parquet", ".pq") and path.is_file()
    return arrays.read_libsvm(path, features) if may_be_libsvm and arrays.is_libsvm(path) else None


def _read_image_folder(folder: Path) -> Dataset:
    """List the images under a folder laid out as `[split/][class/]image`.

    The result has the column "file", and "split" and "label" if there are such folders. A folder
    that `crop` wrote also gives "source".
    """
    if not (files := list_images(folder)):
        raise InputError(f"{folder} holds no images")
    paths = [file.parts[len(folder.parts) :] for file in files]
    columns = {"file": to_text_array(map("/".join, paths))}
    top_folders = {parts[0] for parts in paths if len(parts) > 1}
    splits = {name for name in top_folders if normalize_name(name) in SPLITS}
    others = top_folders - splits
    if splits and not others:
        columns["split"] = to_text_array(parts[0] if len(parts) > 1 else "" for parts in paths)
        paths = [parts[1:] for parts in paths]
    elif len(splits) > 1:  # a single one may be a class, as in car/ and train/
        raise InputError(
            f"{folder} has folders named for splits beside {format_names(sorted(others))}: "
            "move those into a split, or out of the way"
        )
    if any(labels := [parts[0] if len(parts) > 1 else "" for parts in paths]):
        columns["label"] = to_text_array(labels)
    if (folder / _CROPS_FILE).is_file():
        with tables.open_table(folder / _CROPS_FILE) as table:
            if {"file", "source"} <= set(table.header):
                file, source = map(table.header.index, ("file", "source"))
                sources = {cells[file]: cells[source] for _, cells in table.rows}
                columns["source"] = to_text_array(sources.get(n, n) for n in columns["file"])
    return Dataset(folder, Roles(), columns, files=np.array(files, dtype=object))


def _read_table(
    table: tables.RawTable,
    roles: Roles,
    features: Sequence[str] | None,
    known: Mapping[str, Sequence[str]],
    training: bool,
) -> Dataset:
    """Read a table as a list of images if it has a column "file", and as features otherwise."""
    if table.header_is_like_data and not features:
        raise InputError(
            f"{table.path} starts with a row of data, {format_names(table.header)}: "
            f"{tables.NO_HEADER_ADVICE}, or add a first row that names the columns"
        )
    keep_ids = roles.id == ""
    roles = roles.resolve(table.header, table.path, required=training)
    if training and roles.label is None and table.label_is_last:
        roles = replace(roles, label=table.header[-1])
    file_column = match_name("file", table.header)
    if file_column is None or file_column in roles.ignore or features:
        return read_feature_table(table, roles, features, known, keep_ids=keep_ids)
    return _read_image_list(table, roles, file_column)


def _read_image_list(table: tables.RawTable, roles: Roles, file_column: str) -> Dataset:
    """Read a table of image paths, relative to the table, with optional landmarks and boxes."""
    path, points = table.path, find_landmark_columns(table.header)
    box_columns = [column for name in _BOX_COLUMNS if (column := match_name(name, table.header))]
    has_boxes = len(box_columns) == len(_BOX_COLUMNS)
    numeric = [name for pair in points.values() for name in pair]
    parsed = parse_columns(table, numeric + box_columns if has_boxes else numeric)
    lines, names = parsed.lines, parsed.text[file_column]
    for column, words in parsed.words.items():
        row = min(words)
        raise InputError(
            f"{path}, {table.locate(lines[row])}: column {column!r} holds {words[row]!r}, which is "
            "not a finite number: give pixels, or leave it empty"
        )
    if len(unnamed := lines[names == ""]):
        raise InputError(f"{path}, line {unnamed[0]} names no file: add it, or delete the row")
    landmarks, boxes = map(np.ascontiguousarray, np.hsplit(parsed.numbers, [len(numeric)]))
    is_complete = ~np.isnan(boxes).any(axis=1) & (boxes[:, 2:] > 0).all(axis=1)
    if len(invalid := lines[~(is_complete | np.isnan(boxes).all(axis=1))]):
        raise InputError(
            f"{path}, line {invalid[0]}: a box needs x, y, and a width and height above 0; "
            "leave all four empty for an image with none"
        )
    return Dataset(
        path,
        roles.resolve(parsed.text, path, required=True),
        parsed.text,
        files=np.array([path.parent / name.replace("\\", "/") for name in names], dtype=object),
        landmarks=landmarks.reshape(len(lines), -1, 2) if points else None,
        landmark_names=tuple(points),
        boxes=boxes if has_boxes else None,
        lines=lines if table.has_lines else None,
    )
