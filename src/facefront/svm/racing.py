"""Racing the values of C under one gamma: each runs only as many folds as it takes to beat it.

A value is compared with the leader on the same folds, so that a hard fold counts against neither.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from math import ceil

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.svm.cross_validation import Outcome, Validate
from facefront.svm.trials import mean_scores

_STAGES = 0.3, 0.6, 1.0  # the share of the folds that has been run when each ends
_FINALISTS = 2  # for each gamma, at most
_CONFIDENCE = 1.0  # standard errors by which a value must trail to be dropped
_COSTLY = 2.0  # steps for each coefficient; a larger C will cost more still
_PATIENCE = 2  # costly values that bring no gain, after which C rises no further


@dataclass
class Candidate:
    """A value of C, and how it has done on the folds that it has run."""

    C: float
    outcomes: list[Outcome] = field(default_factory=list)
    estimate: float = np.nan  # of its mean score, if it was dropped

    @property
    def scores(self) -> Float64Array:
        return np.concatenate([outcome.scores for outcome in self.outcomes])


def race(
    validate: Validate, Cs: Float64Array, leader: Float64Array, deadline: float
) -> list[Candidate]:
    """Race `Cs`, which ascend, against the fold scores of the best pair so far.

    Returns those that ran at all. At the deadline, all that have not finished are dropped.
    """
    ends = sorted({0, *(ceil(share * len(leader)) for share in _STAGES)})
    first, *later = (range(*span) for span in pairwise(ends))
    candidates: list[Candidate] = []
    with suppress(TimeoutError):
        candidates.extend(_climb(validate, Cs, first, deadline))
        ranked = sorted(candidates, key=lambda candidate: -mean_scores(candidate.scores).round(12))
        for candidate in ranked[:_FINALISTS]:
            for folds in later:
                if _trails(candidate.scores, leader):
                    break
                candidate.outcomes.append(validate(candidate.C, folds, deadline))
            else:
                leader = max(
                    leader, candidate.scores, key=lambda scores: float(mean_scores(scores))
                )
    for candidate in candidates:
        if len(candidate.scores) < len(leader):
            lead, _ = _lead(candidate.scores, leader)
            candidate.estimate = float(mean_scores(leader)) + min(lead, -1e-9)
    return candidates


def standard_error(fold_scores: Float64Array) -> float:
    """Of the mean over the folds on which the score is defined; 0 with fewer than two."""
    defined = fold_scores[np.isfinite(fold_scores)]
    return float(defined.std(ddof=1) / np.sqrt(len(defined))) if len(defined) > 1 else 0.0


def _climb(
    validate: Validate, Cs: Float64Array, folds: range, deadline: float
) -> Iterator[Candidate]:
    """The first stage. C rises until its fits are both slow and no better."""
    best, failures = -np.inf, 0
    for C in Cs.tolist():
        outcome = validate(C, folds, deadline)
        yield Candidate(C, [outcome])
        score = float(mean_scores(outcome.scores))
        failures = 0 if score > best else failures + (outcome.effort > _COSTLY)
        best = max(best, score)
        unbounded = outcome.effort == 0  # then every larger C has the same machines
        if failures == _PATIENCE or unbounded or not outcome.converged:
            return


def _lead(scores: Float64Array, leader: Float64Array) -> tuple[float, float]:
    """How far `scores` are ahead on the folds that they have, and the standard error of that."""
    differences = scores - leader[: len(scores)]
    if np.isnan(differences).all():
        return 0.0, 0.0
    return float(mean_scores(differences)), standard_error(differences)


def _trails(scores: Float64Array, leader: Float64Array) -> bool:
    lead, error = _lead(scores, leader)
    return lead < -_CONFIDENCE * error - 1e-12
