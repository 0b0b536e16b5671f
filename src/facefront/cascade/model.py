"""What a detector is made of: stages that discard windows, and a verifier for what is left."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from facefront.base.arrays import Array, UInt8Array
from facefront.base.errors import InputError
from facefront.detection.detections import Detections
from facefront.detection.model import LANDMARK_SQUARE, Limits, Predictor
from facefront.network.genome import Network

if TYPE_CHECKING:
    from facefront.cascade.window_finder import WindowFinder
    from facefront.codegen.c_source import Program

FULL_SCAN_EVERY = 15  # frames
SMALLEST_WINDOW, LARGEST_WINDOW = 8, 128
MOST_STAGES = 16
CHANNEL_SET = 16  # the verifier's kernels fill a vector with so many channels
SINGLE_NETWORK_THRESHOLD = 12.0
VERIFIER_CONTEXT = 1.3  # the verifier sees this many times a box's width and height


class WindowModel:
    """The `DetectorModel` methods of the two models that slide a window over a gray image."""

    height: int
    width: int
    landmark_names: tuple[str, ...] = ()
    color = False
    box_style = LANDMARK_SQUARE

    @property
    def window(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def default_min_size(self) -> float:
        return self.width

    def predict(self, image: UInt8Array, limits: Limits, jobs: int | None = 1) -> Detections:
        return self._finder.find(image, limits, jobs)

    def video_scanner(self, full_scan_every: int | None) -> Predictor:
        watch = self._finder.watch(full_scan_every or FULL_SCAN_EVERY)
        return partial(self._finder.find, watch=watch)

    def export_c(self, *, int8: bool = False) -> "Program":
        from facefront.cascade.c_export import cascade_source, single_source

        if int8:
            raise InputError("`int8` is for a classifier's network, and this is a detector")
        return cascade_source(self) if isinstance(self, Cascade) else single_source(self)  # type: ignore[arg-type]

    def export_onnx(self, size: tuple[int, int] | None = None) -> tuple[bytes, str]:
        raise InputError("a cascade or a scanning network has no ONNX form: export it to c")

    @cached_property
    def _finder(self) -> "WindowFinder":
        from facefront.cascade.window_finder import WindowFinder  # imports Numba

        return WindowFinder(self)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Stage:
    """A network on a window's normalised pixels. Windows that score `threshold` or more pass."""

    network: Network
    threshold: float

    def __post_init__(self) -> None:
        _require(abs(self.threshold) < 1e30, "a stage's threshold is not finite")


@dataclass(frozen=True)
class Convolution:
    """A layer of the verifier, without padding."""

    weights: Array  # float16 (height, width, channels in, channels out)
    bias: Array
    stride: int

    def __post_init__(self) -> None:
        _require(self.weights.ndim == 4 and self.weights.size > 0, "a convolution has no filters")
        _require_weights(self.weights, self.weights.shape)
        _require_weights(self.bias, self.weights.shape[3:])
        _require(
            len(self.bias) % CHANNEL_SET == 0, f"channels do not come in sets of {CHANNEL_SET}"
        )
        _require(1 <= self.stride <= LARGEST_WINDOW, "a convolution's stride is out of range")

    def output_shape(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = self.weights.shape[:2]
        return (height - rows) // self.stride + 1, (width - columns) // self.stride + 1


@dataclass(frozen=True)
class Verifier:
    """Convolutions with ReLU between them, from a view of a box to a single cell.

    That cell's first five channels are the log odds of an object, the shift of its centre in box
    widths and heights, and the logarithms of its width and height over the box's.
    """

    height: int
    width: int
    layers: tuple[Convolution, ...]

    def __post_init__(self) -> None:
        shape, channels = (self.height, self.width), 1
        _require(max(shape) <= LARGEST_WINDOW, "the verifier's view is too large")
        for layer in self.layers:
            shape = layer.output_shape(*shape)
            fits = min(shape) > 0 and layer.weights.shape[2] == channels
            _require(fits, "the verifier's layers do not fit together")
            channels = len(layer.bias)
        _require(shape == (1, 1) and channels > 1, "the verifier does not end in a single cell")


@dataclass(frozen=True)
class Cascade(WindowModel):
    """A whole detector. `threshold` is the score that it asks of a detection by default."""

    height: int
    width: int
    stages: tuple[Stage, ...]
    verifier: Verifier = field(metadata={"stored_as": "judge"})
    symmetric: bool  # a mirrored object is an object too
    threshold: float
    class_name: str = "object"

    def __post_init__(self) -> None:
        check_window(self.window)
        _require(1 <= len(self.stages) <= MOST_STAGES, f"it needs 1 to {MOST_STAGES} stages")
        pixels = {stage.network.inputs for stage in self.stages}
        _require(all(stage.network.outputs == 1 for stage in self.stages), "a stage has classes")
        _require(pixels == {self.height * self.width}, "a stage does not fit the window")
        _require(0 <= self.threshold < np.inf, "its threshold is not a positive number")

    @property
    def class_names(self) -> tuple[str, ...]:
        return (self.class_name,)

    def __setstate__(self, state: dict[str, object]) -> None:
        """Pickles of release 0.1 call the verifier by its name in files."""
        vars(self).update({"verifier" if key == "judge" else key: state[key] for key in state})


@dataclass(frozen=True)
class SingleNetwork(WindowModel):
    """A network whose score is over 0 for an object's window, and the default threshold."""

    height: int
    width: int
    network: Network
    threshold: float = SINGLE_NETWORK_THRESHOLD

    def __post_init__(self) -> None:
        check_window(self.window)
        if (self.network.inputs, self.network.outputs) != (self.height * self.width, 1):
            raise InputError("not a sound detector: its network does not fit the window")
        if not 0 <= self.threshold < np.inf:
            raise InputError("not a sound detector: its threshold is not a positive number")

    @property
    def class_names(self) -> tuple[str, ...]:
        return ("object",)


def check_window(window: tuple[int, int]) -> None:
    if min(window) < SMALLEST_WINDOW or max(window) > LARGEST_WINDOW:
        raise InputError(
            f"a detector's window has {SMALLEST_WINDOW} to {LARGEST_WINDOW} pixels a side, "
            f"not {window[1]}x{window[0]}"
        )


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise InputError(f"not a sound detector: {otherwise}")


def _require_weights(weights: Array, shape: tuple[int, ...]) -> None:
    _require(weights.dtype == np.float16, "its weights are not float16")
    _require(weights.shape == shape, f"weights of shape {weights.shape} should be {shape}")
    _require(bool(np.isfinite(weights).all()), "a weight is not finite")
