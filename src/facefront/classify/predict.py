"""`predict`: labelling data with a classifier."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from facefront.base.arrays import Array, Int64Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.classify.classifier import Classifier
from facefront.data.dataset import Dataset, Roles
from facefront.data.output import write_csv
from facefront.data.reading import Data
from facefront.detection.detector import load_model

_PICTURES_A_BATCH = 4096


def predict(
    model: Classifier | str | os.PathLike[str],
    data: Data,
    *,
    probabilities: bool = False,
    out: str | os.PathLike[str] | None = None,
    id: str | None = None,
    header: bool = True,
    jobs: int | None = None,
    on_error: OnError = raise_error,
) -> dict[str, list[Any]]:
    """Label each row of a table, or each picture, with a model from `tune` or `evolve`.

    Parameters
    ----------
    model : Classifier or path
        The model, its file or its run folder.
    data : path or table
        Data like that of training. Columns are matched by name.
    probabilities : bool
        Also give each class's probability.
    out : path, optional
        Also write the result there, as a CSV that is safe to open in a spreadsheet.
    id : str, optional
        A column to repeat in the result; by default the one named in training.
    header : bool
        False if the file's first row is data. Its columns are then in the order of training.
    jobs : int, optional
        Threads; all cores by default.
    on_error : callable
        Is given the error of each picture that cannot be read. If it returns, that row's label
        is None. By default the error is raised.

    Returns
    -------
    dict of lists
        Columns with an entry for each row, as `pandas.DataFrame` takes them: ``file`` for
        pictures, the `id` column, ``label`` (a number in regression) and ``probability_CLASS``.

    Examples
    --------
    >>> from facefront import predict, tune
    >>> rows = {"grams": [118, 2, 131, 3] * 5, "label": ["apple", "berry"] * 10}
    >>> _ = tune(rows, "fruit", folds=2, max_evaluations=4)
    >>> predict("fruit", {"crate": ["A", "B"], "grams": [4, 120]}, id="crate")
    {'crate': ['A', 'B'], 'label': ['berry', 'apple']}
    """
    sources = [
        Path(path).resolve() for path in (model, data) if isinstance(path, str | os.PathLike)
    ]
    if out is not None and (Path(out).resolve() in sources or Path(out).suffix == ".safetensors"):
        raise InputError(f"`out` would overwrite {out}: name another file")
    classifier = load_classifier(model, jobs)
    if probabilities and is_regressor(classifier.model):
        raise InputError("a regression has no classes: leave out `probabilities`")
    dataset = classifier.inputs.read(data, Roles(id=id, header=header))
    rows, labels, chances = predict_rows(
        classifier, dataset, probabilities=probabilities, jobs=jobs, on_error=on_error
    )
    answers = {"label": labels}
    if probabilities:
        names = [f"probability_{name}" for name in classifier.classes_]
        answers |= dict(zip(names, chances.round(9).T, strict=True))
    columns = {
        f"{name}_id" if name in answers else name: cells.tolist()
        for name, cells in {"file": dataset.names, dataset.roles.id: dataset.ids}.items()
        if name and cells is not None
    }
    for name, values in answers.items():
        cells = np.full(len(dataset), None)
        cells[rows] = values.tolist()
        columns[name] = cells.tolist()
    if out is not None:
        write_csv(Path(out), list(columns), zip(*columns.values(), strict=True))
    return columns


def load_classifier(model: object, jobs: int | None = None) -> Classifier:
    """The classifier that `model` is, or that its file or run folder holds, on `jobs` threads."""
    classifier = load_model(Path(model)) if isinstance(model, str | os.PathLike) else model
    if not isinstance(classifier, Classifier):
        raise InputError(
            f"the model is a {type(classifier).__name__}, not a classifier from tune or evolve"
        )
    if jobs is not None:
        names = [name for name in classifier.model.get_params() if name.endswith("n_jobs")]
        classifier.model.set_params(**dict.fromkeys(names, jobs))
    return classifier


def predict_rows(
    classifier: Classifier,
    dataset: Dataset,
    *,
    probabilities: bool = False,
    jobs: int | None = None,
    on_error: OnError = raise_error,
) -> tuple[Int64Array, Array, Array]:
    """The rows that can be read, their labels, and their (rows, classes) probabilities if asked."""
    size = _PICTURES_A_BATCH if dataset.has_pictures else len(dataset)
    batches = []
    for start in range(0, len(dataset), size):
        batch = dataset.take(np.arange(start, min(start + size, len(dataset))))
        rows, X = classifier.inputs.prepare(batch, jobs=jobs, on_error=on_error)
        if len(rows):
            chances = classifier.model.predict_proba(X) if probabilities else np.empty(0)
            batches.append((start + rows, classifier.model.predict(X), chances.astype(float)))
    if not batches:
        classes = len(classifier.classes_) if probabilities else 0
        return np.empty(0, np.int64), np.empty(0), np.empty((0, classes))
    rows, labels, chances = map(np.concatenate, zip(*batches, strict=True))
    return rows, labels, chances
