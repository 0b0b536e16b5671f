from pathlib import Path

import numpy as np
import pytest

from facefront import InputError
from facefront.anonymization.review import seeking
from facefront.anonymization.review.following import follow_box
from facefront.anonymization.review.sound import CHUNK_TIME, SAMPLE_RATE, read_sound
from facefront.media.video import read_frames

COUNT = 90
TEXTURE = np.random.default_rng(0).integers(0, 256, (8, 40, 3), np.uint8).repeat(8, 0).repeat(8, 1)
PAN = [TEXTURE[:, 2 * number :][:, :96] for number in range(COUNT)]
UNEVEN = np.random.default_rng(1).integers(5, 90, COUNT).cumsum().tolist()
OPEN_GOP = {"x264-params": "open-gop=1:keyint=14:bframes=3:b-adapt=0:scenecut=0"}


def with_options(options):
    return lambda stream: setattr(stream, "options", {"g": "15", "bf": "2"} | options)


def check_random_access(path, monkeypatch, min_keyframes):
    monkeypatch.setattr(seeking, "_RECENT_PIXELS", 1)
    expected = [(float(f.time), f.gray) for f in read_frames(path, lambda error: None)]
    index = seeking.KeyframeIndex(path, [round(time, 6) for time, _ in expected])
    reader = seeking.SeekingReader(index)
    for number in [len(expected) - 1, *np.random.default_rng(2).permutation(len(expected))[:25]]:
        np.testing.assert_array_equal(reader.read(number).gray, expected[number][1])
    assert len(set(map(index.find, range(len(expected)))) - {None}) >= min_keyframes
    with pytest.raises(InputError, match="cannot read frame"):
        reader.read(len(expected))
    np.testing.assert_array_equal(reader.read(3).gray, expected[3][1])


@pytest.mark.parametrize(
    ("name", "codec", "times", "options", "min_keyframes"),
    [
        ("a.mp4", "libx264", None, {}, 4),
        ("uneven.mp4", "libx264", UNEVEN, {}, 4),
        ("open.mkv", "libx264", UNEVEN, OPEN_GOP, 4),
        ("hevc.mov", "libx265", None, {"x265-params": "log-level=none"}, 4),
        ("a.ts", "libx264", None, {}, 4),
        ("a.mpg", "mpeg2video", None, {}, 0),
        ("a.avi", "libx264", None, {}, 4),
        ("open.avi", "mpeg4", None, {}, 0),
        ("plain.avi", "mpeg4", None, {"bf": "0"}, 4),
        ("a.webm", "libvpx", None, {"bf": "0"}, 4),
    ],
)
def test_any_frame_is_the_one_that_reading_in_order_gives(
    film, monkeypatch, name, codec, times, options, min_keyframes
):
    path = film(Path(name), PAN, times, codec, prepare=with_options(options))
    check_random_access(path, monkeypatch, min_keyframes)


def test_a_recording_that_starts_late_and_repeats_its_timestamps_is_numbered_alike(
    film, monkeypatch
):
    first, second = (
        film(Path("part.ts"), frames, prepare=with_options({})).read_bytes()
        for frames in (PAN, PAN[::-1])
    )
    Path("joined.ts").write_bytes(first[: 3 * 188] + first[30 * 188 :] + second)
    check_random_access(Path("joined.ts"), monkeypatch, 8)


def test_sound_comes_in_chunks_that_join_up(film):
    path = film(Path("a.mov"), PAN + PAN, sound="pcm_s16le")
    samples = np.concatenate([read_sound(path, 0), read_sound(path, 1)])
    end = (CHUNK_TIME + 2) * SAMPLE_RATE
    tone = np.sin(np.arange(end) * 48_000 / SAMPLE_RATE / 9)
    np.testing.assert_allclose(samples[100:end], tone[100:], atol=0.05)
    assert not samples[-SAMPLE_RATE // 2 :].any()


def test_a_box_follows_its_pixels_and_waits_where_they_vanish(film, walk, scene):
    first, *others = read_frames(film(Path("a.mp4"), [*walk, scene(), scene()]))
    boxes, is_found = zip(*follow_box(np.array([48.0, 54, 28, 28]), first, others), strict=True)
    assert is_found == (True,) * 29 + (False,) * 2
    expected = [[48 + 2 * min(number, 29), 54, 28, 28] for number in range(1, 32)]
    np.testing.assert_allclose(boxes, expected, atol=2)
