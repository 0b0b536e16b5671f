"""The detection loss: quality focal loss (Li et al. 2020), GIoU, and L1 on the landmarks."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from facefront.convnet.model import BOX_CHANNELS
from facefront.convnet.scan import LARGEST_LOG_SIZE
from facefront.convnet.training.assignment import NEITHER, assign
from facefront.convnet.training.mosaic import Batch

_BOX_WEIGHT, _LANDMARK_WEIGHT = 2.0, 1.5


def detection_loss(heads: Sequence[Tensor], batch: Batch) -> Tensor:
    """The loss for each cell taken. Each of `heads` is (canvases, channels, grid, grid)."""
    side = batch.pixels.shape[1]
    strides = tuple(side // head.shape[-1] for head in heads)
    outputs = torch.cat([head.permute(0, 2, 3, 1).flatten(1, 2) for head in heads], dim=1).float()
    centres, steps = _cells(side, strides)
    marks_start = outputs.shape[2] - 2 * batch.landmarks.shape[1]
    odds = outputs[..., BOX_CHANNELS:marks_start]
    owners = assign(
        _corners(outputs.detach(), centres, steps).numpy(),
        odds.detach().contiguous().numpy(),
        np.array(strides),
        side,
        batch.canvases,
        batch.boxes,
        batch.classes,
    )
    canvas, cell = np.nonzero(owners >= 0)
    objects, taken = owners[canvas, cell], outputs[canvas, cell]
    true_boxes = torch.from_numpy(batch.boxes[objects]).float()
    iou, giou = _iou_and_giou(_corners(taken, centres[cell], steps[cell]), true_boxes)

    # A cell's confidence learns how well its box fits, so that the best box survives suppression.
    quality = torch.zeros_like(odds)
    quality[canvas, cell, batch.classes[objects]] = iou.detach()
    entropy = functional.binary_cross_entropy_with_logits(odds, quality, reduction="none")
    counted = torch.from_numpy(owners != NEITHER)[..., None]
    loss = (entropy * (odds.sigmoid() - quality).square() * counted).sum()
    loss = loss + _BOX_WEIGHT * (1 - giou).sum()

    if batch.landmarks.size:
        true_marks = torch.from_numpy(batch.landmarks[objects]).float()
        offsets = taken[:, marks_start:].reshape(true_marks.shape) * steps[cell, None]
        sizes = (true_boxes[:, 2:] - true_boxes[:, :2]).mean(dim=1)[:, None, None]
        errors = (centres[cell, None] + offsets - true_marks.nan_to_num()).abs() / sizes
        loss = loss + _LANDMARK_WEIGHT * (errors * true_marks.isfinite()).sum(2).mean(1).sum()
    return loss / max(len(objects), len(outputs))


@cache
def _cells(side: int, strides: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The centre (x, y) and the stride of every cell."""
    centres, steps = [], []
    for stride in strides:
        line = torch.arange(stride / 2, side, stride)
        centres.append(torch.cartesian_prod(line, line).flip(1))
        steps.append(torch.full((len(line) ** 2, 1), float(stride)))
    return torch.cat(centres), torch.cat(steps)


def _corners(outputs: Tensor, centres: Tensor, steps: Tensor) -> Tensor:
    middles = centres + outputs[..., :2] * steps
    radii = outputs[..., 2:BOX_CHANNELS].clamp(max=LARGEST_LOG_SIZE).exp() * steps / 2
    return torch.cat([middles - radii, middles + radii], dim=-1)


def _iou_and_giou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    starts, ends = (first[:, :2], second[:, :2]), (first[:, 2:], second[:, 2:])
    shared = _area((torch.minimum(*ends) - torch.maximum(*starts)).clamp(min=0))
    union = _area(ends[0] - starts[0]) + _area(ends[1] - starts[1]) - shared
    hull = _area(torch.maximum(*ends) - torch.minimum(*starts))
    return shared / union, shared / union - (hull - union) / hull


def _area(sizes: Tensor) -> Tensor:
    return sizes[:, 0] * sizes[:, 1]
