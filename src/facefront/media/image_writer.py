"""Editing an image file and writing it again in its own format and quality, with all its frames."""

import io
import warnings
import zlib
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin, TiffImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from facefront.base.arrays import Array, UInt8Array
from facefront.base.atomic import atomic_write
from facefront.base.errors import InputError
from facefront.base.limits import MAX_PIXELS, check_limit
from facefront.media import heif, images
from facefront.media.image_metadata import SaveOptions, copy_png_hdr_chunks, metadata_options
from facefront.media.images import Edit, Orientation, Plane
from facefront.media.visibility import merge_alpha, to_visible_uint8

WRITABLE_FORMATS = (
    "JPEG",
    "MPO",
    "PNG",
    "WEBP",
    "AVIF",
    "HEIF",
    "GIF",
    "TIFF",
    "BMP",
    "JPEG2000",
    "PPM",
)
_ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF", "GIF")
_TIFF_COMPRESSIONS = ("raw", "tiff_lzw", "packbits", "jpeg", "group3", "group4", "lzma", "zstd")
_MAX_DOCUMENT_PIXELS = 4 * MAX_PIXELS  # of all pages of a file
_MAX_ANIMATION_PIXELS = 250_000_000  # of all frames, each of which takes 4 bytes a pixel in memory
_GAIN_MAP_MARKERS = (b"hdr-gain-map", b"HDRGainMap", b"hdrgainmap", b"iso:ts:21496", b"\0\0tmap")
_MAX_HEADER_SIZE = 2**17  # bytes in which those markers are sought
_PNG_HEADER_SIZE = 33  # bytes of the signature and the first chunk
_DEFAULT_QUALITY = 92  # for lossy formats whose files do not state their own
_DEFAULT_DURATION = 100  # milliseconds, as browsers show a frame that states none
_ZLIB_LEVEL = 3  # for 16-bit files
_BLACK_LEVELS: dict[str, tuple[int | None, ...]] = {
    "LA": (0, None),
    "RGBA": (0, 0, 0, None),
    "CMYK": (255, 255, 255, 255),
    "LAB": (0, 128, 128),
    "YCbCr": (0, 128, 128),
}


@dataclass
class Page:
    """One image of a file: its only one, a page, or a frame of an animation."""

    number: int  # from 0
    image: Image.Image  # as stored, but never with a palette
    orientation: Orientation
    save_options: SaveOptions
    duration: float  # in milliseconds, or 0
    rgb16: Array | None = None  # all 16 bits of each channel, of which `image` has the high 8
    palette: UInt8Array | None = None  # the original (n, 4) colors, if it is to be saved indexed

    @property
    def rgb(self) -> UInt8Array:
        """The upright (height, width, 3) pixels, showing any detail in alpha or in few levels."""
        if self.rgb16 is not None:
            stored = to_visible_uint8(self.rgb16[:, :, :3])
        elif self.image.mode.startswith(("I", "F")):
            stored = images.to_rgb(to_visible_uint8(np.asarray(self.image)))
        else:
            stored = images.to_rgb(self.image)
        if self.image.mode in ("LA", "RGBA"):
            stored = merge_alpha(stored, np.asarray(self.image.getchannel("A")))
        return np.ascontiguousarray(self.orientation.upright(stored))

    @property
    def gray(self) -> UInt8Array:
        """The upright grayscale pixels, of shape (height, width)."""
        return images.to_gray(self.rgb)

    @property
    def shape(self) -> tuple[int, int]:
        """The upright height and width."""
        return self.image.size if self.orientation.swap else self.image.size[::-1]

    @property
    def stretch(self) -> Array:
        """The displayed pixels per stored pixel in x and y, as for a video frame: always 1."""
        return np.ones(2)

    @property
    def pixels(self) -> Array:
        """The stored (height, width) or (height, width, channels) pixels, with all their bits."""
        return np.asarray(self.image) if self.rgb16 is None else self.rgb16

    def change(self, edit: Edit) -> None:
        """Let `edit` modify the page in place, given a list of its upright channels as `Plane`s.

        The channels keep their own color space and bit depth.
        """
        if self.rgb16 is not None:
            channels = list(self.rgb16.transpose(2, 0, 1))
        else:
            channels = [np.array(band) for band in self.image.split()]
        blacks = _BLACK_LEVELS.get(self.image.mode, (0,) * len(channels))
        edit(list(map(Plane, map(self.orientation.upright, channels), blacks)))
        if self.rgb16 is None:
            bands = [Image.fromarray(channel) for channel in channels]
            self.image = Image.merge(self.image.mode, bands) if len(bands) > 1 else bands[0]
        else:
            self.image = _high_bytes(self.rgb16)


class ImageFile:
    """An image file's `pages`, decoded in memory, to be edited and then written.

    Thumbnails, previews, depth and gain maps and appended video are not read, so none is written.
    Nor is what a crop hides, or the color of fully transparent pixels.
    """

    def __init__(self, path: Path, keep_metadata: bool = False) -> None:
        """Read all pages, or raise InputError naming the file.

        Color tags, resolution and orientation are always kept; other tags with `keep_metadata`.
        """
        self._path, self._keep_metadata = path, keep_metadata
        self._losses: set[str] = set()  # what `write` cannot keep, and warns of
        with images.open_image(path) as image:
            if image.format not in WRITABLE_FORMATS:
                raise InputError(f"{image.format} files are not written: convert it to PNG")
            content = path.read_bytes()
            self._format, self._save_options = image.format, _file_save_options(image, content)
            self._avif = heif.AvifCoding.of_file(content) if image.format == "AVIF" else None
            self._png_chunks = copy_png_hdr_chunks(content) if image.format == "PNG" else b""
            self._primary_index = image.tell()
            self._has_gain_map = _has_gain_map(content, image.format)
            self.pages: list[Page] = []
            n_pixels = 0
            for number, index in enumerate(_list_pages(image, path)):
                image.seek(index)
                n_pixels += image.width * image.height
                _check_total_pixels(n_pixels, image)  # again, since a GIF's frames can grow
                self.pages.append(self._read_page(image, content, number))
            if not self.pages:
                raise InputError("only its preview can be decoded: convert it to JPEG or PNG")

    @property
    def rate(self) -> Fraction | None:
        """An animation's mean frames per second, or None if the pages are separate images."""
        if self._format not in _ANIMATED_FORMATS or len(self.pages) == 1:
            return None
        milliseconds = sum(page.duration or _DEFAULT_DURATION for page in self.pages)
        return Fraction(1000 * len(self.pages) / milliseconds)

    def write(self, path: Path) -> None:
        """Encode the pages as they are now, write them to `path` atomically, and warn of losses."""
        write_bytes(path, self._encode())
        if self._has_gain_map:  # no file is named, so that a phone's folder gives one warning
            warnings.warn("HDR gain maps are left out: such photos lose brightness", stacklevel=1)
        for loss in sorted(self._losses):
            warnings.warn(f"{self._path} is written {loss}", stacklevel=2)

    def _read_page(self, image: Image.Image, content: bytes, number: int) -> Page:
        """Decode the current frame of the open file, with the options that will save it alike."""
        rgb16 = self._decode_rgb16(image, content)
        loaded = images.decode_image(image)
        orientation = Orientation.of_image(loaded)
        options = metadata_options(loaded, orientation, self._keep_metadata)
        options |= _quality_options(image if image.format == "AVIF" else loaded)
        is_indexed = loaded.mode == "P" or image.format == "GIF"
        if rgb16 is not None:
            if rgb16.shape[2] == 4:
                rgb16[rgb16[:, :, 3] == 0] = 0
            pixels = _high_bytes(rgb16)
        else:
            pixels = _to_editable(loaded, is_indexed)
        if pixels.mode.startswith("I") and "transparency" in loaded.info:
            options["transparency"] = loaded.info["transparency"]
        page = Page(number, pixels, orientation, options, image.info.get("duration") or 0, rgb16)
        keeps_palette = image.format == "GIF" or not getattr(image, "is_animated", False)
        if is_indexed and keeps_palette and (counts := pixels.convert("RGBA").getcolors(256)):
            page.palette = np.array([color for _, color in counts], np.uint8)
        return page

    def _decode_rgb16(self, image: Any, content: bytes) -> Array | None:
        """Decode the current frame as uint16 if Pillow would drop bits, or note their loss."""
        if self._avif is not None:
            is_deep = self._avif.bits > 8
            if is_deep and not image.is_animated:
                return heif.decode_avif16(content, image, self._avif.bits)
        elif image.format == "HEIF":
            is_deep = image.info["bit_depth"] > 8 and not image.mode.startswith("I")
            if is_deep and image.mode in ("RGB", "RGBA"):
                return heif.decode_heic16(content, image.tell())
        else:
            is_deep = images.is_16_bit_color(image)
            if (rgb16 := images.decode_rgb16(image)) is not None:
                return rgb16
        if is_deep:
            self._losses.add("with 8 bits a channel")
        return None

    def _encode(self) -> bytes:
        """Encode the pages with Pillow, or with another library where that would lose bits."""
        first, pages = self.pages[0], self.pages
        if self._format == "HEIF":
            options = [page.save_options for page in pages]
            return heif.encode_heic([page.pixels for page in pages], options, self._primary_index)
        if self._avif is not None:
            return self._encode_avif(self._avif)
        if self._format == "PNG":
            if first.rgb16 is None:
                png = self._encode_with_pillow(self._save_options)
            else:
                png = encode_png16(first.rgb16, **first.save_options)
            return png[:_PNG_HEADER_SIZE] + self._png_chunks + png[_PNG_HEADER_SIZE:]
        if any(page.rgb16 is not None for page in pages):
            return _encode_deep_tiff(pages)
        return self._encode_with_pillow(self._save_options)

    def _encode_avif(self, coding: heif.AvifCoding) -> bytes:
        """Encode the pages as AVIF, with the depth and color tags of `coding`."""
        first = self.pages[0]
        if len(self.pages) > 1 or (coding.bits == 8 and not coding.is_lossless):
            content = self._encode_with_pillow(self._save_options | coding.pillow_options)
            return heif.tag_avif(content, coding)
        if "xmp" in first.save_options or (self._keep_metadata and "exif" in first.save_options):
            self._losses.add("without its EXIF and XMP tags")
        pixels, profile = (
            first.orientation.upright(first.pixels),
            first.save_options.get("icc_profile"),
        )
        return heif.encode_avif(pixels, coding, _DEFAULT_QUALITY, profile)

    def _encode_with_pillow(self, file_options: SaveOptions) -> bytes:
        """Encode the pages in the file's format, with the options that apply to all of them."""
        file_format, options = self._format, self.pages[0].save_options | file_options
        frames: list[Any] = [_restore_palette(page, file_format) for page in self.pages]
        if len(frames) > 1:
            options |= {"save_all": True, "append_images": frames[1:]}
        elif file_format == "MPO":
            file_format = "JPEG"
        if self.rate is None:
            for frame, page in zip(frames[1:], self.pages[1:], strict=True):
                frame.encoderinfo = {"icc_profile": None, "exif": b""} | page.save_options
        else:
            animated = self.pages[1:] if options.get("default_image") else self.pages
            options["duration"] = [round(page.duration) for page in animated]
            if file_format == "GIF" and any(frame.has_transparency_data for frame in frames):
                options["disposal"] = 2  # restore the background, since each frame is whole
        return encode_image(frames[0], file_format, **options)


def encode_image(image: Image.Image, file_format: str, **options: Any) -> bytes:
    """Encode an image in a Pillow format, such as "JPEG", with `Image.save`'s options."""
    file = io.BytesIO()  # given a real file, Pillow would overlook a short write
    image.save(file, file_format, **options)
    return file.getvalue()


def encode_png16(pixels: Array, **options: Any) -> bytes:
    """Encode (height, width, 3 or 4) uint16 pixels as PNG, with metadata from `options`."""
    import imagecodecs  # slow to import

    png = bytes(imagecodecs.png_encode(pixels, level=_ZLIB_LEVEL))
    # imagecodecs writes no metadata, so Pillow's chunks between header and pixels are spliced in.
    donor = encode_image(Image.new("RGB", (1, 1)), "PNG", **options)
    start = end = _PNG_HEADER_SIZE
    while donor[end + 4 : end + 8] != b"IDAT":
        end += 12 + int.from_bytes(donor[end : end + 4])
    return png[:start] + donor[start:end] + png[start:]


def encode_tiff16(pixels: Array, **options: Any) -> bytes:
    """Encode (height, width, 3 or 4) uint16 pixels as TIFF, with metadata from `options`."""
    # Pillow writes the tags, since tifffile and imagecodecs can't write EXIF and GPS directories.
    exif, tags = Image.Exif(), TiffImagePlugin.ImageFileDirectory_v2()
    exif.load(options.get("exif", b""))
    for tag in exif:
        tags[tag] = exif.get_ifd(tag) if tag in (IFD.Exif, IFD.GPSInfo) else exif[tag]
    if "dpi" in options:
        tags[Tag.XResolution], tags[Tag.YResolution] = options["dpi"]
        tags[Tag.ResolutionUnit] = 2  # inches
    if "icc_profile" in options:
        tags[Tag.InterColorProfile] = options["icc_profile"]
    height, width, n_channels = pixels.shape
    strip = zlib.compress(pixels.astype("<u2").tobytes(), _ZLIB_LEVEL)
    tags.update({Tag.ImageWidth: width, Tag.ImageLength: height, Tag.RowsPerStrip: height})
    tags.update({Tag.BitsPerSample: (16,) * n_channels, Tag.SamplesPerPixel: n_channels})
    tags.update({Tag.Compression: 8, Tag.PhotometricInterpretation: 2})  # Deflate, RGB
    tags.update({Tag.StripOffsets: 0, Tag.StripByteCounts: len(strip)})  # it follows the tags
    if n_channels == 4:
        tags[Tag.ExtraSamples] = 2  # straight alpha
    tags.save(file := io.BytesIO())
    return file.getvalue() + strip


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to a file atomically."""
    with atomic_write(path) as draft:
        draft.write_bytes(content)


def _encode_deep_tiff(pages: list[Page]) -> bytes:
    """Encode pages, of which some or all are in 16-bit color, as one TIFF file."""
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as writer:
        for page in pages:
            # The writer moves each further page, but not the offsets of its EXIF directories.
            options = page.save_options | ({"exif": b""} if page.number else {})
            if page.rgb16 is None:
                writer.write(encode_image(page.image, "TIFF", **options))
            else:
                writer.write(encode_tiff16(page.rgb16, **options))
            writer.newFrame()
        return file.getvalue()


def _list_pages(image: Any, path: Path) -> list[int]:
    """Return the indices of an open file's pages or frames, from its headers alone.

    Raises InputError if together they have too many pixels.
    """
    # Unless a stereo camera wrote it, an MPO file's further images are previews.
    is_plain_jpeg = image.format == "MPO" and path.suffix.lower() != ".mpo"
    n_frames = 1 if is_plain_jpeg else getattr(image, "n_frames", 1)
    if image.format in _ANIMATED_FORMATS:  # in which a seek decodes
        _check_total_pixels(n_frames * image.width * image.height, image)
        return list(range(n_frames))
    indices, full_size, n_pixels = [], image.size, 0
    for index in range(n_frames):
        image.seek(index)
        if not _is_preview(image, full_size):
            indices.append(index)
            n_pixels += image.width * image.height
            _check_total_pixels(n_pixels, image)
    return indices


def _check_total_pixels(count: int, image: Image.Image) -> None:
    """Raise InputError if `count` is past the limit on the pixels of all frames or pages."""
    if image.format in _ANIMATED_FORMATS:
        check_limit(count, _MAX_ANIMATION_PIXELS, "pixels in its frames", "it", "make it a video")
    else:
        check_limit(count, _MAX_DOCUMENT_PIXELS, "pixels in its pages", "it", "split it")


def _has_gain_map(content: bytes, file_format: str) -> bool:
    """Tell whether a file declares a second image that brightens it on HDR screens."""
    header = content if file_format == "MPO" else content[:_MAX_HEADER_SIZE]
    return any(marker in header for marker in _GAIN_MAP_MARKERS)


def _is_preview(image: Any, full_size: tuple[int, int]) -> bool:
    """Return whether the current frame of a TIFF or MPO file is a thumbnail or a mask."""
    if image.format == "TIFF":
        return bool(image.tag_v2.get(Tag.NewSubfileType, 0) & 0b101)  # reduced size, or a mask
    return bool(image.format == "MPO" and image.size != full_size)


def _to_editable(image: Image.Image, is_indexed: bool) -> Image.Image:
    """Copy a loaded image without its palette, its tags or the color of its invisible pixels."""
    has_color_key = "transparency" in image.info and not image.mode.startswith("I")
    if is_indexed or has_color_key or image.mode in ("PA", "RGBa"):
        copy = image.convert("RGBA" if image.has_transparency_data else "RGB")
    else:
        copy = image.copy()
    copy.info = {}  # or Pillow would write it again
    if copy.mode in ("LA", "RGBA"):
        copy.paste(0, mask=copy.getchannel("A").point([255] + [0] * 255))
    return copy


def _high_bytes(rgb16: Array) -> Image.Image:
    """Return the high 8 bits of (height, width, 3 or 4) uint16 pixels as an image."""
    return Image.fromarray((rgb16 >> 8).astype(np.uint8))


def _quality_options(image: Any) -> SaveOptions:
    """Return the save options that compress a page as its file did, as far as the file tells."""
    if image.format in ("JPEG", "MPO"):
        # With the same tables and block grid, blocks that did not change are rounded as before.
        options = {"qtables": image.quantization, "optimize": True}
        options["subsampling"] = max(0, JpegImagePlugin.get_sampling(image))
        return options | {"progressive": bool(image.info.get("progressive"))}
    if image.format == "TIFF":
        if (compression := image.info.get("compression")) == "jpeg":
            return {"compression": compression, "quality": _DEFAULT_QUALITY}
        is_writable = compression in _TIFF_COMPRESSIONS
        return {"compression": compression if is_writable else "tiff_adobe_deflate"}
    if image.format == "HEIF":
        return {"quality": _DEFAULT_QUALITY} | heif.heic_options(image.info)
    return {"quality": _DEFAULT_QUALITY} if image.format in ("WEBP", "AVIF") else {}


def _file_save_options(image: Image.Image, content: bytes) -> SaveOptions:
    """Return the save options that apply to the whole file, such as looping and lossless mode."""
    options: SaveOptions = {k: image.info[k] for k in ("loop", "default_image") if k in image.info}
    if image.format == "WEBP":
        options |= {"lossless": _is_lossless_webp(content), "exact": True}
    elif image.format == "AVIF":
        options["max_threads"] = 1  # the file's bytes depend on it
    elif image.format == "JPEG2000":
        options["no_jp2"] = getattr(image, "codec", None) == "j2k"
    return options


def _is_lossless_webp(content: bytes) -> bool:
    """Return whether the first frame of a WebP file is compressed losslessly."""
    start = 12
    while (name := content[start : start + 4]) not in (b"VP8L", b"VP8 ", b""):
        length = int.from_bytes(content[start + 4 : start + 8], "little")
        start += 8 + (16 if name == b"ANMF" else length + length % 2)  # a frame holds chunks
    return name == b"VP8L"


def _restore_palette(page: Page, file_format: str) -> Image.Image:
    """Return the page's image, converted back to indexed color if it was stored that way."""
    if page.palette is None:
        return page.image
    rgba = np.array(page.image.convert("RGBA"))
    if file_format == "GIF":  # it has one transparent color, and no partial transparency
        rgba = np.where(rgba[..., 3:] < 128, 0, rgba | np.array([0, 0, 0, 255], np.uint8))
    packed, indices = np.unique(rgba.view(np.uint32), return_inverse=True)
    palette = packed.view(np.uint8).reshape(-1, 4)
    if len(palette) > 256:  # so each color becomes the nearest original one
        original = page.palette.astype(np.int32)
        nearest = [np.square(original - color).sum(axis=1).argmin() for color in palette]
        palette, indices = page.palette, np.array(nearest)[indices]
    image = Image.fromarray(indices.reshape(rgba.shape[:2]).astype(np.uint8))
    image.putpalette(palette[:, :3].tobytes())
    if (alphas := palette[:, 3]).min() < 255:
        image.info["transparency"] = int(alphas.argmin()) if file_format == "GIF" else bytes(alphas)
    return image
