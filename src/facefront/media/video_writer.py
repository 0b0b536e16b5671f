"""Re-encoding a video's frames, edited, while copying its audio, subtitles and timing."""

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
from facefront.media.containers import demux, open_container, video_stream, video_streams
from facefront.media.images import Edit, Orientation, Plane
from facefront.media.video import Frame, reformat_frame

_MAX_QUEUED_FRAMES = 4
_PLANAR_YUV = re.compile(r"yuvj?4[0-4][0-4]p(1[02]le)?")
_LOCATION = re.compile(rb"gps|latitude|longitude", re.IGNORECASE)  # drones put it in subtitles
_COLOR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
_COLORSPACE_RGB = 0  # FFmpeg's AVCOL_SPC_RGB
_COLORSPACE_BT709 = 1  # FFmpeg's AVCOL_SPC_BT709

# The container and encoder for each suffix.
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
_CONSTANT_RATE_CONTAINERS = ("vob", "mxf", "ogv", "yuv4mpegpipe", "h264", "hevc", "mjpeg")
_QUANTIZER = {"qmin": "2", "qmax": "2", "b": "200M"}
_VPX = {"crf": "18", "b": "200M", "deadline": "realtime", "cpu-used": "6"}
# x264's AVX-512 rate control reads memory that it never set, so two runs could differ.
_REPEATABLE = {"x264-params": "cpu-independent=1"}
# Without B-frames every container holds uneven frame times exactly.
_CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "18", "bf": "0"} | _REPEATABLE,
    "libx265": {"preset": "ultrafast", "crf": "18", "x265-params": "bframes=0:log-level=none"},
    "libvpx-vp9": _VPX | {"row-mt": "1"},
    "libvpx": _VPX | {"crf": "8"},
    "mpeg2video": _QUANTIZER,
    "wmv2": _QUANTIZER,
    "mjpeg": _QUANTIZER | {"strict": "unofficial"},  # which allows any range of levels
}


@contextmanager
def open_video_writer(
    path: Path, source: Path, *, keep_metadata: bool = False, threads: int = 1
) -> Iterator["VideoWriter"]:
    """Open a writer for the frames of the video `source`, in the format of `path`'s suffix.

    Audio, subtitles, chapters, timestamps, orientation, aspect ratio and color tags are copied.
    Cover art, thumbnails and data tracks never are; other tags are with `keep_metadata`. The file
    appears complete when the block ends, or not at all. `threads` is the encoder's thread count.
    """
    container, codec = _FORMATS[path.suffix.lower()]
    options = {"fflags": "+bitexact"}  # or Matroska and Ogg would draw random ids
    if container in ("mp4", "mov", "3gp"):
        options["movflags"] = "+faststart+use_metadata_tags" if keep_metadata else "+faststart"
    elif path.suffix.lower() in (".mts", ".m2ts"):
        options["mpegts_m2ts_mode"] = "1"
    with open_container(source) as original, atomic_write(path) as draft:
        try:
            with (
                av.open(str(draft), "w", container, container_options=options) as output,
                ThreadPoolExecutor(1) as executor,
            ):
                copier = _StreamCopier(original, source, output, keep_metadata)
                yield (writer := VideoWriter(copier, codec, threads, executor))
                writer._flush()
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror) from error


class VideoWriter:
    """An encoder that takes one video's frames in order, and works on a background thread.

    The first frame sets the size, pixel format and color tags. Later frames are converted to fit.
    """

    def __init__(
        self, copier: "_StreamCopier", codec: str, threads: int, executor: ThreadPoolExecutor
    ) -> None:
        """Prepare to encode into `copier`'s output. Use `open_video_writer` to get a writer."""
        self._copier, self._codec, self._threads, self._executor = copier, codec, threads, executor
        self._queue: deque[Future[None]] = deque()
        self._stream: Any = None
        self._last_pts: int | None = None
        self._durations: dict[int, int] = {}  # by pts, of the frames that the codec still holds

    def add(self, frame: Frame, edit: Edit | None = None) -> None:
        """Append a frame, after `edit` has changed its YUV planes. Nothing goes through RGB."""
        self._submit(frame, frame.stored, edit)

    def add_rgb(self, frame: Frame, rgb: UInt8Array) -> None:
        """Append upright RGB pixels, of `frame.shape`, with the timestamp of `frame`."""
        pixels = np.ascontiguousarray(frame.orientation.stored(rgb))
        self._submit(frame, av.VideoFrame.from_ndarray(pixels, format="rgb24"), None)

    def _submit(self, frame: Frame, pixels: av.VideoFrame, edit: Edit | None) -> None:
        """Queue a frame for encoding, and wait if the encoder has fallen too far behind."""
        self._queue.append(self._executor.submit(self._encode, frame, pixels, edit))
        if len(self._queue) > _MAX_QUEUED_FRAMES:
            self._queue.popleft().result()

    def _flush(self) -> None:
        """Wait for the queued frames, drain the codec, and copy the remaining audio."""
        for future in self._queue:
            future.result()
        self._mux(self._stream.encode())
        self._copier.copy_until(None)

    def _encode(self, frame: Frame, pixels: av.VideoFrame, edit: Edit | None) -> None:
        """Convert `pixels` to the output format, apply `edit`, and encode at `frame`'s time."""
        if self._stream is None:
            self._stream = self._add_video_stream(frame)
            self._copier.add_streams(self._stream)
        context = self._stream.codec_context
        if pixels.format.is_rgb or pixels.format.has_palette:
            for tag in _COLOR_TAGS:  # the scaler converts to what the frame is tagged with
                setattr(pixels, tag, getattr(context, tag))
        pixels = reformat_frame(pixels, context.width, context.height, context.pix_fmt)
        if edit is not None:
            pixels.make_writable()
            edit(_yuv_planes(pixels, frame.orientation))
        pts = round(frame.time / context.time_base)
        self._last_pts = pts = pts if self._last_pts is None else max(pts, self._last_pts + 1)
        self._durations[pts] = max(1, round(frame.duration / context.time_base))
        pixels.pts, pixels.time_base, pixels.pict_type = pts, context.time_base, PictureType.NONE
        self._mux(self._stream.encode(pixels))

    def _mux(self, packets: list[Any]) -> None:
        """Write encoded video packets, each after the audio and subtitles that precede it."""
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._copier.copy_until(packet.pts * packet.time_base)
            self._copier.output.mux(packet)

    def _add_video_stream(self, frame: Frame) -> Any:
        """Add and return the output's video stream, configured to match the first `frame`."""
        source, output = self._copier.source_video, self._copier.output
        first, codec, container = frame.stored, self._codec, output.format.name
        is_10_bit_hevc = source.name == "hevc" and first.format.components[0].bits > 8
        if is_10_bit_hevc and codec == "libx264" and container in ("mp4", "mov", "matroska"):
            codec = "libx265"  # few players support 10-bit H.264
        is_constant_rate = container in _CONSTANT_RATE_CONTAINERS
        rate = (source.guessed_rate if is_constant_rate else None) or frame.rate
        time_base = 1 / rate if is_constant_rate else source.time_base
        options = dict(_CODEC_OPTIONS.get(codec, {}))
        if first.interlaced_frame and codec in ("libx264", "mpeg2video"):
            options["flags"] = "+ildct+ilme"
        stream: Any = output.add_stream(codec, rate, options, time_base=time_base)
        context = stream.codec_context
        context.width, context.height = first.width, first.height
        context.pix_fmt = _choose_pixel_format(first, codec)
        context.thread_type, context.thread_count = "AUTO", self._threads
        for tag in _COLOR_TAGS:
            setattr(context, tag, getattr(first, tag))
        if first.format.is_rgb or first.format.has_palette or first.colorspace == _COLORSPACE_RGB:
            context.colorspace, context.color_range = _COLORSPACE_BT709, ColorRange.MPEG
        if frame.pixel_aspect != 1:
            context.sample_aspect_ratio = frame.pixel_aspect
        if any(frame.orientation):
            stream.set_display_matrix(frame.orientation.display_matrix)
        if codec == "libx265" and container in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # the one that Apple's players accept
        return stream


class _StreamCopier:
    """A copier of a video's audio, subtitles, chapters and tags, which does not re-encode them."""

    def __init__(
        self, original: InputContainer, source: Path, output: OutputContainer, keep_metadata: bool
    ) -> None:
        """Prepare to copy from `original`, the open file `source`, to `output`."""
        self.source_video, self.output = video_stream(original, source), output
        self._original, self._source, self._keep_metadata = original, source, keep_metadata
        self._copies: dict[int, Any] = {}  # the output streams, by the index of their input stream
        self._packets = self._iter_packets()
        self._next_packet: Any = None

    def add_streams(self, output_video: av.VideoStream) -> None:
        """Add the audio and subtitle streams after `output_video`, and copy tags and chapters."""
        streams = self._original.streams
        for stream in [*streams.audio, *streams.subtitles]:
            try:
                self._copies[stream.index] = self.output.add_stream_from_template(stream)
            except ValueError:  # the codec is unknown, or the container does not support it
                message = f"{self._source}: its {stream.type} track {stream.index} cannot be copied"
                warnings.warn(message, stacklevel=2)
        if len(video_streams(self._original)) > 1:
            warnings.warn(f"{self._source}: only its first video track is written", stacklevel=2)
        for index, new in ({self.source_video.index: output_video} | self._copies).items():
            old = streams[index]
            tags = {k: v for k, v in old.metadata.items() if self._keep_metadata or k == "language"}
            new.metadata.update(tags)
            new.disposition = old.disposition
        if self._keep_metadata:
            self.output.metadata.update(self._original.metadata)
        self.output.set_chapters(self._original.chapters())

    def copy_until(self, seconds: Fraction | None) -> None:
        """Copy audio and subtitle packets up to a time, or all that are left if it is None."""
        while (packet := self._next_packet or next(self._packets, None)) is not None:
            if seconds is not None and packet.dts * packet.time_base > seconds:
                self._next_packet = packet
                return
            self._next_packet, packet.stream = None, self._copies[packet.stream.index]
            self.output.mux(packet)

    def _iter_packets(self) -> Iterator[Any]:
        """Yield the packets to copy, less overlapping audio and subtitles that name a location."""
        last_dts: dict[int, int] = {}
        for packet in demux(self._original, self._source) if self._copies else ():
            index = packet.stream.index
            if index not in self._copies or packet.dts is None:
                continue
            if packet.stream.type == "subtitle":
                if self._keep_metadata or not _LOCATION.search(bytes(packet)):
                    yield packet
            elif packet.dts >= last_dts.get(index, packet.dts):  # concatenated clips may overlap
                last_dts[index] = packet.dts
                yield packet


def _choose_pixel_format(frame: av.VideoFrame, codec: str) -> str:
    """Return the frame's own pixel format if `codec` supports it, or else a 4:2:0 YUV format."""
    if codec in ("libx264", "libx265") and (frame.width % 2 or frame.height % 2):
        return "yuv444p"  # these subsample chroma only at even sizes
    supported = [pixel_format.name for pixel_format in av.Codec(codec, "w").video_formats or ()]
    preferred = [frame.format.name] if _PLANAR_YUV.fullmatch(frame.format.name) else []
    if frame.format.components[0].bits > 8:
        preferred.append("yuv420p10le")
    preferred += ["yuv420p", "yuvj420p"]
    return next(name for name in preferred if not supported or name in supported)


def _yuv_planes(frame: av.VideoFrame, orientation: Orientation) -> list[Plane]:
    """Return writable, upright views of a planar frame's Y, U and V, with their black levels."""
    extra_bits = frame.format.components[0].bits - 8
    is_full_range = frame.color_range == ColorRange.JPEG or "yuvj" in frame.format.name
    planes = []
    for plane, black in zip(frame.planes, (0 if is_full_range else 16, 128, 128), strict=True):
        values = np.frombuffer(memoryview(plane), "<u2" if extra_bits else "u1")
        rows = values.reshape(plane.height, -1)
        planes.append(Plane(orientation.upright(rows[:, : plane.width]), black << extra_bits))
    return planes
