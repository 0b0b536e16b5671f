"""The options of `export`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from facefront.base.options import Option, PathLike, parse_window


@dataclass(frozen=True)
class ExportOptions:
    """The arguments of `facefront.export`, and the flags of `facefront export`."""

    model: Annotated[
        Any,
        Option(
            "A model file, a run folder, or the name of a shipped face detector such as default.",
            python_help="Or a `Classifier`, a `Detector`, a fitted estimator of facefront, an "
            "`SVC` or `SVR`, a pipeline that ends in one, or a fitted search over one.",
            positional=True,
            cli_type=Path,
        ),
    ]
    to: Annotated[
        Literal["onnx", "libsvm", "c"],
        Option("onnx for any model but a cascade; libsvm for SVMs; c for all but SVMs."),
    ]
    out: Annotated[
        PathLike,
        Option(
            "The file to write. A header or other side files go beside it.", "FILE", cli_type=Path
        ),
    ]
    _: KW_ONLY
    prefix: Annotated[
        str | None, Option("What the names in C start with; facefront by default.", "NAME")
    ] = None
    int8: Annotated[
        bool, Option("Write C with 8-bit weights. A classifier's C then uses only integers.")
    ] = False
    positive: Annotated[
        str | None,
        Option(
            "The class that an image network detects in C, unless its run recorded it.", "CLASS"
        ),
    ] = None
    size: Annotated[
        tuple[int, int] | None,
        Option(
            "The width and height of the images that a detector's ONNX graph takes.",
            "WxH",
            cli_type=str | None,
            parse=lambda text: parse_window(text)[::-1],
        ),
    ] = None
