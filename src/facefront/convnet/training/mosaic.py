"""Training batches: mosaics of views that are centred on objects, warped and recoloured.

A CPU can afford few pixels, so they are spent where the objects are.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int64Array
from facefront.convnet.model import Scaling
from facefront.convnet.training.picture_cache import Mipmap, PictureCache
from facefront.convnet.training.warp import Tile, warp
from facefront.detection.boxes import box_sizes

# In place of a class: a region that is neither object nor background, and an object that belongs
# to a coarser level of the pyramid.
IGNORED, TOO_LARGE = -1, -2

_LARGEST_CANVAS = 320
_BACKGROUND_SHARE = 0.2  # of views, which are placed anywhere
_MISTAKES_SHARE = 0.4  # of views, once the network's mistakes are being mined
_MISTAKES_TRIED = 3  # for a view; the one that best suits its size is shown
_VISIBLE_ENOUGH = 0.45  # of an object's box
_LUMA = np.array([0.299, 0.587, 0.114])
_NOISE_VALUES = 2**16


@dataclass(frozen=True)
class Augmentation:
    """How views vary. `mirrored_landmarks` gives the place of each landmark in a mirror image."""

    mirror: bool = True
    mirrored_landmarks: tuple[int, ...] = ()
    tilt: float = 15.0  # degrees, at most
    colour: float = 0.4  # 1 changes hue freely, and at times drops all colour and most light
    occlusion: float = 0.1  # the share of views whose object is partly painted over
    turned: float = 0.0  # the share of pictures mined for false boxes on their side or upside down


class Batch(NamedTuple):
    pixels: Float32Array  # (canvases, side, side, 3), from 0 to 255
    canvases: Int64Array  # (n,): on which each box lies
    boxes: Float64Array  # (n, 4): left, top, right, bottom
    classes: Int64Array  # (n,)
    landmarks: Float64Array  # (n, k, 2), NaN where unknown


class Mistake(NamedTuple):
    """A false box or a missed object, in a picture at `scale` after so many quarter `turns`."""

    box: Float64Array  # x, y, width and height in the picture itself
    scale: float
    turns: int


class _Aim(NamedTuple):
    """What a view shows."""

    mipmap: Mipmap
    scale: float  # network pixels for each of the picture's
    box: Float64Array  # x, y, width and height of what lies in the view
    anchor: int | None = None  # the object that the box is, if any
    turns: int = 0


class Mosaics:
    """An endless supply of batches, each of about so many `pixels`. One thread may use it."""

    def __init__(
        self,
        cache: PictureCache,
        scaling: Scaling,
        augmentation: Augmentation,
        class_counts: Int64Array,
        median_size: float,
        pixels: int,
        rng: np.random.Generator,
    ) -> None:
        self._cache, self._scaling, self._augmentation = cache, scaling, augmentation
        self._rng = rng
        self.side = min(-(-(scaling.input_size or _LARGEST_CANVAS) // 32) * 32, _LARGEST_CANVAS)
        self._canvases = max(1, round(pixels / self.side**2))
        self.pixels = self._canvases * self.side**2
        self._least_tile = int(max(56, 1.3 * median_size))
        self._class_weights = 1 / np.sqrt(np.maximum(class_counts, 1))  # rare classes show more
        self._noise = rng.standard_normal(_NOISE_VALUES + self.side, np.float32)
        self._appeal: dict[int, float] = {}
        self.mistakes: dict[Path, list[Mistake]] = {}

    def draw(self, whole_share: float = 0.0) -> Batch:
        """A batch in which about `whole_share` of the canvases show a single view."""
        held = self._cache.refresh(self.pixels)
        appeal = np.cumsum([self._appeal_of(mipmap) for mipmap in held])
        hard = [mipmap for mipmap in held if self.mistakes.get(mipmap.labels.path)]
        pixels, labels = np.empty((self._canvases, self.side, self.side, 3), np.float32), []
        for number, canvas in enumerate(pixels):
            whole = Tile(0, 0, self.side, self.side)
            for tile in [whole] if self._rng.random() < whole_share else self._split(whole):
                place, room = self._rng.random(), min(tile.width, tile.height)
                if hard and self._rng.random() < _MISTAKES_SHARE:
                    aim = self._at_mistake(hard, room)
                elif appeal[-1] > 0 and self._rng.random() >= _BACKGROUND_SHARE:
                    index = np.searchsorted(appeal, place * appeal[-1], "right")
                    aim = self._at_object(held[index], room)
                else:
                    aim = self._anywhere(held[int(place * len(held))])
                boxes, classes, landmarks = self._paint(canvas, tile, aim)
                labels.append((np.full(len(boxes), number), boxes, classes, landmarks))
        return Batch(pixels, *map(np.concatenate, zip(*labels, strict=True)))

    def _object_weights(self, mipmap: Mipmap) -> Float64Array:
        """How often each object of a picture is the centre of a view."""
        labels, scaling = mipmap.labels, self._scaling
        weights: Float64Array = self._class_weights[labels.classes] * ~labels.ignored
        if scaling.input_size is None:  # a sharp object serves at any size, and a speck at only one
            sizes = box_sizes(labels.boxes) * mipmap.scale
            weights *= np.minimum(sizes / (3 * scaling.smallest), 1)
        return weights

    def _appeal_of(self, mipmap: Mipmap) -> float:
        """How often a picture is drawn. A view of a crowd shows many objects, hence the root."""
        key = id(mipmap.labels)
        if key not in self._appeal:
            weights = self._object_weights(mipmap)
            self._appeal[key] = weights.sum() / math.sqrt(np.count_nonzero(weights) or 1)
        return self._appeal[key]

    def _split(self, tile: Tile) -> Iterator[Tile]:
        left, top, width, height = tile
        longer = max(width, height)
        stops = longer < 0.7 * self.side and self._rng.random() < 0.4
        if longer < 2 * self._least_tile or stops:
            yield tile
            return
        cut = int(self._rng.integers(self._least_tile, longer - self._least_tile + 1))
        if width > height or (width == height and self._rng.random() < 0.5):
            yield from self._split(Tile(left, top, cut, height))
            yield from self._split(Tile(left + cut, top, width - cut, height))
        else:
            yield from self._split(Tile(left, top, width, cut))
            yield from self._split(Tile(left, top + cut, width, height - cut))

    def _paint(
        self, canvas: Float32Array, tile: Tile, aim: _Aim
    ) -> tuple[Float64Array, Int64Array, Float64Array]:
        """Fill a tile with a view, and give the boxes, classes and landmarks that it shows."""
        mipmap, scale, box, anchor, turns = aim
        rng, labels = self._rng, mipmap.labels
        extent = np.array([tile.width, tile.height], float)
        picture = np.array([labels.width, labels.height], float)
        slack = np.maximum(extent / scale - 0.8 * box[2:], 0.2 * box[2:])
        centre = box[:2] + box[2:] / 2 + rng.uniform(-0.5, 0.5, 2) * slack
        reach = 0.45 * extent / scale  # a little black may show, as beside a picture's edge
        centre = np.clip(
            centre, np.minimum(reach, picture - reach), np.maximum(reach, picture - reach)
        )

        matrix = self._warp_matrix(scale, turns)
        offset = extent / 2 - matrix @ centre
        view = canvas[tile.top : tile.top + tile.height, tile.left : tile.left + tile.width]
        self._render(canvas, tile, mipmap, matrix, offset, scale)
        boxes = _warped_boxes(labels.boxes, matrix, offset)
        if anchor is not None and rng.random() < self._augmentation.occlusion:
            self._occlude(view, boxes[anchor])

        clipped = boxes.clip(0, [*extent, *extent])
        area, visible = _areas(boxes), _areas(clipped)
        shown = visible > 0
        classes = np.where(area > (1.2 * self._scaling.largest) ** 2, TOO_LARGE, labels.classes)
        is_faint = area < (0.55 * self._scaling.smallest) ** 2
        is_cut = (visible < _VISIBLE_ENOUGH * area) & (classes != TOO_LARGE)
        classes[labels.ignored | is_faint | is_cut | (turns > 0)] = IGNORED
        landmarks = labels.landmarks[shown] @ matrix.T + offset
        if matrix[0, 0] < 0:
            landmarks = landmarks[:, list(self._augmentation.mirrored_landmarks)]
        corner = np.array([tile.left, tile.top])
        return clipped[shown] + [*corner, *corner], classes[shown], landmarks + corner

    def _at_object(self, mipmap: Mipmap, room: float) -> _Aim:
        labels, scaling = mipmap.labels, self._scaling
        weights = self._object_weights(mipmap)
        anchor = int(np.searchsorted(weights.cumsum(), self._rng.random() * weights.sum(), "right"))
        size = math.sqrt(labels.boxes[anchor, 2] * labels.boxes[anchor, 3])
        scale = scaling.scale(labels.height, labels.width) * self._log_uniform(0.65, 1.5)
        if scaling.input_size is None and (size * scale > room or self._rng.random() < 0.5):
            # Such a detector meets any object at any size.
            scale = min(self._log_uniform(room / 7, min(0.9 * room, scaling.largest)) / size, 1.6)
        scale = self._level_for(size, scale, 1.2 * scaling.largest)
        scale = max(scale, min(2 * scale, 0.7 * scaling.smallest / size))
        return _Aim(mipmap, scale, labels.boxes[anchor], anchor)

    def _at_mistake(self, mipmaps: list[Mipmap], room: float) -> _Aim:
        """Of a few mistakes, the one whose box and surroundings best fill the `room`."""
        aims = []
        for index in self._rng.integers(len(mipmaps), size=_MISTAKES_TRIED):
            mistakes = self.mistakes[mipmaps[index].labels.path]
            box, scale, turns = mistakes[self._rng.integers(len(mistakes))]
            scale = self._level_for(math.sqrt(box[2] * box[3]), scale, self._scaling.largest)
            scale *= self._log_uniform(0.85, 1.15)
            aims.append(_Aim(mipmaps[index], scale, box, turns=turns))
        aim = min(aims, key=lambda one: abs(math.log(2.5 * one.scale * one.box[2:].max() / room)))
        return aim._replace(scale=min(aim.scale, room / aim.box[2:].max()))

    def _level_for(self, size: float, scale: float, largest: float) -> float:
        """The scale of the first level of the pyramid at which `size` is within `largest`."""
        while self._scaling.levels > 1 and size * scale > largest:
            scale /= self._scaling.step
        return scale

    def _anywhere(self, mipmap: Mipmap) -> _Aim:
        labels = mipmap.labels
        least = 0.65 if self._scaling.levels == 1 else 1 / self._scaling.step
        scale = self._scaling.scale(labels.height, labels.width) * self._log_uniform(least, 1.5)
        x, y = self._rng.random(2) * [labels.width, labels.height]
        return _Aim(mipmap, scale, np.array([x, y, 0, 0]))

    def _warp_matrix(self, scale: float, turns: int) -> Float64Array:
        rng, augmentation = self._rng, self._augmentation
        tilt = augmentation.tilt if rng.random() < 0.25 else min(5, augmentation.tilt)
        angle, stretch = math.radians(rng.uniform(-tilt, tilt)), self._log_uniform(0.92, 1.08)
        flip = -1 if augmentation.mirror and rng.random() < 0.5 else 1
        angle -= flip * turns * math.pi / 2
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        matrix: Float64Array = turn * [flip * scale * stretch, scale / stretch]
        return matrix

    def _render(
        self,
        canvas: Float32Array,
        tile: Tile,
        mipmap: Mipmap,
        matrix: Float64Array,
        offset: Float64Array,
        scale: float,
    ) -> None:
        rng = self._rng
        blur = rng.uniform(0.5, 1.5) if rng.random() < 0.1 else 0
        level = math.floor(math.log2(mipmap.scale / scale) + 0.3 + blur)
        level = min(max(level, 0), len(mipmap.levels) - 1)
        inverse = np.linalg.inv(matrix) * (mipmap.scale / 2**level)
        grain = rng.uniform(0, 10) if rng.random() < 0.2 else 0.0
        warp(
            mipmap.levels[level],
            np.column_stack([inverse, -inverse @ offset]).astype(np.float32),
            self._colour_matrix().astype(np.float32),
            self._noise,
            rng.integers(_NOISE_VALUES, size=tile.height),
            np.float32(grain),
            canvas,
            tile,
        )

    def _colour_matrix(self) -> Float64Array:
        """(3, 4): new RGB from old RGB and 1."""
        rng, strength = self._rng, self._augmentation.colour
        is_grey, is_dark = rng.random(2) < 0.25 * max(0, strength - 0.5)
        saturation = 0 if is_grey else self._log_uniform(0.6, 1.4)
        mixing = saturation * np.eye(3) + (1 - saturation) * _LUMA
        tint = np.ones(3) if is_grey else np.exp(rng.normal(0, 0.1 * strength, 3))
        gain = self._log_uniform(0.2, 0.6) if is_dark else self._log_uniform(0.7, 1.35)
        contrast = self._log_uniform(0.7, 1.25)
        offsets = np.full(3, 110 * (1 - contrast))
        return np.column_stack([gain * contrast * tint[:, None] * mixing, gain * offsets])

    def _occlude(self, view: Float32Array, box: Float64Array) -> None:
        """Paint an oval over part of a box: mostly the lower part, which things in front hide."""
        rng, size = self._rng, box[2:] - box[:2]
        if rng.random() < 0.5:
            middle, radii = rng.normal([0.5, 0.8], 0.04), rng.uniform([0.4, 0.2], [0.55, 0.3])
        else:
            middle, radii = rng.random(2), rng.uniform(0.15, 0.35, 2)
        (x, y), (across, down) = box[:2] + middle * size, radii * size
        rows, columns = np.ogrid[: view.shape[0], : view.shape[1]]
        covered = np.abs((columns - x) / across) ** 3 + np.abs((rows - y) / down) ** 3 < 1
        view[covered] = np.clip(rng.uniform(0, 255) + rng.normal(0, 25, 3), 0, 255)

    def _log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self._rng.random())


def _warped_boxes(boxes: Float64Array, matrix: Float64Array, offset: Float64Array) -> Float64Array:
    """Corners around the ellipse in each box: a turned box's own would leave much room empty."""
    centres = (boxes[:, :2] + boxes[:, 2:] / 2) @ matrix.T + offset
    radii = np.sqrt((boxes[:, 2:] / 2) ** 2 @ (matrix**2).T)
    return np.hstack([centres - radii, centres + radii])


def _areas(corners: Float64Array) -> Float64Array:
    return (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])
