"""Boxes in a CSV, one on each row: in four columns, in one column, or as VIA's regions."""

import json
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.base.names import SPLITS, format_names, match_name, normalize_name
from facefront.data.cells import is_missing, parse_float
from facefront.data.columns import find_landmark_columns, parse_columns
from facefront.data.dataset import missing_column_error
from facefront.data.formats import annotations
from facefront.data.formats.annotations import DEFAULT_CLASS, Annotation, AnnotationSet, Box
from facefront.data.formats.tables import RawTable, open_compressed, open_table
from facefront.data.formats.workbook import WORKBOOK_SUFFIXES
from facefront.media.images import IMAGE_SUFFIXES

BoxEncoding: TypeAlias = Literal["xywh", "xyxy", "cxcywh"]
_Cells: TypeAlias = dict[str, str]  # one row, by column name

# Column names are in order of preference, in lowercase, without spaces or punctuation.
FILE_COLUMNS = (
    *("file", "filename", "filepath", "path", "imagepath", "imagename", "imagefile", "image"),
    *("imgpath", "imgname", "img", "picture", "photo", "imageid", "frame"),
)
_CLASS_COLUMNS = (
    *("class", "classname", "label", "labelname", "category", "categoryname", "classes", "labels"),
    *("classid", "categoryid", "target"),
)
_IGNORE_COLUMNS = ("difficult", "iscrowd", "crowd", "ignore", "ignored", "isgroupof")
_SPLIT_COLUMNS = ("split", "subset", "set")
_VIA_SHAPE_COLUMN = "regionshapeattributes"
_ONE_CELL_BOX_COLUMNS = (_VIA_SHAPE_COLUMN, "bbox", "box", "boundingbox")
_PREFIXES = ("bbox", "box", "bb", "boundingbox", "rect", "roi", "face")
_SIZES = ("w h", "width height")  # if a table has both, the second is the image's size
_TOP_LEFTS = ("xmin ymin", "minx miny", "left top", "x0 y0", "x1 y1", "xtl ytl", "startx starty")
_CENTERS = ("cx cy", "xc yc", "xcenter ycenter", "centerx centery")
_BRITISH_CENTERS = ("xcentre ycentre", "centrex centrey")
_CORNERS = (
    *("xmin ymin xmax ymax", "minx miny maxx maxy", "left top right bottom", "x0 y0 x1 y1"),
    *("x1 y1 x2 y2", "x y x2 y2", "xtl ytl xbr ybr", "startx starty endx endy"),
    *("xstart ystart xend yend", "topleftx toplefty bottomrightx bottomrighty"),
)
_FULL_SCALES = {"px": 0, "pixels": 0, "pct": 100, "percent": 100, "norm": 1, "rel": 1}
_UNIT_SUFFIX = re.compile(rf"[\W_]+({'|'.join(_FULL_SCALES)})\W*$")
_MAX_OVERHANG = 0.05  # of the image, for boxes that are read as fractions
_RETINANET_COLUMNS = ("file", "xmin", "ymin", "xmax", "ymax", "class")
_RETINANET_ROW = re.compile(  # an image, four numbers or blanks, and perhaps a class
    rf'.*({"|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"? *'
    r'([,;\t])(?:[-\d. "]*\2){3}[-\d. "]*(\2("[^"]*"|[^,;\t]*))?',
    re.IGNORECASE,
)


@dataclass(frozen=True)
class BoxColumns:
    """The four columns that hold a box, as the header spells them."""

    names: tuple[str, ...]
    encoding: BoxEncoding

    @property
    def full_scale(self) -> int | None:
        """The unit in the header: 100 for percent, 1 for fractions, 0 for pixels, else None."""
        unit = _UNIT_SUFFIX.search(normalize_name(self.names[0]).replace("%", " percent"))
        return _FULL_SCALES[unit[1]] if unit else None

    def to_boxes(self, values: Float64Array) -> Float64Array:
        """Convert the columns' (n, 4) values to x, y, width and height."""
        first, second = values[:, :2], values[:, 2:]
        if self.encoding == "xyxy":
            return np.hstack([np.minimum(first, second), np.abs(second - first)])
        return np.hstack([first - second / 2 if self.encoding == "cxcywh" else first, second])


def find_column(keys: Sequence[str], header: Sequence[str]) -> str | None:
    """Return the column of `header` that matches the earliest of `keys`, or None.

    Letter case, spaces, punctuation and a unit at the end of a column's name are ignored.
    """
    columns = {_column_key(name): name for name in reversed(header)}
    return next((columns[key] for key in keys if key in columns), None)


def find_box_columns(header: Sequence[str]) -> BoxColumns | None:
    """Find the four columns of `header` that hold a box, under any usual names, or return None."""
    columns = {_column_key(name): name for name in reversed(header)}
    for encoding, keys in _iter_box_column_keys():
        if all(key in columns for key in keys):
            return BoxColumns(tuple(columns[key] for key in keys), encoding)
    return None


def open_box_table(path: Path) -> AbstractContextManager[RawTable]:
    """Open a table of boxes. One that starts with a row in RetinaNet's form gets its header."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES and path.is_file():
        with open_compressed(path, "rt", encoding="utf-8-sig") as file:
            if _RETINANET_ROW.fullmatch(next(filter(None, map(str.strip, file)), "")):
                layouts = _RETINANET_COLUMNS, _RETINANET_COLUMNS[:-1]
                return open_table(path, header=False, layouts=layouts)
    return open_table(path)


def is_box_csv(path: Path) -> bool:
    """Return whether a file is a table that has a column of images and columns of boxes."""
    try:
        with open_box_table(path) as table:
            header = table.header
    except (InputError, OSError):
        return False
    has_boxes = find_box_columns(header) or find_column(_ONE_CELL_BOX_COLUMNS, header)
    return bool(has_boxes and find_column(FILE_COLUMNS, header))


def read_box_csvs(root: Path, paths: Sequence[Path], label: str | None = None) -> AnnotationSet:
    """Read CSVs of boxes with images under `root`. `label` names the column of classes.

    A row's split comes from a column "split", or else from its file's folder or name.
    """
    labels = AnnotationSet("CSV", annotations.ImageFinder(root))
    for path in paths:
        _read_file(path, label, labels)
    return labels


def _column_key(name: str) -> str:
    """Reduce a column's name to lowercase letters and digits, without its unit."""
    return re.sub(r"[\W_]", "", _UNIT_SUFFIX.sub("", normalize_name(name).replace("%", " percent")))


def _iter_box_column_keys() -> Iterator[tuple[BoxEncoding, list[str]]]:
    """Yield each known set of four box column names, with its encoding, most preferred first."""
    sizes = [[prefix + key for key in s.split()] for prefix in (*_PREFIXES, "") for s in _SIZES]
    families: list[tuple[BoxEncoding, Sequence[str], list[list[str]]]] = [
        ("xywh", ["x y"], sizes),
        ("xyxy", _CORNERS, [[]]),
        ("xywh", _TOP_LEFTS, sizes),
        ("cxcywh", _CENTERS + _BRITISH_CENTERS, sizes),
    ]
    for prefix, (encoding, positions, endings) in product(("", *_PREFIXES), families):
        for position, ending in product(positions, endings):
            yield encoding, [prefix + key for key in position.split()] + ending


def _read_file(path: Path, label: str | None, labels: AnnotationSet) -> None:
    """Add the images and boxes of one CSV to `labels`. `label` names the column of classes."""
    with open_box_table(path) as table:
        header, numbered_rows = table.header, list(table.rows)
    file_column, box_columns = find_column(FILE_COLUMNS, header), find_box_columns(header)
    box_source = box_columns or find_column(_ONE_CELL_BOX_COLUMNS, header)
    if file_column is None or box_source is None:
        raise InputError(
            f"{path} has no {'boxes' if file_column else 'column of images'}: give it the "
            "columns file,x,y,width,height or file,xmin,ymin,xmax,ymax; "
            f"its header has {format_names(header, 12)}"
        )
    class_column = find_column(_CLASS_COLUMNS, header)
    if label is not None and (class_column := match_name(label, header)) is None:
        raise missing_column_error(path, label, header)
    if box_columns and numbered_rows:  # refuses an ambiguous decimal mark
        parse_columns(replace(table, rows=iter(numbered_rows)), box_columns.names)
    rows = {f"{path}, line {n}": dict(zip(header, row, strict=True)) for n, row in numbered_rows}
    _check_upright_corners(rows, header, has_header=not table.label_is_last)
    split_column = _find_split_column(header, list(rows.values()), path)
    split = labels.finder.split_of(path) or annotations.split_in_name(path.stem)
    via_column = find_column(["regionattributes"], header)
    flag_columns = [column for key in _IGNORE_COLUMNS if (column := find_column([key], header))]
    taken = box_columns.names if box_columns else ()
    point_columns = find_landmark_columns([name for name in header if name not in taken])
    labels.landmark_names = labels.landmark_names or tuple(point_columns)
    pairs = [point_columns.get(name) for name in labels.landmark_names]

    files, added = {}, []
    for location, cells in rows.items():
        if not (name := cells[file_column]):
            raise InputError(f"{location} names no file: add it, or delete the row")
        if split_column:
            split = _parse_split(cells[split_column], location)
        if (name, split) not in files:
            image = labels.find_image(name, path, location)
            files[name, split] = labels.add(image, split) if image else None
        if (box := _parse_box(cells, box_source, location)) and (file := files[name, split]):
            via_attributes = cells[via_column] if via_column else ""
            name = cells[class_column] if class_column else _via_class(via_attributes, location)
            ignored = any(annotations.is_true(cells[column]) for column in flag_columns)
            points = [_parse_point(cells, pair, location) for pair in pairs]
            added.append(Annotation(location, name, box, ignored, points, cells))
            file.annotations.append(added[-1])
    _fill_missing_classes(added)
    full_scale = detect_full_scale(added, box_columns, path) if added else None
    for file in filter(None, files.values()):
        file.full_scale = full_scale


def _check_upright_corners(rows: dict[str, _Cells], header: list[str], *, has_header: bool) -> None:
    """Raise InputError for a rotated box, or for unnamed columns that cannot be two corners."""
    rotation = find_column(["rotation"], header)
    for location, cells in rows.items():
        if rotation and abs(parse_float(cells[rotation])) > 0:
            raise InputError(
                f"{location}: the box has a rotation of {cells[rotation]}: give upright boxes, or "
                f"rename the column {rotation!r} if it means something else"
            )
        if not has_header:
            x1, y1, x2, y2 = (parse_float(cells.get(name, "")) for name in _RETINANET_COLUMNS[1:5])
            if x2 < x1 or y2 < y1:
                raise InputError(
                    f"{location}: without a header, a row is {','.join(_RETINANET_COLUMNS)}, and "
                    "this box ends before it starts: add a first row that names the columns"
                )


def _parse_box(cells: _Cells, source: BoxColumns | str, location: str) -> Box | None:
    """Return a row's xywh box from `source`, four columns or the name of one, or None if empty."""
    if isinstance(source, str):
        is_via = _column_key(source) == _VIA_SHAPE_COLUMN
        return (_parse_via_region if is_via else _parse_bbox_cell)(cells[source], location)
    missing = [is_missing(cells[name]) for name in source.names]
    if all(missing):
        return None
    if any(missing):
        advice = "leave all four empty for an image with none"
        raise InputError(f"{location}: a box needs {', '.join(source.names)}; {advice}")
    texts = {name: cells[name].removesuffix("%") for name in source.names}
    values = [annotations.parse_number(text, name, location) for name, text in texts.items()]
    x, y, width, height = source.to_boxes(np.array([values]))[0].tolist()
    if min(width, height) < 0:
        raise InputError(f"{location}: a box needs a width and height above 0")
    return x, y, width, height


def _parse_bbox_cell(cell: str, location: str) -> Box | None:
    """Parse a box written as "[x, y, width, height]". Return None for an empty cell."""
    values = re.findall(r"[^\s,;()\[\]]+", cell)
    if not values or is_missing(cell):
        return None
    if len(values) != 4:
        raise InputError(f"{location}: a box in one cell is [x, y, width, height], not {cell!r}")
    x, y, width, height = annotations.parse_coordinates(values, location)
    return x, y, width, height


def _parse_via_region(cell: str, location: str) -> Box | None:
    """Return the xywh box around a VGG Image Annotator (VIA) rectangle, polygon or ellipse."""
    parse = annotations.parse_coordinates
    match _parse_json_object(cell, location):
        case {"x": x, "y": y, "width": width, "height": height}:
            x, y, width, height = parse((x, y, width, height), location)
            return annotations.bounding_box((x, x + width), (y, y + height))
        case {"all_points_x": [_, *_] as xs, "all_points_y": [_, *_] as ys}:
            return annotations.bounding_box(parse(xs, location), parse(ys, location))
        case {"cx": x, "cy": y, "r": rx as ry} | {"cx": x, "cy": y, "rx": rx, "ry": ry} as shape:
            x, y, rx, ry, angle = parse((x, y, rx, ry, shape.get("theta", 0)), location)
            return annotations.ellipse_box((x, y), (rx, ry), math.degrees(angle))
        case shape if shape:
            raise InputError(f"{location}: a region of the shape {shape.get('name')!r} has no box")
    return None


def _via_class(cell: str, location: str) -> str:
    """Return the class in a JSON cell of VIA's region attributes, or the default class."""
    attributes = _parse_json_object(cell, location)
    key = find_column(_CLASS_COLUMNS, list(attributes)) or next(iter(attributes), "")
    if isinstance(value := attributes.get(key), dict):  # checkboxes
        value = next(iter(value), None)
    return str(value or "").strip() or DEFAULT_CLASS


def _parse_json_object(cell: str, location: str) -> dict[str, object]:
    """Parse a cell that holds a JSON object. An empty cell gives an empty dict."""
    try:
        value = json.loads(cell) if cell else {}
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InputError(f"{location}: {cell[:60]!r} is not a JSON object, as VIA writes them")
    return value


def _parse_point(
    cells: _Cells, columns: tuple[str, str] | None, location: str
) -> annotations.Point | None:
    """Return the landmark in a row's x and y `columns`, or None if it is missing or -1, -1."""
    if columns is None or any(is_missing(cells[name]) for name in columns):
        return None
    x, y = (annotations.parse_number(cells[name], name, location) for name in columns)
    return None if x == y == -1 else (x, y)


def _find_split_column(header: Sequence[str], rows: Sequence[_Cells], path: Path) -> str | None:
    """Return the column that assigns rows to train, val or test, or None if no column does."""
    for column in filter(None, (find_column([key], header) for key in _SPLIT_COLUMNS)):
        if any(normalize_name(cells[column]) in SPLITS for cells in rows):
            return column
    if rows and (unused := find_column(["split"], header)):
        warnings.warn(f"{path}: {unused!r} names no train, val or test split", stacklevel=2)
    return None


def _parse_split(cell: str, location: str) -> str:
    """Convert any spelling of a split to "train", "val" or "test"."""
    if (split := SPLITS.get(normalize_name(cell))) is None:
        raise InputError(f"{location}: the split {cell!r} is not train, val or test")
    return split.replace("extern", "test")


def _fill_missing_classes(boxes: Sequence[Annotation]) -> None:
    """Give the default class to boxes that have none, with a warning if other boxes have one."""
    unnamed = [annotation for annotation in boxes if not annotation.class_name]
    if 0 < len(unnamed) < len(boxes):
        message = f"the {len(unnamed):,} that have none are read as {DEFAULT_CLASS!r}"
        warnings.warn(f"{unnamed[0].location}: the box has no class; {message}", stacklevel=2)
    for annotation in unnamed:
        annotation.class_name = DEFAULT_CLASS


def detect_full_scale(
    rows: Sequence[Annotation], columns: BoxColumns | None, path: Path
) -> int | None:
    """Return the boxes' unit: 100 for percent, 1 for fractions, 0 for stated pixels, else None."""
    if columns and rows[0].columns[columns.names[0]].endswith("%"):
        return 100
    if columns and columns.full_scale is not None:
        return columns.full_scale
    boxes = np.array([annotation.box for annotation in rows])
    if boxes.max() > 1 + _MAX_OVERHANG or not boxes[:, 2:].any():
        return None
    ends = (boxes[:, :2] + boxes[:, 2:]).max(axis=1)
    fit_as_centers = (boxes[:, :2] - boxes[:, 2:] / 2).min() > -_MAX_OVERHANG
    is_corner = columns is None or columns.encoding == "xywh"
    if ends.max() > 1 + _MAX_OVERHANG and fit_as_centers and is_corner:
        raise InputError(
            f"{rows[ends.argmax()].location}: the boxes of {path.name} are fractions of the image, "
            "and this one ends outside it; if x and y are a box's center, give its top left corner "
            "instead, or in a CSV name them cx and cy"
        )
    return 1
