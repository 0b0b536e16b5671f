"""Boxes in a CSV: a row for each, in four columns, in one column, or as VIA's regions."""

import json
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from facefront.base.errors import InputError
from facefront.base.names import SPLITS, format_names, normalize_name
from facefront.data.cells import is_blank
from facefront.data.formats.annotations import (
    MISSING,
    UNKNOWN_POINT,
    UNNAMED_CLASS,
    AnnotatedFile,
    Annotation,
    Annotations,
    Box,
    PictureFinder,
    Point,
    bounding_box,
    is_true,
    parse_number,
    split_named,
)
from facefront.data.formats.box_columns import (
    CLASS_COLUMNS,
    FILE_COLUMNS,
    IGNORED_COLUMNS,
    BoxColumns,
    find_box_columns,
    find_column,
    find_landmark_columns,
)
from facefront.data.formats.decimals import NumberColumns
from facefront.data.formats.sheet import Sheet, open_sheet

Cells = dict[str, str]

_VIA_SHAPE, _VIA_CLASS = ("regionshapeattributes",), ("regionattributes",)
_PACKED_BOX = ("bbox", "box", "boundingbox")
_SPLIT_COLUMNS = ("split", "subset", "set")
_MOST_AS_FRACTION = 1.05


def is_box_csv(path: Path) -> bool:
    """Whether a file is a table with columns of pictures and of their boxes."""
    try:
        with open_sheet(path) as sheet:
            return bool(find_column(FILE_COLUMNS, sheet.header) and _box_reader(sheet.header))
    except (InputError, OSError):
        return False


def read_box_csvs(root: Path, paths: Sequence[Path], label: str | None = None) -> Annotations:
    """Read CSVs. A column `split` says which split a row is in; else the file's name or folder."""
    finder, found = PictureFinder(root), Annotations("CSV")
    for path in paths:
        _read_file(path, finder.split_of(path) or split_named(path.stem), label, finder, found)
    return found


def _read_file(
    path: Path, split: str | None, label: str | None, finder: PictureFinder, found: Annotations
) -> None:
    files: dict[tuple[str, str | None], AnnotatedFile | None] = {}
    with open_sheet(path) as sheet:
        header = sheet.header
        file_column, read_box = find_column(FILE_COLUMNS, header), _box_reader(header)
        if file_column is None or read_box is None:
            raise InputError(
                f"{path} has no {'boxes' if file_column else 'column of pictures'}: give it the "
                "columns file,x,y,width,height or file,xmin,ymin,xmax,ymax; "
                f"its first row has {format_names(header, most=12)}"
            )
        read_class = _class_reader(header, label, path)
        rows = _placed_rows(sheet)
        split_column = _split_column(header, [cells for _, cells in rows], path)
        flags = list(filter(None, (find_column([key], header) for key in IGNORED_COLUMNS)))
        points = find_landmark_columns(header)
        found.landmark_names = found.landmark_names or tuple(points)
        landmark_columns = [points.get(name) for name in found.landmark_names]
        for place, cells in rows:
            if not (name := cells[file_column]):
                raise InputError(f"{place} names no file: add it, or delete the row")
            key = name, _split(cells[split_column], place) if split_column else split
            if key not in files:
                picture = finder.find(name, path)
                files[key] = AnnotatedFile(picture, key[1]) if picture else None
                if picture is None:
                    found.skipped[MISSING].append(f"{name} ({place})")
            if (box := read_box(cells, place)) and (file := files[key]):
                ignored = any(is_true(cells[flag]) for flag in flags)
                landmarks = [_point(cells, columns, place) for columns in landmark_columns]
                name = read_class(cells, place)
                file.annotations.append(Annotation(place, name, box, ignored, landmarks, cells))
    present = list(filter(None, files.values()))
    _name_the_unnamed(present)
    _set_unit(present, find_box_columns(header), path)
    found.files += present


def _placed_rows(sheet: Sheet) -> list[tuple[str, Cells]]:
    """Each row's place and cells. Coordinates whose decimal mark is in doubt are refused."""
    columns = find_box_columns(sheet.header)
    coordinates = NumberColumns(sheet, columns.names if columns else (), blanks=True, advice=None)
    rows = []
    for line, row in sheet.rows:
        coordinates.add(line, row)
        rows.append(
            (f"{sheet.path}, {sheet.place(line)}", dict(zip(sheet.header, row, strict=True)))
        )
    coordinates.finish()
    return rows


def _box_reader(header: Sequence[str]) -> Callable[[Cells, str], Box | None] | None:
    """A function from a row and its place to its box, which is None if the row has none."""
    if columns := find_box_columns(header):
        return lambda cells, place: _four_cells(columns, cells, place)
    if shape := find_column(_VIA_SHAPE, header):
        return lambda cells, place: _via_region(cells[shape], place)
    if packed := find_column(_PACKED_BOX, header):
        return lambda cells, place: _one_cell(cells[packed], place)
    return None


def _four_cells(columns: BoxColumns, cells: Cells, place: str) -> Box | None:
    blanks = [is_blank(cells[name]) for name in columns.names]
    if all(blanks):
        return None
    if any(blanks):
        raise InputError(
            f"{place}: a box needs {', '.join(columns.names)}; "
            "leave all four empty for a picture with none"
        )
    values = [parse_number(cells[name].removesuffix("%"), name, place) for name in columns.names]
    x, y, width, height = columns.to_boxes(np.array([values]))[0].tolist()
    if min(width, height) < 0:
        raise InputError(f"{place}: a box needs a width and height above 0")
    return x, y, width, height


def _one_cell(cell: str, place: str) -> Box | None:
    """A box written as COCO's is: [x, y, width, height]."""
    values = re.findall(r"[^\s,;()\[\]]+", cell)
    if not values or is_blank(cell):
        return None
    if len(values) != 4:
        raise InputError(f"{place}: a box in one cell is [x, y, width, height], not {cell!r}")
    x, y, width, height = (parse_number(value, "each value of a box", place) for value in values)
    return x, y, width, height


def _via_region(cell: str, place: str) -> Box | None:
    def numbers(*values: object) -> list[float]:
        return [parse_number(value, "a coordinate", place) for value in values]

    match _json_object(cell, place):
        case {"x": x, "y": y, "width": width, "height": height}:
            x, y, width, height = numbers(x, y, width, height)
            return bounding_box((x, x + width), (y, y + height))
        case {"all_points_x": [_, *_] as xs, "all_points_y": [_, *_] as ys}:
            return bounding_box(numbers(*xs), numbers(*ys))
        case {"cx": x, "cy": y, "r": rx as ry} | {"cx": x, "cy": y, "rx": rx, "ry": ry} as shape:
            x, y, rx, ry, turn = numbers(x, y, rx, ry, shape.get("theta", 0))
            cos, sin = np.cos(turn), np.sin(turn)
            rx, ry = float(np.hypot(rx * cos, ry * sin)), float(np.hypot(rx * sin, ry * cos))
            return x - rx, y - ry, 2 * rx, 2 * ry
        case shape if shape:
            raise InputError(f"{place}: a region of the shape {shape.get('name')!r} has no box")
    return None


def _json_object(cell: str, place: str) -> dict[str, object]:
    try:
        value = json.loads(cell or "{}")
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InputError(f"{place}: {cell[:60]!r} is not a JSON object, as VIA writes them")
    return value


def _class_reader(
    header: Sequence[str], label: str | None, path: Path
) -> Callable[[Cells, str], str]:
    if label is None:
        column = find_column(CLASS_COLUMNS, header)
    elif (
        column := next(
            (name for name in header if normalize_name(name) == normalize_name(label)), None
        )
    ) is None:
        raise InputError(f"{path} has no column {label!r}; it has {format_names(header, most=20)}")
    attributes = find_column(_VIA_CLASS, header)

    def read(cells: Cells, place: str) -> str:
        if column:
            return cells[column]
        named = _json_object(cells[attributes], place) if attributes else {}
        value = named.get(find_column(CLASS_COLUMNS, list(named)) or next(iter(named), ""))
        if isinstance(value, dict):  # ticked boxes
            value = next(iter(value), None)
        return str(value or "").strip() or UNNAMED_CLASS

    return read


def _name_the_unnamed(files: Sequence[AnnotatedFile]) -> None:
    annotations = [one for file in files for one in file.annotations]
    unnamed = [one.place for one in annotations if not one.name]
    if 0 < len(unnamed) < len(annotations):
        warnings.warn(
            f"{unnamed[0]}: the box has no class; the {len(unnamed):,} that have none are read as "
            f"{UNNAMED_CLASS!r}",
            stacklevel=2,
        )
    for file in files:
        file.annotations = [a._replace(name=a.name or UNNAMED_CLASS) for a in file.annotations]


def _point(cells: Cells, columns: tuple[str, str] | None, place: str) -> Point:
    if columns is None or any(is_blank(cells[name]) for name in columns):
        return UNKNOWN_POINT
    x, y = (parse_number(cells[name], name, place) for name in columns)
    return UNKNOWN_POINT if x == y == -1 else (x, y)


def _split_column(header: Sequence[str], rows: Sequence[Cells], path: Path) -> str | None:
    """The column of splits, if it names any. One of "easy" and "hard" is a column like others."""
    for column in filter(None, (find_column([key], header) for key in _SPLIT_COLUMNS)):
        if any(normalize_name(cells[column]) in SPLITS for cells in rows):
            return column
    if rows and (unused := find_column(["split"], header)):
        warnings.warn(f"{path}: {unused!r} names no train, val or test split", stacklevel=2)
    return None


def _split(cell: str, place: str) -> str:
    if normalize_name(cell) not in SPLITS:
        raise InputError(f"{place}: the split {cell!r} is not train, val or test")
    return SPLITS[normalize_name(cell)].replace("extern", "test")


def _set_unit(files: Sequence[AnnotatedFile], columns: BoxColumns | None, path: Path) -> None:
    """Mark the boxes' unit where the header or a per cent sign states it, or they are fractions."""
    annotations = [one for file in files for one in file.annotations]
    if not annotations:
        return
    boxes = np.array([one.box for one in annotations])
    full_scale = columns.full_scale if columns else None
    if columns and annotations[0].columns[columns.names[0]].endswith("%"):
        full_scale = 100
    if full_scale is None and boxes.max() <= _MOST_AS_FRACTION and boxes[:, 2:].any():
        full_scale, ends = 1, (boxes[:, :2] + boxes[:, 2:]).max(axis=1)
        is_centred = (boxes[:, :2] - boxes[:, 2:] / 2).min() > 1 - _MOST_AS_FRACTION
        if ends.max() > _MOST_AS_FRACTION and is_centred and columns and columns.form == "size":
            raise InputError(
                f"{annotations[ends.argmax()].place}: the boxes of {path.name} are fractions of "
                "the picture, and this one ends outside it; if x and y are a box's centre, "
                "name them cx and cy"
            )
    for file in files:
        file.full_scale = full_scale
