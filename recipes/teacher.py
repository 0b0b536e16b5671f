"""Have three detectors label the faces in unlabeled photographs, and store their votes.

Each set gets a table in recipes/labels/, with a row for each candidate face and the confidence
that each teacher gave it. Sets that have a table are skipped, and a stopped set is continued.
"""

import argparse
import csv
import gzip
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.centerface import CenterFace
from benchmarks.wider import is_held_out
from benchmarks.yunet import InOnnxRuntime
from facefront import Detector
from facefront.detection.boxes import non_max_suppression, pairwise_iou
from facefront.media.images import list_images, read_rgb

LABELS_FOLDER = Path(__file__).with_name("labels")
TEACHERS = ("yunet", "centerface", "facefront")
COLUMNS = ("file", "x", "y", "width", "height", *TEACHERS)
UNLABELED_SETS = ("hands", "stanford40", "voc2007", "imagenet")
MAX_SIDE = 640  # pixels; larger photographs are reduced, since their faces are large too
SAME_FACE_IOU = 0.35
# A teacher proposes a face from the first confidence, and supports another's from the second.
THRESHOLDS = {"yunet": (0.55, 0.2), "centerface": (0.25, 0.08), "facefront": (0.2, 0.03)}


class Teachers:
    """YuNet, CenterFace and the shipped `default`, each on one thread."""

    def __init__(self, yunet_file):
        # YuNet misses the largest faces at full size.
        self._yunets = [InOnnxRuntime(yunet_file, scale) for scale in (1.0, 0.4)]
        self._centerface = CenterFace()
        self._facefront = Detector.default()

    def detect(self, rgb):
        """Return each teacher's rows of x, y, width, height and confidence."""
        bgr = np.ascontiguousarray(rgb[..., ::-1])
        yunet = np.vstack([scaled(bgr, THRESHOLDS["yunet"][1]) for scaled in self._yunets])
        ours = self._facefront.detect(rgb, confidence=THRESHOLDS["facefront"][1], jobs=1)
        return [
            yunet[non_max_suppression(yunet[:, :4], yunet[:, 4], SAME_FACE_IOU)],
            self._centerface(rgb, THRESHOLDS["centerface"][1]),
            np.column_stack([ours.boxes, ours.confidences]),
        ]


def merge_votes(detections):
    """Join the teachers' boxes of each face into a row: their mean box, and each confidence."""
    proposals = np.vstack(
        [
            rows[rows[:, 4] >= THRESHOLDS[teacher][0]]
            for teacher, rows in zip(TEACHERS, detections, strict=True)
        ]
    )
    proposals = proposals[non_max_suppression(proposals[:, :4], proposals[:, 4], SAME_FACE_IOU)]
    confidences = np.zeros((len(proposals), len(TEACHERS)))
    box_sums = np.zeros((len(proposals), 4))
    for index, rows in enumerate(detections):
        if len(rows):
            votes = (pairwise_iou(proposals[:, :4], rows[:, :4]) > SAME_FACE_IOU) * rows[:, 4]
            confidences[:, index] = votes.max(axis=1)
            box_sums += confidences[:, index, None] * rows[votes.argmax(axis=1), :4]
    return np.hstack([box_sums / confidences.sum(axis=1, keepdims=True), confidences])


def label_image(path, teachers, max_side):
    """Return the table's cells for each candidate in an image; one empty row if there is none."""
    image = Image.fromarray(read_rgb(path))
    full_width = image.width
    image.thumbnail((max_side, max_side), Image.Resampling.BILINEAR)
    faces = merge_votes(teachers.detect(np.asarray(image)))
    boxes = (faces[:, :4] * full_width / image.width).round().astype(int)
    rows = [[*box, *votes] for box, votes in zip(boxes, faces[:, 4:].round(2), strict=True)]
    return rows or [[""] * (len(COLUMNS) - 1)]


def label_set(name, paths, root, teachers, max_side=MAX_SIDE):
    """Write labels/NAME.csv.gz for `paths`, continuing from a partial table in `root`."""
    table, partial = LABELS_FOLDER / f"{name}.csv.gz", root / f"{name}.partial.csv"
    if table.exists():
        return
    with partial.open("a+", newline="") as file:
        file.seek(0)
        labeled = {row[0] for row in csv.reader(file)}
        writer = csv.writer(file, lineterminator="\n")
        for path in paths:
            if (relative := path.relative_to(root).as_posix()) not in labeled:
                writer.writerows([relative, *row] for row in label_image(path, teachers, max_side))
                file.flush()
    LABELS_FOLDER.mkdir(exist_ok=True)
    text = ",".join(COLUMNS) + "\n" + partial.read_text()
    table.write_bytes(gzip.compress(text.encode(), mtime=0))
    partial.unlink()
    print(f"Labeled {len(paths):,} images of {name}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    data = parser.parse_args().data
    root = data / "wider"
    teachers = Teachers(data / "peers" / "face_detection_yunet_2023mar.onnx")
    # The authors' labels of these images tell how to weigh the votes.
    held_out = [path for path in list_images(root / "train") if is_held_out(path)]
    label_set("held-out", held_out, root, teachers, max_side=4096)
    with (root / "voc2007.csv").open(newline="") as file:
        with_people = {
            root / row["file"] for row in csv.DictReader(file) if row["label"] == "person"
        }
    for name in UNLABELED_SETS:
        paths = list_images(root / "extra" / name)
        if name == "voc2007":  # its other images are backgrounds
            paths = [path for path in paths if path in with_people]
        label_set(name, paths, root, teachers)


if __name__ == "__main__":
    main()
