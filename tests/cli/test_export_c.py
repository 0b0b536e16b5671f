import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from skimage import data

from facefront import Detector, export, load
from facefront.cascade.model import Cascade, Convolution, Stage, Verifier
from facefront.media.images import to_gray
from facefront.network.genome import DenseNetwork

pytestmark = pytest.mark.skipif(shutil.which("g++") is None, reason="g++ is not installed")

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]
GUARD = 0xA5


def compile_c(source):
    """Build a library that may link to nothing, not even the C library."""
    alone = ["-ffreestanding", "-fno-stack-protector", "-nostdlib", "-Wl,--no-undefined"]
    subprocess.run(["g++", "-std=c++11", *STRICT[1:], "-fsyntax-only", source], check=True)
    library = source.with_suffix(".so")
    subprocess.run(["gcc", *STRICT, *alone, "-shared", "-fPIC", source, "-o", library], check=True)
    return ctypes.CDLL(library)


def detect(library, image, threshold=0.0, capacity=1000, candidates=None):
    """Call the C on a misaligned, dirty workspace, and check that it stays inside its memory."""
    height, width = image.shape
    library.facefront_workspace_size.restype = ctypes.c_size_t
    max_candidates = ctypes.c_size_t(4 * image.size if candidates is None else candidates)
    size = library.facefront_workspace_size(width, height, max_candidates)
    workspace = np.full(size + 64, GUARD, np.uint8)
    boxes = np.full((capacity + 1, 5), -1, np.float32)
    count = library.facefront_detect(
        ctypes.c_void_p(image.ctypes.data),
        width,
        height,
        ctypes.c_ssize_t(image.strides[0]),
        ctypes.c_float(threshold),
        ctypes.c_void_p(workspace[3:].ctypes.data),
        ctypes.c_size_t(size),
        ctypes.c_void_p(boxes.ctypes.data),
        capacity,
    )
    assert (np.delete(workspace, np.s_[3 : 3 + size]) == GUARD).all()
    assert (boxes[capacity] == -1).all()
    return count, boxes[: min(max(count, 0), capacity)]


def random_cascade(height, width):
    rng = np.random.default_rng(0)

    def weights(*shape, scale=0.1, dtype=np.float16):
        return (scale * rng.normal(size=shape)).astype(dtype)

    def stage(hidden):
        shapes = [(hidden + 1, height * width), (hidden + 1,), (hidden,)]
        inputs, biases, outputs = (weights(*shape, dtype=np.float32) for shape in shapes)
        network = DenseNetwork(inputs, rng.random(inputs.shape) < 0.7, biases, 10 * outputs)
        return Stage(network.to_sparse(), threshold=1.0)

    layers = (
        Convolution(weights(4, 3, 1, 16, scale=0.3), weights(16), 2),
        Convolution(weights(3, 3, 16, 32), weights(32), 1),
        Convolution(weights(4, 2, 32, 16, scale=0.04), weights(16), 1),
    )
    verifier = Verifier(14, 10, layers)
    return Cascade(height, width, (stage(0), stage(5)), verifier, symmetric=True, threshold=0.7)


def assert_finds_the_same(library, detector, image, threshold=0.0):
    boxes, scores = detector.detect(image, threshold=threshold)
    count, c_boxes = detect(library, image, threshold)
    assert count == len(boxes) > 0
    np.testing.assert_allclose(c_boxes, np.column_stack([boxes, scores]), atol=0.02, rtol=0.002)


@pytest.fixture(scope="module")
def detector():
    return Detector(random_cascade(15, 11))


@pytest.fixture(scope="module")
def library(detector, tmp_path_factory):
    source = tmp_path_factory.mktemp("c") / "detector.c"
    export(detector, "c", source)
    return compile_c(source)


@pytest.mark.parametrize(("height", "width"), [(91, 120), (40, 33), (200, 12)])
def test_a_cascade_finds_the_same_boxes(detector, library, height, width):
    image = data.camera()[100 : 100 + height, 200 : 200 + width]  # with a stride of 512
    assert_finds_the_same(library, detector, image)


def test_threshold_capacity_and_workspace_are_respected(library):
    image = data.camera()[100:200, 200:300]
    count, everything = detect(library, image)
    assert detect(library, image, threshold=everything[4:6, 4].mean())[0] == 5
    counted, best = detect(library, image, capacity=2)
    assert counted == count
    np.testing.assert_array_equal(best, everything[:2])
    assert detect(library, image, candidates=3)[0] == -1
    assert detect(library, image[:5])[0] == 0
    assert ctypes.c_float.in_dll(library, "facefront_default_threshold").value == np.float32(0.7)


@pytest.mark.slow
def test_the_shipped_detector_finds_the_astronaut(run, tmp_path):
    assert run("export", "cascade", "--to", "c", "--out", tmp_path / "faces.c").status == 0
    detector, image = Detector.named("cascade"), to_gray(data.astronaut())
    assert_finds_the_same(compile_c(tmp_path / "faces.c"), detector, image, detector.threshold)


def evolve_network(run, folder, X, y):
    np.savez(folder / "data.npz", X=X, y=y)
    budget = ["--generations", 1, "--population", 2, "--iterations", 10]
    assert run("evolve", folder / "data.npz", "--out", folder / "run", *budget).status == 0
    return folder / "run"


@pytest.mark.slow
def test_a_network_of_images_scores_windows_and_finds_boxes(run, tmp_path):
    X = np.ascontiguousarray(data.lfw_subset()[:, 1::2, 3:-2:2] * 255, np.uint8)
    X[-1] = 7
    model = evolve_network(run, tmp_path, X, np.repeat(["face", "other"], 100))
    export = ["export", model, "--to", "c", "--out", tmp_path / "network.c"]
    assert "--positive" in run(*export).err
    assert run(*export, "--positive", "face").status == 0
    library = compile_c(tmp_path / "network.c")
    library.facefront_score.restype = ctypes.c_float
    workspace, stride = np.empty(2 * X[0].size, np.float32), ctypes.c_ssize_t(X.shape[2])
    scores = [library.facefront_score(window.ctypes, stride, workspace.ctypes) for window in X]
    np.testing.assert_allclose(scores, -load(model).decision_function(X), atol=1e-3)
    detector = Detector.from_network(load(model), positive="face")
    assert_finds_the_same(library, detector, data.camera()[60:200:2, 150:300:2].copy())


@pytest.mark.slow
def test_a_network_of_a_table_scores_rows(run, tmp_path):
    X = np.random.default_rng(0).normal([0, 1e6, -3], [1, 50, 1e-3], size=(200, 3))
    model = evolve_network(run, tmp_path, X, X[:, 1] > 1e6)
    result = run("export", model, "--to", "c", "--out", tmp_path / "network.c")
    assert "Over 0 means 'True'" in result.err
    library = compile_c(tmp_path / "network.c")
    library.facefront_score.restype = ctypes.c_float
    scores = [library.facefront_score(row.ctypes, np.empty(3, np.float32).ctypes) for row in X]
    np.testing.assert_allclose(scores, load(model).decision_function(X), atol=1e-3)
