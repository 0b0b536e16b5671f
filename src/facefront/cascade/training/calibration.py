"""Choosing the default threshold, by running the finished cascade on the held-out pictures."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.cascade.finder import Finder
from facefront.cascade.model import Cascade
from facefront.cascade.training.scenes import Scene
from facefront.cascade.training.task import Task
from facefront.detection.boxes import match_boxes

FALSE_PER_MEGAPIXEL = 0.5
OVERLAP = 0.5
_EVEN_ODDS = float(np.log(2))  # as a score


@dataclass(frozen=True)
class HeldOut:
    """What the default threshold gives on pictures that no network learned from."""

    objects: int
    recall: float
    pictures: int  # in which false detections are counted: all but close-ups, if there are others
    megapixels: float
    false_detections: int


class Mistake(NamedTuple):
    score: float
    scene: Scene
    box: Float64Array


def calibrate(task: Task, cascade: Cascade) -> tuple[Cascade, HeldOut, list[Mistake]]:
    """The cascade with its threshold, what that gives, and all false candidates, worst first."""
    finder = Finder(cascade)
    # A close-up may show other objects at its edges, which nobody boxed.
    counted = {scene for scene in task.held_out if not scene.is_close_up} or set(task.held_out)
    true_scores, mistakes = [], []
    searches = task.pool.imap(lambda _, scene: finder.find(scene.read()), task.held_out)
    for scene, (boxes, scores) in zip(task.held_out, searches, strict=True):
        true = match_boxes(boxes, scene.boxes, OVERLAP)
        true_scores += scores[true].tolist()
        if scene in counted:
            mistakes += [Mistake(scores[k], scene, boxes[k]) for k in np.flatnonzero(~true)]
    mistakes.sort(key=lambda mistake: -mistake.score)

    megapixels = sum(scene.pixels for scene in counted) / 1e6
    threshold = _threshold(true_scores, mistakes[int(FALSE_PER_MEGAPIXEL * megapixels) :])
    objects = sum(len(scene.boxes) for scene in task.held_out)
    recall = sum(score >= threshold for score in true_scores) / objects
    false = sum(bool(mistake.score >= threshold) for mistake in mistakes)
    held_out = HeldOut(objects, recall, len(counted), megapixels, false)
    return replace(cascade, threshold=threshold), held_out, mistakes


def _threshold(true_scores: list[float], surplus: list[Mistake]) -> float:
    """Just above the first mistake too many, within reason.

    It is at least even odds, and a stray object in a background cannot raise it so far that more
    than a tenth of the objects found are lost.
    """
    if not surplus or not true_scores:
        return _EVEN_ODDS
    return max(_EVEN_ODDS, float(min(surplus[0].score + 1e-3, np.quantile(true_scores, 0.1))))
