"""Decoding and encoding HEIC and AVIF with the bit depth and color tags that Pillow would lose."""

import io
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from facefront.base.arrays import Array
from facefront.media.images import crop_margins
from facefront.media.isobmff import find_boxes, read_item_properties

_IDENTITY_MATRIX = 0  # the channels are G, B and R, as in lossless files
_SRGB_TAGS = (1, 13, 6)  # primaries, transfer and matrix
_NCLX_KEYS = ("color_primaries", "transfer_characteristics", "matrix_coefficients")
_HEIC_DISPLAY_KEYS = (
    "bit_depth",
    "content_light_level",
    "mastering_display_colour_volume",
    "ambient_viewing_environment",
    "nominal_diffuse_white_luminance",
    "pixel_aspect_ratio",
)
_AVIF_DISPLAY_BOXES = {b"clli": 4, b"mdcv": 24, b"amve": 8, b"pasp": 8}  # and their sizes in bytes
_AVIF_MATRICES = (0, 1, 5, 6, 9)  # those that libavif encodes at every depth and subsampling


class AvifCoding(NamedTuple):
    """How an AVIF file stores its colors. The three tags are the code points of ITU-T H.273."""

    bits: int
    is_subsampled: bool
    primaries: int
    transfer: int
    matrix: int
    display_boxes: dict[bytes, bytes]  # the payloads of HDR and aspect properties, by type

    @staticmethod
    def of_file(content: bytes) -> "AvifCoding":
        """Read the coding of an AVIF file's primary image."""
        properties = read_item_properties(content)
        flags = properties.get(b"av1C", b"\0\0\x0c")[2]
        bits = 12 if flags & 0x20 else 10 if flags & 0x40 else 8
        nclx = properties.get(b"nclx")
        primaries, transfer, matrix = struct.unpack_from(">3H", nclx) if nclx else _SRGB_TAGS
        matrix = matrix if matrix in _AVIF_MATRICES else _SRGB_TAGS[2]
        boxes = {k: properties[k][:n] for k, n in _AVIF_DISPLAY_BOXES.items() if k in properties}
        return AvifCoding(bits, bool(flags & 0x04), primaries, transfer, matrix, boxes)

    @property
    def is_lossless(self) -> bool:
        """Whether the file stores RGB, which encoders do in lossless mode."""
        return self.matrix == _IDENTITY_MATRIX

    @property
    def pillow_options(self) -> dict[str, Any]:
        """The options of `Image.save` that keep the subsampling, and the tags in the bitstream."""
        tags = {"color-primaries": self.primaries, "transfer-characteristics": self.transfer}
        options: dict[str, Any] = {"advanced": {name: str(tag) for name, tag in tags.items()}}
        return options if self.is_subsampled else options | {"subsampling": "4:4:4"}


def decode_avif16(content: bytes, image: Any, bits: int) -> Array:
    """Decode a still 10 or 12-bit AVIF file, open as `image`, to cropped RGB or RGBA uint16."""
    import imagecodecs  # slow to import

    left, top, right, bottom = crop_margins(image)
    pixels = np.atleast_3d(imagecodecs.avif_decode(content, numthreads=1))
    pixels = pixels[top : image.height - bottom, left : image.width - right]
    if pixels.shape[2] < 3:
        pixels = pixels[:, :, [0, 0, *range(pixels.shape[2])]]
    return np.asarray(pixels << (16 - bits) | pixels >> (2 * bits - 16))


def encode_avif(pixels: Array, coding: AvifCoding, quality: int, profile: bytes | None) -> bytes:
    """Encode upright uint8 or uint16 pixels as a still AVIF file, with an optional ICC profile."""
    import imagecodecs  # slow to import

    content = imagecodecs.avif_encode(
        np.ascontiguousarray(pixels >> (8 * pixels.itemsize - coding.bits)),
        100 if coding.is_lossless else quality,
        speed=6,
        bitspersample=coding.bits,
        pixelformat="420" if coding.is_subsampled else "444",
        primaries=coding.primaries,
        transfer=coding.transfer,
        matrix=coding.matrix,
        numthreads=1,  # the file's bytes depend on it
    )
    boxes = coding.display_boxes | ({b"colr": b"prof" + profile} if profile else {})
    return _add_properties(bytes(content), boxes)


def tag_avif(content: bytes, coding: AvifCoding) -> bytes:
    """Give an AVIF file that Pillow wrote, and tagged as sRGB, the color tags of `coding`."""
    end = next(find_boxes(content, "mdat")).start
    data, tags = bytearray(content), struct.pack(">2H", coding.primaries, coding.transfer)
    start = 0
    while (start := content.find(b"colrnclx", start, end) + 8) >= 8:  # an animation has two
        data[start : start + 4] = tags
    is_animated = any(find_boxes(content, "moov"))
    return bytes(data) if is_animated else _add_properties(bytes(data), coding.display_boxes)


def decode_heic16(content: bytes, index: int) -> Array:
    """Decode one 10 or 12-bit color image of a HEIC file to upright RGB or RGBA uint16."""
    import pillow_heif

    image = pillow_heif.open_heif(io.BytesIO(content), convert_hdr_to_8bit=False)[index]
    pixels, bits = np.array(image), image.info["bit_depth"]
    return np.asarray(pixels | pixels >> bits)  # it only shifts, so white would not be 65,535


def heic_options(info: dict[Any, Any]) -> dict[str, Any]:
    """Return the save options that keep the depth, subsampling and color tags of a HEIC image."""
    options = {key: info[key] for key in _HEIC_DISPLAY_KEYS if key in info}
    if info.get("chroma") in (422, 444):
        options["chroma"] = info["chroma"]
    if nclx := info.get("nclx_profile"):
        options |= {key: nclx[key] for key in _NCLX_KEYS} | {"full_range_flag": 1}
        if nclx["matrix_coefficients"] == _IDENTITY_MATRIX:
            options |= {"quality": -1, "chroma": 444}  # lossless
    return options


def encode_heic(images: Sequence[Array], options: Sequence[dict[str, Any]], primary: int) -> bytes:
    """Encode uint8 or uint16 images, each with its save options, as one HEIC file."""
    import pillow_heif

    heif = pillow_heif.HeifFile()
    for pixels, info in zip(map(np.atleast_3d, images), options, strict=True):
        mode = ("L", "LA", "RGB", "RGBA")[pixels.shape[2] - 1]
        mode = f"{mode};16" if pixels.dtype == np.uint16 else mode
        heif.add_frombytes(mode, pixels.shape[1::-1], pixels.tobytes()).info.update(info)
    coding = {
        key: options[primary][key] for key in ("quality", "chroma") if key in options[primary]
    }
    heif.save(file := io.BytesIO(), primary_index=primary, enc_params={"preset": "fast"}, **coding)
    return file.getvalue()


def _add_properties(content: bytes, payloads: dict[bytes, bytes]) -> bytes:
    """Add property boxes to the primary image of a still AVIF file, as libavif lays it out."""
    if not payloads:
        return content
    paths = ("meta", "meta/iloc", "meta/iprp", "meta/iprp/ipco", "meta/iprp/ipma")
    meta, iloc, iprp, ipco, ipma = (next(find_boxes(content, path)) for path in paths)
    boxes = b"".join((8 + len(v)).to_bytes(4) + name + v for name, v in payloads.items())
    first_index = 1 + len(list(find_boxes(content, "*", ipco)))
    indices = bytes(range(first_index, first_index + len(payloads)))
    data, growth = bytearray(content), len(boxes) + len(indices)

    def increase(offset: int, amount: int) -> None:
        """Add to the 32-bit number at `offset`."""
        struct.pack_into(">I", data, offset, int.from_bytes(data[offset : offset + 4]) + amount)

    for box, amount in ((meta, growth), (iprp, growth), (ipco, len(boxes)), (ipma, len(indices))):
        increase(box.start - 8, amount)
    for item in range(iloc.start + 8, iloc.end, 14):  # each has one extent, at an absolute offset
        increase(item + 6, growth)
    count_offset = ipma.start + 10  # of the first item, which is the primary one
    end_of_indices = count_offset + 1 + data[count_offset]
    data[count_offset] += len(indices)
    data[end_of_indices:end_of_indices] = indices
    data[ipco.end : ipco.end] = boxes
    return bytes(data)
