"""The report.html of `tune`, and its charts."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, FuncFormatter, LogLocator, NullLocator, PercentFormatter

from facefront.base.arrays import Float64Array
from facefront.classify.results import ClassificationMetrics, TuneResult
from facefront.reports.charts import BLUE, GRAY, INK, legend_above, render_chart
from facefront.reports.page import render

_PERCENT_SCORERS = ("accuracy", "balanced_accuracy")
_MAX_MATRIX_CLASSES = 20
_MAX_CONFUSIONS = 20  # rows in the table that replaces a larger confusion matrix
_LOW_QUANTILE = 0.25  # lower scores would stretch the charts' scales


def render_tune_page(result: TuneResult, folder: Path) -> str:
    """Render the report of the run in `folder` as one self-contained HTML page."""
    best, baseline = np.array([result.cv_score, result.baseline_score], np.float64)
    values: dict[str, object] = {
        "as_percent": result.scoring in _PERCENT_SCORERS,
        "regress": result.classes is None,
        "no_better_than_guessing": best <= baseline + 1e-12,  # sums round by their order
        "pairs_chart": render_chart(draw_pairs, result),
        "progress_chart": render_chart(draw_progress, result),
    }
    if isinstance(test := result.test, ClassificationMetrics):
        values["has_matrix"] = len(test["classes"]) <= _MAX_MATRIX_CLASSES
        values["confusions"] = _top_confusions(test)
        values["curves_chart"] = test.curves and render_chart(_draw_curves, test.curves)
    elif test is not None and test.sample:
        values["predictions_chart"] = render_chart(_draw_predictions, **test.sample)
    return render(result, folder, data=Path(result.training.data).absolute(), **values)


def draw_pairs(axes: Axes, result: TuneResult) -> None:
    """Plot every (C, gamma) pair that was tried, colored by its score, and circle the best."""
    C, gamma, scores = (_trial_values(result, key) for key in ("C", "gamma", "score"))
    (left, right), (bottom, top) = result.search.C_range, result.search.gamma_range
    axes.set(xscale="log", yscale="log", xlabel="C (more fits the training rows more closely)")
    axes.set(ylabel="gamma (more is more local)", position=(0.1, 0.13, 0.95, 0.76))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    axes.set(xlim=(left / 1.8, right * 1.8), ylim=(bottom / 1.8, top * 1.8))
    corners = [left, right, right, left, left], [bottom, bottom, top, top, bottom]
    axes.plot(*corners, "--", color=GRAY, lw=1, zorder=1, label="range searched")

    unscored = np.isnan(scores)
    if unscored.any():
        axes.plot(C[unscored], gamma[unscored], "x", color=GRAY, label="no score")
    if not unscored.all():
        order = np.argsort(scores)[: np.count_nonzero(~unscored)]  # the best are drawn on top
        low, high = _score_limits(scores)
        rows = [trial.get("rows", np.nan) for trial in result.search.trials]
        areas = 60 * np.sqrt(np.nan_to_num(np.array(rows) / result.search.fitted_rows, nan=1))
        dots = axes.scatter(
            C[order], gamma[order], areas[order], scores[order], vmin=low, vmax=high, lw=0
        )
        label, formatter = _score_axis(result.scoring)
        axes.figure.colorbar(dots, label=label, format=formatter, extend="min", pad=0.02)
    axes.plot(result.C, result.gamma, "o", ms=14, mfc="none", mec=INK, mew=1.6, label="chosen")
    legend_above(axes)


def draw_progress(axes: Axes, result: TuneResult) -> None:
    """Plot each pair's score against the time at which it was scored, and the best so far."""
    seconds, scores = _trial_values(result, "seconds"), _trial_values(result, "score")
    order = np.argsort(seconds, kind="stable")
    best = np.fmax.accumulate(scores[order])
    axes.plot(seconds, scores, "o", color=GRAY, ms=3.5, alpha=0.6, mew=0, label="each pair")
    axes.step(seconds[order], best, where="post", color=BLUE, lw=2, label="best so far")
    axes.plot(seconds[order][-1], best[-1], "o", color=BLUE)
    if not np.isnan(scores).all():
        low, high = _score_limits(scores)
        axes.set_ylim(low - 0.05 * (high - low), high + 0.08 * (high - low))
    label, formatter = _score_axis(result.scoring)
    axes.yaxis.set_major_formatter(formatter)
    axes.set(xlabel="Seconds of search", ylabel=label, xlim=(0, None))
    legend_above(axes)


def _draw_curves(roc: Axes, curves_by_class: dict[str, dict[str, Any]]) -> None:
    """Plot each class's ROC curve on `roc`, and its precision-recall curve on axes beside it."""
    roc.set_position((0.08, 0.13, 0.39, 0.76))
    pr = roc.figure.add_axes((0.58, 0.13, 0.39, 0.76))
    style: dict[str, Any] = {"color": BLUE, "lw": 2}
    if len(curves_by_class) > 1:
        style |= {"lw": 1.2, "alpha": 0.6}
    for curves in curves_by_class.values():
        roc.plot("false_positive_rate", "recall", data=curves["roc"], **style)
        pr.step("recall", "precision", data=curves["precision_recall"], where="post", **style)
    roc.plot([0, 1], [0, 1], "--", color=GRAY, lw=1)
    roc.set(title="ROC", xlabel="False positive rate", ylabel="Recall")
    pr.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")
    for axes in (roc, pr):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_predictions(axes: Axes, true: list[float], predicted: list[float]) -> None:
    """Plot a regression's predictions against the true values."""
    axes.plot(true, predicted, "o", color=BLUE, ms=4, alpha=0.5, mew=0, label="test rows")
    axes.axline((true[0], true[0]), slope=1, color=GRAY, ls="--", lw=1, label="exact")
    axes.set(xlabel="True value", ylabel="Predicted")
    legend_above(axes)


def _top_confusions(metrics: ClassificationMetrics) -> list[tuple[str, str, int]]:
    """List the most common mistakes as (true class, predicted class, rows), most rows first."""
    names, mistakes = list(metrics["classes"]), np.array(metrics.confusion)
    np.fill_diagonal(mistakes, 0)
    largest = np.argsort(-mistakes, axis=None, kind="stable")[:_MAX_CONFUSIONS]
    cells = zip(*np.unravel_index(largest, mistakes.shape), strict=True)
    return [(names[i], names[j], int(mistakes[i, j])) for i, j in cells if mistakes[i, j]]


def _trial_values(result: TuneResult, key: str) -> Float64Array:
    """Return the value under `key` of every trial of the search, with NaN for None."""
    return np.array([trial[key] for trial in result.search.trials], np.float64)


def _score_limits(scores: Float64Array) -> tuple[float, float]:
    """Choose a (low, high) scale for scores, without the worst quarter unless the rest are tied."""
    worst, quartile, best = np.nanquantile(scores, (0, _LOW_QUANTILE, 1)).tolist()
    return next(low for low in (quartile, worst, best - 0.01) if low < best - 1e-9), best


def _score_axis(scoring: str) -> tuple[str, Formatter]:
    """Return the label and the tick formatter of an axis that shows the score `scoring`."""
    label = f"Cross-validated {scoring if len(scoring) < 20 else 'score'}"
    if scoring in _PERCENT_SCORERS:
        return label, PercentFormatter(1)
    return label, FuncFormatter(lambda score, _position: f"{score:.4g}")
