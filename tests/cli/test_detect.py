import csv
import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from skimage.data import astronaut

from facefront import Detector, save
from facefront.detection.boxes import pairwise_iou
from facefront.media.images import read_rgb
from facefront.media.video import read_frames

COLUMNS = ["file", "x", "y", "width", "height", "score"]
PORTRAIT = astronaut()[:240, 100:380]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(result):
    return list(csv.DictReader(io.StringIO(result.out)))


def boxes(rows):
    return np.array([[row[name] for name in COLUMNS[1:5]] for row in rows], float)


def save_image(path, pixels=PORTRAIT, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def test_rows_are_those_of_the_python_detector(run, tmp_path):
    path = save_image(tmp_path / "a.png", astronaut())
    expected = Detector.default().detect(path, threshold=0)
    result = run("detect", path, "--threshold", 0, "--model", "default")
    rows = table(result)
    assert (result.status, list(rows[0])) == (0, COLUMNS)
    np.testing.assert_allclose(boxes(rows), expected.boxes, atol=0.11)
    np.testing.assert_allclose([float(row["score"]) for row in rows], expected.scores, rtol=1e-5)
    lines = run("detect", path, "--threshold", 0, "--format", "jsonl").out.splitlines()
    assert [{k: str(v) for k, v in json.loads(line).items()} for line in lines] == rows


def test_every_encoding_and_name_of_an_image_gives_the_same_face(run, tmp_path):
    folder, image = tmp_path / "my photos", Image.fromarray(PORTRAIT)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save_image(folder / "été" / "phone.JPG", np.rot90(PORTRAIT), exif=exif)
    save_image(folder / "照片.png", np.array(image.convert("L"), np.uint16) * 257)
    save_image(folder / "=1+1, b.webp")
    image.convert("P", palette=Image.Palette.ADAPTIVE).save(folder / "palette.png")
    image.convert("RGBA").save(folder / "alpha.png")
    save_image(folder / "tiny.png", PORTRAIT[:9, :9])
    for litter in (".DS_Store", "Thumbs.db", "notes.txt"):
        (folder / litter).write_bytes(b"litter")
    result = run("detect", folder)
    rows = table(result)
    assert (result.status, len(rows), len({row["file"] for row in rows})) == (0, 5, 5)
    assert pairwise_iou(boxes(rows), Detector.default().detect(PORTRAIT).boxes).min() > 0.8
    assert run("detect", folder, "--jobs", 1).out == run("detect", folder, "--jobs", 7).out


def test_bad_files_are_named_and_the_rest_is_done(run, tmp_path):
    paths = [save_image(tmp_path / "in" / f"{number:02}.jpg") for number in range(70)]
    paths[3].write_bytes(paths[3].read_bytes()[:2000])
    (tmp_path / "in" / "05.mp4").write_bytes(b"broken")
    (tmp_path / "empty").mkdir()
    result = run("detect", "absent.jpg", "in", "empty")
    assert result.status == 1
    assert all(name in result.err for name in ("absent.jpg", "03.jpg", "05.mp4", "empty holds no"))
    assert [row["file"][3:5] for row in table(result)] == [f"{k:02}" for k in range(70) if k != 3]


def test_video_has_frames_and_tracks_and_is_drawn(run, tmp_path, film):
    clip = film(tmp_path / "a.mkv", [np.roll(PORTRAIT, 4 * step, axis=1) for step in range(5)])
    result = run("detect", clip, save_image(tmp_path / "b.png"), "--draw", "out")
    rows = table(result)
    assert list(rows[0]) == [*COLUMNS, "frame", "track"]
    expected = [*((str(frame), "1") for frame in range(5)), ("", "")]
    assert [(row["frame"], row["track"]) for row in rows] == expected
    drawn = [frame.rgb for frame in read_frames(tmp_path / "out" / "a.mkv")]
    drawn.append(read_rgb(tmp_path / "out" / "b.png"))
    for rgb, (x, y, width, height) in zip(drawn, boxes(rows).astype(int), strict=True):
        edge = rgb[y + height - 1 : y + height + 3, x : x + width].mean(axis=1)
        assert (edge[:, 1] - edge[:, 0]).max() > 40  # greener than skin or suit


def test_drawings_of_one_name_are_all_kept(run, tmp_path):
    names = ["a/x.png", "b/x.png", "c/X.PNG", "c/x.tif", "d/deep/x.png"]
    for shade, name in enumerate(names):
        save_image(tmp_path / name, np.full((30, 30), shade, np.uint8))
    assert run("detect", "a", "b/x.png", "c", "d", "--draw", "out").status == 0
    drawn = ["x.png", "x-2.png", "X-3.PNG", "x-4.png", "deep/x.png"]
    assert [read_rgb(tmp_path / "out" / name)[0, 0, 0] for name in drawn] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("draw", ["in", "link", "in/../in"])
def test_drawing_never_overwrites_an_input(run, tmp_path, draw):
    path = save_image(tmp_path / "in" / "a.jpg")
    (tmp_path / "link").symlink_to("in")
    before, result = path.read_bytes(), run("detect", "in", "--draw", draw)
    assert (result.status, result.out, path.read_bytes()) == (1, "", before)
    assert "would overwrite the input" in result.err


@pytest.mark.parametrize("turns", range(4))
def test_rotations_find_a_turned_face_with_its_landmarks(run, tmp_path, turns):
    path = save_image(tmp_path / "a.png", np.rot90(PORTRAIT, turns))
    rows = table(run("detect", path, "--rotations", "--landmarks", "--confidence", 0.5))
    marks = [f"{name}_{axis}" for name in Detector.default().landmark_names for axis in "xy"]
    assert list(rows[0]) == COLUMNS + marks
    painted = np.zeros(np.rot90(PORTRAIT, turns).shape[:2])
    for index, (x, y) in enumerate(np.array([rows[0][m] for m in marks], float).reshape(5, 2)):
        painted[int(y), int(x)] = index + 1
    upright = np.rot90(painted, -turns)
    nose = np.argwhere(upright == 3)[0]
    assert np.abs(nose - (122, 124)).max() < 20  # as seen in the photograph


def test_confidence_is_the_threshold_on_another_scale(run, tmp_path):
    path = save_image(tmp_path / "a.png", astronaut())
    by_score = run("detect", path, "--threshold", -np.log(1 - 0.02))
    assert run("detect", path, "--confidence", 0.02).out == by_score.out
    assert 0 < len(table(run("detect", path, "--confidence", 0.5))) < len(table(by_score))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--confidence", 50], "--confidence runs from 0 to 1"),
        (["--confidence", 0.5, "--threshold", 1], "not both"),
        (["--model", "cascade", "--landmarks"], "leave --landmarks out"),
        (["--format", "yolo"], "give a folder as --out"),
        (["--out", "a.png"], "would overwrite the input"),
    ],
)
def test_flags_that_cannot_be_meant_are_refused(run, tmp_path, flags, message):
    result = run("detect", save_image(tmp_path / "a.png"), *flags)
    assert (result.status, result.out, message in result.err) == (1, "", True)


@pytest.mark.parametrize("flags", [["--model", "fast", "--model", "fast"], ["--format", "xml"]])
def test_a_second_model_or_an_unknown_format_is_a_usage_error(run, tmp_path, flags):
    assert run("detect", save_image(tmp_path / "a.png"), *flags).status == 2


def test_coco_and_yolo_labels_hold_the_same_boxes_as_the_rows(run, tmp_path):
    (
        save_image(tmp_path / "in" / "deep" / "a.png"),
        save_image(tmp_path / "in" / "z.png", PORTRAIT * 0),
    )
    expected = boxes(table(run("detect", "in")))
    assert run("detect", "in", "--format", "coco", "--out", "a.json", "--landmarks").status == 0
    coco = COCO("a.json")
    assert [image["file_name"] for image in coco.imgs.values()] == ["deep/a.png", "z.png"]
    np.testing.assert_array_equal([row["bbox"] for row in coco.imgToAnns[1]], expected)
    assert (coco.cats[1]["name"], len(coco.anns[1]["keypoints"])) == ("face", 15)
    assert run("detect", "in", "--format", "yolo", "--out", "labels").status == 0
    yolo = np.loadtxt("labels/deep/a.txt", ndmin=2)[:, 1:] * (280, 240, 280, 240)
    yolo[:, :2] -= yolo[:, 2:] / 2
    np.testing.assert_allclose(yolo, expected, atol=0.11)
    assert (tmp_path / "labels" / "z.txt").read_text() == ""
    assert "someone's labels" in run("detect", "in", "--format", "yolo", "--out", "labels").err


def test_classes_get_a_column_and_a_key_where_the_font_lacks_their_letters(run, tmp_path):
    def twice(head):  # the face's channel, as two classes
        rows = [*range(5), *range(4, head.channels)]
        return replace(head, weights=head.weights[rows], biases=head.biases[rows])

    network = replace(Detector.default().model, activation_ranges=(), refiner=None)
    layers = tuple(twice(layer) if layer.is_head else layer for layer in network.layers)
    save(Detector(replace(network, layers=layers, class_names=("女性", "é"))), "two.safetensors")
    result = run(
        "detect", save_image(tmp_path / "a.png"), "--model", "two.safetensors", "--draw", "o"
    )
    assert {row["class"] for row in table(result)} == {"女性", "é"}
    assert (tmp_path / "o" / "key.txt").read_text(encoding="utf-8") == "[1] 女性\n[2] é\n"


def test_a_photograph_needs_no_heavy_library(tmp_path):
    script = (
        "import atexit, sys; from facefront.cli.main import main; "
        "atexit.register(lambda: print(*sys.modules)); main(['detect', 'a.jpg'])"
    )
    save_image(tmp_path / "a.jpg")
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert b"a.jpg," in printed
    heavy = b"numba onnx scipy sklearn pandas matplotlib av torch"
    assert not set(heavy.split()) & set(printed.split())
