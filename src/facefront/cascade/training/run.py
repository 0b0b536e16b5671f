"""From the user's files to a trained cascade, its summary and its report, in a run folder."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.cascade.model import Cascade
from facefront.cascade.training.context import CascadeSettings
from facefront.cascade.training.images import (
    TrainingImage,
    background_images,
    positive_images,
    read_positives,
)
from facefront.cascade.training.results import CascadeResult, StageResult
from facefront.cascade.training.stages import TrainedStage, network_cost
from facefront.cascade.training.trainer import (
    CascadeState,
    CascadeTrainer,
    FalsePositive,
    calibrate_threshold,
)
from facefront.compute.threads import open_threads
from facefront.data.dataset import Roles
from facefront.data.mirroring import depends_on_side
from facefront.data.reading import read_data
from facefront.detection.boxes import box_centers, set_aspect_ratio
from facefront.detection.detector import Detector
from facefront.detection.options import TrainDetectorOptions
from facefront.reports.page import render
from facefront.reports.tiles import Tile, image_data_uri
from facefront.reports.writing import write_report
from facefront.runs.folder import Fingerprinted, open_run
from facefront.runs.models import save
from facefront.runs.plain import from_plain
from facefront.vision.windows import similarity_matrices, warp_windows

_MAX_OBJECT_TILES = 32  # whole rows of the report's page
_MAX_NEGATIVE_TILES = 24
_TILE_SIDE = 104  # pixels
_TILE_MARGIN = 0.18  # of a tile, on each side of the box


def train_cascade(options: TrainDetectorOptions, out: Path) -> CascadeResult:
    """Train a cascade on `options.positives`, write the run folder `out`, and return the result."""
    start_time, progress, on_error = time.monotonic(), options.progress, options.on_error
    given = {field.name: getattr(options, field.name) for field in fields(CascadeSettings)}
    settings = CascadeSettings(**{key: value for key, value in given.items() if value is not None})
    positives = [] if options.positives is None else options.positives
    paths = [positives] if isinstance(positives, str | os.PathLike) else positives
    progress("Reading the images")
    data: dict[str, Fingerprinted] = {}
    images: list[TrainingImage] = []
    for number, path in enumerate(map(Path, paths), 1):
        dataset = data[f"--positives {number}"] = read_positives(path, settings.label, on_error)
        images += positive_images(dataset, settings.positive, on_error)
    if options.backgrounds is not None:
        dataset = data["--backgrounds"] = read_data(Path(options.backgrounds), Roles(group=""))
        images += background_images(dataset, on_error)
    _check_enough_images(images)

    resume = options.resume
    with open_run(out, "train-detector", settings=settings, data=data, resume=resume) as run:
        if depends_on_side([settings.positive]):
            settings = replace(settings, mirror=False)
        with open_threads(options.jobs) as threads:
            state = run.saved_state(CascadeState)
            trainer = CascadeTrainer(images, settings, threads, state, run.checkpoint, progress)
            trainer.train_stages()
            verifier = trainer.train_verifier()
            progress("Setting the threshold", 0, None, "")
            trained = trainer.finalize_stages()
            stages, name = tuple(each.stage for each in trained), settings.positive or "object"
            cascade = Cascade(*trainer.context.window, stages, verifier, settings.mirror, 0.0, name)
            cascade, validation, false_positives = calibrate_threshold(trainer.context, cascade)
        save(Detector(cascade), run.model_path)
        result = CascadeResult(
            window={"width": cascade.width, "height": cascade.height},
            stages=[_summarize_stage(stage) for stage in trained],
            threshold=cascade.threshold,
            recall=validation.recall,
            false_detections_per_picture=validation.false_detections / validation.pictures,
            held_out=validation,
            objects=sum(len(image.boxes) for image in images),
            seconds=round(time.monotonic() - start_time, 1),
        )
        summary: CascadeResult = from_plain(run.finish(result), CascadeResult)
        write_report(out, lambda: render_report(out, summary, images, false_positives))
        return summary


def _check_enough_images(images: Sequence[TrainingImage]) -> None:
    """Raise `InputError` unless at least two images have objects, and one has background."""
    if sum(len(image.boxes) > 0 for image in images) < 2:
        raise InputError(
            "--positives needs at least two images with objects, since some are held out to set "
            "thresholds; a few hundred objects make a useful detector"
        )
    if all(image.is_close_up for image in images):
        raise InputError(
            "the objects fill their images, which leaves nothing to tell them from: "
            "give --backgrounds, a folder of images without the object"
        )


def _summarize_stage(trained: TrainedStage) -> StageResult:
    """Return a stage's size, cost, pass rate and recall, for the summary."""
    network, cost = trained.stage.network, network_cost(trained.stage.network)
    return StageResult(network.hidden, network.connections, cost, trained.pass_rate, trained.recall)


def render_report(
    folder: Path,
    result: CascadeResult,
    images: Sequence[TrainingImage],
    false_positives: Sequence[FalsePositive],
) -> str:
    """Render report.html: the results, a sample of the objects, and the hardest negatives."""
    window = result.window["height"], result.window["width"]
    negatives = []
    for score, image, box in false_positives[:_MAX_NEGATIVE_TILES]:
        caption = f"{score:.2f}, {'detected' if score >= result.threshold else 'rejected'}"
        negatives.append(Tile(thumbnail_uri(image, box, 0.0, window), caption, image.name))
    objects = [(image, k) for image in images for k in range(len(image.boxes))]
    # Evenly spaced, so that each source of positives shows.
    indices = np.linspace(0, len(objects) - 1, min(len(objects), _MAX_OBJECT_TILES)).astype(int)
    tiles = [
        Tile(thumbnail_uri(image, image.boxes[k], image.angles[k], window), detail=image.name)
        for image, k in (objects[index] for index in indices)
    ]
    return render(result, folder, objects=tiles, negatives=negatives, margin=_TILE_MARGIN)


def thumbnail_uri(
    image: TrainingImage, box: Float64Array, angle: float, window: tuple[int, int]
) -> str:
    """Crop a box upright, in the window's proportions and with a margin, as a PNG data URI.

    `box` is xywh, tilted by `angle` radians. `window` is the detector's (height, width).
    """
    height, width = (math.ceil(_TILE_SIDE * side / max(window)) for side in window)
    crop_width = set_aspect_ratio(box[None], window)[:, 2] / (1 - 2 * _TILE_MARGIN)
    pose = crop_width / width * np.exp(1j * angle)  # scale and rotation, as a complex number
    corner = box_centers(box[None]) @ (1, 1j) - pose * complex(width, height) / 2
    pixels = warp_windows(image.read(), similarity_matrices(pose, corner), (height, width))[0]
    return image_data_uri(np.rint(pixels).astype(np.uint8))
