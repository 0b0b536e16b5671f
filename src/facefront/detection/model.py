"""`DetectorModel`: what the rest of the package may ask of a convnet, a cascade or a network."""

import hashlib
import math
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np

from facefront.base.arrays import UInt8Array
from facefront.detection.detections import Detections
from facefront.runs.plain import to_plain

if TYPE_CHECKING:
    from facefront.codegen.c_source import CProgram

# The `box_style` of models that draw a square around the five landmarks of a face.
LANDMARK_SQUARE = "landmark square"
BOX_OVER_RADIUS = 4.0  # that square's side over the landmarks' root-mean-square radius


class Limits(NamedTuple):
    """The minimum score of a detection, and the range of its width in pixels before clipping."""

    threshold: float = 0.0
    min_size: float | None = None  # None means the model's `default_min_size`
    max_size: float = math.inf


class Predictor(Protocol):
    """A function with the signature of `DetectorModel.predict`."""

    def __call__(self, image: UInt8Array, limits: Limits, jobs: int | None, /) -> Detections:
        """Find the objects in an image, best first, on `jobs` threads."""


@runtime_checkable
class DetectorModel(Protocol):
    """A frozen dataclass of weights and settings that finds objects. Threads may share it."""

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names that `Detections.classes` index."""

    @property
    def landmark_names(self) -> tuple[str, ...]:
        """The names of the points that the model marks on each object, if any."""

    @property
    def threshold(self) -> float:
        """The score that a detection needs by default."""

    @property
    def color(self) -> bool:
        """Whether `predict` takes an RGB image, rather than a gray one."""

    @property
    def default_min_size(self) -> float:
        """The width in pixels of the smallest object found, unless `Limits.min_size` is lower."""

    @property
    def box_style(self) -> str:
        """A key that is equal for models that draw the same box around the same object."""

    def predict(self, image: UInt8Array, limits: Limits, jobs: int | None = 1) -> Detections:
        """Find the objects in an image, best first, on `jobs` threads.

        Boxes may reach past the image's edges, and some may lie just outside `limits`.
        """

    def video_scanner(self, full_scan_every: int | None) -> Predictor:
        """Return a `predict` for consecutive frames, which may skip their unchanged parts.

        One frame in `full_scan_every` is scanned whole. None leaves that number to the model.
        """

    def export_c(self, *, int8: bool = False) -> "CProgram":
        """Generate C source that detects what `predict` does, or raise `InputError`."""

    def export_onnx(self, size: tuple[int, int] | None = None) -> tuple[bytes, str]:
        """Return an ONNX file for images of (width, height) `size`, and a note on how to use it.

        Raises `InputError` if the model has no ONNX form.
        """


def weights_digest(model: DetectorModel) -> str:
    """Hash the float arrays of a model, and none of its settings. Checkpoints store this."""
    digest = hashlib.sha256()
    parts = [to_plain(model)]
    while parts:
        match part := parts.pop():
            case dict():
                parts += part.values()
            case list():
                parts += part
            case np.ndarray() if part.dtype.kind == "f":
                digest.update(part.astype("<f4").tobytes())
    return digest.hexdigest()[:16]
