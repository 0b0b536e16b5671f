"""Training pictures, and the variations of them that mining looks through."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from facefront.base.arrays import Float64Array, UInt8Array

LARGEST_VARIATION = 1_500_000  # pixels
_CLOSE_UP = 0.25  # the share of a picture that an object covers, beyond which it is a close-up


@dataclass(frozen=True, eq=False)
class Scene:
    """A picture in which every object has a box; a background has none.

    It is read whenever it is needed, so that memory does not grow with the photographs.
    """

    read: Callable[[], UInt8Array]
    shape: tuple[int, int]
    boxes: Float64Array
    tilts: Float64Array  # of each object about its box's centre, in radians, clockwise
    name: str = ""  # where a user will find it

    @property
    def pixels(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def is_close_up(self) -> bool:
        return bool(self.boxes[:, 2:].prod(axis=1).max(initial=0) > _CLOSE_UP * self.pixels)


def hold_out(scenes: Sequence[Scene], rng: np.random.Generator) -> tuple[list[Scene], list[Scene]]:
    """The scenes to learn from, and an eighth of each kind to set thresholds on."""
    training, held_out = [], []
    for with_objects in (True, False):
        kind = [scene for scene in scenes if bool(len(scene.boxes)) == with_objects]
        order = [kind[index] for index in rng.permutation(len(kind))]
        count = min(max(len(kind) // 8, len(kind) > 1), 2500)
        held_out += order[:count]
        training += order[count:]
    return training, held_out


def resized(
    picture: UInt8Array, boxes: Float64Array, scales: Float64Array
) -> tuple[UInt8Array, Float64Array]:
    """A picture and its boxes, stretched by (horizontal, vertical) factors."""
    size = np.maximum(np.rint(picture.shape[::-1] * scales), 1).astype(int)
    image = Image.fromarray(picture).resize((size[0], size[1]), Image.Resampling.BICUBIC)
    return np.asarray(image), boxes * np.tile(size / picture.shape[::-1], 2)


def vary(
    scene: Scene, rng: np.random.Generator, *, symmetric: bool, bold: bool
) -> tuple[UInt8Array, Float64Array]:
    """A stretched copy of a scene, with its boxes.

    A `bold` one may also be turned or inverted. That makes new clutter, but can also make an
    object of something that was none.
    """
    scale = np.exp(rng.uniform(-0.2, 0.3)) * min(1, np.sqrt(LARGEST_VARIATION / scene.pixels))
    picture, boxes = resized(scene.read(), scene.boxes, scale * np.exp(rng.uniform(-0.12, 0.12, 2)))
    mirror, upend, transpose, invert = rng.random(4) < [0.5, 0.4, 0.4, 0.3]
    if mirror and (symmetric or bold):
        picture = picture[:, ::-1]
        boxes[:, 0] = picture.shape[1] - boxes[:, 0] - boxes[:, 2]
    if bold and not scene.is_close_up:
        if upend:
            picture = picture[::-1]
            boxes[:, 1] = picture.shape[0] - boxes[:, 1] - boxes[:, 3]
        if transpose:
            picture, boxes = picture.T, boxes[:, [1, 0, 3, 2]]
        if invert:
            picture = 255 - picture
    return picture, boxes
