"""The protocol around a search: splitting the data, running the search and evaluating its front."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from facefront.base.arrays import Array, Float32Array, Int64Array
from facefront.base.checks import MAX_CLASSES
from facefront.base.errors import InputError
from facefront.compute.threads import single_threaded_blas
from facefront.evolution.loop import Operator
from facefront.evolution.state import EvolutionState, pareto_front
from facefront.network.front import ERROR_NAMES, FittedFront, RatedNetwork, choose_network
from facefront.network.genome import Network, network_cost
from facefront.network.guided_search import (
    N_FOLDS,
    GuidedProblem,
    GuidedState,
    evolve_guided,
    thin_front,
)
from facefront.network.int8 import Int8Network, round_to_int8
from facefront.network.options import NetworkSettings
from facefront.network.paper_mutation import paper_operators
from facefront.network.paper_search import PaperProblem, PaperState, evolve_paper
from facefront.network.passes import SampleBlocks, brier_scores, predict_classes, predict_scores
from facefront.network.preprocessing import Preprocessing
from facefront.network.splits import (
    GUIDED_SPLIT_SIZES,
    PAPER_SPLIT_SIZES,
    complete_split,
    stratified_group_split,
)
from facefront.network.topologies import dense_network, reference_network
from facefront.vision.windows import AugmentationRanges, sample_jitter_transforms, warp_windows

MAX_CONNECTIONS = 10_000_000  # of a starting network, counted as if it were dense

_REFERENCE_HIDDEN = 52  # starting units for images
_TABLE_HIDDEN = 16  # starting units for tables
_SPLIT, _AUGMENTATION, _STARTS, _FOLDS = range(4)  # independent random streams of one seed
_FIT_AS_TEST_ROWS = 200  # rows that the score on fit counts for, so a small test misleads less


@dataclass(frozen=True, eq=False)
class LabeledRows:
    """Labeled rows of features, or of the pixels of windows of `shape`.

    `columns` has, for each feature, the table column that it was encoded from.
    """

    rows: Array
    labels: Array
    shape: tuple[int, int] | None
    split: Array | None = None
    groups: Array | None = None
    columns: Int64Array | None = None

    def __post_init__(self) -> None:
        """Raise `InputError` unless labels, split and groups each have one entry for each row."""
        for name, values in (("y", self.labels), ("split", self.split), ("groups", self.groups)):
            if values is not None and values.shape != (len(self.rows),):
                raise InputError(f"{name} needs one entry for each of the {len(self.rows)} rows")


def make_experiment(
    samples: LabeledRows, settings: NetworkSettings, seed: int
) -> "NetworkExperiment":
    """Split and preprocess `samples` for the search method that `settings` asks for."""
    return (PaperExperiment if settings.paper else GuidedExperiment)(samples, settings, seed)


def draw_split(
    labels: Array, given: Array | None, groups: Array | None, settings: NetworkSettings, seed: int
) -> Array:
    """Return each row's part (train, val, test or extern), drawing those that `given` lacks.

    Draws are stratified by `labels`, and rows with the same value in `groups` stay in one part.
    """
    shares = PAPER_SPLIT_SIZES if settings.paper else GUIDED_SPLIT_SIZES
    return complete_split(given, labels, groups, np.random.default_rng([seed, _SPLIT]), shares)


def check_classes(labels: Array, settings: NetworkSettings) -> Array:
    """Return the sorted classes; raise `InputError` if the method cannot take that many."""
    classes = np.unique(labels)
    if len(classes) == 1:
        raise InputError(f"every row has the class {classes[0]}: two are needed, not one class")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"there are {len(classes):,} classes, past the limit of {MAX_CLASSES:,}")
    if settings.paper and len(classes) > 2:
        # scikit-learn's checks look for the first sentence.
        raise InputError(
            f"Only binary classification is supported. There are {len(classes)} classes, and the "
            "paper's method takes two: merge them, or evolve with the default method"
        )
    return classes


class NetworkExperiment(ABC):
    """Split and preprocessed data, on which a search is run and its networks are evaluated."""

    state_type: ClassVar[Any]
    operators: Sequence[Operator[Any]]

    def __init__(self, samples: LabeledRows, settings: NetworkSettings, seed: int) -> None:
        """Check the classes and the size, split the rows, and fit preprocessing on "train"."""
        self.samples, self.settings, self.seed = samples, settings, seed
        self.classes = check_classes(samples.labels, settings)
        self.labels: Int64Array = np.searchsorted(self.classes, samples.labels)
        hidden = _TABLE_HIDDEN if samples.shape is None else _REFERENCE_HIDDEN
        self._start_hidden = hidden if settings.dense_start is None else settings.dense_start
        self._check_size()
        self.split = draw_split(self.labels, samples.split, samples.groups, settings, seed)
        if settings.preprocess:
            train = samples.rows[self.split == "train"]
            self.preprocessing = Preprocessing.fit(train, samples.shape, not settings.paper)
        else:
            self.preprocessing = Preprocessing(samples.rows.shape[1], samples.shape)
        parts = {"fit": ("train", "val"), "test": ("test",), "extern": ("extern",)}
        self._evaluation_sets = {name: self._preprocessed(*names) for name, names in parts.items()}

    @abstractmethod
    def evolve(self, **kwargs: Any) -> EvolutionState[Any]:
        """Run the search, and return its last state. Keywords are those of `evolve_guided`."""

    @abstractmethod
    def front(self, state: EvolutionState[Any]) -> list[RatedNetwork]:
        """Return the evaluated Pareto front of a search, cheapest first."""

    @abstractmethod
    def start(self, state: EvolutionState[Any]) -> RatedNetwork:
        """Return the evaluated network that the search started from."""

    def evaluate(self, network: Network) -> RatedNetwork:
        """Measure a network's size, and its float and int8 error rates on each part of the data.

        The parts are "fit" (train and val together), "test" and "extern" (the final holdout).
        """
        mean, deviation = self.preprocessing.mean_and_scale()
        rounded = Int8Network.quantize(network, mean, deviation)
        error, int8_error = {}, {}
        for name, (rows, labels) in self._evaluation_sets.items():
            error[name] = float(np.mean(predict_classes(predict_scores(network, rows)) != labels))
            inputs = rounded.inputs(rows * deviation + mean)
            int8_error[name] = float(np.mean(predict_classes(rounded.scores(inputs)) != labels))
        cost = network_cost(network, self.settings.cost, self.samples.columns)
        columns = network_cost(network, "inputs", self.samples.columns)
        return RatedNetwork(network, float(cost), error, int8_error, columns)

    def fit_front(self, front: Sequence[RatedNetwork]) -> FittedFront:
        """Choose a network of the Pareto `front` by its test results, and return the fitted model.

        Warns if the chosen network is no better than always predicting the most common class.
        """
        limits = self.settings.max_cost, self.settings.max_error, self.settings.max_cost_unit
        chosen = choose_network(front, *limits)
        error, baseline = front[chosen].error["test"], self.baseline_error("test")
        if error >= baseline:
            warnings.warn(
                f"the chosen network errs on {error:.1%} of test, no better than always guessing "
                f"its commonest class ({baseline:.1%}): give more rows, or better balanced classes",
                stacklevel=2,
            )
        return FittedFront(self.classes, self.preprocessing, tuple(front), chosen)

    def baseline_error(self, part: str) -> float:
        """Return the error rate on `part` of always predicting its most common class."""
        labels = self.labels[self.split == part]
        return float((len(labels) - np.bincount(labels).max()) / len(labels))

    def _preprocessed(self, *parts: str) -> tuple[Float32Array, Int64Array]:
        """Return the preprocessed rows and the class indices of the named parts."""
        rows = np.isin(self.split, parts)
        return self.preprocessing.apply(self.samples.rows[rows]), self.labels[rows]

    def _augmented(self, *parts: str) -> tuple[Float32Array, Int64Array]:
        """Return the preprocessed rows of the named splits, with augmented copies of images.

        The second result has each row's index in `samples`, which a copy shares with its original.
        """
        copies, shape = self.settings.augment, self.samples.shape
        indices = np.flatnonzero(np.isin(self.split, parts))
        rows = self.samples.rows[indices]
        if copies > 0:
            if shape is None:
                raise InputError(
                    "`augment` makes jittered copies of images, and this data is a table"
                )
            jitter = AugmentationRanges(mirror=self.settings.mirror)
            rng = np.random.default_rng([self.seed, _AUGMENTATION])
            transforms = partial(sample_jitter_transforms, jitter, copies, shape, rng)
            moved = [warp_windows(row.reshape(shape), transforms(), shape) for row in rows]
            rows = np.concatenate([rows, np.reshape(moved, (-1, rows.shape[1]))])
        return self.preprocessing.apply(rows), np.append(indices, indices.repeat(copies))

    def _check_size(self) -> None:
        """Raise `InputError` if a starting network would have over `MAX_CONNECTIONS` weights."""
        inputs, hidden = self.samples.rows.shape[1], self._start_hidden
        units = hidden + (len(self.classes) if len(self.classes) > 2 else 0)
        if inputs * units > MAX_CONNECTIONS:
            raise InputError(
                f"{inputs:,} inputs and {units:,} units are past the limit of "
                f"{MAX_CONNECTIONS:,} connections: use a smaller window, or fewer features or units"
            )


class PaperExperiment(NetworkExperiment):
    """The paper's protocol: train fits weights, val stops training, and both drive selection."""

    state_type = PaperState

    def __init__(self, samples: LabeledRows, settings: NetworkSettings, seed: int) -> None:
        """Split and preprocess the data, and set up the paper's training sets and mutations."""
        super().__init__(samples, settings, seed)
        rows, indices = self._augmented("train")
        train = SampleBlocks(rows, self.labels[indices])
        self.problem = PaperProblem(train, self.sample_blocks("val"), samples.shape, settings)
        self.operators = paper_operators(samples.shape)

    def evolve(self, **kwargs: Any) -> PaperState:
        """Run the paper's search from new starting networks, and return its last state."""
        return evolve_paper(self.starts(self.seed), self.problem, seed=self.seed, **kwargs)

    def front(self, state: PaperState) -> list[RatedNetwork]:
        """Evaluate the Pareto-optimal networks that the search found, cheapest first."""
        return [self.evaluate(each.network) for each in state.archive]

    def start(self, state: PaperState) -> RatedNetwork:
        """Return the starting topology, with the median errors of the trained first population."""
        rated = [self.evaluate(each.network) for each in state.founders]
        medians = np.median([[each.error[name] for name in ERROR_NAMES] for each in rated], axis=0)
        return replace(rated[0], error=dict(zip(ERROR_NAMES, medians.tolist(), strict=True)))

    def sample_blocks(self, *parts: str) -> SampleBlocks:
        """Return the preprocessed rows of the named parts, laid out for training."""
        return SampleBlocks(*self._preprocessed(*parts))

    def starts(self, seed: int, count: int | None = None) -> list[Network]:
        """Build `count` untrained starting networks, by default one per population member."""
        rng = np.random.default_rng([seed, _STARTS])
        shape, repeats = self.samples.shape, range(count or self.settings.population)
        if shape is not None and self.settings.dense_start is None:
            return [reference_network(shape, rng) for _ in repeats]
        return [dense_network(self.preprocessing.inputs, self._start_hidden, rng) for _ in repeats]


class GuidedExperiment(NetworkExperiment):
    """The default protocol: train and val are pooled, and cross-validation sets the decay."""

    state_type = GuidedState

    def __init__(self, samples: LabeledRows, settings: NetworkSettings, seed: int) -> None:
        """Split and preprocess the data, then pool and shuffle train and val, and assign folds."""
        super().__init__(samples, settings, seed)
        rows, indices = self._augmented("train", "val")
        rng = np.random.default_rng([seed, _FOLDS])
        originals, original_index = np.unique(indices, return_inverse=True)
        groups = originals if samples.groups is None else samples.groups[originals]
        folds = stratified_group_split(self.labels[originals], groups, [1] * N_FOLDS, rng)
        order = rng.permutation(len(rows))
        self.problem = GuidedProblem(
            SampleBlocks(rows[order], self.labels[indices[order]], len(self.classes)),
            folds[original_index[order]],
            np.arange(rows.shape[1]) if samples.columns is None else samples.columns,
            samples.shape,
            settings,
        )
        self.operators = self.problem.operators(0)

    def evolve(self, **kwargs: Any) -> GuidedState:
        """Run the default search, and return its last state."""
        return evolve_guided(self.problem, seed=self.seed, **kwargs)

    def front(self, state: GuidedState) -> list[RatedNetwork]:
        """Return a subset of the search's Pareto front, rounded to int8 and evaluated.

        The networks come cheapest first.
        """
        scaling, rounded = self.preprocessing.mean_and_scale(), []
        with single_threaded_blas():
            for each in thin_front(state.archive):
                batch = self.problem.curvature_batch(each.decay)
                network = round_to_int8(each.network, batch, *scaling)
                rounded.append(replace(each, network=network, cost=self.problem.cost(network)))
        return self._add_risks([self.evaluate(each.network) for each in pareto_front(rounded)])

    def start(self, state: GuidedState) -> RatedNetwork:
        """Evaluate the widest starting network, before any pruning."""
        return self.evaluate(state.founders[0].network)

    def _add_risks(self, front: list[RatedNetwork]) -> list[RatedNetwork]:
        """Return the networks of a Pareto front with their `risk` and `noise` filled in.

        `risk` is the mean Brier score on test, shrunk toward that on train and val. `noise` is the
        standard error of its difference from the best network's.
        """
        on_test, on_fit = (
            np.array([brier_scores(predict_scores(rated.network, X), y) for rated in front])
            for X, y in (self._evaluation_sets["test"], self._evaluation_sets["fit"])
        )
        rows, total = on_test.shape[1], on_test.shape[1] + _FIT_AS_TEST_ROWS
        risks = (on_test.sum(axis=1) + _FIT_AS_TEST_ROWS * on_fit.mean(axis=1)) / total
        deviations = (on_test - on_test[risks.argmin()]).std(axis=1)
        noises = deviations * np.sqrt(rows) / total
        return [
            replace(each, risk=risk, noise=noise)
            for each, risk, noise in zip(front, risks.tolist(), noises.tolist(), strict=True)
        ]
