"""Finding the objects of a video often enough to hide them, also those that lie sideways."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np

from facefront.base.arrays import UInt8Array
from facefront.convnet.model import ConvNet
from facefront.detection.boxes import pairwise_iou
from facefront.detection.detections import Detections, concatenate, confidence_to_score
from facefront.detection.detector import Detector
from facefront.detection.model import Limits
from facefront.detection.motion import Motion, blocks_around, parts_over, scan_parts

LOOKS_A_SECOND, MOST_TURNS = 12, 5  # when much of the frame changes; frames from one to the next
_SAME_OBJECT = 0.3  # IoU
_WORTH_FOLLOWING = 0.5  # the confidence of an object that was found turned


class Follower:
    """Scans every `interval`-th frame whole and, with `rotations`, turned.

    In the others it scans upright what `Motion` picks, and turns only what lies around an object
    that was found turned. It may skip a few frames, so the caller has to bridge gaps. `detect` is
    the detector's method with all options given but `threshold` and `rotations`.
    """

    def __init__(
        self,
        detector: Detector,
        detect: Callable[..., Detections],
        confidence: float,
        rotations: bool,
        interval: int,
        rate: Fraction,
    ) -> None:
        network = detector.model  # one that resizes every picture would enlarge a part
        self._is_whole = isinstance(network, ConvNet) and network.scaling.input_size is not None
        self._detect, self._limits = detect, Limits(confidence_to_score(confidence))
        self._rotations, self._interval = rotations, interval
        self._turns = int(np.clip(round(rate / LOOKS_A_SECOND), 1, MOST_TURNS))
        self._motion = Motion(1 if self._is_whole else interval, self._turns, bridges_gaps=True)
        self._frames, self._turned = 0, np.empty((0, 4))

    def find(self, frame: UInt8Array) -> Detections:
        """The objects of the next frame, best first."""
        upright = self._motion.find(frame, self._limits, self._scan)
        upright = upright.select(upright.scores >= self._limits.threshold)
        since, self._frames = self._frames % self._interval, self._frames + 1
        if not self._rotations or (since and (since % self._turns or not len(self._turned))):
            return upright
        scan = partial(self._scan, limits=self._limits, rotations=True)
        if since == 0 or self._is_whole:
            turned = scan(frame)
        else:
            turned = scan_parts(frame, parts_over(blocks_around(self._turned, frame.shape)), scan)
        # Where both have an object, the surer stays; but a sure upright one always does.
        is_same = pairwise_iou(turned.boxes, upright.boxes) >= _SAME_OBJECT
        is_sure = upright.confidences >= _WORTH_FOLLOWING
        yields = is_same & (is_sure | (upright.scores >= turned.scores[:, None]))
        turned = turned.select(new := np.flatnonzero(~yields.any(axis=1)))
        self._turned = turned.boxes[turned.confidences >= _WORTH_FOLLOWING]
        found = concatenate([upright.select(is_same[new].sum(axis=0) == 0), turned])
        return found.select(np.argsort(-found.scores, kind="stable"))

    def _scan(self, pixels: UInt8Array, limits: Limits, rotations: bool = False) -> Detections:
        return self._detect(pixels, threshold=limits.threshold, rotations=rotations)
