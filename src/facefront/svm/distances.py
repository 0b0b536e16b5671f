"""The squared distances between training rows, which serve every gamma, fold and thread."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Protocol

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int32Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.memory import available_memory
from facefront.compute.simd import LANES, aligned_zeros, empty_floats
from facefront.compute.threads import ThreadGroup
from facefront.svm.one_vs_one import count_pairs
from facefront.svm.points import Features, Points, dense_dtype, write_distances
from facefront.svm.solver.kernel_values import fill_block, gather, mirror, padded, subtract_rows
from facefront.svm.solver.on_demand import (
    fill_computed_block,
    fill_distances,
    pack,
    subtract_computed_rows,
)

MIN_CACHE_ROWS = 64
_FREE_MEMORY_FRACTION = 0.9  # the default budget
_BYTES_PER_COEFFICIENT = 32  # with its weight and gradient, in one task
_GB = 1e9  # bytes
_TILE = 1024  # rows and columns of one matrix product; fixed, since rounding depends on it
_MAX_ON_DEMAND_FEATURES = 256
_MIN_ON_DEMAND_ROWS = 4096  # with fewer, the whole kernel fits in the processor's cache
_ROWS_PER_FEATURE = 64  # so a matrix for few features never passes 1.1 GB


def row_length(count: int) -> int:
    """Return the padded length of a row of `count` float32 values.

    It is an odd number of cache lines, so that a column's elements fall in different cache sets.
    """
    return padded(count) | LANES


class DistanceRows(Protocol):
    """A source of rows of the matrix of squared distances."""

    capacity: int  # the maximum number of rows that one fetch may ask for
    threads: ThreadGroup

    def fetch(self, rows: Int32Array) -> tuple[Float32Array, Int32Array]:
        """Return an array that holds these rows until the next fetch, and their indices in it."""

    def reserved(self) -> AbstractContextManager[None]:
        """Return the context manager that a task must hold while it fetches rows."""

    def between(self, points: Int32Array, others: Int32Array) -> Float32Array:
        """Return the squared distances from `points` to at most `capacity` `others`.

        The shape is (points, others), and either side may be padded.
        """
        out = np.zeros((padded(len(others)), len(points)), np.float32)
        gather(*self.fetch(others), points, out)
        return np.ascontiguousarray(out.T)

    def fill_kernel(self, out: Float32Array, points: Int32Array, gamma: float, parts: int) -> None:
        """Fill `out` with the RBF kernel matrix minus 1 of `points`, on `parts` threads."""
        self.threads.divide(parts, fill_block, out, *self.fetch(points), points, gamma)

    def subtract_kernel_rows(
        self,
        gradients: Float64Array,
        problems: Int32Array,
        moves: Float32Array,
        points: Int32Array,
        chunks: Int32Array,
        gamma: float,
        parts: int,
    ) -> None:
        """Update SVM gradients after the dual coefficients of `points` have changed by `moves`.

        This is `gradients[problems] -= moves @ kernel[points]`, where `problems` has the row of
        each SVM. `subtract_rows` describes the other arguments.
        """
        rows = self.fetch(points)
        self.threads.divide(parts, subtract_rows, gradients, problems, moves, *rows, chunks, gamma)


class DistanceMatrix(DistanceRows):
    """All the squared distances, held in memory as float32."""

    def __init__(self, points: Points, threads: ThreadGroup) -> None:
        """Compute the squared distances among `points`, tile by tile on `threads`."""
        self.capacity = sys.maxsize
        self.threads = threads
        count = len(points)
        self.matrix = matrix = aligned_zeros((padded(count), row_length(count)))

        def fill(corner: tuple[int, int]) -> None:
            """Compute the tile whose top left is `corner`, and mirror it across the diagonal."""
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
        """Return the whole matrix, and `rows` unchanged as the indices into it."""
        return self.matrix, rows

    def reserved(self) -> AbstractContextManager[None]:
        """Return a context that does nothing, since tasks can share the matrix."""
        return nullcontext()


class DistanceRowCache(DistanceRows):
    """Rows of squared distances that are computed on demand, in a least-recently-used cache."""

    def __init__(self, points: Points, threads: ThreadGroup, capacity: int) -> None:
        """Allocate a cache for `capacity` rows of the distances among `points`."""
        self.capacity = capacity
        self.threads = threads
        self._points = points
        self._cache = aligned_zeros((capacity, row_length(len(points))))
        self._slot_of_row = np.empty(len(points), np.int32)
        self._last_use = np.empty(capacity, np.int64)
        self._lock = threading.Lock()

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Lock the cache for one task, and empty it."""
        # How BLAS rounds a row depends on the rows computed with it. So that no result depends on
        # earlier tasks, each starts with an empty cache, and runs alone with all the threads.
        with self._lock:
            self._slot_of_row[:] = -1
            self._last_use[:] = 0
            yield

    def fetch(self, rows: Int32Array) -> tuple[Float32Array, Int32Array]:
        """Compute those of `rows` that are missing; return the cache and each row's index in it."""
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
        """Write the squared distances from `rows` to all points into the cache's rows `slots`."""
        points = self._points

        def fill(left: int) -> None:
            """Compute the tile of columns that starts at `left`."""
            columns = slice(left, left + _TILE)
            norms = points.norms[rows], points.norms[columns]
            products = points.products(rows, points, columns)
            write_distances(products, *norms, self._cache, slots, left)

        self.threads.map(fill, range(0, len(points), _TILE))
        self._cache[slots, rows] = 0


class OnDemandDistances(DistanceRows):
    """Squared distances that are never stored, but computed from a few dense features."""

    def __init__(self, points: Points, threads: ThreadGroup) -> None:
        """Keep the features of `points` as float32, both by row and laid out for SIMD."""
        self.capacity = sys.maxsize
        self.threads = threads
        self._features = np.ascontiguousarray(points.matrix, np.float32)
        self._columns = pack(self._features, np.arange(len(points), dtype=np.int32))

    def fetch(self, rows: Int32Array) -> tuple[Float32Array, Int32Array]:
        """Return a new array with these rows of distances, and their indices in it."""
        everything = np.arange(len(self._features), dtype=np.int32)
        return self.between(rows, everything), everything[: len(rows)]

    def between(self, points: Int32Array, others: Int32Array) -> Float32Array:
        """Return the squared distances from `points` to `others`, padded on both sides."""
        shape = padded(len(points)), padded(len(others))
        out = empty_floats(shape[0] * shape[1]).reshape(shape)
        fill_distances(out, pack(self._features, points), pack(self._features, others))
        return out

    def reserved(self) -> AbstractContextManager[None]:
        """Return a context that does nothing, since tasks can share the features."""
        return nullcontext()

    def fill_kernel(self, out: Float32Array, points: Int32Array, gamma: float, parts: int) -> None:
        """Fill `out` with the RBF kernel matrix minus 1 of `points`, on `parts` threads."""
        self.threads.divide(parts, fill_computed_block, out, pack(self._features, points), gamma)

    def subtract_kernel_rows(
        self,
        gradients: Float64Array,
        problems: Int32Array,
        moves: Float32Array,
        points: Int32Array,
        chunks: Int32Array,
        gamma: float,
        parts: int,
    ) -> None:
        """Update SVM gradients after the dual coefficients of `points` have changed by `moves`.

        This is `gradients[problems] -= moves @ kernel[points]`, where `problems` has the row of
        each SVM.
        """
        update = partial(subtract_computed_rows, gradients, problems, moves)
        self.threads.divide(
            parts, update, pack(self._features, points), self._columns, chunks, gamma
        )


def prefers_on_demand(rows: int, center: Float64Array | None) -> bool:
    """Return whether distances among this many `rows` are better computed on demand than stored.

    `center` has a value for each feature, or is None if the features are sparse.
    """
    if center is None or len(center) > _MAX_ON_DEMAND_FEATURES:
        return False
    return rows > max(_MIN_ON_DEMAND_ROWS, _ROWS_PER_FEATURE * len(center))


class LazyDistances:
    """Squared distances that are computed at first use, and are left out of a pickle."""

    def __init__(
        self,
        get_points: Callable[[], Any],
        cache_rows: int | None,
        jobs: int | None,
        on_demand: bool = False,
    ) -> None:
        """Store how to build the distances.

        Parameters
        ----------
        get_points : callable
            Returns `Points` or `PolynomialPoints`.
        cache_rows : int or None
            How many rows to cache. None holds the whole matrix.
        jobs : int or None
            The number of threads.
        on_demand : bool
            Whether to store no distances, whatever `cache_rows` is. It needs dense `Points`.
        """
        self._arguments = get_points, cache_rows, jobs, on_demand
        self._rows: DistanceRows | None = None
        self._building = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the constructor's arguments, so that a worker builds its own distances."""
        return LazyDistances, self._arguments

    @contextmanager
    def open(self) -> Iterator[DistanceRows]:
        """Yield the rows of distances for the length of one task, building them if necessary."""
        with self._building:
            if self._rows is None:
                self._rows = self._build()
        with self._rows.reserved(), self._rows.threads.joined():
            yield self._rows

    def release(self) -> None:
        """Free the memory. The distances are built again if they are opened again."""
        self._rows = None

    def _build(self) -> DistanceRows:
        """Create the whole matrix, the row cache or the on-demand distances."""
        get_points, cache_rows, jobs, on_demand = self._arguments
        points, threads = get_points(), ThreadGroup(jobs)
        if on_demand:
            return OnDemandDistances(points, threads)
        if cache_rows is None:
            return DistanceMatrix(points, threads)
        return DistanceRowCache(points, threads, cache_rows)


def default_memory_gb() -> float:
    """Return the default memory budget in GB: 90% of what is free now."""
    return _FREE_MEMORY_FRACTION * available_memory() / _GB


def choose_cache_rows(
    features: Features,
    center: Float64Array | None,
    classes: int,
    folds: int,
    memory_gb: float | None,
    matrices: int,
) -> int | None:
    """Return how many rows of each distance matrix fit in `memory_gb`, or None if all do.

    The budget must hold `matrices` of them, each with a copy of `features`, and the solutions of
    all folds. `center` is None if the copies are sparse. Raises `InputError` if not even a small
    cache fits.
    """
    budget = (default_memory_gb() if memory_gb is None else memory_gb) * _GB
    rows, width = features.shape
    points_bytes = (
        16 * features.nnz if center is None else rows * width * dense_dtype(width).itemsize
    )
    coefficients = (folds + 1) * (classes - 1) * rows
    fixed = matrices * points_bytes + _BYTES_PER_COEFFICIENT * coefficients
    fixed += 8 * rows * count_pairs(classes)
    row_bytes = 4 * row_length(rows) * matrices
    max_rows = int((budget - fixed) // row_bytes)
    if max_rows >= rows:
        return None
    if max_rows < MIN_CACHE_ROWS:
        needed = fixed + min(rows, MIN_CACHE_ROWS) * row_bytes
        raise InputError(
            f"{rows:,} rows of {classes:,} classes in {folds:,} folds need at least "
            f"{needed / _GB:.3g} GB, and the memory budget is {budget / _GB:.3g} GB: "
            "raise `memory_gb`, or use fewer rows, features, classes or folds"
        )
    return max_rows


def check_resumable(cache_rows: int | None, max_rows: int | None, rows: int) -> None:
    """Raise `InputError` if a resumed search's distances no longer fit in the memory budget.

    The search must keep its `cache_rows`, on which its rounding depends. `max_rows` is how many of
    the `rows` fit now. For both, None means the whole matrix.
    """
    if max_rows is not None and (cache_rows or np.inf) > max_rows / _FREE_MEMORY_FRACTION:
        needed = 4 * row_length(rows) * (cache_rows or rows)
        raise InputError(
            f"the search began with {needed / _GB:.3g} GB for distances, more than the memory "
            "budget leaves now: free some memory or raise the budget, or start afresh"
        )
