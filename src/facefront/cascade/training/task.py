"""What every step of training works from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from facefront.base.errors import InputError
from facefront.cascade.model import check_window
from facefront.cascade.training.scenes import Scene
from facefront.compute.pool import Pool

Report = Callable[[str, float, float | None, str], None]  # step, done, total, note


@dataclass(frozen=True)
class Settings:
    """`generations` of 0 keeps the hand-designed stages; `effort` scales all amounts of work."""

    window: tuple[int, int]  # height, width
    symmetric: bool = True
    generations: int = 40
    effort: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        check_window(self.window)
        if not 0 < self.effort <= 100:
            raise InputError(f"the effort must be above 0 and at most 100, not {self.effort}")

    @property
    def view(self) -> tuple[int, int]:
        """The verifier's (height, width): about 32x32, in the window's proportions."""
        ratio = np.sqrt(self.window[0] / self.window[1])
        height, width = np.clip(np.rint([16 * ratio, 16 / ratio]), 12, 22).astype(int).tolist()
        return 2 * height, 2 * width


@dataclass(frozen=True)
class Task:
    settings: Settings
    training: list[Scene]
    held_out: list[Scene]
    pool: Pool[None]
    report: Report

    def amount(self, least: int, most: int) -> int:
        """Work that grows with the objects to learn from: `least` up to 300, `most` from 20,000."""
        objects = sum(len(scene.boxes) for scene in self.training)
        amount = np.exp(np.interp(np.log(objects), np.log([300, 20_000]), np.log([least, most])))
        return max(1, round(amount * self.settings.effort))
