"""A classifier's network as part of an ONNX graph."""

import numpy as np

from facefront.codegen.onnx_graph import Graph, Output
from facefront.network.genome import Network


def network_answers(op: Graph, rows: str, network: Network) -> tuple[str, dict[str, Output]]:
    """The index of each row's class, and the outputs `score` and `probability`."""
    dense, hidden = network.to_dense(), network.hidden
    sums = op("Gemm", rows, dense.weights, dense.biases, transB=1)
    outputs = hidden if network.outputs == 1 else hidden + np.arange(network.outputs)
    score = op("Gather", sums, outputs, axis=1)
    if hidden:
        activity = op("Tanh", op("Slice", sums, [0], [hidden], [1]))
        score = op("Add", score, op("MatMul", activity, dense.output_weights))
    if network.outputs == 1:
        winner = op.cast(op("Greater", score, 0.0), np.int64)
        probability = op("Sigmoid", op("Mul", score, 2.0))
    else:
        winner, probability = op("ArgMax", score, axis=1, keepdims=0), op("Softmax", score, axis=1)
    shape = network.output_weights.shape[1:]
    return winner, {
        "score": Output(score, shape=shape),
        "probability": Output(probability, shape=shape),
    }
