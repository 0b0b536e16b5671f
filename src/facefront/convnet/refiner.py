"""The second stage: a small network looks again at a crop around each uncertain detection.

A scan spends nearly all of its work on plain background. The refiner is trained only on what the
scan is unsure of, centered and at one size, and it reads the full image even if the scan did not.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array, Int64Array, UInt8Array
from facefront.convnet.model import BOX_CHANNELS, ConvNet
from facefront.detection.boxes import box_centers, box_sizes, boxes_from_centers
from facefront.detection.detections import Detections, score_to_logit

_MAX_REFINED_CONFIDENCE = 0.9
_BOX_WEIGHT = 0.85  # of the refiner's box, in its mean with the scan's
_FULL_SIZE = 64  # pixels, from which a box has its full priority and odds
_MAX_SAMPLING_STEP = 2.25  # source pixels for each pixel of a crop; more would alias


def refine(
    detections: Detections,
    network: ConvNet,
    images: Sequence[UInt8Array],
    forward: Callable[[UInt8Array], Float32Array],
) -> Detections:
    """Correct the boxes and scores of up to `network.max_rescored` uncertain detections.

    Parameters
    ----------
    detections : Detections
        The result keeps their order, and so is not sorted.
    network : ConvNet
        The network that found them, with its `refiner`.
    images : sequence of ndarray
        The image, followed by any ever smaller copies of it, from which large crops are cut.
    forward : callable
        Runs the refiner on (n, side, side, 3) crops, and returns (n, 1, channels) outputs.
    """
    assert network.refiner is not None
    chosen = _choose_uncertain(detections, network.min_refined_confidence)[: network.max_rescored]
    if not len(chosen):
        return detections
    boxes, scores = detections.boxes.copy(), detections.scores.copy()
    centers, sizes = box_centers(boxes[chosen]), box_sizes(boxes[chosen])
    crop_size = network.refiner.coarsest_stride
    sides = sizes[:, None] * (crop_size / network.refiner.scaling.max_size)
    outputs = forward(sample_crops(images, centers, sides, crop_size))[:, 0].astype(np.float64)

    # A crop is one cell, so its side is the stride. No box is larger than its crop.
    shapes = np.exp(np.minimum(outputs[:, 2:BOX_CHANNELS], 0)) * sides
    refined = boxes_from_centers(centers + outputs[:, :2] * sides, shapes)
    boxes[chosen] += _BOX_WEIGHT * (refined - boxes[chosen])
    logits = network.scan_weight * score_to_logit(scores[chosen]) + outputs[:, BOX_CHANNELS]
    scores[chosen] = np.logaddexp(0, logits + size_discount(sizes))
    return replace(detections, boxes=boxes, scores=scores)


def _choose_uncertain(detections: Detections, min_confidence: float) -> Int64Array:
    """Return the indices of the detections that deserve a second look, the most deserving first.

    A small box needs more than `min_confidence`, in proportion: faint ones are many, and few true.
    """
    confidences = detections.confidences
    priorities = confidences * np.minimum(box_sizes(detections.boxes) / _FULL_SIZE, 1)
    is_uncertain = (priorities >= min_confidence) & (confidences < _MAX_REFINED_CONFIDENCE)
    (uncertain,) = is_uncertain.nonzero()
    return uncertain[np.argsort(-priorities[uncertain], kind="stable")]


def size_discount(sizes: Float64Array) -> Float64Array:
    """Return what is added to the refined logit of boxes of these `sizes`: 0, or less if small.

    The refiner learns mostly from crowds. Elsewhere, a small box is false more often than it says.
    """
    return 0.5 * np.log(np.minimum(sizes / _FULL_SIZE, 1))


def sample_crops(
    images: Sequence[UInt8Array], centers: Float64Array, sides: Float64Array, crop_size: int
) -> UInt8Array:
    """Cut squares with (n, 2) `centers` and (n, 1) `sides` out of ``images[0]``, black outside it.

    Returns (n, crop_size, crop_size, 3) pixels. Each crop takes the nearest pixels of the first of
    the ever smaller `images` that is small enough: interpolating would cost more than the refiner.
    """
    height, width = images[0].shape[:2]
    offsets = (np.arange(crop_size) + 0.5) / crop_size - 0.5
    xs, ys = centers[:, :1] + offsets * sides, centers[:, 1:] + offsets * sides
    max_sides = [_MAX_SAMPLING_STEP * crop_size * height / len(image) for image in images[:-1]]
    levels = np.searchsorted(max_sides, sides[:, 0])
    crops = np.empty((len(sides), crop_size, crop_size, 3), np.uint8)
    for level in set(levels.tolist()):
        image, is_here = images[level], levels == level
        rows = (ys[is_here] * (len(image) / height)).astype(np.intp)
        columns = (xs[is_here] * (image.shape[1] / width)).astype(np.intp)
        indices = rows[:, :, None] * image.shape[1] + columns[:, None]
        crops[is_here] = image.reshape(-1, 3).take(indices, axis=0, mode="clip")
    crops[(ys < 0) | (ys >= height)] = 0
    crops.swapaxes(1, 2)[(xs < 0) | (xs >= width)] = 0
    return crops
