"""From checked data to a fitted model: make the folds, search, refit."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.compute.pool import open_pool
from facefront.compute.threads import single_threaded_blas
from facefront.svm.cross_validation import CrossValidation, by_class, pose
from facefront.svm.distances import Distances, check_resumable, choose_cache_rows
from facefront.svm.folds import Targets, make_folds
from facefront.svm.metric_learning import feature_importances, learn_metric, metric_shapes
from facefront.svm.model import FittedSVM, SVMModel
from facefront.svm.points import Features, bytes_as_points, choose_centre, sample_rows, take_points
from facefront.svm.reduced_set import reduce_vectors
from facefront.svm.scoring import Scoring
from facefront.svm.search import SCALE_SAMPLE, Search, default_gamma_range, new_state
from facefront.svm.settings import Settings
from facefront.svm.solver.problem import Solution
from facefront.svm.trials import Clock, SearchState

OnStep = Callable[[SearchState], None] | None

_METRIC_ROUNDS = 3  # for each shape of metric
_EPSILON = 0.1  # standard deviations of y, by default
_FEW_GAMMAS = 6  # fewer do not cover their range


@dataclass(frozen=True)
class _Round:
    """A finished search, and its best pair's solutions: the folds', if wanted, then the refit's."""

    state: SearchState
    metrics: Sequence[Float64Array | None]  # one for all of them, or one for each
    solutions: list[Solution]


def tune(
    features: Features,
    targets: Targets,
    settings: Settings,
    resume: SearchState | None,
    on_step: OnStep,
) -> FittedSVM:
    """Search for C and gamma, and for a metric if asked to; then fit all the rows."""
    clock = Clock(0.0 if resume is None else resume.seconds)
    tuner = _Tuner(features, targets, settings)
    baseline = tuner.scoring.baseline()
    if settings.learn_metric:
        best = tuner.search_metrics(clock, resume, on_step)
    else:
        best = tuner.search(settings, [None], clock, resume, on_step)

    decisions = best.state.best_decisions
    decisions = best.solutions[0].decisions if decisions is None else decisions
    machine = replace(tuner.refitted(best), sigmoids=tuner.scoring.sigmoids(decisions))
    with single_threaded_blas():
        importances = None
        if settings.learn_metric:
            importances = feature_importances(machine, features, targets)
        if settings.model_size < 1:
            machine = reduce_vectors(machine, settings.model_size)
    _warn_of_budget(best.state, settings, clock.now())
    _warn_of_doubts(best, baseline, targets)
    state = replace(best.state, best_decisions=None)
    return FittedSVM(targets.classes, machine, state, baseline, tuner.epsilon, importances)


class _Tuner:
    """The data and its folds, which every search of one fit shares."""

    def __init__(self, features: Features, targets: Targets, settings: Settings) -> None:
        self._features, self._targets, self._settings = features, targets, settings
        self._folds = folds = make_folds(targets, settings.cv, features, settings.class_weight)
        self._centre = choose_centre(features)
        if self._centre is None and (settings.learn_metric or settings.model_size < 1):
            raise InputError(
                f"`{'learn_metric' if settings.learn_metric else 'model_size'}` needs dense "
                "features, and these are wide and sparse: reduce them first, as with TruncatedSVD"
            )
        self._order = by_class(targets, np.arange(len(targets.y)))
        self.scoring = Scoring(settings.scoring, targets, folds.held_out[:-1], features)
        self.epsilon = 0.0
        if targets.classes is None:
            self.epsilon = float(
                _EPSILON * targets.scale if settings.epsilon is None else settings.epsilon
            )
        self._problem = pose(
            targets, self._order, folds.weights, folds.held_out, settings.tol, self.epsilon
        )

    def search(
        self,
        settings: Settings,
        metrics: Sequence[Float64Array | None],
        clock: Clock,
        resume: SearchState | None = None,
        on_step: OnStep = None,
    ) -> _Round:
        """One search and its refit, under one metric or under one for each fold and the refit."""
        state, folds = self._first_state(settings, metrics, resume), len(self._folds)
        problems = [self._problem]
        if len(metrics) > 1:
            shares = zip(self._problem.weights, self._problem.held_out, strict=True)
            problems = [replace(self._problem, weights=w[None], held_out=[h]) for w, h in shares]
        make_points = partial(take_points, self._features, self._order, self._centre)
        distances = [
            Distances(partial(make_points, m), state.cache_rows, settings.n_jobs) for m in metrics
        ]
        # A seed and a number of pairs promise a classifier one result, down to a solver's rounding.
        dense = state.raced or self._problem.regression
        validation = CrossValidation(
            list(zip(problems, distances, strict=True)), self.scoring, clock, dense
        )
        with open_pool(validation, jobs=settings.n_jobs, scheduler=settings.scheduler) as pool:
            state = Search(settings, state, pool, clock, on_step).run()
            # The folds run again only for the sigmoids' sake, or a metric's.
            first = 0 if state.best_decisions is None or settings.learn_metric else folds
            [solutions] = pool.map(
                CrossValidation.solve, [(*state.best_pair, range(first, folds + 1))]
            )
        validation.release()
        return _Round(state, metrics, solutions)

    def search_metrics(self, clock: Clock, resume: SearchState | None, on_step: OnStep) -> _Round:
        """The best of a plain search, and of rounds that each learn a metric from the one before.

        Each fold learns its own metric from its own training rows, so the scores stay honest.
        """
        settings, shapes = self._settings, metric_shapes(self._features.shape[1])
        searches = 1 + _METRIC_ROUNDS * len(shapes)
        share = settings.max_time and settings.max_time / searches
        best = plain = self.search(
            replace(settings, max_time=share), [None], clock, resume, on_step
        )
        raced = replace(
            settings, method="nested", max_evaluations=None, random_state=plain.state.seed
        )
        for diagonal in shapes:
            last = plain
            for _ in range(_METRIC_ROUNDS):
                spent = clock.now() + plain.state.seconds > (settings.max_time or np.inf)
                if spent or best.state.best_score >= (settings.target_score or np.inf):
                    return best
                with single_threaded_blas():
                    metrics = [
                        learn_metric(
                            machine, self._features, self._targets.labels, weights, diagonal
                        )
                        for machine, weights in zip(
                            self._machines(last), self._folds.weights, strict=True
                        )
                    ]
                deadline = share and clock.now() + share
                previous, last = (
                    last,
                    self.search(replace(raced, max_time=deadline), metrics, clock),
                )
                if last.state.best_score <= previous.state.best_score:
                    break
                best = max(best, last, key=lambda found: found.state.best_score)
        return best

    def refitted(self, found: _Round) -> SVMModel:
        """The machine of all the rows, as yet without sigmoids."""
        return self._machine(found, found.solutions[-1], -1, found.metrics[-1])

    def _machines(self, found: _Round) -> Iterator[SVMModel]:
        for solution, metric in zip(found.solutions, found.metrics, strict=True):
            for fold in range(len(solution.intercepts)):
                yield self._machine(found, solution, fold, metric)

    def _machine(
        self, found: _Round, solution: Solution, fold: int, metric: Float64Array | None
    ) -> SVMModel:
        coefficients, intercepts = solution.coefficients[fold], solution.intercepts[fold]
        support = np.flatnonzero(coefficients.any(axis=0))
        return SVMModel(
            gamma=found.state.best_pair[1],
            vectors=take_points(self._features, self._order[support], self._centre, metric),
            support=self._order[support],
            class_starts=np.searchsorted(support, self._problem.class_starts),
            coefficients=coefficients.take(support, axis=1),
            intercepts=intercepts,
            sigmoids=np.zeros((len(intercepts), 2)),
            regression=self._problem.regression,
            metric=metric,
        )

    def _first_state(
        self, settings: Settings, metrics: Sequence[Float64Array | None], resume: SearchState | None
    ) -> SearchState:
        rows, folds = len(self._order), len(self._folds)
        cache_rows = choose_cache_rows(
            rows=rows,
            classes=self._targets.class_count,
            folds=folds,
            points_bytes=bytes_as_points(self._features, self._centre) * len(metrics),
            memory_gb=settings.memory_gb,
            matrices=len(metrics),
        )
        if resume is not None:
            if resume.trials.fold_scores.shape[1] != folds:
                raise InputError("the search to resume had another number of folds")
            check_resumable(resume.cache_rows, cache_rows, rows)
            return resume
        gammas = settings.gamma_range
        if gammas is None:
            sample = sample_rows(rows, SCALE_SAMPLE)
            gammas = default_gamma_range(
                take_points(self._features, sample, self._centre, metrics[-1])
            )
        seed = int(check_random_state(settings.random_state).randint(2**31 - 1))
        return new_state(
            settings, folds, gammas, seed=seed, scale=self._targets.scale, cache_rows=cache_rows
        )


def _warn_of_budget(state: SearchState, settings: Settings, seconds: float) -> None:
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
    if settings.method == "grid" and not state.raced:
        if tried < size:
            warnings.warn(
                f"`{budget}` ended the grid after {tried} of its {size} pairs, and its largest "
                f"gammas are tried last: raise `{budget}`, or use a smaller grid",
                stacklevel=2,
            )
    elif (
        settings.max_time
        and budget == "max_time"
        and len(state.sweep_ends) < _FEW_GAMMAS
        and size > 1
    ):
        warnings.warn(
            f"`max_time` allowed only {tried} pair{'s' * (tried > 1)} of C and gamma, too few to "
            "cover their ranges: raise it, or use fewer folds or rows",
            stacklevel=2,
        )


def _warn_of_doubts(best: _Round, baseline: float, targets: Targets) -> None:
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
        guess, advice = "the mean", "scale the features, and shuffle the rows if they are sorted"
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
