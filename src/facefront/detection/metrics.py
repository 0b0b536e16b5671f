"""Mean average precision by COCO's rules. It equals pycocotools', with areas taken from boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float64Array, Int64Array
from facefront.data.boxes import LabeledImage
from facefront.detection.boxes import intersection_areas
from facefront.detection.detections import Detections
from facefront.detection.results import MeanAveragePrecision, SubsetPrecision

AREAS = {  # ranges, in square pixels
    "all": (0, np.inf),
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, np.inf),
}

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALL_LEVELS = np.linspace(0, 1, 101)
_COCO_MAX_DETECTIONS = 100  # per image and class


@dataclass(frozen=True)
class DetectionMatches:
    """How the detections in several images match the ground truth, by area range and IoU threshold.

    Detections are in the order of their images, and best first within an image. Ground-truth
    boxes are numbered through all the images.
    """

    image_indices: Int64Array  # (detections,)
    boxes: Float64Array  # (detections, 4)
    scores: Float64Array
    classes: Int64Array
    claimed: Array  # (areas, thresholds, detections): the matched ground-truth box, or -1
    true: BoolArray  # the same shape: it is a true positive
    false: BoolArray  # it is a false positive; one that matches an ignored box is neither
    true_classes: Int64Array  # (ground-truth boxes,)
    is_target: BoolArray  # (areas, ground-truth boxes): it is in the range, and not ignored

    def scored_detections(self) -> tuple[Float64Array, BoolArray]:
        """Return the scores of the true and false positives, and whether each is a true one.

        Only the first area range and IoU threshold are used.
        """
        counts = self.true[0, 0] | self.false[0, 0]
        return self.scores[counts], self.true[0, 0, counts]


def mean_average_precision(
    images: Sequence[LabeledImage],
    detections: Sequence[Detections],
    class_names: Sequence[str],
    *,
    max_detections: int | None = None,
) -> MeanAveragePrecision:
    """Compute COCO's mAP, overall and by class and size, from one `Detections` for each image.

    Only the best `max_detections` of a class in an image count. The default is COCO's 100, or
    twice the largest number of labeled boxes of a class in an image if that is over 100.
    """
    if max_detections is None:
        crowd = max((np.bincount(image.classes, minlength=1).max() for image in images), default=0)
        max_detections = _COCO_MAX_DETECTIONS if crowd <= _COCO_MAX_DETECTIONS else 2 * int(crowd)
    matches = match_detections(
        images, detections, _IOU_THRESHOLDS, [*AREAS.values()], max_detections
    )
    shape = len(AREAS), len(class_names)
    objects, precision = np.zeros(shape, np.int64), np.zeros((*shape, len(_IOU_THRESHOLDS)))
    order = np.argsort(-matches.scores, kind="stable")
    for index in range(len(class_names)):
        ranked = order[matches.classes[order] == index]
        objects[:, index] = matches.is_target[:, matches.true_classes == index].sum(axis=1)
        for area in np.flatnonzero(objects[:, index]):
            flags = zip(matches.true[area][:, ranked], matches.false[area][:, ranked], strict=True)
            precision[area, index] = [_average_precision(*f, objects[area, index]) for f in flags]

    def average(area: int, classes: slice = slice(None)) -> SubsetPrecision:
        """Average the AP in one area range over those of `classes` that have objects in it."""
        counts = objects[area, classes]
        if not counts.any():
            return SubsetPrecision(0, None, None)
        present = precision[area, classes][counts > 0]
        return SubsetPrecision(
            int(counts.sum()), float(present[:, 0].mean()), float(present.mean())
        )

    by_class = {name: average(0, slice(i, i + 1)) for i, name in enumerate(class_names)}
    by_size = {name: average(area) for area, name in enumerate(AREAS)}
    overall = by_size.pop("all")
    return MeanAveragePrecision(overall.map50, overall.map50_95, by_class, by_size)


def match_detections(
    images: Sequence[LabeledImage],
    detections: Sequence[Detections],
    iou_thresholds: Sequence[float] | Float64Array = (0.5,),
    areas: Sequence[tuple[float, float]] = (AREAS["all"],),
    max_detections: int | None = None,
) -> DetectionMatches:
    """Match each detection, best first, to the free ground-truth box of its class with most IoU.

    This is done for each of `iou_thresholds` and each (min, max) range of `areas`. An ignored box
    is matched only where no object is, and by any number of detections.
    """
    thresholds = np.asarray(iou_thresholds)
    kept = [_top_per_class(image_detections, max_detections) for image_detections in detections]
    pairs, start, truth_start = [np.empty((4, 0))], 0, 0
    for image, own in zip(images, kept, strict=True):
        ious = _coco_iou(own.boxes, image) * (own.classes[:, None] == image.classes)
        rows, truths = np.nonzero(ious >= thresholds.min())
        ranks = np.cumsum(np.diff(rows, prepend=-1) > 0)
        pairs.append(np.stack([ranks, rows + start, ious[rows, truths], truths + truth_start]))
        start, truth_start = start + len(own), truth_start + len(image.boxes)

    no_boxes, no_classes = np.empty((0, 4)), np.empty(0, np.int64)  # in case there are no images
    boxes = np.vstack([no_boxes, *(own.boxes for own in kept)])
    ignored = np.hstack([np.empty(0, np.bool_), *(image.ignored for image in images)])
    is_target = _in_ranges(np.vstack([no_boxes, *(im.boxes for im in images)]), areas) & ~ignored
    matched = _match_greedily(np.hstack(pairs), len(boxes), is_target, ignored, thresholds)
    padded = np.pad(is_target, ((0, 0), (0, 1)))  # the added column answers for the index -1
    return DetectionMatches(
        image_indices=np.repeat(np.arange(len(kept)), [len(own) for own in kept]),
        boxes=boxes,
        scores=np.hstack([np.empty(0), *(own.scores for own in kept)]),
        classes=np.hstack([no_classes, *(own.classes for own in kept)]),
        claimed=matched,
        true=np.stack([flags[truths] for flags, truths in zip(padded, matched, strict=True)]),
        false=(matched < 0) & _in_ranges(boxes, areas)[:, None],
        true_classes=np.hstack([no_classes, *(image.classes for image in images)]),
        is_target=is_target,
    )


def _top_per_class(detections: Detections, max_count: int | None) -> Detections:
    """Keep the `max_count` highest-scoring detections of each class, sorted best first."""
    order = np.argsort(-detections.scores, kind="stable")
    if max_count is None or len(order) <= max_count:
        return detections[order]
    by_class = np.argsort(detections.classes[order], kind="stable")
    classes = detections.classes[order][by_class]
    ranks = np.arange(len(order)) - np.searchsorted(classes, classes)
    return detections[order[np.sort(by_class[ranks < max_count])]]


def _coco_iou(boxes: Float64Array, image: LabeledImage) -> Float64Array:
    """Compute the IoU of xywh `boxes` with each label. For an ignored one, divide by box area."""
    shared = intersection_areas(boxes[:, None], image.boxes[None])
    areas, label_areas = boxes[:, 2:3] * boxes[:, 3:], image.boxes[:, 2] * image.boxes[:, 3]
    union = np.where(image.ignored, areas, areas + label_areas - shared)
    return np.asarray(shared / np.maximum(union, np.finfo(float).tiny))


def _in_ranges(boxes: Float64Array, areas: Sequence[tuple[float, float]]) -> BoolArray:
    """Return a (ranges, boxes) mask of whether each xywh box's area is in each (min, max) range."""
    area = boxes[:, 2] * boxes[:, 3]
    return np.array([(low <= area) & (area <= high) for low, high in areas])


def _match_greedily(
    pairs: Float64Array,
    detection_count: int,
    is_target: BoolArray,
    ignored: BoolArray,
    thresholds: Float64Array,
) -> Array:
    """Match detections to ground truth greedily, for all images, areas and thresholds at once.

    Each column of `pairs` is a candidate: the detection's rank in its image, the detection, the IoU
    and the ground-truth box. Detections of equal rank are in different images and never compete, so
    they are matched together. Returns (areas, thresholds, detections) ground-truth indices, or -1.
    """
    pairs = pairs[:, np.lexsort(pairs[::-1])]  # a detection's best pair comes last
    matched = np.full((len(is_target), len(thresholds), detection_count), -1, np.int32)
    is_taken = np.zeros((len(is_target), len(thresholds), len(ignored)), np.bool_)
    groups = np.split(pairs, np.flatnonzero(np.diff(pairs[0])) + 1, axis=1) if pairs.size else []
    for group in groups:
        rows, ious, truths = group[1].astype(np.int64), group[2], group[3].astype(np.int64)
        is_available = (ious >= thresholds[:, None]) & ~is_taken[:, :, truths]
        preference = np.arange(len(truths)) + len(truths) * is_target[:, None, truths]
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        best = np.maximum.reduceat(np.where(is_available, preference, -1), starts, axis=2)
        area, threshold, _ = has_match = np.nonzero(best >= 0)
        chosen = best[has_match] % len(truths)
        matched[area, threshold, rows[chosen]] = truths[chosen]
        is_taken[area, threshold, truths[chosen]] = ~ignored[truths[chosen]]
    return matched


def _average_precision(is_true: BoolArray, is_false: BoolArray, object_count: int) -> float:
    """Compute the 101-point interpolated AP from ranked flags of true and false positives."""
    true_positives = np.arange(1, np.count_nonzero(is_true) + 1)
    precision = true_positives / (true_positives + np.cumsum(is_false)[is_true])
    envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
    return float(envelope[np.searchsorted(true_positives / object_count, _RECALL_LEVELS)].mean())
