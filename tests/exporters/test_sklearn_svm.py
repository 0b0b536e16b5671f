"""scikit-learn's SVMs, exported, and run by ONNX Runtime and by LIBSVM."""

import numpy as np
import onnx
import onnxruntime
import pytest
from libsvm import svmutil
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC, NuSVC

from facefront import InputError, SVMRandomizedSearchCV, SVMSearchCV, export

HAS_TEMPERATURE = "temperature" in CalibratedClassifierCV.__doc__  # from scikit-learn 1.8

X, FOUR = make_classification(160, 6, n_informative=4, n_classes=4, flip_y=0.2, random_state=0)
X = X.astype(np.float32).astype(np.float64)
TWO = FOUR % 2
KERNELS = [
    {"kernel": "rbf"},
    {"kernel": "linear"},
    {"kernel": "poly", "degree": 3, "coef0": -0.5},
    {"kernel": "sigmoid", "coef0": 0.3},
]

pytestmark = pytest.mark.filterwarnings("ignore:The `probability` parameter")


def run_onnx(model, folder, rows=X):
    export(model, "onnx", folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    dtype = np.float32 if session.get_inputs()[0].type == "tensor(float)" else np.float64
    outputs = session.run(None, {"X": rows.astype(dtype)})
    return dict(zip([output.name for output in session.get_outputs()], outputs, strict=True))


def run_libsvm(model, folder, rows=X, options="-q"):
    export(model, "libsvm", folder / "model")
    if (folder / "model.range").exists():
        _, low, high = np.loadtxt(folder / "model.range", skiprows=2).T
        rows = 2 * (rows - low) / (high - low) - 1
    if (folder / "model.matrix").exists():
        rows = rows @ np.loadtxt(folder / "model.matrix")
    return svmutil.svm_predict([], rows, svmutil.svm_load_model(str(folder / "model")), options)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel["kernel"])
@pytest.mark.parametrize(("y", "form"), [(TWO, sparse.csr_matrix), (FOUR, np.asarray)])
def test_classifiers_of_every_kernel(tmp_path, kernel, y, form):
    model = SVC(**kernel).fit(form(X), y)
    outputs = run_onnx(model, tmp_path)
    assert list(outputs) == ["label", "score"]
    assert outputs["label"].tolist() == run_libsvm(model, tmp_path)[0] == model.predict(X).tolist()
    np.testing.assert_allclose(outputs["score"], model.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel["kernel"])
def test_regressors_of_every_kernel_after_scaling_and_pca(tmp_path, kernel):
    model = make_pipeline(StandardScaler(), PCA(4), SVR(**kernel)).fit(X, X[:, 0] + 5)
    np.testing.assert_allclose(run_onnx(model, tmp_path)["label"], model.predict(X), atol=1e-3)
    np.testing.assert_allclose(run_libsvm(model, tmp_path)[0], model.predict(X), atol=1e-6)


@pytest.mark.parametrize("y", [TWO, FOUR], ids=["two", "four"])
def test_libsvms_own_probabilities(tmp_path, y):
    model = SVC(probability=True, random_state=0).fit(X, y)
    expected = model.predict_proba(X)
    np.testing.assert_allclose(run_libsvm(model, tmp_path, X, "-q -b 1")[2], expected, atol=0.006)
    actual = run_onnx(model, tmp_path)["probability"]
    np.testing.assert_allclose(actual, expected[:, 1] if y is TWO else expected, atol=0.006)


@pytest.mark.parametrize(
    "model", [SVC(C=0.3, break_ties=True), SVC(decision_function_shape="ovo"), NuSVC()]
)
def test_onnx_follows_the_models_way_of_deciding(tmp_path, model):
    rows = np.random.default_rng(0).normal(size=(500, 6)).astype(np.float32)
    outputs = run_onnx(model.fit(X, np.array(list("abcd"))[FOUR]), tmp_path, rows)
    assert outputs["label"].tolist() == model.predict(rows).tolist()
    np.testing.assert_allclose(outputs["score"], model.decision_function(rows), atol=1e-4)


@pytest.mark.parametrize(
    "method", ["sigmoid", "isotonic", *(["temperature"] if HAS_TEMPERATURE else [])]
)
@pytest.mark.parametrize(("y", "ensemble"), [(TWO, False), (FOUR, True)], ids=["two", "four"])
def test_calibrated_svms(tmp_path, method, y, ensemble):
    svm = make_pipeline(StandardScaler(), SVC())
    model = CalibratedClassifierCV(svm, method=method, cv=2, ensemble=ensemble).fit(X, y)
    outputs, expected = run_onnx(model, tmp_path), model.predict_proba(X)
    assert list(outputs) == ["label", "probability"]
    np.testing.assert_allclose(
        outputs["probability"], expected[:, 1] if y is TWO else expected, atol=1e-3
    )
    is_clear = np.diff(np.sort(expected))[:, -1] > 2e-3
    np.testing.assert_array_equal(outputs["label"][is_clear], model.predict(X)[is_clear])


@pytest.mark.parametrize("search", [SVMSearchCV, SVMRandomizedSearchCV, GridSearchCV])
def test_a_search_exports_its_best_estimator(tmp_path, search):
    pipeline = make_pipeline(StandardScaler(), SelectKBest(k=3), SVC())
    model = search(pipeline, {"svc__C": np.arange(1, 11)}, cv=2).fit(X, FOUR)
    expected = model.predict(X).tolist()
    assert run_onnx(model, tmp_path)["label"].tolist() == expected
    assert run_libsvm(model, tmp_path)[0] == expected


def test_a_column_far_from_zero_keeps_its_digits(tmp_path):
    rows = X + 1.7e9 * np.eye(6)[0]
    model = make_pipeline(SelectKBest(k=6), StandardScaler(), SVC()).fit(rows, TWO)
    actual = run_onnx(model, tmp_path, rows)["score"]
    np.testing.assert_allclose(actual, model.decision_function(rows), atol=1e-4)


@pytest.mark.parametrize(
    ("model", "to", "message"),
    [
        (SVC(), "c", "export an SVM to onnx or libsvm"),
        (SVC(break_ties=True), "libsvm", "cannot hold `break_ties=True`"),
        (CalibratedClassifierCV(SVC(), cv=2), "libsvm", "cannot hold a CalibratedClassifierCV"),
        (CalibratedClassifierCV(cv=2), "onnx", "a LinearSVC is not"),
        (LinearSVC(), "onnx", "only SVC, SVR, NuSVC and NuSVR"),
        (SVC(kernel=lambda A, B: A @ B.T), "onnx", "kernel is a function"),
        (SVR(epsilon=9), "onnx", "no support vectors"),
        (make_pipeline(Normalizer(), SVC()), "onnx", "a Normalizer cannot be exported"),
        (SVMSearchCV(SVC(), {"C": [1]}, refit=False), "onnx", "`refit=False`"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, model, to, message):
    with pytest.raises(InputError, match=message):
        export(clone(model).fit(X, FOUR), to, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_unfitted_models_and_text_steps_are_refused(tmp_path):
    for model in SVC(), SVMSearchCV(SVC()), make_pipeline(PCA(), CalibratedClassifierCV(SVC())):
        with pytest.raises(InputError, match="call fit first"):
            export(model, "onnx", tmp_path / "model")
    words = make_pipeline(CountVectorizer(), SVC()).fit(["good", "bad"], [1, 0])
    with pytest.raises(InputError, match="a CountVectorizer cannot be exported"):
        export(words, "onnx", tmp_path / "model")
