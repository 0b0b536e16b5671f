"""What training a cascade returns, which is also what its summary.json holds."""

from dataclasses import dataclass
from typing import Any

from facefront.base.results import Result


@dataclass(frozen=True, eq=False)
class StageResult(Result):
    """The size of one stage, and what it lets through."""

    hidden: int  # hidden units
    weights: int
    cost: int  # multiplications for one window
    pass_rate: float  # of the background windows that reach the stage
    recall: float  # of the held-out objects, after this stage and all before it


@dataclass(frozen=True, eq=False)
class CascadeValidation(Result):
    """What the default threshold gives on the held-out images, which no network was trained on."""

    objects: int
    recall: float
    pictures: int  # images in which false detections count: all but close-ups, if there are others
    megapixels: float  # of those images
    false_detections: int


@dataclass(frozen=True, eq=False)
class CascadeResult(Result):
    """The summary of a cascade's training. The run folder adds the fields that default to None."""

    window: dict[str, int]  # "width" and "height", in pixels
    stages: list[StageResult]
    threshold: float  # the score that a detection needs by default
    recall: float  # on the held-out images, at that threshold
    false_detections_per_picture: float
    held_out: CascadeValidation
    objects: int  # in the training and held-out images together
    seconds: float
    command: str | None = None
    seed: int | None = None
    settings: dict[str, Any] | None = None
    versions: dict[str, str] | None = None
