"""Decoded training pictures in bounded memory. If they don't all fit, they take turns."""

import copy
import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from facefront.convnet.model import Scaling
from facefront.data.boxes import LabeledImage
from facefront.media.images import read_rgb

_SPARE_DETAIL = 1.5  # kept beyond the network's scale, for views that zoom in
_LEAST_SIDE = 32
_FIRST_FILL = 8e7  # pixels; training starts then, and more pictures join at each step
_lock = threading.Lock()

Pixels: TypeAlias = NDArray[np.uint32]  # red in the lowest byte, then green and blue


class Mipmap(NamedTuple):
    """A picture at sizes that halve, from `scale` times its own."""

    labels: LabeledImage
    scale: float
    levels: list[Pixels]

    @property
    def bytes(self) -> int:
        return sum(level.nbytes for level in self.levels)


class PictureCache:
    """Holds up to `budget` bytes of pictures, which enter in turn. Threads may share it."""

    def __init__(self, pictures: Sequence[LabeledImage], scaling: Scaling, budget: int) -> None:
        self.scaling, self._budget = scaling, budget
        self._waiting, self._credit = deque(pictures), 0.0
        self._held: deque[Mipmap] = deque()
        self.refresh(_FIRST_FILL)

    def refresh(self, pixels: float) -> list[Mipmap]:
        """Decode waiting pictures of so many pixels on average, and give all that are held."""
        with _lock:
            self._credit += pixels
            due = []
            while self._credit > 0 and self._waiting:
                due.append(self._waiting.popleft())
                self._credit -= due[-1].width * due[-1].height
            self._credit = min(self._credit, 0)
        mipmaps = [_decode(picture, self.scaling) for picture in due]
        with _lock:
            self._held += mipmaps
            self._budget -= sum(mipmap.bytes for mipmap in mipmaps)
            while self._budget < 0 and len(self._held) > 1:
                self._budget += (oldest := self._held.popleft()).bytes
                self._waiting.append(oldest.labels)
            return list(self._held)

    @property
    def pictures(self) -> list[LabeledImage]:
        """All of them: those that are held, and then the others in the order of their turns."""
        with _lock:
            return [*(mipmap.labels for mipmap in self._held), *self._waiting]

    def frozen(self) -> "PictureCache":
        """A cache of just the pictures that are held now, which reads no file."""
        cache = copy.copy(self)
        cache._held, cache._waiting = self._held.copy(), deque()
        return cache


def _decode(picture: LabeledImage, scaling: Scaling) -> Mipmap:
    image = Image.fromarray(read_rgb(picture.path))
    scale = min(1.0, _SPARE_DETAIL * scaling.scale(picture.height, picture.width))
    if scale < 1:
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        image = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    levels = [_packed(image)]
    while min(image.size) >= _LEAST_SIDE:
        image = image.reduce(2)
        levels.append(_packed(image))
    return Mipmap(picture, scale, levels)


def _packed(image: Image.Image) -> Pixels:
    return np.frombuffer(image.tobytes("raw", "RGBX"), "<u4").reshape(image.height, image.width)
