"""The refiner's first weights, its augmented crops and its loss."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from facefront.compute.jit import kernel
from facefront.convnet.model import BOX_CHANNELS, ConvNet, Layer, Scaling, output_strides
from facefront.convnet.training.architecture import random_filters
from facefront.convnet.training.loss import iou_and_giou
from facefront.convnet.training.operators import widen_layer
from facefront.detection.boxes import box_centers, box_sizes

CROP_SIZE = 64  # pixels
FACE_SIZE = 32  # pixels, of the candidate box in a crop
FINE_CHANNELS = 48  # of the layers at stride 8
HIDDEN_CHANNELS = 128
BATCH_CROPS = 384
BOX_WEIGHT = 0.6
TARGET_IOUS = (0.35, 0.6)  # of the refined box with its face, at which the target is 0 and 1
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
NOISE_VALUES = 2**16


def start_refiner(network, rng):
    """Return an untrained refiner: `network` as far as stride 32, widened, and a dense layer."""
    strides = output_strides(network.layers)
    layers = tuple(layer.astype(np.float32) for layer in network.layers[: strides.index(32) + 1])
    for index, layer in enumerate(layers):
        if strides[index] == 8 and layer.channels < FINE_CHANNELS:
            layers = widen_layer(layers, index, FINE_CHANNELS - layer.channels, rng)
    filters = random_filters(rng, HIDDEN_CHANNELS, layers[-1].channels, 2)
    dense = Layer((len(layers) - 1,), filters, np.zeros(HIDDEN_CHANNELS, np.float32), stride=2)
    biases = np.float32([0, 0, *[math.log(FACE_SIZE / CROP_SIZE)] * 2, 0])
    weights = np.zeros((len(biases), HIDDEN_CHANNELS, 1, 1), np.float32)
    head = Layer((len(layers),), weights, biases, is_head=True)
    scaling = Scaling(CROP_SIZE, FACE_SIZE, FACE_SIZE)
    return ConvNet((*layers, dense, head), scaling, network.class_names)


class CropBatch(NamedTuple):
    """Augmented crops of some `rows` of the candidates, and the boxes of those that show a face."""

    images: np.ndarray
    rows: np.ndarray
    face_indices: np.ndarray
    boxes: np.ndarray  # xyxy, in crop sides from the crop's center


class CropLoader:
    """An endless source of augmented crops of `candidates`, in place of a `MosaicLoader`.

    `errors` holds the refiner's recent error on each candidate, which `refiner_loss` keeps up to
    date. Those that it already gets right are drawn a fifth as often as those that it gets wrong.
    """

    def __init__(self, candidates, errors, rng, batch_crops=BATCH_CROPS):
        self.batch_pixels = batch_crops * CROP_SIZE**2
        self._candidates, self._rng, self._count = candidates, rng, batch_crops
        self._errors, self._ends = errors, np.cumsum(candidates.sides**2)
        self._noise = rng.standard_normal(2 * NOISE_VALUES, np.float32)

    def next_batch(self, single_view_fraction=0.0):
        """Draw a `CropBatch`."""
        candidates, rng, count = self._candidates, self._rng, self._count
        weights = candidates.weights * (1 + 8 * np.minimum(self._errors, 0.5))
        rows = rng.choice(len(weights), count, p=weights / weights.sum())
        boxes, faces = candidates.boxes[rows], candidates.faces[rows]
        sizes = box_sizes(boxes)
        centers = box_centers(boxes) + rng.normal(0, 0.05, (count, 2)) * sizes[:, None]
        is_background = candidates.ious[rows] < 0.1
        to_patch = self._random_matrices(sizes, is_background)
        colors = self._random_colors()
        noise_scales = rng.uniform(0, 8, count) * (rng.random(count) < 0.15)
        crops = np.empty((count, CROP_SIZE, CROP_SIZE, 3), np.float32)
        for index, row in enumerate(rows):
            side, end = candidates.sides[row], self._ends[row]
            patch = candidates.pixels[end - side**2 : end].reshape(side, side)
            noise = self._noise[rng.integers(NOISE_VALUES) :], np.float32(noise_scales[index])
            warp_nearest(
                patch, to_patch[index], centers[index], colors[index], *noise, crops[index]
            )
        # Backgrounds are covered too, or the seam would give a face away.
        chances = np.where(is_background, 0.1, 0.4 * (candidates.confidences[rows] > 0.8))
        covers = crops[is_background]
        for index in np.flatnonzero(rng.random(count) < chances * (sizes > 24))[: len(covers)]:
            self._occlude(crops[index], covers[rng.integers(len(covers))])
        for index in np.flatnonzero(rng.random(count) < np.where(sizes > 24, 0.15, 0.04)):
            self._cut_edges(crops[index])

        (has_face,) = faces[:, 2].nonzero()
        to_crop, faces = np.linalg.inv(to_patch[has_face]) / CROP_SIZE, faces[has_face]
        middles = np.einsum("nij,nj->ni", to_crop, box_centers(faces) - centers[has_face])
        radii = np.linalg.norm(to_crop * faces[:, None, 2:], axis=2) / 2  # of the inscribed ellipse
        return CropBatch(crops, rows, has_face, np.hstack([middles - radii, middles + radii]))

    def _random_matrices(self, sizes, is_background):
        """Draw (n, 2, 2) maps from crop to patch, which zoom, stretch, mirror and tilt."""
        rng, count = self._rng, self._count
        spreads = rng.choice([0, 7, 30], count, p=[0.4, 0.48, 0.12])  # degrees
        is_turned = is_background & (rng.random(count) < 0.12)  # as `rotations` shows it
        angles = np.radians(rng.normal(0, spreads) + 90 * rng.integers(1, 4, count) * is_turned)
        zooms, stretches = rng.lognormal(0, 0.07, count), rng.lognormal(0, 0.04, count)
        steps = np.array([stretches * rng.choice([-1, 1], count), 1 / stretches])
        cosines, sines = np.cos(angles), np.sin(angles)
        matrices = np.array([[cosines, -sines], [sines, cosines]]) * steps * zooms * sizes
        return matrices.transpose(2, 0, 1).copy() / FACE_SIZE

    def _random_colors(self):
        """Draw (n, 3, 4) matrices on (r, g, b, 1) that jitter saturation, tint and brightness."""
        rng, shape = self._rng, (self._count, 1, 1)
        has_color, is_dark = rng.random(shape) > 0.12, rng.random(shape) < 0.06
        saturations = rng.lognormal(0, 0.2, shape) * has_color
        gains = rng.lognormal(0, 0.17, shape) * np.where(is_dark, rng.uniform(0.25, 0.6, shape), 1)
        contrasts = rng.lognormal(-0.03, 0.13, shape)
        tints = rng.lognormal(0, 0.06, (self._count, 3, 1)) ** has_color
        mixing = (1 - saturations) * LUMA_WEIGHTS + saturations * np.eye(3)
        offsets = np.repeat(110 * (1 - contrasts), 3, axis=1)
        return (gains * np.dstack([mixing * contrasts * tints, offsets])).astype(np.float32)

    def _occlude(self, crop, cover):
        """Copy an oval of another crop, which may show a hand or a cap, over one side of a box."""
        angle, radii = self._rng.uniform(0, 2 * np.pi), self._rng.uniform(0.4, 0.9, 2)
        center = np.array([np.cos(angle), np.sin(angle)]) * (radii + self._rng.uniform(-0.1, 0.2))
        positions = (np.arange(CROP_SIZE) - CROP_SIZE / 2) / FACE_SIZE
        across, down = ((positions - center[:, None]) / radii[:, None]) ** 2
        is_covered = across + down[:, None] < 1
        crop[is_covered] = cover[is_covered]

    def _cut_edges(self, crop):
        """Cut a crop down to about its box, and pad it again with black or with its edges."""
        gain = self._rng.random() < 0.6
        for turns in np.flatnonzero(self._rng.random(4) < 0.85):
            width = int(CROP_SIZE / 2 - FACE_SIZE * self._rng.uniform(0.4, 0.75))
            turned = np.rot90(crop, turns)
            turned[:width] = gain * turned[width]


@kernel
def warp_nearest(patch, matrix, center, colors, noise, noise_scale, crop):
    """Fill `crop` with the nearest pixels of a patch, as `sample_crops` does, and recolor them."""
    last = len(patch) - 1
    for y in range(CROP_SIZE):
        for x in range(CROP_SIZE):
            right, down = x + 0.5 - CROP_SIZE / 2, y + 0.5 - CROP_SIZE / 2
            column = min(max(int(matrix[0, 0] * right + matrix[0, 1] * down + center[0]), 0), last)
            row = min(max(int(matrix[1, 0] * right + matrix[1, 1] * down + center[1]), 0), last)
            pixel, grain = patch[row, column], noise_scale * noise[row * len(patch) + column]
            red, green = np.float32(pixel & 255), np.float32(pixel >> 8 & 255)
            blue = np.float32(pixel >> 16 & 255)
            for channel in range(3):
                value = colors[channel, 0] * red + colors[channel, 1] * green + grain
                value += colors[channel, 2] * blue + colors[channel, 3]
                crop[y, x, channel] = min(max(value, np.float32(0)), np.float32(255))


def refiner_loss(errors, head_outputs, batch):
    """Return the L1 loss of the boxes plus the log loss of their fit, and update `errors`."""
    outputs = head_outputs[0].flatten(1)
    true_boxes, faces = torch.from_numpy(batch.boxes).float(), outputs[batch.face_indices]
    centers, log_sizes = faces[:, :2], faces[:, 2:BOX_CHANNELS]
    true_sizes = true_boxes[:, 2:] - true_boxes[:, :2]
    shifts = (2 * centers - true_boxes[:, :2] - true_boxes[:, 2:]) / true_sizes
    box_loss = (shifts.abs() + (log_sizes - true_sizes.log()).abs()).sum() / len(outputs)

    radii = log_sizes.clamp(max=1).exp() / 2
    ious, _ = iou_and_giou(torch.cat([centers - radii, centers + radii], 1).detach(), true_boxes)
    targets, (low, high) = torch.zeros(len(outputs)), TARGET_IOUS
    targets[batch.face_indices] = ((ious - low) / (high - low)).clamp(0, 1)
    logits = outputs[:, BOX_CHANNELS]
    latest = (logits.detach().sigmoid() - targets).abs().numpy()
    errors[batch.rows] = (errors[batch.rows] + 2 * latest) / 3
    return functional.binary_cross_entropy_with_logits(logits, targets) + BOX_WEIGHT * box_loss
