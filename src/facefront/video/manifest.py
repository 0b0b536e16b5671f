"""A record of what was made from each file, so that a rerun skips it and replaces nothing else."""

import filecmp
import hashlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from facefront import __version__
from facefront.base.atomic import TEMPORARY_SUFFIX, write_text
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.data.output import Row, write_csv
from facefront.video.options import ScanOptions
from facefront.video.sources import Source

RECORDS_FOLDER = ".facefront"
# These leave a file's outputs as they are, or are compared by their content and not by name.
_NOT_SETTINGS = ("inputs", "out", "review", "model", "boxes", "jobs", "on_error", "progress")


class ManifestEntry:
    """The outputs being made from one source. None is in its place until all are complete."""

    def __init__(self, drafts_folder: Path, rows_file: TextIO, source_hash: str) -> None:
        """Start with no outputs, which will be written to `drafts_folder` until complete."""
        self._folder, self._rows_file, self.source_hash = drafts_folder, rows_file, source_hash
        self.drafts: dict[str, Path] = {}
        self.notes: dict[str, Any] = {}  # JSON values to keep in the record

    def draft(self, name: Path) -> Path:
        """Return the temporary path at which to write the output that is to have this `name`."""
        path = self._folder / f"{len(self.drafts)}{name.suffix}"
        return self.drafts.setdefault(name.as_posix(), path)

    def add_row(self, *cells: object) -> None:
        """Store a row for the run's CSV. Rows go to disk, since a long video has many."""
        print(json.dumps(cells), file=self._rows_file)

    def rows(self) -> Iterator[list[Any]]:
        """Yield the rows that have been stored so far."""
        self._rows_file.flush()
        return _read_rows(Path(self._rows_file.name))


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
        describe_boxes: Callable[[Source], object] = repr,
    ) -> None:
        """Hash the `options` that affect the outputs in `out`, whose JSON records go in `folder`.

        `describe_boxes` says what else decides a source's boxes, for `key`.
        """
        self.out, self.folder, self._describe_boxes = out, folder, describe_boxes
        self.settings = {k: v for k, v in vars(options).items() if k not in _NOT_SETTINGS}
        self._settings_hash = hash_text(repr((self.settings, __version__)))
        self.records, self._drafts = folder / RECORDS_FOLDER, out / TEMPORARY_SUFFIX
        self._publish_lock = threading.Lock()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the folders and keep other runs out of them, or refuse if one is running."""
        from filelock import FileLock, Timeout  # Slow to import, and `detect` does without.

        with ExitStack() as stack:
            # One lock for each folder, since two runs may share either without the other.
            for folder in (self._drafts, self.records):
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(folder / "lock").acquire(timeout=0))
                except Timeout:
                    message = f"another run is writing to {self.out}: wait for it to end"
                    raise InputError(message) from None
                if folder == self._drafts:
                    stack.callback(shutil.rmtree, folder, ignore_errors=True)
            self._discard_drafts()  # of a run that was killed
            yield

    def key(self, source: Source, source_hash: str) -> str:
        """Hash all that a source's outputs depend on: its bytes, settings, code and boxes."""
        return hash_text(repr((source_hash, self._settings_hash, self._describe_boxes(source))))

    def is_done(self, source: Source, key: str) -> bool:
        """Tell whether the source's outputs were made for this `key`, and are unchanged."""
        record = self.record(source)
        is_current = record.get("key") == key and self.has_rows(source)
        return is_current and all(map(self._is_intact, record["outputs"].items()))

    def has_rows(self, source: Source) -> bool:
        """Tell whether the source was processed before, and its stored CSV rows are unchanged."""
        path = self.record_path(source, ".jsonl")
        return path.is_file() and self.record(source).get("rows_hash") == hash_file(path)

    def notes(self, source: Source) -> dict[str, Any]:
        """Return the `ManifestEntry.notes` that were stored for the source, if any."""
        return dict(self.record(source).get("notes", {}))

    def rows(self, source: Source) -> Iterator[list[Any]]:
        """Yield the rows that `ManifestEntry.add_row` stored for the source."""
        return _read_rows(self.record_path(source, ".jsonl"))

    @contextmanager
    def open_entry(self, source: Source, source_hash: str) -> Iterator[ManifestEntry]:
        """Yield an entry to fill. Its outputs replace the source's earlier ones on exit."""
        record_path = self.record_path(source, ".json")
        drafts, rows = self._drafts / record_path.stem, record_path.with_suffix(TEMPORARY_SUFFIX)
        drafts.mkdir(parents=True)
        try:
            with rows.open("w", encoding="ascii") as file:
                yield (entry := ManifestEntry(drafts, file, source_hash))
            outputs = {name: hash_file(draft) for name, draft in entry.drafts.items()}
            record = {
                "source": str(source.path.resolve()),
                "source_hash": source_hash,
                "key": self.key(source, source_hash),
                "settings_hash": self._settings_hash,
                "outputs": outputs,
                "rows_hash": hash_file(rows),
                "notes": entry.notes,
            }
            record["check"] = hash_text(json.dumps(record))
            with self._publish_lock:
                self._remove_earlier_outputs(source, outputs)
                # In this order, a kill at any point leaves no output without its record.
                rows.replace(record_path.with_suffix(".jsonl"))
                write_text(record_path, json.dumps(record))
                for name, draft in entry.drafts.items():
                    (self.out / name).parent.mkdir(parents=True, exist_ok=True)
                    draft.replace(self.out / name)
        finally:
            rows.unlink(missing_ok=True)
            shutil.rmtree(drafts)

    def write_table(self, path: Path, header: Row, rows: Iterable[Row]) -> bool:
        """Write a CSV unless the one at `path` `is_edited`, and return whether it was written."""
        if self.is_edited(path):
            return False
        write_csv(draft := self.records / f"{path.name}{TEMPORARY_SUFFIX}", header, rows)
        self._receipt_path(draft).touch()
        draft.replace(path)
        return True

    def is_edited(self, table: Path) -> bool:
        """Tell whether the file exists and is not as `write_table` left it."""
        return table.exists() and not self._receipt_path(table).exists()

    def remove_thumbnails(self) -> None:
        """Delete the images that older versions kept in their records, and damaged records."""
        for path in self.records.glob("*.json"):
            if not (record := _read_record(path)):
                path.unlink()
            elif "views" in record["notes"]:
                notes = {"corrected": record["notes"].get("corrected", False)}
                write_text(path, json.dumps(record | {"notes": notes}))

    def sweep(self, sources: Sequence[Source], finished: Sequence[Source]) -> list[str]:
        """Take outdated outputs out of the folder, and return messages on what is not this run's.

        An earlier output is outdated if its source is among `sources` but not among the `finished`,
        or if its source is gone and it was made with other settings or code. It may be the only
        copy left, so it is moved to a temporary folder. No other file is touched.
        """
        current = {self.record_path(source, ".json") for source in finished}
        inputs = {str(source.path.resolve()) for source in sources}
        checked, outdated, messages = set[Path](), list[str](), list[str]()
        for path in sorted(self.records.glob("*.json")):
            if not (record := _read_record(path)):
                continue
            is_gone = not os.access(record["source"], os.F_OK)
            is_old = record.get("settings_hash") != self._settings_hash
            if path in current:
                checked.update(self.out / name for name in record["outputs"])
            elif record["source"] in inputs or (is_gone and is_old):
                outdated += [name for name, _ in filter(self._is_intact, record["outputs"].items())]
        if outdated := [name for name in outdated if self.out / name not in checked]:
            aside = Path(tempfile.mkdtemp(prefix="facefront-outdated-"))
            for name in outdated:
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.out / name, aside / name)
            messages.append(f"outdated outputs were moved to {aside}: {format_names(outdated)}")
        paths = (path for path in sorted(self.out.rglob("*")) if self._drafts not in path.parents)
        files = (path for path in paths if path.is_symlink() or not path.is_dir())
        if others := [str(path) for path in files if path not in checked]:
            names = format_names(others)
            messages.append(f"{self.out} also holds files that were not checked: {names}")
        return messages

    def _discard_drafts(self) -> None:
        """Delete the temporary files of unfinished outputs and records."""
        for folder in filter(Path.is_dir, self._drafts.iterdir()):
            shutil.rmtree(folder)
        for draft in [*self.records.iterdir(), *self.folder.iterdir()]:
            if draft.suffix == TEMPORARY_SUFFIX and draft.is_file():
                draft.unlink(missing_ok=True)

    def _remove_earlier_outputs(self, source: Source, outputs: dict[str, str]) -> None:
        """Make room for new `outputs`, or raise `InputError` if another file is in the way."""
        record = self.record(source)
        earlier_source = Path(record.get("source", source.path))
        is_same_source = not earlier_source.exists() or filecmp.cmp(earlier_source, source.path)
        earlier = record.get("outputs", {}).items() if is_same_source else ()
        stale = [name for name, _ in filter(self._is_intact, earlier)]
        for name in outputs.keys() - set(stale):
            if (self.out / name).exists() and not self._is_intact((name, outputs[name])):
                raise InputError(
                    f"{self.out / name} is in the way, and is not an earlier result for "
                    f"{source.path}: delete it, or name another folder as `out`"
                )
        for name in stale:
            (self.out / name).unlink()

    def _is_intact(self, output: tuple[str, str]) -> bool:
        """Tell whether the output of a (name, hash) pair exists and has that hash."""
        path = self.out / output[0]
        with suppress(OSError):  # such as a name that is too long
            return path.is_file() and hash_file(path) == output[1]
        return False

    def _receipt_path(self, table: Path) -> Path:
        """Return the marker file that exists if `write_table` wrote this very content."""
        return self.records / f"{hash_file(table)}.written"

    def record(self, source: Source) -> dict[str, Any]:
        """Load what was stored about the source and its outputs; empty if missing or damaged."""
        return _read_record(self.record_path(source, ".json"))

    def record_path(self, source: Source, suffix: str) -> Path:
        """Return where the source's record (".json") or rows (".jsonl") are kept."""
        return self.records / (hash_text(source.name.as_posix()) + suffix)


def _read_record(path: Path) -> dict[str, Any]:
    """Load a JSON record, or return an empty one if it is missing or damaged."""
    with suppress(OSError, ValueError):
        match record := json.loads(path.read_bytes()):
            case {"source": str(), "outputs": dict(), "notes": dict()}:
                check = record.pop("check", None)  # which older versions did not write
                if "source_hash" not in record or check == hash_text(json.dumps(record)):
                    return dict(record)
    return {}


def _read_rows(path: Path) -> Iterator[list[Any]]:
    """Yield the rows of a file that has one JSON list on each line."""
    with path.open(encoding="ascii") as lines:
        yield from map(json.loads, lines)


def hash_text(text: str) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of a string."""
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:32]


def hash_file(path: Path) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
