"""Have YuNet label the faces in everyday photographs, for the face network to train on.

Each folder in `photographs/` gets a CSV beside it, so a second run labels only new folders.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from benchmarks.yunet import InOnnxRuntime
from facefront.base.atomic import atomic_write
from facefront.compute.threads import open_threads
from facefront.detection.boxes import non_max_suppression
from facefront.media.images import list_images, read_rgb

SCALES = (1.0, 0.4)  # it misses the largest faces at full size
DOUBTFUL, SURE = 0.4, 0.85  # a box between these scores is neither face nor background


def label(path, teachers):
    """Rows of x, y, width, height and whether the box is `difficult`."""
    bgr = np.ascontiguousarray(read_rgb(path)[..., ::-1])
    found = np.vstack([teacher(bgr, DOUBTFUL) for teacher in teachers])
    found = found[non_max_suppression(found[:, :4], found[:, 4], 0.4)]
    return [
        [*box.round(1), int(score < SURE)]
        for box, score in zip(found[:, :4], found[:, 4], strict=True)
    ]


def label_folder(folder, table, teachers, threads):
    paths = list_images(folder)
    labels = threads.map(lambda path: label(path, teachers), paths)
    with atomic_write(table) as unfinished, unfinished.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "x", "y", "width", "height", "difficult"])
        for path, rows in zip(paths, labels, strict=True):
            writer.writerows([path.relative_to(table.parent), *row] for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    data = parser.parse_args().data
    model = data / "peers" / "face_detection_yunet_2023mar.onnx"
    teachers = [InOnnxRuntime(model, scale) for scale in SCALES]
    with open_threads(None) as threads:
        for folder in sorted((data / "photographs").glob("*/")):
            if not (table := folder.with_name(f"{folder.name}.csv")).exists():
                print(f"Labelling {folder}", flush=True)
                label_folder(folder, table, teachers, threads)


if __name__ == "__main__":
    main()
