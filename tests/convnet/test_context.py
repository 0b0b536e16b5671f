import numpy as np
import pytest

from facefront import Detections
from facefront.convnet import context
from facefront.convnet.context import apply_context, min_score_before_context


def odds_of_faint_box(others, box=(0, 100, 30, 30), size_weight=0):
    boxes = np.array([box, *others], float)
    detections = Detections(boxes, np.log1p([0.1, *[1e4] * len(others)]))
    return np.expm1(apply_context(detections, 1, size_weight).scores[-1])


def test_only_peers_of_like_size_and_height_raise_a_box():
    assert odds_of_faint_box([]) == pytest.approx(0.1)
    assert odds_of_faint_box([(500, 100, 30, 30)]) == pytest.approx(0.3, rel=1e-3)
    assert odds_of_faint_box([(500, 400, 30, 30)]) == pytest.approx(0.1, rel=1e-3)
    assert odds_of_faint_box([(500, 15, 200, 200)]) == pytest.approx(0.1, rel=1e-3)
    assert odds_of_faint_box([(x, 100, 30, 30) for x in range(50, 900, 50)]) == pytest.approx(0.9)


@pytest.mark.parametrize(("side", "odds"), [(32, 0.05), (128, 0.1), (900, 0.1)])
def test_a_small_box_is_doubted(side, odds):
    assert odds_of_faint_box([], (0, 0, side, side), size_weight=0.5) == pytest.approx(odds)


@pytest.mark.parametrize("threshold", [0.01, 0.5, 3, np.inf])
def test_boxes_below_the_minimum_score_change_nothing_above_the_threshold(threshold, monkeypatch):
    rng = np.random.default_rng(0)
    boxes = np.hstack([rng.uniform(0, 900, (600, 2)), rng.uniform(10, 60, (600, 1)).repeat(2, 1)])
    every = Detections(boxes, np.logaddexp(0, rng.normal(-3, 3, 600)))
    expected = apply_context(every, 0.8, 0.4)
    monkeypatch.setattr(context, "_CHUNK_BOXES", 7)
    actual = apply_context(
        every[every.scores >= min_score_before_context(threshold, 0.8)], 0.8, 0.4
    )
    expected, actual = (found[found.scores >= threshold] for found in (expected, actual))
    np.testing.assert_array_equal(actual.boxes, expected.boxes)
    np.testing.assert_allclose(actual.scores, expected.scores)
