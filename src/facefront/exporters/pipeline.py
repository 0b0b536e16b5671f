"""Reducing a fitted model to what the exporters need: preprocessing steps and a predictor."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from facefront.base.arrays import Array, Float64Array
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.classify.classifier import Classifier, InputSchema
from facefront.classify.framing import BoxFraming
from facefront.detection.detector import Detector
from facefront.exporters.svm import SKLEARN_SVMS, ExportedSVM, from_model, from_sklearn
from facefront.network.estimator import ParetoNetClassifier
from facefront.network.front import RatedNetwork
from facefront.network.genome import Network
from facefront.svm.estimators import NestedDE
from facefront.vision.gabor import GaborDesign
from facefront.vision.transformers import GaborFeatures, WindowNormalizer

_MIN_FEATURE_WEIGHT = 1e-15  # as good as 0, yet its inverse is finite
_NOT_FITTED = "cannot export a model that is not fitted: call fit first"


@dataclass(frozen=True)
class ScaleStep:
    """A step that maps each feature to (value - mean) / scale."""

    mean: Float64Array
    scale: Float64Array


@dataclass(frozen=True)
class ProjectStep:
    """A step that multiplies each row by a matrix of shape (features, new features)."""

    matrix: Float64Array


@dataclass(frozen=True)
class NormalizeStep:
    """A step that applies `normalize_windows` to gray windows of (height, width) `shape`."""

    shape: tuple[int, int]


Step: TypeAlias = ScaleStep | ProjectStep | NormalizeStep | GaborDesign


@dataclass(frozen=True)
class CalibratedSVMs:
    """The SVMs of a `CalibratedClassifierCV`, whose calibrated probabilities are averaged."""

    method: str  # "sigmoid", "isotonic" or "temperature"
    members: tuple[tuple[tuple[Step, ...], ExportedSVM, list[Any]], ...]  # steps, SVM, calibrators


@dataclass(frozen=True)
class FlatPipeline:
    """A fitted classifier or regressor, as plain preprocessing `steps` and a final `predictor`."""

    shape: tuple[int, ...]  # of one sample that enters the steps: (features,) or (height, width)
    feature_names: tuple[str, ...]  # of a table's features once encoded, if they have names
    steps: tuple[Step, ...]
    predictor: Network | ExportedSVM | CalibratedSVMs
    classes: Array  # empty for a regressor
    inputs: InputSchema | None = None  # how a `Classifier` reads its table or images
    rated: RatedNetwork | None = None  # a network's error rates, if no transformer precedes it

    @property
    def input_description(self) -> str:
        """A phrase for the user that says what a sample must hold when it enters the steps."""
        if names := self.feature_names:
            return f"the unscaled columns in the order of training, {format_names(names)}"
        if len(self.shape) == 1:
            return "the unscaled features in the order of training"
        if self.inputs is None or isinstance(self.inputs.framing, BoxFraming):
            return "gray pixels, row by row, of images resized to that shape"
        return "gray pixels, row by row, of windows that you have cut and aligned as in training"

    def combined_scaling(self) -> ScaleStep | None:
        """Compose the steps into one `ScaleStep`, or return None if any does more than scale."""
        mean, scale = np.zeros(np.prod(self.shape)), np.ones(np.prod(self.shape))
        for step in self.steps:
            if not isinstance(step, ScaleStep):
                return None
            mean, scale = mean + scale * step.mean, scale * step.scale
        return ScaleStep(mean, scale)


def flatten_pipeline(model: Any) -> FlatPipeline:
    """Convert a fitted `Classifier`, pipeline, search or estimator to a `FlatPipeline`.

    Raises `InputError` if it is not fitted, or if any part of it cannot be exported.
    """
    *transformers, final = estimators = _list_estimators(model)
    if not isinstance(
        final, (ParetoNetClassifier, NestedDE, CalibratedClassifierCV, *SKLEARN_SVMS)
    ):
        advice = "export it to c" if isinstance(final, Detector) else "it predicts nothing"
        if hasattr(final, "predict"):
            advice = "of scikit-learn's models, only SVC, SVR, NuSVC and NuSVR can be exported"
        raise InputError(f"a {type(final).__name__} is not a network or a kernel SVM: {advice}")
    if callable(kernel := getattr(final, "kernel", None)) or kernel == "precomputed":
        raise InputError("an SVM whose kernel is a function, or precomputed, cannot be exported")
    if not hasattr(final, "n_features_in_") and not hasattr(final, "classes_"):
        raise InputError(_NOT_FITTED)
    steps = [step for transformer in transformers for step in _transformer_steps(transformer)]
    shapes = [getattr(step, "shape", None) for step in steps]
    predictor: Network | ExportedSVM | CalibratedSVMs
    if isinstance(final, ParetoNetClassifier):
        predictor, preprocessing = final._fitted.network, final._fitted.preprocessing
        shapes.append(preprocessing.shape)
        if preprocessing.shape is not None and preprocessing.normalize:
            steps.append(NormalizeStep(preprocessing.shape))
        elif preprocessing.mean is not None and preprocessing.scale is not None:
            steps.append(ScaleStep(preprocessing.mean, preprocessing.scale))
    elif isinstance(final, CalibratedClassifierCV):
        predictor = _flatten_calibrated(final)
    elif isinstance(final, SKLEARN_SVMS):
        predictor = from_sklearn(final)
    else:
        predictor = from_model(final._fitted.machine)
        if (metric := predictor.metric) is not None and metric.ndim == 2:
            steps.append(ProjectStep(metric))
        elif metric is not None:  # a weight for each feature
            scale = 1 / np.maximum(metric, _MIN_FEATURE_WEIGHT)
            steps.append(ScaleStep(np.zeros(len(metric)), scale))
    first = estimators[0]
    shape = next(iter(shapes), None) or (first.n_features_in_,)
    inputs = model.inputs if isinstance(model, Classifier) else None
    names = inputs.encoded_names if inputs else tuple(getattr(first, "feature_names_in_", ()))
    classes = getattr(final, "classes_", np.empty(0))
    rated = final.chosen_ if isinstance(final, ParetoNetClassifier) and not transformers else None
    return FlatPipeline(shape, names, tuple(steps), predictor, classes, inputs, rated)


def _flatten_calibrated(model: CalibratedClassifierCV) -> CalibratedSVMs:
    """Convert a fitted `CalibratedClassifierCV` of SVMs, or raise `InputError`."""
    members = []
    for member in model.calibrated_classifiers_:
        pipeline = flatten_pipeline(member.estimator)
        svm = pipeline.predictor
        if not isinstance(svm, ExportedSVM) or svm.scores_pairs:
            raise InputError("only a calibrated SVM with one-vs-rest decisions can be exported")
        if len(pipeline.classes) != len(model.classes_):
            raise InputError("a calibration fold lacks a class, so the model cannot be exported")
        members.append((pipeline.steps, svm, member.calibrators))
    return CalibratedSVMs(model.method, tuple(members))


def _list_estimators(model: Any) -> list[Any]:
    """List a model's transformers and final estimator in order, unwrapping what contains them."""
    if isinstance(model, FrozenEstimator):
        return _list_estimators(model.estimator)
    if hasattr(model, "refit") and hasattr(model, "estimator"):  # a search
        if not model.refit:
            raise InputError("a search with `refit=False` has no model to export")
        if not hasattr(model, "best_estimator_"):
            raise InputError(_NOT_FITTED)
        return _list_estimators(model.best_estimator_)
    if isinstance(model, Classifier):
        return _list_estimators(model.model)
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
        return [estimator for step in steps for estimator in _list_estimators(step)]
    return [model]


def _transformer_steps(transformer: Any) -> list[Step]:
    """Return the steps that do what a fitted transformer does, or raise `InputError`."""

    def scale_step(mean: Any, scale: Any) -> ScaleStep:
        """Broadcast a mean, which may be None, and a scale to all the transformer's features."""
        zeros = np.zeros(transformer.n_features_in_)
        return ScaleStep(zeros + (0 if mean is None else mean), zeros + scale)

    name = type(transformer).__name__
    if not hasattr(transformer, "n_features_in_"):
        raise InputError(f"a {name} cannot be exported as a pipeline's step, or is not fitted")
    if getattr(transformer, "clip", False):
        raise InputError(f"a {name} that clips cannot be exported")
    match transformer:
        case StandardScaler(with_mean=with_mean, with_std=with_std):
            mean = transformer.mean_ if with_mean else None
            return [scale_step(mean, transformer.scale_ if with_std else 1)]
        case RobustScaler(with_scaling=with_scaling):
            return [scale_step(transformer.center_, transformer.scale_ if with_scaling else 1)]
        case MinMaxScaler():
            return [scale_step(-transformer.min_ / transformer.scale_, 1 / transformer.scale_)]
        case MaxAbsScaler():
            return [scale_step(None, transformer.scale_)]
        case PCA(whiten=whiten):
            deviation = np.sqrt(transformer.explained_variance_) if whiten else 1.0
            matrix = transformer.components_.T / np.maximum(deviation, np.finfo(float).eps)
            return [scale_step(transformer.mean_, 1), ProjectStep(matrix)]
        case SelectorMixin():
            kept = transformer.get_support(indices=True)
            return [ProjectStep(np.equal.outer(range(transformer.n_features_in_), kept) * 1.0)]
        case WindowNormalizer():
            return [NormalizeStep(transformer._fitted.shape)]
        case GaborFeatures():
            return [transformer._fitted]
    raise InputError(f"a {name} cannot be exported as a pipeline's step")
