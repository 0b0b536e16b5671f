import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from facefront import WindowNormalizer, load, save
from facefront.vision.normalization import normalize_windows, oval_mask


def plainly(window):
    inside = oval_mask(*window.shape)
    basis = np.stack([np.ones(window.shape), *np.indices(window.shape)], axis=-1)
    plane = basis @ np.linalg.lstsq(basis[inside], window[inside])[0]
    corrected = np.round(window - plane, 8)
    return np.sign(corrected[..., None] - corrected[inside]).mean(axis=-1)


@pytest.mark.parametrize("shape", [(20, 20), (19, 19), (7, 30), (1, 9), (2, 2), (1, 1)])
def test_equals_a_plain_plane_fit_and_mid_rank(shape):
    windows = np.random.default_rng(0).integers(0, 256, (100, *shape), np.uint8)
    differences = np.abs(normalize_windows(windows) - [plainly(window) for window in windows])
    assert np.mean(differences > 1e-6) < 0.002  # values that differ by rounding only are tied
    assert differences.max() <= 2.01 / oval_mask(*shape).sum()


def test_equal_values_share_their_mid_rank():
    window = np.zeros((20, 20))
    window[8:12, 8:12] = 9
    inside = oval_mask(20, 20).sum()
    expected = np.where(window > 0, (inside - 16) / inside, -16 / inside)
    np.testing.assert_allclose(normalize_windows(window[None])[0], expected, rtol=1e-6)


def test_flat_and_evenly_lit_windows_become_zeros():
    rows, columns = np.indices((20, 20))
    windows = np.float32([0 * rows, 0 * rows + 0.7, 0.1 * rows - 0.3 * columns + 50])
    assert not normalize_windows(windows).any()


def test_the_corners_sway_neither_plane_nor_histogram():
    windows = np.random.default_rng(0).random((2, 20, 20))
    inside = oval_mask(20, 20)
    windows[1] = np.where(inside, windows[0], 2)
    first, second = normalize_windows(windows)
    np.testing.assert_allclose(first[inside], second[inside], atol=0.004)
    assert (second[~inside] == 1).all()


def test_the_transformer_keeps_the_shape_and_works_in_a_pipeline(tmp_path):
    rng = np.random.default_rng(0)
    images, labels = rng.normal(size=(200, 6, 8)), np.arange(200) % 2
    images[:, 2:4, 3:5] += 2 * labels[:, None, None]
    images = images * rng.uniform(1, 50, (200, 1, 1)) + rng.normal(0, 500, (200, 1, 1))
    rows = images.reshape(200, 48)
    pipeline = make_pipeline(WindowNormalizer(image_shape=(6, 8)), LogisticRegression())
    assert pipeline.fit(rows[:100], labels[:100]).score(rows[100:], labels[100:]) > 0.85

    save(WindowNormalizer().fit(images), tmp_path / "normalizer")
    np.testing.assert_array_equal(
        load(tmp_path / "normalizer").transform(images), normalize_windows(images)
    )
    with pytest.raises(ValueError, match="image_shape"):
        WindowNormalizer().fit(rows)
