"""Validation of the training targets, and their split into cross-validation folds."""

import warnings
from dataclasses import dataclass
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.base.checks import MAX_CLASSES, MAX_FEATURE_VALUE
from facefront.base.errors import InputError
from facefront.svm.points import Features

_ENOUGH_HELD_OUT = 3000  # rows, over all the folds that the default search scores
_MIN_FOLDS = 3  # of those


@dataclass(frozen=True)
class SVMTargets:
    """Everything about the training rows but their features: labels, weights and groups."""

    y: Array
    classes: Array | None  # None for regression
    labels: Int64Array  # indices into `classes`; zeros for regression
    weights: Float64Array
    groups: Array | None
    origin: Int64Array  # the row that each is an augmented copy of, or itself

    @property
    def class_count(self) -> int:
        """The number of classes. The solver treats a regression as two."""
        return 2 if self.classes is None else len(self.classes)

    @property
    def scale(self) -> float:
        """The unit of C and epsilon: a regression's standard deviation, or 1."""
        return 1.0 if self.classes is not None else float(self.y.std()) or 1.0


@dataclass(frozen=True)
class SVMFolds:
    """The training weights and held-out rows of each fold, and lastly of the refit on all rows."""

    weights: Float32Array  # each row's multiple of C, which is zero where it is left out
    held_out: list[Int64Array]

    def __len__(self) -> int:
        """Return the number of folds, not counting the refit."""
        return len(self.weights) - 1

    def thin(self) -> "SVMFolds":
        """Return only as many folds, evenly spaced, as it takes to hold out about 3,000 rows."""
        needed = ceil(_ENOUGH_HELD_OUT * len(self) / sum(map(len, self.held_out)))
        count = min(max(needed, _MIN_FOLDS), len(self))
        kept = [*np.linspace(0, len(self) - 1, count).round().astype(int), len(self)]
        return SVMFolds(self.weights[kept], [self.held_out[fold] for fold in kept])


def check_targets(
    y: Array, regression: bool, groups: Any = None, sample_weight: Any = None, origin: Any = None
) -> SVMTargets:
    """Validate `y` and the other per-row arguments of `fit`, and encode the class labels.

    `origin` gives each row the index of the row that it is an augmented copy of, or its own. Raises
    `InputError` with the place of any fault.
    """
    weights = _check_weights(sample_weight, len(y))
    groups = None if groups is None else _check_length(groups, "groups", len(y))
    if regression:
        y, classes, labels = _check_regression_targets(y, weights), None, np.zeros(len(y), np.int64)
    else:
        classes, labels = _check_classes(y, weights)
    return SVMTargets(y, classes, labels, weights, groups, _check_origin(origin, len(y)))


def make_folds(targets: SVMTargets, cv: Any, features: Features, class_weight: Any) -> SVMFolds:
    """Split the rows by `cv`, and return each fold's training weights and held-out rows.

    An augmented copy is trained on wherever its original is, and is never held out.
    """
    count = len(targets.y)
    originals = np.flatnonzero(targets.origin == np.arange(count))
    y = targets.y[originals]
    groups = None if targets.groups is None else targets.groups[originals]
    if isinstance(cv, Integral):
        if int(cv) < 2:
            raise InputError(f"cross-validation needs at least 2 folds, not {cv}")
        make_splitter = _regression_splitter if targets.classes is None else _stratified_splitter
        splitter = make_splitter(int(cv), y, groups)
        with warnings.catch_warnings(action="ignore"):  # of rare classes, which we have named
            splits = list(splitter.split(originals, y, groups))
    else:
        X = features if len(originals) == count else features[originals]
        splits = list(check_cv(cv, y, classifier=targets.classes is not None).split(X, y, groups))
    splits = [(originals[train], originals[test]) for train, test in splits if len(test)]
    if not splits or any(len(train) == 0 for train, _ in splits):
        raise InputError("`cv` must give at least one split, each with rows on both sides")

    uses = [np.bincount(train, minlength=count)[targets.origin] for train, _ in splits]
    uses.append(np.ones(count, np.int64))  # the refit
    weights = [row_weights(targets, counts, class_weight) for counts in uses]
    return SVMFolds(np.array(weights, np.float32), [*(test for _, test in splits), originals[:0]])


def row_weights(targets: SVMTargets, uses: Int64Array, class_weight: Any) -> Float64Array:
    """Return each row's multiple of C: its sample weight, times its class weight, times `uses`.

    `uses` is how often each row occurs in the training set. "balanced" counts those occurrences.
    """
    if class_weight is None:
        return uses * targets.weights
    if isinstance(class_weight, str):
        sizes = np.bincount(targets.labels, uses, targets.class_count)
        factors = sizes.sum() / (np.count_nonzero(sizes) * np.maximum(sizes, 1))
    else:
        factors = compute_class_weight(class_weight, classes=targets.classes, y=targets.classes)
    return np.asarray(uses * targets.weights * factors[targets.labels], np.float64)


def _regression_splitter(folds: int, y: Array, groups: Array | None) -> Any:
    """Return a shuffled `KFold` or a `GroupKFold`, with fewer `folds` if the data is too small."""
    # R² needs two rows in a fold.
    max_folds = len(y) // 2 if groups is None else len(np.unique(groups))
    unit = "pairs of rows" if groups is None else "groups"
    if max_folds < 2:
        too_few = "there is only 1 sample" if len(y) == 1 else f"there are only {len(y)} samples"
        reason = too_few if groups is None else "all rows are in one group"
        raise InputError(f"cannot cross-validate: {reason}")
    if max_folds < folds:
        warnings.warn(f"there are only {max_folds} {unit}: using {max_folds} folds", stacklevel=2)
    if groups is not None:
        return GroupKFold(min(folds, max_folds))
    # Rows are often sorted by their target, which unshuffled folds would have to extrapolate.
    return KFold(min(folds, max_folds), shuffle=True, random_state=0)


def _stratified_splitter(folds: int, y: Array, groups: Array | None) -> Any:
    """Return a classifier's stratified splitter, with fewer `folds` if the data is too small.

    Warns of classes that have fewer rows than there are folds.
    """
    names, sizes = np.unique(y, return_counts=True)
    max_folds = sizes.max() if groups is None else min(sizes.max(), len(np.unique(groups)))
    if max_folds < 2:
        reason = "every class has only 1 sample" if sizes.max() < 2 else "all rows are in one group"
        raise InputError(f"cannot cross-validate: {reason}")
    if sizes.min() < folds:
        rare = ", ".join(
            f"'{name}' has {size}" for name, size in zip(names, sizes, strict=True) if size < folds
        )
        outcome = (
            f"using {max_folds} folds" if max_folds < folds else "some folds cannot score them"
        )
        warnings.warn(
            f"classes with fewer rows than the {folds} folds: {rare}; {outcome}. "
            "Use fewer folds, or more rows of these classes",
            stacklevel=2,
        )
    elif max_folds < folds:
        warnings.warn(f"there are only {max_folds} groups: using {max_folds} folds", stacklevel=2)
    return (StratifiedKFold if groups is None else StratifiedGroupKFold)(min(folds, max_folds))


def _check_regression_targets(y: Array, weights: Float64Array) -> Float64Array:
    """Return a regression's `y` as float64, refusing text, extreme values or all-zero weights."""
    try:
        values = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"a regression needs numbers in y: {error}") from error
    if not (valid := np.abs(values) <= MAX_FEATURE_VALUE).all():
        row = valid.argmin()
        raise InputError(
            f"y has {values[row]:g} in row {row}: it must be within {MAX_FEATURE_VALUE:g}"
        )
    if not weights.any():
        raise InputError("every sample weight is zero")
    return values


def _check_classes(y: Array, weights: Float64Array) -> tuple[Array, Int64Array]:
    """Return the sorted classes and each row's class index, refusing unusable labels."""
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) == 1:
        raise InputError(f"y has only one class, '{classes[0]}': a classifier needs at least two")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"y has {len(classes):,} classes, past the limit of {MAX_CLASSES:,}: "
            "is it the right column?"
        )
    if not (totals := np.bincount(labels, weights)).all():
        raise InputError(
            f"every sample weight of the class '{classes[totals.argmin()]}' is zero: "
            "drop the class, or give it weight"
        )
    return classes, labels


def _check_length(values: Any, name: str, count: int) -> Array:
    """Return `values` as an array, raising `InputError` unless its shape is (count,)."""
    array = np.asarray(values)
    if array.shape != (count,):
        raise InputError(f"{name} must have the shape ({count},), one a row, not {array.shape}")
    return array


def _check_weights(sample_weight: Any, count: int) -> Float64Array:
    """Return `count` validated, non-negative sample weights; ones if `sample_weight` is None."""
    if sample_weight is None:
        return np.ones(count)
    weights = _check_length(sample_weight, "sample_weight", count).astype(np.float64)
    if not (valid := (weights >= 0) & (weights <= MAX_FEATURE_VALUE)).all():
        row = valid.argmin()
        raise InputError(
            f"sample_weight must be from 0 to {MAX_FEATURE_VALUE:g}, "
            f"but row {row} has {weights[row]}"
        )
    return weights


def _check_origin(origin: Any, count: int) -> Int64Array:
    """Return the validated index of the row that each row is a copy of; by default its own."""
    if origin is None:
        return np.arange(count)
    rows = _check_length(origin, "origin", count).astype(np.int64)
    if rows.min() < 0 or rows.max() >= count or (rows[rows] != rows).any():
        raise InputError("origin must name, for each row, a row that is its own origin")
    return rows
