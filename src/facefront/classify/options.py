"""The options of `tune`, `predict` and `evaluate`, for both Python and the command line."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from facefront.base.errors import InputError
from facefront.base.options import CommonOptions, Option, PathLike, RunOptions, parse_window
from facefront.data.options import ColumnOptions

if TYPE_CHECKING:
    from facefront.classify.classifier import Classifier
    from facefront.detection.detector import Detector

_DATA = Option(
    "A folder of class folders, a CSV that lists images, a table (CSV, xlsx, Parquet, ARFF), a "
    "LIBSVM file or an .npz.",
    python_help="Or a DataFrame, a dict of columns or a list of dicts.",
    positional=True,
    cli_type=Path,
)
_MODEL = Option("A model, its file or its run folder.", positional=True, cli_type=Path)
_HEADER = Option("With no header, the first row is data, in the column order of training.")
_SHEET = Option("A workbook's sheet; by default training's, or the first visible table.", "NAME")
_OUT = Option("The run folder to write.", "DIR", cli_type=Path)
_TEST = Option("Score the final model on this. It chooses nothing.", "DATA", cli_type=Path | None)
_POSITIVE = Option(
    "Of two classes, the one that f1 and curves score.", "CLASS", cli_type=str | None
)
_WINDOW = Option(
    "The size to which images are framed; 80x80 by default.",
    "WxH",
    python_help="Give it as (height, width).",
    cli_type=str | None,
    parse=parse_window,
)

_Range = tuple[float, float] | None


@dataclass(frozen=True)
class TuneOptions(ColumnOptions, RunOptions):
    """The arguments of `tune`."""

    data: Annotated[Any, _DATA]
    out: Annotated[PathLike, _OUT]
    _: KW_ONLY
    task: Annotated[
        Literal["classify", "regress"] | None,
        Option("By default labels are classes, unless they are numbers of many values."),
    ] = None
    test: Annotated[Any, _TEST] = None
    holdout: Annotated[
        float | None, Option("Or test on this share of `data`, such as 0.2.", "FRACTION")
    ] = None
    positive: Annotated[object, _POSITIVE] = None
    standardize: Annotated[bool, Option("Without scaling, columns keep their units.")] = True

    align: Annotated[bool, Option("Frame each image by its landmarks, or the detector's.")] = False
    crop_faces: Annotated[bool, Option("Frame each image by the box of its main face.")] = False
    detector: Annotated[
        "Detector | PathLike | None",
        Option(
            "To frame with: default, fast, accurate, cascade or a file.", "MODEL", cli_type=Path
        ),
    ] = None
    augment: Annotated[
        int, Option("Shifted or mirrored copies of each image.", "COPIES", min=0, max=100)
    ] = 0
    window: Annotated[tuple[int, int] | None, _WINDOW] = None

    method: Annotated[
        Literal["nested", "de", "grid"],
        Option("A race of C under each gamma, joint differential evolution or a grid."),
    ] = "nested"
    folds: Annotated[int, Option("Folds of cross-validation.", "K", min=2)] = 10
    scoring: Annotated[
        str | None, Option("The scikit-learn scorer; accuracy or r2 by default.", "NAME")
    ] = None
    class_weight: Annotated[Literal["balanced"] | None, Option("Upweight rare classes.")] = None
    C_range: Annotated[_Range, Option("Where to search for C.", "LOW HIGH")] = None
    gamma_range: Annotated[_Range, Option("Where to search for gamma.", "LOW HIGH")] = None
    learn_metric: Annotated[bool, Option("Learn which features matter, and weight them.")] = False
    model_size: Annotated[float, Option("Keep this share of support vectors.", "FRACTION")] = 1.0
    max_evaluations: Annotated[
        int | None, Option("Stop after this many (C, gamma) pairs.", "N", min=1)
    ] = None
    max_time: Annotated[float | None, Option("A limit for the search and refit.", "SECONDS")] = None
    target_score: Annotated[float | None, Option("Stop once a pair scores this.", "SCORE")] = None
    memory_gb: Annotated[
        float | None, Option("The search's memory; by default 90% of what is free.", "GB")
    ] = None

    def __post_init__(self) -> None:
        """Raise `InputError` for options that conflict, whatever the data."""
        if self.test is not None and self.holdout is not None:
            raise InputError("give either `test` or `holdout`, not both")
        if self.align and self.crop_faces:
            raise InputError("give either `align` or `crop_faces`, not both")
        if self.detector is not None and not (self.align or self.crop_faces):
            raise InputError("`detector` frames images for `align` or `crop_faces`: give one")
        if self.task not in (None, "classify", "regress"):
            raise InputError(f"`task` is classify or regress, not {self.task!r}")
        if self.folds < 2 or self.augment < 0:
            raise InputError("`folds` must be at least 2, and `augment` at least 0")


@dataclass(frozen=True)
class PredictOptions(CommonOptions):
    """The arguments of `predict`."""

    model: Annotated["Classifier | PathLike", _MODEL]
    data: Annotated[Any, _DATA]
    _: KW_ONLY
    probabilities: Annotated[bool, Option("Add a column for each class's probability.")] = False
    out: Annotated[
        PathLike | None,
        Option("Write a CSV that is safe to open in a spreadsheet.", "FILE", cli_type=Path | None),
    ] = None
    id: Annotated[
        str | None, Option("A column to repeat in the result; by default training's.", "COLUMN")
    ] = None
    header: Annotated[bool, _HEADER] = True
    sheet: Annotated[str | None, _SHEET] = None


@dataclass(frozen=True)
class EvaluateOptions(CommonOptions):
    """The arguments of `evaluate`. Those from `overlap` on are for detectors."""

    model: Annotated["Classifier | Detector | PathLike", _MODEL]
    data: Annotated[Any, _DATA]
    _: KW_ONLY
    by: Annotated[str | None, Option("Also score each subgroup in this column.", "COLUMN")] = None
    split: Annotated[str | None, Option("Score train, val, test, extern or all.", "PART")] = None
    label: Annotated[str | None, Option("The label column; by default training's.", "COLUMN")] = (
        None
    )
    header: Annotated[bool, _HEADER] = True
    sheet: Annotated[str | None, _SHEET] = None
    drop_unlabelled: Annotated[bool, Option("Skip rows whose label is blank, ? or NA.")] = False
    overlap: Annotated[
        float | None, Option("The IoU that makes a detection true; 0.5 by default.", "SHARE")
    ] = None
    threshold: Annotated[float | None, Option("A detection's minimum score.", "T")] = None
    confidence: Annotated[float | None, Option("Or its minimum probability, 0 to 1.", "P")] = None
    min_size: Annotated[float | None, Option("A box's minimum width.", "PIXELS")] = None
    max_size: Annotated[float | None, Option("A box's maximum width.", "PIXELS")] = None
    positive: Annotated[
        str | None,
        Option("The class that a one-class detector, or an evolved network, should find.", "CLASS"),
    ] = None
