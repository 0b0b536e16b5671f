"""The look of every chart, and its way into a page."""

import io
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from facefront.reports.page import data_uri

BLUE, ORANGE, GREEN, GRAY, INK = "#1f6fb8", "#d9700f", "#23875f", "#98a2ad", "#1c2530"

# Margins are fixed, because a layout engine would draw each chart twice.
_STYLE = {
    "figure.figsize": (9, 3.9),
    "figure.subplot.left": 0.1,
    "figure.subplot.right": 0.98,
    "figure.subplot.bottom": 0.13,
    "figure.subplot.top": 0.89,
    "axes.axisbelow": True,
    "axes.edgecolor": GRAY,
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.sans-serif": ["DejaVu Sans"],
    "grid.color": "#e9edf1",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "facefront",
    "text.color": INK,
    "xtick.color": "#55616e",
    "ytick.color": "#55616e",
}

Arguments = ParamSpec("Arguments")


def render_chart(
    draw: Callable[Concatenate[Axes, Arguments], None],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> str:
    """Call `draw(axes, ...)` on a new Matplotlib figure, and return it as an SVG data URI."""
    svg = io.BytesIO()
    with style.context(_STYLE, after_reset=True):  # whatever the user's matplotlibrc says
        figure = Figure()
        draw(figure.add_subplot(), *args, **kwargs)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return data_uri("image/svg+xml", svg.getvalue())


def legend_above(axes: Axes) -> None:
    """Put the legend in one row above the plot, where it hides no data."""
    entries = len(axes.get_legend_handles_labels()[1])
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        ncols=entries,
        borderaxespad=0,
        columnspacing=1.4,
        handletextpad=0.4,
    )
