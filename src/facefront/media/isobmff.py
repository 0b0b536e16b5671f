"""Reading the nested boxes of MP4, QuickTime and AVIF files, for what their decoders leave out."""

import math
import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple, TypeAlias

FileData: TypeAlias = bytes | bytearray | mmap

# The bytes of fields that come before a box's children. The last is of any video sample entry.
_FIELD_SIZES = {b"meta": 4, b"stsd": 8, b"*": 78}


class Box(NamedTuple):
    """A box's four-letter type, and the offsets of its payload in the file."""

    type: bytes
    start: int
    end: int


class Margins(NamedTuple):
    """The pixels that a crop hides on each side of a stored image."""

    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0


def find_boxes(data: FileData, path: str, parent: Box | None = None) -> Iterator[Box]:
    """Yield the MP4 boxes (atoms) at a path such as "moov/trak", in the file or in `parent`.

    A "*" matches a box of any type, and is taken for a video sample entry if the path goes on.
    """
    name, _, rest = path.partition("/")
    offset, end = (0, len(data)) if parent is None else (parent.start, parent.end)
    offset += 0 if parent is None else _FIELD_SIZES.get(parent.type, 0)
    while offset + 8 <= end:
        size, box_type, start = *struct.unpack_from(">I4s", data, offset), offset + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        size = size or end - offset  # 0 means that it runs to the end
        if size < 8:
            return
        if name == "*" or box_type == name.encode():
            box = Box(box_type, start, min(offset + size, end))
            if rest:
                yield from find_boxes(data, rest, box._replace(type=name.encode()))
            else:
                yield box
        offset += size


def clean_aperture_margins(payload: bytes, width: int, height: int) -> Margins:
    """Return the pixels that an MP4 "clap" atom crops from each side. An invalid one crops none."""
    numbers = struct.unpack(">4IiIiI", payload[:32].ljust(32, b"\0"))
    if not all(numbers[1::2]):
        return Margins()
    kept_width, kept_height, x, y = (numbers[index] / numbers[index + 1] for index in (0, 2, 4, 6))
    left = math.floor((width - kept_width) / 2 + x)  # x and y are offsets from the center
    top = math.floor((height - kept_height) / 2 + y)
    right, bottom = width - left - round(kept_width), height - top - round(kept_height)
    margins = Margins(*(max(0, margin) for margin in (left, top, right, bottom)))
    return margins if leaves_pixels(margins, width, height) else Margins()


def leaves_pixels(margins: Margins, width: int, height: int) -> bool:
    """Tell whether anything is left of an image of this size after the crop."""
    return margins.left + margins.right < width and margins.top + margins.bottom < height


def read_item_properties(data: bytes) -> dict[bytes, bytes]:
    """Return the payloads of the properties of an AVIF file's primary image, by box type.

    Color tags have the key b"nclx". A tiled image gets the b"av1C" of its tiles.
    """
    boxes = list(find_boxes(data, "meta/iprp/ipco/*"))
    chosen = [box for box in boxes if box.type == b"av1C"][:1]
    chosen += [boxes[index - 1] for index in _primary_property_indices(data) if index]
    properties = {}
    for box in chosen:
        payload = data[box.start : box.end]
        if box.type == b"colr":
            properties[payload[:4]] = payload[4:]
        else:
            properties[box.type] = payload
    return properties


def _primary_property_indices(data: bytes) -> Iterator[int]:
    """Yield the indices, from 1, of the properties that belong to the primary image."""
    primary = [
        int.from_bytes(data[box.start + 4 : box.end]) for box in find_boxes(data, "meta/pitm")
    ]
    for box in find_boxes(data, "meta/iprp/ipma"):
        id_size, index_size = 4 if data[box.start] else 2, 1 + (data[box.start + 3] & 1)
        offset = box.start + 8
        while offset + id_size < box.end:
            item, count = int.from_bytes(data[offset : offset + id_size]), data[offset + id_size]
            first, offset = offset + id_size + 1, offset + id_size + 1 + count * index_size
            for start in range(first, offset, index_size) if item in primary else ():
                # The highest bit says whether the property is essential.
                yield int.from_bytes(data[start : start + index_size]) % 2 ** (8 * index_size - 1)
