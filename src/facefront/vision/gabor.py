"""A bank of Gabor filters, pooled over a grid of cells.

A Gabor filter with a round envelope is separable: a vertical wave times a horizontal one. The same
two passes serve an orientation and its mirror image, and responses are computed only at the two or
three pixels per wavelength that pooling needs.

Sixteen images are filtered at once, one in each SIMD lane. A *block* is a float32 array of shape
(rows, columns, 16). Convolving along an axis, subsampling, reflecting at the borders and pooling
are all products with a banded matrix, so one kernel does them all.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import LANES, Vector, aligned_zeros, fma, load, splat, sqrt, store

CONTRAST_FLOOR = 0.01  # fraction of the image's mean contrast; damps the noise of flat patches
EPSILON = np.float32(1e-12)  # avoids dividing by zero for a flat image

_MAGNITUDE_SIGMA = 0.56  # wavelengths; the envelope for a bandwidth of one octave
_SIGNED_SIGMA = 0.35  # wavelengths
_MAGNITUDE_SAMPLES = 2  # responses per wavelength
_SIGNED_SAMPLES = 3  # responses per wavelength
_SIGNED_ORIENTATIONS = 4
_SIGNED_PARTS = 4  # bright line, dark line, rising edge, falling edge
_CONTRAST_SIGMA = 1.0  # cells
_EDGE_FADE = 1.4  # cells count for less toward the edges, where the background is
_TILE_COLUMNS = 4  # columns that the kernel takes at once, and so the minimum width of a block
_MAX_SIDE = 1024  # pixels
_MAX_FILTERS = 32  # orientations, and also wavelengths


@dataclass(frozen=True)
class GaborDesign:
    """The settings of `GaborFeatures`, checked against images of `shape` (height, width)."""

    shape: tuple[int, int]
    wavelengths: tuple[float, ...]  # pixels
    orientations: int
    signed_wavelengths: tuple[float, ...]  # pixels
    grid: int  # cells along each side

    def __post_init__(self) -> None:
        """Raise `InputError` if a setting is out of range."""
        wavelengths = self.wavelengths + self.signed_wavelengths
        if min(self.shape) < _TILE_COLUMNS or max(self.shape) > _MAX_SIDE:
            raise InputError(
                f"Gabor features need images of {_TILE_COLUMNS} to {_MAX_SIDE} pixels a side, "
                f"not {self.shape[1]}x{self.shape[0]}: resize them"
            )
        if not _TILE_COLUMNS <= self.grid <= min(self.shape):
            raise InputError(f"grid must be from {_TILE_COLUMNS} to the images' shorter side")
        if not 1 <= self.orientations <= _MAX_FILTERS:
            raise InputError(f"orientations must be from 1 to {_MAX_FILTERS}")
        if not 1 <= len(wavelengths) <= _MAX_FILTERS:
            raise InputError(f"give from 1 to {_MAX_FILTERS} wavelengths")
        if not all(2 <= wavelength <= _MAX_SIDE for wavelength in wavelengths):
            raise InputError(f"wavelengths must be from 2 to {_MAX_SIDE} pixels")

    @property
    def features(self) -> int:
        """The number of features per image."""
        signed = len(self.signed_wavelengths) * _SIGNED_ORIENTATIONS * _SIGNED_PARTS
        return (len(self.wavelengths) * self.orientations + signed) * self.grid**2


class GaborBank:
    """The filters of a `GaborDesign`, ready to apply.

    Attributes
    ----------
    scales : list of GaborScale
        The filters of each wavelength.
    near : ndarray of shape (grid, grid)
        The Gaussian blur, along one axis of the grid, that measures local contrast.
    fade : ndarray of shape (grid, grid, 1)
        The weight of each cell, which falls toward the edges.
    """

    def __init__(self, design: GaborDesign) -> None:
        """Build the filter, pooling and normalization matrices of `design`."""
        self._design = design
        self.scales = [GaborScale(design, size, signed=False) for size in design.wavelengths]
        self.scales += [GaborScale(design, size, signed=True) for size in design.signed_wavelengths]
        self._channel_ends = np.cumsum([scale.channels for scale in self.scales])
        cells = np.arange(design.grid)
        blur = np.exp(-0.5 * ((cells[:, None] - cells) / _CONTRAST_SIGMA) ** 2)
        self.near = (blur / blur.sum(axis=1, keepdims=True)).astype(np.float32)
        fade = np.exp(-_EDGE_FADE * np.linspace(-1, 1, design.grid, dtype=np.float32) ** 2)
        self.fade = np.outer(fade, fade)[:, :, None]

    def extract(self, images: Array, out: Float32Array) -> None:
        """Write the Gabor features of (n, height, width) images into the n rows of `out`.

        Features are ordered by channel, then by row and column of the grid.
        """
        (height, width), grid = self._design.shape, self._design.grid
        block = aligned_zeros((height, width | 1, LANES))  # rows 2^k apart would share cache sets
        buffers = aligned_zeros((3, _SIGNED_PARTS * block.size))
        pooled = aligned_zeros((self._channel_ends[-1], grid, grid, LANES))
        pooled_by_scale = np.split(pooled, self._channel_ends[:-1])
        for start in range(0, len(images), LANES):
            batch = _compress_brightness(images[start : start + LANES])
            block[:, :width, : len(batch)] = batch.transpose(1, 2, 0)
            for scale, channels in zip(self.scales, pooled_by_scale, strict=True):
                scale.filter_and_pool(block, buffers, channels)
            self._normalize(pooled, pooled_by_scale)
            out[start : start + LANES] = pooled.reshape(-1, LANES).T[: len(batch)]

    def _normalize(self, pooled: Float32Array, pooled_by_scale: list[Float32Array]) -> None:
        """Normalize pooled responses, of shape (channels, grid, grid, 16), in place.

        Each scale gets a mean of 1. Each cell is then divided by the local contrast and faded
        toward the edges, and the square root is taken. `pooled_by_scale` are views of `pooled`.
        """
        contrast = np.zeros_like(pooled[0])
        for channels in pooled_by_scale:
            total = channels.sum(axis=0)
            gain = len(channels) / (total.mean(axis=(0, 1)) + EPSILON)
            channels *= np.broadcast_to(gain, total.shape).copy()  # NumPy is slow on a short axis
            contrast += total * gain
        contrast = self.near @ np.tensordot(self.near, contrast, 1)
        pooled *= self.fade / (contrast + CONTRAST_FLOOR * len(pooled))
        np.sqrt(pooled, out=pooled)


class GaborScale:
    """The filters of one wavelength.

    They output magnitudes or, if `signed`, the positive and negative halves of the real and the
    imaginary response.

    Attributes
    ----------
    filters : list of [BandedMatrix, BandedMatrix]
        The vertical and the horizontal pass of each orientation from 0 to 90 degrees.
    pools : [BandedMatrix, BandedMatrix]
        The vertical and the horizontal averaging of responses into cells.
    """

    def __init__(self, design: GaborDesign, wavelength: float, *, signed: bool) -> None:
        """Build the filter and pooling matrices for a `wavelength` in pixels."""
        self.signed = signed
        if signed:
            self.orientations, self._parts = _SIGNED_ORIENTATIONS, _SIGNED_PARTS
            self._rectify, sigma, samples = _write_signed_parts, _SIGNED_SIGMA, _SIGNED_SAMPLES
        else:
            self.orientations, self._parts = design.orientations, 1
            self._rectify, sigma, samples = _write_magnitudes, _MAGNITUDE_SIGMA, _MAGNITUDE_SAMPLES
        self.channels = self.orientations * self._parts
        spacing = wavelength / samples
        axes = [(side, _sample_positions(side, design.grid, spacing)) for side in design.shape]
        self.pools = [BandedMatrix(_pooling_matrix(*axis, design.grid)) for axis in axes]
        self.filters = []
        for angle in np.arange(self.orientations // 2 + 1) * np.pi / self.orientations:
            waves = _separable_filter(wavelength, sigma * wavelength, angle, zero_sum=signed)
            passes = zip(axes, waves, strict=True)
            self.filters.append([BandedMatrix(_filter_matrix(*axis, w)) for axis, w in passes])

    def filter_and_pool(
        self, block: Float32Array, buffers: Float32Array, out: Float32Array
    ) -> None:
        """Filter a block of 16 images, and average the rectified responses into cells.

        `out` is (channels, grid, grid, 16). `buffers` holds three flat arrays of scratch space.
        `block` is (rows, columns, 16), with an image in each SIMD lane.
        """
        out = out.reshape(self.orientations, -1)
        pool_rows, pool_columns = self.pools
        responses = _view_block(buffers[0], pool_rows.columns, pool_columns.columns * self._parts)
        for index, (vertical, horizontal) in enumerate(self.filters):
            columns = vertical.multiply(block, buffers[0])[: horizontal.columns]
            products = horizontal.multiply(columns, buffers[1])
            mirror = self.orientations - index
            signs = {index: 1, mirror: -1} if 0 < index < mirror else {index: 1}
            for orientation, sign in signs.items():
                self._rectify(products, np.float32(sign), responses)
                pool_columns.multiply(pool_rows.multiply(responses, buffers[2]), out[orientation])


class BandedMatrix:
    """A matrix of two or more rows that is zero outside a narrow band, packed to multiply fast."""

    def __init__(self, matrix: Array) -> None:
        """Store the nonzero band of each pair of neighboring rows of `matrix`."""
        self.matrix = matrix
        self.rows, self.columns = matrix.shape
        upper_rows = np.minimum(np.arange(0, self.rows, 2), self.rows - 2)
        pairs = np.stack([matrix[upper_rows], matrix[upper_rows + 1]], axis=2)
        nonzero = np.abs(pairs).sum(axis=2) > 0
        starts, ends = nonzero.argmax(axis=1), self.columns - nonzero[:, ::-1].argmax(axis=1)
        width = int((ends - starts).max())
        self._starts = np.minimum(starts, self.columns - width)
        band = self._starts[:, None] + np.arange(width)
        self._weights = np.take_along_axis(pairs, band[:, :, None], axis=1).astype(np.float32)

    def multiply(self, block: Float32Array, buffer: Float32Array) -> Float32Array:
        """Return the transpose of ``matrix @ block``, as a view of the flat array `buffer`.

        Because of the transpose, a second product filters the other axis of the images.
        """
        block = block.reshape(self.columns, -1, LANES)
        if block.shape[1] < _TILE_COLUMNS:
            raise InputError(f"a block needs at least {_TILE_COLUMNS} columns")
        product = _view_block(buffer, block.shape[1], self.rows)
        _banded_product(self._starts, self._weights, block, product)
        return product


def _view_block(buffer: Float32Array, rows: int, columns: int) -> Float32Array:
    """View the start of a flat array as (rows, columns, 16). Reusing it keeps data in cache."""
    return buffer[: rows * columns * LANES].reshape(rows, columns, LANES)


def _compress_brightness(images: Array) -> Float32Array:
    """Return ``sqrt(image - image.min())`` less its mean for each image, which lifts shadows."""
    pixels = np.array(images, np.float32, order="C")
    pixels -= pixels.min(axis=(1, 2), keepdims=True)
    np.sqrt(pixels, out=pixels)
    pixels -= pixels.mean(axis=(1, 2), keepdims=True)
    return pixels


def _sample_positions(side: int, grid: int, spacing: float) -> Int64Array:
    """Spread pixel indices evenly along a side: at most `spacing` apart, and one or more a cell."""
    count = min(side, max(grid, ceil(side / spacing)))
    return (2 * np.arange(count) + 1) * side // (2 * count)


def _separable_filter(
    wavelength: float, sigma: float, angle: float, *, zero_sum: bool
) -> list[Array]:
    """Return the vertical and the horizontal complex 1-D factors of a Gabor filter.

    `wavelength` and the envelope's `sigma` are in pixels, and `angle` is in radians. `zero_sum`
    removes the response to constant brightness, which a short envelope would otherwise have.
    """
    offsets = np.arange(-ceil(3 * sigma), ceil(3 * sigma) + 1)
    envelope = np.exp(-0.5 * (offsets / sigma) ** 2)
    envelope /= envelope.sum()
    phases = 2j * np.pi * offsets / wavelength
    factors = [envelope * np.exp(phases * share) for share in (np.sin(angle), np.cos(angle))]
    if zero_sum:
        higher_frequency = factors[1 if angle <= np.pi / 4 else 0]
        higher_frequency -= higher_frequency.sum() * envelope
    return factors


def _filter_matrix(side: int, positions: Int64Array, taps: Array) -> Float64Array:
    """Build the matrix that convolves a line of `side` pixels with complex `taps`, at `positions`.

    Each position gets a real and an imaginary row. The line is reflected at its ends.
    """
    pixels = np.pad(np.arange(side), len(taps) // 2, mode="symmetric")
    matrix = np.zeros((len(positions), side), np.complex128)
    for row, position in zip(matrix, positions, strict=True):
        np.add.at(row, pixels[position : position + len(taps)], taps[::-1])
    return np.stack([matrix.real, matrix.imag], axis=1).reshape(-1, side)


def _pooling_matrix(side: int, positions: Int64Array, grid: int) -> Float64Array:
    """Build the (grid, positions) matrix that averages samples into cells by triangular weights."""
    distances = (positions + 0.5) * grid / side - (np.arange(grid)[:, None] + 0.5)
    weights = np.maximum(1 - np.abs(distances), 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@kernel
def _banded_product(
    starts: Int64Array, weights: Float32Array, block: Float32Array, out: Float32Array
) -> None:
    """Write the transposed product of a packed `BandedMatrix` and `block` into `out`.

    It works on two rows by four columns at a time, so that their eight sums stay in registers.
    """
    columns, rows = out.shape[:2]
    for tile in range(0, columns, _TILE_COLUMNS):
        column = min(tile, columns - _TILE_COLUMNS)
        for pair in range(len(starts)):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(np.float32(0))
            offset = (starts[pair] * columns + column) * LANES
            for tap in range(weights.shape[1]):
                a, b = weights[pair, tap, 0], weights[pair, tap, 1]
                x0, x1 = load(block, offset), load(block, offset + LANES)
                x2, x3 = load(block, offset + 2 * LANES), load(block, offset + 3 * LANES)
                a0, a1, a2, a3 = fma(x0, a, a0), fma(x1, a, a1), fma(x2, a, a2), fma(x3, a, a3)
                b0, b1, b2, b3 = fma(x0, b, b0), fma(x1, b, b1), fma(x2, b, b2), fma(x3, b, b3)
                offset += columns * LANES
            offset = (column * rows + min(2 * pair, rows - 2)) * LANES
            for upper, lower in ((a0, b0), (a1, b1), (a2, b2), (a3, b3)):
                store(out, offset, upper)
                store(out, offset + LANES, lower)
                offset += rows * LANES


@kernel
def _write_magnitudes(products: Float32Array, sign: np.float32, out: Float32Array) -> None:
    """Fill `out` with the magnitude of 16 images' complex filter response at each sampled pixel."""
    rows, columns = out.shape[:2]
    for row in range(rows):
        for column in range(columns):
            real, imaginary = _complex_response(products, row, column, sign)
            magnitude = sqrt(fma(real, real, imaginary * imaginary))
            store(out, (row * columns + column) * LANES, magnitude)


@kernel
def _write_signed_parts(products: Float32Array, sign: np.float32, out: Float32Array) -> None:
    """Fill `out` with the ReLU of each filter response's +real, -real, +imag and -imag parts."""
    rows, columns = len(out), out.shape[1] // _SIGNED_PARTS
    for row in range(rows):
        for column in range(columns):
            real, imaginary = _complex_response(products, row, column, sign)
            offset = (row * columns + column) * _SIGNED_PARTS * LANES
            for part in (real, -real, imaginary, -imaginary):
                store(out, offset, max(part, 0.0))
                offset += LANES


@inline
def _complex_response(
    products: Float32Array, row: int, column: int, sign: np.float32
) -> tuple[Vector, Vector]:
    """Return the real and imaginary filter response of 16 images at one sampled pixel.

    `products` holds a 2x2 tile for each pixel: the real and imaginary vertical pass, each followed
    by the real and imaginary horizontal one. A `sign` of -1 gives the mirrored orientation.
    """
    upper = 2 * (row * products.shape[1] + column) * LANES
    lower = upper + products.shape[1] * LANES
    real = load(products, upper) - sign * load(products, lower + LANES)
    imaginary = load(products, lower) + sign * load(products, upper + LANES)
    return real, imaginary
