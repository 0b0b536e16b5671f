"""The public detector."""

from facefront.detection.cascade import Cascade


class Detector:
    _fitted: Cascade

    def __init__(self, cascade: Cascade) -> None:
        self._fitted = cascade
