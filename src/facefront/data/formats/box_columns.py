"""The names that tools give to a CSV's columns of pictures, boxes, classes and landmarks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.base.names import normalize_name

# Spellings are in order of preference, in lower case, without spaces or punctuation.
FILE_COLUMNS = (
    *("file", "filename", "filepath", "path", "imagepath", "imagename", "imagefile", "image"),
    *("imgpath", "imgname", "img", "picture", "photo", "imageid", "frame"),
)
CLASS_COLUMNS = (
    *("class", "classname", "label", "labelname", "category", "categoryname", "classes", "labels"),
    *("classid", "categoryid", "target"),
)
IGNORED_COLUMNS = ("difficult", "iscrowd", "crowd", "ignore", "ignored", "isgroupof")

Form = Literal["size", "corners", "centre"]

_PREFIXES = ("bbox", "box", "bb", "boundingbox", "rect", "roi", "face", "")
_SIZES = ("w h", "width height")  # where both stand, the second is the picture's
_STARTS = ("xmin ymin", "minx miny", "left top", "x0 y0", "x1 y1", "xtl ytl", "startx starty")
_CORNERS = (
    *("xmin ymin xmax ymax", "minx miny maxx maxy", "left top right bottom", "x0 y0 x1 y1"),
    *("x1 y1 x2 y2", "x y x2 y2", "xtl ytl xbr ybr", "startx starty endx endy"),
    *("xstart ystart xend yend", "topleftx toplefty bottomrightx bottomrighty"),
)
_CENTRES = (
    *("cx cy", "xc yc", "xcenter ycenter", "centerx centery"),
    *("xcentre ycentre", "centrex centrey"),
)
_UNITS = {"px": 0, "pixels": 0, "pct": 100, "percent": 100, "norm": 1, "rel": 1}
_UNIT = re.compile(rf"[\W_]+({'|'.join(_UNITS)})\W*$")


@dataclass(frozen=True)
class BoxColumns:
    """The four columns that hold a box, as the header spells them."""

    names: tuple[str, ...]
    form: Form

    @property
    def full_scale(self) -> int | None:
        """By the unit in the header: 100 for per cent, 1 for fractions, 0 for pixels, else None."""
        unit = _UNIT.search(_spelled_out(self.names[0]))
        return _UNITS[unit[1]] if unit else None

    def to_boxes(self, values: Float64Array) -> Float64Array:
        """The columns' (n, 4) values as x, y, width and height."""
        first, second = values[:, :2], values[:, 2:]
        if self.form == "corners":
            return np.hstack([np.minimum(first, second), np.abs(second - first)])
        return np.hstack([first - second / 2 if self.form == "centre" else first, second])


def find_column(spellings: Sequence[str], header: Sequence[str]) -> str | None:
    """The column of `header` that has the earliest of `spellings`."""
    columns = {_key(name): name for name in reversed(header)}
    return next((columns[key] for key in spellings if key in columns), None)


def find_box_columns(header: Sequence[str]) -> BoxColumns | None:
    columns = {_key(name): name for name in reversed(header)}
    for form, keys in _box_spellings():
        if all(key in columns for key in keys):
            return BoxColumns(tuple(columns[key] for key in keys), form)
    return None


def find_landmark_columns(header: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Each landmark's name, with its columns NAME_x and NAME_y. A box's columns are none."""
    box = find_box_columns(header)
    free = [name for name in header if not (box and name in box.names)]
    columns = {normalize_name(name).replace(" ", "_"): name for name in free}
    points = [key[:-2] for key in columns if key.endswith("_x") and f"{key[:-1]}y" in columns]
    return {point: (columns[f"{point}_x"], columns[f"{point}_y"]) for point in points}


def _box_spellings() -> Iterator[tuple[Form, list[str]]]:
    def sized(starts: Sequence[str], prefix: str) -> Iterator[list[str]]:
        for start, size_prefix, size in product(starts, _PREFIXES, _SIZES):
            yield [prefix + key for key in start.split()] + [size_prefix + k for k in size.split()]

    for prefix in ("", *_PREFIXES[:-1]):
        yield from (("size", keys) for keys in sized(["x y"], prefix))
        yield from (("corners", [prefix + key for key in keys.split()]) for keys in _CORNERS)
        yield from (("size", keys) for keys in sized(_STARTS, prefix))
        yield from (("centre", keys) for keys in sized(_CENTRES, prefix))


def _spelled_out(name: str) -> str:
    return normalize_name(name).replace("%", " percent")


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", _UNIT.sub("", _spelled_out(name)))
