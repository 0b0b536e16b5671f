"""One stage of the face recipe's training, which can be stopped and resumed."""

import time
from dataclasses import replace

from facefront.compute.threads import open_threads
from facefront.convnet.training.session import TrainingSnapshot
from facefront.convnet.training.trainer import Trainer, decay_rate
from facefront.runs.records import read_record, write_record

CHECKPOINT_SECONDS = 60
SINGLE_VIEW_FRACTION = 0.15  # of the mosaics
MINING_FRACTION = 0.06  # of the time


def train_stage(file, start, loaders, minutes, peak_rate, miner=None, **options):
    """Train a network for `minutes` in all, with a decaying rate, and return it.

    `file` is its checkpoint, and `start()` gives the first network if there is none yet. There
    is a thread for each of the `loaders`. `options` are those of `Trainer`.
    """
    if file.exists():
        snapshot = read_record(file, "checkpoint", TrainingSnapshot)
    else:
        snapshot = TrainingSnapshot(start(), knows_classes=miner is not None)
    duration, next_mining = 60 * minutes, 0
    if snapshot.seconds >= duration:
        return snapshot.network
    with open_threads(len(loaders)) as threads:
        trainer = Trainer(snapshot, loaders, threads, **options)
        origin, losses = time.monotonic() - snapshot.seconds, []
        while snapshot.seconds < duration:
            seconds = time.monotonic() - origin
            if miner and seconds >= next_mining:
                miner.scan(trainer.snapshot().network, threads)
                next_mining = seconds + (time.monotonic() - origin - seconds) / MINING_FRACTION
            rate = decay_rate(peak_rate, min(seconds / duration, 1))
            losses.append(trainer.step(rate, SINGLE_VIEW_FRACTION))
            if seconds >= min(snapshot.seconds + CHECKPOINT_SECONDS, duration):
                snapshot = replace(trainer.snapshot(), seconds=seconds)
                write_record(file, "checkpoint", snapshot)
                loss, losses = sum(losses) / len(losses), []
                print(f"{file.stem}: {seconds / 60:.0f} minutes, loss {loss:.4f}", flush=True)
    return snapshot.network
