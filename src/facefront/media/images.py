"""Loading images from files, Pillow images or arrays as upright 8-bit pixels."""

import io
import logging
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, UnidentifiedImageError

from facefront.base.arrays import Array, Float64Array, UInt8Array
from facefront.base.errors import InputError, raise_error
from facefront.base.limits import MAX_PIXELS, check_limit
from facefront.media.isobmff import Margins, clean_aperture_margins, read_item_properties

ImageLike: TypeAlias = ArrayLike | Image.Image | str | os.PathLike[str]
_Mode: TypeAlias = Literal["L", "RGB"]

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif", ".bmp"}
    | {".heic", ".heif", ".hif", ".tif", ".tiff", ".jp2", ".pgm", ".ppm", ".pbm", ".pnm"}
)

_WHITE_LEVELS = (255, 1_023, 4_095, 16_383, 65_535)  # of 8, 10, 12, 14 and 16 bits
_MAX_OVERSHOOT = 0.25  # a fraction of white, by which resampling may push floats out of range
_ZERO_PADDING = bytes(8)  # ends a download that broke off
_STRIP_SIZE = 2**22  # values converted at a time, to avoid full-size temporary copies
_PREMULTIPLIED = (1,)  # the ExtraSamples tag of a TIFF whose colors are multiplied by alpha


class Plane(NamedTuple):
    """One channel of an image or frame, as stored. A video's chroma planes may be subsampled."""

    pixels: Array  # a writable, upright (height, width) view
    black: int | None  # this channel's value in a black pixel; None for alpha


Edit: TypeAlias = Callable[[list[Plane]], None]  # changes one image's or frame's planes in place


class Orientation(NamedTuple):
    """The transform that makes stored pixels upright: swap the axes, then flip either or both."""

    swap: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @staticmethod
    def of_image(image: Any) -> "Orientation":
        """Return the orientation in a Pillow image's EXIF tag, or the identity if it has none.

        One in XMP is ignored, as viewers ignore it. A TIFF has none once it is loaded.
        """
        try:
            if (tags := getattr(image, "tag_v2", None)) is None:
                (tags := Image.Exif()).load(image.info["exif"])
            return _EXIF_ORIENTATIONS[int(tags[ExifTags.Base.Orientation])]
        except Exception:  # there is no such tag, or the parser fails on it in one of many ways
            return Orientation()

    @staticmethod
    def of_display_matrix(matrix: Sequence[int]) -> "Orientation":
        """Return the orientation nearest to a video's 3x3 display matrix, given as nine numbers."""
        a, b, _, c, d = matrix[:5]  # takes (x, y) to (ax + cy, bx + dy)
        if abs(b) + abs(c) > abs(a) + abs(d):
            return Orientation(True, c < 0, b < 0)
        return Orientation(False, a < 0, d < 0)

    @property
    def exif(self) -> int:
        """The value of the EXIF orientation tag, from 1 to 8."""
        return next(tag for tag, orientation in _EXIF_ORIENTATIONS.items() if orientation == self)

    @property
    def display_matrix(self) -> list[int]:
        """A video's 3x3 display matrix for this orientation, as nine fixed-point numbers."""
        x, y = (-(2**16) if flip else 2**16 for flip in (self.flip_x, self.flip_y))
        return [0, y, 0, x, 0, 0, 0, 0, 2**30] if self.swap else [x, 0, 0, 0, y, 0, 0, 0, 2**30]

    def upright(self, stored: Array) -> Array:
        """Return a view of stored (height, width, ...) pixels as they are displayed."""
        return self._flip(stored.swapaxes(0, 1) if self.swap else stored)

    def stored(self, upright: Array) -> Array:
        """Return a view of displayed (height, width, ...) pixels as they are stored."""
        return self._flip(upright).swapaxes(0, 1) if self.swap else self._flip(upright)

    def upright_points(self, points: Float64Array, size: tuple[int, int]) -> Float64Array:
        """Map (..., 2) stored x, y points into the upright image, of this (width, height)."""
        points = points[..., ::-1] if self.swap else points
        return np.where((self.flip_x, self.flip_y), size - points, points)

    def _flip(self, pixels: Array) -> Array:
        """Return a view of (height, width, ...) pixels with this orientation's flips applied."""
        return pixels[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]


_TRANSPOSES = {  # in the order of their EXIF values, 2 to 8
    Orientation(flip_x=True): Image.Transpose.FLIP_LEFT_RIGHT,
    Orientation(flip_x=True, flip_y=True): Image.Transpose.ROTATE_180,
    Orientation(flip_y=True): Image.Transpose.FLIP_TOP_BOTTOM,
    Orientation(swap=True): Image.Transpose.TRANSPOSE,
    Orientation(swap=True, flip_x=True): Image.Transpose.ROTATE_270,
    Orientation(swap=True, flip_x=True, flip_y=True): Image.Transpose.TRANSVERSE,
    Orientation(swap=True, flip_y=True): Image.Transpose.ROTATE_90,
}
_EXIF_ORIENTATIONS = dict(enumerate([Orientation(), *_TRANSPOSES], 1))


def read_gray(path: Path) -> UInt8Array:
    """Load an image file upright, as (height, width). Raises InputError or OSError naming it."""
    return _load_array(path, "L")


def read_rgb(path: Path) -> UInt8Array:
    """Load an image file upright, as (height, width, 3). Raises InputError or OSError naming it."""
    return _load_array(path, "RGB")


def to_gray(image: ImageLike) -> UInt8Array:
    """Convert a path, a Pillow image, or a gray, RGB or RGBA array to (height, width) uint8."""
    array = _load_array(image, "L")
    if array.ndim == 2 or array.size == 0:
        return to_uint8(array.reshape(array.shape[:2]))
    return np.array(Image.fromarray(to_uint8(array)).convert("L"))


def to_rgb(image: ImageLike) -> UInt8Array:
    """Convert a path, a Pillow image, or a gray, RGB or RGBA array to (height, width, 3) uint8.

    A uint8 color array is not copied, so the result may be strided or read-only.
    """
    array = _load_array(image, "RGB")
    pixels = array if array.dtype == np.uint8 else to_uint8(array)
    return pixels if pixels.ndim == 3 else np.stack([pixels] * 3, axis=2)


def to_uint8(array: Array) -> UInt8Array:
    """Rescale pixels of any numeric dtype and shape to a contiguous, writable uint8 array.

    White is 1 for booleans and for floats below 2. Otherwise it is the highest value of 8, 10, 12,
    14 or 16 bits, whichever first holds the array. Floats that overshoot a little are clipped.
    Values that fit none of these ranges are stretched from their minimum to their maximum.
    """
    if array.dtype.kind not in "biuf":
        raise InputError(f"pixels must be numbers, not {array.dtype}")
    if array.dtype == np.uint8 or array.size == 0:
        return np.require(array, np.uint8, ["C", "W"])
    black, white = _infer_value_range(array)
    pixels = np.empty(array.shape, np.uint8)
    for rows in _row_strips(len(array), array[0].size):
        scaled = np.subtract(array[rows], black, dtype=np.float32)
        scaled *= 255 / ((white - black) or 1)
        pixels[rows] = np.rint(scaled, out=scaled).clip(0, 255, out=scaled)
    return pixels


def list_images(folder: Path) -> list[Path]:
    """List the image files at any depth under `folder`, sorted, skipping hidden ones."""
    return [path for path in list_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def list_files(folder: Path) -> list[Path]:
    """List the files at any depth under `folder`, sorted, skipping hidden files and folders.

    Links to folders are followed, except back to a folder above them. Each folder is listed once,
    under its own name if that lies within `folder`.
    """
    files, visited, roots = list[Path](), set[Path](), deque([folder])
    while roots:
        for parent, folders, names in os.walk(roots.popleft(), onerror=raise_error):
            if (real := Path(parent).resolve()) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(n for n in folders if not n.startswith(".") and n != "__MACOSX")
            links = filter(Path.is_symlink, (Path(parent, name) for name in folders))
            above = {*real.parents, *folder.resolve().parents}
            roots.extend(link for link in links if link.resolve() not in above)
            files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files, key=lambda path: path.parts)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image file without decoding it. Errors in the block become InputErrors naming it."""
    register_heif()
    with path.open("rb") as file:
        try:
            with Image.open(file) as image:
                check_pixels(image.width * image.height, "it")
                if image.format == "AVIF":  # whose decoder leaves cropping to its caller
                    image.info["clap"] = read_item_properties(path.read_bytes()).get(b"clap", b"")
                yield image
        except UnidentifiedImageError as error:
            raise InputError(f"cannot read {path}: it is not an image, or is damaged") from error
        except Image.DecompressionBombError as error:
            message = f"cannot read {path}: it is past the limit of {MAX_PIXELS:,} pixels"
            raise InputError(f"{message}: scale it down") from error
        except Exception as error:  # decoders answer damaged files with errors of many types
            raise InputError(f"cannot read {path}: {error}") from error


@cache
def register_heif() -> None:
    """Teach Pillow to open and save HEIC files. Work on tables never loads that library."""
    import pillow_heif

    pillow_heif.register_heif_opener()


def read_upright_size(path: Path) -> tuple[tuple[int, int], Orientation]:
    """Read an image's upright (width, height) and its orientation from the file's header alone."""
    with warnings.catch_warnings(action="ignore"), open_image(path) as image:
        if image.format == "PNG":  # Pillow finds EXIF that follows the pixels only as it decodes
            with path.open("rb") as file:
                image.info["exif"] = read_png_chunks(file, [b"eXIf"]).get(b"eXIf", b"")
        orientation, (left, top, right, bottom) = Orientation.of_image(image), crop_margins(image)
        width, height = image.width - left - right, image.height - top - bottom
        is_sideways = orientation.swap and image.format != "TIFF"  # whose size is upright already
        return (height, width) if is_sideways else (width, height), orientation


def read_png_chunks(file: BinaryIO, names: Sequence[bytes]) -> dict[bytes, bytes]:
    """Read the chunks with these names from anywhere in a PNG file, and skip the others."""
    chunks, offset = {}, file.seek(8)
    while len(header := file.read(8)) == 8 and header[4:] != b"IEND":
        length = int.from_bytes(header[:4])
        if header[4:] in names:
            chunks[header[4:]] = file.read(length)
        offset = file.seek(offset + 12 + length)
    return chunks


def crop_margins(image: Image.Image) -> Margins:
    """Return what viewers crop from an image of `open_image`, and its decoder does not."""
    return clean_aperture_margins(image.info.get("clap", b""), *image.size)


def decode_image(image: Image.Image) -> Image.Image:
    """Load an opened image's pixels and return it, cropped if its file says so.

    For a JPEG that lacks only its end marker, a repaired image is returned instead. One that lacks
    pixels raises InputError.
    """
    if image.format == "TIFF":  # Pillow turns it as it loads, by its XMP too
        image.getexif()[ExifTags.Base.Orientation] = Orientation.of_image(image).exif
    if any(margins := crop_margins(image)):
        left, top, right, bottom = margins
        return image.crop((left, top, image.width - right, image.height - bottom))
    file = getattr(image, "fp", None)
    if image.format not in ("JPEG", "MPO") or file is None or image.tell():
        image.load()
        return image
    file.seek(-len(_ZERO_PADDING), os.SEEK_END)
    if file.read() != _ZERO_PADDING:  # which Pillow would decode as pixels
        with suppress(OSError):
            image.load()
            return image
    file.seek(0)
    return _decode_unterminated_jpeg(file.read(), image.mode)


def decode_rgb16(image: Any) -> Array | None:
    """Decode a 16-bit color PNG or TIFF page, of which Pillow would keep only the high 8 bits.

    Returns (height, width, 3 or 4) uint16 pixels, oriented as Pillow loads them. Returns None for
    any other image, for an animation, and for an image that is already loaded.
    """
    if image.format not in ("PNG", "TIFF") or not image.tile or not is_16_bit_color(image):
        return None
    if image.format == "PNG" and image.is_animated:
        return None
    tags = getattr(image, "tag_v2", {})
    is_planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2
    if image.mode == "CMYK" or tags.get(ExifTags.Base.ExtraSamples) == _PREMULTIPLIED:
        if is_planar and image.info["compression"] == "raw":  # which Pillow misreads
            raise InputError("its 16-bit planes cannot be decoded: save it interleaved")
        return None
    import imagecodecs  # slow to import

    logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # it warns of every interlaced PNG
    image.fp.seek(0)
    if image.format == "PNG":
        pixels = imagecodecs.png_decode(image.fp.read())
        return np.ascontiguousarray(pixels[:, :, [0, 0, 0, 1]] if pixels.shape[2] == 2 else pixels)
    pixels = imagecodecs.tiff_decode(image.fp.read(), image.tell())
    pixels = Orientation.of_image(image).upright(np.dstack(pixels) if is_planar else pixels)
    return np.ascontiguousarray(pixels[:, :, : len(image.getbands())])


def is_16_bit_color(image: Any) -> bool:
    """Tell whether a PNG, TIFF or PPM image, not yet loaded, has more bits than its Pillow mode."""
    if len(image.getbands()) == 1 or not image.tile:
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    args = image.tile[0].args
    if image.format == "PPM":
        return isinstance(args, tuple) and args[-1] > 255  # the value of white
    return image.format == "PNG" and ";16" in args


def check_pixels(count: int, source: object) -> None:
    """Raise InputError, naming `source`, if `count` is past the limit on pixels in one image."""
    check_limit(count, MAX_PIXELS, "pixels", source, "scale it down")


def _load_array(image: ImageLike, mode: _Mode) -> Array:
    """Return an image as a (height, width) or (height, width, 3) array, without alpha.

    Files and Pillow images become upright uint8 in `mode`. Arrays keep their dtype and colors.
    """
    if isinstance(image, str | os.PathLike):
        with open_image(Path(image)) as opened:
            opened.draft(mode, None)  # a JPEG that is wanted in gray skips its chroma planes
            return _to_upright_array(opened, mode)
    if isinstance(image, Image.Image):
        check_pixels(image.width * image.height, "the image")
        return _to_upright_array(image, mode)
    array = np.asarray(image)
    if not (array.ndim == 2 or (array.ndim == 3 and 1 <= array.shape[2] <= 4)):
        raise InputError(
            "an image has the shape (height, width), (height, width, 3) or (height, width, 4), "
            f"not {array.shape}"
        )
    check_pixels(array.shape[0] * array.shape[1], "the image")
    if array.ndim == 2 or array.shape[2] == 3:
        return array
    return array[:, :, 0] if array.shape[2] < 3 else array[:, :, :3]


def _to_upright_array(image: Image.Image, mode: _Mode) -> UInt8Array:
    """Decode a Pillow image of any mode and bit depth to upright uint8 pixels in `mode`."""
    rgb16 = decode_rgb16(image)
    image = decode_image(image)
    orientation = Orientation.of_image(image)  # after loading, which makes a TIFF upright
    if rgb16 is not None and rgb16[:, :, :3].max() <= _WHITE_LEVELS[-2]:  # too dark in 8 bits
        image = Image.fromarray(to_uint8(rgb16[:, :, :3]))
    elif rgb16 is not None:  # Pillow misreads some layouts
        image = Image.fromarray((rgb16[:, :, :3] >> 8).astype(np.uint8))
    elif image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        image = Image.fromarray(to_uint8(np.asarray(image)))
    if any(orientation):
        image = image.transpose(_TRANSPOSES[orientation])
    intermediate_mode = {"LAB": "RGB", "HSV": "RGB", "La": "LA", "RGBa": "RGBA"}.get(image.mode)
    pixels = np.empty((image.height, image.width, *([3] if mode == "RGB" else [])), np.uint8)
    for rows in _row_strips(image.height, image.width):
        strip = image.crop((0, rows.start, image.width, rows.stop))
        strip.info.pop("transparency", None)  # alpha is ignored, and `convert` would warn of it
        strip = strip.convert(intermediate_mode) if intermediate_mode else strip
        pixels[rows] = np.asarray(strip if strip.mode == mode else strip.convert(mode))
    return pixels


def _row_strips(height: int, row_size: int) -> list[slice]:
    """Split `height` rows of `row_size` values into slices of about `_STRIP_SIZE` values."""
    step = max(1, _STRIP_SIZE // max(1, row_size))
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


def _infer_value_range(array: Array) -> tuple[float, float]:
    """Return the values that stand for black and white in `array`, by the rules of `to_uint8`."""
    low, high = float(array.min()), float(array.max())
    if not np.isfinite(high - low):
        raise InputError("the image has pixels that are NaN or infinite: replace them")
    overshoot = _MAX_OVERSHOOT if array.dtype.kind == "f" else 0
    if low < -overshoot * high or high > _WHITE_LEVELS[-1] * (1 + overshoot):
        return low, high
    if array.dtype.kind in "bf" and high < 2:
        return 0, 1
    return 0, next(white for white in _WHITE_LEVELS if high <= white * (1 + overshoot))


def _decode_unterminated_jpeg(jpeg: bytes, mode: str) -> Image.Image:
    """Decode a JPEG that has no end marker, or raise InputError if some pixels are missing.

    It is decoded with two different endings. No pixel is missing if none depends on the ending.
    """
    jpeg = jpeg[: len(jpeg.rstrip(b"\0")) + 1]  # one zero may be data
    if jpeg.endswith(b"\xff"):  # the next byte would make a marker of it
        jpeg += b"\0"
    endings = (b"", bytes(range(0xAA, 0, -1)) * 8)
    first, second = (Image.open(io.BytesIO(jpeg + ending + b"\xff\xd9")) for ending in endings)
    first.draft(mode, None)
    second.draft(mode, None)
    # Cut just before a restart marker, it ignores either ending and stays mid-gray from there.
    corner = first.getpixel((first.width - 1, first.height - 1))
    is_cut_at_restart = b"\xff\xdd\0\4" in jpeg and np.all(np.array(corner) == 128)
    if is_cut_at_restart or first.tobytes() != second.tobytes():
        raise InputError("the JPEG is truncated: some of its pixels are missing")
    return first
