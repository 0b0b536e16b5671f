"""Training examples: patches around objects, mined negatives, and augmented crops of both.

A patch is a piece of a pyramid level. Objects and negatives go through the same steps, and are
resampled once, as in a scan. Otherwise a network would learn to tell them apart by their blur.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from facefront.base.arrays import BoolArray, Float32Array, Float64Array, Int64Array, UInt8Array
from facefront.base.errors import InputError
from facefront.cascade import pyramid as pyramids
from facefront.cascade.model import Stage, Verifier
from facefront.cascade.pyramid import SCALE_STEP, WHOLE_IMAGE, Pyramid
from facefront.cascade.scan import (
    MARGIN,
    compile_stages,
    extract_windows,
    propose_boxes,
    run_stages,
)
from facefront.cascade.training.context import CascadeContext
from facefront.cascade.training.images import TrainingImage, resize_with_boxes
from facefront.cascade.verifier import CompiledVerifier, select_levels, warp_affine
from facefront.compute.jit import kernel
from facefront.compute.threads import shared_threads
from facefront.detection.boxes import box_centers, pairwise_iou, set_aspect_ratio

_PATCH_OVER_CROP = 1.75  # a patch's side over a crop's: room for a finer level, and for jitter
_WINDOWS_PER_TASK = 1000
_MAX_NEGATIVE_IOU = 0.2  # with any object
_MIN_HARD_LOGIT = -3.0  # a negative that the verifier scores lower teaches it little
_MAX_PIXELS = 1_500_000  # larger images are shrunk to about this size
_IMAGES_PER_CHUNK = 200

_Negatives = TypeVar("_Negatives")


class Patches(NamedTuple):
    """Equal-sized pieces of images, each around one box."""

    pixels: UInt8Array  # (n, height + 1, width + 1): resampling reads one pixel past the edges
    boxes: Float64Array  # in each patch's own pixels
    angles: Float64Array  # radians, clockwise

    def take(self, indices: Int64Array) -> "Patches":
        """Return the patches at `indices`."""
        return Patches(self.pixels[indices], self.boxes[indices], self.angles[indices])

    def sample(self, count: int, rng: Generator) -> "Patches":
        """Draw `count` patches at random, with replacement."""
        return self.take(rng.integers(len(self.boxes), size=count))


class Jitter(NamedTuple):
    """The strength of augmentation. The first four are standard deviations."""

    shift: float = 0  # in box sizes
    scale: float = 0  # logarithmic
    stretch: float = 0  # logarithmic
    angle: float = 0  # radians
    photometric: float = 0  # the strength of blur, occlusion and noise, from 0 to 1


# As far as the nearest window can be from an object, and as far as people tilt their heads.
_WINDOW_JITTER = Jitter(shift=0.028, scale=0.065, stretch=0.03, angle=0.12, photometric=0.4)


def concatenate_patches(parts: Sequence[Patches]) -> Patches:
    """Join several sets of patches of one size."""
    return Patches(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def extract_patches(
    pyramid: Pyramid, levels: Int64Array, boxes: Float64Array, crop_shape: tuple[int, int]
) -> Patches:
    """Copy the surroundings of each xywh box from its pyramid level in `levels`.

    Each patch is larger than the (height, width) `crop_shape`, to leave room for augmentation.
    """
    height, width = (round(side * _PATCH_OVER_CROP) + 1 for side in crop_shape)
    boxes = boxes / SCALE_STEP ** levels[:, None]
    corners = np.rint(box_centers(boxes) - (width / 2, height / 2)).astype(np.int64)
    boxes[:, :2] -= corners
    pixels = np.empty((len(boxes), height, width), np.uint8)
    for patch, level, (x, y) in zip(pixels, levels, corners, strict=True):
        rows = pyramid.get_level(level)
        rows = rows[np.arange(y, y + height).clip(0, len(rows) - 1)]
        rows.take(np.arange(x, x + width), axis=1, mode="clip", out=patch)
    return Patches(pixels, boxes, np.zeros(len(boxes)))


def extract_positives(context: CascadeContext) -> Patches:
    """Cut two image patches around each training object, from neighboring pyramid levels.

    The first level is the one from which the verifier, the cascade's final convnet, would crop.
    """

    def extract(image: TrainingImage) -> Patches:
        """Extract the patches of the objects in one image."""
        pyramid = pyramids.build_pyramid(image.read(), (4, 4))
        fine = select_levels(pyramid, image.boxes, context.crop_shape)
        levels = np.concatenate([fine, np.minimum(fine + 1, len(pyramid.layout) - 1)])
        patches = extract_patches(pyramid, levels, np.tile(image.boxes, (2, 1)), context.crop_shape)
        return patches._replace(angles=np.tile(image.angles, 2))

    images = [image for image in context.train_images if len(image.boxes)]
    return concatenate_patches(context.threads.map(extract, images))


def sample_positive_windows(
    context: CascadeContext, positives: Patches, count: int, rng: Generator
) -> Float32Array:
    """Draw `count` augmented, contrast-normalized windows on objects, of shape (count, pixels).

    The windows of one object stay together.
    """
    window = context.window
    # Whole 2x2 cells, with the margin that normalization reads.
    height, width = (side + 4 * MARGIN + 2 * (side % 2) for side in window)
    top, left = (height - window[0]) // 2, (width - window[1]) // 2
    shape, zoom_out = (height, width), (height / window[0], width / window[1])
    indices = np.sort(rng.integers(len(positives.boxes), size=count))
    windows = np.empty((count, window[0] * window[1]), np.float32)

    def fill_chunk(first: int, rng: Generator) -> None:
        """Draw the chunk of `windows` that starts at row `first`."""
        chunk = slice(first, first + _WINDOWS_PER_TASK)
        patches = positives.take(indices[chunk])
        crops, _ = augment_patches(context, patches, shape, zoom_out, _WINDOW_JITTER, rng)
        overrun = np.zeros(64, np.uint8)  # SIMD loads read past the last crop
        pixels = np.append(np.rint(crops).astype(np.uint8), overrun)
        origins = (np.arange(len(crops)) * height + top) * width + left
        windows[chunk] = extract_windows(pixels, origins, np.full(len(crops), width), *window)

    context.map_with_rngs(fill_chunk, range(0, count, _WINDOWS_PER_TASK), rng)
    return windows


def augment_patches(
    context: CascadeContext,
    patches: Patches,
    shape: tuple[int, int],
    zoom_out: tuple[float, float],
    jitter: Jitter,
    rng: Generator,
) -> tuple[Float32Array, Float64Array]:
    """Sample one randomly jittered crop from each patch, and return its box regression target.

    Parameters
    ----------
    shape : (int, int)
        The crops' height and width in pixels.
    zoom_out : (float, float)
        A crop's height and width over those of its box, once that has the window's proportions.

    Returns
    -------
    crops : ndarray of shape (n, height, width)
    targets : ndarray of shape (n, 4)
        The shift and the log scale, in x and y, that would frame each object exactly.
    """
    count = len(patches.boxes)
    noise = rng.standard_normal((5, count)).clip(-2.5, 2.5)
    shifts = noise[:2].T * jitter.shift
    sizes = set_aspect_ratio(patches.boxes, context.window)[:, 2:]
    sizes *= np.exp(noise[2, :, None] * jitter.scale)
    sizes *= np.exp(np.outer(noise[3], (jitter.stretch, -jitter.stretch)))
    # Complex numbers stand for (x, y): these are the top and left sides of the jittered box.
    rotation = np.exp(1j * (patches.angles + noise[4] * jitter.angle))
    top, left = sizes[:, 0] * rotation, sizes[:, 1] * rotation * 1j
    if context.settings.mirror:
        top *= rng.choice((-1, 1), count)
    layout, corners = _truncate_at_random(patches, rng)
    centers = (box_centers(patches.boxes) - corners) @ (1, 1j)
    centers = centers - shifts[:, 0] * top - shifts[:, 1] * left
    transforms = np.column_stack([centers, top * zoom_out[1], left * zoom_out[0]]).view(np.float64)
    crops = warp_affine(patches.pixels.reshape(-1), layout, transforms, *shape)
    _distort_pixels(crops, jitter.photometric, rng)
    return crops, np.hstack([shifts, np.log(patches.boxes[:, 2:] / sizes)])


def _truncate_at_random(patches: Patches, rng: Generator) -> tuple[Int64Array, Int64Array]:
    """Cut the sides off 30% of the patches; return a `warp_affine` layout and their new corners.

    Objects at an image's edge look like this, and so do close-ups, which negatives must match.
    """
    count, height, width = patches.pixels.shape
    extents = np.where(rng.random((count, 1)) < 0.3, rng.uniform(0.4, 0.9, (count, 4)), np.inf)
    centers, sizes, last = box_centers(patches.boxes), patches.boxes[:, 2:], (width - 1, height - 1)
    starts = np.maximum(centers - extents[:, :2] * sizes, 0).astype(np.int64)
    ends = np.minimum(centers + extents[:, 2:] * sizes + 1, last).astype(np.int64)
    origins = (np.arange(count) * height + starts[:, 1]) * width + starts[:, 0]
    return np.column_stack([origins, np.full(count, width), ends - starts]), starts


def _distort_pixels(crops: Float32Array, strength: float, rng: Generator) -> None:
    """Apply random blur, occlusion, lighting and noise to (n, height, width) crops, in place."""
    count, height, width = crops.shape
    blur, occlusion, tone, gain, slope_x, slope_y, noise = rng.random((7, count), np.float32)
    _blur(crops, strength * (0.45 * blur**1.5 - 0.12))  # from a little sharper to much softer
    upper_bounds = (height, width, width / 7, height, width)
    for index in np.flatnonzero(occlusion < 0.1 * strength):
        y, x, radius, shade_y, shade_x = (rng.random(5) * upper_bounds).astype(int)
        radius += width // 12
        shade = crops[index, shade_y, shade_x]
        crops[index, max(y - radius, 0) : y + radius, max(x - radius, 0) : x + radius] = shade
    lighting = [1.8 * tone - 0.9, 1.2 - 0.8 * gain**2, 0.9 * (slope_x - 0.5), 0.6 * (slope_y - 0.5)]
    grain = rng.random(crops[0].size + count, np.float32) - np.float32(0.5)
    # Noise is in proportion to contrast, or it would drown the darker images.
    contrast = crops[:, 1::3, 1::3].std(axis=(1, 2))
    _relight(crops, np.column_stack([*lighting, strength * noise**3 * contrast]), grain)


@kernel
def _relight(crops: Float32Array, parameters: Float32Array, grain: Float32Array) -> None:
    """Bend each crop's tone curve, light it from one side, and add noise from `grain`, in place.

    `parameters` has a row for each crop: bend, gain, x and y slope of the light, and noise level.
    """
    height, width = crops.shape[1:]
    black, white = np.float32(0), np.float32(255)
    for index in range(len(crops)):
        bend, gain, slope_x, slope_y, noise = parameters[index]
        bend, step = bend / white, slope_x / np.float32(width)
        for row in range(height):
            light = np.float32(1 + slope_y * (row / height - 0.5) - slope_x / 2)
            line, line_grain = crops[index, row], grain[index + row * width :]
            for x in range(width):
                value = line[x] + bend * line[x] * (white - line[x])
                value = gain * (value * (light + step * np.float32(x)) + noise * line_grain[x])
                line[x] = min(max(value, black), white)


@kernel
def _blur(crops: Float32Array, weights: Float32Array) -> None:
    """Filter each crop in place with the kernel [w, 1 - 2w, w] in y and x. Negative w sharpens."""
    height, width = crops.shape[1:]
    blurred = np.empty((height, width), np.float32)
    for index in range(len(crops)):
        crop, weight = crops[index], weights[index]
        center_weight = np.float32(1 - 2 * weight)
        for row in range(height):
            above, here, below = crop[max(row - 1, 0)], crop[row], crop[min(row + 1, height - 1)]
            for x in range(width):
                blurred[row, x] = center_weight * here[x] + weight * (above[x] + below[x])
        for row in range(height):
            here, line = blurred[row], crop[row]
            line[0], line[-1] = here[0], here[-1]
            for x in range(width - 2):
                line[x + 1] = center_weight * here[x + 1] + weight * (here[x] + here[x + 2])


@dataclass(frozen=True)
class NegativeMiner:
    """Collects `count` false positives of `stages`, in up to `epochs` passes over the images."""

    context: CascadeContext
    stages: Sequence[Stage]
    count: int
    epochs: int
    rng: Generator

    def mine_windows(self) -> Float32Array:
        """Return up to `count` contrast-normalized background windows that pass the stages.

        The shape is (n, pixels), and the windows of one image stay together.
        """
        window, count = self.context.window, self.count
        stages = compile_stages(self.stages, window) if self.stages else None

        def mine(pyramid: Pyramid, truth: Float64Array, quota: int, rng: Generator) -> Float32Array:
            """Return up to `quota` windows of one image that pass the stages and miss `truth`."""
            tiles = pyramids.make_tiles(pyramid.layout, *window, WHOLE_IMAGE)
            if stages is None:
                indices = _sample_indices(pyramids.count_windows(tiles), quota, rng)
                positions = pyramids.window_positions(tiles, indices)
            else:
                positions, _ = run_stages(stages, *pyramid, tiles)
                positions = positions[_sample_indices(len(positions), quota, rng)]
            positions = positions[_is_background(pyramids.window_boxes(positions, window), truth)]
            return extract_windows(*pyramid.locate_windows(positions), *window)

        windows, n_mined = np.empty((count, window[0] * window[1]), np.float32), 0
        for batch in self._map_images(mine, strong=False):
            batch = batch[: count - n_mined]
            windows[n_mined : n_mined + len(batch)] = batch
            n_mined += len(batch)
            self.context.progress("Mining windows", n_mined, count, "")
            if n_mined == count:
                break
        if stages is None and n_mined < count // 4:
            raise InputError(
                f"found only {n_mined:,} of the {count:,} negatives wanted: add background images, "
                "or lower the effort"
            )
        return windows[:n_mined]

    def mine_patches(self, verifier: Verifier | None = None, max_logit: float = np.inf) -> Patches:
        """Return patches around about `count` false positives of the stages.

        They train the verifier, the convnet that ends the cascade.

        With a `verifier`, only those that the verifier finds hard are kept. One that scores over
        `max_logit` is dropped too, as it is probably an object that nobody boxed, or one that
        strong augmentation made. Without a verifier to tell, the augmentation is mild.
        """
        window, crop_shape = self.context.window, self.context.crop_shape
        stages = compile_stages(self.stages, window)
        compiled = None if verifier is None else CompiledVerifier(verifier, window)

        def mine(pyramid: Pyramid, truth: Float64Array, quota: int, rng: Generator) -> Patches:
            """Return patches around up to `quota` proposals in one image that miss `truth`."""
            boxes = propose_boxes(stages, pyramid, WHOLE_IMAGE, shared_threads(1))
            boxes = boxes[_is_background(boxes, truth)]
            if compiled is not None:
                logits, boxes = compiled.predict(pyramid, boxes, shared_threads(1))
                is_hard = (logits > _MIN_HARD_LOGIT) & (logits < max_logit)
                boxes = boxes[is_hard & _is_background(boxes, truth)]
            boxes = boxes[_sample_indices(len(boxes), quota, rng)]
            levels = select_levels(pyramid, boxes, crop_shape)
            return extract_patches(pyramid, levels, boxes, crop_shape)

        batches, remaining = [], self.count
        for batch in self._map_images(mine, strong=verifier is not None):
            batches.append(batch)
            remaining = max(remaining - len(batch.boxes), 0)
            self.context.progress("Mining for the verifier", self.count - remaining, self.count, "")
            if remaining == 0:
                break
        return concatenate_patches(batches)

    def _map_images(
        self, mine: Callable[[Pyramid, Float64Array, int, Generator], _Negatives], strong: bool
    ) -> Iterator[_Negatives]:
        """Yield `mine(pyramid, true_boxes, quota, rng)` for each augmented image of each epoch.

        An image's quota is its share of `count`, by area. `strong` is passed to `_augment_image`.
        """
        context = self.context

        def mine_image(job: tuple[TrainingImage, int, Generator]) -> _Negatives:
            """Augment one image, build its pyramid, and mine it."""
            image, quota, rng = job
            pixels, truth = _augment_image(image, rng, context.settings.mirror, strong)
            return mine(pyramids.build_pyramid(pixels, context.window), truth, quota, rng)

        for _ in range(self.epochs):
            images = _shuffle_epoch(context.train_images, self.rng)
            areas = np.minimum([image.n_pixels for image in images], _MAX_PIXELS)
            quotas = np.ceil(self.count * areas / areas.sum()).astype(int).tolist()
            jobs = list(zip(images, quotas, self.rng.spawn(len(images)), strict=True))
            for first in range(0, len(jobs), _IMAGES_PER_CHUNK):
                yield from context.threads.map(mine_image, jobs[first : first + _IMAGES_PER_CHUNK])


def _augment_image(
    image: TrainingImage, rng: Generator, mirror: bool, strong: bool
) -> tuple[UInt8Array, Float64Array]:
    """Return a randomly stretched copy of an image, flipped at random if `mirror`, and its boxes.

    A `strong` augmentation may also flip it either way, transpose it or invert it. That makes new
    clutter, but can also make an object of something that was none.
    """
    scale = np.exp(rng.uniform(-0.2, 0.3)) * min(1, np.sqrt(_MAX_PIXELS / image.n_pixels))
    scales = scale * np.exp(rng.uniform(-0.12, 0.12, 2))
    pixels, boxes = resize_with_boxes(image.read(), image.boxes, scales)
    flip_x, flip_y, transpose, invert = rng.random(4) < [0.5, 0.4, 0.4, 0.3]
    if flip_x and (mirror or strong):
        pixels = pixels[:, ::-1]
        boxes[:, 0] = pixels.shape[1] - boxes[:, 0] - boxes[:, 2]
    if strong and not image.is_close_up:
        if flip_y:
            pixels = pixels[::-1]
            boxes[:, 1] = pixels.shape[0] - boxes[:, 1] - boxes[:, 3]
        if transpose:
            pixels, boxes = pixels.T, boxes[:, [1, 0, 3, 2]]
        if invert:
            pixels = 255 - pixels
    return pixels, boxes


def _shuffle_epoch(images: list[TrainingImage], rng: Generator) -> list[TrainingImage]:
    """Shuffle the images for one epoch, keeping at most two close-ups for each other image.

    A close-up is an image of which one object covers over a quarter.
    """
    close_ups = [image for image in images if image.is_close_up]  # they show little background
    epoch = [image for image in images if not image.is_close_up]
    indices = _sample_indices(len(close_ups), 2 * len(epoch) or len(images), rng)
    epoch += [close_ups[index] for index in indices]
    return [epoch[index] for index in rng.permutation(len(epoch))]


def _sample_indices(total: int, max_count: int, rng: Generator) -> Int64Array:
    """Draw up to `max_count` distinct indices below `total`."""
    return rng.choice(total, min(total, max_count), replace=False)


def _is_background(boxes: Float64Array, truth: Float64Array) -> BoolArray:
    """Return whether each xywh box has an IoU below 0.2 with every true box."""
    return np.asarray(pairwise_iou(boxes, truth).max(axis=1, initial=0) < _MAX_NEGATIVE_IOU)
