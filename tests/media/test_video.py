import threading
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from facefront import InputError
from facefront.media.images import Orientation
from facefront.media.video import read_frames
from facefront.media.video_writer import open_video_writer
from facefront.video.sources import VIDEO_SUFFIXES


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def marked(shape=(48, 64)):
    """Dark, with a white top left corner."""
    rgb = np.full((*shape, 3), 30, np.uint8)
    rgb[:16, :16] = 255
    return rgb


def noise(count):
    return np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8)


def rewritten(source, name=None, edit=None, as_rgb=False, **options):
    path = Path("out", name or source.name)
    with open_video_writer(path, source, **options) as writer:
        for frame in read_frames(source):
            if as_rgb:
                writer.add_rgb(frame, frame.upright("rgb24"))
            else:
                writer.add(frame, edit)
    return path


def times(path):
    """As FFmpeg alone gives them."""
    with av.open(str(path.absolute())) as container:
        return [frame.time for frame in container.decode(video=0)]


def duration(path):
    with av.open(str(path.absolute())) as container:
        return container.duration / av.time_base


def sound(path):
    with av.open(str(path.absolute())) as container:
        packets = [packet for packet in container.demux(audio=0) if packet.size]
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in packets]


def is_near(pixels, expected, levels=3):
    return np.abs(pixels - np.asarray(expected, int)).mean() < levels


@pytest.mark.parametrize("name", ["a.mp4", "b:c 视频.MKV", "d.mov"])
def test_uneven_times_duration_and_sound_are_kept(film, name):
    source = film(Path(name), noise(8), [0, 40, 50, 300, 333, 700, 740, 780], sound="aac")
    copy = rewritten(source)
    assert times(copy) == pytest.approx(times(source), abs=1e-3)
    assert duration(copy) == pytest.approx(duration(source), abs=0.025)
    assert sound(copy) == sound(source)


def test_the_last_of_reordered_frames_does_not_outlast_the_video(film):
    times_ms = np.cumsum(range(16, 184, 8)).tolist()
    source = film(Path("a.mp4"), [marked()] * 21, [t - 16 for t in times_ms], sound="aac")
    assert duration(rewritten(source)) == pytest.approx(duration(source), abs=0.03)


@pytest.mark.parametrize("suffix", sorted(VIDEO_SUFFIXES))
def test_every_format_that_is_read_is_written_and_always_alike(film, suffix):
    source = film(Path("a.mp4"), [marked()] * 12)
    first = rewritten(source, f"a{suffix}")
    again = rewritten(first, f"b{suffix}")
    frames = list(read_frames(again))
    assert np.diff([float(frame.time) for frame in frames]) == pytest.approx([0.04] * 11, abs=2e-3)
    assert is_near(frames[-1].rgb, marked(), 5)
    assert rewritten(first, f"c{suffix}").read_bytes() == again.read_bytes()


@pytest.mark.parametrize("suffix", [".mp4", ".hevc", ".webm", ".ogv", ".mpg", ".wmv", ".mjpeg"])
def test_what_was_left_in_freed_memory_does_not_reach_the_file(film, suffix):
    rng = np.random.default_rng(0)

    def litter(planes):  # an edit runs on the encoder's thread, and so shares its heap
        most = rng.choice([2, 64, 32767])
        return [rng.integers(-most, most, size, np.int16) for size in rng.integers(512, 60_000, 20)]

    scene = rng.integers(0, 256, (6, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    source = film(Path("a.mp4"), [scene[:, shift : shift + 64].copy() for shift in range(0, 18, 3)])
    assert len({rewritten(source, f"a{suffix}", litter).read_bytes() for _ in range(12)}) == 1


def test_an_odd_size_repeats_its_last_row_and_column(film):
    source = film(Path("odd.avi"), [255 - marked((47, 63))] * 2, codec="ffv1")
    *_, frame = read_frames(rewritten(source))
    assert (frame.shape, frame.stored.format.name) == ((48, 64), "yuv420p")
    assert np.abs(frame.gray - (255 - marked()[..., 0].astype(int))).max() < 12


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_come_as_a_player_shows_them_and_are_written_so(film, turns, mirrored):
    def tag(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)  # anticlockwise, then mirrored

    def blacken_the_corner(planes):
        planes[0].pixels[:16, :16] = planes[0].black

    stored = np.rot90(marked()[:, ::-1] if mirrored else marked(), -turns)
    source = film(Path("phone.mp4"), [stored] * 2, prepare=tag)
    for path in (source, rewritten(source, as_rgb=True)):
        *_, frame = read_frames(path)
        assert (frame.stored.height, frame.shape) == (len(stored), (48, 64))
        assert is_near(frame.rgb, marked())
        assert (frame.orientation == Orientation()) == (not turns and not mirrored)
    *_, frame = read_frames(rewritten(source, edit=blacken_the_corner))
    assert frame.gray.max() < 60


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(("aspect", "shape"), [(2, (48, 128)), (Fraction(1, 2), (96, 64))])
def test_pixels_that_are_not_square_are_stretched_and_stay_so(film, name, aspect, shape):
    def tag(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)

    source = film(Path(name), [marked()], prepare=tag)
    for path in (source, rewritten(source)):
        [frame] = read_frames(path)
        assert (frame.gray.shape, frame.shape) == (shape, (48, 64))


@pytest.mark.parametrize("as_rgb", [False, True])
@pytest.mark.parametrize(
    ("pixel_format", "tags"),
    [("yuv420p", (1, 1, 1, 1)), ("yuv420p", (5, 2, 5, 6)), ("yuv420p10le", (9, 1, 9, 18))],
)
def test_colours_and_their_tags_are_kept(film, pixel_format, tags, as_rgb):
    names = ("colorspace", "color_range", "color_primaries", "color_trc")

    def tag(stream):
        stream.pix_fmt = pixel_format
        for name, value in zip(names, tags, strict=True):
            setattr(stream.codec_context, name, value)

    source = film(Path("hd.mp4"), [np.full((48, 64, 3), (200, 30, 30), np.uint8)], prepare=tag)
    [before], [after] = read_frames(source), read_frames(rewritten(source, as_rgb=as_rgb))
    assert tuple(getattr(after.stored, name) for name in names) == tags
    assert after.stored.format.components[0].bits == before.stored.format.components[0].bits
    assert is_near(after.rgb, before.rgb)


def test_odd_timelines_play_evenly_for_their_duration(film):
    pictures = [np.roll(marked(), step, axis=1) for step in range(20)]
    clip = film(Path("clip.ts"), pictures, sound="aac").read_bytes()
    Path("joined.ts").write_bytes(clip * 2)
    late = film(Path("late.mkv"), pictures, output_ts_offset="3600")
    for path, count in ((film(Path("b.avi"), pictures), 20), (Path("joined.ts"), 40), (late, 20)):
        copy = rewritten(path, f"{path.stem}.mp4")
        assert np.diff(times(copy)) == pytest.approx([0.04] * (count - 1), abs=1e-3)
        assert duration(copy) == pytest.approx(0.04 * count, abs=0.11)


def test_tags_go_unless_they_are_asked_for(film):
    def tag(stream):
        stream.container.metadata["location"] = "+48.8583+002.2945/"

    source = film(Path("a.mov"), [marked()], prepare=tag)
    assert b"48.8583" not in rewritten(source).read_bytes()
    assert b"48.8583" in rewritten(source, keep_metadata=True).read_bytes()


@pytest.mark.parametrize("contents", [b"", b"not a video at all" * 100])
def test_a_file_that_is_no_video_is_named(contents):
    Path("bad.mp4").write_bytes(contents)
    with pytest.raises(InputError, match=r"cannot read bad\.mp4"):
        list(read_frames(Path("bad.mp4")))


def test_a_codec_without_a_decoder_is_named(film):
    path = film(Path("a.avi"), noise(2), codec="mpeg4")
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"QQQQ"))
    with pytest.raises(InputError, match=r"a\.avi: there is no decoder"):
        list(read_frames(path))


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "mov", "avi", "flv"])
@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
def test_a_video_that_is_cut_short_is_named(film, suffix, options):
    path = film(Path(f"cut.{suffix}"), noise(30), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(InputError, match=r"cut\.\w+ is cut short"):
        list(read_frames(path))


def test_the_frames_after_a_lost_one_still_come(film):
    path, faults = film(Path("lost.mp4"), noise(20)), []
    with av.open(str(path)) as container:
        lost = bytes(list(container.demux())[8])
    path.write_bytes(path.read_bytes().replace(lost, bytes(len(lost))))
    frames = list(read_frames(path, faults.append))
    assert (len(frames), frames[-1].time) == (19, Fraction(19, 25))
    assert ["lost.mp4 is damaged" in str(fault) for fault in faults] == [True]


def test_a_reader_that_stops_early_leaves_no_thread(film):
    before, frames = set(threading.enumerate()), read_frames(film(Path("a.mp4"), [marked()] * 30))
    next(frames)
    frames.close()
    assert set(threading.enumerate()) <= before
