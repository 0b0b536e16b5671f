import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from PIL import Image

from facefront import InputError, anonymize, detect
from facefront.video import manifest
from facefront.video.sources import make_unique

BOXES, RECORDS = Path("out-review/boxes.csv"), Path("out-review/.facefront")


@pytest.fixture
def rerun(finder, scene, monkeypatch):
    """Make a run of two photos, and return a way to repeat it."""
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    Path("in").mkdir()
    for name, x in (("a", 20), ("b", 40)):
        Image.fromarray(scene((x, 30, 20), (100, 30, 20))).save(f"in/{name}.png")
    anonymize("in", "out", model=finder)
    return lambda **options: anonymize("in", "out", model=finder, **options)


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize("fate", ["renamed", "removed", "damaged", "upgraded"])
def test_an_outdated_output_leaves_the_folder_and_is_not_lost(rerun, monkeypatch, fate):
    source, earlier = Path("in/b.png"), Path("out/b.png").read_bytes()
    if fate == "damaged":
        source.write_bytes(b"no image")
    else:
        source.rename("in/c.png" if fate == "renamed" else "gone")
    if fate == "upgraded":
        monkeypatch.setattr(manifest, "__version__", "99")
    with pytest.warns(UserWarning, match="outdated outputs were moved") as caught:
        result = rerun(style="blur" if fate == "upgraded" else "solid", on_error=lambda _: None)
    assert (names("out"), result.skipped) == ([path.name for path in result.files], 0)
    aside = re.search("moved to (.*):", str(caught[0].message))[1]
    assert Path(aside, "b.png").read_bytes() == earlier


def test_dot_files_links_and_retouched_outputs_are_named_and_left(rerun):
    Path("in/b.png").unlink()
    Path("out/b.png").write_bytes(b"retouched")
    Path("out/.a.png").touch()
    Path("out/link").symlink_to("../in")
    with pytest.warns(UserWarning, match=r"not checked: 'out/\.a\.png', 'out/b\.png', 'out/link'$"):
        rerun(style="solid")
    assert names("out") == [".a.png", "a.png", "b.png", "link"]


def test_the_review_folder_holds_no_pixels_and_loses_those_of_an_older_version(rerun):
    notes = {"views": [{"image": "data:image/jpeg;base64,AAAA"}]}
    (RECORDS / "old.json").write_text(json.dumps({"source": "x", "outputs": {}, "notes": notes}))
    rerun()
    files = [path.read_bytes() for path in Path("out-review").rglob("*") if path.is_file()]
    assert all(data.isascii() and b"base64" not in data for data in files)


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
@pytest.mark.parametrize("damage", [b"", b"[]", b'{"key": 1', b"\xff", b'{"outputs": 3}'])
def test_a_file_with_a_damaged_record_is_redone(rerun, suffix, damage):
    boxes = BOXES.read_bytes()
    next(RECORDS.glob(f"*.{suffix}")).write_bytes(damage)
    assert (rerun().skipped, BOXES.read_bytes()) == (1, boxes)


def test_a_failed_write_is_named_the_rest_goes_on_and_no_old_page_stays(rerun):
    Path("out/a.png").unlink()
    Path("out/a.png").mkdir()
    with pytest.raises(InputError, match=r"a\.png"):
        rerun(style="solid")
    assert not Path("out-review/review.html").exists()
    result = rerun(style="solid", on_error=(errors := []).append)
    assert (result.files, len(errors)) == ([Path("out/b.png")], 1)


def test_a_name_that_cannot_be_written_is_named_and_the_rest_goes_on(rerun, finder):
    name = "x" * 251 + ".png"  # with -2 it is too long
    inputs = [shutil.copy("in/a.png", name), shutil.copy("in/b.png", f"in/{name}"), "in/a.png"]
    result = anonymize(inputs, "new", model=finder, on_error=(errors := []).append)
    assert ([path.name for path in result.files], len(errors)) == ([name, "a.png"], 1)


@pytest.mark.parametrize("review", [None, "other"])
def test_a_second_run_into_one_folder_is_refused(rerun, review):
    def start_second(*_):
        with pytest.raises(InputError, match="another run is writing"):
            rerun(review=review)
        refusals.append(1)

    refusals = []
    assert (len(rerun(style="solid", progress=start_second).files), refusals[0]) == (2, 1)


def test_many_inputs_of_one_name_take_linear_time():
    calls = []
    unique = make_unique([Path("a.png")] * 600, lambda name: calls.append(1) or name)
    assert (len(set(unique)), unique[-1].name) == (600, "a-600.png")
    assert len(calls) < 10 * 600


@pytest.mark.parametrize("maker", ["anonymize", "detect"])
def test_boxes_for_a_source_that_has_changed_are_refused(rerun, finder, scene, maker):
    detect("in", model=finder).write("csv", "found.csv")
    os.utime("found.csv", (0, Path("in/b.png").stat().st_mtime))
    Image.fromarray(scene((60, 60, 20))).save("in/b.png")
    BOXES.write_text(BOXES.read_text().replace("yes", "Yes"))  # so that it is the newer
    with pytest.raises(InputError, match=r"b\.png has changed since the boxes"):
        rerun(boxes=BOXES if maker == "anonymize" else "found.csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("track", "end_frame"), "unknown columns, 'end_frame'"),
        (lambda text: text[:-16], "is cut short"),
        (lambda text: "".join(text.splitlines(keepends=True)[:-1]), "is cut short"),
        (lambda text: text + "a.png,,,,,keep,,,7\n", "no box has the track 7"),
    ],
)
def test_boxes_that_cannot_be_trusted_are_refused(rerun, change, message):
    BOXES.write_text(change(BOXES.read_text()))
    with pytest.raises(InputError, match=message):
        rerun(boxes=BOXES)
