"""A person's edits of one file: how they are stored, and what they do to its masks."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from facefront.anonymization.corrections import Correction, number_tracks
from facefront.anonymization.masks import SURE_CONFIDENCE, Mask
from facefront.base.atomic import write_text
from facefront.base.errors import InputError

EDITS_SUFFIX = ".edits"


class SavedEdits(NamedTuple):
    """Edits, with hashes of the source and of the masks whose track numbers they use."""

    edits: Sequence[Correction] = ()
    source_hash: str = ""
    rows_hash: str = ""

    @staticmethod
    def read(path: Path) -> "SavedEdits":
        """Load a file that `write` made. A missing one holds no edits."""
        if not path.exists():
            return SavedEdits()
        try:
            saved = SavedEdits(**(fields := json.loads(path.read_bytes())))
            return saved._replace(edits=list(map(Correction.from_row, fields["edits"])))
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"the edits in {path} are damaged: restore or delete it") from error

    def write(self, path: Path) -> None:
        """Save the edits atomically."""
        write_text(path, json.dumps(self._asdict() | {"edits": self.rows}))

    @property
    def rows(self) -> list[list[object]]:
        """The reviewer's edits, as rows of cells for the CSV of boxes."""
        return [edit.to_row() for edit in self.edits]


class MaskResolver:
    """Applies one file's edits to the masks of any of its frames.

    A kept face wins over a false track on it: one that is never sure, was not hidden by an edit,
    and has its center on a kept face in most of its frames. Every other mask stays whole.

    Parameters
    ----------
    frames : iterable of (int, list of Mask)
        Each frame that has masks, with its number. It is read once, and not kept.
    edits : sequence of Correction
        Of several rows for one track, the last one counts.
    """

    def __init__(
        self, frames: Iterable[tuple[int, Sequence[Mask]]], edits: Sequence[Correction]
    ) -> None:
        """Index a reviewer's `edits`, and find the unsure tracks that lie on a face to keep.

        `frames` yields each frame's number and its detected masks.
        """
        self._by_track = {edit.mask.track: edit.mask.hidden for edit in edits if not edit.mask.box}
        self._set_drawn([edit for edit in edits if edit.mask.box])
        lengths, on_kept = Counter[int | None](), Counter[int | None]()
        best = dict[int | None, float]()  # confidence, of the tracks that a detector made
        for frame, masks in frames:
            kept = [mask for mask in self._edit(frame, masks) if mask.hidden == "keep"]
            for mask in masks:
                lengths[mask.track] += 1
                on_kept[mask.track] += bool(kept) and _lies_on(mask, kept)
                if mask.confidence is not None:
                    best[mask.track] = max(mask.confidence, best.get(mask.track, 0))
        self._false_tracks = {
            track
            for track, confidence in best.items()
            if confidence < SURE_CONFIDENCE and 2 * on_kept[track] > lengths[track]
        } - {edit.mask.track for edit in edits}
        self._set_drawn(number_tracks([edit for edit in edits if edit.mask.box], lengths))

    def resolve(self, frame: int, masks: Sequence[Mask]) -> list[Mask]:
        """Return a frame's masks after the reviewer's edits.

        Those whose `hidden` is "yes" are rendered.
        """
        masks = self._edit(frame, masks)
        kept = [mask for mask in masks if mask.hidden == "keep"]
        return [
            mask._replace(hidden="keep")
            if mask.track in self._false_tracks and _lies_on(mask, kept)
            else mask
            for mask in masks
        ]

    def _set_drawn(self, drawn: Sequence[Correction]) -> None:
        """Index the hand-drawn boxes by frame, since one followed box has a row for each frame."""
        self._ranges = [edit for edit in drawn if edit.last_frame > edit.first_frame]
        self._by_frame = defaultdict[int, list[Mask]](list)
        for edit in drawn:
            if edit.last_frame == edit.first_frame:
                self._by_frame[edit.first_frame].append(edit.mask)

    def _edit(self, frame: int, masks: Sequence[Mask]) -> list[Mask]:
        """Add the boxes drawn in a frame to its masks, and apply the rows for whole tracks."""
        held = (edit.mask for edit in self._ranges if edit.first_frame <= frame <= edit.last_frame)
        return [
            mask._replace(hidden=hidden) if (hidden := self._by_track.get(mask.track)) else mask
            for mask in (*masks, *held, *self._by_frame.get(frame, ()))
        ]


def _lies_on(mask: Mask, faces: Sequence[Mask]) -> bool:
    """Tell whether the mask's center lies in the ellipse that is inscribed in a face's box."""
    x, y = mask.box[0] + mask.box[2] / 2, mask.box[1] + mask.box[3] / 2
    return any(
        (2 * (x - left) / width - 1) ** 2 + (2 * (y - top) / height - 1) ** 2 <= 1
        for left, top, width, height in (face.box for face in faces)
    )
