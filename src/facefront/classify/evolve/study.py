"""`study`: the experiment of the face-detection paper, with magnitude pruning beside it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any, Literal, cast, get_args

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.base.options import takes_options
from facefront.classify.evolve.options import StudyOptions
from facefront.classify.evolve.prepare import (
    NetworkRunSettings,
    PreparedData,
    read_dataset,
    summarize_network,
)
from facefront.classify.evolve.report import report_networks
from facefront.classify.evolve.results import NetworkResult, StudyResult, TrialResult
from facefront.classify.evolve.run import describe_best, summarize_history
from facefront.compute.pool import open_pool
from facefront.evolution.indicators import MedianSpread, ObjectiveBounds, compare_methods
from facefront.evolution.state import EvolutionHistory, non_dominated_indices, pareto_front
from facefront.network.experiment import PaperExperiment
from facefront.network.front import RatedNetwork
from facefront.network.options import NetworkSettings
from facefront.network.paper_search import (
    PaperIndividual,
    evolve_paper,
    prune_units,
    train_reference,
)
from facefront.runs.folder import open_run
from facefront.runs.plain import from_plain, to_plain

Method = Literal["nsga2", "scalar", "pruning"]
METHODS: tuple[Method, ...] = get_args(Method)


@dataclass(frozen=True, eq=False)
class StudyTrial:
    """One run's final front. An evolution also has its founders' median errors and its history."""

    method: Method
    front: tuple[RatedNetwork, ...]
    start_error: dict[str, float] | None = None
    history: EvolutionHistory | None = None

    def __post_init__(self) -> None:
        """Raise `InputError` if the trial's Pareto front has no networks."""
        if not self.front:
            raise InputError("a trial has no networks")


@dataclass(frozen=True, eq=False)
class StudyState:
    """A study's checkpoint: the reference network and the finished trials."""

    reference: RatedNetwork
    trials: tuple[StudyTrial, ...]

    def __post_init__(self) -> None:
        """Raise `InputError` unless the trials cycle through `METHODS` in order."""
        if any(trial.method != METHODS[i % len(METHODS)] for i, trial in enumerate(self.trials)):
            raise InputError("the trials of a study are out of order")

    def front_of(self, *methods: Method) -> list[RatedNetwork]:
        """Return the Pareto front of cost against test error over all trials of `methods`.

        This is the paper's Table 1.
        """
        pooled = [net for trial in self.trials if trial.method in methods for net in trial.front]
        return [pooled[index] for index in non_dominated_indices(_objectives(pooled, "test"))]


@takes_options(StudyOptions)
def study(options: StudyOptions) -> StudyResult:
    """Rerun the experiment of Wiegand, Igel and Handmann (2004) on data of two classes.

    It trains the reference network, and then compares evolution by NSGA-II, evolution by a scalar
    fitness, and magnitude pruning. The defaults are the paper's, and take an hour or two.
    `dense_start`, `weight_decay` and `augment` apply to the reference too. Resuming needs the same
    arguments.

    Returns
    -------
    StudyResult
        What ``summary.json`` holds, by attribute or by key: the ``front`` over all trials, the
        ``reference``, each of the ``trials``, and the ``indicators`` that compare the methods.

    Examples
    --------
    >>> from facefront import study
    >>> from sklearn.datasets import load_breast_cancer
    >>> table = load_breast_cancer(as_frame=True).frame
    >>> small = {"generations": 0, "population": 2, "reference_trainings": 1, "dense_start": 2}
    >>> result = study(table, "cancer", trials=1, **small)
    >>> [trial.method for trial in result.trials]
    ['nsga2', 'scalar', 'pruning']
    """
    network = NetworkSettings.from_arguments(vars(options) | {"paper": True})
    settings = NetworkRunSettings(network).updated(options)
    stored = to_plain(settings)
    for name in ("trials", "reference_trainings", "reference_iterations"):
        stored[name] = getattr(options, name)
        if stored[name] < 1:
            raise InputError(f"`{name}` must be 1 or more, not {stored[name]}")
    out, data = Path(options.out), {"DATA": read_dataset(options)}
    with open_run(
        out, "study", settings=stored, data=data, resume=options.resume, may_grow=["trials"]
    ) as run:
        prepared = PreparedData(data["DATA"], settings, options)
        experiment = cast(PaperExperiment, prepared.experiment)
        state = run.saved_state(StudyState) or StudyState(best_reference(experiment, options), ())
        for index in range(len(state.trials), len(METHODS) * options.trials):
            run.checkpoint(state)
            run.flush()
            state = replace(state, trials=(*state.trials, _run_trial(experiment, options, index)))
        run.checkpoint(state)
        written = prepared.write_front(run, state.front_of("nsga2", "scalar"))
        summary = run.finish(written | _summarize_study(state, written["front"], experiment))
        report_networks(run.folder, summary, prepared)
        return cast(StudyResult, from_plain(summary, StudyResult))


def best_reference(experiment: PaperExperiment, options: StudyOptions) -> RatedNetwork:
    """Train the starting topology many times, and return its best iteration on val and test."""
    problem = replace(experiment.problem, val=experiment.sample_blocks("val", "test"))
    train = partial(train_reference, iterations=options.reference_iterations)
    starts, results = experiment.starts(experiment.seed, options.reference_trainings), []
    options.progress("Training the reference", 0, len(starts))
    with open_pool(problem, jobs=options.jobs, scheduler=options.scheduler) as pool:
        for result in pool.imap(train, starts):
            results.append(result)
            n_errors, best = min(results, key=lambda result: result[0])
            note = f"{n_errors / problem.val.count:.2%} error on val and test"
            options.progress("Training the reference", len(results), len(starts), note)
    return experiment.evaluate(best)


def _run_trial(experiment: PaperExperiment, options: StudyOptions, index: int) -> StudyTrial:
    """Run the trial of this index. The methods alternate, so that trials can be added later."""
    method, problem = METHODS[index % len(METHODS)], experiment.problem
    stage = f"Trial {index // len(METHODS) + 1} of {options.trials}, {method}"
    seed = int(np.random.SeedSequence(experiment.seed, spawn_key=[index]).generate_state(1)[0])
    if method == "pruning":
        # As many independent prunings as use up the trainings of one evolution.
        trainings = options.population * (options.generations + 1)
        count = math.ceil(trainings / (experiment.starts(seed, 1)[0].hidden + 1))
        archive: tuple[PaperIndividual, ...] = ()
        with open_pool(problem, jobs=options.jobs, scheduler=options.scheduler) as pool:
            for done, front in enumerate(pool.imap(prune_units, experiment.starts(seed, count)), 1):
                archive = pareto_front(archive + front)
                options.progress(stage, done, count)
        return StudyTrial(method, tuple(experiment.evaluate(each.network) for each in archive))
    state = evolve_paper(
        experiment.starts(seed),
        replace(problem, settings=replace(problem.settings, selection=method)),
        seed=seed,
        jobs=options.jobs,
        scheduler=options.scheduler,
        on_step=lambda state: options.progress(
            stage, state.generation, options.generations, describe_best(state)
        ),
    )
    start_error = experiment.start(state).error
    return StudyTrial(method, tuple(experiment.front(state)), start_error, state.history)


def _summarize_study(
    state: StudyState, saved_front: list[NetworkResult], experiment: PaperExperiment
) -> dict[str, Any]:
    """Return the study's own fields of `StudyResult`, given its saved Pareto-optimal networks."""
    methods = {rated: trial.method for trial in state.trials for rated in trial.front}
    archives = [trial.history.archived[:, 1:] for trial in state.trials if trial.history]
    bounds = ObjectiveBounds.around(archives)
    reference, operators = state.reference, experiment.operators
    return {
        "front": [
            replace(entry, relative=_relative_to(reference, rated), method=methods[rated])
            for entry, rated in zip(saved_front, state.front_of("nsga2", "scalar"), strict=True)
        ],
        "reference": summarize_network(reference),
        "pruning_front": [
            replace(summarize_network(rated), relative=_relative_to(reference, rated))
            for rated in state.front_of("pruning")
        ],
        "indicators": {part: _compare_trials(state.trials, part) for part in ("test", "fit")},
        "trials": [
            TrialResult(
                trial.method,
                list(map(summarize_network, trial.front)),
                trial.start_error,
                summarize_history(trial.history, operators, bounds) if trial.history else None,
            )
            for trial in state.trials
        ],
    }


def _relative_to(reference: RatedNetwork, rated: RatedNetwork) -> dict[str, Any]:
    """Return a network's units and errors as multiples of the reference's; None where that is 0."""
    errors = {p: rated.error[p] / error if error else None for p, error in reference.error.items()}
    hidden = rated.hidden / reference.hidden if reference.hidden else None
    return {"hidden": hidden, "error": errors}


def _compare_trials(trials: Sequence[StudyTrial], part: str) -> dict[str, Any]:
    """Return each method's hypervolumes and all pairwise comparisons, from errors on `part`."""
    fronts = {
        method: [_objectives(trial.front, part) for trial in trials if trial.method == method]
        for method in METHODS
    }
    # The box is scaled to 1, so dividing by the reference's size and error would change nothing.
    bounds = ObjectiveBounds.around([front for method in METHODS for front in fronts[method]])
    volumes = {method: list(map(bounds.hypervolume, fronts[method])) for method in METHODS}
    return {
        "box": bounds,
        "hypervolumes": volumes,
        "hypervolume": {method: MedianSpread.of(volumes[method]) for method in METHODS},
        "pairs": {
            f"{first}_vs_{second}": compare_methods(fronts[first], fronts[second], bounds)
            for first, second in permutations(METHODS, 2)
        },
    }


def _objectives(networks: Sequence[RatedNetwork], part: str) -> Float64Array:
    """Return each network's cost and its error on `part`, with shape (n, 2)."""
    return np.array([(rated.cost, rated.error[part]) for rated in networks])
