"""The order of training: each stage, the verifier's rounds, then the threshold.

Every step draws from a generator of its own, so a resumed run mines the same negatives again,
and the state need not hold them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from facefront.base.errors import InputError
from facefront.cascade.finder import Verifying
from facefront.cascade.model import Cascade, Stage, Verifier
from facefront.cascade.training.calibration import HeldOut, Mistake, calibrate
from facefront.cascade.training.mining import mine_patches, mine_windows
from facefront.cascade.training.objects import (
    Trials,
    cut_objects,
    draw_trials,
    draw_windows,
)
from facefront.cascade.training.patches import Patches, join
from facefront.cascade.training.scenes import Scene, hold_out
from facefront.cascade.training.stages import (
    PLANS,
    TrainedStage,
    Windows,
    make_stage,
    tighten,
)
from facefront.cascade.training.task import Report, Settings, Task
from facefront.cascade.training.verifier import (
    train_verifier,
    typical_odds,
    untrained_verifier,
)
from facefront.compute.pool import Pool, open_pool

_ROUNDS = ((0.0, 0.12), (0.12, 0.35), (0.35, 0.65), (0.65, 1.0))  # spans of the verifier's schedule
_EASY = -3.0  # log odds below which a negative teaches the verifier little
_MOST_WINDOW_PIXELS = 200_000_000  # of each class: 0.8 GB
_FEWEST_NEGATIVES, _ENOUGH_FOR_A_RATE = 50, 5000
_SPLIT, _TRIALS, _STAGE, _MINING, _VERIFIER, _TIGHTENING = range(6)


@dataclass(frozen=True)
class State:
    stages: tuple[TrainedStage, ...] = ()
    # After each round.
    verifiers: tuple[Verifier, ...] = field(default=(), metadata={"stored_as": "judges"})

    def __post_init__(self) -> None:
        if len(self.stages) > len(PLANS) or len(self.verifiers) > len(_ROUNDS):
            raise InputError("the state has more steps than training does")


class Outcome(NamedTuple):
    cascade: Cascade
    stages: tuple[TrainedStage, ...]
    held_out: HeldOut
    mistakes: list[Mistake]


def fit_cascade(
    scenes: Sequence[Scene],
    settings: Settings,
    *,
    jobs: int | None,
    state: State,
    on_step: Callable[[State], None],
    report: Report,
) -> Outcome:
    with open_pool(None, jobs=jobs) as pool:
        task = make_task(scenes, settings, pool, report)
        report("Cutting out the objects", 0, None, "")
        objects = cut_objects(task)
        if not state.verifiers:
            state = train_stages(task, objects, state, on_step)
        verifier = _train_verifier(task, objects, state, on_step)
        report("Setting the threshold", 0, None, "")
        trained = tightened(task, state.stages)
        stages = tuple(made.stage for made in trained)
        cascade = Cascade(*settings.window, stages, verifier, settings.symmetric, threshold=0.0)
        cascade, held_out, mistakes = calibrate(task, cascade)
        return Outcome(cascade, trained, held_out, mistakes)


def make_task(
    scenes: Sequence[Scene], settings: Settings, pool: Pool[None], report: Report
) -> Task:
    return Task(settings, *hold_out(scenes, _generator(settings, _SPLIT)), pool, report)


def train_stages(
    task: Task, objects: Patches, state: State, on_step: Callable[[State], None]
) -> State:
    settings = task.settings
    wanted = min(task.amount(60_000, 250_000), _MOST_WINDOW_PIXELS // int(np.prod(settings.window)))
    wanted = max(wanted, 4 * _FEWEST_NEGATIVES)
    trials = _trials(task)
    for index in range(len(PLANS)):
        if index == len(state.stages):
            rng = _generator(settings, _STAGE, index)
            passes = 12 if index else 2  # with no stage to sift them, more would repeat the same
            sifting = [made.stage for made in state.stages]
            negatives = mine_windows(task, sifting, wanted, passes, rng)
            if len(negatives) < _FEWEST_NEGATIVES:
                break  # the stages so far leave nothing for another to learn
            windows = Windows(draw_windows(task, objects, wanted, rng), negatives)
            made = make_stage(task, index, windows, trials, rng)
            state = replace(state, stages=(*state.stages, made))
            on_step(state)
        trials = trials.passing(state.stages[index].stage)
    return state


def tightened(task: Task, stages: tuple[TrainedStage, ...]) -> tuple[TrainedStage, ...]:
    """The stages for use. A lenient last one gave the verifier more to learn, but slows scans."""
    trials = _trials(task)
    for made in stages:
        trials = trials.passing(made.stage)
    rng = _generator(task.settings, _TIGHTENING)
    passed = mine_windows(task, [made.stage for made in stages], _ENOUGH_FOR_A_RATE, 1, rng)
    return *stages[:-1], tighten(stages[-1], trials, passed)


def _trials(task: Task) -> Trials:
    return draw_trials(task, task.amount(2000, 4500), _generator(task.settings, _TRIALS))


def _train_verifier(
    task: Task, objects: Patches, state: State, on_step: Callable[[State], None]
) -> Verifier:
    if len(state.verifiers) == len(_ROUNDS):
        return state.verifiers[-1]
    settings, stages = task.settings, [made.stage for made in state.stages]
    wanted, passes = task.amount(30_000, 120_000), task.amount(4, 12)
    verifier, negatives = untrained_verifier(settings.view, _generator(settings, _VERIFIER)), []
    for number, span in enumerate(_ROUNDS):
        rng = _generator(settings, _MINING, number)
        if number == 0:
            mined = _first_negatives(task, stages, wanted, passes, rng)
        else:
            hard = _EASY, typical_odds(task, verifier, objects, rng)
            verifying = Verifying(verifier, settings.window)
            mined = mine_patches(task, stages, verifying, hard, wanted, passes, rng)
        negatives += [mined] if len(mined.boxes) else []
        if number == len(state.verifiers):
            rng = _generator(settings, _VERIFIER, number + 1)
            verifier = train_verifier(task, verifier, objects, negatives, span, rng)
            state = replace(state, verifiers=(*state.verifiers, verifier))
            on_step(state)
        verifier = state.verifiers[number]
    return verifier


def _first_negatives(
    task: Task, stages: list[Stage], wanted: int, passes: int, rng: np.random.Generator
) -> Patches:
    """What the stages propose; if that is next to nothing, whatever the first of them sees."""
    everything = -np.inf, np.inf
    mined = mine_patches(task, stages, None, everything, wanted, passes, rng)
    if len(mined.boxes) >= wanted // 20 + 1:
        return mined
    lenient = [replace(stages[0], threshold=-1e9)]
    return join([mined, mine_patches(task, lenient, None, everything, wanted // 20 + 1, 1, rng)])


def _generator(settings: Settings, *step: int) -> np.random.Generator:
    return np.random.default_rng([settings.seed, *step])
