import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from facefront.cascade.convolution import backward, forward, unroll
from facefront.cascade.training.verifier import untrained_verifier


def plain_forward(verifier, parameters, views):
    values = views[..., None].astype(float)
    for layer, weights, bias in zip(
        verifier.layers, parameters[::2], parameters[1::2], strict=True
    ):
        patches = sliding_window_view(values, layer.weights.shape[:2], axis=(1, 2))
        patches = patches[:, :: layer.stride, :: layer.stride]
        sums = np.einsum("nyxcij,ijcf->nyxf", patches, weights.reshape(layer.weights.shape)) + bias
        values = np.maximum(sums, 0)
    return sums[:, 0, 0]


@pytest.mark.parametrize("view", [(32, 32), (24, 42)])
def test_outputs_and_gradients_equal_plain_convolutions_and_finite_differences(view):
    rng = np.random.default_rng(0)
    verifier = untrained_verifier(view, rng)
    layers = unroll(verifier)
    for layer in layers:
        layer.bias[:] = rng.normal(0, 0.1, len(layer.bias))
    parameters = [part.astype(float) for layer in layers for part in (layer.weights, layer.bias)]
    views = rng.normal(size=(3, *view)).astype(np.float32)
    error = rng.normal(size=(3, 16)).astype(np.float32)

    activations = forward(layers, views)
    outputs = plain_forward(verifier, parameters, views)
    np.testing.assert_allclose(activations[-1], outputs, atol=1e-5)

    for index, gradient in enumerate(backward(layers, activations, error)):
        nudge = 1e-8 * rng.normal(size=gradient.shape)
        nudged = [part + nudge if k == index else part for k, part in enumerate(parameters)]
        change = np.sum((plain_forward(verifier, nudged, views) - outputs) * error)
        assert np.sum(gradient * nudge) == pytest.approx(change, rel=1e-3)
