"""Turning a video's detections into masks that follow each object through its shot.

Detections are linked into tracks, the weak ones last, as in ByteTrack. A track is hidden once it
has a run of confident detections, which a false box seldom gives, and then in its weak ones too.
A small box needs a shorter run: small faces flicker, and a small false mask does little harm.
A frame's masks are decided some seconds after it was scanned, so they rest on later frames as much
as on earlier ones, and do not lag.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from facefront.anonymization.masks import (
    DOUBTFUL_FRACTION,
    SURE_CONFIDENCE,
    ConfidenceThreshold,
    Mask,
    is_in_image,
    lie_within,
)
from facefront.base.arrays import Float64Array
from facefront.detection.boxes import pairwise_iou
from facefront.detection.detections import Detections
from facefront.detection.frame_changes import MAX_FLASH
from facefront.detection.tracker import TrackMatcher

WEAK_FRACTION = 0.25  # of the threshold, from which a detection may belong to a track

_LOOKAHEAD = 3.0  # seconds
_HOLD = 0.5  # seconds for which a track is hidden before its first box and after its last, at most
_MIN_REACH = 0.1  # seconds that any track is held for; a gap may be twice as long
_MIN_EVIDENCE = 0.3  # seconds of faint detections in a row; a sure one counts for many
_MIN_SMALL_EVIDENCE = 0.05  # seconds, to which that falls with a box's area
_LARGE_SIZE = 0.2  # of the frame's shorter side, below which it starts to fall
_TRUSTED_EVIDENCE = 1.0  # seconds, from which a track is held longest and vouches for others
_FIRST_IOU = 0.5  # what a first detection is weighed with, and the least for any
_MIN_DOUBTFUL_TIME = 0.1  # seconds of near misses, from which a track is listed
_MAX_JERK = 0.15  # seconds; so short a shot is taken for a fault in the shots around it
_MAX_RATE = 120  # frames a second; a higher one would only make more frames wait
_SMOOTHING = 3  # detections on each side that a box is averaged with
_SPEED_SAMPLES = 5  # detections over which a track's speed is measured
_MAX_EXTRAPOLATION = 3  # times as long as the speed was measured for: jitter is no speed
_MAX_SHIFT = 1.0  # of a box's size, by which it is extrapolated
_MARGIN = 0.05  # of a box's size, on each side, within which the detections may jitter
_MARGIN_GROWTH = 0.2  # further, for each second from the nearest detection
_SAME_PLACE_IOU = 0.2


class FrameDetections(NamedTuple):
    """What a scan of one frame gave."""

    detections: Detections  # in stored pixels
    shape: tuple[int, int]
    duration: float  # seconds for which the frame is shown
    is_cut: bool = False
    flash_length: int = 0  # the frames before this one, which turned out to be no new shot


@dataclass
class _Shot:
    """The frames that a shot's masks may cover, the last one included."""

    first: int
    last: float = math.inf
    duration: float = 0  # seconds


@dataclass
class _Track:
    """One object's recent detections, and the evidence that it is real."""

    shot: _Shot
    frames: list[int] = field(default_factory=list)
    corners: list[Float64Array] = field(default_factory=list)  # left, top, right and bottom
    confidences: list[float] = field(default_factory=list)
    confident_time: float = 0  # seconds of detections that pass the threshold
    doubtful_time: float = 0  # seconds of those that nearly do, or better
    evidence: float = 0  # seconds
    peak_evidence: float = 0
    min_evidence: float = _MIN_EVIDENCE  # from which it is hidden, by its smallest passing box
    is_vouched: bool = False  # whether it lies where a trusted track was just lost
    number: int = 0  # given when its first mask is

    @property
    def is_hidden(self) -> bool:
        """Whether the track has enough confident detections to be hidden."""
        needed = min(self.min_evidence, self.shot.duration / 2)
        return self.is_vouched or self.peak_evidence >= needed

    @property
    def reach(self) -> float:
        """The seconds that the track is trusted without a detection: as long as it was seen."""
        trust = 1 if self.is_vouched else min(self.peak_evidence / _TRUSTED_EVIDENCE, 1)
        return max(min(self.confident_time, trust * _HOLD), _MIN_REACH)

    def add(self, frame: int, corners: Float64Array, confidence: float) -> None:
        """Append a detection: its frame's number, its xyxy `corners` and its confidence."""
        self.frames.append(frame)
        self.corners.append(corners)
        self.confidences.append(confidence)

    def weigh(self, ratio: float, duration: float, rate: float) -> None:
        """Update the evidence with the last detection, which has `ratio` times its threshold.

        One that passes adds its `duration` over the chance that it is false, times its IoU with
        the one before, since a false box seldom holds still. All other time is taken off.
        """
        iou, missed_time = _FIRST_IOU, 0.0
        if len(self.frames) > 1:
            iou = max(iou, _corner_iou(*self.corners[-2:]))
            missed_time = (self.frames[-1] - self.frames[-2] - 1) / rate
        gain = iou * duration / max(1 - self.confidences[-1], 1e-3)
        self.evidence = max(0, self.evidence - missed_time)
        self.evidence = max(0, self.evidence + (gain if ratio >= 1 else -duration))
        self.peak_evidence = max(self.peak_evidence, self.evidence)
        self.confident_time += duration if ratio >= 1 else 0
        self.doubtful_time += duration if ratio >= DOUBTFUL_FRACTION else 0

    def locate(self, frame: int, rate: float) -> tuple[list[float], float | None] | None:
        """Return the track's xywh box and confidence in a frame, or None if it has no mask."""
        index, frames = bisect_left(self.frames, frame), self.frames
        distance = min(abs(frame - near) for near in frames[max(0, index - 1) : index + 1])
        hold = math.ceil(rate * self.reach)
        if distance == 0:
            found, corners = self.corners[index], self._smooth(index)
        elif not self.is_hidden:
            return None
        elif 0 < index < len(frames):
            fraction = (frame - frames[index - 1]) / (frames[index] - frames[index - 1])
            before, after = self._smooth(index - 1), self._smooth(index)
            found = corners = before + fraction * (after - before)
        elif distance <= hold and self.shot.first <= frame <= self.shot.last:
            found = corners = self._extrapolate(frame)
        else:
            return None
        left, top, right, bottom = corners.tolist()
        margin = _MARGIN + _MARGIN_GROWTH * min(distance / rate, _HOLD)
        dx, dy = margin * (right - left), margin * (bottom - top)
        # Smoothing may move the mask, but never off the detection.
        left, top = min(left - dx, found[0]), min(top - dy, found[1])
        right, bottom = max(right + dx, found[2]), max(bottom + dy, found[3])
        box = [round(float(value), 1) for value in (left, top, right - left, bottom - top)]
        return box, None if distance else round(self.confidences[index], 3)

    def forget_before(self, frame: int) -> None:
        """Drop the detections that no mask from this frame on depends on."""
        stale = slice(max(0, bisect_left(self.frames, frame) - _SPEED_SAMPLES - 1))
        del self.frames[stale], self.corners[stale], self.confidences[stale]

    def _smooth(self, index: int) -> Float64Array:
        """Average a detection with as many consecutive ones before it as after it."""
        frames, total, radius = self.frames, self.corners[index], 0
        for step in range(1, 1 + min(_SMOOTHING, index, len(frames) - 1 - index)):
            if frames[index + step] - frames[index - step] != 2 * step:
                break
            total, radius = total + self.corners[index - step] + self.corners[index + step], step
        return total / (2 * radius + 1)

    def _extrapolate(self, frame: int) -> Float64Array:
        """Return an xyxy box for a frame beyond an end of the track.

        The box covers both cases: that the object stood still, and that it kept its speed.
        """
        last, span = len(self.frames) - 1, min(len(self.frames) - 1, _SPEED_SAMPLES)
        near, far = (last, last - span) if frame > self.frames[-1] else (0, span)
        if span == 0:
            return self.corners[near]
        steps = (frame - self.frames[near]) / (self.frames[near] - self.frames[far])
        motion = (self.corners[near] - self.corners[far]).reshape(2, 2).mean(axis=0)
        limit = _MAX_SHIFT * (self.corners[near][2:] - self.corners[near][:2])
        shift = (motion * min(steps, _MAX_EXTRAPOLATION)).clip(-limit, limit)
        return np.asarray(self.corners[near] + np.hstack([shift.clip(max=0), shift.clip(min=0)]))


def track_masks(
    frames: Iterable[FrameDetections], threshold: ConfidenceThreshold, rate: float
) -> Iterator[tuple[list[Mask], bool]]:
    """Yield each frame's masks, and whether it starts a shot. The output lags by a few seconds.

    `frames` are consecutive from the first, and `rate` is their average number a second. If
    the `threshold` ignores size, as one from the user does, any detection that passes is enough.
    """
    tracks = _TrackSet(threshold, min(rate, _MAX_RATE))
    delay, waiting = math.ceil(_LOOKAHEAD * tracks.rate), deque[tuple[int, FrameDetections]]()

    def release_oldest() -> tuple[list[Mask], bool]:
        """Decide the masks of the frame that has waited longest."""
        number, frame = waiting.popleft()
        return tracks.masks(number, frame.shape), frame.is_cut

    for number, frame in enumerate(_undo_flashes(frames)):
        tracks.update(number, frame)
        waiting.append((number, frame))
        if len(waiting) > delay:
            yield release_oldest()
    while waiting:
        yield release_oldest()


def _undo_flashes(frames: Iterable[FrameDetections]) -> Iterator[FrameDetections]:
    """Yield the frames without the cuts that were later found to be flashes."""
    recent = deque[FrameDetections]()
    for frame in frames:
        recent.append(frame)
        for age in range(1, frame.flash_length + 2) if frame.flash_length else ():
            recent[-age] = recent[-age]._replace(is_cut=False)
        if len(recent) > MAX_FLASH:
            yield recent.popleft()
    yield from recent


class _TrackSet:
    """The tracks that may still get a detection or a mask."""

    def __init__(self, threshold: ConfidenceThreshold, rate: float) -> None:
        """Start with no tracks, for a video of `rate` frames a second."""
        self._threshold, self._is_fixed = threshold, threshold.small == threshold.large
        self.rate, self._max_gap = rate, math.ceil(2 * _HOLD * rate)
        self._matcher, self._tracks = TrackMatcher(self._max_gap), dict[int, _Track]()
        self._shots, self._numbers = deque([_Shot(0)], 2), count(1)

    def update(self, number: int, frame: FrameDetections) -> None:
        """Add the next frame's detections to their tracks."""
        if frame.is_cut and number:
            self._start_shot(number)
        shot, detections = self._shots[-1], _drop_duplicates(frame.detections)
        shot.duration += frame.duration
        ratios = self._threshold.ratios(detections, frame.shape)
        detections, ratios = detections[ratios >= WEAK_FRACTION], ratios[ratios >= WEAK_FRACTION]
        is_weak = ratios < 1
        # A cut may be a mistake, so right after one even a weak detection can be vouched for.
        is_eligible = ~is_weak | (frame.is_cut or shot.duration <= _MAX_JERK)
        keys = self._matcher.update(detections.boxes, detections.classes, frame.is_cut, is_weak)
        tracks = [self._tracks.setdefault(key, _Track(shot)) for key in keys.tolist()]
        areas = detections.boxes[:, 2:].prod(axis=1) / (_LARGE_SIZE * min(frame.shape)) ** 2
        needs = np.maximum(_MIN_EVIDENCE * areas, _MIN_SMALL_EVIDENCE).tolist()
        columns = detections.xyxy, detections.confidences.tolist(), ratios.tolist(), needs
        for track, corners, confidence, ratio, needed in zip(tracks, *columns, strict=True):
            track.add(number, corners, confidence)
            track.weigh(ratio, frame.duration, self.rate)
            if ratio >= 1:
                track.min_evidence = min(track.min_evidence, needed)
            if self._is_fixed and ratio >= 1:
                track.peak_evidence = max(track.peak_evidence, _MIN_EVIDENCE)
        overlaps = pairwise_iou(detections.boxes, self._lost_boxes(number)).max(axis=1, initial=0)
        for index in np.flatnonzero(is_eligible & (overlaps >= _SAME_PLACE_IOU)):
            tracks[index].is_vouched = True
            self._matcher.confirm(int(keys[index]))
        for key in list(self._matcher.tracks):
            if number - (track := self._tracks[key]).frames[-1] > 2 * track.reach * self.rate:
                del self._matcher.tracks[key]

    def masks(self, number: int, shape: tuple[int, int]) -> list[Mask]:
        """Return a frame's masks. Frames must be asked for in order."""
        masks, reach = [], math.ceil(_HOLD * self.rate)
        for key, track in list(self._tracks.items()):
            if track.frames[0] > number + reach:
                break  # as are all that started after it
            if track.frames[-1] < number - self._max_gap - 1:
                del self._tracks[key]
            elif track.is_hidden or track.doubtful_time >= _MIN_DOUBTFUL_TIME:
                located = track.locate(number, self.rate)
                if located and is_in_image(located[0], shape):
                    track.number = track.number or next(self._numbers)
                    box, confidence = tuple(located[0]), located[1]
                    masks.append(
                        Mask(box, "yes" if track.is_hidden else "no", confidence, track.number)
                    )
            if len(track.frames) > 4 * _SPEED_SAMPLES:
                track.forget_before(number)
        return masks

    def _start_shot(self, number: int) -> None:
        """Start a new shot at frame `number`, after a scene cut.

        If the shot that ends was very short, as in a jerk of the camera, the shots before and after
        both cover its frames.
        """
        ended, first = self._shots[-1], number
        ended.last = number - 1
        if len(self._shots) == 2 and ended.duration <= _MAX_JERK:
            self._shots.pop()
            self._shots[-1].last, first = ended.last, ended.first
        self._shots.append(_Shot(first))

    def _lost_boxes(self, number: int) -> Float64Array:
        """Return the last (n, 4) xywh boxes of the trusted tracks lost shortly before a frame.

        They vouch for a new track in their place, which may be another person's and so stays apart.
        """
        is_after_cut = self._shots[-1].duration <= _MAX_JERK or self._shots[-1].first == number
        lost = [
            track.corners[-1]
            for track in self._tracks.values()
            if (track.is_vouched or track.peak_evidence >= _TRUSTED_EVIDENCE)
            and number - self._max_gap <= track.frames[-1] < number
            and (is_after_cut or track.shot is self._shots[-1])
        ]
        corners = np.reshape(lost, (-1, 4))
        return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def _corner_iou(first: Float64Array, second: Float64Array) -> float:
    """Compute the IoU of two xyxy boxes. For one pair, plain Python is faster than NumPy."""
    (a, b, c, d), (e, f, g, h) = first.tolist(), second.tolist()
    shared = max(0, min(c, g) - max(a, e)) * max(0, min(d, h) - max(b, f))
    return float(shared / ((c - a) * (d - b) + (g - e) * (h - f) - shared))


def _drop_duplicates(detections: Detections) -> Detections:
    """Leave out the unsure detections that lie within a sure one, and so are parts of it."""
    is_sure = detections.confidences >= SURE_CONFIDENCE
    return detections[is_sure | ~lie_within(detections.boxes, detections.boxes[is_sure])]
