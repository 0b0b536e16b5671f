"""Scoring a network on the validation images, and calibrating its confidences on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from facefront.base.arrays import UInt8Array
from facefront.compute.threads import ThreadGroup
from facefront.convnet.model import BOX_CHANNELS, ConvNet, Scaling
from facefront.convnet.pyramid import count_macs, resize_image
from facefront.data.boxes import LabeledImage
from facefront.detection.detections import Detections, confidence_to_score, score_to_logit
from facefront.detection.metrics import match_detections, mean_average_precision
from facefront.detection.model import Limits
from facefront.media.images import read_rgb

OVERSAMPLING = 1.5  # images are kept this much larger than the input, for zooms and larger children

_MIN_RAW_CONFIDENCE = 0.05  # of a candidate, before calibration
_MIN_CALIBRATION_SAMPLES = 10  # true positives, and as many false positives
_SLOPE_RANGE = (0.5, 5.0)  # a calibration outside it is not trusted
_DEFAULT_CONFIDENCE = 0.4  # a calibrated detector has about its best F1 there


@dataclass(frozen=True, eq=False)
class ConvNetIndividual:
    """A trained network, with its multiply-adds for a typical image and its validation mAP50.

    Its calibrated logits are `slope` times its own, plus `offset` (Platt scaling).
    """

    network: ConvNet
    cost: float
    map50: float
    slope: float = 1.0
    offset: float = 0.0

    @property
    def error(self) -> float:
        """One minus the mAP50, which the search minimizes."""
        return 1 - self.map50

    def calibrated_network(self) -> ConvNet:
        """Return the network to save: in float16, with the calibration folded into its heads."""
        class_rows = slice(BOX_CHANNELS, BOX_CHANNELS + len(self.network.class_names))
        layers = [layer.astype(np.float32) for layer in self.network.layers]  # copies
        for head in (layers[index] for index in self.network.heads):
            head.weights[class_rows] *= self.slope
            head.biases[class_rows] = self.slope * head.biases[class_rows] + self.offset
        min_confidence = expit(self.slope * logit(_MIN_RAW_CONFIDENCE) + self.offset)
        return replace(
            self.network,
            layers=tuple(layer.astype(np.float16) for layer in layers),
            threshold=confidence_to_score(_DEFAULT_CONFIDENCE),
            min_confidence=float(np.clip(min_confidence, 1e-4, 0.02)),
        )


class ValidationSet:
    """The first of `images`, decoded, up to about `max_pixels` at the network's input size."""

    def __init__(self, images: Sequence[LabeledImage], scaling: Scaling, max_pixels: float) -> None:
        """Decode and downscale `images` in order, until they reach `max_pixels` at input size."""
        self.median_image = sorted(images, key=lambda im: im.width * im.height)[len(images) // 2]
        self._labels: list[LabeledImage] = []
        self._images: list[UInt8Array] = []
        for image in images:
            input_scale = scaling.scale(image.height, image.width)
            scale = min(1, OVERSAMPLING * input_scale)
            shape = max(1, round(image.height * scale)), max(1, round(image.width * scale))
            self._labels.append(replace(image, boxes=image.boxes * scale))
            self._images.append(resize_image(read_rgb(image.path), *shape))
            if (max_pixels := max_pixels - image.width * image.height * input_scale**2) <= 0:
                break

    def cost(self, network: ConvNet) -> float:
        """Count the multiply-adds that `network` takes for the image of median size."""
        return count_macs(network, self.median_image.height, self.median_image.width)

    def evaluate(self, network: ConvNet, threads: ThreadGroup) -> ConvNetIndividual:
        """Run `network` on the images, and return it with its cost, mAP50 and calibration."""
        model = replace(network, min_confidence=_MIN_RAW_CONFIDENCE)
        detections = threads.map(lambda image: model.predict(image, Limits()), self._images)
        map50 = mean_average_precision(self._labels, detections, network.class_names).map50 or 0.0
        calibration = _fit_platt_scaling(self._labels, detections)
        return ConvNetIndividual(network, self.cost(network), map50, *calibration)


def _fit_platt_scaling(
    labels: Sequence[LabeledImage], detections: Sequence[Detections]
) -> tuple[float, float]:
    """Fit the slope and offset that turn logits into those of being a true positive at IoU 0.5.

    Returns (1, 0), which changes nothing, if detections are too few or the fit is implausible.
    """
    scores, is_true = match_detections(labels, detections).scored_detections()
    if min(is_true.sum(), (~is_true).sum()) < _MIN_CALIBRATION_SAMPLES:
        return 1.0, 0.0
    fit = LogisticRegression().fit(score_to_logit(scores)[:, None], is_true)
    slope, offset = float(fit.coef_[0, 0]), float(fit.intercept_[0])
    return (slope, offset) if _SLOPE_RANGE[0] <= slope <= _SLOPE_RANGE[1] else (1.0, 0.0)
