"""Charts of evolved networks. A network is an entry of summary.json: hidden, weights, error."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from facefront.reports.charts import BLUE, GRAY, GREEN, INK, ORANGE, legend_above
from facefront.reports.page import Summary


class Method(NamedTuple):
    name: str
    colour: str
    marker: str


METHODS = {
    "nsga2": Method("NSGA-II", BLUE, "x"),
    "scalar": Method("Scalar fitness", ORANGE, "o"),
    "pruning": Method("Pruning", GREEN, "^"),
}

_PARTS = {
    "fit": (GRAY, "fit (trained on)"),
    "test": (ORANGE, "test (chooses)"),
    "extern": (BLUE, "extern (unseen)"),
}
_COSTS = {
    "hidden": ("hidden", "Hidden units"),
    "connections": ("weights", "Weights"),
    "bytes": ("bytes", "Bytes in int8"),
    "inputs": ("inputs", "Inputs read"),
}
_OPERATOR_COLOURS = (BLUE, ORANGE, GREEN, "#b8323f", GRAY, "#8fbde6", "#f2b97e", "#8fd0b4")
_RING: dict[str, Any] = {"marker": "o", "ms": 13, "ls": "", "mfc": "none", "mec": INK, "mew": 1.4}
_HEADROOM = 2  # times the median error; a network that only guesses would squash the others


def draw_front(axes: Axes, run: Summary, reference: Summary, its_name: str) -> None:
    """The front's three errors against its cost, with the reference's."""
    cost, cost_name = _COSTS[run["settings"]["recipe"]["cost"]]
    front, chosen = run["front"], run["chosen"]
    for part, (colour, label) in _PARTS.items():
        axes.plot(*_points(front, cost, part), "o-", color=colour, ms=4.5, lw=1.4, label=label)
        axes.plot(*_points([reference], cost, part), "D", color=colour, ms=8, mec="white")
        axes.axhline(reference["error"][part], color=colour, ls=":", lw=1)
    axes.plot([], [], "D", color=INK, ms=6, label=its_name)
    axes.plot(*_points([chosen], cost, "test"), label="chosen", **_RING)
    shown = [error for one in (reference, chosen) for error in one["error"].values()]
    _limit_errors(axes, [error for one in front for error in one["error"].values()], shown)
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
    """The paper's Figure 4: every network of every trial, in multiples of the reference."""
    reference = run["reference"]
    units = np.array([[reference["hidden"]], [reference["error"]["test"]]])
    relative = units.all()
    units = units if relative else np.ones((2, 1))

    def points(networks: Sequence[Summary]) -> Any:
        return np.array(_points(networks, "hidden", "test")) / units

    for key, (name, colour, marker) in METHODS.items():
        networks = [one for trial in trials_of(run, key) for one in trial["front"]]
        axes.plot(*points(networks), marker, color=colour, ms=4, mfc="none", alpha=0.7, label=name)
    front = points(run["front"])
    axes.step(*front, "o-", where="post", color=INK, ms=4, lw=1.2, label="best evolved")
    axes.plot(*points([reference]), "D", color=INK, ms=9, mec="white", label="reference")
    axes.axhline(points([reference])[1, 0], color=INK, ls=":", lw=1)
    everything = points([one for trial in run["trials"] for one in trial["front"]])
    _limit_errors(axes, everything[1], shown=points([reference, run["chosen"]])[1])
    unit = ", over the reference's" if relative else ""
    axes.set(xlabel=f"Hidden units{unit}", ylabel=f"Error on test{unit}")
    legend_above(axes)


def draw_hypervolumes(axes: Axes, histories: dict[str, list[Summary]]) -> None:
    """For each selection the median of its trials, in a band from the worst to the best."""
    for key, trials in histories.items():
        name, colour, _ = METHODS[key]
        curves = np.array([history["hypervolume"] for history in trials])
        axes.plot(np.median(curves, axis=0), color=colour, lw=2, label=name)
        generations = np.arange(curves.shape[1])
        axes.fill_between(generations, curves.min(0), curves.max(0), color=colour, alpha=0.15, lw=0)
    _over_generations(axes)
    axes.set(ylabel="Hypervolume (more is better)", ylim=(0, 1.02))
    legend_above(axes)


def draw_operators(axes: Axes, histories: Sequence[Summary]) -> None:
    """The operators' probabilities, averaged over trials and stacked."""
    names = list(histories[0]["operator_probabilities"])
    curves = np.mean([list(one["operator_probabilities"].values()) for one in histories], axis=0)
    steps = np.hstack([curves[:, :1], curves])  # generation g spans g - 1 to g
    axes.stackplot(range(steps.shape[1]), steps, labels=names, colors=_OPERATOR_COLOURS, step="pre")
    _over_generations(axes)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(ylabel="Chance of being drawn", ylim=(0, 1), position=(0.1, 0.13, 0.67, 0.83))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), reverse=True)


def trials_of(run: Summary, method: str) -> list[Summary]:
    return [trial for trial in run["trials"] if trial["method"] == method]


def _points(networks: Sequence[Summary], cost: str, part: str) -> tuple[list[int], list[float]]:
    return [one[cost] for one in networks], [one["error"][part] for one in networks]


def _limit_errors(axes: Axes, errors: Sequence[float], shown: Sequence[float]) -> None:
    """Up to the worst error that is no outlier, or that must be `shown`."""
    usual = _HEADROOM * np.median(errors) or np.inf
    kept = [*shown, *(error for error in errors if error <= usual)]
    margin = 0.07 * (max(kept) - min(kept)) or 0.001
    axes.set_ylim(min(kept) - margin, max(kept) + margin)


def _over_generations(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel("Generation")
    axes.margins(x=0)
