"""Choosing the default threshold, by running the finished cascade on the held-out pictures."""

from dataclasses import dataclass, replace

import numpy as np

from facefront.compute.arrays import Doubles
from facefront.detection.boxes import hits
from facefront.detection.cascade import Cascade
from facefront.detection.search import Finder
from facefront.detection.training.scenes import Scene
from facefront.detection.training.task import Task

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


def calibrate(task: Task, cascade: Cascade) -> tuple[Cascade, HeldOut]:
    finder = Finder(cascade)

    def try_scene(_: None, scene: Scene) -> tuple[Doubles, Doubles]:
        found = finder.find(scene.read())
        true = hits(found.boxes, scene.boxes, OVERLAP)
        return found.scores[true], found.scores[~true]

    true, false = zip(*task.pool.map(try_scene, task.held_out), strict=True)
    # A close-up may show other objects at its edges, which nobody boxed.
    wide = [k for k, scene in enumerate(task.held_out) if not scene.is_close_up] or range(
        len(false)
    )
    true_scores, false_scores = np.concatenate(true), np.concatenate([false[k] for k in wide])
    megapixels = sum(task.held_out[k].pixels for k in wide) / 1e6
    threshold = _threshold(true_scores, false_scores, int(FALSE_PER_MEGAPIXEL * megapixels))
    objects = sum(len(scene.boxes) for scene in task.held_out)
    recall = np.count_nonzero(true_scores >= threshold) / objects
    mistakes = int(np.count_nonzero(false_scores >= threshold))
    held_out = HeldOut(objects, float(recall), len(wide), megapixels, mistakes)
    return replace(cascade, threshold=threshold), held_out


def _threshold(true_scores: Doubles, false_scores: Doubles, allowed: int) -> float:
    """Just above the first false score too many, within reason.

    It is at least even odds, and a stray object in a background cannot raise it so far that more
    than a tenth of the objects found are lost.
    """
    surplus = np.sort(false_scores)[::-1][allowed:]
    if len(surplus) == 0 or len(true_scores) == 0:
        return _EVEN_ODDS
    return max(_EVEN_ODDS, float(min(surplus[0] + 1e-3, np.quantile(true_scores, 0.1))))
