import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from facefront import evaluate, export, load
from facefront.cli.main import main
from facefront.detection.boxes import match_boxes

QUICK = ["--effort", "0.03", "--generations", "1"]


def street(rng, signals):
    """Clutter of bars and discs, with traffic signals: three lamps on a bar, 2.25 times as tall."""
    ground = ndimage.gaussian_filter(rng.normal(130, 300, (130, 180)), 5)
    image = Image.fromarray(ground.clip(0, 255).astype(np.uint8))
    pen, boxes = ImageDraw.Draw(image), []
    for _ in range(14):
        x, y, width, height = rng.uniform((0, 0, 5, 5), (170, 120, 30, 45))
        shape = pen.ellipse if rng.random() < 0.5 else pen.rectangle
        shape([x, y, x + width, y + height], fill=int(rng.integers(256)))
    for left in (5, 95)[:signals]:
        width = rng.uniform(16, 36)
        x, y, height = left + rng.uniform(0, 40), rng.uniform(2, 45), 2.25 * width
        pen.rectangle([x, y, x + width, y + height], fill=int(rng.integers(60)))
        # With equal lamps, a box that is one lamp too high would fit nearly as well.
        for down, radius in width * np.array([[0.45, 0.34], [1.13, 0.16], [1.8, 0.34]]):
            pen.circle((x + width / 2, y + down), radius, fill=int(rng.integers(160, 256)))
        boxes.append([x, y, width, height])
    noisy = np.asarray(image) + rng.normal(0, 4, ground.shape)
    return noisy.clip(0, 255).astype(np.uint8), np.reshape(boxes, (-1, 4))


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    folder, rng, lines = tmp_path_factory.mktemp("streets"), np.random.default_rng(0), []
    for number in range(64):
        image, boxes = street(rng, signals=number % 3)
        Image.fromarray(image).save(folder / f"{number}.png")
        lines += [f"{number}.png,{','.join(map(str, box))}" for box in boxes] or [
            f"{number}.png,,,,"
        ]
    (folder / "boxes.csv").write_text("\n".join(["file,x,y,width,height", *lines]))
    return folder / "boxes.csv"


@pytest.fixture(scope="module")
def trained(boxed):
    out = boxed.with_name("run")
    with pytest.raises(SystemExit) as ending:
        main(
            ["train-detector", "--positives", str(boxed), "--out", str(out), *QUICK, "--jobs", "2"]
        )
    assert not ending.value.code
    return out


@pytest.mark.slow
def test_a_detector_of_tall_objects_finds_them_in_new_images(trained):
    summary = json.loads((trained / "summary.json").read_text())
    assert summary["window"] == {"width": 14, "height": 30}
    assert summary["stages"][0]["pass_rate"] < 0.2
    assert "boxes.csv, line" in (trained / "report.html").read_text(encoding="utf-8")
    detector, rng = load(trained), np.random.default_rng(1)
    scenes = [street(rng, signals=2) for _ in range(25)]
    found = np.concatenate(
        [match_boxes(detector.detect(seen).boxes, true, 0.6) for seen, true in scenes]
    )
    assert found.sum() >= 45
    assert (~found).sum() <= 3


@pytest.mark.slow
def test_python_evaluates_it_exports_it_and_tracks_with_it(boxed, trained, film, tmp_path):
    detector = load(trained)
    assert evaluate(detector, boxed)["recall"] > 0.9
    export(detector, "c", tmp_path / "signals.c", prefix="signals")
    assert "signals_detect" in (tmp_path / "signals.h").read_text()
    image, boxes = street(np.random.default_rng(1), signals=2)
    frames = [np.dstack([np.roll(image, step, axis=1)] * 3) for step in range(6)]
    followed = detector.tracker().follow(film(tmp_path / "clip.mp4", frames))
    on_signals = [
        found.tracks[match_boxes(found.boxes, boxes + np.array([step, 0, 0, 0]), 0.6)]
        for step, found in enumerate(followed)
    ]
    tracks, frames_of_each = np.unique(np.concatenate(on_signals), return_counts=True)
    assert tracks.tolist() == [1, 2]
    assert frames_of_each.min() >= 4  # so brief a training blinks, and a track outlasts that


@pytest.mark.slow
def test_a_training_killed_three_times_gives_the_same_model_as_on_two_jobs(run, boxed, trained):
    out = boxed.with_name("killed")
    arguments = ["train-detector", "--positives", boxed, "--out", out, *QUICK, "--resume"]
    moments = [f"checkpoint.safetensors:{write}" for write in (3, 4)] + ["summary.json:1"]
    killer = [sys.executable, Path(__file__).parents[1] / "runs" / "kill_midway.py"]
    statuses = subprocess.check_output([*killer, ",".join(moments), *arguments, "--jobs", "1"])
    assert statuses.split() == [b"-9"] * len(moments)
    assert run(*arguments, "--jobs", "1").status == 0
    image, _ = street(np.random.default_rng(2), signals=2)
    expected, resumed = (load(folder).detect(image, threshold=0) for folder in (trained, out))
    np.testing.assert_array_equal(resumed.scores, expected.scores)
    np.testing.assert_array_equal(resumed.boxes, expected.boxes)


@pytest.fixture
def crops(tmp_path):
    (tmp_path / "crops").mkdir()
    rng = np.random.default_rng(0)
    for number in range(8):
        image, ((x, y, width, height),) = street(rng, signals=1)
        crop = Image.fromarray(image).crop((x, y, x + width, y + height))
        crop.save(tmp_path / "crops" / f"{number}.png")
    return tmp_path / "crops"


def test_crops_need_backgrounds(run, crops, tmp_path):
    result = run("train-detector", "--positives", crops, "--out", tmp_path / "run")
    assert result.status == 1
    assert "give --backgrounds" in result.err


def test_one_small_background_stops_and_says_how_many_negatives_it_gave(run, crops, tmp_path):
    (tmp_path / "backgrounds").mkdir()
    image, _ = street(np.random.default_rng(0), signals=0)
    Image.fromarray(image[:28, :66]).save(tmp_path / "backgrounds" / "only.png")
    options = ["--backgrounds", tmp_path / "backgrounds", "--effort", "0.167"]
    result = run("train-detector", "--positives", crops, "--out", tmp_path / "run", *options)
    assert result.status == 1
    assert "of the 10,020 negatives wanted" in result.err


@pytest.mark.parametrize(
    ("box", "cause"), [("500,20,30,30", "lies outside"), ("0.2,0.3,0.1,0.1", "in pixels")]
)
def test_boxes_that_cannot_be_meant_are_refused_by_line(run, boxed, tmp_path, box, cause):
    wrong = boxed.with_name("wrong.csv")
    wrong.write_text(f"file,x,y,width,height\n1.png,10,10,20,45\n2.png,{box}\n")
    result = run("train-detector", "--positives", wrong, "--out", tmp_path / "run")
    assert result.status == 1
    assert "line 3" in result.err
    assert cause in result.err
