import http.client
import io
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from facefront import anonymize, serve_review
from facefront.anonymization.review.session import JobStopped, ReviewSession
from facefront.anonymization.review_folder import ReviewFolder

KEEP = {"state": "kept"}


def ask(url, path, body=None, **headers):
    """Send a GET, or a POST of `body`, to a path below the page's or else from the root."""
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=60)
    path = path if path.startswith("/") else address.path + path
    if body is None:
        connection.request("GET", path, None, headers)
    else:
        connection.request("POST", path, json.dumps(body), headers)
    response = connection.getresponse()
    data = response.read()
    connection.close()
    is_json = response.headers["Content-Type"] == "application/json"
    value = json.loads(data) if is_json else data
    return SimpleNamespace(status=response.status, headers=response.headers, value=value)


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_only_the_page_itself_with_its_token_is_answered(serve, photo):
    photo("a.png", (20, 20, 30))
    url = serve()
    address, edit = urlsplit(url), "api/files/0/tracks/1"
    assert address.hostname == "127.0.0.1"
    for path in ("/", "/api/run", "/wrong/api/run", "/%C3%A9/", f"{address.path[:-2]}/api/run"):
        assert ask(url, path).status == 403
    assert ask(url, "", Host=f"elsewhere.test:{address.port}").status == 403
    for origin in ("http://elsewhere.test", "null", "http://127.0.0.1:1"):
        assert ask(url, edit, KEEP, Origin=origin).status == 403
    assert ask(url, "api/status").value["pending"] == []
    assert ask(url, edit, KEEP, Origin=f"http://{address.netloc}").value["status"]["pending"] == [0]


def test_only_the_runs_files_are_served_and_none_is_stored(serve, photo):
    photo("a.png", (20, 20, 30))
    url, before = serve(), snapshot()
    for path in ("", "main.js", "api/files/0/frames/0?size=99", "api/files/0/tracks/1/thumbnail"):
        answer = ask(url, path)
        assert (answer.status, answer.headers["Cache-Control"]) == (200, "no-store")
        assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")
    for path in ("1", "-1", "a.png", "0/frames/1?size=9", "0/tracks/2/thumbnail", "0/sound/0"):
        assert ask(url, f"api/files/{path}").status == 404
    assert ask(url, "../server.py").status == 404
    assert snapshot() == before


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("tracks", {"frame": 0, "box": [500, 500, 10, 10]}),
        ("tracks", {"frame": 1, "box": [5, 5, 10, 10]}),
        ("tracks", {"frame": 0, "box": [5, 5, float("nan"), 10]}),
        ("tracks", {"frame": 0, "box": "abcd"}),
        ("tracks", []),
        ("tracks/1", {"state": "gone"}),
        ("tracks/7", KEEP),
        ("tracks/1/extend", {"frame": 3, "follow": False}),
    ],
)
def test_a_malformed_edit_is_refused_and_changes_nothing(serve, photo, path, body):
    photo("a.png", (20, 20, 30))
    url, before = serve(), snapshot()
    assert ask(url, f"api/files/0/{path}", body).status in (400, 409)
    assert snapshot() == before


def test_a_changed_or_missing_original_is_reported_and_not_shown(serve, photo):
    photo("a.png", (20, 20, 30))
    url, frame = serve(), "api/files/0/frames/0?size=99"
    assert ask(url, frame).status == 200
    photo("a.png", (90, 20, 30))
    assert b"has changed since the run" in ask(url, frame).value
    Path("in/a.png").unlink()
    assert b"the original is missing" in ask(url, frame).value
    photo("a.png", (20, 20, 30))
    assert ask(url, frame).status == 200


def test_track_numbers_from_before_another_run_are_refused(serve, photo, finder):
    photo("a.png", (20, 20, 30))
    url = serve()
    assert ask(url, "api/files/0").status == 200
    photo("a.png", (90, 20, 30))
    anonymize("in", "out", model=finder, rotations=False, style="solid")
    assert b"made again" in ask(url, "api/files/0/tracks/1", KEEP).value


def test_apply_writes_only_what_was_edited_and_undo_outdates_it_again(serve, photo):
    for name in ("a.png", "b.png"):
        photo(name, (20, 20, 30))
    url, untouched = serve(), Path("out/a.png").stat()
    ask(url, "api/files/1/tracks/1", KEEP)
    assert ask(url, "api/apply", {}).value == {"written": 1, "errors": []}
    assert Image.open("out/b.png").getpixel((35, 35)) == (255, 0, 0)
    assert Path("out/a.png").stat().st_mtime_ns == untouched.st_mtime_ns
    assert ask(url, "api/status").value["pending"] == []
    assert ask(url, "api/undo", {}).value["status"]["pending"] == [1]
    ask(url, "api/apply", {})
    assert Image.open("out/b.png").getpixel((35, 35)) == (0, 0, 0)


def test_choices_outlast_the_server_and_a_dismissal_outdates_nothing(serve, photo):
    photo("a.png", (20, 20, 30))
    photo("b.png", (20, 20, 30, 0.1))
    url = serve()
    assert [file["doubtful"] for file in ask(url, "api/run").value["files"]] == [0, 1]
    ask(url, "api/files/0/tracks/1", KEEP)
    ask(url, "api/files/1/tracks/1", {"state": "dismissed"})
    with serve_review("out") as again:
        files = ask(again.url, "api/run").value["files"]
    assert [(file["hidden"], file["doubtful"]) for file in files] == [(0, 0), (0, 0)]
    assert again.unapplied == ["a.png"]


def test_a_stopped_apply_leaves_the_earlier_output(serve, film, walk, monkeypatch):
    film(Path("in/a.mp4"), walk)
    serve()
    session, before = ReviewSession(ReviewFolder("out")), Path("out/a.mp4").read_bytes()
    session.mark(0, 1, "kept")
    apply = session.run.apply

    def apply_and_stop_halfway(progress, on_error):
        def report(stage, done, total, note):
            if done > total / 2:
                session.stop()
            progress(stage, done, total, note)

        return apply(report, on_error)

    monkeypatch.setattr(session.run, "apply", apply_and_stop_halfway)
    with pytest.raises(JobStopped):
        session.apply()
    assert (Path("out/a.mp4").read_bytes(), session.pending, session.job) == (before, {0}, None)


@pytest.mark.parametrize("name", ["a.heic", "a.tif", "a.gif"])
def test_images_that_browsers_cannot_show_come_as_jpeg(serve, scene, name):
    import pillow_heif

    pillow_heif.register_heif_opener()
    first, second = (Image.fromarray(scene((x, 20, 30))) for x in (20, 90))
    first.save(Path("in", name), save_all=True, append_images=[second])
    url = serve()
    for result, red in ((0, 255), (1, 0)):
        answer = ask(url, f"api/files/0/frames/1?size=80&result={result}")
        pixels = np.array(Image.open(io.BytesIO(answer.value.partition(b"\n")[2])), int)
        assert pixels.shape == (48, 80, 3)
        assert np.abs(pixels[17, 52] - (red, 0, 0)).max() < 30


def test_the_command_names_a_missing_run_and_a_taken_port(run, serve, photo):
    missing = run("review", "out", "--no-browser")
    assert (missing.status, "holds no finished run" in missing.err) == (1, True)
    photo("a.png", (20, 20, 30))
    serve()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = run("review", "out", "--no-browser", "--port", taken.getsockname()[1])
    assert (busy.status, "name another --port" in busy.err) == (1, True)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="it sends SIGINT")
def test_ctrl_c_ends_the_command_with_a_word_on_unapplied_edits(serve, photo):
    photo("a.png", (20, 20, 30))
    serve()
    code = "from facefront.cli.main import main; main(['review', 'out', '--no-browser'])"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        try:
            assert (
                ask(process.stdout.readline().strip(), "api/files/0/tracks/1", KEEP).status == 200
            )
        finally:
            process.send_signal(signal.SIGINT)
        assert "not applied to 1 of the files" in process.stderr.read()
    assert process.returncode == 0
