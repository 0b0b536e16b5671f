"""The CMU+MIT scenes, and recall on them at a number of false detections."""

import numpy as np

from facefront.data.reading import read_data
from facefront.detection.boxes import box_centers
from facefront.media.images import read_gray

FALSE_DETECTIONS = (10, 31, 95)


def read_scenes(data):
    """Return each image's pixels, and its true boxes, by file name."""
    boxes = read_data(data / "cmu_mit" / "faces.csv").boxes_by_image()
    images = {path.name: read_gray(path) for path in boxes}
    return images, {path.name: faces for path, faces in boxes.items()}


def match_detections(detections, truth):
    """Return each detection's score, and whether it is the best one to match a face.

    Detectors frame faces differently, so overlap is no fair rule. A detection matches the nearest
    free face that holds its center, if it is 0.5 to 2.5 times as wide.
    """
    scores, matches = [], []
    for file, rows in detections.items():
        faces, free = truth[file], np.ones(len(truth[file]), bool)
        for row in rows[np.argsort(-rows[:, 4], kind="stable")]:
            offsets, ratios = (
                np.abs(box_centers(faces) - box_centers(row[None, :4])),
                row[2] / faces[:, 2],
            )
            fits = (
                free & (offsets <= faces[:, 2:] / 2).all(axis=1) & (ratios >= 0.5) & (ratios <= 2.5)
            )
            if fits.any():
                free[np.where(fits, np.hypot(*offsets.T), np.inf).argmin()] = False
            scores.append(row[4])
            matches.append(fits.any())
    return np.array(scores), np.array(matches)


def recalls(detections, truth):
    """Return the recall, as text, at each number of false detections in `FALSE_DETECTIONS`."""
    scores, matches = match_detections(detections, truth)
    false = np.append(np.sort(scores[~matches])[::-1], np.full(max(FALSE_DETECTIONS) + 1, -1))
    faces = sum(map(len, truth.values()))
    return [f"{np.sum(scores[matches] > false[k]) / faces:.1%}" for k in FALSE_DETECTIONS]
