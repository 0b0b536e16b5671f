"""Pictures, from files, Pillow images or arrays, as upright 8-bit pixels."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import pillow_heif
from numpy.typing import ArrayLike
from PIL import Image, UnidentifiedImageError

from facefront.base.arrays import Array, UInt8Array
from facefront.base.errors import InputError
from facefront.base.limits import MAX_PIXELS, check_limit
from facefront.media.deep_color import is_deep_colour, read_deep_colour
from facefront.media.orientation import Orientation

ImageLike: TypeAlias = ArrayLike | Image.Image | str | os.PathLike[str]
_Mode: TypeAlias = Literal["L", "RGB"]

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif", ".bmp"}
    | {".heic", ".heif", ".hif", ".tif", ".tiff", ".jp2", ".pgm", ".ppm", ".pbm", ".pnm"}
)

_SHRINK = "scale it down"
_WHITES = (255, 1_023, 4_095, 16_383, 65_535)  # of 8 to 16 bits
_OVERSHOOT = 0.25  # of white: how far resampling or sharpening may carry floats out of their range
_PADDING = bytes(8)  # at the end of a download that broke off
_STRIP = 2**22  # values converted at a time, so that a large picture is never held twice more

pillow_heif.register_heif_opener()


def read_gray(path: Path) -> UInt8Array:
    """The upright picture as (height, width). Raises InputError or OSError naming the file."""
    return _read(path, "L")


def read_rgb(path: Path) -> UInt8Array:
    """The upright picture as (height, width, 3). Raises InputError or OSError naming the file."""
    return _read(path, "RGB")


def to_gray(picture: ImageLike) -> UInt8Array:
    """A path, a Pillow image, or a grey, RGB or RGBA array, as contiguous (height, width) bytes."""
    array = _as_array(picture, "L")
    if array.ndim == 2:
        return to_uint8(array)
    if array.size == 0:
        return to_uint8(array[:, :, 0])
    return np.array(Image.fromarray(to_uint8(array)).convert("L"))


def to_rgb(picture: ImageLike) -> UInt8Array:
    """A path, a Pillow image, or a grey, RGB or RGBA array, as (height, width, 3) bytes.

    An 8-bit colour array is not copied, so the result may be strided or read-only.
    """
    array = _as_array(picture, "RGB")
    pixels = array if array.dtype == np.uint8 else to_uint8(array)
    return pixels if pixels.ndim == 3 else np.stack([pixels] * 3, axis=2)


def to_uint8(array: Array) -> UInt8Array:
    """Brightness of any numeric type and shape on the scale 0 to 255, contiguous and writable.

    White is 1 for booleans and for floats below 2. Otherwise it is the highest value of 8, 10, 12,
    14 or 16 bits, whichever first holds the array. Floats that overshoot a little are clipped.
    Values that fit none of these ranges are stretched from their lowest to their highest.
    """
    if array.dtype.kind not in "biuf":
        raise InputError(f"pixels must be numbers, not {array.dtype}")
    if array.dtype == np.uint8 or array.size == 0:
        return np.require(array, np.uint8, ["C", "W"])
    black, white = _black_and_white(array)
    pixels = np.empty(array.shape, np.uint8)
    for rows in _strips(len(array), array[0].size):
        scaled = np.subtract(array[rows], black, dtype=np.float32)
        scaled *= 255 / ((white - black) or 1)
        pixels[rows] = np.rint(scaled, out=scaled).clip(0, 255, out=scaled)
    return pixels


def list_images(folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """The pictures at any depth under `folder`, sorted. Hidden files and folders are skipped."""
    return [path for path in list_files(folder) if path.suffix.lower() in suffixes]


def list_files(folder: Path) -> list[Path]:
    """The files at any depth under `folder`, sorted. Hidden files and folders are skipped."""
    files = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        files += [Path(parent, name) for name in names if not _is_hidden(name)]
    return sorted(files, key=lambda path: path.parts)


@contextmanager
def open_picture(path: Path) -> Iterator[Image.Image]:
    """Give the file's image, not yet decoded. Errors in the block become InputErrors naming it."""
    with path.open("rb") as file:
        try:
            with Image.open(file) as image:
                check_pixels(image.width * image.height, "it")
                yield image
        except UnidentifiedImageError as error:
            raise InputError(f"cannot read {path}: it is not a picture, or is damaged") from error
        except Image.DecompressionBombError as error:
            message = f"cannot read {path}: it is past the limit of {MAX_PIXELS:,} pixels"
            raise InputError(f"{message}: {_SHRINK}") from error
        except Exception as error:  # decoders answer damaged files with errors of many types
            raise InputError(f"cannot read {path}: {error}") from error


def decoded(image: Image.Image) -> Image.Image:
    """The image with its pixels loaded; or a new one, for a JPEG that lacks only its end marker."""
    file = getattr(image, "fp", None)
    if image.format not in ("JPEG", "MPO") or file is None or image.tell():
        image.load()
        return image
    file.seek(-len(_PADDING), os.SEEK_END)
    if file.read() != _PADDING:  # which Pillow would decode as pixels
        with suppress(OSError):
            image.load()
            return image
    file.seek(0)
    if (whole := _with_end_marker(file.read(), image.mode)) is None:
        raise InputError("the JPEG is truncated: some of its pixels are missing")
    return whole


def check_pixels(count: int, source: object) -> None:
    """Refuse `source` if it has too many pixels."""
    check_limit(count, MAX_PIXELS, "pixels", source, _SHRINK)


def _read(path: Path, mode: _Mode) -> UInt8Array:
    with open_picture(path) as image:
        image.draft(mode, None)  # a JPEG wanted in grey skips its colour planes
        return _upright_pixels(image, mode)


def _as_array(picture: ImageLike, mode: _Mode) -> Array:
    """(height, width) or (height, width, 3), without alpha. `mode` applies to files and images."""
    if isinstance(picture, str | os.PathLike):
        return _read(Path(picture), mode)
    if isinstance(picture, Image.Image):
        check_pixels(picture.width * picture.height, "the picture")
        return _upright_pixels(picture, mode)
    array = np.asarray(picture)
    if not (array.ndim == 2 or (array.ndim == 3 and 1 <= array.shape[2] <= 4)):
        raise InputError(
            "a picture has the shape (height, width), (height, width, 3) or (height, width, 4), "
            f"not {array.shape}"
        )
    check_pixels(array.shape[0] * array.shape[1], "the picture")
    if array.ndim == 2 or array.shape[2] == 3:
        return array
    return array[:, :, 0] if array.shape[2] < 3 else array[:, :, :3]


def _upright_pixels(image: Image.Image, mode: _Mode) -> UInt8Array:
    deep = read_deep_colour(image) if is_deep_colour(image) else None
    image = decoded(image)
    orientation = Orientation.of_image(image)  # after loading, which turns a TIFF upright
    if deep is not None and deep[:, :, :3].max() <= _WHITES[-2]:  # its high bytes are too dark
        image = Image.fromarray(to_uint8(deep[:, :, :3]))
    elif image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        image = Image.fromarray(to_uint8(np.asarray(image)))
    image = orientation.upright_image(image)
    pixels = np.empty((image.height, image.width, *([3] if mode == "RGB" else [])), np.uint8)
    for rows in _strips(image.height, image.width):
        strip = image.crop((0, rows.start, image.width, rows.stop))
        pixels[rows] = np.asarray(_converted(strip, mode))
    return pixels


def _converted(image: Image.Image, mode: _Mode) -> Image.Image:
    image.info.pop("transparency", None)  # alpha is ignored, and `convert` would warn of it
    if step := {"LAB": "RGB", "HSV": "RGB", "La": "LA", "RGBa": "RGBA"}.get(image.mode):
        image = image.convert(step)
    return image if image.mode == mode else image.convert(mode)


def _strips(height: int, row_size: int) -> list[slice]:
    step = max(1, _STRIP // max(1, row_size))
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


def _black_and_white(array: Array) -> tuple[float, float]:
    lowest, highest = float(array.min()), float(array.max())
    if not np.isfinite(highest - lowest):
        raise InputError("the picture has pixels that are NaN or infinite: replace them")
    slack = _OVERSHOOT if array.dtype.kind == "f" else 0
    if lowest < -slack * highest or highest > _WHITES[-1] * (1 + slack):
        return lowest, highest
    if array.dtype.kind in "bf" and highest < 2:
        return 0, 1
    return 0, next(white for white in _WHITES if highest <= white * (1 + slack))


def _with_end_marker(jpeg: bytes, mode: str) -> Image.Image | None:
    """Decode with two different endings. No pixel is missing if none depends on the ending."""
    jpeg = jpeg[: len(jpeg.rstrip(b"\0")) + 1]  # one zero may be data
    jpeg += b"\0" * jpeg.endswith(b"\xff")  # or the next byte would make a marker of it
    images = []
    for ending in (b"", bytes(range(0xAA, 0, -1)) * 8):
        images.append(Image.open(io.BytesIO(jpeg + ending + b"\xff\xd9")))
        images[-1].draft(mode, None)
    first, second = images
    if first.tobytes() != second.tobytes():
        return None
    # Cut just before a restart marker, it ignores either ending and stays mid-grey from there.
    corner = first.getpixel((first.width - 1, first.height - 1))
    return None if b"\xff\xdd\0\4" in jpeg and np.all(np.array(corner) == 128) else first


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _raise(error: OSError) -> None:
    raise error
