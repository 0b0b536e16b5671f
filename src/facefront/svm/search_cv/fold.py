"""One fold under one setting of the earlier steps, and the scores of its candidates."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_array

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.checks import check_features
from facefront.base.errors import InputError
from facefront.svm.cross_validation import by_class, open_solver, pose
from facefront.svm.distances import Distances, choose_cache_rows
from facefront.svm.folds import Targets, weigh
from facefront.svm.points import (
    Features,
    Points,
    PolynomialPoints,
    bytes_as_points,
    choose_centre,
    take_points,
)
from facefront.svm.scoring import Scoring
from facefront.svm.search_cv.candidates import Candidate, Recipe
from facefront.svm.search_cv.interrupts import LIBSVM_STEPS, fit_interruptibly
from facefront.svm.search_cv.retracing import MOST_VARIABLES, Retracer, count_variables, in_doubt
from facefront.svm.solver.kernel_values import LINEAR
from facefront.svm.solver.problem import Problem

_LARGEST_KERNEL_VALUE = 1e30  # float32 must hold sums of them


@dataclass(frozen=True)
class Task:
    """What all the fits of a search share."""

    X: Any
    y: Any
    targets: Targets
    scorings: dict[str, Any]
    train_scores: bool
    error_score: Any
    last_name: str  # of the pipeline's last step
    jobs: int | None
    matrices: int  # of distances, that may be held at once
    memory_gb: float


@dataclass
class Result:
    """Of one candidate on one fold. Scores are by "test" or "train", and then by name."""

    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0
    converged: bool = True
    handed_over: str | None = None  # why scikit-learn fitted it
    error: Exception | None = None


class Space:
    """Rows as the SVM sees them, which are `rows` of the task's, and their distances."""

    def __init__(self, task: Task, blocks: Sequence[Any], rows: Int64Array) -> None:
        """Raises `ValueError` or `TypeError` if our solver cannot take the features."""
        blocks = [_as_floats(block) for block in blocks]
        stack = sparse.vstack if sparse.issparse(blocks[0]) else np.vstack
        self.features: Features = blocks[0] if len(blocks) == 1 else stack(blocks)
        check_features(self.features, None)
        whole, own = task.targets, np.arange(len(rows))
        self.targets = replace(
            whole,
            y=whole.y[rows],
            labels=whole.labels[rows],
            weights=whole.weights[rows],
            origin=own,
        )
        self._order, self._jobs = by_class(self.targets, own), task.jobs
        self._centre = choose_centre(self.features)
        self._cache_rows = choose_cache_rows(
            rows=len(rows),
            classes=whole.class_count,
            folds=1,
            points_bytes=bytes_as_points(self.features, self._centre) * task.matrices,
            memory_gb=task.memory_gb,
            matrices=task.matrices,
        )
        self.distances = Distances(
            partial(take_points, self.features, self._order, self._centre),
            self._cache_rows,
            task.jobs,
        )

    def points(self, rows: Int64Array) -> Points:
        return take_points(self.features, rows, self._centre)

    def pose(
        self, recipe: Recipe, trained: Sequence[Int64Array], scored: Sequence[Int64Array]
    ) -> Problem:
        """The problem of some folds, each of which trains on some rows and is scored on others."""
        weights = np.array([self._weigh(recipe, rows) for rows in trained])
        return pose(self.targets, self._order, weights, scored, recipe.tol, recipe.epsilon)

    def retracer(self, recipe: Recipe, trained: Int64Array, scored: Int64Array) -> Retracer:
        """The solver that follows LIBSVM, for a resolved recipe. A repeated row is two rows."""
        weights = self._weigh(recipe, trained)[trained] / np.bincount(trained)[trained]
        return Retracer(self.features, self.targets, recipe, trained, scored, weights)

    def kernel(self, recipe: Recipe) -> tuple[Distances, float]:
        """The distances and the gamma from which the solver makes a resolved recipe's kernel."""
        if recipe.kernel == "linear":
            return self.distances, LINEAR
        gamma = float(recipe.gamma)
        if recipe.kernel == "rbf":
            return self.distances, gamma
        origin = None if self._centre is None else np.zeros_like(self._centre)
        uncentred = take_points(self.features, self._order, origin)
        points = PolynomialPoints(uncentred, gamma, recipe.coef0, recipe.degree)
        with np.errstate(over="ignore"):
            if not points.norms.max() < _LARGEST_KERNEL_VALUE:
                raise InputError("the polynomial kernel's values are too large: scale the features")
        return Distances(lambda: points, self._cache_rows, self._jobs), LINEAR

    def resolve(self, recipe: Recipe, trained: Int64Array) -> Recipe:
        """The recipe, with a number for a gamma of "scale" or "auto"."""
        if not isinstance(recipe.gamma, str):
            return recipe
        if recipe.gamma == "auto":
            return recipe._replace(gamma=1 / self.features.shape[1])
        X = self.features[trained].astype(np.float64)
        variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        return recipe._replace(gamma=float(1 / (X.shape[1] * variance)) if variance else 1.0)

    def _weigh(self, recipe: Recipe, trained: Int64Array) -> Float64Array:
        by_label = recipe.class_weight
        by_label = dict(by_label) if isinstance(by_label, tuple) else by_label
        return weigh(self.targets, np.bincount(trained, minlength=len(self._order)), by_label)


def _as_floats(X: Any) -> Features:
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:
        return X  # `check_array` takes as long as a fit
    return check_array(X, accept_sparse="csr", dtype=(np.float64, np.float32))


class Fold:
    """Fits `steps` to the training rows, once. Without steps, all folds can have one `space`."""

    def __init__(
        self,
        task: Task,
        steps: Pipeline | None,
        train: Int64Array,
        test: Int64Array,
        space: Space | None = None,
    ) -> None:
        start = time.perf_counter()
        self._task, self._steps, self._shared = task, steps, space
        self._rows = {"test": test} | ({"train": train} if task.train_scores else {})
        self._problems: dict[object, Problem] = {}
        self.test_size = len(test)
        self._retraceable = count_variables(task.targets, len(train)) <= MOST_VARIABLES
        self._train, self._y = train, _safe_indexing(task.y, train)
        # Places in the space: of the rows that are trained on, and of those that are scored.
        self.trained, self.scored = train, np.concatenate(list(self._rows.values()))
        if steps is not None:
            self._fitted_on = steps.fit_transform(_safe_indexing(task.X, train), self._y)
            self.trained = np.arange(len(train))
            self.scored = len(train) + np.arange(len(self.scored))
        self._seconds = time.perf_counter() - start

    @cached_property
    def space(self) -> Space:
        task = self._task
        if self._steps is None:
            return self._shared or Space(task, [task.X], np.arange(len(task.targets.y)))
        # Training rows are transformed anew to be scored: some steps treat them apart in fitting.
        scored = [self._steps.transform(_safe_indexing(task.X, r)) for r in self._rows.values()]
        return Space(
            task, [self._fitted_on, *scored], np.concatenate([self._train, *self._rows.values()])
        )

    def evaluate(self, candidates: Sequence[Candidate]) -> list[Result]:
        """Each candidate's result: from our solver, or else from scikit-learn."""
        results: dict[Candidate, Result] = {}
        alike: dict[Recipe, list[Candidate]] = defaultdict(list)
        for candidate in candidates:
            if obstacle := candidate.obstacle or self._obstacle:
                results[candidate] = self._hand_over(candidate, obstacle)
            elif not (candidate.recipe.convex or self._retraceable):
                reason = f"the number of rows, under this {candidate.recipe.kernel} kernel"
                results[candidate] = self._hand_over(candidate, reason)
            else:
                alike[candidate.recipe].append(candidate)
        for recipe, group in alike.items():
            group.sort(key=lambda candidate: candidate.settings["C"])  # each seeds the next
            try:
                results |= zip(group, self._solve(recipe, group), strict=True)
            except (ValueError, TypeError, AttributeError, LookupError) as error:
                # Odd features, or a scorer that wants more than decisions. If the fault is real,
                # scikit-learn meets it too, and it is reported as `GridSearchCV` would.
                reason = f"{error!r:.120}"
                results |= {candidate: self._hand_over(candidate, reason) for candidate in group}
        for result in results.values():
            result.fit_time += self._seconds / len(results)
        return [results[candidate] for candidate in candidates]

    @cached_property
    def _scorings(self) -> dict[str, dict[str, Scoring]]:
        task = self._task
        return {
            part: {
                n: Scoring(s, task.targets, [rows], task.X, calibrated=False)
                for n, s in task.scorings.items()
            }
            for part, rows in self._rows.items()
        }

    @cached_property
    def _by_labels(self) -> bool:
        return all(scoring.counts_labels for scoring in self._scorings["test"].values())

    @cached_property
    def _obstacle(self) -> str | None:
        targets = self._task.targets
        if targets.classes is None:
            return None
        present = len(np.unique(targets.labels[self._train]))
        fine = present == len(targets.classes) or (present > 1 and self._by_labels)
        return None if fine else "a class that a fold's training rows lack"

    def _solve(self, recipe: Recipe, candidates: Sequence[Candidate]) -> Iterator[Result]:
        start, split = time.perf_counter(), self.test_size
        Cs = [float(candidate.settings["C"]) for candidate in candidates]
        for decisions, converged in self._decide(recipe, Cs):
            solved = time.perf_counter()
            parts = {"test": decisions[:split], "train": decisions[split:]}
            scores = {part: self._score(part, parts[part]) for part in self._rows}
            scored = time.perf_counter()
            yield Result(scores, solved - start, scored - solved, converged)
            start = scored

    def _decide(self, recipe: Recipe, Cs: Sequence[float]) -> Iterator[tuple[Float64Array, bool]]:
        """For each C, the scored rows' decisions and whether the solver converged."""
        space, targets = self.space, self._task.targets
        recipe = space.resolve(recipe, self.trained)
        retracer = cache(lambda: space.retracer(recipe, self.trained, self.scored))
        if not recipe.convex:
            yield from map(retracer().solve, Cs)
            return
        loss = recipe.class_weight, recipe.epsilon, recipe.tol
        if loss not in self._problems:
            self._problems[loss] = space.pose(recipe, [self.trained], [self.scored])
        ranked = not self._by_labels
        with open_solver(self._problems[loss], *space.kernel(recipe)) as solver:
            for C in Cs:
                solution = solver.solve(C, range(1))
                tested = solution.decisions[: self.test_size]
                checked = solution.converged and self._retraceable
                if checked and in_doubt(tested, targets, float(recipe.tol), ranked):
                    yield retracer().solve(C)
                else:
                    yield solution.decisions, solution.converged

    def _score(self, part: str, decisions: Float64Array) -> dict[str, Any]:
        scorings = self._scorings[part].items()
        return {name: scoring.fold_scores(decisions, range(1))[0] for name, scoring in scorings}

    def _hand_over(self, candidate: Candidate, reason: str) -> Result:
        task, start = self._task, time.perf_counter()
        result = Result(handed_over=reason)
        try:
            model = candidate.make_last()
            X = _safe_indexing(task.X, self._train) if self._steps is None else self._fitted_on
            fit_interruptibly(model, X, self._y, LIBSVM_STEPS)
            result.fit_time = time.perf_counter() - start
            if self._steps is not None:
                model = Pipeline([*self._steps.steps, (task.last_name, model)])
            for part, rows in self._rows.items():
                data = _safe_indexing(task.X, rows), _safe_indexing(task.y, rows)
                result.scores[part] = {
                    n: check_scoring(model, s)(model, *data) for n, s in task.scorings.items()
                }
            result.score_time = time.perf_counter() - start - result.fit_time
        except Exception as error:
            return failure(task, error)
        return result


def failure(task: Task, error: Exception) -> Result:
    """The result of a fit that raised `error`; or the error again, if `error_score` says so."""
    if task.error_score == "raise":
        raise error
    scores = dict.fromkeys(task.scorings, task.error_score)
    return Result({"test": scores, "train": scores}, error=error)
