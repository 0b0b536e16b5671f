"""The squared distances between training rows, which serve every gamma, fold and thread."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np

from facefront.base.arrays import Float32Array, Int32Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.memory import available_memory
from facefront.compute.simd import LANES, aligned_zeros
from facefront.compute.threads import ThreadGroup
from facefront.svm.one_vs_one import count_pairs
from facefront.svm.points import Points, write_distances
from facefront.svm.solver.kernel_values import mirror, padded

_TILE = 1024  # rows and columns of one matrix product; fixed, since rounding depends on it


def row_length(count: int) -> int:
    """An odd number of cache lines, so that the same column of many rows shares no cache set."""
    return padded(count) | LANES


class Rows(Protocol):
    capacity: int  # the most rows that one fetch may ask for
    threads: ThreadGroup

    def fetch(self, rows: Int32Array) -> tuple[Float32Array, Int32Array]:
        """An array that holds these rows of distances until the next fetch, and where."""

    def reserved(self) -> AbstractContextManager[None]:
        """Held by a task for as long as it fetches."""


class WholeMatrix(Rows):
    def __init__(self, points: Points, threads: ThreadGroup) -> None:
        self.capacity = sys.maxsize
        self.threads = threads
        count = len(points)
        self.matrix = matrix = aligned_zeros((padded(count), row_length(count)))

        def fill(corner: tuple[int, int]) -> None:
            top, left = corner
            bottom, right = min(top + _TILE, count), min(left + _TILE, count)
            rows, columns = slice(top, bottom), slice(left, right)
            products = points.products(rows, points, columns)
            norms = points.norms[rows], points.norms[columns]
            write_distances(products, *norms, matrix, np.arange(top, bottom), left)
            if left < top:
                mirror(matrix, top, bottom, left, right)

        edges = range(0, count, _TILE)
        threads.map(fill, [(top, left) for top in edges for left in edges if left <= top])
        np.fill_diagonal(matrix, 0)

    def fetch(self, rows: Int32Array) -> tuple[Float32Array, Int32Array]:
        return self.matrix, rows

    def reserved(self) -> AbstractContextManager[None]:
        return nullcontext()


class RowCache(Rows):
    """Computes rows on demand, and keeps the most recently used."""

    def __init__(self, points: Points, threads: ThreadGroup, capacity: int) -> None:
        self.capacity = capacity
        self.threads = threads
        self._points = points
        self._cache = aligned_zeros((capacity, row_length(len(points))))
        self._slot_of_row = np.empty(len(points), np.int32)
        self._last_use = np.empty(capacity, np.int64)
        self._lock = threading.Lock()

    @contextmanager
    def reserved(self) -> Iterator[None]:
        # BLAS rounds a row by the company it is computed in. So that no result depends on earlier
        # tasks, each starts with an empty cache, alone and with all the threads.
        with self._lock:
            self._slot_of_row[:] = -1
            self._last_use[:] = 0
            yield

    def fetch(self, rows: Int32Array) -> tuple[Float32Array, Int32Array]:
        now = self._last_use.max() + 1
        slots = self._slot_of_row[rows]
        self._last_use[slots[slots >= 0]] = now
        missing = np.unique(rows[slots < 0])
        if len(missing):
            freed = np.argsort(self._last_use, kind="stable")[: len(missing)]
            self._slot_of_row[np.isin(self._slot_of_row, freed)] = -1
            self._compute(missing, freed)
            self._slot_of_row[missing] = freed
            self._last_use[freed] = now
        return self._cache, self._slot_of_row[rows]

    def _compute(self, rows: Int32Array, slots: Int64Array) -> None:
        points = self._points

        def fill(left: int) -> None:
            columns = slice(left, left + _TILE)
            norms = points.norms[rows], points.norms[columns]
            write_distances(
                points.products(rows, points, columns), *norms, self._cache, slots, left
            )

        self.threads.map(fill, range(0, len(points), _TILE))
        self._cache[slots, rows] = 0


class Distances:
    """Built at first use, and kept. It travels to a worker as `make_points` alone.

    `make_points` gives `Points` or `PolynomialPoints`. With `cache_rows` None, the whole matrix is
    held.
    """

    def __init__(
        self, make_points: Callable[[], Any], cache_rows: int | None, jobs: int | None
    ) -> None:
        self._recipe = make_points, cache_rows, jobs
        self._rows: Rows | None = None
        self._building = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Distances, self._recipe

    @contextmanager
    def opened(self) -> Iterator[Rows]:
        with self._building:
            if self._rows is None:
                self._rows = self._build()
        with self._rows.reserved(), self._rows.threads.joined():
            yield self._rows

    def release(self) -> None:
        self._rows = None

    def _build(self) -> Rows:
        make_points, cache_rows, jobs = self._recipe
        points, threads = make_points(), ThreadGroup(jobs)
        return RowCache(points, threads, cache_rows) if cache_rows else WholeMatrix(points, threads)


FEWEST_CACHE_ROWS = 64

_SHARE_OF_FREE = 0.9
_BYTES_A_COEFFICIENT = 32  # with its weight and gradient, in one task
_GB = 1e9


def default_memory_gb() -> float:
    """Most of what is free now."""
    return _SHARE_OF_FREE * available_memory() / _GB


def choose_cache_rows(
    *,
    rows: int,
    classes: int,
    folds: int,
    points_bytes: int,
    memory_gb: float | None,
    matrices: int = 1,
) -> int | None:
    """How many rows of distances the budget holds for each of `matrices`; None if all."""
    budget = (default_memory_gb() if memory_gb is None else memory_gb) * _GB
    coefficients = (folds + 1) * (classes - 1) * rows
    fixed = points_bytes + _BYTES_A_COEFFICIENT * coefficients + 8 * rows * count_pairs(classes)
    row_bytes = 4 * row_length(rows) * matrices
    room = int((budget - fixed) // row_bytes)
    if room >= rows:
        return None
    if room < FEWEST_CACHE_ROWS:
        needed = fixed + min(rows, FEWEST_CACHE_ROWS) * row_bytes
        raise InputError(
            f"{rows:,} rows of {classes:,} classes in {folds:,} folds need at least "
            f"{needed / _GB:.3g} GB, and the memory budget is {budget / _GB:.3g} GB: "
            "raise `memory_gb`, or use fewer rows, features, classes or folds"
        )
    return room


def check_resumable(cache_rows: int | None, room: int | None, rows: int) -> None:
    """A resumed search keeps its storage, on which its rounding depends."""
    if room is not None and (cache_rows is None or cache_rows > room / _SHARE_OF_FREE):
        needed = 4 * row_length(rows) * (cache_rows or rows)
        raise InputError(
            f"the search began with {needed / _GB:.3g} GB for distances, more than the memory "
            "budget leaves now: free some memory or raise the budget, or start afresh"
        )
