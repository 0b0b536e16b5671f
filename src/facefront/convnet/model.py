"""What a convolutional detector is made of: a flat list of layers, and how pictures reach them.

The network reads RGB values from 0 to 255, on black. It is anchor-free: for each cell of its grid
a head gives the channels

    dx, dy, ln w, ln h | the log odds of each class | x, y of each landmark

The box has its centre (dx, dy) strides from the cell's, and is w by h strides large. A landmark
is also given in strides from the cell's centre.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from facefront.base.arrays import UInt8Array
from facefront.base.errors import InputError
from facefront.detection.detections import Detections
from facefront.detection.model import Limits, Predictor, weights_digest

if TYPE_CHECKING:
    from facefront.codegen.c_source import Program
    from facefront.convnet.inference import ConvNetFinder

PICTURE = -1  # as a layer's source
BOX_CHANNELS = 4
MAX_STRIDE = 128

Weights: TypeAlias = NDArray[np.floating]


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution, followed by a ReLU unless it is a head.

    It reads the channels of its `sources`, which are earlier layers, joined in that order. A
    source coarser than the first is enlarged by repeating its cells.
    """

    sources: tuple[int, ...]
    weights: Weights  # (outputs, inputs, size, size)
    biases: Weights  # (outputs,)
    stride: int = 1
    is_head: bool = False

    def __post_init__(self) -> None:
        shape = self.weights.shape
        if len(shape) != 4 or 0 in shape or shape[2] != shape[3] or self.biases.shape != shape[:1]:
            raise InputError("a layer needs square filters, and a bias for each")
        if not (np.isfinite(self.weights).all() and np.isfinite(self.biases).all()):
            raise InputError("a layer's weights must be finite")
        if not 1 <= self.stride <= self.size:
            raise InputError("a layer's stride must run from 1 to its size")
        if self.stride == 1 and self.size % 2 == 0:
            raise InputError("a layer of stride 1 needs filters of an odd size")

    @property
    def channels(self) -> int:
        return len(self.weights)

    @property
    def size(self) -> int:
        return int(self.weights.shape[2])

    @property
    def padding(self) -> int:
        """Zeros on each side, so that the output is exactly `stride` times smaller."""
        return (self.size - self.stride + 1) // 2

    def astype(self, dtype: type[np.floating]) -> "Layer":
        return replace(self, weights=self.weights.astype(dtype), biases=self.biases.astype(dtype))


def strides_of(layers: Sequence[Layer]) -> list[int]:
    """How many pixels apart the cells of each layer's output are."""
    strides: list[int] = []
    for layer in layers:
        first = layer.sources[0]
        strides.append(layer.stride * (1 if first == PICTURE else strides[first]))
    return strides


def macs_per_pixel(layers: Sequence[Layer]) -> float:
    """The multiply-adds of a forward pass, for each pixel that the network reads."""
    pairs = zip(layers, strides_of(layers), strict=True)
    return sum(layer.weights.size / stride**2 for layer, stride in pairs)


@dataclass(frozen=True)
class Scaling:
    """The scales at which the network sees a picture. Sizes are square roots of areas.

    The picture is resized by `zoom`, after its longer side is brought to `input_size` if that is
    given. There the network knows objects from `smallest` to `largest` pixels. Larger ones are
    found in a pyramid of up to `levels` levels, each `step` times smaller than the one before.
    """

    input_size: int | None
    smallest: float
    largest: float
    zoom: float = 1.0
    levels: int = 1
    step: int = 4

    def __post_init__(self) -> None:
        fits = self.input_size is None or 1 <= self.input_size <= 16_384
        if not (fits and 1 <= self.smallest <= self.largest <= 4096 and 0 < self.zoom <= 8):
            raise InputError("a detector's sizes are out of range")
        if not (1 <= self.levels <= 16 and 2 <= self.step <= 8):
            raise InputError("a detector's pyramid is out of range")

    def scale(self, height: int, width: int) -> float:
        """Network pixels for each pixel of a picture, at the first level."""
        return self.zoom * (1 if self.input_size is None else self.input_size / max(height, width))


@dataclass(frozen=True, eq=False)
class ConvNet:
    """A trained convolutional detector."""

    layers: tuple[Layer, ...]
    scaling: Scaling
    class_names: tuple[str, ...]
    landmark_names: tuple[str, ...] = ()
    threshold: float = math.log(2)  # the default score, here that of a confidence of one half
    least_confidence: float = 0.005  # of a candidate
    nms_iou: float = 0.5  # two boxes of one class that overlap by more are one object
    ranges: tuple[Weights, ...] = ()  # if it runs in bytes: the top of each layer's channels
    second_stride: int | None = None  # of the first layer, in a finer scan that votes too
    close_ups: int = 0  # at most so many doubtful candidates get a second look

    color = True
    default_min_size = 1.0

    def __post_init__(self) -> None:
        _check_wiring(self.layers)
        wanted = BOX_CHANNELS + len(self.class_names) + 2 * len(self.landmark_names)
        if not self.class_names or {self.layers[head].channels for head in self.heads} != {wanted}:
            raise InputError("a detector's heads do not match its classes and landmarks")
        shares = (self.least_confidence, self.nms_iou)
        if not (0 <= self.threshold < math.inf and all(0 < share < 1 for share in shares)):
            raise InputError("a detector's thresholds are out of range")
        if self.second_stride not in (None, *range(1, self.layers[0].stride)) or self.close_ups < 0:
            raise InputError("a detector's further views are out of range")
        if self.ranges:
            _check_ranges(self.layers, self.ranges)

    @property
    def heads(self) -> list[int]:
        return [index for index, layer in enumerate(self.layers) if layer.is_head]

    @property
    def coarsest_stride(self) -> int:
        """The sides of the network's input are multiples of this."""
        return max(strides_of(self.layers))

    @property
    def box_style(self) -> str:
        return weights_digest(self)  # it learns to draw the boxes of its training data

    def predict(self, image: UInt8Array, limits: Limits, jobs: int | None = 1) -> Detections:
        return self._finder.find(image, limits, jobs)

    def video_scanner(self, full_scan_every: int | None) -> Predictor:
        return partial(self._finder.find, watch=self._finder.watch(full_scan_every or 1))

    def export_c(self, *, int8: bool = False) -> "Program":
        from facefront.convnet.c_export import convnet_source

        return convnet_source(self, int8=int8)

    def export_onnx(self, size: tuple[int, int] | None = None) -> tuple[bytes, str]:
        from facefront.convnet.onnx_export import convnet_onnx

        return convnet_onnx(self, size)

    @cached_property
    def _finder(self) -> "ConvNetFinder":
        from facefront.convnet.inference import ConvNetFinder  # imports ONNX Runtime

        return ConvNetFinder(self)


def _check_ranges(layers: Sequence[Layer], ranges: Sequence[Weights]) -> None:
    if [tops.shape for tops in ranges] != [layer.biases.shape for layer in layers]:
        raise InputError("a detector's ranges do not match its layers")
    if not all(((tops > 0) & np.isfinite(tops)).all() for tops in ranges):
        raise InputError("a detector's ranges must be over 0, and finite")
    if any(layer.is_head and layer.size > 1 for layer in layers):
        raise InputError("a detector that runs in bytes needs heads of 1x1 filters")


def _check_wiring(layers: Sequence[Layer]) -> None:
    if not layers or layers[0].sources != (PICTURE,) or layers[0].weights.shape[1] != 3:
        raise InputError("a detector's first layer must read the picture")
    for index, layer in enumerate(layers[1:], start=1):
        if not layer.sources or not all(0 <= source < index for source in layer.sources):
            raise InputError(f"layer {index} must read earlier layers")
        if layer.weights.shape[1] != sum(layers[source].channels for source in layer.sources):
            raise InputError(f"layer {index} does not fit the layers that it reads")
    strides = strides_of(layers)
    for layer in layers:
        if layer.stride not in (1, 2, 4):
            raise InputError("a layer's stride must be 1, 2 or 4")
        if any(strides[source] < strides[layer.sources[0]] for source in layer.sources[1:]):
            raise InputError("a layer's first source must be its finest")
    if max(strides) > MAX_STRIDE:
        raise InputError(f"a detector's stride cannot pass {MAX_STRIDE}")
