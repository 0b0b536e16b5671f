"""The default method's mutation operators, which a quadratic model of the loss guides.

Each returns a new network, or an equal one where it cannot act. Random factors on the predicted
gains and losses keep a parent from always having the same child.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

from facefront.base.arrays import Float64Array, Int64Array
from facefront.evolution.loop import Operator
from facefront.network.curvature import CurvatureBatch, QuadraticModel
from facefront.network.genome import Network

_NOISE_SIGMA = 0.4  # the deviation of the logarithm of those factors
_MAX_CHANGE = 0.2  # of the weights, that one operator adds or deletes
_FIRST_STEP = 0.1  # of Newton's step, for a new weight: several that come at once would overshoot
_UNIT_CANDIDATES = 32  # random units, of which `add_node` keeps the best


def guided_operators(
    batch: CurvatureBatch, columns: Int64Array | None
) -> tuple[Operator[Network], ...]:
    """Return the mutation operators that add, delete and move connections and hidden units.

    Given `columns`, the table column of each input, two more add and delete whole columns.
    """
    basic = (
        Operator("add-connections", "add", partial(add_connections, batch)),
        Operator("delete-connections", "delete", partial(delete_connections, batch)),
        Operator("add-node", "add", partial(add_node, batch)),
        Operator("delete-node", "delete", partial(delete_node, batch)),
        Operator("move-connections", "move", partial(move_connections, batch)),
    )
    if columns is None:
        return basic
    return (
        *basic,
        Operator("add-input", "add an input", partial(add_input, batch, columns)),
        Operator("delete-input", "delete an input", partial(delete_inputs, batch, columns)),
    )


def add_connections(
    batch: CurvatureBatch, network: Network, rng: Generator, count: int = 0
) -> Network:
    """Add the `count` connections that should lower the loss most; 0 draws a random count."""
    model = QuadraticModel(network, batch)
    gains, steps = _connection_gains(model)
    gains *= _noise_factors(gains.shape, rng)
    best = np.argsort(-gains, axis=None, kind="stable")[: count or _draw_count(network, rng)]
    chosen = np.unravel_index(best, gains.shape)
    model.weights[chosen] += steps[chosen]
    return model.network()


def delete_connections(
    batch: CurvatureBatch, network: Network, rng: Generator, count: int = 0
) -> Network:
    """Delete the `count` connections that should raise the loss least; 0 draws a random count."""
    model = QuadraticModel(network, batch)
    noise = _noise_factors(model.weights[:, :-1].shape, rng)
    saliencies = np.array([model.saliencies(unit) for unit in model.units]) * noise
    for _ in range(min(count or _draw_count(network, rng), np.isfinite(saliencies).sum())):
        unit, feature = divmod(int(saliencies.argmin()), saliencies.shape[1])
        model.fix_weight(unit, feature, 0)
        saliencies[unit] = model.saliencies(unit) * noise[unit]
    return model.network()


def move_connections(batch: CurvatureBatch, network: Network, rng: Generator) -> Network:
    """Delete a random number of weak connections, and add as many promising ones."""
    count = _draw_count(network, rng)
    return add_connections(batch, delete_connections(batch, network, rng, count), rng, count)


def add_node(batch: CurvatureBatch, network: Network, rng: Generator) -> Network:
    """Add the best of 32 random hidden units, with the fan-in of an existing unit."""
    model, hidden, inputs = QuadraticModel(network, batch), network.hidden, network.inputs
    template = rng.integers(max(hidden, 1))
    fan_in = np.diff(network.starts)[template] if hidden else min(2, inputs)
    fan_out = np.count_nonzero(network.output_weights[template]) if hidden else 2
    priority = rng.random((_UNIT_CANDIDATES, inputs))
    priority[:, network.used_inputs] += 0.5
    reads = priority.argsort(axis=1).argsort(axis=1) >= inputs - fan_in
    weights = (reads * rng.normal(0, 1.5 / np.sqrt(fan_in), reads.shape)).astype(np.float32)
    biases = rng.normal(size=_UNIT_CANDIDATES).astype(np.float32)
    activations = np.tanh(weights @ batch.inputs + biases[:, None])
    slopes = activations @ model.deltas[hidden:].T
    steps = -slopes / (activations**2 @ model.curvatures[hidden:].T + 1e-6)
    gains = -slopes * steps
    best = gains.sum(axis=1).argmax()
    feeds = (-gains[best]).argsort().argsort() < fan_out
    matrix = np.insert(np.insert(model.weights, -1, 0, axis=1), hidden, 0, axis=0)
    matrix[hidden, :inputs], matrix[hidden, -1] = weights[best], biases[best]
    matrix[hidden + 1 :, -2] = feeds * 0.1 * np.sign(steps[best])
    return Network.from_matrix(matrix[:, :-1], matrix[:, -1], inputs)


def delete_node(batch: CurvatureBatch, network: Network, rng: Generator, count: int = 1) -> Network:
    """Delete the `count` hidden units whose removal should raise the loss least."""
    model = QuadraticModel(network, batch)
    feature_groups = np.append(np.full(network.inputs, -1), np.arange(network.hidden))
    return _delete_feature_groups(model, model.units[network.hidden :], feature_groups, count, rng)


def add_input(
    batch: CurvatureBatch, columns: Int64Array, network: Network, rng: Generator
) -> Network:
    """Connect the units to the unused table column that should lower the loss most."""
    model = QuadraticModel(network, batch)
    gains, steps = (values[:, : network.inputs] for values in _connection_gains(model))
    totals = np.bincount(columns, gains.sum(axis=0))
    totals[columns[network.used_inputs]] = 0
    chosen = np.flatnonzero(columns == np.argmax(totals * _noise_factors(totals.shape, rng)))
    model.weights[:, chosen] += steps[:, chosen]
    return model.network()


def delete_inputs(
    batch: CurvatureBatch, columns: Int64Array, network: Network, rng: Generator, count: int = 1
) -> Network:
    """Disconnect the `count` table columns whose removal should raise the loss least."""
    model = QuadraticModel(network, batch)
    feature_groups = np.append(columns, np.full(network.hidden, -1))
    return _delete_feature_groups(model, model.units, feature_groups, count, rng)


def _delete_feature_groups(
    model: QuadraticModel, units: range, feature_groups: Int64Array, count: int, rng: Generator
) -> Network:
    """Disconnect `units` from the `count` groups of features that the loss can best spare.

    A group is deleted as a whole, as the one-hot inputs of one table column are.

    `feature_groups` has each feature's group, or -1 if it may not be deleted.
    """
    for _ in range(count):
        saliencies = np.array([model.saliencies(unit) for unit in units])
        present = np.isfinite(saliencies) & (feature_groups >= 0)
        if not present.any():
            break
        groups, members = np.unique(feature_groups[present.nonzero()[1]], return_inverse=True)
        totals = np.bincount(members, saliencies[present]) * _noise_factors(groups.shape, rng)
        for row, feature in np.argwhere(present & (feature_groups == groups[totals.argmin()])):
            model.fix_weight(units[row], feature, 0)
    return model.network()


def _connection_gains(model: QuadraticModel) -> tuple[Float64Array, Float64Array]:
    """Return each absent connection's predicted drop in loss and its initial weight.

    Both have the shape (units, features).
    """
    gains, steps = np.stack([model.gains(unit) for unit in model.units], axis=1)
    return gains, _FIRST_STEP * steps.clip(-1, 1)


def _draw_count(network: Network, rng: Generator) -> int:
    """Draw how many connections to change: log-uniform, from 1 to about a fifth of them."""
    return int((2 + _MAX_CHANGE * network.connections) ** rng.random())


def _noise_factors(shape: tuple[int, ...], rng: Generator) -> Float64Array:
    """Draw log-normal factors around 1, which randomize the ranking of connections or units."""
    return rng.lognormal(0, _NOISE_SIGMA, shape)
