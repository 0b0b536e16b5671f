"""Both papers in one pipeline, on a portrait whose class is whether it was mirrored."""

import csv
import io
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut, brick

from facefront import Detector, load
from facefront.classify.framing import find_main_face
from facefront.media.images import to_gray

HEAD = to_gray(astronaut())[29:209, 134:314]
LANDMARKS = {"eye1": (70, 72), "eye2": (113, 75), "nose": (90, 96)}
LANDMARKS |= {"mouth1": (69, 113), "mouth2": (110, 115)}
QUICK = ["--folds", 2, "--max-evaluations", 6, "--window", "40x40"]


def paste(image, left, top, side, mirrored=False):
    head = np.array(Image.fromarray(HEAD).resize((side, side)))
    image[top : top + side, left : left + side] = head[:, ::-1] if mirrored else head
    return image


def table(result):
    return list(csv.DictReader(io.StringIO(result.out)))


@pytest.fixture
def data(tmp_path):
    rng = np.random.default_rng(0)
    lines = ["file,label," + ",".join(f"{name}_x,{name}_y" for name in LANDMARKS)]
    for number in range(16):
        (left, top), side, mirrored = rng.integers(0, 100, 2), rng.integers(60, 100), number % 2
        image = paste(brick()[:200, :200].copy(), left, top, side, mirrored)
        Image.fromarray(image).save(tmp_path / f"{number}.png")
        points = np.array(list(LANDMARKS.values()), float)
        if mirrored:
            points = points[[1, 0, 2, 4, 3]] * (-1, 1) + (len(HEAD), 0)
        cells = ",".join(map(str, (points * side / len(HEAD) + (left, top)).ravel()))
        lines.append(f"{number}.png,{['plain', 'mirrored'][mirrored]},{cells}")
    (tmp_path / "data.csv").write_text("\n".join(lines))
    return tmp_path / "data.csv"


@pytest.mark.parametrize("framing", ["--crop-faces", "--align"])
def test_each_face_of_a_photograph_gets_its_label(run, data, tmp_path, film, framing):
    assert run("tune", data, "--out", tmp_path / "run", framing, *QUICK).status == 0
    group = paste(paste(brick()[:300].copy(), 10, 20, 120), 250, 100, 170, mirrored=True)
    Image.fromarray(group).save(tmp_path / "group.png")
    Image.fromarray(brick()).save(tmp_path / "wall.png")
    images = [tmp_path / name for name in ("wall.png", "group.png", "1.png")]
    result = run("detect", *images, "--classify", tmp_path / "run", "--draw", tmp_path / "drawn")
    *in_group, alone = table(result)
    in_group.sort(key=lambda row: float(row["x"]))
    assert [row["label"] for row in (*in_group, alone)] == ["plain", "mirrored", "mirrored"]

    film(tmp_path / "group.mp4", [np.dstack([group] * 3)] * 14)
    rows = table(run("detect", tmp_path / "group.mp4", "--classify", tmp_path / "run"))
    assert list(rows[0])[-4:] == ["frame", "track", "label", "probability"]
    labels = Counter((float(row["x"]) > 200, row["label"]) for row in rows)
    assert labels == {(False, "plain"): 14, (True, "mirrored"): 14}


def test_the_model_remembers_its_framing_and_counts_images_without_a_face(run, data, tmp_path):
    Image.fromarray(brick()).save(tmp_path / "15.png")
    tuned = run("tune", data, "--out", tmp_path / "run", "--crop-faces", "--augment", 0, *QUICK)
    assert "no face was found in 1 of 16 images" in tuned.err
    assert json.loads(run("evaluate", tmp_path / "run", data).out)["accuracy"] >= 15 / 16
    new = np.stack([paste(brick()[:260, :260].copy(), 90, 30, 150, side) for side in (0, 1)])
    assert load(tmp_path / "run").predict(new).tolist() == ["plain", "mirrored"]
    assert table(run("predict", tmp_path / "run", tmp_path / "3.png"))[0]["label"] == "mirrored"


def test_framings_that_do_not_suit_are_refused_or_warned_of(run, data, tmp_path):
    both = run("tune", data, "--out", tmp_path / "both", "--crop-faces", "--align")
    assert "not both" in both.err
    run("tune", data, "--out", tmp_path / "whole", *QUICK)
    whole = run("detect", tmp_path / "0.png", "--classify", tmp_path / "whole")
    assert (whole.status, "--crop-faces" in whole.err) == (0, True)
    data.write_text(data.read_text().replace("nose", "chin"))
    run("tune", data, "--out", tmp_path / "chins", "--align", *QUICK)
    chins = run("detect", tmp_path / "0.png", "--classify", tmp_path / "chins")
    assert (chins.status, "--crop-faces" in chins.err) == (1, True)
    for path in tmp_path.glob("*.png"):
        Image.new("L", (50, 50)).save(path)
    assert "found no face" in run("tune", data, "--out", tmp_path / "none", "--crop-faces").err


def test_the_main_face_is_the_prominent_one_of_its_region():
    image = paste(paste(brick()[:300].copy(), 0, 0, 100), 180, 70, 150)
    detector = Detector.named("cascade").model
    assert find_main_face(detector, image, np.array([0.0, 0, 512, 300])).boxes[0, 0] > 180
    assert find_main_face(detector, image, np.array([0.0, 0, 120, 120])).boxes[0, 0] < 100
    assert len(find_main_face(detector, image, np.array([400.0, 0, 100, 100]))) == 0
