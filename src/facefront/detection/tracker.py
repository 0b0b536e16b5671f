"""Tracking objects through video: scanning each frame, and matching its boxes to earlier ones."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facefront.base.arrays import BoolArray, Float64Array, Int64Array, UInt8Array
from facefront.base.errors import InputError
from facefront.detection.boxes import clip_boxes
from facefront.detection.detections import Detections
from facefront.detection.frame_changes import ChangeDetector
from facefront.detection.search import Search
from facefront.media.images import ImageLike

MAX_GAP = 15  # frames without a box, after which a track ends

_MAX_DISTANCE = 1.25  # the `_track_distances` up to which a box can continue a track
_MAX_WEAK_DISTANCE = 0.9
_AGE_PENALTY = 0.02  # distance for each missed frame, so that a live track wins over a lost one
_CUT_DETECTION_SIZE = 192  # pixels along a frame's shorter side that suffice to find scene cuts
_MAX_WEAK_GAP = 3  # frames, after which a track of weak boxes alone ends


@dataclass(frozen=True, eq=False)
class TrackedDetections(Detections):
    """The `Detections` of one video frame. It unpacks as ``boxes, scores, tracks``.

    Attributes
    ----------
    frame : int
        The frame's number, from 0.
    is_cut : bool
        Whether the frame starts a new shot, as the first one does.
    time : float or None
        From `Tracker.follow`, when the frame is shown, in seconds.
    image : ndarray of shape (height, width, 3), or None
        From ``Tracker.follow(video, images=True)``, the frame in RGB.
    """

    track_ids: Int64Array = field(kw_only=True)
    frame: int = 0
    is_cut: bool = False
    time: float | None = None
    image: UInt8Array | None = None

    @property
    def tracks(self) -> Int64Array:
        """The same array as `track_ids`."""
        return self.track_ids

    @property
    def detections(self) -> Detections:
        """The same boxes as plain `Detections`, which unpack as ``boxes, scores``."""
        return Detections(self.boxes, self.scores, self.classes, self.landmarks, self.track_ids)

    def __iter__(self) -> Iterator[Any]:
        """Unpack as ``boxes, scores, tracks``."""
        return iter((self.boxes, self.scores, self.track_ids))


class Tracker:
    """Follows the objects of one video or camera. `Detector.tracker` creates it.

    Examples
    --------
    >>> import numpy as np
    >>> from facefront import Detector
    >>> tracker = Detector.default().tracker()
    >>> for frame in np.zeros((3, 120, 160, 3), np.uint8):
    ...     detections = tracker.update(frame)
    >>> detections.frame, detections.track_ids
    (2, array([], dtype=int64))
    >>> boxes, scores, tracks = detections
    """

    def __init__(self, search: Search, full_scan_every: int | None, jobs: int | None) -> None:
        """Start with no tracks. `search` holds the model and the limits on its detections."""
        self._search, self._matcher, self._frame_number = search, TrackMatcher(), -1
        self._scanner = VideoScanner(replace(search, clip=False), full_scan_every, jobs)

    def update(self, frame: ImageLike) -> TrackedDetections:
        """Find the objects in the next frame, a gray, RGB or RGBA array, and give them track IDs.

        Nothing of `frame` is kept, so its memory may be reused. Call from one thread at a time.
        """
        pixels = self._search.to_pixels(frame)
        detections, is_cut = self._scanner.scan(pixels)
        track_ids = self._matcher.update(detections.boxes, detections.classes, is_cut)
        if self._search.clip:
            detections = detections.with_boxes(clip_boxes(detections.boxes, pixels.shape))
        self._frame_number += 1
        fields = vars(replace(detections, track_ids=track_ids))
        return TrackedDetections(**fields, frame=self._frame_number, is_cut=is_cut)

    def follow(
        self, video: str | os.PathLike[str] | int, *, images: bool = False
    ) -> Iterator[TrackedDetections]:
        """Read a video one upright frame at a time, and yield the result of `update` for each.

        Each result also has `frame`, its number from 0; `time`, in seconds; and `is_cut`, which
        tells whether a new shot starts.

        Parameters
        ----------
        video
            A file, a camera's number from 0, or "-" for a stream on stdin.
        images
            Also give each result its frame as `image`, an RGB array for `draw` or `hide`.
        """
        from facefront.media.video import read_frames  # PyAV is slow to import.

        for frame in read_frames(Path(str(video) if isinstance(video, int) else video)):
            pixels = frame.rgb if self._search.model.color else frame.gray
            image = (pixels if pixels.ndim == 3 else frame.rgb) if images else None
            detections = self.update(pixels)
            yield replace(detections, frame=frame.number, time=float(frame.time), image=image)


class VideoScanner:
    """Finds the objects and the scene cuts in consecutive frames.

    Parameters
    ----------
    search
        The model and its limits.
    full_scan_every
        One frame in so many is scanned whole. None leaves the number to the model.
    jobs
        Threads for one frame.
    """

    def __init__(
        self,
        search: Search,
        full_scan_every: int | None,
        jobs: int | None,
    ) -> None:
        """Prepare to scan one video; raise `InputError` if `full_scan_every` is below 1."""
        if full_scan_every is not None and full_scan_every < 1:
            raise InputError(f"`full_scan_every` must be 1 or more, not {full_scan_every}")
        self._search, self._jobs, self._changes = search, jobs, ChangeDetector()
        self._scanners = search.video_scanners(full_scan_every)

    def scan(self, pixels: UInt8Array) -> tuple[Detections, bool]:
        """Return the detections of the next gray or RGB frame, and whether it is a scene cut."""
        is_cut = self._changes.update(sample_for_cuts(pixels)).is_cut
        return self._search.find(pixels, self._jobs, self._scanners), is_cut


def sample_for_cuts(pixels: UInt8Array) -> UInt8Array:
    """Return a view of one channel of a gray or RGB frame, with enough pixels to find cuts."""
    step = max(1, min(pixels.shape[:2]) // _CUT_DETECTION_SIZE)
    return pixels[::step, ::step] if pixels.ndim == 2 else pixels[::step, ::step, 1]


class _TrackState(NamedTuple):
    """An object as last seen: its center, size and class, and its speed in pixels a frame."""

    x: float
    y: float
    size: float
    class_index: int
    is_weak: bool  # whether all its boxes were
    speed_x: float = 0.0
    speed_y: float = 0.0
    age: int = 0  # frames since then

    def move_to(self, new: "_TrackState") -> "_TrackState":
        """Return `new` with a speed halfway between this state's and that of the step to `new`."""
        return new._replace(
            is_weak=self.is_weak and new.is_weak,
            speed_x=(self.speed_x + (new.x - self.x) / self.age) / 2,
            speed_y=(self.speed_y + (new.y - self.y) / self.age) / 2,
        )


class TrackMatcher:
    """Matches each frame's boxes to tracks by class, position and size.

    Track IDs start at 1 and are never used twice. A track ends at a scene cut, and after more
    than `max_gap` frames without a box.
    """

    def __init__(self, max_gap: int = MAX_GAP) -> None:
        """Start with no tracks. A track ends once it is unseen for over `max_gap` frames."""
        self.tracks: dict[int, _TrackState] = {}  # those that have not ended, by ID
        self.count = 0  # of all tracks so far
        self._max_gap = max_gap

    def update(
        self,
        boxes: Float64Array,
        classes: Int64Array | None = None,
        is_cut: bool = False,
        is_weak: BoolArray | None = None,
    ) -> Int64Array:
        """Return the track ID of each of the next frame's (n, 4) xywh boxes, given classes.

        Boxes marked `is_weak`, and tracks of nothing else, are matched last and only closely.
        """
        self.tracks = {
            track_id: track._replace(age=track.age + 1)
            for track_id, track in self.tracks.items()
            if track.age <= (_MAX_WEAK_GAP if track.is_weak else self._max_gap) and not is_cut
        }
        indices = [0] * len(boxes) if classes is None else classes.tolist()
        flags = [False] * len(boxes) if is_weak is None else is_weak.tolist()
        states = [
            _TrackState(x + width / 2, y + height / 2, math.sqrt(width * height), index, flag)
            for (x, y, width, height), index, flag in zip(
                boxes.tolist(), indices, flags, strict=True
            )
        ]
        track_ids = self._match(states)
        for index, state in enumerate(states):
            if track_id := track_ids[index]:
                self.tracks[track_id] = self.tracks[track_id].move_to(state)
            else:
                track_ids[index] = self.count = self.count + 1
                self.tracks[self.count] = state
        return np.array(track_ids, np.int64)

    def confirm(self, track_id: int) -> None:
        """Stop treating a track as weak, although its boxes were."""
        self.tracks[track_id] = self.tracks[track_id]._replace(is_weak=False)

    def _match(self, states: list[_TrackState]) -> list[int]:
        """Pair new boxes with tracks, closest first, and return each box's track ID or 0."""
        track_ids, unmatched = [0] * len(states), dict(enumerate(self.tracks))
        if not (states and unmatched):
            return track_ids
        tracks = [*self.tracks.values()]
        distances = _track_distances(np.array(states), np.array(tracks))
        weakness = np.add.outer([int(s.is_weak) for s in states], [t.is_weak for t in tracks])
        is_near = distances <= np.where(weakness, _MAX_WEAK_DISTANCE, _MAX_DISTANCE)
        order = (distances + _MAX_DISTANCE * weakness)[is_near].argsort(kind="stable")
        for index, track in np.argwhere(is_near)[order].tolist():
            if not track_ids[index] and track in unmatched:
                track_ids[index] = unmatched.pop(track)
        return track_ids


def _track_distances(states: Float64Array, tracks: Float64Array) -> Float64Array:
    """Compute the matching cost of n new boxes and m tracks, both rows of `_TrackState`.

    The (n, m) cost is the distance in object sizes plus the doublings of size.
    """
    x, y, size, class_index = states.T[:4, :, None]
    last_x, last_y, last_size, last_class, _, speed_x, speed_y, age = tracks.T
    dx, dy = x - last_x, y - last_y
    # An object may have kept moving, or, less likely, stopped where it was lost.
    moving = np.sqrt((dx - speed_x * age) ** 2 + (dy - speed_y * age) ** 2) / last_size
    stopped = np.sqrt(dx**2 + dy**2) / last_size + _MAX_DISTANCE / 2
    growth = np.abs(np.log2(size) - np.log2(last_size))
    distances = np.minimum(moving, stopped) + growth + _AGE_PENALTY * (age - 1)
    return np.where(class_index == last_class, distances, np.inf)
