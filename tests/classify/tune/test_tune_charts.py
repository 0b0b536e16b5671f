from types import SimpleNamespace

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure

from facefront.classify.tune.page import draw_pairs, draw_progress
from facefront.reports.charts import render_chart


def search(scores, seconds):
    trials = [
        {"C": 2.0**number, "gamma": 0.1, "score": score, "seconds": second}
        for number, (score, second) in enumerate(zip(scores, seconds, strict=True))
    ]
    history = SimpleNamespace(C_range=[1, 8], gamma_range=[0.1, 0.1], trials=trials, fitted_rows=9)
    return SimpleNamespace(C=1, gamma=0.1, scoring="f1", search=history)


def test_the_best_so_far_follows_the_clock_and_skips_pairs_without_a_score():
    axes = Figure().add_subplot()
    draw_progress(axes, search([0.9, 0.5, None, 0.7], seconds=[3, 1, 2, 4]))
    best = next(line for line in axes.lines if line.get_label() == "best so far")
    assert best.get_xydata().tolist() == [[1, 0.5], [2, 0.5], [3, 0.9], [4, 0.9]]


def test_every_pair_is_on_the_plane():
    axes = Figure().add_subplot()
    draw_pairs(axes, search([0.9, 0.5, None, 0.7], seconds=range(4)))
    (dots,) = axes.collections
    assert np.column_stack([dots.get_offsets()[:, 0], dots.get_array()]).tolist() == [
        [2, 0.5],
        [8, 0.7],
        [1, 0.9],
    ]
    unscored = next(line for line in axes.lines if line.get_label() == "no score")
    assert unscored.get_xydata().tolist() == [[4, 0.1]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scores", [[None, None], [1.0, 1.0]])
def test_a_chart_is_the_same_whatever_the_users_style_and_leaves_it_alone(scores):
    run = search(scores, seconds=[0, 0])
    for draw in (draw_pairs, draw_progress):
        plain = render_chart(draw, run)
        with mpl.rc_context({"text.usetex": True, "lines.linewidth": 9}):
            assert render_chart(draw, run) == plain
            assert mpl.rcParams["lines.linewidth"] == 9
