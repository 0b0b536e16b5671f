"""Pictures with boxes drawn on them."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from facefront.base.arrays import Float64Array, Int64Array, UInt8Array
from facefront.media.image_writer import encode_image, write_bytes

FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".webp": "WEBP", ".bmp": "BMP"}

_COLOURS = ("#3cff5a", "#ffd21f", "#3cd2ff", "#ff6ee6", "#ff8c3c", "#b99bff", "#ffffff", "#ff5a5a")
_font = cache(ImageFont.load_default)


def draw_boxes(
    rgb: UInt8Array,
    boxes: Float64Array,
    captions: Sequence[str],
    classes: Int64Array,
    landmarks: Float64Array | None = None,
) -> UInt8Array:
    """A copy of the picture with each box outlined in its class's colour, under its caption."""
    image = Image.fromarray(rgb)
    canvas, line = ImageDraw.Draw(image), max(2, round(max(image.size) / 500))
    size = 8 * line
    for index, (x, y, width, height) in enumerate(boxes.tolist()):
        colour, corner = _COLOURS[classes[index] % len(_COLOURS)], (x, max(0, y - size - 2 * line))
        canvas.rectangle((x, y, x + width, y + height), outline=colour, width=line)
        canvas.text(corner, captions[index], colour, _font(size), stroke_width=1, stroke_fill=0)
        for point in () if landmarks is None else landmarks[index].tolist():
            canvas.circle(point, max(1, min(line, width / 30)), colour)
    return np.asarray(image)


def numbered_key(names: Iterable[str]) -> dict[str, str]:
    """A stand-in such as "[1]" for each name that the font, which is ASCII, cannot show."""
    unshown = dict.fromkeys(name for name in names if not (name.isascii() and name.isprintable()))
    return {name: f"[{number}]" for number, name in enumerate(unshown, 1)}


def write_image(path: Path, rgb: UInt8Array) -> None:
    """Write in the one of `FORMATS` that the suffix names."""
    file_format = FORMATS[path.suffix.lower()]
    write_bytes(path, encode_image(Image.fromarray(rgb), file_format, quality=90, compress_level=3))
