"""Rendering stored channels for a detector, so that it sees whatever a viewer could show."""

import numpy as np
from PIL import Image

from facefront.base.arrays import Array, Float32Array, UInt8Array
from facefront.media.images import to_uint8

_MAX_SAMPLES = 2**20  # pixels from which the range of values is estimated
_PERCENTILES = (1, 99)  # of the values that are stretched to black and white
_MIN_CONTRAST = 1 / 3  # of the range from black to white, below which values are stretched
_DETAIL_CELLS = 24  # along the longer side, in each of which color and alpha are compared


def to_visible_uint8(pixels: Array) -> UInt8Array:
    """Rescale 16-bit, 32-bit or float pixels to uint8, whatever a few extreme ones hold.

    Where `to_uint8` would leave little contrast, the bulk of the values is stretched instead.
    """
    step = 1 + int((pixels.shape[0] * pixels.shape[1] / _MAX_SAMPLES) ** 0.5)
    sample = pixels[::step, ::step].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    # The lowest and highest values may mark missing or saturated pixels, however many.
    bulk = sample[(sample > sample.min(initial=np.inf)) & (sample < sample.max(initial=-np.inf))]
    low, high = np.percentile(bulk, _PERCENTILES) if bulk.size else (0, 0)
    if low == high:
        return to_uint8(np.nan_to_num(pixels, posinf=0, neginf=0))
    if np.isfinite(pixels).all():
        plain = to_uint8(pixels)
        is_bulk = (pixels[::step, ::step] >= low) & (pixels[::step, ::step] <= high)
        if np.ptp(plain[::step, ::step][is_bulk]) >= 255 * _MIN_CONTRAST:
            return plain
    clipped = np.nan_to_num(pixels.astype(np.float32), copy=False, nan=low).clip(low, high)
    return np.asarray(np.rint((clipped - low) * (255 / (high - low))), np.uint8)


def merge_alpha(rgb: UInt8Array, alpha: UInt8Array) -> UInt8Array:
    """Return (height, width, 3) pixels that show the detail of both color and alpha.

    Where alpha holds more detail, as in a drawing in one ink, the color is laid over a contrasting
    background. Elsewhere the color is shown opaque, since a faint face is still a face.
    """
    if alpha.min() == alpha.max():
        return rgb
    color = Image.fromarray(rgb)
    gray = np.asarray(color.convert("L"))
    is_dark_ink = gray[alpha > 0].mean() < 128
    is_drawn = _local_detail(alpha) >= _local_detail(gray)
    weight = Image.fromarray(is_drawn.astype(np.uint8) * 255)
    weight = weight.resize(color.size, Image.Resampling.BILINEAR)
    background = Image.new("RGB", color.size, "white" if is_dark_ink else "black")
    drawing = Image.composite(color, background, Image.fromarray(alpha))
    return np.array(Image.composite(drawing, color, weight))


def _local_detail(channel: UInt8Array) -> Float32Array:
    """Return the mean absolute difference of neighboring pixels, on a coarse grid of cells."""
    values = channel.astype(np.int16)
    differences = sum(np.abs(values - np.roll(values, 1, axis)) for axis in (0, 1))
    cell_size = max(channel.shape) / _DETAIL_CELLS
    size = max(1, round(channel.shape[1] / cell_size)), max(1, round(channel.shape[0] / cell_size))
    image = Image.fromarray(np.asarray(differences, np.float32))
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR))
