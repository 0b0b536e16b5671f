import numpy as np
import pytest

from facefront.network.passes import errors
from facefront.network.patterns import Patterns
from facefront.network.rprop import Rprop
from facefront.network.topologies import dense_network
from facefront.network.training import Descent, Learning, learn


def xor_patterns(count, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    rows = rng.uniform(-1, 1, (count, 6))
    return Patterns(rows, (rows[:, 0] * rows[:, 1] > 0) ^ (rng.random(count) < noise))


@pytest.fixture
def start():
    return dense_network(6, 10, np.random.default_rng(0))


def test_rprop_on_a_worked_case():
    weight = np.zeros(1, np.float32)
    rprop = Rprop(weight, first_step=1)
    for error, gradient, expected in [
        (9, +1, -1),  # the first step
        (8, +5, -2.2),  # same sign: it grows
        (9, -1, -1),  # flipped and the error rose: undone, and the step halves
        (8, -1, -0.4),  # after a flip the step is taken as it is
        (7, +1, -0.4),  # flipped but the error fell: kept
        (6, +1, -0.7),
        (5, 0, -0.7),
    ]:
        rprop.step(error, np.float32([gradient]))
        assert weight[0] == pytest.approx(expected)


def test_learning_solves_xor(start):
    trained = learn(start, xor_patterns(1000, 0), xor_patterns(1000, 1), Learning(300))
    assert errors(trained.network, xor_patterns(1000, 2)).rate < 0.05


def test_learning_stops_at_a_generalisation_loss_of_5_and_keeps_the_best_weights(start):
    train, val = xor_patterns(60, 0, noise=0.3), xor_patterns(200, 1, noise=0.3)
    descent, curves = Descent(start, train), []
    for _ in range(100):
        curves.append((descent.train_errors.mean_square, descent.errors(val).mean_square))
        descent.step()
    on_train, on_val = np.transpose(curves)
    losses = 100 * (on_val / np.minimum.accumulate(on_val) - 1)
    stop = 5 * np.flatnonzero(losses[::5] > 5)[0]

    trained = learn(start, train, val, Learning())
    assert trained.iterations == stop
    assert trained.train == errors(trained.network, train)
    assert trained.val == errors(trained.network, val)
    least = (on_train + on_val)[: stop + 1].min()
    assert trained.train.mean_square + trained.val.mean_square == least


def test_weight_decay_ends_where_the_penalised_error_is_flat(start):
    train, decay = xor_patterns(500, 0), 0.002
    descent = Descent(start, train, decay)
    for _ in range(1000):
        descent.step()

    def penalised(factor):
        network = start.with_parameters(descent.parameters * np.float32(factor))
        return errors(network, train).mean_square + decay * (network.parameters() ** 2).sum()

    assert np.abs(descent.parameters).max() > 0.5
    assert penalised(1) < min(penalised(0.98), penalised(1.02))
