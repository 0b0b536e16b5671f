"""Train the shipped face network. Run it again after a stop, or with more minutes, to go on."""

import argparse
from dataclasses import replace
from pathlib import Path

from facefront import load
from facefront.cli.progress import show_progress
from facefront.convnet.model import Scaling
from facefront.convnet.training.dataset import Augmentation
from facefront.convnet.training.plan import TrainSettings
from facefront.convnet.training.run import train_convnet
from recipes.face_data import read_faces

SETTINGS = TrainSettings(
    minutes=120,
    augmentation=Augmentation(tilt=45, color=1, occlusion=0.12, rotated=0.25),
    scaling=Scaling(input_size=None, min_size=10, max_size=128, levels=5),
    int8=True,
    nms_iou=0.4,
    cache_bytes=6 * 2**30,
    evolution_share=0,  # the one network is still short of training
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--out", type=Path, default=Path("runs/face-network"))
    parser.add_argument("--minutes", type=float, default=SETTINGS.minutes)
    parser.add_argument("--from", dest="source", type=Path, help="the model to start from")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    with show_progress() as progress:
        train_convnet(
            read_faces(options.data),
            options.out,
            replace(SETTINGS, minutes=options.minutes),
            options.source and load(options.source).model,
            jobs=options.jobs,
            resume=options.out.exists(),
            progress=progress,
        )
    print(f"To ship it, copy {options.out}/model.safetensors to detection/models/faces.safetensors")


if __name__ == "__main__":
    main()
