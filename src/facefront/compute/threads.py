"""Sharing work between threads. Kernels release the GIL, so threads share one copy of the data."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from facefront.base.errors import InputError

Item = TypeVar("Item")
Output = TypeVar("Output")

_worker = threading.local()


class ThreadGroup:
    """Up to `jobs` threads (see `effective_n_jobs`), started as they are needed.

    Several tasks may use one group at once. Those that have `joined` it share its threads evenly.
    """

    def __init__(self, jobs: int | None) -> None:
        """Create a thread pool for `jobs` threads, where None means all cores. None starts yet."""
        self.size = effective_n_jobs(jobs)
        self._tasks: set[int] = set()
        self._closed = threading.Event()
        self._executor = ThreadPoolExecutor(
            self.size, initializer=cancel_on, initargs=(self._closed,)
        )

    def imap(self, work: Callable[[Item], Output], parts: Iterable[Item]) -> Iterator[Output]:
        """Yield `work(part)` for each part in order, as the threads finish them."""
        return map(work, parts) if self.size == 1 else self._executor.map(work, parts)

    def map(self, work: Callable[[Item], Output], parts: Sequence[Item]) -> list[Output]:
        """Return `work(part)` for each part, in order. For short parts this is faster than `imap`.

        The caller works too, since waking it for each result would take a core from the others.
        """
        queue = iter(list(enumerate(parts)))  # a list's iterator is safe to share
        results: list[Any] = [None] * len(parts)

        def drain() -> None:
            """Process parts from the shared queue until it is empty."""
            for number, part in queue:
                raise_if_cancelled()
                results[number] = work(part)

        futures = [self._executor.submit(drain) for _ in range(min(self.share, len(parts)) - 1)]
        try:
            drain()
        finally:
            deque(queue, maxlen=0)  # after an interruption, leave the futures nothing
            for future in futures:
                if not future.cancel():
                    future.result()
        return results

    def divide(self, parts: int, work: Callable[..., None], *arguments: object) -> None:
        """Call `work(*arguments, parts, part)` in parallel, for each part from 0 to `parts` - 1."""
        if parts == 1:  # the usual case, thousands of times a second
            raise_if_cancelled()
            work(*arguments, 1, 0)
        else:
            self.map(partial(work, *arguments, parts), range(parts))

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Register the calling thread as a running task for a `with` block.

        `share` divides the pool's threads equally among the registered tasks.
        """
        self._tasks.add(threading.get_ident())
        try:
            yield
        finally:
            self._tasks.remove(threading.get_ident())

    @property
    def share(self) -> int:
        """How many threads the calling task may use at this moment, its own included."""
        return max(1, self.size // max(1, len(self._tasks)))

    def close(self) -> None:
        """Cancel waiting work, and stop running work at its next `raise_if_cancelled`."""
        self._closed.set()
        self._executor.shutdown(cancel_futures=True)


@contextmanager
def open_threads(jobs: int | None) -> Iterator[ThreadGroup]:
    """Yield a `ThreadGroup` that closes after the block, with BLAS limited to one thread."""
    threads = ThreadGroup(jobs)
    with single_threaded_blas():
        try:
            yield threads
        finally:
            threads.close()


def shared_threads(jobs: int | None) -> ThreadGroup:
    """Return a process-wide `ThreadGroup`, for work too short to pay for starting threads."""
    return _cached_group(jobs, os.getpid())  # threads do not survive a fork


@cache
def _cached_group(jobs: int | None, _process: int) -> ThreadGroup:
    """Create one `ThreadGroup` for each number of jobs and process id."""
    return ThreadGroup(jobs)


def effective_n_jobs(jobs: int | None) -> int:
    """Convert `jobs` to a thread count: None and -1 mean all cores, -2 all but one, and so on."""
    if jobs == 0:
        raise InputError("the number of jobs cannot be 0; use -1 for all cores")
    if jobs is not None and jobs > 0:
        return jobs
    from joblib import cpu_count  # knows of affinity and of a container's quota

    return max(1, int(cpu_count()) + 1 + (jobs or -1))


def cancel_on(closed: threading.Event) -> None:
    """Have `raise_if_cancelled` end this thread's tasks once `closed` is set."""
    _worker.closed = closed


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if this thread's `ThreadGroup` was closed, as by Ctrl-C."""
    closed = getattr(_worker, "closed", None)
    if closed is not None and closed.is_set():
        raise CancelledError


def set_clock_offset(seconds: float) -> None:
    """Tell `search_time` how far the search's clock is ahead of this machine's, for this thread."""
    _worker.clock_offset = seconds


def search_time() -> float:
    """Return `time.time()` of the machine that runs the search, even on a cluster's worker."""
    offset: float = getattr(_worker, "clock_offset", 0.0)
    return time.time() + offset


_blas_lock = threading.Lock()
_blas_users: set[object] = set()
_blas_before: dict[str, tuple[Any, int]] = {}  # each library, and the threads that it had


@lru_cache(maxsize=1)
def _blas_libraries(_module_count: int) -> list[Any]:
    """List the loaded BLAS libraries. That takes 4 ms, so it is repeated only after an import."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread: tasks fill the cores, and BLAS rounds differently with more.

    The limit is the whole process's. Where blocks overlap, the last to end lifts it.
    """
    user = object()
    try:
        with _blas_lock:
            _blas_users.add(user)
            for library in _blas_libraries(len(sys.modules)):
                _blas_before.setdefault(library.filepath, (library, library.num_threads))
                library.set_num_threads(1)
        yield
    finally:
        with _blas_lock:
            _blas_users.discard(user)
            while _blas_before and not _blas_users:
                library, count = _blas_before.popitem()[1]
                library.set_num_threads(count)
