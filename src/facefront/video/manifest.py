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

from filelock import FileLock, Timeout

from facefront.base.atomic import TEMPORARY_SUFFIX, write_text
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.data.output import Row, write_csv
from facefront.video.sources import Source

_RECORDS = ".facefront"


class Entry:
    """What is being made from one source. None of it is in its place until all of it is whole."""

    def __init__(self, drafts: Path, rows: TextIO) -> None:
        self._folder, self._rows = drafts, rows
        self.drafts: dict[str, Path] = {}
        self.notes: dict[str, Any] = {}  # plain values to keep in the record

    def draft(self, name: Path) -> Path:
        """Where to write the output that is to have this name."""
        return self.drafts.setdefault(
            name.as_posix(), self._folder / f"{len(self.drafts)}{name.suffix}"
        )

    def add_row(self, *cells: object) -> None:
        """Keep a row for a table. Rows go to disk, since a long video has many."""
        print(json.dumps(cells), file=self._rows)


class Manifest:
    """The records of one output folder. Threads may share it. `open_manifest` makes it."""

    def __init__(self, out: Path, folder: Path, settings: Callable[[Source], object]) -> None:
        self._out, self._settings = out, settings
        self.records, self._drafts = folder / _RECORDS, out / TEMPORARY_SUFFIX
        self._publishing = threading.Lock()

    def key(self, source: Source) -> str:
        """A digest of all that the source's outputs depend on."""
        return digest(f"{file_digest(source.path)} {self._settings(source)!r}")

    def is_done(self, source: Source, key: str) -> bool:
        """Whether the outputs for this `key` are there, unchanged."""
        record = self._record(source)
        return record.get("key") == key and all(map(self._is_intact, record["outputs"].items()))

    def notes(self, source: Source) -> dict[str, Any]:
        return dict(self._record(source).get("notes", {}))

    def rows(self, source: Source) -> Iterator[list[Any]]:
        with self._path(source, ".jsonl").open(encoding="ascii") as lines:
            yield from map(json.loads, lines)

    @contextmanager
    def entry(self, source: Source, key: str) -> Iterator[Entry]:
        """Give an entry to fill, whose outputs replace the earlier ones as the block ends."""
        drafts = self._drafts / self._path(source, "").name
        rows = self._path(source, TEMPORARY_SUFFIX)
        drafts.mkdir(parents=True)
        try:
            with rows.open("w", encoding="ascii") as file:
                yield (entry := Entry(drafts, file))
            outputs = {name: file_digest(draft) for name, draft in entry.drafts.items()}
            with self._publishing:
                self._make_room(source, outputs)
                # In this order, a kill at any point leaves no output without its record.
                self._path(source, ".json").unlink(missing_ok=True)
                rows.replace(self._path(source, ".jsonl"))
                record = {"source": str(source.path.resolve()), "key": key, "outputs": outputs}
                write_text(self._path(source, ".json"), json.dumps(record | {"notes": entry.notes}))
                for name, draft in entry.drafts.items():
                    (self._out / name).parent.mkdir(parents=True, exist_ok=True)
                    draft.replace(self._out / name)
        finally:
            rows.unlink(missing_ok=True)
            shutil.rmtree(drafts)

    def write_table(self, path: Path, header: Row, rows: Iterable[Row]) -> bool:
        """Write a CSV beside the records, unless the one there `is_edited`. Tells if it did."""
        if self.is_edited(path):
            return False
        write_csv(draft := self.records / f"{path.name}{TEMPORARY_SUFFIX}", header, rows)
        self._receipt(draft).touch()
        draft.replace(path)
        return True

    def is_edited(self, table: Path) -> bool:
        """Whether there is such a file, and it is not as `write_table` left it."""
        return table.exists() and not self._receipt(table).exists()

    def warn_of_strangers(self) -> None:
        """Warn of files in the output folder that no record knows."""
        records = (json.loads(path.read_bytes()) for path in self.records.glob("*.json"))
        known = {self._out / name for record in records for name in record["outputs"]}
        files = (path for path in sorted(self._out.rglob("*")) if path.is_file())
        if others := [str(path) for path in files if path not in known and path.name[0] != "."]:
            message = f"{self._out} also holds files that were not checked: {format_names(others)}"
            warnings.warn(message, stacklevel=2)

    def discard_drafts(self) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)
        for draft in [*self.records.iterdir(), *self.records.parent.iterdir()]:
            if draft.suffix == TEMPORARY_SUFFIX:
                draft.unlink()

    def _make_room(self, source: Source, outputs: dict[str, str]) -> None:
        """Remove the source's earlier outputs, or refuse if another file is in the way."""
        record = self._record(source)
        maker = Path(record.get("source", source.path))
        is_own = not maker.exists() or filecmp.cmp(maker, source.path)
        earlier = filter(self._is_intact, record.get("outputs", {}).items() if is_own else ())
        stale = [name for name, _ in earlier]
        for name in outputs.keys() - set(stale):
            if (self._out / name).exists() and not self._is_intact((name, outputs[name])):
                raise InputError(
                    f"{self._out / name} is in the way, and is not an earlier result for "
                    f"{source.path}: delete it, or name another folder as `out`"
                )
        for name in stale:
            (self._out / name).unlink()

    def _is_intact(self, output: tuple[str, str]) -> bool:
        path = self._out / output[0]
        return path.is_file() and file_digest(path) == output[1]

    def _receipt(self, table: Path) -> Path:
        return self.records / f"{file_digest(table)}.written"

    def _record(self, source: Source) -> dict[str, Any]:
        path = self._path(source, ".json")
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def _path(self, source: Source, suffix: str) -> Path:
        return self.records / (digest(source.name.as_posix()) + suffix)


@contextmanager
def open_manifest(
    out: Path, folder: Path, settings: Callable[[Source], object]
) -> Iterator[Manifest]:
    """Hold the ledger of `out`, kept in `folder`. The `repr` of `settings` tells runs apart."""
    ledger = Manifest(out, folder, settings)
    out.mkdir(parents=True, exist_ok=True)
    ledger.records.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(ledger.records / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"another run is writing to {out}: wait for it to end") from None
    with lock:
        ledger.discard_drafts()  # of a run that was killed
        try:
            yield ledger
        finally:
            ledger.discard_drafts()


def digest(content: str | bytes) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
