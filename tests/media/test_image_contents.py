"""What the copy of an image keeps and what it must not, and what a detector sees of an image."""

import io
import struct
import zlib

import av
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from facefront import Detector, InputError, anonymize, sample_photo
from facefront.media import heif
from facefront.media.image_writer import ImageFile, encode_image, encode_png16
from facefront.media.images import list_files, read_rgb, read_upright_size, register_heif

register_heif()

FACE = np.ascontiguousarray(sample_photo()[20:220, 130:310])
GRAY = np.array(Image.fromarray(FACE).convert("L"))
SMALL = FACE[60:124, 40:136]
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SECRET = b"Anna at +48.8583"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def rewritten(path, **options):
    ImageFile(path, **options).write(copy := path.with_stem("copy"))
    return copy


def png_chunk(name, data):
    return len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)


def exif_turning(tag):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    return exif.tobytes()


def with_value(pixels, value, rows=1, columns=1):
    pixels[-rows:, -columns:] = value
    return pixels


FAINT_FACES = {
    "dark-ink.png": np.dstack([0 * FACE, 255 - GRAY]),
    "light-ink.png": np.dstack([0 * GRAY + 255, GRAY]),
    "red-ink-16.png": np.dstack([0 * FACE + (120, 0, 0), 255 - GRAY]).astype(np.uint16) * 257,
    "nearly-transparent.png": with_value(np.dstack([FACE, 0 * GRAY + 2]), 255, 9, 9),
    "float.tif": with_value(GRAY / np.float32(255), 1e30),
    "not-a-number.tif": with_value(GRAY / np.float32(255), np.nan),
    "no-data-border.tif": with_value(GRAY.astype(np.float32), -9999, 30, 180),
    "hot-pixel.tif": with_value(GRAY.astype(np.uint16), 65_535),
    "hot-pixel-color.tif": with_value(FACE.astype(np.uint16) * 2, 65_535),
    "offset.png": GRAY.astype(np.uint16) + 30_000,
}


@pytest.mark.slow
def test_a_face_in_alpha_or_in_few_levels_is_hidden_in_every_channel(tmp_path):
    (tmp_path / "in").mkdir()
    for name, pixels in FAINT_FACES.items():
        encode = imagecodecs.png_encode if name.endswith("png") else imagecodecs.tiff_encode
        (tmp_path / "in" / name).write_bytes(encode(pixels))
    x, y, width, height = Detector.default().detect(FACE).boxes[0].astype(int)
    files = anonymize(tmp_path / "in", tmp_path / "out", style="solid").files
    assert len(files) == len(FAINT_FACES)
    for path in files:
        before, after = FAINT_FACES[path.name], np.atleast_3d(imagecodecs.imread(path))
        face = after[y + height // 6 : y + height * 5 // 6, x + width // 6 : x + width * 5 // 6]
        assert not np.ptp(face, axis=(0, 1)).any(), path.name
        np.testing.assert_array_equal(after[-9:, :9, -1], np.atleast_3d(before)[-9:, :9, -1])


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif", "a.heic", "a.avif", "16.png"])
def test_the_color_of_invisible_pixels_is_removed(tmp_path, name):
    rgba = np.dstack([SMALL, np.full(SMALL.shape[:2], 255, np.uint8)])
    rgba[:, 48:, 3] = 0
    if name == "16.png":
        (tmp_path / name).write_bytes(encode_png16(rgba.astype(np.uint16) * 257))
    else:
        Image.fromarray(rgba).save(tmp_path / name, lossless=True, exact=True, quality=100)
    assert np.array(Image.open(tmp_path / name))[:, 56:, :3].std() > 20
    after = np.array(Image.open(rewritten(tmp_path / name)))
    assert after[:, 56:].max() <= 3
    assert np.abs(after[:, :40] - rgba[:, :40].astype(int)).mean() < 2


@pytest.mark.parametrize("bits", [8, 10])
def test_what_an_avif_crop_hides_is_left_out(tmp_path, bits):
    pixels = np.full((64, 96, 3), 255, np.uint8)
    pixels[8:40, 16:64] = 60
    aperture = {b"clap": struct.pack(">8i", 48, 1, 32, 1, -8, 1, -8, 1)}
    stored = pixels if bits == 8 else pixels.astype(np.uint16) * 257
    coding = heif.AvifCoding(bits, True, 1, 13, 6, aperture)
    content = bytearray(heif.encode_avif(stored, coding, 90, None))
    content[content.index(b"mdat") - 5] |= 0x80  # the last property, the crop, is essential
    (path := tmp_path / "a.avif").write_bytes(content)
    assert (read_upright_size(path)[0], read_rgb(path).shape) == ((48, 32), (32, 48, 3))
    after = np.array(Image.open(rewritten(path)))
    assert (after.shape, after.max() < 80) == ((32, 48, 3), True)


@pytest.mark.parametrize(("bits", "matrix"), [(8, 6), (8, 0), (10, 9), (12, 0)])
def test_avif_keeps_its_depth_and_color_tags(tmp_path, bits, matrix):
    corner = SMALL[:16, :32]
    pixels = corner if bits == 8 else (corner / 255 * (2**bits - 1)).astype(np.uint16)
    tags = {"primaries": 9, "transfer": 16, "matrix": matrix, "bitspersample": bits}
    content = imagecodecs.avif_encode(np.ascontiguousarray(pixels), 90 if matrix else 100, **tags)
    (path := tmp_path / "a.avif").write_bytes(content)
    with av.open(str(copy := rewritten(path))) as oracle:
        frame = next(oracle.decode())
    assert (frame.format.components[0].bits, frame.color_primaries, frame.color_trc) == (
        bits,
        9,
        16,
    )
    assert b"nclx" + struct.pack(">3H", 9, 16, matrix) in copy.read_bytes()
    error = imagecodecs.avif_decode(copy.read_bytes()) - imagecodecs.avif_decode(content).astype(
        int
    )
    assert np.abs(error).mean() / 2**bits <= (0.01 if matrix else 0)


def test_deep_avif_keeps_its_profile_light_level_and_alpha(tmp_path):
    rgba = np.dstack([SMALL, SMALL[..., 0] | 1]).astype(np.uint16) * 257
    coding = heif.AvifCoding(10, True, 2, 2, 6, {b"clli": struct.pack(">2H", 1000, 400)})
    (path := tmp_path / "a.avif").write_bytes(heif.encode_avif(rgba, coding, 95, PROFILE))
    with av.open(str(copy := rewritten(path))) as oracle:
        # FFmpeg gives the light level to the last image, whichever it belongs to.
        light = bytes(next(oracle.decode(video=1)).side_data["CONTENT_LIGHT_LEVEL"])
    assert struct.unpack("2I", light) == (1000, 400)
    assert Image.open(copy).info["icc_profile"] == PROFILE
    assert np.abs(np.array(Image.open(copy)) - (rgba >> 8).astype(int)).mean() < 3


@pytest.mark.parametrize(("bits", "matrix"), [(8, 0), (10, 9), (10, 0), (12, 9)])
def test_heic_keeps_its_depth_and_color_tags(tmp_path, bits, matrix):
    mode, pixels = ("RGB", SMALL) if bits == 8 else ("RGB;16", SMALL.astype(np.uint16) * 257)
    tags = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": matrix}
    light = {"max_content_light_level": 1000, "max_pic_average_light_level": 400}
    options = {"bit_depth": bits, "content_light_level": light, "chroma": 420 if matrix else 444}
    path = tmp_path / "a.heic"
    pillow_heif.encode(mode, (96, 64), pixels.tobytes(), path, quality=-1, **options, **tags)
    before, after = (
        pillow_heif.open_heif(p, convert_hdr_to_8bit=False) for p in (path, rewritten(path))
    )
    assert options.items() <= after.info.items()
    assert tags.items() <= after.info["nclx_profile"].items()
    error = np.abs(np.array(after) - np.array(before, int)).mean() / np.iinfo(pixels.dtype).max
    assert error <= (0.01 if matrix else 0)


def test_png_keeps_its_hdr_chunks(tmp_path):
    chunks = png_chunk(b"cICP", b"\x09\x10\0\1") + png_chunk(b"cLLI", struct.pack(">2I", 9, 4))
    png = encode_png16(SMALL.astype(np.uint16) * 257)
    (tmp_path / "a.png").write_bytes(png[:33] + chunks + png[33:])
    assert chunks in rewritten(tmp_path / "a.png").read_bytes()


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_every_page_of_a_16_bit_tiff_keeps_its_bits(tmp_path, planar):
    pages = np.random.default_rng(0).integers(0, 2**16, (2, 24, 40, 3), np.uint16)
    stored = pages.transpose(0, 3, 1, 2) if planar == "separate" else pages
    tifffile.imwrite(path := tmp_path / "a.tif", stored, photometric="rgb", planarconfig=planar)
    np.testing.assert_array_equal(read_rgb(path), pages[0] >> 8)
    with tifffile.TiffFile(rewritten(path)) as copy:
        np.testing.assert_array_equal([page.asarray() for page in copy.pages], pages)


def test_lost_depth_and_gain_maps_are_named(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 2 2 65535\n" + bytes(range(24)))
    with pytest.warns(UserWarning, match=r"a\.ppm is written with 8 bits"):
        rewritten(tmp_path / "a.ppm")
    xmp = b'<x xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/"/>'
    Image.fromarray(SMALL).save(tmp_path / "a.jpg", xmp=xmp)
    with pytest.warns(UserWarning, match="gain maps are left out"):
        rewritten(tmp_path / "a.jpg")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic", "tif"])
def test_no_text_stays_in_a_profile_or_beside_panorama_tags(tmp_path, suffix):
    profile = bytearray(PROFILE + b"text\0\0\0\0" + SECRET)
    entry = profile.index(b"chrm")  # an optional tag, which becomes a private one
    profile[entry : entry + 12] = struct.pack(">4sII", b"mmod", len(PROFILE), 8 + len(SECRET))
    profile[:4] = len(profile).to_bytes(4)
    xmp = b'<x GPano:ProjectionType="equirectangular" GPano:CaptureSoftware="%b"/>' % SECRET
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.IFD.Exif] = {40961: 1, ExifTags.IFD.Interop: {1: "R98", 4096: SECRET.decode()}}
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    options = {"icc_profile": bytes(profile), "xmp": xmp, "pnginfo": text, "comment": SECRET}
    options |= {"tiffinfo": {700: xmp}} if suffix == "tif" else {"exif": exif.tobytes()}
    Image.fromarray(SMALL).save(path := tmp_path / f"a.{suffix}", **options)
    info = Image.open(copy := rewritten(path)).info
    assert SECRET not in copy.read_bytes() + info["icc_profile"]
    assert b'GPano:ProjectionType="equirectangular"' in info["xmp"]
    kept = ImageCms.ImageCmsProfile(io.BytesIO(info["icc_profile"]))
    shown = ImageCms.profileToProfile(Image.fromarray(SMALL), kept, ImageCms.createProfile("sRGB"))
    np.testing.assert_allclose(shown, SMALL.astype(int), atol=1)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("suffix", ["jpg", "webp", "tif"])
def test_an_orientation_in_xmp_is_ignored(tmp_path, suffix, keep):
    xmp, path = b'<x tiff:Orientation="6"/>', tmp_path / f"a.{suffix}"
    Image.fromarray(SMALL).save(path, xmp=xmp, tiffinfo={700: xmp})
    assert (read_upright_size(path)[0], read_rgb(path).shape) == ((96, 64), SMALL.shape)
    assert ImageOps.exif_transpose(Image.open(rewritten(path, keep_metadata=keep))).size == (96, 64)


def test_exif_that_follows_a_pngs_pixels_turns_size_pixels_and_copy(tmp_path):
    png, path = encode_image(Image.fromarray(SMALL), "PNG"), tmp_path / "a.png"
    path.write_bytes(png[:-12] + png_chunk(b"eXIf", exif_turning(6)[6:]) + png[-12:])
    assert read_upright_size(path)[0] == (64, 96)
    for pixels in (read_rgb(path), ImageOps.exif_transpose(Image.open(rewritten(path)))):
        np.testing.assert_array_equal(pixels, np.rot90(SMALL, -1))


def test_a_small_gif_of_many_large_frames_is_refused_before_decoding(tmp_path, monkeypatch):
    frame = b",\0\0\0\0\1\0\1\0\0\2\2D\1\0"  # one pixel
    header = b"GIF89a" + struct.pack("<2H", 1280, 720) + b"\x80\0\0" + bytes(3) + b"\xff" * 3
    (tmp_path / "a.gif").write_bytes(header + frame * 320 + b";")
    monkeypatch.delattr("facefront.media.images.decode_image")
    with pytest.raises(InputError, match=r"a\.gif.* limit of 250,000,000: make it a video"):
        ImageFile(tmp_path / "a.gif")


def test_each_folder_is_listed_once_however_links_loop(tmp_path):
    for name in ("in/z/a.jpg", "elsewhere/b.jpg", "beside.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    links = {"in/alias": "z", "in/self": ".", "in/z/up": "..", "in/z/top": "../.."}
    for name, target in (links | {"in/more": "../elsewhere", "elsewhere/back": "../in"}).items():
        (tmp_path / name).symlink_to(target)
    assert list_files(tmp_path / "in") == [tmp_path / "in/more/b.jpg", tmp_path / "in/z/a.jpg"]
