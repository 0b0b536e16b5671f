import numpy as np
import pytest
import torch
from torch.nn import functional

from facefront.convnet.model import PICTURE, Layer
from facefront.convnet.stem import restrided


def convolved(pixels, layer):
    weights = torch.from_numpy(layer.weights)
    return functional.conv2d(pixels, weights, None, layer.stride, layer.padding).numpy()


@pytest.mark.parametrize(("size", "stride", "finer"), [(6, 4, 3), (6, 4, 2), (7, 4, 3), (3, 2, 1)])
def test_a_finer_stride_gives_what_enlarging_the_picture_does(size, stride, finer):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((4, 3, size, size), np.float32)
    stem = Layer((PICTURE,), weights, np.zeros(4), stride)
    pixels = torch.from_numpy(rng.random((1, 3, 24, 36), np.float32))
    enlarged = functional.interpolate(pixels, scale_factor=stride / finer, mode="bilinear")
    ours, expected = convolved(pixels, restrided(stem, finer)), convolved(enlarged, stem)
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours[..., 2:-2, 2:-2], expected[..., 2:-2, 2:-2], atol=1e-4)
