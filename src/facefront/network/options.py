"""The settings of a search for networks, and the defaults of its two methods."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args

from facefront.base.errors import InputError

Cost = Literal["connections", "bytes", "inputs", "hidden"]
Selection = Literal["nsga2", "scalar"]

_GUIDED_DEFAULTS: dict[str, Any] = {
    "paper": False,
    "cost": "connections",
    "generations": 40,
    "iterations": 30,
    "weight_decay": None,
}


@dataclass(frozen=True)
class NetworkSettings:
    """Everything that decides a search's result, besides the data and the seed.

    `ParetoNetClassifier` explains each field. The defaults here are the paper's, because a stored
    run that lacks a field was made with those. `max_cost_unit` is what `max_cost` counts, if that
    is not `cost`.
    """

    selection: Selection = "nsga2"
    cost: Cost = "hidden"
    population: int = 25
    generations: int = 200
    iterations: int = 100
    dense_start: int | None = None
    weight_decay: float | None = 0.0
    augment: int = 0
    mirror: bool = True
    preprocess: bool = True
    max_cost: float | None = None
    max_error: float | None = None
    paper: bool = True
    max_cost_unit: Cost | None = field(default=None, metadata={"stored_as": "limited"})

    def __post_init__(self) -> None:
        """Raise `InputError` for a setting of the wrong type or out of range."""
        for name in ("population", "generations", "iterations", "dense_start", "augment"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= 0):
                raise InputError(f"`{name}` must be a whole number, 0 or more, not {value!r}")
        if self.population < 1:
            raise InputError(f"`population` must be 1 or more, not {self.population}")
        if self.weight_decay is not None and not 0 <= self.weight_decay < math.inf:
            raise InputError(f"`weight_decay` must be 0 or more, not {self.weight_decay}")
        if self.selection not in (choices := get_args(Selection)):
            raise InputError(f"`selection` must be one of {choices}, not {self.selection!r}")
        for cost in (self.cost, self.max_cost_unit):
            check_limits(self.max_cost, self.max_error, cost)
        if self.paper and self.cost not in ("hidden", "connections"):
            raise InputError(f"the paper's method has no `cost={self.cost!r}`: use the default one")

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> "NetworkSettings":
        """Build settings from a user's arguments, where None means the method's default.

        Arguments that are not settings, such as ``n_jobs``, are ignored.
        """
        given = _given_settings(arguments)
        if given.pop("paper", False) or given.get("selection") == "scalar":
            return cls(**given)
        return cls(**_GUIDED_DEFAULTS | given)

    def updated(self, arguments: Mapping[str, Any]) -> "NetworkSettings":
        """Return these settings with the arguments of a resumed run, where None keeps a setting.

        A new `max_cost` or `max_error` replaces both old limits. A `cost` given with `max_cost`
        only names its unit.
        """
        given = _given_settings(arguments)
        if given.keys() & {"max_cost", "max_error"}:
            unit = given.pop("cost", None) if "max_cost" in given else None
            given = {"max_cost": None, "max_error": None, "max_cost_unit": unit} | given
        return replace(self, **given)


def _given_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that are fields of `NetworkSettings` and are not None."""
    names = (setting.name for setting in fields(NetworkSettings))
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def check_limits(max_cost: float | None, max_error: float | None, cost: str | None) -> None:
    """Raise `InputError` if a limit on the chosen network, or the name of its cost, is invalid."""
    if cost is not None and cost not in get_args(Cost):
        raise InputError(f"`cost` must be one of {get_args(Cost)}, not {cost!r}")
    if max_cost is not None and not max_cost >= 0:
        raise InputError(f"`max_cost` must be 0 or more, not {max_cost}")
    if max_error is not None and not 0 <= max_error <= 1:
        raise InputError(f"`max_error` is a fraction from 0 to 1, not {max_error}")
