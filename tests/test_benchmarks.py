"""Smoke tests: every benchmark and recipe imports, and several run on tiny data."""

import gzip
import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import facefront
from facefront import sample_photo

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
    run_script("recipes.faces", "--minutes", 0.05, "--jobs", 1)
    network = facefront.load(tmp_path / "runs/face-network/faces.safetensors").model
    assert network.activation_ranges
    assert network.crowd_weight > 0
