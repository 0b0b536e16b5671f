from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from facefront.cascade.pyramid import build_pyramid
from facefront.cascade.training.examples import Jitter, augment_patches, extract_patches
from facefront.cascade.verifier import select_levels


@pytest.mark.parametrize("mirror", [False, True])
def test_an_augmented_crops_regression_target_points_at_the_object(mirror, monkeypatch):
    monkeypatch.setattr("facefront.cascade.training.examples._distort_pixels", lambda *_: None)
    image = np.zeros((200, 200), np.uint8)
    image[96:104, 76:84] = 255
    pyramid, boxes = build_pyramid(image, (20, 20)), np.tile([55.0, 75, 50, 50], (40, 1))
    patches = extract_patches(pyramid, select_levels(pyramid, boxes, (32, 32)), boxes, (32, 32))
    patches = patches._replace(angles=np.full(40, 0.3))
    context = SimpleNamespace(window=(20, 20), settings=SimpleNamespace(mirror=mirror))
    jitter, rng = Jitter(shift=0.1, scale=0.1, stretch=0.05, angle=0.3), np.random.default_rng(0)
    crops, targets = augment_patches(context, patches, (32, 32), (1.3, 1.3), jitter, rng)
    spots = np.array([ndimage.center_of_mass(crop)[::-1] for crop in crops])
    np.testing.assert_allclose(((spots + 0.5) / 32 - 0.5) * 1.3, targets[:, :2], atol=0.01)
    radii = ((np.indices((32, 32))[::-1] - spots[..., None, None]) ** 2).sum(axis=1)
    spreads = (crops * radii).sum(axis=(1, 2)) / crops.sum(axis=(1, 2))
    assert np.corrcoef(np.log(spreads), targets[:, 2:].sum(axis=1))[0, 1] > 0.95
