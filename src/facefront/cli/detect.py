"""`facefront detect`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import facefront
from facefront.cli.command import command_for
from facefront.cli.messages import skipping_unreadable
from facefront.video.options import DetectOptions, OutputFormat


@command_for(DetectOptions)
def detect(
    format: Annotated[OutputFormat, Option(help="Rows, or labels for a labeling tool.")] = "csv",
    out: Annotated[
        Path | None, Option(metavar="PATH", help="Write to this file; for yolo, to this folder.")
    ] = None,
    **options: Any,
) -> None:
    """Find faces or other objects in images and video, and print a row for each.

    The input - is a stream on stdin, and 0 is the first camera.
    """
    with skipping_unreadable() as on_error:
        facefront.detect(**options, on_error=on_error).write(format, out)
