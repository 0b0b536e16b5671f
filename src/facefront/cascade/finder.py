"""From a picture to one scored box an object: scan, thin out, verify, merge."""

import math
from collections.abc import Callable

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int64Array, UInt8Array
from facefront.cascade.convolution import final_outputs, unroll
from facefront.cascade.grid import EVERYWHERE, boxes_at, tiles_over
from facefront.cascade.model import Cascade, Verifier
from facefront.cascade.pyramid import Planes, start_pyramid
from facefront.cascade.scan import Program, compile_stages, scan
from facefront.cascade.suppression import suppress
from facefront.cascade.views import view_boxes
from facefront.compute.threads import ThreadGroup, shared_threads
from facefront.detection.boxes import box_centers, boxes_from_centers, set_aspect_ratio
from facefront.detection.detections import Detections

SAME_CANDIDATE = 0.5  # windows that overlap by more are verified once
WORTH_A_SECOND_LOOK = -3.0  # log odds
SAME_OBJECT, PART_OF_OBJECT = 0.3, 0.6  # see `suppress`
LARGEST_CORRECTION = 0.5
_FEWEST_VIEWS = 12  # in a task; fewer are not worth a thread
_MOST_VIEWS = 96  # more would leave the cache


class Finder:
    """A cascade made ready to run. It keeps nothing between calls, so threads may share it."""

    def __init__(self, cascade: Cascade) -> None:
        self.cascade = cascade
        self._program = compile_stages(cascade.stages, cascade.window)
        self._verifier = Verifying(cascade.verifier, cascade.window)

    def find(
        self,
        picture: UInt8Array,
        areas: Float64Array = EVERYWHERE,
        threads: ThreadGroup | None = None,
    ) -> Detections:
        """Every candidate in the `areas` (see `tiles_over`), whatever its score."""
        pyramid, finish = start_pyramid(picture, self.cascade.window)
        boxes = propose(self._program, self.cascade.window, pyramid, areas, threads, finish)
        odds, boxes = self._verifier(pyramid, boxes, threads)
        likely = np.flatnonzero(odds > WORTH_A_SECOND_LOOK)
        boxes = boxes[likely[suppress(boxes[likely], odds[likely], SAME_CANDIDATE)]]
        odds, boxes = self._verifier(pyramid, boxes, threads, both_ways=self.cascade.symmetric)
        kept = suppress(boxes, odds, SAME_OBJECT, PART_OF_OBJECT)
        return Detections(boxes[kept], np.logaddexp(0, odds[kept]))


def propose(
    program: Program,
    window: tuple[int, int],
    pyramid: Planes,
    areas: Float64Array = EVERYWHERE,
    threads: ThreadGroup | None = None,
    finish_pyramid: Callable[[], None] = lambda: None,
) -> Float64Array:
    """The best of each cluster of windows that pass every stage."""

    def scan_part(part: Int64Array) -> tuple[Int64Array, Float32Array]:
        if part[:, 0].any():
            finish_pyramid()
        return scan(program, *pyramid, part)

    tiles = tiles_over(pyramid.layout, *window, areas)
    threads = threads or shared_threads(1)
    shares = 1 if threads.size == 1 else 8 * threads.size
    work = np.cumsum(tiles[:, 3] * tiles[:, 4])
    ends = 1 - np.linspace(1, 0, shares + 1)[1:-1] ** 1.5  # ever smaller, so that all end together
    cuts = np.searchsorted(work, work.max(initial=0) * ends)
    parts = np.split(tiles, np.unique(cuts[cuts > 0]))
    # The smallest levels go first: one thread makes them while the others scan the picture itself.
    last, *others = threads.map(scan_part, [parts[-1], *parts[:-1]])
    finish_pyramid()
    positions, scores = (np.concatenate(column) for column in zip(*others, last, strict=True))
    boxes = boxes_at(positions, window)
    return boxes[suppress(boxes, scores, SAME_CANDIDATE)]


class Verifying:
    """A verifier made ready to run."""

    def __init__(self, verifier: Verifier, window: tuple[int, int]) -> None:
        self._shape, self._window = (verifier.height, verifier.width), window
        self._layers = unroll(verifier)

    def __call__(
        self,
        pyramid: Planes,
        boxes: Float64Array,
        threads: ThreadGroup | None = None,
        both_ways: bool = False,
    ) -> tuple[Float64Array, Float64Array]:
        """Each box's log odds, and the box corrected. `both_ways` averages in the mirror image."""
        if len(boxes) == 0:
            return np.empty(0), boxes

        def verify(batch: Float64Array) -> Float32Array:
            views = view_boxes(pyramid, batch, self._shape)
            verdicts = final_outputs(self._layers, views)[:, :5]
            if both_ways:
                mirrored = final_outputs(self._layers, views[:, :, ::-1].copy())[:, :5]
                mirrored[:, 1] *= -1
                verdicts = (verdicts + mirrored) / 2
            return verdicts

        boxes = set_aspect_ratio(boxes, self._window)
        threads = threads or shared_threads(1)
        even = threads.size * math.ceil(len(boxes) / (threads.size * _MOST_VIEWS))
        batches = np.array_split(boxes, min(even, math.ceil(len(boxes) / _FEWEST_VIEWS)))
        verdicts = np.concatenate(threads.map(verify, batches), dtype=np.float64)
        corrections = verdicts[:, 1:].clip(-LARGEST_CORRECTION, LARGEST_CORRECTION)
        middles = box_centers(boxes) + corrections[:, :2] * boxes[:, 2:]
        return verdicts[:, 0], boxes_from_centers(
            middles, boxes[:, 2:] * np.exp(corrections[:, 2:])
        )
