from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from facefront import Detector, InputError
from facefront.convnet.model import IMAGE, ConvNet, Layer, Scaling
from facefront.convnet.onnx_layers import build_runtime_model, quantize_filters
from facefront.convnet.training.module import activations


def network(size, stride):
    """With channels that differ a hundredfold in scale, and a head that reads two strides."""
    rng = np.random.default_rng(0)

    def layer(sources, shape, spread, **more):
        weights, biases = rng.normal(0, spread, shape), rng.normal(0, 0.1, shape[0])
        return Layer(sources, weights, biases, **more).astype(np.float32)

    gains = np.geomspace(0.1, 10, 8)[:, None, None]
    layers = (
        layer((IMAGE,), (8, 3, size, size), 0.001 * gains[:, None], stride=stride),
        layer((0,), (6, 8, 4, 4), 0.2 / gains, stride=4),
        layer((0, 1), (16, 14, 3, 3), 0.1 / np.vstack([gains, np.ones((6, 1, 1))])),
        layer((2,), (5, 16, 1, 1), 0.2, is_head=True),
    )
    return ConvNet(layers, Scaling(None, 10, 32), ("thing",))


@pytest.mark.parametrize(("size", "stride"), [(6, 4), (4, 4), (7, 4), (3, 2), (3, 1)])
def test_int8_gives_nearly_what_pytorch_computes_in_floats(size, stride):
    layers = network(size, stride).layers
    image = np.random.default_rng(1).integers(0, 256, (1, 64, 96, 3), np.uint8)
    exact = activations(layers, image.astype(np.float32))
    ranges = [exact[index].amax((0, 2, 3)).clamp(min=1e-3).numpy() for index in range(len(layers))]
    session = onnxruntime.InferenceSession(build_runtime_model(layers, ranges))
    (cells,) = session.run(None, {"images": image.reshape(1, 64, -1)})
    assert np.abs(cells - exact[3].flatten(2).mT.numpy()).max() < 0.04 * exact[3].abs().max()


def test_rounded_filters_keep_their_sums_and_cannot_overflow_sixteen_bits():
    weights = np.random.default_rng(0).normal(size=(50, 8, 3, 3)).astype(np.float32)
    filters, scales = quantize_filters(weights)
    errors = filters - weights / scales[:, None, None, None]
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum(axis=(2, 3))).max() < 0.501
    assert 2 * 255 * int(np.abs(filters).max()) < 2**15


@pytest.mark.parametrize(
    ("count", "top", "cause"), [(3, 1, "do not match"), (4, 0, "over 0"), (4, np.inf, "finite")]
)
def test_damaged_ranges_are_refused(count, top, cause):
    whole = network(6, 4)
    ranges = tuple(np.full(layer.channels, float(top)) for layer in whole.layers[:count])
    with pytest.raises(InputError, match=cause):
        replace(whole, activation_ranges=ranges)


def test_onnx_reads_the_runtime_model_with_its_weights():
    layers = Detector.default().model.layers
    model = onnx.load_from_string(build_runtime_model(layers, ()))
    onnx.checker.check_model(model, full_check=True)
    stored = {item.name: onnx.numpy_helper.to_array(item) for item in model.graph.initializer}
    filters = [stored[node.input[1]] for node in model.graph.node if node.op_type == "Conv"]
    for read, layer in zip(filters[1:], layers[1:], strict=True):
        np.testing.assert_array_equal(read, layer.weights)
