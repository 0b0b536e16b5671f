"""The run folder of a search: its lock, its checkpoint and its summary."""

import json
import platform
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from filelock import FileLock, Timeout

import facefront
from facefront.base.atomic import TEMPORARY_SUFFIX, write_text
from facefront.base.errors import InputError
from facefront.runs.models import MODEL_FILE
from facefront.runs.plain import from_plain, to_plain
from facefront.runs.records import read_record, write_record

CHECKPOINT_FILE = "checkpoint.safetensors"
SUMMARY_FILE = "summary.json"

_LOCK_FILE = ".lock"
_PACKAGES = ("numpy", "scipy", "numba", "scikit-learn", "pillow")
_WORK_PER_WRITE = 50  # so that checkpoints take at most 2% of a run

State = TypeVar("State")


class Fingerprinted(Protocol):
    """A data set, as far as resuming cares."""

    def fingerprint(self) -> dict[str, str]:
        """Return a hash of each part of the data, keyed by the part's name in messages."""


@dataclass(frozen=True)
class Checkpoint:
    """A search's state, with all that must be the same for the search to go on from it."""

    command: str
    settings: dict[str, Any]
    data: dict[str, dict[str, str]]  # each data set's fingerprint
    state: Any  # None until the first step is done


class Run:
    """A locked run folder. `open_run` makes one."""

    def __init__(self, folder: Path, start: Checkpoint) -> None:
        """Prepare to write to the locked `folder`, going on from the checkpoint `start`."""
        self.folder = folder
        self.model_path = folder / MODEL_FILE
        self._start = start
        self._unwritten: object | None = None
        self._next_write = 0.0
        self.summary: dict[str, Any] | None = None

    def saved_state(self, state_type: type[State]) -> State | None:
        """Return the checkpoint's state as a `state_type`, or None if the run starts afresh."""
        if self._start.state is None:
            return None
        try:
            state: State = from_plain(self._start.state, state_type, "state")
        except (ValueError, OverflowError) as error:
            raise InputError(f"{self.folder / CHECKPOINT_FILE} is damaged: {error}") from error
        return state

    def checkpoint(self, state: object) -> None:
        """Write the search's state to the checkpoint file now, or keep it for the next write.

        Writes are spaced so that they take at most 2% of the run's time.
        """
        self._unwritten = state
        if time.monotonic() >= self._next_write:
            self.flush()

    def flush(self) -> None:
        """Write the latest state now, as before a long step that takes no checkpoints."""
        if self._unwritten is None:
            return
        start_time = time.monotonic()
        checkpoint = replace(self._start, state=self._unwritten)
        write_record(self.folder / CHECKPOINT_FILE, "checkpoint", checkpoint)
        self._unwritten = None
        self._next_write = start_time + _WORK_PER_WRITE * (time.monotonic() - start_time)

    def finish(self, results: Mapping[str, object]) -> dict[str, Any]:
        """Write the last checkpoint, and return `results` with the settings and package versions.

        The summary holds only strict JSON values: NaN and infinity become None.
        """
        self.flush()
        (self.folder / SUMMARY_FILE).unlink(missing_ok=True)  # of a run now taken further
        summary = {
            "command": self._start.command,
            **to_plain(dict(results)),
            "seed": self._start.settings.get("seed"),
            "settings": self._start.settings,
            "versions": {"python": platform.python_version(), "facefront": facefront.__version__}
            | {p: version(p) for p in _PACKAGES},
        }
        text = json.dumps(summary, default=np.ndarray.tolist)
        # NaN and infinity are not JSON, and most readers refuse them.
        strict: dict[str, Any] = json.loads(text, parse_constant=lambda _: None)
        self.summary = strict
        return strict


@contextmanager
def open_run(
    folder: Path,
    command: str,
    *,
    settings: object,
    data: Mapping[str, Fingerprinted],
    resume: bool,
    may_grow: Collection[str] = (),
    may_change: Collection[str] = (),
) -> Iterator[Run]:
    """Lock `folder` and yield a `Run` that starts or resumes there, or refuse and change nothing.

    `settings`, a dataclass or a dict, holds all that decides the result, `seed` included, and so
    neither jobs nor the paths of `data`. Those named in `may_grow`, such as a number of
    generations, can be raised on resuming, also after the run has finished; those in `may_change`
    are not compared. With no state to resume, the run starts afresh. However the block ends, the
    latest state is written.
    """
    _check_is_run_folder(folder)
    fingerprints = {name: dataset.fingerprint() for name, dataset in data.items()}
    start = Checkpoint(command, to_plain(settings), fingerprints, state=None)
    with _lock_folder(folder):
        if (earlier := _read_checkpoint(folder, resume)) is None:
            write_record(folder / CHECKPOINT_FILE, "checkpoint", start)
        elif differences := list(_describe_differences(earlier, start, may_grow, may_change)):
            raise InputError(
                f"cannot resume {folder}: {'; '.join(differences)}. "
                "Run it as before, or give another `out`"
            )
        else:
            start = replace(start, state=earlier.state)
        for temporary in folder.rglob(f".*{TEMPORARY_SUFFIX}"):  # left by a run that was killed
            temporary.unlink()
        run = Run(folder, start)
        try:
            yield run
        finally:
            run.flush()
        if run.summary is not None:
            write_text(folder / SUMMARY_FILE, json.dumps(run.summary, indent=2) + "\n")


def stored_settings(folder: Path, command: str) -> dict[str, Any] | None:
    """Return the settings in the checkpoint of a `command` run in `folder`, or None."""
    earlier = _read_checkpoint(folder, resume=True)
    return earlier.settings if earlier is not None and earlier.command == command else None


def _check_is_run_folder(folder: Path) -> None:
    """Raise `InputError` unless `folder` is new, empty, or holds a checkpoint."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file: give `out` a folder")
    if folder.exists() and not (folder / CHECKPOINT_FILE).exists():
        names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
        if names:
            raise InputError(
                f"{folder} already holds {names[0]}, and no checkpoint: "
                "give `out` a new or empty folder"
            )


def _lock_folder(folder: Path) -> AbstractContextManager[object]:
    """Take the folder's lock for a `with` block, or raise if another run holds it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK_FILE)  # the system frees it if the process is killed
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another run is writing {folder}: wait, or give another `out`") from None


def _read_checkpoint(folder: Path, resume: bool) -> Checkpoint | None:
    """Return the checkpoint to resume from, if any; raise if there is work but no `resume`."""
    if (folder / SUMMARY_FILE).exists() and not resume:
        raise InputError(f"{folder} holds a finished run: give another `out`")
    if not (folder / CHECKPOINT_FILE).exists():
        return None
    earlier = read_record(folder / CHECKPOINT_FILE, "checkpoint", Checkpoint)
    if earlier.state is None and not (folder / SUMMARY_FILE).exists():
        return None
    if not resume:
        raise InputError(
            f"{folder} holds an unfinished run: add `resume=True`, or give another `out`"
        )
    return earlier


def _describe_differences(
    earlier: Checkpoint, now: Checkpoint, may_grow: Collection[str], may_change: Collection[str]
) -> Iterator[str]:
    """Yield a phrase for each setting or data set that differs from the earlier checkpoint's.

    `may_grow` names the settings that may be raised, and `may_change` those that may differ.
    """
    if earlier.command != now.command:
        yield f"it is a run of {earlier.command}, not of {now.command}"
        return
    before = dict(_flatten_settings(earlier.settings))
    for path, new in _flatten_settings(now.settings):
        old = new if path[-1] in may_change else before.get(path, new)  # it may be a new setting
        numbers = isinstance(old, int | float) and isinstance(new, int | float)
        if not (np.array_equal(old, new) or (path[-1] in may_grow and numbers and new > old)):
            yield f"{path[-1]} was {old!r} and is now {new!r}"
    for name in sorted(earlier.data.keys() | now.data.keys()):
        old, new = earlier.data.get(name), now.data.get(name)
        if old is None or new is None:
            yield f"{name} was {'not ' * (old is None)}given before"
        elif parts := [part for part in old | new if _has_changed(part, old, new)]:
            yield f"the {' and '.join(parts)} of {name} have changed"


def _has_changed(part: str, old: dict[str, str], new: dict[str, str]) -> bool:
    """Tell whether one part of a data set's fingerprint differs from the stored one."""
    # The first release did not record which file each row names.
    return old.get(part) != new.get(part) and (part in old or part != "files")


def _flatten_settings(settings: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield (path of keys, value) for each leaf of nested settings."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from (((name, *path), leaf) for path, leaf in _flatten_settings(value))
        else:
            yield (name,), value
