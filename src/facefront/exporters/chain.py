"""A model as the exporters see it: a chain of steps, and what predicts at its end."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from facefront.base.arrays import Array, Float64Array
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.classify.classifier import Classifier, Inputs
from facefront.classify.framing import AsGiven
from facefront.detection.detector import Detector
from facefront.network.estimator import ParetoNetClassifier
from facefront.network.front import RatedNetwork
from facefront.network.genome import Network
from facefront.svm.estimators import NestedDE
from facefront.svm.model import SVMModel
from facefront.vision.gabor import GaborDesign
from facefront.vision.transformers import GaborFeatures, WindowNormalizer

_LEAST_WEIGHT = 1e-15  # as good as 0, yet its inverse is finite


@dataclass(frozen=True)
class Standardising:
    """Each feature becomes (value - mean) / scale."""

    mean: Float64Array
    scale: Float64Array


@dataclass(frozen=True)
class Projecting:
    """Each row is multiplied by this (features, new features) matrix."""

    matrix: Float64Array


@dataclass(frozen=True)
class Normalising:
    """Each window of this (height, width) goes through `normalize_windows`."""

    shape: tuple[int, int]


Step: TypeAlias = Standardising | Projecting | Normalising | GaborDesign


@dataclass(frozen=True)
class Exported:
    shape: tuple[int, ...]  # of one row that enters the steps: (features,) or (height, width)
    feature_names: tuple[str, ...]  # of a table's features once encoded, if they have names
    steps: tuple[Step, ...]
    predictor: Network | SVMModel
    classes: Array  # empty for a regression
    inputs: Inputs | None = None  # of a `Classifier`
    rated: RatedNetwork | None = None  # a network's errors, if no other step comes before it

    @property
    def meaning(self) -> str:
        """What a row that enters the steps must hold."""
        if self.feature_names:
            return (
                f"the unscaled columns in the order of training, {format_names(self.feature_names)}"
            )
        if len(self.shape) == 1:
            return "the unscaled features in the order of training"
        if self.inputs is None or isinstance(self.inputs.framing, AsGiven):
            return "grey pixels, row by row, of pictures resized to that shape"
        return "grey pixels, row by row, of windows that you have cut and aligned as in training"

    def scaling(self) -> Standardising | None:
        """The one standardising that the steps amount to; None if any does something else."""
        mean, scale = np.zeros(np.prod(self.shape)), np.ones(np.prod(self.shape))
        for step in self.steps:
            if not isinstance(step, Standardising):
                return None
            mean, scale = mean + scale * step.mean, scale * step.scale
        return Standardising(mean, scale)


def flatten(model: Any) -> Exported:
    """The chain of a `Classifier`, a pipeline or an estimator."""
    *transformers, last = parts = _parts(model)
    if not isinstance(last, ParetoNetClassifier | NestedDE):
        advice = "export it to c" if isinstance(last, Detector) else "it predicts nothing"
        if hasattr(last, "predict"):
            advice = "only facefront's own can be exported"
        raise InputError(f"a {type(last).__name__} is not a network or an SVM: {advice}")
    if not all(hasattr(part, "n_features_in_") for part in parts):
        raise InputError("cannot export a model that is not fitted: call fit first")
    steps = [step for transformer in transformers for step in _steps(transformer)]
    shapes = [getattr(step, "shape", None) for step in steps]
    predictor: Network | SVMModel
    if isinstance(last, ParetoNetClassifier):
        predictor, preprocessing = last._fitted.network, last._fitted.preprocessing
        shapes.append(preprocessing.shape)
        if preprocessing.shape is not None and preprocessing.normalize:
            steps.append(Normalising(preprocessing.shape))
        elif preprocessing.mean is not None and preprocessing.scale is not None:
            steps.append(Standardising(preprocessing.mean, preprocessing.scale))
    else:
        predictor = last._fitted.machine
        if (metric := predictor.metric) is not None:
            steps.append(Projecting(metric) if metric.ndim == 2 else _weighting(metric))
    shape = next(iter(shapes), None) or (parts[0].n_features_in_,)
    inputs = model.inputs if isinstance(model, Classifier) else None
    names = inputs.encoded_names if inputs else tuple(getattr(parts[0], "feature_names_in_", ()))
    classes = getattr(last, "classes_", np.empty(0))
    rated = last.chosen_ if isinstance(last, ParetoNetClassifier) and not transformers else None
    return Exported(shape, names, tuple(steps), predictor, classes, inputs, rated)


def _weighting(weights: Float64Array) -> Standardising:
    return Standardising(np.zeros(len(weights)), 1 / np.maximum(weights, _LEAST_WEIGHT))


def _parts(model: Any) -> list[Any]:
    if isinstance(model, Classifier):
        return _parts(model.model)
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
        return [part for step in steps for part in _parts(step)]
    return [model]


def _steps(transformer: Any) -> list[Step]:
    def standardising(mean: Any, scale: Any) -> Standardising:
        zeros = np.zeros(transformer.n_features_in_)
        return Standardising(zeros + (0 if mean is None else mean), zeros + scale)

    if getattr(transformer, "clip", False):
        raise InputError(f"a {type(transformer).__name__} that clips cannot be exported")
    match transformer:
        case StandardScaler(with_mean=centres, with_std=scales):
            mean = transformer.mean_ if centres else None
            return [standardising(mean, transformer.scale_ if scales else 1)]
        case RobustScaler(with_scaling=scales):
            return [standardising(transformer.center_, transformer.scale_ if scales else 1)]
        case MinMaxScaler():
            return [standardising(-transformer.min_ / transformer.scale_, 1 / transformer.scale_)]
        case MaxAbsScaler():
            return [standardising(None, transformer.scale_)]
        case PCA(whiten=whitens):
            spread = np.sqrt(transformer.explained_variance_) if whitens else 1.0
            matrix = transformer.components_.T / np.maximum(spread, np.finfo(float).eps)
            return [standardising(transformer.mean_, 1), Projecting(matrix)]
        case WindowNormalizer():
            return [Normalising(transformer._fitted.shape)]
        case GaborFeatures():
            return [transformer._fitted]
    raise InputError(f"a {type(transformer).__name__} cannot be exported as a pipeline's step")
