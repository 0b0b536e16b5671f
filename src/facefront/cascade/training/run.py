"""From pictures of an object, and backgrounds, to a detector in a run folder."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from facefront.base.errors import InputError, OnError
from facefront.base.progress import Progress, ignore_progress
from facefront.cascade.training.loop import Outcome, State, fit_cascade
from facefront.cascade.training.reading import (
    background_scenes,
    median_window,
    object_scenes,
    read_positives,
)
from facefront.cascade.training.report import report_detector
from facefront.cascade.training.scenes import Scene
from facefront.cascade.training.task import Settings
from facefront.data.boxes import BoxDataset
from facefront.data.dataset import Dataset
from facefront.data.reading import read_data
from facefront.detection.detector import Detector
from facefront.runs.folder import open_run
from facefront.runs.models import save


@dataclass(frozen=True)
class CascadeSettings:
    """All that decides the detector, besides the data."""

    window: tuple[int, int] | None = None
    mirror: bool = True
    generations: int = Settings.generations
    effort: float = Settings.effort
    label: str | None = None
    positive: str | None = None
    seed: int = 0


def train_cascade(
    positives: Sequence[Path],
    backgrounds: Path | None,
    out: Path,
    options: CascadeSettings,
    *,
    on_error: OnError,
    jobs: int | None = None,
    resume: bool = False,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Train, and return the run's summary. Pictures that cannot be read go to `on_error`."""
    began = time.monotonic()
    progress("Reading the pictures")
    data: dict[str, Dataset | BoxDataset] = {}
    scenes: list[Scene] = []
    for number, path in enumerate(positives, 1):
        dataset = data[f"--positives {number}"] = read_positives(path, options.label, on_error)
        scenes += object_scenes(dataset, options.positive, on_error)
    if backgrounds is not None:
        data["--backgrounds"] = without_objects = read_data(backgrounds)
        scenes += background_scenes(without_objects, on_error)
    _check_enough(scenes)
    window = options.window or median_window(scenes)
    settings = Settings(window, options.mirror, options.generations, options.effort, options.seed)

    with open_run(out, "train-detector", settings=options, data=data, resume=resume) as run:
        outcome = fit_cascade(
            scenes,
            settings,
            jobs=jobs,
            state=run.saved_state(State) or State(),
            on_step=run.checkpoint,
            report=progress,
        )
        named = replace(outcome.cascade, class_name=options.positive or outcome.cascade.class_name)
        save(Detector(named), run.model_path)
        objects = sum(len(scene.boxes) for scene in scenes)
        seconds = round(time.monotonic() - began, 1)
        summary = run.finish(_results(outcome) | {"objects": objects, "seconds": seconds})
        report_detector(run.folder, summary, scenes, outcome)
        return summary


def _check_enough(scenes: Sequence[Scene]) -> None:
    if sum(len(scene.boxes) > 0 for scene in scenes) < 2:
        raise InputError(
            "--positives needs at least two pictures with objects, since some are held out to set "
            "thresholds; a few hundred objects make a useful detector"
        )
    if all(scene.is_close_up for scene in scenes):
        raise InputError(
            "the objects fill their pictures, which leaves nothing to tell them from: "
            "give --backgrounds, a folder of pictures without the object"
        )


def _results(outcome: Outcome) -> dict[str, object]:
    held_out = outcome.held_out
    stages = [
        {
            "hidden": made.stage.network.hidden,
            "weights": made.stage.network.connections,
            "cost": made.cost,
            "pass_rate": made.pass_rate,
            "recall": made.recall,
        }
        for made in outcome.stages
    ]
    return {
        "window": {"width": outcome.cascade.width, "height": outcome.cascade.height},
        "stages": stages,
        "threshold": outcome.cascade.threshold,
        "recall": held_out.recall,
        "false_detections_per_picture": held_out.false_detections / held_out.pictures,
        "held_out": asdict(held_out),
    }
