"""`evaluate`: scoring a classifier on labels, or a detector on boxes."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from facefront.base.errors import InputError
from facefront.base.names import SPLITS, format_names, normalize_name
from facefront.base.options import takes_options
from facefront.classify.classifier import Classifier
from facefront.classify.metrics import compute_metrics, compute_subgroup_metrics, true_labels
from facefront.classify.options import EvaluateOptions
from facefront.classify.predict import load_classifier, load_if_path, predict_columns
from facefront.classify.results import Metrics
from facefront.data.boxes import detect_box_format
from facefront.data.dataset import Dataset, Roles, require_readable
from facefront.data.reading import handle_missing_labels
from facefront.detection.model import DetectorModel

_DETECTOR_OPTIONS = ("overlap", "threshold", "confidence", "min_size", "max_size", "positive")


@takes_options(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Any:
    """Score a classifier or a regression on labeled data, or a detector on true boxes.

    `model` may also name a face detector that ships. For a detector, `data` is a Pascal VOC, YOLO
    or COCO folder, or a CSV of boxes. An image network from `evolve` is scored as a detector if an
    option for detectors is given, or if `data` has boxes and no labels.

    By default all rows are scored, but of a detector's folder only its test split, or else val.

    Returns
    -------
    ClassificationMetrics, RegressionMetrics or the metrics of a detector
        Each has these as attributes and as keys. For a classifier ``accuracy``,
        ``balanced_accuracy``, ``classes`` and ``confusion``. For a regression ``r2``,
        ``root_mean_squared_error`` and ``mean_absolute_error``. For a detector ``map50``,
        ``map50_95``, ``by_class``, ``by_size``, ``recall``, ``false_detections`` and
        ``average_precision``, among others.

    Examples
    --------
    >>> from facefront import evaluate, tune
    >>> rows = {"grams": [118, 2, 131, 3] * 5, "label": ["apple", "berry"] * 10}
    >>> _ = tune(rows, "fruit", folds=2, max_evaluations=4)
    >>> result = evaluate("fruit", {"grams": [4, 5, 120], "label": ["berry", "apple", "apple"]})
    >>> result.confusion
    [[1, 1], [0, 1]]
    """
    model = load_if_path(options.model)
    roles = Roles(
        label=options.label,
        header=options.header,
        drop_unlabelled=options.drop_unlabelled,
        sheet=options.sheet,
    )
    for_detectors = [
        f"`{name}`" for name in _DETECTOR_OPTIONS if getattr(options, name) is not None
    ]
    if isinstance(getattr(model, "model", None), DetectorModel):
        return _evaluate_as_detector(model, options)
    if _is_image_network(model) and (for_detectors or _has_only_boxes(model, options.data, roles)):
        return _evaluate_as_detector(model, options)
    classifier = load_classifier(model, options.jobs)
    if for_detectors:
        raise InputError(f"this model is no detector: leave out {' and '.join(for_detectors)}")
    return _evaluate_classifier(classifier, classifier.inputs.read(options.data, roles), options)


def _is_image_network(model: Any) -> bool:
    """Return whether `model` is an evolved network that could scan images as a detector."""
    if isinstance(model, Classifier):
        return model.inputs.framing is not None and hasattr(model.model, "front_")
    return hasattr(model, "front_")


def _has_only_boxes(model: Any, data: Any, roles: Roles) -> bool:
    """Return whether `data`, read for the classifier `model`, has boxes and no class labels."""
    if not isinstance(model, Classifier):
        return False
    if isinstance(data, str | os.PathLike) and detect_box_format(Path(data)) not in (None, "CSV"):
        return True
    dataset = model.inputs.read(data, roles)
    return dataset.boxes is not None and dataset.roles.label is None


def _evaluate_as_detector(model: Any, options: EvaluateOptions) -> Any:
    """Score a `Detector`, or an evolved network that slides over each image, on true boxes."""
    # Imported here, so that scoring a table loads no detection library.
    from facefront.detection.detector import Detector
    from facefront.detection.evaluation import evaluate_detector

    if options.drop_unlabelled or options.sheet or not options.header:
        raise InputError(
            "`sheet`, `header=False` and `drop_unlabelled` are for tables, not for boxes"
        )
    if not isinstance(options.data, str | os.PathLike):
        raise InputError("a detector is scored on labeled images: give `data` as their path")
    if not isinstance(model, Detector):  # then `positive` is one of the network's own classes
        model = Detector.from_network(model, positive=options.positive)
        options = replace(options, positive=None)
    options.progress("Detecting")
    names = (*_DETECTOR_OPTIONS, "split", "label", "by", "jobs", "on_error")
    return evaluate_detector(model, Path(options.data), **{n: getattr(options, n) for n in names})


def _evaluate_classifier(model: Classifier, dataset: Dataset, options: EvaluateOptions) -> Metrics:
    """Predict the labeled rows of the chosen split, and compute their metrics."""
    classes = getattr(model, "classes_", None)
    dataset = handle_missing_labels(dataset, drop=dataset.roles.drop_unlabelled, classes=classes)
    dataset = _select_split(dataset, options.split, options.by)
    y_true = true_labels(dataset, classes)
    subgroups = None if options.by is None else dataset.column(options.by)
    readable, columns = predict_columns(model, dataset, options)
    require_readable(dataset, readable.sum())
    y_true, y_pred = y_true[readable], columns["label"][readable]
    metrics = compute_metrics(y_true, y_pred, classes)
    if subgroups is None:
        return metrics
    by = compute_subgroup_metrics(subgroups[readable], y_true, y_pred, classes)
    return replace(metrics, by=by)


def _select_split(dataset: Dataset, split: str | None, by: str | None) -> Dataset:
    """Return the rows of `split`, or all rows, warning if training rows are scored unnoticed."""
    if split is None and by is None and dataset.splits is not None and "train" in dataset.splits:
        warnings.warn(
            f"{dataset.source} includes its training rows: `by='split'` scores each part alone",
            stacklevel=5,
        )
    if split is None or normalize_name(split) == "all":
        return dataset
    splits = dataset.splits
    if splits is None or SPLITS.get(normalize_name(split), "") not in splits:
        present = "no splits" if splits is None else format_names(sorted(set(splits.tolist())))
        raise InputError(f"`split` is {split!r}, and {dataset.source} has {present}")
    return dataset.take(splits == SPLITS[normalize_name(split)])
