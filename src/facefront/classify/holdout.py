"""Keeping test rows apart from those that are trained on."""

import warnings
from pathlib import Path

import numpy as np

from facefront.base.arrays import Array
from facefront.base.errors import InputError
from facefront.data.dataset import Dataset
from facefront.data.output import write_csv
from facefront.network.splits import stratified_group_split

SPLIT_FILE = "split.csv"

_FEWEST_ROWS_OF_A_LEAK = 50  # in fewer, a column may match the labels by chance


def train_test_split(
    dataset: Dataset, holdout: float | None, seed: int, *, regress: bool = False
) -> Array:
    """Each row's part: "train", "test" or "unused".

    The data's own train and val rows are trained on. A `holdout` is drawn from those, by label and
    group. Without one the data's test rows are tested on or, if it has none, its extern rows.
    """
    given = dataset.splits if dataset.splits is not None else np.full(len(dataset), "train")
    training = np.isin(given, ("train", "val"))
    if not training.any():
        raise InputError(f"{dataset.source} has no rows to train on: mark some as train")
    split = np.where(training, "train", "unused")
    if holdout is None:
        split[given == ("test" if "test" in given else "extern")] = "test"
        return split
    if not 0 < holdout < 1:
        raise InputError(f"`holdout` is a fraction between 0 and 1, such as 0.2, not {holdout:g}")
    groups = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
    shares, generator = [1 - holdout, holdout], np.random.default_rng(seed)
    strata = _quantile_bins(dataset.targets()) if regress else dataset.labels()
    parts = stratified_group_split(strata[training], groups[training], shares, generator)
    if len(np.unique(parts)) < 2:
        raise InputError(f"{dataset.source} has too few rows or groups to hold any out")
    split[training] = np.array(["train", "test"])[parts]
    return split


def _quantile_bins(values: Array) -> Array:
    return np.searchsorted(np.quantile(values, (0.2, 0.4, 0.6, 0.8)), values)


def held_out(dataset: Dataset) -> Dataset:
    """Data that was named as a test set, less any rows that its own split marks for training."""
    if dataset.splits is None or "train" not in dataset.splits:
        return dataset
    rows = train_test_split(dataset, holdout=None, seed=0) == "test"
    if not rows.any():
        raise InputError(f"{dataset.source} marks none of its rows as test")
    return dataset.take(rows)


def warn_of_leaks(training: Dataset, testing: Dataset) -> None:
    """A copy of the labels among the features flatters a model, as does a test on known rows."""
    labels = training.column(training.roles.label or "")
    for index in training.categories if len(training) >= _FEWEST_ROWS_OF_A_LEAK else ():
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
    """Record each row's part. Rows are numbered from 1."""
    columns = {"row": dataset.row_numbers, "file": dataset.names, "id": dataset.ids}
    present = {name: cells.tolist() for name, cells in columns.items() if cells is not None}
    rows = zip(*present.values(), split.tolist(), strict=True)
    write_csv(folder / SPLIT_FILE, [*present, "split"], rows)
