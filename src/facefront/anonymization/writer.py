"""Writing the hidden copy of each file: first its masks are found and stored, then rendered."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from facefront import __version__
from facefront.anonymization.corrections import (
    Correction,
    TightCorrection,
    iter_frame_rows,
    number_tracks,
)
from facefront.anonymization.edits import EDITS_SUFFIX, MaskResolver, SavedEdits
from facefront.anonymization.hiding import hide_regions, pad_boxes
from facefront.anonymization.masks import Mask, hidden_boxes, is_in_image
from facefront.anonymization.options import ENCLOSING_PADDING, AnonymizeOptions
from facefront.anonymization.scanning import detect_masks
from facefront.anonymization.summary import PAGE_FILE, FileSummary
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.detection.detector import Detector
from facefront.media.images import Edit
from facefront.video.manifest import Manifest, ManifestEntry, hash_file, hash_text
from facefront.video.reader import Clip, read_clip
from facefront.video.runner import FileTask, update_outputs
from facefront.video.sources import Source

_DETECTION_SETTINGS = ("confidence", "min_size", "rotations", "full_scan_every")
_SCAN_SHARE = 0.7  # of a video's progress, for the pass that finds its masks


class Anonymizer:
    """Brings the outputs of some sources up to date. Create it while their manifest is locked.

    A source's masks come from its rows of `corrections`, or else from the `detector`. Stored masks
    are used again if they were made the same way, if edits refer to them, or with no detector.
    """

    def __init__(
        self,
        options: AnonymizeOptions,
        review: Path,
        sources: Sequence[Source],
        detector: Detector | None = None,
        corrections: Mapping[Source, list[Correction]] | None = None,
    ) -> None:
        """Load the edits in the `review` folder, and decide where each file's masks come from.

        They come from `detector` or from the CSV rows `corrections`. A file that a reviewer has
        edited keeps its stored masks, with a warning if the detector or its settings changed.
        """
        self._options, self._sources, self._detector = options, sources, detector
        self._corrections = corrections or {}
        self._manifest = Manifest(Path(options.out), review, options, self._describe_masks)
        self._saved = {source: SavedEdits.read(self._edits_path(source)) for source in sources}
        settings = [self._manifest.settings[name] for name in _DETECTION_SETTINGS]
        self._detection = detector and (detector.fingerprint, settings, __version__)
        # A hash of how each source's masks are made.
        self._origins = {source: self._choose_origin(source) for source in sources}
        if pinned := [
            str(s.path) for s in sources if detector and self._origins[s] != self._new_origin(s)
        ]:
            warnings.warn(
                f"{format_names(pinned)} keep the masks that were edited in review, and are not "
                "scanned with the new settings or model; undo the edits to have that done",
                stacklevel=4,
            )

    def update_outputs(self) -> tuple[list[Source], int]:
        """Write missing or outdated outputs; return the sources with one, and a skip count."""
        (self._manifest.folder / PAGE_FILE).unlink(missing_ok=True)  # it describes older outputs
        finished, skipped = update_outputs(
            self._write_file, self._sources, self._manifest, self._options, "Hiding"
        )
        for source in finished:
            if not self._saved[source].edits and source in self._corrections:
                self._edits_path(source).unlink(missing_ok=True)  # the CSV holds them now
        return finished, skipped

    def _edits_path(self, source: Source) -> Path:
        """Return where the source's edits are saved."""
        return self._manifest.record_path(source, EDITS_SUFFIX)

    def _new_origin(self, source: Source) -> str:
        """Hash what this run would make the source's masks from: the detector, or a CSV's rows."""
        if (rows := self._corrections.get(source)) is None:
            return hash_text(repr(self._detection))
        return hash_text(repr([row.to_row() for row in self._with_margins(rows)]))

    def _with_margins(self, rows: Sequence[Correction]) -> list[Correction]:
        """Grow the tight boxes among `rows`, so that their ellipses contain them."""
        padding = self._options.padding
        growth = (1 + 2 * ENCLOSING_PADDING) / (1 + 2 * padding) - 1
        if self._options.shape == "box" or growth <= 0:
            return list(rows)
        return [
            row._replace(mask=row.mask.grow(growth / 2))
            if isinstance(row, TightCorrection) and row.mask.box
            else row
            for row in rows
        ]

    def _choose_origin(self, source: Source) -> str:
        """Choose new masks or the stored ones that a reviewer edited; return their inputs' hash.

        A CSV replaces the edits if it holds them all. Otherwise raises `InputError`.
        """
        saved, rows = self._saved[source], self._corrections.get(source)
        if self._detector and not saved.edits:
            return self._new_origin(source)
        stored = str(self._manifest.notes(source).get("origin"))
        if rows is None or self._new_origin(source) == stored:
            return stored
        cells = [row.to_row() for row in rows]
        if not set(map(tuple, saved.rows)) <= set(map(tuple, cells)):
            raise InputError(
                f"{self._options.boxes} lacks edits of {source.path} that were made in review: "
                f"undo them there, or delete {self._edits_path(source)}"
            )
        self._saved[source] = SavedEdits()
        return self._new_origin(source)

    def _describe_masks(self, source: Source) -> object:
        """Return what decides the source's masks, for the manifest's key."""
        return self._origins[source], self._saved[source].rows

    def _write_file(self, task: FileTask, entry: ManifestEntry) -> None:
        """Store the masks of the task's source in `entry`, and write its hidden copy as a draft."""
        source, options = task.source, self._options
        # An image file is decoded once. A video is read again, so that no frames wait in memory.
        clip = None if source.is_video else read_clip(task, options.keep_metadata)
        share = self._store_masks(task, entry, clip)
        clip = clip or read_clip(task.part(share, 1))
        edits, draft = self._plan_edits(clip, source, entry), entry.draft(source.name)
        if clip.image_file is not None:
            for page, edit in edits:
                if edit is not None:
                    page.change(edit)
            clip.image_file.write(draft)
            return
        from facefront.media.video_writer import open_video_writer  # PyAV is slow to import.

        with open_video_writer(
            draft,
            source.path,
            keep_metadata=options.keep_metadata,
            keep_subtitles=options.keep_subtitles,
            threads=task.threads,
        ) as writer:
            for frame, edit in edits:
                writer.add(frame, edit)

    def _store_masks(self, task: FileTask, entry: ManifestEntry, clip: Clip | None) -> float:
        """Add the masks before edits to `entry` as rows. Returns the share of the work done."""
        source, manifest = task.source, self._manifest
        saved, record = self._saved[source], manifest.record(source)
        notes, rows_path = record.get("notes", {}), manifest.record_path(source, ".jsonl")
        entry.notes |= {"origin": self._origins[source], "edits": saved.rows, "cuts": []}
        if saved.edits:
            is_stored = rows_path.is_file() and hash_file(rows_path) == saved.rows_hash
            is_stored = is_stored and saved.source_hash == entry.source_hash
        else:
            is_stored = notes.get("origin") == self._origins[source] and manifest.has_rows(source)
            is_stored = is_stored and record["source_hash"] == entry.source_hash
        if is_stored:
            for row in manifest.rows(source):
                entry.add_row(*row)
            entry.notes |= {"cuts": notes.get("cuts", []), "corrected": notes.get("corrected")}
            return 0
        if saved.edits or self._detector is None:
            raise InputError(
                f"{source.path} or its record has changed since it was edited in review: restore "
                f"it, or delete {self._edits_path(source)} and run anonymize again"
            )
        clip = clip or read_clip(task.part(0, _SCAN_SHARE))
        if (rows := self._corrections.get(source)) is None:
            frames = detect_masks(clip, self._detector.model, self._options, task.threads)
        else:
            frames = ((masks, False) for masks in _corrected_masks(clip, self._with_margins(rows)))
        for number, (masks, is_cut) in enumerate(frames):
            for mask in masks:
                entry.add_row(*mask.to_row(None if clip.is_single else number))
            if is_cut and number:
                entry.notes["cuts"].append(number)
        entry.notes["corrected"] = rows is not None
        return _SCAN_SHARE

    def _plan_edits(
        self, clip: Clip, source: Source, entry: ManifestEntry
    ) -> Iterator[tuple[Any, Edit | None]]:
        """Yield each frame with a function that hides its masks, or with None if it has none."""
        resolver = MaskResolver(group_masks(entry.rows()), self._saved[source].edits)
        stored, options, summary = group_masks(entry.rows()), self._options, FileSummary()
        upcoming = next(stored, None)
        for frame in clip.frames:
            masks: list[Mask] = []
            if upcoming and upcoming[0] == frame.number:
                masks, upcoming = upcoming[1], next(stored, None)
            summary.add(frame, masks := resolver.resolve(frame.number, masks))
            regions = pad_boxes(hidden_boxes(masks), options.padding, frame.shape)
            edit = partial(
                hide_regions,
                regions=regions,
                image_shape=frame.shape,
                style=options.style,
                shape=options.shape,
            )
            yield frame, edit if len(regions) else None
        entry.notes |= summary.to_notes()
        if clip.rate and clip.image_file:
            entry.notes["times"] = [float(k / clip.rate) for k in range(summary.frames)]


def group_masks(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[int, list[Mask]]]:
    """Yield the number and the masks of each frame that has some, from a file's stored rows."""
    for frame, pairs in groupby(map(Mask.from_row, rows), itemgetter(0)):
        yield frame, [mask for _, mask in pairs]


def _corrected_masks(clip: Clip, rows: Sequence[Correction]) -> Iterator[list[Mask]]:
    """Yield each frame's masks from the rows of a CSV.

    Raises `InputError` for a box outside the image, or a frame or track that the clip lacks.
    """
    by_track = {row.mask.track: row for row in rows if not row.mask.box}
    for track in by_track.keys() - {row.mask.track for row in rows if row.mask.box}:
        raise InputError(f"{by_track[track].location}: no box has the track {track}")
    for frame, active in zip(clip.frames, iter_frame_rows(number_tracks(rows)), strict=False):
        masks = []
        for mask, _, _, location in active:
            if whole := by_track.get(mask.track):  # a person's choice outranks any confidence
                mask = mask._replace(hidden=whole.mask.hidden, confidence=None)
            if mask.hidden == "yes" and not is_in_image(mask.box, frame.shape):
                size = "{1}x{0}".format(*frame.shape)
                raise InputError(f"{location}: the box lies outside the image, which is {size}")
            masks.append(mask)
        yield masks
    for row in rows:
        if row.first_frame > frame.number:
            raise InputError(f"{row.location}: the last frame is {frame.number}, counting from 0")
