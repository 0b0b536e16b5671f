"""Charts of evolved networks. A network is an entry of summary.json: hidden, weights, error."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from facefront.reports.charts import BLUE, GRAY, GREEN, INK, ORANGE, legend_above
from facefront.reports.page import Summary


class MethodStyle(NamedTuple):
    """How a search method is labeled and drawn."""

    name: str
    color: str
    marker: str


METHOD_STYLES = {
    "nsga2": MethodStyle("NSGA-II", BLUE, "x"),
    "scalar": MethodStyle("Scalar fitness", ORANGE, "o"),
    "pruning": MethodStyle("Pruning", GREEN, "^"),
}

_PARTS = {
    "fit": (GRAY, "fit (trained on)"),
    "test": (ORANGE, "test (picks the network)"),
    "extern": (BLUE, "extern (held out)"),
}
_COSTS = {
    "hidden": ("hidden", "Hidden units"),
    "connections": ("weights", "Weights"),
    "bytes": ("bytes", "Bytes in int8"),
    "inputs": ("inputs", "Inputs read"),
}
_OPERATOR_COLORS = (BLUE, ORANGE, GREEN, "#b8323f", GRAY, "#8fbde6", "#f2b97e", "#8fd0b4")
_RING: dict[str, Any] = {"marker": "o", "ms": 13, "ls": "", "mfc": "none", "mec": INK, "mew": 1.4}
_HEADROOM = 2  # times the median error; a network that only guesses would squash the others


def draw_front(axes: Axes, run: Summary, reference: Summary, reference_name: str) -> None:
    """Plot a Pareto front's errors on fit, test and extern against cost, beside the reference's."""
    cost, cost_name = _COSTS[run["settings"]["recipe"]["cost"]]
    front, chosen = run["front"], run["chosen"]
    for part, (color, label) in _PARTS.items():
        axes.plot(*_points(front, cost, part), "o-", color=color, ms=4.5, lw=1.4, label=label)
        axes.plot(*_points([reference], cost, part), "D", color=color, ms=8, mec="white")
        axes.axhline(reference["error"][part], color=color, ls=":", lw=1)
    axes.plot([], [], "D", color=INK, ms=6, label=reference_name)
    axes.plot(*_points([chosen], cost, "test"), label="chosen", **_RING)
    shown = [error for entry in (reference, chosen) for error in entry["error"].values()]
    _limit_errors(axes, [error for entry in front for error in entry["error"].values()], shown)
    if cost in ("weights", "bytes"):
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=cost_name, ylabel="Error")
    legend_above(axes)


def draw_trials(axes: Axes, run: Summary) -> None:
    """Plot every network of a study's trials, relative to the reference (the paper's Figure 4)."""
    reference = run["reference"]
    units = np.array([[reference["hidden"]], [reference["error"]["test"]]])
    relative = units.all()
    units = units if relative else np.ones((2, 1))

    def points(networks: Sequence[Summary]) -> Any:
        """Return the networks' units and test errors as (2, n), scaled by the reference's."""
        return np.array(_points(networks, "hidden", "test")) / units

    for key, (name, color, marker) in METHOD_STYLES.items():
        networks = [entry for trial in trials_of(run, key) for entry in trial["front"]]
        axes.plot(*points(networks), marker, color=color, ms=4, mfc="none", alpha=0.7, label=name)
    front = points(run["front"])
    axes.step(*front, "o-", where="post", color=INK, ms=4, lw=1.2, label="best evolved")
    axes.plot(*points([reference]), "D", color=INK, ms=9, mec="white", label="reference")
    axes.axhline(points([reference])[1, 0], color=INK, ls=":", lw=1)
    everything = points([entry for trial in run["trials"] for entry in trial["front"]])
    _limit_errors(axes, everything[1], shown=points([reference, run["chosen"]])[1])
    unit = ", over the reference's" if relative else ""
    axes.set(xlabel=f"Hidden units{unit}", ylabel=f"Error on test{unit}")
    legend_above(axes)


def draw_hypervolumes(axes: Axes, histories: dict[str, list[Summary]]) -> None:
    """Plot each method's median hypervolume by generation, in a band from worst to best trial."""
    for key, trials in histories.items():
        name, color, _ = METHOD_STYLES[key]
        curves = np.array([history["hypervolume"] for history in trials])
        axes.plot(np.median(curves, axis=0), color=color, lw=2, label=name)
        generations = np.arange(curves.shape[1])
        axes.fill_between(generations, curves.min(0), curves.max(0), color=color, alpha=0.15, lw=0)
    _format_generation_axis(axes)
    axes.set(ylabel="Hypervolume (more is better)", ylim=(0, 1.02))
    legend_above(axes)


def draw_operator_probabilities(axes: Axes, histories: Sequence[Summary]) -> None:
    """Plot the mutation operators' probabilities by generation, averaged over trials, stacked."""
    names = list(histories[0]["operator_probabilities"])
    curves = np.mean(
        [list(entry["operator_probabilities"].values()) for entry in histories], axis=0
    )
    steps = np.hstack([curves[:, :1], curves])  # generation g spans g - 1 to g
    axes.stackplot(range(steps.shape[1]), steps, labels=names, colors=_OPERATOR_COLORS, step="pre")
    _format_generation_axis(axes)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(ylabel="Probability", ylim=(0, 1), position=(0.1, 0.13, 0.67, 0.83))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), reverse=True)


def trials_of(run: Summary, method: str) -> list[Summary]:
    """Return the trials of a study's summary that used `method`."""
    return [trial for trial in run["trials"] if trial["method"] == method]


def _points(networks: Sequence[Summary], cost: str, part: str) -> tuple[list[int], list[float]]:
    """Return the networks' values of `cost` and their errors on `part`, as two lists."""
    return [entry[cost] for entry in networks], [entry["error"][part] for entry in networks]


def _limit_errors(axes: Axes, errors: Sequence[float], shown: Sequence[float]) -> None:
    """Set the y limits to cover `shown` and all `errors` up to twice their median."""
    typical = _HEADROOM * np.median(errors) or np.inf
    kept = [*shown, *(error for error in errors if error <= typical)]
    margin = 0.07 * (max(kept) - min(kept)) or 0.001
    axes.set_ylim(min(kept) - margin, max(kept) + margin)


def _format_generation_axis(axes: Axes) -> None:
    """Label the x axis as generations, with integer ticks."""
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel("Generation")
    axes.margins(x=0)
