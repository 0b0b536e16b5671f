"""`evaluate`: scoring a classifier on labels, or a detector on boxes."""

import os
import warnings
from pathlib import Path
from typing import Any

from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.names import SPLITS, format_names, normalize_name
from facefront.classify.classifier import Classifier
from facefront.classify.metrics import compute_metrics, compute_subgroup_metrics, true_labels
from facefront.classify.predict import load_classifier, predict_rows
from facefront.data.dataset import Dataset, Roles, require_readable
from facefront.data.formats.box_formats import box_format
from facefront.data.reading import Data, screen_labels
from facefront.detection.detector import Detector, as_detector, load_model
from facefront.detection.evaluation import evaluate_detector


def evaluate(
    model: Classifier | Detector | str | os.PathLike[str],
    data: Data,
    *,
    by: str | None = None,
    split: str | None = None,
    label: str | None = None,
    header: bool = True,
    drop_unlabelled: bool = False,
    overlap: float | None = None,
    threshold: float | None = None,
    confidence: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    positive: str | None = None,
    jobs: int | None = None,
    on_error: OnError = raise_error,
) -> dict[str, Any]:
    """Score a classifier or a regression on labelled data, or a detector on true boxes.

    A network of pictures from `evolve` is scored as a detector if an option for detectors is
    given, or if `data` has boxes and no labels.

    Parameters
    ----------
    model : Classifier, Detector or path
        The model, its file, its run folder, or the name of a face detector that ships.
    data : path or table
        For a classifier, labelled data like that of training. For a detector, pictures with boxes:
        a Pascal VOC, YOLO or COCO folder, or a CSV.
    by : str, optional
        Also score each subgroup that this column names.
    split : {"train", "val", "test", "extern", "all"}, optional
        Score only this part of the data. By default a classifier, and a detector on one CSV, are
        scored on all rows; a detector on a folder on its test split, or else on val.
    label : str, optional
        The column of labels; by default that of training.
    header : bool
        False if a table's first row is data. Its columns are then in the order of training.
    drop_unlabelled : bool
        Leave out a table's rows whose label is blank, ``?`` or ``NA``.
    overlap : float, optional
        The intersection over union that makes a detection true; 0.5 by default.
    threshold, confidence, min_size, max_size : float, optional
        As in `Detector.detect`.
    positive : str, optional
        The class of `data` that a detector of one class should find, if their names differ. For
        a network from `evolve`, which of its own classes to detect.
    jobs : int, optional
        Threads; all cores by default.
    on_error : callable
        Is given the error of each picture that cannot be read. If it returns, the picture is left
        out. By default the error is raised.

    Returns
    -------
    dict
        For a classifier ``accuracy``, ``balanced_accuracy``, ``classes`` and ``confusion``. For a
        regression ``r2``, ``root_mean_squared_error`` and ``mean_absolute_error``. For a detector
        ``map50``, ``map50_95``, ``by_class``, ``by_size``, ``recall``, ``false_detections`` and
        ``average_precision``, among others.

    Examples
    --------
    >>> from facefront import evaluate, tune
    >>> rows = {"grams": [118, 2, 131, 3] * 5, "label": ["apple", "berry"] * 10}
    >>> _ = tune(rows, "fruit", folds=2, max_evaluations=4)
    >>> result = evaluate("fruit", {"grams": [4, 5, 120], "label": ["berry", "apple", "apple"]})
    >>> result["confusion"]
    [[1, 1], [0, 1]]
    """
    loaded = load_model(Path(model)) if isinstance(model, str | os.PathLike) else model
    roles = Roles(label=label, header=header, drop_unlabelled=drop_unlabelled)
    scan = {"overlap": overlap, "threshold": threshold, "confidence": confidence}
    scan |= {"min_size": min_size, "max_size": max_size}
    for_detectors = [f"`{k}`" for k, v in (scan | {"positive": positive}).items() if v is not None]
    if isinstance(loaded, Detector) or (
        _can_scan(loaded) and (for_detectors or _has_only_boxes(loaded, data, roles))
    ):
        if drop_unlabelled or not header:
            raise InputError("`header=False` and `drop_unlabelled` are for tables, not for boxes")
        if not isinstance(data, str | os.PathLike):
            raise InputError("a detector is scored on labelled pictures: give `data` as their path")
        is_network = not isinstance(loaded, Detector)  # then `positive` is a class of its own
        return evaluate_detector(
            as_detector(loaded, positive if is_network else None),
            Path(data),
            **scan,
            split=split,
            label=label,
            positive=None if is_network else positive,
            by=by,
            jobs=jobs,
            on_error=on_error,
        )
    classifier = load_classifier(loaded, jobs)
    if for_detectors:
        raise InputError(f"this model is no detector: leave out {' and '.join(for_detectors)}")
    dataset = classifier.inputs.read(data, roles)
    dataset = _part(screen_labels(dataset, drop=dataset.roles.drop_unlabelled), split, by)
    return _evaluate_classifier(classifier, dataset, by, jobs, on_error)


def _can_scan(model: Any) -> bool:
    """Whether this is a network of pictures."""
    if isinstance(model, Classifier):
        return model.inputs.framing is not None and _can_scan(model.model)
    return hasattr(model, "front_")


def _has_only_boxes(model: Any, data: Data, roles: Roles) -> bool:
    if not isinstance(model, Classifier):
        return False
    if isinstance(data, str | os.PathLike) and box_format(Path(data)) not in (None, "CSV"):
        return True
    dataset = model.inputs.read(data, roles)
    return dataset.boxes is not None and dataset.roles.label is None


def _part(dataset: Dataset, split: str | None, by: str | None) -> Dataset:
    if split is None and by is None and dataset.splits is not None and "train" in dataset.splits:
        warnings.warn(
            f"{dataset.source} includes its training rows: `by='split'` scores each part alone",
            stacklevel=3,
        )
    if split is None or normalize_name(split) == "all":
        return dataset
    splits = dataset.splits
    if splits is None or SPLITS.get(normalize_name(split), "") not in splits:
        present = "no splits" if splits is None else format_names(sorted(set(splits.tolist())))
        raise InputError(f"`split` is {split!r}, and {dataset.source} has {present}")
    return dataset.take(splits == SPLITS[normalize_name(split)])


def _evaluate_classifier(
    classifier: Classifier, dataset: Dataset, by: str | None, jobs: int | None, on_error: OnError
) -> dict[str, Any]:
    classes = getattr(classifier, "classes_", None)
    truth = true_labels(dataset, classes)
    subgroups = None if by is None else dataset.column(by)
    rows, predicted, _ = predict_rows(classifier, dataset, jobs=jobs, on_error=on_error)
    require_readable(dataset, len(rows))
    result = compute_metrics(truth[rows], predicted, classes)
    if subgroups is not None:
        result["by"] = compute_subgroup_metrics(subgroups[rows], truth[rows], predicted, classes)
    return result
