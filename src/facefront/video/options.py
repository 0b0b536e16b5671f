"""The options of `detect`, and those that it shares with `anonymize` and `crop`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from facefront.base.errors import InputError
from facefront.base.options import CommonOptions, Option, PathLike

if TYPE_CHECKING:
    from facefront.classify.classifier import Classifier
    from facefront.detection.detector import Detector

OutputFormat: TypeAlias = Literal["csv", "jsonl", "coco", "yolo"]
Inputs: TypeAlias = Annotated[
    PathLike | Iterable[PathLike],
    Option(
        "Images, videos, and folders of them.", "INPUT...", positional=True, cli_type=list[Path]
    ),
]


def _single_model(names: list[str]) -> str:
    """Return the value of --model, and raise `ValueError` if the flag was repeated."""
    if len(names) > 1:
        raise ValueError("one detector runs at a time: give it once.")
    return names[0]


def check_full_scan_every(frames: int | None) -> None:
    """Raise `InputError` unless `full_scan_every` is None or at least 1."""
    if frames is not None and frames < 1:
        raise InputError(f"`full_scan_every` must be 1 or more, not {frames}")


@dataclass(frozen=True, kw_only=True)
class ScanOptions(CommonOptions):
    """The options of every command that runs a detector over files."""

    model: Annotated[
        "Detector | PathLike",
        Option(
            "The detector: default, fast, accurate, cascade, or your own file or run folder.",
            "NAME|FILE",
            "A `Detector` works too.",
            cli_type=list[str] | None,  # so that a second one is noticed
            parse=_single_model,
        ),
    ] = "default"
    confidence: Annotated[
        float | None, Option("The minimum confidence, from 0 to 1; by default the model's.", "P")
    ] = None
    min_size: Annotated[
        float | None, Option("The minimum width of a box. Images are enlarged to suit.", "PIXELS")
    ] = None
    rotations: Annotated[bool, Option("Also find sideways and upside-down objects.")] = False


@dataclass(frozen=True)
class DetectOptions(ScanOptions):
    """The options of `detect`."""

    inputs: Inputs
    _: KW_ONLY
    threshold: Annotated[float | None, Option("The minimum score, ln(1 + odds).", "T")] = None
    max_size: Annotated[float | None, Option("The maximum width of a box.", "PIXELS")] = None
    landmarks: Annotated[bool, Option("Add the model's landmarks to rows and drawings.")] = False
    classify: Annotated[
        "Classifier | PathLike | None",
        Option("Label each face or track with this model from tune.", "FILE", cli_type=Path | None),
    ] = None
    draw: Annotated[
        PathLike | None,
        Option("Write the images and videos here, with boxes.", "DIR", cli_type=Path | None),
    ] = None
    full_scan_every: Annotated[
        int | None,
        Option(
            "Scan one frame in so many whole, and of the others only what has changed or lies "
            "around an object. By default 1 for a convnet and 15 for a cascade.",
            "FRAMES",
            min=1,
        ),
    ] = None
    positive: Annotated[
        str | None, Option("The class to find, if `model` is a network from evolve.", "CLASS")
    ] = None
