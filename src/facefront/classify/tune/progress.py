"""How far a search for C and gamma has got, and how long it expects to take."""

from math import inf

import numpy as np

from facefront.base.progress import Progress
from facefront.svm.trials import SearchState

# Rough figures for the default search. The unit of work is one fit to one row.
_EXPONENT = 1.8  # of the rows, in the time of a fit
_PAIRS_TO_COVER = 45  # the ranges, on the fewest rows
_PAIRS_TO_EXPLORE = 9  # around the best region, on each number of rows
_FOLDS_PER_PAIR = 0.4  # the fraction of the folds that a raced pair runs


def report_search(progress: Progress, state: SearchState, max_time: float | None) -> None:
    """Tell `progress` how many rows the search is on, its best pair and its expected time."""
    subsample = int(state.trials.subsample[-1])
    stage = (
        f"Searching on {subsample:,} of {state.rows:,} rows"
        if subsample
        else "Searching on all rows"
    )
    left = estimate_seconds_left(state)
    if left is None:
        return
    total = max(min(state.seconds + left, max_time or inf), state.seconds)
    C, gamma = state.best_pair
    note = f"{state.evaluations} pairs, best {state.best_score:.4f} at C {C:.3g}, gamma {gamma:.3g}"
    if total < inf:
        duration = f"{total / 60:.0f} min" if total >= 90 else f"{max(total, 1):.0f} s"
        note += f"; expect about {duration} in all"
    progress(stage, state.seconds, total if total < inf else None, note)


def estimate_seconds_left(state: SearchState) -> float | None:
    """Extrapolate the time that the search and the refit still need, from the trials so far.

    Returns None after the first sweep alone, whose time includes the distances and any compiling.
    It is infinite for a search that only time will end.
    """
    trials, first = state.trials, int(state.sweep_ends[0])
    if first == len(trials):
        return None
    elapsed = state.seconds - trials.times[first - 1]
    if state.planned or not state.plateau:
        return float(((state.planned or inf) - len(trials) + 1) * elapsed / (len(trials) - first))
    folds, sizes = trials.fold_scores.shape[1], np.array([*state.subsamples, state.rows])
    work = sizes**_EXPONENT
    pairs = np.full(len(sizes), _PAIRS_TO_EXPLORE)
    pairs[0] += _PAIRS_TO_COVER
    if state.settles_on_subsample:
        pairs[-1], work[-1] = 1, work[-1] * folds
    else:
        work[-1] *= _FOLDS_PER_PAIR * folds
    levels = np.searchsorted(sizes[:-1], trials.sizes)
    pairs_left = np.maximum(pairs - np.bincount(levels, minlength=len(sizes)), 0)
    work_left = pairs_left[levels[-1] :] @ work[levels[-1] :] + state.rows**_EXPONENT  # the refit
    return float(elapsed * work_left / work[levels[first:]].sum())
