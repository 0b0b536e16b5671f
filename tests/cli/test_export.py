import csv
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from libsvm import svmutil
from scipy import sparse
from skimage.data import lfw_subset
from sklearn.datasets import dump_svmlight_file, load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from facefront import (
    GaborFeatures,
    NestedDESVC,
    NestedDESVR,
    ParetoNetClassifier,
    WindowNormalizer,
    export,
    load,
    save,
)

WINE, CULTIVAR = load_wine(return_X_y=True)
IRIS, SPECIES = load_iris(return_X_y=True)
FACES, IS_FACE = np.uint8(lfw_subset()[:, :, 2:-2] * 255), np.repeat(["face", "other"], 100)
FACES[-1] = 7
WORDS = sparse.random_array((80, 400), density=0.02, random_state=0).tocsr()

pytestmark = pytest.mark.filterwarnings("ignore:.*(edge|guessing)")


def svm():
    return NestedDESVC(cv=3, max_evaluations=12, random_state=0)


def network(**settings):
    return ParetoNetClassifier(population=2, generations=1, random_state=0, **settings)


def exported(run, folder, model, to):
    save(model, folder / "model.safetensors")
    result = run("export", folder, "--to", to, "--out", folder / "exported")
    assert result.status == 0, result.err
    return folder / "exported"


def assert_onnx_agrees(path, model, X):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    label, score, probability = session.run(None, {"X": X.astype(np.float32)})
    assert label.tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(score, model.decision_function(X), atol=2e-3)
    expected = model.predict_proba(X)
    expected = expected[:, 1] if len(model.classes_) == 2 else expected
    np.testing.assert_allclose(probability, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        pytest.param(svm(), IRIS, SPECIES == 1, id="two classes"),
        pytest.param(make_pipeline(StandardScaler(), svm()), WINE, np.arange(178) // 36, id="five"),
        pytest.param(
            make_pipeline(
                RobustScaler(), PCA(4, whiten=True), MaxAbsScaler(), MinMaxScaler(), svm()
            ),
            WINE,
            CULTIVAR,
            id="scalers and PCA",
        ),
        pytest.param(svm(), WORDS, np.arange(80) % 2, id="sparse"),
        pytest.param(
            make_pipeline(GaborFeatures(orientations=5, grid=5), svm()), FACES, IS_FACE, id="Gabor"
        ),
        pytest.param(
            make_pipeline(WindowNormalizer(), network(preprocess=False)),
            FACES,
            IS_FACE,
            id="apart",
            marks=pytest.mark.slow,
        ),
        pytest.param(network(), FACES, IS_FACE, id="network of images", marks=pytest.mark.slow),
        pytest.param(network(), WINE, CULTIVAR > 0, id="network of a table"),
        pytest.param(network(dense_start=0), WINE, CULTIVAR > 0, id="no hidden unit"),
    ],
)
def test_onnx_runtime_gives_our_answers(run, tmp_path, model, X, y):
    path = exported(run, tmp_path, model.fit(X, y), "onnx")
    assert_onnx_agrees(path, model, X.toarray() if sparse.issparse(X) else X)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (IRIS, 5 - 3 * SPECIES),
        (IRIS, np.where(SPECIES == 1, 1.0, -1.0)),
        (WORDS, np.arange(80) % 2),
    ],
)
def test_libsvm_gives_our_labels_and_probabilities(run, tmp_path, X, y):
    model = svm().fit(X, y)
    theirs = svmutil.svm_load_model(str(exported(run, tmp_path, model, "libsvm")))
    X = sparse.csr_matrix(X)
    assert svmutil.svm_predict([], X, theirs, "-q")[0] == model.predict(X).tolist()
    probabilities = svmutil.svm_predict([], X, theirs, "-q -b 1")[2]
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=0.005)


@pytest.fixture
def tuned(run, tmp_path):
    """A run of `tune` on three named classes, exported to LIBSVM as `wine`."""
    np.savez(tmp_path / "wine.npz", X=WINE, y=np.array(["red", "=rosé", "white"])[CULTIVAR])
    budget = ["--folds", 3, "--max-evaluations", 12]
    assert run("tune", tmp_path / "wine.npz", "--out", tmp_path / "run", *budget).status == 0
    result = run("export", tmp_path / "run", "--to", "libsvm", "--out", tmp_path / "wine")
    assert "svm-scale -r" in result.err
    return load(tmp_path / "run")


def test_a_runs_scaling_and_class_names_go_with_it(run, tmp_path, tuned):
    _, low, high = np.loadtxt(tmp_path / "wine.range", skiprows=2).T
    theirs = svmutil.svm_load_model(str(tmp_path / "wine"))
    labels = svmutil.svm_predict([], 2 * (WINE - low) / (high - low) - 1, theirs, "-q")[0]
    np.testing.assert_array_equal(tuned.classes_[np.int64(labels)], tuned.predict(WINE))
    named = csv.reader((tmp_path / "wine.classes.csv").read_text("utf-8").splitlines())
    assert list(named) == [["label", "class"], ["0", "'=rosé"], ["1", "red"], ["2", "white"]]

    result = run("export", tmp_path / "run", "--to", "onnx", "--out", tmp_path / "wine.onnx")
    assert "float32 of shape (n, 13)" in result.err
    assert_onnx_agrees(tmp_path / "wine.onnx", tuned, WINE)


@pytest.mark.skipif(shutil.which("svm-scale") is None, reason="LIBSVM's tools are not installed")
def test_libsvms_own_tools_give_our_labels(tmp_path, tuned):
    dump_svmlight_file(WINE, CULTIVAR, str(tmp_path / "data"), zero_based=False)
    commands = "svm-scale -r wine.range data > scaled && svm-predict scaled wine labels"
    subprocess.run(commands, shell=True, cwd=tmp_path, check=True)
    labels = np.loadtxt(tmp_path / "labels", dtype=int)
    np.testing.assert_array_equal(tuned.classes_[labels], tuned.predict(WINE))


@pytest.mark.parametrize(
    ("model", "to", "message"),
    [
        (svm(), "c", "export an SVM to onnx or libsvm"),
        (network(), "libsvm", "holds only SVMs"),
        (StandardScaler(), "onnx", "predicts nothing"),
    ],
)
def test_a_model_that_a_format_cannot_hold_is_refused(run, tmp_path, model, to, message):
    save(model.fit(IRIS, SPECIES == 1), tmp_path / "model.safetensors")
    result = run("export", tmp_path, "--to", to, "--out", tmp_path / "exported")
    assert result.status == 1
    assert message in result.err
    assert not (tmp_path / "exported").exists()


def test_a_zero_based_file_is_scaled_as_svm_scale_does_it(run, tmp_path):
    X = np.column_stack([(SPECIES == 1) * 5.0, IRIS[:, 1]])
    dump_svmlight_file(X, SPECIES == 1, str(tmp_path / "data"), zero_based=True)
    run("tune", tmp_path / "data", "--out", tmp_path / "run", "--max-evaluations", 12)
    run("export", tmp_path / "run", "--to", "libsvm", "--out", tmp_path / "model")
    _, low, high = np.loadtxt(tmp_path / "model.range", skiprows=2).T
    scaled = 2 * (X - low) / (high - low) - 1
    scaled[X[:, 0] == 0, 0] = 0  # svm-scale fills in the absent features from 1 on
    theirs = svmutil.svm_load_model(str(tmp_path / "model"))
    scores = svmutil.svm_predict([], [dict(enumerate(row)) for row in scaled], theirs, "-q")[2]
    expected = load(tmp_path / "run").decision_function(X)
    np.testing.assert_allclose(-np.ravel(scores), expected, atol=1e-4)


def test_a_libsvm_export_that_fails_leaves_the_older_files(run, tmp_path, tuned, monkeypatch):
    older = [tmp_path / f"wine{suffix}" for suffix in ("", ".range", ".classes.csv")]
    for path in older:
        path.write_text("older")

    def fill_the_disk(*_):
        yield ("svm_type",)
        raise OSError("no space left")

    monkeypatch.setattr("facefront.exporters.libsvm._model_lines", fill_the_disk)
    assert run("export", tmp_path / "run", "--to", "libsvm", "--out", tmp_path / "wine").status == 1
    assert [path.read_text() for path in older] == ["older"] * 3


@pytest.mark.parametrize("steps", [[], [StandardScaler()], [MinMaxScaler()], [PCA(whiten=True)]])
def test_unix_times_that_span_minutes_keep_their_precision(run, tmp_path, steps):
    seconds = np.random.default_rng(0).uniform(0, 300, (200, 1))
    model = make_pipeline(*steps, svm()).fit(1.7e9 + seconds, seconds[:, 0] % 200 > 100)
    session = onnxruntime.InferenceSession(exported(run, tmp_path, model, "onnx"))
    [score] = session.run(["score"], {"X": 1.7e9 + seconds})
    np.testing.assert_allclose(score, model.decision_function(1.7e9 + seconds), atol=2e-3)


@pytest.mark.parametrize("metric", [None, np.array([2, 0, 0.5, 1]), np.eye(4) + 0.3])
def test_a_regression_and_its_metric_give_our_predictions(run, tmp_path, metric):
    model = make_pipeline(StandardScaler(), NestedDESVR(cv=3, max_evaluations=6, random_state=0))
    fitted = model.fit(IRIS, 100 + IRIS[:, 0] * IRIS[:, 3])[-1]._fitted
    model[-1]._fitted = replace(fitted, machine=replace(fitted.machine, metric=metric))
    session = onnxruntime.InferenceSession(exported(run, tmp_path, model, "onnx"))
    [label] = session.run(None, {"X": IRIS.astype(np.float32)})
    np.testing.assert_allclose(label, model.predict(IRIS), atol=0.01)

    path = exported(run, tmp_path, model, "libsvm")
    _, low, high = np.loadtxt(f"{path}.range", skiprows=2).T
    rows = 2 * (IRIS - low) / (high - low) - 1
    rows = rows @ np.loadtxt(f"{path}.matrix") if np.ndim(metric) == 2 else rows
    theirs = svmutil.svm_predict([], rows, svmutil.svm_load_model(str(path)), "-q")[0]
    np.testing.assert_allclose(theirs, model.predict(IRIS), atol=0.01)


def test_options_for_c_are_refused_elsewhere(run, tmp_path):
    result = run("export", "default", "--to", "onnx", "--out", tmp_path / "x", "--prefix", "a")
    assert (result.status, "only an export to C uses --prefix" in result.err) == (1, True)


def test_a_libsvm_export_removes_the_older_models_side_files(run, tmp_path, tuned):
    assert (tmp_path / "wine.range").exists()
    export(svm().fit(IRIS, SPECIES), "libsvm", tmp_path / "wine")
    assert sorted(path.name for path in tmp_path.glob("wine*")) == ["wine", "wine.npz"]


def test_size_is_a_width_and_a_height_and_only_for_a_convnet(run, tmp_path):
    to_onnx = ["--to", "onnx", "--out", tmp_path / "faces.onnx", "--size"]
    assert "(1, 3, 64, 96)" in run("export", "default", *to_onnx, "96x64").err
    assert run("export", "default", *to_onnx, "96").status == 2
    assert "no ONNX form" in run("export", "cascade", *to_onnx, "96x64").err


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64, np.float32, str])
def test_onnx_labels_keep_their_values(tmp_path, dtype):
    model = svm().fit(IRIS, (100 * SPECIES).astype(dtype))
    export(model, "onnx", tmp_path / "model.onnx")
    assert_onnx_agrees(tmp_path / "model.onnx", model, IRIS)
