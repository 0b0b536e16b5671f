"""Model files: the public `save` and `load`."""

import inspect
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from facefront.base.errors import InputError
from facefront.runs import preprocessors
from facefront.runs.plain import from_plain, to_plain
from facefront.runs.records import read_record, write_record

MODEL_FILE = "model.safetensors"

# A file can name only these. Each is imported when it does, so a detector needs no scikit-learn.
_HOMES = {
    "Classifier": "facefront.classify.classifier",
    "Detector": "facefront.detection.detector",
    "GaborFeatures": "facefront.vision.transformers",
    "NestedDESVC": "facefront.svm.estimators",
    "NestedDESVR": "facefront.svm.estimators",
    "ParetoNetClassifier": "facefront.network.estimator",
    "WindowNormalizer": "facefront.vision.transformers",
    "Pipeline": "sklearn.pipeline",
    **dict.fromkeys(preprocessors.LEARNED, "sklearn.preprocessing"),
    "PCA": "sklearn.decomposition",
}

# What a model was made with if its file is older than the parameter.
_FORMER_DEFAULTS = {"ParetoNetClassifier": {"paper": True}}

# These describe the machine that trained the model, and not the one that loads it.
_UNSAVED_PARAMETERS = ("n_jobs", "scheduler")


@dataclass(frozen=True)
class _Saved:
    type: str
    parameters: dict[str, Any] = field(default_factory=dict)
    fitted: Any = None
    parts: dict[str, "_Saved"] = field(default_factory=dict)
    feature_count: int | None = None
    feature_names: tuple[str, ...] | None = None


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a fitted model as safetensors with JSON metadata. The file is whole or untouched.

    `n_jobs` and `scheduler` are not saved. Nor is a parameter that is a Python object, such as a
    splitter or a scoring function: it comes back as its default, and `save` warns of that.
    Predictions depend on none of these.

    Parameters
    ----------
    model : estimator, transformer, detector or Pipeline
        One of facefront's; scikit-learn's `PCA`, `Normalizer` or standard, min-max, max-abs or
        robust scaler; or a `Pipeline` of them. Anything else, a subclass included, raises an
        `InputError` that names it.
    path : path
        The file to write, by custom with the suffix ``.safetensors``.

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> from facefront import load, save
    >>> save(StandardScaler().fit([[1], [3]]), "scaler.safetensors")
    >>> load("scaler.safetensors").transform([[4]])
    array([[2.]])
    """
    write_record(Path(path), "model", _take_apart(model))


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model file, or the model of a run folder, as the type that was saved.

    No code in the file is run, and all of it is checked first: a damaged file, or one of a newer
    format, raises `InputError`.

    Parameters
    ----------
    path : path
        A file from `save`, or the folder that a search or a training wrote.

    Returns
    -------
    object
        The model. That of `tune` or `evolve` is a `Classifier`, which applies the preprocessing
        that it was trained with.

    Examples
    --------
    >>> from facefront import NestedDESVC, load, save
    >>> svm = NestedDESVC(cv=2, max_evaluations=4, random_state=0)
    >>> save(svm.fit([[0], [1], [8], [9]], ["low", "low", "high", "high"]), "svm.safetensors")
    >>> load("svm.safetensors").predict([[8.5]]).tolist()
    ['high']
    """
    file = Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
    saved = read_record(file, "model", _Saved)
    try:
        return _put_together(saved)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise InputError(f"{file} is damaged, or from a newer facefront: {error}") from error


def _take_apart(model: Any) -> _Saved:
    name = type(model).__name__
    if name not in _HOMES or type(model) is not _class_named(name):
        raise InputError(
            f"cannot save a {name}: save takes facefront's own models, scalers, PCA, "
            "and pipelines of them"
        )
    match name:
        case "Detector":
            return _Saved(name, fitted=model.model)
        case "Classifier":
            return _Saved(name, fitted=model.inputs, parts={"model": _take_apart(model.model)})
        case "Pipeline":
            steps = [(key, step) for key, step in model.steps if step not in (None, "passthrough")]
            return _Saved(name, parts={key: _take_apart(step) for key, step in steps})
    if not hasattr(model, "n_features_in_" if name in preprocessors.LEARNED else "_fitted"):
        raise InputError(f"cannot save a {name} that is not fitted: call fit first")
    fitted = preprocessors.learned_by(model) if name in preprocessors.LEARNED else model._fitted
    names = getattr(model, "feature_names_in_", None)
    return _Saved(
        name,
        _storable_parameters(model),
        fitted,
        feature_count=vars(model).get("n_features_in_"),
        feature_names=None if names is None else tuple(names),
    )


def _put_together(saved: _Saved) -> Any:
    _require(saved.type in _HOMES, f"the type {saved.type!r} is unknown")
    cls = _class_named(saved.type)
    match saved.type:
        case "Detector":
            return cls(_fitted_record(saved, cls, "model"))
        case "Classifier":
            inputs = _fitted_record(saved, cls, "inputs")
            model = _put_together(saved.parts["model"])
            given = len(inputs.encoded_names) or prod(inputs.framing.shape)
            _require(hasattr(model, "predict"), "its model cannot predict")
            _require(given == model.n_features_in_, "its model does not take its inputs")
            return cls(model=model, inputs=inputs)
        case "Pipeline":
            steps = {key: _put_together(step) for key, step in saved.parts.items()}
            _require(bool(steps), "its pipeline is empty")
            for step, following in pairwise(steps.values()):
                fits = _output_count(step) == following.n_features_in_
                _require(fits, "the steps of its pipeline do not fit together")
            return cls(list(steps.items()))
    return _fitted_estimator(saved, cls)


def _fitted_estimator(saved: _Saved, cls: type) -> Any:
    parameters = _FORMER_DEFAULTS.get(saved.type, {}) | saved.parameters
    model = cls(**{name: _parameter(value) for name, value in parameters.items()})
    if saved.feature_count is not None:
        model.n_features_in_ = saved.feature_count
    if saved.type in preprocessors.LEARNED:
        preprocessors.restore(model, saved.fitted)
    else:
        model._fitted = _fitted_record(saved, cls, "_fitted")
    if saved.feature_names is not None:
        model.feature_names_in_ = np.array(saved.feature_names, dtype=object)
    counts = {model.n_features_in_, *_feature_counts(saved.type, model)}
    _require(len(counts) == 1, f"the parts of its {saved.type} differ in their number of features")
    return model


def _feature_counts(name: str, model: Any) -> Iterator[int]:
    """The number of features according to each part of an estimator."""
    if hasattr(model, "feature_names_in_"):
        yield len(model.feature_names_in_)
    match name:
        case "NestedDESVC" | "NestedDESVR":
            yield model._fitted.machine.vectors.matrix.shape[1]
        case "ParetoNetClassifier":
            yield model._fitted.preprocessing.inputs


def _output_count(step: Any) -> int:
    """How many features a transformer gives."""
    match type(step).__name__:
        case "Pipeline":
            return _output_count(step[-1])
        case "GaborFeatures":
            return int(step._fitted.features)
        case "PCA":
            return int(step.n_components_)
    return int(step.n_features_in_) if hasattr(step, "transform") else 0


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise InputError(otherwise)


def _class_named(name: str) -> Any:
    return getattr(import_module(_HOMES[name]), name)


def _fitted_record(saved: _Saved, cls: type, attribute: str) -> Any:
    record_type = inspect.get_annotations(cls, eval_str=True)[attribute]
    return from_plain(saved.fitted, record_type, saved.type)


def _storable_parameters(model: Any) -> dict[str, Any]:
    parameters = {}
    for name, value in model.get_params(deep=False).items():
        if name in _UNSAVED_PARAMETERS:
            continue
        try:
            # The keys of `class_weight` need not be text, as JSON's must.
            parameters[name] = to_plain(
                {"items": [*value.items()]} if type(value) is dict else value
            )
        except TypeError:
            warnings.warn(
                f"{name}={value!r:.60} cannot be stored, and will load as its default; "
                "predictions do not depend on it",
                stacklevel=4,
            )
    return parameters


def _parameter(value: Any) -> Any:
    match value:
        case {"items": list(items)}:
            return dict(items)
        case list():
            return tuple(map(_parameter, value))
    return value
