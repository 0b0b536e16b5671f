import pytest
import torch
from torch.nn import functional

from facefront.convnet.training.convolution import _Convolution


@pytest.mark.parametrize(
    ("channels", "depth", "size", "stride", "height", "width"),
    [(24, 3, 6, 4, 32, 64), (16, 8, 3, 1, 5, 7), (40, 24, 3, 2, 12, 70), (32, 16, 3, 1, 3, 140)],
)
def test_the_gradients_are_pytorchs(channels, depth, size, stride, height, width):
    torch.manual_seed(0)
    inputs = torch.randn(2, depth, height, width, requires_grad=True)
    filters = torch.randn(channels, depth, size, size, requires_grad=True)
    ours = _Convolution.apply(inputs, filters, stride, 1)
    theirs = functional.conv2d(inputs, filters, None, stride, 1)
    errors = torch.randn_like(theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours, [inputs, filters], errors),
        torch.autograd.grad(theirs, [inputs, filters], errors),
        atol=1e-3,
        rtol=1e-4,
    )
