"""`evolve`, and `study`, which shares its reading and writing."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_breast_cancer

import facefront

SMALL = ("--population", 4, "--iterations", 20, "--dense-start", 3)
SMALL_STUDY = (*SMALL, "--generations", 5, "--reference-trainings", 3, "--reference-iterations", 50)


def spots(count, shape):
    """Noise, with a bright spot in every second image."""
    images = np.random.default_rng(0).integers(0, 150, (count, *shape), np.uint8)
    images[::2, shape[0] // 3 : shape[0] // 2 + 1, shape[1] // 4 : shape[1] // 2] += 70
    return images, np.arange(1, count + 1) % 2


@pytest.fixture(autouse=True)
def _no_reports(monkeypatch):
    """Drawing takes longer than these searches, and has tests of its own."""
    monkeypatch.setattr("facefront.classify.evolve.report.write_report", lambda *_: None)


@pytest.fixture
def npz(tmp_path):
    images, labels = spots(344, (6, 8))
    np.savez(tmp_path / "spots.npz", X=images, y=labels)
    return tmp_path / "spots.npz"


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def column(text, name):
    return np.array([row[name] for row in csv.DictReader(text.splitlines())])


def test_each_network_of_the_front_is_a_model_with_the_errors_stated(run, npz, tmp_path):
    out = tmp_path / "run"
    result = run("evolve", npz, "--out", out, *SMALL, "--generations", 10, "--paper")
    assert result.status == 0
    summary, labels = summary_of(out), np.load(npz)["y"].astype(str)
    *table, note = result.out.splitlines()
    assert len(table) == 1 + len(summary["front"]) + 1
    assert "extern, which is held out. test is not" in note
    assert (summary["positive"], summary["window"]) == ("1", {"width": 8, "height": 6})
    assert summary["chosen"]["error"]["extern"] < 0.25
    split = column((out / "split.csv").read_text(), "split")
    assert np.unique(split, return_counts=True)[1].tolist() == [88, 80, 120, 56]
    for entry in [*summary["front"], summary["chosen"] | {"file": "model.safetensors"}]:
        wrong = column(run("predict", out / entry["file"], npz).out, "label") != labels
        assert entry["error"] == {
            "fit": wrong[np.isin(split, ["train", "val"])].mean(),
            "test": wrong[split == "test"].mean(),
            "extern": wrong[split == "extern"].mean(),
        }
    history = summary["history"]
    assert len(history["hypervolume"]) == 11
    assert history["hypervolume"] == sorted(history["hypervolume"])
    assert len(history["operator_probabilities"]["add-node-RF"]) == 10


@pytest.mark.parametrize("method", [(), ("--paper",)], ids=["guided", "paper"])
def test_three_generations_and_three_more_are_six(run, npz, tmp_path, method):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    run("evolve", npz, "--out", whole, *SMALL, *method, "--generations", 6, "--jobs", 1)
    run("evolve", npz, "--out", parts, *SMALL, *method, "--generations", 3, "--jobs", 3)
    assert run("evolve", npz, "--out", parts, "--generations", 6, "--resume").status == 0
    assert summary_of(parts) == summary_of(whole)
    files = {f"front/{path.name}" for path in (parts / "front").iterdir()}
    assert files == {entry["file"] for entry in summary_of(parts)["front"]}

    refusal = run("evolve", npz, "--out", parts, "--population", 5, "--resume")
    assert refusal.status == 1
    assert "population was 4" in refusal.err


def test_the_command_and_the_estimator_agree(run, npz, tmp_path):
    run("evolve", npz, "--out", tmp_path / "run", *SMALL, "--generations", 2, "--augment", 1)
    saved, data = facefront.load(tmp_path / "run"), np.load(npz)
    again = facefront.ParetoNetClassifier(**saved.model.get_params()).fit(data["X"], data["y"])
    np.testing.assert_array_equal(again.predict_proba(data["X"]), saved.predict_proba(data["X"]))


def test_the_result_is_typed_and_equals_the_summary(npz, tmp_path):
    result = facefront.evolve(npz, tmp_path / "run", generations=1, population=2, dense_start=1)
    assert result == summary_of(tmp_path / "run") == json.loads(json.dumps(result))
    assert result.chosen.error is result["chosen"]["error"]
    assert result.chosen in result.front


def test_class_folders_with_a_window_a_positive_class_and_a_broken_file(run, tmp_path):
    for number, (image, label) in enumerate(zip(*spots(80, (40, 90)), strict=True)):
        folder = tmp_path / "data" / ("blob" if label else "plain")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    common = (
        "evolve",
        tmp_path / "data",
        "--paper",
        "--population",
        2,
        "--generations",
        1,
        "--out",
    )

    assert "--positive" in run(*common, tmp_path / "usual").err
    assert summary_of(tmp_path / "usual")["window"] == {"width": 30, "height": 13}
    assert "has no class 'cat'" in run(*common, tmp_path / "cat", "--positive", "cat").err

    (tmp_path / "data" / "blob" / "0.png").write_bytes(b"")
    result = run(*common, tmp_path / "run", "--window", "9x4", "--positive", "Blob")
    assert result.status == 1
    assert "0.png" in result.err
    inputs = facefront.load(tmp_path / "run").inputs
    assert (inputs.positive, inputs.framing.shape) == ("blob", (4, 9))
    assert column((tmp_path / "run" / "split.csv").read_text(), "split")[0] == "unused"


def test_a_table_with_groups_and_a_cost_limit(run, tmp_path):
    table = load_breast_cancer(as_frame=True).frame.assign(ward=lambda rows: rows.index % 40)
    table.to_csv(tmp_path / "table.csv", index=False)
    command = ("evolve", tmp_path / "table.csv", "--group", "ward", *SMALL, "--generations", 20)
    assert run(*command, "--out", tmp_path / "run", "--max-cost", 6).status == 0
    summary = summary_of(tmp_path / "run")
    assert summary["chosen"]["weights"] <= 6 < summary["front"][-1]["weights"]
    assert summary["chosen"]["error"]["extern"] < 0.1
    assert len(summary["history"]["operator_probabilities"]) == 5
    split = column((tmp_path / "run" / "split.csv").read_text(), "split")
    assert len(set(zip(table["ward"], split, strict=True))) == 40
    assert "is a table" in run(*command, "--out", tmp_path / "other", "--window", "5x6").err


def test_a_raw_table_of_three_classes_is_chosen_from_again(run, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 4)), columns=["size", "age", "noise", "hum"])
    table["colour"] = rng.choice(["red", "green", "blue", "gray"], 400)
    bright = table["colour"].isin(["red", "green"])
    table["label"] = np.where(bright, "bright", np.where(table["size"] > 0, "big", "small"))
    table.loc[::7, "age"] = np.nan
    table.to_csv(data := tmp_path / "table.csv", index=False)
    command = ("evolve", data, "--out", out := tmp_path / "run")
    assert run(*command, *SMALL, "--generations", 3, "--cost", "inputs").status == 0
    first = summary_of(out)
    pair = next(entry for entry in first["front"] if entry["inputs"] == 2)
    assert pair["error"]["extern"] <= 0.05
    assert len(facefront.load(out / pair["file"]).model.chosen_.network.used_inputs) > 2

    assert run(*command, "--resume", "--max-cost", 1).status == 0
    assert (summary_of(out)["front"], summary_of(out)["chosen"]["inputs"]) == (first["front"], 1)
    assert facefront.load(out).model.chosen_.inputs == 1
    assert run(*command, "--resume", "--cost", "bytes", "--max-cost", pair["bytes"]).status == 0
    assert summary_of(out)["chosen"] == pair
    assert run(*command, "--resume", "--max-cost", 1).status == 0  # counts inputs again
    assert summary_of(out)["chosen"]["inputs"] == 1

    elsewhere = ("evolve", data, "--out", tmp_path / "other")
    assert "There are 3 classes" in run(*elsewhere, "--paper").err
    assert "--positive is for two classes" in run(*elsewhere, "--positive", "big").err
    assert "are quantities" in run(*elsewhere, "--label", "size").err


@pytest.mark.slow
def test_a_few_generations_on_real_faces_beat_the_starting_networks(run, shared_data, tmp_path):
    data = shared_data / "patches20.npz"
    run("evolve", data, "--out", tmp_path, "--paper", "--population", 6, "--generations", 5)
    summary = summary_of(tmp_path)
    assert (summary["start"]["hidden"], summary["start"]["weights"]) == (52, 2905)
    assert summary["front"][-1]["error"]["fit"] < summary["start"]["error"]["fit"]
    assert summary["chosen"]["error"]["extern"] < 0.13


def test_a_study_reports_the_front_over_all_trials_against_the_reference(run, npz, tmp_path):
    assert run("study", npz, "--out", tmp_path / "run", *SMALL_STUDY, "--trials", 2).status == 0
    summary = summary_of(tmp_path / "run")
    assert [trial["method"] for trial in summary["trials"]] == 2 * ["nsga2", "scalar", "pruning"]
    evolved = [each for trial in summary["trials"] if trial["history"] for each in trial["front"]]
    points = {(each["hidden"], each["error"]["test"]) for each in evolved}
    undominated = [
        p for p in points if not any(q != p and np.less_equal(q, p).all() for q in points)
    ]
    assert [(each["hidden"], each["error"]["test"]) for each in summary["front"]] == sorted(
        undominated
    )

    reference, best = summary["reference"], summary["front"][-1]
    assert best["relative"]["hidden"] == best["hidden"] / reference["hidden"]
    assert best["relative"]["error"]["test"] == best["error"]["test"] / reference["error"]["test"]
    assert facefront.load(tmp_path / "run").model.chosen_.error == best["error"]
    pairs = summary["indicators"]["test"]["pairs"]
    delta = pairs["nsga2_vs_scalar"]["delta"]["median"]
    assert delta == pytest.approx(-pairs["scalar_vs_nsga2"]["delta"]["median"])


def test_a_study_resumes_to_more_trials_for_any_jobs(run, npz, tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    run("study", npz, "--out", whole, *SMALL_STUDY, "--trials", 2, "--jobs", 1)
    run("study", npz, "--out", parts, *SMALL_STUDY, "--trials", 1, "--jobs", 3)
    resumed = run("study", npz, "--out", parts, *SMALL_STUDY, "--trials", 2, "--resume")
    assert "Trial 1" not in resumed.err
    assert "Training the reference" not in resumed.err
    assert summary_of(parts) == summary_of(whole)


@pytest.mark.slow
def test_a_study_on_a_cluster_equals_the_local_one(run, npz, tmp_path):
    distributed = pytest.importorskip("distributed")
    command = ("study", npz, *SMALL_STUDY, "--trials", 1, "--out")
    run(*command, tmp_path / "local")
    with distributed.LocalCluster(
        n_workers=2, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        assert run(*command, tmp_path / "far", "--scheduler", cluster.scheduler_address).status == 0
    assert summary_of(tmp_path / "far") == summary_of(tmp_path / "local")
