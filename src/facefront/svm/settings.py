"""The parameters of `NestedDESVC` and `NestedDESVR`, their defaults and their validation."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from facefront.base.errors import InputError

DEFAULT_C_RANGE = 2.0**-3, 2.0**10
MAX_C = 1e15  # beyond it, squares of gradients overflow float32
MIN_TOLERANCE = 1e-6  # float32 cannot resolve less
_DEFAULT_EVALUATIONS = 240  # pairs of C and gamma


@dataclass(kw_only=True, eq=False, repr=False)
class SVMParameters:
    """The constructor parameters that `NestedDESVC` and `NestedDESVR` share and document."""

    method: Literal["nested", "de", "grid"] = "nested"
    cv: Any = 10
    scoring: Any = None
    C_range: tuple[float, float] | None = None
    gamma_range: tuple[float, float] | None = None
    grid_size: tuple[int, int] = (10, 10)
    max_evaluations: int | None = None
    max_time: float | None = None
    target_score: float | None = None
    learn_metric: bool = False
    model_size: float = 1.0
    tol: float = 1e-3
    memory_gb: float | None = None
    n_jobs: int | None = None
    random_state: Any = None
    scheduler: Any = None


@dataclass(kw_only=True)
class SVMSettings(SVMParameters):
    """The parameters of either estimator, validated for one call of `fit`."""

    class_weight: Any = None
    epsilon: float | None = None

    def __post_init__(self) -> None:
        """Raise `InputError` for the first parameter whose value is not allowed."""
        for name, (is_valid, expected) in _CONSTRAINTS.items():
            value = getattr(self, name)
            if not ((value is None and getattr(SVMSettings, name) is None) or is_valid(value)):
                raise InputError(f"`{name}` must be {expected}, not {value!r}")

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """The grid's size: `grid_size`, but 1 where a range's ends are equal."""
        sides = zip(self.grid_size, (self.C_range, self.gamma_range), strict=True)
        return tuple(size if ends is None or ends[0] < ends[1] else 1 for size, ends in sides)

    @property
    def races(self) -> bool:
        """Whether a new search drops a poor (C, gamma) early: not with `max_evaluations`."""
        return self.method == "nested" and self.max_evaluations is None

    def planned(self, raced: bool) -> int | None:
        """Return how many pairs of C and gamma to try; None if time or noise ends the search."""
        if self.method == "grid":
            size = int(np.prod(self.grid_shape))
            return min(size, int(self.max_evaluations or size))
        if self.max_evaluations is not None:
            return int(self.max_evaluations)
        return _DEFAULT_EVALUATIONS if self.max_time is None and not raced else None


def _is_number(value: Any) -> bool:
    """Return whether `value` is a finite real number."""
    return isinstance(value, Real) and bool(np.isfinite(float(value)))


def _is_positive(value: Any) -> bool:
    """Return whether `value` is a finite number above 0."""
    return _is_number(value) and bool(value > 0)


def _is_count(value: Any) -> bool:
    """Return whether `value` is an integer above 0."""
    return isinstance(value, Integral) and _is_positive(value)


def _is_range(value: Any) -> bool:
    """Return whether `value` is a pair of positive numbers, the smaller first."""
    return np.shape(value) == (2,) and all(map(_is_positive, value)) and bool(value[0] <= value[1])


def is_class_weight(value: Any) -> bool:
    """Return whether `value` is "balanced" or a dict of positive weights."""
    if isinstance(value, dict):
        return all(map(_is_positive, value.values()))
    return isinstance(value, str) and value == "balanced"


# Each parameter's test, and what its error message asks for. None passes where it is the default.
_CONSTRAINTS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "method": (lambda name: name in ("nested", "de", "grid"), "nested, de or grid"),
    "scoring": (lambda name: isinstance(name, str) or callable(name), "one scorer, or its name"),
    "C_range": (
        lambda ends: _is_range(ends) and ends[1] <= MAX_C,
        f"(low, high) with 0 < low <= high <= {MAX_C:g}",
    ),
    "gamma_range": (_is_range, "(low, high) with 0 < low <= high"),
    "grid_size": (
        lambda sizes: np.shape(sizes) == (2,) and all(map(_is_count, sizes)),
        "two counts: the values of C, and of gamma",
    ),
    "max_evaluations": (_is_count, "a whole number from 1 up"),
    "max_time": (_is_positive, "a positive number of seconds"),
    "memory_gb": (_is_positive, "a positive number"),
    "epsilon": (lambda width: _is_number(width) and width >= 0, "a number from 0 up"),
    "target_score": (_is_number, "a number"),
    "n_jobs": (lambda jobs: isinstance(jobs, Integral), "a whole number"),
    "class_weight": (is_class_weight, '"balanced", or a positive number for each class'),
    "learn_metric": (lambda flag: isinstance(flag, bool | np.bool_), "True or False"),
    "model_size": (lambda size: _is_positive(size) and size <= 1, "above 0 and at most 1"),
    "tol": (
        lambda tol: _is_number(tol) and MIN_TOLERANCE <= tol <= 1,
        f"between {MIN_TOLERANCE:g} and 1",
    ),
}
