"""Scoring a detector on images with labeled boxes."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.names import SPLITS, format_names, match_name, normalize_name
from facefront.compute.threads import open_threads
from facefront.data.boxes import BoxDataset, LabeledImage, read_boxes
from facefront.detection.detections import Detections
from facefront.detection.detector import Detector
from facefront.detection.metrics import match_detections, mean_average_precision
from facefront.detection.results import DetectorEvaluation, GroupRecall, RecallMetrics, RecallPoint
from facefront.detection.search import resolve_limits

_DEFAULT_IOU_THRESHOLD = 0.5
_CURVE_FALSE_POSITIVES = (0, 1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000)


def evaluate_detector(
    detector: Detector,
    data: Path,
    *,
    split: str | None = None,
    label: str | None = None,
    positive: str | None = None,
    overlap: float | None = None,
    threshold: float | None = None,
    confidence: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    by: str | None = None,
    jobs: int | None = None,
    on_error: OnError = raise_error,
) -> DetectorEvaluation:
    """Run `detector` on one split of `data`, and return its recall, false positives and mAP.

    `overlap` is the IoU threshold. `positive` names the class of `data` that a one-class detector
    should find. `by` names a CSV column, for each of whose values the recall is reported too.
    """
    overlap = _DEFAULT_IOU_THRESHOLD if overlap is None else overlap
    if not 0 < overlap <= 1:
        raise InputError(f"`overlap` is a share, over 0 and at most 1, not {overlap}")
    threshold = resolve_limits(detector.model, threshold, confidence, min_size, max_size).threshold
    dataset = read_boxes(data, label=label, on_error=on_error)
    dataset = _align_classes(dataset, detector.class_names, positive)
    split, listed = _choose_split(dataset, split, warn_of_training=by is None)
    column = None if by is None else _find_column(dataset, by)

    def detect(image: LabeledImage) -> Detections | Exception:
        """Return all the candidates in an image, or the error that reading it raised."""
        try:
            return detector.detect(
                image.path, threshold=0, min_size=min_size, max_size=max_size, jobs=1
            )
        except (ValueError, OSError) as error:
            return error

    images, detections = [], []
    with open_threads(jobs) as threads:
        for image, result in zip(listed, threads.imap(detect, listed), strict=True):
            if isinstance(result, Exception):
                on_error(result)
            else:
                images.append(image)
                detections.append(result)
    if not images:
        raise InputError(f"none of the images of {data} can be read")
    return DetectorEvaluation(
        **_match_and_score(images, detections, overlap, threshold),
        **mean_average_precision(images, detections, dataset.class_names),
        split=split,
        pictures=len(images),
        overlap=overlap,
        threshold=threshold,
        by=None if column is None else _recall_by(column, images, detections, overlap, threshold),
    )


def recall_metrics(
    scores: Float64Array, is_true: BoolArray, object_count: int, threshold: float
) -> RecallMetrics:
    """Compute recall and false positives at `threshold`, and the AP and curve over all thresholds.

    `scores` and `is_true` have an entry for each detection. The AP is not interpolated: it sums
    each threshold's precision times the recall that it adds.
    """
    order = np.argsort(-scores, kind="stable")
    tie_ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    levels, true_positives = scores[order][tie_ends], np.cumsum(is_true[order])[tie_ends]
    false_positives = tie_ends + 1 - true_positives

    def per_object(count: Any) -> float | None:
        """Divide by the number of objects, or return None if there are none."""
        return float(count / object_count) if object_count else None

    points = np.unique(np.searchsorted(false_positives, _CURVE_FALSE_POSITIVES, side="right") - 1)
    curve = [
        RecallPoint(per_object(true_positives[k]), int(false_positives[k]), float(levels[k]))
        for k in points[points >= 0]
    ]
    accepted = is_true[scores >= threshold]
    recall, false_count = per_object(accepted.sum()), int((~accepted).sum())
    precision_sum = np.diff(true_positives, prepend=0) @ (true_positives / (tie_ends + 1))
    return RecallMetrics(object_count, recall, false_count, per_object(precision_sum), curve)


def _match_and_score(
    images: Sequence[LabeledImage],
    detections: Sequence[Detections],
    iou_threshold: float,
    threshold: float,
) -> RecallMetrics:
    """Match detections to the labels, and compute the recall metrics of all classes together."""
    matches = match_detections(images, detections, [iou_threshold])
    return recall_metrics(*matches.scored_detections(), int(matches.is_target.sum()), threshold)


def _recall_by(
    column: str,
    images: Sequence[LabeledImage],
    detections: Sequence[Detections],
    iou_threshold: float,
    threshold: float,
) -> dict[str, GroupRecall]:
    """Compute the recall of the boxes with each value in `column`, as if there were no others."""
    groups = defaultdict(list)
    for image, image_detections in zip(images, detections, strict=True):
        values = image.columns.get(column, np.full(len(image.boxes), ""))
        for value in set(values):
            groups[str(value)].append((image.take(values == value), image_detections))
    recalls = {}
    for value in sorted(groups):
        group_images, group_detections = zip(*groups[value], strict=True)
        metrics = _match_and_score(group_images, group_detections, iou_threshold, threshold)
        recalls[value] = GroupRecall(metrics.objects, metrics.recall)
    return recalls


def _find_column(dataset: BoxDataset, name: str) -> str:
    """Return the data set's own spelling of the column `name`, or raise `InputError`."""
    columns = dict.fromkeys(key for image in dataset.images for key in image.columns)
    if column := match_name(name, columns):
        return column
    if dataset.format != "CSV":
        raise InputError(f"`by` names a column of a CSV, and {dataset.source} is {dataset.format}")
    if columns:
        present = format_names(columns, 20)
        raise InputError(f"{dataset.source} has no column {name!r}; it has {present}")
    return name  # there are no boxes to group


def _choose_split(
    dataset: BoxDataset, split: str | None, *, warn_of_training: bool
) -> tuple[str, Sequence[LabeledImage]]:
    """Return the name and the images of the split to score.

    The default is "test", or else "val". A single CSV, like any table, is scored whole by default,
    with a warning if it includes training images and `warn_of_training` is set.
    """
    splits = dataset.splits
    if split is None and len(splits) > 1:
        unseen = "test" if "test" in splits else "val"
        if dataset.format != "CSV" or dataset.source.is_dir():
            return unseen, splits[unseen]
        if "train" in splits and warn_of_training:
            advice = f"`split='{unseen}'` leaves them out"
            warnings.warn(f"{dataset.source} includes its training images: {advice}", stacklevel=4)
    if split is None or normalize_name(split) == "all":
        return "all", dataset.images
    name = SPLITS.get(normalize_name(split), "").replace("extern", "test")
    if len(splits) == 1 or name not in splits:
        present = format_names(splits) if len(splits) > 1 else "only one part: leave it out"
        raise InputError(f"`split` is {split!r}, and {dataset.source} has {present}")
    return name, splits[name]


def _align_classes(dataset: BoxDataset, names: Sequence[str], positive: str | None) -> BoxDataset:
    """Relabel `dataset` with a detector's class `names`. Its other classes become background.

    Classes are matched by name, or by index if the data set only numbers them. For a one-class
    detector the class is `positive`, or else the one of the same name, or else all are merged.
    """
    labels, source = dataset.class_names, dataset.source
    if len(names) == 1:
        if (target := positive or match_name(names[0], labels)) is not None:
            return dataset.select([target])
        if len(labels) > 1:
            warnings.warn(
                f"{source} has the classes {format_names(labels)}, none of them the detector's "
                f"{names[0]!r}, so all count as the object; `positive` picks one",
                stacklevel=4,
            )
        return dataset.remap_classes(names, np.zeros(len(labels), np.int64))
    if positive is not None:
        raise InputError("`positive` is for a detector of one class; this one's match by name")
    matched = [label if label in names else match_name(label, names) for label in labels]
    if labels and not any(matched):
        if not all(label.isdecimal() and int(label) < len(names) for label in labels):
            raise InputError(
                f"the detector finds {format_names(names)}, and {source} has "
                f"{format_names(labels)}: classes are matched by name"
            )
        matched = [names[int(label)] for label in labels]
        order = f"they are read in the detector's order, {format_names(names)}"
        warnings.warn(f"{source} numbers its classes: {order}", stacklevel=4)
    if unknown := [label for label, name in zip(labels, matched, strict=True) if name is None]:
        message = f"the detector does not know {format_names(unknown)} of {source}"
        warnings.warn(f"{message}, which count as background", stacklevel=4)
    indices = [-1 if name is None else names.index(name) for name in matched]
    return dataset.remap_classes(names, np.array(indices, np.int64))
