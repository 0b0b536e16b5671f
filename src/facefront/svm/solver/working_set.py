"""The choice of the rows that the problems of a batch work on next."""

import numpy as np

from facefront.base.arrays import Float32Array, Int32Array, UInt8Array
from facefront.compute.jit import inline, inline_without_refcounts, kernel
from facefront.compute.simd import (
    LANES,
    Vector,
    bits,
    convert,
    fma,
    lane_min,
    lane_sum,
    load,
    select,
    splat,
    store,
)
from facefront.svm.solver.batch import CAN_FALL, CAN_RISE, NEGATIVE, POSITIVE, Batch
from facefront.svm.solver.smo import BLOCKED, greatest, keep_greatest

_LAST_BIT = 20  # of a float32 that ranks it: the exponent, and three more


@inline_without_refcounts
def _movable(batch: Batch, at: int) -> tuple[Vector, Vector]:
    """The gradients of the coefficients that can rise, and of those that can fall."""
    gradient = convert(load(batch.gradients, at), np.float32)
    status = load(batch.status, at)
    above, below = gradient + batch.epsilon, gradient - batch.epsilon
    return (
        select((status & CAN_RISE) != 0, select((status & NEGATIVE) != 0, above, below), -BLOCKED),
        select((status & CAN_FALL) != 0, select((status & POSITIVE) != 0, below, above), BLOCKED),
    )


@kernel
def worst_pair(batch: Batch, problem: int) -> tuple[int, int]:
    """Update a problem's top and bottom, and return their columns."""
    width = batch.gradients.shape[1]
    high, high_at = splat(-BLOCKED), splat(np.int32(0))
    low, low_at = high, high_at
    for at in range(0, width, LANES):
        rising, falling = _movable(batch, problem * width + at)
        high, high_at = keep_greatest(high, high_at, rising, at)
        low, low_at = keep_greatest(low, low_at, -falling, at)
    batch.tops[problem], top_column = greatest(high, high_at)
    batch.bottoms[problem] = lane_min(-low)
    return top_column, greatest(low, low_at)[1]


@inline
def _add_violations(batch: Batch, problem: int, violations: Float32Array) -> None:
    """Add the squared distances by which gradients lie on the wrong side of the intercept."""
    width = batch.gradients.shape[1]
    middle = (batch.tops[problem] + batch.bottoms[problem]) / 2
    for at in range(0, width, LANES):
        rising, falling = _movable(batch, problem * width + at)
        up, down = max(rising - middle, 0.0), max(middle - falling, 0.0)
        store(violations, at, fma(up, up, load(violations, at)))
        store(violations, width + at, fma(down, down, load(violations, width + at)))


@inline
def _count_from(patterns: Int32Array, least: int) -> int:
    counts = splat(np.int32(0))
    for at in range(0, len(patterns), LANES):
        counts = select(load(patterns, at) >= least, counts + 1, counts)
    return int(lane_sum(counts))


@kernel
def _take_greatest(violations: Float32Array, count: int, taken: UInt8Array) -> None:
    """Mark `count` more columns: those of the greatest positive violations, to within an eighth."""
    patterns = violations.view(np.int32)  # positive floats are in the order of their bits
    for at in range(0, len(patterns), LANES):
        store(patterns, at, select(load(taken, at) == 0, load(patterns, at), np.int32(0)))
    low = 0
    for bit in range(30, _LAST_BIT - 1, -1):
        if _count_from(patterns, low | 1 << bit) > count:
            low |= 1 << bit
    high = low + (1 << _LAST_BIT)
    count -= _count_from(patterns, high)  # places left for those in between, first come
    for at in range(0, len(patterns), LANES):
        vector = load(patterns, at)
        store(taken, at, select(vector >= high, np.uint8(1), load(taken, at)))
        if count > 0 and bits((vector >= max(low, 1)) & (vector < high)):
            for column in range(at, at + LANES):
                if count > 0 and max(low, 1) <= patterns[column] < high:
                    taken[column] = 1
                    count -= 1


@kernel
def choose(
    batch: Batch, problems: Int32Array, tolerance: float, size: int
) -> tuple[Int32Array, Int32Array]:
    """Those of `problems` that are unsolved, and up to `size` columns that violate them most."""
    width = batch.gradients.shape[1]
    violations = np.zeros((2, width), np.float32)  # to rise and to fall, summed over the problems
    unsolved = np.empty_like(problems)
    count = 0
    taken = np.zeros(width, np.uint8)
    for problem in problems:
        top_column, bottom_column = worst_pair(batch, problem)
        if batch.tops[problem] - batch.bottoms[problem] >= tolerance:
            _add_violations(batch, problem, violations)
            taken[top_column] = taken[bottom_column] = 1  # so that every problem advances
            unsolved[count] = problem
            count += 1
    for way in range(2):
        _take_greatest(violations[way], size // 2 - count, taken)
    columns = np.empty(width + 1, np.int32)
    found = 0
    for column in range(width):
        columns[found] = column
        found += taken[column]
    return unsolved[:count], columns[:found]


@kernel
def shrink(batch: Batch, problem: int) -> Int32Array:
    """The columns that belong to some violating pair, which are those that LIBSVM keeps active."""
    width = batch.gradients.shape[1]
    columns = np.empty(width + 1, np.int32)
    found = 0
    for at in range(0, width, LANES):
        rising, falling = _movable(batch, problem * width + at)
        active = bits((rising >= batch.bottoms[problem]) | (falling <= batch.tops[problem]))
        for lane in range(LANES):
            columns[found] = at + lane
            found += active >> lane & 1
    return columns[:found]
