import numpy as np
import pytest

from facefront import Detections
from facefront.convnet.voting import LEAST_VOTE, pooled
from facefront.detection.detections import empty_detections


@pytest.mark.parametrize("seed", range(5))
def test_each_object_gets_the_mean_box_and_the_geometric_mean_of_the_odds(seed):
    rng = np.random.default_rng(seed)
    # Two objects, of different classes, lie in each of 15 places.
    places, classes = np.divmod(np.arange(30), 2)
    boxes = np.array([[50.0 * place, 0, 30, 30] for place in places]) + rng.random((2, 30, 4))
    odds, is_seen = rng.uniform(0.1, 9, (2, 30)), rng.random((2, 30)) < 0.6
    views = [
        Detections(boxes[at], np.log1p(odds[at]), classes).select(is_seen[at]) for at in range(2)
    ]
    voted = pooled(*views, 0.4)

    expected = np.sqrt(np.where(is_seen, odds, np.expm1(LEAST_VOTE)).prod(axis=0))
    order = [at for at in np.argsort(-expected) if is_seen[:, at].any()]
    assert np.expm1(voted.scores) == pytest.approx(expected[order])
    assert voted.classes.tolist() == classes[order].tolist()
    np.testing.assert_allclose(voted.boxes, [boxes[is_seen[:, at], at].mean(0) for at in order])


def test_views_of_nothing_give_nothing():
    assert pooled(empty_detections(5), empty_detections(5), 0.4).landmarks.shape == (0, 5, 2)
