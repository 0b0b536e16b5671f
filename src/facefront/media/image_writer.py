"""Writing a picture file again, changed, in its own format and quality and with all its frames."""

import io
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from facefront.base.arrays import Array, UInt8Array
from facefront.base.atomic import atomic_write
from facefront.base.errors import InputError
from facefront.base.limits import MAX_PIXELS, check_limit
from facefront.media.deep_color import deep_tiff, deepened_png, is_deep_colour, read_deep_colour
from facefront.media.images import decoded, open_picture, to_gray, to_rgb
from facefront.media.orientation import Orientation
from facefront.media.planes import Edit, Plane
from facefront.media.tags import copied_tags

_FORMATS = ("JPEG", "MPO", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP", "JPEG2000", "PPM")
_ANIMATED = ("PNG", "WEBP", "AVIF", "GIF")
_PIXELS_OF_ALL_FRAMES = 4 * MAX_PIXELS
_QUALITY = 92  # for lossy formats whose files do not tell their own
_USUAL_DURATION = 100  # milliseconds, as browsers show a frame that states none
_BLACKS: dict[str, tuple[int | None, ...]] = {
    "LA": (0, None),
    "RGBA": (0, 0, 0, None),
    "CMYK": (255, 255, 255, 255),
    "LAB": (0, 128, 128),
    "YCbCr": (0, 128, 128),
}
_TIFF_COMPRESSIONS = ("raw", "tiff_lzw", "packbits", "jpeg", "group3", "group4", "lzma", "zstd")
_DEFLATE = "tiff_adobe_deflate"
_PREVIEW_OR_MASK = 0b101  # bits of a TIFF page's NewSubfileType
_RESTORE_BACKGROUND = 2  # a GIF frame's disposal


@dataclass
class Page:
    """One of a file's pictures: its only one, a page, or a frame of an animation."""

    number: int
    image: Image.Image  # as stored, but never with a palette
    orientation: Orientation
    options: dict[str, Any]  # for `Image.save`
    duration: float  # in milliseconds, or 0
    deep: Array | None = None  # all 16 bits of each colour, of which `image` has the high 8
    palette: UInt8Array | None = (
        None  # the (n, 4) colours that it had, if it is to be stored by index
    )

    @property
    def rgb(self) -> UInt8Array:
        """(height, width, 3), as displayed."""
        stored = to_rgb(self.image if self.deep is None else self.deep)
        return np.ascontiguousarray(self.orientation.upright(stored))

    @property
    def grey(self) -> UInt8Array:
        """(height, width), as displayed."""
        return to_gray(self.rgb)

    @property
    def shape(self) -> tuple[int, int]:
        """The upright height and width."""
        return self.image.size if self.orientation.swap else self.image.size[::-1]

    @property
    def stretch(self) -> Array:
        """As that of a video's frame. A picture's pixels are square."""
        return np.ones(2)

    def change(self, edit: Edit) -> None:
        """Let `edit` change the channels, in the picture's own colour space and depth."""
        mode = self.image.mode
        if self.deep is not None:
            self._edit(self.deep.transpose(2, 0, 1), edit)
        elif len(self.image.getbands()) == 1:
            self._edit([pixels := np.array(self.image)], edit)
            self.image = Image.fromarray(pixels)
        else:
            self._edit(bands := [np.array(band) for band in self.image.split()], edit)
            self.image = Image.merge(mode, [Image.fromarray(band) for band in bands])

    def _edit(self, channels: Any, edit: Edit) -> None:
        blacks = _BLACKS.get(self.image.mode, (0,) * len(channels))
        pairs = zip(channels, blacks, strict=True)
        edit([Plane(self.orientation.upright(pixels), black) for pixels, black in pairs])


class ImageFile:
    """A file's `pages`, read whole, to be changed and then written.

    Thumbnails, previews, depth and gain maps and appended video are not read, so none is written.
    Raises InputError naming a file that cannot be read.
    """

    def __init__(self, path: Path, keep_metadata: bool = False) -> None:
        self.pages: list[Page] = []
        with open_picture(path) as image:
            if image.format not in _FORMATS:
                raise InputError(f"{image.format} files are not written: convert it to PNG")
            self._format, self._options = image.format, _file_options(image, path)
            size, pixels = image.size, 0
            for index in range(getattr(image, "n_frames", 1)):
                if index and image.format == "MPO" and path.suffix.lower() != ".mpo":
                    break  # only a stereo camera's further pictures are pictures in their own right
                image.seek(index)
                if not _is_preview(image, size):
                    pixels += image.width * image.height
                    check_limit(pixels, _PIXELS_OF_ALL_FRAMES, "pixels", "it", "make it a video")
                    self.pages.append(_read_page(image, len(self.pages), keep_metadata))
            if not self.pages:
                raise InputError("only its preview can be decoded: convert it to JPEG or PNG")

    @property
    def rate(self) -> Fraction | None:
        """An animation's mean number of frames a second; None for separate pictures."""
        if self._format not in _ANIMATED or len(self.pages) == 1:
            return None
        total = sum(page.duration or _USUAL_DURATION for page in self.pages)
        return Fraction(1000 * len(self.pages) / total)

    def write(self, path: Path) -> None:
        """Write the pages as they are now. The file appears whole or not at all."""
        first, images = self.pages[0], [_storable(page, self._format) for page in self.pages]
        options = first.options | self._options
        if len(images) > 1:
            options |= {"save_all": True, "append_images": images[1:]}
            if self.rate is None:
                for image, page in zip(images[1:], self.pages[1:], strict=True):
                    _give_own_options(image, page.options)
            else:
                options |= self._animation_options(images)
        file_format = "JPEG" if self._format == "MPO" and len(images) == 1 else self._format
        if first.deep is not None and file_format == "TIFF":
            content = deep_tiff(first.deep, _tiff_tags(options))
        else:
            content = encode_image(images[0], file_format, **options)
        write_bytes(path, _deepened(content, first) if file_format == "PNG" else content)

    def _animation_options(self, images: list[Image.Image]) -> dict[str, Any]:
        shown = self.pages[1:] if self._options.get("default_image") else self.pages
        options: dict[str, Any] = {"duration": [round(page.duration) for page in shown]}
        if self._format == "GIF" and any(image.has_transparency_data for image in images):
            options["disposal"] = _RESTORE_BACKGROUND  # each frame is whole
        return options


def encode_image(image: Image.Image, file_format: str, **options: Any) -> bytes:
    """The content of a picture file. Given a real file, Pillow would overlook a short write."""
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file, atomically."""
    with atomic_write(path) as draft:
        draft.write_bytes(content)


def _is_preview(image: Any, size: tuple[int, int]) -> bool:
    if image.format == "TIFF":
        return bool(image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK)
    return bool(image.format == "MPO" and image.size != size)


def _read_page(image: Image.Image, number: int, keep_metadata: bool) -> Page:
    deep = read_deep_colour(image) if is_deep_colour(image) else None
    loaded = decoded(image)
    orientation = Orientation.of_image(loaded)
    options = copied_tags(loaded, orientation, keep_metadata) | _quality(loaded)
    is_indexed = loaded.mode == "P" or image.format == "GIF"
    if deep is None and (is_indexed or loaded.mode == "PA" or "transparency" in loaded.info):
        pixels = loaded.convert("RGBA" if loaded.has_transparency_data else "RGB")
    else:
        pixels = loaded.copy()
    pixels.info = {}  # or Pillow would write it again
    page = Page(number, pixels, orientation, options, loaded.info.get("duration") or 0, deep)
    if is_indexed and (image.format == "GIF" or not getattr(image, "is_animated", False)):
        page.palette = _colours(pixels)
    return page


def _quality(image: Any) -> dict[str, Any]:
    """The options that store a page as it was stored, as far as its file tells."""
    if image.format in ("JPEG", "MPO"):
        # With the same tables and block grid, blocks that did not change are rounded as before.
        options = {"qtables": image.quantization, "optimize": True}
        options["subsampling"] = max(0, JpegImagePlugin.get_sampling(image))
        return options | {"progressive": bool(image.info.get("progressive"))}
    if image.format == "TIFF":
        compression = image.info.get("compression")
        options = {"compression": compression if compression in _TIFF_COMPRESSIONS else _DEFLATE}
        return options | ({"quality": _QUALITY} if compression == "jpeg" else {})
    return {"quality": _QUALITY} if image.format in ("WEBP", "AVIF", "HEIF") else {}


def _file_options(image: Image.Image, path: Path) -> dict[str, Any]:
    kept = ("loop", "default_image")
    options: dict[str, Any] = {key: image.info[key] for key in kept if key in image.info}
    if image.format == "WEBP":
        options |= {"lossless": _is_lossless_webp(path.read_bytes()), "exact": True}
    elif image.format == "HEIF":
        options |= {"primary_index": image.tell(), "enc_params": {"preset": "fast"}}
    elif image.format == "AVIF":
        options["max_threads"] = 1  # the file's bytes depend on it
    elif image.format == "JPEG2000":
        options["no_jp2"] = getattr(image, "codec", None) == "j2k"
    return options


def _is_lossless_webp(content: bytes) -> bool:
    start = 12
    while (name := content[start : start + 4]) not in (b"VP8L", b"VP8 ", b""):
        length = int.from_bytes(content[start + 4 : start + 8], "little")
        start += 8 + (16 if name == b"ANMF" else length + length % 2)  # a frame holds chunks
    return name == b"VP8L"


def _give_own_options(image: Any, options: dict[str, Any]) -> None:
    """Pillow reads a further page's options from one place, and pillow-heif from another."""
    image.encoderinfo = {"icc_profile": None, "exif": b""} | options
    image.info.update(options)


def _tiff_tags(options: dict[str, Any]) -> dict[int, Any]:
    exif, tag = Image.Exif(), ExifTags.Base
    exif.load(options.get("exif", b""))
    directories = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
    tags = {key: exif.get_ifd(key) if key in directories else exif[key] for key in exif}
    if "dpi" in options:
        tags[tag.XResolution], tags[tag.YResolution] = options["dpi"]
        tags[tag.ResolutionUnit] = 2  # inches
    if "icc_profile" in options:
        tags[tag.InterColorProfile] = options["icc_profile"]
    return tags


def _deepened(png: bytes, page: Page) -> bytes:
    return png if page.deep is None else deepened_png(png, page.deep)


def _storable(page: Page, file_format: str) -> Image.Image:
    """The page's image, with a palette again if it had one."""
    if page.palette is None:
        return page.image
    rgba = np.array(page.image.convert("RGBA"))
    if file_format == "GIF":  # which knows one transparent colour, and no degrees
        rgba = np.where(rgba[..., 3:] < 128, 0, rgba | np.array([0, 0, 0, 255], np.uint8))
    packed, indices = np.unique(rgba.view(np.uint32), return_inverse=True)
    colours = palette = packed.view(np.uint8).reshape(-1, 4)
    if len(colours) > 256:  # so the new ones give way to the nearest old
        palette = page.palette
        indices = np.array([_nearest(palette, colour) for colour in colours])[indices]
    image = Image.fromarray(indices.reshape(rgba.shape[:2]).astype(np.uint8))
    image.putpalette(palette[:, :3].tobytes())
    if (alphas := palette[:, 3]).min() < 255:
        image.info["transparency"] = int(alphas.argmin()) if file_format == "GIF" else bytes(alphas)
    return image


def _colours(image: Image.Image) -> UInt8Array | None:
    """The (n, 4) colours of an image, if a palette can hold them."""
    counted = image.convert("RGBA").getcolors(256)
    return None if counted is None else np.array([colour for _, colour in counted], np.uint8)


def _nearest(palette: UInt8Array, colour: UInt8Array) -> int:
    return int(np.square(palette.astype(np.int32) - colour).sum(axis=1).argmin())
