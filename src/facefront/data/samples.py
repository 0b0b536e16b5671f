"""The real images that come with facefront, for the demo and for examples."""

from pathlib import Path

import numpy as np
from PIL import Image

from facefront.base.arrays import Array, UInt8Array

_FOLDER = Path(__file__).with_name("images")


def sample_photo() -> UInt8Array:
    """Load a photograph of one face: NASA's portrait of Eileen Collins, in the public domain.

    Returns
    -------
    ndarray of shape (512, 512, 3)
        Red, green and blue, from 0 to 255.

    Examples
    --------
    >>> from facefront import sample_photo
    >>> sample_photo().shape
    (512, 512, 3)
    """
    with Image.open(_FOLDER / "astronaut.jpg") as photo:
        return np.array(photo)


def sample_crops() -> tuple[UInt8Array, Array]:
    """Load 100 faces and 100 background patches, as small grayscale images with labels.

    They are from Labeled Faces in the Wild (Huang, Ramesh, Berg and Learned-Miller, 2007), as
    scikit-image's authors chose and cropped them.

    Returns
    -------
    X : ndarray of shape (200, 25, 25)
        Brightness, from 0 to 255.
    y : ndarray of shape (200,)
        "face" for the first 100, and "background" for the rest.

    Examples
    --------
    >>> from facefront import sample_crops
    >>> X, y = sample_crops()
    >>> X.shape, y[[0, -1]].tolist()
    ((200, 25, 25), ['face', 'background'])
    """
    with Image.open(_FOLDER / "crops.png") as column:
        return np.array(column).reshape(200, 25, 25), np.repeat(["face", "background"], 100)
