from pathlib import Path

import numpy as np
import pytest

from facefront.classify.framing import BoxFraming, LandmarkFraming, learn_alignment, read_windows
from facefront.data.dataset import Dataset, Roles


def images(count, **parts):
    stack = np.random.default_rng(0).integers(0, 256, (count, 40, 50), np.uint8)
    return Dataset(Path("images"), Roles(), {}, stack=stack, **parts)


def test_a_row_is_its_box_or_else_its_whole_image():
    dataset = images(2, boxes=np.array([[7, 3, 10, 8], [np.nan] * 4]))
    _, windows = read_windows(dataset, BoxFraming((8, 10)))
    np.testing.assert_array_equal(windows[0], dataset.stack[0, 3:11, 7:17])
    shrunk = dataset.stack[1].reshape(8, 5, 10, 5).mean(axis=(1, 3))
    np.testing.assert_allclose(windows[1], shrunk, atol=0.5)


def test_empty_landmarks_are_taken_to_be_where_they_usually_are():
    usual = np.array([[20.0, 15.0], [30.0, 15.0], [25.0, 25.0]])
    landmarks = np.array([usual - 2, usual + 2, usual * np.nan])
    dataset = images(3, landmarks=landmarks, landmark_names=("a", "b", "c"))
    framing = learn_alignment(dataset, (16, 16))
    without = read_windows(dataset, framing)[1][2]
    landmarks[2] = usual
    np.testing.assert_array_equal(without, read_windows(dataset, framing)[1][2])


def test_copies_are_cut_from_the_image_and_not_from_the_window():
    dataset = images(1, boxes=np.array([[10.0, 10, 20, 20]]))
    dataset.stack[:] = 255
    dataset.stack[0, 10:30, 10:30] = 0
    _, windows = read_windows(dataset, BoxFraming((20, 20)), copies=8)
    assert not windows[0].any()
    assert windows[1:].max() > 100


@pytest.mark.parametrize("template", [np.zeros((2, 2)), np.eye(3), np.eye(2) * np.nan])
def test_a_damaged_framing_is_refused(template):
    with pytest.raises(ValueError, match="finite x and y"):
        LandmarkFraming((8, 8), ("a", "b"), template, np.eye(2))
