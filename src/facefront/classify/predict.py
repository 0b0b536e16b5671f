"""`predict`: labeling data with a classifier."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from facefront.base.arrays import Array, BoolArray
from facefront.base.errors import InputError
from facefront.base.names import match_name
from facefront.base.options import CommonOptions, takes_options
from facefront.classify.classifier import Classifier
from facefront.classify.options import PredictOptions
from facefront.data.dataset import Dataset, Roles
from facefront.data.output import write_csv
from facefront.detection.registry import SHIPPED
from facefront.runs.models import load

_IMAGES_PER_BATCH = 4096


@takes_options(PredictOptions)
def predict(options: PredictOptions) -> dict[str, list[Any]]:
    """Label each row of a table, or each image, with a model from `tune` or `evolve`.

    The data is read as in training, and its columns are matched by name.

    Returns
    -------
    dict of lists
        Columns with an entry for each row, as `pandas.DataFrame` takes them: ``file`` for images,
        the `id` column, ``label`` (a number in regression) and ``probability_CLASS``. An image
        that `on_error` skips has the label None.

    Examples
    --------
    >>> from facefront import predict, tune
    >>> rows = {"grams": [118, 2, 131, 3] * 5, "label": ["apple", "berry"] * 10}
    >>> _ = tune(rows, "fruit", folds=2, max_evaluations=4)
    >>> predict("fruit", {"crate": ["A", "B"], "grams": [4, 120]}, id="crate")
    {'crate': ['A', 'B'], 'label': ['berry', 'apple']}
    """
    out = None if options.out is None else Path(options.out)
    paths = [path for path in (options.model, options.data) if isinstance(path, str | os.PathLike)]
    if out and (
        out.suffix == ".safetensors" or out.resolve() in [Path(p).resolve() for p in paths]
    ):
        raise InputError(f"`out` would overwrite {out}: name another file")
    classifier = load_classifier(options.model, options.jobs)
    if options.probabilities and is_regressor(classifier.model):
        raise InputError("a regression has no classes: leave out `probabilities`")
    roles = Roles(id=options.id, header=options.header, sheet=options.sheet)
    dataset = classifier.inputs.read(options.data, roles)
    outputs = predict_columns(classifier, dataset, options, probabilities=options.probabilities)[1]
    columns = {
        f"{name}_id" if name in outputs else name: cells.tolist()
        for name, cells in {"file": dataset.names, dataset.roles.id: dataset.ids}.items()
        if name and cells is not None
    }
    columns |= {name: cells.tolist() for name, cells in outputs.items()}
    if out:
        write_csv(out, list(columns), zip(*columns.values(), strict=True))
    return columns


def predict_columns(
    classifier: Classifier, dataset: Dataset, options: CommonOptions, *, probabilities: bool = False
) -> tuple[BoolArray, dict[str, Array]]:
    """Predict every row of `dataset`, reading images in batches to bound the memory.

    Returns
    -------
    readable : ndarray of shape (rows,)
        False for the images that could not be read.
    columns : dict of object arrays of shape (rows,)
        ``label`` and, with `probabilities`, ``probability_CLASS``. Unreadable rows hold None.
    """
    names = [f"probability_{name}" for name in classifier.classes_] if probabilities else []
    cells = np.full((len(dataset), 1 + len(names)), None)
    readable = np.zeros(len(dataset), bool)
    batch_size = _IMAGES_PER_BATCH if dataset.has_images else len(dataset)
    for start in range(0, len(dataset), batch_size):
        options.progress("Predicting", start, len(dataset))
        batch = dataset.take(np.arange(start, min(start + batch_size, len(dataset))))
        rows, X = classifier.inputs.prepare(batch, jobs=options.jobs, on_error=options.on_error)
        if len(rows):
            readable[start + rows] = True
            cells[start + rows, 0] = classifier.model.predict(X)
            if probabilities:
                cells[start + rows, 1:] = classifier.model.predict_proba(X).astype(float).round(9)
    return readable, dict(zip(["label", *names], cells.T, strict=True))


def load_classifier(model: object, jobs: int | None = None) -> Classifier:
    """Return `model`, or load it from its file or run folder, and set it to use `jobs` threads.

    Raises `InputError` unless it is a `Classifier`.
    """
    classifier = load_if_path(model)
    if not isinstance(classifier, Classifier):
        raise InputError(
            f"the model is a {type(classifier).__name__}, not a classifier from tune or evolve"
        )
    if jobs is not None:
        names = [name for name in classifier.model.get_params() if name.endswith("n_jobs")]
        classifier.model.set_params(**dict.fromkeys(names, jobs))
    return classifier


def load_if_path(model: object) -> Any:
    """Load a model given as a file, a run folder or a shipped detector's name; else return it."""
    if not isinstance(model, str | os.PathLike):
        return model
    if match_name(str(Path(model)), SHIPPED) is None:
        return load(model)
    from facefront.detection.detector import load_model  # which a table's model does not need

    return load_model(model)
