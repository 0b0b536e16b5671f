"""The page of `tune`."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, FuncFormatter, LogLocator, NullLocator, PercentFormatter

from facefront.base.arrays import Float64Array
from facefront.reports.charts import BLUE, GRAY, INK, legend_above, render_chart
from facefront.reports.page import Summary, render

_SHARES = ("accuracy", "balanced_accuracy")  # the scores that read best as percentages
_LARGEST_MATRIX = 20  # classes
_MOST_CONFUSIONS = 20
_POOR = 0.25  # the share of pairs whose low scores would stretch the scales


def tune_page(run: Summary, folder: Path) -> str:
    values: dict[str, object] = {"as_percent": run["scoring"] in _SHARES}
    values["pairs_chart"] = render_chart(draw_pairs, run)
    values["progress_chart"] = render_chart(draw_progress, run)
    best, guessing = np.array([run["cv_score"], run["baseline_score"]], np.float64)
    values["regress"] = run["classes"] is None
    values["no_better_than_guessing"] = best <= guessing + 1e-12  # sums round by their order
    if (test := run["test"]) and values["regress"]:
        values["predictions_chart"] = render_chart(draw_predictions, test)
    elif test:
        values["has_matrix"] = len(test["classes"]) <= _LARGEST_MATRIX
        values["confusions"] = commonest_confusions(test)
        values["curves_chart"] = test["curves"] and render_chart(draw_curves, test)
    return render(run, folder, data=Path(run["training"]["data"]).absolute(), **values)


def draw_pairs(axes: Axes, run: Summary) -> None:
    """Every pair on the C-gamma plane, coloured by its score."""
    C, gamma, scores = (_column(run, name) for name in ("C", "gamma", "score"))
    (left, right), (bottom, top) = run["search"]["C_range"], run["search"]["gamma_range"]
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
        low, high = _score_range(scores)
        dots = axes.scatter(C[order], gamma[order], 34, scores[order], vmin=low, vmax=high, lw=0)
        axes.figure.colorbar(
            dots, label=_score_name(run), format=_score_format(run), extend="min", pad=0.02
        )
    axes.plot(run["C"], run["gamma"], "o", ms=14, mfc="none", mec=INK, mew=1.6, label="chosen")
    legend_above(axes)


def draw_progress(axes: Axes, run: Summary) -> None:
    """Each pair's score when it came, and the best so far."""
    seconds, scores = _column(run, "seconds"), _column(run, "score")
    order = np.argsort(seconds, kind="stable")
    best = np.fmax.accumulate(scores[order])
    axes.plot(seconds, scores, "o", color=GRAY, ms=3.5, alpha=0.6, mew=0, label="each pair")
    axes.step(seconds[order], best, where="post", color=BLUE, lw=2, label="best so far")
    axes.plot(seconds[order][-1], best[-1], "o", color=BLUE)
    if not np.isnan(scores).all():
        low, high = _score_range(scores)
        axes.set_ylim(low - 0.05 * (high - low), high + 0.08 * (high - low))
    axes.yaxis.set_major_formatter(_score_format(run))
    axes.set(xlabel="Seconds of search", ylabel=_score_name(run), xlim=(0, None))
    legend_above(axes)


def draw_curves(roc: Axes, test: Summary) -> None:
    """Each class's ROC curve, and beside it its precision against recall."""
    roc.set_position((0.08, 0.13, 0.39, 0.76))
    precision = roc.figure.add_axes((0.58, 0.13, 0.39, 0.76))
    look: dict[str, Any] = {"color": BLUE, "lw": 2}
    if len(test["curves"]) > 1:
        look |= {"lw": 1.2, "alpha": 0.6}
    for curves in test["curves"].values():
        roc.plot("false_positive_rate", "recall", data=curves["roc"], **look)
        precision.step("recall", "precision", data=curves["precision_recall"], where="post", **look)
    roc.plot([0, 1], [0, 1], "--", color=GRAY, lw=1)
    roc.set(title="ROC", xlabel="False positive rate", ylabel="Recall")
    precision.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")
    for axes in (roc, precision):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def draw_predictions(axes: Axes, test: Summary) -> None:
    """A regression's predictions against the true values."""
    true, predicted = test["sample"]["true"], test["sample"]["predicted"]
    axes.plot(true, predicted, "o", color=BLUE, ms=4, alpha=0.5, mew=0, label="test rows")
    axes.axline((true[0], true[0]), slope=1, color=GRAY, ls="--", lw=1, label="exact")
    axes.set(xlabel="True value", ylabel="Predicted")
    legend_above(axes)


def commonest_confusions(test: Summary) -> list[tuple[str, str, int]]:
    """(true class, predicted class, rows), most rows first."""
    names, wrong = list(test["classes"]), np.array(test["confusion"])
    np.fill_diagonal(wrong, 0)
    commonest = np.argsort(-wrong, axis=None, kind="stable")[:_MOST_CONFUSIONS]
    cells = zip(*np.unravel_index(commonest, wrong.shape), strict=True)
    return [(names[i], names[j], int(wrong[i, j])) for i, j in cells if wrong[i, j]]


def _column(run: Summary, name: str) -> Float64Array:
    """NaN where the summary has None."""
    return np.array([trial[name] for trial in run["search"]["trials"]], np.float64)


def _score_range(scores: Float64Array) -> tuple[float, float]:
    """Up to the best score, from above the poor ones unless those are all that differ."""
    worst, poor, best = np.nanquantile(scores, (0, _POOR, 1)).tolist()
    return next(low for low in (poor, worst, best - 0.01) if low < best - 1e-9), best


def _score_name(run: Summary) -> str:
    return f"Cross-validated {run['scoring'] if len(run['scoring']) < 20 else 'score'}"


def _score_format(run: Summary) -> Formatter:
    if run["scoring"] in _SHARES:
        return PercentFormatter(1)
    return FuncFormatter(lambda score, _position: f"{score:.4g}")
