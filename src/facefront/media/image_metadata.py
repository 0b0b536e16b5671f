"""Choosing which of an image's metadata is written again.

It is copied by allowlist: what this module does not know is left out, since it may hold a name, a
position or an unedited copy of the image.
"""

import io
import re
import struct
import zlib
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD, Interop
from PIL.ExifTags import Base as Tag

from facefront.media.images import Orientation, read_png_chunks

SaveOptions: TypeAlias = dict[str, Any]  # keyword arguments of Pillow's `Image.save`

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
_COLOR_SPACES = (1, 2, 0xFFFF)  # EXIF's values for sRGB, Adobe RGB and any other
_INTEROP_INDICES = ("R98", "R03")  # how cameras state sRGB and Adobe RGB without a profile
_PNG_HDR_CHUNKS = {b"cICP": 4, b"mDCV": 24, b"cLLI": 8}  # and their sizes in bytes
_ICC_HEADER_SIZE = 128  # bytes
# The tags of an ICC profile that define its colors, and its own name and copyright.
_ICC_COLOR_TAG = re.compile(
    rb"[rgbk](XYZ|TRC)|[AD]2B\d|B2[AD]\d|pre\d|wtpt|bkpt|chad|chrm|cicp|ciis|clro|clrt|gamt|lumi"
    rb"|meas|view|tech|ri[gs]\d|desc|cprt"
)
_XMP_ORIENTATION = re.compile(
    rb"""\stiff:Orientation=["']\d["']|<tiff:Orientation>\d</tiff:Orientation>"""
)
# The XMP properties, as attributes or elements, by which viewers know a panorama.
_PANORAMA_PROPERTY = re.compile(
    rb"GPano:(ProjectionType|UsePanoramaViewer|FullPano(?:Width|Height)Pixels"
    rb"|CroppedArea(?:ImageWidth|ImageHeight|Left|Top)Pixels|Pose(?:Pitch|Roll)Degrees)"
    rb"""(?:=["']|>)(equirectangular|cylindrical|[Tt]rue|[Ff]alse|-?[\d.]{1,20})["'<]"""
)
_PANORAMA_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" %b/>'
    b"</rdf:RDF></x:xmpmeta>"
)


def metadata_options(image: Image.Image, orientation: Orientation, keep_all: bool) -> SaveOptions:
    """Return the save options that make the copy of a loaded image look like it.

    They keep its colors, resolution, orientation and panorama tags. With `keep_all`, they also
    keep its EXIF, GPS, XMP, IPTC and text, less any embedded images.
    """
    info, options = image.info, SaveOptions()
    if profile := _strip_profile(info.get("icc_profile") or b""):
        options["icc_profile"] = profile
    if xmp := _copy_xmp(info.get("xmp") or b"", keep_all):
        options["xmp"] = xmp
    if all(0 < dots < 2**16 for dots in info.get("dpi", [0])):
        options["dpi"] = info["dpi"]
    exif = _copy_exif(image, orientation, keep_all)
    if xmp and image.format == "TIFF":
        exif[Tag.XMLPacket] = xmp
    if exif:
        options["exif"] = exif.tobytes()
    if keep_all:
        if info.get("comment"):
            options["comment"] = strip_images(info["comment"])
        iptc = info.get("photoshop", {}).get(_IPTC_RESOURCE)
        if image.format in ("JPEG", "MPO") and iptc and not _IMAGE_SIGNATURE.search(iptc):
            header = struct.pack(">4sHHI", b"8BIM", _IPTC_RESOURCE, 0, len(iptc))
            segment = b"Photoshop 3.0\0" + header + iptc + bytes(len(iptc) % 2)
            options["extra"] = struct.pack(">HH", 0xFFED, len(segment) + 2) + segment  # APP13
    if image.format == "PNG":
        options["pnginfo"] = _copy_png_chunks(image, xmp, keep_all)
    return options


def strip_images(text: str | bytes) -> bytes:
    """Remove embedded images from XMP or other text, which may hold thumbnails in base64."""
    data = text.encode() if isinstance(text, str) else text
    return b"" if _IMAGE_SIGNATURE.search(data) else _ENCODED_DATA.sub(b"", data)


def copy_png_hdr_chunks(content: bytes) -> bytes:
    """Return a PNG file's HDR chunks, encoded, which Pillow neither reads nor writes."""
    encoded = b""
    for name, data in read_png_chunks(io.BytesIO(content), list(_PNG_HDR_CHUNKS)).items():
        body = name + data[: _PNG_HDR_CHUNKS[name]]
        encoded += (len(body) - len(name)).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
    return encoded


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
        wanted = set(camera) - {IFD.Interop, IFD.MakerNote} if keep_all else set()
        if camera.get(Tag.ColorSpace) in _COLOR_SPACES:
            wanted.add(Tag.ColorSpace)
        if kept := _safe_tags({tag: camera[tag] for tag in camera if tag in wanted}, IFD.Exif):
            new[IFD.Exif] = kept
            if (index := old.get_ifd(IFD.Interop).get(Interop.InteropIndex)) in _INTEROP_INDICES:
                kept[IFD.Interop] = {Interop.InteropIndex: index}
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


def _copy_xmp(xmp: str | bytes, keep_all: bool) -> bytes:
    """Return XMP with only the panorama properties, or if `keep_all` with all but orientation."""
    data = strip_images(xmp)
    if keep_all:
        return _XMP_ORIENTATION.sub(b"", data)  # EXIF alone states it
    attributes = [
        b'GPano:%b="%b"' % item for item in dict(_PANORAMA_PROPERTY.findall(data)).items()
    ]
    return _PANORAMA_XMP % b" ".join(attributes) if attributes else b""


def _strip_profile(profile: bytes) -> bytes:
    """Return an ICC profile without private tags, such as a display's serial number.

    The result is empty if the profile is damaged.
    """
    start = _ICC_HEADER_SIZE + 4
    count = int.from_bytes(profile[_ICC_HEADER_SIZE:start])
    if not 0 < 12 * count <= len(profile) - start:
        return b""
    entries = list(struct.iter_unpack(">4sII", profile[start : start + 12 * count]))
    kept = [entry for entry in entries if _ICC_COLOR_TAG.fullmatch(entry[0])]
    end = max(offset + size for _, offset, size in entries)
    if kept == entries and len(profile) < end + 4:  # at most padding follows the last tag
        return profile
    table, data, offsets = bytearray(), bytearray(), dict[tuple[int, int], int]()
    for name, offset, size in kept:
        if (offset, size) not in offsets:  # tags may share their data
            offsets[offset, size] = start + 12 * len(kept) + len(data)
            data += profile[offset : offset + size] + bytes(-size % 4)
        table += struct.pack(">4sII", name, offsets[offset, size], size)
    header = profile[4:84].ljust(_ICC_HEADER_SIZE - 4, b"\0")  # less the checksum
    body = header + len(kept).to_bytes(4) + table + data
    return (4 + len(body)).to_bytes(4) + body


def _copy_png_chunks(image: Any, xmp: bytes, keep_text: bool) -> PngImagePlugin.PngInfo:
    """Copy a PNG's color chunks, and its text if `keep_text`, with `xmp` as its XMP."""
    chunks, info = PngImagePlugin.PngInfo(), image.info
    for name, key in ((b"gAMA", "gamma"), (b"cHRM", "chromaticity")):
        if key in info:
            chunks.add(name, np.rint(np.ravel(info[key]) * 100_000).astype(">u4").tobytes())
    if "srgb" in info:
        chunks.add(b"sRGB", bytes([info["srgb"]]))
    if xmp:
        chunks.add_itxt("XML:com.adobe.xmp", xmp.decode(errors="replace"))
    for key, text in info.items() if keep_text else ():
        # A raw profile is all of the EXIF, in hex.
        if isinstance(text, str) and not key.startswith(("Raw profile", "XML:com.adobe.xmp")):
            chunks.add_text(key, strip_images(text).decode())
    return chunks
