"""`facefront tune`."""

import shlex
from typing import Any

import facefront
from facefront.classify.options import TuneOptions
from facefront.classify.results import TuneResult
from facefront.cli.command import command_for
from facefront.cli.messages import name_report, say, skipping_unreadable
from facefront.cli.progress import show_progress


@command_for(TuneOptions)
def tune(**options: Any) -> None:
    """Find the best RBF SVM for a table, or for images.

    A table's text is encoded, its blanks filled and its numbers standardized. Images become
    Gabor features of an 80x80 window.
    """
    with skipping_unreadable() as on_error:
        with show_progress() as progress:
            result = facefront.tune(**options, on_error=on_error, progress=progress)
        _print_scores(result)
        say(f"Use the model with: facefront predict {shlex.quote(str(options['out']))} DATA")
        name_report(options["out"])


def _print_scores(result: TuneResult) -> None:
    """Print the best C and gamma, with their test, cross-validated and baseline scores."""
    print(f"Best of {result.evaluations} pairs: C = {result.C:.4g}, gamma = {result.gamma:.4g}")
    tested = result.test and f"on {result.test.rows:,} test rows"
    if result.test and result.test.interval:
        tested = "{} (95% interval {:.4f} to {:.4f})".format(tested, *result.test.interval)
    guess = "the most common class" if result.classes else "the mean"
    for score, meaning in (
        (result.test_score, tested),
        (result.cv_score, "cross-validated (optimistic: it is the best of many)"),
        (result.baseline_score, f"by always guessing {guess}"),
    ):
        if score is not None:
            print(f"  {result.scoring} {score:.4f} {meaning}")
