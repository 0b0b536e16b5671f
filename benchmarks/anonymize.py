"""How many of WIDER val's faces `anonymize` covers, and how much else."""

import csv
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.harness import parser, write_table
from benchmarks.wider import read_faces
from facefront import anonymize
from facefront.anonymization.hiding import hide_regions, pad_boxes
from facefront.anonymization.options import PADDING
from facefront.media.images import Plane

BOX = ("x", "y", "width", "height")
COVERED = 0.8  # of a face's box


def mask_of(regions, shape):
    """The pixels that `anonymize` changes for these regions."""
    visible = np.ones(shape, np.uint8)
    hide_regions([Plane(visible, 0)], regions, shape, "solid")
    return visible == 0


def are_covered(boxes, mask):
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]]).round().clip(0).astype(int)
    parts = [mask[top:bottom, left:right] for left, top, right, bottom in corners]
    return np.array([part.size and part.mean() >= COVERED for part in parts], bool)


def count(faces, mask):
    """Rows of what is covered and of what there is: faces by level, then the other pixels."""
    levels = faces[:, 4:] == 1
    others = [~mask_of(grown, mask.shape) for grown in (faces[:, :4], pad_boxes(faces[:, :4], 0.5))]
    covered = [
        *levels[are_covered(faces, mask)].sum(axis=0),
        *(mask[area].sum() for area in others),
    ]
    return np.array([covered, [*levels.sum(axis=0), *(area.sum() for area in others)]])


def measure(faces, jobs, **options):
    hidden = defaultdict(list)
    with TemporaryDirectory() as folder:
        result = anonymize(faces, Path(folder, "out"), jobs=jobs, **options)
        with result.boxes.open(newline="") as file:
            for row in csv.DictReader(file):
                if row["hidden"] == "yes":
                    hidden[Path(row["file"])].append([float(row[key]) for key in BOX])
    counts = 0
    for path, labelled in faces.items():
        with Image.open(path) as image:
            regions = pad_boxes(np.reshape(hidden[path], (-1, 4)), PADDING)
            counts += count(labelled, mask_of(regions, image.size[::-1]))
    return counts


def main():
    options = parser(__doc__)
    options.add_argument("--every", type=int, default=1, help="take one image in so many")
    options.add_argument("--models", nargs="*", default=[], help="also measure these")
    options.add_argument("--jobs", type=int)
    arguments = options.parse_args()
    faces = dict(list(read_faces(arguments.data / "wider" / "val.csv").items())[:: arguments.every])
    settings = {"The defaults": {}} | {
        f"`--model {model}`": {"model": model} for model in arguments.models
    }
    rows = []
    for name, setting in settings.items():
        covered, total = measure(faces, arguments.jobs, **setting)
        rows.append([name, len(faces), total[1], *(f"{share:.1%}" for share in covered / total)])
    header = ["Setting", "Images", "Medium faces", "Easy", "Medium", "Hard"]
    header += ["Other pixels", "Pixels away from faces"]
    write_table("results/anonymize.md", "coverage", header, rows)


if __name__ == "__main__":
    main()
