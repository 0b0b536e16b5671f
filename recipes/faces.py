"""Train the shipped face network. Run it again after a stop, or with more minutes, to go on."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from facefront import load
from facefront.cli.progress import show_progress
from facefront.convnet.model import Scaling
from facefront.convnet.training.dataset import Augmentation
from facefront.convnet.training.plan import TrainSettings
from facefront.convnet.training.run import train_convnet
from facefront.data.boxes import read_boxes, upright_size
from facefront.media.images import list_images

SETTINGS = TrainSettings(
    minutes=120,
    augmentation=Augmentation(tilt=45, color=1, occlusion=0.12, rotated=0.25),
    scaling=Scaling(input_size=None, smallest=10, largest=128, levels=5),
    int8=True,
    nms_iou=0.4,
    cache_bytes=10 * 2**30,
    evolution_share=0,  # the one network is still short of training
)


def read_faces(data):
    """WIDER FACE's training pictures with all the photographs, and the pictures held out."""
    train, held_out = (read_boxes(data / "faces" / name) for name in ("train.csv", "val.csv"))
    no_faces = train.pictures[0].take(np.array([], int))
    pictures = list(train.pictures * 3)  # the photographs' faces are all easy ones
    pictures += [blank(path, no_faces) for path in list_images(data / "backgrounds")]
    for table in sorted((data / "photographs").glob("*.csv")):
        pictures += model_labelled(table, no_faces)
    splits = {"train": tuple(pictures), "val": held_out.pictures}
    return replace(train, class_names=("face",), splits=splits)


def model_labelled(table, no_faces):
    """The pictures of one of teacher.py's tables. Those that it does not list have no face."""
    labelled = {one.path.resolve(): one for one in read_boxes(table).pictures}
    for path in list_images(table.with_suffix("")):
        one = labelled.get(path.resolve()) or blank(path, no_faces)
        yield replace(
            one, landmarks=np.full((len(one.boxes), *no_faces.landmarks.shape[1:]), np.nan)
        )


def blank(path, no_faces):
    (width, height), _ = upright_size(path)
    return replace(no_faces, path=path, width=width, height=height)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--out", type=Path, default=Path("runs/face-network"))
    parser.add_argument("--minutes", type=float, default=SETTINGS.minutes)
    parser.add_argument("--from", dest="source", type=Path, help="the model of an earlier round")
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
