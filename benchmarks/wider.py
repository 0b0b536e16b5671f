"""WIDER FACE's validation set, and average precision by that benchmark's rule."""

import csv
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from facefront.detection.boxes import pairwise_iou

LEVELS = ("easy", "medium", "hard")
LEAST_IOU = 0.5
INCLUSIVE = np.array([0, 0, 1, 1])  # the benchmark counts a box's last pixel as well as its first


def is_held_out(path):
    """Tell whether an image is among the sixteenth of each set that never trains a network."""
    return zlib.crc32(Path(path).name.encode()) % 16 == 0


def read_faces(path):
    """For each image's path, rows of x, y, width, height, and a flag for each of `LEVELS`.

    `read_boxes` would skip the few boxes with no area, which the benchmark keeps.
    """
    faces = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            cells = [row[name] for name in ("x", "y", "width", "height", *LEVELS)]
            faces[row["file"]].append(cells)
    return {path.parent / file: np.array(rows, float) for file, rows in faces.items()}


def outcomes(found, faces):
    """For each detection and level: 1 if right, 0 if false, NaN if on a face of a harder level.

    `found` is best first. A detection belongs to the face that it overlaps most, even a taken one.
    """
    overlaps = pairwise_iou(found[:, :4] + INCLUSIVE, faces[:, :4] + INCLUSIVE)
    results, taken = np.zeros((len(found), len(LEVELS))), set()
    for index in np.flatnonzero(overlaps.max(axis=1) >= LEAST_IOU):
        face = overlaps[index].argmax()
        results[index] = np.where(faces[face, 4:] == 1, face not in taken, np.nan)
        taken.add(face)
    return results


def average_precisions(found, faces):
    """AP for each of `LEVELS`. `found` has each image's boxes and scores, best first."""
    results = np.vstack([outcomes(found[path], faces[path]) for path in faces])
    scores = np.concatenate([found[path][:, 4] for path in faces])
    totals = np.vstack(list(faces.values()))[:, 4:].sum(axis=0)
    figures = []
    for level, total in zip(results[np.argsort(-scores, kind="stable")].T, totals, strict=True):
        ranks = 1 + np.flatnonzero(level[~np.isnan(level)])  # of the right detections
        precisions = np.arange(1, len(ranks) + 1) / ranks
        figures.append(float(np.maximum.accumulate(precisions[::-1]).sum() / total))
    return figures
