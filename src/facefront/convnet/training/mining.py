"""Hard examples: where the network errs on its training pictures, for later views to show again.

A scan costs an eighth of what training on the same pixels does, and most of them teach nothing.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from facefront.compute.threads import ThreadGroup
from facefront.convnet.inference import ConvNetFinder
from facefront.convnet.model import ConvNet
from facefront.convnet.training.mosaic import Augmentation, Mistake
from facefront.convnet.training.picture_cache import PictureCache
from facefront.data.boxes import LabeledImage
from facefront.detection.boxes import box_sizes, pairwise_iou
from facefront.detection.detections import rotate_clockwise
from facefront.detection.model import Limits
from facefront.media.images import read_rgb

_LEAST_CONFIDENCE = 0.25
_FALSE_IOU, _FOUND_IOU = 0.3, 0.5
_MOST_FALSE, _MOST_MISSED = 6, 3  # in a picture
_PICTURES_A_ROUND = 32  # which share a zoom, and the network as it then is


class Miner:
    """Keeps `mistakes` up to date, by picture, for those that the cache holds."""

    def __init__(
        self, cache: PictureCache, augmentation: Augmentation, rng: np.random.Generator
    ) -> None:
        self._cache, self._turned_share, self._rng = cache, augmentation.turned, rng
        self._rounds, self._last_round = 0, defaultdict[Path, int](int)
        self.mistakes: dict[Path, list[Mistake]] = {}

    def scan(self, network: ConvNet, threads: ThreadGroup) -> None:
        """Look through the pictures that have waited longest, at a new zoom."""
        newest_first = [mipmap.labels for mipmap in reversed(self._cache.refresh(0))]
        due = sorted(newest_first, key=lambda one: self._last_round[one.path])[:_PICTURES_A_ROUND]
        scaling = network.scaling
        zoom = scaling.zoom * self._rng.uniform(0.7 if scaling.levels == 1 else 0.35, 1.2)
        finder = ConvNetFinder(
            replace(
                network, scaling=replace(scaling, zoom=zoom), least_confidence=_LEAST_CONFIDENCE
            )
        )
        is_turned = self._rng.random(len(due)) < self._turned_share
        turns = (self._rng.integers(1, 4, len(due)) * is_turned).tolist()
        found = threads.map(lambda at: find_mistakes(finder, due[at], turns[at]), range(len(due)))
        self._rounds += 1
        for picture, mistakes in zip(due, found, strict=True):
            self._last_round[picture.path], self.mistakes[picture.path] = self._rounds, mistakes


def find_mistakes(finder: ConvNetFinder, picture: LabeledImage, turns: int) -> list[Mistake]:
    """The surest false boxes and the largest missed objects, after so many quarter turns."""
    pixels = read_rgb(picture.path)
    if turns:
        pixels = np.asarray(Image.fromarray(pixels).rotate(90 * turns, expand=True))
    found = finder.find(pixels, Limits())
    for done in range(turns):
        found = rotate_clockwise(found, pixels.shape[done % 2])
    ious = pairwise_iou(found.boxes, picture.boxes)
    false = found.boxes[ious.max(axis=1, initial=0) < _FALSE_IOU]
    is_missed = ~picture.ignored & (ious.max(axis=0, initial=0) < _FOUND_IOU) & (turns == 0)
    missed = picture.boxes[is_missed]
    missed = missed[np.argsort(-box_sizes(missed))]

    scaling = finder.network.scaling
    scale = scaling.scale(picture.height, picture.width)
    # A false speck is too often an object that nobody labelled, and a missed one is hopeless.
    false = false[box_sizes(false) * scale >= scaling.smallest][:_MOST_FALSE]
    missed = missed[box_sizes(missed) * scale >= 2 * scaling.smallest][:_MOST_MISSED]
    return [Mistake(box, scale, turns) for box in (*false, *missed)]
