"""Augmentation: drawing a view of an image into a mosaic's tile, and moving its labels along.

This runs for every tile with the GIL held, so it uses Python's scalars and kernels. A NumPy call on
a few numbers would cost as much as a thousand pixels.
"""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import BoolArray, Float32Array, Float64Array, Int64Array
from facefront.compute.jit import kernel
from facefront.convnet.model import Scaling
from facefront.convnet.training.dataset import Augmentation, Mipmap
from facefront.convnet.training.warp import PackedPixels, Tile, warp_affine
from facefront.data.mirroring import UNKNOWN

# In place of a class.
IGNORED = -1  # a region that is neither object nor background
_TOO_LARGE = -2  # an object that belongs to a coarser level of the image pyramid

_MIN_VISIBLE_FRACTION = 0.45  # of an object's box
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
_NOISE_TABLE_SIZE = 2**16


class TileView(NamedTuple):
    """What a tile shows: the surroundings of `box` in an image."""

    mipmap: Mipmap
    scale: float  # tile pixels per pixel of the original image
    box: Float64Array  # x, y, width and height in the original image
    object_index: int | None = None  # if the box is a labeled object
    rotations: int = 0  # quarter turns
    is_tight_crop: bool = False  # the rest of the image is not shown


class _Affine(NamedTuple):
    """The map from (x, y) to (xx * x + xy * y + x0, yx * x + yy * y + y0)."""

    xx: float
    xy: float
    x0: float
    yx: float
    yy: float
    y0: float


class TilePainter:
    """Draws randomly augmented views into mosaics of `side` pixels. It is not thread-safe."""

    def __init__(
        self, augmentation: Augmentation, scaling: Scaling, side: int, rng: Random
    ) -> None:
        """Draw a table of noise, which all tiles share."""
        self._augmentation, self._rng = augmentation, rng
        self._size_range = 0.62 * scaling.min_size, 1.2 * scaling.max_size  # that is learned
        self._mirrored_landmarks = np.array(augmentation.mirrored_landmarks, np.int64)
        generator = np.random.default_rng(rng.getrandbits(64))
        self._noise = generator.standard_normal(_NOISE_TABLE_SIZE + side, np.float32)
        self._noise_starts = generator.integers(_NOISE_TABLE_SIZE, size=_NOISE_TABLE_SIZE + side)

    def paint(
        self, mosaic: Float32Array, tile: Tile, view: TileView
    ) -> tuple[Float64Array, Int64Array, Float64Array]:
        """Draw an augmented view into a tile, and return the boxes, classes and landmarks in it.

        Boxes are xyxy, in the mosaic's pixels. Tiny, cut-off and rotated objects are `IGNORED`.
        """
        labels, affine = view.mipmap.labels, self._random_affine(view, *tile[2:])
        self._render(mosaic, tile, view, affine)
        ignored = labels.ignored | True if view.rotations else labels.ignored
        if view.is_tight_crop:
            ignored = np.arange(len(ignored)) != view.object_index
        if view.object_index is not None and self._rng.random() < self._augmentation.occlusion:
            left, top, width, height = tile
            box = _warp_box(view.box, tuple(affine))
            self._occlude(mosaic[top : top + height, left : left + width], *box)
        arrays = labels.boxes, labels.classes, ignored, labels.landmarks, self._mirrored_landmarks
        return _warp_labels(*arrays, tuple(affine), tile, self._size_range)

    def _random_affine(self, view: TileView, width: int, height: int) -> _Affine:
        """Draw a map from the image to a tile, with a random shift, tilt, stretch and flip."""
        rng, augmentation, labels = self._rng, self._augmentation, view.mipmap.labels
        box_x, box_y, box_width, box_height = view.box.tolist()
        x = self._random_center(box_x, box_width, width / view.scale, labels.width)
        y = self._random_center(box_y, box_height, height / view.scale, labels.height)
        tilt = augmentation.tilt if rng.random() < 0.15 else min(5, augmentation.tilt)
        angle, stretch = math.radians(rng.uniform(-tilt, tilt)), log_uniform(rng, 0.92, 1.08)
        flip = -1 if augmentation.mirror and rng.random() < 0.5 else 1
        angle -= flip * view.rotations * math.pi / 2
        x_scale, y_scale = flip * view.scale * stretch, view.scale / stretch
        xx, xy = math.cos(angle) * x_scale, -math.sin(angle) * y_scale
        yx, yy = math.sin(angle) * x_scale, math.cos(angle) * y_scale
        return _Affine(xx, xy, width / 2 - xx * x - xy * y, yx, yy, height / 2 - yx * x - yy * y)

    def _random_center(self, start: float, size: float, span: float, length: int) -> float:
        """Place a window of `span` along an axis of `length`, so that it shows most of a box."""
        jitter = max(span - 0.8 * size, 0.2 * size)
        center = start + size / 2 + self._rng.uniform(-0.5, 0.5) * jitter
        margin = 0.45 * span  # a little black may show, as at an image's edge
        return sorted((center, margin, length - margin))[1]

    def _render(self, mosaic: Float32Array, tile: Tile, view: TileView, affine: _Affine) -> None:
        """Warp an image into a tile by `affine`, with random blur, color and noise."""
        rng, mipmap = self._rng, view.mipmap
        blur = rng.uniform(0.5, 1.5) if rng.random() < 0.1 else 0  # in mipmap levels
        level = math.floor(math.log2(mipmap.scale / view.scale) + 0.3 + blur)
        level = min(max(level, 0), len(mipmap.levels) - 1)
        source, scale = mipmap.levels[level], mipmap.scale / 2**level
        left = top = border_gain = 0
        if view.is_tight_crop:
            source, left, top = self._crop_around(source, *(view.box * scale).tolist())
            border_gain = rng.getrandbits(1)
        xx, xy, x0, yx, yy, y0 = affine
        factor = scale / (xx * yy - xy * yx)
        x_row = factor * yy, -factor * xy, factor * (xy * y0 - yy * x0) - left
        y_row = -factor * yx, factor * xx, factor * (yx * x0 - xx * y0) - top
        inverse, color_matrix = np.array([x_row, y_row], np.float32), self._random_color_matrix()
        noise_scale = np.float32(rng.uniform(0, 10) if rng.random() < 0.2 else 0.0)
        noise = self._noise, self._noise_starts[rng.randrange(_NOISE_TABLE_SIZE) :], noise_scale
        warp_affine(source, inverse, np.float32(border_gain), color_matrix, *noise, mosaic, tile)

    def _crop_around(
        self, image: PackedPixels, x: float, y: float, width: float, height: float
    ) -> tuple[PackedPixels, int, int]:
        """Cut a box and a narrow random margin out of an image; return it, its left and its top."""
        rng, size = self._rng, (width + height) / 2
        left = int(min(max(x - size * rng.uniform(0, 0.3), 0), image.shape[1] - 1))
        top = int(min(max(y - size * rng.uniform(-0.15, 0.3), 0), len(image) - 1))
        right = max(int(x + width + size * rng.uniform(0, 0.3)), left + 1)
        bottom = max(int(y + height + size * rng.uniform(0, 0.3)), top + 1)
        crop = image[top:bottom, left:right].copy()
        crop.flags.writeable = False  # as the images are, so that one compiled kernel reads both
        return crop, left, top

    def _random_color_matrix(self) -> Float32Array:
        """Draw a (3, 4) matrix on (r, g, b, 1) that jitters saturation, tint, gain and contrast."""
        rng, strength = self._rng, self._augmentation.color
        is_gray, is_dark = (rng.random() < 0.25 * (strength - 0.5) for _ in range(2))
        saturation = 0 if is_gray else log_uniform(rng, 0.6, 1.4)
        gain = log_uniform(rng, 0.2, 0.6) if is_dark else log_uniform(rng, 0.7, 1.35)
        contrast, rows = log_uniform(rng, 0.7, 1.25), []
        for channel in range(3):
            tint = 1 if is_gray else rng.lognormvariate(0, 0.1 * strength)
            mixing = [(1 - saturation) * weight for weight in _LUMA_WEIGHTS]
            mixing[channel] += saturation
            factor, offset = gain * contrast * tint, gain * 110 * (1 - contrast)
            rows.append([factor * weight for weight in mixing] + [offset])
        return np.array(rows, np.float32)

    def _occlude(
        self, image: Float32Array, left: float, top: float, right: float, bottom: float
    ) -> None:
        """Paint an oval over part of a box, in place: half of the time, over its lower part."""
        rng, width, height = self._rng, right - left, bottom - top
        if rng.random() < 0.5:
            x, y = rng.gauss(0.5, 0.04), rng.gauss(0.8, 0.04)
            x_radius, y_radius = rng.uniform(0.4, 0.55), rng.uniform(0.2, 0.3)
        else:
            x, y = rng.random(), rng.random()
            x_radius, y_radius = rng.uniform(0.15, 0.35), rng.uniform(0.15, 0.35)
        across = ((np.arange(image.shape[1]) - left) / width - x) / x_radius
        down = ((np.arange(len(image)) - top) / height - y) / y_radius
        shade = rng.uniform(0, 255)
        color = [min(max(rng.gauss(shade, 25), 0), 255) for _ in range(3)]
        image[np.abs(across) ** 3 < 1 - np.abs(down[:, None]) ** 3] = color


def log_uniform(rng: Random, low: float, high: float) -> float:
    """Draw a number between `low` and `high`, uniformly on a log scale."""
    return float(low * (high / low) ** rng.random())


@kernel
def _warp_box(box: Float64Array, affine: tuple[float, ...]) -> tuple[float, float, float, float]:
    """Apply an affine map to an xywh box, and return an xyxy box around its inscribed ellipse.

    A box around the rotated corners would be much looser.
    """
    xx, xy, x0, yx, yy, y0 = affine
    x_radius, y_radius = box[2] / 2, box[3] / 2
    x, y = box[0] + x_radius, box[1] + y_radius
    x, y = xx * x + xy * y + x0, yx * x + yy * y + y0
    half_width = math.hypot(xx * x_radius, xy * y_radius)
    half_height = math.hypot(yx * x_radius, yy * y_radius)
    return x - half_width, y - half_height, x + half_width, y + half_height


@kernel
def _warp_labels(
    boxes: Float64Array,
    classes: Int64Array,
    ignored: BoolArray,
    landmarks: Float64Array,
    mirrored_landmarks: Int64Array,
    affine: tuple[float, ...],
    tile: Tile,
    size_range: tuple[float, float],
) -> tuple[Float64Array, Int64Array, Float64Array]:
    """Map an image's labels into a tile, and return what `TilePainter.paint` returns."""
    (xx, xy, x0, yx, yy, y0), (tile_x, tile_y, width, height) = affine, tile
    new_boxes, new_classes = np.empty((len(boxes), 4)), np.empty(len(boxes), np.int64)
    new_landmarks, count = np.full(landmarks.shape, np.nan), 0
    for index in range(len(boxes)):
        left, top, right, bottom = _warp_box(boxes[index], affine)
        area = (right - left) * (bottom - top)
        left, top, right, bottom = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
        if right <= left or bottom <= top:
            continue
        new_boxes[count] = left + tile_x, top + tile_y, right + tile_x, bottom + tile_y
        if ignored[index] or area < size_range[0] ** 2:
            new_classes[count] = IGNORED
        elif area > size_range[1] ** 2:
            new_classes[count] = _TOO_LARGE
        elif (right - left) * (bottom - top) < _MIN_VISIBLE_FRACTION * area:
            new_classes[count] = IGNORED
        else:
            new_classes[count] = classes[index]
        for point in range(landmarks.shape[1]):
            partner = mirrored_landmarks[point] if xx * yy < xy * yx else point
            if partner != UNKNOWN:
                x, y = landmarks[index, partner]
                new_landmarks[count, point, 0] = xx * x + xy * y + x0 + tile_x
                new_landmarks[count, point, 1] = yx * x + yy * y + y0 + tile_y
        count += 1
    return new_boxes[:count], new_classes[:count], new_landmarks[:count]
