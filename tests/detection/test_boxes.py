import numpy as np
import pytest

from facefront.cascade.suppression import suppress
from facefront.detection.boxes import (
    match_boxes,
    non_max_suppression,
    pairwise_iou,
    set_aspect_ratio,
)


def test_overlap_is_intersection_over_union():
    others = np.array([[0, 0, 4, 2], [2, 1, 4, 2], [1, 0, 1, 2], [4, 0, 1, 1]], float)
    np.testing.assert_allclose(pairwise_iou(others[:1], others), [[1, 2 / 14, 2 / 8, 0]])


def test_reshaping_keeps_center_and_area():
    np.testing.assert_allclose(
        set_aspect_ratio(np.array([[10.0, 10, 4, 4]]), (8, 2)), [[11, 8, 2, 8]]
    )


def test_a_true_box_is_claimed_once():
    truth = np.array([[0, 0, 10, 10], [50, 0, 10, 10]], float)
    found = np.array([[1, 0, 10, 10], [0, 0, 10, 10], [56, 0, 10, 10], [50, 1, 10, 10]], float)
    assert match_boxes(found, truth, 0.5).tolist() == [True, False, False, True]
    assert not match_boxes(found, truth[:0], 0.5).any()


@pytest.mark.parametrize(("overlap", "inside"), [(0.5, 1.0), (0.1, 1.0), (0.3, 0.6)])
def test_suppression_equals_comparing_every_pair(overlap, inside):
    rng = np.random.default_rng(0)
    boxes = np.hstack([rng.uniform(0, 200, (400, 2)), 10 * 2 ** rng.uniform(0, 3, (400, 2))])
    scores, areas, ratios = rng.random(400), boxes[:, 2] * boxes[:, 3], pairwise_iou(boxes, boxes)
    shared = ratios * np.add.outer(areas, areas) / (1 + ratios)
    clashes = (ratios > overlap) | (shared > inside * np.minimum.outer(areas, areas) + 1e-6)
    kept = []
    for index in np.argsort(-scores):
        kept += [] if clashes[index, kept].any() else [index]
    assert suppress(boxes, scores, overlap, inside).tolist() == kept


@pytest.mark.parametrize("count", [0, 1, 1500])
@pytest.mark.parametrize("iou_threshold", [0.1, 0.5])
def test_non_max_suppression_equals_the_greedy_loop_in_each_class(count, iou_threshold):
    rng = np.random.default_rng(0)
    boxes = np.hstack([rng.uniform(0, 200, (count, 2)), 10 * 2 ** rng.uniform(0, 3, (count, 2))])
    scores, classes = rng.random(count), rng.integers(2, size=count)
    clashes = (pairwise_iou(boxes, boxes) > iou_threshold) & (classes[:, None] == classes)
    kept = []
    for index in np.argsort(-scores):
        kept += [] if clashes[index, kept].any() else [index]
    assert non_max_suppression(boxes, scores, iou_threshold, classes).tolist() == kept
