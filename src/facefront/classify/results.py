"""The typed results of `tune`, and of `evaluate` for a classifier or a regression.

Each is also a dict with the keys of its JSON form. A score that is undefined is None.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from facefront.base.results import Result


@dataclass(frozen=True, eq=False)
class ClassMetrics(Result):
    """The number of rows that truly have a class, and the model's precision and recall for it."""

    rows: int
    precision: float | None
    recall: float | None


@dataclass(frozen=True, eq=False)
class ClassificationMetrics(Result):
    """How well predicted classes match the true ones.

    Attributes
    ----------
    rows, accuracy
        The number of rows scored, and the fraction that were right.
    balanced_accuracy
        The mean recall of the classes in the data.
    classes
        Each class's `rows`, `precision` and `recall`. None for a subgroup.
    confusion
        A row for each true class and a column for each predicted one, in the order of `classes`.
    by
        The accuracies of each subgroup, if `evaluate` was given `by`.
    """

    rows: int
    accuracy: float
    balanced_accuracy: float
    classes: dict[str, ClassMetrics] | None = None
    confusion: list[list[int]] | None = None
    by: "dict[str, Metrics] | None" = None


@dataclass(frozen=True, eq=False)
class RegressionMetrics(Result):
    """The errors of a regression. `by` has those of each subgroup, if `evaluate` was given `by`."""

    rows: int
    r2: float | None
    root_mean_squared_error: float | None
    mean_absolute_error: float | None
    by: "dict[str, Metrics] | None" = None


Metrics = ClassificationMetrics | RegressionMetrics


@dataclass(frozen=True, eq=False, kw_only=True)
class HoldoutResult(Result):
    """What `tune` reports on its test rows, besides the metrics that `evaluate` gives.

    Attributes
    ----------
    score, interval
        The test score, and the ends of its 95% confidence interval.
    subgroups
        The metrics by column and value, for columns with a few values.
    worst
        The most confident mistakes or the largest errors, each with its place in the data.
    curves
        For a classifier, each class's ROC and precision-recall curves and their areas.
    sample
        For a regression, some `true` and `predicted` values.
    """

    score: float | None
    interval: list[float] | None
    subgroups: dict[str, dict[str, Metrics]]
    worst: list[dict[str, Any]]
    curves: dict[str, dict[str, Any]] | None = None
    sample: dict[str, list[float]] | None = None


@dataclass(frozen=True, eq=False)
class ClassificationHoldout(HoldoutResult, ClassificationMetrics):
    """The results of a tuned classifier on its test rows."""


@dataclass(frozen=True, eq=False)
class RegressionHoldout(HoldoutResult, RegressionMetrics):
    """The results of a tuned regression on its test rows."""


@dataclass(frozen=True, eq=False)
class TuneTrainingData(Result):
    """The training data's path, its number of rows, and the number of augmented copies."""

    data: str
    rows: int
    copies: int


@dataclass(frozen=True, eq=False)
class ColumnImportances(Result):
    """The `name`, `score_drop` and `metric_share` of each column, the most important first."""

    rows: Literal["test", "training"]  # the rows among which each column was shuffled
    columns: list[dict[str, Any]]


@dataclass(frozen=True, eq=False)
class TuneSearch(Result):
    """The ranges that were searched, and the `C`, `gamma`, `score` and `seconds` of each trial.

    A trial that was fitted on a subsample also has that subsample's number of `rows`.
    """

    C_range: list[float]
    gamma_range: list[float]
    edges: list[str]  # the ends of the ranges on which the best pair lies
    storage: str  # how the distances between rows were held
    seconds: float
    trials: list[dict[str, int | float | None]]
    folds: int  # that were scored
    fitted_rows: int  # of the model, copies included: fewer than all only if a budget ran out
    cut_short: bool  # whether `max_time` ended the default search


@dataclass(frozen=True, eq=False)
class TuneResult(Result):
    """The outcome of `tune`, as in ``summary.json``.

    Attributes
    ----------
    C, gamma, evaluations
        The best pair, and the number of pairs scored.
    scoring, cv_score, test_score
        The scorer's name and the best pair's scores. `test_score` is None without test rows.
    baseline_score
        The score of always predicting the most common class, or the mean.
    boosting_score
        The test score of untuned gradient-boosted trees on the same rows and features. None for
        images, very wide tables, and without test rows.
    features, classes, support_vectors
        The number of features, the class labels (None for a regression), and the model's size.
    training, test, importance, search
        Details of the training data, the test rows, a table's columns and the trials.
    """

    C: float
    gamma: float
    scoring: str
    cv_score: float | None
    test_score: float | None
    baseline_score: float | None
    boosting_score: float | None
    evaluations: int
    training: TuneTrainingData
    features: int
    classes: list[Any] | None
    support_vectors: int
    test: ClassificationHoldout | RegressionHoldout | None
    importance: ColumnImportances | None
    search: TuneSearch
    # The run folder fills these in.
    command: str = "tune"
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def boosting_wins(self) -> bool:
        """Whether `boosting_score` is above the 95% interval of the SVM's test score."""
        interval = self.test.interval if self.test else None
        return bool(interval and self.boosting_score and self.boosting_score > interval[1])
