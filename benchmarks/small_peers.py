"""What else makes a small classifier: L1 logistic regression, pruned MLPs and decision trees.

Each peer yields fitted models of many sizes, as (model, weights, bytes). A sparse model's bytes
are those that it would take in our int8 format, though its errors are taken in floating point.
"""

import math

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import l1_min_c
from sklearn.tree import DecisionTreeClassifier

from facefront.network.genome import Network, int8_bytes

MAX_WEIGHTS = 1024
MLP_LAYERS = ((4, "tanh"), (16, "tanh"), (32, "relu"))
MLP_ALPHAS = (0.2, 4.0)


def l1_logistic(X, y):
    """Along the path from the empty model; multinomial for more than two classes."""
    solver = "liblinear" if y.max() == 1 else "saga"
    model = LogisticRegression(
        l1_ratio=1, solver=solver, warm_start=True, tol=1e-3, max_iter=40, random_state=0
    )
    model.set_params(intercept_scaling=10)  # liblinear would penalize the bias in full
    for factor in np.append(np.geomspace(1.02, 30, 20), np.geomspace(45, 10_000, 8)):
        model.set_params(C=factor * l1_min_c(X, y, loss="log") / (1 + (solver == "saga")))
        model.fit(X, y)
        network = Network.from_matrix(model.coef_, model.intercept_, X.shape[1])
        yield model, network.connections, int8_bytes(network)
        if network.connections > MAX_WEIGHTS:
            break


class MaskedMLP(MLPClassifier):
    """Weights of 0 stay 0."""

    def _backprop(self, *arguments):
        loss, weight_gradients, bias_gradients = super()._backprop(*arguments)
        for gradient, weights in zip(weight_gradients, self.coefs_, strict=True):
            gradient *= weights != 0
        return loss, weight_gradients, bias_gradients


def pruned_mlps(X, y):
    """Train, delete the smallest weights, train on, and so on, from several dense networks."""
    for hidden, activation in MLP_LAYERS:
        for alpha in MLP_ALPHAS:
            model = MaskedMLP((hidden,), activation, solver="lbfgs", alpha=alpha, random_state=0)
            model.fit(X, y).set_params(warm_start=True, max_iter=40)
            network = _as_network(model)
            while network.hidden:
                yield model, network.connections, int8_bytes(network)
                # The next lower power of the root of 2, so that every budget is met exactly.
                target = 2 ** (math.ceil(2 * math.log2(network.connections) - 1.2) / 2)
                while network.connections > target and network.hidden:
                    _delete_smallest(model, math.ceil((network.connections - target) / 2))
                    network = _as_network(model)
                network = _as_network(model.fit(X, y))


def _delete_smallest(model, count):
    first, second = model.coefs_
    sizes = np.abs(np.append(first, second))
    limit = np.sort(sizes[sizes > 0])[:count][-1]
    first[np.abs(first) <= limit], second[np.abs(second) <= limit] = 0, 0
    idle = ~(first.any(axis=0) & second.any(axis=1))
    first[:, idle], second[idle] = 0, 0


def _as_network(model):
    """For counting only: a network's units are always tanh."""
    first, second = model.coefs_
    matrix = np.zeros((len(second) + second.shape[1], len(first) + len(second)))
    matrix[: len(second), : len(first)], matrix[len(second) :, len(first) :] = first.T, second.T
    return Network.from_matrix(matrix, np.concatenate(model.intercepts_), len(first))


def trees(X, y):
    """A weight for each threshold and leaf; a byte for each, and for a feature; a bit a node."""
    for leaves in (2, 3, 4, 6, 8, 10, 13, 16, 20, 26, 32, 39, 50, 64, 79, 100, 128, 157, 256, 315):
        for criterion in ("gini", "entropy"):
            model = DecisionTreeClassifier(
                criterion=criterion, max_leaf_nodes=leaves, random_state=0
            ).fit(X, y)
            nodes = model.tree_.node_count
            yield model, nodes, nodes + nodes // 2 + math.ceil(nodes / 8)
        if model.get_n_leaves() < leaves:
            break


def mlp_of_16(X, y):
    """As scikit-learn ships it, with time to converge."""
    return MLPClassifier((16,), max_iter=600, random_state=0).fit(X, y)


def tuned_mlp_of_16(X, y, is_held):
    """Its activation and penalty are picked on the held rows, and it is then fitted to all."""
    models = [
        MLPClassifier((16,), activation, solver="lbfgs", alpha=alpha, random_state=0)
        for activation in ("tanh", "relu")
        for alpha in (0.1, 1.0, 10.0)
    ]
    scores = [model.fit(X[~is_held], y[~is_held]).score(X[is_held], y[is_held]) for model in models]
    return models[len(scores) - 1 - np.argmax(scores[::-1])].fit(X, y)  # ties: the most penalty
