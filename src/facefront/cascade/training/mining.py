"""Looking through the training pictures for what the cascade so far takes for objects."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from facefront.base.arrays import BoolArray, Float32Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.cascade.contrast import normalised_windows
from facefront.cascade.finder import Verifying, propose
from facefront.cascade.grid import (
    EVERYWHERE,
    boxes_at,
    count_windows,
    origins_of,
    positions_in,
    tiles_over,
)
from facefront.cascade.model import Stage
from facefront.cascade.pyramid import Planes, build_pyramid
from facefront.cascade.scan import compile_stages, scan
from facefront.cascade.training.patches import Patches, cut, join
from facefront.cascade.training.scenes import LARGEST_VARIATION, Scene, vary
from facefront.cascade.training.task import Task
from facefront.cascade.views import matching_levels
from facefront.detection.boxes import pairwise_iou

MOST_OVERLAP = 0.2  # of a negative with any object
_SCENES_AT_ONCE = 200

_Find = TypeVar("_Find")
_Miner = Callable[[Planes, Float64Array, int, np.random.Generator], _Find]


def mine_windows(
    task: Task, stages: Sequence[Stage], wanted: int, passes: int, rng: np.random.Generator
) -> Float32Array:
    """Up to `wanted` normalised windows that hold no object and pass the `stages`.

    Windows of one picture stay together.
    """
    window = task.settings.window
    program = compile_stages(stages, window) if stages else None

    def mine(
        pyramid: Planes, objects: Float64Array, quota: int, rng: np.random.Generator
    ) -> Float32Array:
        tiles = tiles_over(pyramid.layout, *window, EVERYWHERE)
        if program is None:
            positions = positions_in(tiles, _some(count_windows(tiles), quota, rng))
        else:
            positions, _ = scan(program, *pyramid, tiles)
            positions = positions[_some(len(positions), quota, rng)]
        positions = positions[_clear_of(objects, boxes_at(positions, window))]
        return normalised_windows(pyramid.pixels, *origins_of(pyramid, positions), *window)

    windows, found = np.empty((wanted, window[0] * window[1]), np.float32), 0
    for part in _explore(task, mine, wanted, passes, rng, bold=False):
        part = part[: wanted - found]
        windows[found : found + len(part)] = part
        found += len(part)
        task.report("Mining windows", found, wanted, "")
        if found == wanted:
            return windows
    if not stages and found < wanted // 4:
        raise InputError(
            f"found only {found:,} of the {wanted:,} negatives wanted: add background pictures, "
            "or lower the effort"
        )
    return windows[:found]


def mine_patches(
    task: Task,
    stages: Sequence[Stage],
    verifier: Verifying | None,
    hard: tuple[float, float],
    wanted: int,
    passes: int,
    rng: np.random.Generator,
) -> Patches:
    """Up to `wanted` false proposals; given a `verifier`, those whose log odds are within `hard`.

    Whatever scores higher is too good to be false: an object that nobody boxed, or one that a bold
    variation made. Without a verifier to say so, variations are not bold.
    """
    window, view = task.settings.window, task.settings.view
    program = compile_stages(stages, window)

    def mine(
        pyramid: Planes, objects: Float64Array, quota: int, rng: np.random.Generator
    ) -> Patches:
        boxes = propose(program, window, pyramid)
        boxes = boxes[_clear_of(objects, boxes)]
        if verifier is not None:
            odds, boxes = verifier(pyramid, boxes)
            boxes = boxes[(hard[0] < odds) & (odds < hard[1]) & _clear_of(objects, boxes)]
        boxes = boxes[_some(len(boxes), quota, rng)]
        return cut(
            pyramid, matching_levels(pyramid, boxes, view), boxes, np.zeros(len(boxes)), view
        )

    parts, found = [], 0
    for part in _explore(task, mine, wanted, passes, rng, bold=verifier is not None):
        parts.append(part)
        found += len(part.boxes)
        task.report("Mining for the verifier", min(found, wanted), wanted, "")
        if found >= wanted:
            break
    return join(parts)


def _explore(
    task: Task,
    mine: _Miner[_Find],
    wanted: int,
    passes: int,
    rng: np.random.Generator,
    *,
    bold: bool,
) -> Iterator[_Find]:
    """What `mine` finds in variations of the scenes, each allowed its area's share of `wanted`."""
    settings = task.settings

    def visit(_: None, job: tuple[Scene, int, np.random.Generator]) -> _Find:
        scene, quota, rng = job
        picture, objects = vary(scene, rng, symmetric=settings.symmetric, bold=bold)
        return mine(build_pyramid(picture, settings.window), objects, quota, rng)

    for _ in range(passes):
        scenes = _one_pass(task.training, rng)
        areas = np.minimum([scene.pixels for scene in scenes], LARGEST_VARIATION)
        quotas = np.ceil(wanted * areas / areas.sum()).astype(int).tolist()
        jobs = list(zip(scenes, quotas, rng.spawn(len(scenes)), strict=True))
        for first in range(0, len(jobs), _SCENES_AT_ONCE):
            yield from task.pool.map(visit, jobs[first : first + _SCENES_AT_ONCE])


def _one_pass(scenes: list[Scene], rng: np.random.Generator) -> list[Scene]:
    """Shuffled scenes. Close-ups offer little but parts of objects, so only some take part."""
    close_ups = [scene for scene in scenes if scene.is_close_up]
    chosen = [scene for scene in scenes if not scene.is_close_up]
    chosen += [close_ups[k] for k in _some(len(close_ups), 2 * len(chosen) or len(scenes), rng)]
    return [chosen[k] for k in rng.permutation(len(chosen))]


def _some(count: int, most: int, rng: np.random.Generator) -> Int64Array:
    return rng.choice(count, min(count, most), replace=False)


def _clear_of(objects: Float64Array, boxes: Float64Array) -> BoolArray:
    return np.asarray(pairwise_iou(boxes, objects).max(axis=1, initial=0) < MOST_OVERLAP)
