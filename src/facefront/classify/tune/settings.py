"""What `tune` is asked to do, and the estimator that does it."""

import difflib
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from sklearn import metrics
from sklearn.model_selection import KFold

from facefront.base.arrays import Array
from facefront.base.errors import InputError
from facefront.base.names import format_names, match_name
from facefront.data.dataset import Dataset, Roles
from facefront.svm.estimators import NestedDE, NestedDESVC, NestedDESVR

BUDGETS = ("max_evaluations", "max_time", "target_score")  # a resumed run may have others

_C_RANGE_FOR_CLASSES = (2.0**-3, 2.0**10)

# The scores that are about one class, with what each takes from the model.
_ONE_CLASS_SCORES = {
    "f1": (metrics.f1_score, "predict", {"zero_division": 0}),
    "precision": (metrics.precision_score, "predict", {"zero_division": 0}),
    "recall": (metrics.recall_score, "predict", {"zero_division": 0}),
    "jaccard": (metrics.jaccard_score, "predict", {"zero_division": 0}),
    "average_precision": (metrics.average_precision_score, "decision_function", {}),
}
_WORDS_OF_REGRESSION_SCORES = ("r2", "error", "deviance", "variance", "d2_absolute", "d2_pinball")


@dataclass(frozen=True, kw_only=True)
class TuneSettings:
    """All that decides the result besides the data. `tune` describes each."""

    task: Literal["classify", "regress"] | None
    seed: int
    roles: Roles
    positive: str | None
    holdout: float | None
    # Tables
    standardize: bool
    # Pictures
    window: tuple[int, int] | None
    framing: Literal["as given", "landmarks", "faces"]
    detector: str | None = None  # the fingerprint of the one that frames them
    augment: int
    # The search
    method: Literal["nested", "de", "grid"]
    folds: int
    scoring: str | None
    class_weight: str | None
    C_range: tuple[float, float] | None
    gamma_range: tuple[float, float] | None
    learn_metric: bool
    model_size: float
    max_evaluations: int | None
    max_time: float | None
    target_score: float | None

    def __post_init__(self) -> None:
        if self.task not in (None, "classify", "regress"):
            raise InputError(f"`task` is classify or regress, not {self.task!r}")
        if self.folds < 2 or self.augment < 0:
            raise InputError("`folds` must be at least 2, and `augment` at least 0")

    def completed(self, dataset: Dataset) -> "TuneSettings":
        """These settings with the defaults that suit the data. Those that do not are refused."""
        if dataset.has_pictures:
            if not self.standardize or self.roles.categorical:
                warnings.warn(
                    f"{dataset.source} holds pictures: `standardize=False` and `categorical` are "
                    "for tables, and have no effect",
                    stacklevel=3,
                )
        elif self.augment or self.window or self.framing != "as given":
            raise InputError(
                f"{dataset.source} is a table of numbers: `augment`, `align`, `crop_faces` and "
                "`window` are for pictures"
            )
        if (self.task or _likely_task(dataset)) == "classify":
            return replace(
                self,
                task="classify",
                scoring=self.scoring or "accuracy",
                C_range=self.C_range or _C_RANGE_FOR_CLASSES,
            )
        if self.positive is not None or self.class_weight is not None:
            raise InputError("a regression has no classes: leave out `positive` and `class_weight`")
        return replace(self, task="regress", scoring=self.scoring or "r2")

    def labels(self, dataset: Dataset) -> Array:
        """Each row's class, or its number in a regression."""
        return dataset.targets() if self.task == "regress" else dataset.labels()

    def positive_class(self, training: Dataset) -> str | None:
        """`positive`, as the data spells it."""
        if self.positive is None:
            return None
        classes = np.unique(training.labels()).astype(str).tolist()
        if (found := match_name(self.positive, classes)) is None or len(classes) > 2:
            raise InputError(
                f"`positive` must be one of two classes; there are {format_names(classes)}"
            )
        return found

    def estimator(self, training: Dataset, **resources: Any) -> NestedDE:
        """The unfitted search. `resources` are its `n_jobs`, `memory_gb` and `scheduler`."""
        shared = ("method", "C_range", "gamma_range", "learn_metric", "model_size", *BUDGETS)
        options = {name: getattr(self, name) for name in shared} | resources
        options |= {"scoring": self._scorer(training), "random_state": self.seed}
        if self.task == "classify":
            return NestedDESVC(cv=self.folds, class_weight=self.class_weight, **options)
        # Files are often sorted by their label, which unshuffled folds would then extrapolate.
        shuffled = KFold(self.folds, shuffle=True, random_state=self.seed)
        return NestedDESVR(cv=shuffled if training.groups is None else self.folds, **options)

    def _scorer(self, training: Dataset) -> Any:
        """The estimator's `scoring`, aimed at the positive class."""
        name, known = str(self.scoring), metrics.get_scorer_names()
        if name not in known:
            near = difflib.get_close_matches(name, known) or ["accuracy", "f1", "r2"]
            raise InputError(
                f"scikit-learn has no scorer {name!r}; it has {format_names(near)} and more"
            )
        if self.task == "regress" and not any(word in name for word in _WORDS_OF_REGRESSION_SCORES):
            raise InputError(
                f"`scoring={name!r}` is for classes: try r2 or neg_mean_absolute_error"
            )
        if name not in _ONE_CLASS_SCORES:
            return name
        classes, positive = np.unique(training.labels()), self.positive_class(training)
        if len(classes) > 2:
            raise InputError(f"`scoring={name!r}` is for two classes: with more, try f1_macro")
        names = classes.astype(str).tolist()
        if positive is None and "1" not in names:
            raise InputError(f"`scoring={name!r}` needs `positive`, one of {format_names(names)}")
        score, response, options = _ONE_CLASS_SCORES[name]
        label = classes[names.index(positive or "1")].item()
        return metrics.make_scorer(score, response_method=response, pos_label=label, **options)


def _likely_task(dataset: Dataset) -> str:
    if not dataset.has_continuous_labels:
        return "classify"
    warnings.warn(
        f"the labels in {dataset.roles.label!r} are numbers of many values, so this is a "
        "regression: say so with `task='regress'`, or make each value a class with "
        "`task='classify'`",
        stacklevel=4,
    )
    return "regress"
