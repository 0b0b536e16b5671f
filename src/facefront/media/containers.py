"""Opening video containers, demuxing them onto one timeline, and reading their crop and length."""

import mmap
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.codec.context import Flags
from av.container import InputContainer
from av.stream import Discard, Disposition

from facefront.base.errors import InputError
from facefront.media.isobmff import FileData, Margins, clean_aperture_margins, find_boxes

_MAX_START_TIME = 1  # seconds; a clip that starts later is shifted to start at 0
_MAX_GAP = 10  # seconds; in a format that can be concatenated, a longer gap starts a new clip
_AUDIO_TOLERANCE = 0.05  # seconds by which audio timestamps, which FFmpeg guesses, may go back
_CONCATENABLE_FORMATS = ("mpegts", "mpeg", "ogg")
_FORMATS_WITH_DURATION = ("flv", "asf", "mxf")  # their header states it
_STILL_IMAGES = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
_MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"
_MATROSKA_TRACKS = (0x18538067, 0x1654AE6B)  # the ids of Segment and Tracks
_MATROSKA_VIDEO = (0xAE, 0xE0)  # the ids of TrackEntry and Video
_MATROSKA_CROPS = (0x54CC, 0x54BB, 0x54DD, 0x54AA)  # the ids of PixelCropLeft, Top, Right, Bottom
_INTRA_PROBE_INTERVAL = 16  # frames, where every frame is a keyframe
_LONG_PROBE = {"probesize": "200M", "analyzeduration": "600M"}  # bytes and microseconds
_MP4_CONTENT_BOXES = (b"mdat", b"moov", b"moof")


def open_container(path: Path, find_late_audio: bool = False) -> InputContainer:
    """Open a video file for reading, or raise InputError naming it.

    With `find_late_audio`, FFmpeg reads on to learn the format of sound that starts late.
    """
    try:
        # An absolute path, or FFmpeg would take the start of "a:b.mp4" for a protocol.
        container = av.open(str(path.absolute()), metadata_errors="replace")
        contexts = (stream.codec_context for stream in container.streams.audio)
        if find_late_audio and any(context and not context.sample_rate for context in contexts):
            container.close()
            return av.open(container.name, metadata_errors="replace", container_options=_LONG_PROBE)
    except av.FFmpegError as error:
        _check_file_size(path)
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return container


def video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return a container's video streams, leaving out cover art and thumbnails."""
    return [stream for stream in container.streams.video if not stream.disposition & _STILL_IMAGES]


def video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    """Return the main video stream. Raises InputError if there is none or it has no decoder."""
    if not (streams := video_streams(container)):
        raise InputError(f"cannot read {path}: it holds no video")
    if streams[0].codec_context is None:
        raise InputError(f"cannot read {path}: there is no decoder for its video codec")
    return streams[0]


def read_crop(stream: av.VideoStream, path: Path) -> Margins:
    """Return what an MP4 or Matroska file tells players to crop, which decoders do not apply."""
    container = stream.container.format.name
    if not container.startswith(("mov", "matroska")):
        return Margins()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if container.startswith("matroska"):
            return _read_matroska_crop(data)
        for track in find_boxes(data, "moov/trak"):
            for header in find_boxes(data, "tkhd", track):
                offset = header.start + (20 if data[header.start] else 12)  # by the box's version
                if int.from_bytes(data[offset : offset + 4]) != stream.id:
                    continue
                for box in find_boxes(data, "mdia/minf/stbl/stsd/*/clap", track):
                    payload = bytes(data[box.start : box.end])
                    return clean_aperture_margins(payload, stream.width, stream.height)
    return Margins()


def read_max_frame_size(path: Path) -> tuple[int, int]:
    """Return the greatest width and height of a video's frames, as cropped.

    Only keyframes are decoded, since that is where the size changes.
    """
    with open_container(path) as container:
        stream, sizes, keyframe_run = video_stream(container, path), {(0, 0)}, 0
        left, top, right, bottom = read_crop(stream, path)
        context = stream.codec_context
        context.options, context.thread_count = {"skip_loop_filter": "all", "skip_idct": "all"}, 1
        context.flags |= Flags.unaligned  # as when the frames are read
        for other in container.streams:
            other.discard = Discard.default if other is stream else Discard.all
        with suppress(av.FFmpegError):  # damage is reported as the frames are read
            for packet in container.demux(stream):
                keyframe_run = keyframe_run + 1 if packet.is_keyframe else 0
                if keyframe_run % _INTRA_PROBE_INTERVAL == 1 or not packet.size:
                    with suppress(av.FFmpegError):
                        sizes |= {(frame.width, frame.height) for frame in context.decode(packet)}
                        sizes.add((context.width, context.height))  # of a frame that it holds back
    widths, heights = zip(*sizes, strict=True)
    return max(widths) - left - right, max(heights) - top - bottom


def demux(container: InputContainer, path: Path) -> Iterator[Any]:
    """Yield the packets of all streams, with continuous timestamps.

    A late start is shifted to 0, and in concatenated files each clip follows the one before.
    """
    start = Fraction(container.start_time or 0, av.time_base)
    clip_offsets = [-start if abs(start) > _MAX_START_TIME else Fraction(0)]
    is_concatenable = container.format.name in _CONCATENABLE_FORMATS
    timelines = defaultdict[int, _StreamTimeline](lambda: _StreamTimeline(clip_offsets[0]))
    try:
        for packet in container.demux():
            if packet.pts is not None or packet.dts is not None:
                timelines[packet.stream.index].shift(packet, clip_offsets, is_concatenable)
            yield packet
    except av.FFmpegError as error:
        _check_file_size(path)
        raise InputError(f"cannot read {path} to its end: {error.strerror}") from error


def check_not_truncated(container: InputContainer, path: Path, end_time: float) -> None:
    """Raise InputError if a video file is cut short, which FFmpeg treats as a normal end.

    `end_time` is the latest end of any packet that was read, in seconds.
    """
    _check_file_size(path)
    length = (container.duration or 0) / av.time_base
    tolerance = max(0.3, length / 50)  # seconds
    if container.format.name in _FORMATS_WITH_DURATION and end_time < length - tolerance:
        raise InputError(f"{path} is cut short: it breaks off at {end_time:.1f} of {length:.1f} s")


@dataclass
class _StreamTimeline:
    """The state that keeps one stream's timestamps continuous. Times are in seconds."""

    offset: Fraction  # added to the times in the file
    clip: int = 0  # the index of the current clip of a concatenated file
    last_dts: Fraction | None = None  # the last packet's decoding time, as in the file
    end: Fraction = Fraction(0)  # of the latest packet, with the offset

    def shift(self, packet: Any, clip_offsets: list[Fraction], is_concatenable: bool) -> None:
        """Add the current offset to a packet's timestamps, starting a new clip where they jump.

        `clip_offsets` has each clip's offset. All streams share it, so that they stay in sync.
        """
        time_base, kind = packet.time_base, packet.stream.type
        dts = (packet.pts if packet.dts is None else packet.dts) * time_base
        pts = dts if packet.pts is None else packet.pts * time_base
        if is_concatenable and kind != "subtitle" and self.last_dts is not None:
            tolerance = 0 if kind == "video" else _AUDIO_TOLERANCE
            if not -tolerance <= dts - self.last_dts <= _MAX_GAP:
                self.clip, self.offset = self.clip + 1, self.end - pts  # continue without a gap
                if self.clip == len(clip_offsets):
                    clip_offsets.append(self.offset)
                if kind != "video" and abs(clip_offsets[self.clip] - self.offset) <= 1:
                    self.offset = clip_offsets[self.clip]
        self.last_dts = dts
        self.end = max(self.end, pts + self.offset + (packet.duration or 0) * time_base)
        if ticks := round(self.offset / time_base):
            packet.pts = None if packet.pts is None else packet.pts + ticks
            packet.dts = None if packet.dts is None else packet.dts + ticks


def _read_matroska_crop(data: FileData) -> Margins:
    """Return the crop of a Matroska file's first video track."""
    video = next(_find_elements(data, _MATROSKA_TRACKS + _MATROSKA_VIDEO, 0, len(data)), (0, 0))
    spans = (next(_find_elements(data, (crop,), *video), (0, 0)) for crop in _MATROSKA_CROPS)
    return Margins(*(int.from_bytes(data[start:end]) for start, end in spans))


def _find_elements(
    data: FileData, ids: tuple[int, ...], offset: int, end: int
) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each Matroska element at a path of `ids`, within a span."""
    while offset < end:
        size_offset = offset + 9 - data[offset].bit_length()  # leading zeros give each width
        width = 9 - int.from_bytes(data[size_offset : size_offset + 1]).bit_length()
        start, element_id = size_offset + width, int.from_bytes(data[offset:size_offset])
        unknown = 2 ** (7 * width) - 1  # the size of an element of a live recording
        size = int.from_bytes(data[size_offset:start]) & unknown
        offset = end if size == unknown else min(end, start + size)
        if element_id == ids[0]:
            yield from (
                _find_elements(data, ids[1:], start, offset) if ids[1:] else [(start, offset)]
            )


def _check_file_size(path: Path) -> None:
    """Raise InputError if a video file is smaller than its own headers declare."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        declared = _declared_size(file, size)
    if declared > size:
        raise InputError(f"{path} is cut short: it has {size:,} of {declared:,} bytes or more")


def _declared_size(file: BinaryIO, actual_size: int) -> int:
    """Return the bytes that a Matroska, AVI or MP4 file's top-level headers declare, or else 0."""
    header = _read_header(file, 0)
    if header.startswith(_MATROSKA_SIGNATURE):  # a header element, and then the one segment
        return _matroska_element_end(file, _matroska_element_end(file, 0))
    end = declared = 0
    if header.startswith(b"RIFF"):
        while (header := _read_header(file, end)).startswith(b"RIFF"):
            if (length := int.from_bytes(header[4:8], "little")) == 2**32 - 1:
                return 0  # it was written to a pipe
            end += 8 + length
        return end
    while end < actual_size and (header := _read_header(file, end))[4:8].isalnum():
        length = int.from_bytes(header[:4])
        if (length := int.from_bytes(header[8:16]) if length == 1 else length) < 8:
            break
        end += length
        declared = end if header[4:8] in _MP4_CONTENT_BOXES else declared  # phones append more
    return declared


def _matroska_element_end(file: BinaryIO, start: int) -> int:
    """Return the offset where the element at `start` ends, or `start` if its size is unknown."""
    size_field = _read_header(file, start)[4:]  # after a 4-byte id
    width = 9 - int.from_bytes(size_field[:1]).bit_length()
    unknown = 2 ** (7 * width) - 1
    length = int.from_bytes(size_field[:width]) & unknown
    return start if length == unknown else start + 4 + width + length


def _read_header(file: BinaryIO, offset: int) -> bytes:
    """Read the 16 bytes at `offset`, which hold the header of any chunk, box or element."""
    file.seek(offset)
    return file.read(16)
