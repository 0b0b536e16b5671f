import numpy as np
import onnx

from facefront import Detector
from facefront.convnet.graph import runtime_model


def test_onnx_reads_the_runtime_model_with_its_weights():
    layers = Detector.default().model.layers
    model = onnx.load_from_string(runtime_model(layers))
    onnx.checker.check_model(model, full_check=True)
    stored = {one.name: onnx.numpy_helper.to_array(one) for one in model.graph.initializer}
    filters = [stored[node.input[1]] for node in model.graph.node if node.op_type == "Conv"]
    for read, layer in zip(filters[1:], layers[1:], strict=True):
        np.testing.assert_array_equal(read, layer.weights)
