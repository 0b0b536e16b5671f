"""The data loader. A training image is a mosaic of tiles, each an augmented view of one image.

A CPU can afford few pixels, so most views are centered on an object or on a hard example.
"""

import math
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int64Array
from facefront.convnet.model import Scaling
from facefront.convnet.training.dataset import Mipmap, TrainingData
from facefront.convnet.training.tiles import TilePainter, TileView, log_uniform
from facefront.convnet.training.warp import Tile
from facefront.detection.boxes import box_sizes

_BATCH_PIXELS = 400_000
_MAX_MOSAIC_SIDE = 384  # pixels; every stride's grid is then whole 4x4 Winograd tiles
_BACKGROUND_FRACTION = 0.2  # of views, which are placed anywhere
_HARD_EXAMPLE_FRACTION = 0.4  # of views, once some have been mined
_HARD_EXAMPLE_CANDIDATES = 3  # for a tile; the one that best suits its size is shown
_RESIZED_FRACTION = 0.55  # of object views, for a detector without a fixed input size
_MAX_UPSCALING = 1.5  # of such a view
_MAX_OBJECT_DRAWS = 8  # to find an object that is large enough for such a view
_MIN_TIGHT_CROP = 20  # pixels; a smaller object cannot be known without its surroundings
_IMAGES_PER_REFRESH = 300  # cached, for each batch between two listings of the cache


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


class _Weights(NamedTuple):
    """The relative chances of an image, and of its objects, to be the center of a view."""

    image: float
    cumulative: list[float]  # over the objects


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
        self._cache, self._tight_crops = data.cache, data.augmentation.tight_crops
        self._scaling, self._rng = scaling, Random(rng.bytes(8))  # faster than NumPy's for scalars
        input_size = scaling.input_size or _MAX_MOSAIC_SIDE
        self._side = min(math.ceil(input_size / 32) * 32, _MAX_MOSAIC_SIDE)
        self._painter = TilePainter(data.augmentation, scaling, self._side, self._rng)
        self._batch_size = max(1, round(batch_scale * _BATCH_PIXELS / self._side**2))
        self.batch_pixels = self._batch_size * self._side**2
        self._min_tile_side = int(max(56, 1.3 * data.median_size))
        self._class_weights = 1 / np.sqrt(np.maximum(data.class_counts, 1))  # favors rare classes
        self._weights: dict[int, _Weights] = {}
        self._batches_to_refresh = 0
        self._images: list[Mipmap] = []
        self._weight_sums: list[float] = []
        self._hard_images: list[Mipmap] = []
        self.hard_examples: dict[Path, list[HardExample]] = {}

    def next_batch(self, single_view_fraction: float = 0.0) -> MosaicBatch:
        """Draw a batch in which about `single_view_fraction` of the mosaics have only one tile."""
        self._refresh(self._cache.load(self.batch_pixels))
        images = np.empty((self._batch_size, self._side, self._side, 3), np.float32)
        whole, indices, labels = (0, 0, self._side, self._side), [], []
        for index, mosaic in enumerate(images):
            is_single = self._rng.random() < single_view_fraction
            for tile in [whole] if is_single else self._split(whole):
                labels.append(self._painter.paint(mosaic, tile, self._choose_view(min(tile[2:]))))
                indices += [index] * len(labels[-1][0])
        arrays = map(np.concatenate, zip(*labels, strict=True))
        return MosaicBatch(images, np.array(indices, np.int64), *arrays)

    def _refresh(self, cached: list[Mipmap]) -> None:
        """List the `cached` images to sample from, less often the more of them there are."""
        if self._batches_to_refresh > 0:
            self._batches_to_refresh -= 1
            return
        self._batches_to_refresh = len(cached) // _IMAGES_PER_REFRESH
        self._images = cached
        self._weight_sums = list(accumulate(self._get_weights(image).image for image in cached))
        self._hard_images = [image for image in cached if self.hard_examples.get(image.labels.path)]

    def _get_weights(self, mipmap: Mipmap) -> _Weights:
        """Return the sampling weights of an image and of its objects."""
        labels, scaling = mipmap.labels, self._scaling
        if id(labels) not in self._weights:
            weights = self._class_weights[labels.classes] * ~labels.ignored
            if scaling.input_size is None:  # a large object can be shown at any size
                sizes = box_sizes(labels.boxes) * mipmap.scale
                weights *= np.minimum(sizes / (3 * scaling.min_size), 1)
            # One view of a crowd shows many objects, hence the square root.
            total = float(weights.sum()) / math.sqrt(np.count_nonzero(weights) or 1)
            self._weights[id(labels)] = _Weights(total, weights.cumsum().tolist())
        return self._weights[id(labels)]

    def _split(self, tile: Tile) -> Iterator[Tile]:
        """Split an xywh tile at random places, recursively, and yield the tiles that result."""
        left, top, width, height = tile
        longer, min_side = max(width, height), self._min_tile_side
        stops_early = longer < 0.6 * self._side and self._rng.random() < 0.4
        if longer < 2 * min_side or stops_early:
            yield tile
            return
        cut = self._rng.randint(min_side, longer - min_side)
        if width > height or (width == height and self._rng.random() < 0.5):
            yield from self._split((left, top, cut, height))
            yield from self._split((left + cut, top, width - cut, height))
        else:
            yield from self._split((left, top, width, cut))
            yield from self._split((left, top + cut, width, height - cut))

    def _choose_view(self, tile_side: int) -> TileView:
        """Choose what a tile shows: a hard example, an object, or any part of an image."""
        is_hard = self._hard_images and self._rng.random() < _HARD_EXAMPLE_FRACTION
        if is_hard and (view := self._view_hard_example(tile_side)):
            return view
        if self._weight_sums[-1] > 0 and self._rng.random() >= _BACKGROUND_FRACTION:
            return self._view_object(tile_side)
        return self._view_anywhere(self._rng.choice(self._images))

    def _view_object(self, tile_side: float) -> TileView:
        """Choose a random object, and a random scale at which the network knows it.

        A detector without a fixed input size meets objects of every size. For most of its views
        the size is drawn first, since small objects would otherwise crowd out the large ones.
        """
        scaling, rng = self._scaling, self._rng
        is_resized = scaling.input_size is None and rng.random() < _RESIZED_FRACTION
        shown_size = min(tile_side * log_uniform(rng, 0.15, 0.8), 1.1 * scaling.max_size)
        for _ in range(_MAX_OBJECT_DRAWS if is_resized else 1):
            mipmap = self._images[self._draw_index(self._weight_sums)]
            labels, index = mipmap.labels, self._draw_index(self._get_weights(mipmap).cumulative)
            size = math.sqrt(labels.boxes[index, 2] * labels.boxes[index, 3])
            if size * _MAX_UPSCALING >= shown_size:
                break
        scale = scaling.scale(labels.height, labels.width) * log_uniform(rng, 0.65, 1.5)
        if is_resized or (scaling.input_size is None and size * scale > 0.8 * tile_side):
            scale = min(shown_size / size, _MAX_UPSCALING)
        scale = self._pyramid_scale(size, scale, 1.2 * scaling.max_size)
        scale = max(scale, min(2 * scale, 0.8 * scaling.min_size / size))
        is_tight = size * scale >= _MIN_TIGHT_CROP and rng.random() < self._tight_crops
        return TileView(mipmap, scale, labels.boxes[index], index, is_tight_crop=is_tight)

    def _view_hard_example(self, tile_side: float) -> TileView | None:
        """Sample a few hard examples, and choose the one whose surroundings best fill the tile.

        Returns None if their images have since been scanned without an error.
        """
        rng, best, min_misfit = self._rng, None, math.inf
        for mipmap in rng.choices(self._hard_images, k=_HARD_EXAMPLE_CANDIDATES):
            if not (examples := self.hard_examples[mipmap.labels.path]):
                continue
            box, scale, rotations = rng.choice(examples)
            width, height = box[2:].tolist()
            scale = self._pyramid_scale(math.sqrt(width * height), scale, self._scaling.max_size)
            scale, full_scale = scale * log_uniform(rng, 0.85, 1.15), tile_side / max(width, height)
            if (misfit := abs(math.log(2.5 * scale / full_scale))) < min_misfit:
                best = TileView(mipmap, min(scale, full_scale), box, rotations=rotations)
                min_misfit = misfit
        return best

    def _view_anywhere(self, mipmap: Mipmap) -> TileView:
        """Choose a random position and scale in an image, which mostly shows background."""
        labels, rng = mipmap.labels, self._rng
        min_zoom = 0.65 if self._scaling.levels == 1 else 1 / self._scaling.step
        scale = self._scaling.scale(labels.height, labels.width) * log_uniform(rng, min_zoom, 1.5)
        x, y = rng.random() * labels.width, rng.random() * labels.height
        return TileView(mipmap, scale, np.array([x, y, 0, 0]))

    def _draw_index(self, cumulative_weights: list[float]) -> int:
        """Draw an index, with chances in proportion to the weights."""
        return bisect(cumulative_weights, self._rng.random() * cumulative_weights[-1])

    def _pyramid_scale(self, size: float, scale: float, max_size: float) -> float:
        """Lower `scale` by whole pyramid levels, until an object of `size` is within `max_size`."""
        while self._scaling.levels > 1 and size * scale > max_size:
            scale /= self._scaling.step
        return scale
