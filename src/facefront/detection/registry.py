"""The kinds of `DetectorModel`, and the face models that ship.

This is the only module outside the `cascade` and `convnet` packages that imports them.
"""

from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeAlias

from facefront.cascade.model import Cascade, SingleNetwork
from facefront.convnet.model import ConvNet, Scaling
from facefront.runs.models import load

StoredModel: TypeAlias = Cascade | SingleNetwork | ConvNet  # the schema of a model file

# One network, from recipes/faces.py, with three settings that were chosen on its held-out images.
_FACE_SCALING = Scaling(None, min_size=10, max_size=96, levels=7, step=3)
_FACE_PRESETS: dict[str, dict[str, Any]] = {
    "default": {"scaling": _FACE_SCALING, "max_rescored": 96},
    "fast": {"scaling": replace(_FACE_SCALING, zoom=0.5), "max_rescored": 12},
    "accurate": {"scaling": _FACE_SCALING, "max_rescored": 256, "second_stride": 3},
}
SHIPPED = (*_FACE_PRESETS, "cascade")
_MODELS_FOLDER = Path(__file__).parent / "models"


@cache
def load_shipped_model(name: str) -> StoredModel:
    """Load the face model that has one of the `SHIPPED` names."""
    return _load_preset(name, "faces")


def load_first_release_model(name: str) -> StoredModel:
    """Load the model that had this name in release 0.1, whose checkpoints need it to resume."""
    return _load_preset(name, "faces-0.1")


def _load_preset(name: str, network_file: str) -> StoredModel:
    """Load the cascade, or the network in one of the package's files with the settings `name`."""
    file = "cascade" if name == "cascade" else network_file
    model: StoredModel = load(_MODELS_FOLDER / f"{file}.safetensors").model
    settings: dict[str, Any] = _FACE_PRESETS.get(name, {"class_name": "face"})
    return replace(model, **settings)


def model_from_classifier(classifier: Any, positive: object) -> StoredModel:
    """Wrap an evolved two-class image classifier as a model that scans for the class `positive`."""
    from facefront.cascade.single_network import from_classifier  # imports Numba

    return from_classifier(classifier, positive)


def training_module(kind: Literal["cascade", "convnet"]) -> Any:
    """Import the module that trains this kind of model, which is slow for a convnet (PyTorch)."""
    return import_module(f"facefront.{kind}.training.run")
