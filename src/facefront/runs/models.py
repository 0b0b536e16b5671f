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

# Each class is imported when a file names it, so that a detector needs no scikit-learn.
_SAVED_CLASSES = {
    "Classifier": "facefront",
    "Detector": "facefront",
    "GaborFeatures": "facefront",
    "NestedDESVC": "facefront",
    "NestedDESVR": "facefront",
    "ParetoNetClassifier": "facefront",
    "WindowNormalizer": "facefront",
    "Pipeline": "sklearn.pipeline",
    **dict.fromkeys(preprocessors.LEARNED, "sklearn.preprocessing"),
    "PCA": "sklearn.decomposition",
}
PUBLIC_CLASSES = _SAVED_CLASSES | {  # these can only be pickled
    "Detections": "facefront",
    "SVMRandomizedSearchCV": "facefront",
    "SVMSearchCV": "facefront",
    "TrackedDetections": "facefront.detection.tracker",
}

# What a model was made with if its file is older than the parameter.
FORMER_DEFAULTS = {"ParetoNetClassifier": {"paper": True}}

# These describe the machine that trained the model, and not the one that loads it.
_UNSAVED_PARAMETERS = ("n_jobs", "scheduler")


@dataclass(frozen=True)
class _SavedModel:
    type: str
    parameters: dict[str, Any] = field(default_factory=dict)
    fitted: Any = None
    parts: dict[str, "_SavedModel"] = field(default_factory=dict)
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
    write_record(Path(path), "model", _to_record(model))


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
    saved = read_record(file, "model", _SavedModel)
    try:
        return _from_record(saved)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise InputError(f"{file} is damaged, or from a newer facefront: {error}") from error


def _to_record(model: Any) -> _SavedModel:
    """Convert a fitted model or pipeline to the `_SavedModel` dataclass that a model file holds."""
    name = type(model).__name__
    if name not in _SAVED_CLASSES or type(model) is not public_class(name):
        raise InputError(
            f"cannot save a {name}: save takes facefront's own models, scalers, PCA, "
            "and pipelines of them"
        )
    match name:
        case "Detector":
            return _SavedModel(name, fitted=model.model)
        case "Classifier":
            return _SavedModel(name, fitted=model.inputs, parts={"model": _to_record(model.model)})
        case "Pipeline":
            steps = [(key, step) for key, step in model.steps if step not in (None, "passthrough")]
            return _SavedModel(name, parts={key: _to_record(step) for key, step in steps})
    if not hasattr(model, "n_features_in_" if name in preprocessors.LEARNED else "_fitted"):
        raise InputError(f"cannot save a {name} that is not fitted: call fit first")
    fitted = (
        preprocessors.fitted_attributes(model) if name in preprocessors.LEARNED else model._fitted
    )
    names = getattr(model, "feature_names_in_", None)
    return _SavedModel(
        name,
        _encode_parameters(model),
        fitted,
        feature_count=vars(model).get("n_features_in_"),
        feature_names=None if names is None else tuple(names),
    )


def _from_record(saved: _SavedModel) -> Any:
    """Rebuild a model or pipeline from a model file's contents, checking that its parts fit."""
    _require(saved.type in _SAVED_CLASSES, f"the type {saved.type!r} is unknown")
    cls = public_class(saved.type)
    match saved.type:
        case "Detector":
            return cls(_restore_learned(saved, cls))
        case "Classifier":
            inputs = _restore_learned(saved, cls)
            model = _from_record(saved.parts["model"])
            given = len(inputs.encoded_names) or prod(inputs.framing.shape)
            _require(hasattr(model, "predict"), "its model cannot predict")
            _require(given == model.n_features_in_, "its model does not take its inputs")
            return cls(model=model, inputs=inputs)
        case "Pipeline":
            steps = {key: _from_record(step) for key, step in saved.parts.items()}
            _require(bool(steps), "its pipeline is empty")
            for step, following in pairwise(steps.values()):
                fits = _output_count(step) == following.n_features_in_
                _require(fits, "the steps of its pipeline do not fit together")
            return cls(list(steps.items()))
    return _restore_estimator(saved, cls)


def _restore_estimator(saved: _SavedModel, cls: type) -> Any:
    """Create an estimator or transformer of class `cls` from its saved parameters and state."""
    parameters = FORMER_DEFAULTS.get(saved.type, {}) | saved.parameters
    model = cls(**{name: _decode_parameter(value) for name, value in parameters.items()})
    if saved.feature_count is not None:
        model.n_features_in_ = saved.feature_count
    if saved.type in preprocessors.LEARNED:
        preprocessors.restore(model, saved.fitted)
    else:
        model._fitted = _restore_learned(saved, cls)
    if saved.feature_names is not None:
        model.feature_names_in_ = np.array(saved.feature_names, dtype=object)
    counts = {model.n_features_in_, *_feature_counts(saved.type, model)}
    _require(len(counts) == 1, f"the parts of its {saved.type} differ in their number of features")
    return model


def _feature_counts(name: str, model: Any) -> Iterator[int]:
    """Yield the number of input features that each part of an estimator expects."""
    if hasattr(model, "feature_names_in_"):
        yield len(model.feature_names_in_)
    match name:
        case "NestedDESVC" | "NestedDESVR":
            yield model._fitted.machine.vectors.matrix.shape[1]
        case "ParetoNetClassifier":
            yield model._fitted.preprocessing.inputs


def _output_count(step: Any) -> int:
    """Return how many features a pipeline step outputs, or 0 for a non-transformer."""
    match type(step).__name__:
        case "Pipeline":
            return _output_count(step[-1])
        case "GaborFeatures":
            return int(step._fitted.features)
        case "PCA":
            return int(step.n_components_)
    return int(step.n_features_in_) if hasattr(step, "transform") else 0


def _require(condition: bool, message: str) -> None:
    """Raise an `InputError` with `message` unless `condition` holds."""
    if not condition:
        raise InputError(message)


def public_class(name: str) -> Any:
    """Import the class that a model file or a pickle names."""
    return getattr(import_module(PUBLIC_CLASSES[name]), name)


def learned_attribute(cls: type) -> tuple[str | None, Any]:
    """Return the name and type of the attribute, such as `_fitted`, with a class's fitted state.

    Both are None for a class that has no such attribute.
    """
    for base in cls.__mro__:
        name = {"Classifier": "inputs", "Detector": "model"}.get(base.__name__, "_fitted")
        if name in inspect.get_annotations(base):
            return name, inspect.get_annotations(base, eval_str=True)[name]
    return None, None


def _restore_learned(saved: _SavedModel, cls: type) -> Any:
    """Validate a saved model's fitted state, and return it as the dataclass that `cls` uses."""
    return from_plain(saved.fitted, learned_attribute(cls)[1], saved.type)


def _encode_parameters(model: Any) -> dict[str, Any]:
    """Return an estimator's parameters as JSON values, warning of any that cannot be stored."""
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


def _decode_parameter(value: Any) -> Any:
    """Turn a value from `_encode_parameters` back into a tuple, dict or scalar."""
    match value:
        case {"items": list(items)}:
            return dict(items)
        case list():
            return tuple(map(_decode_parameter, value))
    return value
