"""Two views of a picture vote on its objects: their boxes and their log odds are averaged.

A small network errs differently at each scale, so what only one view sees is probably nothing.
"""

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.detection.boxes import non_max_suppression, overlapping_pairs
from facefront.detection.detections import (
    Detections,
    concatenate,
    confidence_to_score,
    score_to_logit,
)

LEAST_VOTE = confidence_to_score(0.003)  # also that of a view which misses an object


def best_votes(
    found: Detections, votes: Detections, owners: Int64Array, unseen: float
) -> tuple[Float64Array, Float64Array]:
    """For each detection, the box and score of the best vote that it owns; or its box, `unseen`."""
    ranked = np.argsort(-votes.scores, kind="stable")
    seen, first = np.unique(owners[ranked], return_index=True)
    boxes, scores = found.boxes.copy(), np.full_like(found.scores, unseen)
    boxes[seen], scores[seen] = votes.select(ranked[first])
    return boxes, scores


def averaged(found: Detections, boxes: Float64Array, scores: Float64Array) -> Detections:
    """Each detection's mean with the box and score that another view gave it."""
    odds = (score_to_logit(found.scores) + score_to_logit(scores)) / 2
    means = (found.boxes + boxes) / 2
    return Detections(means, np.logaddexp(0, odds), found.classes, found.landmarks)


def pooled(first: Detections, second: Detections, most_iou: float) -> Detections:
    """The objects of either view, best first.

    Boxes of a class that overlap by more than `most_iou` are one object, which a view lists once.
    """
    both = concatenate([first, second])
    both = both.select(np.argsort(-both.scores, kind="stable"))
    better, worse = overlapping_pairs(both.boxes, most_iou, both.classes)
    voted = averaged(both, *best_votes(both, both.select(worse), better, LEAST_VOTE))
    return voted.select(non_max_suppression(voted.boxes, voted.scores, most_iou, voted.classes))
