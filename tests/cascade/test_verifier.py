import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from facefront.cascade.pyramid import build_pyramid
from facefront.cascade.training.verifier import init_verifier
from facefront.cascade.verifier import backward, compile_layers, forward, warp_affine


def plain_forward(verifier, parameters, crops):
    values = crops[..., None].astype(float)
    for layer, weights, bias in zip(
        verifier.layers, parameters[::2], parameters[1::2], strict=True
    ):
        patches = sliding_window_view(values, layer.weights.shape[:2], axis=(1, 2))
        patches = patches[:, :: layer.stride, :: layer.stride]
        sums = np.einsum("nyxcij,ijcf->nyxf", patches, weights.reshape(layer.weights.shape)) + bias
        values = np.maximum(sums, 0)
    return sums[:, 0, 0]


@pytest.mark.parametrize("crop", [(32, 32), (24, 42)])
def test_outputs_and_gradients_equal_plain_convolutions_and_finite_differences(crop):
    rng = np.random.default_rng(0)
    verifier = init_verifier(crop, rng)
    layers = compile_layers(verifier)
    for layer in layers:
        layer.bias[:] = rng.normal(0, 0.1, len(layer.bias))
    parameters = [part.astype(float) for layer in layers for part in (layer.weights, layer.bias)]
    crops = rng.normal(size=(3, *crop)).astype(np.float32)
    grad_output = rng.normal(size=(3, 16)).astype(np.float32)

    activations = forward(layers, crops)
    outputs = plain_forward(verifier, parameters, crops)
    np.testing.assert_allclose(activations[-1], outputs, atol=1e-5)

    for index, gradient in enumerate(backward(layers, activations, grad_output)):
        nudge = 1e-8 * rng.normal(size=gradient.shape)
        nudged = [part + nudge if k == index else part for k, part in enumerate(parameters)]
        change = np.sum((plain_forward(verifier, nudged, crops) - outputs) * grad_output)
        assert np.sum(gradient * nudge) == pytest.approx(change, rel=1e-3)


def test_resampling_is_bilinear_with_edges_repeated():
    image = np.random.default_rng(0).integers(0, 256, (30, 41), dtype=np.uint8)
    pyramid = build_pyramid(image, (30, 41))
    center, top, left = np.array([[33.2, 8.7], [-37.0, 9.0], [6.0, 25.0]])
    crop = warp_affine(*pyramid, np.hstack([center, top, left])[None], 13, 21)[0]
    down, across = np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in (13, 21)), indexing="ij")
    x, y = (center - 0.5 + across[..., None] * top + down[..., None] * left).transpose(2, 0, 1)
    expected = ndimage.map_coordinates(image.astype(float), [y, x], order=1, mode="nearest")
    np.testing.assert_allclose(crop, expected, atol=0.01)
