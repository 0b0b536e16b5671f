"""Deciding what to hide: in an image by confidence, and in video also by the frames around it."""

from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array
from facefront.detection.boxes import box_sizes, pairwise_iou
from facefront.detection.detections import Detections
from facefront.detection.tracker import TrackMatcher
from facefront.video.reader import AnyFrame

Hidden: TypeAlias = Literal["yes", "no", "keep"]

DOUBTFUL_FRACTION = 0.5  # of the threshold: candidates from there up are listed for review

_CONTINUE_IOU = 0.3  # with a track's last box, from which a weak detection continues the track
_MAX_GROWTH = 0.25  # of an estimated box's size, at the greatest distance from a detection
_SPEED_SAMPLES = 5  # detections over which a track's speed is measured
_MAX_EXTRAPOLATION = 3  # times as long as the speed was measured for: jitter is no speed
_LOOKAHEAD = 5  # frames to wait after a first detection, to learn where the object came from
_COVERED_FRACTION = 0.7  # of a doubtful candidate inside a hidden box, from which it is not listed


class ConfidenceThreshold(NamedTuple):
    """The confidence that a box needs to be hidden, which rises with its size.

    A large false box spoils the image, and a large real object is seldom in doubt. So it rises
    from `small` to `large` between two `sizes`, which are shares of the image's shorter side.
    """

    small: float
    large: float
    sizes: tuple[float, float] = (0, 1)

    def passes(self, detections: Detections, shape: tuple[int, int], scale: float = 1) -> BoolArray:
        """Mark the detections that reach `scale` times the threshold, in an image of `shape`."""
        sizes = box_sizes(detections.boxes) / min(shape)
        needed = np.interp(sizes, self.sizes, (self.small, self.large))
        return np.asarray(detections.confidences >= scale * needed)


class Mask(NamedTuple):
    """A box to hide ("yes"), a doubtful one that is left visible ("no"), or a face to "keep"."""

    box: tuple[float, ...]  # x, y, width and height before padding, to a tenth of a pixel
    hidden: Hidden
    confidence: float | None = None  # None if no detector gave it
    track: int | None = None  # in a still image each object is a track of its own

    def to_row(self, frame: int | None) -> list[Any]:
        """Return the mask's cells for the CSV of boxes, from `x` to `track`."""
        return [*(self.box or [None] * 4), self.hidden, self.confidence, frame, self.track]

    @staticmethod
    def from_row(row: Sequence[Any]) -> tuple[int, "Mask"]:
        """Reverse `to_row`, and return the frame's number and the mask."""
        *box, hidden, confidence, frame, track = row
        return frame or 0, Mask(() if box[0] is None else tuple(box), hidden, confidence, track)


class MaskedFrame(NamedTuple):
    """A frame or page with its masks, in stored pixels."""

    frame: AnyFrame
    masks: list[Mask]
    is_cut: bool  # true of every image that does not continue the one before


def hidden_boxes(masks: Iterable[Mask]) -> Float64Array:
    """Return the (n, 4) boxes of those masks that are to be hidden."""
    return np.array([mask.box for mask in masks if mask.hidden == "yes"], np.float64).reshape(-1, 4)


def select_masks(
    detections: Detections, threshold: ConfidenceThreshold, shape: tuple[int, int]
) -> list[Mask]:
    """Return a still image's masks: hidden for detections that pass, doubtful for near misses."""
    is_confident = threshold.passes(detections, shape)
    is_doubtful = ~is_confident & threshold.passes(detections, shape, DOUBTFUL_FRACTION)
    masks = _to_masks(detections[is_confident], hidden="yes")
    return masks + _doubtful_masks(detections[is_doubtful], masks)


def fill_track_gaps(
    frames: Iterable[tuple[AnyFrame, Detections, bool]],
    threshold: ConfidenceThreshold,
    max_gap: int,
) -> Iterator[MaskedFrame]:
    """Yield each frame with its masks, estimating a track's boxes where the detector missed it.

    A track is also hidden for half of `max_gap` before its first detection and after its last,
    but never across a scene cut. Frames are buffered, so the output lags by a little over that.

    Parameters
    ----------
    frames : iterable of (Frame, Detections, bool)
        Consecutive frames, each with its detections and whether it is a scene cut.
    threshold : ConfidenceThreshold
        The confidence that starts a track. A weaker detection may continue one.
    max_gap : int
        The longest run of missed frames to fill.
    """
    matcher, hold, delay = TrackMatcher(max_gap), max_gap // 2, max_gap // 2 + _LOOKAHEAD
    histories, buffer = dict[int, TrackHistory](), deque[tuple[MaskedFrame, Detections]]()

    def release_oldest() -> MaskedFrame:
        """Remove the oldest buffered frame, and add masks for the tracks that it lacks."""
        (frame, masks, is_cut), weak = buffer.popleft()
        for track_id in sorted(histories.keys() - {mask.track for mask in masks}):
            box = histories[track_id].estimate_box(frame.number, hold)
            if box is not None and is_in_image(box, frame.shape):
                masks.append(Mask(tuple(box.round(1).tolist()), "yes", None, track_id))
            elif histories[track_id].frames[-1] < frame.number - max_gap:
                del histories[track_id]
        return MaskedFrame(frame, masks + _doubtful_masks(weak, masks), is_cut)

    for frame, detections, is_cut in frames:
        if is_cut:
            yield from (release_oldest() for _ in range(len(buffer)))
            histories.clear()
        recent = [h.boxes[-1] for h in histories.values() if h.frames[-1] >= frame.number - hold]
        is_tracked = threshold.passes(detections, frame.shape)
        for is_near in pairwise_iou(np.reshape(recent, (-1, 4)), detections.boxes) >= _CONTINUE_IOU:
            is_tracked[np.flatnonzero(is_near)[:1]] = True  # the best, as detections are sorted
        tracked = detections[is_tracked]
        track_ids = matcher.update(tracked.boxes, tracked.classes, is_cut).tolist()
        masks = _to_masks(tracked, hidden="yes")
        for index, track_id in enumerate(track_ids):
            masks[index] = masks[index]._replace(track=track_id)
            history = histories.setdefault(track_id, TrackHistory(delay + _SPEED_SAMPLES))
            history.frames.append(frame.number)
            history.boxes.append(tracked.boxes[index])
        buffer.append((MaskedFrame(frame, masks, is_cut), detections[~is_tracked]))
        if len(buffer) > delay:
            yield release_oldest()
    while buffer:
        yield release_oldest()


def is_in_image(box: Float64Array, shape: tuple[int, int]) -> bool:
    """Tell whether at least a pixel of the box lies in an image of `shape`."""
    return bool((box[:2] <= np.subtract(shape[::-1], 1)).all() and (box[:2] + box[2:] >= 1).all())


class TrackHistory:
    """The frame numbers and boxes of a track's latest `length` detections."""

    def __init__(self, length: int) -> None:
        self.frames, self.boxes = deque[int](maxlen=length), deque[Float64Array](maxlen=length)

    def estimate_box(self, frame: int, hold: int) -> Float64Array | None:
        """Estimate the box in a frame without a detection; None if none is within `hold` frames.

        The box grows with the distance to the nearest detection.
        """
        if (distance := min(abs(number - frame) for number in self.frames)) > hold:
            return None
        after, last = bisect(self.frames, frame), len(self.frames) - 1
        if 0 < after <= last:
            box = self._interpolate(after - 1, after, frame)
        else:  # cover both cases: it stood still, or it moved as it did nearest in time
            span = min(last, _SPEED_SAMPLES)
            ends = (last, last - span) if after else (0, span)
            still = self.boxes[ends[0]]
            near, far = (self.frames[end] for end in ends)
            limit = near + _MAX_EXTRAPOLATION * (near - far)
            until = min(frame, limit) if after else max(frame, limit)
            moved = self._interpolate(*ends, until) if last else still
            shift = moved[:2] + moved[2:] / 2 - still[:2] - still[2:] / 2
            box = still + np.concatenate([np.minimum(shift, 0), np.abs(shift)])
        growth = box[2:] * _MAX_GROWTH * distance / hold
        return np.asarray(box + np.concatenate([-growth / 2, growth]))

    def _interpolate(self, first: int, second: int, frame: int) -> Float64Array:
        """Return the box at `frame` on the line through the detections at two indices."""
        fraction = (frame - self.frames[first]) / (self.frames[second] - self.frames[first])
        return self.boxes[first] + fraction * (self.boxes[second] - self.boxes[first])


def _to_masks(detections: Detections, hidden: Hidden) -> list[Mask]:
    """Convert detections to masks, rounded as they are in the CSV of boxes."""
    pairs = zip(detections.boxes.round(1), detections.confidences.round(3).tolist(), strict=True)
    return [Mask(tuple(box.tolist()), hidden, confidence) for box, confidence in pairs]


def _doubtful_masks(candidates: Detections, masks: list[Mask]) -> list[Mask]:
    """Return a doubtful mask for each candidate that none of the hidden `masks` mostly covers."""
    boxes, covers = candidates.boxes[:, None], hidden_boxes(masks)[None]
    ends = np.minimum(boxes[..., :2] + boxes[..., 2:], covers[..., :2] + covers[..., 2:])
    intersections = (ends - np.maximum(boxes[..., :2], covers[..., :2])).clip(0).prod(axis=2)
    areas = candidates.boxes[:, 2:].prod(axis=1)
    is_uncovered = intersections.max(axis=1, initial=0) < _COVERED_FRACTION * areas
    return _to_masks(candidates[is_uncovered], hidden="no")
