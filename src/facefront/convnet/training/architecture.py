"""The hand-designed network, and the input size and strides that suit a data set's objects."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array
from facefront.convnet.model import BOX_CHANNELS, IMAGE, ConvNet, Layer, Scaling
from facefront.data.boxes import LabeledImage
from facefront.detection.boxes import box_sizes

CHANNEL_STEP = 8  # vector units work on channels in blocks of this many

# For each stride: the backbone's channels and number of 3x3 layers, then the same for the neck.
_STAGES = {4: (24, 1, 24, 1), 8: (32, 3, 32, 2), 16: (64, 3, 48, 1), 32: (96, 3, 64, 0)}
_PIXEL_SCALE = 1 / 64  # brings pixel values near 1, as the other layers' inputs are
_PRIOR_CONFIDENCE = 0.01  # of an untrained head
_PRIOR_BOX_CELLS = 3.0  # across an object, at the stride that suits it
_MAX_CLASS_FILTER_NORM = 3.0  # in a head, as training leaves it

# In the network's input pixels.
_MIN_SMALL_OBJECT = 16  # at the 5th percentile
_MIN_MEDIAN_OBJECT = 36
_MAX_OBJECT = 192
_MIN_INPUT_SIZE = 160


def object_sizes(images: Sequence[LabeledImage], input_size: int | None) -> Float64Array:
    """Return the square root of each object's area, with its image's longer side at `input_size`.

    With None, the images keep their own size.
    """
    scales = [input_size / max(im.width, im.height) if input_size else 1 for im in images]
    sizes = [box_sizes(image.boxes[~image.ignored]) for image in images]
    return np.concatenate(list(map(np.multiply, sizes, scales)))


def plan_scaling(images: Sequence[LabeledImage], input_size: int | None = None) -> Scaling:
    """Choose the range of object sizes and the pyramid levels that cover the boxes in `images`.

    The input size defaults to the smallest that keeps small objects visible, since a smaller input
    trains on more samples in the same time.
    """
    small, median, large = np.percentile(object_sizes(images, 1), [5, 50, 98])
    native_size = np.median([max(image.width, image.height) for image in images])
    needed = min(max(_MIN_SMALL_OBJECT / small, _MIN_MEDIAN_OBJECT / median), native_size)
    input_size = input_size or 32 * round(max(needed, _MIN_INPUT_SIZE) / 32)
    smallest = float(np.clip(small * input_size, 6, _MIN_SMALL_OBJECT))
    largest = float(np.clip(1.25 * large * input_size, 4 * smallest, _MAX_OBJECT))
    levels = 1 + max(0, math.ceil(math.log(large * input_size / largest, Scaling.step)))
    return Scaling(input_size, smallest, largest, levels=levels)


def plan_strides(images: Sequence[LabeledImage], scaling: Scaling) -> list[int]:
    """Choose the strides that need a detection head, from the sizes of the objects in `images`."""
    small, quartile, large = np.percentile(object_sizes(images, scaling.input_size), [5, 25, 95])
    finest = 4 if quartile < 8 else 8 if small < 40 else 16
    coarsest = 32 if large > 64 else 16
    return [stride for stride in _STAGES if finest <= stride <= coarsest]


def build_layers(
    strides: Sequence[int], outputs: tuple[int, int], rng: np.random.Generator, width: float = 1.0
) -> tuple[Layer, ...]:
    """Build the untrained backbone and feature pyramid, with a head at each of `strides`.

    `outputs` are the numbers of classes and landmarks. `width` multiplies every layer's channels.
    """
    layers: list[Layer] = []

    def add(sources: tuple[int, ...], channels: int, size: int, stride: int = 1) -> int:
        """Append a randomly initialized layer that reads `sources`, and return its index."""
        channels = round_channels(channels * width)
        inputs = sum(3 if source == IMAGE else layers[source].channels for source in sources)
        weights = random_filters(rng, channels, inputs, size)
        layers.append(Layer(sources, weights, np.zeros(channels, np.float32), stride))
        return len(layers) - 1

    last, backbone = add((IMAGE,), _STAGES[4][0], size=6, stride=4), {}
    layers[0] = replace(layers[0], weights=layers[0].weights * _PIXEL_SCALE)
    for stride, (channels, depth, _, _) in _STAGES.items():
        for index in range(depth):
            last = add((last,), channels, 3, stride=2 if index == 0 and stride > 4 else 1)
        backbone[stride] = last
    for stride, (_, _, channels, depth) in reversed(_STAGES.items()):
        if stride < min(strides):
            break
        last = add((last,) if last == backbone[stride] else (backbone[stride], last), channels, 1)
        for _ in range(depth):
            last = add((last,), channels, 3)
        if stride in strides:
            layers.append(_build_head(last, layers[last].channels, *outputs))
    return tuple(layers)


def replace_heads(
    network: ConvNet, class_names: Sequence[str], landmark_names: Sequence[str]
) -> tuple[Layer, ...]:
    """Return the network's layers in float32, with new heads for other classes and landmarks.

    The heads keep their weights for boxes, and for every class and landmark of the same name.
    """

    def channel_names(classes: Sequence[str], landmarks: Sequence[str]) -> list[object]:
        """List a key for each output channel of a head."""
        points = [(name, axis) for name in landmarks for axis in "xy"]
        return [*range(BOX_CHANNELS), *map(str.casefold, classes), *points]

    old_names = channel_names(network.class_names, network.landmark_names)
    layers = [layer.astype(np.float32) for layer in network.layers]
    for index in network.heads:
        old, class_count = layers[index], len(class_names)
        new = _build_head(old.sources[0], old.weights.shape[1], class_count, len(landmark_names))
        for row, name in enumerate(channel_names(class_names, landmark_names)):
            if name in old_names:
                new.weights[row] = old.weights[old_names.index(name)]
                new.biases[row] = old.biases[old_names.index(name)]
        _undo_calibration(new, class_count)
        layers[index] = new
    return tuple(layers)


def round_channels(channels: float) -> int:
    """Round a number of channels to the nearest positive multiple of `CHANNEL_STEP`."""
    return max(1, round(channels / CHANNEL_STEP)) * CHANNEL_STEP


def random_filters(rng: np.random.Generator, channels: int, inputs: int, size: int) -> Float32Array:
    """Draw (channels, inputs, size, size) Gaussian filters, each with a norm of about 1."""
    shape = (channels, inputs, size, size)
    return rng.standard_normal(shape, np.float32) / np.float32(size * math.sqrt(inputs))


def _build_head(source: int, inputs: int, class_count: int, landmark_count: int) -> Layer:
    """Build an untrained head, which predicts a typical box with low confidence in every cell."""
    biases = np.zeros(BOX_CHANNELS + class_count + 2 * landmark_count, np.float32)
    biases[2:BOX_CHANNELS] = math.log(_PRIOR_BOX_CELLS)
    biases[BOX_CHANNELS : BOX_CHANNELS + class_count] = math.log(_PRIOR_CONFIDENCE / class_count)
    return Layer((source,), np.zeros((len(biases), inputs, 1, 1), np.float32), biases, is_head=True)


def _undo_calibration(head: Layer, class_count: int) -> None:
    """Shrink a head's class logits toward the prior, in place, where they are too steep to train.

    Calibration steepens them about threefold. If training went on from there, the layers below
    would shrink their signal to match, and each round would triple the noise and the int8 error.
    """
    rows = slice(BOX_CHANNELS, BOX_CHANNELS + class_count)
    prior = math.log(_PRIOR_CONFIDENCE / class_count)
    norms = np.linalg.norm(head.weights[rows].reshape(class_count, -1), axis=1)
    factors = _MAX_CLASS_FILTER_NORM / np.maximum(norms, _MAX_CLASS_FILTER_NORM)
    head.weights[rows] *= factors[:, None, None, None]
    head.biases[rows] = prior + factors * (head.biases[rows] - prior)
