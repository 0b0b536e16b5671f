"""A model of a raw table, from `tune` to `predict`, `evaluate` and `export`, in Python."""

import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from libsvm import svmutil
from scipy.stats import norm
from sklearn import metrics

import facefront
from facefront import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*(missing values|wider range)")


def passengers(rows, seed):
    """The label follows `age` and `deck`. `noise` and `port` say nothing."""
    generator = np.random.default_rng(seed)
    table = pd.DataFrame({"age": generator.uniform(0, 80, rows), "noise": generator.random(rows)})
    table["deck"] = generator.choice(["top", "middle", "low"], rows)
    table["port"] = generator.choice(["3-9", "10-19"], rows)
    odds = 6 * (table.deck == "top") - table.age / 8 + generator.normal(2, 1, rows)
    table["label"] = np.where(odds > 0, "saved", "lost")
    table.loc[::10, "age"], table.loc[::13, "deck"] = np.nan, None
    return table


TRAINING, TESTING = passengers(300, 0), passengers(200, 1)
FEATURES = TESTING.drop(columns="label")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("passengers")


@pytest.fixture(scope="module")
def summary(folder):
    return facefront.tune(TRAINING, folder, test=TESTING, folds=3, max_evaluations=20)


@pytest.fixture(scope="module")
def classifier(folder, summary):
    return facefront.load(folder)


def test_every_form_of_the_rows_gets_the_same_labels(classifier, summary, tmp_path):
    expected = classifier.predict(FEATURES)
    assert np.mean(expected == TESTING.label) == summary["test_score"] > 0.85
    TESTING.to_csv(tmp_path / "test.csv", index=False, na_rep="?")
    for rows in (
        tmp_path / "test.csv",
        TESTING[TESTING.columns[::-1]].rename(columns=str.upper),
        FEATURES.assign(deck=FEATURES.deck.str.title()),
        FEATURES.to_dict("records"),
        FEATURES.to_numpy(),
        TESTING.to_numpy().tolist(),
    ):
        np.testing.assert_array_equal(classifier.predict(rows), expected)
    TESTING.to_csv(tmp_path / "bare.csv", index=False, header=False)
    bare = facefront.predict(classifier, tmp_path / "bare.csv", header=False)
    assert bare == {"label": expected.tolist()}


def test_a_misnamed_column_is_refused_by_name(classifier):
    with pytest.raises(InputError, match="was trained on: 'age'; it has 'port', 'deck'"):
        classifier.predict(FEATURES[FEATURES.columns[::-1]].rename(columns={"age": "years"}))
    with pytest.warns(UserWarning, match="taken in order"):
        renamed = classifier.predict(FEATURES.set_axis([*"abcd"], axis=1))
    np.testing.assert_array_equal(renamed, classifier.predict(FEATURES))


def test_text_where_the_model_knows_numbers_is_refused(classifier):
    with pytest.raises(InputError, match="row 1: column 'age' holds 'old'"):
        classifier.predict(FEATURES.assign(age="old"))


def test_labels_that_all_differ_from_the_models_are_an_error(classifier):
    with pytest.raises(InputError, match=r"has 'lost\.', 'saved\.', and the model has 'lost', 's"):
        facefront.evaluate(classifier, TESTING.assign(label=TESTING.label + "."))


def test_evaluate_scores_one_split_and_refuses_options_of_detectors(classifier):
    table = TESTING.assign(split=["train", "test"] * 100)
    result = facefront.evaluate(classifier, table, split="test", by="port")
    assert result["accuracy"] == np.mean(classifier.predict(FEATURES[1::2]) == TESTING.label[1::2])
    assert list(result["by"]) == ["3-9", "10-19"]
    with pytest.raises(InputError, match="'val', and the data has 'test', 'train'"):
        facefront.evaluate(classifier, table, split="val")
    with pytest.raises(InputError, match="leave out `threshold` and `positive`"):
        facefront.evaluate(classifier, table, threshold=1, positive="saved")


def test_the_summary_has_what_a_decision_needs(classifier, summary):
    test, probabilities = summary["test"], classifier.predict_proba(FEATURES)
    saved = (TESTING.label == "saved").to_numpy()
    [(name, curves)] = test["curves"].items()
    assert name == "saved"
    assert curves["roc_auc"] == pytest.approx(metrics.roc_auc_score(saved, probabilities[:, 1]))
    assert metrics.auc(*curves["roc"].values()) == pytest.approx(curves["roc_auc"], abs=1e-3)
    even = curves["thresholds"][2]
    assert even["precision"] == metrics.precision_score(saved, probabilities[:, 1] >= 0.5)

    share, z = test["score"], norm.ppf(0.975)
    for end in test["interval"]:  # Wilson's ends solve this
        assert abs(share - end) == pytest.approx(z * np.sqrt(end * (1 - end) / 200))

    wrong = np.flatnonzero(classifier.predict(FEATURES) != TESTING.label)
    surest = wrong[probabilities[wrong, saved[wrong].astype(int)].argmin()]
    assert test["worst"][0]["row"] == surest + 1
    assert len(test["worst"]) == min(len(wrong), 20)

    drops = {column["name"]: column["score_drop"] for column in summary["importance"]["columns"]}
    assert min(drops["age"], drops["deck"]) > 0.1 > 0.03 > max(drops["noise"], drops["port"])


def test_results_are_typed_and_equal_their_json(classifier, summary, folder):
    assert summary == json.loads((folder / "summary.json").read_text())
    assert pickle.loads(pickle.dumps(summary)).test.classes["saved"].recall > 0.5
    scores = facefront.evaluate(classifier, TESTING, by="port")
    assert scores.accuracy == summary.test.accuracy == summary.test_score
    assert scores.by == summary.test.subgroups["port"]
    assert json.loads(json.dumps(scores))["confusion"] == summary.test.confusion


def test_a_regression_on_equal_test_labels_has_no_r2(tmp_path):
    rows = {"x": np.sqrt(np.arange(20)), "label": np.arange(20.0) / 3}
    flat = {"x": [1.0, 2.0], "label": [0.5, 0.5]}
    result = facefront.tune(rows, tmp_path, task="regress", test=flat, folds=2, max_evaluations=2)
    assert result.test.r2 is facefront.evaluate(tmp_path, flat)["r2"] is None
    assert (tmp_path / "report.html").exists()


def test_copies_of_a_row_do_not_narrow_the_interval(summary, tmp_path):
    copies = pd.concat([TESTING.assign(person=TESTING.index + 300)] * 9)
    options = {"group": "person", "folds": 3, "max_evaluations": 20}
    test = facefront.tune(TRAINING.assign(person=range(300)), tmp_path, test=copies, **options)
    ratio = np.ptp(test["test"]["interval"]) / np.ptp(summary["test"]["interval"])
    assert 0.7 < ratio < 1.4


def test_a_copy_of_the_label_is_pointed_out(tmp_path):
    table = TRAINING.assign(alive=np.where(TRAINING.label == "saved", "yes", "no"))
    with pytest.warns(UserWarning, match="'alive' is the label under other names"):
        facefront.tune(table, tmp_path, folds=2, max_evaluations=2)


def test_onnx_encodes_the_text_and_fills_the_blanks(classifier, tmp_path):
    usage = facefront.export(classifier, "onnx", tmp_path / "model.onnx")
    assert "text is strings of shape (n, 2): the columns 'deck', 'port'" in usage
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    rows = FEATURES.assign(deck=FEATURES.deck.fillna("?").replace({"low": "LOW", "middle": "new"}))
    inputs = {"X": rows[["age", "noise"]].to_numpy("f4"), "text": rows[["deck", "port"]].to_numpy()}
    label, score, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    assert label.tolist() == classifier.predict(rows).tolist()
    np.testing.assert_allclose(score, classifier.decision_function(rows), atol=2e-3)


def test_libsvm_lists_the_encoded_features(classifier, tmp_path):
    facefront.export(classifier, "libsvm", tmp_path / "model")
    columns = []
    for _, name, fill in pd.read_csv(tmp_path / "model.features.csv").itertuples(index=False):
        column, _, category = name.removesuffix(" is blank").partition("=")
        cells = FEATURES[column]
        plain = cells.fillna(fill) if name == column else cells.isna()
        columns.append(cells == category if category else plain)
    _, low, high = np.loadtxt(tmp_path / "model.range", skiprows=2).T
    scaled = 2 * (np.array(columns, float).T - low) / (high - low) - 1
    labels = svmutil.svm_predict([], scaled, svmutil.svm_load_model(str(tmp_path / "model")), "-q")
    assert (
        classifier.classes_[np.int64(labels[0])].tolist() == classifier.predict(FEATURES).tolist()
    )
