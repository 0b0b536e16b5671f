import base64
import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from facefront.classify.evolve.charts import draw_front, draw_trials
from facefront.classify.evolve.report import column_shares, receptive_fields
from facefront.network.genome import DenseNetwork


def network(weights, output_weights):
    weights, biases = np.array(weights, np.float32), np.zeros(len(weights))
    return DenseNetwork(weights, weights != 0, biases, np.array(output_weights)).to_sparse()


def entry(hidden, error):
    errors = dict.fromkeys(("fit", "test", "extern"), error)
    return {"hidden": hidden, "weights": 100 * hidden + 1, "error": errors}


def colors(tile):
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(tile.image.split(",")[1]))), int)
    redness = pixels[..., 0] - pixels[..., 2]
    return np.select([redness > 50, redness < -50], ["red", "blue"], "gray").tolist()


def lines(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}


def test_fields_come_by_their_influence_and_red_raises_the_score():
    weights = [[1, 0, 0, 0, 0, -1], [0, 0, 2, 0, 0, 0], [0, 0, 0, -3, 0, 0]]
    direct, strong, weak = receptive_fields(network(weights, [0.5, -4]), (2, 3))
    assert [tile.caption for tile in (direct, strong, weak)] == ["direct", "unit 2", "unit 1"]
    assert colors(direct) == [["gray", "gray", "gray"], ["blue", "gray", "gray"]]
    assert colors(strong) == [["gray", "gray", "blue"], ["gray", "gray", "gray"]]
    assert colors(weak) == [["red", "gray", "gray"], ["gray", "gray", "blue"]]


def test_a_column_has_the_weight_of_its_paths():
    shares = column_shares(network([[1, -2, 0], [0, 1, 0]], [-3]), ("a", "b", "unread"))
    assert shares == [("b", pytest.approx(0.7)), ("a", pytest.approx(0.3))]


def test_a_constant_network_reads_nothing():
    constant = network([[0, 0]], [])
    assert receptive_fields(constant, (1, 2)) == column_shares(constant, ("a", "b")) == []


def test_the_front_is_drawn_by_its_own_cost_and_a_guesser_does_not_squash_it():
    front = [entry(0, 0.5), entry(1, 0.08), entry(2, 0.06), entry(3, 0.05)]
    run = {"front": front, "chosen": front[3], "settings": {"recipe": {"cost": "connections"}}}
    axes = Figure().add_subplot()
    draw_front(axes, run, entry(52, 0.2), "reference")
    assert lines(axes)["test (picks the network)"] == [
        [1, 0.5],
        [101, 0.08],
        [201, 0.06],
        [301, 0.05],
    ]
    assert 0.2 < axes.get_ylim()[1] < 0.25


def test_figure_4_is_in_multiples_of_the_reference():
    trials = [{"method": "nsga2", "front": [entry(13, 0.25)]}]
    trials += [{"method": method, "front": [entry(26, 0.5)]} for method in ("scalar", "pruning")]
    best = trials[0]["front"]
    run = {"trials": trials, "front": best, "chosen": best[0], "reference": entry(52, 0.125)}
    axes = Figure().add_subplot()
    draw_trials(axes, run)
    drawn = lines(axes)
    assert drawn["NSGA-II"] == [[0.25, 2]]
    assert drawn["Pruning"] == [[0.5, 4]]
    assert drawn["reference"] == [[1, 1]]
