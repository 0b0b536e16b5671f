"""Editing an image file and writing it again in its own format and quality, with all its frames.

Metadata is copied by allowlist: what this module does not know is left out, since it may hold an
unedited copy of the image.
"""

import io
import re
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from facefront.base.arrays import Array, UInt8Array
from facefront.base.atomic import atomic_write
from facefront.base.errors import InputError
from facefront.base.limits import MAX_PIXELS, check_limit
from facefront.media import images
from facefront.media.images import Edit, Orientation, Plane

_SaveOptions: TypeAlias = dict[str, Any]  # keyword arguments of Pillow's `Image.save`

_FORMATS = ("JPEG", "MPO", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP", "JPEG2000", "PPM")
_ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF", "GIF")
_TIFF_COMPRESSIONS = ("raw", "tiff_lzw", "packbits", "jpeg", "group3", "group4", "lzma", "zstd")
_MAX_TOTAL_PIXELS = 4 * MAX_PIXELS  # of all frames of a file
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

_MAX_BINARY_TAG = 1024  # bytes; longer values of unknown layout may be previews or depth maps
_IMAGE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG")
_ENCODED_DATA = re.compile(rb"(?:[A-Za-z0-9+/=]{48,}(?:\s|&#x?[0-9A-Fa-f]+;)*){4,}")  # base64, hex
_IPTC_RESOURCE = 0x0404  # among Photoshop's resources, of which others are thumbnails
# The tags of the first directory that describe the image. Most others describe the file's layout.
_DESCRIPTIVE_TAGS = frozenset(
    {Tag.DocumentName, Tag.ImageDescription, Tag.Make, Tag.Model, Tag.PageName, Tag.Software}
    | {Tag.DateTime, Tag.Artist, Tag.HostComputer, Tag.Copyright, Tag.Rating, Tag.RatingPercent}
    | {Tag.XPTitle, Tag.XPComment, Tag.XPAuthor, Tag.XPKeywords, Tag.XPSubject}
    | {Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit}
)


@dataclass
class Page:
    """One image of a file: its only one, a page, or a frame of an animation."""

    number: int  # from 0
    image: Image.Image  # as stored, but never with a palette
    orientation: Orientation
    save_options: _SaveOptions
    duration: float  # in milliseconds, or 0
    rgb16: Array | None = None  # all 16 bits of each channel, of which `image` has the high 8
    palette: UInt8Array | None = None  # the original (n, 4) colors, if it is to be saved indexed

    @property
    def rgb(self) -> UInt8Array:
        """The upright pixels, of shape (height, width, 3)."""
        stored = images.to_rgb(self.image if self.rgb16 is None else self.rgb16)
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

    def change(self, edit: Edit) -> None:
        """Call `edit` on the page's channels, in their own color space and bit depth."""
        if self.rgb16 is not None:
            channels = list(self.rgb16.transpose(2, 0, 1))
        else:
            channels = [np.array(band) for band in self.image.split()]
        blacks = _BLACK_LEVELS.get(self.image.mode, (0,) * len(channels))
        edit(list(map(Plane, map(self.orientation.upright, channels), blacks)))
        if self.rgb16 is None:
            bands = [Image.fromarray(channel) for channel in channels]
            self.image = Image.merge(self.image.mode, bands) if len(bands) > 1 else bands[0]


class ImageFile:
    """An image file's `pages`, decoded in memory, to be edited and then written.

    Thumbnails, previews, depth and gain maps and appended video are not read, so none is written.
    """

    def __init__(self, path: Path, keep_metadata: bool = False) -> None:
        """Read all pages, or raise InputError naming the file.

        Color profile, resolution and orientation are always kept; other tags with `keep_metadata`.
        """
        self.pages: list[Page] = []
        with images.open_image(path) as image:
            if image.format not in _FORMATS:
                raise InputError(f"{image.format} files are not written: convert it to PNG")
            self._format, self._save_options = image.format, _file_save_options(image, path)
            # Unless a stereo camera wrote it, an MPO file's further images are previews.
            is_plain_jpeg = image.format == "MPO" and path.suffix.lower() != ".mpo"
            size, n_pixels = image.size, 0
            for index in range(1 if is_plain_jpeg else getattr(image, "n_frames", 1)):
                image.seek(index)
                if not _is_preview(image, size):
                    n_pixels += image.width * image.height
                    check_limit(n_pixels, _MAX_TOTAL_PIXELS, "pixels", "it", "make it a video")
                    self.pages.append(_read_page(image, len(self.pages), keep_metadata))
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
        """Encode the pages as they are now, and write them to `path` atomically."""
        first, file_format = self.pages[0], self._format
        options = first.save_options | self._save_options
        if first.rgb16 is not None:
            encode = encode_png16 if file_format == "PNG" else encode_tiff16
            write_bytes(path, encode(first.rgb16, **options))
            return
        frames: list[Any] = [_restore_palette(page, file_format) for page in self.pages]
        if len(frames) > 1:
            options |= {"save_all": True, "append_images": frames[1:]}
        elif file_format == "MPO":
            file_format = "JPEG"
        if self.rate is None:
            # Pillow reads a further page's options from `encoderinfo`, and pillow-heif from `info`.
            for frame, page in zip(frames[1:], self.pages[1:], strict=True):
                frame.encoderinfo = {"icc_profile": None, "exif": b""} | page.save_options
                frame.info.update(page.save_options)
        else:
            animated = self.pages[1:] if options.get("default_image") else self.pages
            options["duration"] = [round(page.duration) for page in animated]
            if file_format == "GIF" and any(frame.has_transparency_data for frame in frames):
                options["disposal"] = 2  # restore the background, since each frame is whole
        write_bytes(path, encode_image(frames[0], file_format, **options))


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
    start = end = 33  # bytes of signature and header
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


def _is_preview(image: Any, full_size: tuple[int, int]) -> bool:
    """Return whether the current frame of a TIFF or MPO file is a thumbnail or a mask."""
    if image.format == "TIFF":
        return bool(image.tag_v2.get(Tag.NewSubfileType, 0) & 0b101)  # reduced size, or a mask
    return bool(image.format == "MPO" and image.size != full_size)


def _read_page(image: Image.Image, number: int, keep_metadata: bool) -> Page:
    """Decode the current frame of an open image, with the options that will save it as it was."""
    rgb16 = images.decode_rgb16(image)
    loaded = images.decode_image(image)
    orientation = Orientation.of_image(loaded)
    options = _metadata_options(loaded, orientation, keep_metadata) | _quality_options(loaded)
    is_indexed = loaded.mode == "P" or image.format == "GIF"
    if rgb16 is None and (is_indexed or loaded.mode == "PA" or "transparency" in loaded.info):
        pixels = loaded.convert("RGBA" if loaded.has_transparency_data else "RGB")
    else:
        pixels = loaded.copy()
    pixels.info = {}  # or Pillow would write it again
    page = Page(number, pixels, orientation, options, loaded.info.get("duration") or 0, rgb16)
    keeps_palette = image.format == "GIF" or not getattr(image, "is_animated", False)
    if is_indexed and keeps_palette and (counts := pixels.convert("RGBA").getcolors(256)):
        page.palette = np.array([color for _, color in counts], np.uint8)
    return page


def _quality_options(image: Any) -> _SaveOptions:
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
    return {"quality": _DEFAULT_QUALITY} if image.format in ("WEBP", "AVIF", "HEIF") else {}


def _file_save_options(image: Image.Image, path: Path) -> _SaveOptions:
    """Return the save options that apply to the whole file, such as looping and lossless mode."""
    options: _SaveOptions = {k: image.info[k] for k in ("loop", "default_image") if k in image.info}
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


def _metadata_options(image: Image.Image, orientation: Orientation, keep_all: bool) -> _SaveOptions:
    """Return the save options that keep a loaded image's colors, resolution and orientation.

    With `keep_all`, they also keep its EXIF, GPS, XMP, IPTC and text, less any embedded images.
    """
    info = image.info
    options = {name: info[name] for name in ("icc_profile", "nclx_profile") if info.get(name)}
    if all(0 < dots < 2**16 for dots in info.get("dpi", [0])):
        options["dpi"] = info["dpi"]
    if exif := _copy_exif(image, orientation, keep_all):
        options["exif"] = exif.tobytes()
    if keep_all:
        options |= {key: _strip_images(info[key]) for key in ("xmp", "comment") if info.get(key)}
        iptc = info.get("photoshop", {}).get(_IPTC_RESOURCE)
        if image.format in ("JPEG", "MPO") and iptc and not _IMAGE_SIGNATURE.search(iptc):
            header = struct.pack(">4sHHI", b"8BIM", _IPTC_RESOURCE, 0, len(iptc))
            segment = b"Photoshop 3.0\0" + header + iptc + bytes(len(iptc) % 2)
            options["extra"] = struct.pack(">HH", 0xFFED, len(segment) + 2) + segment  # APP13
    if image.format == "PNG":
        options["pnginfo"] = _copy_png_chunks(image, keep_all)
    return options


def _copy_exif(image: Image.Image, orientation: Orientation, keep_all: bool) -> Image.Exif:
    """Build EXIF with the orientation and color space, and if `keep_all` camera and GPS tags."""
    new = Image.Exif()
    if any(orientation):
        new[Tag.Orientation] = orientation.exif
    with suppress(Exception):  # the parser fails on damaged tags in many ways
        old = image.getexif()
        camera = old.get_ifd(IFD.Exif)
        if keep_all:
            new.update(_safe_tags({tag: old[tag] for tag in _DESCRIPTIVE_TAGS & set(old)}))
            if gps := _safe_tags(old.get_ifd(IFD.GPSInfo), IFD.GPSInfo):
                new[IFD.GPSInfo] = gps
        wanted = set(camera) - {IFD.Interop, IFD.MakerNote} if keep_all else {Tag.ColorSpace}
        if kept := _safe_tags({tag: camera[tag] for tag in camera if tag in wanted}, IFD.Exif):
            new[IFD.Exif] = kept
            if IFD.Interop in camera:  # how cameras state Adobe RGB without a profile
                kept[IFD.Interop] = _safe_tags(old.get_ifd(IFD.Interop), IFD.Interop)
    return new


def _safe_tags(tags: dict[int, Any], directory: int | None = None) -> dict[int, Any]:
    """Return the EXIF tags of a `directory` that Pillow can write and that embed no image."""
    kept = {}
    for tag, value in tags.items():
        if isinstance(value, bytes | tuple) and len(value) > _MAX_BINARY_TAG:
            continue
        trial = Image.Exif()
        trial.update({tag: value} if directory is None else {directory: {tag: value}})
        with suppress(Exception):
            written = trial.tobytes()
            if not (_ENCODED_DATA.search(written) or _IMAGE_SIGNATURE.search(written)):
                kept[tag] = value
    return kept


def _strip_images(text: str | bytes) -> bytes:
    """Remove embedded images from XMP or other text, which may hold thumbnails in base64."""
    data = text.encode() if isinstance(text, str) else text
    return b"" if _IMAGE_SIGNATURE.search(data) else _ENCODED_DATA.sub(b"", data)


def _copy_png_chunks(image: Any, keep_text: bool) -> PngImagePlugin.PngInfo:
    """Copy a PNG's gamma, chromaticity and sRGB chunks, and its text chunks if `keep_text`."""
    chunks, info = PngImagePlugin.PngInfo(), image.info
    for name, key in ((b"gAMA", "gamma"), (b"cHRM", "chromaticity")):
        if key in info:
            chunks.add(name, np.rint(np.ravel(info[key]) * 100_000).astype(">u4").tobytes())
    if "srgb" in info:
        chunks.add(b"sRGB", bytes([info["srgb"]]))
    for key, text in info.items() if keep_text else ():
        if isinstance(text, str) and not key.startswith("Raw profile"):  # all of the EXIF, in hex
            chunks.add_text(key, _strip_images(text).decode())
    return chunks
