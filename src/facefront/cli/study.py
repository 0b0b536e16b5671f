"""`facefront study`."""

from typing import Any

import facefront
from facefront.classify.evolve.options import StudyOptions
from facefront.cli.command import command_for
from facefront.cli.evolve import print_front, print_next_steps
from facefront.cli.messages import skipping_unreadable
from facefront.cli.progress import show_progress


@command_for(StudyOptions)
def study(**options: Any) -> None:
    """Rerun the face-detection paper's experiment on DATA."""
    with skipping_unreadable() as on_error:
        with show_progress() as progress:
            result = facefront.study(**options, on_error=on_error, progress=progress)
        print_front(result, result.reference, "reference")
        print("\nHypervolume on test: median (median absolute deviation)")
        for method, spread in result.indicators["test"]["hypervolume"].items():
            pair = result.indicators["test"]["pairs"].get(f"nsga2_vs_{method}")
            against = f", p = {pair['p_value']:.2g} against nsga2" if pair else ""
            print(f"{method:>8} {spread['median']:.3f} ({spread['mad']:.3f}){against}")
        print_next_steps(options["out"])
