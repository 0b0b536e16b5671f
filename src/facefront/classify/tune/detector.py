"""The detector with which a `tune` run frames faces, and keeping it the same when the run resumes.

A later release may replace a shipped detector's weights, so a run stores a copy in its folder.
"""

from pathlib import Path
from typing import cast

from facefront.base.errors import InputError
from facefront.base.names import match_name
from facefront.classify.options import TuneOptions
from facefront.classify.predict import load_if_path
from facefront.detection.model import weights_digest
from facefront.detection.registry import SHIPPED, StoredModel, load_first_release_model
from facefront.runs.folder import stored_settings
from facefront.runs.models import load, save


def load_framing_detector(options: TuneOptions) -> StoredModel:
    """Load the detector model that `options` name, or the one that a resumed run began with."""
    from facefront.detection.detector import Detector  # which a table does not need

    name = _shipped_name(options)
    if options.resume and name and (settings := stored_settings(Path(options.out), "tune")):
        if (copy := _copy_path(options, name)).exists():
            return cast(StoredModel, load(copy).model)
        # Release 0.1 stored no copy. Its earliest runs used the cascade, and recorded no digest.
        for model in map(
            load_first_release_model, [name] if options.detector else ["cascade", name]
        ):
            if settings.get("detector") in (None, weights_digest(model)):
                return model
    if not isinstance(detector := load_if_path(options.detector or "default"), Detector):
        raise InputError("`detector` must be a detector that ships, or one from train-detector")
    return detector.model


def save_shipped_detector(model: StoredModel, options: TuneOptions) -> None:
    """Store a copy of `model` in the run folder, if `options` name a detector that ships."""
    from facefront.detection.detector import Detector

    if name := _shipped_name(options):
        save(Detector(model), _copy_path(options, name))


def _shipped_name(options: TuneOptions) -> str | None:
    """Return the name of the shipped detector that `options` ask for, or None for another."""
    return match_name(str(options.detector or "default"), SHIPPED)


def _copy_path(options: TuneOptions, name: str) -> Path:
    """Return where the run folder keeps its copy of the shipped detector `name`."""
    return Path(options.out, f"detector-{name}.safetensors")
