"""The settings of a training run, and what follows from them: scaling, data and first network."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from facefront.base.errors import InputError
from facefront.compute.memory import available_memory
from facefront.convnet.model import ConvNet, Scaling, output_strides
from facefront.convnet.training import architecture
from facefront.convnet.training.dataset import (
    Augmentation,
    ImageCache,
    TrainingData,
    has_objects,
    shuffle_images,
)
from facefront.convnet.training.operators import prune, sample_genome
from facefront.convnet.training.validation import ValidationSet
from facefront.data.boxes import BoxDataset
from facefront.data.mirroring import depends_on_side

_VALIDATION_PIXELS_PER_MINUTE = 2e6  # of the run
_MAX_VALIDATION_PIXELS = 6e7
_MIN_SEARCH_MINUTES = 1.5  # in less, pruned networks lose to narrow ones trained from scratch
_SEARCH_SHARE_RANGE = (0.25, 0.5)
_WIDTH_MULTIPLIERS = (1.0, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)  # tried in turn, for `max_cost`


@dataclass(frozen=True)
class TrainSettings:
    """All that decides the detector besides the data. `train_detector` explains the first ones."""

    minutes: float = 10.0
    augmentation: Augmentation = field(default_factory=Augmentation)
    max_cost: float | None = None
    input_size: int | None = None
    seed: int = 0
    int8: bool = False
    scaling: Scaling | None = None  # overrides the one that the box sizes suggest
    nms_iou: float = ConvNet.nms_iou
    width: float = 1.0  # multiplies the channels of a network that is trained from scratch
    evolution_share: float | None = None  # overrides `search_share`
    cache_bytes: int = 3 * 2**29  # for decoded images; at most half of the free memory is used

    def __post_init__(self) -> None:
        """Raise `InputError` for a setting that is out of range."""
        if not 0 < self.minutes < math.inf:
            raise InputError(f"`minutes` must be over 0, not {self.minutes}")
        if self.max_cost is not None and not self.max_cost > 0:
            raise InputError(f"`max_cost` counts multiply-adds, and cannot be {self.max_cost}")
        if self.input_size is not None and not 64 <= self.input_size <= 8192:
            raise InputError(f"`input_size` runs from 64 to 8,192 pixels, not {self.input_size}")

    @property
    def search_share(self) -> float:
        """The fraction of the time that the architecture search gets: more of a shorter run."""
        if self.evolution_share is not None:
            return self.evolution_share
        return float(np.clip(_MIN_SEARCH_MINUTES / self.minutes, *_SEARCH_SHARE_RANGE))


def has_fine_enough_heads(network: ConvNet, dataset: BoxDataset, settings: TrainSettings) -> bool:
    """Tell whether a pretrained network has a head whose stride suits the smallest objects."""
    train = dataset.splits.get("train", ())
    if not any(map(has_objects, train)):
        return False
    needed = architecture.plan_strides(train, choose_scaling(dataset, settings, network))
    strides = output_strides(network.layers)
    return min(strides[head] for head in network.heads) <= min(needed)


def choose_scaling(
    dataset: BoxDataset, settings: TrainSettings, pretrained: ConvNet | None
) -> Scaling:
    """Choose the input size and image pyramid of the network to train.

    `settings.scaling` comes first. Next, a pretrained network of the same classes keeps its own,
    unless an input size is given. Otherwise they follow from the sizes of the training boxes.
    """
    if settings.scaling is not None:
        return settings.scaling
    if pretrained and pretrained.class_names == dataset.class_names and not settings.input_size:
        return pretrained.scaling
    return architecture.plan_scaling(dataset.splits["train"], settings.input_size)


def load_training_data(
    dataset: BoxDataset, scaling: Scaling, settings: TrainSettings, rng: np.random.Generator
) -> TrainingData:
    """Decode the first training and validation images, and gather statistics of the labels."""
    train = dataset.splits["train"]
    classes = np.concatenate([image.classes[~image.ignored] for image in train])
    cache_bytes = min(settings.cache_bytes, available_memory() // 2)
    max_pixels = min(_VALIDATION_PIXELS_PER_MINUTE * settings.minutes, _MAX_VALIDATION_PIXELS)
    mirror = settings.augmentation.mirror and not depends_on_side(dataset.class_names)
    return TrainingData(
        ImageCache(shuffle_images(train, rng), scaling, cache_bytes),
        ValidationSet(shuffle_images(dataset.splits["val"], rng), scaling, max_pixels),
        replace(
            settings.augmentation, mirror=mirror, mirrored_landmarks=dataset.mirrored_landmarks
        ),
        np.bincount(classes, minlength=len(dataset.class_names)),
        float(np.median(architecture.object_sizes(train, scaling.input_size))),
        sum(im.width * im.height * scaling.scale(im.height, im.width) ** 2 for im in train),
    )


def build_initial_network(
    dataset: BoxDataset,
    scaling: Scaling,
    settings: TrainSettings,
    pretrained: ConvNet | None,
    data: TrainingData,
    rng: np.random.Generator,
) -> ConvNet:
    """Build the widest network within `settings.max_cost`, as the starting point of training.

    It is `pretrained`, pruned if need be and with heads for the data set's classes. Without one it
    is the hand-designed network, with random weights.
    """
    names = dataset.class_names, dataset.landmark_names
    strides = architecture.plan_strides(dataset.splits["train"], scaling)
    for width in _WIDTH_MULTIPLIERS:
        if pretrained is None:
            outputs = len(dataset.class_names), len(dataset.landmark_names)
            layers = architecture.build_layers(strides, outputs, rng, width * settings.width)
        else:
            genome = sample_genome(replace(pretrained, scaling=scaling), data, rng)
            genome = prune(genome, [width * layer.channels for layer in genome.layers])
            layers = architecture.replace_heads(replace(pretrained, layers=genome.layers), *names)
        network = ConvNet(layers, scaling, *names, nms_iou=settings.nms_iou)
        if (cost := data.validation.cost(network)) <= (settings.max_cost or math.inf):
            return network
    raise InputError(
        f"the narrowest network costs {cost:,.0f} multiply-adds per image: "
        "raise `max_cost`, or lower `input_size`"
    )
