import math
import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torch.nn import functional

from facefront import Detector
from facefront.convnet import scanner
from facefront.convnet.model import IMAGE, ConvNet, Layer, Scaling
from facefront.convnet.scanner import change_stem_stride
from facefront.detection.model import Limits


@pytest.fixture
def network():
    rng = np.random.default_rng(0)

    def layer(source, shape, spread, **more):
        weights, biases = rng.normal(0, spread, shape), rng.normal(0, 0.1, shape[0])
        return Layer((source,), weights, biases, **more).astype(np.float32)

    layers = (
        layer(IMAGE, (8, 3, 6, 6), 0.001, stride=4),
        layer(0, (8, 8, 3, 3), 0.2, stride=2),
        layer(1, (7, 8, 1, 1), 0.2, is_head=True),
    )
    return ConvNet(layers, Scaling(None, 10, 32), ("thing",), ("mark",), nms_iou=0.999)


@pytest.fixture
def image():
    return np.random.default_rng(1).integers(0, 256, (96, 136, 3), np.uint8)


def assert_same(actual, expected):
    assert len(actual.boxes) == len(expected.boxes) > 50
    for ours, theirs in [(actual.boxes, expected.boxes), (actual.landmarks, expected.landmarks)]:
        np.testing.assert_allclose(np.sort(ours, axis=0), np.sort(theirs, axis=0), atol=1e-3)


def test_the_best_box_is_what_pytorch_computes(network, image):
    values = torch.from_numpy(image).permute(2, 0, 1).float()
    for layer in network.layers:
        weights, biases = torch.from_numpy(layer.weights), torch.from_numpy(layer.biases)
        values = functional.conv2d(values, weights, biases, layer.stride, layer.padding)
        values = values if layer.is_head else values.relu()
    row, column = np.unravel_index(int(values[4].argmax()), values.shape[1:])
    dx, dy, log_width, log_height, odds, x, y = values[:, row, column].tolist()
    center, size = 8 * np.array([column + 0.5, row + 0.5]), 8 * np.exp([log_width, log_height])
    actual = Detector(network).detect(image, threshold=0, clip=False)
    corner = center + 8 * np.array([dx, dy]) - size / 2
    assert actual.boxes[0] == pytest.approx([*corner, *size], 1e-4)
    assert actual.landmarks[0, 0] == pytest.approx(center + 8 * np.array([x, y]), 1e-4)
    assert actual.confidences[0] == pytest.approx(1 / (1 + math.exp(-odds)), 1e-4)


@pytest.mark.parametrize("second_stride", [None, 3])
def test_a_bgr_view_and_tiles_change_nothing(network, image, monkeypatch, second_stride):
    detector = Detector(replace(network, second_stride=second_stride))
    expected = detector.detect(image, threshold=0)
    assert_same(detector.detect(image[..., ::-1].copy()[..., ::-1], threshold=0), expected)
    monkeypatch.setattr(scanner, "_TILE_SIZE", 64)
    assert_same(detector.detect(image, threshold=0), expected)


def test_with_rotations_a_rotated_image_gives_the_rotated_boxes(network, image, monkeypatch):
    monkeypatch.setattr("facefront.detection.search._ROTATED_PRIOR", 1 - 1e-9)
    detector = Detector(replace(network, nms_iou=0.5))
    upright = detector.detect(image, threshold=0, rotations=True, clip=False)
    turned = detector.detect(np.rot90(image), threshold=0, rotations=True, clip=False)
    (x, y, width, height), (mark_x, mark_y) = upright.boxes[0], upright.landmarks[0, 0]
    assert turned.boxes[0] == pytest.approx([y, 136 - x - width, height, width], abs=1e-3)
    assert turned.landmarks[0, 0] == pytest.approx([mark_y, 136 - mark_x], abs=1e-3)


@pytest.mark.parametrize(
    "views",
    [
        {"max_rescored": 20},
        {"max_rescored": 20, "second_stride": 3},
        {"crowd_weight": 0.8, "size_weight": 0.4},
    ],
)
def test_with_votes_a_threshold_still_only_drops_boxes(network, image, views):
    detector = Detector(replace(network, nms_iou=0.4, **views))
    every = detector.detect(image, threshold=0)
    alone = Detector(replace(network, nms_iou=0.4)).detect(image, threshold=0)
    assert not np.array_equal(every.scores, alone.scores)
    assert (np.diff(every.scores) <= 0).all()
    for count in (3, 30):
        actual = detector.detect(image, threshold=every.scores[count - 1])
        np.testing.assert_array_equal(actual.boxes, every.boxes[:count])


def convolve(pixels, layer):
    weights = torch.from_numpy(layer.weights)
    return functional.conv2d(pixels, weights, None, layer.stride, layer.padding).numpy()


@pytest.mark.parametrize(("size", "stride", "finer"), [(6, 4, 3), (6, 4, 2), (7, 4, 3), (3, 2, 1)])
def test_a_finer_stride_gives_what_enlarging_the_image_does(size, stride, finer):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((4, 3, size, size), np.float32)
    stem = Layer((IMAGE,), weights, np.zeros(4), stride)
    pixels = torch.from_numpy(rng.random((1, 3, 24, 36), np.float32))
    enlarged = functional.interpolate(pixels, scale_factor=stride / finer, mode="bilinear")
    ours, expected = convolve(pixels, change_stem_stride(stem, finer)), convolve(enlarged, stem)
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours[..., 2:-2, 2:-2], expected[..., 2:-2, 2:-2], atol=1e-4)


def recall_in_crowd(detector, rows, columns):
    """Return the share of faces that are found in a grid of copies of one 24-pixel portrait."""
    portrait = Image.fromarray(data.astronaut()[50:190, 155:295]).resize((24, 24))
    boxes = detector.detect(np.tile(np.asarray(portrait), (rows, columns, 1)), jobs=1).boxes
    return len(np.unique((boxes[:, :2] + boxes[:, 2:] / 2) // 24, axis=0)) / (rows * columns)


def test_a_crowd_of_6000_faces_is_found_as_well_as_one_of_600():
    detector = Detector.default()
    assert recall_in_crowd(detector, 75, 80) >= recall_in_crowd(detector, 24, 25) - 0.01 > 0.9


@pytest.mark.slow
def test_memory_stays_bounded_when_every_cell_proposes_a_huge_box(network):
    head = network.layers[-1]
    head = replace(head, weights=0 * head.weights, biases=np.float32([0, 0, 6, 6, 3, 0, 0]))
    detector = Detector(replace(network, layers=(*network.layers[:-1], head), nms_iou=0.5))
    tracemalloc.start()
    detections = detector.detect(np.zeros((800, 800, 3), np.uint8), jobs=1)  # 10,000 cells
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(detections) > 0
    assert peak < 100e6  # all pairs of them would take 800 MB


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.parametrize("in_child", ["pass", "del detector", "detector.detect(image, jobs=2)"])
def test_a_child_forked_after_a_threaded_detect_exits(in_child):
    code = f"""
import dataclasses, os, signal, sys, facefront
detector = facefront.Detector(dataclasses.replace(facefront.Detector.default().model))
image = facefront.sample_photo()
detector.detect(image, jobs=2)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(20)  # ends the child if it hangs
{in_child}
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("full_scan_every", "is_skipped"), [(None, False), (1, False), (9, True)])
def test_video_frames_are_scanned_whole_unless_asked(network, full_scan_every, is_skipped):
    predict = network.video_scanner(full_scan_every)
    scan, frame = Mock(wraps=network._finder.find), np.zeros((256, 256, 3), np.uint8)
    network._finder.find = scan
    for _ in range(2):
        predict(frame, Limits(50), 1)
    assert (scan.call_args.args[0].shape != frame.shape) == is_skipped
