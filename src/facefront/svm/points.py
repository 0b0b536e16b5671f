"""Rows of features, held so that their distances come from one matrix product."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.jit import kernel
from facefront.compute.threads import raise_if_cancelled

Features: TypeAlias = Any  # a two-dimensional array, or a CSR matrix

# A distance is a difference of large terms. Up to this many features float64 costs little, and
# it protects the near neighbours on which a table of few features depends.
_FEW_FEATURES = 256
_DENSE_ENOUGH = 0.05  # from this share of non-zeros on, BLAS is as fast as a sparse product
_CENTRE_SAMPLE = 100  # rows
_COPIED_AT_ONCE = 2**20  # elements


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A CSR matrix, as a record."""

    values: Float64Array
    columns: Int64Array
    starts: Int64Array
    width: int

    def __post_init__(self) -> None:
        if self.starts.ndim != 1 or len(self.starts) == 0 or not 0 < self.width < 2**31:
            raise InputError("the sparse rows have no valid shape")
        self.to_csr().check_format(full_check=True)

    def to_csr(self) -> Features:
        shape = (len(self.starts) - 1, self.width)
        return sparse.csr_array((self.values, self.columns, self.starts), shape=shape)


@dataclass(frozen=True, eq=False)
class Points:
    """Dense rows less a `centre`, without which float32 would cancel; or sparse rows and none."""

    rows: Array | SparseRows
    centre: Float64Array | None

    def __post_init__(self) -> None:
        if isinstance(self.rows, SparseRows):
            sound = self.centre is None
        else:
            sound = (
                self.rows.ndim == 2
                and self.rows.dtype in (np.float32, np.float64)
                and self.centre is not None
                and self.centre.shape == self.rows.shape[1:]
                and bool(np.isfinite(self.centre).all())
            )
        if not sound or not np.isfinite(self.norms).all():
            raise InputError("the points are not finite rows of floats with a matching centre")

    @cached_property
    def matrix(self) -> Features:
        return self.rows.to_csr() if isinstance(self.rows, SparseRows) else self.rows

    @cached_property
    def norms(self) -> Float64Array:
        """Each row's squared length."""
        if self.centre is None:
            return np.asarray(self.matrix.multiply(self.matrix).sum(axis=1), np.float64)
        return np.asarray(np.einsum("ij,ij->i", self.matrix, self.matrix, dtype=np.float64))

    def __len__(self) -> int:
        return len(self.norms)

    def products(self, rows: slice | Array, other: "Points", columns: slice) -> Array:
        product = self.matrix[rows] @ other.matrix[columns].T
        return np.ascontiguousarray(product.toarray() if self.centre is None else product)


def map_rows(rows: Array, metric: Float64Array) -> Array:
    """Rows in the space of a learned metric: a factor for each feature, or a square matrix."""
    return rows * metric if metric.ndim == 1 else rows @ metric


@dataclass(frozen=True, eq=False)
class PolynomialPoints:
    """Uncentred points in the feature space of the kernel (gamma * x @ z + coef0) ** degree."""

    points: Points
    gamma: float
    coef0: float
    degree: int

    @cached_property
    def norms(self) -> Float64Array:
        return (self.gamma * self.points.norms + self.coef0) ** self.degree

    def __len__(self) -> int:
        return len(self.points)

    def products(self, rows: slice | Array, other: "PolynomialPoints", columns: slice) -> Array:
        base = self.points.products(rows, other.points, columns).astype(np.float64, copy=False)
        base *= self.gamma
        base += self.coef0
        power = np.ones_like(base)
        for _ in range(self.degree):  # many times as fast as `**`
            power *= base
        return power


def sample_rows(count: int, size: int) -> Int64Array:
    return np.sort(np.random.default_rng(0).permutation(count)[:size])


def dense_rows(features: Features, rows: Int64Array) -> Array:
    return np.asarray(features[rows].toarray() if sparse.issparse(features) else features[rows])


def choose_centre(features: Features) -> Float64Array | None:
    """The point to measure from: a median, which outliers cannot drag. None keeps rows sparse."""
    count, width = features.shape
    rows = sample_rows(count, _CENTRE_SAMPLE)
    wide_and_sparse = sparse.issparse(features) and width > _FEW_FEATURES
    if wide_and_sparse and features.nnz < _DENSE_ENOUGH * count * width:
        return None
    return np.asarray(np.median(dense_rows(features, rows), axis=0), np.float64)


def _dense_type(width: int) -> np.dtype[Any]:
    return np.dtype(np.float64 if width <= _FEW_FEATURES else np.float32)


def bytes_as_points(features: Features, centre: Float64Array | None) -> int:
    count, width = features.shape
    return int(16 * features.nnz if centre is None else count * width * _dense_type(width).itemsize)


def take_points(
    features: Features,
    rows: Int64Array,
    centre: Float64Array | None,
    metric: Float64Array | None = None,
) -> Points:
    """These rows, measured from `centre`, and then mapped by `metric` if there is one."""
    width = features.shape[1]
    if centre is None:
        taken = sparse.csr_array(features[rows], dtype=np.float64)
        columns, starts = taken.indices.astype(np.int64), taken.indptr.astype(np.int64)
        return Points(SparseRows(taken.data, columns, starts, width), None)
    centred = np.empty((len(rows), width), _dense_type(width))
    stride = max(1, _COPIED_AT_ONCE // width)
    for start in range(0, len(rows), stride):
        raise_if_cancelled()
        dense = dense_rows(features, rows[start : start + stride])
        np.subtract(dense, centre, out=centred[start : start + stride])
    if metric is None:
        return Points(centred, centre)
    return Points(map_rows(centred, metric.astype(centred.dtype)), map_rows(centre, metric))


@kernel
def write_distances(
    products: Array,
    row_norms: Float64Array,
    column_norms: Float64Array,
    out: Float32Array,
    slots: Int64Array,
    left: int,
) -> None:
    """Put each row of a tile's squared distances in its slot of `out`, from column `left` on."""
    for row, slot in enumerate(slots):
        source, target, norm = products[row], out[slot, left:], row_norms[row]
        for column in range(len(source)):
            target[column] = max(norm + column_norms[column] - 2.0 * source[column], 0.0)
