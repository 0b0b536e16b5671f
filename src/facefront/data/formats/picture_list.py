"""A table that lists pictures, with their labels, landmarks and boxes."""

from pathlib import Path

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.base.names import normalize_name
from facefront.data.dataset import Dataset, Roles
from facefront.data.formats.decimals import NumberColumns, read_rows
from facefront.data.formats.sheet import Sheet

_BOX_COLUMNS = ("x", "y", "width", "height")


def read_picture_list(sheet: Sheet, roles: Roles, file_column: str) -> Dataset:
    """The pictures that `file_column` names, relative to the sheet, with their other columns."""
    spelling = {normalize_name(name).replace(" ", "_"): name for name in sheet.header}
    points = [key[:-2] for key in spelling if key.endswith("_x") and f"{key[:-1]}y" in spelling]
    point_columns = [spelling[f"{point}_{axis}"] for point in points for axis in "xy"]
    has_boxes = all(name in spelling for name in _BOX_COLUMNS)
    names = point_columns + [spelling[name] for name in _BOX_COLUMNS if has_boxes]
    numbers = NumberColumns(sheet, names, blanks=True, advice="give pixels, or leave it empty")
    columns, values, lines = read_rows(sheet, numbers)
    if len(blank := lines[columns[file_column] == ""]):
        raise InputError(f"{sheet.path}, line {blank[0]} names no file: add it, or delete the row")
    files = [sheet.path.parent / name.replace("\\", "/") for name in columns[file_column]]
    landmarks, boxes = np.hsplit(values, [len(point_columns)])
    return Dataset(
        sheet.path,
        roles.among(columns, sheet.path, required=True),
        columns,
        files=np.array(files, dtype=object),
        landmarks=landmarks.reshape(len(lines), -1, 2).copy() if points else None,
        landmark_names=tuple(points),
        boxes=_checked_boxes(sheet.path, boxes.copy(), lines) if has_boxes else None,
        lines=lines if sheet.has_lines else None,
    )


def _checked_boxes(path: Path, boxes: Float64Array, lines: Int64Array) -> Float64Array:
    empty = np.isnan(boxes)
    sound = empty.all(axis=1) | (~empty.any(axis=1) & (boxes[:, 2:] > 0).all(axis=1))
    if not sound.all():
        raise InputError(
            f"{path}, line {lines[~sound][0]}: a box needs x, y, and a width and height above 0; "
            "leave all four empty for a picture with none"
        )
    return boxes
