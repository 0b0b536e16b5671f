"""A classifier as an ONNX graph of standard operators, with its preprocessing inside."""

import numpy as np
from numpy.typing import DTypeLike

from facefront.base.names import format_names
from facefront.codegen.onnx_graph import INPUT, Graph, Output
from facefront.data.cells import BLANKS
from facefront.data.encoding import Categories, Encoding
from facefront.exporters.chain import Exported, Normalising, Projecting, Standardising, Step
from facefront.exporters.onnx_images import gabor_features, normalized_windows
from facefront.exporters.onnx_network import network_answers
from facefront.exporters.onnx_svm import machine_answers, pair_decisions
from facefront.network.genome import Network
from facefront.svm.model import SVMModel

TEXT_INPUT = "text"

_FLOAT32_REACH = 2**13  # this far from 0, in the model's own units, float32 is 0.001 of one apart


def onnx_bytes(model: Exported) -> tuple[bytes, str]:
    """The file, whose outputs are `label`, `score` and `probability`; and what its inputs hold."""
    op, precision = Graph(), _precision(model)
    rows, description = _encoded_rows(op, model, precision)
    for step in model.steps:
        rows = _apply(op, rows, step, precision)
    if isinstance(model.predictor, SVMModel) and model.predictor.regression:
        label = op("Gather", pair_decisions(op, rows, model.predictor), 0, axis=1)
        return op.serialise({"label": Output(label)}, description), description
    if isinstance(model.predictor, Network):
        winner, outputs = network_answers(op, op.cast(rows, np.float32), model.predictor)
    else:
        winner, outputs = machine_answers(op, rows, model.predictor)
    classes = np.array(model.classes.tolist())
    label_type = object if classes.dtype.kind == "U" else classes.dtype
    label = op("Gather", op.constant(classes, label_type), winner)
    return op.serialise({"label": Output(label, label_type)} | outputs, description), description


def _precision(model: Exported) -> DTypeLike:
    """float64 for a table with a column, such as Unix times, that float32 would blur."""
    offsets = [np.zeros(1)]
    if model.steps and isinstance(first := model.steps[0], Standardising) and len(model.shape) == 1:
        offsets.append(first.mean / first.scale)
    if isinstance(machine := model.predictor, SVMModel) and machine.vectors.centre is not None:
        offsets.append(machine.vectors.centre * machine.gamma**0.5)
    return np.float64 if np.abs(np.concatenate(offsets)).max() > _FLOAT32_REACH else np.float32


def _encoded_rows(op: Graph, model: Exported, precision: DTypeLike) -> tuple[str, str]:
    """Declare the inputs. Gives the flat rows that enter the steps, and the inputs' description."""

    def described(name: str, kind: str, shape: tuple[int, ...], meaning: str) -> str:
        return f"The input {name} is {kind} of shape (n, {', '.join(map(str, shape))}): {meaning}."

    floats = np.dtype(precision).name
    if model.inputs is None or (encoding := model.inputs.encoding) is None:
        rows = op("Flatten", op.input(INPUT, precision, model.shape))
        return rows, described(INPUT, floats, model.shape, model.meaning)
    names, parts, lines = model.inputs.feature_names, [], []
    if numeric := [names[column] for column in encoding.numeric]:
        parts += _filled(op, op.input(INPUT, precision, [len(numeric)]), encoding, precision)
        meaning = f"the unscaled columns {format_names(numeric)}, with NaN for a blank"
        lines.append(described(INPUT, floats, (len(numeric),), meaning))
    if texts := [names[text.column] for text in encoding.categories]:
        cells = op.input(TEXT_INPUT, object, [len(texts)])
        for index, text in enumerate(encoding.categories):
            indicators = _indicators(op, op("Gather", cells, [index], axis=1), text)
            parts.append(op.cast(indicators, precision))
        lines.append(
            described(TEXT_INPUT, "strings", (len(texts),), f"the columns {format_names(texts)}")
        )
    return op("Concat", *parts, axis=1), "\n".join(lines)


def _filled(op: Graph, numbers: str, encoding: Encoding, precision: DTypeLike) -> list[str]:
    blank = op("IsNaN", numbers)
    filled = op("Where", blank, op.constant(encoding.fills[encoding.numeric], precision), numbers)
    if not len(encoding.flagged):
        return [filled]
    flags = op("Gather", blank, np.searchsorted(encoding.numeric, encoding.flagged), axis=1)
    return [filled, op.cast(flags, precision)]


def _indicators(op: Graph, cells: str, text: Categories) -> str:
    """ONNX compares strings exactly, so each category is listed in the usual letter cases."""
    places = {
        spelling: place
        for place, category in enumerate(text.indicated)
        for name in ([category] if category else BLANKS)
        for spelling in (name, name.lower(), name.upper(), name.title(), name.capitalize())
    }
    keys, values = list(places), list(places.values())
    chosen = op("LabelEncoder", cells, domain="ai.onnx.ml", keys_strings=keys, values_int64s=values)
    return op("Equal", chosen, np.arange(len(text.indicated)))


def _apply(op: Graph, rows: str, step: Step, precision: DTypeLike) -> str:
    match step:
        case Standardising(mean, scale):
            centred = op("Sub", rows, op.constant(mean, precision))
            return op("Div", centred, op.constant(scale, precision))
        case Projecting(matrix):
            return op("MatMul", rows, op.constant(matrix, precision))
    images = op.cast(rows, np.float32)
    if isinstance(step, Normalising):
        return op.cast(normalized_windows(op, images, step.shape), precision)
    return op.cast(gabor_features(op, images, step), precision)
