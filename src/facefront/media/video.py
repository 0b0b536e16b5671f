"""Reading a video file, a stream on stdin or a camera one frame at a time, as a player shows it."""

import re
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from threading import local
from typing import Any

import av
import numpy as np
from av.codec.context import Flags
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from facefront.base.arrays import Array, Float64Array, UInt8Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.media.containers import (
    check_not_truncated,
    demux,
    open_container,
    read_crop,
    video_stream,
)
from facefront.media.frames import COLOR_TAGS, FrameFilter, flatten_alpha, read_side_data
from facefront.media.images import Orientation, check_pixels
from facefront.media.isobmff import Margins

_PREFETCH = 4  # frames
_DEFAULT_RATE = Fraction(25)  # frames a second
_MAX_PIXEL_ASPECT = 8  # a tag beyond this is a mistake
_STREAM_PROBE_TIME = 500_000  # microseconds of a stream that are read before its first frame
# These store only the order of decoding, so FFmpeg's guess at a B-frame's time is wrong.
FORMATS_WITHOUT_PTS = frozenset({"avi", "asf"})
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own ignore WebM's alpha

_thread_scalers = local()


@dataclass(frozen=True)
class Frame:
    """A decoded video frame. `gray` and `rgb` convert it each time that they are read."""

    stored: av.VideoFrame  # not yet upright, but without what the file's crop or alpha hides
    number: int  # from 0
    time: Fraction  # in seconds; always later than that of the frame before
    duration: Fraction  # in seconds
    orientation: Orientation
    pixel_aspect: Fraction  # a stored pixel's width over its height
    rate: Fraction  # the video's average, in frames a second
    video_duration: float | None  # in seconds, if the file tells
    is_flattened: bool = False  # whether it had transparency, and was laid over black

    @property
    def gray(self) -> UInt8Array:
        """The (height, width) pixels as displayed: upright, and square."""
        return self.upright("gray", *self._displayed_size)

    @property
    def rgb(self) -> UInt8Array:
        """The (height, width, 3) pixels as displayed: upright, and square."""
        return self.upright("rgb24", *self._displayed_size)

    @property
    def shape(self) -> tuple[int, int]:
        """The upright height and width in stored pixels, in which boxes are given to users."""
        height, width = self.stored.height, self.stored.width
        return (width, height) if self.orientation.swap else (height, width)

    @property
    def stretch(self) -> Float64Array:
        """The (x, y) factors from stored pixels to displayed ones, in the upright frame."""
        factors = np.divide(self._displayed_size, (self.stored.width, self.stored.height))
        return np.asarray(factors[::-1] if self.orientation.swap else factors)

    def upright(self, pixel_format: str, width: int = 0, height: int = 0) -> UInt8Array:
        """Convert to an FFmpeg pixel format, resize if a size is given, and rotate upright."""
        scaled = reformat_frame(self.stored, width or None, height or None, pixel_format)
        pixels: Array = scaled.to_ndarray()
        if scaled is self.stored:  # the decoder may still refer to it
            pixels = pixels.copy()
        return np.require(self.orientation.upright(pixels), np.uint8, ["C", "W"])

    @property
    def _displayed_size(self) -> tuple[int, int]:
        """The width and height with square pixels, before rotation. No side is shrunk."""
        width, height, aspect = self.stored.width, self.stored.height, self.pixel_aspect
        return (round(width * aspect), height) if aspect >= 1 else (width, round(height / aspect))


def is_stream(path: Path) -> bool:
    """Tell whether `path` is "-" for stdin or a camera's number, and no file has that name."""
    return bool(re.fullmatch("-|[0-9]{1,2}", str(path))) and not path.exists()


def read_frames(path: Path, on_damage: OnError = raise_error) -> Iterator[Frame]:
    """Yield the frames of a video file, or of stdin or a camera if `is_stream(path)`.

    If frames were lost or damaged, the others still come, and `on_damage` is called after the
    last. A file that is cut short, or cannot be read at all, raises `InputError` after its frames.
    """
    faults: list[Fraction] = []
    if is_stream(path):  # not prefetched, since a thread that waits for input outlasts Ctrl-C
        try:
            with _open_stream(str(path)) as container:
                yield from decode_packets(container, container.demux(), path, faults, is_live=True)
        except (av.FFmpegError, IndexError) as error:
            name = "stdin" if str(path) == "-" else "a camera, and no file has that name"
            raise InputError(f"cannot read {path} as {name}: {error}") from error
    else:
        with open_container(path) as container:
            yield from _prefetch(
                decode_packets(container, _demux_whole(container, path), path, faults)
            )
    if faults:
        where = f"{len(faults):,} places, first" if len(faults) > 1 else "one place,"
        on_damage(InputError(f"{path} is damaged in {where} near {float(faults[0]):.2f} s"))


def reformat_frame(
    frame: av.VideoFrame, width: int | None, height: int | None, pixel_format: str
) -> av.VideoFrame:
    """Convert a frame to another size or pixel format. One that has both is returned as it is."""
    # Setting a scaler up takes longer than using it, and threads cannot share one.
    scaler = vars(_thread_scalers).setdefault(pixel_format, VideoReformatter())
    result: av.VideoFrame = scaler.reformat(frame, width, height, pixel_format, threads=1)
    return result


def _open_stream(name: str) -> InputContainer:
    """Open stdin for the name "-", and otherwise the camera with that number."""
    if name == "-":
        # Unbuffered, so that a read returns what has arrived and does not wait for more.
        stdin = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
        options = {"analyzeduration": str(_STREAM_PROBE_TIME)}
        return av.open(stdin, "r", options=options, metadata_errors="replace")
    device, device_format, options = _camera_device(int(name))
    return av.open(device, "r", device_format, options)


def _camera_device(number: int) -> tuple[str, str, dict[str, str]]:
    """Return FFmpeg's device name, input format and options for a camera on this system."""
    if sys.platform == "darwin":
        return f"{number}:none", "avfoundation", {"framerate": "30"}
    if sys.platform == "win32":
        cameras = [d for d in av.enumerate_input_devices("dshow") if "video" in d.media_types]
        return f"video={cameras[number].name}", "dshow", {}
    return f"/dev/video{number}", "v4l2", {}


def _prefetch(frames: Generator[Frame, None, None]) -> Iterator[Frame]:
    """Yield the frames, while another thread decodes the next few."""
    with closing(frames), ThreadPoolExecutor(1) as decoder:
        ahead = deque(decoder.submit(next, frames, None) for _ in range(_PREFETCH))
        while (frame := ahead.popleft().result()) is not None:
            ahead.append(decoder.submit(next, frames, None))
            yield frame


def _demux_whole(container: InputContainer, path: Path) -> Iterator[Any]:
    """Yield a file's packets, and then raise `InputError` if it was cut short."""
    end_time = Fraction(0)
    for packet in demux(container, path):
        if packet.pts is not None:
            end_time = max(end_time, (packet.pts + (packet.duration or 0)) * packet.time_base)
        yield packet
    check_not_truncated(container, path, float(end_time))


def decode_packets(
    container: InputContainer,
    packets: Iterable[Any],
    path: Path,
    faults: list[Fraction],
    is_live: bool = False,
) -> Generator[Frame, None, None]:
    """Yield the frames of the main video stream, and append the time of each fault to `faults`.

    With `is_live`, `path` names no file, and times count from the first frame.
    """
    stream = video_stream(container, path)
    check_pixels(stream.width * stream.height, path)
    margins = Margins() if is_live else read_crop(stream, path)
    decoder, cropper = _open_decoder(stream), FrameFilter()
    clock = _FrameClock(container, stream)
    aspect = stream.sample_aspect_ratio or Fraction(1)
    aspect = aspect if 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT else Fraction(1)
    length = container.duration / av.time_base if container.duration else None
    number = 0
    for packet in packets:
        frames = _decode_packet(decoder, packet, clock, faults) if packet.stream is stream else []
        for decoded in frames:
            check_pixels(decoded.width * decoded.height, path)
            time, duration = clock.advance(decoded)
            if number == 0:
                orientation, start = _read_orientation(decoded), time if is_live else 0
            stored = flatten_alpha(cropped := cropper.crop(decoded, margins))
            yield Frame(
                stored,
                number,
                time - start,
                duration,
                orientation,
                aspect,
                clock.rate,
                length,
                is_flattened=stored is not cropped,
            )
            number += 1
    if number == 0:
        raise InputError(f"cannot read {path}: it has no frames, or is damaged")


def _open_decoder(stream: av.VideoStream) -> Any:
    """Return a decoder for a stream that applies the codec's crop exactly, and decodes alpha."""
    decoder: Any = stream.codec_context
    if stream.name in _ALPHA_DECODERS and "alpha_mode" in map(str.lower, stream.metadata):
        decoder = av.CodecContext.create(_ALPHA_DECODERS[stream.name], "r")
        for tag in COLOR_TAGS:
            setattr(decoder, tag, getattr(stream.codec_context, tag))
    decoder.flags |= Flags.unaligned  # or it crops less on the left, to keep rows aligned
    decoder.thread_type = "SLICE"  # threads that take a frame each swallow the decoder's errors
    return decoder


def _decode_packet(
    decoder: Any, packet: Any, clock: "_FrameClock", faults: list[Fraction]
) -> list[av.VideoFrame]:
    """Return a packet's frames, and append the time to `faults` if a frame is lost or corrupt."""
    if clock.first_dts is None:
        clock.first_dts = packet.dts
    try:
        frames: list[av.VideoFrame] = decoder.decode(packet)
    except av.FFmpegError:
        faults.append(clock.now)
        return []
    faults += [clock.now for frame in frames if frame.is_corrupt]
    return frames


def _read_orientation(frame: av.VideoFrame) -> Orientation:
    """Return the rotation and mirroring that a frame's display matrix asks for."""
    if (matrix := read_side_data(frame).get("DISPLAYMATRIX")) is None:
        return Orientation()
    return Orientation.of_display_matrix(np.frombuffer(matrix, np.int32).tolist())


class _FrameClock:
    """Gives each frame its time and duration, also where the file's are missing or out of order."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        """Read the stream's frame rate and time base, and choose which timestamps to trust."""
        use_dts = container.format.name in FORMATS_WITHOUT_PTS
        rate = stream.guessed_rate if use_dts else stream.average_rate or stream.guessed_rate
        self.rate = (rate or _DEFAULT_RATE).limit_denominator(10_000)
        self.first_dts: int | None = None
        self.now = Fraction(0)  # the end of the last frame, in seconds
        self._time_base, self._use_dts = stream.time_base or 1 / self.rate, use_dts
        self._delay: int | None = None  # ticks from a packet's going in to its frame's coming out
        self._last_time: Fraction | None = None
        self._end = Fraction(container.duration or 0, av.time_base)
        self._min_duration = 1 / self.rate

    def advance(self, frame: av.VideoFrame) -> tuple[Fraction, Fraction]:
        """Return the time and duration of the next frame, in seconds."""
        ticks, duration = frame.pts, frame.duration * self._time_base or 1 / self.rate
        if self._use_dts:
            ticks, duration = self._pts_from_dts(frame), 1 / self.rate
        time = self.now if ticks is None else ticks * self._time_base
        if self._last_time is not None and time <= self._last_time:
            time = self._last_time + self._time_base
        self._min_duration = min(self._min_duration, duration)
        if time <= self._end < time + duration:  # with B-frames, it may state another's duration
            duration = max(self._end - time, self._min_duration)
        self._last_time, self.now = time, time + duration
        return time, duration

    def _pts_from_dts(self, frame: av.VideoFrame) -> int | None:
        """Estimate a frame's presentation timestamp from its decoding timestamp."""
        if frame.dts is None:
            return None
        if self._delay is None:
            self._delay = frame.dts - (self.first_dts or 0)
        return frame.dts - self._delay
