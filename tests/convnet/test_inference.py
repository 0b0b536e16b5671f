import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from facefront import Detector
from facefront.convnet import scan
from facefront.convnet.model import PICTURE, ConvNet, Layer, Scaling


@pytest.fixture
def network():
    rng = np.random.default_rng(0)

    def layer(source, shape, spread, **more):
        weights, biases = rng.normal(0, spread, shape), rng.normal(0, 0.1, shape[0])
        return Layer((source,), weights, biases, **more).astype(np.float32)

    layers = (
        layer(PICTURE, (8, 3, 6, 6), 0.001, stride=4),
        layer(0, (8, 8, 3, 3), 0.2, stride=2),
        layer(1, (7, 8, 1, 1), 0.2, is_head=True),
    )
    return ConvNet(layers, Scaling(None, 10, 32), ("thing",), ("mark",), nms_iou=0.999)


@pytest.fixture
def picture():
    return np.random.default_rng(1).integers(0, 256, (96, 136, 3), np.uint8)


def assert_same(found, expected):
    assert len(found.boxes) == len(expected.boxes) > 50
    for ours, theirs in [(found.boxes, expected.boxes), (found.landmarks, expected.landmarks)]:
        np.testing.assert_allclose(np.sort(ours, axis=0), np.sort(theirs, axis=0), atol=1e-3)


def test_the_best_box_is_what_pytorch_computes(network, picture):
    values = torch.from_numpy(picture).permute(2, 0, 1).float()
    for layer in network.layers:
        weights, biases = torch.from_numpy(layer.weights), torch.from_numpy(layer.biases)
        values = functional.conv2d(values, weights, biases, layer.stride, layer.padding)
        values = values if layer.is_head else values.relu()
    row, column = np.unravel_index(int(values[4].argmax()), values.shape[1:])
    dx, dy, log_width, log_height, odds, x, y = values[:, row, column].tolist()
    centre, size = 8 * np.array([column + 0.5, row + 0.5]), 8 * np.exp([log_width, log_height])
    found = Detector(network).detect(picture, threshold=0, clip=False)
    corner = centre + 8 * np.array([dx, dy]) - size / 2
    assert found.boxes[0] == pytest.approx([*corner, *size], 1e-4)
    assert found.landmarks[0, 0] == pytest.approx(centre + 8 * np.array([x, y]), 1e-4)
    assert found.confidences[0] == pytest.approx(1 / (1 + math.exp(-odds)), 1e-4)


@pytest.mark.parametrize("second_stride", [None, 3])
def test_a_bgr_view_and_tiles_change_nothing(network, picture, monkeypatch, second_stride):
    detector = Detector(replace(network, second_stride=second_stride))
    expected = detector.detect(picture, threshold=0)
    assert_same(detector.detect(picture[..., ::-1].copy()[..., ::-1], threshold=0), expected)
    monkeypatch.setattr(scan, "_TILE", 64)
    assert_same(detector.detect(picture, threshold=0), expected)


def test_with_rotations_a_turned_picture_gives_the_turned_boxes(network, picture, monkeypatch):
    monkeypatch.setattr("facefront.detection.search._ROTATED_PRIOR", 1 - 1e-9)
    detector = Detector(replace(network, nms_iou=0.5))
    upright = detector.detect(picture, threshold=0, rotations=True, clip=False)
    turned = detector.detect(np.rot90(picture), threshold=0, rotations=True, clip=False)
    (x, y, width, height), (mark_x, mark_y) = upright.boxes[0], upright.landmarks[0, 0]
    assert turned.boxes[0] == pytest.approx([y, 136 - x - width, height, width], abs=1e-3)
    assert turned.landmarks[0, 0] == pytest.approx([mark_y, 136 - mark_x], abs=1e-3)


@pytest.mark.parametrize("views", [{"close_ups": 20}, {"close_ups": 20, "second_stride": 3}])
def test_with_votes_a_threshold_still_only_drops_boxes(network, picture, views):
    detector = Detector(replace(network, nms_iou=0.4, **views))
    every = detector.detect(picture, threshold=0)
    alone = Detector(replace(network, nms_iou=0.4)).detect(picture, threshold=0)
    assert not np.array_equal(every.scores, alone.scores)
    assert (np.diff(every.scores) <= 0).all()
    for count in (3, 30):
        found = detector.detect(picture, threshold=every.scores[count - 1])
        np.testing.assert_array_equal(found.boxes, every.boxes[:count])
