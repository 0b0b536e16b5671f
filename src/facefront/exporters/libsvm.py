"""Exporting an SVM to LIBSVM's model format, with the side files that its tools need."""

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
from facefront.exporters.pipeline import CalibratedSVMs, FlatPipeline, ProjectStep, ScaleStep
from facefront.exporters.svm import ExportedSVM

_SIDE_FILE_SUFFIXES = (".range", ".matrix", ".features.csv", ".classes.csv")


def write_libsvm(pipeline: FlatPipeline, out: Path) -> str:
    """Write a LIBSVM model file and its side files, all or none, and return how to use them.

    If `out` held an older export, those of its side files that this one lacks are removed.
    """
    svm = pipeline.predictor
    if isinstance(svm, CalibratedSVMs):
        raise InputError("LIBSVM's format cannot hold a CalibratedClassifierCV: export it to onnx")
    if not isinstance(svm, ExportedSVM):
        raise InputError("LIBSVM's format holds only SVMs: export a network to onnx or c")
    if svm.breaks_ties:
        raise InputError("LIBSVM's format cannot hold `break_ties=True`: export the SVM to onnx")
    first_index = 0 if pipeline.feature_names[:1] == ("0",) and svm.kernel == "rbf" else 1
    scaling, matrix = _split_preprocessing(pipeline, svm)
    inputs = pipeline.input_description if scaling else "those that the steps before the SVM give"
    notes = [f"Its features, numbered from {first_index}, are {inputs}."]
    shift = np.zeros(svm.vectors.matrix.shape[1] if matrix is None else len(matrix))
    stale = set(_SIDE_FILE_SUFFIXES if out.exists() else ())
    with ExitStack() as drafts:

        def draft(suffix: str) -> Path:
            """Return a temporary path that replaces `out` + `suffix` once all are written."""
            stale.discard(suffix)
            return drafts.enter_context(atomic_write(Path(f"{out}{suffix}")))

        if scaling and any(isinstance(step, ScaleStep) for step in pipeline.steps):
            if first_index == 0:
                # svm-scale cannot move an omitted 0 in feature 0, so the vectors move instead.
                shift[0], scaling.mean[0] = scaling.mean[0] / scaling.scale[0], 0
            # svm-scale maps each range to -1..1 and does not clip, which standardizes.
            ranges = np.column_stack([scaling.mean - scaling.scale, scaling.mean + scaling.scale])
            lines = [(index, *ends) for index, ends in enumerate(ranges, first_index)]
            _write_lines(draft(".range"), [("x",), (-1, 1), *lines])
            notes += [f"Scale them first with: svm-scale -r {out}.range"]
        if matrix is not None:
            shift = shift @ matrix
            _write_lines(draft(".matrix"), matrix)
            notes += [f"Multiply each row by {out}.matrix before svm-predict, or export to onnx."]
        encoding = pipeline.inputs and pipeline.inputs.encoding
        if encoding and not encoding.only_fills:
            fills = dict(enumerate(encoding.fills[encoding.numeric].tolist(), first_index))
            names = enumerate(pipeline.feature_names, first_index)
            rows = [(index, name, fills.get(index)) for index, name in names]
            write_csv(draft(".features.csv"), ["index", "feature", "if_blank"], rows)
            notes += [f"{out}.features.csv lists them. Those made from text or blanks are 1 or 0."]
        labels = np.array(pipeline.classes.tolist())
        if labels.dtype.kind not in "if" or (labels % 1).any() or (np.abs(labels) >= 2**31).any():
            write_csv(draft(".classes.csv"), ["label", "class"], enumerate(labels.tolist()))
            labels = np.arange(len(labels))
            notes += [f"Its labels are numbers, which {out}.classes.csv names."]
        _write_lines(draft(""), _model_lines(svm, labels.astype(np.int64), first_index, shift))
    for suffix in stale:
        Path(f"{out}{suffix}").unlink(missing_ok=True)
    return "\n".join(notes)


def _split_preprocessing(
    pipeline: FlatPipeline, svm: ExportedSVM
) -> tuple[ScaleStep | None, Float64Array | None]:
    """Express the preprocessing as a scaling followed by a matrix product; either may be None.

    If the steps do not have that form, the user applies them, and only the SVM's metric is left.
    """
    steps, metric = pipeline.steps, svm.metric
    if (scaling := pipeline.combined_scaling()) is not None:
        return scaling, None
    scaling = replace(pipeline, steps=steps[:-1]).combined_scaling()
    if scaling is not None and isinstance(steps[-1], ProjectStep):
        return scaling, steps[-1].matrix
    return None, metric if metric is None or metric.ndim == 2 else np.diag(metric)


def _model_lines(
    svm: ExportedSVM, labels: Array, first_index: int, shift: Float64Array
) -> Iterator[Iterable[object]]:
    """Yield the words of each line of a LIBSVM model file.

    `labels` are the classes as integers, features are numbered from `first_index`, and `shift` is
    added to every support vector.
    """
    yield "svm_type", "epsilon_svr" if svm.regression else "c_svc"
    yield "kernel_type", "polynomial" if svm.kernel == "poly" else svm.kernel
    if svm.kernel == "poly":
        yield "degree", svm.degree
    if svm.kernel != "linear":
        yield "gamma", svm.gamma
    if svm.kernel in ("poly", "sigmoid"):
        yield "coef0", svm.coef0
    yield "nr_class", svm.classes
    yield "total_sv", len(svm.vectors)
    yield "rho", *-svm.intercepts
    if not svm.regression:
        yield "label", *labels
        if svm.sigmoids is not None:
            yield "probA", *-svm.sigmoids[:, 0]
            yield "probB", *-svm.sigmoids[:, 1]
        yield "nr_sv", *np.diff(svm.class_starts)
    yield ("SV",)
    matrix, center = svm.vectors.matrix, svm.vectors.centre
    for row, coefficients in enumerate(svm.coefficients.T):
        vector = matrix[[row]].toarray()[0] if sparse.issparse(matrix) else matrix[row] + center
        vector = vector + shift
        indices = np.flatnonzero(vector)
        pairs = zip((indices + first_index).tolist(), vector[indices].tolist(), strict=True)
        yield *coefficients, *(f"{index}:{value:.14g}" for index, value in pairs)


def _write_lines(path: Path, lines: Iterable[Iterable[object]]) -> None:
    """Write an ASCII file with the items of each line separated by spaces."""
    with path.open("w", encoding="ascii", newline="") as file:
        file.writelines(" ".join(map(str, words)) + "\n" for words in lines)
