import ctypes
import json
import shutil
import subprocess
from dataclasses import replace

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from skimage import data

from facefront import Detector, export
from facefront.convnet.model import IMAGE, ConvNet, Layer, Scaling

needs_gcc = pytest.mark.skipif(shutil.which("g++") is None, reason="g++ is not installed")

NAMES = ('say "*/" ??/ \\', "facefront_女性\n1")
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
ALONE = ["-ffreestanding", "-fno-stack-protector", "-nostdlib", "-Wl,--no-undefined"]
GUARD = 0xFF  # as a float it is NaN
THRESHOLD = 0.5
PHOTO = data.astronaut()
SCALINGS = {
    "as it is": Scaling(None, 8, 200),
    "pyramid": Scaling(None, 8, 24, levels=3, step=3),
    "halved": Scaling(None, 8, 32, zoom=0.5, levels=2),
    "to a size": Scaling(96, 8, 40, levels=2),
}


def random_network(scaling):
    """A feature pyramid with uneven channels, filters of each kind, and two landmarks."""
    rng, layers = np.random.default_rng(1), []

    def add(sources, channels, size, stride=1, is_head=False):
        inputs = sum(3 if source == IMAGE else layers[source].channels for source in sources)
        weights = rng.normal(size=(channels, inputs, size, size)) / (size * np.sqrt(inputs))
        weights -= weights.mean(axis=(1, 2, 3), keepdims=True)
        weights *= 1 / 20 if sources == (IMAGE,) else 1.3
        biases = rng.normal(0, 0.2, channels)
        if is_head:
            biases[2:6] += (1.2, 1.2, -0.7, -0.7)
        layers.append(Layer(sources, weights, biases, stride, is_head).astype(np.float16))
        return len(layers) - 1

    fine = add((add((IMAGE,), 7, 6, 4),), 10, 3)
    middle = add((fine,), 8, 3, 2)
    coarse = add((add((middle,), 12, 2, 2),), 9, 5)
    add((coarse,), 10, 1, is_head=True)
    add((add((add((fine, middle, coarse), 9, 1),), 17, 3),), 10, 3, is_head=True)
    return ConvNet(tuple(layers), scaling, NAMES, ("head", "tail"), threshold=THRESHOLD)


def quantized(network):
    """Give each channel its own activation range, low enough that some activations saturate."""
    rng = np.random.default_rng(2)
    ranges = tuple(rng.uniform(2, 6, layer.channels).astype(np.float16) for layer in network.layers)
    *layers, head = network.layers
    head = replace(head, weights=3 * head.weights[:, :, 1:2, 1:2])  # int8 needs 1x1 heads
    return replace(network, layers=(*layers, head), activation_ranges=ranges)


def as_rows(actual):
    """As the C struct: box, score, confidence, class and landmarks."""
    landmarks = actual.landmarks.reshape(len(actual), 2 * actual.landmarks.shape[1])
    return np.column_stack(
        [actual.boxes, actual.scores, actual.confidences, actual.classes, landmarks]
    )


def compiled(network, folder, **options):
    export(Detector(network), "c", folder / "net.c", **options)
    flags = ["-std=c99", *STRICT, *ALONE, "-O2", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, folder / "net.c", "-o", folder / "net.so"], check=True)
    return ctypes.CDLL(folder / "net.so")


def detect_in_c(library, image, network, capacity=5000, candidates=5000):
    """Call the C on a misaligned, dirty workspace, and check that it stays inside its memory."""
    height, width = image.shape[:2]
    library.facefront_workspace_size.restype = ctypes.c_size_t
    size = library.facefront_workspace_size(width, height, ctypes.c_size_t(candidates))
    workspace = np.full(size + 64, GUARD, np.uint8)
    boxes = np.full((capacity + 1, 7 + 2 * len(network.landmark_names)), -1, np.float32)
    function = library.facefront_detect_rgb if image.ndim == 3 else library.facefront_detect
    pixels = image.ctypes, width, height, ctypes.c_ssize_t(image.strides[0])
    room = workspace[3:].ctypes, ctypes.c_size_t(size)
    count = function(*pixels, ctypes.c_float(network.threshold), *room, boxes.ctypes, capacity)
    assert (np.delete(workspace, np.s_[3 : 3 + size]) == GUARD).all()
    assert (boxes[capacity] == -1).all()
    boxes[:, 6] = boxes[:, 6].view(np.int32)
    return count, boxes[: min(max(count, 0), capacity)]


def distances(rows, others):
    """From each row to the nearest of the others; near ties may come in either order."""
    return np.abs(rows[:, None] - others).max(axis=2).min(axis=1)


@needs_gcc
@pytest.mark.slow
@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("in_int8", [False, True])
def test_c_finds_the_same_boxes(in_int8, scaling, tmp_path):
    network = random_network(SCALINGS[scaling])
    network = quantized(network) if in_int8 else network
    library, total = compiled(network, tmp_path), 0
    gray = data.camera()[100:190, 200:331]
    for image in (PHOTO[:289, 150:277], PHOTO[60:110, 200:271], PHOTO[:3, :1], gray):
        expected = as_rows(Detector(network).detect(image))
        count, actual = detect_in_c(library, image, network)
        assert count == len(expected)
        assert count == 0 or distances(expected, actual).max() < 0.01
        assert (np.diff(actual[:, 4]) <= 0).all()
        total += count
    assert total > 20


@needs_gcc
def test_c_of_the_face_detector_matches_a_single_scan(tmp_path):
    single_scan = {"max_rescored": 0, "crowd_weight": 0, "size_weight": 0}
    network = replace(Detector.default().model, threshold=0.02, **single_scan)
    image = PHOTO[:301, 50:383]
    expected = Detector(network).detect(image)
    count, actual = detect_in_c(compiled(network, tmp_path), image, network)
    assert count == len(expected) > 0
    assert distances(as_rows(expected), actual).max() < 0.01


@needs_gcc
def test_c_workspace_grows_with_the_width_alone(tmp_path):
    library = compiled(quantized(random_network(SCALINGS["pyramid"])), tmp_path)
    library.facefront_workspace_size.restype = ctypes.c_size_t
    short, tall = (
        [library.facefront_workspace_size(w, h, ctypes.c_size_t(0)) for w in range(1, 700)]
        for h in (1, 5000)
    )
    assert short == tall == sorted(tall)


@needs_gcc
def test_c_respects_capacity_and_workspace_and_int8_stays_close(tmp_path):
    network, image = random_network(SCALINGS["as it is"]), PHOTO[:150, 150:300]
    library = compiled(network, tmp_path, int8=True)
    count, everything = detect_in_c(library, image, network)
    assert np.median(distances(as_rows(Detector(network).detect(image)), everything)) < 0.5
    counted, best = detect_in_c(library, image, network, capacity=2)
    assert counted == count > 2
    np.testing.assert_array_equal(best, everything[:2])
    assert detect_in_c(library, image, network, candidates=3)[0] == -1
    assert "float weights1" not in (tmp_path / "net.c").read_text()


@needs_gcc
@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-std=c++11"]])
def test_two_exports_link_into_one_cpp_program_and_names_stay_text(compiler, tmp_path):
    network = random_network(SCALINGS["as it is"])
    plain = replace(quantized(network), class_names=tuple("abcdef"), landmark_names=())
    for prefix, item in (("pets", network), ("letters", plain)):
        export(Detector(item), "c", tmp_path / f"{prefix}.c", prefix=prefix)
    (tmp_path / "main.cpp").write_text(
        '#include <cstdio>\n#include "pets.h"\n#include "letters.h"\n'
        'int main() { std::printf("%s|%s|%s|%d", pets_class_names[0], pets_class_names[1],'
        " letters_class_names[LETTERS_CLASSES - 1], letters_detect(0, 0, 0, 0, 0, 0, 0, 0, 0)); }"
    )
    subprocess.run([*compiler, *STRICT, "-c", "pets.c", "letters.c"], cwd=tmp_path, check=True)
    subprocess.run(["g++", *STRICT, "main.cpp", "pets.o", "letters.o"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]).decode() == "|".join([*NAMES, "f", "0"])


def in_onnx_runtime(path, blob):
    return onnxruntime.InferenceSession(path).run(None, {"picture": blob})


def in_opencv(path, blob):
    net = cv2.dnn.readNetFromONNX(str(path))
    net.setInput(blob)
    return net.forward(["boxes", "confidences", "landmarks"])


@pytest.mark.parametrize("runtime", [in_onnx_runtime, in_opencv])
@pytest.mark.parametrize(
    ("scaling", "size", "pixels"),
    [
        ("as it is", (127, 90), 0.01),
        ("pyramid", (200, 151), 0.5),
        ("halved", (255, 200), 0.01),
        ("to a size", None, 0.01),
        ("to a size", (233, 170), 0.5),
        ("to a size", (50, 37), 0.5),
    ],
)
def test_onnx_and_suppression_give_the_same_boxes(runtime, scaling, size, pixels, tmp_path):
    """A resized image can round to other bytes here and there, hence the `pixels`."""
    detector, path = Detector(random_network(SCALINGS[scaling])), tmp_path / "net.onnx"
    export(detector, "onnx", path, size=size)
    onnx.checker.check_model(path, full_check=True)
    notes = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert notes["class_names"] == list(NAMES)

    width, height = size or (96, 96)
    image = PHOTO[40 : 40 + height, 150 : 150 + width]
    (boxes,), (confidences,), (landmarks,) = runtime(path, cv2.dnn.blobFromImage(image))
    cells, classes = np.nonzero(confidences >= notes["confidence"])
    kept_confidences = confidences[cells, classes]
    kept = np.concatenate(
        [
            own[
                cv2.dnn.NMSBoxes(
                    boxes[cells[own]].tolist(), kept_confidences[own], 0, notes["nms_iou"]
                )
            ]
            for own in (np.flatnonzero(classes == index) for index in np.unique(classes))
        ]
    )
    starts = boxes[cells, :2].clip(0)
    ends = np.minimum(boxes[cells, :2] + boxes[cells, 2:], (width, height))
    actual = np.column_stack(
        [starts, ends - starts, 20 * kept_confidences, classes, landmarks[cells]]
    )
    expected = np.delete(as_rows(detector.detect(image)), 4, axis=1)
    expected[:, 4] *= 20
    assert len(expected) > 5
    assert np.mean(distances(expected, actual) < pixels) > 0.95
    assert (actual[kept, 2:4] > 0).all(axis=1).sum() == pytest.approx(len(expected), rel=pixels / 5)
