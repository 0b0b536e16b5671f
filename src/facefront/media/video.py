"""Reading a video file a frame at a time, as a player shows it."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from threading import local
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from facefront.base.arrays import Array, Float64Array, UInt8Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.media.containers import check_whole, demux, open_container, video_stream
from facefront.media.images import check_pixels
from facefront.media.orientation import Orientation

_FRAMES_AHEAD = 4
_USUAL_RATE = Fraction(25)
_WIDEST_PIXEL = 8  # times its height; a tag beyond this is a mistake
# These store only the order of decoding, so FFmpeg's guess at a B-frame's time is wrong.
_WITHOUT_PRESENTATION_TIMES = frozenset({"avi", "asf"})

_this_thread = local()


@dataclass(frozen=True)
class Frame:
    """A decoded frame. `grey` and `rgb` convert it each time that they are asked for."""

    stored: av.VideoFrame
    number: int  # from 0
    time: Fraction  # in seconds; always later than that of the frame before
    duration: Fraction
    orientation: Orientation
    pixel_aspect: Fraction  # a stored pixel's width over its height
    rate: Fraction  # the video's average, in frames a second
    video_duration: float | None  # in seconds, if the file tells

    @property
    def grey(self) -> UInt8Array:
        """(height, width), as displayed: upright, and with square pixels."""
        return self._displayed("gray")

    @property
    def rgb(self) -> UInt8Array:
        """(height, width, 3), as displayed: upright, and with square pixels."""
        return self._displayed("rgb24")

    @property
    def shape(self) -> tuple[int, int]:
        """The upright height and width in stored pixels, in which boxes are given to users."""
        height, width = self.stored.height, self.stored.width
        return (width, height) if self.orientation.swap else (height, width)

    @property
    def stretch(self) -> Float64Array:
        """The displayed pixels for each stored one, across and down the upright frame."""
        width, height = self._displayed_size
        stretch = np.array([width / self.stored.width, height / self.stored.height])
        return stretch[::-1] if self.orientation.swap else stretch

    def upright(self, pixel_format: str, width: int = 0, height: int = 0) -> UInt8Array:
        """The pixels turned upright, after scaling to `width` and `height` if they are given."""
        scaled = reformatted(self.stored, width or None, height or None, pixel_format)
        pixels: Array = scaled.to_ndarray()
        if scaled is self.stored:  # the decoder may still refer to it
            pixels = pixels.copy()
        return np.require(self.orientation.upright(pixels), np.uint8, ["C", "W"])

    @property
    def _displayed_size(self) -> tuple[int, int]:
        """Before turning. One side is enlarged, so that no detail is lost."""
        width, height, aspect = self.stored.width, self.stored.height, self.pixel_aspect
        return (round(width * aspect), height) if aspect >= 1 else (width, round(height / aspect))

    def _displayed(self, pixel_format: str) -> UInt8Array:
        return self.upright(pixel_format, *self._displayed_size)


def read_frames(path: Path, on_damage: OnError = raise_error) -> Iterator[Frame]:
    """The frames of a file's main video stream, decoded a little ahead on another thread.

    If frames were lost or damaged, the others still come, and `on_damage` hears of it after the
    last. A file that is cut short, or cannot be read at all, raises InputError after its frames.
    """
    faults: list[Fraction] = []
    with closing(_decode(path, faults)) as frames, ThreadPoolExecutor(1) as decoder:
        ahead = deque(decoder.submit(next, frames, None) for _ in range(_FRAMES_AHEAD))
        while (frame := ahead.popleft().result()) is not None:
            ahead.append(decoder.submit(next, frames, None))
            yield frame
    if faults:
        where = f"{len(faults):,} places, first" if len(faults) > 1 else "one place,"
        on_damage(InputError(f"{path} is damaged in {where} near {float(faults[0]):.2f} s"))


def reformatted(
    frame: av.VideoFrame, width: int | None, height: int | None, pixel_format: str
) -> av.VideoFrame:
    """The frame in another size or pixel format; the same object if it is in these already."""
    # Setting a scaler up takes longer than using it, and threads cannot share one.
    scaler = vars(_this_thread).setdefault(pixel_format, VideoReformatter())
    result: av.VideoFrame = scaler.reformat(frame, width, height, pixel_format, threads=1)
    return result


def _decode(path: Path, faults: list[Fraction]) -> Generator[Frame, None, None]:
    """The frames that can be decoded. The time of each fault is added to `faults`."""
    frame = None
    with open_container(path) as container:
        stream = video_stream(container, path)
        check_pixels(stream.width * stream.height, path)
        stream.thread_type = "SLICE"  # threads that take a frame each swallow the decoder's errors
        clock = _Clock(stream, container.format.name in _WITHOUT_PRESENTATION_TIMES)
        aspect = stream.sample_aspect_ratio or Fraction(1)
        aspect = aspect if 1 / _WIDEST_PIXEL <= aspect <= _WIDEST_PIXEL else Fraction(1)
        length = container.duration / av.time_base if container.duration else None
        orientation, number, reached = Orientation(), 0, Fraction(0)
        for packet in demux(container, path):
            if packet.pts is not None:
                reached = max(reached, (packet.pts + (packet.duration or 0)) * packet.time_base)
            if packet.stream is not stream:
                continue
            for stored in _frames_of(packet, clock, faults):
                check_pixels(stored.width * stored.height, path)
                orientation = orientation if number else _orientation(stored)
                times = clock.place(stored)
                frame = Frame(stored, number, *times, orientation, aspect, clock.rate, length)
                number += 1
                yield frame
        check_whole(container, path, float(reached))
    if frame is None:
        raise InputError(f"cannot read {path}: it has no frames, or is damaged")


def _frames_of(packet: Any, clock: "_Clock", faults: list[Fraction]) -> list[av.VideoFrame]:
    clock.hear_of(packet)
    try:
        frames: list[av.VideoFrame] = packet.decode()
    except av.FFmpegError:
        faults.append(clock.now)
        return []
    faults += [clock.now for frame in frames if frame.is_corrupt]
    return frames


def _orientation(frame: av.VideoFrame) -> Orientation:
    if not frame.side_data or (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return Orientation()
    return Orientation.of_display_matrix(np.frombuffer(matrix, np.int32).tolist())


class _Clock:
    """Gives each frame its time and duration, also where the file's are missing or out of order."""

    def __init__(self, stream: av.VideoStream, by_decoding_order: bool) -> None:
        rates = (stream.average_rate, stream.guessed_rate)
        self.rate = (rates[by_decoding_order] or rates[1] or _USUAL_RATE).limit_denominator(10_000)
        self._tick = stream.time_base or 1 / self.rate
        self._by_decoding_order = by_decoding_order
        self._first_dts: int | None = None
        self._delay: int | None = None  # ticks from a packet's going in to its frame's coming out
        self._last: Fraction | None = None
        self.now = Fraction(0)  # the end of the last frame

    def hear_of(self, packet: Any) -> None:
        if self._first_dts is None:
            self._first_dts = packet.dts

    def place(self, frame: av.VideoFrame) -> tuple[Fraction, Fraction]:
        """The time and duration of the next frame."""
        ticks, duration = frame.pts, frame.duration * self._tick or 1 / self.rate
        if self._by_decoding_order:
            ticks, duration = self._by_dts(frame), 1 / self.rate
        time = self.now if ticks is None else ticks * self._tick
        if self._last is not None and time <= self._last:
            time = self._last + self._tick
        self._last, self.now = time, time + duration
        return time, duration

    def _by_dts(self, frame: av.VideoFrame) -> int | None:
        if frame.dts is None:
            return None
        if self._delay is None:
            self._delay = frame.dts - (self._first_dts or 0)
        return frame.dts - self._delay
