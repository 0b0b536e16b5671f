"""A record of what was made from each file, so that a rerun skips it and replaces nothing else."""

import filecmp
import hashlib
import json
import shutil
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from facefront.base.atomic import TEMPORARY_SUFFIX, write_text
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.data.output import Row, write_csv
from facefront.video.options import ScanOptions
from facefront.video.sources import Source

_RECORDS_FOLDER = ".facefront"
# These leave a file's outputs as they are, or are compared by their content and not by name.
_NOT_SETTINGS = ("inputs", "out", "review", "model", "boxes", "jobs", "on_error", "progress")


class ManifestEntry:
    """The outputs being made from one source. None is in its place until all are complete."""

    def __init__(self, drafts_folder: Path, rows_file: TextIO) -> None:
        self._folder, self._rows_file = drafts_folder, rows_file
        self.drafts: dict[str, Path] = {}
        self.notes: dict[str, Any] = {}  # JSON values to keep in the record

    def draft(self, name: Path) -> Path:
        """Return the temporary path at which to write the output that is to have this `name`."""
        path = self._folder / f"{len(self.drafts)}{name.suffix}"
        return self.drafts.setdefault(name.as_posix(), path)

    def add_row(self, *cells: object) -> None:
        """Store a row for the run's CSV. Rows go to disk, since a long video has many."""
        print(json.dumps(cells), file=self._rows_file)


class Manifest:
    """The records of one output folder. Threads may share it.

    Parameters
    ----------
    out, folder
        The folder of the outputs, and the one in which the records are kept.
    options
        The run's options. Outputs that were made with others are outdated.
    describe_boxes
        Returns what decides a source's boxes, such as a detector's fingerprint, as a value whose
        `repr` tells runs apart.
    """

    def __init__(
        self,
        out: Path,
        folder: Path,
        options: ScanOptions,
        describe_boxes: Callable[[Source], object],
    ) -> None:
        self._out, self._describe_boxes = out, describe_boxes
        self._settings = {k: v for k, v in vars(options).items() if k not in _NOT_SETTINGS}
        self._records, self._drafts = folder / _RECORDS_FOLDER, out / TEMPORARY_SUFFIX
        self._publish_lock = threading.Lock()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the folders and keep other runs out of them, or refuse if one is running."""
        from filelock import FileLock, Timeout  # Slow to import, and `detect` does without.

        self._out.mkdir(parents=True, exist_ok=True)
        self._records.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._records / "lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"another run is writing to {self._out}: wait for it to end") from None
        with lock:
            self._discard_drafts()  # of a run that was killed
            try:
                yield
            finally:
                self._discard_drafts()

    def key(self, source: Source) -> str:
        """Hash all that a source's outputs depend on: its bytes, the settings and the boxes."""
        inputs = _hash_file(source.path), self._settings, self._describe_boxes(source)
        return _hash_text(repr(inputs))

    def is_done(self, source: Source, key: str) -> bool:
        """Tell whether the source's outputs were made for this `key`, and are unchanged."""
        record = self._read_record(source)
        return record.get("key") == key and all(map(self._is_intact, record["outputs"].items()))

    def notes(self, source: Source) -> dict[str, Any]:
        """Return the `ManifestEntry.notes` that were stored for the source, if any."""
        return dict(self._read_record(source).get("notes", {}))

    def rows(self, source: Source) -> Iterator[list[Any]]:
        """Yield the rows that `ManifestEntry.add_row` stored for the source."""
        with self._record_path(source, ".jsonl").open(encoding="ascii") as lines:
            yield from map(json.loads, lines)

    @contextmanager
    def open_entry(self, source: Source, key: str) -> Iterator[ManifestEntry]:
        """Yield an entry to fill. Its outputs replace the source's earlier ones on exit."""
        record_path = self._record_path(source, ".json")
        drafts, rows = self._drafts / record_path.stem, record_path.with_suffix(TEMPORARY_SUFFIX)
        drafts.mkdir(parents=True)
        try:
            with rows.open("w", encoding="ascii") as file:
                yield (entry := ManifestEntry(drafts, file))
            outputs = {name: _hash_file(draft) for name, draft in entry.drafts.items()}
            with self._publish_lock:
                self._remove_earlier_outputs(source, outputs)
                # In this order, a kill at any point leaves no output without its record.
                record_path.unlink(missing_ok=True)
                rows.replace(record_path.with_suffix(".jsonl"))
                record = {"source": str(source.path.resolve()), "key": key, "outputs": outputs}
                write_text(record_path, json.dumps(record | {"notes": entry.notes}))
                for name, draft in entry.drafts.items():
                    (self._out / name).parent.mkdir(parents=True, exist_ok=True)
                    draft.replace(self._out / name)
        finally:
            rows.unlink(missing_ok=True)
            shutil.rmtree(drafts)

    def write_table(self, path: Path, header: Row, rows: Iterable[Row]) -> bool:
        """Write a CSV unless the one at `path` `is_edited`, and return whether it was written."""
        if self.is_edited(path):
            return False
        write_csv(draft := self._records / f"{path.name}{TEMPORARY_SUFFIX}", header, rows)
        self._receipt_path(draft).touch()
        draft.replace(path)
        return True

    def is_edited(self, table: Path) -> bool:
        """Tell whether the file exists and is not as `write_table` left it."""
        return table.exists() and not self._receipt_path(table).exists()

    def warn_of_untracked_files(self) -> None:
        """Warn of the files in the output folder that no record lists."""
        records = (json.loads(path.read_bytes()) for path in self._records.glob("*.json"))
        known = {self._out / name for record in records for name in record["outputs"]}
        files = (path for path in sorted(self._out.rglob("*")) if path.is_file())
        if others := [str(path) for path in files if path not in known and path.name[0] != "."]:
            message = f"{self._out} also holds files that were not checked: {format_names(others)}"
            warnings.warn(message, stacklevel=2)

    def _discard_drafts(self) -> None:
        """Delete the temporary files of unfinished outputs and records."""
        shutil.rmtree(self._drafts, ignore_errors=True)
        for draft in [*self._records.iterdir(), *self._records.parent.iterdir()]:
            if draft.suffix == TEMPORARY_SUFFIX:
                draft.unlink()

    def _remove_earlier_outputs(self, source: Source, outputs: dict[str, str]) -> None:
        """Make room for new `outputs`, or raise `InputError` if another file is in the way."""
        record = self._read_record(source)
        earlier_source = Path(record.get("source", source.path))
        is_same_source = not earlier_source.exists() or filecmp.cmp(earlier_source, source.path)
        earlier = record.get("outputs", {}).items() if is_same_source else ()
        stale = [name for name, _ in filter(self._is_intact, earlier)]
        for name in outputs.keys() - set(stale):
            if (self._out / name).exists() and not self._is_intact((name, outputs[name])):
                raise InputError(
                    f"{self._out / name} is in the way, and is not an earlier result for "
                    f"{source.path}: delete it, or name another folder as `out`"
                )
        for name in stale:
            (self._out / name).unlink()

    def _is_intact(self, output: tuple[str, str]) -> bool:
        """Tell whether the output of a (name, hash) pair exists and has that hash."""
        path = self._out / output[0]
        return path.is_file() and _hash_file(path) == output[1]

    def _receipt_path(self, table: Path) -> Path:
        """Return the marker file that exists if `write_table` wrote this very content."""
        return self._records / f"{_hash_file(table)}.written"

    def _read_record(self, source: Source) -> dict[str, Any]:
        """Load the source's JSON record, or return an empty one."""
        path = self._record_path(source, ".json")
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def _record_path(self, source: Source, suffix: str) -> Path:
        """Return where the source's record (".json") or rows (".jsonl") are kept."""
        return self._records / (_hash_text(source.name.as_posix()) + suffix)


def _hash_text(text: str) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of a string."""
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:32]


def _hash_file(path: Path) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
