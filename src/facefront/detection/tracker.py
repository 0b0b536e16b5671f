"""Following a detector's objects along a video."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from facefront.base.arrays import Int64Array
from facefront.base.errors import InputError
from facefront.detection.boxes import clip_boxes
from facefront.detection.detections import Detections
from facefront.detection.search import Search
from facefront.detection.tracking import Tracks
from facefront.media.images import ImageLike

FULL_SCAN_EVERY = 15  # frames


class TrackedDetections(Detections):
    """The `Detections` of one video frame. It unpacks as ``boxes, scores, tracks``."""

    track_ids: Int64Array

    @property
    def tracks(self) -> Int64Array:
        return self.track_ids

    @property
    def detections(self) -> Detections:
        return Detections(self.boxes, self.scores, self.classes, self.landmarks, self.track_ids)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.boxes, self.scores, self.track_ids))


class Tracker:
    """Follows the objects of one video or camera. `Detector.tracker` makes it.

    Examples
    --------
    >>> import numpy as np
    >>> from facefront import Detector
    >>> tracker = Detector.default().tracker()
    >>> for frame in np.zeros((3, 120, 160, 3), np.uint8):
    ...     boxes, scores, tracks = tracker.update(frame)
    >>> tracks
    array([], dtype=int64)
    """

    def __init__(self, search: Search, full_scan_every: int, jobs: int | None) -> None:
        if full_scan_every < 1:
            raise InputError(f"`full_scan_every` must be 1 or more, not {full_scan_every}")
        self._search, self._jobs = replace(search, clip=False), jobs
        self._clip = search.clip
        self._scanners, self._tracks = search.video_scanners(full_scan_every), Tracks()

    def update(self, frame: ImageLike) -> TrackedDetections:
        """The `boxes`, `scores` and `tracks` of the next frame, a grey, RGB or RGBA array.

        Nothing of `frame` is kept, so its memory may be reused. Call from one thread at a time.
        """
        pixels = self._search.to_pixels(frame)
        found = self._search.find(pixels, self._jobs, self._scanners)
        tracks = self._tracks.number(found.boxes, found.classes)
        if self._clip:
            found = found.with_boxes(clip_boxes(found.boxes, pixels.shape))
        return TrackedDetections(found.boxes, found.scores, found.classes, found.landmarks, tracks)

    def follow(self, video: str | os.PathLike[str]) -> Iterator[TrackedDetections]:
        """`update` for each upright frame of a video file, which is read as the results are."""
        from facefront.media.video import read_frames

        colour = self._search.model.color
        return (self.update(one.rgb if colour else one.grey) for one in read_frames(Path(video)))
