"""Splitting data into training and test rows, and warning of leaks between them."""

import warnings
from pathlib import Path

import numpy as np

from facefront.base.arrays import Array
from facefront.base.errors import InputError
from facefront.data.dataset import Dataset
from facefront.data.output import write_csv
from facefront.network.splits import stratified_group_split

SPLIT_FILE = "split.csv"

_MIN_ROWS_FOR_LEAK_CHECK = 50  # in fewer, a column may match the labels by chance


def train_test_split(
    dataset: Dataset, holdout: float | None, seed: int, *, regress: bool = False
) -> Array:
    """Assign each row to "train", "test" or "unused", and return an array of those strings.

    The data's own train and val rows are trained on. The fraction `holdout` is drawn from them,
    stratified by label and keeping groups whole. Without it, the data's own test rows are the test
    or, if it has none, its extern rows.
    """
    declared = dataset.splits if dataset.splits is not None else np.full(len(dataset), "train")
    training = np.isin(declared, ("train", "val"))
    if not training.any():
        raise InputError(f"{dataset.source} has no rows to train on: mark some as train")
    split = np.where(training, "train", "unused")
    if holdout is None:
        split[declared == ("test" if "test" in declared else "extern")] = "test"
        return split
    if not 0 < holdout < 1:
        raise InputError(f"`holdout` is a fraction between 0 and 1, such as 0.2, not {holdout:g}")
    groups = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
    fractions, rng = [1 - holdout, holdout], np.random.default_rng(seed)
    strata = _quintiles(dataset.targets()) if regress else dataset.labels()
    parts = stratified_group_split(strata[training], groups[training], fractions, rng)
    if len(np.unique(parts)) < 2:
        raise InputError(f"{dataset.source} has too few rows or groups to hold any out")
    split[training] = np.array(["train", "test"])[parts]
    return split


def _quintiles(values: Array) -> Array:
    """Return the quintile of each value, from 0 to 4, to stratify a regression."""
    return np.searchsorted(np.quantile(values, (0.2, 0.4, 0.6, 0.8)), values)


def select_test_rows(dataset: Dataset) -> Dataset:
    """Return the test rows of data that also has training rows, and any other data whole."""
    if dataset.splits is None or "train" not in dataset.splits:
        return dataset
    rows = train_test_split(dataset, holdout=None, seed=0) == "test"
    if not rows.any():
        raise InputError(f"{dataset.source} marks none of its rows as test")
    return dataset.take(rows)


def warn_about_leaks(training: Dataset, testing: Dataset) -> None:
    """Warn if a feature copies the labels, or if the test rows or groups are also trained on."""
    labels = training.column(training.roles.label or "")
    for index in training.categories if len(training) >= _MIN_ROWS_FOR_LEAK_CHECK else ():
        cells = training.column(name := training.feature_names[index])
        if len(set(cells)) == len(set(labels)) == len(set(zip(cells, labels, strict=True))):
            warnings.warn(
                f"the column {name!r} is the label under other names: leave it out with `ignore`, "
                "unless new rows will have it",
                stacklevel=2,
            )
    if len(training) == len(testing) and training.fingerprint() == testing.fingerprint():
        warnings.warn("the test rows are the training rows, so the test says little", stacklevel=2)
    if training.groups is None or testing.roles.group is None:
        return
    if shared := set(training.groups) & set(testing.column(testing.roles.group)):
        warnings.warn(
            f"{len(shared):,} groups, such as {min(shared)!r}, are in both the training and the "
            "test rows, so the test score may be too high",
            stacklevel=2,
        )


def write_split(folder: Path, dataset: Dataset, split: Array) -> None:
    """Write split.csv in `folder`, with each row's number (from 1), file, id and split."""
    columns = {"row": dataset.row_numbers, "file": dataset.names, "id": dataset.ids}
    present = {name: cells.tolist() for name, cells in columns.items() if cells is not None}
    rows = zip(*present.values(), split.tolist(), strict=True)
    write_csv(folder / SPLIT_FILE, [*present, "split"], rows)
