"""PNG and TIFF files with 16 bits for each colour, of which Pillow keeps only the high 8."""

import io
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from facefront.base.arrays import Array

_DEEP_LAYOUT = re.compile(r"RGB[AX]?;16[BLN]")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_ADOBE_DEFLATE, _RGB, _STRAIGHT_ALPHA = 8, 2, 2  # values of TIFF tags
_SUB_FILTER = 1  # of a PNG row: each byte less that of the pixel before


def is_deep_colour(image: Image.Image) -> bool:
    """Whether this is such a file, of one frame, that has not been loaded yet."""
    if image.format not in ("PNG", "TIFF") or getattr(image, "is_animated", False):
        return False
    return any(_DEEP_LAYOUT.fullmatch(_layout(tile)) for tile in getattr(image, "tile", []))


def read_deep_colour(image: Any) -> Array:
    """The (height, width, 3 or 4) uint16 pixels of an image that `is_deep_colour`. Loads it."""
    image.fp.seek(0)
    # Told the wrong byte order, Pillow keeps the low bytes instead.
    low: Any = Image.open(io.BytesIO(image.fp.read()))
    low.tile = [_with_other_byte_order(tile) for tile in low.tile]
    pixels = np.array(image, np.uint16)
    pixels <<= 8
    pixels |= np.asarray(low)
    return pixels


def deepened_png(png: bytes, pixels: Array) -> bytes:
    """An 8-bit PNG file with its pixels replaced by uint16 ones of the same shape."""
    rows = pixels.astype(">u2").view(np.uint8).reshape(len(pixels), -1)
    step = 2 * pixels.shape[2]
    filters = np.full((len(rows), 1), _SUB_FILTER, np.uint8)
    filtered = np.hstack([filters, rows[:, :step], rows[:, step:] - rows[:, :-step]])
    chunks = [chunk for chunk in _png_chunks(png) if not chunk.startswith(b"IDAT")]
    chunks[0] = chunks[0][:12] + bytes([16]) + chunks[0][13:]  # the header's bit depth
    chunks.insert(-1, b"IDAT" + zlib.compress(filtered.data, 3))
    return png[:8] + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def deep_tiff(pixels: Array, tags: dict[int, Any]) -> bytes:
    """A TIFF file of (height, width, 3 or 4) uint16 pixels, with further `tags`."""
    strip = zlib.compress(pixels.astype("<u2").tobytes(), 3)
    (height, width, channels), tag = pixels.shape, ExifTags.Base
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    directory.update(tags)
    directory.update({tag.ImageWidth: width, tag.ImageLength: height, tag.RowsPerStrip: height})
    directory.update({tag.BitsPerSample: (16,) * channels, tag.SamplesPerPixel: channels})
    directory.update({tag.Compression: _ADOBE_DEFLATE, tag.PhotometricInterpretation: _RGB})
    directory.update({tag.StripOffsets: 0, tag.StripByteCounts: len(strip)})  # after the tags
    if channels == 4:
        directory[tag.ExtraSamples] = _STRAIGHT_ALPHA
    file = io.BytesIO()
    directory.save(file)
    return file.getvalue() + strip


def _layout(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else tile.args[0])


def _with_other_byte_order(tile: Any) -> Any:
    layout = _layout(tile)[:-1] + _OTHER_BYTE_ORDER[_layout(tile)[-1]]
    return tile._replace(args=layout if isinstance(tile.args, str) else (layout, *tile.args[1:]))


def _png_chunks(png: bytes) -> Iterator[bytes]:
    """Each chunk's type and data."""
    start = 8
    while start < len(png):
        length = int.from_bytes(png[start : start + 4])
        yield png[start + 4 : start + 8 + length]
        start += length + 12
