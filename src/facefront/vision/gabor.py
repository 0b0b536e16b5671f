"""A bank of Gabor filters, pooled over a grid of cells.

A Gabor filter with a round envelope is a wave down the image times a wave across it, so it takes
two short passes. The same two passes serve an orientation and its mirror image, and a response is
computed only at the few places a wavelength that pooling needs.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.jit import inline, kernel
from facefront.compute.simd import LANES, Vector, aligned_zeros, fma, load, sqrt, store
from facefront.vision.banded import FEWEST_COLUMNS, Banded, block_in

_ENERGY_ENVELOPE = 0.56  # standard deviation in wavelengths: a bandwidth of one octave
_SIGNED_ENVELOPE = 0.35
_SIGNED_ORIENTATIONS = 4
_SIGNED_PARTS = 4  # bright line, dark line, rising edge, falling edge

_ENERGY_SAMPLES = 2  # places a wavelength at which a response is computed
_SIGNED_SAMPLES = 3
_NEIGHBOURHOOD = 1.0  # cells over which contrast is measured, as a standard deviation
QUIET = 0.01  # of the image's mean contrast; keeps the noise of a flat patch small
_FADE = 1.4  # cells count for less towards the edges, where the background is
TINY = np.float32(1e-12)
_LONGEST_SIDE = 1024
_MOST_FILTERS = 32


@dataclass(frozen=True)
class GaborDesign:
    """All that decides the features of an image of `shape` (height, width). Lengths are pixels."""

    shape: tuple[int, int]
    wavelengths: tuple[float, ...]
    orientations: int
    signed_wavelengths: tuple[float, ...]
    grid: int

    def __post_init__(self) -> None:
        lengths = self.wavelengths + self.signed_wavelengths
        if min(self.shape) < FEWEST_COLUMNS or max(self.shape) > _LONGEST_SIDE:
            raise InputError(
                f"Gabor features need images of {FEWEST_COLUMNS} to {_LONGEST_SIDE} pixels a side, "
                f"not {self.shape[1]}x{self.shape[0]}: resize them"
            )
        if not FEWEST_COLUMNS <= self.grid <= min(self.shape):
            raise InputError(f"grid must be from {FEWEST_COLUMNS} to the images' shorter side")
        if not 1 <= self.orientations <= _MOST_FILTERS:
            raise InputError(f"orientations must be from 1 to {_MOST_FILTERS}")
        if not 1 <= len(lengths) <= _MOST_FILTERS:
            raise InputError(f"give from 1 to {_MOST_FILTERS} wavelengths")
        if not all(2 <= length <= _LONGEST_SIDE for length in lengths):
            raise InputError(f"wavelengths must be from 2 to {_LONGEST_SIDE} pixels")

    @property
    def features(self) -> int:
        signed = len(self.signed_wavelengths) * _SIGNED_ORIENTATIONS * _SIGNED_PARTS
        return (len(self.wavelengths) * self.orientations + signed) * self.grid**2


class GaborBank:
    """The filters of a design, ready to apply."""

    def __init__(self, design: GaborDesign) -> None:
        self._design = design
        self.scales = [GaborScale(design, length, signed=False) for length in design.wavelengths]
        self.scales += [
            GaborScale(design, length, signed=True) for length in design.signed_wavelengths
        ]
        self._ends = np.cumsum([scale.channels for scale in self.scales])
        cells = np.arange(design.grid)
        near = np.exp(-0.5 * ((cells[:, None] - cells) / _NEIGHBOURHOOD) ** 2)
        self.near = (near / near.sum(axis=1, keepdims=True)).astype(np.float32)
        fade = np.exp(-_FADE * np.linspace(-1, 1, design.grid, dtype=np.float32) ** 2)
        self.fade = np.outer(fade, fade)[:, :, None]

    def extract(self, images: Array, features: Float32Array) -> None:
        """Fill a row of `features` for each image, by channel, then row and column of the grid."""
        height, width = self._design.shape
        block = aligned_zeros((height, width | 1, LANES))  # rows 2^k apart would share cache sets
        memory = aligned_zeros((3, _SIGNED_PARTS * block.size))
        pooled = aligned_zeros((self._ends[-1], self._design.grid, self._design.grid, LANES))
        parts = np.split(pooled, self._ends[:-1])
        for start in range(0, len(images), LANES):
            batch = _even_out(images[start : start + LANES])
            block[:, :width, : len(batch)] = batch.transpose(1, 2, 0)
            for scale, part in zip(self.scales, parts, strict=True):
                scale.pool(block, memory, part)
            self._normalize(pooled, parts)
            features[start : start + LANES] = pooled.reshape(-1, LANES).T[: len(batch)]

    def _normalize(self, pooled: Float32Array, parts: list[Float32Array]) -> None:
        """Give each scale a mean of 1, divide by the contrast nearby, fade, and take the root."""
        contrast = np.zeros_like(pooled[0])
        for part in parts:
            total = part.sum(axis=0)
            gain = len(part) / (total.mean(axis=(0, 1)) + TINY)
            part *= np.broadcast_to(gain, total.shape).copy()  # NumPy is slow over a short axis
            contrast += total * gain
        contrast = self.near @ np.tensordot(self.near, contrast, 1)
        pooled *= self.fade / (contrast + QUIET * len(pooled))
        np.sqrt(pooled, out=pooled)


class GaborScale:
    """One wavelength's magnitudes or, if `signed`, its rectified real and imaginary parts."""

    def __init__(self, design: GaborDesign, wavelength: float, *, signed: bool) -> None:
        self.signed = signed
        if signed:
            self.orientations, self._parts = _SIGNED_ORIENTATIONS, _SIGNED_PARTS
            self._rectify, envelope, samples = _signed_parts, _SIGNED_ENVELOPE, _SIGNED_SAMPLES
        else:
            self.orientations, self._parts = design.orientations, 1
            self._rectify, envelope, samples = _magnitudes, _ENERGY_ENVELOPE, _ENERGY_SAMPLES
        self.channels = self.orientations * self._parts
        axes = [(side, _places(side, design.grid, wavelength / samples)) for side in design.shape]
        self._size = [len(places) for _, places in axes]
        self.pools = [Banded(_pooling(*axis, design.grid)) for axis in axes]
        self.filters = []
        for angle in np.arange(self.orientations // 2 + 1) * np.pi / self.orientations:
            waves = _waves(wavelength, envelope * wavelength, angle, zero_sum=signed)
            pairs = zip(axes, waves, strict=True)
            self.filters.append([Banded(_convolution(*axis, wave)) for axis, wave in pairs])

    def pool(self, images: Float32Array, memory: Float32Array, pooled: Float32Array) -> None:
        """Fill `pooled`, (channels, grid, grid, 16), from a block of images."""
        pooled = pooled.reshape(self.orientations, -1)
        responses = block_in(memory[0], self._size[0], self._size[1] * self._parts)
        for index, (down, across) in enumerate(self.filters):
            columns = down.multiply(images, memory[0])[: across.columns]
            products = across.multiply(columns, memory[1])
            mirror = self.orientations - index
            signs = {index: 1, mirror: -1} if 0 < index < mirror else {index: 1}
            for orientation, sign in signs.items():
                self._rectify(products, np.float32(sign), responses)
                strips = self.pools[0].multiply(responses, memory[2])
                self.pools[1].multiply(strips, pooled[orientation])


def _even_out(images: Array) -> Float32Array:
    """The root of brightness above the darkest pixel, which lifts shadows, less its mean."""
    pixels = np.array(images, np.float32, order="C")
    pixels -= pixels.min(axis=(1, 2), keepdims=True)
    np.sqrt(pixels, out=pixels)
    pixels -= pixels.mean(axis=(1, 2), keepdims=True)
    return pixels


def _places(side: int, grid: int, spacing: float) -> Int64Array:
    """Evenly spread pixels along a side: at most `spacing` apart, and at least one a cell."""
    count = min(side, max(grid, ceil(side / spacing)))
    return (2 * np.arange(count) + 1) * side // (2 * count)


def _waves(wavelength: float, sigma: float, angle: float, *, zero_sum: bool) -> list[Array]:
    """A filter's two factors: down the image and across it."""
    offsets = np.arange(-ceil(3 * sigma), ceil(3 * sigma) + 1)
    envelope = np.exp(-0.5 * (offsets / sigma) ** 2)
    envelope /= envelope.sum()
    phases = 2j * np.pi * offsets / wavelength
    down, across = (envelope * np.exp(phases * share) for share in (np.sin(angle), np.cos(angle)))
    if zero_sum:  # a filter with a short envelope would also answer to plain brightness
        faster = across if angle <= np.pi / 4 else down
        faster -= faster.sum() * envelope
    return [down, across]


def _convolution(side: int, places: Int64Array, wave: Array) -> Float64Array:
    """For each place, a real and an imaginary row that convolve a line reflected at its ends."""
    pixels = np.pad(np.arange(side), len(wave) // 2, mode="symmetric")
    matrix = np.zeros((len(places), side), np.complex128)
    for row, place in zip(matrix, places, strict=True):
        np.add.at(row, pixels[place : place + len(wave)], wave[::-1])
    return np.stack([matrix.real, matrix.imag], axis=1).reshape(-1, side)


def _pooling(side: int, places: Int64Array, grid: int) -> Float64Array:
    """Each cell's average of the places, with weights that fall to 0 at its neighbours' centres."""
    distances = (places + 0.5) * grid / side - (np.arange(grid)[:, None] + 0.5)
    weights = np.maximum(1 - np.abs(distances), 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@kernel
def _magnitudes(products: Float32Array, sign: np.float32, responses: Float32Array) -> None:
    rows, columns = responses.shape[:2]
    for row in range(rows):
        for column in range(columns):
            real, imaginary = _response(products, row, column, sign)
            magnitude = sqrt(fma(real, real, imaginary * imaginary))
            store(responses, (row * columns + column) * LANES, magnitude)


@kernel
def _signed_parts(products: Float32Array, sign: np.float32, responses: Float32Array) -> None:
    rows, columns = len(responses), responses.shape[1] // _SIGNED_PARTS
    for row in range(rows):
        for column in range(columns):
            real, imaginary = _response(products, row, column, sign)
            at = (row * columns + column) * _SIGNED_PARTS * LANES
            for part in (real, -real, imaginary, -imaginary):
                store(responses, at, max(part, 0.0))
                at += LANES


@inline
def _response(
    products: Float32Array, row: int, column: int, sign: np.float32
) -> tuple[Vector, Vector]:
    """Join the four real products of two complex waves. A `sign` of -1 mirrors the wave across."""
    upper = 2 * (row * products.shape[1] + column) * LANES
    lower = upper + products.shape[1] * LANES
    real = load(products, upper) - sign * load(products, lower + LANES)
    imaginary = load(products, lower) + sign * load(products, upper + LANES)
    return real, imaginary
