"""`tune --crop-faces` on LFW, then `detect --classify` on its test images, with no landmarks."""

import csv
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import parser, write_table
from benchmarks.paper_size import FACEFRONT, PAGE, subgroup_rows

CENTER = 48  # of LFW's images, in pixels
BUDGET = ["--folds", "3", "--max-evaluations", "40"]


def run_facefront(*arguments):
    return subprocess.run([FACEFRONT, *arguments], stdout=subprocess.PIPE, check=True).stdout


def central_labels(images, model, detector):
    """For each image that has a box over its center, the label of the best such box."""
    labels = {}
    options = ["--model", detector, "--classify", model, "--format", "jsonl"]
    for line in run_facefront("detect", *images, *options).splitlines():
        face = json.loads(line)
        if 0 <= CENTER - face["x"] <= face["width"] and 0 <= CENTER - face["y"] <= face["height"]:
            labels.setdefault(face["file"], face["label"])
    return labels


def lfw_rows(lfw, model, detector):
    with (lfw / "test.csv").open(newline="") as file:
        genders = {str(lfw / row["file"]): row["gender"] for row in csv.DictReader(file)}
    labels = central_labels(genders, model, detector)
    truth = np.array(list(genders.values()))
    predicted = np.array([labels.get(image, "") for image in genders])
    groups = {"All": truth != ""} | {name: truth == name for name in np.unique(truth)}
    return [
        [
            name,
            f"{rows.sum():,}",
            np.sum(predicted[rows] == ""),
            f"{np.mean((predicted == truth)[rows]):.1%}",
        ]
        for name, rows in groups.items()
    ]


def main():
    command = parser(__doc__)
    command.add_argument("--detector", default="cascade", help="the one that finds the faces")
    arguments = command.parse_args()
    data, detector = arguments.data, arguments.detector
    with TemporaryDirectory() as model:
        options = ["--label", "gender", "--group", "person", "--crop-faces", *BUDGET]
        options += ["--detector", detector]
        other_faces = ["--test", data / "fairface" / "test.csv"]
        run_facefront("tune", data / "lfw" / "train.csv", *options, *other_faces, "--out", model)
        rows = lfw_rows(data / "lfw", model, detector)
        summary = json.loads(Path(model, "summary.json").read_text())
    write_table(PAGE, "classify", ["LFW", "Images", "No box", "Labeled right"], rows)
    tested = summary["test"]
    rows = [["All", f"{tested['rows']:,}", f"{1 - tested['accuracy']:.1%}"]]
    for name, metrics in tested["classes"].items():
        rows.append([f"gender {name}", f"{metrics['rows']:,}", f"{1 - metrics['recall']:.1%}"])
    header = ["FairFace", "Faces", "Error"]
    write_table(PAGE, "classify-subgroups", header, rows + subgroup_rows(summary))


if __name__ == "__main__":
    main()
