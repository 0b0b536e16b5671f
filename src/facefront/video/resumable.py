"""Working through files with a ledger: pictures side by side, each video on all the threads."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from facefront.base.errors import InputError, OnError
from facefront.compute.threads import open_threads
from facefront.video.manifest import Entry, Manifest
from facefront.video.sources import Source

if TYPE_CHECKING:
    from facefront.media.video import Frame


class Task(NamedTuple):
    """One file to work on."""

    source: Source
    entry: Entry
    threads: int
    advance: Callable[[float], None]  # hears the share of the file that is done

    def frames(self) -> Iterator["Frame"]:
        """Those of a video. Damage that leaves the other frames readable goes into the entry."""
        from facefront.media.video import read_frames  # PyAV is slow to import.

        def note(damage: Exception) -> None:
            self.entry.notes["damage"] = str(damage)

        for frame in read_frames(self.source.path, note):
            if frame.video_duration:
                self.advance(min(1, float(frame.time) / frame.video_duration))
            yield frame


class Outcome(NamedTuple):
    """What became of the sources."""

    finished: list[Source]  # now or earlier, in the order given
    skipped: int  # of these, how many were done already


Work: TypeAlias = Callable[[Task], None]


def work_through(
    sources: Sequence[Source],
    work: Work,
    ledger: Manifest,
    jobs: int | None,
    on_error: OnError,
    progress: Callable[..., None],
) -> Outcome:
    """Do each source that the ledger lacks. `progress` is a `Progress` with its stage given."""
    meter, were_done = _Meter(sources, progress), dict[Source, bool]()

    def attempt(source: Source, threads: int) -> bool | Exception:
        try:
            if not (was_done := ledger.is_done(source, key := ledger.key(source))):
                with ledger.entry(source, key) as entry:
                    work(Task(source, entry, threads, partial(meter.show, source)))
        except (InputError, OSError) as error:
            is_named = str(source.path) in str(error)
            return error if is_named else InputError(f"{source.path}: {error}")
        return was_done

    def conclude(source: Source, result: bool | Exception) -> None:
        meter.finish(source, was_free=result is not False)
        if isinstance(result, bool):
            were_done[source] = result
            if not (damage := ledger.notes(source).get("damage")):
                return
            result = InputError(damage)
        on_error(result)

    pictures = [source for source in sources if not source.is_video]
    with open_threads(jobs) as group:
        are_many = len(pictures) >= group.size
        each = partial(attempt, threads=1 if are_many else group.size)
        results = group.imap(each, pictures) if are_many else map(each, pictures)
        for source, result in zip(pictures, results, strict=True):
            conclude(source, result)
        for source in filter(lambda source: source.is_video, sources):
            conclude(source, attempt(source, group.size))
    return Outcome([one for one in sources if one in were_done], sum(were_done.values()))


class _Meter:
    """Measures work in bytes read. Files that cost nothing drop out, so the time left is true."""

    def __init__(self, sources: Sequence[Source], progress: Callable[..., None]) -> None:
        self._sizes = {one: one.path.stat().st_size if one.path.exists() else 0 for one in sources}
        self._total, self._progress = sum(self._sizes.values()), progress
        self._files = self._done = 0
        self._tell(0)

    def finish(self, source: Source, was_free: bool) -> None:
        self._files += 1
        if was_free:
            self._total -= self._sizes[source]
        else:
            self._done += self._sizes[source]
        self._tell(self._done)

    def show(self, source: Source, share: float) -> None:
        self._tell(self._done + share * self._sizes[source])

    def _tell(self, done: float) -> None:
        self._progress(done, self._total, f"{self._files:,} of {len(self._sizes):,} files")
