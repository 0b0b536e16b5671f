"""The warnings and progress lines of `SVMSearchCV`."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from facefront.base.errors import InputError
from facefront.svm.search_cv.fold import FitResult, GridContext


def warn_about_fits(context: GridContext, results: Sequence[FitResult]) -> None:
    """Warn about fits that failed, did not converge or fell back to scikit-learn.

    Raises `InputError` if all of them failed.
    """
    total = len(results)
    if errors := Counter(f"{type(r.error).__name__}: {r.error}" for r in results if r.error):
        causes = "".join(f"\n{count} with {error}" for error, count in errors.items())
        if errors.total() == total:
            raise InputError(f"All the {total} fits failed:{causes}") from results[0].error
        warnings.warn(
            f"{errors.total()} fits failed out of {total}, and score {context.error_score}:"
            + causes,
            FitFailedWarning,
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


def format_fit(params: dict[str, Any], fold: str, result: FitResult) -> str:
    """Return the progress line that `verbose` prints for one fit: parameters, scores and time."""
    settings = ", ".join(f"{name}={value}" for name, value in sorted(params.items()))
    scores = ", ".join(f"{name}={score:.3f}" for name, score in result.scores["test"].items())
    seconds = result.fit_time + result.score_time
    return f"[CV {fold}] END {settings}; {scores}; total time={seconds:.3f}s"
