"""Writing a video's frames again, changed, with everything else as it was."""

import re
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from facefront.base.arrays import UInt8Array
from facefront.base.atomic import atomic_write
from facefront.media.containers import demux, moving_pictures, open_container, video_stream
from facefront.media.orientation import Orientation
from facefront.media.planes import Edit, Plane
from facefront.media.video import Frame, reformatted

_FRAMES_BEHIND = 4
_PLANAR = re.compile(r"yuvj?4[0-4][0-4]p(1[02]le)?")
_LOCATION = re.compile(rb"gps|latitude|longitude", re.IGNORECASE)  # drones subtitle their place
_COLOUR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
_RGB_MATRIX, _BT709_MATRIX = 0, 1

# Suffix: container and encoder.
_FORMATS = {
    **dict.fromkeys([".mp4", ".m4v"], ("mp4", "libx264")),
    **dict.fromkeys([".ts", ".mts", ".m2ts"], ("mpegts", "libx264")),
    **dict.fromkeys([".mpg", ".mpeg", ".vob"], ("vob", "mpeg2video")),
    **dict.fromkeys([".wmv", ".asf"], ("asf", "wmv2")),
    ".mov": ("mov", "libx264"),
    ".mkv": ("matroska", "libx264"),
    ".webm": ("webm", "libvpx-vp9"),
    ".avi": ("avi", "libx264"),
    ".3gp": ("3gp", "libx264"),
    ".flv": ("flv", "libx264"),
    ".ogv": ("ogv", "libvpx"),
    ".mxf": ("mxf", "mpeg2video"),
    ".y4m": ("yuv4mpegpipe", "rawvideo"),
    ".h264": ("h264", "libx264"),
    ".hevc": ("hevc", "libx265"),
    ".mjpeg": ("mjpeg", "mjpeg"),
}
_TIMED_BY_RATE = frozenset({"vob", "mxf", "ogv", "yuv4mpegpipe", "h264", "hevc", "mjpeg"})
_QUANTISER = {"qmin": "2", "qmax": "2", "b": "200M"}
_VPX = {"crf": "18", "b": "200M", "deadline": "realtime", "cpu-used": "6"}
# x264's AVX-512 rate control reads memory that it never set, so two runs could differ.
_REPEATABLE = {"x264-params": "cpu-independent=1"}
# Without B-frames every container holds uneven frame times exactly.
_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "18", "bf": "0"} | _REPEATABLE,
    "libx265": {"preset": "ultrafast", "crf": "18", "x265-params": "bframes=0:log-level=none"},
    "libvpx-vp9": _VPX | {"row-mt": "1"},
    "libvpx": _VPX | {"crf": "8"},
    "mpeg2video": _QUANTISER,
    "wmv2": _QUANTISER,
    "mjpeg": _QUANTISER | {"strict": "unofficial"},  # which allows any range of levels
}


class VideoWriter:
    """Takes the frames of one video in order, and encodes them on another thread."""

    def __init__(self, encoder: "_Encoder", thread: ThreadPoolExecutor) -> None:
        self._encoder, self._thread = encoder, thread
        self._waiting: deque[Future[None]] = deque()

    def add(self, frame: Frame, edit: Edit | None = None) -> None:
        """Add the frame. Pixels that `edit` leaves alone are not converted on their way."""
        self._submit(frame, frame.stored, edit)

    def add_rgb(self, frame: Frame, rgb: UInt8Array) -> None:
        """Add upright pixels, of `frame.shape`, in the frame's place."""
        pixels = np.ascontiguousarray(frame.orientation.stored(rgb))
        self._submit(frame, av.VideoFrame.from_ndarray(pixels, format="rgb24"), None)

    def _submit(self, frame: Frame, pixels: av.VideoFrame, edit: Edit | None) -> None:
        self._waiting.append(self._thread.submit(self._encoder.add, frame, pixels, edit))
        self._wait(_FRAMES_BEHIND)

    def _wait(self, most: int) -> None:
        while len(self._waiting) > most:
            self._waiting.popleft().result()


@contextmanager
def open_video_writer(
    path: Path, source: Path, *, keep_metadata: bool = False, threads: int = 1
) -> Iterator[VideoWriter]:
    """Give a writer for the frames of `source`, in the format that the suffix of `path` names.

    Sound, subtitles, chapters, times, orientation, aspect and colour tags are copied. Cover art,
    thumbnails and data tracks never are; other tags are with `keep_metadata`. The file appears
    whole when the block ends, or not at all.
    """
    container, codec = _FORMATS[path.suffix.lower()]
    # The same input gives the same bytes, where Matroska and Ogg would draw random ids.
    options = {"fflags": "+bitexact"}
    if container in ("mp4", "mov", "3gp"):
        options["movflags"] = "+faststart" + "+use_metadata_tags" * keep_metadata
    elif path.suffix.lower() in (".mts", ".m2ts"):
        options["mpegts_m2ts_mode"] = "1"
    with open_container(source) as original, atomic_write(path) as draft:
        try:
            with (
                av.open(str(draft), "w", container, container_options=options) as output,
                ThreadPoolExecutor(1) as thread,
            ):
                encoder = _Encoder(original, source, output, codec, keep_metadata, threads)
                yield (writer := VideoWriter(encoder, thread))
                writer._wait(0)
                encoder.finish()
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror) from error


class _Encoder:
    """Takes its size, pixel format and tags from the first frame. Later ones are made to fit."""

    def __init__(
        self,
        original: InputContainer,
        source: Path,
        output: OutputContainer,
        codec: str,
        keep_metadata: bool,
        threads: int,
    ) -> None:
        self._original, self._output, self._codec, self._threads = original, output, codec, threads
        self._template = video_stream(original, source)
        self._copier = _Copier(original, source, output, keep_metadata)
        self._stream: Any = None
        self._last_pts: int | None = None
        self._durations: dict[int, int] = {}  # of the frames that the codec still holds

    def add(self, frame: Frame, pixels: av.VideoFrame, edit: Edit | None) -> None:
        if self._stream is None:
            self._stream = self._open(frame)
            self._copier.open(self._template, self._stream)
        context, tick = self._stream.codec_context, self._stream.codec_context.time_base
        if pixels.format.is_rgb or pixels.format.has_palette:
            for tag in _COLOUR_TAGS:  # the scaler converts to what the frame is tagged with
                setattr(pixels, tag, getattr(context, tag))
        pixels = reformatted(pixels, context.width, context.height, context.pix_fmt)
        if edit is not None:
            pixels.make_writable()
            edit(_planes(pixels, frame.orientation))
        pts = round(frame.time / tick)
        self._last_pts = pts = pts if self._last_pts is None else max(pts, self._last_pts + 1)
        self._durations[pts] = max(1, round(frame.duration / tick))
        pixels.pts, pixels.time_base, pixels.pict_type = pts, tick, PictureType.NONE
        self._mux(self._stream.encode(pixels))

    def finish(self) -> None:
        self._mux(self._stream.encode())
        self._copier.copy_until(None)

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._copier.copy_until(packet.pts * packet.time_base)
            self._output.mux(packet)

    def _open(self, frame: Frame) -> Any:
        first, codec, container = frame.stored, self._codec, self._output.format.name
        is_deep_hevc = self._template.name == "hevc" and first.format.components[0].bits > 8
        if is_deep_hevc and codec == "libx264" and container in ("mp4", "mov", "matroska"):
            codec = "libx265"  # few players know 10-bit H.264
        rate = (self._template.guessed_rate if container in _TIMED_BY_RATE else None) or frame.rate
        tick = 1 / rate if container in _TIMED_BY_RATE else self._template.time_base
        options = dict(_OPTIONS.get(codec, {}))
        if first.interlaced_frame and codec in ("libx264", "mpeg2video"):
            options["flags"] = "+ildct+ilme"
        stream: Any = self._output.add_stream(codec, rate, options, time_base=tick)
        context = stream.codec_context
        context.width, context.height = first.width, first.height
        context.pix_fmt = _pixel_format(first, codec)
        context.thread_type, context.thread_count = "AUTO", self._threads
        for tag in _COLOUR_TAGS:
            setattr(context, tag, getattr(first, tag))
        if first.format.is_rgb or first.format.has_palette or first.colorspace == _RGB_MATRIX:
            context.colorspace, context.color_range = _BT709_MATRIX, ColorRange.MPEG
        if frame.pixel_aspect != 1:
            context.sample_aspect_ratio = frame.pixel_aspect
        if any(frame.orientation):
            stream.set_display_matrix(frame.orientation.display_matrix)
        if codec == "libx265" and container in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # the one that Apple's players take
        return stream


class _Copier:
    """Copies sound and subtitles, in step with the frames, and the tags."""

    def __init__(
        self, original: InputContainer, source: Path, output: OutputContainer, keep_metadata: bool
    ) -> None:
        self._original, self._source, self._output = original, source, output
        self._keep_metadata = keep_metadata
        self._copies: dict[int, Any] = {}
        self._last_dts: dict[int, int] = {}
        self._packets = demux(original, source)
        self._next: Any = None

    def open(self, video: av.VideoStream, new_video: av.VideoStream) -> None:
        """Add the streams that follow `new_video`."""
        streams, pairs = self._original.streams, list[tuple[Any, Any]]([(video, new_video)])
        for stream in [*streams.audio, *streams.subtitles]:
            try:
                self._copies[stream.index] = self._output.add_stream_from_template(stream)
                pairs.append((stream, self._copies[stream.index]))
            except ValueError:  # the codec is unknown, or the container has no place for it
                self._warn(f"its {stream.type} track {stream.index} cannot be copied")
        if len(moving_pictures(self._original)) > 1:
            self._warn("only its first video track is written")
        for old, new in pairs:
            tags = {k: v for k, v in old.metadata.items() if self._keep_metadata or k == "language"}
            new.metadata.update(tags)
            new.disposition = old.disposition
        if self._keep_metadata:
            self._output.metadata.update(self._original.metadata)
        self._output.set_chapters(self._original.chapters())

    def copy_until(self, seconds: Fraction | None) -> None:
        """Copy the packets up to a time, or all that are left."""
        while self._copies and (packet := self._next or self._read()) is not None:
            if seconds is not None and packet.dts * packet.time_base > seconds:
                self._next = packet
                return
            self._next, packet.stream = None, self._copies[packet.stream.index]
            self._output.mux(packet)

    def _read(self) -> Any:
        for packet in self._packets:
            index = packet.stream.index
            if index not in self._copies or packet.dts is None:
                continue
            if packet.stream.type == "subtitle":
                if self._keep_metadata or not _LOCATION.search(bytes(packet)):
                    return packet
            elif packet.dts >= self._last_dts.get(index, packet.dts):  # clips overlap at a splice
                self._last_dts[index] = packet.dts
                return packet
        return None

    def _warn(self, what: str) -> None:
        warnings.warn(f"{self._source}: {what}", stacklevel=2)


def _pixel_format(frame: av.VideoFrame, codec: str) -> str:
    """The frame's own where the codec takes it, and else the usual one."""
    formats = av.Codec(codec, "w").video_formats
    name, bits = frame.format.name, frame.format.components[0].bits
    wishes = [name] if _PLANAR.fullmatch(name) else []
    wishes += ["yuv420p10le"] * (bits > 8) + ["yuv420p", "yuvj420p"]
    if codec in ("libx264", "libx265") and (frame.width % 2 or frame.height % 2):
        wishes = ["yuv444p"]  # these halve the colours only of even sizes
    return next(one for one in wishes if not formats or one in [f.name for f in formats])


def _planes(frame: av.VideoFrame, orientation: Orientation) -> list[Plane]:
    extra_bits = frame.format.components[0].bits - 8
    is_full_range = frame.color_range == ColorRange.JPEG or "yuvj" in frame.format.name
    planes = []
    for plane, black in zip(frame.planes, (0 if is_full_range else 16, 128, 128), strict=True):
        values = np.frombuffer(memoryview(plane), "<u2" if extra_bits else "u1")
        rows = values.reshape(plane.height, -1)
        planes.append(Plane(orientation.upright(rows[:, : plane.width]), black << extra_bits))
    return planes
