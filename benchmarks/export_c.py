"""The exported C of the default face detector beside `detect`: CPU time, and agreement of boxes."""

import ctypes
import shutil
import subprocess
import time
import zlib
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import parser, write_table
from facefront import Detector, export
from facefront.detection.boxes import pairwise_iou
from facefront.media.images import read_rgb

BUILDS = ("gcc -O3 -march=native", "gcc -O2", "clang -O3 -march=native", "clang -O2")
SIZES = ((1024, 768), (640, 480))  # width and height
SINGLE_SCAN = {"max_rescored": 0, "second_stride": None, "crowd_weight": 0, "size_weight": 0}
TIMED_IMAGES = 12
REPEATS = 3
MAX_BOXES = 20_000
BOX_FLOATS = 17  # in a facefront_box: the box, score, confidence, class and five landmarks
MIN_IOU = 0.5  # of two boxes that count as the same face


def compile_detector(detector, build, path):
    """Export and compile a detector. Return a function from an RGB image to its boxes' rows."""
    export(detector, "c", path.with_suffix(".c"))
    command = [*build.split(), "-shared", "-fPIC", path.with_suffix(".c"), "-o", path]
    subprocess.run(command, check=True)
    library = ctypes.CDLL(path)
    library.facefront_workspace_size.restype = ctypes.c_size_t
    threshold = ctypes.c_float(detector.threshold)

    def detect(image):
        height, width = image.shape[:2]
        size = library.facefront_workspace_size(width, height, ctypes.c_size_t(MAX_BOXES))
        workspace, boxes = np.empty(size, np.uint8), np.empty((MAX_BOXES, BOX_FLOATS), np.float32)
        pixels = image.ctypes, width, height, ctypes.c_ssize_t(image.strides[0])
        memory = workspace.ctypes, ctypes.c_size_t(size), boxes.ctypes, MAX_BOXES
        count = library.facefront_detect_rgb(*pixels, threshold, *memory)
        if count < 0:
            raise RuntimeError("the workspace is too small")
        return boxes[:count]

    return detect


def cpu_milliseconds(functions, images):
    """Time the functions in turns. Return for each the mean over the images of its best run."""
    times = np.empty((len(images), REPEATS, len(functions)))
    for image, repeat, function in np.ndindex(times.shape):
        start = time.process_time()
        functions[function](images[image])
        times[image, repeat, function] = time.process_time() - start
    return 1000 * times.min(axis=1).mean(axis=0)


def measure_agreement(detect_in_c, detector, paths):
    """Return a table row that compares the C's boxes with those of `detector`."""
    gaps, expected_count, actual_count = [], 0, 0
    for image in map(read_rgb, paths):
        expected, actual = detector.detect(image, jobs=1), detect_in_c(np.ascontiguousarray(image))
        expected_count += len(expected)
        actual_count += len(actual)
        if len(expected) and len(actual):
            overlaps = pairwise_iou(expected.boxes, actual[:, :4].astype(float))
            nearest = actual[overlaps.argmax(axis=1)]
            pixels = np.abs(expected.boxes - nearest[:, :4]).max(axis=1)
            confidences = np.abs(expected.confidences - nearest[:, 5])
            gaps.extend(np.column_stack([pixels, confidences])[overlaps.max(axis=1) >= MIN_IOU])
    pixels, confidences = np.max(gaps, axis=0)
    counts = (len(paths), expected_count, actual_count, len(gaps))
    return [*(f"{count:,}" for count in counts), f"{pixels:.1g}", f"{confidences:.1g}"]


def main():
    folder = parser(__doc__).parse_args().data / "wider" / "train"
    held_out = [p for p in sorted(folder.rglob("*.jpg")) if zlib.crc32(p.name.encode()) % 16 == 0]
    detector = Detector.default()
    in_float = Detector(replace(detector.model, activation_ranges=()))
    builds = [build for build in BUILDS if shutil.which(build.split()[0])]
    entrants = {"`detect(jobs=1)`": lambda image: detector.detect(image, jobs=1)}
    with TemporaryDirectory() as scratch:
        for arithmetic, model in (("int8", detector), ("float", in_float)):
            for build in builds:
                path = Path(scratch, f"detector{len(entrants)}.so")
                entrants[f"C in {arithmetic}, `{build}`"] = compile_detector(model, build, path)

    timed = held_out[:: max(1, len(held_out) // TIMED_IMAGES)][:TIMED_IMAGES]
    photos, columns = [Image.fromarray(read_rgb(path)) for path in timed], []
    for size in SIZES:
        images = [np.asarray(ImageOps.fit(photo, size)) for photo in photos]
        times = cpu_milliseconds(list(entrants.values()), images)
        columns.append([f"{each:.0f} ms ({each / times[0]:.1f}x)" for each in times])
    header = ["CPU time an image", *(f"{width}x{height}" for width, height in SIZES)]
    write_table("guide/export.md", "c-speed", header, list(zip(entrants, *columns, strict=True)))

    single_scan = Detector(replace(detector.model, **SINGLE_SCAN))
    row = measure_agreement(entrants[f"C in int8, `{builds[0]}`"], single_scan, held_out)
    header = ["Images", "Boxes in Python", "In C", "In both", "Largest gap in pixels"]
    write_table("guide/export.md", "c-agreement", [*header, "In confidence"], [row])


if __name__ == "__main__":
    main()
