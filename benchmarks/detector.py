"""The face cascade beside Haar and YuNet on CMU+MIT, one thread each."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.cmu import FALSE_DETECTIONS, read_scenes, recalls
from benchmarks.detector_by_hand import HAND_DESIGNED
from benchmarks.harness import parser, seconds, write_table
from facefront import Detector, load
from facefront.data.output import write_csv
from facefront.media.images import read_gray

PAGE = "guide/cascade.md"
ROUNDS = 3


class DetectorRun(NamedTuple):
    name: str
    seconds: list[float]  # for each image
    detections: dict[str, np.ndarray]  # for each image, rows of x, y, width, height, score


def run_ours(name, detector, images):
    detections, times = {}, []
    for file, image in images.items():
        find = partial(detector.detect, image, threshold=0, jobs=1)
        faces = find()
        detections[file] = np.column_stack([faces.boxes, faces.scores])
        times.append(seconds(find))
    return DetectorRun(name, times, detections)


def run_peer(name, python, images, model):
    command = [python, "-m", "benchmarks.detector_peer", name.lower(), images, model]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    detections = {file: np.reshape(rows, (-1, 5)) for file, rows in report["detections"].items()}
    return DetectorRun(f"{name}, OpenCV {report['version']}", report["seconds"], detections)


def run_interleaved(runs):
    """Alternate the runs, to even out a machine's noise, and keep each image's best time."""
    rounds = [[run() for run in runs] for _ in range(ROUNDS)]
    return [
        results[0]._replace(seconds=np.min([result.seconds for result in results], axis=0))
        for results in zip(*rounds, strict=True)
    ]


def accuracy_and_speed(results, truth, pixels):
    rows = []
    for result in results:
        milliseconds = 1e3 * sum(result.seconds) * 640 * 480 / pixels
        slower = sum(result.seconds) / sum(results[0].seconds)
        rows.append(
            [
                result.name,
                *recalls(result.detections, truth),
                f"{milliseconds:.2f}",
                f"{slower:.1f}x",
            ]
        )
    header = ["Detector", *(f"Recall at {k} false" for k in FALSE_DETECTIONS)]
    write_table(PAGE, "cascade", [*header, "ms for 640x480", "Time over ours"], rows)


def threads(detector, photograph):
    image = np.asarray(Image.fromarray(read_gray(photograph)).resize((1920, 1080)))
    scan = partial(detector.detect, image)
    with ThreadPoolExecutor(2) as pool:
        ways = [
            partial(scan, jobs=1),
            partial(scan, jobs=2),
            lambda: list(pool.map(lambda _: scan(jobs=1), range(2))),
        ]
        one, two, both = np.min([[seconds(way) for way in ways] for _ in range(100)], axis=0)
    row = [
        f"{1e3 * one:.1f} ms",
        f"{1e3 * two:.1f} ms",
        f"{one / two:.2f}x",
        f"{2 * one / both:.2f}x",
    ]
    header = ["1920x1080, one thread", "Two threads", "Gain", "Gain on two separate images"]
    write_table(PAGE, "threads", header, [row])


def main():
    options = parser(__doc__)
    options.add_argument("--opencv5", help="a Python that has OpenCV 5, to try YuNet there too")
    options.add_argument("--keep", type=Path, help="a folder for each detector's boxes, as CSV")
    arguments = options.parse_args()
    images, truth = read_scenes(arguments.data)
    yunet = arguments.data / "peers" / "face_detection_yunet_2023mar.onnx"

    detector = Detector.named("cascade")
    runs = [
        partial(run_ours, "`cascade`", detector, images),
        partial(run_ours, "`cascade`, hand-designed stages", load(HAND_DESIGNED), images),
    ]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(stored := Path(folder, "images.npz"), **images)
        peers = [("Haar", sys.executable), ("YuNet", sys.executable), ("YuNet", arguments.opencv5)]
        runs += [partial(run_peer, name, python, stored, yunet) for name, python in peers if python]
        results = run_interleaved(runs)
    accuracy_and_speed(results, truth, sum(image.size for image in images.values()))
    threads(detector, max((arguments.data / "photos").glob("*.jpg")))
    for result in results if arguments.keep else []:
        rows = [
            [file, *row]
            for file, detections in result.detections.items()
            for row in detections.tolist()
        ]
        header = ["file", "x", "y", "width", "height", "score"]
        write_csv(arguments.keep / f"{result.name}.csv", header, rows)


if __name__ == "__main__":
    main()
