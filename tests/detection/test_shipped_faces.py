"""The shipped face networks, on public-domain and CC0 photographs that trained none of them."""

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageDraw, ImageEnhance
from skimage import data

from facefront import Detector
from facefront.detection.boxes import box_centers, pairwise_iou

# Each picture, and the centre and width of its face. The third is in profile.
PORTRAITS = {
    "astronaut": (lambda: Image.fromarray(data.astronaut()), (224, 118), 92),
    "Hopper": (lambda: Image.open(get_sample_data("grace_hopper.jpg", False)), (262, 222), 180),
    "cameraman": (lambda: Image.fromarray(data.camera()), (232, 158), 62),
}
SMALLEST = {"fast": 28, "default": 14, "accurate": 14}  # pixels


def view(name, width, degrees=0, side=None):
    """A square picture with the face at its centre, `width` wide."""
    read, (x, y), own = PORTRAITS[name]
    side = side or 4 * width
    reach = round(side * own / width / 2)
    turned = read().convert("RGB").rotate(degrees, Image.Resampling.BILINEAR, center=(x, y))
    return turned.crop((x - reach, y - reach, x + reach, y + reach)).resize((side, side))


def masked(picture, width):
    middle = picture.width / 2
    oval = middle + width * np.array([-0.47, 0.08, 0.47, 0.62])
    ImageDraw.Draw(picture).ellipse(oval.tolist(), fill=(150, 200, 230))
    return picture


def cases(name, smallest):
    """By its description, a picture and the width of the face at its centre."""
    yield from ((f"{width} wide", view(name, width), width) for width in (smallest, 40, 110, 300))
    yield from ((f"tilted {tilt}", view(name, 70, tilt), 70) for tilt in (-45, -20, 20, 45))
    yield "larger than the frame", view(name, 440, side=400), 440
    yield "grey", view(name, 70).convert("L"), 70
    yield "dark", ImageEnhance.Brightness(view(name, 70)).enhance(0.2), 70
    yield "masked", masked(view(name, 70), 70), 70


def is_found(detector, picture, width, **options):
    boxes = detector.detect(picture, clip=False, **options).boxes
    is_central = np.abs(box_centers(boxes) - picture.width / 2).max(axis=1) < 0.3 * width
    return any(is_central & (np.abs(np.log2(boxes[:, 2] / width)) < 0.6))


@pytest.mark.parametrize("model", SMALLEST)
def test_recall_holds(model):
    detector = Detector.named(model)
    missed = [
        f"{name}, {description}"
        for name in PORTRAITS
        for description, picture, width in cases(name, SMALLEST[model])
        if not is_found(detector, picture, width)
    ]
    assert len(missed) <= 2, missed  # of 36


@pytest.mark.parametrize("model", SMALLEST)
def test_scenes_without_people_have_hardly_a_false_face(model):
    scenes = [data.coffee(), data.rocket(), data.brick(), data.page(), data.stereo_motorcycle()[0]]
    assert sum(len(Detector.named(model).detect(scene).boxes) for scene in scenes) <= 1


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotations_find_a_turned_face(degrees):
    assert is_found(Detector.default(), view("astronaut", 70, degrees), 70, rotations=True)


def test_a_turned_face_has_a_twentieth_of_the_odds():
    upright, turned = (
        Detector.default().detect(np.rot90(data.astronaut(), turns), rotations=True).scores[0]
        for turns in (0, 1)
    )
    assert np.expm1(turned) == pytest.approx(np.expm1(upright) / 20)


@pytest.mark.parametrize(("name", "pixels"), [("accurate", 7), ("default", 8), ("fast", 7)])
def test_landmarks_lie_on_the_eyes_nose_and_mouth(name, pixels):
    found = Detector.named(name).detect(data.astronaut())
    assert pairwise_iou(found.boxes[:1], np.array([[178.0, 62, 92, 114]])) > 0.7
    places = [(204, 101), (247, 104), (224, 127), (202, 141), (244, 144)]
    np.testing.assert_allclose(found.landmarks[0], places, atol=pixels)


def test_rotations_find_a_crew_that_floats_in_a_ring(shared_data):
    photograph = shared_data / "photos" / "Expedition 38 Crew.jpg"
    assert len(Detector.default().detect(photograph, rotations=True, confidence=0.9).boxes) == 6
