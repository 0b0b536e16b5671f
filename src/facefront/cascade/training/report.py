"""The report of `train-detector`: sheets of its objects and of its worst false detections."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.cascade.training.loop import Outcome
from facefront.cascade.training.scenes import Scene
from facefront.detection.boxes import box_centers, set_aspect_ratio
from facefront.reports.page import Summary, render
from facefront.reports.tiles import Tile, png_data_uri
from facefront.reports.writing import write_report
from facefront.vision.alignment import similarity_matrices
from facefront.vision.warping import cut_windows

_MOST_OBJECTS, _MOST_NEGATIVES = 32, 24  # whole lines of the page
_TILE_SIDE = 104  # pixels
_MARGIN = 0.18  # of a tile, on each side of the box


def report_detector(
    folder: Path, summary: Summary, scenes: Sequence[Scene], outcome: Outcome
) -> None:
    window = outcome.cascade.window

    def page() -> str:
        negatives = [
            Tile(crop(scene, box, 0.0, window), _verdict(score, summary["threshold"]), scene.name)
            for score, scene, box in outcome.mistakes[:_MOST_NEGATIVES]
        ]
        objects = _objects(scenes, window)
        return render(summary, folder, objects=objects, negatives=negatives, margin=_MARGIN)

    write_report(folder, page)


def crop(scene: Scene, box: Float64Array, tilt: float, window: tuple[int, int]) -> str:
    """A box as training frames it, upright and in the window's proportions, with a margin."""
    height, width = (math.ceil(_TILE_SIDE * side / max(window)) for side in window)
    span = set_aspect_ratio(box[None], window)[:, 2] / (1 - 2 * _MARGIN)
    turn = span / width * np.exp(1j * tilt)
    corner = box_centers(box[None]) @ (1, 1j) - turn * complex(width, height) / 2
    pixels = cut_windows(scene.read(), similarity_matrices(turn, corner), (height, width))[0]
    return png_data_uri(np.rint(pixels).astype(np.uint8))


def _objects(scenes: Sequence[Scene], window: tuple[int, int]) -> list[Tile]:
    """Evenly spread, so that each source of positives shows."""
    objects = [(one, *pose) for one in scenes for pose in zip(one.boxes, one.tilts, strict=True)]
    spread = np.linspace(0, len(objects) - 1, min(len(objects), _MOST_OBJECTS)).astype(int)
    return [
        Tile(crop(scene, box, tilt, window), detail=scene.name)
        for scene, box, tilt in (objects[index] for index in spread)
    ]


def _verdict(score: float, threshold: float) -> str:
    return f"{score:.2f}, {'detected' if score >= threshold else 'rejected'}"
