"""The default method: its loss, its curvature, its operators and its search."""

import pickle
import warnings

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from facefront import ParetoNetClassifier
from facefront.network import guided_mutation
from facefront.network.curvature import CurvatureBatch, QuadraticModel
from facefront.network.genome import Network
from facefront.network.lbfgs import SMOOTHING, train_lbfgs
from facefront.network.passes import (
    SampleBlocks,
    class_probabilities,
    encode_targets,
    predict_scores,
)
from facefront.network.topologies import fan_in_scaled_network


def noisy_classes(classes, rows=300):
    """Of six features, only the first two matter."""
    rng = np.random.default_rng(classes)
    X = rng.normal(size=(rows, 6)).astype(np.float32)
    angles = np.arctan2(*(X[:, :2] + rng.normal(0, 0.5, (rows, 2))).T)
    return X, ((angles + np.pi) / (2 * np.pi) * classes).astype(np.int64)


def sample_of(X, y, decay=0.0):
    return CurvatureBatch(X.T.copy(), encode_targets(y, y.max() + 1).T.copy(), decay)


def untrained(hidden, classes):
    mask = np.ones((hidden, 6), bool)
    return fan_in_scaled_network(mask, classes, np.random.default_rng(0), direct=True)


@pytest.mark.parametrize("classes", [2, 4])
def test_without_hidden_units_training_is_logistic_regression(classes):
    X, y = noisy_classes(classes)
    patterns = pickle.loads(pickle.dumps(SampleBlocks(X, y, classes)))
    network, loss, _ = train_lbfgs(untrained(0, classes), patterns, 0, 200)
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(class_probabilities(predict_scores(network, X)), expected, atol=0.01)
    assert loss == pytest.approx(log_loss(y, expected), rel=1e-4)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_kernel_and_the_curvature_have_the_gradient_of_the_cross_entropy(classes):
    (X, y), start = noisy_classes(classes), untrained(3, classes)

    def loss(parameters):
        dense = start.with_parameters(parameters.astype(np.float32)).to_dense()
        sums = X.astype(float) @ dense.weights.T + dense.biases
        logits = np.tanh(sums[:, :3]) @ dense.output_weights + sums[:, 3:].squeeze()
        return log_loss(y, class_probabilities(logits))

    gradient = approx_fprime(start.parameters(), loss, 1e-3)
    step = (
        start.parameters() - train_lbfgs(start, SampleBlocks(X, y, classes), 0, 1)[0].parameters()
    )
    unit = np.linalg.norm(gradient) / np.linalg.norm(step)
    np.testing.assert_allclose(step * unit, gradient, atol=2e-3)
    of_biases = gradient[len(start.sources) :][: len(start.biases)]
    deltas = QuadraticModel(start, sample_of(X, y)).deltas
    np.testing.assert_allclose(deltas.sum(axis=1), of_biases, atol=2e-3)


def test_a_deleted_weight_is_made_up_for_by_its_twin():
    X, y = noisy_classes(2)
    X[:, 5] = X[:, 0]
    network = train_lbfgs(untrained(0, 2), SampleBlocks(X, y, 2), 1e-4, 100).network
    model = QuadraticModel(network, sample_of(X, y, 1e-4))
    model.fix_weight(0, 5, 0)
    assert 5 not in model.network().used_inputs
    np.testing.assert_allclose(
        predict_scores(model.network(), X), predict_scores(network, X), atol=0.05
    )


def test_operators_add_what_matters_and_delete_what_does_not():
    (X, y), rng = noisy_classes(4), np.random.default_rng(0)
    batch, columns = sample_of(X, y, 1e-3), np.arange(6)
    full = train_lbfgs(untrained(0, 4), SampleBlocks(X, y, 4), 1e-3, 100).network
    empty = Network.from_matrix(np.zeros((4, 6)), np.zeros(4), 6)
    for network in (
        guided_mutation.delete_inputs(batch, columns, full, rng, 4),
        guided_mutation.delete_connections(batch, full, rng, 20),
        guided_mutation.add_connections(batch, empty, rng, 6),
    ):
        assert network.used_inputs.tolist() == [0, 1]
    assert guided_mutation.add_input(batch, columns, empty, rng).used_inputs.tolist() in ([0], [1])


@pytest.mark.parametrize("classes", [2, 3])
def test_any_chain_of_operators_leaves_a_valid_network(classes):
    (X, y), rng = noisy_classes(classes, 40), np.random.default_rng(0)
    X[:, 3] = 0
    operators = guided_mutation.guided_operators(sample_of(X, y), np.array([0, 1, 2, 3, 4, 4]))
    network, sizes = untrained(2, classes), set()
    for index in rng.integers(len(operators), size=150):
        network = operators[index].apply(network, rng)
        assert np.isfinite(predict_scores(network, X)).all()
        sizes.add(network.connections)
    assert len(sizes) > 10


def test_the_search_finds_a_hidden_rule_in_few_weights_and_ignores_noise():
    X = np.random.default_rng(0).normal(size=(800, 10))
    y = X[:, 3] * X[:, 7] > 0
    model = ParetoNetClassifier(population=8, generations=5, dense_start=8, random_state=0)
    small = model.fit(X, y).select(cost="inputs", max_cost=2).chosen_
    assert small.network.used_inputs.tolist() == [3, 7]
    assert small.weights <= 30
    assert small.error["extern"] < 0.12


def test_random_labels_get_a_network_too_small_to_learn_them():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 20)), rng.integers(2, size=300)
    model = ParetoNetClassifier(population=4, generations=2, dense_start=8, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        assert model.fit(X, y).chosen_.error["fit"] > 0.3


def test_max_cost_counts_what_the_search_minimized_unless_told_otherwise():
    model = ParetoNetClassifier(generations=0, dense_start=4, max_cost=10, random_state=0)
    model.fit(*load_wine(return_X_y=True))
    assert model.chosen_.weights <= 10 < model.select().chosen_.weights
    assert model.select(max_cost=10).chosen_ is model.chosen_
    linear = model.select(max_cost=0, cost="hidden").chosen_
    assert linear.hidden == 0 < linear.inputs


def test_smoothing_penalizes_the_steps_between_adjacent_weights_and_is_minimized():
    (X, y), decay = noisy_classes(2), 0.01
    start = Network.from_matrix(np.array([[0.3, -0.2, 0, 0.1, 0, 0.05]]), np.zeros(1), 6)

    def loss(parameters):
        weights = np.zeros(6)
        weights[start.sources] = parameters[:-1]
        steps = np.append(*(np.diff(weights.reshape(2, 3), axis=axis) for axis in (0, 1)))
        fit = log_loss(y, class_probabilities(X @ weights + parameters[-1]))
        return fit + decay * (weights @ weights + SMOOTHING * steps @ steps)

    trained = train_lbfgs(start, SampleBlocks(X, y, 2), decay, 100, (2, 3))
    assert trained.loss == pytest.approx(loss(trained.network.parameters()), rel=1e-3)
    assert trained.loss == pytest.approx(minimize(loss, np.zeros(5)).fun, rel=1e-3)
