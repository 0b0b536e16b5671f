"""Growing subsamples of a large data set, on which the default search does most of its work.

A fit takes time in proportion to the square of its rows or more, while the best pair of C and gamma
moves little with them. A subsample leaves out the held-out rows of several folds, so that one fit
is scored on all of those folds.
"""

from dataclasses import dataclass
from math import ceil, log

import numpy as np

from facefront.base.arrays import Int64Array
from facefront.svm.folds import SVMFolds, SVMTargets

DECISIVE_ROWS = 5000  # a subsample this large settles the pair; a smaller one only points to it

_FIRST_SIZE = 1000  # rows
_MIN_ROWS_PER_CLASS = 20  # on average, in the first subsample
_GROWTH = 3  # the largest ratio between one size and the last
_HELD_OUT_RATIO = 1.5  # scored rows for each training row, at most


@dataclass(frozen=True)
class Subsample:
    """The rows to fit, and for each of the first few folds the rows to score."""

    train: Int64Array
    held_out: list[Int64Array]


def draw_subsamples(targets: SVMTargets, folds: SVMFolds, seed: int) -> list[Subsample]:
    """Return nested, stratified subsamples from the smallest up; none for a small data set."""
    sizes = _plan_sizes(int(np.count_nonzero(folds.weights[-1])), targets.class_count)
    if not sizes:
        return []
    # Row k marks the rows that all of the first k + 1 folds train on.
    shared = np.logical_and.accumulate(folds.weights[:-1] > 0)
    n_folds = max(1, int(np.sum(shared.sum(axis=1) >= sizes[-1])))
    rng = np.random.default_rng(seed)
    pool = _shuffle_stratified(np.flatnonzero(shared[n_folds - 1]), targets, rng)
    held_out = [_shuffle_stratified(rows, targets, rng) for rows in folds.held_out[:n_folds]]
    subsamples = []
    for size in sorted({min(size, len(pool)) for size in sizes} - {0}):
        per_fold = ceil(_HELD_OUT_RATIO * size / n_folds)
        subsamples.append(Subsample(pool[:size], [rows[:per_fold] for rows in held_out]))
    return subsamples


def _plan_sizes(rows: int, classes: int) -> list[int]:
    """Return geometrically growing numbers of rows, up to half of `rows` at most."""
    first = max(_FIRST_SIZE, _MIN_ROWS_PER_CLASS * classes)
    if rows < _GROWTH * first:
        return []
    last = rows // 2 if rows // 2 >= DECISIVE_ROWS else rows
    sizes = np.geomspace(first, last, 1 + ceil(log(last / first, _GROWTH) - 1e-9))
    return [round(size) for size in sizes if round(size) < rows]


def _shuffle_stratified(
    rows: Int64Array, targets: SVMTargets, rng: np.random.Generator
) -> Int64Array:
    """Shuffle `rows` so that the first few hold every class, and any more hold them in proportion.

    Augmented copies stay next to their original.
    """
    originals, original_of = np.unique(targets.origin[rows], return_inverse=True)
    keys, labels = np.empty(len(originals)), targets.labels[originals]
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        keys[labels == label] = rng.permutation(count) / count
    return rows[np.lexsort((original_of, keys[original_of]))]
