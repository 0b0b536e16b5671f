"""What the copy of a video keeps, and what it must not."""

import base64
import io
import struct
import warnings
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from facefront.media.video import read_frames
from facefront.media.video_writer import open_video_writer

SECRET = "Anna at +48.8583"
GRAY = np.full((48, 64, 3), 120, np.uint8)
RED = np.full((48, 64, 3), (200, 30, 30), np.uint8)
NMEA = b"$GPRMC,120000.00,A,4807.0380,N,01131.0000,E"
X265 = "log-level=none:pools=none:bframes=0"  # with B-frames, a lone frame gets a random time

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rewritten(source, name=None, **options):
    path = Path("out", name or source.name)
    with open_video_writer(path, source, **options) as writer:
        for frame in read_frames(source):
            writer.add(frame)
    return path


def decoded(path, **kind):
    with av.open(str(path)) as container:
        return list(container.decode(**kind or {"video": 0}))


def samples(path):
    return np.hstack([frame.to_ndarray() for frame in decoded(path, audio=0)])


def configured(options=None, **attributes):
    def prepare(stream):
        stream.codec_context.options = options or {}
        for name, value in attributes.items():
            setattr(stream.codec_context, name, value)

    return prepare


def remuxed(source, name, change_stream=None, change_packet=None, **options):
    with av.open(str(source)) as old, av.open(name, "w", container_options=options) as new:
        copies = [new.add_stream_from_template(stream, opaque=True) for stream in old.streams]
        if change_stream:
            change_stream(copies[-1])
        for packet in (packet for packet in old.demux() if packet.size):
            packet.stream = copies[packet.stream.index]
            new.mux(change_packet(packet) if change_packet else packet)
    return Path(name)


def packet_like(packet, content):
    copy = av.Packet(content)
    for name in ("stream", "time_base", "pts", "dts", "duration", "is_keyframe"):
        setattr(copy, name, getattr(packet, name))
    return copy


def box(name, payload):
    return struct.pack(">I4s", 8 + len(payload), name) + payload


def add_to_sample_entry(path, boxes):
    """Insert boxes into an MP4 file's H.264 sample entry. No offset moves, as "moov" is last."""
    data = bytearray(path.read_bytes())
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = data.rindex(name) - 4
        size = int.from_bytes(data[start : start + 4])
        data[start : start + 4] = (size + len(boxes)).to_bytes(4)
    data[start + size : start + size] = boxes
    path.write_bytes(data)
    return path


def filmed_with_sound(name, codec, audio_codec, rate=48_000, delay=0, n_frames=10):
    with av.open(name, "w", container_options={"strict": "experimental"}) as container:
        video = container.add_stream(codec, 25 if not delay else 1, width=64, height=48)
        audio = container.add_stream(audio_codec, rate, {"strict": "experimental"})
        for _ in range(n_frames):
            container.mux(video.encode(av.VideoFrame.from_ndarray(GRAY)))
        container.mux(video.encode())
        tone = np.tile(np.sin(np.arange(rate * 0.4, dtype=np.float32) * 2765 / rate) / 2, (2, 1))
        frame = av.AudioFrame.from_ndarray(tone, "fltp", "stereo")
        frame.sample_rate, frame.pts = rate, delay * rate
        container.mux(audio.encode(frame) + audio.encode())
    return Path(name)


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.mov"])
def test_no_text_stays_in_tracks_chapters_or_attachments(film, name):
    cover = base64.b64encode(bytes(range(256))).decode()

    def tag(stream):
        stream.metadata.update(title=SECRET, handler_name=SECRET, language=SECRET)
        stream.container.metadata.update(comment=SECRET, coverart=cover)
        chapter = {"id": 48, "start": 0, "end": 2, "time_base": Fraction(1, 25)}
        stream.container.set_chapters([chapter | {"metadata": {"title": SECRET}}])
        if name == "a.mkv":
            stream.container.add_attachment("a.txt", "text/plain", b"attached")

    source = film(Path(name), [GRAY] * 3, prepare=tag)
    assert SECRET.encode() in source.read_bytes()
    assert SECRET.encode() not in rewritten(source).read_bytes()
    for keep, title in ((False, "Chapter 1"), (True, SECRET)):
        with av.open(str(copy := rewritten(source, keep_metadata=keep))) as container:
            assert [chapter["metadata"]["title"] for chapter in container.chapters()] == [title]
        assert not any(text in copy.read_bytes() for text in (b"attached", cover.encode()))


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "mov_text"), ("a.mkv", "subrip")])
def test_subtitles_are_named_and_dropped_or_else_whole(name, codec):
    cues = [NMEA, b"Turn on the GPS, we are lost."]
    text = b"".join(
        b"%d\n00:00:0%d,000 --> 00:00:0%d,500\n%b\n\n" % (n, n, n, cues[n]) for n in (0, 1)
    )
    with av.open(io.BytesIO(text), format="srt") as srt, av.open(name, "w") as container:
        video = container.add_stream("libx264", 1, width=64, height=48)
        if codec == "subrip":
            track = container.add_stream_from_template(srt.streams[0])
        else:
            track = container.add_mux_stream(codec, time_base=Fraction(1, 1000))
        for frame in (av.VideoFrame.from_ndarray(GRAY), av.VideoFrame.from_ndarray(RED), None):
            container.mux(video.encode(frame))
        for packet in (packet for packet in srt.demux() if packet.size):
            prefix = packet.size.to_bytes(2) if codec == "mov_text" else b""
            packet.stream = track
            container.mux(packet_like(packet, prefix + bytes(packet)))
    with pytest.warns(UserWarning, match=f"{name}: its subtitle track 1 is left out"):
        content = rewritten(Path(name), keep_metadata=True).read_bytes()
    assert [cue in content for cue in cues] == [False, False]
    content = rewritten(Path(name), keep_subtitles=True).read_bytes()
    assert [cue in content for cue in cues] == [True, True]


def test_user_data_and_captions_in_the_bitstream_are_dropped(film):
    captions = b"\xfcAn\xfcna"

    def sei(kind, payload):
        return b"\0\0\0\1\6" + bytes([kind, len(payload)]) + payload + b"\x80"

    def add_messages(packet):
        messages = sei(5, b"u" * 16 + NMEA) + sei(
            4, b"\xb5\0\x31GA94\3\x42\xff" + captions + b"\xff"
        )
        return packet_like(packet, bytes(packet)[:6] + messages + bytes(packet)[6:])

    source = remuxed(film(Path("plain.ts"), [GRAY] * 12), "a.ts", change_packet=add_messages)
    with pytest.warns(UserWarning, match="closed captions are left out"):
        content = rewritten(source, "a.h264").read_bytes()
    assert (NMEA in content, captions in content) == (False, False)
    content = rewritten(source, "a.h264", keep_subtitles=True).read_bytes()
    assert (NMEA in content, captions in content) == (False, True)


@pytest.mark.parametrize("codec", ["vorbis", "libopus", "aac"])
def test_tags_in_an_audio_header_are_dropped_and_the_sound_stays(codec):
    def add_tags(stream):
        header, tags = stream.codec_context.extradata, SECRET.encode() * 20
        if codec == "vorbis":
            comment = b"\3vorbis" + struct.pack("<III", 0, 1, len(tags)) + tags + b"\1"
            lengths = bytes([2, 30, 255, len(comment) - 255])
            header = lengths + header[3:33] + comment + header[33 + header[2] :]
        stream.codec_context.extradata = header if codec == "vorbis" else header + tags

    plain = filmed_with_sound("plain.mkv", "libx264", codec)
    source = remuxed(plain, "a.mkv", add_tags)
    assert SECRET.encode() in source.read_bytes()
    copy = rewritten(source)
    assert SECRET.encode() not in copy.read_bytes()
    if codec == "vorbis":
        np.testing.assert_array_equal(samples(copy), samples(source))
    else:
        assert samples(copy).std() == pytest.approx(samples(source).std(), rel=0.1)


def test_data_attached_to_audio_packets_is_dropped():
    def attach(packet):
        data = av.packet.PacketSideData(15, 8 + len(NMEA))  # a Matroska BlockAdditional
        data.update((1).to_bytes(8) + NMEA)
        packet.set_sidedata(data)
        return packet

    source = remuxed(filmed_with_sound("plain.mkv", "libx264", "libopus"), "a.mkv", None, attach)
    assert NMEA in source.read_bytes()
    copy = rewritten(source)
    assert NMEA not in copy.read_bytes()
    np.testing.assert_array_equal(samples(copy), samples(source))


@pytest.mark.parametrize("suffix", ["mp4", "webm", "ogv", "ts", "mpg", "flv", "wmv", "mxf", "3gp"])
def test_sound_that_a_container_cannot_hold_is_encoded_again(suffix):
    source = filmed_with_sound("a.mov", "libx264", "pcm_alaw", 8000)
    frames = decoded(rewritten(source, f"a.{suffix}"), audio=0)
    resampler = av.AudioResampler("flt", "mono", 8000)
    sound = np.hstack([new.to_ndarray()[0] for old in frames for new in resampler.resample(old)])
    assert len(sound) / 8000 == pytest.approx(0.4, abs=0.06)
    assert np.abs(np.fft.rfft(sound, 8000)).argmax() == pytest.approx(440, abs=2)


def test_an_empty_audio_track_is_skipped_and_a_late_one_is_not(film):
    source = film(Path("a.ts"), [GRAY] * 12, prepare=lambda s: s.container.add_stream("aac"))
    with av.open(str(rewritten(source))) as container:
        assert [stream.type for stream in container.streams] == ["video"]
    late = filmed_with_sound("late.ts", "libx264", "aac", delay=40, n_frames=42)
    with av.open(str(late)) as container:
        assert container.streams.audio[0].sample_rate == 0
    with av.open(str(rewritten(late))) as container:
        assert sum(packet.size for packet in container.demux(audio=0)) > 1000


@pytest.mark.parametrize("kind", ["mov", "mkv", "codec"])
def test_what_a_crop_hides_is_left_out(film, kind):
    image = np.full((48, 64, 3), 255, np.uint8)
    image[4:40, 6:46] = 60
    if kind == "codec":
        source = film(
            Path("a.mp4"), [image] * 2, prepare=configured({"x264-params": "crop-rect=6,4,18,8"})
        )
    else:
        aperture = box(b"clap", struct.pack(">8i", 40, 1, 36, 1, -6, 1, -2, 1))
        source = add_to_sample_entry(film(Path("a.mov"), [image] * 2), aperture)
    if kind == "mkv":  # FFmpeg translates the crop
        source = remuxed(source, "a.mkv")
    *_, frame = decoded(rewritten(source))
    assert (frame.width, frame.height) == (40, 36)
    assert frame.to_ndarray(format="gray").max() < 90


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.webm", "libvpx", "yuva420p"),
        ("a.mov", "png", "rgba"),
        ("a.mov", "prores_ks", "yuva444p10le"),
    ],
)
def test_what_alpha_hides_is_black(film, name, codec, pixel_format):
    opaque = np.dstack([RED, np.full((48, 64), 255, np.uint8)])
    half = opaque.copy()
    half[:, 32:, 3] = 0
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, 25, {"auto-alt-ref": "0"}, width=64, height=48)
        stream.pix_fmt = pixel_format
        for rgba in (half, opaque):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgba, "rgba")))
        container.mux(stream.encode())
    with pytest.warns(UserWarning, match="written as black|written with 8 bits"):
        first, second = (f.to_ndarray(format="rgb24") for f in decoded(rewritten(Path(name))))
    assert first[:, 36:].max() < 10
    assert np.abs(np.hstack([first[:, :28], second]) - RED[0, 0].astype(int)).mean() < 4


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_hdr10_data_is_kept(film, name):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    options = {"x265-params": f"{X265}:master-display={display}:max-cll=1000,400"}
    prepare = configured(options, pix_fmt="yuv420p10le", color_trc=16, color_primaries=9)
    source = film(Path(name), [GRAY], codec="libx265", prepare=prepare)
    [before], [after] = decoded(source), decoded(rewritten(source))
    assert (after.format.name, after.color_trc) == ("yuv420p10le", 16)
    for kind in ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"):
        assert bytes(after.side_data[kind]) == bytes(before.side_data[kind])


def test_ten_bits_that_webm_cannot_keep_are_named(film):
    prepare = configured(pix_fmt="yuv420p10le", color_trc=18, color_primaries=9, colorspace=9)
    with pytest.warns(UserWarning, match="10-bit frames are written with 8 bits"):
        [frame] = decoded(rewritten(film(Path("a.mp4"), [GRAY], prepare=prepare), "a.webm"))
    assert (frame.color_trc, frame.color_primaries) == (18, 9)
    assert np.abs(frame.to_ndarray(format="rgb24") - GRAY.astype(int)).max() < 4


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_360_degree_and_3d_data_are_kept_or_their_loss_is_named(film, name):
    projection = box(
        b"proj", box(b"prhd", struct.pack(">4i", 0, 90 << 16, 0, 0)) + box(b"equi", bytes(20))
    )
    spherical = box(b"sv3d", box(b"svhd", bytes(4) + SECRET.encode() + b"\0") + projection)
    source = film(Path("plain.mp4"), [GRAY] * 2)
    add_to_sample_entry(source, box(b"st3d", b"\0\0\0\0\1") + spherical)
    before, after = decoded(source)[0], decoded(copy := rewritten(source, name))[0]
    # From MP4, FFmpeg reads Apple's box, which it also writes, and which has no pose.
    is_same = bytes(after.side_data["SPHERICAL"]) == bytes(before.side_data["SPHERICAL"])
    assert projection in copy.read_bytes() if name == "a.mp4" else is_same
    assert bytes(after.side_data["STEREO3D"])[:8] == bytes(before.side_data["STEREO3D"])[:8]
    assert SECRET.encode() not in copy.read_bytes()
    with pytest.warns(UserWarning, match="its (360° projection|3D layout) cannot be kept"):
        rewritten(source, "a.webm")


@pytest.mark.parametrize(
    ("codec", "pixel_format", "transfer", "expected"),
    [
        ("mjpeg", "yuvj422p", 2, "yuv420p"),
        ("libx264", "yuv444p", 1, "yuv420p"),
        ("png", "rgb24", 2, "yuv420p"),
        ("prores_ks", "yuv422p10le", 1, "yuv420p"),
        ("libx264", "yuv422p10le", 18, "yuv420p10le"),
    ],
)
def test_frames_become_420_and_keep_their_colors(film, codec, pixel_format, transfer, expected):
    prepare = configured(pix_fmt=pixel_format, color_trc=transfer)
    source = film(Path("a.mov"), [RED], codec=codec, prepare=prepare)
    with warnings.catch_warnings(record=True, action="always") as caught:
        [before], [after] = decoded(source), decoded(rewritten(source))
    assert after.format.name == expected
    assert len(caught) == ("10" in pixel_format and "10" not in expected)
    old, new = (frame.to_ndarray(format="rgb24").astype(int) for frame in (before, after))
    assert np.abs(new - old).mean() < 3


def test_frames_that_change_size_keep_their_shape_and_detail(film):
    stripes = np.zeros((96, 128, 3), np.uint8)
    stripes[:, ::2] = 255
    parts = [GRAY[:, :32], stripes, GRAY]
    clips = [film(Path(f"{n}.ts"), [image] * 3).read_bytes() for n, image in enumerate(parts)]
    Path("a.ts").write_bytes(b"".join(clips))
    narrow, large, small = (
        f.to_ndarray(format="gray") for f in decoded(rewritten(Path("a.ts")))[::3]
    )
    assert np.abs(large - stripes[..., 0].astype(int)).mean() < 8
    assert np.flatnonzero(narrow[48] > 60).tolist() == list(range(32, 96))
    assert small.min() > 110
