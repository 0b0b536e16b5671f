"""Deciding what to hide: in a picture by confidence, in video also by the frames around it."""

from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple, TypeVar

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array
from facefront.detection.boxes import box_sizes, pairwise_iou
from facefront.detection.detections import Detections
from facefront.detection.tracking import Tracks
from facefront.video.scanning import Shown

S = TypeVar("S", bound=Shown)

DOUBTFUL = 0.5  # of the confidence needed: candidates from there up are shown for review
HOLD_SECONDS = 0.5  # before an object is first found, and after it is last found
_HOLD_FRAMES = (2, 30)  # at the least and most: so many frames wait in memory
_SAME_OBJECT = 0.3  # IoU with a track's last box, at which a doubtful candidate continues it
_GROWTH = 0.25  # of a guessed box's size, at the end of the hold
_SPEED_FROM = 5  # sightings
_SPEED_LASTS = 3  # times as long as it was measured for: the jitter of two boxes is no speed
_SPEED_AFTER = 5  # frames to wait after a first sighting, to learn where the object came from
_COVERED = 0.7  # of a doubtful candidate inside a hidden box, at which it is no news


class Bar(NamedTuple):
    """The confidence that a box needs to be hidden: `least`, and up to `most` for a large one.

    A false box that is large spoils the picture, and a real object that is large is seldom in
    doubt. So the bar rises between two `sizes`, which are shares of the picture's shorter side.
    """

    least: float
    most: float
    sizes: tuple[float, float] = (0, 1)

    def is_met(self, found: Detections, shape: tuple[int, int], part: float = 1) -> BoolArray:
        needed = np.interp(box_sizes(found.boxes) / min(shape), self.sizes, (self.least, self.most))
        met: BoolArray = found.confidences >= part * needed
        return met


class Mark(NamedTuple):
    """A box to hide, or a doubtful one to show to whoever checks the work."""

    box: tuple[float, ...]  # x, y, width and height before padding, to a tenth of a pixel
    hidden: bool
    confidence: float | None = None  # None if no detector gave it
    track: int | None = None


def hidden_boxes(marks: Iterable[Mark]) -> Float64Array:
    return np.array([mark.box for mark in marks if mark.hidden], np.float64).reshape(-1, 4)


def marks_of(found: Detections, bar: Bar, shape: tuple[int, int]) -> list[Mark]:
    """Those of one picture: hidden if they meet the `bar`, and doubtful if they nearly do."""
    is_sure = bar.is_met(found, shape)
    hidden = _marks(found.select(is_sure), True)
    return hidden + _doubtful(found.select(~is_sure & bar.is_met(found, shape, DOUBTFUL)), hidden)


def hold_frames(rate: Fraction) -> int:
    return int(np.clip(round(HOLD_SECONDS * rate), *_HOLD_FRAMES))


def bridged_marks(
    frames: Iterable[tuple[S, Detections]], bar: Bar, hold: int
) -> Iterator[tuple[S, list[Mark]]]:
    """Each frame with its marks, a little over `hold` frames late.

    An object is also hidden for `hold` frames before and after each sighting, so a gap of twice
    that is closed. A doubtful candidate counts as a sighting where an object just was.
    """
    tracks, trails = Tracks(longest_gap=2 * hold), dict[int, _Trail]()
    waiting = deque[tuple[S, list[Mark], Detections]]()

    def release() -> tuple[S, list[Mark]]:
        frame, marks, doubtful = waiting.popleft()
        for track in sorted(trails.keys() - {mark.track for mark in marks}):
            box = trails[track].guess(frame.number, hold)
            if box is not None and is_visible(box, frame.shape):
                marks.append(Mark(tuple(box.round(1).tolist()), True, None, track))
            elif trails[track].frames[-1] < frame.number - 2 * hold:
                del trails[track]
        return frame, marks + _doubtful(doubtful, marks)

    for frame, found in frames:
        recent = [one.boxes[-1] for one in trails.values() if one.frames[-1] >= frame.number - hold]
        is_seen = _is_sighting(found, bar.is_met(found, frame.shape), np.reshape(recent, (-1, 4)))
        seen = found.select(is_seen)
        numbers = tracks.number(seen.boxes, seen.classes).tolist()
        for track, box in zip(numbers, seen.boxes, strict=True):
            trails.setdefault(track, _Trail(hold + _SPEED_AFTER + _SPEED_FROM)).add(
                frame.number, box
            )
        marks = [m._replace(track=n) for m, n in zip(_marks(seen, True), numbers, strict=True)]
        waiting.append((frame, marks, found.select(~is_seen)))
        if len(waiting) > hold + _SPEED_AFTER:
            yield release()
    while waiting:
        yield release()


def is_visible(box: Float64Array, shape: tuple[int, int]) -> bool:
    """Whether a pixel of the box lies in a picture of `shape`."""
    return bool((box[:2] <= np.subtract(shape[::-1], 1)).all() and (box[:2] + box[2:] >= 1).all())


class _Trail:
    """A track's latest sightings."""

    def __init__(self, length: int) -> None:
        self.frames, self.boxes = deque[int](maxlen=length), deque[Float64Array](maxlen=length)

    def add(self, frame: int, box: Float64Array) -> None:
        self.frames.append(frame)
        self.boxes.append(box)

    def guess(self, frame: int, hold: int) -> Float64Array | None:
        """Where the object is in a frame without a sighting; None if none is within `hold`."""
        if (distance := min(abs(seen - frame) for seen in self.frames)) > hold:
            return None
        after, last = bisect(self.frames, frame), len(self.frames) - 1
        if 0 < after <= last:
            box = self._on_line(after - 1, after, frame)
        else:  # it may have stood still, or moved as it did nearest in time
            ends = (last, max(0, last - _SPEED_FROM)) if after else (0, min(last, _SPEED_FROM))
            still = self.boxes[ends[0]]
            near, far = (self.frames[end] for end in ends)
            until = min(frame, near + _SPEED_LASTS * (near - far), key=lambda at: abs(at - near))
            moved = self._on_line(*ends, until) if last else still
            shift = moved[:2] + moved[2:] / 2 - still[:2] - still[2:] / 2
            box = still + np.concatenate([np.minimum(shift, 0), np.abs(shift)])
        growth = box[2:] * _GROWTH * distance / hold
        grown: Float64Array = box + np.concatenate([-growth / 2, growth])
        return grown

    def _on_line(self, first: int, second: int, frame: int) -> Float64Array:
        share = (frame - self.frames[first]) / (self.frames[second] - self.frames[first])
        return self.boxes[first] + share * (self.boxes[second] - self.boxes[first])


def _is_sighting(found: Detections, is_sure: BoolArray, recent: Float64Array) -> BoolArray:
    """The sure detections, and for each `recent` box that has none, the best one near it."""
    is_seen = is_sure.copy()
    for is_near in pairwise_iou(recent, found.boxes) >= _SAME_OBJECT:
        is_seen[np.flatnonzero(is_near)[:1]] = True  # detections come best first
    return is_seen


def _marks(found: Detections, hidden: bool) -> list[Mark]:
    pairs = zip(found.boxes.round(1).tolist(), found.confidences.round(3).tolist(), strict=True)
    return [Mark(tuple(box), hidden, confidence) for box, confidence in pairs]


def _doubtful(found: Detections, hidden: list[Mark]) -> list[Mark]:
    own, covers = found.boxes[:, None], hidden_boxes(hidden)[None]
    ends = np.minimum(own[..., :2] + own[..., 2:], covers[..., :2] + covers[..., 2:])
    shared = (ends - np.maximum(own[..., :2], covers[..., :2])).clip(0).prod(axis=2)
    is_news = shared.max(axis=1, initial=0) < _COVERED * found.boxes[:, 2:].prod(axis=1)
    return _marks(found.select(is_news), False)
