import csv
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import av
import numpy as np
import pytest

from facefront import Detector, InputError, anonymize, detect

COMMAND = [sys.executable, "-c", "from facefront.cli.main import main; main()", "detect", "-"]


@pytest.fixture
def camera(monkeypatch):
    """Put FFmpeg's lavfi device in the place of every camera, playing the given filter graph."""

    def camera(graph):
        monkeypatch.setattr("facefront.media.video._camera_device", lambda _: (graph, "lavfi", {}))

    return camera


@pytest.fixture
def clip(film, portrait):
    def clip(name, codec="libx264"):
        frames = [np.roll(portrait, step, axis=1) for step in range(4)]
        return film(Path(name), frames, codec=codec)

    return clip


def table(text):
    return list(csv.DictReader(text.splitlines()))


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4"])
def test_stdin_gives_the_rows_of_the_file_with_times(run, clip, monkeypatch, name):
    expected = table(run("detect", clip(name)).out)
    with Path(name).open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        rows = table(run("detect", "-").out)
    assert [row.pop("time") for row in rows] == ["0.0", "0.04", "0.08", "0.12"]
    assert rows == [row | {"file": "-"} for row in expected]


@pytest.mark.parametrize("content", [b"", b"no video" * 99])
def test_stdin_without_video_is_named(run, monkeypatch, content):
    Path("input").write_bytes(content)
    with Path("input").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        result = run("detect", "-")
    assert (result.status, "cannot read -" in result.err) == (1, True)


@pytest.mark.slow
def test_rows_arrive_while_the_pipe_is_open_and_ctrl_c_ends_the_wait(clip):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    content = clip("a.y4m", "wrapped_avframe").read_bytes()
    with subprocess.Popen([*COMMAND, "--format", "jsonl"], **pipes) as process:
        (watchdog := threading.Timer(90, process.kill)).start()
        try:
            process.stdin.write(content)
            process.stdin.flush()
            frames = [json.loads(process.stdout.readline())["frame"] for _ in range(4)]
            process.send_signal(signal.SIGINT)
            ending = process.wait(), process.stderr.read()
        finally:
            watchdog.cancel()
    assert (frames, ending) == ([0, 1, 2, 3], (130, b"Interrupted.\n"))


def test_a_number_is_a_camera(run, clip, camera):
    camera(f"movie={clip('a.mkv')}")
    rows = table(run("detect", 0).out)
    assert [(row["file"], row["frame"], row["track"]) for row in rows] == [
        ("0", str(frame), "1") for frame in range(4)
    ]
    assert [result.time for result in Detector.default().tracker().follow(0)][:2] == [0, 0.04]


def test_ctrl_c_keeps_the_rows_of_a_camera(run, clip, camera, monkeypatch):
    camera(f"movie={clip('a.mkv')}")

    def interrupt_at_third(frame, *_):
        if frame.pts * frame.time_base > 0.05:
            raise KeyboardInterrupt
        return av.VideoFrame.reformat(frame, format="rgb24")

    monkeypatch.setattr("facefront.media.video.reformat_frame", interrupt_at_third)
    assert run("detect", 0, "--out", "rows.csv").status == 130
    assert [row["frame"] for row in table(Path("rows.csv").read_text())] == ["0", "1"]


def test_a_camera_that_cannot_be_opened_or_drawn_is_named(run, camera):
    camera("no_such_filter")
    result = run("detect", 3)
    assert (result.status, "cannot read 3 as a camera" in result.err) == (1, True)
    with pytest.raises(InputError, match="leave it out for stdin or a camera"):
        detect("3", draw="out")


def test_a_folder_named_like_a_camera_comes_first_and_anonymize_takes_no_camera(clip, camera):
    camera("no_such_filter")
    with pytest.raises(FileNotFoundError):
        anonymize("0", "out")
    path = clip("0/a.mkv")
    assert {result.path for result in detect("0")} == {path}
