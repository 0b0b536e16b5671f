"""The results of training a convolutional detector, and of evaluating any detector."""

from dataclasses import dataclass
from typing import Any

from facefront.base.results import Result


@dataclass(frozen=True, eq=False)
class SubsetPrecision(Result):
    """The mAP on the `objects` of one class or size. It is None if there are no such objects."""

    objects: int
    map50: float | None
    map50_95: float | None


@dataclass(frozen=True, eq=False)
class MeanAveragePrecision(Result):
    """COCO's mAP at IoU 0.5 and over IoUs from 0.5 to 0.95: overall, by class and by size."""

    map50: float | None
    map50_95: float | None
    by_class: dict[str, SubsetPrecision]
    by_size: dict[str, SubsetPrecision]  # "small", "medium" and "large"


@dataclass(frozen=True, eq=False)
class RecallPoint(Result):
    """The recall and the number of false positives at one score threshold."""

    recall: float | None
    false_detections: int
    threshold: float


@dataclass(frozen=True, eq=False)
class RecallMetrics(Result):
    """Recall and false positives at one threshold, and the AP and recall curve over all of them."""

    objects: int
    recall: float | None  # None if there are no objects
    false_detections: int
    average_precision: float | None
    curve: list[RecallPoint]


@dataclass(frozen=True, eq=False)
class GroupRecall(Result):
    """The recall on the `objects` that have one value in a column."""

    objects: int
    recall: float | None


@dataclass(frozen=True, eq=False)
class DetectorEvaluation(MeanAveragePrecision, RecallMetrics):
    """What `evaluate` returns for a detector."""

    split: str
    pictures: int  # the number of images scored
    overlap: float  # the IoU threshold
    threshold: float  # the score threshold
    by: dict[str, GroupRecall] | None = None


@dataclass(frozen=True, eq=False)
class LearningCurvePoint(Result):
    """The mean training loss and the validation mAP50 at one time. Checkpoints store it too."""

    minutes: float
    steps: int
    loss: float
    map50: float


@dataclass(frozen=True, eq=False)
class FrontDetector(Result):
    """One saved detector on the Pareto front. Its costs are for an image of median size."""

    macs: int
    milliseconds: float
    bytes: int
    map50: float  # on the validation split
    input_size: int | None
    file: str  # relative to the run folder


@dataclass(frozen=True, eq=False)
class ConvNetResult(MeanAveragePrecision):
    """What `train_detector` returns for `data`, which is also what ``summary.json`` holds."""

    data: dict[str, Any]  # a description of the data set
    split: str  # on which the mAP was measured: "test", or "val" if there is no test split
    tested: int  # the number of its images that were scored
    confidence: float  # the model's default threshold
    front: list[FrontDetector]  # cheapest first
    chosen: int  # the model's index in `front`
    curve: list[LearningCurvePoint]
    epochs: float
    generations: int
    operators: dict[str, float]  # the final probability of each mutation
    minutes: float
    verdict: str = ""
    command: str | None = None
    seed: int | None = None
    settings: dict[str, Any] | None = None
    versions: dict[str, str] | None = None
