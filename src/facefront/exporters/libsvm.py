"""An SVM in LIBSVM's model format, with the files that its tools need beside it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from facefront.base.arrays import Array, Float64Array
from facefront.base.atomic import atomic_write
from facefront.base.errors import InputError
from facefront.data.output import write_csv
from facefront.exporters.chain import Exported, Projecting, Standardising
from facefront.svm.model import SVMModel


def write_libsvm(exported: Exported, out: Path) -> str:
    """Write the model and the files beside it, all or none. Returns how to use them."""
    machine = exported.predictor
    if not isinstance(machine, SVMModel):
        raise InputError("LIBSVM's format holds only SVMs: export a network to onnx or c")
    first = 0 if exported.feature_names[:1] == ("0",) else 1
    scaling, matrix = _scaling_and_matrix(exported)
    meaning = exported.meaning if scaling else "those that the steps before the SVM give"
    notes = [f"Its features, numbered from {first}, are {meaning}."]
    shift = np.zeros(machine.vectors.matrix.shape[1] if matrix is None else len(matrix))
    with ExitStack() as drafts:

        def draft(suffix: str) -> Path:
            return drafts.enter_context(atomic_write(Path(f"{out}{suffix}")))

        if scaling and any(isinstance(step, Standardising) for step in exported.steps):
            if first == 0:
                # svm-scale cannot move a 0 that feature 0 leaves out, so the vectors move instead.
                shift[0], scaling.mean[0] = scaling.mean[0] / scaling.scale[0], 0
            _write_lines(draft(".range"), _range_lines(scaling, first))
            notes += [f"Scale them first with: svm-scale -r {out}.range"]
        if matrix is not None:
            shift = shift @ matrix
            _write_lines(draft(".matrix"), matrix)
            notes += [f"Multiply each row by {out}.matrix before svm-predict, or export to onnx."]
        encoding = exported.inputs and exported.inputs.encoding
        if encoding and not encoding.only_fills:
            fills = dict(enumerate(encoding.fills[encoding.numeric].tolist()))
            rows = [
                (first + i, name, fills.get(i)) for i, name in enumerate(exported.feature_names)
            ]
            write_csv(draft(".features.csv"), ["index", "feature", "if_blank"], rows)
            notes += [f"{out}.features.csv lists them. Those made from text or blanks are 1 or 0."]
        labels = np.array(exported.classes.tolist())
        if labels.dtype.kind not in "if" or (labels % 1).any() or (np.abs(labels) >= 2**31).any():
            write_csv(draft(".classes.csv"), ["label", "class"], enumerate(labels.tolist()))
            labels = np.arange(len(labels))
            notes += [f"Its labels are numbers, which {out}.classes.csv names."]
        _write_lines(draft(""), _model_lines(machine, labels.astype(np.int64), first, shift))
    return "\n".join(notes)


def _scaling_and_matrix(exported: Exported) -> tuple[Standardising | None, Float64Array | None]:
    """The steps as a scaling and then a matrix, either of which may be absent."""
    steps, metric = exported.steps, getattr(exported.predictor, "metric", None)
    if (scaling := exported.scaling()) is not None:
        return scaling, None
    scaling = replace(exported, steps=steps[:-1]).scaling()
    if scaling is not None and isinstance(steps[-1], Projecting):
        return scaling, steps[-1].matrix
    # The user applies the pipeline's steps, but the machine's own metric is not among those.
    return None, metric if metric is None or metric.ndim == 2 else np.diag(metric)


def _model_lines(
    machine: SVMModel, labels: Array, first_index: int, shift: Float64Array
) -> Iterator[Iterable[object]]:
    """`labels` are integers. The support vectors are moved by `shift`."""
    yield "svm_type", "epsilon_svr" if machine.regression else "c_svc"
    yield "kernel_type", "rbf"
    yield "gamma", machine.gamma
    yield "nr_class", machine.classes
    yield "total_sv", len(machine.vectors)
    yield "rho", *-machine.intercepts
    if not machine.regression:
        yield "label", *labels
        yield "probA", *-machine.sigmoids[:, 0]
        yield "probB", *-machine.sigmoids[:, 1]
        yield "nr_sv", *np.diff(machine.class_starts)
    yield ("SV",)
    matrix, centre = machine.vectors.matrix, machine.vectors.centre
    for row, coefficients in enumerate(machine.coefficients.T):
        vector = matrix[[row]].toarray()[0] if sparse.issparse(matrix) else matrix[row] + centre
        vector = vector + shift
        indices = np.flatnonzero(vector)
        pairs = zip((indices + first_index).tolist(), vector[indices].tolist(), strict=True)
        yield *coefficients, *(f"{index}:{value:.14g}" for index, value in pairs)


def _range_lines(scaling: Standardising, first_index: int) -> Iterator[Iterable[object]]:
    """Standardising for `svm-scale -r`, which maps a range to -1..1 and does not clip."""
    yield ("x",)
    yield -1, 1
    ends = zip(scaling.mean - scaling.scale, scaling.mean + scaling.scale, strict=True)
    yield from ((index, *pair) for index, pair in enumerate(ends, first_index))


def _write_lines(path: Path, lines: Iterable[Iterable[object]]) -> None:
    with path.open("w", encoding="ascii", newline="") as file:
        file.writelines(" ".join(map(str, words)) + "\n" for words in lines)
