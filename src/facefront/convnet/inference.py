"""From a picture to its detections: scan its pyramid, suppress duplicates, take further votes."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from facefront.base.arrays import Float64Array, UInt8Array
from facefront.compute.threads import effective_n_jobs
from facefront.convnet.close_ups import LEAST_DOUBTFUL, Scan, with_close_ups
from facefront.convnet.model import ConvNet
from facefront.convnet.pyramid import Level, pyramid
from facefront.convnet.scan import GridScanner
from facefront.convnet.voting import LEAST_VOTE, pooled
from facefront.detection.boxes import box_sizes, non_max_suppression
from facefront.detection.detections import Detections, concatenate, confidence_to_score
from facefront.detection.model import Limits

if TYPE_CHECKING:
    from facefront.detection.motion import Motion


class ConvNetFinder:
    """A network made ready to run. Threads may share it."""

    def __init__(self, network: ConvNet) -> None:
        self.network = network
        self._scanners = [GridScanner(network)]
        if network.second_stride:
            self._scanners.append(GridScanner(network, network.second_stride))

    def watch(self, full_scan_every: int) -> "Motion | None":
        """None if every frame is scanned whole, as it must be where its size sets the scale."""
        if full_scan_every == 1 or self.network.scaling.input_size is not None:
            return None
        from facefront.detection.motion import Motion  # SciPy is slow to import.

        return Motion(full_scan_every)

    def find(
        self,
        picture: UInt8Array,
        limits: Limits,
        jobs: int | None = 1,
        watch: "Motion | None" = None,
    ) -> Detections:
        """The objects of at least a score in an RGB picture. Boxes can reach past its edges.

        The sizes only choose the levels: objects just outside them may be found too.
        """
        if watch is not None:
            return watch.find(picture, limits, lambda part, lower: self.find(part, lower, jobs))
        # A view with reversed channels is read as it lies in memory, by reversed filters.
        is_reversed = picture.strides[2] < 0
        pixels = picture[..., ::-1] if is_reversed else picture
        threads = effective_n_jobs(jobs)
        scans = [
            partial(one.scan, threads=threads, is_reversed=is_reversed) for one in self._scanners
        ]
        levels = pyramid(pixels, self.network.scaling, limits.min_size, limits.max_size)
        least = self._least_candidate(limits.threshold)
        found, *others = (self._in_levels(scan, levels, least, pixels.shape) for scan in scans)
        if others:
            found = pooled(found, others[0], self.network.nms_iou)
        if most := self.network.close_ups:
            copies = [pixels, *(scaled for level, scaled in levels if level.scale < 1)]
            found = self._distinct(with_close_ups(found, most, copies, scans[0]))
        return found

    def _least_candidate(self, threshold: float) -> float:
        """The score that a cell needs. One that is voted on may yet pass a higher threshold."""
        if self.network.second_stride:
            return LEAST_VOTE
        least = min(threshold, LEAST_DOUBTFUL) if self.network.close_ups else threshold
        return max(least, confidence_to_score(self.network.least_confidence))

    def _in_levels(
        self,
        scan: Scan,
        levels: Sequence[tuple[Level, UInt8Array]],
        least: float,
        shape: Sequence[int],
    ) -> Detections:
        """The objects of a picture of `shape`, each from a level that suits its size."""
        parts = []
        for level, scaled in levels:
            found = scan(scaled, least)
            sizes = box_sizes(found.boxes)
            found = found.select((level.smallest <= sizes) & (sizes <= level.largest))
            parts.append(_stretched(found, np.divide(shape[1::-1], scaled.shape[1::-1])))
        return self._distinct(concatenate(parts))

    def _distinct(self, found: Detections) -> Detections:
        return found.select(
            non_max_suppression(found.boxes, found.scores, self.network.nms_iou, found.classes)
        )


def _stretched(found: Detections, factors: Float64Array) -> Detections:
    landmarks = None if found.landmarks is None else found.landmarks * factors
    return Detections(found.boxes * np.tile(factors, 2), found.scores, found.classes, landmarks)
