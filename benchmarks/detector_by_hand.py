"""Train a baseline for the shipped cascade: its verifier, behind stages that are not evolved."""

from dataclasses import replace
from pathlib import Path

from benchmarks.harness import parser
from facefront import Detector, save
from facefront.cascade.training.context import CascadeSettings
from facefront.cascade.training.images import background_images, positive_images
from facefront.cascade.training.stages import network_cost
from facefront.cascade.training.trainer import CascadeTrainer
from facefront.compute.threads import open_threads
from facefront.data.reading import read_data

HAND_DESIGNED = Path("runs/hand-designed.safetensors")


def main():
    data, shipped = parser(__doc__).parse_args().data, Detector.named("cascade").model
    images = positive_images(read_data(data / "lfw" / "train.csv"), None, print)
    images += positive_images(read_data(data / "fairface" / "train.csv"), None, print)
    images += background_images(read_data(data / "backgrounds"), print)
    with open_threads(None) as threads:
        trainer = CascadeTrainer(images, CascadeSettings(shipped.window, generations=0), threads)
        trainer.train_stages()
        trained_stages = trainer.finalize_stages()
    for trained in trained_stages:
        cost = network_cost(trained.stage.network)
        print(f"cost {cost:,}, passes {trained.pass_rate:.1%}, recall {trained.recall:.1%}")
    HAND_DESIGNED.parent.mkdir(exist_ok=True)
    stages = tuple(trained.stage for trained in trained_stages)
    save(Detector(replace(shipped, stages=stages)), HAND_DESIGNED)


if __name__ == "__main__":
    main()
