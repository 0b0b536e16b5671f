"""One file's masks as a list of tracks, and the edits that the page makes to them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from facefront.anonymization.corrections import Correction, number_tracks
from facefront.anonymization.edits import MaskResolver
from facefront.anonymization.masks import Hidden, Mask
from facefront.base.errors import InputError

State: TypeAlias = Literal["hidden", "kept", "doubtful", "dismissed"]

_STATES: dict[Hidden, State] = {"yes": "hidden", "keep": "kept", "no": "doubtful"}
_HIDDEN: dict[State, Hidden] = {state: hidden for hidden, state in _STATES.items()}


class Choices(NamedTuple):
    """All that a person has decided about one file."""

    edits: tuple[Correction, ...] = ()
    dismissed: frozenset[int] = frozenset()  # doubtful tracks that are no faces; no output changes


@dataclass(frozen=True)
class TrackSummary:
    """A track as the page lists it."""

    id: int
    state: State
    is_drawn: bool
    first: int  # frame
    last: int
    best: int  # the frame that shows it best
    box: tuple[float, ...]  # in that frame


class TrackTable:
    """The tracks of one file. An edit returns new `Choices`, which count from `update` on.

    Attributes
    ----------
    choices : Choices
    tracks : dict of int to TrackSummary
        By id. Drawn ones come first, then the others by prominence, and the doubtful ones last.
    """

    def __init__(self, masks: dict[int, list[Mask]], choices: Choices) -> None:
        """Summarize a file's `masks`, by frame, as tracks, and apply the reviewer's `choices`."""
        self._masks, self._found = masks, _summarize_found(masks)
        self._has_kept = any(mask.hidden == "keep" for row in masks.values() for mask in row)
        self.choices, self._resolver = Choices(), self._make_resolver(())
        self.update(choices)

    def update(self, choices: Choices) -> None:
        """Replace the reviewer's choices, and recompute the state of every track."""
        edits = tuple(number_tracks(choices.edits, self._found))
        if edits != self.choices.edits:
            self._resolver = self._make_resolver(edits)
        self.choices = choices._replace(edits=edits)
        tracks = [*_summarize_drawn(edits), *self._found.values()]
        states = {
            (frame, mask.track): state
            for frame in {track.best for track in tracks}
            for mask, state in self.resolve(frame)
        }
        self.tracks = {t.id: replace(t, state=states[t.best, t.id]) for t in tracks}

    def resolve(self, frame: int) -> list[tuple[Mask, State]]:
        """Return a frame's masks as edited, each with its state."""
        masks = self._resolver.resolve(frame, self._masks.get(frame, ()))
        dismissed = self.choices.dismissed
        return [
            (m, "dismissed" if m.hidden == "no" and m.track in dismissed else _STATES[m.hidden])
            for m in masks
        ]

    def count(self) -> tuple[int, int]:
        """Return the numbers of hidden and of doubtful tracks."""
        states = [track.state for track in self.tracks.values()]
        return states.count("hidden"), states.count("doubtful")

    def mark(self, track: int, state: State) -> Choices:
        """Return the choices with a detected track hidden, kept or dismissed."""
        if track not in self._found or state not in ("hidden", "kept", "dismissed"):
            raise InputError(f"track {track} cannot be marked as {state}")
        if state == self.tracks[track].state:
            return self.choices
        if state == "dismissed":
            return self.choices._replace(dismissed=self.choices.dismissed | {track})
        edits = self.remove(track).edits
        is_any_kept = self._has_kept or any(edit.mask.hidden == "keep" for edit in edits)
        # A track that is back as it was found needs no row, unless a kept face could win over it.
        if is_any_kept or state != self._found[track].state:
            edits += (Correction(Mask((), _HIDDEN[state], track=track)),)
        return self.choices._replace(edits=edits)

    def remove(self, track: int) -> Choices:
        """Return the choices without the edits of a track. A drawn one is then gone."""
        edits = tuple(edit for edit in self.choices.edits if edit.mask.track != track)
        return self.choices._replace(edits=edits)

    def draw(self, track: int, boxes: Iterable[tuple[int, int, Iterable[float]]]) -> Choices:
        """Return the reviewer's choices with `boxes` added to a track.

        Each is a first frame, a last frame and an xywh box.
        """
        rows = (
            Correction(Mask(tuple(round(v, 1) for v in box), "yes", None, track), first, last)
            for first, last, box in boxes
        )
        return self.choices._replace(edits=(*self.choices.edits, *rows))

    def box_in(self, track: int, frame: int) -> tuple[float, ...]:
        """Return a track's xywh box in one of its frames."""
        return next(mask.box for mask, _ in self.resolve(frame) if mask.track == track)

    def _make_resolver(self, edits: Sequence[Correction]) -> MaskResolver:
        """Build the `MaskResolver` that applies the reviewer's `edits` to a frame's masks.

        Only a track that overlaps a kept face in time can be a false box on it, so the frames of
        other tracks are not searched.
        """
        kept = {edit.mask.track for edit in edits if edit.mask.hidden == "keep"}
        if self._has_kept or not kept <= self._found.keys():
            return MaskResolver(self._masks.items(), edits)
        spans = [(track.first, track.last) for track in self._found.values() if track.id in kept]
        frames = set[int]()
        for track in self._found.values():
            if any(first <= track.last and track.first <= last for first, last in spans):
                frames.update(range(track.first, track.last + 1))
        return MaskResolver(((n, self._masks.get(n, ())) for n in sorted(frames)), edits)


def _summarize_found(masks: dict[int, list[Mask]]) -> dict[int, TrackSummary]:
    """Summarize the tracks before edits: large, long and sure ones first, doubtful ones last."""
    by_track = defaultdict[int, list[tuple[int, Mask]]](list)
    for frame, frame_masks in masks.items():
        for mask in frame_masks:
            by_track[mask.track or 0].append((frame, mask))
    ranked = []
    for track, views in by_track.items():
        best, mask = max(views, key=lambda view: view[1].confidence or 0)
        weight = sum(m.box[2] * m.box[3] * (m.confidence or 0.01) ** 2 for _, m in views)
        prominence = weight / math.sqrt(len(views))  # so that a short close-up ranks high too
        rank = (1, -(mask.confidence or 0)) if mask.hidden == "no" else (0, -prominence)
        first, last = views[0][0], views[-1][0]
        summary = TrackSummary(track, _STATES[mask.hidden], False, first, last, best, mask.box)
        ranked.append((rank, track, summary))
    return {track: summary for _, track, summary in sorted(ranked)}


def _summarize_drawn(edits: Iterable[Correction]) -> list[TrackSummary]:
    """Summarize the drawn tracks, the latest first. Each is shown where it was first drawn."""
    tracks = dict[int, TrackSummary]()
    for mask, first, end, _ in (edit for edit in edits if edit.mask.box):
        track, last = mask.track or 0, int(end)
        old = tracks.get(track) or TrackSummary(track, "hidden", True, first, last, first, mask.box)
        tracks[track] = replace(old, first=min(first, old.first), last=max(last, old.last))
    return list(tracks.values())[::-1]
