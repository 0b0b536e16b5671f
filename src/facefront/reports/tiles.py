"""Small images for a page: windows, crops, and a network's weights."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from facefront.base.arrays import BoolArray, Float32Array, UInt8Array
from facefront.reports.page import data_uri

_BLUE, _WHITE, _RED = (24, 84, 160), (255, 255, 255), (184, 28, 44)
_UNCONNECTED = (200, 205, 211)


class Tile(NamedTuple):
    """An image's data URI, with its caption and its tooltip."""

    image: str
    caption: str = ""
    detail: str = ""


def image_data_uri(image: UInt8Array | Image.Image, image_format: str = "png") -> str:
    """Encode a gray or RGB image as a data URI: "png" for exact pixels, or "jpeg" for a photo."""
    file = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(file, image_format, quality=80)
    return data_uri(f"image/{image_format}", file.getvalue())


def weight_colors(weights: Float32Array, connected: BoolArray) -> UInt8Array:
    """Map a 2D array of weights to RGB from blue through white to red; gray if not `connected`."""
    strong = np.quantile(np.abs(weights[connected]), 0.95)  # one outlier would bleach the rest
    channels = [
        np.interp(weights / (strong or 1), (-1, 0, 1), levels)
        for levels in zip(_BLUE, _WHITE, _RED, strict=True)
    ]
    return np.where(connected[..., None], np.dstack(channels), _UNCONNECTED).astype(np.uint8)
