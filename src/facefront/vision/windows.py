"""Cutting fixed-size windows out of an image: on a box, on landmarks, or randomly jittered.

A *transform* is a 3x3 affine matrix that maps (x, y, 1) in a window to (x, y, 1) in the image, so
transforms compose with `@`. Coordinates are continuous: the first pixel spans 0 to 1. Landmarks are
arrays of shape (n, points, 2) that hold x and y, with NaN where a point is unknown.
"""

from dataclasses import dataclass

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float32Array, Float64Array
from facefront.base.errors import InputError
from facefront.compute.jit import inline, kernel

_MAX_SUPERSAMPLING = 32  # samples along each side of a window's pixel


def box_transforms(boxes: Array, shape: tuple[int, int]) -> Float64Array:
    """Return the (n, 3, 3) transforms that stretch a window of `shape` over each box.

    `boxes` is (n, 4) as x, y, width and height, and `shape` is (height, width).
    """
    transforms = np.tile(np.eye(3), (len(boxes), 1, 1))
    transforms[:, 0, 0] = boxes[:, 2] / shape[1]
    transforms[:, 1, 1] = boxes[:, 3] / shape[0]
    transforms[:, :2, 2] = boxes[:, :2]
    return transforms


def landmark_transforms(template: Array, landmarks: Array) -> Float64Array:
    """Fit a least-squares similarity transform from `template` to each set of `landmarks`.

    `template` is (points, 2) in the window's pixels, and `landmarks` is (n, points, 2) in the
    image's. The result is (n, 3, 3).
    """
    source, target = _to_complex(template), _to_complex(landmarks)
    offsets = _center(source)
    factors = target @ offsets.conj() / np.sum(np.abs(offsets) ** 2)
    return similarity_matrices(factors, target.mean(axis=1) - factors * source.mean())


def similarity_matrices(factors: Array, shifts: Array) -> Float64Array:
    """Build the (n, 3, 3) matrices of ``z -> factor * z + shift``, where z is x + iy.

    Both arguments are n complex numbers. A factor's modulus scales, and its angle rotates.
    """
    matrices = np.tile(np.eye(3), (len(factors), 1, 1))
    matrices[:, 0] = np.column_stack([factors.real, -factors.imag, shifts.real])
    matrices[:, 1] = np.column_stack([factors.imag, factors.real, shifts.imag])
    return matrices


def has_usable_landmarks(landmarks: Array) -> BoolArray:
    """Return an (n,) mask of the sets whose landmarks are all known, and not all in one spot."""
    spread = np.ptp(landmarks, axis=1).max(axis=1)
    return np.asarray(np.isfinite(spread) & (spread > 0))


def mean_shape(landmarks: Array) -> Float64Array:
    """Compute the Procrustes mean of (n, points, 2) usable landmarks, as (points, 2).

    The result is centered on 0, has a root-mean-square radius of 1, and has their mean rotation.
    """
    points = _center(_to_complex(landmarks))
    points /= _rms_radius(points)[:, None]
    mean = np.linalg.svd(points, full_matrices=False).Vh[0]
    mean *= np.exp(1j * np.angle(np.vdot(mean, points.mean(axis=0)))) / _rms_radius(mean)
    return np.column_stack([mean.real, mean.imag])


def landmark_radius(landmarks: Array) -> Float64Array:
    """Return the root-mean-square distance of each set's landmarks from their centroid, as (n,)."""
    return _rms_radius(_center(_to_complex(landmarks)))


def _to_complex(points: Array) -> Array:
    """Convert (..., 2) points to the complex numbers x + iy."""
    return np.asarray(points[..., 0] + 1j * points[..., 1], np.complex128)


def _center(points: Array) -> Array:
    """Subtract from complex points their mean along the last axis."""
    return np.asarray(points - points.mean(axis=-1, keepdims=True))


def _rms_radius(points: Array) -> Float64Array:
    """Return the root-mean-square modulus of complex points along the last axis."""
    return np.asarray(np.sqrt(np.mean(np.abs(points) ** 2, axis=-1)))


@dataclass(frozen=True)
class AugmentationRanges:
    """How far an augmented copy of a window may differ from the original, in either direction."""

    shift: float = 0.02  # fraction of the window's side
    scale: float = 0.05  # fraction of the window's size
    degrees: float = 5.0
    mirror: bool = True


def sample_jitter_transforms(
    ranges: AugmentationRanges, copies: int, shape: tuple[int, int], generator: np.random.Generator
) -> Float64Array:
    """Draw (copies, 3, 3) random shifts, scalings and rotations about the center of a window.

    With `ranges.mirror`, copies 0, 2, 4... are also flipped left to right. ``transform @ result``
    locates the copies in the image, so that they are interpolated only once and their margins show
    what really surrounds the window. `shape` is the window's (height, width).
    """
    height, width = shape
    shift_x, shift_y, scale, angle = generator.uniform(-1, 1, (4, copies))
    factors = (1 + ranges.scale) ** scale * np.exp(1j * np.radians(ranges.degrees) * angle)
    center = complex(width, height) / 2
    shifts = ranges.shift * (width * shift_x + 1j * height * shift_y)
    transforms = similarity_matrices(factors, center - factors * center + shifts)
    if ranges.mirror:
        transforms[::2] = transforms[::2] @ np.array([[-1, 0, width], [0, 1, 0], [0, 0, 1]])
    return transforms


def warp_windows(image: Array, transforms: Array, shape: tuple[int, int]) -> Float32Array:
    """Cut a window of `shape` out of a gray image for each transform, as (n, height, width).

    Interpolation is bilinear. A window's pixel that covers several of the image's is their average,
    so that large images do not alias. Beyond the image, its edge is repeated.
    """
    if image.ndim != 2 or image.size == 0:
        raise InputError(f"an image must be gray and not empty; got the shape {image.shape}")
    if not np.isfinite(transforms).all():
        raise InputError("a window's position in its image is not finite")
    windows = np.empty((len(transforms), *shape), np.float32)
    _warp(np.array(image, np.float32, order="C"), np.array(transforms, np.float64), windows)
    return windows


@kernel
def _warp(image: Float32Array, transforms: Float64Array, windows: Float32Array) -> None:
    """Fill each of `windows` with supersampled bilinear samples of `image` under its transform."""
    for index in range(len(windows)):
        (xx, xy, x0), (yx, yy, y0) = transforms[index, 0], transforms[index, 1]
        across, down = _sample_count(xx, yx), _sample_count(xy, yy)
        window = windows[index]
        window[:] = 0
        for sample in range(across * down):
            left, top = (sample % across + 0.5) / across, (sample // across + 0.5) / down
            for row in range(window.shape[0]):
                x = xx * left + xy * (row + top) + x0
                y = yx * left + yy * (row + top) + y0
                for column in range(window.shape[1]):
                    window[row, column] += _bilinear(image, x + xx * column, y + yx * column)
        window /= np.float32(across * down)


@inline
def _sample_count(step_x: float, step_y: float) -> int:
    """Return how many samples to take along a window pixel that spans this step in the image."""
    return int(max(1.0, min(np.hypot(step_x, step_y) + 0.5, _MAX_SUPERSAMPLING)))


@inline
def _bilinear(image: Float32Array, x: float, y: float) -> float:
    """Interpolate `image` at the point (x, y), repeating its edge beyond the borders."""
    last_row, last_column = image.shape[0] - 1, image.shape[1] - 1
    x = min(x - 0.5, last_column) if x > 0.5 else 0.0
    y = min(y - 0.5, last_row) if y > 0.5 else 0.0
    left, top = int(x), int(y)
    right, bottom = min(left + 1, last_column), min(top + 1, last_row)
    upper = image[top, left] + (x - left) * (image[top, right] - image[top, left])
    lower = image[bottom, left] + (x - left) * (image[bottom, right] - image[bottom, left])
    return float(upper + (y - top) * (lower - upper))
