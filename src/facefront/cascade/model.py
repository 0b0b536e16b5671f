"""The two sliding-window `DetectorModel`s: a `Cascade`, and a `SingleNetwork`.

This module holds weights and settings only. The code that runs them is imported on first use,
because it loads Numba.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from facefront.base.arrays import Array, Float64Array, UInt8Array
from facefront.base.errors import InputError
from facefront.compute.threads import ThreadGroup
from facefront.detection.detections import Detections
from facefront.detection.model import LANDMARK_SQUARE, Limits, Predictor
from facefront.network.genome import Network

if TYPE_CHECKING:
    from facefront.cascade.inference import CompiledCascade
    from facefront.codegen.c_source import CProgram

DEFAULT_FULL_SCAN_EVERY = 15  # frames
MIN_WINDOW_SIDE = 8  # pixels
MAX_WINDOW_SIDE = 128  # pixels
MAX_STAGES = 16
CHANNEL_MULTIPLE = 16  # the verifier's kernels fill one SIMD vector with this many channels
VERIFIER_CONTEXT = 1.3  # the side of the verifier's crop, over the side of its box


@dataclass(frozen=True)
class WindowModel(ABC):
    """A `DetectorModel` that slides a window of `height` x `width` pixels over a gray pyramid."""

    height: int
    width: int

    landmark_names = ()
    color = False
    box_style = LANDMARK_SQUARE

    @property
    def window(self) -> tuple[int, int]:
        """The window's (height, width) in pixels."""
        return self.height, self.width

    @property
    def default_min_size(self) -> float:
        """The width in pixels of the smallest object found without enlarging the image."""
        return self.width

    def predict(self, image: UInt8Array, limits: Limits, jobs: int | None = 1) -> Detections:
        """Find the objects in a gray image, best first, on `jobs` threads."""
        return self.video_scanner(full_scan_every=1)(image, limits, jobs)

    def video_scanner(self, full_scan_every: int | None) -> Predictor:
        """Return a `predict` for consecutive frames, which skips their unchanged parts.

        One frame in `full_scan_every` is scanned whole; by default one in 15.
        """
        from facefront.cascade.inference import WindowPredictor

        return WindowPredictor(self, full_scan_every or DEFAULT_FULL_SCAN_EVERY)

    def export_c(self, *, int8: bool = False) -> "CProgram":
        """Generate C source that detects what `predict` does. `int8` raises `InputError`."""
        if int8:
            raise InputError("`int8` is for a classifier's network, and this is a detector")
        return self._generate_c()

    def export_onnx(self, size: tuple[int, int] | None = None) -> tuple[bytes, str]:
        """Raise `InputError`, because these models have no ONNX form."""
        raise InputError("a cascade or a scanning network has no ONNX form: export it to c")

    @abstractmethod
    def scan(self, image: UInt8Array, regions: Float64Array, threads: ThreadGroup) -> Detections:
        """Return the detections of any score in some `regions` of a gray image, best first.

        `pyramid.make_tiles` describes the regions.
        """

    @abstractmethod
    def _generate_c(self) -> "CProgram":
        """Generate the model's C source and header."""


@dataclass(frozen=True)
class Stage:
    """A network on a window's normalized pixels. Windows that score `threshold` or more pass."""

    network: Network
    threshold: float

    def __post_init__(self) -> None:
        """Raise `InputError` if the threshold is NaN or huge."""
        _require(abs(self.threshold) < 1e30, "a stage's threshold is not finite")


@dataclass(frozen=True)
class Convolution:
    """A convolutional layer of the verifier, without padding."""

    weights: Array  # float16, of shape (height, width, input channels, output channels)
    bias: Array
    stride: int

    def __post_init__(self) -> None:
        """Raise `InputError` unless weights and bias are finite float16 of matching shapes.

        The number of channels and the stride are checked too.
        """
        _require(self.weights.ndim == 4 and self.weights.size > 0, "a convolution has no filters")
        _require(self.bias.shape == self.weights.shape[3:], "a bias does not fit its filters")
        for array in (self.weights, self.bias):
            _require(array.dtype == np.float16, "its weights are not float16")
            _require(bool(np.isfinite(array).all()), "a weight is not finite")
        fills_vectors = len(self.bias) % CHANNEL_MULTIPLE == 0
        _require(fills_vectors, f"channels do not come in sets of {CHANNEL_MULTIPLE}")
        _require(1 <= self.stride <= MAX_WINDOW_SIDE, "a convolution's stride is out of range")

    def output_shape(self, height: int, width: int) -> tuple[int, int]:
        """Return the (height, width) of the layer's output for an input of this size."""
        rows, columns = self.weights.shape[:2]
        return (height - rows) // self.stride + 1, (width - columns) // self.stride + 1


@dataclass(frozen=True)
class Verifier:
    """A small convnet that scores a `height` x `width` crop around a box, and refines the box.

    The layers have ReLU between them and end in a 1x1 output. Its first five channels are the
    logit of an object, the x and y shift of its center in box sizes, and the logarithms of its
    width and height over the box's.
    """

    height: int
    width: int
    layers: tuple[Convolution, ...]

    def __post_init__(self) -> None:
        """Raise `InputError` unless the layers fit together and reduce a crop to a 1x1 output."""
        shape, channels = (self.height, self.width), 1
        _require(max(shape) <= MAX_WINDOW_SIDE, "the verifier's input is too large")
        for layer in self.layers:
            shape = layer.output_shape(*shape)
            fits = min(shape) > 0 and layer.weights.shape[2] == channels
            _require(fits, "the verifier's layers do not fit together")
            channels = len(layer.bias)
        _require(shape == (1, 1) and channels > 1, "the verifier does not end in a single cell")


@dataclass(frozen=True)
class Cascade(WindowModel):
    """Stages that reject most windows cheaply, and a verifier that scores the rest."""

    stages: tuple[Stage, ...]
    verifier: Verifier = field(metadata={"stored_as": "judge"})
    symmetric: bool  # whether a mirrored object is an object too
    threshold: float  # the score that a detection needs by default
    class_name: str = "object"

    def __post_init__(self) -> None:
        """Raise `InputError` unless the window, the stages and the threshold are valid."""
        _require(1 <= len(self.stages) <= MAX_STAGES, f"it needs 1 to {MAX_STAGES} stages")
        _check_model(self.window, [stage.network for stage in self.stages], self.threshold)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The name of the cascade's one class, in a tuple."""
        return (self.class_name,)

    def scan(self, image: UInt8Array, regions: Float64Array, threads: ThreadGroup) -> Detections:
        """Detect objects in some `regions` of a gray image: the stages, then the final convnet."""
        return self._compiled.scan(image, regions, threads)

    @cached_property
    def _compiled(self) -> "CompiledCascade":
        """The weights, rearranged for the compiled scan."""
        from facefront.cascade.inference import CompiledCascade

        return CompiledCascade(self)

    def _generate_c(self) -> "CProgram":
        """Generate the cascade's C source and header."""
        from facefront.cascade.c_export import cascade_source

        return cascade_source(self)


@dataclass(frozen=True)
class SingleNetwork(WindowModel):
    """One network whose output is positive for a window that shows an object."""

    network: Network
    threshold: float = 12.0  # the summed outputs that a detection needs by default

    class_names = ("object",)

    def __post_init__(self) -> None:
        """Raise `InputError` unless the network fits the window and the threshold is valid."""
        _check_model(self.window, [self.network], self.threshold)

    def scan(self, image: UInt8Array, regions: Float64Array, threads: ThreadGroup) -> Detections:
        """Score each window in some `regions` of a gray image, and merge the positive ones."""
        from facefront.cascade.single_network import merge_windows, score_windows

        return merge_windows(*score_windows(self, image, regions, threads))

    def _generate_c(self) -> "CProgram":
        """Generate the network's C source and header."""
        from facefront.cascade.c_export import single_source

        return single_source(self)


def scale_output(network: Network, factor: float) -> Network:
    """Return a copy of a one-output network whose output is multiplied by `factor`."""
    dense = network.to_dense()
    for parameters in (dense.weights[-1], dense.biases[-1:], dense.output_weights):
        parameters *= factor
    return dense.to_sparse()


def check_window(window: tuple[int, int]) -> None:
    """Raise `InputError` unless both sides of a (height, width) window are 8 to 128 pixels."""
    if min(window) < MIN_WINDOW_SIDE or max(window) > MAX_WINDOW_SIDE:
        raise InputError(
            f"a detector's window has {MIN_WINDOW_SIDE} to {MAX_WINDOW_SIDE} pixels a side, "
            f"not {window[1]}x{window[0]}"
        )


def _check_model(window: tuple[int, int], networks: list[Network], threshold: float) -> None:
    """Raise `InputError` unless each network maps the window to one score, and `threshold` >= 0."""
    check_window(window)
    for network in networks:
        _require(network.inputs == window[0] * window[1], "a network does not fit the window")
        _require(network.outputs == 1, "a network has more than one output")
    _require(0 <= threshold < np.inf, "its threshold is not a positive number")


def _require(condition: bool, problem: str) -> None:
    """Raise `InputError` unless `condition` holds. `problem` words what is wrong with the model."""
    if not condition:
        raise InputError(f"not a sound detector: {problem}")
