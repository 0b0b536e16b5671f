"""Priors from the scene: a box is likelier among sure ones of its size, and the larger it is.

By perspective, the faces at one height in an image have about one size. A network sees only each
face's surroundings, so it doubts the back rows of a crowd and trusts a lone speck too much.
"""

import math
from dataclasses import replace

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.detection.boxes import box_centers, box_sizes
from facefront.detection.detections import Detections, confidence_to_score, scale_odds

MIN_PEER_SCORE = confidence_to_score(0.2)
_MAX_SUPPORT = 4.0  # peers; more add nothing
_SIZE_VARIANCE = 0.3  # of the log of a peer's size over the box's
_HEIGHT_VARIANCE = 2.5  # of a peer's vertical distance, in box sizes
_FULL_SIZE = 128  # pixels, from which a box's size costs it nothing
_CHUNK_BOXES = 256  # that are compared with their peers at once, which bounds the memory


def apply_context(detections: Detections, crowd_weight: float, size_weight: float) -> Detections:
    """Rescore `detections` by their peers and their size, and return them best first.

    The odds are multiplied by ``(1 + 2 * support) ** crowd_weight``, where the support is a soft
    count of sure boxes of like size and height, and by ``(size / 128) ** size_weight`` up to 1.
    """
    sizes = box_sizes(detections.boxes)
    factors = (1 + 2 * _count_peers(detections, sizes)) ** crowd_weight
    factors *= np.minimum(sizes / _FULL_SIZE, 1) ** size_weight
    rescored = replace(detections, scores=scale_odds(detections.scores, factors))
    return rescored[np.argsort(-rescored.scores, kind="stable")]


def min_score_before_context(threshold: float, crowd_weight: float) -> float:
    """Return the lowest score that can reach `threshold` by its peers, or help another box to."""
    odds = math.expm1(min(threshold, 30)) / (1 + 2 * _MAX_SUPPORT) ** crowd_weight
    return min(math.log1p(odds), MIN_PEER_SCORE)


def _count_peers(detections: Detections, sizes: Float64Array) -> Float64Array:
    """Sum, for each box, the other boxes' confidences, weighted by likeness of size and height."""
    ys, log_sizes = box_centers(detections.boxes)[:, 1], np.log(sizes)
    weights = detections.confidences * (detections.scores >= MIN_PEER_SCORE)
    peers, support = np.flatnonzero(weights), np.empty(len(sizes))
    for start in range(0, len(sizes), _CHUNK_BOXES):
        rows = slice(start, start + _CHUNK_BOXES)
        distances = (log_sizes[rows, None] - log_sizes[peers]) ** 2 / _SIZE_VARIANCE
        distances += ((ys[rows, None] - ys[peers]) / sizes[rows, None]) ** 2 / _HEIGHT_VARIANCE
        support[rows] = (np.exp(-np.minimum(distances, 30)) * weights[peers]).sum(axis=1)
    return (support - weights).clip(0, _MAX_SUPPORT)
