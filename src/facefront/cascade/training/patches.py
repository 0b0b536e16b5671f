"""Examples, kept as pieces of pyramid levels and drawn afresh, jittered and worn, at each use.

Objects and mined negatives go through the same steps, and are resampled once, as in a scan.
Otherwise a network would learn to tell them apart by their blur.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int64Array, UInt8Array
from facefront.cascade.pyramid import SCALE_STEP, Planes, level_of
from facefront.cascade.views import resample
from facefront.compute.jit import kernel
from facefront.detection.boxes import box_centers, set_aspect_ratio

_ROOM = 1.75  # a patch's side over a view's: room for a finer level, and for jitter


class Patches(NamedTuple):
    pixels: UInt8Array  # (n, height + 1, width + 1): resampling reads one pixel past the edges
    boxes: Float64Array  # in each patch's own pixels
    tilts: Float64Array

    def take(self, indices: Int64Array) -> "Patches":
        return Patches(self.pixels[indices], self.boxes[indices], self.tilts[indices])


class Jitter(NamedTuple):
    """How views vary. Those of the pose are standard deviations."""

    shift: float  # in box sizes
    scale: float  # logarithmic
    stretch: float  # logarithmic
    tilt: float  # radians
    wear: float  # how strongly the pixels are then spoilt, from 0 to 1


def join(parts: Sequence[Patches]) -> Patches:
    return Patches(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def cut(
    pyramid: Planes,
    levels: Int64Array,
    boxes: Float64Array,
    tilts: Float64Array,
    view: tuple[int, int],
) -> Patches:
    """The surroundings of each box in its level, for views of that (height, width)."""
    height, width = (round(side * _ROOM) + 1 for side in view)
    boxes = boxes / SCALE_STEP ** levels[:, None]
    corners = np.rint(box_centers(boxes) - (width / 2, height / 2)).astype(np.int64)
    boxes[:, :2] -= corners
    pixels = np.empty((len(boxes), height, width), np.uint8)
    for patch, level, (x, y) in zip(pixels, levels, corners, strict=True):
        rows = level_of(pyramid, level)
        rows = rows[np.arange(y, y + height).clip(0, len(rows) - 1)]
        rows.take(np.arange(x, x + width), axis=1, mode="clip", out=patch)
    return Patches(pixels, boxes, tilts)


def draw(
    patches: Patches,
    rng: np.random.Generator,
    *,
    window: tuple[int, int],
    shape: tuple[int, int],
    context: tuple[float, float],
    jitter: Jitter,
    mirror: bool,
) -> tuple[Float32Array, Float64Array]:
    """A view of `shape` from each patch, and the correction that would frame its box exactly.

    A view spans `context` times the height and width of a box in the window's proportions.
    """
    count = len(patches.boxes)
    noise = rng.standard_normal((5, count)).clip(-2.5, 2.5)
    shifts = noise[:2].T * jitter.shift
    sizes = set_aspect_ratio(patches.boxes, window)[:, 2:] * np.exp(
        noise[2, :, None] * jitter.scale
    )
    sizes *= np.exp(np.outer(noise[3], (jitter.stretch, -jitter.stretch)))
    # Complex numbers stand for (x, y): these are the framed box's top and left sides.
    turn = np.exp(1j * (patches.tilts + noise[4] * jitter.tilt))
    top, left = sizes[:, 0] * turn, sizes[:, 1] * turn * 1j
    if mirror:
        top *= rng.choice((-1, 1), count)
    layout, cropped = _crop_at_random(patches, rng)
    middle = (
        (box_centers(patches.boxes) - cropped) @ (1, 1j) - shifts[:, 0] * top - shifts[:, 1] * left
    )
    frames = np.column_stack([middle, top * context[1], left * context[0]]).view(np.float64)
    views = resample(patches.pixels.reshape(-1), layout, frames, *shape)
    _wear(views, jitter.wear, rng)
    return views, np.hstack([shifts, np.log(patches.boxes[:, 2:] / sizes)])


def _crop_at_random(patches: Patches, rng: np.random.Generator) -> tuple[Int64Array, Int64Array]:
    """The layout of the patches, some with a side or more cut off, and their new corners.

    Objects at a picture's edge look like this, and so do close-ups, which negatives must match.
    """
    count, height, width = patches.pixels.shape
    reach = np.where(rng.random((count, 1)) < 0.3, rng.uniform(0.4, 0.9, (count, 4)), np.inf)
    middles, sizes = box_centers(patches.boxes), patches.boxes[:, 2:]
    starts = np.maximum(middles - reach[:, :2] * sizes, 0).astype(np.int64)
    ends = np.minimum(middles + reach[:, 2:] * sizes + 1, (width - 1, height - 1)).astype(np.int64)
    origins = (np.arange(count) * height + starts[:, 1]) * width + starts[:, 0]
    return np.column_stack([origins, np.full(count, width), ends - starts]), starts


def _wear(views: Float32Array, strength: float, rng: np.random.Generator) -> None:
    """Vary each view in place, as lenses, obstacles, lighting and print do."""
    count, height, width = views.shape
    blur, hidden, tone, gain, across, down, noise = rng.random((7, count), np.float32)
    _smooth(views, strength * (0.45 * blur**1.5 - 0.12))  # from a little sharper to much softer
    for index in np.flatnonzero(hidden < 0.1 * strength):
        y, x, side, shade_y, shade_x = (
            rng.random(5) * (height, width, width / 7, height, width)
        ).astype(int)
        side += width // 12
        shade = views[index, shade_y, shade_x]
        views[index, max(y - side, 0) : y + side, max(x - side, 0) : x + side] = shade
    lighting = [1.8 * tone - 0.9, 1.2 - 0.8 * gain**2, 0.9 * (across - 0.5), 0.6 * (down - 0.5)]
    grain = rng.random(views[0].size + count, np.float32) - np.float32(0.5)
    # Noise is in proportion to contrast, or it would drown the darker pictures.
    spread = views[:, 1::3, 1::3].std(axis=(1, 2))
    _relight(views, np.column_stack([*lighting, strength * noise**3 * spread]), grain)


@kernel
def _relight(views: Float32Array, settings: Float32Array, grain: Float32Array) -> None:
    """Bend each view's tone curve, light it from one side, and add its stretch of `grain`."""
    height, width = views.shape[1:]
    black, white = np.float32(0), np.float32(255)
    for index in range(len(views)):
        bend, gain, across, down, noise = settings[index]
        bend, step = bend / white, across / np.float32(width)
        for row in range(height):
            light = np.float32(1 + down * (row / height - 0.5) - across / 2)
            line, specks = views[index, row], grain[index + row * width :]
            for column in range(width):
                value = line[column] + bend * line[column] * (white - line[column])
                value = gain * (
                    value * (light + step * np.float32(column)) + noise * specks[column]
                )
                line[column] = min(max(value, black), white)


@kernel
def _smooth(views: Float32Array, shares: Float32Array) -> None:
    """Mix a share of each of its two neighbours into a pixel, downwards and then across."""
    height, width = views.shape[1:]
    mixed = np.empty((height, width), np.float32)
    for index in range(len(views)):
        view, share = views[index], shares[index]
        own = np.float32(1 - 2 * share)
        for row in range(height):
            above, here, below = view[max(row - 1, 0)], view[row], view[min(row + 1, height - 1)]
            for x in range(width):
                mixed[row, x] = own * here[x] + share * (above[x] + below[x])
        for row in range(height):
            here, line = mixed[row], view[row]
            line[0], line[-1] = here[0], here[-1]
            for x in range(width - 2):
                line[x + 1] = own * here[x + 1] + share * (here[x] + here[x + 2])
