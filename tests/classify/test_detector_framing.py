"""Framing by a convolutional detector, here a handmade one that finds red dots."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import facefront
from facefront import Detector, InputError
from facefront.classify.reframing import Reframer
from facefront.convnet.model import IMAGE, ConvNet, Layer, Scaling
from facefront.detection import registry

FORMAT1 = Path(__file__).parents[1] / "format1"
OFFSETS = {"eye1": (-8, -8), "eye2": (8, -8), "nose": (0, 0), "mouth1": (-6, 9), "mouth2": (6, 9)}
QUICK = {"folds": 2, "max_evaluations": 4, "window": (24, 24), "jobs": 1}


def dot_detector(side=36):
    redness = np.ones((1, 3, 4, 4)) * np.reshape([1, -1, 0], (3, 1, 1)) / (16 * 255)
    biases = [0, 0, *np.log([side / 4] * 2), -10, *np.ravel(list(OFFSETS.values())) / 4]
    head = Layer((0,), 20 * np.eye(15)[4].reshape(15, 1, 1, 1), np.array(biases), is_head=True)
    layers = Layer((IMAGE,), redness, np.zeros(1), stride=4), head
    layers = tuple(layer.astype(np.float32) for layer in layers)
    return Detector(ConvNet(layers, Scaling(None, 10, 128), ("face",), tuple(OFFSETS)))


def dotted(image, x, y):
    image[y - 2 : y + 2, x - 2 : x + 2] = (255, 0, 0)
    return image


@pytest.fixture
def rows(tmp_path):
    """A bar lies left of or above each image's dot, wherever that is."""
    rows = []
    for number, (x, y) in enumerate(4 * np.random.default_rng(0).integers(6, 18, (12, 2)) + 2):
        image, label = np.zeros((96, 96, 3), np.uint8), ["left", "above"][number % 2]
        left, top, width, height = (-12, -9, 5, 18) if label == "left" else (-9, -12, 18, 5)
        image[y + top : y + top + height, x + left : x + left + width] = 255
        Image.fromarray(dotted(image, x, y)).save(tmp_path / f"{number}.png")
        points = {f"{name}_x": x + dx for name, (dx, _) in OFFSETS.items()}
        points |= {f"{name}_y": y + dy for name, (_, dy) in OFFSETS.items()}
        rows.append({"file": f"{number}.png", "label": label, **points})
    rows = pd.DataFrame(rows)
    rows.to_csv(tmp_path / "marked.csv", index=False)
    rows[["file", "label"]].to_csv(tmp_path / "bare.csv", index=False)
    return rows


@pytest.mark.parametrize("training", ["bare.csv", "marked.csv"])
def test_the_detector_marks_rows_without_landmarks(rows, tmp_path, training):
    out = tmp_path / "run"
    facefront.tune(tmp_path / training, out, align=True, detector=dot_detector(), **QUICK)
    classifier = facefront.load(out)
    rows.iloc[::2, 2:] = np.nan
    rows.to_csv(tmp_path / "half.csv", index=False)
    marked = classifier.encode(tmp_path / "marked.csv")
    color = np.stack([Image.open(tmp_path / name) for name in rows.file])
    for data in (tmp_path / "bare.csv", tmp_path / "half.csv", color):
        np.testing.assert_allclose(classifier.encode(data), marked, atol=1)
    assert classifier.predict(color).tolist() == rows.label.tolist()


def test_landmarks_that_only_share_their_names_are_not_left_to_the_detector(rows, tmp_path):
    rows[["eye1_x", "eye2_x"]] = rows[["eye2_x", "eye1_x"]].to_numpy()
    rows.to_csv(tmp_path / "swapped.csv", index=False)
    out = tmp_path / "run"
    facefront.tune(tmp_path / "swapped.csv", out, align=True, detector=dot_detector(), **QUICK)
    with pytest.raises(InputError, match="lacks the columns"):
        facefront.predict(out, tmp_path / "bare.csv")


def test_the_detector_is_stored_and_cannot_change_on_resuming(run, rows, tmp_path):
    facefront.save(dot_detector(), tmp_path / "dots.safetensors")
    facefront.save(dot_detector(50), tmp_path / "wider.safetensors")
    data, out = tmp_path / "bare.csv", tmp_path / "run"
    tune = ["tune", data, "--out", out, "--folds", 2, "--max-evaluations", 4, "--window", "24x24"]
    assert "nor the detector" in run(*tune, "--align", "--detector", "cascade").err
    assert run(*tune, "--crop-faces", "--detector", tmp_path / "dots.safetensors").status == 0
    other = run(*tune, "--crop-faces", "--detector", tmp_path / "wider.safetensors", "--resume")
    assert "detector was" in other.err
    (tmp_path / "dots.safetensors").unlink()
    assert facefront.evaluate(out, data)["accuracy"] == 1


@pytest.mark.parametrize("has_copy", [False, True])
def test_a_run_resumes_with_its_detector_after_the_shipped_one_changed(
    tmp_path, monkeypatch, has_copy
):
    first = registry.load_first_release_model("default")
    data, options = FORMAT1 / "data/portraits/faces.csv", QUICK | {"crop_faces": True}
    began_with = replace(first, nms_iou=0.3, activation_ranges=()) if has_copy else first
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(
            "facefront.detection.detector.load_shipped_model", lambda _: began_with
        )
        facefront.tune(data, tmp_path, **options)
    if not has_copy:  # as in release 0.1
        (tmp_path / "detector-default.safetensors").unlink()
    with pytest.raises(InputError, match="detector was"):
        facefront.tune(data, tmp_path, resume=True, detector="cascade", **options)
    facefront.tune(data, tmp_path, resume=True, **options | {"max_evaluations": 6})
    resumed = Detector(facefront.load(tmp_path).inputs.framing.detector)
    assert resumed.fingerprint == Detector(began_with).fingerprint != Detector.default().fingerprint


@pytest.mark.parametrize("model", ["tune-cropped", "tune-aligned"])
def test_a_model_of_the_first_release_keeps_the_cascades_framing(model):
    framing = facefront.load(FORMAT1 / f"models/{model}.safetensors").inputs.framing
    cascade = Detector(framing.detector) if framing.detector else Detector.named("cascade")
    image = np.zeros((200, 300, 3), np.uint8)
    with Image.open(FORMAT1 / "data/portraits/0.jpg") as portrait:
        image[:120, :120] = np.array(portrait.convert("L").resize((120, 120)))[..., None]
    face = cascade.detect(image).boxes[0]
    x, y = (face[:2] + face[2:] / 2).astype(int) // 4 * 4 + 2
    image = dotted(dotted(image, x, y), 250, 150)

    dots = dot_detector(1.3 * face[2])
    found = dots.detect(image, clip=False)
    on_face, elsewhere = Reframer(framing, dots).place(image, found)[found.boxes[:, 0].argsort()]
    before = Reframer(framing, cascade).place(image, cascade.detect(image, clip=False))
    np.testing.assert_allclose(on_face, before[0])
    # Where the cascade finds nothing, the other detector's landmarks stand in.
    middle = elsewhere @ [framing.shape[1] / 2, 0.55 * framing.shape[0], 1]
    np.testing.assert_allclose(middle[:2], (250, 150), atol=1)
