"""What the first release stored must open in every later one.

Never regenerate the files beside this one. The portraits are NASA's, of Eileen Collins; the rest
of the data is synthetic.
"""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from facefront import load

HERE = Path(__file__).parent

COMMANDS = {
    "tune-table": "predict {} data/table.csv --probabilities",
    "tune-aligned": "predict {} data/portraits/faces.csv --probabilities",
    "tune-cropped": "predict {} data/portraits/faces.csv --probabilities",
    "evolve-table": "predict {} data/table.csv --probabilities",
    "evolve-pictures": "predict {} data/bars.npz --probabilities",
    "train-detector": "detect --model {} " + " ".join(f"data/streets/{n}.jpg" for n in range(4)),
}

# The options of each killed run, and the part of a summary that its checkpoint had settled.
SEARCHES = {
    "tune": (
        "data/table.csv --ignore kind --folds 3 --max-evaluations 60",
        lambda summary: summary["search"]["trials"][:10],
    ),
    "evolve": (
        "data/table.csv --ignore kind --dense-start 4 --generations 6 --population 3",
        lambda summary: [summary["start"], summary["history"]["median_iterations"][:2]],
    ),
    "study": (
        "data/table.csv --ignore kind --dense-start 3 --trials 2 --generations 2 --population 2 "
        "--reference-trainings 2 --reference-iterations 20",
        lambda summary: [summary["reference"], *(t["front"] for t in summary["trials"][:3])],
    ),
    "train-detector": (
        "--positives data/streets/boxes.csv --effort 0.02 --generations 0",
        lambda summary: summary["stages"],
    ),
}


@pytest.fixture(autouse=True)
def _here(monkeypatch):
    monkeypatch.chdir(HERE)


@pytest.mark.parametrize(
    ("name", "method", "rows"),
    [
        ("scaled-svc", "predict_proba", None),
        ("network", "decision_function", 60),
        ("gabor", "transform", 1),
        ("normalizer", "transform", 1),
    ],
)
def test_a_saved_estimator_answers_as_it_did(name, method, rows):
    table = np.loadtxt("data/table.csv", delimiter=",", skiprows=1, usecols=(0, 1, 2))
    X = table if rows is None else np.load("data/bars.npz")["X"][:rows]
    answers = getattr(load(f"models/{name}.safetensors"), method)(X)
    np.testing.assert_allclose(answers, np.load("expected/estimators.npz")[name], atol=1e-3)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_runs_model_answers_as_it_did(run, name):
    result = run(*COMMANDS[name].format(f"models/{name}.safetensors").split())
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(result.out)),
        pd.read_csv(f"expected/{name}.csv"),
        atol=0.11 if name == "train-detector" else 1e-3,  # boxes are printed to a tenth
    )


@pytest.mark.parametrize("command", SEARCHES)
@pytest.mark.slow
def test_a_killed_search_finishes_with_the_work_it_had_done(run, command, tmp_path):
    options, settled = SEARCHES[command]
    shutil.copy(f"checkpoints/{command}.safetensors", tmp_path / "checkpoint.safetensors")
    assert run(command, *options.split(), "--out", tmp_path, "--resume").status == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert settled(summary) == json.loads(Path("expected/checkpoints.json").read_text())[command]


FINISHED = {
    "tune": ("--folds 3 --max-evaluations 12", ["C", "gamma", "cv_score", "evaluations"]),
    "evolve": ("--dense-start 4 --generations 2 --population 3", ["history"]),
    "study": (
        "--dense-start 3 --trials 1 --generations 2 --population 2 "
        "--reference-trainings 2 --reference-iterations 20",
        ["reference"],
    ),
}


@pytest.mark.parametrize("command", FINISHED)
def test_a_finished_run_folder_opens_is_kept_and_resumes_to_the_same_model(run, command, tmp_path):
    options, results = FINISHED[command]
    folder = shutil.copytree(f"finished/{command}", tmp_path / "run")
    arguments = [command, "data/table.csv", "--ignore", "kind", *options.split(), "--out", folder]

    def contents():
        summary = json.loads((folder / "summary.json").read_text())
        return [summary[key] for key in results], load(folder).predict("data/table.csv").tolist()

    before = contents()
    assert "holds a finished run: give another --out" in run(*arguments).err
    assert run(*arguments, "--resume").status == 0
    assert contents() == before
    assert (folder / "report.html").exists()


def test_a_stored_svr_and_convnet_answer_as_they_did():
    expected = np.load("second/expected.npz")
    table = np.loadtxt("data/table.csv", delimiter=",", skiprows=1, usecols=(0, 1, 2))
    predicted = load("second/svr.safetensors").predict(table[:5])
    np.testing.assert_allclose(predicted, expected["svr"], atol=1e-3)
    detections = load("second/convnet").detect("data/streets/0.jpg", threshold=0)
    np.testing.assert_allclose(np.column_stack([*detections])[:3], expected["convnet"], atol=1e-2)


@pytest.mark.slow
def test_a_convnets_checkpoint_resumes_with_its_front(run, tmp_path):
    folder = shutil.copytree("second/convnet", tmp_path / "run")
    options = "--minutes 0.3 --from nothing --max-cost 1600000 --input-size 96 --resume"
    result = run("train-detector", "data/streets/boxes.csv", "--out", folder, *options.split())
    assert result.status == 0, result.err
    summary = json.loads((folder / "summary.json").read_text())
    assert len(summary["curve"]) > 1
    assert len(summary["front"]) > 1
    assert summary["map50"] > 0.9


def test_a_stored_review_folder_gives_its_boxes_to_a_new_run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree("second/anonymize", tmp_path / "project"))
    boxes = Path("public-review/boxes.csv")
    boxes.write_text(boxes.read_text().replace("39.9,yes", "39.9,no"))
    result = run("anonymize", "photos", "--out", "public", "--boxes", boxes)
    assert result.status == 0, result.err

    def change(name):
        before, after = (np.asarray(Image.open(f"{part}/{name}")) for part in ("photos", "public"))
        return np.abs(before.astype(int) - after)[30:55, 28:50].mean()

    assert change("0.jpg") > 10
    assert change("1.jpg") < 3
