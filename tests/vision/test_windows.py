"""Alignment, augmentation and warping, which place and cut windows together."""

import numpy as np
import pytest
from skimage import transform

from facefront.vision.windows import (
    AugmentationRanges,
    box_transforms,
    has_usable_landmarks,
    landmark_transforms,
    mean_shape,
    sample_jitter_transforms,
    warp_windows,
)

TRIANGLE = np.array([[-1.0, -1.0], [1.0, -1.0], [0.0, 2.0]])


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def test_placement_is_the_least_squares_similarity(generator):
    landmarks = 50 + 10 * TRIANGLE + generator.normal(0, 3, (5, 3, 2))
    for matrix, points in zip(landmark_transforms(TRIANGLE, landmarks), landmarks, strict=True):
        expected = transform.estimate_transform("similarity", TRIANGLE, points).params
        np.testing.assert_allclose(matrix, expected, atol=1e-9)


def test_the_mean_shape_ignores_position_and_size_and_keeps_the_average_turn():
    turn = transform.EuclideanTransform(rotation=1.2)
    shape = mean_shape(np.array([5 * turn(TRIANGLE) + 40, 90 * turn.inverse(TRIANGLE) - 7]))
    np.testing.assert_allclose(shape, TRIANGLE / np.sqrt(8 / 3), atol=1e-12)


def test_missing_or_coincident_landmarks_are_not_usable():
    partly = np.where([[True], [True], [False]], TRIANGLE, np.nan)
    assert has_usable_landmarks(np.array([TRIANGLE, partly, np.ones((3, 2))])).tolist() == [
        True,
        False,
        False,
    ]


def test_a_window_equals_a_bilinear_warp_also_beyond_the_edges(generator):
    image = generator.uniform(0, 255, (23, 31))
    matrix = transform.SimilarityTransform(scale=1.2, rotation=0.5, translation=(6, -8)).params
    to_centers = transform.SimilarityTransform(translation=(0.5, 0.5)).params
    inverse = np.linalg.inv(to_centers) @ matrix @ to_centers
    expected = transform.warp(image, inverse, output_shape=(28, 20), mode="edge", order=1)
    np.testing.assert_allclose(warp_windows(image, matrix[None], (28, 20))[0], expected, atol=1e-3)


@pytest.mark.parametrize("factors", [(1, 1), (3, 5)])
def test_shrinking_averages_every_pixel(generator, factors):
    image = generator.integers(0, 256, (30, 40), np.uint8)
    expected = transform.downscale_local_mean(image, factors)
    whole = box_transforms(np.array([[0, 0, 40, 30]]), expected.shape)
    np.testing.assert_allclose(warp_windows(image, whole, expected.shape)[0], expected, atol=1e-3)


def test_every_second_copy_is_mirrored(generator):
    image = generator.uniform(0, 255, (6, 9))
    moves = sample_jitter_transforms(
        AugmentationRanges(shift=0, scale=0, degrees=0), 3, image.shape, generator
    )
    expected = [image[:, ::-1], image, image[:, ::-1]]
    np.testing.assert_allclose(warp_windows(image, moves, image.shape), expected, atol=1e-3)


def test_copies_fill_the_ranges_of_the_jitter(generator):
    jitter = AugmentationRanges(shift=0.1, scale=0.2, degrees=10, mirror=False)
    moves = [
        transform.SimilarityTransform(m)
        for m in sample_jitter_transforms(jitter, 500, (20, 40), generator)
    ]
    shifts = np.array([move([20, 10])[0] - [20, 10] for move in moves])
    np.testing.assert_allclose(np.abs(shifts).max(axis=0), [4, 2], rtol=0.02)
    assert max(move.scale for move in moves) == pytest.approx(1.2, rel=0.01)
    assert min(np.degrees(move.rotation) for move in moves) == pytest.approx(-10, rel=0.02)
