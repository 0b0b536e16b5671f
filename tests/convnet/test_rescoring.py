import numpy as np
import pytest
from scipy import ndimage

from facefront import Detections
from facefront.convnet.pyramid import resize_image
from facefront.convnet.rescoring import MIN_VOTE_SCORE, merge_by_voting, rescore_on_crops
from facefront.detection.detections import empty_detections


def detections(boxes, odds):
    return Detections(np.array(boxes, float).reshape(-1, 4), np.log1p(np.array(odds, float)))


def bright_things(pixels, min_score):
    """A detector that is exact, at odds of 16."""
    parts = ndimage.find_objects(ndimage.label(pixels[..., 0] > 127)[0])
    boxes = [[x.start, y.start, x.stop - x.start, y.stop - y.start] for y, x in parts]
    return detections(boxes, [16] * len(boxes))


def image_with(boxes):
    pixels = np.zeros((600, 900, 3), np.uint8)
    for x, y, width, height in boxes:
        pixels[y : y + height, x : x + width] = 255
    return pixels


@pytest.mark.parametrize("seed", range(10))
def test_rescoring_halves_a_boxs_error_also_at_the_images_edges(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers([[12], [64], [180]], [[20], [100], [260]], (3, 2))
    truth = np.hstack([[[0, 300], [200, 0], (900, 600) - sizes[2]], sizes])
    guesses = truth + sizes[:, [0, 1, 0, 1]] * rng.uniform(-0.12, 0.12, (3, 4))
    pixels = image_with(truth)
    copies = [pixels, resize_image(pixels, 200, 300)]
    voted = rescore_on_crops(detections(guesses, [1, 1, 1]), 3, copies, bright_things)
    assert (np.abs(voted.boxes - (truth + guesses) / 2) <= 0.02 * sizes[:, [0, 1, 0, 1]]).all()
    assert np.expm1(voted.scores[1:]) == pytest.approx([4, 4])
    assert 1 < np.expm1(voted.scores[0]) < 2.5  # a speck is doubted


def test_only_the_first_uncertain_candidates_are_rescored():
    boxes = [[150 * index, 100, 80, 80] for index in range(5)]
    actual = detections(boxes, [50, 2, 1, 0.5, 0.01])
    for most, expected in [(2, [2, 1]), (9, [2, 1, 0.5])]:
        voted = rescore_on_crops(actual, most, [image_with([])], bright_things)
        odds = np.expm1(voted.scores[np.argsort(voted.boxes[:, 0])])
        unseen = np.sqrt(np.array(expected) / 99)
        assert odds == pytest.approx([50, *unseen, *np.expm1(actual.scores[len(unseen) + 1 :])])


def test_neither_a_neighbor_nor_another_class_confirms_a_candidate():
    pixels = image_with([[100, 100, 70, 70]])
    boxes, scores = detections([[150, 100, 70, 70], [100, 100, 70, 70]], [1, 1])
    voted = rescore_on_crops(
        Detections(boxes, scores, np.array([0, 1])), 2, [pixels], bright_things
    )
    assert (voted.confidences < 0.1).all()
    np.testing.assert_array_equal(voted.boxes, boxes)


def test_a_candidate_outside_the_image_gets_a_black_crop():
    actual = detections([[-300, -300, 70, 70], [2000, 100, 70, 70]], [1, 1])
    voted = rescore_on_crops(actual, 2, [image_with([[0, 0, 900, 600]])], bright_things)
    assert (voted.confidences < 0.1).all()


@pytest.mark.parametrize("seed", range(5))
def test_each_object_gets_the_mean_box_and_the_geometric_mean_of_the_odds(seed):
    rng = np.random.default_rng(seed)
    # Two objects, of different classes, lie in each of 15 places.
    places, classes = np.divmod(np.arange(30), 2)
    boxes = np.array([[50.0 * place, 0, 30, 30] for place in places]) + rng.random((2, 30, 4))
    odds, is_seen = rng.uniform(0.1, 9, (2, 30)), rng.random((2, 30)) < 0.6
    views = [
        Detections(boxes[index], np.log1p(odds[index]), classes).select(is_seen[index])
        for index in range(2)
    ]
    voted = merge_by_voting(*views, 0.4)

    expected = np.sqrt(np.where(is_seen, odds, np.expm1(MIN_VOTE_SCORE)).prod(axis=0))
    order = [index for index in np.argsort(-expected) if is_seen[:, index].any()]
    assert np.expm1(voted.scores) == pytest.approx(expected[order])
    assert voted.classes.tolist() == classes[order].tolist()
    np.testing.assert_allclose(
        voted.boxes, [boxes[is_seen[:, index], index].mean(0) for index in order]
    )


def test_views_of_nothing_give_nothing():
    assert merge_by_voting(empty_detections(5), empty_detections(5), 0.4).landmarks.shape == (
        0,
        5,
        2,
    )
