"""`evolve`: from labelled data to a run folder with a front of small networks."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from facefront.base.errors import OnError, raise_error
from facefront.base.progress import Progress, ignore_progress
from facefront.classify.evolve.folder import Options, Prepared
from facefront.classify.evolve.report import report_networks
from facefront.data.dataset import Names, Roles
from facefront.data.reading import Data, read_data
from facefront.evolution.indicators import ObjectiveBounds, hypervolume_history
from facefront.evolution.loop import Operator
from facefront.evolution.state import EvolutionState, History
from facefront.network.costs import Cost
from facefront.network.problem import Individual, Selection
from facefront.runs.folder import open_run, stored_settings


def evolve(
    data: Data,
    out: str | os.PathLike[str],
    *,
    cost: Cost | None = None,
    max_cost: float | None = None,
    max_error: float | None = None,
    paper: bool = False,
    selection: Selection | None = None,
    generations: int | None = None,
    population: int | None = None,
    iterations: int | None = None,
    dense_start: int | None = None,
    weight_decay: float | None = None,
    augment: int | None = None,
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
    seed: int | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    resume: bool = False,
    on_error: OnError = raise_error,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Evolve small networks for a table or for pictures, and write them to a run folder.

    `facefront.load(out)` gives a `Classifier` of the chosen network, and ``out/front`` has each
    network of the front as a model of its own.

    Parameters
    ----------
    data : path or table
        Labelled data in any form that `tune` reads, with any number of classes.
    out : path
        The run folder to write.
    cost : {"connections", "bytes", "inputs", "hidden"}, optional
        What to minimise beside the error. "inputs" counts a column of categories once.
    max_cost, max_error : float, optional
        Which network to choose, as in `ParetoNetClassifier.select`. With `resume` they choose
        anew from a finished run, and `cost` then only says what `max_cost` counts.
    paper, selection, generations, population, iterations, dense_start, weight_decay
        As in `ParetoNetClassifier`.
    augment, mirror, scheduler
        As in `ParetoNetClassifier`.
    window : (height, width), optional
        The size that pictures are resized to. By default the first picture's or the boxes'
        median, shrunk to about 400 pixels if it has more than 1,024.
    label, group, id, ignore, categorical, header, drop_unlabelled
        What the columns are for, as in `tune`.
    positive : str, optional
        Of two classes of pictures, the one that `Detector.from_network` should find.
    seed : int, optional
        Decides every random choice; 0 by default.
    jobs : int, optional
        Threads; all cores by default. The result does not depend on it.
    resume : bool
        Go on from the checkpoint in `out`. Settings of the search that are left out stay as they
        were, and `generations` may be raised.
    on_error, progress : callable
        As in `tune`.

    Returns
    -------
    dict
        What ``summary.json`` holds. ``front`` lists the networks, cheapest first, with their
        ``hidden`` units, ``weights``, ``bytes``, ``inputs``, ``error``, ``int8_error`` and
        ``file``; ``chosen`` is one of them.

    Examples
    --------
    >>> from facefront import evolve
    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine(as_frame=True).frame
    >>> summary = evolve(wine, "wine", cost="inputs", max_cost=3, generations=0, dense_start=2)
    >>> summary["chosen"]["inputs"], summary["chosen"]["error"]["extern"] < 0.2
    (3, True)
    """
    out = Path(out)
    options = Options.of(
        stored_settings(out, "evolve") if resume else None,
        window,
        positive,
        seed,
        cost=cost,
        max_cost=max_cost,
        max_error=max_error,
        paper=paper or None,
        selection=selection,
        generations=generations,
        population=population,
        iterations=iterations,
        dense_start=dense_start,
        weight_decay=weight_decay,
        augment=augment,
        mirror=None if mirror else False,
    )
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
    with open_run(
        out,
        "evolve",
        settings=options,
        data={"DATA": dataset},
        resume=resume,
        may_grow=["generations"],
        may_change=["max_cost", "max_error", "limited"],
    ) as run:
        prepared = Prepared(dataset, options, on_error, jobs, progress)
        experiment, last = prepared.experiment, options.recipe.generations

        def on_step(state: EvolutionState[Any]) -> None:
            run.checkpoint(state)
            progress("Evolving", state.generation, last, best_so_far(state))

        progress("Evolving", 0, last)
        saved = run.saved_state(experiment.state_type)
        state = experiment.evolve(jobs=jobs, scheduler=scheduler, resume=saved, on_step=on_step)
        box = ObjectiveBounds.around([state.history.archived[:, 1:]])
        history = describe_history(state.history, experiment.operators, box)
        written = prepared.write_front(run, experiment.front(state))
        results = written | {"start": experiment.start(state), "history": history}
        summary = run.finish(results)
        report_networks(run.folder, summary, prepared)
        return summary


def best_so_far(state: EvolutionState[Any]) -> str:
    best = state.archive[-1]
    if isinstance(best, Individual):
        return f"{best.error:.2%} error on train and val with {best.network.hidden} hidden units"
    return f"loss {best.error:.4f} with {best.network.connections} weights"


def describe_history(
    history: History, operators: Sequence[Operator[Any]], box: ObjectiveBounds
) -> dict[str, Any]:
    """Curves over the generations. Only the hypervolume has a value for generation 0."""
    chances = zip(operators, history.probabilities.T.round(4), strict=True)
    return {
        "hypervolume": np.round(hypervolume_history(history, box), 6),
        "operator_probabilities": {operator.name: curve for operator, curve in chances},
        "median_iterations": [np.median(children) for children in history.iterations],
    }
