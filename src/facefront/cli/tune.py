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
        try:
            with show_progress() as progress:
                result = facefront.tune(**options, on_error=on_error, progress=progress)
        except KeyboardInterrupt as interruption:
            if saved_model := str(interruption):
                say(f"{saved_model} To go on, repeat the command with --resume.")
            raise
        _print_scores(result)
        if result.search.cut_short:
            say("Time ran out. To go on, repeat the command with --resume and a larger --max-time.")
        say(f"Use the model with: facefront predict {shlex.quote(str(options['out']))} DATA")
        name_report(options["out"])


def _print_scores(result: TuneResult) -> None:
    """Print the best C and gamma, with their scores and those of trees and of guessing."""
    print(f"Best of {result.evaluations} pairs: C = {result.C:.4g}, gamma = {result.gamma:.4g}")
    tested = result.test and f"on {result.test.rows:,} test rows"
    if result.test and result.test.interval:
        tested = "{} (95% interval {:.4f} to {:.4f})".format(tested, *result.test.interval)
    guess = "the most common class" if result.classes else "the mean"
    for score, meaning in (
        (result.test_score, tested),
        (result.cv_score, "cross-validated (optimistic: these folds chose the pair)"),
        (result.boosting_score, "by untuned boosted trees, on the same test rows"),
        (result.baseline_score, f"by always guessing {guess}"),
    ):
        if score is not None:
            print(f"  {result.scoring} {score:.4f} {meaning}")
    if result.boosting_wins:
        say("Boosted trees do better on this table: try scikit-learn's HistGradientBoosting.")
