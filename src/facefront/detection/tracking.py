"""Giving each object of a video a number that stays with it from frame to frame."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array

LONGEST_GAP = 15  # frames without a sighting, after which an object counts as a new one
REACH = 1.25  # the greatest `_distances` at which a box can continue a track
_STALENESS = 0.02  # added for each missed frame, so that a live track wins over a lost one


class _Track(NamedTuple):
    """An object as last seen: its centre, size and class, and its speed in pixels a frame."""

    x: float
    y: float
    size: float
    class_index: int
    speed_x: float = 0.0
    speed_y: float = 0.0
    age: int = 0  # frames since then

    def moved_to(self, new: "_Track") -> "_Track":
        return new._replace(
            speed_x=(self.speed_x + (new.x - self.x) / self.age) / 2,
            speed_y=(self.speed_y + (new.y - self.y) / self.age) / 2,
        )


class Tracks:
    """Matches boxes by class, place and size. Numbers start at 1 and are never used twice."""

    def __init__(self, longest_gap: int = LONGEST_GAP) -> None:
        self._longest_gap = longest_gap
        self._tracks: dict[int, _Track] = {}
        self._issued = 0

    def number(self, boxes: Float64Array, classes: Int64Array | None = None) -> Int64Array:
        """The track of each of the next frame's (n, 4) boxes, whose `classes` are indices."""
        self._tracks = tracks = {
            number: track._replace(age=track.age + 1)
            for number, track in self._tracks.items()
            if track.age <= self._longest_gap
        }
        indices = [0] * len(boxes) if classes is None else classes.tolist()
        seen = [
            _Track(x + width / 2, y + height / 2, sqrt(width * height), index)
            for (x, y, width, height), index in zip(boxes.tolist(), indices, strict=True)
        ]
        numbers = self._match(seen)
        for index, new in enumerate(seen):
            if number := numbers[index]:
                tracks[number] = tracks[number].moved_to(new)
            else:
                numbers[index] = self._issued = self._issued + 1
                tracks[self._issued] = new
        return np.array(numbers, np.int64)

    def _match(self, seen: list[_Track]) -> list[int]:
        """Pair boxes with tracks, the closest pair first. A newcomer gets 0."""
        numbers, free = [0] * len(seen), dict(enumerate(self._tracks))
        if not (seen and free):
            return numbers
        distances = _distances(np.array(seen), np.array([*self._tracks.values()]))
        near = distances <= REACH
        for index, track in np.argwhere(near)[distances[near].argsort(kind="stable")].tolist():
            if not numbers[index] and track in free:
                numbers[index] = free.pop(track)
        return numbers


def _distances(seen: Float64Array, tracks: Float64Array) -> Float64Array:
    """From each box to each track: the way in object sizes, plus the doublings of size."""
    x, y, size, class_index = seen.T[:4, :, None]
    last_x, last_y, last_size, last_class, speed_x, speed_y, age = tracks.T
    across, down = x - last_x, y - last_y
    # An object may have kept going, or, less likely, stopped where it was lost.
    going = np.sqrt((across - speed_x * age) ** 2 + (down - speed_y * age) ** 2) / last_size
    stopped = np.sqrt(across**2 + down**2) / last_size + REACH / 2
    growth = np.abs(np.log2(size) - np.log2(last_size))
    distances = np.minimum(going, stopped) + growth + _STALENESS * (age - 1)
    return np.where(class_index == last_class, distances, np.inf)
