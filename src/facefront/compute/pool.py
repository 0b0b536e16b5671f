"""Running a search's tasks, on this machine's threads or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from facefront.compute.threads import ThreadGroup, open_threads

Context = TypeVar("Context")
Shared = TypeVar("Shared", covariant=True)
Item = TypeVar("Item")
Output = TypeVar("Output")


class Pool(Protocol[Shared]):
    """Workers that each hold the same context."""

    workers: int  # how many tasks run at once

    def imap(
        self, task: Callable[[Shared, Item], Output], items: Iterable[Item]
    ) -> Iterator[Output]:
        """Yield `task(context, item)` for each item in order, as the workers finish them."""

    def map(self, task: Callable[[Shared, Item], Output], items: Iterable[Item]) -> list[Output]:
        """Return `task(context, item)` for each item, as a list."""
        return list(self.imap(task, items))


class LocalPool(Pool[Context]):
    """A pool whose workers are the threads of a group."""

    def __init__(self, context: Context, threads: ThreadGroup) -> None:
        """Store the `context` that every task receives, and the `threads` that run the tasks."""
        self.workers = threads.size
        self._context, self._threads = context, threads

    def imap(
        self, task: Callable[[Context, Item], Output], items: Iterable[Item]
    ) -> Iterator[Output]:
        """Yield `task(context, item)` for each item in order, as the workers finish them."""
        return self._threads.imap(partial(task, self._context), items)


@contextmanager
def open_pool(
    context: Context, *, jobs: int | None = None, scheduler: Any = None
) -> Iterator[Pool[Context]]:
    """Yield a pool of `jobs` threads, or of the Dask cluster `scheduler`, that shares `context`.

    `context` is the data that every task receives as its first argument.
    """
    if scheduler is None:
        with open_threads(jobs) as threads:
            yield LocalPool(context, threads)
    else:
        from facefront.compute.cluster import open_cluster

        with open_cluster(context, scheduler) as cluster:
            yield cluster
