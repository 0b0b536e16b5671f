"""The candidates of a parameter grid, split into the preprocessing steps and the final SVM."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR

from facefront.svm.settings import MAX_C, MIN_TOLERANCE, is_class_weight


class KernelParams(NamedTuple):
    """Every parameter but C that affects an SVM's solution. Equal ones share a solver."""

    kernel: str
    gamma: float | str
    coef0: float
    degree: int
    class_weight: Any  # None, "balanced", or a dict's items
    epsilon: float
    tol: float


@dataclass(frozen=True, eq=False)
class GridCandidate:
    """One point of a parameter grid."""

    step_params: dict[str, Any]  # of the earlier steps, as the pipeline names them
    last: Any  # the last step, before `last_params` are set
    last_params: dict[str, Any]
    settings: dict[str, Any]  # every parameter of the last step
    custom_scorer: bool  # whether a scorer is the user's own, which might ask a model anything

    @property
    def steps_key(self) -> Hashable:
        """A key that is equal for candidates with the same preprocessing steps."""
        return frozenset(
            (name, type(value), value if isinstance(value, str | Real | None) else id(value))
            for name, value in self.step_params.items()
        )

    @cached_property
    def kernel_params(self) -> KernelParams:
        """The SVM's parameters other than C. Only for a candidate with no `unsupported_reason`."""
        svm, weights = self.settings, self.settings.get("class_weight")
        poly = svm["kernel"] == "poly"
        return KernelParams(
            kernel=svm["kernel"],
            gamma=0.0 if svm["kernel"] == "linear" else svm["gamma"],
            coef0=svm["coef0"] if poly else 0.0,
            degree=svm["degree"] if poly else 0,
            class_weight=tuple(weights.items()) if isinstance(weights, dict) else weights,
            epsilon=svm.get("epsilon", 0.0),
            tol=svm["tol"],
        )

    @cached_property
    def unsupported_reason(self) -> str | None:
        """The estimator or parameter that only scikit-learn can fit, in words; else None."""
        if type(self.last) not in (SVC, SVR):
            return f"the estimator {type(self.last).__name__}"
        svm = self.settings
        usable: dict[str, Callable[[Any], bool]] = {
            # A sigmoid kernel, or a polynomial with a negative coef0, has many local optima,
            # so only LIBSVM can give LIBSVM's result.
            "kernel": lambda name: _is_one_of(name, "rbf", "linear", "poly"),
            "C": lambda C: _is_within(C, 1e-300, MAX_C),
            "gamma": lambda gamma: _is_one_of(gamma, "scale", "auto") or _is_within(gamma, 1e-30),
            "degree": lambda degree: isinstance(degree, Integral) and _is_within(degree, 0, 100),
            "coef0": lambda coef0: _is_within(coef0, 0 if svm["kernel"] == "poly" else -1e30),
            "tol": lambda tol: _is_within(tol, MIN_TOLERANCE, 1),
            "epsilon": lambda epsilon: _is_within(epsilon, 0),
            "class_weight": lambda weights: weights is None or is_class_weight(weights),
            "max_iter": lambda limit: limit == -1,
            "break_ties": lambda breaks: not breaks,
            "decision_function_shape": lambda shape: shape == "ovr" or not self.custom_scorer,
            "probability": lambda wanted: wanted is not True or not self.custom_scorer,
        }
        unusable = (name for name, test in usable.items() if name in svm and not test(svm[name]))
        return next((f"{name}={svm[name]!r:.40}" for name in unusable), None)

    def make_last(self) -> Any:
        """Return an unfitted copy of the last step, with this candidate's parameters."""
        return clone(self.last).set_params(**clone(self.last_params, safe=False))

    def make_steps(self, estimator: Any) -> Pipeline | None:
        """Return an unfitted pipeline of the steps before the last, or None if there are none."""
        if not is_pipeline(estimator) or len(estimator.steps) == 1:
            return None
        steps = clone(estimator[:-1])
        return steps.set_params(**clone(self.step_params, safe=False))


def is_pipeline(estimator: Any) -> bool:
    """Return whether `estimator` is exactly a `Pipeline`. A subclass may resample, so it is not."""
    return type(estimator) is Pipeline


def last_prefix(estimator: Any) -> str:
    """Return the prefix of the last step's parameter names, such as "svc__"; "" if no pipeline."""
    return f"{estimator.steps[-1][0]}__" if is_pipeline(estimator) else ""


def parse_grid(estimator: Any, grid: list[dict[str, Any]], scoring: Any) -> list[GridCandidate]:
    """Return a `GridCandidate` for each dict of parameters in `grid`.

    Raises `ValueError` for a parameter that the last step lacks.
    """
    params_cache: dict[int, dict[str, Any]] = {}  # `get_params` takes as long as a fit
    custom_scorer = any(map(callable, scoring.values() if isinstance(scoring, dict) else [scoring]))
    return [_parse_candidate(estimator, params, params_cache, custom_scorer) for params in grid]


def _parse_candidate(
    estimator: Any,
    params: dict[str, Any],
    params_cache: dict[int, dict[str, Any]],
    custom_scorer: bool,
) -> GridCandidate:
    """Split one grid point's `params` between the last step and the steps before it.

    `params_cache` holds the result of each last step's `get_params`, by the step's id.
    """
    prefix, last, params = last_prefix(estimator), estimator, dict(params)
    if prefix:
        last = params.pop(prefix.removesuffix("__"), estimator.steps[-1][1])
    names = [name for name in params if name.startswith(prefix)]
    last_params = {name.removeprefix(prefix): params.pop(name) for name in names}
    if id(last) not in params_cache:
        params_cache[id(last)] = last.get_params() if hasattr(last, "get_params") else {}
    settings = params_cache[id(last)]
    if not last_params.keys() <= settings.keys():
        clone(last).set_params(**last_params)  # for its message
    return GridCandidate(params, last, last_params, settings | last_params, custom_scorer)


def _is_one_of(value: Any, *names: str) -> bool:
    """Return whether `value` is a string among `names`."""
    return isinstance(value, str) and value in names


def _is_within(value: Any, low: float, high: float = 1e30) -> bool:
    """Return whether `value` is a real number from `low` to `high`."""
    return isinstance(value, Real) and low <= float(value) <= high
