"""Slightly moved copies of a window."""

from dataclasses import dataclass

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.vision.alignment import similarity_matrices


@dataclass(frozen=True)
class Jitter:
    """How far a copy may differ from its original, either way."""

    shift: float = 0.02  # of the window's side
    scale: float = 0.05
    degrees: float = 5.0
    mirror: bool = True


def sample_jitter_transforms(
    jitter: Jitter, copies: int, shape: tuple[int, int], generator: np.random.Generator
) -> Float64Array:
    """Moves about the centre of a window of `shape`; the first and every second one also mirror.

    `placement @ moves` places the copies in the picture, so they are interpolated only once and
    their margins show what really surrounds the window.
    """
    height, width = shape
    shift_x, shift_y, scale, angle = generator.uniform(-1, 1, (4, copies))
    turn = (1 + jitter.scale) ** scale * np.exp(1j * np.radians(jitter.degrees) * angle)
    centre = complex(width, height) / 2
    shift = jitter.shift * (width * shift_x + 1j * height * shift_y)
    moves = similarity_matrices(turn, centre - turn * centre + shift)
    if jitter.mirror:
        moves[::2] = moves[::2] @ np.array([[-1, 0, width], [0, 1, 0], [0, 0, 1]])
    return moves
