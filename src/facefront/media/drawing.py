"""Drawing captioned boxes on an image, and writing the result."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from facefront.base.arrays import Float64Array, Int64Array, UInt8Array
from facefront.media.image_writer import encode_image, write_bytes

FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".webp": "WEBP", ".bmp": "BMP"}

_COLORS = ("#3cff5a", "#ffd21f", "#3cd2ff", "#ff6ee6", "#ff8c3c", "#b99bff", "#ffffff", "#ff5a5a")
_load_font = cache(ImageFont.load_default)


def draw_boxes(
    rgb: UInt8Array,
    boxes: Float64Array,
    captions: Sequence[str],
    classes: Int64Array,
    landmarks: Float64Array | None = None,
) -> UInt8Array:
    """Return a copy of an RGB image with (n, 4) xywh boxes, captions and (n, k, 2) landmarks.

    Each box has the color of its index in `classes`.
    """
    image = Image.fromarray(rgb)
    pen, line_width = ImageDraw.Draw(image), max(2, round(max(image.size) / 500))
    font = _load_font(8 * line_width)
    for index, (x, y, width, height) in enumerate(boxes.tolist()):
        color = _COLORS[classes[index] % len(_COLORS)]
        pen.rectangle((x, y, x + width, y + height), outline=color, width=line_width)
        corner = max(0, x), max(0, y - 10 * line_width)
        pen.text(corner, captions[index], color, font, stroke_width=1, stroke_fill=0)
        for point in () if landmarks is None else landmarks[index].tolist():
            pen.circle(point, max(1, min(line_width, width / 30)), color)
    return np.array(image)


def numbered_key(names: Iterable[str]) -> dict[str, str]:
    """Map each name that the font, which is ASCII, cannot show to a stand-in such as "[1]"."""
    unshown = dict.fromkeys(name for name in names if not (name.isascii() and name.isprintable()))
    return {name: f"[{number}]" for number, name in enumerate(unshown, 1)}


def write_image(path: Path, *frames: UInt8Array, rate: float = 1) -> None:
    """Write RGB arrays in the one of `FORMATS` that the suffix names.

    Several `frames` become an animation of `rate` frames a second, if the format has animations.
    """
    file_format, (first, *rest) = FORMATS[path.suffix.lower()], map(Image.fromarray, frames)
    options: dict[str, object] = {"quality": 90, "compress_level": 3}
    if rest and file_format in ("PNG", "WEBP"):
        options |= {"save_all": True, "append_images": rest, "duration": round(1000 / rate)}
    write_bytes(path, encode_image(first, file_format, **options))
