"""An RBF support vector machine as ONNX."""

from itertools import pairwise

import numpy as np

from facefront.codegen.onnx_graph import Graph, Output
from facefront.svm.model import SVMModel

_LEAST_PROBABILITY = 1e-7  # as in `svm.probabilities`


def machine_answers(op: Graph, rows: str, machine: SVMModel) -> tuple[str, dict[str, Output]]:
    """The index of each row's class, and the outputs `score` and `probability`."""
    decisions, classes = pair_decisions(op, rows, machine), machine.classes
    wins = op.cast(op("Greater", decisions, 0.0), np.float32)
    votes = _sum_by_class(op, wins, op("Sub", 1.0, wins), classes)
    winner = op("ArgMax", votes, axis=1, keepdims=0)
    slopes, offsets = machine.sigmoids.T
    log_odds = op("Add", op("Mul", decisions, slopes), offsets)  # of each pair's first class
    if classes == 2:
        score, against = (op("Neg", op("Gather", x, 0, axis=1)) for x in (decisions, log_odds))
        return winner, {"score": Output(score), "probability": Output(op("Sigmoid", against))}
    margins = _sum_by_class(op, decisions, op("Neg", decisions), classes)
    score = op("Add", votes, op("Div", op("Softsign", margins), 3.0))
    return winner, {
        "score": Output(score, shape=(classes,)),
        "probability": Output(_coupled(op, log_odds, classes), shape=(classes,)),
    }


def _kernel(op: Graph, rows: str, machine: SVMModel) -> str:
    """(n, support vectors), in the precision that the machine itself computes distances in."""
    points, dtype = machine.vectors, machine.vectors.matrix.dtype
    rows = op.cast(rows, dtype)
    if points.centre is not None:
        rows = op("Sub", rows, op.constant(points.centre, dtype))
    products = op("Gemm", rows, op.constant(points.matrix, dtype), alpha=-2.0, transB=1)
    norms = op("Add", op("ReduceSumSquare", rows, axes=[1]), op.constant(points.norms, dtype))
    return op("Exp", op("Mul", op("Add", products, norms), op.constant(-machine.gamma, dtype)))


def pair_decisions(op: Graph, rows: str, machine: SVMModel) -> str:
    """(n, pairs of classes). The one value of a regression is its prediction."""
    kernel, classes, dtype = (
        _kernel(op, rows, machine),
        machine.classes,
        machine.vectors.matrix.dtype,
    )
    intercepts = op.constant(machine.intercepts, dtype)
    if machine.regression:
        sums = op("MatMul", kernel, op.constant(machine.coefficients.T, dtype))
        return op.cast(op("Add", sums, intercepts), np.float32)
    # What each class's vectors add to its decision against each of the other classes.
    shares = [
        op(
            "MatMul",
            op("Slice", kernel, [start], [stop], [1]),
            op.constant(machine.coefficients[:, start:stop].T, dtype),
        )
        for start, stop in pairwise(machine.class_starts)
    ]
    joined = op("Concat", *shares, axis=1)
    first, second = np.triu_indices(classes, 1)
    both = [first * (classes - 1) + second - 1, second * (classes - 1) + first]
    sums = op("Add", *(op("Gather", joined, columns, axis=1) for columns in both))
    return op.cast(op("Add", sums, intercepts), np.float32)


def _sum_by_class(op: Graph, for_first: str, for_second: str, classes: int) -> str:
    """(n, classes), from what each pair gives its first class and its second."""
    owners = np.concatenate(np.triu_indices(classes, 1))
    columns = np.argsort(owners, kind="stable").reshape(classes, classes - 1)
    given = op("Gather", op("Concat", for_first, for_second, axis=1), columns, axis=1)
    return op("ReduceSum", given, [2], keepdims=0)


def _coupled(op: Graph, log_odds: str, classes: int) -> str:
    """The probabilities p that minimise p'Qp and sum to 1 (Wu, Lin and Weng's second method).

    They are proportional to the solution of (Q + 1)x = 1. ONNX has no solver, but that matrix is
    positive definite, so Gauss-Jordan elimination needs no pivoting and can be written out.
    """

    def double(values: object) -> str:
        return op.constant(values, np.float64)

    wins = op("Sigmoid", op.cast(log_odds, np.float64))
    wins = op("Clip", wins, double(_LEAST_PROBABILITY), double(1 - _LEAST_PROBABILITY))
    first, second = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * len(first))  # the diagonal takes the padding
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    both = op("Pad", op("Concat", wins, op("Sub", double(1), wins), axis=1), [0, 0, 0, 1])
    beats, beaten = (op("Gather", both, order, axis=1) for order in (places, places.T))
    identity = double(np.eye(classes))
    diagonal = op("Mul", op("ReduceSumSquare", beats, axes=[1]), identity)
    quadratic = op("Sub", diagonal, op("Mul", beats, beaten))
    system = op("Add", op("Pad", quadratic, [0, 0, 0, 0, 0, 1]), double(1))
    for index in range(classes):
        row = op("Gather", system, [index], axis=1)
        row = op("Div", row, op("Gather", row, [index], axis=2))
        column = op("Gather", system, [index], axis=2)
        column = op("Sub", column, op("Gather", identity, [index], axis=1))
        system = op("Sub", system, op("Mul", column, row))
    solution = op("Abs", op("Gather", system, classes, axis=2))  # rounding can leave -1e-17
    return op.cast(op("Div", solution, op("ReduceSum", solution, [1])), np.float32)
