"""The options of `anonymize` and `crop`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeAlias, get_args

from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.base.options import Option, PathLike
from facefront.video.options import Inputs, ScanOptions, check_full_scan_every

Style: TypeAlias = Literal["blur", "pixelate", "solid"]
Shape: TypeAlias = Literal["ellipse", "box"]

PADDING = 0.15  # of a box's size
ENCLOSING_PADDING = 0.22  # from which the ellipse in a padded box contains the box's corners

_MAX_CROP_SIZE = 4096  # pixels


def check_mask_style(style: Style, shape: Shape, padding: float) -> None:
    """Raise `InputError` if `style` or `shape` is unknown, or `padding` is out of range."""
    if style not in get_args(Style):
        raise InputError(f"`style` is one of {format_names(get_args(Style))}, not {style!r}")
    if shape not in get_args(Shape):
        raise InputError(f"`shape` is one of {format_names(get_args(Shape))}, not {shape!r}")
    if not 0 <= padding <= 2:
        raise InputError(f"`padding` is a share of a box, from 0 to 2, not {padding}")


@dataclass(frozen=True)
class AnonymizeOptions(ScanOptions):
    """The options of `anonymize`."""

    inputs: Inputs
    out: Annotated[PathLike, Option("The folder for the copies to publish.", "DIR", cli_type=Path)]
    _: KW_ONLY
    style: Annotated[
        Style, Option("blur and pixelate leave six cells across a face; solid leaves black.")
    ] = "blur"
    shape: Annotated[
        Shape, Option("An ellipse has a soft outer edge. A box suits license plates and the like.")
    ] = "ellipse"
    confidence: Annotated[
        float | None,
        Option(
            "Hide what is at least this likely, and list what is half as likely as doubtful. By "
            "default it rises with a box's size, and is lower in a crowd.",
            "P",
        ),
    ] = None
    padding: Annotated[
        float, Option("The share of a box's size to add on each side; more above, for hair.", "F")
    ] = PADDING
    rotations: Annotated[bool, Option("By default rotated faces are looked for too.")] = True
    full_scan_every: Annotated[
        int | None,
        Option(
            "Scan one frame in so many whole, and of the others only what has changed or lies "
            "around a face. By default all are scanned whole; with 1, thoroughly too.",
            "FRAMES",
            min=1,
        ),
    ] = None
    boxes: Annotated[
        PathLike | None,
        Option("Hide these boxes, such as a corrected boxes.csv.", "CSV", cli_type=Path | None),
    ] = None
    keep_metadata: Annotated[bool, Option("Keep tags, GPS too. Previews never stay.")] = False
    keep_subtitles: Annotated[
        bool, Option("Keep a video's subtitle tracks, which may hold names or positions.")
    ] = False
    review: Annotated[
        PathLike | None,
        Option(
            "The folder for the page to check, the CSV of boxes and the manifest; by default "
            "OUT-review.",
            "DIR",
            cli_type=Path | None,
        ),
    ] = None

    def __post_init__(self) -> None:
        """Raise `InputError` for a value that is out of range."""
        check_mask_style(self.style, self.shape, self.padding)
        check_full_scan_every(self.full_scan_every)
        if self.confidence is not None and not 0 < self.confidence < 1:
            raise InputError(f"`confidence` must lie between 0 and 1, not {self.confidence}")


@dataclass(frozen=True)
class CropOptions(ScanOptions):
    """The options of `crop`."""

    inputs: Inputs
    out: Annotated[
        PathLike, Option("The folder for the crops and their CSV.", "DIR", cli_type=Path)
    ]
    _: KW_ONLY
    size: Annotated[int, Option("A crop's width and height in pixels.", "N")] = 224
    margin: Annotated[float, Option("The share of a box's size to add on each side.", "F")] = 0.2
    align: Annotated[bool, Option("Rotate and scale each face by its five landmarks.")] = False

    def __post_init__(self) -> None:
        """Raise `InputError` for a value that is out of range."""
        if not 1 <= self.size <= _MAX_CROP_SIZE:
            raise InputError(f"`size` is from 1 to {_MAX_CROP_SIZE:,} pixels, not {self.size}")
        if not 0 <= self.margin <= 2:
            raise InputError(f"`margin` is a share of a box, from 0 to 2, not {self.margin}")
