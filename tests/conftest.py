import os
import signal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest

from facefront.cli.main import main

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests import ONNX Runtime themselves too

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

# A shell's background job inherits an ignored SIGINT, and several tests press Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def run(capsys):
    """Run the command line in this process; gives its `status`, `out` and `err`."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code or 0, out=printed.out, err=printed.err)

    return run


@pytest.fixture(scope="session")
def film():
    """Write RGB pictures as a video. `times` are in milliseconds; `prepare` may tag the stream."""

    def film(path, pictures, times=None, codec="libx264", sound=None, prepare=None, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        tick = Fraction(1, 1000 if times else 25)
        with av.open(str(path.absolute()), "w", container_options=options) as container:
            stream = container.add_stream(codec, 25, time_base=tick)
            stream.height, stream.width = pictures[0].shape[:2]
            if prepare:
                prepare(stream)
            if sound:
                track = container.add_stream(sound, 48_000, layout="mono")
                seconds = (times[-1] + 40 if times else 40 * len(pictures)) / 1000
                tone = np.sin(np.arange(48_000 * seconds, dtype=np.float32) / 9)[None]
                samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
                samples.sample_rate, samples.pts = 48_000, 0
                container.mux(track.encode(samples) + track.encode())
            for number, rgb in enumerate(pictures):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb))
                frame.pts, frame.time_base = times[number] if times else number, tick
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return film
