"""Scoring a network on held-out pictures, and calibrating its confidences there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from facefront.base.arrays import UInt8Array
from facefront.compute.threads import ThreadGroup, shared_threads
from facefront.convnet.inference import ConvNetFinder
from facefront.convnet.model import BOX_CHANNELS, ConvNet, Layer, Scaling
from facefront.convnet.pyramid import count_macs, resized
from facefront.data.boxes import LabeledImage
from facefront.detection.detections import Detections, confidence_to_score
from facefront.detection.metrics import match, mean_average_precision
from facefront.detection.model import Limits
from facefront.media.images import read_rgb

LEAST_RAW_CONFIDENCE = 0.05  # of a candidate, before calibration

_SPARE_DETAIL = 1.5  # for children whose input is larger
_FEWEST_TO_CALIBRATE = 10  # true detections, and false ones
_USUAL_CONFIDENCE = 0.4  # a calibrated detector has about its best F1 there
_SLOPES = (0.5, 5.0)


@dataclass(frozen=True, eq=False)
class Member:
    """A trained network, with its multiply-adds for a typical picture and its validation mAP50.

    Its calibrated log odds are `slope` times its own, plus `offset` (Platt scaling).
    """

    network: ConvNet
    cost: float
    map50: float
    slope: float = 1.0
    offset: float = 0.0

    @property
    def error(self) -> float:
        return 1 - self.map50

    def calibrated(self) -> ConvNet:
        """The network to store: calibrated, and in half precision."""
        classes = slice(BOX_CHANNELS, BOX_CHANNELS + len(self.network.class_names))

        def scaled(head: Layer) -> Layer:
            head = head.astype(np.float32)
            head.weights[classes] *= self.slope
            head.biases[classes] = self.slope * head.biases[classes] + self.offset
            return head

        layers = [scaled(layer) if layer.is_head else layer for layer in self.network.layers]
        least = expit(self.slope * logit(LEAST_RAW_CONFIDENCE) + self.offset)
        return replace(
            self.network,
            layers=tuple(layer.astype(np.float16) for layer in layers),
            threshold=confidence_to_score(_USUAL_CONFIDENCE),
            least_confidence=float(np.clip(least, 1e-4, 0.02)),
        )


class Validation:
    """Holds the first of `pictures`, up to about so many `pixels` as the network sees them."""

    def __init__(self, pictures: Sequence[LabeledImage], scaling: Scaling, pixels: float) -> None:
        self.typical = sorted(pictures, key=lambda one: one.width * one.height)[len(pictures) // 2]
        self._labels: list[LabeledImage] = []
        self._pictures: list[UInt8Array] = []
        for one in pictures:
            scale = scaling.scale(one.height, one.width)
            kept = min(1, _SPARE_DETAIL * scale)
            shape = max(1, round(one.height * kept)), max(1, round(one.width * kept))
            self._labels.append(replace(one, boxes=one.boxes * kept))
            self._pictures.append(resized(read_rgb(one.path), *shape))
            if (pixels := pixels - one.width * one.height * scale**2) <= 0:
                break

    def cost(self, network: ConvNet) -> float:
        return count_macs(network, self.typical.height, self.typical.width)

    def rate(self, network: ConvNet, threads: ThreadGroup | None = None) -> Member:
        finder = ConvNetFinder(replace(network, least_confidence=LEAST_RAW_CONFIDENCE))
        threads = threads or shared_threads(1)
        found = threads.map(lambda picture: finder.find(picture, Limits()), self._pictures)
        map50 = mean_average_precision(self._labels, found, network.class_names)["map50"] or 0.0
        return Member(network, self.cost(network), map50, *_platt(self._labels, found))


def _platt(labels: Sequence[LabeledImage], found: Sequence[Detections]) -> tuple[float, float]:
    """The slope and offset that turn log odds into those of an IoU of 0.5 with an object."""
    matches = match(labels, found, np.array([0.5]), [(0, np.inf)])
    true, false = matches.true[0, 0], matches.false[0, 0]
    if min(true.sum(), false.sum()) < _FEWEST_TO_CALIBRATE:
        return 1.0, 0.0
    odds = np.log(np.expm1(matches.scores[true | false]))
    fit = LogisticRegression().fit(odds[:, None], true[true | false])
    slope, offset = float(fit.coef_[0, 0]), float(fit.intercept_[0])
    return (slope, offset) if _SLOPES[0] <= slope <= _SLOPES[1] else (1.0, 0.0)
