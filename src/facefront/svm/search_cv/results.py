"""The result of each fit, and the `cv_results_` table that is made of them."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import rankdata

from facefront.base.errors import InputError


@dataclass
class FitResult:
    """The result of one candidate on one fold. A score that failed is left out."""

    scores: dict[str, dict[str, Any]] = field(
        default_factory=dict
    )  # by "test" or "train", and name
    fit_time: float = 0.0  # seconds
    score_time: float = 0.0  # seconds
    converged: bool = True
    fallback_reason: str | None = None  # why scikit-learn fitted it, if the user should be told
    error: Exception | None = None  # of the fit
    scoring_errors: list[Exception] = field(default_factory=list)


def unpack_dict_scores(fits: Sequence[FitResult]) -> list[str]:
    """Turn the dicts that a scoring function returned into scores, and return their names."""
    names: dict[str, Any] = {}
    for fit in fits:
        for part, scores in fit.scores.items():
            if isinstance(several := scores.get("score"), dict):
                fit.scores[part] = several
                names |= several
    return list(names)


def tabulate_results(
    grid: list[dict[str, Any]],
    results: Sequence[Sequence[FitResult]],
    names: Sequence[str],
    parts: Sequence[str],
    error_score: Any,
) -> dict[str, Any]:
    """Return `cv_results_` as `GridSearchCV` builds it, from results[candidate][split].

    `names` are those of the scores, and `parts` is "test", perhaps followed by "train".
    """
    table: dict[str, Any] = {}
    for key in ("fit_time", "score_time"):
        seconds = np.array([[getattr(fit, key) for fit in fits] for fits in results])
        table |= {f"mean_{key}": seconds.mean(axis=1), f"std_{key}": seconds.std(axis=1)}
    for name in dict.fromkeys(name for params in grid for name in params):
        table[f"param_{name}"] = _parameter_column(grid, name)
    table["params"] = grid
    for name in names:
        for part in parts:
            key = f"{part}_{name}"
            rows = [[fit.scores.get(part, {}).get(name, error_score) for fit in r] for r in results]
            scores = np.array([[_as_number(score) for score in row] for row in rows])
            means = scores.mean(axis=1)
            table |= {f"split{split}_{key}": column for split, column in enumerate(scores.T)}
            table |= {f"mean_{key}": means, f"std_{key}": scores.std(axis=1)}
            if not np.isfinite(means).all():
                message = f"One or more of the {part} scores are non-finite: {means}"
                warnings.warn(message, stacklevel=4)
            if part == "test":
                worst_last = np.where(np.isnan(means), np.inf, -means)
                table[f"rank_{key}"] = rankdata(worst_last, method="min").astype(np.int32)
    return table


def _as_number(score: Any) -> float:
    """Return a scorer's result as a float. Raises `InputError` if it is not one number."""
    if isinstance(score, Real) or getattr(score, "size", None) == 1:
        return float(np.asarray(score).item())
    raise InputError(f"scoring must return a number, not {score!r:.80}")


def _parameter_column(grid: list[dict[str, Any]], name: str) -> Any:
    """Return one parameter's values, masked for the candidates that lack it."""
    values = {index: params[name] for index, params in enumerate(grid) if name in params}
    dtype = np.dtype(object)
    with suppress(ValueError):  # sequences of unequal lengths
        array = np.array(list(values.values()))
        if array.ndim == 1 and array.dtype.kind != "U":
            dtype = array.dtype
    column = np.ma.masked_all(len(grid), dtype)  # type: ignore[no-untyped-call]
    for index, value in values.items():
        column[index] = value
    return column
