"""`facefront evaluate`."""

import json
from typing import Any

import facefront
from facefront.classify.options import EvaluateOptions
from facefront.cli.command import command_for
from facefront.cli.messages import skipping_unreadable


@command_for(EvaluateOptions)
def evaluate(**options: Any) -> None:
    """Score a classifier on labeled DATA, or a detector on true boxes, and print JSON.

    MODEL may also name a face detector that ships, such as default.
    """
    with skipping_unreadable() as on_error:
        metrics = facefront.evaluate(**options, on_error=on_error)
        print(json.dumps(metrics, indent=2, ensure_ascii=False))
