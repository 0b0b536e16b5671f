import base64
import io
import resource
import struct

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin

from facefront import InputError, sample_photo
from facefront.media.drawing import numbered_key, write_image
from facefront.media.image_writer import ImageFile, encode_image, encode_png16, encode_tiff16
from facefront.media.images import register_heif

register_heif()

TAG, IFD = ExifTags.Base, ExifTags.IFD
PHOTO = Image.fromarray(sample_photo()[60:124, 170:266])
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PREVIEW = encode_image(PHOTO.resize((48, 32)), "JPEG")
CUT_OUT = Image.merge("RGBA", [*PHOTO.split(), PHOTO.convert("L").point(lambda v: 255 * (v > 60))])


def blacken_the_corner(planes):
    for pixels, black in planes:
        pixels[:16, :32] = pixels.max() if black is None else black


def rewritten(path, edit=blacken_the_corner, **options):
    file = ImageFile(path, **options)
    for page in file.pages:
        page.change(edit)
    file.write(copy := path.with_stem("copy"))
    return Image.open(io.BytesIO(copy.read_bytes()))


def shown(image):
    """Upright, over a background that shows what is transparent."""
    upright = ImageOps.exif_transpose(image)
    rgba = (upright.convert("RGB") if image.mode == "LAB" else upright).convert("RGBA")
    return np.array(Image.alpha_composite(Image.new("RGBA", rgba.size, "teal"), rgba), int)[..., :3]


def assert_only_the_corner_changed(after, before, levels=0):
    after, before = shown(after), shown(before)
    assert np.abs(after[18:] - before[18:]).mean() <= levels
    assert after[:14, :30].mean() <= max(levels, 20 * (levels < 0.1))


@pytest.mark.parametrize(
    ("name", "image", "options", "levels"),
    [
        ("a.jpg", PHOTO, {"quality": 60}, 0.5),
        ("a.jpg", PHOTO, {"quality": 97, "subsampling": 0, "progressive": True}, 0.5),
        ("a.jpg", PHOTO.convert("CMYK"), {}, 1),
        ("a.jpg", PHOTO.convert("L"), {}, 0.5),
        ("a.png", CUT_OUT, {}, 0),
        ("a.png", CUT_OUT.convert("LA"), {}, 0),
        ("a.png", CUT_OUT.quantize(), {}, 0),
        ("a.png", PHOTO.convert("1"), {}, 0),
        ("a.gif", CUT_OUT, {}, 0),
        ("a.webp", CUT_OUT, {"lossless": True}, 0),
        ("a.webp", PHOTO, {}, 2),
        ("a.avif", CUT_OUT, {}, 2),
        ("a.heic", PHOTO, {}, 2),
        ("a.tif", PHOTO, {"compression": "tiff_lzw"}, 0),
        ("a.tif", PHOTO, {"compression": "jpeg"}, 2),
        ("a.tif", PHOTO.convert("LAB"), {}, 0),
        ("a.bmp", PHOTO.quantize(), {}, 0),
        ("a.jp2", PHOTO, {}, 0),
        ("a.ppm", PHOTO, {}, 0),
    ],
)
def test_format_mode_quality_and_transparency_are_kept(tmp_path, name, image, options, levels):
    image.save(tmp_path / name, **options)
    before, after = Image.open(tmp_path / name), rewritten(tmp_path / name)
    assert (after.format, after.mode) == (before.format, before.mode)
    for key in ("quantization", "layer"):
        assert getattr(after, key, None) == getattr(before, key, None)
    assert_only_the_corner_changed(after, before, levels)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic", "tif"])
@pytest.mark.parametrize("keep", [False, True])
def test_profile_and_orientation_always_stay_and_other_tags_if_asked(tmp_path, suffix, keep):
    exif = Image.Exif()
    exif.update(
        {TAG.Orientation: 6, TAG.Artist: "Ada", IFD.GPSInfo: {ExifTags.GPS.GPSAltitude: 35}}
    )
    PHOTO.save(path := tmp_path / f"a.{suffix}", exif=exif.tobytes(), icc_profile=PROFILE)
    after = rewritten(path, keep_metadata=keep)
    tags = after.getexif()
    assert after.info["icc_profile"] == PROFILE
    assert (TAG.Artist in tags, bool(tags.get_ifd(IFD.GPSInfo))) == (keep, keep)
    assert_only_the_corner_changed(after, Image.open(io.BytesIO(path.read_bytes())), 2)


@pytest.mark.parametrize("keep", [False, True])
def test_no_preview_stays_anywhere_in_a_jpeg(tmp_path, keep):
    def segment(marker, content):
        return struct.pack(">HH", marker, len(content) + 2) + content

    def resource_of(kind, content):
        return (
            struct.pack(">4sHHI", b"8BIM", kind, 0, len(content))
            + content
            + bytes(len(content) % 2)
        )

    exif = Image.Exif()
    exif.update({TAG.Make: "Acme", IFD.Exif: {TAG.MakerNote: PREVIEW, TAG.UserComment: PREVIEW}})
    text = base64.encodebytes(PREVIEW).replace(b"\n", b"&#xA;")
    photoshop = resource_of(0x0404, b"\x1c\x02\x78\x00\x05Party") + resource_of(0x040C, PREVIEW)
    extra = segment(0xFFED, b"Photoshop 3.0\0" + photoshop) + segment(0xFFE0, b"JFXX\0" + PREVIEW)
    options = {"exif": exif.tobytes() + PREVIEW, "xmp": b"<x title='Lake'>" + text + b"</x>"}
    content = encode_image(PHOTO, "MPO", save_all=True, append_images=[PHOTO], **options)
    (tmp_path / "a.jpg").write_bytes(content[:2] + extra + content[2:] + PREVIEW)
    rewritten(tmp_path / "a.jpg", keep_metadata=keep)
    after = (tmp_path / "copy.jpg").read_bytes()
    assert (after.count(b"\xff\xd8\xff"), text[400:440] in after) == (1, False)
    assert [word in after for word in (b"Acme", b"Lake", b"Party")] == [keep] * 3


def test_no_preview_stays_in_png_tiff_or_heic(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Title", "Lake")
    chunks.add_text("Thumbnail", base64.b64encode(PREVIEW).decode(), zip=True)
    PHOTO.save(tmp_path / "a.png", pnginfo=chunks)
    assert rewritten(tmp_path / "a.png", keep_metadata=True).text == {
        "Title": "Lake",
        "Thumbnail": "",
    }
    small = PHOTO.resize((48, 32))
    small.encoderinfo = {"tiffinfo": {TAG.NewSubfileType: 1}}
    PHOTO.save(tmp_path / "a.tif", save_all=True, append_images=[small])
    assert rewritten(tmp_path / "a.tif", keep_metadata=True).n_frames == 1
    PHOTO.save(tmp_path / "a.heic", thumbnails=[64])
    assert Image.open(tmp_path / "a.heic").info["thumbnails"]
    assert not rewritten(tmp_path / "a.heic", keep_metadata=True).info["thumbnails"]


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif", "tif", "heic", "mpo"])
def test_every_frame_is_kept_and_changed(tmp_path, suffix):
    image = PHOTO if suffix == "mpo" else CUT_OUT
    first, *rest = (image.rotate(180 * k).rotate(k) for k in range(3))
    options = {"duration": [40, 200, 70], "loop": 3, "lossless": True}
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=rest, **options)
    before, after = Image.open(path), rewritten(path)
    assert (after.n_frames, after.info.get("loop")) == (3, before.info.get("loop"))
    for new, old in zip(ImageSequence.Iterator(after), ImageSequence.Iterator(before), strict=True):
        assert_only_the_corner_changed(new, old, 2)
        assert new.info.get("duration") == old.info.get("duration")


def test_16_bit_gray_is_kept(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 2**16, (64, 96), np.uint16)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    pixels[:16, :32] = 0
    np.testing.assert_array_equal(rewritten(tmp_path / "a.png"), pixels)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(("suffix", "encode"), [("png", encode_png16), ("tif", encode_tiff16)])
def test_16_bit_color_is_kept_with_its_tags(tmp_path, suffix, encode, channels):
    pixels = np.random.default_rng(0).integers(0, 2**16, (64, 96, channels), np.uint16)
    pixels[..., 3:] = 2**16 - 1
    exif = Image.Exif()
    exif.update({TAG.Orientation: 6, IFD.GPSInfo: {ExifTags.GPS.GPSAltitude: 35}})
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(encode(pixels, exif=exif.tobytes(), icc_profile=PROFILE))
    after = rewritten(path, keep_metadata=True)
    assert after.info["icc_profile"] == PROFILE
    assert after.getexif().get_ifd(IFD.GPSInfo) == {ExifTags.GPS.GPSAltitude: 35}
    upright = np.rot90(pixels, -1)
    upright[:16, :32, :3] = 0
    with av.open(str(path.with_stem("copy"))) as oracle:
        stored = next(oracle.decode()).to_ndarray()
    # A TIFF is written upright; a PNG keeps its orientation tag.
    np.testing.assert_array_equal(stored, upright if suffix == "tif" else pixels)


def test_a_mistyped_tag_costs_only_itself(tmp_path):
    exif = Image.Exif()
    exif.update({TAG.Make: "Acme", IFD.GPSInfo: {ExifTags.GPS.GPSAltitudeRef: b"\0", 1: "N"}})
    mistyped = exif.tobytes().replace(b"\0\5\0\1\0\0\0\1\0", b"\0\6\0\2\0\0\0\2x")
    assert mistyped != exif.tobytes()
    PHOTO.save(tmp_path / "a.jpg", exif=mistyped)
    tags = rewritten(tmp_path / "a.jpg", keep_metadata=True).getexif()
    assert (tags[TAG.Make], tags.get_ifd(IFD.GPSInfo)) == ("Acme", {1: "N"})


def test_a_format_that_cannot_be_written_is_named(tmp_path):
    PHOTO.save(tmp_path / "a.jpg", "PCX")
    with pytest.raises(InputError, match=r"a\.jpg: PCX"):
        ImageFile(tmp_path / "a.jpg")


def test_a_short_write_is_an_error_and_keeps_the_older_file(tmp_path):
    write_image(path := tmp_path / "a.jpg", sample_photo())
    older, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(older) - 100, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write"):
            write_image(path, sample_photo())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [item.read_bytes() for item in tmp_path.iterdir()] == [older]


def test_names_that_the_font_lacks_get_numbers_of_their_own():
    assert numbered_key(["女性", "man", "男性", "é", "女性"]) == {
        "女性": "[1]",
        "男性": "[2]",
        "é": "[3]",
    }
