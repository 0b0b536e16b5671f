"""`facefront train-detector`."""

import shlex
from typing import Any

import facefront
from facefront.cli.command import command_for
from facefront.cli.messages import name_report, say, skipping_unreadable
from facefront.detection.options import TrainDetectorOptions
from facefront.detection.results import ConvNetResult


@command_for(TrainDetectorOptions)
def train_detector(**options: Any) -> None:
    """Train a detector for any objects, from images with labeled boxes."""
    from facefront.cli.progress import show_progress

    with skipping_unreadable() as on_error:
        with show_progress() as progress:
            result = facefront.train_detector(
                **options, on_data=_say_lines, on_error=on_error, progress=progress
            )
        (_print_cascade if options["data"] is None else _print_front)(result)
        say(f"Use it with: facefront detect IMAGE --model {shlex.quote(str(options['out']))}")
        name_report(options["out"])


def _say_lines(text: str) -> None:
    """Print each line of `text` as a message on stderr."""
    for line in text.splitlines():
        say(line)


def _print_front(result: ConvNetResult) -> None:
    """Print a table of the trained detectors, with a star by the chosen one, and the verdict."""
    print(f"  {'multiply-adds':>13} {'ms':>7} {'kB':>5} {'mAP50 (validation)':>19}  file")
    for index, row in enumerate(result.front):
        star = "*" if index == result.chosen else " "
        costs = f"{row.macs:>13,} {row.milliseconds:>7.1f} {row.bytes / 1e3:>5.0f}"
        print(f"{star} {costs} {row.map50:>19.3f}  {row.file}")
    print(result.verdict)


def _print_cascade(result: dict[str, Any]) -> None:
    """Print a trained cascade's recall and false positives on its held-out images."""
    recall = f"{result['recall']:.1%} of {result['held_out']['objects']:,} held-out objects"
    errors = f"{result['false_detections_per_picture']:.2f} false detections per image"
    print(f"Finds {recall}, with {errors}.")
