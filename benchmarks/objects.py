"""What `train-detector DATA` makes of other objects than faces, and what evolution adds.

Finished runs are kept in runs/objects/, so a stopped benchmark goes on where it was.
"""

import json
import shutil
import time
from contextlib import nullcontext
from pathlib import Path
from subprocess import DEVNULL
from unittest.mock import patch

import numpy as np
from torch.nn import functional

import facefront
from benchmarks.face_entrants import YUNET_THRESHOLD
from benchmarks.harness import parser, write_table
from benchmarks.paper_size import FACEFRONT, run_measured
from benchmarks.yunet import InOpenCV
from facefront.compute.threads import shared_threads
from facefront.convnet.training import module, plan
from facefront.convnet.training.dataset import Augmentation
from facefront.convnet.training.plan import TrainSettings
from facefront.convnet.training.run import train_convnet
from facefront.convnet.training.session import TrainingSnapshot
from facefront.convnet.training.trainer import Trainer, create_loaders, one_torch_thread
from facefront.data.boxes import read_boxes
from facefront.media.images import read_rgb

PAGE, RUNS = "results/training.md", Path("runs/objects")
MINUTES = {"bccd": 10, "road-signs-2": 20, "raccoon": 3, "aerial": 3}
SIGNS, SHORT = "road-signs-2", 3  # the minutes of each side of a comparison
WIDTHS = (1.0, 0.6, 0.3)
TIMED_IMAGES = 7
TIMED_STEPS = 20


def run_command(data, name, minutes, jobs, start=None):
    """Run `train-detector` if need be, and return its folder, and its summary with its cost."""
    out = RUNS / f"{name}-{minutes}-{start or 'usual'}"
    if not (out / "measured.json").exists():
        shutil.rmtree(out, ignore_errors=True)
        command = [FACEFRONT, "train-detector", data / name, "--out", out]
        command += ["--minutes", str(minutes), "--jobs", str(jobs)]
        command += ["--no-mirror"] if name == SIGNS else []
        command += ["--from", start] if start else []
        seconds, peak = run_measured(command, DEVNULL)
        (out / "measured.json").write_text(
            json.dumps({"wall": seconds, "peak": peak, "jobs": jobs})
        )
    summary, measured = ((out / file).read_text() for file in ("summary.json", "measured.json"))
    return out, json.loads(summary) | json.loads(measured)


def time_against_yunet(detector, data, name):
    """Return our and YuNet's CPU milliseconds per test image, taken in turns on one thread."""
    yunet = InOpenCV(data / "peers" / "face_detection_yunet_2023mar.onnx", 1)
    times = np.empty((TIMED_IMAGES, 3, 2))
    for rounds, image in zip(times, read_boxes(data / name).splits["test"], strict=False):
        rgb = read_rgb(image.path)
        bgr = rgb[..., ::-1].copy()
        for pair in rounds:
            start = time.process_time()
            detector.detect(rgb, jobs=1)
            middle = time.process_time()
            yunet(bgr, YUNET_THRESHOLD)
            pair[:] = middle - start, time.process_time() - middle
    return 1000 * times.min(axis=1).mean(axis=0)


def defaults(data, jobs):
    """Tabulate the accuracy and cost of a run with default options on each data set."""
    rows = []
    for name, minutes in MINUTES.items():
        out, run = run_command(data, name, minutes, jobs)
        ours, yunet = time_against_yunet(facefront.load(out), data, name)
        kilobytes = (out / "model.safetensors").stat().st_size / 1e3
        costs = [minutes, f"{run['wall'] / 60:.1f}", run["jobs"], f"{run['peak'] / 1e9:.1f}"]
        scores = [f"{run['map50']:.3f}", f"{run['map50_95']:.3f}"]
        rows.append([name, *costs, *scores, f"{kilobytes:.0f}", f"{ours:.1f}", f"{yunet:.1f}"])
    header = ["Data", "`--minutes`", "Took", "Threads", "Peak GB", "mAP50", "mAP50-95", "kB"]
    write_table(PAGE, "defaults", [*header, "ms", "YuNet's ms"], rows)


def starts(data, jobs):
    """Tabulate short runs from scratch beside short runs from the face network."""
    rows = []
    for name in ("raccoon", SIGNS):
        runs = [run_command(data, name, SHORT, jobs, start)[1] for start in ("nothing", None)]
        rows.append([name, *(f"{run['map50']:.3f} / {run['map50_95']:.3f}" for run in runs)])
    write_table(PAGE, "starts", ["Data", "From nothing", "From the face network"], rows)


def train_at_width(data, name, width, jobs):
    """Train the hand-designed network at one width, with no search, if need be."""
    out = RUNS / f"{name}-width-{width}"
    if not (out / "summary.json").exists():
        shutil.rmtree(out, ignore_errors=True)
        minutes, augmentation = SHORT / len(WIDTHS), Augmentation(mirror=name != SIGNS)
        settings = TrainSettings(minutes, augmentation, width=width, evolution_share=0)
        train_convnet(read_boxes(data / name), out, settings, jobs=jobs)
    return out, json.loads((out / "summary.json").read_text())


def front_rows(data, name, jobs):
    """Yield rows for one run's front, then for a few widths that share the same minutes."""
    runs = {"Pruned and evolved": run_command(data, name, SHORT, jobs, "nothing")}
    runs |= {f"Width {width}": train_at_width(data, name, width, jobs) for width in WIDTHS}
    for method, (out, summary) in runs.items():
        for row in summary["front"][::-1]:
            test = facefront.evaluate(out / row["file"], data / name, split="test", jobs=jobs)
            scores = f"{row['map50']:.3f}", f"{test['map50']:.3f}"
            yield [name, method, f"{row['macs'] / 1e6:.1f}", *scores]


def fronts(data, jobs):
    """Tabulate evolution beside width scaling, on the road signs and BCCD."""
    rows = [row for name in (SIGNS, "bccd") for row in front_rows(data, name, jobs)]
    header = ["Data", "Network", "Million multiply-adds", "Validation", "Test"]
    write_table(PAGE, "fronts", header, rows)


def pytorch_layers():
    """Return a context in which the trainable network runs in PyTorch's own kernels."""

    def conv2d(inputs, filters, stride, padding):
        return functional.conv2d(inputs, filters, None, stride, padding)

    def batch_norm_relu(inputs, norm, shortcut):
        return (norm(inputs) if shortcut is None else norm(inputs).add_(shortcut)).relu_()

    return patch.multiple(module, conv2d=conv2d, batch_norm_relu=batch_norm_relu)


@one_torch_thread()
def kernels(data, jobs):
    """Tabulate the CPU time of a whole training step in our kernels and in PyTorch's, in turns."""
    dataset, rng, rows = read_boxes(data / "bccd"), np.random.default_rng(0), []
    scaling = plan.choose_scaling(dataset, TrainSettings(), None)
    images = plan.load_training_data(dataset, scaling, TrainSettings(), rng)
    for name, pretrained, width in (
        ("The face network", facefront.Detector.named("accurate").model, 1),
        ("The hand-designed network at width 0.35", None, 0.35),
    ):
        settings = TrainSettings(width=width)
        network = plan.build_initial_network(dataset, scaling, settings, pretrained, images, rng)
        loaders = create_loaders(images, network, rng, 1)
        trainer, times = Trainer(TrainingSnapshot(network), loaders, shared_threads(1)), []
        for layers in [pytorch_layers, nullcontext] * TIMED_STEPS:
            with layers():
                start = time.process_time()
                trainer.step(0.001)
                times.append(1000 * (time.process_time() - start))
        theirs, ours = np.median(times[::2]), np.median(times[1::2])
        rows.append([name, f"{theirs:.0f}", f"{ours:.0f}", f"{theirs / ours:.1f}x"])
    write_table(PAGE, "kernels", ["Network", "PyTorch's kernels, ms", "Ours, ms", "Speed"], rows)


def main():
    parts = {part.__name__: part for part in (defaults, starts, fronts, kernels)}
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options.add_argument("--jobs", type=int, default=2)
    chosen = options.parse_args()
    for name in chosen.parts:
        parts[name](chosen.data, chosen.jobs)


if __name__ == "__main__":
    main()
