"""The report of `evolve` or `study`: a closer look at the chosen network."""

from pathlib import Path

import numpy as np

from facefront.base.arrays import Int64Array
from facefront.classify.evolve.folder import Prepared
from facefront.classify.evolve.page import Chosen, Mistakes, evolve_page, study_page
from facefront.network.front import FittedFront
from facefront.network.passes import probabilities, winners
from facefront.reports.page import Summary
from facefront.reports.writing import write_report
from facefront.runs.models import load

_MOST_MISTAKES = 60  # shared evenly between the classes


def report_networks(folder: Path, summary: Summary, prepared: Prepared) -> None:
    page = study_page if summary["command"] == "study" else evolve_page
    write_report(folder, lambda: page(summary, folder, _examine(folder, prepared)))


def _examine(folder: Path, prepared: Prepared) -> Chosen:
    fitted: FittedFront = load(folder).model._fitted
    experiment = prepared.experiment
    extern = np.flatnonzero(experiment.split == "extern")
    mistakes = [
        _mistakes(fitted, prepared, extern[experiment.labels[extern] == label], label)
        for label in range(len(fitted.classes))
    ]
    source, columns = prepared.read.source.absolute(), prepared.inputs.encoded_names
    return Chosen(fitted.network, source, columns, mistakes)


def _mistakes(fitted: FittedFront, prepared: Prepared, rows: Int64Array, label: int) -> Mistakes:
    """Among `rows`, which are all of the class with the index `label`."""
    samples, dataset = prepared.experiment.samples, prepared.read
    scores = fitted.scores(samples.rows[rows])
    wrong = np.flatnonzero(winners(scores) != label)
    taken_for = np.bincount(winners(scores[wrong]), minlength=len(fitted.classes))
    most = _MOST_MISTAKES // len(fitted.classes) or 1
    worst = rows[wrong[np.argsort(probabilities(scores[wrong])[:, label])][:most]]
    places = [dataset.place(row).removeprefix(f"{dataset.source}, ") for row in worst]
    usually = int(taken_for.argmax()) if len(wrong) else None
    if samples.shape is None or len(rows) == 0:
        return Mistakes(len(rows), len(wrong), usually, places, windows=None, average=None)
    windows = samples.rows.reshape(-1, *samples.shape)
    average = windows[rows].mean(axis=0).astype(np.uint8)
    return Mistakes(len(rows), len(wrong), usually, places, windows[worst], average)
