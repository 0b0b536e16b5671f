import numpy as np
import pytest
from skimage.data import camera

from facefront.cascade.model import SingleNetwork, scale_output
from facefront.cascade.pyramid import WHOLE_IMAGE
from facefront.cascade.single_network import (
    MIN_GRAY_RANGE,
    equalize_windows,
    merge_windows,
    score_windows,
)
from facefront.compute.threads import shared_threads
from facefront.network.passes import predict_scores
from facefront.network.topologies import dense_network
from facefront.vision.normalization import normalize_windows


def windows_of(image, shape, step):
    view = np.lib.stride_tricks.sliding_window_view(image, shape)
    return view[::step, ::step].reshape(-1, *shape)


@pytest.mark.parametrize("shape", [(20, 20), (8, 8), (19, 13), (16, 32), (64, 48)])
def test_equalizing_differs_from_the_plain_normalization_only_at_near_ties(shape):
    windows = windows_of(camera(), shape, 37)
    error = np.abs(equalize_windows(windows) - normalize_windows(windows).reshape(len(windows), -1))
    assert error.mean() < 1e-3
    assert np.quantile(error, 0.999) < 0.02


def test_equalizing_keeps_true_ties():
    ramp = np.add.outer(3 * np.arange(20), 2 * np.arange(20)).astype(np.uint8)
    spot = np.pad(np.full((4, 4), 200, np.uint8), 8, constant_values=50)
    windows = np.stack([ramp, spot, ramp + spot // 2])
    expected = normalize_windows(windows).reshape(3, -1)
    np.testing.assert_allclose(equalize_windows(windows), expected, atol=1e-6)


def test_the_scan_equals_scoring_each_window():
    shape, image = (12, 9), camera()[150:164, 200:261].copy()  # too low for a second level
    image[:, :20] = 7
    network = dense_network(12 * 9, 3, np.random.default_rng(0))
    model = SingleNetwork(*shape, network)
    boxes, window_scores = score_windows(model, image, WHOLE_IMAGE, shared_threads(1))

    windows = windows_of(np.pad(image, 4, "edge"), shape, 2)
    expected = predict_scores(network, normalize_windows(windows))
    voting = (expected > 0) & (np.ptp(windows, axis=(1, 2)) >= MIN_GRAY_RANGE)
    corners = np.array([(x, y) for y in range(-4, 7, 2) for x in range(-4, 57, 2)])
    assert 10 < voting.sum() < len(voting) - 10
    np.testing.assert_array_equal(boxes[:, :2], corners[voting])
    np.testing.assert_allclose(window_scores, expected[voting], atol=0.01)


def test_negating_flips_every_score():
    rng = np.random.default_rng(0)
    network, rows = dense_network(30, 4, rng), rng.normal(size=(20, 30))
    network = network.with_parameters(rng.normal(size=network.connections).astype(np.float32))
    np.testing.assert_allclose(
        predict_scores(scale_output(network, -1), rows), -predict_scores(network, rows), atol=1e-6
    )


def test_a_cluster_becomes_its_weighted_mean_and_outranks_a_lone_window():
    boxes = np.array([[100, 10, 20, 20], [10, 10, 20, 20], [12, 10, 20, 20]], float)
    detections = merge_windows(boxes, np.array([3.5, 1.0, 3.0]))
    np.testing.assert_allclose(detections.boxes, [[11.5, 10, 20, 20], [100, 10, 20, 20]])
    np.testing.assert_allclose(detections.scores, [4.0, 3.5])
