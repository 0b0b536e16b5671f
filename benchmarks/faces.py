"""The face detectors beside YuNet, on one thread: accuracy against time, and what each misses.

Detections are stored under runs/, so a run that was stopped goes on where it was. Times never are.
"""

import os
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from PIL import Image

from benchmarks import cmu, wider
from benchmarks.face_entrants import all_candidates, ours, peer
from benchmarks.face_recall import fairface_rows, hands_row, held_out_rows
from benchmarks.harness import DOCS, parser, seconds, write_table
from benchmarks.paper_size import FACEFRONT
from facefront import save
from facefront.detection.detector import load_model
from facefront.media.images import read_rgb, to_rgb
from facefront.reports.charts import _STYLE, BLUE, GRAY, GREEN, ORANGE

PAGE = "results/faces.md"
CHART = DOCS / "images" / "faces-against-yunet.svg"
MODELS = ("fast", "default", "accurate", "cascade")
PARTS = ("wider", "cmu", "recall", "costs")
SCALES = (1, 0.7, 0.5, 0.35, 0.25)
TIMED = 60  # images
LARGE = (5800, 8700)  # pixels: 50 million

# Linux counts a parent's memory in its child's peak, so a small process starts the command.
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_wider(entrants, labels, every, rounds):
    """`entrants` ends with YuNet's scales; speeds are relative to the largest, in OpenCV."""
    faces = wider.read_faces(labels)
    timed = list(faces)[:: len(faces) // TIMED][:TIMED]
    faces = {f"wider/{path.name}": (path, rows) for path, rows in list(faces.items())[::every]}
    readers = {name: partial(read_rgb, path) for name, (path, _) in faces.items()}
    truth = {name: rows for name, (_, rows) in faces.items()}
    precisions = {
        entrant.name: wider.average_precisions(found, truth)
        for entrant, found in zip(entrants, all_candidates(entrants, readers), strict=True)
    }
    times = milliseconds(entrants, [read_rgb(path) for path in timed], rounds)
    unit = next(again for (_, runtime), (_, again) in times.items() if "OpenCV" in runtime)
    rows = [
        [
            name,
            runtime,
            *(f"{figure:.3f}" for figure in precisions[name]),
            f"{again:.1f}",
            f"{first:.1f}",
            f"{unit / again:.2f}x",
        ]
        for (name, runtime), (first, again) in times.items()
    ]
    header = ["Detector", "Runs in", f"AP on {len(truth):,} images: easy", "Medium", "Hard"]
    write_table(PAGE, "wider", [*header, "ms", "ms at a new size", "Speed"], rows)
    draw(precisions, {key: again for key, (_, again) in times.items()})


def milliseconds(entrants, images, rounds):
    """For each (entrant, runtime), the mean processor time of an image's first and second call.

    All take turns on each image, so that a shared machine's moods fall on all alike.
    """
    calls = {(one.name, runtime): call for one in entrants for runtime, call in one.calls.items()}
    times = np.zeros((rounds, len(images), len(calls), 2))
    for prepare in calls.values():
        prepare(images[-1])()  # compiles, or makes a session
    for turn, image in np.ndindex(rounds, len(images)):
        for column, prepare in enumerate(calls.values()):
            find = prepare(images[image])
            times[turn, image, column] = processor_seconds(find), processor_seconds(find)
    return dict(zip(calls, 1e3 * times.min(axis=0).mean(axis=0), strict=True))


def processor_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def draw(precisions, times):
    """AP against time: a panel for each level, and a line for each family of detectors."""
    lines = defaultdict(list)
    for (name, runtime), spent in sorted(times.items(), key=lambda item: item[1]):
        if name.startswith("YuNet"):
            lines[f"YuNet at several scales, {runtime}"].append((spent, "", precisions[name]))
        else:
            family = "cascade" if name == "`cascade`" else runtime
            lines[family].append((spent, name.strip("`"), precisions[name]))
    with style.context(_STYLE | {"font.size": 9}, after_reset=True):
        figure = Figure((9, 3.5), layout="constrained")
        panels = figure.subplots(1, len(wider.LEVELS), sharex=True)
        for level, axes in enumerate(panels):
            for family, points in sorted(lines.items(), reverse=True):
                draw_line(axes, family, [(x, name, ys[level]) for x, name, ys in points])
            axes.set(title=wider.LEVELS[level].capitalize(), xscale="log")
            axes.xaxis.set_major_formatter("{x:g}")
            ticks = np.outer([1, 10, 100], [1, 2, 5]).ravel()
            axes.set_xticks(ticks[(ticks > min(times.values()) / 2)], minor=False)
            axes.set_xlim(min(times.values()) / 1.6, max(times.values()) * 1.4)
            axes.minorticks_off()
            axes.margins(y=0.1)
        panels[0].set_ylabel("Average precision on WIDER FACE val")
        panels[1].set_xlabel("Milliseconds an image, on one thread")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
        figure.savefig(CHART, metadata={"Date": None})


def draw_line(axes, family, points):
    spent, names, figures = zip(*points, strict=True)
    color = {"facefront": BLUE, "cascade": GRAY}.get(family)
    color = color or (ORANGE if "OpenCV" in family else GREEN)
    label = None if family == "cascade" else family
    axes.plot(spent, figures, "o-", color=color, label=label, ms=6 if names[0] else 3.5)
    for x, name, y in points:
        side = "center" if x == spent[-1] else "right"  # keeps close neighbours apart
        axes.annotate(name, (x, y), (2, 6), textcoords="offset points", color=color, ha=side)


def measure_cmu(entrants, data):
    scenes, truth = cmu.read_scenes(data)
    readers = {f"cmu/{name}": partial(to_rgb, gray) for name, gray in scenes.items()}
    truth = {f"cmu/{name}": faces for name, faces in truth.items()}
    rows = []
    for entrant, found in zip(entrants, all_candidates(entrants, readers), strict=True):
        scores, claims = cmu.match_detections(found, truth)
        claims = claims[scores >= entrant.threshold]
        recall = claims.sum() / sum(map(len, truth.values()))
        rows.append([entrant.name, *cmu.recalls(found, truth), f"{recall:.1%}", np.sum(~claims)])
    header = [f"Recall at {count} false" for count in cmu.FALSE_DETECTIONS]
    write_table(PAGE, "cmu", ["Detector", *header, "Recall by default", "False by default"], rows)


def measure_recall(entrants, data):
    header = ["Faces", "Number", *(entrant.name for entrant in entrants)]
    rows = held_out_rows(entrants, data / "wider" / "train.csv")
    write_table(PAGE, "held-out", header, [*rows, hands_row(entrants, data / "wider")])
    subgroups, changed = fairface_rows(entrants, data / "fairface" / "test.csv")
    write_table(PAGE, "subgroups", header, subgroups)
    write_table(PAGE, "poses", header, changed)


def measure_costs(models, photograph):
    """Whole commands: the first after installing, and one on a 50-megapixel mosaic."""
    rows, rgb = [], read_rgb(photograph)
    with TemporaryDirectory() as folder:
        large = Path(folder, "large.jpg")
        margins = [(0, end - side) for end, side in zip(LARGE, rgb.shape, strict=False)]
        Image.fromarray(np.pad(rgb, [*margins, (0, 0)], mode="wrap")).save(large)
        for model in models:
            name = Path(model).stem
            command = [FACEFRONT, "detect", "--jobs", "1", "--model", model]
            nothing_compiled = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, name))}
            run = partial(subprocess.check_output, env=nothing_compiled)
            first = seconds(partial(run, [*command, photograph]))
            peak = int(run([sys.executable, "-c", PRINT_PEAK, *command, large]))
            peak /= 1e6 if sys.platform == "darwin" else 1e6 / 1024
            save(load_model(model), file := Path(folder, f"{name}.safetensors"))
            size = file.stat().st_size / 1e3
            rows.append([f"`{name}`", f"{size:.0f}", f"{first:.1f}", f"{peak:.0f}"])
    header = ["Detector", "File, kB", "First `detect`, seconds", "Peak MB on 50 megapixels"]
    write_table(PAGE, "costs", header, rows)


def main():
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--models", nargs="+", default=MODELS, help="names or files")
    options.add_argument("--scales", nargs="+", type=float, default=SCALES, help="YuNet's")
    options.add_argument("--every", type=int, default=1, help="score one in so many of WIDER val")
    options.add_argument("--rounds", type=int, default=2, help="of timing")
    arguments = options.parse_args()
    data, models = arguments.data, [ours(model) for model in arguments.models]
    yunet = partial(peer, data / "peers" / "face_detection_yunet_2023mar.onnx")
    if "wider" in arguments.parts:
        peers = [yunet(scale) for scale in sorted(arguments.scales, reverse=True)]
        measure_wider(models + peers, data / "wider" / "val.csv", arguments.every, arguments.rounds)
    if "cmu" in arguments.parts:
        measure_cmu([*models, yunet(1)], data)
    if "recall" in arguments.parts:
        measure_recall([*models, yunet(1)], data)
    if "costs" in arguments.parts:
        measure_costs(arguments.models, data / "photos" / "Expedition 38 Crew.jpg")


if __name__ == "__main__":
    main()
