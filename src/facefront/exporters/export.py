"""`export`: a model in a format that runs without facefront."""

import os
from pathlib import Path
from typing import Any, Literal

from facefront.base.atomic import atomic_write
from facefront.base.errors import InputError
from facefront.cascade import c_export as c_cascade
from facefront.cascade.model import Cascade
from facefront.codegen.c_source import DEFAULT_PREFIX
from facefront.convnet.model import ConvNet
from facefront.detection.detector import Detector, as_detector, load_model
from facefront.exporters.c_classifier import classifier_source
from facefront.exporters.chain import flatten
from facefront.exporters.libsvm import write_libsvm
from facefront.network.genome import Network


def export(
    model: Any,
    to: Literal["onnx", "libsvm", "c"],
    out: str | os.PathLike[str],
    *,
    prefix: str | None = None,
    int8: bool = False,
    positive: str | None = None,
    size: tuple[int, int] | None = None,
) -> str:
    """Write a model in a format that runs without facefront.

    Parameters
    ----------
    model : model or path
        A `Classifier`, a `Detector`, a fitted estimator of facefront or a pipeline that ends in
        one. Or a model file, a run folder, or the name of a face detector that ships.
    to : {"onnx", "libsvm", "c"}
        ONNX holds the model's preprocessing too. LIBSVM is for SVMs; C for networks and detectors.
    out : path
        The file to write. C's header, and the files that LIBSVM's tools need, go beside it.
    prefix : str, optional
        What the names in C start with, in place of ``facefront``.
    int8 : bool
        Quantise a classifier's network to C that needs only integer arithmetic; or store
        a convolutional detector's weights in a byte each.
    positive : str, optional
        The class that a network of pictures should detect in C, unless its run recorded one.
    size : (int, int), optional
        The width and height of the pictures that a convolutional detector's ONNX graph takes.

    Returns
    -------
    str
        A few lines that say what the file takes and gives.

    Examples
    --------
    >>> from facefront import NestedDESVC, export
    >>> X, y = [[118], [2], [131], [3]] * 5, [0, 1] * 10
    >>> svm = NestedDESVC(cv=2, max_evaluations=4, random_state=0).fit(X, y)
    >>> print(export(svm, "libsvm", "fruit.model"))
    Its features, numbered from 1, are the unscaled features in the order of training.
    """
    out = Path(out)
    if to not in ("onnx", "libsvm", "c"):
        raise InputError(f"`to` is onnx, libsvm or c, not {to!r}")
    for_c = {"prefix": prefix is not None, "int8": int8, "positive": positive is not None}
    if to != "c" and (ignored := [f"`{name}`" for name, given in for_c.items() if given]):
        raise InputError(f"only an export to C uses {' and '.join(ignored)}: leave it out here")
    source = Path(model) if isinstance(model, str | os.PathLike) else None
    if out.suffix == ".safetensors" or (source and out.resolve() == source.resolve()):
        raise InputError(f"`out` would take the place of a model, {out}: name another file")
    model = model if source is None else load_model(source)
    network = as_detector(model, positive).model if isinstance(model, Detector) else None
    if size is not None and not (to == "onnx" and isinstance(network, ConvNet)):
        raise InputError("`size` is for the ONNX of a convolutional detector: leave it out here")
    if isinstance(network, ConvNet) and to != "libsvm":
        return _convnet_to(to, network, out, prefix, int8, size)
    match to:
        case "onnx":
            return _to_onnx(model, out)
        case "libsvm":
            return write_libsvm(flatten(model), out)
        case "c":
            return _to_c(model, out, prefix, int8, positive)


def _convnet_to(
    to: str,
    network: ConvNet,
    out: Path,
    prefix: str | None,
    int8: bool,
    size: tuple[int, int] | None,
) -> str:
    # These load ONNX Runtime, which other exports do without.
    from facefront.convnet.c_export import convnet_source
    from facefront.convnet.onnx_export import convnet_onnx

    if to == "c":
        convnet_source(network, int8=int8).write(out, prefix)
        name = prefix or DEFAULT_PREFIX
        return (
            f"{name}_detect_rgb takes 8-bit colour pixels, and {name}_detect grey ones. They give "
            "boxes; the top of the file says how."
        )
    contents, description = convnet_onnx(network, size)
    with atomic_write(out) as draft:
        draft.write_bytes(contents)
    return description


def _to_onnx(model: Any, out: Path) -> str:
    from facefront.exporters.onnx_model import onnx_bytes  # slow to import

    contents, description = onnx_bytes(flatten(model))
    with atomic_write(out) as draft:
        draft.write_bytes(contents)
    return description


def _to_c(model: Any, out: Path, prefix: str | None, int8: bool, positive: str | None) -> str:
    """A network of pictures in two classes becomes a detector of its `positive` class."""
    name = prefix or DEFAULT_PREFIX
    if not isinstance(model, Detector):
        exported = flatten(model)
        if not isinstance(exported.predictor, Network):
            raise InputError("C is for detectors and networks: export an SVM to onnx or libsvm")
        scans = len(exported.shape) == len(exported.classes) == 2 and exported.scaling() is None
        if int8 or not scans:
            if positive is not None:
                raise InputError(
                    "`positive` makes a detector, without `int8`, of a network that was trained "
                    "on pictures of two classes"
                )
            program, description = classifier_source(exported, name, in_int8=int8)
            program.write(out, prefix)
            return description
    if int8:
        raise InputError("`int8` is for a classifier's network, and this is a detector")
    fitted = as_detector(model, positive).model
    assert not isinstance(fitted, ConvNet)
    if isinstance(fitted, Cascade):
        c_cascade.cascade_source(fitted).write(out, prefix)
    else:
        c_cascade.single_source(fitted).write(out, prefix)
    return f"{name}_detect takes 8-bit grey pixels and gives boxes; the top of the file says how."
