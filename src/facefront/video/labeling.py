"""Labeling detected objects with a classifier from `tune` or `evolve`, once for each track."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline

from facefront.base.arrays import UInt8Array
from facefront.base.errors import InputError
from facefront.classify.predict import load_classifier
from facefront.classify.reframing import Reframer
from facefront.detection.detector import Detector
from facefront.media.images import to_gray
from facefront.video.reader import ScannedFrame
from facefront.video.results import PendingResult
from facefront.vision.windows import warp_windows

LABEL_FRAMES = 30  # a track is labeled from so many frames, counted from its first


@dataclass
class ObjectLabel:
    """The label of one track, or of one object in an image, and the windows that will decide it."""

    first_frame: int
    windows: list[UInt8Array] = field(default_factory=list)  # emptied once it is labeled
    label: object = None
    probability: float | None = None


class Labeler:
    """Frames a `detector`'s boxes as a classifier's training images were, and classifies them."""

    def __init__(self, model: object, detector: Detector, jobs: int | None) -> None:
        """Load the image classifier `model`, and check that `detector` can frame objects for it."""
        classifier = load_classifier(model, jobs)
        if (framing := classifier.inputs.framing) is None:
            raise InputError("`classify` needs a model of images, and this one takes a table")
        self._model, self._shape = classifier.model, framing.shape
        self._reframer = Reframer(framing, detector)
        self.class_names = [str(name) for name in getattr(self._model, "classes_", ())]

    def collect_windows(
        self, scanned: ScannedFrame, track_ids: Sequence[int], tracks: dict[int, ObjectLabel]
    ) -> list[ObjectLabel]:
        """Return each detection's `ObjectLabel`, adding a crop to classify if its track is new.

        `tracks` holds the labels of the file's tracks by ID, and new ones are added to it.
        """
        number = scanned.frame.number
        objects = [tracks.setdefault(track_id, ObjectLabel(number)) for track_id in track_ids]
        if young := [i for i, obj in enumerate(objects) if number < obj.first_frame + LABEL_FRAMES]:
            placements = self._reframer.place(scanned.pixels, scanned.detections[young])
            windows = warp_windows(to_gray(scanned.pixels), placements, self._shape)
            for index, window in zip(young, np.rint(windows).astype(np.uint8), strict=True):
                objects[index].windows.append(window)
        return objects

    def add_labels(self, results: Iterable[PendingResult]) -> Iterator[PendingResult]:
        """Yield the results with labels, delaying a frame with a new object to gather its crops.

        An object is classified from its first `LABEL_FRAMES` frames.
        """
        queue = deque[PendingResult]()
        for pending in results:
            queue.append(pending)
            while len(queue) == LABEL_FRAMES or (queue and not _unlabeled([queue[0]])):
                yield self._label_oldest(queue)
        while queue:
            yield self._label_oldest(queue)

    def _label_oldest(self, queue: deque[PendingResult]) -> PendingResult:
        """Remove the first result from the queue, and return it with labels and probabilities."""
        oldest = queue.popleft()
        if objects := _unlabeled([oldest]):
            # A classifier labels many windows far faster together than one by one.
            self._classify(objects + _unlabeled(p for p in queue if p.result.tracks is None))
        labels = [obj.label for obj in oldest.objects]
        probabilities = [obj.probability for obj in oldest.objects]
        result = replace(oldest.result, labels=labels, probabilities=probabilities)
        return oldest._replace(result=result)

    def _classify(self, objects: Sequence[ObjectLabel]) -> None:
        """Give each object the label that most of its windows get, and its mean probability.

        A regression model gives the mean of its predictions, and no probability.
        """
        model = self._model
        X: Any = np.array([window for obj in objects for window in obj.windows])
        if isinstance(model, Pipeline) and len(model) > 1:  # compute the features only once
            X, model = model[:-1].transform(X), model[-1]
        predictions = model.predict(X)
        probabilities = None if is_regressor(model) else model.predict_proba(X)
        rows = slice(0, 0)
        for obj in objects:
            rows, obj.windows = slice(rows.stop, rows.stop + len(obj.windows)), []
            if probabilities is None:
                obj.label = float(predictions[rows].mean())
                continue
            means = probabilities[rows].mean(axis=0)
            votes = (predictions[rows, None] == model.classes_).sum(axis=0)
            best = np.lexsort([means, votes])[-1]
            obj.label, obj.probability = model.classes_.tolist()[best], float(means[best])


def _unlabeled(results: Iterable[PendingResult]) -> list[ObjectLabel]:
    """List the objects of these results that have no label yet."""
    return [obj for pending in results for obj in pending.objects if obj.windows]
