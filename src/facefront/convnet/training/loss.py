"""The detection loss, and the assignment of ground-truth objects to grid cells.

The loss is quality focal loss (Li et al. 2020), plus GIoU on boxes and L1 on landmarks. Assignment
follows SimOTA (Ge, Liu, Wang, Li and Sun 2021): an object takes the few cells that predict it best
so far, and takes more of them the better their boxes fit. Boxes in this module are xyxy.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from facefront.base.arrays import Float32Array, Float64Array, Int64Array
from facefront.compute.jit import inline_without_refcounts, kernel
from facefront.convnet.model import BOX_CHANNELS, MAX_LOG_SIZE
from facefront.convnet.training.mosaic import MosaicBatch
from facefront.convnet.training.tiles import IGNORED

_BOX_WEIGHT = 1.25
_LANDMARK_WEIGHT = 0.75
_MIN_TAUGHT_CONFIDENCE = 0.15  # of a teacher's cell, for its box to be learned

# In place of an object's index, for a cell.
_BACKGROUND = -1
_NO_LOSS = -2

_CENTER_RADIUS = 1.6  # strides from an object's center, along each axis, of its candidate cells
_MIN_CELLS_ACROSS = 1.5  # an object, at the strides that may predict it
_MAX_CELLS_ACROSS = 8.0
_TOP_IOUS = 9  # their sum is the number of cells that an object takes
_IGNORE_IOU = 0.3  # with an ignored box
_IGNORE_INSIDE_FRACTION = 0.6  # of a predicted box, in an ignored region


def detection_loss(head_outputs: Sequence[Tensor], batch: MosaicBatch) -> Tensor:
    """Compute a batch's scalar loss, divided by the number of cells assigned to objects.

    Each of `head_outputs` has the shape (mosaics, channels, grid, grid).
    """
    side = batch.images.shape[1]
    outputs, strides = _join_heads(head_outputs, side)
    centers, cell_strides = _grid_cells(side, strides)
    landmarks_start = outputs.shape[2] - 2 * batch.landmarks.shape[1]
    logits = outputs[..., BOX_CHANNELS:landmarks_start]
    all_boxes = _decode_boxes(outputs.detach(), centers, cell_strides).numpy()
    predictions = all_boxes, logits.detach().contiguous().numpy(), np.array(strides), side
    targets = _assign_cells(*predictions, batch.image_indices, batch.boxes, batch.classes)
    image, cell = np.nonzero(targets >= 0)
    objects, positives = targets[image, cell], outputs[image, cell]
    centers, cell_strides = centers[cell], cell_strides[cell]
    true_boxes = torch.from_numpy(batch.boxes[objects]).float()
    iou, giou = iou_and_giou(_decode_boxes(positives, centers, cell_strides), true_boxes)

    # A cell's confidence learns how well its box fits, so that the best box survives NMS.
    quality = torch.zeros_like(logits)
    quality[image, cell, batch.classes[objects]] = iou.detach()
    has_loss = torch.from_numpy(targets != _NO_LOSS)[..., None]
    loss = (_quality_focal_loss(logits, quality) * has_loss).sum()
    loss = loss + _BOX_WEIGHT * (1 - giou).sum()

    if batch.landmarks.size:
        true_points = torch.from_numpy(batch.landmarks[objects]).float()
        offsets = positives[:, landmarks_start:].reshape(true_points.shape) * cell_strides[:, None]
        sizes = (true_boxes[:, 2:] - true_boxes[:, :2]).mean(dim=1)[:, None, None]
        errors = (centers[:, None] + offsets - true_points.nan_to_num()).abs() / sizes
        loss = loss + _LANDMARK_WEIGHT * (errors * true_points.isfinite()).sum(2).mean(1).sum()
    return loss / max(len(objects), len(outputs))


def distillation_loss(
    head_outputs: Sequence[Tensor], teacher_outputs: Sequence[Tensor], batch: MosaicBatch
) -> Tensor:
    """Compute a batch's scalar loss against a teacher's outputs, on `detection_loss`'s scale.

    Every cell learns the teacher's confidences. Those where it sees an object learn its box and
    landmarks too, in proportion to its confidence.
    """
    side = batch.images.shape[1]
    (outputs, strides), (taught, _) = (
        _join_heads(h, side) for h in (head_outputs, teacher_outputs)
    )
    landmarks_start = outputs.shape[2] - 2 * batch.landmarks.shape[1]
    confidences = taught[..., BOX_CHANNELS:landmarks_start].sigmoid()
    loss = _quality_focal_loss(outputs[..., BOX_CHANNELS:landmarks_start], confidences).sum()

    best = confidences.amax(dim=2)
    image, cell = torch.nonzero(best > _MIN_TAUGHT_CONFIDENCE, as_tuple=True)
    outputs, taught, weights = outputs[image, cell], taught[image, cell], best[image, cell]
    grid = [values[cell] for values in _grid_cells(side, strides)]
    _, giou = iou_and_giou(_decode_boxes(outputs, *grid), _decode_boxes(taught, *grid))
    errors = _BOX_WEIGHT * (1 - giou)
    if batch.landmarks.size:
        offsets = (outputs - taught)[:, landmarks_start:].abs().mean(dim=1)
        errors = errors + 2 * _LANDMARK_WEIGHT * offsets / taught[:, 2:BOX_CHANNELS].exp().mean(1)
    return (loss + (weights * errors).sum()) / max(float(weights.sum()), len(batch.images))


def _join_heads(head_outputs: Sequence[Tensor], side: int) -> tuple[Tensor, tuple[int, ...]]:
    """Return the heads' outputs on mosaics of `side` as (mosaics, cells, channels), and strides."""
    outputs = torch.cat([head.permute(0, 2, 3, 1).flatten(1, 2) for head in head_outputs], 1)
    return outputs, tuple(side // head.shape[-1] for head in head_outputs)


def _quality_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute each logit's cross-entropy with a target from 0 to 1, times their squared gap."""
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return entropy * (logits.sigmoid() - targets).square()


@cache
def _grid_cells(side: int, strides: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return the (cells, 2) centers and (cells, 1) strides of all heads' cells in a mosaic."""
    lines = [torch.arange(stride / 2, side, stride) for stride in strides]
    centers = torch.cat([torch.cartesian_prod(line, line).flip(1) for line in lines])
    return centers, torch.cat([2 * line[:1].expand(len(line) ** 2, 1) for line in lines])


def _decode_boxes(outputs: Tensor, centers: Tensor, strides: Tensor) -> Tensor:
    """Convert the raw outputs of cells with these centers and strides to xyxy boxes, in pixels."""
    box_centers = centers + outputs[..., :2] * strides
    half_sizes = outputs[..., 2:BOX_CHANNELS].clamp(max=MAX_LOG_SIZE).exp() * strides / 2
    return torch.cat([box_centers - half_sizes, box_centers + half_sizes], dim=-1)


def iou_and_giou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the IoU and the generalized IoU of corresponding rows of two (n, 4) xyxy tensors."""
    starts, ends = (first[:, :2], second[:, :2]), (first[:, 2:], second[:, 2:])
    shared = _area((torch.minimum(*ends) - torch.maximum(*starts)).clamp(min=0))
    union = _area(ends[0] - starts[0]) + _area(ends[1] - starts[1]) - shared
    hull = _area(torch.maximum(*ends) - torch.minimum(*starts))
    return shared / union, shared / union - (hull - union) / hull


def _area(sizes: Tensor) -> Tensor:
    """Multiply the width and height in each row of a (n, 2) tensor."""
    return sizes[:, 0] * sizes[:, 1]


@kernel
def _assign_cells(
    predicted: Float32Array,
    logits: Float32Array,
    strides: Int64Array,
    side: int,
    image_indices: Int64Array,
    boxes: Float64Array,
    classes: Int64Array,
) -> Int64Array:
    """Assign each (image, cell) the index of the object it should predict, by SimOTA.

    Other cells get `_BACKGROUND`, or `_NO_LOSS` if they predict an ignored box. Cells run row by
    row through the square grid of each of `strides`. `predicted` holds their boxes and `logits`
    their class logits. The last three arrays are those of a `MosaicBatch`.
    """
    targets = np.full(predicted.shape[:2], _BACKGROUND, np.int64)
    best_costs = np.full(predicted.shape[:2], np.inf)
    capacity = 16 * len(strides)
    cells, ious, costs = np.empty(capacity, np.int64), np.empty(capacity), np.empty(capacity)
    for index in range(len(boxes)):
        image, box = image_indices[index], boxes[index]
        if classes[index] < 0:
            _ignore_cells(predicted[image], box, classes[index] == IGNORED, targets[image])
            continue
        x, y, size = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, np.sqrt(_box_area(box))
        count = start = 0
        for stride in strides:
            grid = side // stride
            is_fine_enough = size >= _MIN_CELLS_ACROSS * stride or stride == strides.min()
            is_coarse_enough = size <= _MAX_CELLS_ACROSS * stride or stride == strides.max()
            if is_fine_enough and is_coarse_enough:
                for row in _central_cells(box[1], box[3], stride, grid):
                    for column in _central_cells(box[0], box[2], stride, grid):
                        cells[count] = cell = start + row * grid + column
                        shared = _intersection(predicted[image, cell], box)
                        iou = shared / (_box_area(predicted[image, cell]) + size**2 - shared)
                        distance = np.hypot(column + 0.5 - x / stride, row + 0.5 - y / stride)
                        class_loss = np.logaddexp(0, -logits[image, cell, classes[index]])
                        costs[count] = -3 * np.log(iou + 1e-6) + 0.5 * (class_loss + distance)
                        ious[count] = iou
                        count += 1
            start += grid**2
        dynamic_k = max(1, round(np.sort(ious[:count])[-_TOP_IOUS:].sum()))
        for best in np.argsort(costs[:count])[:dynamic_k]:
            if costs[best] < best_costs[image, cells[best]]:
                best_costs[image, cells[best]], targets[image, cells[best]] = costs[best], index
    return targets


@inline_without_refcounts
def _ignore_cells(
    predicted: Float32Array, box: Float64Array, is_region: bool, targets: Int64Array
) -> None:
    """Mark in `targets` the background cells that get no loss, because of an ignored xyxy `box`.

    Those are the cells whose `predicted` box matches `box` or, if `is_region`, lies inside it.
    """
    for cell in range(len(targets)):
        shared, area = _intersection(predicted[cell], box), _box_area(predicted[cell])
        is_same = shared > _IGNORE_IOU * (area + _box_area(box) - shared)
        is_inside = is_region and shared > _IGNORE_INSIDE_FRACTION * area
        if targets[cell] == _BACKGROUND and (is_same or is_inside):
            targets[cell] = _NO_LOSS


@inline_without_refcounts
def _central_cells(start: float, end: float, stride: int, grid: int) -> range:
    """Return the cells along one axis that are near the middle of the pixels `start` to `end`."""
    center = (start + end) / 2 / stride
    radius = min(_CENTER_RADIUS, max(0.75, (end - start) / 2 / stride))
    return range(max(0, int(np.ceil(center - radius - 0.5))), min(grid, int(center + radius + 0.5)))


@inline_without_refcounts
def _intersection(first: Float32Array, second: Float64Array) -> float:
    """Compute the area that two xyxy boxes share."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    return max(width, 0.0) * max(height, 0.0)


@inline_without_refcounts
def _box_area(box: Float32Array | Float64Array) -> float:
    """Compute the area of an xyxy box."""
    return (box[2] - box[0]) * (box[3] - box[1])  # type: ignore[no-any-return]
