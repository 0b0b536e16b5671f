import numpy as np
import pytest
from scipy import ndimage

from facefront import Detections, Detector


class RedFinder(Detector):
    """Finds red patches. The bluer a patch is, the less sure."""

    class_names, landmark_names, colour = ("patch",), (), True

    def __init__(self):
        self.model, self.calls = Detector.named("cascade").model, 0

    def detect(self, picture, *, confidence=None, threshold=None, **_options):
        self.calls += 1
        patches, _ = ndimage.label((picture[..., 0] > 190) & (picture[..., 1] < 110))
        places = [p for p in ndimage.find_objects(patches) if patches[p].size > 30]
        boxes = [[x.start, y.start, x.stop - x.start, y.stop - y.start] for y, x in places]
        chances = np.array([0.99 * (1 - np.median(picture[p][..., 2]) / 255) for p in places])
        found = Detections(np.reshape(boxes, (-1, 4)).astype(float), -np.log1p(-chances))
        found = found.select(np.argsort(-chances))
        least = -np.expm1(-threshold) if threshold else confidence or 0.5
        return found.select(found.confidences >= least)


@pytest.fixture
def finder():
    return RedFinder()


@pytest.fixture
def scene():
    """A grey picture with a red square for each (x, y, side), or (x, y, side, confidence)."""

    def scene(*patches, shape=(96, 160)):
        rgb = np.full((*shape, 3), 128, np.uint8)
        for x, y, side, *confidence in patches:
            rgb[y : y + side, x : x + side] = (255, 0, 255 * (1 - (confidence or [1])[0]))
        return rgb

    return scene


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
