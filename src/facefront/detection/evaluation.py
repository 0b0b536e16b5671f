"""How well a detector finds objects whose boxes are known."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array, Int64Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.names import SPLITS, format_names, match_name, normalize_name
from facefront.compute.pool import open_pool
from facefront.data.boxes import BoxDataset, LabeledImage, read_boxes
from facefront.detection.detections import Detections, confidence_to_score
from facefront.detection.detector import Detector
from facefront.detection.metrics import AREAS, match, mean_average_precision
from facefront.detection.search import resolve_limits

USUAL_OVERLAP = 0.5
_FALSE_DETECTIONS = (0, 1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000, 100_000)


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
) -> dict[str, Any]:
    """Scan one split of `data`, and give the figures of `measure` and `mean_average_precision`.

    `positive` names the class of `data` that a detector of one class should find. "by" has the
    recall for each value in the column `by`.
    """
    overlap = USUAL_OVERLAP if overlap is None else overlap
    if not 0 < overlap <= 1:
        raise InputError(f"`overlap` is a share, over 0 and at most 1, not {overlap}")
    resolve_limits(
        detector.model, threshold, confidence, min_size, max_size
    )  # refuses bad limits at once
    if threshold is None:
        threshold = detector.threshold if confidence is None else confidence_to_score(confidence)
    dataset = read_boxes(data, label=label, on_error=on_error)
    dataset = _with_classes(dataset, detector.class_names, positive)
    split, listed_pictures = _chosen_split(dataset, split, is_compared=by is not None)
    column = None if by is None else _column(dataset, by)

    def scan(_: None, picture: LabeledImage) -> Detections | Exception:
        try:
            return detector.detect(
                picture.path, threshold=0, min_size=min_size, max_size=max_size, jobs=1
            )
        except (ValueError, OSError) as error:
            return error

    pictures, detections = [], []
    with open_pool(None, jobs=jobs) as pool:
        for picture, result in zip(listed_pictures, pool.imap(scan, listed_pictures), strict=True):
            if isinstance(result, Exception):
                on_error(result)
            else:
                pictures.append(picture)
                detections.append(result)
    if not pictures:
        raise InputError(f"none of the pictures of {data} can be read")

    figures = {
        "split": split,
        "pictures": len(pictures),
        "overlap": overlap,
        "threshold": threshold,
    }
    figures |= _measured(pictures, detections, overlap, threshold)
    figures |= mean_average_precision(pictures, detections, dataset.class_names)
    if column is not None:
        figures["by"] = _recall_by(column, pictures, detections, overlap, threshold)
    return figures


def measure(
    scores: Float64Array, true: BoolArray, objects: int, threshold: float
) -> dict[str, Any]:
    """Recall and false detections at `threshold`, and over all thresholds. None where undefined.

    Average precision is the sum of each threshold's precision times the recall that it adds.
    """
    order = np.argsort(-scores, kind="stable")
    last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    levels, right = scores[order][last_of_ties], np.cumsum(true[order])[last_of_ties]
    wrong = last_of_ties + 1 - right

    def share(count: Any) -> float | None:
        return float(count / objects) if objects else None

    points = np.unique(np.searchsorted(wrong, _FALSE_DETECTIONS, side="right") - 1)
    curve = [
        {
            "recall": share(right[k]),
            "false_detections": int(wrong[k]),
            "threshold": float(levels[k]),
        }
        for k in points[points >= 0]
    ]
    accepted = scores >= threshold
    return {
        "objects": objects,
        "recall": share(np.count_nonzero(accepted & true)),
        "false_detections": int(np.count_nonzero(accepted & ~true)),
        "average_precision": share(np.diff(right, prepend=0) @ (right / (right + wrong))),
        "curve": curve,
    }


def _measured(
    pictures: Sequence[LabeledImage],
    detections: Sequence[Detections],
    overlap: float,
    threshold: float,
) -> dict[str, Any]:
    """`measure` of all classes together. A detection on an ignored box does not count."""
    matches = match(pictures, detections, np.array([overlap]), [AREAS["all"]])
    true, false = matches.true[0, 0], matches.false[0, 0]
    counts = true | false
    return measure(matches.scores[counts], true[counts], int(matches.counted.sum()), threshold)


def _recall_by(
    column: str,
    pictures: Sequence[LabeledImage],
    detections: Sequence[Detections],
    overlap: float,
    threshold: float,
) -> dict[str, Any]:
    """The `objects` and `recall` of the boxes with each value, as if there were no others."""
    groups = defaultdict(list)
    for picture, found in zip(pictures, detections, strict=True):
        cells = picture.columns.get(column, np.full(len(picture.boxes), ""))
        for value in set(cells):
            groups[str(value)].append((picture.take(cells == value), found))
    recalls = {}
    for value in sorted(groups):
        own_pictures, own_detections = zip(*groups[value], strict=True)
        figures = _measured(own_pictures, own_detections, overlap, threshold)
        recalls[value] = {key: figures[key] for key in ("objects", "recall")}
    return recalls


def _column(dataset: BoxDataset, name: str) -> str:
    columns = dict.fromkeys(key for picture in dataset.pictures for key in picture.columns)
    if found := match_name(name, columns):
        return found
    if dataset.format != "CSV":
        raise InputError(f"`by` names a column of a CSV, and {dataset.source} is {dataset.format}")
    if columns:
        raise InputError(
            f"{dataset.source} has no column {name!r}; it has {format_names(columns, 20)}"
        )
    return name  # there are no boxes to group


def _chosen_split(
    dataset: BoxDataset, split: str | None, *, is_compared: bool
) -> tuple[str, Sequence[LabeledImage]]:
    """By default the split that training saw least of; but of one CSV, as of any table, all."""
    splits = dataset.splits
    if split is None and len(splits) > 1:
        unseen = "test" if "test" in splits else "val"
        if dataset.format != "CSV" or dataset.source.is_dir():
            return unseen, splits[unseen]
        if "train" in splits and not is_compared:
            warnings.warn(
                f"{dataset.source} includes its training pictures: "
                f"`split='{unseen}'` leaves them out",
                stacklevel=4,
            )
    if split is None or normalize_name(split) == "all":
        return "all", dataset.pictures
    name = SPLITS.get(normalize_name(split), "").replace("extern", "test")
    if len(splits) == 1 or name not in splits:
        present = format_names(splits) if len(splits) > 1 else "only one part: leave it out"
        raise InputError(f"`split` is {split!r}, and {dataset.source} has {present}")
    return name, splits[name]


def _with_classes(dataset: BoxDataset, names: Sequence[str], positive: str | None) -> BoxDataset:
    """The data with a detector's classes, matched by name. Its other classes become background."""
    if len(names) == 1:
        return _with_one_class(
            dataset, positive or match_name(names[0], dataset.class_names), names[0]
        )
    if positive is not None:
        raise InputError("`positive` is for a detector of one class; this one's match by name")
    own, source = dataset.class_names, dataset.source
    matched = [match_name(name, names) if name not in names else name for name in own]
    if own and not any(matched):
        if not all(name.isdecimal() and int(name) < len(names) for name in own):
            raise InputError(
                f"the detector finds {format_names(names)}, and {source} has {format_names(own)}: "
                "classes are matched by name"
            )
        matched = [names[int(name)] for name in own]
        warnings.warn(
            f"{source} numbers its classes: they are read in the detector's order, {format_names(names)}",
            stacklevel=4,
        )
    if unknown := [name for name, known in zip(own, matched, strict=True) if known is None]:
        warnings.warn(
            f"the detector does not know {format_names(unknown)} of {source}, which count as background",
            stacklevel=4,
        )
    indices: Int64Array = np.array(
        [-1 if name is None else names.index(name) for name in matched], int
    )
    return dataset.relabelled(names, indices)


def _with_one_class(dataset: BoxDataset, sought: str | None, name: str) -> BoxDataset:
    if sought is not None:
        return dataset.select([sought])
    own = dataset.class_names
    if len(own) > 1:
        warnings.warn(
            f"{dataset.source} has the classes {format_names(own)}, none of them the detector's "
            f"{name!r}, so all count as the object; `positive` picks one",
            stacklevel=5,
        )
    return dataset.relabelled([name], np.zeros(len(own), np.int64))
