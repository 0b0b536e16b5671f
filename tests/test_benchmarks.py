"""Smoke tests: every benchmark and recipe imports, and several run on tiny data."""

import gzip
import importlib
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import facefront
from facefront import sample_photo
from facefront.convnet.training.session import TrainingSnapshot
from facefront.runs.records import read_record, record_digest, write_record

ROOT = Path(__file__).parents[1]
SCRIPTS = [
    f"{folder}.{path.stem}"
    for folder in ("benchmarks", "recipes")
    for path in sorted((ROOT / folder).glob("[a-z]*.py"))
]
FACE = "178,66,92,110"  # the box of the face in `sample_photo`

pytestmark = pytest.mark.slow


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    """Run a script's `main` in an empty folder, where it rewrites a copy of the docs."""
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)
    docs = shutil.copytree(ROOT / "docs", tmp_path / "docs")
    monkeypatch.setattr("benchmarks.harness.DOCS", docs)

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        importlib.import_module(name).main()

    return run_script


def write_photos(folder, names):
    folder.mkdir(parents=True)
    for name in names:
        Image.fromarray(sample_photo()).save(folder / name)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_imports_and_explains_its_options(name, run_script, capsys):
    module = importlib.import_module(name)
    assert module.__doc__
    if "parse_args" in Path(module.__file__).read_text(encoding="utf-8"):
        with pytest.raises(SystemExit) as ending:
            run_script(name, "--help")
        assert (ending.value.code, "usage:" in capsys.readouterr().out) == (0, True)


def test_the_face_benchmark_rewrites_its_table(run_script, shared_data, tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.faces.CHART", tmp_path / "chart.svg")
    monkeypatch.setattr("benchmarks.faces.TIMED", 1)
    write_photos(tmp_path / "data/wider", ["a.jpg"])
    labels = f"file,x,y,width,height,easy,medium,hard\na.jpg,{FACE},1,1,1\n"
    (tmp_path / "data/wider/val.csv").write_text(labels)
    (tmp_path / "data/peers").symlink_to(shared_data / "peers")
    run_script("benchmarks.faces", "--parts", "wider", "--models", "fast", "--scales", 1)
    page = (tmp_path / "docs/results/faces.md").read_text(encoding="utf-8")
    assert "| `fast` | facefront | 1.000 | 1.000 | 1.000 |" in page


def test_teachers_boxes_of_one_face_are_merged(run_script):
    from recipes.teacher import merge_votes

    yunet = np.array([[10, 10, 40, 40, 0.9], [200, 200, 40, 40, 0.3]])
    centerface = np.array([[14, 10, 40, 40, 0.3]])
    ours = np.array([[100, 100, 20, 20, 0.8]])
    expected = [[11, 10, 40, 40, 0.9, 0.3, 0], [100, 100, 20, 20, 0, 0, 0.8]]
    np.testing.assert_allclose(merge_votes([yunet, centerface, ours]), expected)


def hidden_shapes(network):
    return [layer.weights.shape for layer in network.layers if not layer.is_head]


def test_the_face_recipe_trains_on_both_kinds_of_label(run_script, tmp_path, monkeypatch):
    from recipes import face_data

    root, names = tmp_path / "data/wider", [f"{number}.jpg" for number in range(20)]
    write_photos(root / "train", names)
    write_photos(root / "extra", ["a.jpg", "b.jpg", "c.jpg"])
    write_photos(tmp_path / "data/backgrounds", ["a.jpg"])
    header = "file,x,y,width,height"
    (root / "train.csv").write_text("\n".join([header, *(f"train/{n},{FACE}" for n in names)]))
    (root / "mafa.csv").write_text(f"{header}\nextra/a.jpg,{FACE}\n")
    (root / "voc2007.csv").write_text("file,label\nextra/b.jpg,dog\n")
    votes = f"{header},yunet,centerface,facefront\nextra/c.jpg,{FACE},0.9,0.8,1\n"
    votes += "extra/c.jpg,300,300,40,40,0.5,0.2,0\nextra/c.jpg,0,0,40,40,0,0,0.9\n"
    (tmp_path / "votes.csv.gz").write_bytes(gzip.compress(votes.encode()))
    monkeypatch.setattr(face_data, "LABELS_FOLDER", tmp_path)
    monkeypatch.setattr(face_data, "UNLABELED_SETS", ["votes"])

    splits = face_data.read_faces(tmp_path / "data").splits
    assert not {image.path for image in splits["val"]} & {image.path for image in splits["train"]}
    assert splits["train"][-1].ignored.tolist() == [False, True]  # our own box is background

    out = tmp_path / "runs/face-networks"
    run_script("recipes.faces", "--minutes", 0.02, "--jobs", 1)
    for name in ("fast", "default", "accurate"):
        network = facefront.load(out / f"{name}.safetensors").model
        shipped = facefront.Detector.named(name).model
        for ours, theirs in [(network, shipped), (network.refiner, shipped.refiner)]:
            assert hidden_shapes(ours) == hidden_shapes(theirs)  # these labels have no landmarks
            assert ours.activation_ranges
        assert (out / f"{name}.safetensors").stat().st_size < 1e6


def test_a_stage_of_the_face_recipe_goes_on_from_its_checkpoint(tmp_path):
    from recipes.face_candidates import Candidates
    from recipes.face_refiner import CropLoader, refiner_loss, start_refiner
    from recipes.face_training import train_stage

    rng, errors, boxes = np.random.default_rng(0), np.zeros(2), np.tile([10.0, 10, 20, 20], (2, 1))
    pixels, ones = np.repeat(np.uint32([0xFFFFFF, 0]), 40 * 40), np.ones(2)
    candidates = Candidates(pixels, np.full(2, 40), boxes, boxes * [[1], [0]], ones, ones, ones)
    options = {"loaders": [CropLoader(candidates, errors, rng, 8)], "peak_rate": 0.01}
    options |= {"file": tmp_path / "stage", "loss": partial(refiner_loss, errors)}
    start = partial(start_refiner, facefront.Detector.default().model, rng)
    first = train_stage(start=start, minutes=1e-3, **options)
    assert errors.all()
    assert record_digest(train_stage(start=None, minutes=1e-3, **options)) == record_digest(first)
    used = read_record(tmp_path / "stage", "checkpoint", TrainingSnapshot).seconds
    longer = train_stage(start=None, minutes=used / 60 + 1e-3, **options)
    assert record_digest(longer) != record_digest(first)


def test_rounded_filters_are_stored_in_a_byte_each_and_come_back_exactly(tmp_path):
    from recipes.face_calibration import round_filters

    weights = np.random.default_rng(0).normal(size=(32, 32, 3, 3))
    weights *= np.geomspace(1e-6, 100, 32)[:, None, None, None]
    rounded = round_filters(weights)
    assert (np.abs(rounded - weights) <= np.abs(weights).max((1, 2, 3), keepdims=True) / 200).all()
    for array, bytes_each in [(rounded, 1), (weights.astype(np.float32), 4)]:
        write_record(tmp_path / "file", "model", array)
        np.testing.assert_array_equal(read_record(tmp_path / "file", "model", np.ndarray), array)
        assert 0 < (tmp_path / "file").stat().st_size - bytes_each * array.size < 1000
