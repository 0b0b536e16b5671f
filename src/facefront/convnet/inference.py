"""The steps of detection with a `ConvNet`: scan the image pyramid, suppress, and rescore."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from facefront.base.arrays import UInt8Array
from facefront.compute.memory import keep_freed_memory
from facefront.compute.threads import effective_n_jobs
from facefront.convnet.context import apply_context, min_score_before_context
from facefront.convnet.model import ConvNet
from facefront.convnet.pyramid import PyramidLevel, build_pyramid
from facefront.convnet.refiner import refine
from facefront.convnet.rescoring import (
    MIN_RESCORED_SCORE,
    MIN_VOTE_SCORE,
    Scan,
    merge_by_voting,
    rescore_on_crops,
    suppress_duplicates,
)
from facefront.convnet.runtime import ForwardPass
from facefront.convnet.scanner import TileScanner
from facefront.detection.boxes import box_sizes
from facefront.detection.detections import Detections, concatenate, confidence_to_score, rescale
from facefront.detection.model import Limits


class ConvNetFinder:
    """The whole inference pipeline of one `ConvNet`. Threads may share it."""

    def __init__(self, network: ConvNet) -> None:
        """Create a scanner for the network, and a second one if it has a `second_stride`."""
        keep_freed_memory()
        self.network = network
        strides = filter(None, [network.layers[0].stride, network.second_stride])
        self._scanners = [TileScanner(network, stride) for stride in strides]
        refiner = network.refiner
        self._refiner = refiner and ForwardPass(refiner.layers, refiner.activation_ranges)

    def find(self, image: UInt8Array, limits: Limits, jobs: int | None = 1) -> Detections:
        """Find the objects in an RGB image of shape (height, width, 3), best first.

        Boxes are not clipped to the image. `limits` only spare work, so detections just outside
        them may be returned too.
        """
        # A view with reversed channels is read as it lies in memory, by reversed filters.
        is_bgr, network = image.strides[2] < 0, self.network
        image = image[..., ::-1] if is_bgr else image
        threads = effective_n_jobs(jobs)
        scans = [partial(each.scan, threads=threads, is_bgr=is_bgr) for each in self._scanners]
        pyramid = build_pyramid(image, network.scaling, limits.min_size, limits.max_size)
        detections, *second = (self._scan_pyramid(scan, image, pyramid, limits) for scan in scans)
        if second:
            detections = merge_by_voting(detections, second[0], network.nms_iou)
        if network.max_rescored:
            images = [image, *(resized for level, resized in pyramid if level.scale < 1)]
            if self._refiner:
                forward = partial(self._refiner, threads=threads, is_bgr=is_bgr)
                detections = refine(detections, network, images, forward)
            else:
                detections = rescore_on_crops(detections, network.max_rescored, images, scans[0])
            detections = suppress_duplicates(detections, network.nms_iou)
        if network.crowd_weight or network.size_weight:
            detections = apply_context(detections, network.crowd_weight, network.size_weight)
        return detections

    def _min_candidate_score(self, threshold: float) -> float:
        """Return the lowest score to keep from a scan, for a final score `threshold`.

        A second scan, rescoring or its peers can still raise a box's score, so it may be lower.
        """
        if self.network.second_stride:
            return MIN_VOTE_SCORE
        if self.network.crowd_weight:
            threshold = min_score_before_context(threshold, self.network.crowd_weight)
        if self.network.max_rescored:
            min_refined = confidence_to_score(self.network.min_refined_confidence)
            threshold = min(threshold, min_refined if self._refiner else MIN_RESCORED_SCORE)
        return max(threshold, confidence_to_score(self.network.min_confidence))

    def _scan_pyramid(
        self,
        scan: Scan,
        image: UInt8Array,
        pyramid: Sequence[tuple[PyramidLevel, UInt8Array]],
        limits: Limits,
    ) -> Detections:
        """Scan each level for its range of sizes, apply NMS, and return boxes in `image`."""
        min_score, parts = self._min_candidate_score(limits.threshold), []
        for level, resized in pyramid:
            candidates = scan(resized, min_score)
            sizes = box_sizes(candidates.boxes)
            candidates = candidates[(level.min_size <= sizes) & (sizes <= level.max_size)]
            parts.append(rescale(candidates, np.divide(image.shape[1::-1], resized.shape[1::-1])))
        return suppress_duplicates(concatenate(parts), self.network.nms_iou)
