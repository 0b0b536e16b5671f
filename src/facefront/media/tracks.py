"""Carrying a video's sound, subtitles, chapters and tags over to its edited copy.

They are copied by allowlist: a name, a position or cover art can hide in any free text or header.
"""

import re
import warnings
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer

from facefront.base.errors import InputError
from facefront.media.containers import demux, video_stream, video_streams
from facefront.media.image_metadata import strip_images

SUBTITLES_HINT = "`keep_subtitles` keeps subtitles"

_PCM = r"pcm_[sf](16|24|32)[bl]e"
# For each container, the audio codecs that are copied, and the encoder for all others.
_AUDIO_CODECS = {
    "mp4": (rf"aac|mp[23]|e?ac3|dts|alac|flac|opus|{_PCM}", "aac"),
    "mov": (rf"aac|mp[23]|e?ac3|alac|pcm_(u8|alaw|mulaw)|{_PCM}", "aac"),
    "3gp": (r"aac|amr_[nw]b", "aac"),
    "matroska": (r"aac|mp[23]|e?ac3|dts|truehd|alac|flac|opus|vorbis|pcm_[sf](16|24|32)le", "aac"),
    "webm": (r"opus|vorbis", "libopus"),
    "ogv": (r"opus|vorbis|flac", "libopus"),
    "avi": (r"aac|mp[23]|ac3|dts|pcm_(u8|alaw|mulaw|s16le|s24le)", "ac3"),
    "flv": (r"aac|mp3", "aac"),
    "mpegts": (r"aac|aac_latm|mp[23]|e?ac3|dts|truehd|opus", "aac"),
    "vob": (r"mp[23]|ac3|dts", "ac3"),
    "asf": (r"wmav[12]|wmapro|mp3", "wmav2"),
    "mxf": (r"pcm_s(16|24)le", "pcm_s24le"),
}
# The bytes that a codec's header needs. A longer one holds more than decoding parameters.
_MAX_HEADER_SIZES = {
    "aac": 7,
    "aac_latm": 7,
    "alac": 36,
    "opus": 39,  # with a map of up to 18 channels
    "wmav1": 4,
    "wmav2": 10,
    "wmapro": 18,
}
_FLAC_STREAM_INFO_SIZE = 34  # bytes, which tags and cover art may follow
_EMPTY_VORBIS_COMMENT = b"\x03vorbis" + bytes(8) + b"\x01"
_SAMPLE_RATE = 48_000  # Hz, of sound that is encoded again; every encoder takes it
_BIT_RATE = 96_000  # bits a second for each channel
_LAYOUTS = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}  # by the number of channels
_MAX_CHANNELS = {"wmav2": 2, "ac3": 6}  # by encoder
# The tags of a track that are kept by default, with the values that they may have.
_SAFE_TAGS = {
    "language": re.compile(r"[a-z]{2,3}(-[A-Za-z]{2})?"),
    "stereo_mode": re.compile(r"mono|left_right|right_left|top_bottom|bottom_top"),
}


class TrackCopier:
    """A copier of everything but the frames, from a video file to the container of its copy."""

    def __init__(
        self,
        original: InputContainer,
        source: Path,
        output: OutputContainer,
        keep_metadata: bool,
        keep_subtitles: bool,
    ) -> None:
        """Prepare to copy from `original`, the open file `source`, to `output`."""
        self.source, self.source_video, self.output = source, video_stream(original, source), output
        self.keep_subtitles, self._keep_metadata = keep_subtitles, keep_metadata
        self._original = original
        self._copies: dict[int, Any] = {}  # the output streams, by the index of their input stream
        self._reencoded: set[int] = set()  # the indices of the input streams that are not copied
        self._packets = self._iter_packets()
        self._next_packet: Any = None

    def add_streams(self, output_video: av.VideoStream) -> None:
        """Add the audio and subtitle streams after `output_video`, and copy tags and chapters."""
        streams = self._original.streams
        for audio in streams.audio:
            self._add_audio(audio)
        for subtitles in streams.subtitles:
            self._add_subtitles(subtitles)
        if len(video_streams(self._original)) > 1:
            self.warn("only its first video track is written")
        for index, new in ({self.source_video.index: output_video} | self._copies).items():
            new.metadata.update(self._select_tags(streams[index].metadata))
            new.disposition = streams[index].disposition
        self.output.metadata.update(self._select_tags(self._original.metadata))
        chapters = self._original.chapters()
        for number, chapter in enumerate(chapters, 1):
            tags = {"title": f"Chapter {number}"} | self._select_tags(chapter["metadata"])
            chapter["id"], chapter["metadata"] = number, tags
        self.output.set_chapters(chapters)

    def copy_until(self, seconds: Fraction | None) -> None:
        """Write audio and subtitle packets up to a time, or all that are left if it is None."""
        while (packet := self._next_packet or next(self._packets, None)) is not None:
            if seconds is not None and packet.dts * packet.time_base > seconds:
                self._next_packet = packet
                return
            self._next_packet = None
            self.output.mux(packet)

    def warn(self, message: str) -> None:
        """Warn of something that the copy lacks, naming the source."""
        warnings.warn(f"{self.source}: {message}", stacklevel=2)

    def _select_tags(self, tags: dict[str, str]) -> dict[str, str]:
        """Return the safe tags, or with `keep_metadata` all that are not cover art."""
        if self._keep_metadata:
            is_text = {key: strip_images(text) == text.encode() for key, text in tags.items()}
            return {k: tags[k] for k in tags if is_text[k] and k.lower() != "alpha_mode"}
        return {k: v for k, v in tags.items() if k in _SAFE_TAGS and _SAFE_TAGS[k].fullmatch(v)}

    def _add_audio(self, stream: Any) -> None:
        """Add a copy of an audio stream, or an encoder if its codec or header is not known safe."""
        context, container = stream.codec_context, self.output.format.name
        if context is None or container not in _AUDIO_CODECS:
            self.warn(f"its audio track {stream.index} cannot be copied")
            return
        if not context.sample_rate or not context.channels:  # declared, but empty
            return
        copied_codecs, encoder = _AUDIO_CODECS[container]
        codec = context.codec.canonical_name
        header = _clean_header(codec, context.extradata or b"")
        if header is not None and re.fullmatch(copied_codecs, codec):
            copy: Any = self.output.add_stream_from_template(stream)
            copy.codec_context.extradata = header or None
        else:
            channels = min(context.channels, _MAX_CHANNELS.get(encoder, 8))
            channels = channels if channels in _LAYOUTS else 2
            copy = self.output.add_stream(encoder, _SAMPLE_RATE, layout=_LAYOUTS[channels])
            copy.bit_rate = _BIT_RATE * channels
            self._reencoded.add(stream.index)
        self._copies[stream.index] = copy

    def _add_subtitles(self, stream: Any) -> None:
        """Add a copy of a subtitle stream if subtitles were asked for, and otherwise warn."""
        name = f"its subtitle track {stream.index}"
        if not self.keep_subtitles:
            self.warn(f"{name} is left out, since it may hold names or positions: {SUBTITLES_HINT}")
            return
        try:
            self._copies[stream.index] = self.output.add_stream_from_template(stream)
        except ValueError:  # the codec is unknown, or the container does not support it
            self.warn(f"{name} cannot be copied")

    def _iter_packets(self) -> Iterator[Any]:
        """Yield the packets to write, each assigned to its output stream."""
        last_dts: dict[int, int] = {}
        for packet in demux(self._original, self.source) if self._copies else ():
            index, is_audio = packet.stream.index, packet.stream.type == "audio"
            if index not in self._copies:
                continue
            if is_audio and packet.dts is not None:
                if packet.dts < last_dts.get(index, packet.dts):  # concatenated clips may overlap
                    continue
                last_dts[index] = packet.dts
            if index in self._reencoded:
                yield from self._reencode(packet)
            elif packet.dts is not None:
                packet = _strip_side_data(packet) if is_audio else packet
                packet.stream = self._copies[index]
                yield packet
        for index in sorted(self._reencoded):
            yield from self._copies[index].encode()

    def _reencode(self, packet: Any) -> Iterable[Any]:
        """Decode an audio packet, and return the packets that its track's encoder has ready."""
        try:
            frames = packet.decode()
        except av.FFmpegError:
            self.warn(f"damaged sound in track {packet.stream.index} is left out")
            return []
        encoder = self._copies[packet.stream.index]
        try:
            return [encoded for frame in frames for encoded in encoder.encode(frame)]
        except ValueError as error:  # the resampler is set up for the first frame
            message = f"cannot encode the sound of {self.source}, whose format changes"
            raise InputError(f"{message}: convert it to AAC") from error


def _clean_header(codec: str, header: bytes) -> bytes | None:
    """Return an audio codec's header without its tags, or None if they cannot be told apart."""
    if codec == "flac":
        return header[:_FLAC_STREAM_INFO_SIZE]
    if codec == "vorbis":
        # Three packets, after their count and two of their lengths: parameters, tags, codebooks.
        if not (lengths := re.match(rb"\x02\x1e(\xff*[^\xff])", header)):
            return None
        start, comment = lengths.end(), _EMPTY_VORBIS_COMMENT
        parameters, codebooks = header[start : start + 30], header[start + 30 + sum(lengths[1]) :]
        return bytes([2, 30, len(comment)]) + parameters + comment + codebooks
    if codec not in _MAX_HEADER_SIZES:
        return b""  # each packet describes itself
    return header if len(header) <= _MAX_HEADER_SIZES[codec] else None


def _strip_side_data(packet: Any) -> Any:
    """Return an audio packet with only the side data that trims it or changes AAC's parameters."""
    side_data = list(packet.iter_sidedata())
    safe = ("skip_samples", "new_extradata") if packet.stream.name == "aac" else ("skip_samples",)
    if all(item.data_type in safe for item in side_data):
        return packet
    copy: Any = av.Packet(packet.size)
    copy.update(packet)
    for name in ("time_base", "pts", "dts", "duration", "is_keyframe"):
        setattr(copy, name, getattr(packet, name))
    for item in side_data:
        if item.data_type in safe:
            copy.set_sidedata(item)
    return copy
