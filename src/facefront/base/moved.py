"""Classes that have moved or been renamed since a release, so that its pickles still load.

A pickle names each class by its module. The import hook here answers for the old names.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Every class that a released pickle can name, under `facefront`: where it was, and where it is.
MOVED = {
    "detection.cascade.Cascade": "cascade.model.Cascade",
    "detection.cascade.Convolution": "cascade.model.Convolution",
    "detection.cascade.Judge": "cascade.model.Verifier",
    "detection.cascade.Stage": "cascade.model.Stage",
    "detection.single.SingleNetwork": "cascade.model.SingleNetwork",
    "detection.search.Detections": "detection.detections.Detections",
    #
    "workflows.detector.Detector": "detection.detector.Detector",
    #
    "evolution.estimator.ParetoNetClassifier": "network.estimator.ParetoNetClassifier",
    "evolution.front.Fitted": "network.front.FittedFront",
    "evolution.front.RatedNetwork": "network.front.RatedNetwork",
    "evolution.preprocessing.Preprocessing": "network.preprocessing.Preprocessing",
    "network.genome.Network": "network.genome.Network",
    #
    "svm.estimator.NestedDESVC": "svm.estimators.NestedDESVC",
    "svm.model.Fitted": "svm.model.FittedSVM",
    "svm.model.Machine": "svm.model.SVMModel",
    "svm.points.Points": "svm.points.Points",
    "svm.points.SparseRows": "svm.points.SparseRows",
    "svm.state.SearchState": "svm.trials.SearchState",
    "svm.state.Trials": "svm.trials.Trials",
    #
    "vision.gabor.Design": "vision.gabor.GaborDesign",
    "vision.gabor_features.GaborFeatures": "vision.transformers.GaborFeatures",
    "vision.window_normalizer.WindowNormalizer": "vision.transformers.WindowNormalizer",
    "vision.window_normalizer._Window": "vision.transformers._Window",
    #
    "files.dataset.Roles": "data.dataset.Roles",
    "workflows.classifier.Classifier": "classify.classifier.Classifier",
    "workflows.classifier.Inputs": "classify.classifier.Inputs",
    "workflows.framing.AsGiven": "classify.framing.AsGiven",
    "workflows.framing.OnFaces": "classify.framing.OnFaces",
    "workflows.framing.OnLandmarks": "classify.framing.OnLandmarks",
}
# A used model was pickled with what it had built to run faster. That is built anew.
_CACHES = (
    "detection.convolution.Layer",
    "detection.scan.Program",
    "detection.search.Finder",
    "detection.search.Judging",
    "workflows.main_face.MainFace",
    "workflows.search.Search",
)
MOVED |= dict.fromkeys(_CACHES, "base.moved.Discarded")


class Discarded:
    """Takes the place of an object that nothing reads any more."""

    def __new__(cls, *_fields: object) -> "Discarded":
        return super().__new__(cls)


def answer_for_old_names() -> None:
    """Install the import hook."""
    sys.meta_path.insert(0, _OldModules())


class _OldModules:
    """Finds each module that a class has left: as it is today, or empty if it is gone."""

    def __init__(self) -> None:
        left = [f"facefront.{old}" for old, new in MOVED.items() if old != new]
        self._modules = {old.rpartition(".")[0] for old in left}
        self._packages = {module.rpartition(".")[0] for module in self._modules}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules and name not in self._packages:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return ModuleSpec(name, _Gone(name, ""), is_package=True)
        if name in self._modules:
            spec.loader = _Remaining(name, spec.origin)
        return spec


class _Remaining(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved_class, module.__name__)
        super().exec_module(module)


class _Gone(_Remaining):
    def get_code(self, fullname: str) -> Any:
        return compile("", fullname, "exec")


def _moved_class(module: str, name: str) -> Any:
    old = f"{module}.{name}".removeprefix("facefront.")
    if MOVED.get(old, old) == old:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, new_name = MOVED[old].rpartition(".")
    return getattr(import_module(f"facefront.{home}"), new_name)
