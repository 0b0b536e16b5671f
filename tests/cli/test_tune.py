"""`tune`, and `predict` and `evaluate` on what it saves, through the command line."""

import csv
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage.data import lfw_subset
from sklearn import metrics
from sklearn.datasets import load_wine, make_classification, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from facefront import load, tune
from facefront.runs.folder import Run

QUICK = ("--max-evaluations", 24, "--folds", 3)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def column(printed, name):
    return [row[name] for row in csv.DictReader(io.StringIO(printed.out))]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def wine(in_empty_folder):
    """Three classes, on columns whose scales differ a thousandfold."""
    table = load_wine(as_frame=True).frame
    table["kind"] = np.array(["=1+1", "red", "rosé"])[table.pop("target")]
    table["bottle"] = [f"b{row}" for row in table.index]
    table["cellar"] = np.where(table.index % 4, "north", "south")
    table[::2].to_csv("train.csv", index=False)
    table[1::2][table.columns[::-1]].to_csv("test.csv", index=False)
    return table


WINE = ("train.csv", "--label", "kind", "--id", "bottle", "--ignore", "cellar", *QUICK)


@pytest.fixture
def crops(in_empty_folder):
    images = np.uint8(lfw_subset() * 255)
    for name, first in {"face": 0, "other": 100}.items():
        Path("crops", name).mkdir(parents=True)
        for number in range(30):
            Image.fromarray(images[first + number]).save(f"crops/{name}/{number:02}.png")
    return images


def test_a_table_gives_the_model_that_scikit_learn_would(run, wine):
    tuned = run("tune", *WINE, "--test", "test.csv", "--out", "run")
    assert tuned.status == 0, tuned.err
    assert "optimistic" in tuned.out
    result = summary(Path("run"))
    features = wine.drop(columns=["kind", "bottle", "cellar"])
    peer = make_pipeline(StandardScaler(), SVC(C=result["C"], gamma=result["gamma"]))
    expected = peer.fit(features[::2], wine.kind[::2]).predict(features[1::2])

    predicted = run("predict", "run", "test.csv", "--probabilities")
    assert column(predicted, "label") == expected.tolist()
    assert column(predicted, "bottle") == wine.bottle[1::2].tolist()
    probabilities = [column(predicted, f"probability_{name}") for name in peer.classes_]
    np.testing.assert_allclose(np.array(probabilities, float).sum(axis=0), 1, atol=1e-5)
    assert load("run").predict(pd.read_csv("test.csv")).tolist() == expected.tolist()

    assert result["test_score"] == np.mean(expected == wine.kind[1::2]) > 0.9
    assert result["evaluations"] == len(result["search"]["trials"]) == 24
    assert result["cv_score"] == max(trial["score"] for trial in result["search"]["trials"])


def test_evaluate_agrees_with_scikit_learn(run, wine):
    run("tune", *WINE, "--no-standardize", "--out", "run")
    predicted = np.array(column(run("predict", "run", "train.csv"), "label"))
    truth = wine.kind[::2].to_numpy().copy()
    truth[::5] = "red"
    wine[::2].assign(kind=truth).to_csv("relabelled.csv", index=False)
    result = json.loads(run("evaluate", "run", "relabelled.csv", "--by", "cellar").out)

    assert result["accuracy"] == metrics.accuracy_score(truth, predicted) < 0.9
    assert result["balanced_accuracy"] == metrics.balanced_accuracy_score(truth, predicted)
    assert result["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    report = metrics.classification_report(truth, predicted, output_dict=True)
    for name, figures in result["classes"].items():
        assert figures["precision"] == report[name]["precision"]
        assert figures["recall"] == report[name]["recall"]
    south = (wine.cellar[::2] == "south").to_numpy()
    assert result["by"]["south"]["accuracy"] == np.mean((truth == predicted)[south])


def test_a_csv_file_is_safe_for_spreadsheets_and_stdout_is_verbatim(run, wine):
    run("tune", *WINE, "--out", "run")
    assert "b1,=1+1" in run("predict", "run", "test.csv").out
    run("predict", "run", "test.csv", "--out", "labels.csv")
    assert "b1,'=1+1" in Path("labels.csv").read_text()
    assert "overwrite" in run("predict", "run", "test.csv", "--out", "test.csv").err


@pytest.mark.slow
def test_the_result_depends_on_neither_jobs_nor_an_interruption(run, crops, monkeypatch):
    options = ("crops", "--augment", 2, "--window", "24x24", "--holdout", 0.2, *QUICK)
    run("tune", *options, "--jobs", 1, "--out", "whole")

    def checkpoint_and_stop(self, state, checkpoint=Run.checkpoint):
        checkpoint(self, state)
        if 8 <= state.evaluations < 24:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Run, "checkpoint", checkpoint_and_stop)
        assert run("tune", *options, "--jobs", 3, "--out", "parts").status == 130
    changed = run("tune", *options, "--seed", 1, "--out", "parts", "--resume")
    assert "seed was 0 and is now 1" in changed.err
    resumed = run("tune", *options, "--jobs", 2, "--out", "parts", "--resume")
    assert resumed.status == 0
    whole, parts = load("whole"), load("parts")
    assert whole.model[-1].cv_results_["params"] == parts.model[-1].cv_results_["params"]
    np.testing.assert_array_equal(whole.decision_function(crops), parts.decision_function(crops))


def test_copies_do_not_flatter_the_score(run):
    generator = np.random.default_rng(0)
    blobs = np.kron(generator.uniform(0, 255, (80, 4, 4)), np.ones((6, 6)))
    np.savez("noise.npz", X=blobs, y=np.arange(80) % 2)
    run("tune", "noise.npz", "--augment", 4, "--window", "24x24", *QUICK, "--out", "run")
    result = summary(Path("run"))
    assert result["training"]["copies"] == 320
    assert result["cv_score"] < 0.7


def test_a_holdout_keeps_groups_whole_and_picks_nothing(run):
    X, y = make_classification(120, 5, random_state=0)
    groups = np.arange(120) // 4
    np.savez("all.npz", X=X, y=y, groups=groups)
    run("tune", "all.npz", "--holdout", 0.25, *QUICK, "--out", "held")
    training = (pd.read_csv("held/split.csv").split == "train").to_numpy()
    assert 84 <= training.sum() <= 96
    assert not set(groups[training]) & set(groups[~training])

    split = np.where(training, "train", "test")
    np.savez("spoilt.npz", X=X, y=np.where(training, y, 1 - y), groups=groups, split=split)
    run("tune", "spoilt.npz", *QUICK, "--out", "spoilt")
    held, spoilt = summary(Path("held")), summary(Path("spoilt"))
    assert (held["C"], held["gamma"]) == (spoilt["C"], spoilt["gamma"])
    assert held["test_score"] == pytest.approx(1 - spoilt["test_score"])


@pytest.mark.slow
def test_doubtful_test_data_is_pointed_out(run, wine):
    assert "are the training rows" in run("tune", *WINE, "--test", "train.csv", "--out", "a").err
    odd = wine.assign(kind=wine.kind.replace("red", "white"))
    odd.assign(split=["train", "test"] * 89).to_csv("odd.csv", index=False)
    result = run(
        "tune", *WINE, "--group", "cellar", "--folds", 2, "--test", "odd.csv", "--out", "b"
    )
    assert "not trained on, whose rows count as wrong: 'white'" in result.err
    assert "such as 'north', are in both" in result.err
    assert summary(Path("b"))["test"]["classes"]["white"]["recall"] == 0


@pytest.mark.parametrize("positive", ["no", "yes"])
@pytest.mark.slow
def test_a_score_of_one_class_is_about_the_positive_one(run, positive):
    X, y = make_classification(150, 5, weights=[0.8], flip_y=0.2, random_state=0)
    labels = np.array(["no", "yes"])[y]
    np.savez("train.npz", X=X[:90], y=labels[:90])
    np.savez("test.npz", X=X[90:], y=labels[90:])
    options = ("--scoring", "f1", "--positive", positive, "--class-weight", "balanced")
    run("tune", "train.npz", "--test", "test.npz", *options, *QUICK, "--out", "run")
    expected = metrics.f1_score(labels[90:], load("run").predict(X[90:]), pos_label=positive)
    assert summary(Path("run"))["test_score"] == expected


def test_an_unreadable_image_is_named_and_the_rest_processed(run, crops):
    Path("crops/face/03.png").write_bytes(Path("crops/face/03.png").read_bytes()[:80])
    tuned = run("tune", "crops", "--augment", 1, *QUICK, "--out", "run")
    assert summary(Path("run"))["training"]["rows"] == 59
    predicted, evaluated = run("predict", "run", "crops"), run("evaluate", "run", "crops")
    for result in (tuned, predicted, evaluated):
        assert result.status == 1
        assert "03.png" in result.err
    assert column(predicted, "label")[2:5] == ["face", "", "face"]
    assert json.loads(evaluated.out)["rows"] == 59


def write_arrows(name, count, generator):
    """A dot left or right of the line between two landmarks, which may point any way."""
    rows = []
    y, x = np.indices((64, 64)) + 0.5
    for number in range(count):
        center = complex(*generator.uniform(26, 38, 2))
        arm = generator.uniform(4, 7) * np.exp(2j * np.pi * generator.random())
        side = (1, -1)[number % 2]
        image = generator.uniform(0, 30, (64, 64))
        image += 200 * (abs(x + 1j * y - center - side * 1j * arm) < 3)
        Image.fromarray(np.uint8(image)).save(f"{name}{number}.png")
        tip, tail = center + arm, center - arm
        rows.append([f"{name}{number}.png", side, tip.real, tip.imag, tail.real, tail.imag])
    return pd.DataFrame(rows, columns=["file", "label", "tip_x", "tip_y", "tail_x", "tail_y"])


def test_alignment_uses_the_landmarks_by_name_and_allows_empty_ones(run):
    generator = np.random.default_rng(0)
    training, testing = write_arrows("train", 40, generator), write_arrows("test", 30, generator)
    training = training.assign(tip_x=training.tip_x.mask(training.index < 2))
    training.to_csv("train.csv", index=False)
    testing[testing.columns[::-1]].to_csv("test.csv", index=False)
    run("tune", "train.csv", "--align", "--test", "test.csv", *QUICK, "--out", "run")
    assert summary(Path("run"))["test_score"] == 1

    testing[["file"]].to_csv("bare.csv", index=False)
    assert "lacks the columns tip_x" in run("predict", "run", "bare.csv").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--align"], "table of numbers"),
        (["--test", "test.csv", "--holdout", 0.2], "not both"),
        (["--holdout", 20], "between 0 and 1"),
        (["--scoring", "acuracy"], "'accuracy'"),
        (["--scoring", "f1"], "f1_macro"),
        (["--positive", "white"], "'red'"),
        (["--task", "regress"], "line 2: regression needs a number"),
        (["--test", "absent.csv"], "absent.csv"),
        (["--c-range", 8, 2], "must be (low, high)"),
    ],
)
def test_mistakes_are_refused_in_one_line(run, wine, options, message):
    result = run("tune", *WINE, *options, "--out", "run")
    assert message in result.err
    assert result.status == 1
    assert not Path("run/summary.json").exists()


def test_a_finished_search_can_be_given_a_larger_budget(run, wine):
    run("tune", *WINE, "--out", "run")
    before = summary(Path("run"))["search"]["trials"]
    assert run("tune", *WINE, "--max-evaluations", 40, "--resume", "--out", "run").status == 0
    after = summary(Path("run"))["search"]["trials"]
    assert (len(after), after[:24]) == (40, before)


@pytest.mark.slow
def test_ctrl_c_leaves_the_best_model_so_far_and_says_how_to_go_on(run, monkeypatch):
    X, y = make_classification(3200, 5, class_sep=2, random_state=0)
    np.savez("rows.npz", X=X, y=y)
    arguments = "tune", "rows.npz", "--folds", 3, "--jobs", 1, "--out"
    assert "expect about" in run(*arguments, "whole").err
    checkpoint = Run.checkpoint

    def interrupt(self, state):
        checkpoint(self, state)
        if len(state.sweep_ends) == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Run, "checkpoint", interrupt)
        stopped = run(*arguments, "run")
    assert stopped.status == 130
    assert "trained on 1,000 of the 3,200 rows" in stopped.err
    assert "repeat the command with --resume" in stopped.err
    assert np.mean(load("run").predict(X).astype(int) == y) > 0.9
    assert run(*arguments, "run", "--resume").status == 0
    np.testing.assert_array_equal(load("run").predict_proba(X), load("whole").predict_proba(X))


def test_boosted_trees_are_scored_on_the_same_test_rows(run):
    X = np.random.default_rng(0).normal(size=(500, 12))
    y = (X[:, 0] // 0.7 % 2).astype(int)  # stripes along one column suit trees
    np.savez("train.npz", X=X[:300], y=y[:300])
    np.savez("test.npz", X=X[300:], y=y[300:])
    printed = run("tune", "train.npz", "--test", "test.npz", *QUICK, "--out", "run")
    expected = HistGradientBoostingClassifier().fit(X[:300], y[:300]).score(X[300:], y[300:])
    assert summary(Path("run"))["boosting_score"] == pytest.approx(expected)
    assert f"{expected:.4f} by untuned boosted trees" in printed.out
    assert "Boosted trees do better" in printed.err
    assert "Boosted trees do better" in Path("run/report.html").read_text(encoding="utf-8")


def test_a_search_that_runs_out_of_time_says_so(run, wine):
    result = run("tune", *WINE, "--max-time", 1e-6, "--out", "run")
    assert summary(Path("run"))["evaluations"] < 24
    assert any("warning" in line and "--max-time" in line for line in result.err.splitlines())


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr"])
def test_a_class_rarer_than_the_folds_still_gets_a_score(tmp_path, scoring):
    label = np.repeat([0, 1, 2], [20, 20, 3])
    rows = {"a": label + np.random.default_rng(0).normal(0, 0.2, 43), "label": label}
    result = tune(rows, tmp_path / "run", scoring=scoring, folds=5, max_evaluations=4)
    assert result["cv_score"] > result["baseline_score"]


@pytest.mark.slow
def test_a_cluster_gives_the_same_model(run, wine):
    distributed = pytest.importorskip("distributed")
    run("tune", *WINE, "--out", "here")
    options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        result = run("tune", *WINE, "--scheduler", cluster.scheduler_address, "--out", "there")
        assert cluster.scheduler.n_tasks > 0
    assert result.status == 0, result.err
    here, there = load("here"), load("there")
    np.testing.assert_array_equal(here.decision_function(wine), there.decision_function(wine))


def test_a_table_without_a_header_is_remembered_as_such(run, wine):
    wine.drop(columns="bottle").iloc[:, ::-1].to_csv("bare.csv", index=False, header=False)
    assert "give --no-header" in run("tune", "bare.csv", "--out", "run").err
    options = ("--no-header", "--label", 2, "--ignore", "3,4", *QUICK)
    assert run("tune", "bare.csv", *options, "--out", "run").status == 0
    assert load("run").inputs.feature_names[:2] == ("1", "5")
    assert np.mean(column(run("predict", "run", "bare.csv"), "label") == wine.kind) > 0.9


def test_a_continuous_label_is_regressed_as_scikit_learn_would(run):
    X, y = make_friedman1(200, 5, random_state=0)
    table = pd.DataFrame(X, columns=[*"abcde"]).assign(price=y * 1000).sort_values("price")
    table.to_csv("prices.csv", index=False)
    tuned = run("tune", "prices.csv", "--label", "price", "--holdout", 0.25, *QUICK, "--out", "run")
    assert "--task regress" in tuned.err
    result, training = summary(Path("run")), pd.read_csv("run/split.csv").split == "train"
    X, y = table.to_numpy()[:, :-1], table.price.to_numpy()
    peer = SVR(C=result["C"], gamma=result["gamma"], epsilon=y[training].std() / 10)
    expected = make_pipeline(StandardScaler(), peer).fit(X[training], y[training]).predict(X)
    predicted = np.array(column(run("predict", "run", "prices.csv"), "label"), float)
    np.testing.assert_allclose(predicted, expected, atol=y.std() / 100)

    assert result["cv_score"] > 0.8
    assert result["test_score"] == pytest.approx(
        metrics.r2_score(y[~training], predicted[~training])
    )
    low, high = result["test"]["interval"]
    assert 0.5 < low < result["test_score"] < high < 1
    worst = result["test"]["worst"][0]
    assert abs(worst["predicted"] - worst["true"]) == pytest.approx(
        abs(predicted - y)[~training].max()
    )
    assert "mean absolute error is" in Path("run/report.html").read_text()
    scores = json.loads(run("evaluate", "run", "prices.csv").out)
    assert scores == pytest.approx(
        {
            "rows": 200,
            "r2": metrics.r2_score(y, predicted),
            "root_mean_squared_error": metrics.root_mean_squared_error(y, predicted),
            "mean_absolute_error": metrics.mean_absolute_error(y, predicted),
        }
    )
    assert "leave out --probabilities" in run("predict", "run", "prices.csv", "--probabilities").err


def test_copies_do_not_flatter_a_regression_of_images(run):
    generator = np.random.default_rng(0)
    blobs = np.kron(generator.uniform(0, 255, (60, 4, 4)), np.ones((6, 6)))
    np.savez("noise.npz", X=blobs, y=generator.random(60))
    options = ("--task", "regress", "--augment", 4, "--window", "24x24", *QUICK)
    assert run("tune", "noise.npz", *options, "--out", "run").status == 0
    assert summary(Path("run"))["cv_score"] < 0.2


@pytest.mark.slow
def test_a_learned_metric_names_the_columns_that_matter_and_the_model_can_shrink(run):
    X = np.random.default_rng(0).normal(size=(300, 10))
    np.savez("xor.npz", X=X, y=X[:, 2] * X[:, 6] > 0)
    options = ("xor.npz", "--learn-metric", "--holdout", 0.3, *QUICK)
    run("tune", *options, "--out", "whole")
    run("tune", *options, "--model-size", 0.5, "--out", "half")
    whole, half = summary(Path("whole")), summary(Path("half"))
    columns = whole["importance"]["columns"]
    assert {column["name"] for column in columns[:2]} == {"3", "7"}
    assert columns[0]["metric_share"] + columns[1]["metric_share"] > 0.5
    assert "share of the learned metric" in Path("whole/report.html").read_text()
    assert half["support_vectors"] <= whole["support_vectors"] / 2 + 2
    assert min(whole["test_score"], half["test_score"]) > 0.85


@pytest.mark.slow
def test_lfw_labels_are_the_same_in_a_new_process(run, shared_data):
    with zipfile.ZipFile(shared_data / "lfw.zip") as archive:
        for part, count in {"train": 1200, "test": 300}.items():
            table = pd.read_csv(archive.open(f"lfw/{part}.csv")).sample(count, random_state=0)
            archive.extractall(members="lfw/" + table.file)
            table.to_csv(f"lfw/{part}.csv", index=False)
    options = ("--label", "gender", "--group", "person", "--align", "--test", "lfw/test.csv")
    run("tune", "lfw/train.csv", *options, *QUICK, "--out", "run")
    command = [Path(sys.executable).with_name("facefront"), "predict", "run", "lfw/test.csv"]
    predicted = pd.read_csv(io.BytesIO(subprocess.check_output(command)))
    accuracy = np.mean(predicted.label.to_numpy() == table.gender.to_numpy())
    assert summary(Path("run"))["test_score"] == accuracy > 0.88
