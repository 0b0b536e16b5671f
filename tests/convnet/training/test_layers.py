"""The training kernels against PyTorch's own, in float64."""

import copy

import pytest
import torch
from torch.nn import functional

from facefront.convnet.training.layers.functional import batch_norm_relu, conv2d


def random_tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


def assert_same_with_gradients(actual, expected, leaves, expected_leaves=None):
    (upstream,) = random_tensors(expected.shape)
    gradients = torch.autograd.grad(actual, leaves, upstream)
    expected_gradients = torch.autograd.grad(expected, expected_leaves or leaves, upstream.double())
    for ours, theirs in zip([actual, *gradients], [expected, *expected_gradients], strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).abs().max() < 3e-5 * theirs.abs().max()


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 1, 1), (3, 2, 1), (1, 1, 0), (6, 4, 1), (5, 1, 2)]
)
@pytest.mark.parametrize(
    ("inputs", "outputs", "height", "width"),
    [(32, 48, 28, 32), (16, 16, 10, 7), (48, 32, 5, 13), (24, 16, 6, 6)],
)
def test_convolution_and_its_gradients(size, stride, padding, inputs, outputs, height, width):
    image, filters = random_tensors((2, inputs, height, width), (outputs, inputs, size, size))
    expected = functional.conv2d(image.double(), filters.double(), None, stride, padding)
    assert_same_with_gradients(conv2d(image, filters, stride, padding), expected, [image, filters])


@pytest.mark.parametrize(("size", "stride"), [(6, 4), (3, 1)])
def test_first_layer_reads_three_channels_that_need_no_gradient(size, stride):
    image, filters = random_tensors((2, 3, 32, 24), (16, 3, size, size))
    expected = functional.conv2d(image.double(), filters.double(), None, stride, 1)
    assert_same_with_gradients(conv2d(image.detach(), filters, stride, 1), expected, [filters])


@pytest.mark.parametrize("channels", [16, 24, 48])
@pytest.mark.parametrize("has_shortcut", [False, True])
def test_batch_normalization_and_its_gradients(channels, has_shortcut):
    shape = 3, channels, 9, 11
    values, shortcut, weight, bias = random_tensors(shape, shape, (channels,), (channels,))
    norm = torch.nn.BatchNorm2d(channels)
    norm.weight.data, norm.bias.data = weight.data, bias.data
    oracle = copy.deepcopy(norm).double()
    expected = oracle(values.double() + 3) + has_shortcut * shortcut
    actual = batch_norm_relu(values + 3, norm, shortcut if has_shortcut else None)
    leaves = [values, shortcut] if has_shortcut else [values]
    assert_same_with_gradients(
        actual, expected.relu(), [*leaves, *norm.parameters()], [*leaves, *oracle.parameters()]
    )
    assert torch.allclose(norm.running_mean.double(), oracle.running_mean, atol=1e-5)
    assert torch.allclose(norm.running_var.double(), oracle.running_var, atol=1e-3)
