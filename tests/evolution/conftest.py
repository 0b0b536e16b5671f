import numpy as np
import pytest


@pytest.fixture(scope="session")
def blobs():
    """240 noisy 6x8 images; those labelled "blob" have a bright spot left of the middle."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(["blob", "plain"] * 120)
    images = rng.normal(100, 20, (240, 6, 8))
    images[labels == "blob", 2:4, 2:4] += 40
    return images, labels
