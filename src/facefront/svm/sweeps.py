"""A sweep: the search for C under one gamma, which is the task that a worker runs.

It either runs each C on every fold, or races them: a value runs only until it clearly trails the
best pair so far, the leader. The two are compared on the same folds, so that a hard fold counts
against neither.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from math import ceil, inf

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.svm.cross_validation import CrossValidation, FoldResults, Validate
from facefront.svm.differential_evolution import DifferentialEvolution
from facefront.svm.plateau import standard_error
from facefront.svm.trials import Range, SearchClock, Trials, mean_scores

C_POPULATION = 5  # of the inner DE
_STAGES = 0.3, 0.6, 1.0  # the fraction of the folds that has been run when each stage ends
_MAX_FINALISTS = 2  # values of C that pass the first stage, for each gamma
_CONFIDENCE = 1.0  # standard errors by which a value must trail to be dropped
_COSTLY = 2.0  # SMO steps for each coefficient; a larger C will cost more still
_PATIENCE = 2  # costly values that bring no gain, after which C rises no further


@dataclass(frozen=True)
class Sweep:
    """A task that tries several values of C under one gamma."""

    gamma: float
    count: int  # of values of C
    C: tuple[float, ...]  # the values themselves; if there are none, the inner DE finds them
    C_range: Range
    folds: int
    seed: tuple[int, int]
    deadline: float  # on the search's clock
    target_score: float
    required: bool  # finishes one value even when late, so that every search has a result
    leader: Float64Array | None  # the fold scores to race against; None runs every fold
    subsample: int = 0  # the number of rows to fit; 0 for all


@dataclass
class CandidateC:
    """A value of C, and its results on the folds that it has run."""

    C: float
    outcomes: list[FoldResults] = field(default_factory=list)
    estimate: float = np.nan  # of its mean score, if it was dropped

    @property
    def scores(self) -> Float64Array:
        """Its score on each fold that it has run."""
        return np.concatenate([outcome.scores for outcome in self.outcomes])


def run_sweep(
    validation: CrossValidation, sweep: Sweep
) -> tuple[Trials, Float64Array | None] | None:
    """Cross-validate several values of C under one gamma, as the task `sweep` says.

    Returns their results, and the held-out decision values of the best.

    Returns None if the deadline passed before any value was tried.
    """
    if validation.clock.now() >= sweep.deadline and not sweep.required:
        return None
    with validation.select(sweep.subsample).open(sweep.gamma) as validate:
        return try_values(sweep, validate, validation.clock)


def try_values(
    sweep: Sweep, validate: Validate, clock: SearchClock
) -> tuple[Trials, Float64Array | None] | None:
    """Score values of C under one gamma with `validate`: on every fold, or dropping poor ones.

    Returns the trials, and the held-out decision values of the best; None if time allowed no trial.
    """
    timed: list[tuple[CandidateC, float]] = []
    if sweep.leader is None:
        scored = _evolve_C(sweep, validate)
        if sweep.subsample and not sweep.required:  # one fit scores every fold
            scored = _climb_C(validate, np.array(sweep.C), range(sweep.folds), sweep.deadline)
        with suppress(TimeoutError):
            timed.extend((candidate, clock.now()) for candidate in scored)
    else:
        raced = race(validate, np.array(sweep.C), sweep.leader, sweep.deadline)
        timed = [(candidate, clock.now()) for candidate in raced]
    if not timed:
        return None
    candidates, times = zip(*timed, strict=True)
    fold_scores = np.full((len(candidates), sweep.folds), np.nan)
    for row, candidate in zip(fold_scores, candidates, strict=True):
        row[: len(candidate.scores)] = candidate.scores
    trials = Trials(
        C=np.array([candidate.C for candidate in candidates]),
        gamma=np.full(len(candidates), sweep.gamma),
        fold_scores=fold_scores,
        converged=np.array([all(o.converged for o in c.outcomes) for c in candidates]),
        times=np.array(times),
        estimates=np.array([candidate.estimate for candidate in candidates]),
        subsamples=np.full(len(candidates), sweep.subsample),
    )
    best: list[FoldResults] = candidates[trials.best_index].outcomes
    return trials, np.concatenate([outcome.decisions for outcome in best])


def _evolve_C(sweep: Sweep, validate: Validate) -> Iterator[CandidateC]:
    """Yield values of C, each scored on every fold: given, or from differential evolution.

    These are the paper's steps 2.1 to 2.5. It ends after `sweep.count` values, or at the target
    score.
    """
    rng = np.random.default_rng(sweep.seed)
    inner = DifferentialEvolution(min(C_POPULATION, sweep.count), 1, rng)
    tried = 0
    while True:
        points = inner.ask()
        values = np.array(sweep.C) if sweep.C else from_unit_interval(points[:, 0], sweep.C_range)
        scores = np.empty(len(values))
        for index in np.argsort(values):  # small values first: they warm-start the larger ones
            C = float(values[index])
            deadline = inf if sweep.required and not tried else sweep.deadline
            outcome = validate(C, range(sweep.folds), deadline)
            yield CandidateC(C, [outcome])
            scores[index], tried = mean_scores(outcome.scores), tried + 1
            if tried == sweep.count or scores[index] >= sweep.target_score:
                return
        inner.tell(points, scores)


def from_unit_interval(points: Float64Array | float, bounds: Range) -> Float64Array:
    """Map `points` from the interval 0 to 1 onto `bounds`, on a logarithmic scale."""
    low, high = np.log2(bounds)
    return np.asarray(np.clip(np.exp2(low + points * (high - low)), *bounds), np.float64)


def race(
    validate: Validate, Cs: Float64Array, leader: Float64Array, deadline: float
) -> list[CandidateC]:
    """Cross-validate the ascending `Cs`, dropping each as soon as it trails the best pair so far.

    `leader` holds that pair's fold scores. Returns the values that ran at least one fold. At the
    deadline, all that have not finished are dropped.
    """
    ends = sorted({0, *(ceil(share * len(leader)) for share in _STAGES)})
    first, *later = (range(*span) for span in pairwise(ends))
    candidates: list[CandidateC] = []
    with suppress(TimeoutError):
        candidates.extend(_climb_C(validate, Cs, first, deadline))
        ranked = sorted(candidates, key=lambda candidate: -mean_scores(candidate.scores).round(12))
        for candidate in ranked[:_MAX_FINALISTS]:
            for folds in later:
                if _is_clearly_worse(candidate.scores, leader):
                    break
                candidate.outcomes.append(validate(candidate.C, folds, deadline))
            else:
                if mean_scores(candidate.scores) > mean_scores(leader):
                    leader = candidate.scores
    for candidate in candidates:
        if len(candidate.scores) < len(leader):
            lead, _ = _paired_difference(candidate.scores, leader)
            candidate.estimate = float(mean_scores(leader)) + min(lead, -1e-9)
    return candidates


def _climb_C(
    validate: Validate, Cs: Float64Array, folds: range, deadline: float
) -> Iterator[CandidateC]:
    """Yield the ascending `Cs`, scored on `folds`, until larger ones are slow and no better."""
    best, failures = -np.inf, 0
    for C in Cs.tolist():
        outcome = validate(C, folds, deadline)
        yield CandidateC(C, [outcome])
        score = float(mean_scores(outcome.scores))
        failures = 0 if score > best else failures + (outcome.effort > _COSTLY)
        best = max(best, score)
        unbounded = outcome.effort == 0  # then every larger C has the same solution
        if failures == _PATIENCE or unbounded or not outcome.converged:
            return


def _paired_difference(scores: Float64Array, leader: Float64Array) -> tuple[float, float]:
    """Return the mean of `scores` minus `leader` on their common folds, and its standard error."""
    differences = scores - leader[: len(scores)]
    if np.isnan(differences).all():
        return 0.0, 0.0
    return float(mean_scores(differences)), standard_error(differences)


def _is_clearly_worse(scores: Float64Array, leader: Float64Array) -> bool:
    """Return whether `scores` are worse than those of `leader` by more than a standard error."""
    lead, error = _paired_difference(scores, leader)
    return lead < -_CONFIDENCE * error - 1e-12
