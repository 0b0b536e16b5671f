import io
import struct
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from facefront.media.image_writer import encode_png16, encode_tiff16
from facefront.media.images import Orientation, list_images, read_gray, read_rgb, to_gray, to_rgb

GRAY = np.random.default_rng(0).integers(0, 256, (24, 40), dtype=np.uint8)
RGB = np.random.default_rng(1).integers(0, 256, (24, 40, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("16-bit.png", Image.fromarray(GRAY.astype(np.uint16) * 257), {}),
        ("16-bit.pgm", Image.fromarray(GRAY.astype(np.uint16) * 257), {}),
        ("float.tiff", Image.fromarray(GRAY.astype(np.float32) / 255), {}),
        ("palette.png", Image.fromarray(GRAY).convert("P"), {"transparency": bytes(range(256))}),
        ("alpha.png", Image.fromarray(GRAY).convert("RGBA"), {}),
        ("照片 é.WEBP", Image.fromarray(GRAY), {"lossless": True}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_encoding_gives_the_same_pixels(tmp_path, name, image, options):
    image.save(tmp_path / name, **options)
    np.testing.assert_array_equal(read_gray(tmp_path / name), GRAY, strict=True)
    np.testing.assert_array_equal(read_rgb(tmp_path / name), np.dstack([GRAY] * 3), strict=True)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tiff"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, GRAY[:, ::-1]), (3, np.rot90(GRAY, 2)), (6, np.rot90(GRAY)), (8, np.rot90(GRAY, -1))],
)
def test_images_come_upright(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"phone{suffix}"
    quality = {"quality": 100} if suffix == ".jpg" else {}
    Image.fromarray(stored).convert("RGB").save(path, exif=exif, **quality)
    np.testing.assert_allclose(read_gray(path).astype(int), GRAY, atol=2)


def test_a_heic_photograph_comes_upright():
    # Stored 96 wide and 64 high with a white top-left quarter, and tagged to turn clockwise.
    gray = read_gray(Path(__file__).with_name("turned.heic"))
    quarters = gray.reshape(2, 48, 2, 32).mean(axis=(1, 3))
    np.testing.assert_allclose(quarters, [[0, 255], [0, 0]], atol=4)


def test_a_file_and_its_array_agree(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_gray(tmp_path / "a.png"), to_gray(RGB))
    np.testing.assert_array_equal(to_gray(np.dstack([RGB, GRAY])), to_gray(RGB))
    np.testing.assert_allclose(to_gray(RGB), RGB @ [0.299, 0.587, 0.114], atol=0.51)


@pytest.mark.parametrize(
    "array",
    [
        GRAY / 255,
        GRAY.astype(np.float32),
        GRAY.astype(np.int64),
        GRAY.astype(np.uint16) * 257,
        GRAY / 127.5 - 1,
        np.asfortranarray(GRAY),
        np.broadcast_to(GRAY, GRAY.shape),
        GRAY[:, :, None],
        GRAY.tolist(),
    ],
)
def test_arrays_of_any_usual_type_give_the_same_bytes(array):
    gray = to_gray(array)
    np.testing.assert_array_equal(gray, GRAY, strict=True)
    assert gray.flags.c_contiguous
    assert gray.flags.writeable


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.zeros((3, 20, 20)), "shape"), (np.full((2, 2), np.nan), "NaN"), ([["a"]], "numbers")],
)
def test_what_is_no_image_is_refused(array, message):
    with pytest.raises(ValueError, match=message):
        to_gray(array)


@pytest.mark.parametrize("length", [0, 10, 700])
def test_a_truncated_file_is_named(tmp_path, length):
    path = tmp_path / "cut.jpg"
    Image.fromarray(RGB).save(path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"cannot read .*cut\.jpg"):
        read_gray(path)


@pytest.mark.parametrize("side", [13_000, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.fromarray(GRAY).save(path)
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(ValueError, match="limit of 160,000,000"):
        read_gray(path)


def test_listing_skips_what_is_no_image(tmp_path):
    images = ["a b/z/照片.heic", "a b/é.JPG", "b.png"]
    others = [".DS_Store", "Thumbs.db", "a b/._é.JPG", "__MACOSX/b.png", ".cache/c.png", "a.txt"]
    for name in images + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert list_images(tmp_path) == [tmp_path / name for name in images]


def encoded(pixels, format="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize("tag", range(1, 9))
def test_images_and_views_turn_as_pillow_turns_them(tag):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    image = Image.open(io.BytesIO(encoded(RGB, "PNG", exif=exif)))
    expected, orientation = np.array(ImageOps.exif_transpose(image)), Orientation.of_image(image)
    np.testing.assert_array_equal(to_rgb(image), expected)
    np.testing.assert_array_equal(image, RGB)  # the caller's image is left alone
    np.testing.assert_array_equal(orientation.upright(RGB), expected)
    np.testing.assert_array_equal(orientation.stored(expected), RGB)


@pytest.mark.parametrize("mode", ["P", "PA", "LAB", "HSV", "CMYK", "YCbCr", "RGBA", "RGBX"])
def test_images_of_any_mode_give_their_colors(mode):
    colors = np.array([[[204, 51, 51], [51, 102, 153]]], np.uint8)
    image = Image.fromarray(colors).convert(mode)
    np.testing.assert_allclose(to_rgb(image), colors.astype(int), atol=4)
    np.testing.assert_allclose(to_gray(image), to_gray(colors).astype(int), atol=4)


def test_color_bytes_are_not_copied():
    for array in (RGB, RGB[..., ::-1], np.dstack([RGB, GRAY])):
        assert np.shares_memory(to_rgb(array), array)
    np.testing.assert_array_equal(to_rgb(GRAY / 255), np.dstack([GRAY] * 3), strict=True)


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("overshoot", [4e-16, 0.02, 0.2])
def test_floats_that_overshoot_are_clipped(white, overshoot):
    floats = np.select([GRAY == 255, GRAY == 0], [1 + overshoot, -overshoot], GRAY / 255)
    np.testing.assert_array_equal(to_gray(floats * white), GRAY)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_than_the_container_holds(tmp_path, bits):
    gray, rgb = (np.rint(item / 255 * (2**bits - 1)).astype(np.uint16) for item in (GRAY, RGB))
    (tmp_path / "gray.png").write_bytes(encoded(gray, "PNG"))
    np.testing.assert_array_equal(read_gray(tmp_path / "gray.png"), GRAY)
    files = {"a.png": encode_png16(rgb), "a.tif": encode_tiff16(rgb)}
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
        with av.open(str(tmp_path / name)) as oracle:
            np.testing.assert_array_equal(next(oracle.decode()).to_ndarray(), rgb)
        np.testing.assert_array_equal(read_rgb(tmp_path / name), RGB)


@pytest.mark.parametrize(
    "options", [{}, {"byteorder": ">"}, {"tile": (16, 16)}, {"planarconfig": "separate"}]
)
def test_a_16_bit_color_tiff_is_read_in_any_layout(tmp_path, options):
    pixels = np.rint(RGB / 255 * 4095).astype(np.uint16)
    stored = pixels.transpose(2, 0, 1) if "planarconfig" in options else pixels
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", compression="lzw", **options)
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.tif"), RGB)


def test_a_mistyped_tag_does_not_hide_the_orientation(tmp_path):
    entries = struct.pack("<HHIIHHI4s", 0x0112, 3, 1, 6, 0x011A, 2, 4, b"odd\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    (tmp_path / "odd.jpg").write_bytes(encoded(np.rot90(GRAY), exif=exif, quality=100))
    np.testing.assert_allclose(read_gray(tmp_path / "odd.jpg").astype(int), GRAY, atol=2)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixel(tmp_path, options):
    path, whole = tmp_path / "a.jpg", encoded(RGB, **options)
    expected = np.array(Image.open(io.BytesIO(whole)))
    for contents in (whole[:-1], whole[:-2], whole[:-2] + bytes(500)):
        path.write_bytes(contents)
        np.testing.assert_array_equal(read_rgb(path), expected)
        np.testing.assert_array_equal(to_rgb(Image.open(io.BytesIO(contents))), expected)
    restart = whole.rfind(b"\xff\xd0") if "restart_marker_rows" in options else -40
    for contents in (whole[:-12], whole[:restart], whole[:-60] + bytes(10)):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"cannot read .*a\.jpg"):
            read_rgb(path)
