"""Fitting `NestedDESVC` and `NestedDESVR`: make the folds, search for C and gamma, and refit."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.compute.pool import open_pool
from facefront.compute.threads import single_threaded_blas
from facefront.svm.cross_validation import CrossValidation, build_problem, sort_by_class
from facefront.svm.distances import (
    LazyDistances,
    check_resumable,
    choose_cache_rows,
    prefers_on_demand,
)
from facefront.svm.folds import SVMTargets, make_folds
from facefront.svm.metric_learning import feature_importances, learn_metric, metric_shapes
from facefront.svm.model import FittedSVM, SVMModel
from facefront.svm.points import Features, choose_center, make_points, sample_rows
from facefront.svm.reduced_set import reduce_vectors
from facefront.svm.scoring import FoldScorer
from facefront.svm.search import SCALE_SAMPLE, SVMSearch, default_gamma_range, new_state
from facefront.svm.settings import SVMSettings
from facefront.svm.solver.problem import SVMSolution
from facefront.svm.subsamples import Subsample, draw_subsamples
from facefront.svm.trials import SearchClock, SearchState

OnStep = Callable[[SearchState], None] | None
OnInterrupt = Callable[[], None] | None

_METRIC_ROUNDS = 3  # for each shape of metric
_EPSILON = 0.1  # standard deviations of y, by default
_MIN_GAMMAS = 6  # fewer do not cover their range


@dataclass(frozen=True)
class _SearchRound:
    """A finished search, and its best pair's solutions: the folds', if wanted, then the refit's."""

    state: SearchState
    metrics: Sequence[Float64Array | None]  # one for all of them, or one for each
    solutions: list[SVMSolution]
    order: Int64Array  # the rows that they were fitted on, sorted by class
    sigmoids: Callable[[], Float64Array]  # fits them to the best pair's held-out decision values


def tune(
    features: Features,
    targets: SVMTargets,
    settings: SVMSettings,
    resume: SearchState | None,
    on_step: OnStep,
    on_interrupt: OnInterrupt = None,
) -> FittedSVM:
    """Search for C and gamma, and for a metric if asked to, then fit the best on all the rows.

    `resume` is a checkpoint to continue from. `on_step` is given the search's state after each
    gamma. With `on_interrupt`, Ctrl-C calls it and ends the search, and the best pair so far is
    still fitted.
    """
    clock = SearchClock(0.0 if resume is None else resume.seconds)
    plateau = settings.races if resume is None else resume.plateau
    tuner = _SVMTuner(features, targets, settings, plateau, on_interrupt)
    baseline = tuner.scoring.baseline()
    if settings.learn_metric:
        best = tuner.search_metrics(clock, resume, on_step)
    else:
        best = tuner.search(settings, [None], clock, resume, on_step)

    svm = tuner.build_model(best, best.solutions[-1], -1, best.metrics[-1])
    svm = replace(svm, sigmoids=best.sigmoids())
    with single_threaded_blas():
        importances = None
        if settings.learn_metric:
            importances = feature_importances(svm, features, targets)
        if settings.model_size < 1:
            svm = reduce_vectors(svm, settings.model_size)
    if not tuner.interrupted:
        _warn_about_budget(best.state, settings, clock.now())
        _warn_about_quality(best, baseline, targets)
    state = replace(best.state, best_decisions=None)
    return FittedSVM(targets.classes, svm, state, baseline, tuner.epsilon, importances)


class _SVMTuner:
    """The data and its folds, which every search of one fit shares."""

    def __init__(
        self,
        features: Features,
        targets: SVMTargets,
        settings: SVMSettings,
        thin_folds: bool,
        on_interrupt: OnInterrupt,
    ) -> None:
        """Split the rows into folds, and build the solver's problem.

        With `thin_folds`, a large data set is scored on only some of its folds.
        """
        self._features, self._targets, self._settings = features, targets, settings
        self._on_interrupt, self.interrupted = on_interrupt, False
        folds = make_folds(targets, settings.cv, features, settings.class_weight)
        self._folds = folds = folds.thin() if thin_folds else folds
        self._center = choose_center(features)
        if self._center is None and (settings.learn_metric or settings.model_size < 1):
            raise InputError(
                f"`{'learn_metric' if settings.learn_metric else 'model_size'}` needs dense "
                "features, and these are wide and sparse: reduce them first, as with TruncatedSVD"
            )
        self._order = sort_by_class(targets, np.arange(len(targets.y)))
        self.scoring = FoldScorer(settings.scoring, targets, folds.held_out[:-1], features)
        self.epsilon = 0.0
        if targets.classes is None:
            default = _EPSILON * targets.scale
            self.epsilon = float(default if settings.epsilon is None else settings.epsilon)
        self._problem = build_problem(
            targets, self._order, folds.weights, folds.held_out, settings.tol, self.epsilon
        )

    def search(
        self,
        settings: SVMSettings,
        metrics: Sequence[Float64Array | None],
        clock: SearchClock,
        resume: SearchState | None = None,
        on_step: OnStep = None,
    ) -> _SearchRound:
        """Run one search for C and gamma, and refit the best pair on all the rows.

        `metrics` is `[None]` for the plain distance, or has a metric for each fold and the refit.
        """
        state, subsamples = self._initial_state(settings, metrics, resume), []
        if state.plateau and len(metrics) == 1:  # a fold's metric has seen the other folds' rows
            subsamples = draw_subsamples(self._targets, self._folds, state.seed)
            state = replace(state, subsamples=tuple(len(sample.train) for sample in subsamples))
        validation = self._make_validation(state, metrics, subsamples, clock)
        baselines = {rows: v.scoring.baseline() for rows, v in validation.subsamples.items()}
        search = None
        try:
            with open_pool(validation, jobs=settings.n_jobs, scheduler=settings.scheduler) as pool:
                search = SVMSearch(settings, state, pool, clock, on_step, baselines)
                state = search.run()
                [solutions] = pool.map(CrossValidation.solve, [self._refit_task(state)])
        except KeyboardInterrupt:
            is_first_round = len(metrics) == 1
            if not (is_first_round and self._on_interrupt and search and search.state.evaluations):
                raise
            self._on_interrupt()
            state, self.interrupted = search.state, True
            with single_threaded_blas():
                solutions = validation.solve(self._refit_task(state))
        scoring, order = validation.select(state.best_subsample).scoring, self._order
        validation.release()
        if state.best_subsample:  # time ran out, so the model is that of a subsample
            sample = subsamples[state.subsamples.index(state.best_subsample)]
            order = sort_by_class(self._targets, sample.train)
        if (decisions := state.best_decisions) is None:
            decisions = np.concatenate([solution.decisions for solution in solutions])
        return _SearchRound(state, metrics, solutions, order, partial(scoring.sigmoids, decisions))

    def _refit_task(self, state: SearchState) -> tuple[float, float, range, int]:
        """Return the task for `CrossValidation.solve` that fits the chosen pair."""
        if state.best_subsample:
            return *state.best_pair, range(1), state.best_subsample
        # The folds are included if the sigmoids or a metric need them, or to round as they did.
        again = state.best_decisions is None or self._settings.learn_metric or _refits_early(state)
        folds = len(self._folds)
        return *state.best_pair, range(0 if again else folds, folds + 1), 0

    def _make_validation(
        self,
        state: SearchState,
        metrics: Sequence[Float64Array | None],
        subsamples: Sequence[Subsample],
        clock: SearchClock,
    ) -> CrossValidation:
        """Return the cross-validation on all rows, which holds that of each of `subsamples`."""
        problems = [self._problem]
        if len(metrics) > 1:
            fold_data = zip(self._problem.weights, self._problem.held_out, strict=True)
            problems = [replace(self._problem, weights=w[None], held_out=[h]) for w, h in fold_data]
        distances = [self._make_distances(self._order, metric, state) for metric in metrics]
        parts = list(zip(problems, distances, strict=True))
        # The two solvers round differently. Unraced classifiers keep to one, so that a seed and a
        # number of pairs always give the same result.
        dense = state.raced or self._problem.regression
        smaller = {len(s.train): self._validate_subsample(s, state, clock) for s in subsamples}
        return CrossValidation(
            parts, self.scoring, clock, dense, smaller, refits=_refits_early(state)
        )

    def _validate_subsample(
        self, sample: Subsample, state: SearchState, clock: SearchClock
    ) -> CrossValidation:
        """Return the validation that fits `sample` once, and scores it on each of its folds."""
        targets, settings = self._targets, self._settings
        order = sort_by_class(targets, sample.train)
        rows = np.concatenate([order, *sample.held_out])
        weights = self._folds.weights[:1]
        problem = build_problem(targets, order, weights, [], settings.tol, self.epsilon)
        problem = replace(problem, held_out=[np.arange(len(order), len(rows), dtype=np.int32)])
        scoring = FoldScorer(settings.scoring, targets, sample.held_out, self._features)
        parts = [(problem, self._make_distances(rows, None, state))]
        return CrossValidation(parts, scoring, clock, shared_fit=True)

    def _make_distances(
        self, rows: Int64Array, metric: Float64Array | None, state: SearchState
    ) -> LazyDistances:
        """Return the distances among `rows`, within the memory that `state` allows for all rows."""
        cache_rows = state.cache_rows
        if cache_rows is not None and len(rows) ** 2 <= cache_rows * len(self._order):
            cache_rows = None
        on_demand = state.on_demand and bool(
            cache_rows or prefers_on_demand(len(rows), self._center)
        )
        get_points = partial(make_points, self._features, rows, self._center, metric)
        return LazyDistances(get_points, cache_rows, self._settings.n_jobs, on_demand)

    def search_metrics(
        self, clock: SearchClock, resume: SearchState | None, on_step: OnStep
    ) -> _SearchRound:
        """Run a plain search, then rounds that learn a metric and search again; return the best.

        Each fold learns its own metric from its own training rows, so the scores do not leak.
        """
        settings, shapes = self._settings, metric_shapes(self._features.shape[1])
        searches = 1 + _METRIC_ROUNDS * len(shapes)
        seconds_each = settings.max_time and settings.max_time / searches
        first = replace(settings, max_time=seconds_each)
        best = plain = self.search(first, [None], clock, resume, on_step)
        seed = plain.state.seed
        raced = replace(settings, method="nested", max_evaluations=None, random_state=seed)
        for diagonal in shapes:
            last = plain
            for _ in range(_METRIC_ROUNDS):
                spent = clock.now() + plain.state.seconds > (settings.max_time or np.inf)
                stopped = spent or self.interrupted or plain.state.best_subsample
                if stopped or best.state.best_score >= (settings.target_score or np.inf):
                    return best
                try:
                    previous, metrics = last, self._learn_metrics(last, diagonal)
                    deadline = seconds_each and clock.now() + seconds_each
                    last = self.search(replace(raced, max_time=deadline), metrics, clock)
                except KeyboardInterrupt:
                    if self._on_interrupt is None:
                        raise
                    self._on_interrupt()
                    self.interrupted = True
                    return best
                if last.state.best_score <= previous.state.best_score:
                    break
                best = max(best, last, key=lambda result: result.state.best_score)
        return best

    def _learn_metrics(self, result: _SearchRound, diagonal: bool) -> list[Float64Array]:
        """Learn a metric for each fold and for the refit, each from its own SVM in `result`."""
        svms = (
            self.build_model(result, solution, fold, metric)
            for solution, metric in zip(result.solutions, result.metrics, strict=True)
            for fold in range(len(solution.intercepts))
        )
        with single_threaded_blas():
            return [
                learn_metric(svm, self._features, self._targets.labels, weights, diagonal)
                for svm, weights in zip(svms, self._folds.weights, strict=True)
            ]

    def build_model(
        self, result: _SearchRound, solution: SVMSolution, fold: int, metric: Float64Array | None
    ) -> SVMModel:
        """Build an `SVMModel`, as yet without sigmoids, from one `fold` of `solution`."""
        coefficients, intercepts = solution.coefficients[fold], solution.intercepts[fold]
        support = np.flatnonzero(coefficients.any(axis=0))
        rows, classes = result.order[support], np.arange(self._targets.class_count + 1)
        return SVMModel(
            gamma=result.state.best_pair[1],
            vectors=make_points(self._features, rows, self._center, metric),
            support=rows,
            class_starts=np.searchsorted(self._targets.labels[rows], classes),
            coefficients=coefficients.take(support, axis=1),
            intercepts=intercepts,
            sigmoids=np.zeros((len(intercepts), 2)),
            regression=self._problem.regression,
            metric=metric,
        )

    def _initial_state(
        self,
        settings: SVMSettings,
        metrics: Sequence[Float64Array | None],
        resume: SearchState | None,
    ) -> SearchState:
        """Return the checkpoint `resume` if it fits the folds and memory; for None, a new state."""
        rows, classes, folds = len(self._order), self._targets.class_count, len(self._folds)
        cache_rows = choose_cache_rows(
            self._features, self._center, classes, folds, settings.memory_gb, len(metrics)
        )
        if resume is not None:
            if resume.trials.fold_scores.shape[1] != folds:
                raise InputError("the search to resume had another number of folds")
            if not resume.on_demand:
                check_resumable(resume.cache_rows, cache_rows, rows)
            return replace(resume, rows=rows)
        gammas = settings.gamma_range
        if gammas is None:
            sample = sample_rows(rows, SCALE_SAMPLE)
            points = make_points(self._features, sample, self._center, metrics[-1])
            gammas = default_gamma_range(points)
        seed = int(check_random_state(settings.random_state).randint(2**31 - 1))
        state = new_state(settings, folds, gammas, seed, self._targets.scale, cache_rows)
        return replace(state, rows=rows, on_demand=prefers_on_demand(rows, self._center))


def _refits_early(state: SearchState) -> bool:
    """Return whether only one pair will see all rows, so that its folds can include the refit."""
    # With a single fold, a race would run it whole too, and from a warm start.
    return state.settles_on_subsample and state.trials.fold_scores.shape[1] > 1


def _warn_about_budget(state: SearchState, settings: SVMSettings, seconds: float) -> None:
    """Warn if the fit overran `max_time`, or if the budget was too small to cover the ranges."""
    if settings.max_time is not None and seconds > 1.1 * settings.max_time + 1:
        warnings.warn(
            f"the fit took {seconds:.0f} s, though `max_time` is {settings.max_time:g}: the first "
            "pair and the refit cannot be cut short. Use fewer folds or rows",
            stacklevel=2,
        )
    if settings.target_score is not None and state.best_score >= settings.target_score:
        return
    size, tried = int(np.prod(settings.grid_shape)), state.evaluations
    budget = "max_evaluations" if tried == settings.max_evaluations else "max_time"
    timed_out = state.cut_short if state.plateau else settings.max_time and budget == "max_time"
    too_few_gammas = size > 1 and len(state.sweep_ends) < _MIN_GAMMAS
    if state.best_subsample:
        warnings.warn(
            f"`{budget}` ended the search before it came to all {state.rows:,} rows, so the model "
            f"is trained on {state.best_subsample:,} of them: raise `{budget}`",
            stacklevel=2,
        )
    elif settings.method == "grid" and not state.raced:
        if tried < size:
            warnings.warn(
                f"`{budget}` ended the grid after {tried} of its {size} pairs, and its largest "
                f"gammas are tried last: raise `{budget}`, or use a smaller grid",
                stacklevel=2,
            )
    elif timed_out and too_few_gammas:
        pairs = "1 pair" if tried == 1 else f"{tried} pairs"
        warnings.warn(
            f"`max_time` allowed only {pairs} of C and gamma, too few to "
            "cover their ranges: raise it, or use fewer folds or rows",
            stacklevel=2,
        )


def _warn_about_quality(best: _SearchRound, baseline: float, targets: SVMTargets) -> None:
    """Warn if a fit did not converge, or the best pair is no better than guessing or on an edge."""
    state, refit_converged = best.state, best.solutions[-1].converged
    if not refit_converged or not state.trials.converged.all():
        warnings.warn(
            f"the solver's iteration limit was reached for {np.sum(~state.trials.converged)} of "
            f"{state.evaluations} pairs{'' if refit_converged else ' and the final fit'}, whose "
            "results are approximate: lower the top of `C_range`, or scale the features",
            ConvergenceWarning,
            stacklevel=2,
        )
    if state.best_score <= baseline + 1e-12:
        guess, advice = "the mean", "scale the features"
        if targets.classes is not None:
            guess = "the commonest class"
            advice = (
                "if classes are unequal, use balanced class weights and the score balanced_accuracy"
            )
        warnings.warn(
            f"the best score, {state.best_score:.4g}, is no better than always guessing {guess} "
            f"({baseline:.4g}): {advice}",
            stacklevel=2,
        )
    elif state.edges:
        warnings.warn(
            f"the best pair lies at {' and '.join(state.edges)}: a wider range may do better",
            stacklevel=2,
        )
