"""What `evolve` and `study` return, which is also what their summary.json holds."""

from dataclasses import dataclass
from typing import Any

from facefront.base.results import Result


@dataclass(frozen=True, eq=False)
class NetworkResult(Result):
    """One network's sizes and error rates.

    Attributes
    ----------
    hidden, weights, bytes, inputs : int
        Its hidden units, its weights with biases, its size in int8, and the columns it reads.
    error, int8_error : dict
        Its error rates, in floating point and quantized, on "fit" (the rows it was trained on),
        "test" (which picks the network, so it is not held out) and "extern" (held out).
    file : str
        Its model file, relative to the run folder.
    weight_decay : float
        For the starting network of the default method, the weight decay of the search.
    method, relative
        In a study, the method that found it, and its size and errors over the reference's.
    """

    hidden: int
    weights: int
    error: dict[str, float]
    bytes: int | None = None
    inputs: int | None = None
    int8_error: dict[str, float] | None = None
    file: str | None = None
    weight_decay: float | None = None
    relative: dict[str, Any] | None = None
    method: str | None = None


@dataclass(frozen=True, eq=False)
class HistoryResult(Result):
    """Curves over the generations. Only `hypervolume` has a value for generation 0."""

    hypervolume: list[float]
    operator_probabilities: dict[str, list[float]]
    median_iterations: list[float]


@dataclass(frozen=True, eq=False)
class NetworkRunResult(Result):
    """The `front` of a run, cheapest first, and the network `chosen` from it.

    `baseline_error` is the error on extern of always predicting its most common class.
    """

    command: str
    chosen: NetworkResult
    front: list[NetworkResult]
    classes: list[Any]
    positive: str | None
    window: dict[str, int] | None
    baseline_error: float
    seed: int
    settings: dict[str, Any]
    versions: dict[str, str]


@dataclass(frozen=True, eq=False)
class EvolveResult(NetworkRunResult):
    """The result of `evolve`: its front, the network it started from, and its history."""

    start: NetworkResult
    history: HistoryResult


@dataclass(frozen=True, eq=False)
class TrialResult(Result):
    """One run of one method in a study. Pruning has no `start_error` or `history`."""

    method: str
    front: list[NetworkResult]
    start_error: dict[str, float] | None
    history: HistoryResult | None


@dataclass(frozen=True, eq=False)
class StudyResult(NetworkRunResult):
    """The result of `study`. `indicators` compares the methods on "test" and on "fit"."""

    reference: NetworkResult
    pruning_front: list[NetworkResult]
    indicators: dict[str, Any]
    trials: list[TrialResult]
