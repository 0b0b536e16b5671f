"""Train the shipped face network further. After a stop, or with more minutes, it goes on."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from facefront import Detector, save
from facefront.cli.progress import show_progress
from facefront.convnet.model import Scaling
from facefront.convnet.training.dataset import Augmentation, ensure_validation_split
from facefront.convnet.training.plan import TrainSettings, load_training_data
from facefront.convnet.training.run import train_convnet
from facefront.convnet.training.session import ConvNetTrainState
from facefront.detection.detector import load_model
from facefront.runs.folder import CHECKPOINT_FILE, Checkpoint
from facefront.runs.plain import from_plain
from facefront.runs.records import read_record
from recipes.face_calibration import calibrate, held_out_precisions
from recipes.face_data import read_faces

SETTINGS = TrainSettings(
    minutes=120,
    augmentation=Augmentation(tilt=45, color=0.8, occlusion=0.06, rotated=0.1, tight_crops=0.06),
    scaling=Scaling(input_size=None, min_size=10, max_size=96, levels=7, step=3),
    nms_iou=0.4,
    cache_bytes=12 * 2**30,
    evolution_share=0,
)


def train(dataset, out, minutes, start, jobs):
    """Train the network `start` in the run folder `out`, and return it before calibration."""
    settings = replace(SETTINGS, minutes=minutes)
    with show_progress() as progress:
        options = {"jobs": jobs, "resume": out.exists(), "progress": progress}
        train_convnet(dataset, out, settings, start, **options)
    checkpoint = read_record(out / CHECKPOINT_FILE, "checkpoint", Checkpoint)
    return from_plain(checkpoint.state, ConvNetTrainState).base_model.network


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--out", type=Path, default=Path("runs/face-network"))
    parser.add_argument("--minutes", type=float, default=SETTINGS.minutes)
    parser.add_argument("--from", dest="source", default="default", help="a model, or nothing")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    rng, file = np.random.default_rng(0), options.out / "faces.safetensors"
    dataset = ensure_validation_split(read_faces(options.data), rng)
    start = None if options.source == "nothing" else load_model(options.source).model
    network = train(dataset, options.out, options.minutes, start, options.jobs)

    data = load_training_data(dataset, SETTINGS.scaling, SETTINGS, rng)
    detector = Detector(calibrate(network, dataset.splits["val"], data, options.jobs))
    save(detector, file)
    precisions = held_out_precisions(detector, dataset.splits["val"])
    print("Held-out AP without rescoring:", *(f"{precision:.3f}" for precision in precisions))
    print(f"To ship it, copy {file} to src/facefront/detection/models/")


if __name__ == "__main__":
    main()
