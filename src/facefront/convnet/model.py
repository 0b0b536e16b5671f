"""The convolutional detector as data: a flat list of layers, and the scales at which it runs.

The network reads RGB values from 0 to 255, padded with black. It is anchor-free: for each cell of
its grid, a head outputs the channels

    dx, dy, ln w, ln h | the logit of each class | x, y of each landmark

The box's center is (dx, dy) strides from the cell's center, and its size is w by h strides. A
landmark is also given in strides from the cell's center.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from facefront.base.arrays import UInt8Array
from facefront.base.errors import InputError
from facefront.detection.detections import Detections
from facefront.detection.model import Limits, Predictor, weights_digest

if TYPE_CHECKING:
    from facefront.codegen.c_source import CProgram
    from facefront.convnet.inference import ConvNetFinder

IMAGE = -1  # stands for the input image in `Layer.sources`
BOX_CHANNELS = 4
MAX_LOG_SIZE = 6.0  # ln w and ln h are clipped to this, which keeps exp() finite
MAX_STRIDE = 128  # pixels

Weights: TypeAlias = NDArray[np.floating]


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution, followed by a ReLU unless it is a detection head.

    Its input is the outputs of the earlier layers whose indices are in `sources`, concatenated
    along the channels. A source coarser than the first is upsampled by nearest neighbor.
    """

    sources: tuple[int, ...]
    weights: Weights  # (output channels, input channels, size, size)
    biases: Weights  # (output channels,)
    stride: int = 1
    is_head: bool = False

    def __post_init__(self) -> None:
        """Raise `InputError` unless the filters are square and finite, and suit the stride."""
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
        """The number of output channels."""
        return len(self.weights)

    @property
    def size(self) -> int:
        """The height and width of each filter, such as 3 for a 3x3 convolution."""
        return int(self.weights.shape[2])

    @property
    def padding(self) -> int:
        """The zeros on each side that make the output exactly `stride` times smaller."""
        return (self.size - self.stride + 1) // 2

    def astype(self, dtype: type[np.floating]) -> "Layer":
        """Return a copy with its weights and biases converted to `dtype`."""
        return replace(self, weights=self.weights.astype(dtype), biases=self.biases.astype(dtype))


def output_strides(layers: Sequence[Layer]) -> list[int]:
    """Return each layer's cumulative stride: the input pixels between two cells of its output."""
    strides: list[int] = []
    for layer in layers:
        first = layer.sources[0]
        strides.append(layer.stride * (1 if first == IMAGE else strides[first]))
    return strides


def macs_per_pixel(layers: Sequence[Layer]) -> float:
    """Count the multiply-adds of a forward pass, per input pixel."""
    pairs = zip(layers, output_strides(layers), strict=True)
    return sum(layer.weights.size / stride**2 for layer, stride in pairs)


@dataclass(frozen=True)
class Scaling:
    """How an image is resized for the network, and the object sizes that the network covers.

    Attributes
    ----------
    input_size : int or None
        If given, the image's longer side is first resized to this many pixels.
    min_size, max_size : float
        The range of object sizes that one forward pass detects, in the network's input pixels.
        A size is the square root of a box's area.
    zoom : float
        A further factor by which the image is resized.
    levels, step : int
        Larger objects are found in an image pyramid of up to `levels` levels, each `step` times
        smaller than the one before.
    """

    input_size: int | None
    min_size: float = field(metadata={"stored_as": "smallest"})
    max_size: float = field(metadata={"stored_as": "largest"})
    zoom: float = 1.0
    levels: int = 1
    step: int = 4

    def __post_init__(self) -> None:
        """Raise `InputError` if a size, the zoom or the pyramid's levels are out of range."""
        fits = self.input_size is None or 1 <= self.input_size <= 16_384
        if not (fits and 1 <= self.min_size <= self.max_size <= 4096 and 0 < self.zoom <= 8):
            raise InputError("a detector's sizes are out of range")
        if not (1 <= self.levels <= 16 and 2 <= self.step <= 8):
            raise InputError("a detector's pyramid is out of range")

    def scale(self, height: int, width: int) -> float:
        """Return the factor by which an image of this size is resized for the first level."""
        return self.zoom * (1 if self.input_size is None else self.input_size / max(height, width))


@dataclass(frozen=True, eq=False)
class ConvNet:
    """A trained convolutional detector. It implements `DetectorModel`.

    Attributes
    ----------
    threshold : float
        The score that a detection needs by default.
    min_confidence : float
        The confidence below which a cell is never a candidate.
    nms_iou : float
        The IoU threshold of non-maximum suppression, within each class.
    activation_ranges : tuple of ndarray
        For int8 inference, the maximum activation of each channel of each layer. Empty for float.
    second_stride : int or None
        If given, a second scan runs with this smaller stride in the first layer, and the two
        scans' boxes are merged by box voting.
    max_rescored : int
        The maximum number of uncertain detections that are rescored in a second pass on crops.
    refiner : ConvNet or None
        The network of that pass. Its one head has one cell for a whole crop, in which the object
        is `scaling.max_size` pixels large. Without one, this network scans the crops itself.
    min_refined_confidence : float
        The confidence from which a large box goes to the refiner.
    scan_weight : float
        A refined detection's logit is this times its logit in the scan, plus the refiner's.
    crowd_weight, size_weight : float
        How much a detection's odds rise with sure boxes around it, and fall if it is small. With 0,
        they do not; see `apply_context`.
    """

    layers: tuple[Layer, ...]
    scaling: Scaling
    class_names: tuple[str, ...]
    landmark_names: tuple[str, ...] = ()
    threshold: float = math.log(2)  # a confidence of 0.5
    min_confidence: float = field(default=0.005, metadata={"stored_as": "least_confidence"})
    nms_iou: float = 0.5
    activation_ranges: tuple[Weights, ...] = field(default=(), metadata={"stored_as": "ranges"})
    second_stride: int | None = None
    max_rescored: int = field(default=0, metadata={"stored_as": "close_ups"})
    crowd_weight: float = 0.0
    size_weight: float = 0.0
    refiner: "ConvNet | None" = None
    min_refined_confidence: float = 0.01
    scan_weight: float = 0.5

    color = True
    default_min_size = 1.0

    def __post_init__(self) -> None:
        """Raise `InputError` unless layers, heads and classes fit, and the settings are valid."""
        _check_connections(self.layers)
        wanted = BOX_CHANNELS + len(self.class_names) + 2 * len(self.landmark_names)
        if not self.class_names or {self.layers[head].channels for head in self.heads} != {wanted}:
            raise InputError("a detector's heads do not match its classes and landmarks")
        fractions = (self.min_confidence, self.nms_iou)
        if not (0 <= self.threshold < math.inf and all(0 < value < 1 for value in fractions)):
            raise InputError("a detector's thresholds are out of range")
        if (
            self.second_stride not in (None, *range(1, self.layers[0].stride))
            or self.max_rescored < 0
        ):
            raise InputError("a detector's second scan or rescoring is out of range")
        if not (0 <= self.crowd_weight <= 4 and 0 <= self.size_weight <= 4):
            raise InputError("a detector's weights for context are out of range")
        if self.activation_ranges:
            _check_activation_ranges(self.layers, self.activation_ranges)
        if self.refiner is not None:
            _check_refiner(self, self.refiner)

    @property
    def heads(self) -> list[int]:
        """The indices of the layers that are detection heads."""
        return [index for index, layer in enumerate(self.layers) if layer.is_head]

    @cached_property
    def coarsest_stride(self) -> int:
        """The largest cumulative stride, in pixels. Inputs are padded to multiples of this."""
        return max(output_strides(self.layers))

    @cached_property
    def box_style(self) -> str:
        """A key for how the model draws boxes: a hash of the weights, which learned that."""
        return weights_digest(self)

    def predict(self, image: UInt8Array, limits: Limits, jobs: int | None = 1) -> Detections:
        """Find the objects in an RGB image of shape (height, width, 3), best first."""
        return self._finder.find(image, limits, jobs)

    def video_scanner(self, full_scan_every: int | None) -> Predictor:
        """Return a `predict` for consecutive frames. With None or 1 it scans every frame whole.

        With a larger number, the frames between whole scans are scanned only where they have
        changed and around known objects. That saves up to 22% of the time, and loses 3 to 4% of
        faces. A network with an `input_size` would enlarge a part, so it always scans whole.
        """
        if full_scan_every in (None, 1) or self.scaling.input_size is not None:
            return self.predict
        from facefront.detection.motion import Motion  # SciPy is slow to import

        find = Motion(full_scan_every).find
        return lambda frame, limits, jobs: find(frame, limits, partial(self.predict, jobs=jobs))

    def export_c(self, *, int8: bool = False) -> "CProgram":
        """Generate C source for one scan. With `int8`, a float network stores int8 weights."""
        from facefront.convnet.c_export import convnet_to_c

        return convnet_to_c(self, int8=int8)

    def export_onnx(self, size: tuple[int, int] | None = None) -> tuple[bytes, str]:
        """Return an ONNX file for images of (width, height) `size`, and a note on how to use it."""
        from facefront.convnet.onnx_export import convnet_to_onnx

        return convnet_to_onnx(self, size)

    @cached_property
    def _finder(self) -> "ConvNetFinder":
        """The object that runs this network, and keeps its ONNX Runtime sessions."""
        from facefront.convnet.inference import ConvNetFinder  # imports ONNX Runtime

        return ConvNetFinder(self)


def _check_refiner(network: ConvNet, refiner: ConvNet) -> None:
    """Raise `InputError` unless `refiner` gives one box and one logit for a crop of `network`'s."""
    strides = output_strides(refiner.layers)
    if [strides[head] for head in refiner.heads] != [max(strides)]:
        raise InputError("a detector's refiner needs one head, at its coarsest stride")
    if len(network.class_names) != 1 or refiner.class_names != network.class_names:
        raise InputError("a detector and its refiner need the same single class")
    if not (0 < network.scan_weight <= 4 and 0 < network.min_refined_confidence < 1):
        raise InputError("a detector's settings for its refiner are out of range")


def _check_activation_ranges(layers: Sequence[Layer], ranges: Sequence[Weights]) -> None:
    """Raise `InputError` unless the layers can run in int8 with these per-channel maxima."""
    if [maxima.shape for maxima in ranges] != [layer.biases.shape for layer in layers]:
        raise InputError("a detector's activation ranges do not match its layers")
    if not all(((maxima > 0) & np.isfinite(maxima)).all() for maxima in ranges):
        raise InputError("a detector's activation ranges must be over 0, and finite")
    if any(layer.is_head and layer.size > 1 for layer in layers):
        raise InputError("an int8 detector needs heads of 1x1 filters")


def _check_connections(layers: Sequence[Layer]) -> None:
    """Raise `InputError` unless each layer reads earlier ones whose channels and strides fit it."""
    if not layers or layers[0].sources != (IMAGE,) or layers[0].weights.shape[1] != 3:
        raise InputError("a detector's first layer must read the image")
    for index, layer in enumerate(layers[1:], start=1):
        if not layer.sources or not all(0 <= source < index for source in layer.sources):
            raise InputError(f"layer {index} must read earlier layers")
        if layer.weights.shape[1] != sum(layers[source].channels for source in layer.sources):
            raise InputError(f"layer {index} does not fit the layers that it reads")
    strides = output_strides(layers)
    for layer in layers:
        if layer.stride not in (1, 2, 4):
            raise InputError("a layer's stride must be 1, 2 or 4")
        if any(strides[source] < strides[layer.sources[0]] for source in layer.sources[1:]):
            raise InputError("a layer's first source must be its finest")
    if max(strides) > MAX_STRIDE:
        raise InputError(f"a detector's stride cannot pass {MAX_STRIDE}")
