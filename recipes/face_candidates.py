"""The refiner's training set: a patch of image around each candidate box of a scan."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from facefront.convnet.pyramid import resize_image
from facefront.detection.boxes import box_centers, box_sizes, pairwise_iou
from facefront.detection.model import Limits
from facefront.media.images import read_rgb

MIN_CONFIDENCE = 0.012  # of a candidate
FACE_IOU = 0.3  # from which a candidate should be moved onto a face
IGNORE_IOU = 0.2  # with a box that is neither face nor background
MAX_FACES = 50  # for each scan
MAX_FALSE_BOXES = 30
PATCH_MARGIN = 1.25  # box sizes, on each side of the center
MAX_PATCH_SIDE = 92  # pixels
SHRUNK_FRACTION = 0.6  # of WIDER's images are also halved; the rest are also scanned as by `fast`


class Candidates(NamedTuple):
    """Square patches, with a row of each other array for each. Boxes are xywh, in the patch."""

    pixels: np.ndarray  # all patches in turn, a pixel in each uint32, red in the lowest byte
    sides: np.ndarray
    boxes: np.ndarray
    faces: np.ndarray  # the true box, or zeros
    ious: np.ndarray  # with the nearest label
    confidences: np.ndarray
    weights: np.ndarray  # the relative chance to be drawn


def mine_candidates(network, images, threads):
    """Scan each of the labeled `images` once with a calibrated `network`, and cut out patches."""
    network = replace(network, min_confidence=MIN_CONFIDENCE, crowd_weight=0, size_weight=0)
    at_half_size = replace(network, scaling=replace(network.scaling, zoom=0.5))
    unique = {image.path: image for image in images}.values()
    results = threads.map(partial(mine_image, network, at_half_size), list(enumerate(unique)))
    pixels, *columns = zip(*(row for rows in results for row in rows), strict=True)
    return Candidates(np.concatenate(pixels), *map(np.array, columns))


def mine_image(network, at_half_size, task):
    """Return a row of `Candidates` for the chosen boxes in an image. `task` is a seed and it."""
    seed, image = task
    rng, rgb = np.random.default_rng(seed), read_rgb(image.path)
    views = [(network, rgb)]
    if "train" in image.path.parts[-3:]:  # WIDER's, which have the hard faces
        shrunk = resize_image(rgb, len(rgb) // 2, rgb.shape[1] // 2)
        views.append((network, shrunk) if rng.random() < SHRUNK_FRACTION else (at_half_size, rgb))
    rows = []
    for scanner, pixels in views:
        detections, source = scanner.predict(pixels, Limits()), Image.fromarray(pixels)
        labels = np.vstack([image.boxes * len(pixels) / len(rgb), [-9, -9, 1, 1]])  # never empty
        overlaps = pairwise_iou(detections.boxes, labels)
        nearest, ious = overlaps.argmax(axis=1), overlaps.max(axis=1)
        is_known = ~np.append(image.ignored, False)[nearest] | (ious <= IGNORE_IOU)
        is_face = is_known & (ious > FACE_IOU)
        is_false = is_known & ~is_face
        if image.path.parent.name == "mafa":  # its small faces may lack a box
            is_false &= (box_sizes(detections.boxes) > 50) & (detections.confidences < 0.5)
        weights = sampling_weights(detections, is_face)
        faces = rng.permutation(np.flatnonzero(is_face))[:MAX_FACES]
        for index in [*faces, *np.flatnonzero(is_false)[:MAX_FALSE_BOXES]]:
            patch, (box, face) = cut_patch(source, detections.boxes[index], labels[nearest[index]])
            values = np.frombuffer(patch.tobytes("raw", "RGBX"), np.uint32)
            numbers = ious[index], detections.confidences[index], weights[index]
            rows.append((values, patch.width, box, face * is_face[index], *numbers))
    return rows


def sampling_weights(detections, is_face):
    """Weigh each candidate by how wrong its confidence is, and by its size."""
    confidences = detections.confidences
    errors = np.where(is_face, np.sqrt(1.03 - confidences), 1.5 * confidences**0.35)
    return errors * np.clip(box_sizes(detections.boxes) / 32, 0.4, 2)


def cut_patch(image, box, face):
    """Cut a square around `box` out of a Pillow image, and return it and both boxes within it."""
    radius = int(PATCH_MARGIN * box_sizes(box[None])[0]) + 2
    left, top = np.rint(box_centers(box[None])[0]).astype(int) - radius
    patch = image.crop((left, top, left + 2 * radius, top + 2 * radius))
    patch.thumbnail((MAX_PATCH_SIDE, MAX_PATCH_SIDE), Image.Resampling.BILINEAR)
    return patch, (np.array([box, face]) - [left, top, 0, 0]) * patch.width / (2 * radius)
