"""Test-time augmentation: box voting between two scans, and a second pass without a refiner.

A small network errs differently at each scale, so what only one view finds is probably false. Two
views are combined by averaging their boxes and their logits. Stored detectors that have no refiner
make their second pass here, and must go on predicting the same.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from PIL import Image

from facefront.base.arrays import Float64Array, Int64Array, UInt8Array
from facefront.detection.boxes import (
    box_centers,
    box_sizes,
    non_max_suppression,
    overlapping_pairs,
    paired_iou,
)
from facefront.detection.detections import (
    Detections,
    concatenate,
    confidence_to_score,
    scale_odds,
    score_to_logit,
)

# Takes an image and a minimum score, and returns every candidate box.
Scan: TypeAlias = Callable[[UInt8Array, float], Detections]

MIN_VOTE_SCORE = confidence_to_score(0.003)  # also the vote of a scan that misses an object
MIN_RESCORED_SCORE = confidence_to_score(0.04)
_MAX_RESCORED_SCORE = confidence_to_score(0.9)
_EMPTY_CROP_SCORE = confidence_to_score(0.01)  # the vote of a crop in which nothing is found
_CROP_SIZE = 96  # pixels
_CROP_OBJECT_SIZE = 44  # pixels
_MAX_UPSCALING = 2.0  # the network was trained on little that is more blurred
_TRUSTED_SIZE = 64  # pixels; a smaller object is false more often than its crop's score says
_MATCH_IOU = 0.4


def suppress_duplicates(detections: Detections, iou_threshold: float) -> Detections:
    """Apply non-maximum suppression within each class, and return the rest best first."""
    boxes, scores = detections
    return detections[non_max_suppression(boxes, scores, iou_threshold, detections.classes)]


def merge_by_voting(first: Detections, second: Detections, iou_threshold: float) -> Detections:
    """Merge two scans of one image, each after NMS, by averaging matched boxes and logits.

    Boxes of one class match if their IoU is over `iou_threshold`. A box without a match is
    averaged with `MIN_VOTE_SCORE`, which lowers its score. The result is sorted best first.
    """
    both = concatenate([first, second])
    both = both[np.argsort(-both.scores, kind="stable")]
    better, worse = overlapping_pairs(both.boxes, iou_threshold, both.classes)
    merged = _average(both, *_best_votes(both, both[worse], better, MIN_VOTE_SCORE))
    return suppress_duplicates(merged, iou_threshold)


def rescore_on_crops(
    detections: Detections, max_crops: int, images: Sequence[UInt8Array], scan: Scan
) -> Detections:
    """Scan a mirrored crop around each uncertain detection, and average it with what that finds.

    Parameters
    ----------
    detections : Detections
        Best first. The first `max_crops` with a confidence from 0.04 to 0.9 are rescored.
    images : sequence of ndarray
        The image, followed by any downscaled copies of it, from which large crops are cut.
    scan : callable
        Runs the network. It is called once, on a mosaic of all the crops.

    Returns
    -------
    Detections
        All the detections, no longer sorted.
    """
    scores = detections.scores
    is_uncertain = (scores >= MIN_RESCORED_SCORE) & (scores < _MAX_RESCORED_SCORE)
    is_chosen = is_uncertain & (is_uncertain.cumsum() <= max_crops)
    if not (chosen := detections[is_chosen]):
        return detections
    sizes = box_sizes(chosen.boxes)
    sides = _CROP_SIZE * np.maximum(sizes / _CROP_OBJECT_SIZE, 1 / _MAX_UPSCALING)
    corners = box_centers(chosen.boxes) - sides[:, None] / 2
    mosaic = Image.new("RGB", (_CROP_SIZE, _CROP_SIZE * len(sides)))
    for index, square in enumerate(np.column_stack([corners, sides]).tolist()):
        mosaic.paste(_crop_square(images, *square), (0, _CROP_SIZE * index))
    votes = scan(np.asarray(mosaic.transpose(Image.Transpose.FLIP_LEFT_RIGHT)), _EMPTY_CROP_SCORE)

    # Map each box from the mosaic back to the image, and match it with its crop's detection.
    crops = (box_centers(votes.boxes)[:, 1] // _CROP_SIZE).astype(int).clip(0, len(sides) - 1)
    x, y, width, height = votes.boxes.T
    unmirrored = np.column_stack([_CROP_SIZE - x - width, y - _CROP_SIZE * crops, width, height])
    votes = votes.with_boxes(unmirrored * sides[crops, None] / _CROP_SIZE)
    votes.boxes[:, :2] += corners[crops]
    matches = paired_iou(votes.boxes, chosen.boxes[crops]) > _MATCH_IOU
    matches &= votes.classes == chosen.classes[crops]

    boxes, scores = _best_votes(chosen, votes[matches], crops[matches], _EMPTY_CROP_SCORE)
    scores = scale_odds(scores, np.minimum(sizes / _TRUSTED_SIZE, 1))
    return concatenate([detections[~is_chosen], _average(chosen, boxes, scores)])


def _best_votes(
    detections: Detections, votes: Detections, targets: Int64Array, default_score: float
) -> tuple[Float64Array, Float64Array]:
    """Return, for each detection, the xywh box and score of its best match in a second scan.

    `votes` are the second scan's detections.

    Vote ``i`` is for detection ``targets[i]``. One without votes gets its own box and
    `default_score`.
    """
    order = np.argsort(-votes.scores, kind="stable")
    voted_for, best = np.unique(targets[order], return_index=True)
    boxes, scores = detections.boxes.copy(), np.full_like(detections.scores, default_score)
    boxes[voted_for], scores[voted_for] = votes[order[best]]
    return boxes, scores


def _average(detections: Detections, boxes: Float64Array, scores: Float64Array) -> Detections:
    """Average each detection with its xywh box and score from a second scan, scores as logits."""
    logits = (score_to_logit(detections.scores) + score_to_logit(scores)) / 2
    return replace(detections, boxes=(detections.boxes + boxes) / 2, scores=np.logaddexp(0, logits))


def _crop_square(images: Sequence[UInt8Array], x: float, y: float, side: float) -> Image.Image:
    """Cut out the square at (x, y) of ``images[0]``, padded with black, and resize it to 96 pixels.

    It is read from the smallest of the downscaled `images` that has enough resolution.
    """
    height, width = images[0].shape[:2]
    sharp_enough = (image for image in images if side * len(image) / height >= _CROP_SIZE)
    source = min(sharp_enough, key=len, default=images[0])
    x_scale, y_scale = source.shape[1] / width, len(source) / height
    left, top, right, bottom = x * x_scale, y * y_scale, (x + side) * x_scale, (y + side) * y_scale
    column, row = math.floor(left), math.floor(top)
    padded = np.zeros((int(bottom) + 1 - row, int(right) + 1 - column, 3), np.uint8)
    inside = padded[max(0, -row) :, max(0, -column) :]
    pixels = source[max(0, row) :, max(0, column) :][: len(inside), : inside.shape[1]]
    inside[: len(pixels), : pixels.shape[1]] = pixels
    box = left - column, top - row, right - column, bottom - row
    return Image.fromarray(padded).resize((_CROP_SIZE, _CROP_SIZE), Image.Resampling.BILINEAR, box)
