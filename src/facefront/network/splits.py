"""Splitting rows into train, val, test and extern, by class and by group."""

from collections.abc import Mapping, Sequence

import numpy as np

from facefront.base.arrays import Array, Int64Array
from facefront.base.errors import InputError

PAPER_SPLIT_SIZES = {"train": 3000, "val": 1400, "test": 2000, "extern": 2200}  # the paper's sizes
GUIDED_SPLIT_SIZES = {"train": 64, "val": 16, "test": 10, "extern": 10}


def complete_split(
    given: Array | None,
    labels: Array,
    groups: Array | None,
    rng: np.random.Generator,
    shares: Mapping[str, float] = PAPER_SPLIT_SIZES,
) -> Array:
    """Return each row's part ("train", "val", "test" or "extern"), drawing those `given` lacks.

    A missing extern is drawn from test, and any other missing part from train. `shares` has the
    parts' relative sizes. Draws are stratified by `labels` and keep `groups` together.
    """
    split = np.full(len(labels), "train", "U6") if given is None else _validate_split(given)
    groups = np.arange(len(split)) if groups is None else groups
    missing = [part for part in shares if part not in split]
    for donor in ("test", "train"):
        receivers = [part for part in missing if donor == "train" or part == "extern"]
        if receivers and (rows := split == donor).any():
            parts = [donor, *receivers]
            drawn = stratified_group_split(
                labels[rows], groups[rows], [shares[part] for part in parts], rng
            )
            split[rows] = np.array(parts)[drawn]
            missing = [part for part in missing if part not in receivers]
    if empty := [part for part in shares if part not in split]:
        raise InputError(
            f"with {len(split)} samples in {len(np.unique(groups))} groups, none is left for "
            f"{empty[0]}: each of train, val, test and extern needs some"
        )
    if len(np.unique(labels[split == "train"])) < 2:
        raise InputError("the train part has only one class: it needs rows of two or more")
    return split


def _validate_split(given: Array) -> Array:
    """Return a user's part names as strings; raise if one is unknown or none is "train"."""
    names = given.astype(str)
    if unknown := set(names.tolist()) - PAPER_SPLIT_SIZES.keys():
        raise InputError(f"the split {min(unknown)!r} is not train, val, test or extern")
    if "train" not in names:
        raise InputError("the split has no train rows: mark some as train")
    return names.astype("U6")


def stratified_group_split(
    labels: Array, groups: Array, shares: Sequence[float], rng: np.random.Generator
) -> Int64Array:
    """Split rows into parts with the classes in proportion, and return each row's part index.

    Rows with the same value in `groups` stay together, as in `StratifiedGroupKFold`.

    `shares` has the parts' relative sizes. Each group, largest first, goes to the part that most
    lacks its classes.
    """
    classes, class_of = np.unique(labels, return_inverse=True)
    names, group_of = np.unique(groups, return_inverse=True)
    sizes = np.zeros((len(names), len(classes)))
    np.add.at(sizes, (group_of, class_of), 1)
    wanted = np.outer(shares, sizes.sum(axis=0))
    filled = np.zeros_like(wanted)
    part_of = np.empty(len(names), np.int64)
    for group in np.lexsort((rng.random(len(names)), -sizes.sum(axis=1))):
        part = part_of[group] = np.argmin(filled @ sizes[group])
        filled[part] += sizes[group] / wanted[part]
    return part_of[group_of]
