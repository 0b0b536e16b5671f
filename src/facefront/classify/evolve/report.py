"""The HTML report of `evolve` and `study`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from facefront.base.arrays import Array, UInt8Array
from facefront.classify.evolve import charts as plots
from facefront.classify.evolve.prepare import PreparedData
from facefront.network.estimator import fitted_front
from facefront.network.front import FittedFront
from facefront.network.genome import Network
from facefront.network.passes import class_probabilities, predict_classes
from facefront.reports.charts import render_chart
from facefront.reports.page import Summary, render
from facefront.reports.tiles import Tile, image_data_uri, weight_colors
from facefront.reports.writing import write_report
from facefront.runs.models import load

_MAX_FIELDS = 64  # receptive fields shown
_MAX_COLUMNS = 20  # table columns listed

_MAX_MISTAKES = 60  # shared evenly between the classes


@dataclass(frozen=True)
class ClassMistakes:
    """How many extern `rows` one class has, and how the chosen network misclassifies them."""

    rows: int
    wrong: int
    usually_taken_for: int | None  # the index of a class
    places: list[str]  # where the most confident mistakes are in the data
    tiles: list[Tile]  # the windows at those places; empty for a table
    average: UInt8Array | None  # of all the class's windows


def report_networks(folder: Path, summary: Summary, prepared: PreparedData) -> None:
    """Write report.html for the finished `evolve` or `study` run in `folder`."""
    write_report(folder, lambda: _render_page(summary, folder, prepared))


def _render_page(run: Summary, folder: Path, prepared: PreparedData) -> str:
    """Return the report's HTML, given the run's summary and the data that it was trained on."""
    fitted = fitted_front(load(folder).model)
    assert fitted is not None
    mistakes = [_class_mistakes(fitted, prepared, label) for label in range(len(fitted.classes))]
    values: dict[str, Any] = {"mistakes": mistakes, "data": prepared.readable.source.absolute()}
    if run["command"] == "study":
        baseline, values["trials_chart"] = "reference", render_chart(plots.draw_trials, run)
        histories = {
            method: [trial["history"] for trial in plots.trials_of(run, method)]
            for method in ("nsga2", "scalar")
        }
    else:
        baseline, histories = "start", {run["settings"]["recipe"]["selection"]: [run["history"]]}
    values["reference"] = run[baseline]
    values["front_chart"] = render_chart(plots.draw_front, run, run[baseline], baseline)
    if run["settings"]["recipe"]["generations"]:
        values["hypervolume_chart"] = render_chart(plots.draw_hypervolumes, histories)
        values["operator_charts"] = {
            method: render_chart(plots.draw_operator_probabilities, trials)
            for method, trials in histories.items()
        }
    if window := run["window"]:
        values["fields"] = receptive_fields(fitted.network, (window["height"], window["width"]))
        values["averages"] = [
            Tile(image_data_uri(each.average), f"class {name}", f"the average of the class {name}")
            for name, each in zip(run["classes"], mistakes, strict=True)
            if each.average is not None
        ]
    else:
        values["columns"] = column_shares(fitted.network, prepared.inputs.encoded_names)
    methods = {key: method.name for key, method in plots.METHOD_STYLES.items()}
    return render(run, folder, methods=methods, max_fields=_MAX_FIELDS, **values)


def receptive_fields(network: Network, shape: tuple[int, int]) -> list[Tile]:
    """Draw each unit's input weights as a tile: direct connections, then units by influence.

    With two classes, red favors the second. With more, red raises the unit's own sum.
    """
    dense, influence = network.to_dense(), _output_influence(network)
    outputs = range(network.hidden, len(influence))
    units = [*outputs, *np.argsort(-np.abs(influence[: network.hidden]))][: _MAX_FIELDS + 1]
    tiles = []
    for unit in units:
        if not (connected := dense.mask[unit].reshape(shape)).any():
            continue
        direct = "direct" if network.outputs == 1 else f"direct {unit - network.hidden + 1}"
        caption = f"unit {unit + 1}" if unit < network.hidden else direct
        image = weight_colors((influence[unit] * dense.weights[unit]).reshape(shape), connected)
        detail = f"{connected.sum():,} of {connected.size:,} pixels"
        tiles.append(Tile(image_data_uri(image), caption, detail))
    return tiles


def column_shares(network: Network, columns: tuple[str, ...]) -> list[tuple[str, float]]:
    """Return (name, share) of the 20 columns that carry the most weight from input to output."""
    paths = np.abs(network.input_weights * _output_influence(network)[network.targets])
    totals = np.bincount(network.sources, paths, minlength=network.inputs)
    largest = np.argsort(-totals)[:_MAX_COLUMNS]
    return [(columns[i], float(totals[i] / totals.sum())) for i in largest if totals[i]]


def _output_influence(network: Network) -> Array:
    """Return each unit's weight on the output; with several outputs, its summed magnitude."""
    weights = network.output_weights
    influence = weights if network.outputs == 1 else np.abs(weights).sum(axis=1)
    return np.append(influence, np.ones(network.outputs))


def _class_mistakes(fitted: FittedFront, prepared: PreparedData, label: int) -> ClassMistakes:
    """Collect the chosen network's mistakes on the extern rows of the class index `label`."""
    experiment, dataset = prepared.experiment, prepared.readable
    samples = experiment.samples
    rows = np.flatnonzero((experiment.split == "extern") & (experiment.labels == label))
    scores = fitted.scores(samples.rows[rows])
    wrong = np.flatnonzero(predict_classes(scores) != label)
    taken_for = np.bincount(predict_classes(scores[wrong]), minlength=len(fitted.classes))
    limit = _MAX_MISTAKES // len(fitted.classes) or 1
    worst = rows[wrong[np.argsort(class_probabilities(scores[wrong])[:, label])][:limit]]
    places = [dataset.place(row).removeprefix(f"{dataset.source}, ") for row in worst]
    usually = int(taken_for.argmax()) if len(wrong) else None
    if samples.shape is None or len(rows) == 0:
        return ClassMistakes(len(rows), len(wrong), usually, places, tiles=[], average=None)
    windows = samples.rows.reshape(-1, *samples.shape)
    average = windows[rows].mean(axis=0).astype(np.uint8)
    tiles = [Tile(image_data_uri(windows[row]), detail=places[i]) for i, row in enumerate(worst)]
    return ClassMistakes(len(rows), len(wrong), usually, places, tiles, average)
