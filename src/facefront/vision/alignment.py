"""Finding where a window lies in a picture.

A *placement* is a 3x3 matrix that takes (x, y, 1) in a window to (x, y, 1) in a picture, so
placements compose by `@`. Coordinates are continuous: the first pixel spans 0 to 1. Landmarks are
(pictures, points, 2) arrays of x and y, with NaN where they are not known.
"""

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float64Array


def place_boxes(boxes: Array, shape: tuple[int, int]) -> Float64Array:
    """Stretch a window of `shape` (height, width) over each box (x, y, width, height)."""
    placements = np.tile(np.eye(3), (len(boxes), 1, 1))
    placements[:, 0, 0] = boxes[:, 2] / shape[1]
    placements[:, 1, 1] = boxes[:, 3] / shape[0]
    placements[:, :2, 2] = boxes[:, :2]
    return placements


def has_usable_landmarks(landmarks: Array) -> BoolArray:
    """Which pictures have every landmark, and not all of them in one spot."""
    spread = np.ptp(landmarks, axis=1).max(axis=1)
    return np.asarray(np.isfinite(spread) & (spread > 0))


def mean_shape(landmarks: Array) -> Float64Array:
    """The Procrustes mean of usable landmarks, turned the way they are on average.

    It is centred on 0, and its root-mean-square radius is 1.
    """
    points = _centred(_complex(landmarks))
    points /= _radius(points)[:, None]
    mean = np.linalg.svd(points, full_matrices=False).Vh[0]
    mean *= np.exp(1j * np.angle(np.vdot(mean, points.mean(axis=0)))) / _radius(mean)
    return np.column_stack([mean.real, mean.imag])


def landmark_radius(landmarks: Array) -> Float64Array:
    """The root-mean-square distance of each picture's landmarks from their centre."""
    return _radius(_centred(_complex(landmarks)))


def place_on_landmarks(template: Array, landmarks: Array) -> Float64Array:
    """Turn, scale and shift a window so its (points, 2) `template` best fits usable landmarks."""
    source, target = _complex(template), _complex(landmarks)
    offsets = _centred(source)
    turn = target @ offsets.conj() / np.sum(np.abs(offsets) ** 2)  # least squares
    return similarity_matrices(turn, target.mean(axis=1) - turn * source.mean())


def similarity_matrices(turn: Array, shift: Array) -> Float64Array:
    """The matrices of z -> turn * z + shift, where z is the complex number x + iy."""
    matrices = np.tile(np.eye(3), (len(turn), 1, 1))
    matrices[:, 0] = np.column_stack([turn.real, -turn.imag, shift.real])
    matrices[:, 1] = np.column_stack([turn.imag, turn.real, shift.imag])
    return matrices


def _complex(points: Array) -> Array:
    return np.asarray(points[..., 0] + 1j * points[..., 1], np.complex128)


def _centred(points: Array) -> Array:
    return np.asarray(points - points.mean(axis=-1, keepdims=True))


def _radius(points: Array) -> Float64Array:
    return np.asarray(np.sqrt(np.mean(np.abs(points) ** 2, axis=-1)))
