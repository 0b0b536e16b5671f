"""The protocol around a search: four data sets, starting networks, and rating the front."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from facefront.base.arrays import Array, Float32Array, Int64Array
from facefront.base.checks import MAX_CLASSES
from facefront.base.errors import InputError
from facefront.compute.threads import single_threaded_blas
from facefront.evolution.loop import Operator
from facefront.evolution.state import EvolutionState, pareto_front
from facefront.network.costs import cost_of
from facefront.network.evolution import NetworkState, evolve
from facefront.network.front import ERROR_NAMES, FittedFront, RatedNetwork, choose
from facefront.network.genome import Network
from facefront.network.guided_evolution import (
    FOLDS,
    GuidedProblem,
    GuidedState,
    evolve_guided,
    thinned,
)
from facefront.network.int8 import Int8Network, snapped
from facefront.network.mutation import operators_for
from facefront.network.passes import brier_scores, scores, winners
from facefront.network.patterns import ClassPatterns, Patterns
from facefront.network.preprocessing import Preprocessing
from facefront.network.problem import EvolutionProblem, EvolutionSettings
from facefront.network.recipe import Recipe
from facefront.network.splits import (
    GUIDED_SHARES,
    PAPER_SHARES,
    complete_split,
    stratified_group_split,
)
from facefront.network.topologies import dense_network, reference_network
from facefront.network.training import RpropSettings
from facefront.vision.augmentation import Jitter, sample_jitter_transforms
from facefront.vision.warping import cut_windows

MAX_CONNECTIONS = 10_000_000  # of a starting network, counted as if it were dense

_REFERENCE_HIDDEN = 52
_TABLE_HIDDEN = 16
_SPLIT, _COPIES, _STARTS, _FOLDS = range(4)  # independent streams of one seed
_FIT_AS_TEST_ROWS = 200  # what the fit's score counts for, so that a small test misleads less


@dataclass(frozen=True, eq=False)
class Samples:
    """Labelled rows of features, or of the pixels of windows of `shape`.

    `columns` has, for each feature, the table's column that it was encoded from.
    """

    rows: Array
    labels: Array
    shape: tuple[int, int] | None
    split: Array | None = None
    groups: Array | None = None
    columns: Int64Array | None = None

    def __post_init__(self) -> None:
        for name, values in (("y", self.labels), ("split", self.split), ("groups", self.groups)):
            if values is not None and values.shape != (len(self.rows),):
                raise InputError(f"{name} needs one entry for each of the {len(self.rows)} rows")


def experiment_for(samples: Samples, recipe: Recipe, seed: int) -> "Experiment":
    return (PaperExperiment if recipe.paper else GuidedExperiment)(samples, recipe, seed)


def draw_split(
    labels: Array, given: Array | None, groups: Array | None, recipe: Recipe, seed: int
) -> Array:
    """Each row's part, as an experiment draws it."""
    shares = PAPER_SHARES if recipe.paper else GUIDED_SHARES
    return complete_split(given, labels, groups, np.random.default_rng([seed, _SPLIT]), shares)


def classes_in(labels: Array, recipe: Recipe) -> Array:
    classes = np.unique(labels)
    if len(classes) == 1:
        raise InputError(f"every row has the class {classes[0]}: two are needed, not one class")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"there are {len(classes):,} classes, past the limit of {MAX_CLASSES:,}")
    if recipe.paper and len(classes) > 2:
        # scikit-learn's checks look for the first sentence.
        raise InputError(
            f"Only binary classification is supported. There are {len(classes)} classes, and the "
            "paper's method takes two: merge them, or evolve with the default method"
        )
    return classes


class Experiment(ABC):
    """Samples made ready for evolving, and for rating what evolves."""

    state_type: ClassVar[Any]

    def __init__(self, samples: Samples, recipe: Recipe, seed: int) -> None:
        self.samples, self.recipe, self.seed = samples, recipe, seed
        self.classes = classes_in(samples.labels, recipe)
        self.labels: Int64Array = np.searchsorted(self.classes, samples.labels)
        self._check_size()
        self.split = draw_split(self.labels, samples.split, samples.groups, recipe, seed)
        if recipe.preprocess:
            train = samples.rows[self.split == "train"]
            self.preprocessing = Preprocessing.usual(train, samples.shape, not recipe.paper)
        else:
            self.preprocessing = Preprocessing(samples.rows.shape[1], samples.shape)
        parts = {"fit": ("train", "val"), "test": ("test",), "extern": ("extern",)}
        self._rated_on = {name: self._part(*names) for name, names in parts.items()}

    @property
    @abstractmethod
    def operators(self) -> Sequence[Operator[Any]]: ...

    @abstractmethod
    def evolve(self, **how: Any) -> EvolutionState[Any]:
        """The search's last state. It takes `jobs`, `scheduler`, `resume` and `on_step`."""

    @abstractmethod
    def front(self, state: EvolutionState[Any]) -> list[RatedNetwork]:
        """The outcome of a search, cheapest first."""

    @abstractmethod
    def start(self, state: EvolutionState[Any]) -> dict[str, Any]:
        """The summary of what the search started from."""

    def rate(self, network: Network) -> RatedNetwork:
        mean, deviation = self.preprocessing.standardising()
        rounded = Int8Network.of(network, mean, deviation)
        error, int8_error = {}, {}
        for name, (rows, labels) in self._rated_on.items():
            error[name] = float(np.mean(winners(scores(network, rows)) != labels))
            inputs = rounded.inputs(rows * deviation + mean)
            int8_error[name] = float(np.mean(winners(rounded.scores(inputs)) != labels))
        cost = cost_of(network, self.recipe.cost, self.samples.columns)
        columns = cost_of(network, "inputs", self.samples.columns)
        return RatedNetwork(network, float(cost), error, int8_error, columns)

    def conclude(self, front: Sequence[RatedNetwork]) -> FittedFront:
        """Choose from a front on `test`."""
        recipe = self.recipe
        chosen = choose(front, recipe.max_cost, recipe.max_error, recipe.limited)
        error, guessing = front[chosen].error["test"], self.guessing_error("test")
        if error >= guessing:
            warnings.warn(
                f"the chosen network errs on {error:.1%} of test, no better than always guessing "
                f"its commonest class ({guessing:.1%}): give more rows, or better balanced classes",
                stacklevel=2,
            )
        return FittedFront(self.classes, self.preprocessing, tuple(front), chosen)

    def guessing_error(self, part: str) -> float:
        labels = self.labels[self.split == part]
        return float((len(labels) - np.bincount(labels).max()) / len(labels))

    def _part(self, *parts: str) -> tuple[Float32Array, Int64Array]:
        rows = np.isin(self.split, parts)
        return self.preprocessing.apply(self.samples.rows[rows]), self.labels[rows]

    def _with_copies(self, *parts: str) -> tuple[Float32Array, Int64Array]:
        """The parts' preprocessed rows, then their moved copies; and the row that each is of."""
        copies, shape = self.recipe.augment, self.samples.shape
        numbers = np.flatnonzero(np.isin(self.split, parts))
        rows = self.samples.rows[numbers]
        if copies > 0:
            if shape is None:
                raise InputError("`augment` makes moved copies of images, and this data is a table")
            jitter, rng = (
                Jitter(mirror=self.recipe.mirror),
                np.random.default_rng([self.seed, _COPIES]),
            )
            moved = [
                cut_windows(
                    row.reshape(shape), sample_jitter_transforms(jitter, copies, shape, rng), shape
                )
                for row in rows
            ]
            rows = np.concatenate([rows, np.reshape(moved, (-1, rows.shape[1]))])
        return self.preprocessing.apply(rows), np.append(numbers, numbers.repeat(copies))

    def _starting_hidden(self) -> int:
        if self.recipe.dense_start is not None:
            return self.recipe.dense_start
        return _TABLE_HIDDEN if self.samples.shape is None else _REFERENCE_HIDDEN

    def _check_size(self) -> None:
        inputs, hidden = self.samples.rows.shape[1], self._starting_hidden()
        units = hidden + (len(self.classes) if len(self.classes) > 2 else 0)
        if inputs * units > MAX_CONNECTIONS:
            raise InputError(
                f"{inputs:,} inputs and {units:,} units are past the limit of "
                f"{MAX_CONNECTIONS:,} connections: use a smaller window, or fewer features or units"
            )


class PaperExperiment(Experiment):
    """`train` fits weights, `val` stops learning, and the mistakes on both drive selection."""

    state_type = NetworkState

    def __init__(self, samples: Samples, recipe: Recipe, seed: int) -> None:
        super().__init__(samples, recipe, seed)
        rows, numbers = self._with_copies("train")
        learning = RpropSettings(recipe.iterations, recipe.weight_decay or 0.0)
        settings = EvolutionSettings(
            recipe.population, recipe.generations, recipe.selection, recipe.cost, learning=learning
        )
        train = Patterns(rows, self.labels[numbers] == 1)
        self.problem = EvolutionProblem(train, self.patterns("val"), samples.shape, settings)

    @property
    def operators(self) -> Sequence[Operator[Any]]:
        return operators_for(self.samples.shape)

    def evolve(self, **how: Any) -> NetworkState:
        return evolve(self.starts(self.seed), self.problem, seed=self.seed, **how)

    def front(self, state: NetworkState) -> list[RatedNetwork]:
        return [self.rate(one.network) for one in state.archive]

    def start(self, state: NetworkState) -> dict[str, Any]:
        """The starting topology, with the median errors of the trained founders."""
        rated = [self.rate(one.network) for one in state.founders]
        error = {name: float(np.median([one.error[name] for one in rated])) for name in ERROR_NAMES}
        return rated[0].summary() | {"error": error}

    def patterns(self, *parts: str) -> Patterns:
        rows, labels = self._part(*parts)
        return Patterns(rows, labels == 1)

    def starts(self, seed: int, count: int | None = None) -> list[Network]:
        """Untrained starting networks; a population of them by default."""
        rng = np.random.default_rng([seed, _STARTS])
        return [self._untrained(rng) for _ in range(count or self.recipe.population)]

    def _untrained(self, rng: np.random.Generator) -> Network:
        if self.samples.shape is not None and self.recipe.dense_start is None:
            return reference_network(self.samples.shape, rng)
        return dense_network(self.preprocessing.inputs, self._starting_hidden(), rng)


class GuidedExperiment(Experiment):
    """`train` and `val` are one part, whose folds take turns to validate."""

    state_type = GuidedState

    def __init__(self, samples: Samples, recipe: Recipe, seed: int) -> None:
        super().__init__(samples, recipe, seed)
        rows, numbers = self._with_copies("train", "val")
        rng = np.random.default_rng([seed, _FOLDS])
        originals, of_original = np.unique(numbers, return_inverse=True)
        groups = originals if samples.groups is None else samples.groups[originals]
        folds = stratified_group_split(self.labels[originals], groups, [1] * FOLDS, rng)[
            of_original
        ]
        order = rng.permutation(len(rows))
        self.problem = GuidedProblem(
            ClassPatterns(rows[order], self.labels[numbers[order]], len(self.classes)),
            folds[order],
            np.arange(rows.shape[1]) if samples.columns is None else samples.columns,
            samples.shape,
            recipe,
        )

    @property
    def operators(self) -> Sequence[Operator[Any]]:
        return self.problem.operators(0)

    def evolve(self, **how: Any) -> GuidedState:
        return evolve_guided(self.problem, seed=self.seed, **how)

    def front(self, state: GuidedState) -> list[RatedNetwork]:
        standardising, rounded = self.preprocessing.standardising(), []
        with single_threaded_blas():
            for one in thinned(state.archive):
                network = snapped(one.network, self.problem.sample(one.decay), *standardising)
                rounded.append(replace(one, network=network, cost=self.problem.cost_of(network)))
        return self._with_risks([self.rate(one.network) for one in pareto_front(rounded)])

    def start(self, state: GuidedState) -> dict[str, Any]:
        """The widest starting network, before any pruning, and the weight decay."""
        widest = state.founders[0]
        rated = self.rate(widest.network)
        return rated.summary() | rated.firmware_summary() | {"weight_decay": widest.decay}

    def _with_risks(self, front: list[RatedNetwork]) -> list[RatedNetwork]:
        def brier(network: Network, part: str) -> Array:
            rows, labels = self._rated_on[part]
            return brier_scores(scores(network, rows), labels)

        on_test = np.array([brier(one.network, "test") for one in front])
        on_fit = np.array([brier(one.network, "fit").mean() for one in front])
        rows = on_test.shape[1]
        risks = (on_test.sum(axis=1) + _FIT_AS_TEST_ROWS * on_fit) / (rows + _FIT_AS_TEST_ROWS)
        deviations = (on_test - on_test[risks.argmin()]).std(axis=1)
        noises = deviations * np.sqrt(rows) / (rows + _FIT_AS_TEST_ROWS)
        return [
            replace(one, risk=risk, noise=noise)
            for one, risk, noise in zip(front, risks.tolist(), noises.tolist(), strict=True)
        ]
