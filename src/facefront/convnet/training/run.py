"""From labeled images to a run folder: the chosen model, the front, the summary and the report."""

import math
import time
import timeit
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from facefront.base.arrays import UInt8Array
from facefront.base.errors import InputError
from facefront.base.progress import Progress, ignore_progress
from facefront.compute.threads import effective_n_jobs, open_threads
from facefront.convnet.model import ConvNet
from facefront.convnet.training import plan, report
from facefront.convnet.training.dataset import Augmentation, ensure_validation_split, shuffle_images
from facefront.convnet.training.mosaic import MosaicLoader
from facefront.convnet.training.operators import OPERATORS
from facefront.convnet.training.quantization import calibrate_int8
from facefront.convnet.training.search import search_architectures
from facefront.convnet.training.session import ConvNetTrainState, TrainingSession, TrainingSnapshot
from facefront.convnet.training.trainer import one_torch_thread, train_base_model
from facefront.convnet.training.validation import ConvNetIndividual
from facefront.data.boxes import BoxDataset
from facefront.detection.detector import Detector, load_model
from facefront.detection.metrics import mean_average_precision
from facefront.detection.options import TrainDetectorOptions
from facefront.detection.results import ConvNetResult, FrontDetector
from facefront.media.images import read_rgb
from facefront.reports.writing import write_report
from facefront.runs.folder import open_run
from facefront.runs.models import save
from facefront.runs.plain import from_plain

_DEFAULT_START = "accurate"  # the largest shipped network, which the search can prune
_FRONT_FOLDER = "front"
_MAX_WEIGHTS = 485_000  # of the chosen model, which then stays under 1 MB
_REPORT_SECONDS = 3.0
_MAX_TEST_FRACTION = 0.15  # of the run's time
_MIN_TEST_IMAGES = 20


def train_from_options(
    dataset: BoxDataset, out: Path, options: TrainDetectorOptions, start_time: float
) -> ConvNetResult:
    """Turn the options of `train_detector` into settings and a pretrained network, and train."""
    minutes = plan.TrainSettings.minutes if options.minutes is None else options.minutes
    shared = {name: getattr(options, name) for name in ("max_cost", "input_size", "seed", "int8")}
    settings = plan.TrainSettings(minutes, Augmentation(options.mirror), **shared)
    is_default = options.start_from is None
    pretrained = _load_pretrained(_DEFAULT_START if is_default else options.start_from)
    if pretrained and is_default and not plan.has_fine_enough_heads(pretrained, dataset, settings):
        pretrained = None
    how = {name: getattr(options, name) for name in ("jobs", "scheduler", "resume", "progress")}
    return train_convnet(dataset, out, settings, pretrained, start_time=start_time, **how)


@one_torch_thread()
def train_convnet(
    dataset: BoxDataset,
    out: Path,
    settings: plan.TrainSettings,
    pretrained: ConvNet | None = None,
    *,
    start_time: float | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    resume: bool = False,
    progress: Progress = ignore_progress,
) -> ConvNetResult:
    """Train a detector from scratch or from `pretrained`, test it, and write the run folder `out`.

    `settings.minutes` count from `start_time`, a reading of `time.monotonic` that defaults to now.
    """
    start_time = time.monotonic() if start_time is None else start_time
    rng = np.random.default_rng(settings.seed)
    dataset = ensure_validation_split(dataset, rng)
    split = "test" if "test" in dataset.splits else "val"
    with open_run(
        out,
        "train-detector DATA",
        settings=settings,
        data={"`data`": dataset},
        resume=resume,
        may_grow=["minutes"],
        may_change=["max_cost", "int8", "evolution_share"],
    ) as run:
        progress("Decoding the images")
        if state := run.saved_state(ConvNetTrainState):
            data = plan.load_training_data(dataset, state.base_model.network.scaling, settings, rng)
        else:
            scaling = plan.choose_scaling(dataset, settings, pretrained)
            data = plan.load_training_data(dataset, scaling, settings, rng)
            network = plan.build_initial_network(dataset, scaling, settings, pretrained, data, rng)
            knows_classes = pretrained is not None and pretrained.class_names == dataset.class_names
            state = ConvNetTrainState(TrainingSnapshot(network, knows_classes))

        def save_checkpoint(state: ConvNetTrainState) -> None:
            """Save the state, and the best model so far, so that a killed run leaves one."""
            run.checkpoint(state)
            front = state.front or [ConvNetIndividual(state.base_model.network, cost=0, map50=0)]
            best = front[_choose_model(front, settings)]
            save(Detector(best.calibrated_network()), run.model_path)

        # Time is set aside for testing, on as many images as fit in it.
        before = time.monotonic()
        median_image = read_rgb(data.validation.median_image.path)
        read_seconds = time.monotonic() - before
        detect_seconds = _time_detection(Detector(state.base_model.network), median_image)
        image_seconds = (read_seconds + detect_seconds) / effective_n_jobs(jobs)
        budget = 60 * settings.minutes
        test_count = max(_MIN_TEST_IMAGES, int(_MAX_TEST_FRACTION * budget / image_seconds))
        images = shuffle_images(dataset.splits[split], rng)[:test_count]
        deadline = budget - _REPORT_SECONDS - 1.5 * image_seconds * len(images)

        start_time -= state.seconds
        session = TrainingSession(
            state, data, settings.seed, start_time, deadline, save_checkpoint, progress
        )
        train_base_model(session, deadline * (1 - settings.search_share), jobs)
        if settings.search_share:
            search_architectures(session, jobs, scheduler)

        progress("Testing")
        state, evolution = session.state, session.state.evolution
        networks = [individual.calibrated_network() for individual in state.front]
        if settings.int8:
            networks = [calibrate_int8(n, MosaicLoader(data, n.scaling, rng)) for n in networks]
        chosen = _choose_model(state.front, settings)
        detector = Detector(networks[chosen])
        save(detector, run.model_path)
        with open_threads(jobs) as threads:
            detections = threads.map(
                lambda im: detector.detect(im.path, threshold=0, jobs=1), images
            )
        odds = [] if evolution is None else evolution.adaptation.probabilities.tolist()
        result = ConvNetResult(
            **mean_average_precision(images, detections, dataset.class_names),
            data=dataset.describe(),
            split=split,
            tested=len(images),
            confidence=-math.expm1(-detector.threshold),
            front=_save_front(state.front, networks, run.folder, median_image),
            chosen=chosen,
            curve=list(state.curve),
            epochs=state.base_model.pixels / data.epoch_pixels,
            generations=0 if evolution is None else evolution.generation,
            operators={operator.name: p for operator, p in zip(OPERATORS, odds, strict=False)},
            minutes=session.elapsed() / 60,
        )
        summary = run.finish(replace(result, verdict=report.write_verdict(result)))
        result = cast(ConvNetResult, from_plain(summary, ConvNetResult))
        write_report(out, lambda: report.render_page(result, out, dataset, images, detections))
        return result


def _load_pretrained(start_from: Any) -> ConvNet | None:
    """Return the network of a `Detector`, model file or shipped name, or None for "nothing"."""
    if str(start_from).casefold() == "nothing":
        return None
    detector = start_from if isinstance(start_from, Detector) else load_model(start_from)
    if not (isinstance(detector, Detector) and isinstance(detector.model, ConvNet)):
        raise InputError(f"`start_from` needs a convolutional detector, and {start_from} is none")
    return detector.model


def _choose_model(front: Sequence[ConvNetIndividual], settings: plan.TrainSettings) -> int:
    """Return the index of the most accurate network within the budget, or else of the cheapest.

    The budget is `settings.max_cost` multiply-adds if that is set, and otherwise a file of 1 MB.
    """
    if settings.max_cost is not None:
        fits = [individual.cost <= settings.max_cost for individual in front]
    else:
        sizes = [sum(layer.weights.size for layer in each.network.layers) for each in front]
        fits = [size <= _MAX_WEIGHTS for size in sizes]
    return int(np.argmax(np.where(fits, [individual.map50 for individual in front], -1)))


def _time_detection(detector: Detector, image: UInt8Array) -> float:
    """Measure the seconds that `detector` takes for `image` on one thread, as the best of three."""
    timer = timeit.Timer(lambda: detector.detect(image, jobs=1), timer=time.perf_counter)
    return min(timer.repeat(repeat=3, number=1))


def _save_front(
    front: Sequence[ConvNetIndividual], networks: Sequence[ConvNet], out: Path, image: UInt8Array
) -> list[FrontDetector]:
    """Save the Pareto front's `networks` in the run folder, time them on `image`, and list them.

    The files of a longer front, from before the run was resumed, are deleted.
    """
    (out / _FRONT_FOLDER).mkdir(exist_ok=True)
    rows = []
    for number, (individual, network) in enumerate(zip(front, networks, strict=True), 1):
        file, detector = f"{_FRONT_FOLDER}/{number}.safetensors", Detector(network)
        save(detector, out / file)
        milliseconds = round(1000 * _time_detection(detector, image), 2)
        costs = round(individual.cost), milliseconds, (out / file).stat().st_size
        rows.append(FrontDetector(*costs, individual.map50, network.scaling.input_size, file))
    for path in (out / _FRONT_FOLDER).glob("*.safetensors"):
        if path.stem.isdecimal() and int(path.stem) > len(front):
            path.unlink()
    return rows
