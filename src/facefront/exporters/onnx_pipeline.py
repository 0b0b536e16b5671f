"""Exporting a classifier or regressor to ONNX, with its preprocessing inside the graph.

Functions named `_add_*` append nodes to the graph `op`. Like its methods, they take and return the
names of tensors, whose first axis counts the n samples.
"""

import numpy as np
from numpy.typing import DTypeLike

from facefront.base.names import format_names
from facefront.codegen.onnx_graph import OnnxGraph
from facefront.data.cells import MISSING_VALUES, category_matcher
from facefront.data.encoding import Categories
from facefront.exporters.onnx_predictors import (
    add_calibration,
    add_network,
    add_svc,
    add_svm_decisions,
)
from facefront.exporters.pipeline import (
    CalibratedSVMs,
    FlatPipeline,
    NormalizeStep,
    ProjectStep,
    ScaleStep,
    Step,
)
from facefront.exporters.svm import ExportedSVM
from facefront.network.genome import Network
from facefront.vision.gabor import CONTRAST_FLOOR, EPSILON, GaborBank, GaborDesign, GaborScale
from facefront.vision.normalization import TIE_TOLERANCE, oval_mask, plane_basis

_MAX_FLOAT32_OFFSET = 2**13  # standard deviations from 0; there float32 resolves 0.001 of one
_IMAGE_AXES = [2, 3]


def pipeline_to_onnx(pipeline: FlatPipeline) -> tuple[bytes, str]:
    """Return an ONNX file for the pipeline, and a description of its inputs.

    The outputs are "label" and those of "score" and "probability" that the model gives.
    """
    op, dtype, predictor = OnnxGraph(), _choose_float_type(pipeline), pipeline.predictor
    rows, description = _add_inputs(op, pipeline, dtype)
    for step in pipeline.steps:
        rows = _add_step(op, rows, step, dtype)
    classes = np.array(pipeline.classes.tolist())
    score_columns, score, probability = len(classes), None, None
    if isinstance(predictor, Network):
        class_index, score, probability = add_network(op, op.cast(rows, np.float32), predictor)
    elif isinstance(predictor, CalibratedSVMs):
        class_index, probability = _add_calibrated(op, rows, predictor, dtype)
    elif predictor.regression:
        values = op("Gather", add_svm_decisions(op, rows, predictor), 0, axis=1)
        op.add_output("label", values, ["n"])
        return op.serialize(description), description
    else:
        class_index, score, probability = add_svc(op, rows, predictor)
        score_columns = len(predictor.intercepts) if predictor.scores_pairs else len(classes)
    label_type = object if classes.dtype.kind == "U" else classes.dtype
    label = op("Gather", op.constant(classes, label_type), class_index)
    op.add_output("label", label, ["n"], label_type)
    outputs = {"score": (score, score_columns), "probability": (probability, len(classes))}
    for name, (tensor, columns) in outputs.items():
        if tensor is not None:
            op.add_output(name, tensor, ["n", columns] if len(classes) > 2 else ["n"])
    return op.serialize(description), description


def _add_calibrated(
    op: OnnxGraph, rows: str, model: CalibratedSVMs, dtype: DTypeLike
) -> tuple[str, str]:
    """Append calibrated SVMs, and return the class index and their mean probability."""
    probabilities = []
    for steps, svm, calibrators in model.members:
        features = rows
        for step in steps:
            features = _add_step(op, features, step, dtype)
        _, score, _ = add_svc(op, features, svm)
        probabilities.append(add_calibration(op, score, model.method, calibrators, svm.classes))
    mean = op("Mean", *probabilities)
    if svm.classes == 2:
        return op.cast(op("Greater", mean, 0.5), np.int64), mean
    return op("ArgMax", mean, axis=1, keepdims=0), mean


def _choose_float_type(pipeline: FlatPipeline) -> DTypeLike:
    """Return float32, or float64 if a column lies so far from 0 that float32 would blur it."""
    offsets, steps, predictor = [np.zeros(1)], pipeline.steps, pipeline.predictor
    if isinstance(predictor, CalibratedSVMs):
        inner_steps, predictor, _ = predictor.members[0]
        steps += inner_steps
    if len(pipeline.shape) == 1:
        offsets += [step.mean / step.scale for step in steps if isinstance(step, ScaleStep)]
    if isinstance(predictor, ExportedSVM) and predictor.vectors.centre is not None:
        offsets.append(predictor.vectors.centre * predictor.gamma**0.5)
        if predictor.kernel != "rbf":
            means, spreads = predictor.vectors.matrix.mean(0), predictor.vectors.matrix.std(0)
            offsets.append(means[spreads > 0] / spreads[spreads > 0])
    return np.float64 if np.abs(np.concatenate(offsets)).max() > _MAX_FLOAT32_OFFSET else np.float32


def _add_inputs(op: OnnxGraph, pipeline: FlatPipeline, dtype: DTypeLike) -> tuple[str, str]:
    """Declare the graph's inputs, and append a table's imputation and one-hot encoding.

    Returns the (n, features) tensor that enters the steps, and a description of the inputs.
    """
    lines = []

    def declare(name: str, shape: tuple[int, ...], dtype: DTypeLike, meaning: str) -> str:
        """Declare one input whose samples have `shape`, and add a line that describes it."""
        kind, sizes = "strings" if dtype is object else np.dtype(dtype), ", ".join(map(str, shape))
        lines.append(f"The input {name} is {kind} of shape (n, {sizes}): {meaning}.")
        return op.add_input(name, ["n", *shape], dtype)

    if pipeline.inputs is None or (encoding := pipeline.inputs.encoding) is None:
        samples = declare("X", pipeline.shape, dtype, pipeline.input_description)
        return op("Flatten", samples), lines[0]
    names, parts = pipeline.inputs.feature_names, []
    if numeric := [names[column] for column in encoding.numeric]:
        meaning = f"the unscaled columns {format_names(numeric)}, with NaN for a blank"
        numbers = declare("X", (len(numeric),), dtype, meaning)
        is_blank, fills = op("IsNaN", numbers), op.constant(encoding.fills[encoding.numeric], dtype)
        parts.append(op("Where", is_blank, fills, numbers))
        if len(flagged := np.searchsorted(encoding.numeric, encoding.flagged)):
            parts.append(op.cast(op("Gather", is_blank, flagged, axis=1), dtype))
    if texts := [names[categories.column] for categories in encoding.categories]:
        cells = declare("text", (len(texts),), object, f"the columns {format_names(texts)}")
        for index, categories in enumerate(encoding.categories):
            one_hot = _add_one_hot(op, op("Gather", cells, [index], axis=1), categories)
            parts.append(op.cast(one_hot, dtype))
    return op("Concat", *parts, axis=1), "\n".join(lines)


def _add_one_hot(op: OnnxGraph, column: str, categories: Categories) -> str:
    """Append the one-hot encoding of an (n, 1) column of strings, as booleans.

    ONNX compares strings exactly, so each category is listed in the usual letter cases.
    """
    match = category_matcher(categories.known)
    indices: dict[str | None, int] = {name: code for code, name in enumerate(categories.indicated)}
    codes = {
        spelling: indices[match(spelling)]
        for name in (*categories.indicated, *MISSING_VALUES)
        for spelling in (name, name.lower(), name.upper(), name.title(), name.capitalize())
        if match(spelling) in indices
    }
    mapping = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
    encoded = op("ai.onnx.ml.LabelEncoder", column, **mapping)
    return op("Equal", encoded, np.arange(len(categories.indicated)))


def _add_step(op: OnnxGraph, rows: str, step: Step, dtype: DTypeLike) -> str:
    """Append one preprocessing step, which takes and gives (n, features) of `dtype`."""
    match step:
        case ScaleStep(mean, scale):
            return op("Div", op("Sub", rows, op.constant(mean, dtype)), op.constant(scale, dtype))
        case ProjectStep(matrix):
            return op("MatMul", rows, op.constant(matrix, dtype))
        case NormalizeStep(shape):
            return op.cast(_add_window_normalization(op, op.cast(rows, np.float32), shape), dtype)
    return op.cast(_add_gabor_features(op, op.cast(rows, np.float32), step), dtype)


def _add_window_normalization(op: OnnxGraph, rows: str, shape: tuple[int, int]) -> str:
    """Append `normalize_windows` for flattened windows: subtract a plane, then rank the pixels."""
    mask, basis = oval_mask(*shape).ravel(), plane_basis(*shape)
    size = int(mask.sum())
    pixels = op.cast(rows, np.float64)  # rounding in float32 would break ties between pixels
    slopes = op("MatMul", pixels, op.constant(np.linalg.pinv(basis * mask), np.float64))
    lighting = op("MatMul", slopes, op.constant(basis, np.float64))
    values = op.cast(op("Sub", pixels, lighting), np.float32)
    ascending = op("TopK", op("Gather", values, np.flatnonzero(mask), axis=1), [size], largest=0)
    tolerance = op("Mul", op("ReduceMax", op("Abs", rows), axes=[1]), TIE_TOLERANCE)
    left = _add_searchsorted(op, ascending, size, "Less", op("Sub", values, tolerance))
    right = _add_searchsorted(op, ascending, size, "LessOrEqual", op("Add", values, tolerance))
    ranks = op.cast(op("Sub", op("Add", left, right), size), np.float32)
    return op("Div", ranks, float(size))


def _add_searchsorted(op: OnnxGraph, ascending: str, size: int, compare: str, queries: str) -> str:
    """Append a row-wise binary search in (n, `size`) sorted values.

    For each of the (n, k) `queries` it counts the values that are "Less" or "LessOrEqual", as
    `compare` says.
    """
    steps = [2**bit for bit in reversed(range(size.bit_length()))]
    padded = op("Pad", ascending, [0, 0, 0, sum(steps) - size], np.inf)
    counts = op("Expand", 0, op("Shape", queries))
    for step in steps:
        probes = op("GatherElements", padded, op("Add", counts, step - 1), axis=1)
        counts = op("Where", op(compare, probes, queries), op("Add", counts, step), counts)
    return counts


def _add_gabor_features(op: OnnxGraph, rows: str, design: GaborDesign) -> str:
    """Append what `GaborFeatures` computes, from flattened gray images to (n, features)."""
    bank = GaborBank(design)
    images = op("Reshape", rows, [0, 1, *design.shape])
    images = op("Sqrt", op("Sub", images, op("ReduceMin", images, axes=_IMAGE_AXES)))
    images = op("Sub", images, op("ReduceMean", images, axes=_IMAGE_AXES))
    pooled = op("Concat", *(_add_gabor_scale(op, images, scale) for scale in bank.scales), axis=1)
    contrast = op("MatMul", op("MatMul", bank.near, op("ReduceSum", pooled, [1])), bank.near.T)
    channels = sum(scale.channels for scale in bank.scales)
    gain = op("Div", bank.fade[:, :, 0], op("Add", contrast, CONTRAST_FLOOR * channels))
    return op("Flatten", op("Sqrt", op("Mul", pooled, gain)))


def _add_gabor_scale(op: OnnxGraph, images: str, scale: GaborScale) -> str:
    """Append one wavelength's Gabor filters and pooling.

    It maps (n, 1, height, width) to (n, channels, grid, grid), scaled to a mean of 1.
    """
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
        pooled_rows = op("MatMul", scale.pools[0].matrix, responses)
        channels.append(op("MatMul", pooled_rows, scale.pools[1].matrix.T))
    pooled = op("Concat", *channels, axis=1)
    mean = op("ReduceMean", pooled, axes=[1, *_IMAGE_AXES])
    return op("Div", pooled, op("Add", mean, EPSILON / scale.channels))
