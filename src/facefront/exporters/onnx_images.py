"""The image transformers as ONNX. Each takes and gives one flat row an image."""

import numpy as np

from facefront.codegen.onnx_graph import Graph
from facefront.vision.gabor import QUIET, TINY, GaborBank, GaborDesign, GaborScale
from facefront.vision.normalization import TIE, oval_mask, plane_basis

_IMAGE_AXES = [2, 3]


def normalized_windows(op: Graph, rows: str, shape: tuple[int, int]) -> str:
    """As `normalize_windows`. The plane is fitted in float64, or rounding would break ties."""
    inside, plane = oval_mask(*shape).ravel(), plane_basis(*shape)
    size = int(inside.sum())
    pixels = op.cast(rows, np.float64)
    slopes = op("MatMul", pixels, op.constant(np.linalg.pinv(plane * inside), np.float64))
    lighting = op("MatMul", slopes, op.constant(plane, np.float64))
    corrected = op.cast(op("Sub", pixels, lighting), np.float32)
    ladder = op("TopK", op("Gather", corrected, np.flatnonzero(inside), axis=1), [size], largest=0)
    tie = op("Mul", op("ReduceMax", op("Abs", rows), axes=[1]), TIE)
    below = _count(op, ladder, size, "Less", op("Sub", corrected, tie))
    through = _count(op, ladder, size, "LessOrEqual", op("Add", corrected, tie))
    ranks = op.cast(op("Sub", op("Add", below, through), size), np.float32)
    return op("Div", ranks, float(size))


def _count(op: Graph, ladder: str, size: int, comparison: str, limits: str) -> str:
    """How many of a row's ascending values compare so with each limit: a binary search."""
    steps = [2**bit for bit in reversed(range(size.bit_length()))]
    padded = op("Pad", ladder, [0, 0, 0, sum(steps) - size], np.inf)
    counts = op("Expand", 0, op("Shape", limits))
    for step in steps:
        probes = op("GatherElements", padded, op("Add", counts, step - 1), axis=1)
        counts = op("Where", op(comparison, probes, limits), op("Add", counts, step), counts)
    return counts


def gabor_features(op: Graph, rows: str, design: GaborDesign) -> str:
    """As `Bank.extract`."""
    bank = GaborBank(design)
    images = op("Reshape", rows, [0, 1, *design.shape])
    images = op("Sqrt", op("Sub", images, op("ReduceMin", images, axes=_IMAGE_AXES)))
    images = op("Sub", images, op("ReduceMean", images, axes=_IMAGE_AXES))
    parts = [_pooled_responses(op, images, scale) for scale in bank.scales]
    pooled = op("Concat", *parts, axis=1)
    contrast = op("MatMul", op("MatMul", bank.near, op("ReduceSum", pooled, [1])), bank.near.T)
    channels = sum(scale.channels for scale in bank.scales)
    gain = op("Div", bank.fade[:, :, 0], op("Add", contrast, QUIET * channels))
    return op("Flatten", op("Sqrt", op("Mul", pooled, gain)))


def _pooled_responses(op: Graph, images: str, scale: GaborScale) -> str:
    """One wavelength's (n, channels, grid, grid), with a mean of 1."""
    channels = []
    for orientation in range(scale.orientations):
        mirrored = orientation >= len(scale.filters)
        down, across = scale.filters[scale.orientations - orientation if mirrored else orientation]
        a, b = (op("MatMul", down.matrix[part::2], images) for part in (0, 1))
        c, d = across.matrix[::2].T, across.matrix[1::2].T * (-1 if mirrored else 1)
        real = op("Sub", op("MatMul", a, c), op("MatMul", b, d))  # of (a + ib)(c + id)
        imaginary = op("Add", op("MatMul", b, c), op("MatMul", a, d))
        if scale.signed:
            signed = (real, op("Neg", real), imaginary, op("Neg", imaginary))
            responses = op("Relu", op("Concat", *signed, axis=1))
        else:
            power = op("Add", op("Mul", real, real), op("Mul", imaginary, imaginary))
            responses = op("Sqrt", power)
        strips = op("MatMul", scale.pools[0].matrix, responses)
        channels.append(op("MatMul", strips, scale.pools[1].matrix.T))
    pooled = op("Concat", *channels, axis=1)
    mean = op("ReduceMean", pooled, axes=[1, *_IMAGE_AXES])
    return op("Div", pooled, op("Add", mean, TINY / scale.channels))
