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

SHIPPED = ("default", "fast", "accurate", "cascade")  # recipes/faces.py trains the first three
_MODELS_FOLDER = Path(__file__).parent / "models"

# Release 0.1 had one network, with three settings.
_FIRST_SCALING = Scaling(None, min_size=10, max_size=96, levels=7, step=3)
_FIRST_PRESETS: dict[str, dict[str, Any]] = {
    "default": {"scaling": _FIRST_SCALING, "max_rescored": 96},
    "fast": {"scaling": replace(_FIRST_SCALING, zoom=0.5), "max_rescored": 12},
    "accurate": {"scaling": _FIRST_SCALING, "max_rescored": 256, "second_stride": 3},
}


@cache
def load_shipped_model(name: str) -> StoredModel:
    """Load the face model that has one of the `SHIPPED` names."""
    model: StoredModel = load(_MODELS_FOLDER / f"{name}.safetensors").model
    return replace(model, class_name="face") if isinstance(model, Cascade) else model


def load_first_release_model(name: str) -> StoredModel:
    """Load the model that had this name in release 0.1, whose checkpoints need it to resume."""
    if name not in _FIRST_PRESETS:
        return load_shipped_model(name)
    network: ConvNet = load(_MODELS_FOLDER / "faces-0.1.safetensors").model
    return replace(network, **_FIRST_PRESETS[name])


def model_from_classifier(classifier: Any, positive: object) -> StoredModel:
    """Wrap an evolved two-class image classifier as a model that scans for the class `positive`."""
    from facefront.cascade.single_network import from_classifier  # imports Numba

    return from_classifier(classifier, positive)


def training_module(kind: Literal["cascade", "convnet"]) -> Any:
    """Import the module that trains this kind of model, which is slow for a convnet (PyTorch)."""
    return import_module(f"facefront.{kind}.training.run")
