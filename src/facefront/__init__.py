"""Search for small, fast models on an ordinary CPU, and put them to work."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from facefront.anonymization.anonymize import anonymize as anonymize
    from facefront.anonymization.crop import crop as crop
    from facefront.anonymization.hiding import hide as hide
    from facefront.anonymization.review.server import serve_review as serve_review
    from facefront.base.errors import InputError as InputError
    from facefront.base.progress import Progress as Progress
    from facefront.classify.classifier import Classifier as Classifier
    from facefront.classify.evolve.run import evolve as evolve
    from facefront.classify.evolve.study import study as study
    from facefront.classify.predict import predict as predict
    from facefront.classify.tune.run import tune as tune
    from facefront.data.samples import sample_crops as sample_crops
    from facefront.data.samples import sample_photo as sample_photo
    from facefront.detection.detections import Detections as Detections
    from facefront.detection.detector import Detector as Detector
    from facefront.detection.tracker import Tracker as Tracker
    from facefront.detection.train import train_detector as train_detector
    from facefront.evaluation import evaluate as evaluate
    from facefront.exporters.export import export as export
    from facefront.network.estimator import ParetoNetClassifier as ParetoNetClassifier
    from facefront.runs.models import load as load
    from facefront.runs.models import save as save
    from facefront.runs.pickles import load_old_pickle as load_old_pickle
    from facefront.svm.estimators import NestedDESVC as NestedDESVC
    from facefront.svm.estimators import NestedDESVR as NestedDESVR
    from facefront.svm.search_cv.estimator import SVMRandomizedSearchCV as SVMRandomizedSearchCV
    from facefront.svm.search_cv.estimator import SVMSearchCV as SVMSearchCV
    from facefront.video.detect import detect as detect
    from facefront.video.drawing import draw as draw
    from facefront.vision.transformers import GaborFeatures as GaborFeatures
    from facefront.vision.transformers import WindowNormalizer as WindowNormalizer

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "0.2.0"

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
    "SVMRandomizedSearchCV": "svm.search_cv.estimator",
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
    "serve_review": "anonymization.review.server",
    "study": "classify.evolve.study",
    "train_detector": "detection.train",
    "tune": "classify.tune.run",
}

if not TYPE_CHECKING:  # type checkers take the public names from the imports above
    __all__ = sorted(_HOMES.keys() - {"_unpickle"})

    def __getattr__(name: str) -> object:
        """Import a public name from its module on first use, to keep `import facefront` quick."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        """List the public names, including those that have not been imported yet."""
        return [*__all__, "__version__"]
