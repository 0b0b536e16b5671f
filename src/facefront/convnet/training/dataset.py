"""The data that a detector trains on: its splits, and its decoded images in bounded memory."""

import copy
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from facefront.base.arrays import Int64Array
from facefront.base.errors import InputError
from facefront.convnet.model import Scaling
from facefront.convnet.training.validation import OVERSAMPLING, ValidationSet
from facefront.convnet.training.warp import PackedPixels
from facefront.data.boxes import BoxDataset, LabeledImage
from facefront.media.images import read_rgb

_VALIDATION_FRACTION = 0.15  # of the training images, where there is no validation split
_MAX_VALIDATION_IMAGES = 400
_MIN_MIPMAP_SIDE = 32  # pixels
_INITIAL_CACHE_PIXELS = 8e7  # training starts then, and more images are decoded at each step
_cache_lock = threading.Lock()  # not an attribute, since caches are pickled for Dask workers


@dataclass(frozen=True)
class Augmentation:
    """The random changes made to training images.

    Attributes
    ----------
    mirror : bool
        Whether to flip half of the views horizontally.
    mirrored_landmarks : tuple of int
        The index that each landmark takes in a flipped view, or UNKNOWN if it is not learned there.
    tilt : float
        The maximum rotation, in degrees.
    color : float
        The strength of color jitter. At 1, some views are also gray or very dark.
    occlusion : float
        The fraction of views whose object is partly painted over.
    rotated : float
        The fraction of images that are mined for false positives sideways or upside down.
    tight_crops : float
        The fraction of views that show nothing but the object and a narrow margin.
    """

    mirror: bool = True
    mirrored_landmarks: tuple[int, ...] = ()
    tilt: float = 15.0
    color: float = field(default=0.4, metadata={"stored_as": "colour"})
    occlusion: float = 0.1
    rotated: float = field(default=0.0, metadata={"stored_as": "turned"})
    tight_crops: float = 0.0


class Mipmap(NamedTuple):
    """A decoded image at `scale` times its size, and then at half of that, a quarter and so on."""

    labels: LabeledImage
    scale: float
    levels: list[PackedPixels]

    @property
    def nbytes(self) -> int:
        """The memory that the pixels of all levels take."""
        return sum(level.nbytes for level in self.levels)

    def to_image(self) -> Image.Image:
        """Return the first level as an RGB image."""
        return Image.frombytes(
            "RGB", self.levels[0].shape[::-1], self.levels[0].data, "raw", "RGBX"
        )


class ImageCache:
    """Up to `max_bytes` of decoded images, first in, first out. Threads may share it."""

    def __init__(self, images: Sequence[LabeledImage], scaling: Scaling, max_bytes: int) -> None:
        """Queue `images` for decoding into at most `max_bytes` of memory, and decode the first."""
        self._scaling, self._free_bytes = scaling, max_bytes
        self._waiting, self._pixel_credit = deque(images), 0.0
        self._cached: deque[Mipmap] = deque()
        self.load(_INITIAL_CACHE_PIXELS)

    def load(self, pixels: float) -> list[Mipmap]:
        """Decode about `pixels` more pixels of uncached images, and return all cached images.

        When the cache is full, the oldest images are evicted and queued to be decoded again.
        """
        with _cache_lock:
            self._pixel_credit += pixels
            due = []
            while self._pixel_credit > 0 and self._waiting:
                due.append(self._waiting.popleft())
                self._pixel_credit -= due[-1].width * due[-1].height
            self._pixel_credit = min(self._pixel_credit, 0)
        mipmaps = [_read_mipmap(image, self._scaling) for image in due]
        with _cache_lock:
            self._cached += mipmaps
            self._free_bytes -= sum(mipmap.nbytes for mipmap in mipmaps)
            while self._free_bytes < 0 and len(self._cached) > 1:
                self._free_bytes += (oldest := self._cached.popleft()).nbytes
                self._waiting.append(oldest.labels)
            return list(self._cached)

    def frozen_copy(self) -> "ImageCache":
        """Return a cache of only the images that are decoded now, which never reads a file."""
        cache = copy.copy(self)
        cache._cached, cache._waiting = self._cached.copy(), deque()
        return cache


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All the data needed to train and score a network. Each worker of a pool holds a copy."""

    cache: ImageCache
    validation: ValidationSet
    augmentation: Augmentation
    class_counts: Int64Array  # training objects of each class
    median_size: float  # of an object, in the base model's input pixels
    epoch_pixels: float  # of all training images, at the base model's input size


def ensure_validation_split(dataset: BoxDataset, rng: np.random.Generator) -> BoxDataset:
    """Return `dataset` with a "val" split that has objects, taken from "train" if need be."""
    train, val = dataset.splits.get("train", ()), dataset.splits.get("val", ())
    has_validation = any(map(has_objects, val))
    if sum(map(has_objects, train)) < (1 if has_validation else 2):
        raise InputError(
            f"{dataset.source} needs at least two images with boxes, one to train on and one to "
            "validate; a few hundred make a useful detector"
        )
    if has_validation:
        return dataset
    fraction = min(_VALIDATION_FRACTION, _MAX_VALIDATION_IMAGES / len(train))
    held_out: set[int] = set()
    for is_positive in (True, False):
        stratum = [index for index, image in enumerate(train) if has_objects(image) == is_positive]
        count = max(int(is_positive), round(fraction * len(stratum)))
        held_out.update(rng.permutation(stratum)[:count].tolist())
    splits = {
        "train": tuple(image for index, image in enumerate(train) if index not in held_out),
        "val": (*(train[index] for index in sorted(held_out)), *val),
    }
    test = {"test": dataset.splits["test"]} if "test" in dataset.splits else {}
    return replace(dataset, splits=splits | test)


def shuffle_images(images: Sequence[LabeledImage], rng: np.random.Generator) -> list[LabeledImage]:
    """Shuffle images so that the first has an object, which makes any prefix a usable sample."""
    shuffled = [images[index] for index in rng.permutation(len(images))]
    first = next((index for index, image in enumerate(shuffled) if has_objects(image)), 0)
    return shuffled[first:] + shuffled[:first]


def has_objects(image: LabeledImage) -> bool:
    """Tell whether an image has at least one box that is not marked as ignored."""
    return not image.ignored.all()


def _read_mipmap(labels: LabeledImage, scaling: Scaling) -> Mipmap:
    """Decode an image file into a mipmap that starts a little above the network's input size."""
    image = Image.fromarray(read_rgb(labels.path))
    scale = min(1.0, OVERSAMPLING * scaling.scale(labels.height, labels.width))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    levels = [image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2) if scale < 1 else image]
    while min(levels[-1].size) >= _MIN_MIPMAP_SIDE:
        levels.append(levels[-1].reduce(2))
    packed = [
        np.frombuffer(im.tobytes("raw", "RGBX"), "<u4").reshape(im.height, -1) for im in levels
    ]
    return Mipmap(labels, scale, packed)
