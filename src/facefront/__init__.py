"""Search for small, fast models on an ordinary CPU, and put them to work."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from facefront.anonymization.anonymize import anonymize
    from facefront.anonymization.crop import crop
    from facefront.anonymization.hiding import hide
    from facefront.base.errors import InputError
    from facefront.base.progress import Progress
    from facefront.classify.classifier import Classifier
    from facefront.classify.evolve.run import evolve
    from facefront.classify.evolve.study import study
    from facefront.classify.predict import predict
    from facefront.classify.tune.run import tune
    from facefront.data.samples import sample_crops, sample_photo
    from facefront.detection.detections import Detections
    from facefront.detection.detector import Detector
    from facefront.detection.tracker import Tracker
    from facefront.detection.train import train_detector
    from facefront.evaluation import evaluate
    from facefront.exporters.export import export
    from facefront.network.estimator import ParetoNetClassifier
    from facefront.runs.models import load, save
    from facefront.runs.pickles import load_old_pickle
    from facefront.svm.estimators import NestedDESVC, NestedDESVR
    from facefront.svm.search_cv.estimator import SVMSearchCV
    from facefront.video.detect import detect
    from facefront.video.drawing import draw
    from facefront.vision.transformers import GaborFeatures, WindowNormalizer

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "0.2.0"
__all__ = [
    "Classifier",
    "Detections",
    "Detector",
    "GaborFeatures",
    "InputError",
    "NestedDESVC",
    "NestedDESVR",
    "ParetoNetClassifier",
    "Progress",
    "SVMSearchCV",
    "Tracker",
    "WindowNormalizer",
    "anonymize",
    "crop",
    "detect",
    "draw",
    "evaluate",
    "evolve",
    "export",
    "hide",
    "load",
    "load_old_pickle",
    "predict",
    "sample_crops",
    "sample_photo",
    "save",
    "study",
    "train_detector",
    "tune",
]

# Imported on first use: `--help` should not wait for Numba, nor `detect` for scikit-learn.
_HOMES = {
    "_unpickle": "runs.pickles",
    "Classifier": "classify.classifier",
    "Detections": "detection.detections",
    "Detector": "detection.detector",
    "GaborFeatures": "vision.transformers",
    "Tracker": "detection.tracker",
    "InputError": "base.errors",
    "NestedDESVC": "svm.estimators",
    "NestedDESVR": "svm.estimators",
    "ParetoNetClassifier": "network.estimator",
    "Progress": "base.progress",
    "SVMSearchCV": "svm.search_cv.estimator",
    "WindowNormalizer": "vision.transformers",
    "anonymize": "anonymization.anonymize",
    "crop": "anonymization.crop",
    "detect": "video.detect",
    "draw": "video.drawing",
    "evaluate": "evaluation",
    "evolve": "classify.evolve.run",
    "export": "exporters.export",
    "hide": "anonymization.hiding",
    "load": "runs.models",
    "load_old_pickle": "runs.pickles",
    "predict": "classify.predict",
    "sample_crops": "data.samples",
    "sample_photo": "data.samples",
    "save": "runs.models",
    "study": "classify.evolve.study",
    "train_detector": "detection.train",
    "tune": "classify.tune.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
