"""What follows from the data: the splits, the first network, and the workshop that trains it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from facefront.base.errors import InputError
from facefront.compute.memory import available_memory
from facefront.convnet.model import ConvNet, Scaling, strides_of
from facefront.convnet.pyramid import count_macs
from facefront.convnet.training import architecture
from facefront.convnet.training.mosaic import Augmentation
from facefront.convnet.training.operators import Genome, narrowed
from facefront.convnet.training.picture_cache import PictureCache
from facefront.convnet.training.validation import Validation
from facefront.convnet.training.workshop import BATCH_PIXELS, Workshop
from facefront.data.boxes import BoxDataset, LabeledImage

_HELD_OUT, _MOST_HELD_OUT = 0.15, 400
_VALIDATION_PIXELS_A_MINUTE, _MOST_VALIDATION_PIXELS = 2e6, 6e7
_WIDTHS = (1.0, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)


@dataclass(frozen=True)
class TrainSettings:
    """All that decides the detector, besides the data. `train_detector` explains the first ones."""

    minutes: float = 10.0
    augmentation: Augmentation = field(default_factory=Augmentation)
    max_cost: float | None = None
    input_size: int | None = None
    seed: int = 0
    int8: bool = False
    scaling: Scaling | None = None  # in place of the one that the boxes suggest
    nms_iou: float = ConvNet.nms_iou
    width: float = 1.0  # scales the channels of a network that starts from nothing
    evolution_share: float = 0.18  # of the time
    cache_bytes: int = 3 * 2**29  # for decoded pictures, and at most half of what is free

    def __post_init__(self) -> None:
        if not 0 < self.minutes < math.inf:
            raise InputError(f"`minutes` must be over 0, not {self.minutes}")
        if self.max_cost is not None and not self.max_cost > 0:
            raise InputError(f"`max_cost` counts multiply-adds, and cannot be {self.max_cost}")
        if self.input_size is not None and not 64 <= self.input_size <= 8192:
            raise InputError(f"`input_size` runs from 64 to 8,192 pixels, not {self.input_size}")


def with_validation(dataset: BoxDataset, rng: np.random.Generator) -> BoxDataset:
    """The data set with a "val" split that has objects; if need be, taken from "train"."""
    train = dataset.splits.get("train", ())
    has_own = any(map(_has_objects, dataset.splits.get("val", ())))
    if sum(map(_has_objects, train)) < (1 if has_own else 2):
        raise InputError(
            f"{dataset.source} needs at least two pictures with boxes, one to train on and one to "
            "validate; a few hundred make a useful detector"
        )
    if has_own:
        return dataset
    held: set[int] = set()
    for has_objects in (True, False):
        kind = [index for index, one in enumerate(train) if _has_objects(one) == has_objects]
        share = min(_HELD_OUT, _MOST_HELD_OUT / len(train))
        held.update(rng.permutation(kind)[: max(has_objects, round(share * len(kind)))].tolist())
    splits = {
        "train": tuple(one for index, one in enumerate(train) if index not in held),
        "val": (*(train[index] for index in sorted(held)), *dataset.splits.get("val", ())),
    }
    tests = {"test": dataset.splits["test"]} if "test" in dataset.splits else {}
    return replace(dataset, splits=splits | tests)


def shuffled(pictures: Sequence[LabeledImage], rng: np.random.Generator) -> list[LabeledImage]:
    """In a random order that starts with an object, so that any first part is a usable sample."""
    order = [pictures[index] for index in rng.permutation(len(pictures))]
    first = next((index for index, one in enumerate(order) if _has_objects(one)), 0)
    return order[first:] + order[:first]


def suits(source: ConvNet, dataset: BoxDataset, settings: TrainSettings) -> bool:
    """Whether a network's heads are fine enough for the objects."""
    train = dataset.splits.get("train", ())
    if not any(map(_has_objects, train)):
        return False
    sizes = architecture.object_sizes(train, choose_scaling(dataset, settings, source).input_size)
    strides = strides_of(source.layers)
    return min(strides[head] for head in source.heads) <= min(architecture.plan_strides(sizes))


def knows_the_classes(source: ConvNet | None, dataset: BoxDataset) -> bool:
    return source is not None and source.class_names == dataset.class_names


def choose_scaling(dataset: BoxDataset, settings: TrainSettings, source: ConvNet | None) -> Scaling:
    """A network that goes on learning its own classes keeps its scaling."""
    if settings.scaling is not None:
        return settings.scaling
    if source and knows_the_classes(source, dataset) and settings.input_size is None:
        return source.scaling
    return architecture.plan_scaling(dataset.splits["train"], settings.input_size)


def open_workshop(
    dataset: BoxDataset, scaling: Scaling, settings: TrainSettings, rng: np.random.Generator
) -> Workshop:
    train = dataset.splits["train"]
    classes = np.concatenate([one.classes[~one.ignored] for one in train])
    pixels = min(_VALIDATION_PIXELS_A_MINUTE * settings.minutes, _MOST_VALIDATION_PIXELS)
    return Workshop(
        PictureCache(
            shuffled(train, rng), scaling, min(settings.cache_bytes, available_memory() // 2)
        ),
        Validation(shuffled(dataset.splits["val"], rng), scaling, pixels),
        replace(settings.augmentation, mirrored_landmarks=_mirrored_landmarks(train)),
        np.bincount(classes, minlength=len(dataset.class_names)),
        float(np.median(architecture.object_sizes(train, scaling.input_size))),
    )


def first_network(
    dataset: BoxDataset,
    scaling: Scaling,
    settings: TrainSettings,
    source: ConvNet | None,
    workshop: Workshop,
    rng: np.random.Generator,
) -> ConvNet:
    """The widest network within `max_cost`: hand-designed, or `source` with heads for the data."""
    names = dataset.class_names, dataset.landmark_names
    strides = architecture.plan_strides(
        architecture.object_sizes(dataset.splits["train"], scaling.input_size)
    )
    typical = workshop.validation.typical
    for width in _WIDTHS:
        if source is None:
            outputs = len(names[0]), len(names[1])
            layers = architecture.hand_designed(strides, outputs, rng, width * settings.width)
        else:
            sample = workshop.mosaics(scaling, rng, BATCH_PIXELS).draw().pixels
            layers = narrowed(Genome(source.layers, scaling, sample), width).layers
            layers = architecture.with_heads_for(replace(source, layers=layers), *names)
        network = ConvNet(layers, scaling, *names, nms_iou=settings.nms_iou)
        cost = count_macs(network, typical.height, typical.width)
        if cost <= (settings.max_cost or math.inf):
            return network
    raise InputError(
        f"the narrowest network costs {cost:,.0f} multiply-adds a picture: "
        "raise `max_cost`, or lower `input_size`"
    )


def _has_objects(picture: LabeledImage) -> bool:
    return not picture.ignored.all()


def _mirrored_landmarks(pictures: Sequence[LabeledImage]) -> tuple[int, ...]:
    """Which landmark each becomes in a mirror, judged by their mean places in the box."""
    places = np.concatenate(
        [(one.landmarks - one.boxes[:, None, :2]) / one.boxes[:, None, 2:] for one in pictures]
    )
    means = np.nansum(places, axis=0) / np.isfinite(places).sum(axis=0).clip(1)
    distances = np.linalg.norm(means[:, None] - ([1, 0] + means * [-1, 1]), axis=2)
    return tuple(linear_sum_assignment(distances)[1].tolist())
