"""Feature rows, centered so that their squared distances can come from one matrix product."""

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
# it protects the near neighbors on which a table of few features depends.
_MAX_FLOAT64_FEATURES = 256
_MIN_DENSITY = 0.05  # fraction of nonzeros from which BLAS is as fast as a sparse product
_CENTER_SAMPLE = 100  # rows
_COPY_CHUNK = 2**20  # elements


@dataclass(frozen=True, eq=False)
class SparseRows:
    """The arrays of a CSR matrix, in a form that a model file can store."""

    values: Float64Array
    columns: Int64Array
    starts: Int64Array
    width: int

    def __post_init__(self) -> None:
        """Raise `ValueError` unless the arrays form a valid CSR matrix."""
        if self.starts.ndim != 1 or len(self.starts) == 0 or not 0 < self.width < 2**31:
            raise InputError("the sparse rows have no valid shape")
        self.to_csr().check_format(full_check=True)

    def to_csr(self) -> Features:
        """Return the rows as a SciPy CSR array."""
        shape = (len(self.starts) - 1, self.width)
        return sparse.csr_array((self.values, self.columns, self.starts), shape=shape)


@dataclass(frozen=True, eq=False)
class Points:
    """Dense rows with their center subtracted, or sparse rows with no center.

    Without centering, distances far from the origin would lose their digits in float32.
    """

    rows: Array | SparseRows
    centre: Float64Array | None  # this spelling is part of the file format

    def __post_init__(self) -> None:
        """Raise `InputError` unless the rows are finite floats that match the center."""
        if isinstance(self.rows, SparseRows):
            valid = self.centre is None
        else:
            valid = (
                self.rows.ndim == 2
                and self.rows.dtype in (np.float32, np.float64)
                and self.centre is not None
                and self.centre.shape == self.rows.shape[1:]
                and bool(np.isfinite(self.centre).all())
            )
        if not valid or not np.isfinite(self.norms).all():
            raise InputError("the points are not finite rows of floats with a matching center")

    @cached_property
    def matrix(self) -> Features:
        """The centered rows, of shape (points, features), as an array or a CSR array."""
        return self.rows.to_csr() if isinstance(self.rows, SparseRows) else self.rows

    @cached_property
    def norms(self) -> Float64Array:
        """Each row's squared length."""
        if self.centre is None:
            return np.asarray(self.matrix.multiply(self.matrix).sum(axis=1), np.float64)
        return np.asarray(np.einsum("ij,ij->i", self.matrix, self.matrix, dtype=np.float64))

    def __len__(self) -> int:
        """Return the number of points."""
        return len(self.norms)

    def products(self, rows: slice | Array, other: "Points", columns: slice) -> Array:
        """Return the dense dot products of our `rows` with the points `other[columns]`."""
        product = self.matrix[rows] @ other.matrix[columns].T
        return np.ascontiguousarray(product.toarray() if self.centre is None else product)


def apply_metric(rows: Array, metric: Float64Array) -> Array:
    """Apply a learned `metric` to rows: multiply by a factor for each feature, or by a matrix."""
    return rows * metric if metric.ndim == 1 else rows @ metric


@dataclass(frozen=True, eq=False)
class PolynomialPoints:
    """Uncentered points in the feature space of the kernel (gamma * x @ z + coef0) ** degree."""

    points: Points
    gamma: float
    coef0: float
    degree: int

    @cached_property
    def norms(self) -> Float64Array:
        """Each point's squared length in that space: its kernel value with itself."""
        return (self.gamma * self.points.norms + self.coef0) ** self.degree

    def __len__(self) -> int:
        """Return the number of points."""
        return len(self.points)

    def products(self, rows: slice | Array, other: "PolynomialPoints", columns: slice) -> Array:
        """Return the polynomial kernel between our `rows` and the points `other[columns]`."""
        base = self.points.products(rows, other.points, columns).astype(np.float64, copy=False)
        base *= self.gamma
        base += self.coef0
        power = np.ones_like(base)
        for _ in range(self.degree):  # many times as fast as `**`
            power *= base
        return power


def sample_rows(count: int, size: int) -> Int64Array:
    """Return up to `size` sorted random indices below `count`, the same on every call."""
    return np.sort(np.random.default_rng(0).permutation(count)[:size])


def dense_rows(features: Features, rows: Int64Array) -> Array:
    """Return `features[rows]` as a dense array, whether `features` is dense or sparse."""
    return np.asarray(features[rows].toarray() if sparse.issparse(features) else features[rows])


def choose_center(features: Features) -> Float64Array | None:
    """Return the median of a sample of rows, to center features on whatever their outliers.

    Returns None for wide, sparse features, which are not centered so that they stay sparse.
    """
    count, width = features.shape
    rows = sample_rows(count, _CENTER_SAMPLE)
    wide_and_sparse = sparse.issparse(features) and width > _MAX_FLOAT64_FEATURES
    if wide_and_sparse and features.nnz < _MIN_DENSITY * count * width:
        return None
    return np.asarray(np.median(dense_rows(features, rows), axis=0), np.float64)


def dense_dtype(width: int) -> np.dtype[Any]:
    """Return the dtype for points of `width` features: float64 for few, float32 for many."""
    return np.dtype(np.float64 if width <= _MAX_FLOAT64_FEATURES else np.float32)


def make_points(
    features: Features,
    rows: Int64Array,
    center: Float64Array | None,
    metric: Float64Array | None = None,
) -> Points:
    """Copy `rows` of `features`, subtract `center`, and apply `metric` if there is one.

    If `center` is None, the rows stay sparse.
    """
    width = features.shape[1]
    if center is None:
        selected = sparse.csr_array(features[rows], dtype=np.float64)
        columns, starts = selected.indices.astype(np.int64), selected.indptr.astype(np.int64)
        return Points(SparseRows(selected.data, columns, starts, width), None)
    centered = np.empty((len(rows), width), dense_dtype(width))
    stride = max(1, _COPY_CHUNK // width)
    for start in range(0, len(rows), stride):
        raise_if_cancelled()
        dense = dense_rows(features, rows[start : start + stride])
        np.subtract(dense, center, out=centered[start : start + stride])
    if metric is None:
        return Points(centered, center)
    mapped = apply_metric(centered, metric.astype(centered.dtype))
    return Points(mapped, apply_metric(center, metric))


@kernel
def write_distances(
    products: Array,
    row_norms: Float64Array,
    column_norms: Float64Array,
    out: Float32Array,
    slots: Int64Array,
    left: int,
) -> None:
    """Convert a tile of dot products and squared norms to squared distances.

    Row `i` of the tile is written to `out[slots[i], left:]`.
    """
    for row, slot in enumerate(slots):
        source, target, norm = products[row], out[slot, left:], row_norms[row]
        for column in range(len(source)):
            target[column] = max(norm + column_norms[column] - 2.0 * source[column], 0.0)
