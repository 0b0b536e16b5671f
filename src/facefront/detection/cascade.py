"""What a detector is made of: stages that discard windows, and a judge for what is left."""

from dataclasses import dataclass

import numpy as np

from facefront.compute.arrays import Array, Floats
from facefront.compute.simd import LANES

SMALLEST_WINDOW, LARGEST_WINDOW = 8, 128
MOST_STAGES = 16
JUDGE_CONTEXT = 1.3  # the judge sees this many times a box's width and height


@dataclass(frozen=True)
class Stage:
    """A network of one tanh layer. A window passes if its output reaches `threshold`.

    Weights are float16, and one of zero is no connection. Inputs are in reading order.
    """

    hidden: Array  # (units, pixels)
    hidden_bias: Array  # (units,)
    output: Array  # (units,)
    direct: Array  # (pixels,), straight to the output
    bias: float
    threshold: float

    def __post_init__(self) -> None:
        _require(self.hidden.ndim == 2, "a stage's weights are not a matrix")
        units, pixels = self.hidden.shape
        _require_weights(self.hidden, (units, pixels))
        _require_weights(self.hidden_bias, (units,))
        _require_weights(self.output, (units,))
        _require_weights(self.direct, (pixels,))
        _require(abs(self.bias) + abs(self.threshold) < 1e30, "a stage's bias is not finite")

    @property
    def connections(self) -> int:
        return sum(int(np.count_nonzero(part)) for part in (self.hidden, self.output, self.direct))

    def scores(self, windows: Array) -> Floats:
        """The output for each row of normalised pixels."""
        windows = windows.astype(np.float32, copy=False)
        hidden = np.tanh(windows @ self.hidden.T.astype(np.float32) + self.hidden_bias)
        scores: Floats = hidden @ self.output + windows @ self.direct + np.float32(self.bias)
        return scores


@dataclass(frozen=True)
class Convolution:
    """A layer of the judge, without padding."""

    weights: Array  # float16 (height, width, channels in, channels out)
    bias: Array
    stride: int

    def __post_init__(self) -> None:
        _require(self.weights.ndim == 4 and self.weights.size > 0, "a convolution has no filters")
        _require_weights(self.weights, self.weights.shape)
        _require_weights(self.bias, self.weights.shape[3:])
        _require(len(self.bias) % LANES == 0, f"channels do not come in sets of {LANES}")
        _require(1 <= self.stride <= LARGEST_WINDOW, "a convolution's stride is out of range")

    def output_shape(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = self.weights.shape[:2]
        return (height - rows) // self.stride + 1, (width - columns) // self.stride + 1


@dataclass(frozen=True)
class Judge:
    """Convolutions with ReLU between them, from a view of a box to a single cell.

    That cell's first five channels are the log odds of an object, the shift of its centre in box
    widths and heights, and the logarithms of its width and height over the box's.
    """

    height: int
    width: int
    layers: tuple[Convolution, ...]

    def __post_init__(self) -> None:
        shape, channels = (self.height, self.width), 1
        _require(max(shape) <= LARGEST_WINDOW, "the judge's view is too large")
        for layer in self.layers:
            shape = layer.output_shape(*shape)
            fits = min(shape) > 0 and layer.weights.shape[2] == channels
            _require(fits, "the judge's layers do not fit together")
            channels = len(layer.bias)
        _require(shape == (1, 1) and channels > 1, "the judge does not end in a single cell")


@dataclass(frozen=True)
class Cascade:
    """A whole detector. `threshold` is the score that it asks of a detection by default."""

    height: int
    width: int
    stages: tuple[Stage, ...]
    judge: Judge
    symmetric: bool  # a mirrored object is an object too
    threshold: float

    def __post_init__(self) -> None:
        check_window(self.window)
        _require(1 <= len(self.stages) <= MOST_STAGES, f"it needs 1 to {MOST_STAGES} stages")
        pixels = {len(stage.direct) for stage in self.stages}
        _require(pixels == {self.height * self.width}, "a stage does not fit the window")
        _require(0 <= self.threshold < np.inf, "its threshold is not a positive number")

    @property
    def window(self) -> tuple[int, int]:
        return self.height, self.width


def check_window(window: tuple[int, int]) -> None:
    if min(window) < SMALLEST_WINDOW or max(window) > LARGEST_WINDOW:
        raise ValueError(
            f"a detector's window has {SMALLEST_WINDOW} to {LARGEST_WINDOW} pixels a side, "
            f"not {window[1]}x{window[0]}"
        )


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(f"not a sound detector: {otherwise}")


def _require_weights(weights: Array, shape: tuple[int, ...]) -> None:
    _require(weights.dtype == np.float16, "its weights are not float16")
    _require(weights.shape == shape, f"weights of shape {weights.shape} should be {shape}")
    _require(bool(np.isfinite(weights).all()), "a weight is not finite")
