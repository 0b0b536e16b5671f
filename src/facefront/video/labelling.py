"""Labelling what a detector found, with a classifier from `tune` or `evolve`."""

from typing import Any

import numpy as np

from facefront.base.arrays import UInt8Array
from facefront.base.errors import InputError
from facefront.classify.classifier import Classifier
from facefront.classify.reframing import Reframer
from facefront.detection.detections import Detections
from facefront.detection.detector import Detector
from facefront.media.images import to_gray
from facefront.vision.warping import cut_windows


class Labeller:
    """Frames each of the `detector`'s boxes as the classifier's training pictures were framed."""

    def __init__(self, classifier: Classifier, detector: Detector) -> None:
        framing = classifier.inputs.framing
        if framing is None:
            raise InputError("`classify` needs a model of pictures, and this one takes a table")
        self._model, self._shape = classifier.model, framing.shape
        self._reframer = Reframer(framing, detector)
        self.names = [str(name) for name in getattr(self._model, "classes_", ())]

    def cut(self, picture: UInt8Array, found: Detections) -> UInt8Array:
        """The classifier's window for each detection in a grey or RGB picture."""
        if not found:
            return np.empty((0, *self._shape), np.uint8)
        placements = self._reframer.place(picture, found)
        return np.rint(cut_windows(to_gray(picture), placements, self._shape)).astype(np.uint8)

    def labels(self, windows: UInt8Array) -> list[Any]:
        return list(self._model.predict(windows).tolist()) if len(windows) else []
