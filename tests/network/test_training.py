import numpy as np
import pytest

from facefront.network.passes import SampleBlocks
from facefront.network.rprop import RpropState, iterate_rprop, rprop_step, train_rprop
from facefront.network.topologies import dense_network


def xor_patterns(count, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    rows = rng.uniform(-1, 1, (count, 6))
    return SampleBlocks(rows, (rows[:, 0] * rows[:, 1] > 0) ^ (rng.random(count) < noise))


@pytest.fixture
def start():
    return dense_network(6, 10, np.random.default_rng(0))


def test_rprop_on_a_worked_case():
    weight = np.zeros(1, np.float32)
    rprop = RpropState.start(weight)
    for error, gradient, expected in [
        (9, +1, -1),  # the first step
        (8, +5, -2.2),  # same sign: it grows
        (9, -1, -1),  # flipped and the error rose: undone, and the step halves
        (8, -1, -0.4),  # after a flip the step is taken as it is
        (7, +1, -0.4),  # flipped but the error fell: kept
        (6, +1, -0.7),
        (5, 0, -0.7),
    ]:
        rprop_step(rprop, float(error), np.float32([gradient]))
        assert weight[0] == pytest.approx(0.0125 * expected)


@pytest.mark.parametrize("iterations", [0, 4, 5, 12])
def test_descent_is_the_same_one_iteration_at_a_time(start, iterations, monkeypatch):
    arguments = (start, xor_patterns(100, 0), xor_patterns(50, 1), iterations)
    in_batches = list(iterate_rprop(*arguments))
    assert len(in_batches) == iterations + 1
    np.testing.assert_array_equal(in_batches[0].parameters, start.parameters())
    monkeypatch.setattr("facefront.network.rprop._SHORT_ITERATION", 0)
    np.testing.assert_equal(list(iterate_rprop(*arguments)), in_batches)


def test_learning_solves_xor(start, evaluate_errors):
    best, _ = train_rprop(start, xor_patterns(1000, 0), xor_patterns(1000, 1), 300)
    network = start.with_parameters(best.parameters)
    assert evaluate_errors(network, xor_patterns(1000, 2)).error_rate < 0.05


def test_learning_stops_at_a_generalization_loss_of_5_and_keeps_the_best_weights(
    start, evaluate_errors
):
    train, val = xor_patterns(60, 0, noise=0.3), xor_patterns(200, 1, noise=0.3)
    iterates = iterate_rprop(start, train, val, 100)
    curves = [(each.train.mse, each.val.mse) for each in iterates]
    on_train, on_val = np.transpose(curves)
    losses = 100 * (on_val / np.minimum.accumulate(on_val) - 1)
    stop = 5 * np.flatnonzero(losses[::5] > 5)[0]

    trained, steps = train_rprop(start, train, val, 100)
    network = start.with_parameters(trained.parameters)
    assert steps == stop
    assert trained.train == evaluate_errors(network, train)
    assert trained.val == evaluate_errors(network, val)
    least = (on_train + on_val)[: stop + 1].min()
    assert trained.train.mse + trained.val.mse == least


def test_weight_decay_ends_where_the_penalized_error_is_flat(start, evaluate_errors):
    train, decay = xor_patterns(500, 0), 0.002
    parameters = list(iterate_rprop(start, train, train, 1000, decay))[-1].parameters

    def penalized(factor):
        network = start.with_parameters(parameters * np.float32(factor))
        return evaluate_errors(network, train).mse + decay * (network.parameters() ** 2).sum()

    assert np.abs(parameters).max() > 0.5
    assert penalized(1) < min(penalized(0.98), penalized(1.02))
