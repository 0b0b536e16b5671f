"""The objects in the scenes: as patches to learn from, and as trials to set thresholds on."""

from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.cascade.contrast import REACH, normalised_windows
from facefront.cascade.grid import (
    boxes_at,
    count_windows,
    origins_of,
    positions_in,
    tiles_over,
)
from facefront.cascade.model import Stage
from facefront.cascade.pyramid import build_pyramid
from facefront.cascade.training.patches import Jitter, Patches, cut, draw, join
from facefront.cascade.training.scenes import Scene, resized
from facefront.cascade.training.task import Task
from facefront.cascade.views import matching_levels
from facefront.detection.boxes import box_centers, pairwise_iou, set_aspect_ratio
from facefront.network import passes

# As far as the nearest window can be from an object, and as far as people tilt their heads.
_WINDOW_JITTER = Jitter(shift=0.028, scale=0.065, stretch=0.03, tilt=0.12, wear=0.4)
_WITHIN_REACH = 0.6  # the overlap from which the verifier can correct a window
_CHUNK = 1000


class Trials(NamedTuple):
    """The windows of a real scan that lie on held-out objects. One is enough to find an object."""

    windows: Array
    owners: Int64Array  # which object each window lies on
    objects: int

    def best(self, scores: Float32Array) -> Float64Array:
        """The highest score of each object that still has a window."""
        best: Float64Array = np.full(self.objects, -np.inf)
        np.maximum.at(best, self.owners, scores)
        return best[np.isfinite(best)]

    def passing(self, stage: Stage) -> "Trials":
        passed = passes.scores(stage.network, self.windows) >= stage.threshold
        return Trials(self.windows[passed], self.owners[passed], self.objects)

    @property
    def recall(self) -> float:
        return len(np.unique(self.owners)) / self.objects


def cut_objects(task: Task) -> Patches:
    """Each training object twice: as fine as the verifier sees a large one, and a small one."""
    view = task.settings.view

    def cut_scene(_: None, scene: Scene) -> Patches:
        pyramid = build_pyramid(scene.read(), (4, 4))
        fine = matching_levels(pyramid, scene.boxes, view)
        coarse = np.minimum(fine + 1, len(pyramid.layout) - 1)
        boxes, tilts = np.tile(scene.boxes, (2, 1)), np.tile(scene.tilts, 2)
        return cut(pyramid, np.concatenate([fine, coarse]), boxes, tilts, view)

    return join(task.pool.map(cut_scene, [scene for scene in task.training if len(scene.boxes)]))


def draw_windows(
    task: Task, objects: Patches, count: int, rng: np.random.Generator
) -> Float32Array:
    """`count` normalised windows on the objects. Windows of one object stay together."""
    window, margin = task.settings.window, 2 * REACH
    # Whole cells, with the margin that normalisation reads.
    height, width = (side + 2 * margin + 2 * (side % 2) for side in window)
    top, left = (height - window[0]) // 2, (width - window[1]) // 2
    chosen = np.sort(rng.integers(len(objects.boxes), size=count))
    windows = np.empty((count, window[0] * window[1]), np.float32)

    def draw_chunk(_: None, job: tuple[int, np.random.Generator]) -> None:
        chunk = slice(job[0], job[0] + _CHUNK)
        views, _corrections = draw(
            objects.take(chosen[chunk]),
            job[1],
            window=window,
            shape=(height, width),
            context=(height / window[0], width / window[1]),
            jitter=_WINDOW_JITTER,
            mirror=task.settings.symmetric,
        )
        pixels = np.append(
            np.rint(views).astype(np.uint8), np.zeros(64, np.uint8)
        )  # vectors overrun
        origins = (np.arange(len(views)) * height + top) * width + left
        windows[chunk] = normalised_windows(pixels, origins, np.full(len(views), width), *window)

    starts = range(0, count, _CHUNK)
    task.pool.map(draw_chunk, zip(starts, rng.spawn(len(starts)), strict=True))
    return windows


def draw_trials(task: Task, count: int, rng: np.random.Generator) -> Trials:
    """About `count` held-out objects, each shown at a random size of one to two windows."""
    window = task.settings.window
    scenes = [scene for scene in task.held_out if len(scene.boxes)]
    share = count / sum(len(scene.boxes) for scene in scenes)

    def try_scene(_: None, job: tuple[Scene, np.random.Generator]) -> list[Array]:
        scene, rng = job
        picture, boxes = job[0].read(), set_aspect_ratio(scene.boxes, window)
        chosen = np.resize(rng.permutation(len(boxes)), int(np.ceil(share * len(boxes))))
        return [_windows_on(picture, boxes[index], window, rng) for index in chosen]

    jobs = zip(scenes, rng.spawn(len(scenes)), strict=True)
    found = [windows for part in task.pool.map(try_scene, jobs) for windows in part if len(windows)]
    if not found:
        raise InputError("no window fits any held-out object: the boxes lie outside their pictures")
    owners = np.repeat(np.arange(len(found)), [len(windows) for windows in found])
    return Trials(np.concatenate(found), owners, len(found))


def _windows_on(
    picture: Array, box: Float64Array, window: tuple[int, int], rng: np.random.Generator
) -> Array:
    left, top = np.maximum(box[:2] - box[2:] * rng.uniform(0.5, 0.7, 2), 0).astype(int)
    right, bottom = np.ceil(box[:2] + 1.6 * box[2:]).astype(int)
    scale = window[1] * 2 ** rng.random() / box[2]
    near = picture[top:bottom, left:right]
    near, boxes = resized(near, box[None] - (left, top, 0, 0), np.full(2, scale))
    pyramid = build_pyramid(near, window)
    middle, size = box_centers(boxes)[0], boxes[0, 2:]
    area = np.array([[*(middle - size / 4), *(middle + size / 4), size[0] * 0.8, size[0] * 1.25]])
    tiles = tiles_over(pyramid.layout, *window, area)
    positions = positions_in(tiles, np.arange(count_windows(tiles)))
    closeness = pairwise_iou(boxes_at(positions, window), boxes)[:, 0]
    nearest = np.argsort(-closeness)[:40]
    positions = positions[nearest[closeness[nearest] > _WITHIN_REACH]]
    return normalised_windows(pyramid.pixels, *origins_of(pyramid, positions), *window)
