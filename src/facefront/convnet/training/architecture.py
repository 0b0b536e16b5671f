"""The hand-designed network, and the scales and strides that follow from the sizes of the boxes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array
from facefront.convnet.model import BOX_CHANNELS, PICTURE, ConvNet, Layer, Scaling
from facefront.data.boxes import LabeledImage
from facefront.detection.boxes import box_sizes

CHANNEL_STEP = 8  # vector units work on channels in blocks of this many
PIXEL_SCALE = 1 / 64  # brings pixel values near 1, as the other layers' inputs are

# For each stride: the backbone's channels and 3x3 layers, then the same for the neck.
_STAGES = {4: (24, 1, 24, 1), 8: (32, 3, 32, 2), 16: (64, 3, 48, 1), 32: (96, 3, 64, 0)}
_PRIOR = 0.01  # the confidence of an untrained head
_STEEPEST = 3.0  # the length of a class's filter in a head, as training leaves it
_USUAL_CELLS = 3.0  # across an object, at the stride that suits it

# In the network's pixels: what the small objects and the median one need, and the most it can see.
_SMALL_OBJECT, _MEDIAN_OBJECT, _LARGEST_OBJECT = 16, 36, 192
_LEAST_INPUT = 160


def object_sizes(pictures: Sequence[LabeledImage], input_size: int | None) -> Float64Array:
    """The square root of each object's area, with its picture's longer side at `input_size`."""
    return np.concatenate(
        [
            box_sizes(one.boxes[~one.ignored])
            * (1 if input_size is None else input_size / max(one.width, one.height))
            for one in pictures
        ]
    )


def plan_scaling(pictures: Sequence[LabeledImage], input_size: int | None = None) -> Scaling:
    """By default, the least input size at which small objects stay visible: samples are scarce."""
    small, median, large = np.percentile(object_sizes(pictures, 1), [5, 50, 98])
    native = np.median([max(one.width, one.height) for one in pictures])
    wanted = max(min(max(_SMALL_OBJECT / small, _MEDIAN_OBJECT / median), native), _LEAST_INPUT)
    input_size = input_size or 32 * round(wanted / 32)
    smallest = float(np.clip(small * input_size, 6, _SMALL_OBJECT))
    largest = float(np.clip(1.25 * large * input_size, 4 * smallest, _LARGEST_OBJECT))
    levels = 1 + max(0, math.ceil(math.log(large * input_size / largest, Scaling.step)))
    return Scaling(input_size, smallest, largest, levels=levels)


def plan_strides(sizes: Float64Array) -> list[int]:
    """The strides of the heads, for objects of these sizes in the network's pixels."""
    small, usual, large = np.percentile(sizes, [5, 25, 95])
    finest = 4 if usual < 8 else 8 if small < 40 else 16
    coarsest = 32 if large > 64 else 16
    return [stride for stride in _STAGES if finest <= stride <= coarsest]


def hand_designed(
    strides: Sequence[int], outputs: tuple[int, int], rng: np.random.Generator, width: float = 1.0
) -> tuple[Layer, ...]:
    """An untrained backbone and feature pyramid, with a head at each of `strides`.

    `outputs` are the numbers of classes and landmarks, and `width` scales every layer's channels.
    """
    layers: list[Layer] = []

    def add(sources: tuple[int, ...], channels: int, size: int, stride: int = 1) -> int:
        channels = max(1, round(channels * width / CHANNEL_STEP)) * CHANNEL_STEP
        inputs = sum(3 if source == PICTURE else layers[source].channels for source in sources)
        weights = random_filters(rng, channels, inputs, size)
        layers.append(Layer(sources, weights, np.zeros(channels, np.float32), stride))
        return len(layers) - 1

    last, backbone = add((PICTURE,), _STAGES[4][0], size=6, stride=4), {}
    layers[0] = replace(layers[0], weights=layers[0].weights * PIXEL_SCALE)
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
            layers.append(untrained_head(last, layers[last].channels, outputs))
    return tuple(layers)


def untrained_head(source: int, inputs: int, outputs: tuple[int, int]) -> Layer:
    """A head that sees a box of the usual size in every cell, and doubts it."""
    classes, landmarks = outputs
    biases = np.zeros(BOX_CHANNELS + classes + 2 * landmarks, np.float32)
    biases[2:BOX_CHANNELS] = math.log(_USUAL_CELLS)
    biases[BOX_CHANNELS : BOX_CHANNELS + classes] = math.log(_PRIOR / classes)
    return Layer((source,), np.zeros((len(biases), inputs, 1, 1), np.float32), biases, is_head=True)


def with_heads_for(
    network: ConvNet, class_names: Sequence[str], landmark_names: Sequence[str]
) -> tuple[Layer, ...]:
    """The network's layers, with heads that keep what they know of boxes and of these names."""

    def channels(classes: Sequence[str], landmarks: Sequence[str]) -> list[object]:
        points = [(name, axis) for name in landmarks for axis in "xy"]
        return [*range(BOX_CHANNELS), *map(str.casefold, classes), *points]

    old = channels(network.class_names, network.landmark_names)

    def renamed(head: Layer) -> Layer:
        outputs = len(class_names), len(landmark_names)
        new = untrained_head(head.sources[0], head.weights.shape[1], outputs)
        for row, name in enumerate(channels(class_names, landmark_names)):
            if name in old:
                new.weights[row] = head.weights[old.index(name)]
                new.biases[row] = head.biases[old.index(name)]
        return _uncalibrated(new, len(class_names))

    return tuple(renamed(one) if one.is_head else one.astype(np.float32) for one in network.layers)


def _uncalibrated(head: Layer, classes: int) -> Layer:
    """The head with its log odds flattened about the prior, where they are too steep to train.

    Calibration steepens them about threefold. Trained on like that, the layers below shrink their
    signal to match, and each further round triples the weight of noise, and of rounding to bytes.
    """
    rows, prior = slice(BOX_CHANNELS, BOX_CHANNELS + classes), math.log(_PRIOR / classes)
    weights, biases = head.weights.copy(), head.biases.copy()
    lengths = np.linalg.norm(weights[rows].reshape(classes, -1), axis=1)
    shares = _STEEPEST / np.maximum(lengths, _STEEPEST)
    weights[rows] *= shares[:, None, None, None]
    biases[rows] = prior + shares * (biases[rows] - prior)
    return replace(head, weights=weights, biases=biases)


def random_filters(rng: np.random.Generator, channels: int, inputs: int, size: int) -> Float32Array:
    """Filters of about unit length."""
    shape = (channels, inputs, size, size)
    return rng.standard_normal(shape, np.float32) / np.float32(size * math.sqrt(inputs))
