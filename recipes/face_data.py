"""The training set of the face networks: the authors' labels, and the teachers' votes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.wider import is_held_out
from facefront.data.boxes import read_boxes
from facefront.media.images import list_images, read_upright_size
from recipes.teacher import LABELS_FOLDER, TEACHERS, UNLABELED_SETS

# On the held-out WIDER images, 91% of the candidates just above this mean vote are faces.
FACE_VOTE = 0.6
# The mean of the two outside teachers. A box that only our own network sees is background.
DOUBTFUL_VOTE = 0.25
FALSE_BOX_CONFIDENCE = 0.25  # our own, from which a background box counts as a mistake
# How many times each kind of image is listed. The photographs' faces are all easy ones.
WIDER_COPIES = 4
MISTAKE_COPIES = 3
HAND_COPIES = 3
BACKGROUND_STEP = 4  # one in so many images without a face or a mistake is kept


def read_faces(data):
    """Return a data set whose "val" split is the held-out sixteenth of WIDER's training images."""
    root = data / "wider"
    wider = read_boxes(root / "train.csv")
    template = wider.images[0]
    train = [image for image in wider.images if not is_held_out(image.path)] * WIDER_COPIES
    train += [
        labeled_image(template, image.path, image.boxes, image.ignored)
        for image in read_boxes(root / "mafa.csv").images
    ]
    objects = pd.read_csv(root / "voc2007.csv")
    without_people = set(objects.file) - set(objects.file[objects.label == "person"])
    backgrounds = [root / file for file in sorted(without_people)]
    backgrounds += list_images(data / "backgrounds")
    train += [labeled_image(template, path) for path in backgrounds[::BACKGROUND_STEP]]
    for name in UNLABELED_SETS:
        train += model_labeled_images(template, root, name)
    held_out = tuple(image for image in wider.images if is_held_out(image.path))
    return replace(wider, class_names=("face",), splits={"train": tuple(train), "val": held_out})


def model_labeled_images(template, root, name):
    """Yield the images of one of teacher.py's tables, more often where our network erred."""
    votes = pd.read_csv(LABELS_FOLDER / f"{name}.csv.gz")
    votes["is_face"] = votes[list(TEACHERS)].mean(axis=1) >= FACE_VOTE
    votes["is_kept"] = votes[["yunet", "centerface"]].mean(axis=1) >= DOUBTFUL_VOTE
    votes["is_mistake"] = ~votes.is_kept & (votes.facefront >= FALSE_BOX_CONFIDENCE)
    for index, (file, rows) in enumerate(votes.groupby("file")):
        if is_held_out(file):
            continue
        kept = rows[rows.is_kept & (rows.width > 0) & (rows.height > 0)]
        copies = int(name == "hands" or kept.is_face.any() or index % BACKGROUND_STEP == 0)
        if rows.is_mistake.any():
            copies = MISTAKE_COPIES
        boxes = kept[["x", "y", "width", "height"]].to_numpy(float)
        image = labeled_image(template, root / file, boxes, ~kept.is_face.to_numpy())
        yield from [image] * copies * (HAND_COPIES if name == "hands" else 1)


def labeled_image(template, path, boxes=(), ignored=()):
    """Return a copy of `template` for the image at `path`, with these boxes and no landmarks."""
    (width, height), _ = read_upright_size(path)
    return replace(
        template,
        path=path,
        width=width,
        height=height,
        boxes=np.reshape(boxes, (-1, 4)).astype(float),
        classes=np.zeros(len(boxes), np.int64),
        ignored=np.array(ignored, bool),
        landmarks=np.full((len(boxes), *template.landmarks.shape[1:]), np.nan),
        columns={},
    )
