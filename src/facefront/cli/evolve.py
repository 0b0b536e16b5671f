"""`facefront evolve`."""

import shlex
from pathlib import Path
from typing import Any

import facefront
from facefront.classify.evolve.options import EvolveOptions
from facefront.classify.evolve.results import NetworkResult, NetworkRunResult
from facefront.cli.command import command_for
from facefront.cli.messages import name_report, say, skipping_unreadable
from facefront.cli.progress import show_progress


@command_for(EvolveOptions)
def evolve(**options: Any) -> None:
    """Evolve small networks for a table or for images, from cheap to accurate."""
    with skipping_unreadable() as on_error:
        with show_progress() as progress:
            result = facefront.evolve(**options, on_error=on_error, progress=progress)
        print_front(result, result.start, "where the search started")
        print_next_steps(options["out"])


def print_front(result: NetworkRunResult, baseline: NetworkResult, baseline_name: str) -> None:
    """Print a table of each evolved network's sizes and errors, with `baseline` as the last row."""
    print(f"{'hidden':>6} {'weights':>8} {'fit':>7} {'test':>7} {'extern':>7} {'bytes':>6} inputs")
    rows = [(row, "chosen" if row.file == result.chosen.file else "") for row in result.front]
    for row, remark in [*rows, (baseline, baseline_name)]:
        errors = " ".join(f"{row.error[part]:7.2%}" for part in ("fit", "test", "extern"))
        sizes = f"{row.get('bytes', ''):6} {row.get('inputs', ''):6}"
        print(f"{row.hidden:6} {row.weights:8} {errors} {sizes}  {remark}".rstrip())
    print("Quote the error on extern, which is held out. test is not: it picked the network.")


def print_next_steps(out: Path) -> None:
    """Say on stderr how to use the chosen network of the run in `out`, and where its report is."""
    say(f"Use the chosen network with: facefront predict {shlex.quote(str(out))} DATA")
    name_report(out)
