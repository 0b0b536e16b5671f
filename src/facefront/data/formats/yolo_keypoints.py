"""Telling YOLO's boxes with keypoints from its polygons, where no `kpt_shape` says which."""

from collections.abc import Mapping

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array
from facefront.base.errors import InputError

_MAX_LINES = 200  # whose outlines are examined
_MAX_POINTS = 300  # more than any model of keypoints has
_MIN_FITTING_FRACTION = 0.8  # of the lines, whose keypoints must lie in their box
_MIN_CROSSING_FRACTION = 0.2  # of the lines, whose outline must cross itself to be no polygon
_MAX_OFFSET = 0.6  # of a keypoint from its box's center, as a fraction of the box's size
_MAX_OVERHANG = 0.1  # of a box, as a fraction of the image


def infer_keypoint_shape(lines: Mapping[str, list[float]]) -> tuple[int, int]:
    """Return the number of keypoints on a line and of values for each, or (0, 2) for polygons.

    `lines` has, by location, the values after the class of each line that is more than a box.
    Keypoints are equally many on every line and lie in its box, and in their order they make no
    outline. Raises InputError if the lines could be either.
    """
    lengths = set(map(len, lines.values()))
    if len(lengths) != 1 or (length := lengths.pop()) > 2 * _MAX_POINTS:
        return 0, 2
    values = np.array(list(lines.values()))
    has_flags = length % 3 == 1 and np.isin(values[:, 6::3], (-1, 0, 1, 2)).all()
    step = 3 if has_flags or length % 2 else 2
    if (length - 4) % step:
        return 0, 2
    shape = (length - 4) // step, step
    if length % 2 or np.isin(values[:, 4:], (-1, 2)).any():  # no polygon has such values
        return shape
    if _keypoints_fit_box(values, step).mean() < _MIN_FITTING_FRACTION:
        return 0, 2
    outlines = values[:_MAX_LINES, 0::2] + 1j * values[:_MAX_LINES, 1::2]
    if has_flags or np.mean(list(map(_crosses_itself, outlines))) >= _MIN_CROSSING_FRACTION:
        return shape
    edges = np.roll(outlines, -1, axis=1) - outlines
    turns = (edges.conj() * np.roll(edges, -1, axis=1)).imag
    if length > 6 and ((turns >= 0).all(axis=1) | (turns <= 0).all(axis=1)).all():  # all convex
        return 0, 2
    raise InputError(
        f"{next(iter(lines))} may be a polygon, or a box with {shape[0]} keypoints: in the data "
        f"set's YAML, add 'kpt_shape: [0, 2]' for polygons or 'kpt_shape: {list(shape)}'"
    )


def _keypoints_fit_box(values: Float64Array, step: int) -> BoolArray:
    """Return for each line whether it can be a box in the image, and keypoints mostly inside."""
    centers, sizes = values[:, None, :2], values[:, None, 2:4]
    points = values[:, 4:].reshape(len(values), -1, step)[..., :2]
    is_inside = (np.abs(points - centers) <= _MAX_OFFSET * sizes).all(axis=2)
    is_unknown = (points <= 0).all(axis=2)
    in_image = (np.abs(centers - 0.5) + sizes / 2 <= 0.5 + _MAX_OVERHANG).all(axis=(1, 2))
    fits: BoolArray = in_image & ((is_inside | is_unknown).mean(axis=1) >= _MIN_FITTING_FRACTION)
    return fits


def _crosses_itself(outline: Float64Array) -> bool:
    """Return whether two edges of a closed outline cross. Its points are complex numbers."""
    ends = np.roll(outline, -1)
    directions = (ends - outline).conj()[:, None]
    start_sides, end_sides = ((directions * (p - outline[:, None])).imag for p in (outline, ends))
    straddles = start_sides * end_sides < -1e-18  # edge j has an end on each side of edge i
    return bool((straddles & straddles.T).any())
