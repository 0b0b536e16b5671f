"""The options of `train_detector` and of `facefront train-detector`."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from facefront.base.options import Option, PathLike, RunOptions, parse_window

if TYPE_CHECKING:
    from facefront.detection.detector import Detector

CONVNET_ONLY = ("minutes", "start_from", "classes", "int8", "max_cost", "input_size", "scheduler")
CASCADE_ONLY = ("backgrounds", "window", "generations", "effort", "positive")


@dataclass(frozen=True)
class TrainDetectorOptions(RunOptions):
    """What to train a detector on, and how."""

    data: Annotated[
        PathLike | None,
        Option(
            "A Pascal VOC, YOLO or COCO folder, or a CSV of boxes.",
            "[DATA]",
            "Its validation split picks the model, and its test split only reports. With no "
            "validation split, 15% of the images are held out.",
            positional=True,
            cli_type=Path | None,
        ),
    ] = None
    out: Annotated[
        PathLike | None, Option("The run folder to write.", "DIR", required=True, cli_type=Path)
    ] = None
    _: KW_ONLY
    minutes: Annotated[
        float | None,
        Option("The time for the whole run; 10 by default. It may be raised on resuming.", "M"),
    ] = None
    start_from: Annotated[
        "PathLike | Detector | None",
        Option(
            'A convolutional detector to fine-tune, also to other classes, or "nothing". By '
            "default the largest face detector, unless the objects are too small for its strides.",
            "MODEL",
            flag="--from",
            cli_type=Path | None,
        ),
    ] = None
    classes: Annotated[
        str | Sequence[str] | None,
        Option("The classes to learn; all by default.", "A,B", cli_type=list[str] | None),
    ] = None
    max_cost: Annotated[
        float | None,
        Option(
            "The maximum multiply-adds per image, such as 5e7; by default 1 MB decides.", "MACS"
        ),
    ] = None
    input_size: Annotated[
        int | None,
        Option("The longer side of the network's input; by default to suit the boxes.", "PIXELS"),
    ] = None
    int8: Annotated[
        bool, Option("Detect in int8: faster, and a little less exact. It may change on resuming.")
    ] = False
    on_data: Annotated[
        Callable[[str], None] | None,
        Option("Is called with a description of the data, before training.", python_only=True),
    ] = None
    positives: Annotated[
        PathLike | Sequence[PathLike] | None,
        Option(
            "Train a cascade instead, from boxes, landmarks or folders of crops. May be several.",
            "DATA",
            cli_type=list[Path] | None,
        ),
    ] = None
    backgrounds: Annotated[
        PathLike | None,
        Option("Cascade: images without the object. Crops need them.", "DIR", cli_type=Path | None),
    ] = None
    window: Annotated[
        tuple[int, int] | None,
        Option(
            "Cascade: the smallest object; by default 400 pixels in the boxes' median shape.",
            "WxH",
            "Given as (height, width).",
            cli_type=str | None,
            parse=parse_window,
        ),
    ] = None
    generations: Annotated[
        int | None,
        Option(
            "Cascade: per stage; 40 by default, and 0 keeps the hand-designed ones.", "N", min=0
        ),
    ] = None
    effort: Annotated[
        float | None,
        Option("Cascade: scales mining and training; 1 by default, 0.1 for a quick try.", "FACTOR"),
    ] = None
    positive: Annotated[
        str | None, Option("Cascade: of several classes, the one to detect.", "CLASS")
    ] = None
    mirror: Annotated[
        bool, Option("Train with no mirroring if a mirrored object, such as an arrow, differs.")
    ] = True
    label: Annotated[str | None, Option("A CSV's column of classes.", "COLUMN")] = None
