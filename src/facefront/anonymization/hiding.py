"""Replacing the pixels of a region by black, or by the means of a few cells."""

import math
import os
from itertools import pairwise

import numpy as np
from PIL import Image

from facefront.anonymization.options import PADDING, Style, check_mask_style
from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.detection.detections import Detections
from facefront.media.images import ImageLike, Plane, to_rgb

MAX_CELLS = 6  # along a region's longer side, whatever its size

_MIN_CELL_SIZE = 3  # pixels
_TOP_PADDING = 1.75  # times the padding of the other sides, for hair
_BLUR_SIGMA = 0.6  # cells


def hide(
    image: ImageLike, detections: Detections, *, style: Style = "blur", padding: float = PADDING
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
    padding
        The share of a box's size to add on each side. More is added above, for hair.

    Examples
    --------
    >>> from facefront import Detector, hide, sample_photo
    >>> image = sample_photo()
    >>> hidden = hide(image, Detector.default().detect(image, confidence=0.1), style="solid")
    >>> hidden[120, 220].tolist()
    [0, 0, 0]
    """
    check_mask_style(style, padding)
    is_array = not isinstance(image, str | os.PathLike | Image.Image)
    pixels = np.array(image if is_array else to_rgb(image), order="C")
    if pixels.ndim not in (2, 3) or (channels := np.atleast_3d(pixels)).shape[2] > 4:
        raise InputError(f"an image is (height, width) with up to 4 channels, not {pixels.shape}")
    planes = [Plane(channels[..., index], 0) for index in range(channels.shape[2])]
    if len(planes) in (2, 4):  # the last is alpha
        planes[-1] = planes[-1]._replace(black=None)
    hide_regions(planes, pad_boxes(detections.boxes, padding), pixels.shape, style)
    return pixels


def pad_boxes(boxes: Float64Array, padding: float) -> Float64Array:
    """Grow (n, 4) boxes on each side by `padding` times their size, and by more above for hair."""
    sizes = boxes[:, 2:]
    corners = boxes[:, :2] - sizes * padding * (1, _TOP_PADDING)
    return np.hstack([corners, sizes * (1 + padding * np.array([2, 1 + _TOP_PADDING]))])


def hide_regions(
    planes: list[Plane], regions: Float64Array, shape: tuple[int, ...], style: Style
) -> None:
    """Hide (n, 4) regions, given in the pixels of an image of `shape`, in its planes, in place.

    What is left of a region depends only on the means of its cells, so no filter can restore more.
    """
    for x, y, width, height in regions[regions[:, 2].argsort(kind="stable")].tolist():
        cell_size = max(width, height, MAX_CELLS * _MIN_CELL_SIZE) / MAX_CELLS
        for pixels, black in planes:
            rows, row_edges = _split_axis(y, height, cell_size, shape[0], pixels.shape[0])
            columns, column_edges = _split_axis(x, width, cell_size, shape[1], pixels.shape[1])
            if (region := pixels[rows, columns]).size == 0:
                continue
            if style == "solid":
                region[:] = region.max() if black is None else black
            else:
                values = _render_cell_means(region, row_edges, column_edges, style)
                region[:] = values if region.dtype.kind == "f" else np.rint(values, out=values)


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
