"""The outcome of an evolution as a model: the front, and the network chosen from it."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from facefront.base.arrays import Array, Float32Array
from facefront.base.errors import InputError
from facefront.network.costs import Cost, cost_of, int8_bytes
from facefront.network.genome import Network
from facefront.network.passes import scores
from facefront.network.preprocessing import Preprocessing

ERROR_NAMES = ("fit", "test", "extern")

_WITHIN_NOISE = 0.5  # standard errors


@dataclass(frozen=True, eq=False)
class RatedNetwork:
    """A network with its share of mistakes on `fit` (train and val), `test` and `extern`.

    `int8_error` is the same after quantising, and `columns` how many of the table's it reads.
    `risk` estimates the Brier score on new rows, and `noise` is the standard error of its gap to
    the front's least. The paper's method has neither, and a model of format 1 none of the four.
    """

    network: Network
    cost: float
    error: dict[str, float]
    int8_error: dict[str, float] | None = None
    columns: int | None = None
    risk: float | None = None
    noise: float = 0.0

    def __post_init__(self) -> None:
        for error in (self.error, self.int8_error or self.error):
            if error.keys() != set(ERROR_NAMES):
                raise InputError(f"a network needs its errors on {', '.join(ERROR_NAMES)}")
            if not (0 <= self.cost < math.inf and all(0 <= e <= 1 for e in error.values())):
                raise InputError("a network's cost or error is out of range")

    @property
    def hidden(self) -> int:
        return self.network.hidden

    @property
    def weights(self) -> int:
        return self.network.connections

    @property
    def bytes(self) -> int:
        return int8_bytes(self.network)

    @property
    def inputs(self) -> int:
        return len(self.network.used_inputs) if self.columns is None else self.columns

    def cost_in(self, cost: Cost | None) -> float:
        """By default the cost that the search minimised."""
        if cost is None:
            return self.cost
        return self.inputs if cost == "inputs" else cost_of(self.network, cost)

    def summary(self) -> dict[str, Any]:
        return {"hidden": self.hidden, "weights": self.weights, "error": self.error}

    def firmware_summary(self) -> dict[str, Any]:
        return {"bytes": self.bytes, "inputs": self.inputs, "int8_error": self.int8_error}

    def __repr__(self) -> str:
        sizes = f"hidden={self.hidden}, weights={self.weights}, bytes={self.bytes}"
        return f"RatedNetwork({sizes}, inputs={self.inputs}, error={self.error})"


@dataclass(frozen=True, eq=False)
class FittedFront:
    """All that prediction needs."""

    classes: Array
    preprocessing: Preprocessing
    front: tuple[RatedNetwork, ...]
    chosen: int

    def __post_init__(self) -> None:
        if not 0 <= self.chosen < len(self.front):
            raise InputError("the chosen network is not on the front")
        counts = {max(2, rated.network.outputs) for rated in self.front}
        if self.classes.ndim != 1 or counts != {len(self.classes), len(set(self.classes))}:
            raise InputError("the networks' outputs do not match the classes")
        if len(self.classes) == 2 and any(rated.network.outputs > 1 for rated in self.front):
            raise InputError("a network of two classes has one output")
        if any(rated.network.inputs != self.preprocessing.inputs for rated in self.front):
            raise InputError("the networks do not have the inputs that preprocessing gives")

    @property
    def network(self) -> Network:
        return self.front[self.chosen].network

    def scores(self, rows: Array) -> Float32Array:
        """The chosen network's scores for rows of features or of pixels, as `passes.scores`."""
        return scores(self.network, self.preprocessing.apply(rows))

    def only(self, index: int) -> "FittedFront":
        """The model of one network of the front."""
        return replace(self, front=(self.front[index],), chosen=0)


def choose(
    front: Sequence[RatedNetwork],
    max_cost: float | None,
    max_error: float | None,
    cost: Cost | None = None,
) -> int:
    """The index of the network to predict with, from a front that has its cheapest first.

    It is the best within `max_cost`, or the cheapest within `max_error` on `test`; with neither,
    the cheapest within noise of the best. Where none meets a limit, the nearest is taken with a
    warning.
    """
    errors = [rated.error["test"] for rated in front]
    risks = [rated.error["test"] if rated.risk is None else rated.risk for rated in front]
    if max_cost is None and max_error is None:
        gaps = [risk - min(risks) for risk in risks]
        return next(i for i, one in enumerate(front) if gaps[i] <= _WITHIN_NOISE * one.noise)
    affordable = _affordable(front, math.inf if max_cost is None else max_cost, cost)
    if max_error is None:
        return min(affordable, key=risks.__getitem__)
    best = min(affordable, key=errors.__getitem__)
    if errors[best] > max_error:
        message = f"no network errs on {max_error:g} of test or less"
        warnings.warn(f"{message}; taking the best, at {errors[best]:.3g}", stacklevel=3)
        return best
    return next(i for i in affordable if errors[i] <= max_error)


def _affordable(front: Sequence[RatedNetwork], limit: float, cost: Cost | None) -> list[int]:
    costs = [rated.cost_in(cost) for rated in front]
    if limit < min(costs):
        message = f"no network costs {limit:g} or less; taking the cheapest, at {min(costs):g}"
        warnings.warn(message, stacklevel=4)
    elif cost == "hidden" and max(costs) < limit < front[-1].cost:
        warnings.warn(
            f"`max_cost` counts hidden units here, and no network has {limit:g}: "
            "to limit the size, add `cost='connections'` or `cost='bytes'`",
            stacklevel=4,
        )
    return [i for i, value in enumerate(costs) if value <= max(limit, min(costs))]
