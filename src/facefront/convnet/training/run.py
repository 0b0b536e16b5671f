"""From labelled pictures to a run folder: the front's models, the summary and the report."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from facefront.base.progress import Progress, ignore_progress
from facefront.compute.threads import effective_n_jobs, open_threads
from facefront.convnet.model import ConvNet
from facefront.convnet.training import plan, report
from facefront.convnet.training.learning import one_torch_thread
from facefront.convnet.training.operators import OPERATORS
from facefront.convnet.training.ranges import with_ranges
from facefront.convnet.training.schedule import Schedule, State
from facefront.convnet.training.trunk import Trunk
from facefront.convnet.training.validation import Member
from facefront.convnet.training.workshop import BATCH_PIXELS, Workshop
from facefront.data.boxes import BoxDataset, LabeledImage
from facefront.detection.detections import Detections
from facefront.detection.detector import Detector
from facefront.detection.metrics import mean_average_precision
from facefront.media.images import read_rgb
from facefront.reports.writing import write_report
from facefront.runs.folder import open_run
from facefront.runs.models import save

FRONT_FOLDER = "front"

_MOST_WEIGHTS = 485_000  # of the chosen model, which then stays under 1 MB
_REPORT_SECONDS = 3.0
_MOST_TESTING = 0.15  # of the time


@one_torch_thread()
def train_convnet(
    dataset: BoxDataset,
    out: Path,
    settings: plan.TrainSettings,
    source: ConvNet | None = None,
    *,
    began: float | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    resume: bool = False,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Train from nothing or from `source`, and give the summary.

    The minutes count from `began`, by `time.monotonic`.
    """
    began = time.monotonic() if began is None else began
    rng = np.random.default_rng(settings.seed)
    dataset = plan.with_validation(dataset, rng)
    split = "test" if "test" in dataset.splits else "val"
    with open_run(
        out,
        "train-detector DATA",
        settings=settings,
        data={"`data`": dataset},
        resume=resume,
        may_grow=["minutes"],
        may_change=["max_cost", "int8"],
    ) as run:
        progress("Decoding the pictures")
        state = run.saved_state(State)
        scaling = (
            state.trunk.network.scaling if state else plan.choose_scaling(dataset, settings, source)
        )
        workshop = plan.open_workshop(dataset, scaling, settings, rng)
        if state is None:
            network = plan.first_network(dataset, scaling, settings, source, workshop, rng)
            state = State(Trunk(network, plan.knows_the_classes(source, dataset)))
        began -= state.seconds

        def clock() -> float:
            return time.monotonic() - began

        def keep(state: State) -> None:
            run.checkpoint(state)
            save(Detector(_best_so_far(state, settings)), run.model_path)

        budget = 60 * settings.minutes
        tested = plan.shuffled(dataset.splits[split], rng)
        typical = workshop.validation.typical
        each = _seconds_a_picture(state.trunk.network, typical) / effective_n_jobs(jobs)
        tested = tested[: max(20, int(_MOST_TESTING * budget / each))]
        end = budget - _REPORT_SECONDS - 1.5 * each * len(tested)
        schedule = Schedule(state, workshop, clock, end, settings.seed, keep, progress)
        schedule.train_trunk(end * (1 - settings.evolution_share), jobs)
        if settings.evolution_share:
            schedule.evolve(jobs, scheduler)

        progress("Testing")
        state = schedule.state
        chosen = _chosen(state.front, settings)
        detectors = [_finished(member, workshop, settings, rng) for member in state.front]
        detector = detectors[state.front.index(chosen)]
        save(detector, run.model_path)
        found = _detect_all(detector, tested, jobs)
        results = {
            "data": dataset.describe(),
            "split": split,
            "tested": len(tested),
            **mean_average_precision(tested, found, dataset.class_names),
            "confidence": -math.expm1(-detector.threshold),
            "front": _save_front(state.front, detectors, run.folder, typical),
            "chosen": state.front.index(chosen),
            **_history(state, workshop.epoch),
            "minutes": clock() / 60,
        }
        summary = run.finish(results | {"verdict": report.verdict(results)})
        write_report(run.folder, lambda: report.page(summary, run.folder, dataset, tested, found))
        return summary


def _chosen(front: Sequence[Member], settings: plan.TrainSettings) -> Member:
    """The most accurate member within the budget; failing that, the cheapest."""

    def fits(member: Member) -> bool:
        if settings.max_cost is not None:
            return member.cost <= settings.max_cost
        return sum(layer.weights.size for layer in member.network.layers) <= _MOST_WEIGHTS

    return max(filter(fits, front), key=lambda member: member.map50, default=front[0])


def _finished(
    member: Member, workshop: Workshop, settings: plan.TrainSettings, rng: np.random.Generator
) -> Detector:
    network = member.calibrated()
    if settings.int8:
        network = with_ranges(network, workshop.mosaics(network.scaling, rng, BATCH_PIXELS))
    return Detector(network)


def _best_so_far(state: State, settings: plan.TrainSettings) -> ConvNet:
    unrated = Member(state.trunk.network, cost=0, map50=0)
    return (_chosen(state.front, settings) if state.front else unrated).calibrated()


def _seconds_a_picture(network: ConvNet, typical: LabeledImage) -> float:
    """What reading and scanning a picture takes on one thread."""
    before = time.monotonic()
    pixels = read_rgb(typical.path)
    return time.monotonic() - before + _milliseconds(Detector(network), pixels) / 1000


def _milliseconds(detector: Detector, pixels: Any) -> float:
    times = []
    for _ in range(3):
        before = time.perf_counter()
        detector.detect(pixels, jobs=1)
        times.append(time.perf_counter() - before)
    return 1000 * min(times)


def _detect_all(
    detector: Detector, pictures: Sequence[LabeledImage], jobs: int | None
) -> list[Detections]:
    with open_threads(jobs) as threads:
        return threads.map(lambda one: detector.detect(one.path, threshold=0, jobs=1), pictures)


def _save_front(
    front: Sequence[Member], detectors: Sequence[Detector], folder: Path, typical: LabeledImage
) -> list[dict[str, Any]]:
    """Write each member's model, in place of any from before a resumption, and describe it."""
    (folder / FRONT_FOLDER).mkdir(exist_ok=True)
    pixels, rows = read_rgb(typical.path), []
    for number, (member, detector) in enumerate(zip(front, detectors, strict=True), 1):
        file = f"{FRONT_FOLDER}/{number}.safetensors"
        save(detector, folder / file)
        rows.append(
            {
                "macs": round(member.cost),
                "milliseconds": round(_milliseconds(detector, pixels), 2),
                "bytes": (folder / file).stat().st_size,
                "map50": member.map50,
                "input_size": member.network.scaling.input_size,
                "file": file,
            }
        )
    for path in (folder / FRONT_FOLDER).glob("*.safetensors"):
        if path.stem.isdecimal() and int(path.stem) > len(front):
            path.unlink()
    return rows


def _history(state: State, epoch: float) -> dict[str, Any]:
    evolution = state.evolution
    odds = [] if evolution is None else evolution.adaptation.probabilities.tolist()
    return {
        "curve": [asdict(point) for point in state.curve],
        "epochs": state.trunk.pixels / epoch,
        "generations": 0 if evolution is None else evolution.generation,
        "operators": {one.name: share for one, share in zip(OPERATORS, odds, strict=False)},
    }
