import numpy as np
import pytest
from scipy import ndimage

from facefront import Detections
from facefront.convnet.close_ups import with_close_ups
from facefront.convnet.pyramid import resized


def detections(boxes, odds):
    return Detections(np.array(boxes, float).reshape(-1, 4), np.log1p(np.array(odds, float)))


def bright_things(pixels, least):
    """A detector that is exact, at odds of 16."""
    parts = ndimage.find_objects(ndimage.label(pixels[..., 0] > 127)[0])
    boxes = [[x.start, y.start, x.stop - x.start, y.stop - y.start] for y, x in parts]
    return detections(boxes, [16] * len(boxes))


def picture_with(boxes):
    pixels = np.zeros((600, 900, 3), np.uint8)
    for x, y, width, height in boxes:
        pixels[y : y + height, x : x + width] = 255
    return pixels


@pytest.mark.parametrize("seed", range(10))
def test_a_close_up_halves_a_boxs_error_also_at_the_pictures_edges(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers([[12], [64], [180]], [[20], [100], [260]], (3, 2))
    truth = np.hstack([[[0, 300], [200, 0], (900, 600) - sizes[2]], sizes])
    guesses = truth + sizes[:, [0, 1, 0, 1]] * rng.uniform(-0.12, 0.12, (3, 4))
    pixels = picture_with(truth)
    copies = [pixels, resized(pixels, 200, 300)]
    voted = with_close_ups(detections(guesses, [1, 1, 1]), 3, copies, bright_things)
    assert (np.abs(voted.boxes - (truth + guesses) / 2) <= 0.02 * sizes[:, [0, 1, 0, 1]]).all()
    assert np.expm1(voted.scores[1:]) == pytest.approx([4, 4])
    assert 1 < np.expm1(voted.scores[0]) < 2.5  # a speck is doubted


def test_only_the_first_doubtful_candidates_are_voted_on():
    boxes = [[150 * at, 100, 80, 80] for at in range(5)]
    found = detections(boxes, [50, 2, 1, 0.5, 0.01])
    for most, expected in [(2, [2, 1]), (9, [2, 1, 0.5])]:
        voted = with_close_ups(found, most, [picture_with([])], bright_things)
        odds = np.expm1(voted.scores[np.argsort(voted.boxes[:, 0])])
        unseen = np.sqrt(np.array(expected) / 99)
        assert odds == pytest.approx([50, *unseen, *np.expm1(found.scores[len(unseen) + 1 :])])


def test_neither_a_neighbour_nor_another_class_confirms_a_candidate():
    pixels = picture_with([[100, 100, 70, 70]])
    boxes, scores = detections([[150, 100, 70, 70], [100, 100, 70, 70]], [1, 1])
    voted = with_close_ups(Detections(boxes, scores, np.array([0, 1])), 2, [pixels], bright_things)
    assert (voted.confidences < 0.1).all()
    np.testing.assert_array_equal(voted.boxes, boxes)


def test_a_candidate_outside_the_picture_gets_a_black_close_up():
    found = detections([[-300, -300, 70, 70], [2000, 100, 70, 70]], [1, 1])
    voted = with_close_ups(found, 2, [picture_with([[0, 0, 900, 600]])], bright_things)
    assert (voted.confidences < 0.1).all()
