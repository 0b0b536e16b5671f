import pickle
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from facefront import Detections, Detector, InputError, load, sample_photo, save
from facefront.convnet.pyramid import resize_image
from facefront.convnet.refiner import refine, sample_crops


@pytest.fixture
def network():
    return Detector.default().model


def constant_refiner(outputs):
    return lambda crops: np.tile(np.float32(outputs), (len(crops), 1, 1))


@pytest.mark.parametrize("seed", range(10))
def test_crops_are_what_pillow_samples_also_past_the_edges(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(1, 256, (90, 120, 3), np.uint8)
    centers, sides = rng.uniform(-30, 150, (8, 2)), rng.uniform(5, 200, (8, 1))
    crops = sample_crops([image], centers, sides, 16)
    for crop, center, side in zip(crops, centers, sides, strict=True):
        extent = (*(center - side / 2), *(center + side / 2))
        expected = Image.fromarray(image).transform((16, 16), Image.Transform.EXTENT, extent)
        np.testing.assert_array_equal(crop, expected)


def test_a_large_crop_comes_from_a_smaller_copy_and_so_does_not_alias():
    image = np.zeros((600, 900, 3), np.uint8)
    image[::3] = 255
    images = [image, resize_image(image, 200, 300)]
    small, large = sample_crops(images, np.full((2, 2), 300.0), np.array([[32.0], [192]]), 32)
    assert set(small.ravel()) == {0, 255}
    assert set(large.ravel()) == {85}


def test_only_the_first_uncertain_detections_are_refined(network):
    odds = np.array([50, 4, 1, 0.25, 0.001])
    detections = Detections(np.tile([100.0, 100, 40, 40], (5, 1)), np.log1p(odds))
    network = replace(network, max_rescored=2, scan_weight=0.5)
    # In a crop of 80 pixels: 10 to the right, 60 wide and 40 high, and three times the odds.
    forward = constant_refiner([1 / 8, 0, np.log(3 / 4), np.log(1 / 2), np.log(3)])
    refined = refine(detections, network, [np.zeros((300, 300, 3), np.uint8)], forward)
    small = np.sqrt(40 / 64)
    assert np.expm1(refined.scores) == pytest.approx([50, 6 * small, 3 * small, 0.25, 0.001])
    assert refined.boxes[:, 2] == pytest.approx([40, 57, 57, 40, 40])
    assert np.delete(refined.boxes, 2, axis=1) == pytest.approx(np.tile([100, 100, 40], (5, 1)))


@pytest.mark.parametrize(("limit", "expected"), [(1, [2]), (2, [0, 2]), (9, [0, 2, 3])])
def test_a_small_box_needs_a_higher_confidence_to_be_refined(network, limit, expected):
    sizes, confidences = np.array([[16.0], [8], [200], [64]]), np.array([0.2, 0.07, 0.06, 0.011])
    detections = Detections(np.tile(sizes, 4), -np.log1p(-confidences))
    network = replace(network, max_rescored=limit, min_refined_confidence=0.01)
    image, forward = np.zeros((500, 500, 3), np.uint8), constant_refiner([0, 0, -1, -1, 3])
    refined = refine(detections, network, [image], forward)
    assert np.flatnonzero(refined.scores != detections.scores).tolist() == expected


def test_the_shipped_refiner_moves_a_loose_box_onto_a_face_and_rejects_background(network):
    image = sample_photo()
    face = Detector(network).detect(image).boxes[0]
    loose, background = face + face[2] * np.array([0.2, -0.15, 0, 0]), [20, 380, *face[2:]]
    guesses = Detections(np.array([loose, background]), np.log1p([1.0, 1.0]))

    def forward(crops):
        return network._finder._refiner(crops, threads=1, is_bgr=False)

    refined = refine(guesses, network, [image], forward)
    assert np.abs(refined.boxes[0] - face)[:2].max() < 0.1 * face[2]
    assert refined.confidences[0] > 0.8
    assert refined.confidences[1] < 0.2


@pytest.mark.parametrize("name", ["fast", "default", "accurate"])
def test_a_refined_detector_survives_a_file_a_pickle_and_a_bgr_view(name, tmp_path):
    detector, image = Detector.named(name), sample_photo()
    expected = detector.detect(image, confidence=0.01)
    unrefined = Detector(replace(detector.model, max_rescored=0)).detect(image, confidence=0.01)
    assert not np.array_equal(expected.scores, unrefined.scores)
    save(detector, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < (3e6 if name == "accurate" else 1e6)
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(detector))):
        actual = copy.detect(image[..., ::-1].copy()[..., ::-1], confidence=0.01)
        np.testing.assert_array_equal(actual.boxes, expected.boxes)
        np.testing.assert_array_equal(actual.scores, expected.scores)


def test_a_refiner_that_does_not_fit_is_refused(network):
    with pytest.raises(InputError, match="one head"):
        replace(network, refiner=network)
    with pytest.raises(InputError, match="same single class"):
        replace(network, class_names=("cat",))
    with pytest.raises(InputError, match="out of range"):
        replace(network, scan_weight=0.0)
