import numpy as np
import pytest
from PIL import Image

from facefront.convnet.model import Scaling
from facefront.convnet.pyramid import pyramid_levels, resize_image

FACES = Scaling(None, 10, 128, levels=5)


@pytest.mark.parametrize("size", [(12, 7200), (4, 2500), (7, 4300)])
def test_a_tall_image_is_resized_as_pillow_would(size):
    pixels = np.random.default_rng(0).integers(0, 256, (6000, 10, 3), np.uint8)
    expected = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
    assert np.abs(resize_image(pixels, *size[::-1]).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("seed", range(20))
def test_the_levels_leave_no_size_out(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(40, 8000, 2)
    min_size = rng.choice([None, 4, 10, 45, 200])
    levels = pyramid_levels(FACES, height, width, min_size)
    for size in np.geomspace(min_size or 10, 1.4 * max(height, width, min_size or 0), 50):
        assert any(
            max(level.min_size, FACES.min_size) - 1e-9 <= size * level.scale <= level.max_size
            for level in levels
        )


def test_a_large_min_size_reads_fewer_pixels():
    assert pyramid_levels(FACES, 768, 1024, 80)[0].scale == 1 / 4


@pytest.mark.parametrize("factor", [2, 3, 5, 17])
@pytest.mark.parametrize("seed", range(4))
def test_an_image_is_reduced_as_pillow_would(factor, seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(400, 500, 2)
    pixels = rng.integers(250 * (seed % 2), 256, (height, width, 3), np.uint8)
    rows, columns = round(height / factor), round(width / factor)
    whole = Image.fromarray(pixels[: rows * factor, : columns * factor])
    errors = resize_image(pixels, rows, columns).astype(int) - np.asarray(whole.reduce(factor))
    assert np.abs(errors).max() <= 1
