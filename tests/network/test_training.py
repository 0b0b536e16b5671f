import numpy as np
import pytest

from facefront.network.passes import errors
from facefront.network.patterns import Patterns
from facefront.network.rprop import Rprop, take_step
from facefront.network.topologies import dense_network
from facefront.network.training import RpropSettings, descend, learn


def xor_patterns(count, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    rows = rng.uniform(-1, 1, (count, 6))
    return Patterns(rows, (rows[:, 0] * rows[:, 1] > 0) ^ (rng.random(count) < noise))


@pytest.fixture
def start():
    return dense_network(6, 10, np.random.default_rng(0))


def test_rprop_on_a_worked_case():
    weight = np.zeros(1, np.float32)
    rprop = Rprop.start(weight)
    for error, gradient, expected in [
        (9, +1, -1),  # the first step
        (8, +5, -2.2),  # same sign: it grows
        (9, -1, -1),  # flipped and the error rose: undone, and the step halves
        (8, -1, -0.4),  # after a flip the step is taken as it is
        (7, +1, -0.4),  # flipped but the error fell: kept
        (6, +1, -0.7),
        (5, 0, -0.7),
    ]:
        take_step(rprop, float(error), np.float32([gradient]))
        assert weight[0] == pytest.approx(0.0125 * expected)


@pytest.mark.parametrize("iterations", [0, 4, 5, 12])
def test_descent_is_the_same_one_iteration_at_a_time(start, iterations, monkeypatch):
    arguments = (start, xor_patterns(100, 0), xor_patterns(50, 1), RpropSettings(iterations))
    in_batches = list(descend(*arguments))
    assert len(in_batches) == iterations + 1
    np.testing.assert_array_equal(in_batches[0].parameters, start.parameters())
    monkeypatch.setattr("facefront.network.training._SHORT_ITERATION", 0)
    np.testing.assert_equal(list(descend(*arguments)), in_batches)


def test_learning_solves_xor(start):
    trained = learn(start, xor_patterns(1000, 0), xor_patterns(1000, 1), RpropSettings(300))
    assert errors(trained.network, xor_patterns(1000, 2)).rate < 0.05


def test_learning_stops_at_a_generalisation_loss_of_5_and_keeps_the_best_weights(start):
    train, val = xor_patterns(60, 0, noise=0.3), xor_patterns(200, 1, noise=0.3)
    iterates = descend(start, train, val, RpropSettings())
    curves = [(one.train.mean_square, one.watched.mean_square) for one in iterates]
    on_train, on_val = np.transpose(curves)
    losses = 100 * (on_val / np.minimum.accumulate(on_val) - 1)
    stop = 5 * np.flatnonzero(losses[::5] > 5)[0]

    trained = learn(start, train, val, RpropSettings())
    assert trained.iterations == stop
    assert trained.train == errors(trained.network, train)
    assert trained.val == errors(trained.network, val)
    least = (on_train + on_val)[: stop + 1].min()
    assert trained.train.mean_square + trained.val.mean_square == least


def test_weight_decay_ends_where_the_penalised_error_is_flat(start):
    train, decay = xor_patterns(500, 0), 0.002
    parameters = list(descend(start, train, train, RpropSettings(1000, decay)))[-1].parameters

    def penalised(factor):
        network = start.with_parameters(parameters * np.float32(factor))
        return errors(network, train).mean_square + decay * (network.parameters() ** 2).sum()

    assert np.abs(parameters).max() > 0.5
    assert penalised(1) < min(penalised(0.98), penalised(1.02))
