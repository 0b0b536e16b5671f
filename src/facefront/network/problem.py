"""What an evolution is asked to do: its settings and its data."""

import math
from dataclasses import dataclass, field
from typing import Literal, get_args

from facefront.base.errors import InputError
from facefront.network.costs import Cost
from facefront.network.genome import Network
from facefront.network.patterns import Patterns
from facefront.network.training import RpropSettings, Trained, learn

Selection = Literal["nsga2", "scalar"]


@dataclass(frozen=True, eq=False)
class Individual:
    """A trained network with its two objectives, `cost` and `error` (a fraction)."""

    network: Network
    cost: float
    error: float
    mean_square: float

    def __post_init__(self) -> None:
        if not (0 <= self.cost < math.inf and 0 <= self.error <= 1 and 0 <= self.mean_square <= 5):
            raise InputError("an individual's cost or error is out of range")


@dataclass(frozen=True)
class EvolutionSettings:
    """The paper's by default. A hidden unit adds `hidden_price` to a cost in connections."""

    population: int = 25
    generations: int = 200
    selection: Selection = "nsga2"
    cost: Cost = "hidden"
    hidden_price: float = 0.0
    learning: RpropSettings = field(default_factory=RpropSettings)

    def __post_init__(self) -> None:
        if self.population < 1:
            raise InputError(f"population must be 1 or more, not {self.population}")
        if self.generations < 0:
            raise InputError(f"generations must be 0 or more, not {self.generations}")
        if not 0 <= self.hidden_price < math.inf:
            raise InputError(f"hidden_price must be 0 or more, not {self.hidden_price}")
        for name, choices in (
            ("selection", get_args(Selection)),
            ("cost", ("hidden", "connections")),
        ):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")

    def cost_of(self, network: Network) -> float:
        if self.cost == "hidden":
            return float(network.hidden)
        return float(network.connections + self.hidden_price * network.hidden)


@dataclass(frozen=True)
class EvolutionProblem:
    """`train` fits weights and `val` stops learning. `shape` is the window's; None for a table."""

    train: Patterns
    val: Patterns
    shape: tuple[int, int] | None
    settings: EvolutionSettings

    def __post_init__(self) -> None:
        if self.shape is not None and math.prod(self.shape) != self.train.inputs:
            raise InputError(f"a window of {self.shape} does not have {self.train.inputs} pixels")

    def train_network(self, network: Network) -> Individual:
        return self.judge(learn(network, self.train, self.val, self.settings.learning))

    def judge(self, trained: Trained) -> Individual:
        errors = trained.train.joined(trained.val)
        cost = self.settings.cost_of(trained.network)
        return Individual(trained.network, cost, errors.rate, errors.mean_square)
