"""Replacing the pixels of a region by black, or by the means of a few cells."""

import math
import os
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

from facefront.anonymization.options import ENCLOSING_PADDING, Shape, Style, check_mask_style
from facefront.base.arrays import Array, Float32Array, Float64Array
from facefront.base.errors import InputError
from facefront.detection.boxes import box_centers, boxes_from_centers
from facefront.detection.detections import Detections
from facefront.media.images import ImageLike, Plane, to_rgb

MAX_CELLS = 6  # along a region's longer side, whatever its size
FEATHER = 0.08  # of an ellipse's radius: the width of the soft edge around it

_MIN_CELL_SIZE = 3  # pixels
_TOP_PADDING = 1.3  # times the padding of the other sides, for hair
_OVERHANG = 0.5  # of a box's size, by which one that was clipped is continued
_BLUR_SIGMA = 0.6  # cells


def hide(
    image: ImageLike,
    detections: Detections,
    *,
    style: Style = "blur",
    shape: Shape = "ellipse",
    padding: float = ENCLOSING_PADDING,
) -> Array:
    """Return a new array of the image in which each detection is hidden, as by `anonymize`.

    `anonymize` also hides faint candidates, which `Detector.detect` gives for a low `confidence`.

    Parameters
    ----------
    image
        A gray, RGB, BGR or RGBA array, whose shape and dtype are kept. A file's path or a Pillow
        image gives RGB.
    detections
        The boxes to hide.
    style
        "blur" and "pixelate" leave six cells across each padded box; "solid" leaves black.
    shape
        An "ellipse" fills the padded box, and has a soft edge outside it. Or the whole "box".
    padding
        The share of a box's size to add on each side. More is added above, for hair. By default
        it is just enough for the ellipse to contain the box.

    Examples
    --------
    >>> from facefront import Detector, hide, sample_photo
    >>> image = sample_photo()
    >>> hidden = hide(image, Detector.default().detect(image, confidence=0.1), style="solid")
    >>> hidden[120, 220].tolist()
    [0, 0, 0]
    """
    check_mask_style(style, shape, padding)
    is_array = not isinstance(image, str | os.PathLike | Image.Image)
    pixels = np.array(image if is_array else to_rgb(image), order="C")
    if pixels.ndim not in (2, 3) or (channels := np.atleast_3d(pixels)).shape[2] > 4:
        raise InputError(f"an image is (height, width) with up to 4 channels, not {pixels.shape}")
    planes = [Plane(channels[..., index], 0) for index in range(channels.shape[2])]
    if len(planes) in (2, 4):  # the last is alpha
        planes[-1] = planes[-1]._replace(black=None)
    hide_regions(
        planes, pad_boxes(detections.boxes, padding, pixels.shape), pixels.shape, style, shape
    )
    return pixels


def pad_boxes(boxes: Float64Array, padding: float, image_shape: tuple[int, ...]) -> Float64Array:
    """Grow (n, 4) xywh boxes by `padding` times their size on each side, and more above for hair.

    A box that ends at the image's edge may have been clipped, so it is also continued beyond that
    edge. An ellipse in it would otherwise narrow where the face does not.
    """
    starts, sizes = boxes[:, :2], boxes[:, 2:]
    before = padding * np.array([1, _TOP_PADDING]) + _OVERHANG * (np.abs(starts) < 1)
    after = padding + _OVERHANG * (np.abs(starts + sizes - image_shape[1::-1]) < 1)
    return np.hstack([starts - sizes * before, sizes * (1 + before + after)])


def hide_regions(
    planes: list[Plane],
    regions: Float64Array,
    image_shape: tuple[int, ...],
    style: Style,
    shape: Shape,
) -> None:
    """Hide (n, 4) xywh regions, or the ellipses in them, in an image's channels, in place.

    Regions are in the pixels of `image_shape`. What is left of one depends only on the means of
    its cells, so no filter can restore more.
    """
    if shape == "ellipse":
        regions = boxes_from_centers(box_centers(regions), regions[:, 2:] * (1 + FEATHER))
    for x, y, width, height in regions[regions[:, 2].argsort(kind="stable")].tolist():
        cell_size = max(width, height, MAX_CELLS * _MIN_CELL_SIZE) / MAX_CELLS
        for (plane_height, plane_width), alike in groupby(planes, lambda plane: plane.pixels.shape):
            down = _Axis.of(y, height, cell_size, image_shape[0], plane_height)
            across = _Axis.of(x, width, cell_size, image_shape[1], plane_width)
            if not (down.length and across.length):
                continue
            clear = _clear_shares(down, across) if shape == "ellipse" else None
            for pixels, black in alike:
                region = pixels[down.pixels, across.pixels]
                if style == "solid":
                    level = region.max() if black is None else black
                    values = np.full(region.shape, level, np.result_type(region, np.float32))
                else:
                    values = _render_cell_means(region, down.cells, across.cells, style)
                _blend_into(region, values, clear)


class _Axis(NamedTuple):
    """A region along one axis of a plane, in that plane's pixels."""

    pixels: slice  # those that it touches
    length: int
    cells: int
    center: float  # counted from the first of those pixels
    radius: float

    @staticmethod
    def of(
        start: float, size: float, cell_size: float, image_size: int, plane_size: int
    ) -> "_Axis":
        """Map a span and a cell's size from the image's pixels to a plane, which may be smaller."""
        scale = plane_size / image_size
        first = min(plane_size, max(0, math.floor(start * scale)))
        end = max(first, min(plane_size, math.ceil((start + size) * scale)))
        cells = max(1, min(MAX_CELLS, (end - first) // 2, round((end - first) / scale / cell_size)))
        center, radius = (start + size / 2) * scale - first, size * scale / 2
        return _Axis(slice(first, end), end - first, cells, center, radius)


def _clear_shares(down: _Axis, across: _Axis) -> Float32Array:
    """Return how much of each pixel shows through an ellipse: 0 inside, 1 beyond its soft edge."""
    squares = []
    for axis in (down, across):
        # From a pixel's near side, so that every pixel that the opaque part touches is hidden.
        offsets = np.maximum(np.abs(np.arange(0.5, axis.length) - axis.center) - 0.5, 0)
        squares.append(np.square(offsets * ((1 + FEATHER) / max(axis.radius, 1e-3)), dtype="f4"))
    shares = np.sqrt(np.add.outer(*squares))
    shares -= 1
    shares *= 1 / FEATHER
    return np.asarray(np.clip(shares, 0, 1, out=shares))


def _blend_into(region: Array, values: Float32Array, clear: Float32Array | None) -> None:
    """Overwrite a region with `values`, but for the share of each pixel that is `clear`."""
    if clear is not None and region.dtype.kind != "f" and region.itemsize <= 2:
        values += clear * (region - values)  # exact where the share is 0 or 1
    elif clear is not None:
        with np.errstate(invalid="ignore"):  # for infinite pixels
            blend = np.where(clear > 0, values + clear * (region - values), values)
        values = np.where(clear < 1, blend, region)
    region[:] = values if region.dtype.kind == "f" else np.rint(values, out=values)


def _render_cell_means(region: Array, rows: int, columns: int, style: Style) -> Float32Array:
    """Average a region over a grid of cells, and enlarge the means again, blurred or as blocks."""
    row_means, row_weights = _cell_matrices(region.shape[0], rows, style)
    column_means, column_weights = _cell_matrices(region.shape[1], columns, style)
    means = row_means @ region.astype(np.float32) @ column_means.T
    return row_weights @ means @ column_weights.T


@lru_cache(512)
def _cell_matrices(length: int, cells: int, style: Style) -> tuple[Float32Array, Float32Array]:
    """Return the (cells, pixels) weights that average along an axis, and those that enlarge."""
    edges = np.linspace(0, length, cells + 1).round().astype(int)
    widths = np.diff(edges)
    weights = membership = np.eye(cells, dtype=np.float32).repeat(widths, axis=0)
    if style == "blur":
        distances = (np.arange(length)[:, None] + 0.5 - edges[:-1] - widths / 2) / widths.mean()
        weights = np.exp(-0.5 * (distances / _BLUR_SIGMA) ** 2, dtype=np.float32)
        weights /= weights.sum(axis=1, keepdims=True)
    return (membership / widths).T.astype(np.float32), weights
