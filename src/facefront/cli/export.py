"""`facefront export`."""

from typing import Any

import facefront
from facefront.cli.command import command_for
from facefront.cli.messages import say
from facefront.exporters.options import ExportOptions


@command_for(ExportOptions)
def export(**options: Any) -> None:
    """Write a model in a format that runs without facefront."""
    usage = facefront.export(**options)
    for line in (f"Wrote {options['out']}.", *usage.splitlines()):
        say(line)
