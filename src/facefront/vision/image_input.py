"""What the image transformers accept as `X`."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from facefront.compute.arrays import Array


def as_images(X: Any, shape: tuple[int, int] | None) -> Array:
    """`X` as finite (n, height, width) images. Given `shape`, it may also be rows of pixels."""
    images = check_array(X, accept_sparse=True, allow_nd=True)
    images = images if isinstance(images, np.ndarray) else images.toarray()
    if shape is None:
        if images.ndim != 3:
            raise ValueError(
                f"X has the shape {images.shape}: give grey images as (n, height, width), "
                "or rows of pixels together with image_shape=(height, width)"
            )
        return np.asarray(images)
    height, width = shape
    if images.shape[1:] not in ((height, width), (height * width,)):
        raise ValueError(
            f"X has the shape {images.shape}, but images of (n, {height}, {width}) "
            f"or rows of {height * width} pixels are expected"
        )
    return np.asarray(images).reshape(-1, height, width)
