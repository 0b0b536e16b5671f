"""Giving each object of a video a number that stays with it from frame to frame."""

from dataclasses import dataclass

import numpy as np

from facefront.compute.arrays import Doubles, Longs
from facefront.detection.boxes import centres

LONGEST_GAP = 15  # frames without a sighting, after which an object counts as a new one
REACH = 1.25  # the greatest `_distances` at which a box can continue a track
_STALENESS = 0.02  # added for each missed frame, so that a live track wins over a lost one


@dataclass
class _Track:
    number: int
    box: Doubles
    velocity: Doubles  # of the centre, in pixels a frame
    age: int = 0  # frames since `box`

    def follow(self, box: Doubles) -> None:
        latest = (centres(box[None]) - centres(self.box[None]))[0] / self.age
        self.box, self.velocity, self.age = box, (self.velocity + latest) / 2, 0


class Tracks:
    """Matches boxes by place and size alone. Numbers start at 1 and are never used twice."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._issued = 0

    def number(self, boxes: Doubles) -> Longs:
        """The track of each box of the next frame."""
        self._tracks = [track for track in self._tracks if track.age <= LONGEST_GAP]
        for track in self._tracks:
            track.age += 1
        matched = self._match(boxes)
        for index, box in enumerate(boxes):
            if index in matched:
                matched[index].follow(box)
            else:
                self._issued += 1
                matched[index] = _Track(self._issued, box, np.zeros(2))
                self._tracks.append(matched[index])
        return np.array([matched[index].number for index in range(len(boxes))], np.int64)

    def _match(self, boxes: Doubles) -> dict[int, _Track]:
        """Pair boxes with tracks, the closest pair first."""
        if not (self._tracks and len(boxes)):
            return {}
        distances, matched = _distances(boxes, self._tracks), {}
        while distances.min() <= REACH:
            index, track = divmod(int(distances.argmin()), len(self._tracks))
            matched[index] = self._tracks[track]
            distances[index] = distances[:, track] = np.inf
        return matched


def _distances(boxes: Doubles, tracks: list[_Track]) -> Doubles:
    """From each box to each track: the way in object sizes, plus the doublings of size."""
    last = np.array([track.box for track in tracks])
    ages = np.array([track.age for track in tracks])
    moves = np.array([track.velocity for track in tracks]) * ages[:, None]
    offsets = centres(boxes)[:, None] - centres(last)
    sizes, last_sizes = np.sqrt(boxes[:, 2:3] * boxes[:, 3:]), np.sqrt(last[:, 2] * last[:, 3])
    # An object may have kept going, or, less likely, stopped where it was lost.
    going, stopped = (
        np.linalg.norm(way, axis=2) / last_sizes for way in (offsets - moves, offsets)
    )
    way = np.minimum(going, stopped + REACH / 2)
    distances: Doubles = way + np.abs(np.log2(sizes / last_sizes)) + _STALENESS * (ages - 1)
    return distances
