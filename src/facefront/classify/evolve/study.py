"""`study`: the face-detection paper's experiment, with magnitude pruning beside it."""

import math
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.progress import Progress, ignore_progress
from facefront.classify.evolve.folder import Options, Prepared
from facefront.classify.evolve.report import report_networks
from facefront.classify.evolve.run import best_so_far
from facefront.classify.evolve.study_results import METHODS, Study, Trial, describe_study
from facefront.compute.pool import Pool, open_pool
from facefront.data.dataset import Names, Roles
from facefront.data.reading import Data, read_data
from facefront.evolution.state import pareto_front
from facefront.network.baselines import LongTraining, prune, train_long
from facefront.network.evolution import first_generation, generations
from facefront.network.experiment import PaperExperiment
from facefront.network.front import RatedNetwork
from facefront.network.problem import EvolutionProblem, Individual
from facefront.network.recipe import Recipe
from facefront.runs.folder import open_run


@dataclass(frozen=True)
class Protocol:
    """The sizes of the experiment; the paper's by default."""

    trials: int = 10
    reference_trainings: int = 100
    reference_iterations: int = 2000

    def __post_init__(self) -> None:
        for name, count in asdict(self).items():
            if count < 1:
                raise InputError(f"`{name}` must be 1 or more, not {count}")


def study(
    data: Data,
    out: str | os.PathLike[str],
    *,
    trials: int = 10,
    generations: int = 200,
    population: int = 25,
    iterations: int = 100,
    reference_trainings: int = 100,
    reference_iterations: int = 2000,
    dense_start: int | None = None,
    weight_decay: float = 0.0,
    augment: int = 0,
    mirror: bool = True,
    window: tuple[int, int] | None = None,
    label: str | None = None,
    group: str | None = None,
    id: str | None = None,
    ignore: Names | None = None,
    categorical: Names | None = None,
    header: bool = True,
    drop_unlabelled: bool = False,
    positive: object = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: Any = None,
    resume: bool = False,
    on_error: OnError = raise_error,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Rerun the experiment of Wiegand, Igel and Handmann (2004) on data of two classes.

    It trains the reference network, and then compares evolution by NSGA-II, evolution by a scalar
    fitness, and magnitude pruning. The defaults are the paper's, and take an hour or two.

    Parameters
    ----------
    data, out
        The labelled data and the run folder, as in `evolve`.
    trials : int
        How many of each of the three methods. It may be raised on resuming.
    generations, population, iterations : int
        The size of each trial, as in `ParetoNetClassifier`.
    reference_trainings, reference_iterations : int
        The reference is the starting topology at its best on val and test, over this many
        trainings of this many iterations.
    dense_start, weight_decay, augment, mirror
        As in `ParetoNetClassifier`. They apply to the reference too.
    window, label, group, id, ignore, categorical, header, drop_unlabelled, positive
        How to read the data, as in `evolve`.
    seed, jobs, scheduler, resume, on_error, progress
        As in `evolve`, but resuming needs the same arguments.

    Returns
    -------
    dict
        What ``summary.json`` holds: the ``front`` over all trials, the ``reference``, each of the
        ``trials``, and the ``indicators`` that compare the methods.

    Examples
    --------
    >>> from facefront import study
    >>> from sklearn.datasets import load_breast_cancer
    >>> table = load_breast_cancer(as_frame=True).frame
    >>> small = {"generations": 0, "population": 2, "reference_trainings": 1, "dense_start": 2}
    >>> summary = study(table, "cancer", trials=1, **small)
    >>> [trial["method"] for trial in summary["trials"]]
    ['nsga2', 'scalar', 'pruning']
    """
    recipe = Recipe(
        population=population,
        generations=generations,
        iterations=iterations,
        dense_start=dense_start,
        weight_decay=weight_decay,
        augment=augment,
        mirror=mirror,
    )
    options = Options(recipe, window, None if positive is None else str(positive), seed)
    protocol = Protocol(trials, reference_trainings, reference_iterations)
    roles = Roles.given(
        label=label,
        group=group,
        id=id,
        ignore=ignore,
        categorical=categorical,
        header=header,
        drop_unlabelled=drop_unlabelled,
    )
    dataset = read_data(data, roles)
    settings, given = asdict(options) | asdict(protocol), {"DATA": dataset}
    with open_run(
        Path(out), "study", settings=settings, data=given, resume=resume, may_grow=["trials"]
    ) as run:
        prepared = Prepared(dataset, options, on_error, jobs, progress)
        experiment = prepared.experiment
        assert isinstance(experiment, PaperExperiment)
        runner = Runner(experiment, seed, protocol, progress)
        found = run.saved_state(Study) or Study(runner.reference(jobs, scheduler), trials=())
        with open_pool(experiment.problem, jobs=jobs, scheduler=scheduler) as pool:
            for number in range(len(found.trials), len(METHODS) * trials):
                run.checkpoint(found)
                run.flush()
                found = replace(found, trials=(*found.trials, runner.trial(number, pool)))
        run.checkpoint(found)
        written = prepared.write_front(run, found.front_of("nsga2", "scalar"))
        summary = run.finish(describe_study(found, written, experiment.problem.shape))
        report_networks(run.folder, summary, prepared)
        return summary


@dataclass(frozen=True)
class Runner:
    experiment: PaperExperiment
    seed: int
    protocol: Protocol
    progress: Progress

    def reference(self, jobs: int | None, scheduler: Any) -> RatedNetwork:
        """The starting topology at its best on val and test, over many long trainings."""
        training = LongTraining(
            self.experiment.problem.train,
            self.experiment.patterns("val", "test"),
            replace(
                self.experiment.problem.settings.learning,
                iterations=self.protocol.reference_iterations,
            ),
        )
        starts = self.experiment.starts(self.seed, self.protocol.reference_trainings)
        self.progress("Training the reference", 0, len(starts))
        results = []
        with open_pool(training, jobs=jobs, scheduler=scheduler) as pool:
            for result in pool.imap(train_long, starts):
                results.append(result)
                best = min(results, key=lambda result: result[0])
                note = f"{best[0] / training.watched.count:.2%} error on val and test"
                self.progress("Training the reference", len(results), len(starts), note)
        return self.experiment.rate(best[1])

    def trial(self, number: int, pool: Pool[EvolutionProblem]) -> Trial:
        """The methods take turns, so that a study can be given more trials later."""
        repeat, turn = divmod(number, len(METHODS))
        method = METHODS[turn]
        stage = f"Trial {repeat + 1} of {self.protocol.trials}, {method}"
        seed = int(np.random.SeedSequence(self.seed, spawn_key=[number]).generate_state(1)[0])
        if method == "pruning":
            return self._prune(seed, stage, pool)
        problem = self.experiment.problem
        problem = replace(problem, settings=replace(problem.settings, selection=method))
        first = first_generation(self.experiment.starts(seed), problem, seed, pool)
        for state in generations(first, problem, pool):
            self.progress(stage, state.generation, problem.settings.generations, best_so_far(state))
        front, start = self.experiment.front(state), self.experiment.start(state)
        return Trial(method, tuple(front), start["error"], state.history)

    def _prune(self, seed: int, stage: str, pool: Pool[EvolutionProblem]) -> Trial:
        """As many independent prunings as take the trainings of one evolution."""
        recipe = self.experiment.recipe
        trainings = recipe.population * (recipe.generations + 1)
        steps = self.experiment.starts(seed, 1)[0].hidden + 1
        starts = self.experiment.starts(seed, math.ceil(trainings / steps))
        archive: tuple[Individual, ...] = ()
        for done, front in enumerate(pool.imap(prune, starts), 1):
            archive = pareto_front(archive + front)
            self.progress(stage, done, len(starts))
        return Trial("pruning", tuple(self.experiment.rate(one.network) for one in archive))
