"""`facefront crop`."""

from typing import Any

import facefront
from facefront.anonymization.options import CropOptions
from facefront.cli.command import command_for
from facefront.cli.messages import say, skipping_unreadable
from facefront.cli.progress import show_progress


@command_for(CropOptions)
def crop(**options: Any) -> None:
    """Write each face of images and video as an image of its own, with a CSV for tune."""
    with skipping_unreadable() as on_error:
        with show_progress() as progress:
            result = facefront.crop(**options, on_error=on_error, progress=progress)
        say(f"Crops: {len(result.files):,}, listed in {result.table}")
