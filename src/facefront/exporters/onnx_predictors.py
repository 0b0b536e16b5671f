"""An evolved network or an SVM as ONNX nodes.

Each function appends nodes to the graph `op`, and takes and returns the names of tensors. `rows`
has shape (n, features). Pairs of classes come in the order of `numpy.triu_indices`, as in LIBSVM.
"""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from facefront.codegen.onnx_graph import OnnxGraph
from facefront.exporters.svm import ExportedSVM
from facefront.network.genome import Network

_MIN_PROBABILITY = 1e-7  # of a pair, as in `predict_proba`


def add_network(op: OnnxGraph, rows: str, network: Network) -> tuple[str, str, str]:
    """Append a network's forward pass, and return the class index, score and probability.

    The last two have shape (n,) for two classes, and (n, classes) for more.
    """
    dense, hidden = network.to_dense(), network.hidden
    sums = op("Gemm", rows, dense.weights, dense.biases, transB=1)
    output_units = hidden if network.outputs == 1 else hidden + np.arange(network.outputs)
    score = op("Gather", sums, output_units, axis=1)
    if hidden:
        activations = op("Tanh", op.slice(sums, 0, hidden))
        score = op("Add", score, op("MatMul", activations, dense.output_weights))
    if network.outputs > 1:
        return op("ArgMax", score, axis=1, keepdims=0), score, op("Softmax", score, axis=1)
    return op.cast(op("Greater", score, 0.0), np.int64), score, op("Sigmoid", op("Mul", score, 2.0))


def add_svc(op: OnnxGraph, rows: str, svm: ExportedSVM) -> tuple[str, str, str | None]:
    """Append a one-vs-one SVM classifier, and return the class index, score and probability.

    The last two have shape (n,) for two classes, and (n, classes) for more. The score is (n, pairs)
    if the SVM `scores_pairs`, and the probability is None if it has no sigmoids.
    """
    decisions, classes = add_svm_decisions(op, rows, svm), svm.classes
    wins = op.cast(op("Greater", decisions, 0.0), np.float32)
    votes = _add_class_sums(op, wins, op("Sub", 1.0, wins), classes)
    if classes == 2:
        score = op("Neg", op("Gather", decisions, 0, axis=1))
    elif svm.scores_pairs:
        score = decisions
    else:
        margins = _add_class_sums(op, decisions, op("Neg", decisions), classes)
        score = op("Add", votes, op("Div", op("Softsign", margins), 3.0))
    class_index = op("ArgMax", score if svm.breaks_ties else votes, axis=1, keepdims=0)
    if svm.sigmoids is None:
        return class_index, score, None
    slopes, offsets = svm.sigmoids.T
    logits = op("Add", op("Mul", decisions, slopes), offsets)  # of each pair's first class
    if classes == 2:
        return class_index, score, op("Sigmoid", op("Neg", op("Gather", logits, 0, axis=1)))
    return class_index, score, _add_pairwise_coupling(op, logits, classes)


def add_calibration(op: OnnxGraph, score: str, method: str, calibrators: Any, classes: int) -> str:
    """Append scikit-learn's fitted `calibrators`, which turn an SVM's `score` into probabilities.

    Both have shape (n,) for two classes, and (n, classes) for more.
    """
    if method == "temperature":
        logits = op("Mul", score, float(calibrators[0].beta_))
        return op("Sigmoid", op("Mul", logits, 2.0)) if classes == 2 else op("Softmax", logits)
    score, columns = op("Reshape", score, [0, len(calibrators)]), []
    for index, calibrator in enumerate(calibrators):
        column = op.slice(score, index, index + 1)
        if method == "sigmoid":
            logit = op("Sub", op("Mul", column, float(-calibrator.a_)), float(calibrator.b_))
            columns.append(op("Sigmoid", logit))
        else:  # a sum of ramps, of which the first is always at its top
            ends, heights = calibrator.X_thresholds_, calibrator.y_thresholds_
            starts, widths = np.append(-1e30, ends[:-1]), np.append(1, np.diff(ends))
            ramps = op("Clip", op("Div", op("Sub", column, starts), widths), 0.0, 1.0)
            columns.append(op("MatMul", ramps, np.diff(heights, prepend=0)[:, None]))
    shares = op("Concat", *columns, axis=1)
    if classes == 2:
        return op("Gather", shares, 0, axis=1)
    shares = op("Add", shares, 1e-30)  # if all are zero, the classes are equally likely
    return op("Div", shares, op("ReduceSum", shares, [1]))


def _add_kernel(op: OnnxGraph, rows: str, svm: ExportedSVM) -> str:
    """Append the SVM kernel between `rows` and the support vectors, of shape (n, vectors)."""
    vectors = svm.vectors
    constant = partial(op.constant, dtype=vectors.matrix.dtype)
    if svm.kernel == "rbf":
        if vectors.centre is not None:
            rows = op("Sub", rows, constant(vectors.centre))
        products = op("Gemm", rows, constant(vectors.matrix), alpha=-2.0, transB=1)
        norms = op("Add", op("ReduceSumSquare", rows, axes=[1]), constant(vectors.norms))
        return op("Exp", op("Mul", op("Add", products, norms), constant(-svm.gamma)))
    products = op("Gemm", rows, constant(vectors.matrix), transB=1)
    if svm.kernel == "linear":
        return products
    base = op("Add", op("Mul", products, constant(svm.gamma)), constant(svm.coef0))
    return op("Pow", base, constant(svm.degree)) if svm.kernel == "poly" else op("Tanh", base)


def add_svm_decisions(op: OnnxGraph, rows: str, svm: ExportedSVM) -> str:
    """Append an SVM's decision values to the ONNX graph, as float32 of shape (n, class pairs).

    For a regressor the single column is its prediction.
    """
    dtype = svm.vectors.matrix.dtype  # the precision that `predict` uses
    constant, kernel = partial(op.constant, dtype=dtype), _add_kernel(op, op.cast(rows, dtype), svm)
    if svm.regression:
        sums = op("MatMul", kernel, constant(svm.coefficients.T))
    else:
        # What each class's support vectors add to its decision against each other class.
        terms = [
            op("MatMul", op.slice(kernel, start, stop), constant(svm.coefficients.T[start:stop]))
            for start, stop in pairwise(svm.class_starts)
        ]
        joined, (first, second) = op("Concat", *terms, axis=1), np.triu_indices(svm.classes, 1)
        sides = [first * (svm.classes - 1) + second - 1, second * (svm.classes - 1) + first]
        sums = op("Add", *(op("Gather", joined, columns, axis=1) for columns in sides))
    return op.cast(op("Add", sums, constant(svm.intercepts)), np.float32)


def _add_class_sums(op: OnnxGraph, for_first: str, for_second: str, classes: int) -> str:
    """Sum what each pair gives its first and its second class, from (n, pairs) to (n, classes)."""
    recipients = np.concatenate(np.triu_indices(classes, 1))
    columns = np.argsort(recipients, kind="stable").reshape(classes, classes - 1)
    by_class = op("Gather", op("Concat", for_first, for_second, axis=1), columns, axis=1)
    return op("ReduceSum", by_class, [2], keepdims=0)


def _add_pairwise_coupling(op: OnnxGraph, logits: str, classes: int) -> str:
    """Convert (n, pairs) logits to (n, classes) probabilities, by Wu, Lin and Weng's second method.

    The probabilities p minimize p'Qp and sum to 1, so they are proportional to the solution of
    (Q + 1)x = 1. ONNX has no solver, but that matrix is positive definite, so Gauss-Jordan
    elimination needs no pivoting and can be unrolled.
    """
    double = partial(op.constant, dtype=np.float64)
    wins = op("Sigmoid", op.cast(logits, np.float64))
    wins = op("Clip", wins, double(_MIN_PROBABILITY), double(1 - _MIN_PROBABILITY))
    first, second = np.triu_indices(classes, 1)
    indices = np.full((classes, classes), 2 * len(first))  # the diagonal reads the padding
    indices[first, second], indices[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    both = op("Pad", op("Concat", wins, op("Sub", double(1), wins), axis=1), [0, 0, 0, 1])
    beats, loses_to = (op("Gather", both, order, axis=1) for order in (indices, indices.T))
    identity = double(np.eye(classes))
    diagonal = op("Mul", op("ReduceSumSquare", beats, axes=[1]), identity)
    quadratic = op("Sub", diagonal, op("Mul", beats, loses_to))
    system = op("Add", op("Pad", quadratic, [0, 0, 0, 0, 0, 1]), double(1))
    for index in range(classes):
        row = op("Gather", system, [index], axis=1)
        row = op("Div", row, op("Gather", row, [index], axis=2))
        column = op("Gather", system, [index], axis=2)
        column = op("Sub", column, op("Gather", identity, [index], axis=1))
        system = op("Sub", system, op("Mul", column, row))
    solution = op("Abs", op("Gather", system, classes, axis=2))  # rounding can leave -1e-17
    return op.cast(op("Div", solution, op("ReduceSum", solution, [1])), np.float32)
