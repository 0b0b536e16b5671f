"""The data loader. A training image is a mosaic of tiles, each an augmented view of one image.

A CPU can afford few pixels, so most views are centered on an object or on a hard example.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int64Array
from facefront.convnet.model import Scaling
from facefront.convnet.training.dataset import Mipmap, TrainingData
from facefront.convnet.training.warp import Tile, warp_affine
from facefront.data.mirroring import UNKNOWN
from facefront.detection.boxes import box_centers, box_sizes

# In place of a class.
IGNORED = -1  # a region that is neither object nor background
_TOO_LARGE = -2  # an object that belongs to a coarser level of the image pyramid

_BATCH_PIXELS = 400_000
_MAX_MOSAIC_SIDE = 320  # pixels
_BACKGROUND_FRACTION = 0.2  # of views, which are placed anywhere
_HARD_EXAMPLE_FRACTION = 0.4  # of views, once some have been mined
_HARD_EXAMPLE_CANDIDATES = 3  # for a tile; the one that best suits its size is shown
_MIN_VISIBLE_FRACTION = 0.45  # of an object's box
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
_NOISE_TABLE_SIZE = 2**16


class MosaicBatch(NamedTuple):
    """A batch of square training images, with the labels of all of them in flat arrays."""

    images: Float32Array  # (mosaics, side, side, 3), from 0 to 255
    image_indices: Int64Array  # (n,): the mosaic that each box is in
    boxes: Float64Array  # (n, 4): left, top, right, bottom
    classes: Int64Array  # (n,): negative for a box that is not to be learned
    landmarks: Float64Array  # (n, k, 2), NaN where unknown


class HardExample(NamedTuple):
    """A false positive or a missed object, in an image that was scaled and rotated as given."""

    box: Float64Array  # x, y, width and height in the original image
    scale: float
    rotations: int  # quarter turns


class _TileView(NamedTuple):
    """What a tile shows: the surroundings of `box` in an image."""

    mipmap: Mipmap
    scale: float  # tile pixels per pixel of the original image
    box: Float64Array  # x, y, width and height in the original image
    object_index: int | None = None  # if the box is a labeled object
    rotations: int = 0  # quarter turns


class MosaicLoader:
    """An endless source of augmented batches for a network with `scaling`. It is not thread-safe.

    A batch has about `batch_scale` times 400,000 pixels. `hard_examples` may be set to a dict that
    a miner keeps up to date.
    """

    def __init__(
        self, data: TrainingData, scaling: Scaling, rng: np.random.Generator, batch_scale: float = 1
    ) -> None:
        """Choose the mosaics' side in pixels, the batch size and the classes' sampling weights.

        `batch_scale` multiplies the number of pixels in a batch.
        """
        self._cache, self._augmentation = data.cache, data.augmentation
        self._scaling, self._rng = scaling, rng
        input_size = scaling.input_size or _MAX_MOSAIC_SIDE
        self._side = min(math.ceil(input_size / 32) * 32, _MAX_MOSAIC_SIDE)
        self._batch_size = max(1, round(batch_scale * _BATCH_PIXELS / self._side**2))
        self.batch_pixels = self._batch_size * self._side**2
        self._min_tile_side = int(max(56, 1.3 * data.median_size))
        self._class_weights = 1 / np.sqrt(np.maximum(data.class_counts, 1))  # favors rare classes
        self._noise = rng.standard_normal(_NOISE_TABLE_SIZE + self._side, np.float32)
        self._image_weights: dict[int, float] = {}
        self.hard_examples: dict[Path, list[HardExample]] = {}

    def next_batch(self, single_view_fraction: float = 0.0) -> MosaicBatch:
        """Draw a batch in which about `single_view_fraction` of the mosaics have only one tile."""
        rng, cached = self._rng, self._cache.load(self.batch_pixels)
        weight_sums = np.cumsum([self._image_weight(mipmap) for mipmap in cached])
        hard = [mipmap for mipmap in cached if self.hard_examples.get(mipmap.labels.path)]
        images, labels = np.empty((self._batch_size, self._side, self._side, 3), np.float32), []
        whole = 0, 0, self._side, self._side
        for index, mosaic in enumerate(images):
            for tile in [whole] if rng.random() < single_view_fraction else self._split(whole):
                draw, tile_side = rng.random(), min(tile[2:])
                if hard and rng.random() < _HARD_EXAMPLE_FRACTION:
                    view = self._view_hard_example(hard, tile_side)
                elif weight_sums[-1] > 0 and rng.random() >= _BACKGROUND_FRACTION:
                    mipmap = cached[np.searchsorted(weight_sums, draw * weight_sums[-1], "right")]
                    view = self._view_object(mipmap, tile_side)
                else:
                    view = self._view_anywhere(cached[int(draw * len(cached))])
                boxes, classes, landmarks = self._fill_tile(mosaic, tile, view)
                labels.append((np.full(len(boxes), index), boxes, classes, landmarks))
        return MosaicBatch(images, *map(np.concatenate, zip(*labels, strict=True)))

    def _object_weights(self, mipmap: Mipmap) -> Float64Array:
        """Return the relative chance of each object in an image to be the center of a view."""
        labels, scaling = mipmap.labels, self._scaling
        weights: Float64Array = self._class_weights[labels.classes] * ~labels.ignored
        if scaling.input_size is None:  # a large object can be shown at any size, a tiny one cannot
            sizes = box_sizes(labels.boxes) * mipmap.scale
            weights *= np.minimum(sizes / (3 * scaling.min_size), 1)
        return weights

    def _image_weight(self, mipmap: Mipmap) -> float:
        """Return the relative chance of an image to be sampled for a view of an object."""
        key = id(mipmap.labels)
        if key not in self._image_weights:
            weights = self._object_weights(mipmap)
            # One view of a crowd shows many objects, hence the square root.
            self._image_weights[key] = weights.sum() / math.sqrt(np.count_nonzero(weights) or 1)
        return self._image_weights[key]

    def _split(self, tile: Tile) -> Iterator[Tile]:
        """Split an xywh tile at random places, recursively, and yield the tiles that result."""
        left, top, width, height = tile
        longer, min_side = max(width, height), self._min_tile_side
        stops_early = longer < 0.7 * self._side and self._rng.random() < 0.4
        if longer < 2 * min_side or stops_early:
            yield tile
            return
        cut = int(self._rng.integers(min_side, longer - min_side + 1))
        if width > height or (width == height and self._rng.random() < 0.5):
            yield from self._split((left, top, cut, height))
            yield from self._split((left + cut, top, width - cut, height))
        else:
            yield from self._split((left, top, width, cut))
            yield from self._split((left, top + cut, width, height - cut))

    def _view_object(self, mipmap: Mipmap, tile_side: float) -> _TileView:
        """Choose a random object in an image, and a random scale at which the network knows it."""
        labels, scaling, rng = mipmap.labels, self._scaling, self._rng
        weights = self._object_weights(mipmap)
        index = int(np.searchsorted(weights.cumsum(), rng.random() * weights.sum(), "right"))
        size = math.sqrt(labels.boxes[index, 2] * labels.boxes[index, 3])
        scale = scaling.scale(labels.height, labels.width) * self._log_uniform(0.65, 1.5)
        if scaling.input_size is None and (size * scale > tile_side or rng.random() < 0.5):
            # A detector without a fixed input size meets any object at any size.
            shown_size = self._log_uniform(tile_side / 7, min(0.9 * tile_side, scaling.max_size))
            scale = min(shown_size / size, 1.6)
        scale = self._pyramid_scale(size, scale, 1.2 * scaling.max_size)
        scale = max(scale, min(2 * scale, 0.7 * scaling.min_size / size))
        return _TileView(mipmap, scale, labels.boxes[index], index)

    def _view_hard_example(self, mipmaps: list[Mipmap], tile_side: float) -> _TileView:
        """Sample a few hard examples, and choose the one whose surroundings best fill the tile."""
        views = []
        for index in self._rng.integers(len(mipmaps), size=_HARD_EXAMPLE_CANDIDATES):
            examples = self.hard_examples[mipmaps[index].labels.path]
            box, scale, rotations = examples[self._rng.integers(len(examples))]
            scale = self._pyramid_scale(math.sqrt(box[2] * box[3]), scale, self._scaling.max_size)
            scale *= self._log_uniform(0.85, 1.15)
            views.append(_TileView(mipmaps[index], scale, box, rotations=rotations))
        best = min(views, key=lambda v: abs(math.log(2.5 * v.scale * v.box[2:].max() / tile_side)))
        return best._replace(scale=min(best.scale, tile_side / best.box[2:].max()))

    def _view_anywhere(self, mipmap: Mipmap) -> _TileView:
        """Choose a random position and scale in an image, which mostly shows background."""
        labels = mipmap.labels
        min_zoom = 0.65 if self._scaling.levels == 1 else 1 / self._scaling.step
        scale = self._scaling.scale(labels.height, labels.width) * self._log_uniform(min_zoom, 1.5)
        x, y = self._rng.random(2) * [labels.width, labels.height]
        return _TileView(mipmap, scale, np.array([x, y, 0, 0]))

    def _pyramid_scale(self, size: float, scale: float, max_size: float) -> float:
        """Lower `scale` by whole pyramid levels, until an object of `size` is within `max_size`."""
        while self._scaling.levels > 1 and size * scale > max_size:
            scale /= self._scaling.step
        return scale

    def _fill_tile(
        self, mosaic: Float32Array, tile: Tile, view: _TileView
    ) -> tuple[Float64Array, Int64Array, Float64Array]:
        """Draw an augmented view into a tile, and return the boxes, classes and landmarks in it.

        Boxes are xyxy, in the mosaic's pixels. Tiny, cut-off and rotated objects are `IGNORED`.
        """
        rng, labels, box = self._rng, view.mipmap.labels, view.box
        left, top, width, height = tile
        tile_size = np.array([width, height], float)
        jitter = np.maximum(tile_size / view.scale - 0.8 * box[2:], 0.2 * box[2:])
        center = box[:2] + box[2:] / 2 + rng.uniform(-0.5, 0.5, 2) * jitter
        margin = 0.45 * tile_size / view.scale  # a little black may show, as at an image's edge
        center = np.clip(center, *np.sort([margin, [labels.width, labels.height] - margin], axis=0))

        matrix = self._random_affine(view.scale, view.rotations)
        offset = tile_size / 2 - matrix @ center
        self._render(mosaic, tile, view, matrix, offset)
        boxes = _warp_boxes(labels.boxes, matrix, offset)
        if view.object_index is not None and rng.random() < self._augmentation.occlusion:
            self._occlude(mosaic[top : top + height, left : left + width], boxes[view.object_index])

        clipped = boxes.clip(0, [*tile_size, *tile_size])
        area, visible_area = ((xyxy[:, 2:] - xyxy[:, :2]).prod(axis=1) for xyxy in (boxes, clipped))
        classes = np.where(area > (1.2 * self._scaling.max_size) ** 2, _TOO_LARGE, labels.classes)
        is_tiny = area < (0.55 * self._scaling.min_size) ** 2
        is_cut_off = (visible_area < _MIN_VISIBLE_FRACTION * area) & (classes != _TOO_LARGE)
        classes[labels.ignored | is_tiny | is_cut_off | (view.rotations > 0)] = IGNORED
        visible = visible_area > 0
        landmarks = labels.landmarks[visible] @ matrix.T + offset
        if matrix[0, 0] < 0:
            partners = np.array(self._augmentation.mirrored_landmarks, np.int64)
            landmarks = np.where((partners == UNKNOWN)[:, None], np.nan, landmarks[:, partners])
        corner = np.array([left, top])
        return clipped[visible] + np.tile(corner, 2), classes[visible], landmarks + corner

    def _random_affine(self, scale: float, rotations: int) -> Float64Array:
        """Draw a 2x2 matrix that scales and turns as given, with random tilt, stretch and flip."""
        rng, augmentation = self._rng, self._augmentation
        tilt = augmentation.tilt if rng.random() < 0.25 else min(5, augmentation.tilt)
        angle, stretch = math.radians(rng.uniform(-tilt, tilt)), self._log_uniform(0.92, 1.08)
        flip = -1 if augmentation.mirror and rng.random() < 0.5 else 1
        angle -= flip * rotations * math.pi / 2
        rotation = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
        return np.multiply(rotation, [flip * scale * stretch, scale / stretch])

    def _render(
        self,
        mosaic: Float32Array,
        tile: Tile,
        view: _TileView,
        matrix: Float64Array,
        offset: Float64Array,
    ) -> None:
        """Warp an image into a tile by `matrix` and `offset`, with random blur, color and noise."""
        rng, mipmap = self._rng, view.mipmap
        blur = rng.uniform(0.5, 1.5) if rng.random() < 0.1 else 0  # in mipmap levels
        level = math.floor(math.log2(mipmap.scale / view.scale) + 0.3 + blur)
        level = min(max(level, 0), len(mipmap.levels) - 1)
        inverse = np.linalg.inv(matrix) * (mipmap.scale / 2**level)
        inverse32 = np.column_stack([inverse, -inverse @ offset]).astype(np.float32)
        noise_scale = np.float32(rng.uniform(0, 10) if rng.random() < 0.2 else 0.0)
        color_matrix = self._random_color_matrix().astype(np.float32)
        noise = self._noise, rng.integers(_NOISE_TABLE_SIZE, size=tile[3]), noise_scale
        warp_affine(mipmap.levels[level], inverse32, color_matrix, *noise, mosaic, tile)

    def _random_color_matrix(self) -> Float64Array:
        """Draw a (3, 4) matrix on (r, g, b, 1) that jitters saturation, tint, gain and contrast."""
        rng, strength = self._rng, self._augmentation.color
        is_gray, is_dark = rng.random(2) < 0.25 * max(0, strength - 0.5)
        saturation = 0 if is_gray else self._log_uniform(0.6, 1.4)
        mixing = saturation * np.eye(3) + (1 - saturation) * _LUMA_WEIGHTS
        tint = np.ones(3) if is_gray else np.exp(rng.normal(0, 0.1 * strength, 3))
        gain = self._log_uniform(0.2, 0.6) if is_dark else self._log_uniform(0.7, 1.35)
        contrast = self._log_uniform(0.7, 1.25)
        offsets = np.full(3, 110 * (1 - contrast))
        return np.column_stack([gain * contrast * tint[:, None] * mixing, gain * offsets])

    def _occlude(self, image: Float32Array, box: Float64Array) -> None:
        """Paint an oval over part of an xyxy box, in place: half of the time, its lower part."""
        rng, size = self._rng, box[2:] - box[:2]
        if rng.random() < 0.5:
            center, radii = rng.normal([0.5, 0.8], 0.04), rng.uniform([0.4, 0.2], [0.55, 0.3])
        else:
            center, radii = rng.random(2), rng.uniform(0.15, 0.35, 2)
        (x, y), (x_radius, y_radius) = box[:2] + center * size, radii * size
        rows, columns = np.ogrid[: image.shape[0], : image.shape[1]]
        covered = np.abs((columns - x) / x_radius) ** 3 + np.abs((rows - y) / y_radius) ** 3 < 1
        image[covered] = np.clip(rng.uniform(0, 255) + rng.normal(0, 25, 3), 0, 255)

    def _log_uniform(self, low: float, high: float) -> float:
        """Draw a number between `low` and `high`, uniformly on a log scale."""
        return float(low * (high / low) ** self._rng.random())


def _warp_boxes(boxes: Float64Array, matrix: Float64Array, offset: Float64Array) -> Float64Array:
    """Apply an affine map to xywh boxes, and return xyxy boxes around their inscribed ellipses.

    A box around the rotated corners would be much looser.
    """
    centers = box_centers(boxes) @ matrix.T + offset
    half_sizes = np.sqrt((boxes[:, 2:] / 2) ** 2 @ (matrix**2).T)
    return np.hstack([centers - half_sizes, centers + half_sizes])
