"""Gabor features and window normalization as scikit-learn transformers."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_array, gen_batches
from sklearn.utils.validation import check_is_fitted

from facefront.base.arrays import Array, Float32Array
from facefront.base.errors import InputError
from facefront.compute.pool import open_pool
from facefront.runs.pickles import PortablePickle
from facefront.vision.gabor import GaborBank, GaborDesign
from facefront.vision.normalization import normalize_windows

_IMAGES_PER_TASK = 128


class ImageTransformer(PortablePickle, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The base of transformers of gray images. `fit` stores their shape in `_fitted`."""

    @property
    def n_features_in_(self) -> int:
        """The number of pixels in an image."""
        return int(prod(self._fitted.shape))

    def __sklearn_is_fitted__(self) -> bool:
        """Return whether `fit` has been called."""
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        """Declare that `X` is 3-D or, given `image_shape`, rows of pixels."""
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.input_tags.sparse = self.image_shape is not None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def as_images(X: Any, shape: tuple[int, int] | None) -> Array:
    """Validate `X` as finite (n, height, width) images. Given `shape`, flat rows are reshaped."""
    images = check_array(X, accept_sparse=True, allow_nd=True)
    images = images if isinstance(images, np.ndarray) else images.toarray()
    if shape is None:
        if images.ndim != 3:
            raise InputError(
                f"X has the shape {images.shape}: give gray images as (n, height, width), "
                "or rows of pixels together with `image_shape=(height, width)`"
            )
        return np.asarray(images)
    height, width = shape
    if images.shape[1:] not in ((height, width), (height * width,)):
        raise InputError(
            f"X has the shape {images.shape}, but images of (n, {height}, {width}) "
            f"or rows of {height * width} pixels are expected"
        )
    return np.asarray(images).reshape(-1, height, width)


class GaborFeatures(ImageTransformer):
    """Describe gray images by their responses to Gabor filters, pooled over a grid of cells.

    `X` is (n, height, width), of any numeric type and range: adding to an image's brightness or
    multiplying it changes nothing, and a flat image gives zeros. The result is float32 and needs no
    further scaling. The defaults suit faces of about 80x80 pixels, and give 5,760 features: 24
    magnitudes and 16 signed parts in each of 12x12 cells. `fit` learns only the images' shape.

    Parameters
    ----------
    wavelengths : sequence of float
        In pixels, at least 2. Each gives a magnitude for every orientation.
    orientations : int
        How many directions, evenly spread over half a turn.
    signed_wavelengths : sequence of float
        Each gives the positive and the negative halves of the real and the imaginary response in
        four directions. These tell a dark line from a bright one, which magnitudes cannot.
    grid : int
        Cells along each side, at least 4. Small images get at most one cell for each pixel.
    image_shape : (height, width), optional
        Lets `X` be rows of pixels.
    n_jobs : int, optional
        Threads; None and -1 mean all cores. The features do not depend on it.

    Examples
    --------
    >>> from facefront import GaborFeatures, sample_crops
    >>> X, y = sample_crops()
    >>> GaborFeatures(grid=4).fit_transform(X).shape
    (200, 640)
    """

    _fitted: GaborDesign

    def __init__(
        self,
        *,
        wavelengths: Sequence[float] = (3, 5, 8),
        orientations: int = 8,
        signed_wavelengths: Sequence[float] = (8,),
        grid: int = 12,
        image_shape: tuple[int, int] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        """Store the parameters, which `fit` validates."""
        self.wavelengths = wavelengths
        self.orientations = orientations
        self.signed_wavelengths = signed_wavelengths
        self.grid = grid
        self.image_shape = image_shape
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Check the settings against the shape of the images."""
        _, height, width = as_images(X, self.image_shape).shape
        self._fitted = GaborDesign(
            shape=(height, width),
            wavelengths=tuple(map(float, self.wavelengths)),
            orientations=operator.index(self.orientations),
            signed_wavelengths=tuple(map(float, self.signed_wavelengths)),
            grid=min(operator.index(self.grid), height, width),
        )
        return self

    def transform(self, X: ArrayLike) -> Float32Array:
        """Compute (n, features) Gabor features for images of the shape seen by `fit`."""
        check_is_fitted(self)
        images = as_images(X, self._fitted.shape)
        features = np.empty((len(images), self._fitted.features), np.float32)
        batches = gen_batches(len(images), _IMAGES_PER_TASK)
        with open_pool(GaborBank(self._fitted), jobs=self.n_jobs) as pool:
            pool.map(lambda bank, rows: bank.extract(images[rows], features[rows]), batches)
        return features

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return the feature names `gabor0`, `gabor1` and so on."""
        check_is_fitted(self)
        return np.array([f"gabor{index}" for index in range(self._fitted.features)], dtype=object)


@dataclass(frozen=True)
class _Window:
    """The fitted state of a `WindowNormalizer`: the (height, width) of its images."""

    shape: tuple[int, int]

    def __post_init__(self) -> None:
        """Refuse an empty shape, which only a damaged file can hold."""
        if min(self.shape) < 1:
            raise InputError(f"a window cannot have the shape {self.shape}")


class WindowNormalizer(OneToOneFeatureMixin, ImageTransformer):  # type: ignore[misc]
    """Correct the lighting of gray images and equalize their histograms, each on its own.

    The least-squares plane is subtracted, and every pixel becomes its mid-rank, from -1 to 1.
    Plane and ranks are fitted to the pixels inside the oval that touches the image's sides, so
    the corners affect neither. A flat image becomes zeros.

    `X` is (n, height, width), of any numeric type and range. The result is float32 and has the
    shape of `X`. `fit` learns only the images' shape.

    Parameters
    ----------
    image_shape : (height, width), optional
        Lets `X` be rows of pixels, as most other estimators want them.

    Examples
    --------
    >>> import numpy as np
    >>> from facefront import WindowNormalizer, sample_crops
    >>> faces = sample_crops()[0][:5]
    >>> normalizer = WindowNormalizer().fit(faces)
    >>> dim_and_side_lit = 0.5 * faces + np.arange(25)
    >>> np.allclose(normalizer.transform(faces), normalizer.transform(dim_and_side_lit), atol=0.01)
    True
    """

    _fitted: _Window

    def __init__(self, *, image_shape: tuple[int, int] | None = None) -> None:
        """Store the parameter, which `fit` validates."""
        self.image_shape = image_shape

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Record the shape of the images."""
        _, height, width = as_images(X, self.image_shape).shape
        self._fitted = _Window((height, width))
        return self

    def transform(self, X: ArrayLike) -> Float32Array:
        """Normalize images of the shape seen by `fit`, and return them in the shape of `X`."""
        check_is_fitted(self)
        array = check_array(X, accept_sparse=True, allow_nd=True)
        return np.reshape(normalize_windows(as_images(array, self._fitted.shape)), array.shape)
