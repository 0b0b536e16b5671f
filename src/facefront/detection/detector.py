"""The public `Detector`, and how a command finds the model that its user names."""

import os
from pathlib import Path
from typing import Any

from facefront.base.errors import InputError
from facefront.base.names import format_names, match_name
from facefront.detection.detections import Detections
from facefront.detection.model import DetectorModel
from facefront.detection.registry import (
    SHIPPED,
    StoredModel,
    load_shipped_model,
    model_from_classifier,
)
from facefront.detection.search import Search, resolve_limits
from facefront.detection.tracker import Tracker
from facefront.media.images import ImageLike
from facefront.runs.models import load
from facefront.runs.pickles import PortablePickle
from facefront.runs.records import record_digest


class Detector(PortablePickle):
    """Find faces, or whatever the model was trained for, in images and video.

    Get one from `Detector.default()`, `Detector.named`, `facefront.load` of a `train-detector`
    run, or `Detector.from_network`. It never changes, threads may share it, and it can be pickled
    or passed to `facefront.save`.

    Examples
    --------
    >>> import numpy as np
    >>> from facefront import Detector
    >>> detector = Detector.default()
    >>> detector.class_names
    ('face',)
    >>> detections = detector.detect(np.zeros((120, 160, 3), np.uint8), confidence=0.5)
    >>> detections.boxes.shape
    (0, 4)
    """

    model: StoredModel

    def __init__(self, fitted: StoredModel) -> None:
        """Wrap a trained `DetectorModel`. Use `default`, `named` or `facefront.load` instead."""
        if not isinstance(fitted, DetectorModel):
            raise TypeError("use Detector.default(), Detector.from_network() or facefront.load()")
        self.model = fitted

    @staticmethod
    def default() -> "Detector":
        """Load the face detector for everyday photographs."""
        return Detector.named("default")

    @staticmethod
    def named(name: str) -> "Detector":
        """Load a face detector that ships: "default", "fast", "accurate" or "cascade"."""
        if (known := match_name(name, SHIPPED)) is None:
            raise InputError(f"there is no detector {name!r}; there are {format_names(SHIPPED)}")
        return Detector(load_shipped_model(known))

    @staticmethod
    def from_network(model: Any, *, positive: object = None) -> "Detector":
        """Make a slow, often wrong sliding-window detector from one evolved network.

        `model` is a `ParetoNetClassifier` fitted on images, or the loaded model of an `evolve`
        run. `positive` is the class to find; it may be left out if the run recorded it.
        """
        return Detector(model_from_classifier(model, positive))

    @property
    def threshold(self) -> float:
        """The score that a detection needs by default."""
        return self.model.threshold

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names of the objects that the detector finds. `Detections.classes` index these."""
        return self.model.class_names

    @property
    def landmark_names(self) -> tuple[str, ...]:
        """The names of the points that the detector marks on each object, if any."""
        return self.model.landmark_names

    @property
    def colour(self) -> bool:
        """Whether the detector reads images in color. A cascade reads them in gray."""
        return self.model.color

    @property
    def fingerprint(self) -> str:
        """A hash of the weights and settings, equal for detectors that give equal results."""
        return record_digest(self.model)

    def detect(
        self,
        picture: ImageLike,
        *,
        threshold: float | None = None,
        confidence: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        rotations: bool = False,
        clip: bool = True,
        jobs: int | None = None,
    ) -> Detections:
        """Find the objects in an image, and return them best first.

        Parameters
        ----------
        picture
            A file's path, a Pillow image, or an array: (height, width) for gray, with a last axis
            of 3 for RGB or of 4 for RGBA. Floats may run to 1 or to 255, integers to 255 or to
            65,535. Pass OpenCV's BGR as ``frame[..., ::-1]``, which costs nothing.
        threshold
            The minimum score, in place of `self.threshold`. With 0 every candidate is returned.
        confidence
            The same limit as a probability, from 0 to 1. Give only one of the two.
        min_size, max_size
            The minimum and maximum width of a box before clipping, in pixels. A large `min_size`
            is faster. One below what the detector sees (10 pixels for "default", 20 for "fast"
            and "cascade") enlarges the image; half the size takes four times as long.
        rotations
            Also find objects that lie sideways or upside down, in four times the time.
        clip
            With False, boxes may reach past the image's edges.
        jobs
            Threads for a large image; None and -1 mean all cores. Results do not depend on it.
        """
        limits = resolve_limits(self.model, threshold, confidence, min_size, max_size)
        return Search(self.model, limits, rotations, clip).find(picture, jobs)

    def tracker(
        self,
        *,
        threshold: float | None = None,
        confidence: float | None = None,
        min_size: float | None = None,
        max_size: float | None = None,
        rotations: bool = False,
        clip: bool = True,
        full_scan_every: int | None = None,
        jobs: int | None = None,
    ) -> Tracker:
        """Create a tracker for one stream of frames, to be handed to its `update` one at a time.

        `update(frame)` returns `Detections` with `track_ids`: for each box a number, from 1, that
        stays with its object, also through a gap of up to 15 frames, and ends at a scene cut.
        `follow(video)` yields the same for each frame of a file, a camera or stdin.

        One frame in `full_scan_every` is scanned whole, and so is each cut. In the others only
        what has changed or lies around an object is scanned, so a new object may be found a frame
        late. With 1 every frame gets exactly the boxes of `detect`, whose other options these
        are. None means 1 for a convnet and 15 for a cascade.
        """
        limits = resolve_limits(self.model, threshold, confidence, min_size, max_size)
        return Tracker(Search(self.model, limits, rotations, clip), full_scan_every, jobs)

    def __repr__(self) -> str:
        """Show the class names and the default threshold."""
        names = format_names(self.class_names)
        return f"<Detector of {names}, with a threshold of {self.threshold:.3g}>"


def load_model(path: str | os.PathLike[str]) -> Any:
    """Load a model file, a run folder's model, or one of the `SHIPPED` detectors by its name.

    A file or folder with such a name comes first, except for "default".
    """
    name = str(Path(path))
    is_shipped = name == "default" or (match_name(name, SHIPPED) and not Path(path).exists())
    return Detector.named(name) if is_shipped else load(path)


def as_detector(model: Any, positive: str | None = None) -> Detector:
    """Return a detector as it is, or make one from an evolved network that finds `positive`."""
    if not isinstance(model, Detector):
        return Detector.from_network(model, positive=positive)
    if positive is not None:
        raise InputError(
            "`positive` picks a class of a network from `evolve`; a detector has its own"
        )
    return model
