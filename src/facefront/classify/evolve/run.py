"""`evolve`: from labeled data to a run folder with a front of small networks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from facefront.base.options import takes_options
from facefront.classify.evolve.options import EvolveOptions
from facefront.classify.evolve.prepare import (
    NetworkRunSettings,
    PreparedData,
    read_dataset,
    summarize_network,
)
from facefront.classify.evolve.report import report_networks
from facefront.classify.evolve.results import EvolveResult, HistoryResult
from facefront.evolution.indicators import ObjectiveBounds, hypervolume_history
from facefront.evolution.loop import Operator
from facefront.evolution.state import EvolutionHistory, EvolutionState
from facefront.network.options import NetworkSettings
from facefront.network.paper_search import PaperIndividual
from facefront.runs.folder import open_run, stored_settings
from facefront.runs.plain import from_plain


@takes_options(EvolveOptions)
def evolve(options: EvolveOptions) -> EvolveResult:
    """Evolve small networks for a table or for images, and write them to a run folder.

    `facefront.load(out)` returns a `Classifier` of the chosen network, and ``out/front`` has each
    network of the front as a model of its own. On resuming, settings of the search that are left
    out stay as they were.

    Returns
    -------
    EvolveResult
        What ``summary.json`` holds, by attribute or by key. ``front`` lists the networks, cheapest
        first, with their ``hidden`` units, ``weights``, ``bytes``, ``inputs``, ``error``,
        ``int8_error`` and ``file``; ``chosen`` is one of them. Quote the error on ``"extern"``:
        ``"test"`` picks the network, so it is not held out.

    Examples
    --------
    >>> from facefront import evolve
    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine(as_frame=True).frame
    >>> result = evolve(wine, "wine", cost="inputs", max_cost=3, generations=0, dense_start=2)
    >>> result.chosen.inputs, result.chosen.error["extern"] < 0.2
    (3, True)
    """
    settings, dataset = _resolve_settings(options), read_dataset(options)
    with open_run(
        Path(options.out),
        "evolve",
        settings=settings,
        data={"DATA": dataset},
        resume=options.resume,
        may_grow=["generations"],
        may_change=["max_cost", "max_error", "limited"],
    ) as run:
        prepared = PreparedData(dataset, settings, options)
        experiment, generations = prepared.experiment, settings.network.generations

        def on_step(state: EvolutionState[Any]) -> None:
            """Save a checkpoint and report progress."""
            run.checkpoint(state)
            options.progress("Evolving", state.generation, generations, describe_best(state))

        options.progress("Evolving", 0, generations)
        saved = run.saved_state(experiment.state_type)
        state = experiment.evolve(
            jobs=options.jobs, scheduler=options.scheduler, resume=saved, on_step=on_step
        )
        bounds = ObjectiveBounds.around([state.history.archived[:, 1:]])
        history = summarize_history(state.history, experiment.operators, bounds)
        start = summarize_network(experiment.start(state), int8=not settings.network.paper)
        if not settings.network.paper:
            start = replace(start, weight_decay=state.founders[0].decay)
        written = prepared.write_front(run, experiment.front(state))
        summary = run.finish(written | {"start": start, "history": history})
        report_networks(run.folder, summary, prepared)
        return cast(EvolveResult, from_plain(summary, EvolveResult))


def _resolve_settings(options: EvolveOptions) -> NetworkRunSettings:
    """Fill in the options that were left out, from the defaults or from the run being resumed."""
    # A flag at its default was not given, so it must not override a stored setting.
    arguments = vars(options) | {"paper": options.paper or None}
    arguments["mirror"] = None if options.mirror else False
    stored = stored_settings(Path(options.out), "evolve") if options.resume else None
    if stored is None:
        return NetworkRunSettings(NetworkSettings.from_arguments(arguments)).updated(options)
    earlier: NetworkRunSettings = from_plain(
        stored, NetworkRunSettings, "the checkpoint's settings"
    )
    return replace(earlier, network=earlier.network.updated(arguments)).updated(options)


def describe_best(state: EvolutionState[Any]) -> str:
    """Return a progress note on the most accurate network so far."""
    best = state.archive[-1]
    if isinstance(best, PaperIndividual):
        return f"{best.error:.2%} error on train and val with {best.network.hidden} hidden units"
    return f"loss {best.error:.4f} with {best.network.connections} weights"


def summarize_history(
    history: EvolutionHistory, operators: Sequence[Operator[Any]], bounds: ObjectiveBounds
) -> HistoryResult:
    """Convert an evolution's history to curves, measuring hypervolume within `bounds`."""
    curves = zip(operators, history.probabilities.T.round(4).tolist(), strict=True)
    return HistoryResult(
        np.round(hypervolume_history(history, bounds), 6).tolist(),
        {operator.name: curve for operator, curve in curves},
        np.median(history.iterations, axis=1).tolist(),
    )
