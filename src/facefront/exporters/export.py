"""`export`: checking the options, and choosing the exporter for a model and a format."""

import os
from pathlib import Path
from typing import Any

from facefront.base.atomic import atomic_write
from facefront.base.errors import InputError
from facefront.base.options import takes_options
from facefront.codegen.c_source import DEFAULT_PREFIX, CProgram
from facefront.detection.detector import Detector, as_detector, load_model
from facefront.exporters.c_classifier import classifier_to_c
from facefront.exporters.libsvm import write_libsvm
from facefront.exporters.onnx_pipeline import pipeline_to_onnx
from facefront.exporters.options import ExportOptions
from facefront.exporters.pipeline import flatten_pipeline
from facefront.network.genome import Network


@takes_options(ExportOptions)
def export(options: ExportOptions) -> str:
    """Write a model in a format that runs without facefront.

    Returns
    -------
    str
        A few lines that describe the exported model's inputs and outputs.

    Examples
    --------
    >>> from facefront import NestedDESVC, export
    >>> X, y = [[118], [2], [131], [3]] * 5, [0, 1] * 10
    >>> svm = NestedDESVC(cv=2, max_evaluations=4, random_state=0).fit(X, y)
    >>> print(export(svm, "libsvm", "fruit.model"))
    Its features, numbered from 1, are the unscaled features in the order of training.
    """
    model, to, out = options.model, options.to, Path(options.out)
    if to not in ("onnx", "libsvm", "c"):
        raise InputError(f"`to` is onnx, libsvm or c, not {to!r}")
    c_only = {"prefix": options.prefix, "int8": options.int8 or None, "positive": options.positive}
    if to != "c" and (given := [f"`{name}`" for name in c_only if c_only[name] is not None]):
        raise InputError(f"only an export to C uses {' and '.join(given)}: leave it out here")
    source = Path(model) if isinstance(model, str | os.PathLike) else None
    if out.suffix == ".safetensors" or (source and out.resolve() == source.resolve()):
        raise InputError(f"`out` would take the place of a model, {out}: name another file")
    model = model if source is None else load_model(source)
    if options.size is not None and not (to == "onnx" and isinstance(model, Detector)):
        raise InputError("`size` is for the ONNX of a convolutional detector: leave it out here")

    if to == "libsvm":
        return write_libsvm(flatten_pipeline(model), out)
    if to == "c":
        program, usage = _generate_c(model, options)
        program.write(out, options.prefix)
        return usage
    if isinstance(model, Detector):
        contents, usage = model.model.export_onnx(options.size)
    else:
        contents, usage = pipeline_to_onnx(flatten_pipeline(model))
    with atomic_write(out) as draft:
        draft.write_bytes(contents)
    return usage


def _generate_c(model: Any, options: ExportOptions) -> tuple[CProgram, str]:
    """Return the C for a detector or an evolved network, and a note on how to call it.

    Without `int8`, a two-class image network becomes a detector of its `positive` class.
    """
    prefix = options.prefix or DEFAULT_PREFIX
    if not isinstance(model, Detector):
        pipeline = flatten_pipeline(model)
        if not isinstance(pipeline.predictor, Network):
            raise InputError("C is for detectors and networks: export an SVM to onnx or libsvm")
        takes_windows = len(pipeline.shape) == 2 and pipeline.combined_scaling() is None
        if options.int8 or not takes_windows or len(pipeline.classes) != 2:
            if options.positive is not None:
                raise InputError(
                    "`positive` makes a detector, without `int8`, of a network that was trained "
                    "on images of two classes"
                )
            return classifier_to_c(pipeline, pipeline.predictor, prefix, int8=options.int8)
    detector = as_detector(model, options.positive).model
    usage = (
        f"{prefix}_detect takes 8-bit gray pixels and gives boxes; the top of the file says how."
    )
    if detector.color:
        usage += f"\n{prefix}_detect_rgb does the same for color pixels."
    return detector.export_c(int8=options.int8), usage
