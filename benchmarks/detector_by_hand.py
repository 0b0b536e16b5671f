"""Make the shipped detector's rival: its verifier, behind stages that keep their hand designs."""

from dataclasses import replace
from pathlib import Path

from benchmarks.harness import parser
from facefront import Detector, save
from facefront.base.progress import ignore_progress
from facefront.cascade.training.loop import State, make_task, tightened, train_stages
from facefront.cascade.training.objects import cut_objects
from facefront.cascade.training.reading import background_scenes, object_scenes
from facefront.cascade.training.task import Settings
from facefront.compute.pool import open_pool
from facefront.data.reading import read_data

HAND_DESIGNED = Path("runs/hand-designed.safetensors")


def main():
    data, shipped = parser(__doc__).parse_args().data, Detector.named("cascade").model
    scenes = object_scenes(read_data(data / "lfw" / "train.csv"), print)
    scenes += object_scenes(read_data(data / "fairface" / "train.csv"), print)
    scenes += background_scenes(read_data(data / "backgrounds"), print)
    with open_pool(None) as pool:
        task = make_task(scenes, Settings(shipped.window, generations=0), pool, ignore_progress)
        state = train_stages(task, cut_objects(task), State(), lambda _: None)
        trained = tightened(task, state.stages)
    for made in trained:
        print(f"cost {made.cost:,}, passes {made.pass_rate:.1%}, recall {made.recall:.1%}")
    HAND_DESIGNED.parent.mkdir(exist_ok=True)
    stages = tuple(made.stage for made in trained)
    save(Detector(replace(shipped, stages=stages)), HAND_DESIGNED)


if __name__ == "__main__":
    main()
