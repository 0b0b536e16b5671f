"""Encoding a video's frames again, edited, so that they play and look as the original's do."""

import struct
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.codec.context import Flags
from av.format import Flags as FormatFlags
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, VideoReformatter

from facefront.base.arrays import UInt8Array
from facefront.base.atomic import atomic_write
from facefront.media.containers import open_container, read_crop, read_max_frame_size
from facefront.media.frames import (
    COLOR_TAGS,
    FrameFilter,
    bit_depth,
    pad_frame,
    read_side_data,
    yuv_planes,
)
from facefront.media.images import Edit, Plane, check_pixels
from facefront.media.tracks import SUBTITLES_HINT, TrackCopier
from facefront.media.video import Frame

_MAX_QUEUED_FRAMES = 4
_COLORSPACE_RGB = 0  # FFmpeg's AVCOL_SPC_RGB
_COLORSPACE_BT709 = 1  # FFmpeg's AVCOL_SPC_BT709
_HDR_TRANSFERS = (16, 18)  # FFmpeg's AVCOL_TRC_SMPTE2084 (PQ) and AVCOL_TRC_ARIB_STD_B67 (HLG)
_H26X = ("libx264", "libx265")
_DEEP_ENCODERS = (*_H26X, "rawvideo")  # PyAV's libvpx is built for 8 bits
_FULL_RANGE_ENCODERS = (*_DEEP_ENCODERS, "libvpx-vp9")  # which can tag their levels as such
_HEVC_CONTAINERS = ("mp4", "mov", "matroska", "mpegts")
_ENCODERS = {"h264": "libx264", "hevc": "libx265", "vp8": "libvpx", "vp9": "libvpx-vp9"}

# The side data that changes how frames are shown, by FFmpeg's names, as a warning calls it.
_STREAM_SIDE_DATA = {
    "SPHERICAL": "360° projection",
    "STEREO3D": "3D layout",
    "ICC_PROFILE": "color profile",
}
_HDR_SIDE_DATA = dict.fromkeys(["MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"], "HDR10 data")
_DYNAMIC_HDR_SIDE_DATA = {
    "DOVI_METADATA": "Dolby Vision data",
    "DOVI_RPU_BUFFER": "Dolby Vision data",
    "DYNAMIC_HDR_PLUS": "HDR10+ data",
}
_FRAME_SIDE_DATA = (*_STREAM_SIDE_DATA, *_HDR_SIDE_DATA, "DISPLAYMATRIX", "AFD")  # for the encoder
_CAPTIONS = "A53_CC"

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
    "libvpx": _VPX | {"crf": "8", "cpu-used": "-6"},  # a positive speed adapts to the clock
    "mpeg2video": _QUANTIZER,
    "wmv2": _QUANTIZER,
    "mjpeg": _QUANTIZER | {"strict": "unofficial"},  # which allows any range of levels
}


@contextmanager
def open_video_writer(
    path: Path,
    source: Path,
    *,
    keep_metadata: bool = False,
    keep_subtitles: bool = False,
    threads: int = 1,
) -> Iterator["VideoWriter"]:
    """Open a writer for the frames of the video `source`, in the format of `path`'s suffix.

    Sound, timestamps, chapter times, orientation, aspect ratio, color tags and HDR and 360° data
    are kept. Cover art, attachments and data tracks never are. The file appears complete when the
    block ends, or not at all.

    Parameters
    ----------
    keep_metadata
        Copy the tags of the file, its tracks and its chapters, which may give names and positions.
    keep_subtitles
        Copy subtitle tracks and closed captions whole. Otherwise a warning names them.
    threads
        The encoder's thread count.
    """
    container, codec = _FORMATS[path.suffix.lower()]
    options = {"fflags": "+bitexact"}  # or Matroska and Ogg would draw random ids
    if container in ("mp4", "mov", "3gp"):
        options["movflags"] = "+faststart+use_metadata_tags" if keep_metadata else "+faststart"
    elif path.suffix.lower() in (".mts", ".m2ts"):
        options["mpegts_m2ts_mode"] = "1"
    with open_container(source, find_late_audio=True) as original, atomic_write(path) as draft:
        try:
            with (
                av.open(str(draft), "w", container, container_options=options) as output,
                ThreadPoolExecutor(1) as executor,
            ):
                copier = TrackCopier(original, source, output, keep_metadata, keep_subtitles)
                yield (writer := VideoWriter(copier, codec, threads, executor))
                writer._flush()
        except av.FFmpegError as error:
            raise OSError(error.errno, error.strerror) from error


class VideoWriter:
    """An encoder that takes one video's frames in order, and works on a background thread.

    The first frame sets the pixel format and color tags. The size is that of the largest frames;
    smaller ones are enlarged, with black bars if their shape differs.
    """

    def __init__(
        self, copier: TrackCopier, codec: str, threads: int, executor: ThreadPoolExecutor
    ) -> None:
        """Prepare to encode into `copier`'s output. Use `open_video_writer` to get a writer."""
        self._copier, self._codec, self._threads, self._executor = copier, codec, threads, executor
        self._queue: deque[Future[None]] = deque()
        self._stream: Any = None
        self._last_pts: int | None = None
        self._durations: dict[int, int] = {}  # by pts, of the frames that the codec still holds
        self._scaler, self._resizer, self._filter = (
            VideoReformatter(),
            VideoReformatter(),
            FrameFilter(),
        )
        self._side_data = (*_FRAME_SIDE_DATA, *([_CAPTIONS] if copier.keep_subtitles else []))
        self._warned: set[str] = set()

    def add(self, frame: Frame, edit: Edit | None = None) -> None:
        """Append a frame, after the function `edit` has modified its YUV planes in place.

        Nothing goes through RGB.
        """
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
        self._warn_of_frame_losses(frame)
        pixels = self._convert(self._filter.keep_side_data(pixels, self._side_data))
        if edit is not None:
            pixels.make_writable()
            upright = frame.orientation.upright
            edit([Plane(upright(values), black) for values, black in yuv_planes(pixels)])
        pixels = self._fit(pixels)
        pts = round(frame.time / context.time_base)
        self._last_pts = pts = pts if self._last_pts is None else max(pts, self._last_pts + 1)
        self._durations[pts] = max(1, round(frame.duration / context.time_base))
        pixels.pts, pixels.time_base, pixels.pict_type = pts, context.time_base, PictureType.NONE
        self._mux(self._stream.encode(pixels))

    def _convert(self, pixels: av.VideoFrame) -> av.VideoFrame:
        """Convert a frame to the encoder's pixel format and range of levels."""
        context = self._stream.codec_context
        if pixels.format.is_rgb or pixels.format.has_palette:
            for tag in COLOR_TAGS:  # the scaler converts to what the frame is tagged with
                setattr(pixels, tag, getattr(context, tag))
        converted: av.VideoFrame = self._scaler.reformat(
            pixels, format=context.pix_fmt, dst_color_range=context.color_range, threads=1
        )
        return converted

    def _fit(self, pixels: av.VideoFrame) -> av.VideoFrame:
        """Scale and pad a frame to the encoder's size, keeping its shape."""
        width, height = self._stream.width, self._stream.height
        if not (0 <= width - pixels.width <= 1 and 0 <= height - pixels.height <= 1):
            if (scale := min(width / pixels.width, height / pixels.height)) < 1:
                self._warn_once(f"its larger frames are scaled down to fit {width}x{height}")
            size = max(1, round(scale * pixels.width)), max(1, round(scale * pixels.height))
            pixels = self._resizer.reformat(pixels, *size, interpolation="BICUBIC", threads=1)
        is_fitted = (pixels.width, pixels.height) == (width, height)
        return pixels if is_fitted else pad_frame(pixels, width, height)

    def _warn_of_frame_losses(self, frame: Frame) -> None:
        """Warn if a frame had transparency, or has captions that are left out."""
        if frame.is_flattened:
            self._warn_once("what is transparent in it is written as black")
        if not self._copier.keep_subtitles and _CAPTIONS in read_side_data(frame.stored):
            self._warn_once(f"its closed captions are left out: {SUBTITLES_HINT}")

    def _warn_once(self, message: str) -> None:
        """Warn of a loss, unless an earlier frame did."""
        if message not in self._warned:
            self._warned.add(message)
            self._copier.warn(message)

    def _mux(self, packets: list[Any]) -> None:
        """Write encoded video packets, each after the audio and subtitles that precede it."""
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._copier.copy_until(packet.pts * packet.time_base)
            self._copier.output.mux(packet)

    def _add_video_stream(self, frame: Frame) -> Any:
        """Add and return the output's video stream, configured to match the first `frame`."""
        source, output = self._copier.source_video, self._copier.output
        first, container = frame.stored, output.format.name
        side_data = read_side_data(first)
        stream, codec = self._create_stream(first, side_data)
        context = stream.codec_context
        is_constant_rate = container in _CONSTANT_RATE_CONTAINERS
        context.framerate = (source.guessed_rate if is_constant_rate else None) or frame.rate
        time_base = 1 / context.framerate if is_constant_rate else source.time_base
        stream.time_base = context.time_base = time_base
        context.options = _encoder_options(codec, first, side_data)
        context.thread_type, context.thread_count = "AUTO", self._threads
        width, height = map(
            max, read_max_frame_size(self._copier.source), (first.width, first.height)
        )
        check_pixels(width * height, self._copier.source)
        step = 2 if codec in _H26X else 1  # these subsample chroma only at even sizes
        context.width, context.height = width + width % step, height + height % step
        _set_colors(context, first, source.name)
        if (bits := context.format.components[0].bits) < bit_depth(first):
            self._copier.warn(f"its {bit_depth(first)}-bit frames are written with {bits} bits")
        if frame.pixel_aspect != 1:
            context.sample_aspect_ratio = frame.pixel_aspect
        if any(frame.orientation):
            stream.set_display_matrix(frame.orientation.display_matrix)
        if codec == "libx265" and container in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # the one that Apple's players accept
        return stream

    def _create_stream(self, first: av.VideoFrame, side_data: dict[str, bytes]) -> tuple[Any, str]:
        """Add a video stream that has the source's side data if it can. Return it and its encoder.

        PyAV sets a stream's side data only by copying all of it from a stream of the same codec.
        """
        source, output, codec = self._copier.source_video, self._copier.output, self._codec
        allows_hevc = codec == "libx264" and output.format.name in _HEVC_CONTAINERS
        if allows_hevc and _keeps_depth(first, source.name) and source.name != "h264":
            codec = "libx265"  # few players support 10-bit H.264
        own_codec = _ENCODERS.get(source.name or "", "")
        alternatives = _H26X if allows_hevc else ("libvpx",) if codec == "libvpx-vp9" else ()
        lost = dict(_DYNAMIC_HDR_SIDE_DATA)
        if (
            side_data.keys() & (_STREAM_SIDE_DATA | _HDR_SIDE_DATA).keys()
            and (own_codec in (codec, *alternatives) or output.format.name == "matroska")
            and own_codec
            and not side_data.keys() & lost.keys()
            and not any(read_crop(source, self._copier.source))
        ):
            codec, stream = own_codec, _add_encoder_like(output, source)
        else:
            stream = output.add_stream(codec)
            lost |= _STREAM_SIDE_DATA | ({} if codec in _H26X else _HDR_SIDE_DATA)
        for name in sorted({lost[kind] for kind in side_data if kind in lost}):
            self._copier.warn(f"its {name} cannot be kept")
        return stream, codec


def _add_encoder_like(output: Any, source: av.VideoStream) -> Any:
    """Add a stream that encodes with the codec of `source`, and has its side data."""
    stream = output.add_stream_from_template(source, opaque=False)
    context = stream.codec_context
    context.extradata, context.bit_rate, context.level = None, 0, -99  # FFmpeg's AV_LEVEL_UNKNOWN
    context.flags = (
        Flags.global_header if output.format.flags & FormatFlags.global_header.value else 0
    )
    if source.name == "vp9":
        context.profile = "Profile 0"  # 8-bit 4:2:0
    output.container_options["strict"] = "unofficial"  # or MP4 leaves out 360° and 3D data
    return stream


def _keeps_depth(frame: av.VideoFrame, source_codec: str | None) -> bool:
    """Tell whether a video needs 10 bits: it is HDR, or its viewers play 10 bits already."""
    is_for_viewing = "420" in frame.format.name or source_codec == "hevc"
    return bit_depth(frame) > 8 and (is_for_viewing or frame.color_trc in _HDR_TRANSFERS)


def _set_colors(context: Any, frame: av.VideoFrame, source_codec: str | None) -> None:
    """Give an encoder a 4:2:0 pixel format, which every player takes, and `frame`'s color tags."""
    for tag in COLOR_TAGS:
        setattr(context, tag, getattr(frame, tag))
    is_deep = context.name in _DEEP_ENCODERS and _keeps_depth(frame, source_codec)
    context.pix_fmt = "yuv420p10le" if is_deep else "yuv420p"
    if frame.format.is_rgb or frame.format.has_palette or frame.colorspace == _COLORSPACE_RGB:
        context.colorspace, context.color_range = _COLORSPACE_BT709, ColorRange.MPEG
    if context.name == "mjpeg":
        context.color_range = ColorRange.JPEG
    elif "420" not in frame.format.name or context.name not in _FULL_RANGE_ENCODERS:
        context.color_range = ColorRange.MPEG  # players that ignore the tag assume it
    elif frame.format.name == "yuvj420p" and context.name in _H26X:
        context.pix_fmt = "yuvj420p"  # so that frames need no conversion


def _encoder_options(
    codec: str, frame: av.VideoFrame, side_data: dict[str, bytes]
) -> dict[str, str]:
    """Return an encoder's options for a video that starts with `frame`, which has `side_data`."""
    options = dict(_CODEC_OPTIONS.get(codec, {}))
    if frame.interlaced_frame and codec in ("libx264", "mpeg2video"):
        options["flags"] = "+ildct+ilme"
    if codec not in _H26X:
        return options
    options["a53cc"] = "1"  # frames still have captions only if those were asked for
    is_x265, key = codec == "libx265", f"{codec.removeprefix('lib')}-params"
    if mastering := side_data.get("MASTERING_DISPLAY_METADATA"):
        # Ten fractions: x and y of red, green, blue and white, then the least and most light.
        *fractions, has_primaries, has_luminance = struct.unpack_from("22i", mastering)
        if has_primaries and has_luminance and all(fractions[1::2]):
            values = np.divide(fractions[::2], fractions[1::2]) * ([50_000] * 8 + [10_000] * 2)
            display = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})"
            name = "master-display" if is_x265 else "mastering-display"
            options[key] += f":{name}={display.format(*np.rint(values).astype(int))}"
    if light := side_data.get("CONTENT_LIGHT_LEVEL"):
        peak, average = struct.unpack_from("2I", light)
        options[key] += f":{'max-cll' if is_x265 else 'cll'}={peak},{average}"
    return options
