"""Which faces each detector finds at its everyday threshold. Each function gives a table's rows."""

from functools import partial

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.face_entrants import all_candidates
from benchmarks.wider import is_held_out
from facefront.data.boxes import read_boxes
from facefront.data.reading import read_data
from facefront.detection.boxes import pairwise_iou
from facefront.detection.detections import Detections
from facefront.detection.metrics import AREAS, match_detections
from facefront.media.images import read_rgb, to_rgb
from recipes.face_data import DOUBTFUL_VOTE
from recipes.teacher import LABELS_FOLDER

WIDTHS = (0, 10, 16, 32, 64, 128, 256)  # the lower ends of the ranges, in pixels
WIDER_LABELS = {
    "pose": {"0": "Typical pose", "1": "Atypical pose"},
    "occlusion": {"0": "Not occluded", "1": "Partly occluded", "2": "Heavily occluded"},
}
TILTS = (15, 25, 35, 45)  # degrees
SIDES = (24, 20, 17, 14, 10)  # pixels
SAMPLE = 400  # near-frontal faces, for tilt and size


def accepted(entrants, images):
    """For each entrant and image, the candidates that reach the entrant's threshold."""
    return [
        [found[name][found[name][:, 4] >= entrant.threshold] for name in images]
        for entrant, found in zip(entrants, all_candidates(entrants, images), strict=True)
    ]


def recall_rows(groups, is_found):
    """`groups` maps names to masks of the faces, and `is_found` is (entrants, faces)."""
    return [
        [name, f"{mask.sum():,}", *map("{:.1%}".format, is_found[:, mask].mean(axis=1))]
        for name, mask in groups.items()
        if mask.any()
    ]


def held_out_rows(entrants, path):
    """By size, pose and occlusion, on the held-out images of WIDER's training CSV."""
    images = [image for image in read_boxes(path).images if is_held_out(image.path)]
    readers = {f"wider/{one.path.name}": partial(read_rgb, one.path) for one in images}
    is_found, false = [], []
    for found in accepted(entrants, readers):
        detections = [Detections(r[:, :4], r[:, 4], np.zeros(len(r), int)) for r in found]
        matches = match_detections(images, detections, np.array([0.5]), [AREAS["all"]])
        faces = np.arange(len(matches.true_classes))
        is_found.append(np.isin(faces, matches.claimed[matches.true]))
        false.append(f"{matches.false.sum():,}")

    counted = ~np.concatenate([one.ignored for one in images])
    ranges = np.digitize(np.concatenate([one.boxes[:, 2] for one in images]), WIDTHS[1:])
    groups = {"All": counted}
    for index, (least, end) in enumerate(zip(WIDTHS, [*WIDTHS[1:], None], strict=True)):
        name = f"{least} to {end - 1} pixels wide" if end else f"{least} pixels or wider"
        groups[name] = counted & (ranges == index)
    for column, names in WIDER_LABELS.items():
        cells = np.concatenate([one.columns.get(column, []) for one in images])
        groups |= {name: counted & (cells == value) for value, name in names.items()}
    last = [f"False detections in {len(images):,} images", "", *false]
    return [*recall_rows(groups, np.array(is_found)), last]


def hands_row(entrants, root):
    """Count false boxes in the held-out images of hands: those that no outside teacher supports."""
    votes = pd.read_csv(LABELS_FOLDER / "hands.csv.gz")
    votes = votes[votes.file.map(is_held_out)]
    faces = votes[votes[["yunet", "centerface"]].mean(axis=1) >= DOUBTFUL_VOTE]
    files = sorted(set(votes.file))
    boxes = [faces[faces.file == file][["x", "y", "width", "height"]].to_numpy() for file in files]
    counts = [
        sum(
            (pairwise_iou(rows[:, :4], known).max(axis=1, initial=0) < 0.3).sum()
            for rows, known in zip(found, boxes, strict=True)
        )
        for found in accepted(entrants, {file: partial(read_rgb, root / file) for file in files})
    ]
    return [f"False detections in {len(files)} images of hands", "", *counts]


def fairface_rows(entrants, path):
    """Two tables: by the data set's subgroups; and by turn, tilt and size."""
    faces = read_data(path)
    crops = [Image.fromarray(padded(faces.load_image(row))) for row in range(len(faces))]
    is_found = centres_found(entrants, "as it is", crops)

    groups = {"All": np.ones(len(faces), bool)}
    for column in ("gender", "race", "age"):
        cells = faces.column(column)
        groups |= {f"{column} {value}": cells == value for value in sorted(set(cells))}

    turn = turn_of(faces.landmarks)
    poses = {
        "Frontal (nose offset under 0.2)": turn < 0.2,
        "Turned (0.2 to 0.4)": (turn >= 0.2) & (turn < 0.4),
        "Near or in profile (over 0.4), or no landmarks": ~(turn < 0.4),
    }
    rows = recall_rows(poses, is_found)
    frontal = [crops[row] for row in np.flatnonzero(turn < 0.2)[:SAMPLE]]
    changes = {
        f"Frontal, tilted {angle} degrees": [crop.rotate(angle, Image.BICUBIC) for crop in frontal]
        for angle in TILTS
    } | {
        f"Frontal, the crop {side} px wide": [crop.resize((2 * side, 2 * side)) for crop in frontal]
        for side in SIDES
    }
    for name, changed in changes.items():
        everyone = {name: np.ones(len(changed), bool)}
        rows += recall_rows(everyone, centres_found(entrants, name, changed))
    return recall_rows(groups, is_found), rows


def padded(face):
    """A crop with half its width of repeated edge on every side."""
    return np.pad(face, face.shape[1] // 2, mode="edge")


def centres_found(entrants, change, crops):
    """(entrants, crops): whether a box lies over the centre of each square crop."""

    def is_covered(rows, centre):
        return ((rows[:, :2] <= centre) & (centre <= rows[:, :2] + rows[:, 2:4])).all(1).any()

    readers = {f"fairface/{change}/{k}": partial(to_rgb, crop) for k, crop in enumerate(crops)}
    centres = [crop.width / 2 for crop in crops]
    return np.array(
        [list(map(is_covered, found, centres)) for found in accepted(entrants, readers)]
    )


def turn_of(landmarks):
    """How far the nose is to one side of the eyes, in eye-to-mouth distances."""
    eyes, mouth = landmarks[:, :2].mean(axis=1), landmarks[:, 3:].mean(axis=1)
    return np.abs(landmarks[:, 2] - eyes)[:, 0] / np.linalg.norm(mouth - eyes, axis=1)
