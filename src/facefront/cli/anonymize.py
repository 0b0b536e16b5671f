"""`facefront anonymize`."""

import shlex
from typing import Any

import facefront
from facefront.anonymization.options import AnonymizeOptions
from facefront.cli.command import command_for
from facefront.cli.messages import say, skipping_unreadable
from facefront.cli.progress import show_progress


@command_for(AnonymizeOptions)
def anonymize(**options: Any) -> None:
    """Copy images and video with their faces hidden, and write a page to check the work."""
    with skipping_unreadable() as on_error:
        with show_progress() as progress:
            result = facefront.anonymize(**options, on_error=on_error, progress=progress)
        earlier = f" ({result.skipped:,} done earlier)" if result.skipped else ""
        say(
            f"Files in {options['out']}: {len(result.files):,}{earlier}. "
            f"Hidden: {result.hidden:,}. Doubtful, and left visible: {result.doubtful:,}."
        )
        command = shlex.join(["facefront", "review", str(options["out"])])
        say(f"Check and correct the work with `{command}`. A summary is in {result.page}.")
