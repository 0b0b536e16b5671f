"""The candidates of a search, split into the preprocessing steps and the final SVM."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR

from facefront.svm.settings import MAX_C, MIN_TOLERANCE, is_class_weight

Steps = list[tuple[str, Any]]
"""A pipeline's named steps, some of which may be "passthrough" or None."""


class KernelParams(NamedTuple):
    """Every parameter but C that affects an SVM's solution. Equal ones share a solver."""

    kernel: str
    gamma: float | str
    coef0: float
    degree: int
    class_weight: Any  # None, "balanced", or a dict's items
    epsilon: float
    tol: float
    shrinking: bool


@dataclass(frozen=True, eq=False)
class GridCandidate:
    """One setting of an estimator's parameters."""

    estimator: Any  # before the parameters are set
    step_params: dict[str, Any]  # of the earlier steps, as the pipeline names them
    last: Any  # the last step, before `last_params` are set
    last_params: dict[str, Any]
    settings: dict[str, Any]  # every parameter of the last step
    calibrated: "GridCandidate | None"  # the estimator inside a `CalibratedClassifierCV`

    @property
    def svm(self) -> "GridCandidate":
        """The candidate whose last step should be the SVM: this, or the one that it calibrates."""
        return self.calibrated or self

    @property
    def has_steps(self) -> bool:
        """Whether any steps come before the last."""
        return is_pipeline(self.estimator) and len(self.estimator.steps) > 1

    @property
    def steps_key(self) -> Hashable:
        """A key that is equal for candidates with the same preprocessing steps."""
        params = frozenset((name, value_key(value)) for name, value in self.step_params.items())
        return (id(self.estimator), params) if self.has_steps else None

    @cached_property
    def kernel_params(self) -> KernelParams:
        """The SVM's parameters other than C. Only for a candidate with no `unsupported_reason`."""
        svm = self.svm.settings
        kernel, weights = svm["kernel"], svm.get("class_weight")
        return KernelParams(
            kernel=kernel,
            gamma=0.0 if kernel == "linear" else svm["gamma"],
            coef0=svm["coef0"] if kernel in ("poly", "sigmoid") else 0.0,
            degree=svm["degree"] if kernel == "poly" else 0,
            class_weight=tuple(weights.items()) if isinstance(weights, dict) else weights,
            epsilon=svm.get("epsilon", 0.0),
            tol=svm["tol"],
            shrinking=bool(svm["shrinking"]),
        )

    @cached_property
    def unsupported_reason(self) -> str | None:
        """The estimator or parameter that only scikit-learn can fit, in words; else None."""
        settings, inner = self.settings, self.calibrated
        if type(self.svm.last) not in ((SVC,) if inner else (SVC, SVR)):
            return f"the estimator {type(self.svm.last).__name__}"
        if inner and inner.has_steps and self.has_steps:
            return "steps both before and inside CalibratedClassifierCV"
        if inner and inner.settings["decision_function_shape"] != "ovr":
            return "calibrating one-vs-one decisions"
        usable: dict[str, Callable[[Any], bool]] = {
            "kernel": lambda name: _is_one_of(name, "rbf", "linear", "poly", "sigmoid"),
            "C": lambda C: _is_within(C, 1e-300, MAX_C),
            "gamma": lambda gamma: _is_one_of(gamma, "scale", "auto") or _is_within(gamma, 1e-30),
            "degree": lambda degree: isinstance(degree, Integral) and _is_within(degree, 0, 100),
            # With a negative one, a polynomial kernel has many local optima.
            "coef0": lambda coef0: _is_within(coef0, 0 if settings["kernel"] == "poly" else -1e30),
            "tol": lambda tol: _is_within(tol, MIN_TOLERANCE, 1),
            "epsilon": lambda epsilon: _is_within(epsilon, 0),
            "class_weight": lambda weights: weights is None or is_class_weight(weights),
            "max_iter": lambda limit: limit == -1,
            "break_ties": lambda breaks: not breaks,
            "decision_function_shape": lambda shape: _is_one_of(shape, "ovr", "ovo"),
            "method": lambda method: _is_one_of(method, "sigmoid", "isotonic", "temperature"),
            "ensemble": lambda ensemble: isinstance(ensemble, bool) or _is_one_of(ensemble, "auto"),
        }
        for name, is_usable in usable.items():
            if name in settings and not is_usable(settings[name]):
                return f"{name}={settings[name]!r:.40}"
        return inner.unsupported_reason if inner else None

    def make_last(self) -> Any:
        """Return an unfitted copy of the last step, with this candidate's parameters."""
        return clone(self.last).set_params(**clone(self.last_params, safe=False))

    def make_steps(self) -> Steps:
        """Return the steps before the last, with this candidate's parameters. Fit only copies."""
        if not self.has_steps:
            return []
        steps = self.estimator[:-1]
        if self.step_params:
            steps = clone(steps).set_params(**clone(self.step_params, safe=False))
        return list(steps.steps)


def is_pipeline(estimator: Any) -> bool:
    """Return whether `estimator` is exactly a `Pipeline`. A subclass may resample, so it is not."""
    return type(estimator) is Pipeline


def last_prefix(estimator: Any) -> str:
    """Return the prefix of the last step's parameter names, such as "svc__"; "" if no pipeline."""
    return f"{estimator.steps[-1][0]}__" if is_pipeline(estimator) else ""


def value_key(value: Any) -> tuple[Any, Any]:
    """Return a key that is equal for parameter values that are sure to mean the same."""
    return type(value), value if isinstance(value, str | Real | None) else id(value)


def parse_grid(estimator: Any, grid: list[dict[str, Any]]) -> list[GridCandidate]:
    """Return a `GridCandidate` for each dict of parameters in `grid`.

    Raises `ValueError` for a parameter that the last step lacks.
    """
    params_cache: dict[int, dict[str, Any]] = {}  # `get_params` takes as long as a fit
    return [_parse_candidate(estimator, params, params_cache) for params in grid]


def _parse_candidate(
    estimator: Any, params: dict[str, Any], params_cache: dict[int, dict[str, Any]]
) -> GridCandidate:
    """Split one grid point's `params` between the last step and the steps before it.

    `params_cache` holds the result of each last step's `get_params`, by the step's id.
    """
    prefix, last, params = last_prefix(estimator), estimator, dict(params)
    if prefix:
        last = params.pop(prefix.removesuffix("__"), estimator.steps[-1][1])
    last_params = _pop_prefixed(params, prefix)
    if id(last) not in params_cache:
        params_cache[id(last)] = last.get_params() if hasattr(last, "get_params") else {}
    defaults = params_cache[id(last)]
    if not last_params.keys() <= defaults.keys():
        clone(last).set_params(**clone(last_params, safe=False))  # for its message
    settings, calibrated = defaults | last_params, None
    if type(last) is CalibratedClassifierCV and settings["estimator"] is not None:
        inner_params = _pop_prefixed(dict(last_params), "estimator__")
        calibrated = _parse_candidate(settings["estimator"], inner_params, params_cache)
    return GridCandidate(estimator, params, last, last_params, settings, calibrated)


def _pop_prefixed(params: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Remove the `params` whose names start with `prefix`, and return them without it."""
    names = [name for name in params if name.startswith(prefix)]
    return {name.removeprefix(prefix): params.pop(name) for name in names}


def _is_one_of(value: Any, *names: str) -> bool:
    """Return whether `value` is a string among `names`."""
    return isinstance(value, str) and value in names


def _is_within(value: Any, low: float, high: float = 1e30) -> bool:
    """Return whether `value` is a real number from `low` to `high`."""
    return isinstance(value, Real) and low <= float(value) <= high
