"""One sitting of review: the open files, the saved edits with their undo, and the running job."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from facefront.anonymization.review.following import follow_box
from facefront.anonymization.review.original import Original
from facefront.anonymization.review.tracks import Choices, State, TrackTable
from facefront.anonymization.review_folder import ReviewFile, ReviewFolder
from facefront.base.atomic import write_text
from facefront.base.errors import InputError
from facefront.video.manifest import Manifest, hash_file
from facefront.video.sources import Source

_OPEN_FILES = 2  # whose decoders and masks stay in memory
_DISMISSED_SUFFIX = ".dismissed"


class JobStopped(Exception):
    """Ends a job at its next step."""


@dataclass
class ReviewJob:
    """Work that takes a while, during which nothing else is edited."""

    text: str
    fraction: float = 0
    is_stopped: bool = False

    def advance(self, text: str, fraction: float) -> None:
        """Record the progress, or raise `JobStopped` if the job has been told to stop."""
        if self.is_stopped:
            raise JobStopped
        self.text, self.fraction = text, fraction


class OpenFile(NamedTuple):
    """A file whose source is as it was when its masks were made."""

    info: ReviewFile
    table: TrackTable
    original: Original


class EditOutcome(NamedTuple):
    """Where an edit took place."""

    file: int
    track: int
    lost: int | None = None  # the first frame in which a followed face was not found


class ReviewSession:
    """A run under review, whose files are named by their index. Threads may share it.

    Attributes
    ----------
    run : ReviewFolder
    pending : set of int
        The files whose outputs lack some saved edits.
    job : ReviewJob or None
    """

    def __init__(self, run: ReviewFolder) -> None:
        """Start reviewing the finished `run`, with no file open and nothing to undo."""
        self.run, self._manifest = run, Manifest(run.out, run.folder, run.options)
        self.pending, self._history = set[int](), list[tuple[EditOutcome, Choices]]()
        self.job: ReviewJob | None = None
        self._rows_hashes = dict[int, str]()  # of the masks whose track numbers the page has seen
        self._edit_lock, self._open_lock = threading.Lock(), threading.Lock()
        self._load = lru_cache(_OPEN_FILES)(self._load_file)
        self._tables = lru_cache(_OPEN_FILES)(self._load_table)
        self._hash_source = lru_cache(None)(lambda path, _version: hash_file(path))
        self._sources = dict[int, Source]()

    @property
    def can_undo(self) -> bool:
        """Whether an edit has been made since the session began, and not undone."""
        return bool(self._history)

    def refresh(self) -> None:
        """Read again which files have saved edits that their outputs do not show yet."""
        pending = set(self.run.pending())
        self.pending = {index for index, name in enumerate(self.run.names) if name in pending}

    def count_tracks(self, index: int) -> tuple[int, int]:
        """Return a file's numbers of hidden and of doubtful tracks, without opening its source."""
        with suppress(InputError, OSError):  # which is reported when the file is opened
            info = self.run.file(self.run.names[index])
            self._sources[index] = Source(info.source, Path(info.name))
            if index not in self.pending and not self._dismissed_path(index).exists():
                return info.hidden, info.doubtful
            return self._sync(index, self._tables(index, self._record(index)["rows_hash"])).count()
        return 0, 0

    def open(self, index: int) -> OpenFile:
        """Open file `index`. Raises `InputError` if its source or masks differ from the run's."""
        with self._open_lock:
            path = self._source(index).path
            if not path.is_file():
                raise InputError(f"the original is missing: put it back at {path}")
            rows = self._manifest.record_path(self._source(index), ".jsonl")
            return self._load(index, _file_version(path), _file_version(rows))

    def mark(self, index: int, track: int, state: State) -> EditOutcome:
        """Hide, keep or dismiss a detected track."""
        with self._editing():
            return self._edit(EditOutcome(index, track), lambda table: table.mark(track, state))

    def remove(self, index: int, track: int) -> EditOutcome:
        """Delete a drawn track."""
        with self._editing():
            return self._edit(EditOutcome(index, track), lambda table: table.remove(track))

    def draw(self, index: int, frame: int, box: Sequence[float]) -> EditOutcome:
        """Hide an xywh box in one frame of file number `index`, as a new track."""
        with self._editing():
            track = max(self._sync(index, self.open(index).table).tracks, default=0) + 1
            return self._edit(
                EditOutcome(index, track), lambda t: t.draw(track, [(frame, frame, box)])
            )

    def extend(self, index: int, track: int, frame: int, follow: bool) -> EditOutcome:
        """Carry a drawn track on from its nearer end to `frame`, in place or following the face."""
        with self._editing("Following the face" if follow else None) as job:
            info, table, original = self.open(index)
            if (summary := table.tracks.get(track)) is None or not summary.is_drawn:
                raise InputError(f"track {track} is not a drawn one")
            if summary.first <= frame <= summary.last or not 0 <= frame < info.frame_count:
                raise InputError(f"the mask cannot be extended to frame {frame}")
            start, step = (summary.last, 1) if frame > summary.last else (summary.first, -1)
            box, numbers = table.box_in(track, start), range(start + step, frame + step, step)
            rows, lost = [(min(numbers), max(numbers), box)], None
            if follow:
                frames, rows = map(original.frame, numbers), []
                boxes = follow_box(np.array(box), original.frame(start), frames)
                for number, (moved, is_found) in zip(numbers, boxes, strict=True):
                    job.advance(job.text, len(rows) / len(numbers))
                    rows.append((number, number, moved.tolist()))
                    lost = number if lost is None and not is_found else lost
            return self._edit(EditOutcome(index, track, lost), lambda t: t.draw(track, rows))

    def undo(self) -> EditOutcome:
        """Take back the latest edit of any file."""
        with self._editing():
            if not self._history:
                raise InputError("there is no edit to undo")
            outcome, choices = self._history[-1]
            self._save(outcome.file, choices)
            self._history.pop()
            return outcome._replace(lost=None)

    def apply(self) -> tuple[int, list[Exception]]:
        """Rewrite the outputs that have new edits; return how many were written, and the errors."""
        errors: list[Exception] = []
        with self._editing("Applying") as job:

            def progress(
                stage: str, done: float = 0, total: float | None = None, note: str = ""
            ) -> None:
                """Pass the run's progress on to the job."""
                job.advance(f"Applying: {note} done", done / total if total else 0)

            try:
                return len(self.run.apply(progress, errors.append)), errors
            finally:
                self.refresh()

    def stop(self) -> None:
        """End the running job, if any. Files that it has finished stay so."""
        if job := self.job:
            job.is_stopped = True

    @contextmanager
    def _editing(self, job_text: str | None = None) -> Iterator[ReviewJob]:
        """Let one edit run at a time, and show it as a job if it has a text."""
        if self.job:
            raise InputError("wait until the work in progress ends, or stop it")
        with self._edit_lock:
            job = ReviewJob(job_text or "")
            self.job = job if job_text else None
            try:
                yield job
            finally:
                self.job = None

    def _edit(self, outcome: EditOutcome, change: Callable[[TrackTable], Choices]) -> EditOutcome:
        """Save the reviewer's choices as `change` returns them, keeping the old ones for `undo`."""
        table = self._sync(outcome.file, self.open(outcome.file).table)
        if (after := change(table)) != (before := table.choices):
            self._save(outcome.file, after)
            self._history.append((outcome, before))
        return outcome

    def _sync(self, index: int, table: TrackTable) -> TrackTable:
        """Update a file's tracks with the reviewer's choices, which may have changed on disk."""
        if (saved := self._read_choices(index)) != table.choices:
            table.update(saved)
        return table

    def _save(self, index: int, choices: Choices) -> None:
        """Write the reviewer's choices for a file to disk, and only then use them in memory."""
        table, name = self.open(index).table, self.run.names[index]
        if choices.edits != table.choices.edits:
            self.run.save_edits(name, choices.edits)
        if choices.dismissed != table.choices.dismissed:
            dismissed = {self._rows_hashes[index]: sorted(choices.dismissed)}
            write_text(self._dismissed_path(index), json.dumps(dismissed))
        table.update(saved := self._read_choices(index))
        is_applied = [e.to_row() for e in saved.edits] == self._record(index)["notes"]["edits"]
        self.pending = self.pending - {index} if is_applied else self.pending | {index}

    def _load_file(self, index: int, source_version: object, _rows_version: object) -> OpenFile:
        """Check a file's source and masks, and read them. The versions key the cache."""
        info, record = self.run.file(name := self.run.names[index]), self._record(index)
        if self._rows_hashes.setdefault(index, record["rows_hash"]) != record["rows_hash"]:
            raise InputError(f"the masks of {name} were made again: start facefront review again")
        if self._hash_source(info.source, source_version) != record["source_hash"]:
            raise InputError(
                f"{info.source} has changed since the run, so its masks may not fit: "
                "restore it, or run anonymize again"
            )
        table = self._sync(index, self._tables(index, record["rows_hash"]))
        return OpenFile(info, table, Original(info))

    def _load_table(self, index: int, _rows_hash: str) -> TrackTable:
        """Read a file's masks and saved choices. The hash keys the cache."""
        return TrackTable(self.run.masks(self.run.names[index]), self._read_choices(index))

    def _read_choices(self, index: int) -> Choices:
        """Load a file's saved choices. Dismissals count only for the masks that they were of."""
        dismissed = []
        with suppress(FileNotFoundError, ValueError, KeyError):
            saved = json.loads(self._dismissed_path(index).read_bytes())
            dismissed = saved[self._record(index)["rows_hash"]]
        return Choices(tuple(self.run.edits(self.run.names[index])), frozenset(dismissed))

    def _source(self, index: int) -> Source:
        """Return a file's source, by which the manifest knows it."""
        if index not in self._sources:
            info = self.run.file(self.run.names[index])
            self._sources[index] = Source(info.source, Path(info.name))
        return self._sources[index]

    def _record(self, index: int) -> dict[str, Any]:
        """Load what the run's manifest stored about a file and its outputs, as a dict."""
        return self._manifest.record(self._source(index))

    def _dismissed_path(self, index: int) -> Path:
        """Return where a file's dismissed tracks are saved."""
        return self._manifest.record_path(self._source(index), _DISMISSED_SUFFIX)


def _file_version(path: Path) -> tuple[int, ...]:
    """Return values that differ once a file has been changed or replaced."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
