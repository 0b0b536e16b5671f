import numpy as np
import pytest
from scipy import ndimage

from facefront import Detections, Detector


class RedModel:
    """Finds red patches. The bluer a patch is, the lower its confidence."""

    class_names, landmark_names, color = ("patch",), (), True
    threshold, default_min_size = np.log(2), 1
    calls = 0

    def predict(self, image, limits, jobs=1):
        self.calls += 1
        patches, _ = ndimage.label((image[..., 0] > 190) & (image[..., 1] < 110))
        places = [p for p in ndimage.find_objects(patches) if patches[p].size > 30]
        boxes = [[x.start, y.start, x.stop - x.start, y.stop - y.start] for y, x in places]
        confidences = np.array([0.99 * (1 - np.median(image[p][..., 2]) / 255) for p in places])
        detections = Detections(np.reshape(boxes, (-1, 4)).astype(float), -np.log1p(-confidences))
        return detections[np.argsort(-confidences)]

    def video_scanner(self, full_scan_every):
        return self.predict


class RedFinder(Detector):
    fingerprint = "red"

    def __init__(self):
        self.model = RedModel()


@pytest.fixture
def finder():
    return RedFinder()


@pytest.fixture
def scene():
    """A gray image with a red square for each (x, y, side), or (x, y, side, confidence)."""

    def scene(*patches, shape=(96, 160)):
        rgb = np.full((*shape, 3), 128, np.uint8)
        for x, y, side, *confidence in patches:
            rgb[y : y + side, x : x + side] = (255, 0, 255 * (1 - (confidence or [1])[0]))
        return rgb

    return scene


@pytest.fixture
def shots(scene):
    """Frames with one patch of `scene` or None each, whose background changes at frame `cut`."""

    def shots(patches, cut):
        cells = np.random.default_rng(0).integers(0, 180, (2, 6, 10, 1), np.uint8)
        backgrounds = cells.repeat(16, axis=1).repeat(16, axis=2)
        frames = [scene(patch) if patch else scene() for patch in patches]
        return [np.where(f == 128, backgrounds[int(k >= cut)], f) for k, f in enumerate(frames)]

    return shots


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
