from math import ceil

import numpy as np
import pytest
from scipy import ndimage, sparse
from skimage.data import lfw_subset
from skimage.filters import gabor
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from facefront import GaborFeatures, load, save


def images(count, shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape)).astype(np.uint8)


def skimage_response(image, wavelength, sigma, angle):
    # scikit-image narrows the support of oblique filters, so ask for the width that ours has.
    n_stds = (ceil(3 * sigma) - 0.5) / sigma / max(abs(np.cos(angle)), abs(np.sin(angle)))
    real, imaginary = gabor(
        image, 1 / wavelength, angle, sigma_x=sigma, sigma_y=sigma, n_stds=n_stds
    )
    return real + 1j * imaginary


def zero_sum_response(image, wavelength, angle):
    """A plain two-dimensional convolution, for the filters that scikit-image does not have."""
    sigma = 0.35 * wavelength
    y, x = np.indices((2 * ceil(3 * sigma) + 1,) * 2) - ceil(3 * sigma)
    envelope = np.exp(-(x**2 + y**2) / (2 * sigma**2))
    wave = np.exp(2j * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / wavelength)
    axis = 1 if abs(np.cos(angle)) > 0.7 else 0
    wave -= np.average(wave, axis, envelope, keepdims=True)
    return ndimage.convolve(image + 0j, envelope * wave, mode="reflect")


def pooled(planes, spacing, grid):
    weights = []
    for side in planes[0].shape:
        count = min(side, max(grid, ceil(side / spacing)))
        sampled = np.isin(np.arange(side), np.floor((np.arange(count) + 0.5) * side / count))
        position = (np.arange(side) + 0.5) / side * grid - 0.5
        tents = np.array(
            [np.interp(position - cell, [-1, 0, 1], [0, 1, 0]) for cell in range(grid)]
        )
        weights.append(tents * sampled / (tents @ sampled)[:, None])
    cells = weights[0] @ np.array(planes) @ weights[1].T
    return cells / cells.mean()


def expected_features(image, wavelengths, orientations, signed_wavelengths, grid):
    image = np.sqrt(image.astype(float) - image.min())
    image -= image.mean()
    scales = []
    for length in wavelengths:
        angles = np.arange(orientations) * np.pi / orientations
        planes = [abs(skimage_response(image, length, 0.56 * length, a)) for a in angles]
        scales.append(pooled(planes, length / 2, grid))
    for length in signed_wavelengths:
        responses = [zero_sum_response(image, length, a) for a in np.arange(4) * np.pi / 4]
        parts = [part for r in responses for part in (r.real, -r.real, r.imag, -r.imag)]
        scales.append(pooled(np.maximum(parts, 0), length / 3, grid))
    cells = np.concatenate(scales)

    def blur(plane):
        return ndimage.gaussian_filter(plane, 1, mode="constant", truncate=grid)

    contrast = blur(cells.sum(axis=0)) / blur(np.ones((grid, grid)))
    y, x = np.indices((grid, grid)) / (grid - 1) * 2 - 1
    return (np.sqrt(cells / (contrast + 0.01 * len(cells))) * np.exp(-0.7 * (x**2 + y**2))).ravel()


@pytest.mark.parametrize(
    ("shape", "wavelengths", "orientations", "signed_wavelengths", "grid"),
    [
        ((32, 32), (3, 5, 8), 8, (8,), 12),
        ((21, 30), (4.5,), 5, (3, 6), 7),
        ((4, 5), (2,), 1, (), 4),
    ],
)
def test_features_equal_full_convolutions(
    shape, wavelengths, orientations, signed_wavelengths, grid
):
    design = {"wavelengths": wavelengths, "orientations": orientations, "grid": grid}
    design["signed_wavelengths"] = signed_wavelengths
    X = images(19, shape)
    features = GaborFeatures(**design).fit_transform(X)
    for row in (3, 18):
        np.testing.assert_allclose(features[row], expected_features(X[row], **design), atol=2e-4)


def test_a_row_depends_on_neither_jobs_nor_its_neighbours():
    X = images(300, (16, 16))
    together = GaborFeatures(n_jobs=3).fit_transform(X)
    assert together.shape == (300, 5760)
    np.testing.assert_array_equal(together, GaborFeatures(n_jobs=1).fit_transform(X))
    np.testing.assert_allclose(together[[277]], GaborFeatures().fit_transform(X[[277]]), atol=1e-6)


def test_exposure_changes_nothing_and_a_flat_image_gives_zeros():
    X = images(2, (20, 20))
    transformer = GaborFeatures().fit(X)
    np.testing.assert_allclose(
        transformer.transform(X / 127.5 - 1), transformer.transform(X), atol=1e-3
    )
    assert not transformer.transform(np.full((1, 20, 20), 7)).any()


@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csr_array, np.ndarray.tolist])
def test_rows_of_pixels_are_images_given_their_shape(form):
    X = images(3, (8, 10))
    features = GaborFeatures(image_shape=(8, 10)).fit_transform(form(X.reshape(3, -1)))
    np.testing.assert_array_equal(features, GaborFeatures().fit_transform(X))


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({}, np.zeros((2, 400)), "image_shape"),
        ({}, np.zeros((2, 20, 20, 3)), "gray"),
        ({}, np.zeros((2, 3, 20)), "resize"),
        ({}, np.full((2, 20, 20), np.nan), "NaN"),
        ({"image_shape": (10, 10)}, np.zeros((2, 400)), "100 pixels"),
        ({"wavelengths": (1,)}, np.zeros((2, 20, 20)), "wavelengths"),
        ({"grid": 2}, np.zeros((2, 20, 20)), "grid"),
    ],
)
def test_bad_input_is_refused(settings, X, message):
    with pytest.raises(ValueError, match=message):
        GaborFeatures(**settings).fit(X)


def test_a_saved_transformer_gives_the_same_features(tmp_path):
    X = images(2, (20, 20))
    transformer = GaborFeatures(wavelengths=(4,), grid=5).fit(X)
    save(transformer, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(X), transformer.transform(X))


def test_a_pipeline_tells_faces_from_backgrounds():
    scores = cross_val_score(
        make_pipeline(GaborFeatures(grid=5), SVC()), lfw_subset(), np.arange(200) < 100, cv=3
    )
    assert scores.mean() > 0.95
