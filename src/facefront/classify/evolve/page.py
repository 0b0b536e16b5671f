"""The pages of `evolve` and `study`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from facefront.base.arrays import Array, UInt8Array
from facefront.classify.evolve import charts as plots
from facefront.network.genome import Network
from facefront.reports.charts import render_chart
from facefront.reports.page import Summary, render
from facefront.reports.tiles import Tile, png_data_uri, weight_colors

_MOST_FIELDS, _MOST_COLUMNS = 64, 20


@dataclass(frozen=True)
class Mistakes:
    """The `extern` rows of one class, and the worst of those that were given another."""

    rows: int
    wrong: int
    usually_taken_for: int | None  # the index of a class
    places: list[str]
    windows: UInt8Array | None  # None for a table
    average: UInt8Array | None  # of all the class's windows

    @property
    def tiles(self) -> list[Tile]:
        windows = () if self.windows is None else self.windows
        return [
            Tile(png_data_uri(one), detail=self.places[rank]) for rank, one in enumerate(windows)
        ]


@dataclass(frozen=True)
class Chosen:
    """What the summary does not say of the chosen network. `mistakes` has one for each class."""

    network: Network
    data: Path
    columns: tuple[str, ...]  # of a table
    mistakes: list[Mistakes]


def evolve_page(run: Summary, folder: Path, chosen: Chosen) -> str:
    histories = {run["settings"]["recipe"]["selection"]: [run["history"]]}
    start = run["start"]
    front = render_chart(plots.draw_front, run, start, "start")
    return _page(run, folder, chosen, histories, reference=start, front_chart=front)


def study_page(run: Summary, folder: Path, chosen: Chosen) -> str:
    histories = {
        method: [trial["history"] for trial in plots.trials_of(run, method)]
        for method in ("nsga2", "scalar")
    }
    return _page(
        run,
        folder,
        chosen,
        histories,
        reference=run["reference"],
        front_chart=render_chart(plots.draw_front, run, run["reference"], "reference"),
        trials_chart=render_chart(plots.draw_trials, run),
    )


def _page(
    run: Summary,
    folder: Path,
    chosen: Chosen,
    histories: dict[str, list[Summary]],
    **values: Any,
) -> str:
    if run["settings"]["recipe"]["generations"]:
        values["hypervolume_chart"] = render_chart(plots.draw_hypervolumes, histories)
        values["operator_charts"] = {
            method: render_chart(plots.draw_operators, trials)
            for method, trials in histories.items()
        }
    if window := run["window"]:
        values["fields"] = receptive_fields(chosen.network, (window["height"], window["width"]))
        values["averages"] = [
            Tile(png_data_uri(one.average), f"class {name}", f"the average of the class {name}")
            for name, one in zip(run["classes"], chosen.mistakes, strict=True)
            if one.average is not None
        ]
    else:
        values["columns"] = column_shares(chosen.network, chosen.columns)
    methods = {key: method.name for key, method in plots.METHODS.items()}
    return render(run, folder, chosen=chosen, methods=methods, most_fields=_MOST_FIELDS, **values)


def receptive_fields(network: Network, shape: tuple[int, int]) -> list[Tile]:
    """The direct connections, then the units by their say.

    Red speaks for the second class; with more classes, it raises the unit's own sum.
    """
    dense, says = network.to_dense(), _says(network)
    outputs = range(network.hidden, len(says))
    units = [*outputs, *np.argsort(-np.abs(says[: network.hidden]))][: _MOST_FIELDS + 1]

    def caption(unit: int) -> str:
        if unit < network.hidden:
            return f"unit {unit + 1}"
        return "direct" if network.outputs == 1 else f"direct {unit - network.hidden + 1}"

    return [
        Tile(
            png_data_uri(
                weight_colors((says[unit] * dense.weights[unit]).reshape(shape), connected)
            ),
            caption(unit),
            f"{connected.sum():,} of {connected.size:,} pixels",
        )
        for unit in units
        if (connected := dense.mask[unit].reshape(shape)).any()
    ]


def column_shares(network: Network, columns: tuple[str, ...]) -> list[tuple[str, float]]:
    """The columns with the largest shares of all paths' absolute weight, largest first."""
    paths = np.abs(network.input_weights * _says(network)[network.targets])
    totals = np.bincount(network.sources, paths, minlength=network.inputs)
    largest = np.argsort(-totals)[:_MOST_COLUMNS]
    return [(columns[i], float(totals[i] / totals.sum())) for i in largest if totals[i]]


def _says(network: Network) -> Array:
    """Each unit's weight on the score; on several scores, the sum of the absolute weights."""
    weights = network.output_weights
    says = weights if network.outputs == 1 else np.abs(weights).sum(axis=1)
    return np.append(says, np.ones(network.outputs))
