import json

import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut, lfw_subset

from facefront import Detector
from facefront.media.images import to_uint8

PORTRAIT = astronaut()[:240, 100:380]


@pytest.fixture
def truth(tmp_path):
    """One face boxed rightly, one loosely, one not at all, and a box on nothing."""
    x, y, width, height = Detector.default().detect(PORTRAIT).boxes[0]
    for name in "abc":
        Image.fromarray(PORTRAIT).save(tmp_path / f"{name}.png")
    (tmp_path / "truth.csv").write_text(
        "file,x,y,width,height,kind\n"
        f"a.png,{x},{y},{width},{height},right\n"
        f"b.png,{x},{y},{width * 3.2},{height},loose\n"  # too flat for any faint candidate
        "c.png,,,,,\n"
        "a.png,0,200,60,8,wrong\n"
    )
    return tmp_path / "truth.csv"


def test_the_overlap_decides_what_is_a_hit(run, truth):
    strict = json.loads(run("evaluate", "default", truth).out)
    assert (strict["pictures"], strict["objects"], strict["overlap"]) == (3, 3, 0.5)
    assert (strict["recall"], strict["false_detections"]) == (1 / 3, 2)
    assert strict["average_precision"] == pytest.approx(1 / 9)  # the three faces tie
    loose = json.loads(run("evaluate", "default", truth, "--overlap", 0.3, "--by", "kind").out)
    assert (loose["recall"], loose["false_detections"]) == (2 / 3, 1)
    recalls = {kind: group["recall"] for kind, group in loose["by"].items()}
    assert recalls == {"loose": 1, "right": 1, "wrong": 0}


def test_an_unreadable_image_is_named_and_left_out(run, truth):
    (truth.parent / "b.png").write_bytes(b"broken")
    result = run("evaluate", "default", truth, "--threshold", 1e6)
    assert (result.status, "b.png" in result.err) == (1, True)
    assert [json.loads(result.out)[key] for key in ("pictures", "objects", "recall")] == [2, 2, 0]


def test_a_confidence_sets_the_threshold(run, truth):
    result = json.loads(run("evaluate", "default", truth, "--confidence", 0.75).out)
    assert result["threshold"] == pytest.approx(np.log(1 + 3))


def test_what_cannot_be_scored_is_refused(run, truth):
    assert "file,x,y,width,height" in run("evaluate", "default", truth.parent / "a.png").err
    assert "--overlap" in run("evaluate", "default", truth, "--overlap", 50).err
    assert "is a Detector" in run("predict", "default", truth).err


@pytest.mark.slow
def test_an_evolved_network_scans_once_its_positive_class_is_known(run, truth, tmp_path):
    np.savez(tmp_path / "crops.npz", X=to_uint8(lfw_subset()), y=["face"] * 100 + ["other"] * 100)
    model = tmp_path / "net"
    quick = ("--generations", 1, "--dense-start", 1)
    assert run("evolve", tmp_path / "crops.npz", "--out", model, *quick).status == 0
    for command in (["detect", tmp_path / "a.png", "--model", model], ["evaluate", model, truth]):
        refusal = run(*command)
        assert (refusal.status, "--positive" in refusal.err) == (1, True)
        assert run(*command, "--positive", "face").status == 0


def test_a_detector_of_one_class_is_scored_against_its_own(run, truth):
    classes = truth.read_text().replace("kind", "class").replace("right", "Face")
    truth.write_text(classes)
    own = json.loads(run("evaluate", "default", truth).out)
    assert (own["objects"], own["recall"], list(own["by_class"])) == (1, 1, ["Face"])
    picked = json.loads(run("evaluate", "default", truth, "--positive", "wrong").out)
    assert (picked["objects"], picked["map50"]) == (1, 0)
    truth.write_text(classes.replace("Face", "head"))
    merged = run("evaluate", "default", truth)
    assert (json.loads(merged.out)["objects"], "--positive" in merged.err) == (3, True)
