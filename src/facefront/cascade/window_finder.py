"""Scanning with windows under a user's limits of size."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from facefront.base.arrays import UInt8Array
from facefront.base.limits import MAX_PIXELS, check_limit
from facefront.cascade.attention import Attention
from facefront.cascade.finder import PART_OF_OBJECT, SAME_OBJECT, Finder
from facefront.cascade.grid import EVERYWHERE
from facefront.cascade.model import Cascade, SingleNetwork
from facefront.cascade.pyramid import SCALE_STEP
from facefront.cascade.single_network import SingleNetworkFinder
from facefront.cascade.suppression import suppress
from facefront.compute.memory import keep_freed_memory
from facefront.compute.threads import shared_threads
from facefront.detection.boxes import non_max_suppression
from facefront.detection.detections import Detections, concatenate
from facefront.detection.model import Limits

_WORTH_WATCHING = 1 / 8  # of the threshold
_WORTH_THREADS = 200_000  # pixels


class Watch(NamedTuple):
    """Where to look in a video's next frame, as it is and enlarged."""

    usual: Attention
    enlarged: Attention


class WindowFinder:
    """A cascade or a single network, made ready to run. Threads may share it."""

    def __init__(self, fitted: Cascade | SingleNetwork) -> None:
        self._finder = (
            Finder(fitted) if isinstance(fitted, Cascade) else SingleNetworkFinder(fitted)
        )
        self._window = fitted.window
        keep_freed_memory()

    def watch(self, full_scan_every: int) -> Watch:
        return Watch(*(Attention(self._window, full_scan_every) for _ in Watch._fields))

    def find(
        self, picture: UInt8Array, limits: Limits, jobs: int | None = 1, watch: Watch | None = None
    ) -> Detections:
        """The candidates in a grey picture. Some may lie just outside the limits."""
        usual = self._scan(picture, 1.0, limits, jobs, watch and watch.usual)
        width = self._window[1]
        if limits.min_size is None or limits.min_size >= width:
            return usual
        # The enlarged picture only adds small objects, so a lower limit never loses a large one.
        small = limits._replace(max_size=min(limits.max_size, width * SCALE_STEP))
        added = self._scan(picture, width / limits.min_size, small, jobs, watch and watch.enlarged)
        both = concatenate([usual, added])
        apart = suppress(both.boxes, both.scores, SAME_OBJECT, PART_OF_OBJECT)
        both = both.select(np.union1d(np.arange(len(usual.scores)), apart))
        return both.select(non_max_suppression(both.boxes, both.scores, SAME_OBJECT))

    def _scan(
        self,
        picture: UInt8Array,
        zoom: float,
        limits: Limits,
        jobs: int | None,
        attention: Attention | None,
    ) -> Detections:
        scanned = _enlarged(picture, zoom)
        areas = (EVERYWHERE if attention is None else attention.areas(scanned)).copy()
        # An object near a limit may be proposed by a window just beyond it.
        areas[:, 4] = np.maximum(areas[:, 4], (limits.min_size or 0) * zoom / SCALE_STEP)
        areas[:, 5] = np.minimum(areas[:, 5], limits.max_size * zoom * SCALE_STEP)
        threads = shared_threads(jobs)
        is_large = scanned.size >= _WORTH_THREADS
        boxes, scores = self._finder.find(scanned, areas, threads if is_large else None)
        if attention is not None:
            attention.remember(boxes[scores >= limits.threshold * _WORTH_WATCHING])
        return Detections(boxes * np.divide(picture.shape, scanned.shape)[[1, 0, 1, 0]], scores)


def _enlarged(picture: UInt8Array, zoom: float) -> UInt8Array:
    if zoom == 1:
        return picture
    height, width = (round(side * zoom) for side in picture.shape)
    check_limit(height * width, MAX_PIXELS, "pixels", "the enlarged picture", "raise `min_size`")
    return np.array(Image.fromarray(picture).resize((width, height), Image.Resampling.BICUBIC))
