"""`cv_results_` in `GridSearchCV`'s layout, and what the user should hear of the fits."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.svm.search_cv.fold import Result, Task


def tabulate(
    task: Task, params: list[dict[str, Any]], results: Sequence[Sequence[Result]]
) -> dict[str, Any]:
    """`results` has a row for each of `params`, and a column for each fold."""
    table: dict[str, Any] = {}
    for name in ("fit_time", "score_time"):
        table |= _summary(name, np.array([[getattr(r, name) for r in row] for row in results]))
    for name in dict.fromkeys(name for candidate in params for name in candidate):
        table[f"param_{name}"] = _column(params, name)
    table["params"] = params
    for name in task.scorings:
        for part in ("test", "train")[: 1 + task.train_scores]:
            scores = np.array([[r.scores[part][name] for r in row] for row in results], np.float64)
            table |= {f"split{k}_{part}_{name}": column for k, column in enumerate(scores.T)}
            table |= _summary(f"{part}_{name}", scores)
            if part == "test":
                means = table[f"mean_test_{name}"]
                ranks = rankdata(np.where(np.isnan(means), np.inf, -means), "min")
                table[f"rank_test_{name}"] = ranks.astype(np.int32)
                if not np.isfinite(means).all():
                    warnings.warn(f"some of the test scores are non-finite: {means}", stacklevel=4)
    return table


def warn_of(task: Task, results: Sequence[Result]) -> None:
    """Of fits that failed, stopped early or were slow. Raises `InputError` if all failed."""
    total = len(results)
    if errors := Counter(f"{type(r.error).__name__}: {r.error}" for r in results if r.error):
        causes = "".join(f"\n{count} with {error}" for error, count in errors.items())
        if errors.total() == total:
            raise InputError(f"All the {total} fits failed:{causes}") from results[0].error
        warnings.warn(
            f"{errors.total()} fits failed out of {total}, and score {task.error_score}:{causes}",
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
    if reasons := Counter(result.handed_over for result in results if result.handed_over):
        warnings.warn(
            f"{reasons.total()} of {total} fits were handed to scikit-learn, and are no faster, "
            f"because of {'; '.join(reasons)}",
            stacklevel=4,
        )


def describe(params: dict[str, Any], fold: str, result: Result) -> str:
    """A line for one fit."""
    settings = ", ".join(f"{name}={value}" for name, value in sorted(params.items()))
    scores = ", ".join(f"{name}={score:.3f}" for name, score in result.scores["test"].items())
    seconds = result.fit_time + result.score_time
    return f"[CV {fold}] END {settings}; {scores}; total time={seconds:.3f}s"


def _summary(name: str, values: Float64Array) -> dict[str, Float64Array]:
    return {f"mean_{name}": values.mean(axis=1), f"std_{name}": values.std(axis=1)}


def _column(params: list[dict[str, Any]], name: str) -> Any:
    """A parameter's values, masked where a candidate lacks it."""
    values = {row: candidate[name] for row, candidate in enumerate(params) if name in candidate}
    numbers = all(
        isinstance(value, int | float | np.number | np.bool_) for value in values.values()
    )
    kind = np.array([*values.values()]).dtype if numbers else object
    column = np.ma.MaskedArray(np.zeros(len(params), kind), mask=True)
    for row, value in values.items():
        column[row] = value
    return column
