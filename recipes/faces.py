"""Train the three shipped face detectors. After a stop, or with more minutes, it goes on.

The largest network is trained first. Each faster one is pruned from the one before, and distilled
from the largest. Last comes the refiner that all three share.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facefront import Detector, save
from facefront.compute.threads import effective_n_jobs, open_threads
from facefront.convnet.model import Scaling
from facefront.convnet.training.dataset import Augmentation, ensure_validation_split
from facefront.convnet.training.mining import HardExampleMiner
from facefront.convnet.training.plan import TrainSettings, build_initial_network, load_training_data
from facefront.convnet.training.trainer import create_loaders, one_torch_thread
from facefront.detection.detector import load_model
from recipes.face_calibration import attach_refiner, calibrate_scan, held_out_precisions
from recipes.face_candidates import mine_candidates
from recipes.face_data import read_faces
from recipes.face_pruning import Cuts, apply_cuts
from recipes.face_refiner import CropLoader, refiner_loss, start_refiner
from recipes.face_training import train_stage


class Design(NamedTuple):
    """One shipped detector: how it is made, and how it scans."""

    cuts: Cuts  # of the network before
    minutes_fraction: float  # of the recipe's training
    scaling: Scaling
    settings: dict  # fields of `ConvNet`


SCALING = Scaling(input_size=None, min_size=10, max_size=96, levels=7, step=3)
FAST_CHANNELS = {5: 48, 6: 48, 7: 48, 8: 64, 9: 64, 10: 64, 11: 48, 13: 32, 14: 32}
DESIGNS = {
    "accurate": Design(
        Cuts({0: 16}),
        minutes_fraction=0.45,
        scaling=SCALING,
        settings={"max_rescored": 256, "min_refined_confidence": 0.005, "second_stride": 3},
    ),
    "default": Design(
        Cuts({1: 16}, dropped=(18,)),
        minutes_fraction=0.15,
        scaling=SCALING,
        settings={"max_rescored": 64, "min_refined_confidence": 0.01, "size_weight": 0.6},
    ),
    "fast": Design(
        Cuts(FAST_CHANNELS, dropped=(1, 17), narrows_stem=True),
        minutes_fraction=0.15,
        scaling=replace(SCALING, zoom=0.5, step=4),
        settings={"max_rescored": 64, "min_refined_confidence": 0.04},
    ),
}
REFINER_MINUTES_FRACTION = 0.25
LEARNING_RATE = 0.004
BATCH_SCALE = 3
SETTINGS = TrainSettings(
    augmentation=Augmentation(tilt=45, color=0.8, occlusion=0.06, rotated=0.1, tight_crops=0.06),
    nms_iou=0.4,
    cache_bytes=7 * 2**30,
)


def train_scans(dataset, options, threads, rng):
    """Train the network of each design, and return them calibrated, and the largest as trained."""
    data = load_training_data(dataset, SCALING, SETTINGS, rng)
    source = None if options.source == "nothing" else load_model(options.source).model
    network = build_initial_network(dataset, SCALING, SETTINGS, source, data, rng)
    loaders = create_loaders(data, network, rng, options.jobs, BATCH_SCALE)
    miner, teacher, calibrated = HardExampleMiner(data, rng), None, {}
    for loader in loaders:
        loader.hard_examples = miner.hard_examples

    for name, design in DESIGNS.items():
        minutes = design.minutes_fraction * options.minutes
        start = partial(apply_cuts, network, design.cuts, loaders[0])
        file = options.out / f"{name}-checkpoint.safetensors"
        network = train_stage(file, start, loaders, minutes, LEARNING_RATE, miner, teacher=teacher)
        teacher = teacher or network
        scanning = replace(network, scaling=design.scaling)
        calibrated[name] = calibrate_scan(scanning, dataset.splits["val"], loaders[0], threads)
    return calibrated, teacher


def train_refiner(candidates, largest, options, rng):
    """Train the refiner on `candidates`, from the first layers of the `largest` network."""
    errors = np.full(len(candidates.sides), 0.2)
    loaders = [CropLoader(candidates, errors, r) for r in rng.spawn(effective_n_jobs(options.jobs))]
    file = options.out / "refiner-checkpoint.safetensors"
    start = partial(start_refiner, largest, rng)
    minutes, loss = REFINER_MINUTES_FRACTION * options.minutes, partial(refiner_loss, errors)
    return train_stage(file, start, loaders, minutes, LEARNING_RATE, loss=loss), loaders[0]


@one_torch_thread()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--out", type=Path, default=Path("runs/face-networks"))
    parser.add_argument("--minutes", type=float, default=240)
    parser.add_argument(
        "--from", dest="source", default="accurate", help="or a file of its layout, or nothing"
    )
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    dataset = ensure_validation_split(read_faces(options.data), np.random.default_rng(0))
    rng, held_out = np.random.default_rng(), dataset.splits["val"]  # a resumed run sees new batches
    with open_threads(options.jobs) as threads:
        scans, largest = train_scans(dataset, options, threads, rng)
        candidates = mine_candidates(scans["accurate"], dataset.splits["train"], threads)
        refiner, loader = train_refiner(candidates, largest, options, rng)
        for name, design in DESIGNS.items():
            scan = replace(scans[name], **design.settings)
            network = attach_refiner(scan, refiner, held_out, loader, threads)
            save(Detector(network), options.out / f"{name}.safetensors")
            precisions = held_out_precisions(Detector(network), held_out)
            print(f"Held-out AP of {name}:", *(f"{precision:.3f}" for precision in precisions))
    print(f"To ship them, copy the three from {options.out} to src/facefront/detection/models/")


if __name__ == "__main__":
    main()
