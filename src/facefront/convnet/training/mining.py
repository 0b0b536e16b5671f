"""Hard example mining: finding the network's errors on its training images, to show them again.

Scanning an image in int8 costs a fifth of training on it, and most of its pixels teach nothing.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from facefront.compute.threads import ThreadGroup
from facefront.convnet.model import ConvNet
from facefront.convnet.training.dataset import Mipmap, TrainingData
from facefront.convnet.training.mosaic import HardExample, MosaicLoader
from facefront.convnet.training.quantization import calibrate_int8
from facefront.detection.boxes import box_sizes, pairwise_iou
from facefront.detection.detections import rotate_clockwise
from facefront.detection.model import Limits

_MIN_CONFIDENCE = 0.28
_FALSE_POSITIVE_IOU = 0.3  # a detection below it with every label is false
_MISS_IOU = 0.5  # an object below it with every detection is missed
_MAX_FALSE_POSITIVES = 6  # per image
_MAX_MISSES = 1  # per image; more would teach that any blob is an object
_IMAGES_PER_SCAN = 64  # which share a zoom and a snapshot of the network


class HardExampleMiner:
    """Keeps `hard_examples` up to date: the errors in each cached training image, by its path."""

    def __init__(self, data: TrainingData, rng: np.random.Generator) -> None:
        """Start with no hard examples, and with none of the images in `data` scanned."""
        self._data, self._rng = data, rng
        self._scan_count, self._last_scan = 0, Counter[Path]()
        self._loader: MosaicLoader | None = None
        self.hard_examples: dict[Path, list[HardExample]] = {}

    def scan(self, network: ConvNet, threads: ThreadGroup) -> None:
        """Run `network` at a random zoom on the images scanned longest ago, and note its errors."""
        rng, scaling = self._rng, network.scaling
        newest_first = reversed(self._data.cache.load(0))
        images = sorted(newest_first, key=lambda im: self._last_scan[im.labels.path])
        images = images[:_IMAGES_PER_SCAN]
        self._loader = self._loader or MosaicLoader(self._data, scaling, rng)
        model = calibrate_int8(network, self._loader, batches=1)
        # Without a fixed input size, these two zooms need no interpolation.
        zoom = rng.uniform(0.7, 1.2) if scaling.input_size else rng.choice([0.5, 1.0])
        scaling = replace(scaling, zoom=scaling.zoom * float(zoom))
        model = replace(model, scaling=scaling, min_confidence=_MIN_CONFIDENCE)
        is_rotated = rng.random(len(images)) < self._data.augmentation.rotated
        rotations = np.where(is_rotated, rng.integers(1, 4, len(images)), 0).tolist()
        tasks = list(zip(images, rotations, strict=True))
        results = threads.map(lambda task: find_hard_examples(model, *task), tasks)
        self._scan_count += 1
        for image, examples in zip(images, results, strict=True):
            path = image.labels.path
            self._last_scan[path], self.hard_examples[path] = self._scan_count, examples


def find_hard_examples(network: ConvNet, mipmap: Mipmap, rotations: int) -> list[HardExample]:
    """Return the most confident false positives and the largest missed object in an image.

    The image is first rotated by `rotations` quarter turns. Misses count only if it is upright.
    """
    image, pixels = mipmap.labels, np.asarray(mipmap.to_image().rotate(90 * rotations, expand=True))
    detections = network.predict(pixels, Limits())
    for turn in range(rotations):
        detections = rotate_clockwise(detections, pixels.shape[turn % 2])
    boxes = detections.boxes / mipmap.scale
    ious = pairwise_iou(boxes, image.boxes)
    false = boxes[ious.max(axis=1, initial=0) < _FALSE_POSITIVE_IOU]
    is_missed = ~image.ignored & (ious.max(axis=0, initial=0) < _MISS_IOU) & (rotations == 0)
    missed = image.boxes[is_missed]
    missed = missed[np.argsort(-box_sizes(missed))]

    scale = network.scaling.scale(*pixels.shape[:2]) * mipmap.scale
    min_size = network.scaling.min_size
    # A tiny false positive is too often an unlabeled object, and a tiny miss is hopeless.
    false = false[box_sizes(false) * scale >= min_size][:_MAX_FALSE_POSITIVES]
    missed = missed[box_sizes(missed) * scale >= 2 * min_size][:_MAX_MISSES]
    return [HardExample(box, scale, rotations) for box in (*false, *missed)]
