"""The settings of a cascade's training, and the context that each of its steps works in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from facefront.base.errors import InputError
from facefront.base.progress import Progress
from facefront.cascade.model import check_window
from facefront.cascade.training.images import TrainingImage
from facefront.compute.threads import ThreadGroup

_Item = TypeVar("_Item")
_Output = TypeVar("_Output")


@dataclass(frozen=True)
class CascadeSettings:
    """All that decides the detector, besides the data. Checkpoints store these fields."""

    window: tuple[int, int] | None = None  # height and width; None follows the boxes' shape
    mirror: bool = True  # whether a mirrored object is an object too
    generations: int = 40  # of each stage's evolution; 0 keeps the hand-designed stages
    effort: float = 1.0  # scales all amounts of mining and training
    label: str | None = None  # a CSV's column of classes
    positive: str | None = None  # the class to detect; None means all
    seed: int = 0

    def __post_init__(self) -> None:
        """Raise `InputError` if the window's size or the effort is out of range."""
        if self.window:
            check_window(self.window)
        if not 0 < self.effort <= 100:
            raise InputError(f"the effort must be above 0 and at most 100, not {self.effort}")


@dataclass(frozen=True)
class CascadeContext:
    """The settings, data and threads of one training."""

    settings: CascadeSettings
    window: tuple[int, int]  # height and width, in pixels
    train_images: list[TrainingImage]
    val_images: list[TrainingImage]  # held out, to set thresholds and choose networks
    threads: ThreadGroup
    progress: Progress

    @property
    def crop_shape(self) -> tuple[int, int]:
        """The final convnet's input (height, width): about 32x32 pixels, shaped as the window."""
        ratio = np.sqrt(self.window[0] / self.window[1])
        height, width = np.clip(np.rint([16 * ratio, 16 / ratio]), 12, 22).astype(int).tolist()
        return 2 * height, 2 * width

    def scale_budget(self, small: int, large: int) -> int:
        """Return an amount of work: `small` for 300 training objects, rising to `large` for 20,000.

        The result is multiplied by the `effort` setting.
        """
        n_objects = sum(len(image.boxes) for image in self.train_images)
        budget = np.exp(np.interp(np.log(n_objects), np.log([300, 20_000]), np.log([small, large])))
        return max(1, round(budget * self.settings.effort))

    def map_with_rngs(
        self,
        function: Callable[[_Item, np.random.Generator], _Output],
        items: Sequence[_Item],
        rng: np.random.Generator,
    ) -> list[_Output]:
        """Call `function(item, child_rng)` in parallel, with results independent of the threads."""
        jobs = list(zip(items, rng.spawn(len(items)), strict=True))
        return self.threads.map(lambda job: function(*job), jobs)
