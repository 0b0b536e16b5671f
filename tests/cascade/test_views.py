import numpy as np
import pytest
from scipy import ndimage

from facefront.cascade.pyramid import build_pyramid
from facefront.cascade.training.patches import Jitter, cut, draw
from facefront.cascade.views import matching_levels, resample


def test_resampling_is_bilinear_with_edges_repeated():
    picture = np.random.default_rng(0).integers(0, 256, (30, 41), dtype=np.uint8)
    pyramid = build_pyramid(picture, (30, 41))
    centre, top, left = np.array([[33.2, 8.7], [-37.0, 9.0], [6.0, 25.0]])
    view = resample(*pyramid, np.hstack([centre, top, left])[None], 13, 21)[0]
    down, across = np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in (13, 21)), indexing="ij")
    x, y = (centre - 0.5 + across[..., None] * top + down[..., None] * left).transpose(2, 0, 1)
    expected = ndimage.map_coordinates(picture.astype(float), [y, x], order=1, mode="nearest")
    np.testing.assert_allclose(view, expected, atol=0.01)


@pytest.mark.parametrize("mirror", [False, True])
def test_a_drawn_views_correction_points_at_the_object(mirror, monkeypatch):
    monkeypatch.setattr("facefront.cascade.training.patches._wear", lambda *_: None)
    picture = np.zeros((200, 200), np.uint8)
    picture[96:104, 76:84] = 255
    pyramid, boxes = build_pyramid(picture, (20, 20)), np.tile([55.0, 75, 50, 50], (40, 1))
    patches = cut(
        pyramid, matching_levels(pyramid, boxes, (32, 32)), boxes, np.full(40, 0.3), (32, 32)
    )
    views, corrections = draw(
        patches,
        np.random.default_rng(0),
        window=(20, 20),
        shape=(32, 32),
        context=(1.3, 1.3),
        jitter=Jitter(shift=0.1, scale=0.1, stretch=0.05, tilt=0.3, wear=0),
        mirror=mirror,
    )
    spots = np.array([ndimage.center_of_mass(view)[::-1] for view in views])
    np.testing.assert_allclose(((spots + 0.5) / 32 - 0.5) * 1.3, corrections[:, :2], atol=0.01)
    radii = ((np.indices((32, 32))[::-1] - spots[..., None, None]) ** 2).sum(axis=1)
    spreads = (views * radii).sum(axis=(1, 2)) / views.sum(axis=(1, 2))
    assert np.corrcoef(np.log(spreads), corrections[:, 2:].sum(axis=1))[0, 1] > 0.95
