"""Decoding a few seconds of a video's sound, for the page to play."""

from contextlib import suppress
from pathlib import Path

import av
import numpy as np

from facefront.base.arrays import Float32Array
from facefront.media.containers import demux, open_container

SAMPLE_RATE = 24_000  # Hz
CHUNK_TIME = 4  # seconds

_SEEK_MARGIN = 1  # seconds, in which the decoder settles


def read_sound(path: Path, chunk: int) -> Float32Array:
    """Return the mono samples of the `chunk`-th stretch of `CHUNK_TIME`, on the frames' clock.

    They are zero where the video has no sound, or none that can be decoded.
    """
    samples, start = np.zeros(CHUNK_TIME * SAMPLE_RATE, np.float32), chunk * CHUNK_TIME
    with open_container(path) as container, suppress(av.FFmpegError):
        if (stream := container.streams.best("audio")) is None or stream.codec_context is None:
            return samples
        if chunk:
            container.seek((container.start_time or 0) + (start - _SEEK_MARGIN) * av.time_base)
        resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
        for packet in demux(container, path):
            if packet.pts is not None and packet.pts * packet.time_base > start + 2 * CHUNK_TIME:
                break
            for frame in packet.decode() if packet.stream is stream else ():
                for part in resampler.resample(frame):
                    offset = round(((part.time or 0) - start) * SAMPLE_RATE)
                    values = part.to_ndarray()[0][max(0, -offset) :]
                    target = samples[max(0, offset) :][: len(values)]
                    target[:] = values[: len(target)]
    return samples
