"""Working through files: images side by side on a thread each, and each video on all threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from typing import TypeVar

from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.options import CommonOptions
from facefront.compute.threads import ThreadGroup, open_threads
from facefront.video.manifest import Manifest, ManifestEntry, hash_file
from facefront.video.sources import Source

_Item = TypeVar("_Item")
_Output = TypeVar("_Output")

_FILES_PER_THREAD = 16  # that are submitted at a time


@dataclass
class FileTask:
    """One source to work on."""

    source: Source
    threads: int
    advance: Callable[[float], None]  # reports the fraction of the file that is done
    on_damage: OnError = raise_error  # is called after a video that lacks some frames
    is_skipped: bool = False  # whether it took no time, and so drops out of the progress

    def part(self, start: float, end: float) -> "FileTask":
        """Return the task for one pass over the file, between two fractions of its progress."""
        return replace(self, advance=lambda done: self.advance(start + done * (end - start)))


def process_files(
    work: Callable[[FileTask], Iterable[_Output]],
    sources: Sequence[Source],
    options: CommonOptions,
    stage: str,
) -> Iterator[_Output]:
    """Yield what `work` yields for each source, in order, and for a video as soon as it does.

    If `work` raises `InputError` or `OSError`, ``options.on_error`` is called and the next source
    is done. ``options.progress`` is called with the name `stage`.
    """
    meter = _ProgressMeter(sources, partial(options.progress, stage))

    def attempt(task: FileTask) -> Iterator[_Output | Exception]:
        """Yield what `work` yields for one file, and then any error, which names the file."""
        try:
            yield from work(task)
        except (InputError, OSError) as error:
            task.is_skipped, path = True, task.source.path
            yield error if str(path) in str(error) else InputError(f"{path}: {error}")

    with open_threads(options.jobs) as group:
        for is_video, run in groupby(sources, lambda source: source.is_video):
            tasks = [FileTask(source, group.size, partial(meter.advance, source)) for source in run]
            outputs: Iterator[Iterable[_Output | Exception]] = map(attempt, tasks)
            if not is_video and len(tasks) >= group.size:  # this shares the decoding out too
                for task in tasks:
                    task.threads = 1
                outputs = map_in_batches(list, outputs, group)
            for task, task_outputs in zip(tasks, outputs, strict=True):
                for output in task_outputs:
                    if isinstance(output, Exception):
                        options.on_error(output)
                    else:
                        yield output
                meter.finish(task)


def update_outputs(
    work: Callable[[FileTask, ManifestEntry], None],
    sources: Sequence[Source],
    manifest: Manifest,
    options: CommonOptions,
    stage: str,
) -> tuple[list[Source], int]:
    """Call `work` to fill a manifest entry for each source whose outputs are missing or outdated.

    Returns the sources that now have outputs, in order, and how many of them already had.
    """

    def resume(task: FileTask) -> Iterator[tuple[Source, bool]]:
        """Make one source's outputs unless up to date; yield the source and whether it was skipped.

        Raises `InputError` afterwards if the source was found damaged, in this run or an earlier
        one.
        """
        source_hash = hash_file(task.source.path)
        task.is_skipped = manifest.is_done(task.source, manifest.key(task.source, source_hash))
        if not task.is_skipped:
            with manifest.open_entry(task.source, source_hash) as entry:
                task.on_damage = lambda error: entry.notes.update(damage=str(error))
                work(task, entry)
        yield task.source, task.is_skipped
        if damage := manifest.notes(task.source).get("damage"):  # named on every run
            raise InputError(damage)

    images_first = sorted(sources, key=lambda source: source.is_video)
    was_skipped = dict(process_files(resume, images_first, options, stage))
    return [source for source in sources if source in was_skipped], sum(was_skipped.values())


def map_in_batches(
    function: Callable[[_Item], _Output], items: Iterator[_Item], group: ThreadGroup
) -> Iterator[_Output]:
    """Map `function` over `items` on the group's threads, in order and in bounded memory."""
    while batch := list(islice(items, _FILES_PER_THREAD * group.size)):
        yield from group.imap(function, batch)


class _ProgressMeter:
    """Measures progress in bytes read. Skipped files drop out, so that the time left is true."""

    def __init__(self, sources: Sequence[Source], progress: Callable[..., None]) -> None:
        """Add up the sizes of `sources` in bytes, and report that none is done."""
        self._sizes = {s: s.path.stat().st_size if s.path.exists() else 0 for s in sources}
        self._total, self._progress = sum(self._sizes.values()), progress
        self._files_done = self._bytes_done = 0
        self._report(0)

    def advance(self, source: Source, fraction: float) -> None:
        """Report that a `fraction` of the current source is done."""
        self._report(self._bytes_done + fraction * self._sizes[source])

    def finish(self, task: FileTask) -> None:
        """Count the task's file as done, and report that."""
        self._files_done += 1
        if task.is_skipped:
            self._total -= self._sizes[task.source]
        else:
            self._bytes_done += self._sizes[task.source]
        self._report(self._bytes_done)

    def _report(self, done: float) -> None:
        """Call `progress` with the bytes that are `done`, and the count of files."""
        self._progress(done, self._total, f"{self._files_done:,} of {len(self._sizes):,} files")
