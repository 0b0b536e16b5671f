import csv
import os
import shutil
import signal
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from facefront import Detector, InputError, anonymize, sample_photo
from facefront.media.images import read_rgb
from facefront.media.video import read_frames

BOXES = Path("out-review/boxes.csv")


def save_image(name, pixels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)
    return Path(name)


def contents(*folders):
    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    return {path.as_posix(): path.read_bytes() for path in paths}


def red(rgb):
    return int(((rgb[..., 0] > 190) & (rgb[..., 1] < 110)).sum())


@pytest.fixture
def album(scene, film):
    save_image("in/a.png", scene((20, 30, 20), (100, 30, 16, 0.06)))
    save_image("in/été/=1+1 <b>.JPG", scene((60, 20, 40)))
    save_image("in/été/none.png", scene())
    film(Path("in/clip.mp4"), [scene((10 + 4 * k, 30, 24)) for k in range(6)], sound="aac")
    return Path("in")


def test_a_folder_keeps_its_tree_and_loses_its_faces(album, finder):
    before = contents(album)
    result = anonymize(album, "out", model=finder, style="solid", shape="box", padding=0.3)
    assert contents(album) == before
    assert {f"in{name[3:]}" for name in contents("out")} == set(before)
    assert (len(result.files), result.hidden, result.doubtful) == (4, 3, 1)
    hidden = read_rgb(Path("out/a.png"))
    assert (hidden[23:56, 14:46] == 0).all()
    np.testing.assert_array_equal(hidden[:, 49:], read_rgb(album / "a.png")[:, 49:])
    assert [red(frame.rgb) for frame in read_frames(Path("out/clip.mp4"))] == [0] * 6
    page = result.page.read_text(encoding="utf-8")
    assert all(part in page for part in ("&lt;b&gt;.JPG", 'src="../out/a.png"', "1 doubtful"))
    assert [part for part in ("http", "data:image") if part in page] == []


def test_the_command_hides_a_real_face_and_names_what_it_cannot_do(run, film):
    save_image("in/crew.jpg", portrait := sample_photo()[:240, 100:380])
    Path("in/cut.jpg").write_bytes(Path("in/crew.jpg").read_bytes()[:3000])
    cut = film(
        Path("in/short.mkv"), np.random.default_rng(0).integers(0, 256, (9, 48, 64, 3), "u1")
    )
    cut.write_bytes(cut.read_bytes()[:-3000])
    for name in ("raw.CR2", "notes.txt", "bad.mp4"):
        Path("in", name).write_bytes(b"some bytes")
    result = run("anonymize", "in", "--out", "out", "--style", "solid")
    assert (result.status, result.out, list(contents("out"))) == (1, "", ["out/crew.jpg"])
    names = ("cut.jpg", "short.mkv is cut short", "raw.CR2", "notes.txt", "bad.mp4", "review out")
    assert [name for name in names if name not in result.err] == []
    x, y, width, height = Detector.default().detect(portrait).boxes[0].astype(int)
    assert read_rgb(Path("out/crew.jpg"))[y : y + height, x : x + width].mean() < 2


def test_a_lost_frame_is_named_on_every_run_and_the_rest_is_written(scene, film, finder):
    path = film(Path("lost.mp4"), [scene((4 * k, 30, 24)) for k in range(12)], codec="mpeg4")
    with av.open(str(path)) as container:
        lost = bytes(list(container.demux())[5])
    path.write_bytes(path.read_bytes().replace(lost, bytes(len(lost))))
    for _ in range(2):
        anonymize(path, "out", model=finder, on_error=(errors := []).append)
        assert ["lost.mp4 is damaged" in str(error) for error in errors] == [True]
    assert len(list(read_frames(Path("out/lost.mp4")))) == 11


def test_a_turned_video_of_wide_pixels_is_hidden_in_the_right_place(scene, film, finder):
    def tag(stream):
        stream.set_display_rotation(90)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    film(Path("a.mp4"), [scene((20, 10, 24))] * 2, prepare=tag)
    anonymize("a.mp4", "out", model=finder, style="solid", padding=0.1)
    *_, frame = read_frames(Path("out/a.mp4"))
    assert (red(frame.rgb), frame.rgb.shape) == (0, (320, 96, 3))
    assert 24 * 48 < (frame.gray < 30).sum() < 2 * 24 * 48


def test_an_animation_is_hidden_through_a_frame_that_the_detector_misses(scene, finder):
    first, *rest = (
        Image.fromarray(scene((10 * k, 30, 24, 0.01 if k == 2 else 1))) for k in range(5)
    )
    first.save("a.gif", save_all=True, append_images=rest, duration=50)
    anonymize("a.gif", "out", model=finder, style="solid")
    frames = ImageSequence.Iterator(Image.open("out/a.gif"))
    assert [red(np.array(frame.convert("RGB"))) for frame in frames] == [0] * 5


def test_a_rerun_does_only_what_is_missing_or_has_changed(album, scene, finder):
    anonymize(album, "out", model=finder)
    Path("out/été/none.png").unlink()
    save_image("in/a.png", scene((50, 50, 20)))
    finder.model.calls = 0
    assert (anonymize(album, "out", model=finder).skipped, finder.model.calls) == (2, 4)
    assert anonymize(album, "out", model=finder, style="solid").skipped == 0
    assert read_rgb(Path("out/a.png"))[60, 60].tolist() == [0, 0, 0]


@pytest.mark.slow
def test_a_run_killed_at_any_step_and_repeated_gives_the_same_files(album, finder):
    def die_at(step):
        steps, replace = count(), Path.replace

        def dying(path, target):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return replace(path, target)

        Path.replace = dying
        anonymize(album, "out", model=finder, jobs=1)

    shutil.rmtree("in/été")
    anonymize(album, "out", model=finder, jobs=1)
    expected = contents("out", "out-review")
    for step in range(12):  # four for each file, two for the CSV, the page and the run
        shutil.rmtree("out"), shutil.rmtree("out-review")
        if not (child := os.fork()):
            try:
                die_at(step)
            finally:
                os._exit(0)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        visible = {name: data for name, data in contents("out").items() if "/." not in name}
        assert visible.items() <= expected.items()
        anonymize(album, "out", model=finder, jobs=1)
        assert contents("out", "out-review") == expected


@pytest.mark.parametrize("out", ["in", "link", "in/été/.."])
def test_originals_are_never_overwritten(album, finder, out):
    Path("link").symlink_to("in")
    before = contents(".")
    with pytest.raises(InputError, match="would overwrite the input"):
        anonymize(album, out, model=finder)
    assert contents(".") == before


def test_no_file_is_replaced_that_is_not_its_own_earlier_result(scene, finder):
    save_image("monday/a.png", scene((9, 9, 20))), save_image("friday/a.png", scene())
    anonymize("monday", "out", model=finder)
    before = contents("out", "monday")
    for source, out in (("friday", "out"), ("out", "monday")):
        with pytest.raises(InputError, match="is in the way"):
            anonymize(source, out, model=finder)
    shutil.rmtree("out-review")
    anonymize("monday", "out", model=finder)
    assert contents("out", "monday") == before


def test_outputs_inside_the_input_are_not_read_and_untracked_files_are_named(scene, finder):
    save_image("a.png", scene((9, 9, 20))), save_image("out/unhidden.png", scene((9, 9, 20)))
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"not checked: 'out/unhidden\.png'$"):
            assert anonymize(".", "out", model=finder).files == [Path("out/a.png")]
    with pytest.raises(InputError, match="not to be published"):
        anonymize(".", "out", model=finder, review="out/check")


def test_the_csv_of_boxes_gives_the_same_files_without_the_detector(album, finder):
    anonymize(album, "out", model=finder)
    finder.model.calls = 0
    anonymize(album, "again", model=finder, boxes=BOXES)
    assert (list(contents("again").values()), finder.model.calls) == (
        list(contents("out").values()),
        0,
    )


@pytest.mark.parametrize(("confidence", "hidden"), [(None, [True, False]), (0.05, [True, True])])
def test_by_default_a_large_box_needs_more_confidence(scene, finder, confidence, hidden):
    Image.fromarray(scene((10, 30, 10, 0.1), (80, 20, 50, 0.1))).save("a.png")
    anonymize("a.png", "out", model=finder, style="solid", confidence=confidence)
    assert (read_rgb(Path("out/a.png"))[35, [15, 105], 0] == 0).tolist() == hidden


def test_a_rerun_does_not_undo_corrections_from_another_file(album, finder):
    Path("mine.csv").write_text("file,x,y,width,height\na.png,0,0,9,9\n")
    with pytest.warns(UserWarning, match="has no row for"):
        anonymize(album, "out", model=finder, boxes="mine.csv")
    corrected = contents("out")
    with pytest.raises(InputError, match=r"corrected boxes made 'out/a\.png':"):
        anonymize(album, "out", model=finder)
    assert contents("out") == corrected
    Path("out/a.png").unlink()
    anonymize(album, "out", model=finder)
    assert contents("out") != corrected


def test_corrections_saved_by_a_spreadsheet_are_applied_and_never_lost(album, finder):
    anonymize(album, "out", model=finder, style="solid")
    header, *rows = csv.reader(BOXES.read_text(encoding="utf-8").splitlines())
    for row in rows[:2]:
        row[5] = {"yes": "No", "no": "YES"}[row[5]]
    rows.append(["clip.mp4", "120", "60", "20", "20", "", "", "2", "", "3"])
    lines = [[*map(str.upper, header), "Last frame"], *rows]
    lines = [[row[0].replace("/", "\\"), *(c.replace(".", ",") for c in row[1:])] for row in lines]
    BOXES.write_text(edited := "\n".join(map(";".join, lines)), encoding="utf-8-sig")
    with pytest.raises(InputError, match="has been edited"):
        anonymize(album, "out", model=finder)
    anonymize(album, "out", model=finder, style="solid", boxes=BOXES)
    assert BOXES.read_text(encoding="utf-8-sig") == edited
    assert read_rgb(Path("out/a.png"))[35, [25, 105], 0].tolist() == [255, 0]
    frames = read_frames(Path("out/clip.mp4"))
    assert [frame.number for frame in frames if frame.gray[70, 130] < 30] == [2, 3]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b.png,1,1,9,9,,", "line 2: 'b.png' names none of the inputs"),
        ("a.png,.1,.1,.3,.3,,", "line 2: a box must be in pixels"),
        ("a.png,900,1,9,9,,", "line 2: the box lies outside"),
        ("a.png,1,1,9,,,", "line 2: height must be a number"),
        ("a.png,1,1,9,9,maybe,", "line 2: hidden must be yes, no or keep"),
        ("a.png,1,1,1e300,1e300,,", "line 2: the box is far larger"),
        ("a.png,,,,,keep,", "line 2: a row without a box takes a track"),
        ("boxes.csv,1,1,9,9,,", "line 2: 'boxes.csv' names none of the inputs"),
        ("a.png,1,1,9,9,,1", "line 2: the last frame is 0"),
    ],
)
def test_a_correction_that_cannot_be_meant_writes_nothing(scene, finder, row, message):
    Path("boxes.csv").write_text(f"file,x,y,width,height,hidden,frame\n{row}\n")
    with pytest.raises(InputError, match=message):
        anonymize(save_image("a.png", scene()), "out", model=finder, boxes="boxes.csv")
    assert contents("out") == {}


def test_a_file_that_the_csv_leaves_out_is_still_hidden(scene, finder):
    paths = [save_image(name, scene((9, 9, 20))) for name in ("a.png", "b.png")]
    Path("boxes.csv").write_text("file,x,y,width,height\na.png,,,,\n")
    with pytest.warns(UserWarning, match=r"no row for 'b\.png'"):
        result = anonymize(paths, "out", model=finder, boxes="boxes.csv", style="solid")
    assert [red(read_rgb(path)) for path in result.files] == [400, 0]


def test_progress_counts_only_the_work_that_is_left(album, finder):
    anonymize(album / "a.png", "out", model=finder)
    heard = []
    anonymize(album, "out", model=finder, progress=lambda *step: heard.append(step))
    assert [done for _, done, _, _ in heard] == sorted(done for _, done, _, _ in heard)
    left = sum(len(data) for name, data in contents(album).items() if name != "in/a.png")
    assert heard[-1] == ("Hiding", left, left, "4 of 4 files")


def test_a_changed_detector_makes_a_rerun_start_afresh():
    save_image("a.png", sample_photo()[:200, 130:330])
    runs = [anonymize("a.png", "out", model=name) for name in ("fast", "fast", "default")]
    assert [run.skipped for run in runs] == [0, 1, 0]


def test_an_output_that_was_retouched_by_hand_is_not_replaced(scene, finder):
    anonymize(save_image("a.png", scene((9, 9, 20))), "out", model=finder)
    retouched = save_image("out/a.png", scene()).read_bytes()
    with pytest.raises(InputError, match="is in the way"):
        anonymize("a.png", "out", model=finder, style="solid")
    assert Path("out/a.png").read_bytes() == retouched


def test_an_ellipse_contains_a_box_that_was_typed(scene, finder):
    Path("boxes.csv").write_text("file,x,y,width,height\na.png,50,60,300,200\n")
    anonymize(save_image("a.png", scene(shape=(400, 500))), "out", boxes="boxes.csv", style="solid")
    assert not read_rgb(Path("out/a.png"))[60:260, 50:350].any()
