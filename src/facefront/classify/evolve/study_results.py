"""What a study has found, and the paper's figures for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, Literal, get_args

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.classify.evolve.run import describe_history
from facefront.evolution.indicators import ObjectiveBounds, Spread, standing
from facefront.evolution.state import History, non_dominated
from facefront.network.front import RatedNetwork
from facefront.network.mutation import operators_for

Method = Literal["nsga2", "scalar", "pruning"]
METHODS: tuple[Method, ...] = get_args(Method)


@dataclass(frozen=True, eq=False)
class Trial:
    """A final archive. An evolution also has its founders' median errors, and its history."""

    method: Method
    front: tuple[RatedNetwork, ...]
    start_error: dict[str, float] | None = None
    history: History | None = None

    def __post_init__(self) -> None:
        if not self.front:
            raise InputError("a trial has no networks")


@dataclass(frozen=True, eq=False)
class Study:
    reference: RatedNetwork
    trials: tuple[Trial, ...]

    def __post_init__(self) -> None:
        for number, trial in enumerate(self.trials):
            if trial.method != METHODS[number % len(METHODS)]:
                raise InputError("the trials of a study are out of order")

    def front_of(self, *methods: Method) -> list[RatedNetwork]:
        """The front of cost against `test` error over all their trials: the paper's Table 1."""
        networks = [one for trial in self.trials if trial.method in methods for one in trial.front]
        return [networks[index] for index in non_dominated(_points(networks, "test"))]


def describe_study(
    study: Study, written: dict[str, Any], shape: tuple[int, int] | None
) -> dict[str, Any]:
    """The summary, given the part of it that writing the front gave."""
    methods = {one: trial.method for trial in study.trials for one in trial.front}
    evolved = zip(written["front"], study.front_of("nsga2", "scalar"), strict=True)
    return written | {
        "front": [
            entry | _relative(one, study.reference) | {"method": methods[one]}
            for entry, one in evolved
        ],
        "reference": study.reference.summary(),
        "pruning_front": [
            one.summary() | _relative(one, study.reference) for one in study.front_of("pruning")
        ],
        "indicators": {part: _indicators(study, part) for part in ("test", "fit")},
        "trials": _trials(study, shape),
    }


def _relative(one: RatedNetwork, reference: RatedNetwork) -> dict[str, Any]:
    """As multiples of the reference's; None where the reference has 0."""

    def ratio(value: float, unit: float) -> float | None:
        return value / unit if unit else None

    errors = {part: ratio(error, reference.error[part]) for part, error in one.error.items()}
    return {"relative": {"hidden": ratio(one.hidden, reference.hidden), "error": errors}}


def _indicators(study: Study, part: str) -> dict[str, Any]:
    """On the errors on one part. The box is scaled to 1, so dividing by the reference is moot."""
    fronts = {
        method: [_points(trial.front, part) for trial in study.trials if trial.method == method]
        for method in METHODS
    }
    box = ObjectiveBounds.around([front for method in METHODS for front in fronts[method]])
    volumes = {method: [box.hypervolume(front) for front in fronts[method]] for method in METHODS}
    return {
        "box": box,
        "hypervolumes": volumes,
        "hypervolume": {method: Spread.of(volumes[method]) for method in METHODS},
        "pairs": {
            f"{one}_vs_{other}": standing(fronts[one], fronts[other], box)
            for one, other in permutations(METHODS, 2)
        },
    }


def _trials(study: Study, shape: tuple[int, int] | None) -> list[dict[str, Any]]:
    box = ObjectiveBounds.around(
        [trial.history.archived[:, 1:] for trial in study.trials if trial.history]
    )
    return [
        {
            "method": trial.method,
            "front": [one.summary() for one in trial.front],
            "start_error": trial.start_error,
            "history": trial.history and describe_history(trial.history, operators_for(shape), box),
        }
        for trial in study.trials
    ]


def _points(networks: Sequence[RatedNetwork], part: str) -> Float64Array:
    return np.array([(one.cost, one.error[part]) for one in networks])
