import numpy as np
import pytest
from skimage.data import camera

from facefront.cascade import single_network as single
from facefront.cascade.equalising import equalise
from facefront.cascade.model import SingleNetwork
from facefront.cascade.single_network import (
    LEAST_RANGE,
    SingleNetworkFinder,
    merge,
    negated,
)
from facefront.network.passes import scores
from facefront.network.topologies import dense_network
from facefront.vision.normalization import normalize_windows


def windows_of(picture, shape, step):
    view = np.lib.stride_tricks.sliding_window_view(picture, shape)
    return view[::step, ::step].reshape(-1, *shape)


@pytest.mark.parametrize("shape", [(20, 20), (8, 8), (19, 13), (16, 32), (64, 48)])
def test_equalising_differs_from_the_plain_normalisation_only_at_near_ties(shape):
    windows = windows_of(camera(), shape, 37)
    error = np.abs(equalise(windows) - normalize_windows(windows).reshape(len(windows), -1))
    assert error.mean() < 1e-3
    assert np.quantile(error, 0.999) < 0.02


def test_equalising_keeps_true_ties():
    ramp = np.add.outer(3 * np.arange(20), 2 * np.arange(20)).astype(np.uint8)
    spot = np.pad(np.full((4, 4), 200, np.uint8), 8, constant_values=50)
    windows = np.stack([ramp, spot, ramp + spot // 2])
    expected = normalize_windows(windows).reshape(3, -1)
    np.testing.assert_allclose(equalise(windows), expected, atol=1e-6)


def test_the_scan_equals_scoring_each_window(monkeypatch):
    shape, picture = (12, 9), camera()[150:164, 200:261].copy()  # too low for a second level
    picture[:, :20] = 7
    network = dense_network(12 * 9, 3, np.random.default_rng(0))
    monkeypatch.setattr(single, "merge", lambda *votes: votes)
    boxes, answers = SingleNetworkFinder(SingleNetwork(*shape, network)).find(picture)

    windows = windows_of(np.pad(picture, 4, "edge"), shape, 2)
    expected = scores(network, normalize_windows(windows))
    voting = (expected > 0) & (np.ptp(windows, axis=(1, 2)) >= LEAST_RANGE)
    corners = np.array([(x, y) for y in range(-4, 7, 2) for x in range(-4, 57, 2)])
    assert 10 < voting.sum() < len(voting) - 10
    np.testing.assert_array_equal(boxes[:, :2], corners[voting])
    np.testing.assert_allclose(answers, expected[voting], atol=0.01)


def test_negating_flips_every_score():
    rng = np.random.default_rng(0)
    network, rows = dense_network(30, 4, rng), rng.normal(size=(20, 30))
    network = network.with_parameters(rng.normal(size=network.connections).astype(np.float32))
    np.testing.assert_allclose(scores(negated(network), rows), -scores(network, rows), atol=1e-6)


def test_a_cluster_becomes_its_weighted_mean_and_outranks_a_lone_window():
    boxes = np.array([[100, 10, 20, 20], [10, 10, 20, 20], [12, 10, 20, 20]], float)
    found = merge(boxes, np.array([3.5, 1.0, 3.0]))
    np.testing.assert_allclose(found.boxes, [[11.5, 10, 20, 20], [100, 10, 20, 20]])
    np.testing.assert_allclose(found.scores, [4.0, 3.5])
