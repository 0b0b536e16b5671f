"""Replacing the pixels of a region by black, or by the means of a few cells."""

import math
import os
from itertools import pairwise

import numpy as np
from PIL import Image

from facefront.anonymization.options import ENCLOSING_PADDING, Shape, Style, check_mask_style
from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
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
    """Grow (n, 4) boxes on each side by `padding` times their size, and by more above for hair.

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
    """Hide (n, 4) regions, or the ellipses that fill them, in the planes of an image, in place.

    Regions are in the pixels of `image_shape`. What is left of one depends only on the means of
    its cells, so no filter can restore more.
    """
    if shape == "ellipse":
        regions = boxes_from_centers(box_centers(regions), regions[:, 2:] * (1 + FEATHER))
    for x, y, width, height in regions[regions[:, 2].argsort(kind="stable")].tolist():
        cell_size = max(width, height, MAX_CELLS * _MIN_CELL_SIZE) / MAX_CELLS
        for pixels, black in planes:
            rows, row_edges = _split_axis(y, height, cell_size, image_shape[0], pixels.shape[0])
            columns, edges = _split_axis(x, width, cell_size, image_shape[1], pixels.shape[1])
            if (region := pixels[rows, columns]).size == 0:
                continue
            if style == "solid":
                values = np.asarray(region.max() if black is None else black)
            else:
                values = _render_cell_means(region, row_edges, edges, style)
            if shape == "ellipse":
                down = _radial_offsets(rows, y, height, image_shape[0] / pixels.shape[0])
                across = _radial_offsets(columns, x, width, image_shape[1] / pixels.shape[1])
                radius = np.sqrt(down[:, None] ** 2 + across**2)
                clear = np.clip((radius - 1) / FEATHER, 0, 1, out=radius)
                blend = np.where(
                    clear > 0, values + clear * np.subtract(region, values, dtype="f8"), values
                )
                values = np.where(clear < 1, blend, region)
            region[:] = np.rint(values) if values.dtype.kind == "f" != region.dtype.kind else values


def _radial_offsets(pixels: slice, start: float, length: float, step: float) -> Float32Array:
    """Return how far each pixel's near side is from an ellipse's center, in its opaque radii.

    `start` and `length` include the soft edge. `step` is the size of a plane's pixel in the image.
    """
    centers = (np.arange(pixels.start, pixels.stop) + 0.5) * step
    offsets = (np.abs(centers - start - length / 2) - step / 2).clip(0)
    return np.asarray(offsets * (2 * (1 + FEATHER) / length), np.float32)


def _split_axis(
    start: float, length: float, cell_size: float, image_size: int, plane_size: int
) -> tuple[slice, Int64Array]:
    """Return the pixels of a plane that a region touches along one axis, and its cells' edges.

    The first three arguments are in the image's pixels. A plane may be smaller than its image.
    """
    scale = plane_size / image_size
    first = min(plane_size, max(0, math.floor(start * scale)))
    end = max(first, min(plane_size, math.ceil((start + length) * scale)))
    cells = min(MAX_CELLS, (end - first) // 2, round((end - first) / scale / cell_size))
    return slice(first, end), np.linspace(0, end - first, max(1, cells) + 1).round().astype(int)


def _render_cell_means(
    region: Array, row_edges: Int64Array, column_edges: Int64Array, style: Style
) -> Float32Array:
    """Average a region over a grid of cells, and enlarge the means again, blurred or as blocks."""
    strips = [region[top:bottom].mean(axis=0) for top, bottom in pairwise(row_edges)]
    means = np.add.reduceat(strips, column_edges[:-1], axis=1) / np.diff(column_edges)
    full_height = _upsampling_weights(row_edges, style) @ means.astype(np.float32)
    return full_height @ _upsampling_weights(column_edges, style).T


def _upsampling_weights(edges: Int64Array, style: Style) -> Float32Array:
    """Compute the weight of each cell's mean in each pixel along one axis, as (pixels, cells)."""
    widths = np.diff(edges)
    if style == "pixelate":
        return np.eye(len(widths), dtype=np.float32).repeat(widths, axis=0)
    distances = (np.arange(edges[-1])[:, None] + 0.5 - edges[:-1] - widths / 2) / widths.mean()
    weights = np.exp(-0.5 * (distances / _BLUR_SIGMA) ** 2, dtype=np.float32)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
