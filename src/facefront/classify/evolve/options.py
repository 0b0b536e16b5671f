"""The options of `evolve` and `study`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from facefront.base.options import Option, PathLike, RunOptions, parse_window
from facefront.data.options import ColumnOptions
from facefront.network.options import Cost, Selection

_POPULATION = Option("Children in each generation; 25 by default.", "N", min=1)
_AUGMENT = Option("Add this many jittered copies of each training image; try 3.", "COPIES", min=0)


@dataclass(frozen=True)
class NetworkRunOptions(ColumnOptions, RunOptions):
    """The options that `evolve` and `study` share."""

    data: Annotated[
        PathLike | Any,
        Option(
            "A folder of class folders, a CSV that lists images, a table (CSV, xlsx, Parquet, "
            "ARFF), a LIBSVM file or an .npz.",
            python_help="A data frame works too.",
            positional=True,
            cli_type=Path,
        ),
    ]
    out: Annotated[PathLike, Option("The run folder to write.", "DIR", cli_type=Path)]
    _: KW_ONLY
    dense_start: Annotated[
        int | None, Option("Start from this many fully connected hidden units.", "UNITS", min=0)
    ] = None
    mirror: Annotated[bool, Option("With no mirror, `augment` never flips its copies.")] = True
    window: Annotated[
        tuple[int, int] | None,
        Option(
            "Resize images to this size in pixels. By default it is the first image's or the "
            "boxes' median, shrunk to about 400 pixels if it has more than 1,024.",
            "WxH",
            python_help="Give it as (height, width).",
            cli_type=str | None,
            parse=parse_window,
        ),
    ] = None
    positive: Annotated[
        object,
        Option("Of two classes, the one that detect looks for.", "CLASS", cli_type=str | None),
    ] = None


@dataclass(frozen=True, kw_only=True)
class EvolveOptions(NetworkRunOptions):
    """The options of `evolve`. None means the default, or on resuming the stored run's value."""

    cost: Annotated[
        Cost | None, Option("What to minimize beside the error; connections by default.")
    ] = None
    max_cost: Annotated[
        float | None,
        Option(
            "Choose the best network within this `cost`. With `resume`, choose again from a "
            "finished run; `cost` then only says what this counts.",
            "N",
            min=0,
        ),
    ] = None
    max_error: Annotated[
        float | None,
        Option("Choose the cheapest network within this error on test.", "FRACTION", min=0, max=1),
    ] = None
    paper: Annotated[bool, Option("Use the paper's method and settings, for two classes.")] = False
    selection: Annotated[
        Selection | None, Option("Spread along the front, or minimize the paper's weighted sum.")
    ] = None
    generations: Annotated[
        int | None, Option("40, or the paper's 200. May be raised on resuming.", "N", min=0)
    ] = None
    population: Annotated[int | None, _POPULATION] = None
    iterations: Annotated[
        int | None, Option("A child's training steps: 30, or the paper's 100.", "N", min=0)
    ] = None
    weight_decay: Annotated[
        float | None, Option("The weight penalty; cross-validated by default.", "FACTOR", min=0)
    ] = None
    augment: Annotated[int | None, _AUGMENT] = None
    seed: Annotated[
        int | None, Option("Decides every random choice; 0 by default.", "N", min=0, max=2**32 - 1)
    ] = None  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class StudyOptions(NetworkRunOptions):
    """The options of `study`. The defaults are the paper's."""

    trials: Annotated[
        int, Option("Runs of each method. May be raised on resuming.", "N", min=1)
    ] = 10
    generations: Annotated[int, Option("Generations in each trial.", "N", min=0)] = 200
    population: Annotated[int, _POPULATION] = 25
    iterations: Annotated[int, Option("The most iRprop+ steps for a child.", "N", min=0)] = 100
    reference_trainings: Annotated[
        int, Option("The reference is the best of this many trainings.", "N", min=1)
    ] = 100
    reference_iterations: Annotated[
        int, Option("Steps in each training of the reference.", "N", min=1)
    ] = 2000
    weight_decay: Annotated[float, Option("The weight penalty; try 0.005.", "FACTOR", min=0)] = 0.0
    augment: Annotated[int, _AUGMENT] = 0
