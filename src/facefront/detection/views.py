"""Cutting what the judge sees out of a pyramid."""

import numpy as np

from facefront.compute.arrays import Bytes, Doubles, Floats, Longs
from facefront.compute.jit import kernel
from facefront.detection.cascade import JUDGE_CONTEXT
from facefront.detection.pyramid import SCALE_STEP, Planes

SPREAD_FLOOR = 2.0  # grey levels


def matching_levels(pyramid: Planes, boxes: Doubles, shape: tuple[int, int]) -> Longs:
    """For each box, the coarsest level with at least a pixel for each of its view's."""
    surplus = JUDGE_CONTEXT * np.sqrt(boxes[:, 2] * boxes[:, 3] / (shape[0] * shape[1]))
    levels: Longs = (np.log(surplus) / np.log(SCALE_STEP)).astype(np.int64)
    return np.minimum(np.maximum(levels, 0), len(pyramid.layout) - 1)


def view_boxes(pyramid: Planes, boxes: Doubles, shape: tuple[int, int]) -> Floats:
    """Each box with its context, as standardised pixels of the given (height, width)."""
    levels = matching_levels(pyramid, boxes, shape)
    x, y, width, height = boxes.T / SCALE_STEP**levels
    frames = np.zeros((len(boxes), 6))
    frames[:, 0], frames[:, 1] = x + width / 2, y + height / 2
    frames[:, 2], frames[:, 5] = width * JUDGE_CONTEXT, height * JUDGE_CONTEXT
    views = resample(pyramid.pixels, pyramid.layout[levels], frames, *shape)
    standardise(views)
    return views


@kernel
def resample(pixels: Bytes, layout: Longs, frames: Doubles, height: int, width: int) -> Floats:
    """A bilinear sample of each plane, whose edges repeat for ever.

    A frame is three (x, y) pairs in its plane: the centre, and the sample's top and left sides.
    The pixel after each plane's last column and row must be readable.
    """
    views = np.empty((len(frames), height, width), np.float32)
    sources = np.empty(width, np.uint32)
    rightwards, downwards = np.empty(width, np.float32), np.empty(width, np.float32)
    for view in range(len(frames)):
        origin, pitch, columns, rows = layout[view]
        plane = pixels[origin:]
        centre_x, centre_y, top_x, top_y, left_x, left_y = frames[view]
        step_x, step_y = np.float32(top_x / width), np.float32(top_y / width)
        zero, last_x, last_y = np.float32(0), np.float32(columns - 1), np.float32(rows - 1)
        for row in range(height):
            across, down = 0.5 / width - 0.5, (row + 0.5) / height - 0.5
            start_x = np.float32(centre_x - 0.5 + across * top_x + down * left_x)
            start_y = np.float32(centre_y - 0.5 + across * top_y + down * left_y)
            for k in range(width):  # apart from the look-ups below, so that it is vectorised
                x, y = start_x + np.float32(k) * step_x, start_y + np.float32(k) * step_y
                x, y = min(x if x > zero else zero, last_x), min(y if y > zero else zero, last_y)
                sources[k] = np.int32(y) * pitch + np.int32(x)
                rightwards[k], downwards[k] = x - np.floor(x), y - np.floor(y)
            for k in range(width):
                above = np.uint64(sources[k])
                below, one = above + np.uint64(pitch), np.uint64(1)
                a, b = np.float32(plane[above]), np.float32(plane[above + one])
                c, d = np.float32(plane[below]), np.float32(plane[below + one])
                upper, lower = a + (b - a) * rightwards[k], c + (d - c) * rightwards[k]
                views[view, row, k] = upper + (lower - upper) * downwards[k]
    return views


def standardise(views: Floats) -> None:
    """Take each view's mean away and divide by its standard deviation, in place."""
    flat = views.reshape(len(views), views.shape[1] * views.shape[2])
    flat -= flat.mean(axis=1, keepdims=True)
    flat /= (np.sqrt(np.vecdot(flat, flat) / flat.shape[1]) + SPREAD_FLOOR)[:, None]
