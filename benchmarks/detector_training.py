"""What `train-detector` makes of 300 faces and 300 backgrounds, and how long it takes."""

import resource
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.cmu import FALSE_DETECTIONS, read_scenes, recalls
from benchmarks.detector import run_ours
from benchmarks.harness import parser, write_table
from benchmarks.paper_size import FACEFRONT, run_measured
from facefront import load
from facefront.data.output import write_csv
from facefront.data.reading import read_data
from facefront.media.images import list_images

COUNT = 300


def write_sample(data, folder):
    rng, lfw = np.random.default_rng(0), read_data(data.resolve() / "lfw" / "train.csv")
    one_per_person = np.unique(lfw.column("person"), return_index=True)[1]
    header = ["file", *(f"{name}_{axis}" for name in lfw.landmark_names for axis in "xy")]
    chosen = rng.choice(one_per_person, COUNT, replace=False)
    rows = [[str(lfw.files[row]), *lfw.landmarks[row].ravel().tolist()] for row in chosen]
    write_csv(folder / "faces.csv", header, rows)
    (folder / "backgrounds").mkdir()
    for path in rng.choice(list_images(data / "backgrounds"), COUNT, replace=False):
        shutil.copy(path, folder / "backgrounds")


def main():
    data = parser(__doc__).parse_args().data
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_sample(data, folder)
        command = [FACEFRONT, "train-detector", "--positives", folder / "faces.csv"]
        command += ["--backgrounds", folder / "backgrounds", "--out", folder / "run"]
        _, peak = run_measured(command)
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        detector = load(folder / "run")
    images, truth = read_scenes(data)
    detections = run_ours("", detector, images).detections
    header = [
        "Processor minutes",
        "Peak GB",
        *(f"CMU+MIT recall at {k} false" for k in FALSE_DETECTIONS),
    ]
    row = [
        f"{(usage.ru_utime + usage.ru_stime) / 60:.1f}",
        f"{peak / 1e9:.1f}",
        *recalls(detections, truth),
    ]
    write_table("guide/cascade.md", "few", header, [row])


if __name__ == "__main__":
    main()
