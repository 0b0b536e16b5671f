"""Reading a video's frames by number, in any order, numbered exactly as `read_frames` does.

Timestamps may be uneven, repeated or missing, so they only say roughly where to seek. A keyframe
is then recognized by its position in the file, and frames are counted from it.
"""

import threading
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from facefront.base.errors import InputError
from facefront.media.containers import demux, open_container, video_stream
from facefront.media.video import FORMATS_WITHOUT_PTS, Frame, decode_packets

_RECENT_PIXELS = 64_000_000  # of decoded frames that are kept, so that stepping back is quick
_MIN_SEEK_DISTANCE = 12  # frames; a nearer one is reached sooner by decoding on
_SEEK_MARGIN = 1  # seconds before a keyframe, since some formats overshoot
_TIME_TOLERANCE = 0.001  # seconds, since the frames' times are stored rounded


class Keyframe(NamedTuple):
    """A frame at which decoding can start."""

    number: int
    time: float  # in seconds
    position: int  # of its packet in the file, in bytes


class KeyframeIndex:
    """The keyframes of a video whose frames have these `times`. Threads may share it."""

    def __init__(self, path: Path, times: Sequence[float]) -> None:
        """Decode the video's first frame. The keyframes are listed when first needed."""
        self.path, self._times = path, times
        with closing(_decode_from(path, None)) as frames:
            self.first_frame = next(frames)
        self._keyframes: list[Keyframe] | None = None
        self._lock = threading.Lock()

    def find(self, number: int) -> Keyframe | None:
        """Return the last keyframe up to frame `number`, or None to start from the beginning."""
        with self._lock:
            if self._keyframes is None:
                self._keyframes = self._list_keyframes()
        index = bisect_right(self._keyframes, number, key=lambda keyframe: keyframe.number)
        return self._keyframes[index - 1] if index else None

    def _list_keyframes(self) -> list[Keyframe]:
        """Read the file's packets, and number each keyframe whose time is that of one frame."""
        with open_container(self.path) as container:
            use_dts = container.format.name in FORMATS_WITHOUT_PTS
            is_reordered = video_stream(container, self.path).codec_context.has_b_frames
            positions = {
                ticks * packet.time_base: packet.pos
                for packet in _video_packets(container, self.path)
                if packet.is_keyframe and packet.pos is not None
                if (ticks := packet.dts if use_dts else packet.pts) is not None
            }
        if use_dts and is_reordered:  # only the decoder knows if a keyframe is shown in its turn
            shown = {f.time for f in _decode_from(self.path, None) if f.stored.key_frame}
            positions = {time: positions[time] for time in shown & positions.keys()}
        keyframes = []
        for time, position in positions.items():
            number = bisect_left(self._times, time - _TIME_TOLERANCE)
            if number and bisect_right(self._times, time + _TIME_TOLERANCE) == number + 1:
                keyframes.append(Keyframe(number, float(time), position))
        return sorted(keyframes)


class SeekingReader:
    """One decoder of a video. Reading the frames in order needs no seek."""

    def __init__(self, index: KeyframeIndex) -> None:
        """Prepare to decode from the video's start, with a bounded cache of recent frames."""
        self._index, self._next_number = index, 0
        self._frames = _decode_from(index.path, None)
        height, width = index.first_frame.shape
        self._recent = deque[Frame](maxlen=min(max(_RECENT_PIXELS // (height * width), 1), 100))
        self._lock = threading.Lock()

    def read(self, number: int) -> Frame:
        """Return the frame of this number, or raise `InputError` if the video ends before it."""
        with self._lock:
            if recent := [frame for frame in self._recent if frame.number == number]:
                return recent[0]
            if not 0 <= number - self._next_number < _MIN_SEEK_DISTANCE:
                self._seek(number)
            for frame in self._frames:
                self._next_number = frame.number + 1
                # Some files state their orientation in the first frame alone.
                self._recent.append(replace(frame, orientation=self._index.first_frame.orientation))
                if frame.number == number:
                    return self._recent[-1]
            self._frames, self._next_number = _decode_from(self._index.path, None), 0
            raise InputError(f"cannot read frame {number:,} of {self._index.path}")

    def _seek(self, number: int) -> None:
        """Restart at the last keyframe up to `number`, unless the decoder is already nearer."""
        keyframe = self._index.find(number) if number >= _MIN_SEEK_DISTANCE else None
        start = keyframe.number if keyframe else 0
        if not start <= self._next_number <= number:
            self._frames.close()
            self._frames, self._next_number = _decode_from(self._index.path, keyframe), start


def _decode_from(path: Path, keyframe: Keyframe | None) -> Generator[Frame, None, None]:
    """Yield a video's frames from a keyframe on, or all for None. Only then are times reliable."""
    if keyframe is None:
        with open_container(path) as container:
            yield from decode_packets(container, _video_packets(container, path), path, [])
        return
    for may_seek in (True, False):  # failing that, the packets before it are read and dropped
        with open_container(path) as container:
            if packets := _packets_from(container, path, keyframe, may_seek):
                frames = dropwhile(
                    lambda f: not f.stored.key_frame, decode_packets(container, packets, path, [])
                )
                for number, frame in enumerate(frames, keyframe.number):
                    yield replace(frame, number=number)
                return


def _packets_from(
    container: InputContainer, path: Path, keyframe: Keyframe, may_seek: bool
) -> Iterator[Any] | None:
    """Return the video's packets from a keyframe on, or None if a seek has missed it."""
    if may_seek:
        ticks = (container.start_time or 0) + int((keyframe.time - _SEEK_MARGIN) * av.time_base)
        with suppress(av.FFmpegError):
            container.seek(ticks, stream=None)
    for packet in (packets := _video_packets(container, path)):
        if packet.pos == keyframe.position and packet.is_keyframe:
            return chain([packet], packets)
        if may_seek and (packet.pos or 0) > keyframe.position:
            break
    return None


def _video_packets(container: InputContainer, path: Path) -> Iterator[Any]:
    """Yield the packets of the main video stream, without reading those of the others."""
    stream = video_stream(container, path)
    for other in container.streams:
        if other is not stream:
            other.discard = av.stream.Discard.all
    return (packet for packet in demux(container, path) if packet.stream is stream)
