import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine

from facefront import Detector, InputError, ParetoNetClassifier, export
from facefront.network.genome import Network
from facefront.network.int8 import SUM_ONE, Int8Network
from facefront.network.passes import predict_scores

pytestmark = pytest.mark.skipif(shutil.which("g++") is None, reason="g++ is not installed")

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror", "-O1"]
ALONE = ["-ffreestanding", "-fno-stack-protector", "-nostdlib", "-Wl,--no-undefined"]


def compiled(model, source, **options):
    export(model, "c", source, **options)
    command = ["gcc", "-std=c99", *STRICT, *ALONE, "-shared", "-fPIC", source, "-o", f"{source}.so"]
    subprocess.run(command, check=True)
    return ctypes.CDLL(f"{source}.so")


def fitted(X, y, **parameters):
    usual = {"generations": 0, "dense_start": 6, "weight_decay": 0.005, "random_state": 0}
    return ParetoNetClassifier(**usual | parameters).fit(X, y)


@pytest.fixture(scope="module")
def wine():
    X, y = load_wine(return_X_y=True)
    X[:, 0] = 1.7e9 + 60 * X[:, 0]  # Unix times
    return X, y, fitted(X, y, cost="bytes")


@pytest.fixture(scope="module")
def digits():
    images, labels = load_digits().images[:, :, 1:], load_digits().target
    images = np.ascontiguousarray(15 * images[labels < 4], np.uint8)
    return images, fitted(images, labels[labels < 4])


def test_float_c_and_onnx_give_pythons_scores_for_three_classes(wine, tmp_path):
    X, _, model = wine
    library, expected = compiled(model, tmp_path / "wine.c"), model.decision_function(X)
    workspace, actual = (
        np.empty(model.chosen_.inputs, np.float32),
        np.empty((len(X), 3), np.float32),
    )
    unread = np.where(np.isin(np.arange(13), model.chosen_.network.used_inputs), X, np.nan)
    labels = [
        library.facefront_predict(row.ctypes, workspace.ctypes, out.ctypes)
        for row, out in zip(unread, actual, strict=True)
    ]
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    assert labels == model.predict(X).tolist()

    export(model, "onnx", tmp_path / "wine.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "wine.onnx")
    label, score, probability = session.run(None, {"X": X})
    assert label.tolist() == labels
    np.testing.assert_allclose(score, expected, atol=2e-3)
    np.testing.assert_allclose(probability, model.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("max_cost", [9, 20, 1000])
def test_int8_c_does_the_sums_whose_errors_and_bytes_the_front_states(wine, tmp_path, max_cost):
    X, _, model = wine
    model = model.select(max_cost=max_cost)
    library = compiled(model, tmp_path / "wine.c", int8=True)
    rounded = Int8Network.quantize(
        model.chosen_.network, *model._fitted.preprocessing.mean_and_scale()
    )
    extremes = np.random.default_rng(0).choice([-1e30, 1e30], (20, 13))
    inputs = np.ascontiguousarray(rounded.inputs(np.vstack([X, extremes])))
    actual = np.empty((len(inputs), 3), np.int32)
    for row, out in zip(inputs, actual, strict=True):
        assert library.facefront_predict(row.ctypes, out.ctypes) == out.argmax()
    np.testing.assert_array_equal(actual, rounded.scores(inputs))
    np.testing.assert_allclose(actual[: len(X)] / SUM_ONE, model.decision_function(X), atol=0.02)

    source = (tmp_path / "wine.c").read_text()
    assert "float" not in source
    assert "double" not in source
    arrays = dict(re.findall(r"(\w+)\[\] = \{([^}]*)\}", source))
    sizes = {"connected": 1, "weights": 1, "scales": 1, "biases": 2}
    stored = sum(size * len(arrays[name].split(",")) for name, size in sizes.items())
    assert stored == model.chosen_.bytes + 2 * (model.chosen_.inputs == 0)  # C has no empty arrays


def test_weights_too_steep_for_int8_keep_their_decisions():
    rng = np.random.default_rng(0)
    network = Network.from_matrix(rng.normal(0, 5000, (3, 4)), rng.normal(0, 5000, 3), 4)
    rounded, X = Int8Network.quantize(network, np.zeros(4), np.ones(4)), rng.normal(size=(500, 4))
    same = rounded.scores(rounded.inputs(X)).argmax(axis=1) == predict_scores(network, X).argmax(
        axis=1
    )
    assert same.mean() > 0.98


def test_images_of_four_classes_in_float_and_in_int8(digits, tmp_path):
    images, model = digits
    expected, stride = model.predict(images), ctypes.c_ssize_t(7)
    library, workspace = compiled(model, tmp_path / "float.c"), np.empty(2 * 56, np.float32)
    actual = [
        library.facefront_predict(item.ctypes, stride, workspace.ctypes, None) for item in images
    ]
    assert np.mean(actual == expected) > 0.995

    library, actual = compiled(model, tmp_path / "int8.c", int8=True), []
    inputs = np.empty(model.chosen_.inputs, np.int16)
    for image in images:
        library.facefront_inputs(image.ctypes, stride, inputs.ctypes)
        actual.append(library.facefront_predict(inputs.ctypes, None))
    assert np.mean(actual == expected) > 0.995
    with pytest.raises(InputError, match="needs two classes"):
        Detector.from_network(model, positive=1)


def test_two_exports_link_into_a_cpp_program_that_uses_only_their_headers(wine, tmp_path):
    X, y, model = wine
    pair = fitted(X, y == 1, paper=True, population=1)
    export(model, "c", tmp_path / "wine.c", prefix="wine", int8=True)
    export(pair, "c", tmp_path / "pair.c", prefix="pair")
    (tmp_path / "main.cpp").write_text("""
        #include <cmath>
        #include <cstdio>
        #include "pair.h"
        #include "wine.h"
        int main() {
            const int columns[] = WINE_COLUMNS;
            const double origins[] = WINE_ORIGINS, factors[] = WINE_FACTORS;
            double row[PAIR_FEATURES];
            float workspace[PAIR_INPUTS];
            int16_t inputs[WINE_INPUTS];
            while (std::fread(row, sizeof row, 1, stdin)) {
                for (int k = 0; k < WINE_INPUTS; k++)
                    inputs[k] = std::lround((row[columns[k]] - origins[k]) * factors[k]);
                std::printf("%d ", wine_predict(inputs, nullptr));
                std::printf("%d ", pair_score(row, workspace) > 0);
            }
        }""")
    subprocess.run(["g++", *STRICT, "main.cpp", "wine.c", "pair.c"], cwd=tmp_path, check=True)
    out = subprocess.run(tmp_path / "a.out", input=X.tobytes(), capture_output=True, check=True)
    actual = np.array(out.stdout.split(), int).reshape(-1, 2)
    np.testing.assert_array_equal(actual.T, [model.predict(X), pair.predict(X)])
