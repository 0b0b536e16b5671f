"""The result of a search as a model: the Pareto front, and the network chosen from it."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from facefront.base.arrays import Array, Float32Array
from facefront.base.errors import InputError
from facefront.network.genome import Network, int8_bytes, network_cost
from facefront.network.options import Cost
from facefront.network.passes import predict_scores
from facefront.network.preprocessing import Preprocessing

ERROR_NAMES = ("fit", "test", "extern")

_NOISE_TOLERANCE = 0.5  # standard errors


@dataclass(frozen=True, eq=False)
class RatedNetwork:
    """A network with its error rates on "fit" (train and val), "test" and "extern".

    Only "extern" is held out: "test" picks the network from the front. `int8_error` is the same
    after quantizing, and `columns` counts the table columns that it reads. `risk` estimates the
    Brier score on new rows, and `noise` is the standard error of its gap to the front's lowest
    risk. The paper's method has neither, and a model of format 1 none of these four.
    """

    network: Network
    cost: float
    error: dict[str, float]
    int8_error: dict[str, float] | None = None
    columns: int | None = None
    risk: float | None = None
    noise: float = 0.0

    def __post_init__(self) -> None:
        """Raise `InputError` unless the cost is finite and each part has an error from 0 to 1."""
        for error in (self.error, self.int8_error or self.error):
            if error.keys() != set(ERROR_NAMES):
                raise InputError(f"a network needs its errors on {', '.join(ERROR_NAMES)}")
            if not (0 <= self.cost < math.inf and all(0 <= e <= 1 for e in error.values())):
                raise InputError("a network's cost or error is out of range")

    @property
    def hidden(self) -> int:
        """The number of hidden units."""
        return self.network.hidden

    @property
    def weights(self) -> int:
        """The number of weights, including biases."""
        return self.network.connections

    @property
    def bytes(self) -> int:
        """The size of the network's arrays in the int8 export."""
        return int8_bytes(self.network)

    @property
    def inputs(self) -> int:
        """The number of table columns or pixels that the network reads."""
        return len(self.network.used_inputs) if self.columns is None else self.columns

    def cost_in(self, cost: Cost | None) -> float:
        """Return the network's size in the unit `cost`; None means the one the search minimized."""
        if cost is None:
            return self.cost
        return self.inputs if cost == "inputs" else network_cost(self.network, cost)

    def __repr__(self) -> str:
        """Show the network's sizes and error rates, without its weights."""
        sizes = f"hidden={self.hidden}, weights={self.weights}, bytes={self.bytes}"
        return f"RatedNetwork({sizes}, inputs={self.inputs}, error={self.error})"


@dataclass(frozen=True, eq=False)
class FittedFront:
    """A fitted model: its classes, its preprocessing, the front, and the index that predicts."""

    classes: Array
    preprocessing: Preprocessing
    front: tuple[RatedNetwork, ...]
    chosen: int

    def __post_init__(self) -> None:
        """Raise `InputError` unless the networks fit the classes, the inputs and `chosen`."""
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
        """The network that predicts."""
        return self.front[self.chosen].network

    def scores(self, rows: Array) -> Float32Array:
        """Preprocess rows of features or pixels, and return the chosen network's raw outputs."""
        return predict_scores(self.network, self.preprocessing.apply(rows))


def choose_network(
    front: Sequence[RatedNetwork],
    max_cost: float | None,
    max_error: float | None,
    cost: Cost | None = None,
) -> int:
    """Return the index of the network to predict with, in a Pareto front sorted cheapest first.

    That network is the best within `max_cost`, counted in `cost`, or the cheapest within
    `max_error` on test. With neither limit it is the cheapest within noise of the best. If none
    meets a limit, the nearest is taken with a warning.
    """
    errors = [rated.error["test"] for rated in front]
    risks = [rated.error["test"] if rated.risk is None else rated.risk for rated in front]
    if max_cost is None and max_error is None:
        gaps = [risk - min(risks) for risk in risks]
        return next(i for i, rated in enumerate(front) if gaps[i] <= _NOISE_TOLERANCE * rated.noise)
    costs = [rated.cost_in(cost) for rated in front]
    if max_cost is not None and max_cost < min(costs):
        message = f"no network costs {max_cost:g} or less; taking the cheapest, at {min(costs):g}"
        warnings.warn(message, stacklevel=3)
    limit = math.inf if max_cost is None else max(max_cost, min(costs))
    affordable = [i for i, value in enumerate(costs) if value <= limit]
    if max_error is None:
        return min(affordable, key=risks.__getitem__)
    best = min(affordable, key=errors.__getitem__)
    if errors[best] > max_error:
        message = f"no network errs on {max_error:g} of test or less"
        warnings.warn(f"{message}; taking the best, at {errors[best]:.3g}", stacklevel=3)
        return best
    return next(i for i in affordable if errors[i] <= max_error)
