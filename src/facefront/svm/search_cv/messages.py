"""The warnings and progress lines of a search."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from facefront.base.errors import InputError
from facefront.svm.search_cv.results import FitResult


def warn_about_fits(results: Sequence[FitResult], error_score: Any) -> None:
    """Warn about fits or scores that failed, did not converge or fell back to scikit-learn.

    Raises `InputError` if all the fits failed.
    """
    total = len(results)
    if errors := [result.error for result in results if result.error]:
        if len(errors) == total:
            raise InputError(f"All the {total} fits failed:{_list_causes(errors)}") from errors[0]
        warnings.warn(
            f"{len(errors)} fits failed out of {total}, and score {error_score}:"
            + _list_causes(errors),
            FitFailedWarning,
            stacklevel=4,
        )
    if errors := [error for result in results for error in result.scoring_errors]:
        warnings.warn(
            f"Scoring failed {len(errors)} times, and those scores are {error_score}:"
            + _list_causes(errors),
            stacklevel=4,
        )
    if stopped := sum(not result.converged for result in results):
        warnings.warn(
            f"{stopped} of {total} fits reached the solver's iteration limit, so their scores are "
            "approximate: scale the features, or lower C",
            ConvergenceWarning,
            stacklevel=4,
        )
    if reasons := Counter(result.fallback_reason for result in results if result.fallback_reason):
        warnings.warn(
            f"{reasons.total()} of {total} fits were handed to scikit-learn, and are no faster, "
            f"because of {'; '.join(reasons)}",
            stacklevel=4,
        )


def _list_causes(errors: Iterable[Exception]) -> str:
    """Return a line for each distinct error, with how often it occurred."""
    counts = Counter(f"{type(error).__name__}: {error}" for error in errors)
    return "".join(f"\n{count} with {error}" for error, count in counts.items())


def format_fit(params: dict[str, Any], fold: str, result: FitResult) -> str:
    """Return the progress line that `verbose` prints for one fit: parameters, scores and time."""
    settings = ", ".join(f"{name}={value}" for name, value in sorted(params.items()))
    scores = ", ".join(
        f"{name}={score:.3f}" if isinstance(score, float) else f"{name}={score}"
        for name, score in result.scores.get("test", {}).items()
    )
    seconds = result.fit_time + result.score_time
    return f"[CV {fold}] END {settings}; {scores or 'failed'}; total time={seconds:.3f}s"
