"""Threads that lend a hand inside a task, when there are fewer tasks than cores."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from facefront.compute.pool import raise_if_cancelled

Part = TypeVar("Part")


class Team:
    """Shares `size` cores evenly among the tasks that have joined."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._tasks: set[int] = set()
        self._helpers = ThreadPoolExecutor(size)

    @contextmanager
    def joined(self) -> Iterator[None]:
        self._tasks.add(threading.get_ident())
        try:
            yield
        finally:
            self._tasks.remove(threading.get_ident())

    @property
    def share(self) -> int:
        """The cores that the calling task may use at this moment."""
        return max(1, self._size // max(1, len(self._tasks)))

    def divide(self, parts: int, work: Callable[..., None], *arguments: object) -> None:
        """Call `work(*arguments, parts, part)` for each part."""
        if parts == 1:  # the usual case, thousands of times a second
            raise_if_cancelled()
            work(*arguments, 1, 0)
        else:
            self.spread(partial(work, *arguments, parts), range(parts))

    def spread(self, work: Callable[[Part], None], parts: Sequence[Part]) -> None:
        """Do `work` on every part. Parts must be independent, so that no result depends on who."""
        queue = iter(list(parts))  # a list's iterator is safe to share

        def drain() -> None:
            for part in queue:
                raise_if_cancelled()
                work(part)

        helpers = [self._helpers.submit(drain) for _ in range(min(self.share, len(parts)) - 1)]
        try:
            drain()
        finally:
            deque(queue, maxlen=0)  # after an interruption, leave the helpers nothing
            for helper in helpers:
                helper.result()
