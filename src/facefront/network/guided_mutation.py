"""The default mutation operators, which the loss's curvature guides. The paper's: `mutation.py`.

Each gives a new network, or an equal one where it cannot act. Random factors on the predicted
gains and losses keep one parent from always having the same child.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

from facefront.base.arrays import Float64Array, Int64Array
from facefront.evolution.loop import Operator
from facefront.network.curvature import Curvature, Sample
from facefront.network.genome import Network

_DOUBT = 0.4  # the deviation of the logarithm of those factors
_LARGEST_CHANGE = 0.2  # of the weights, that one operator adds or deletes
_FIRST_STEP = 0.1  # of Newton's step, for a new weight: several that come at once would overshoot
_UNIT_CANDIDATES = 32


def guided_operators(sample: Sample, columns: Int64Array | None) -> tuple[Operator[Network], ...]:
    """Five operators; and two for whole columns, given the column that each input comes from."""
    basic = (
        Operator("add-connections", "add", partial(add_connections, sample)),
        Operator("delete-connections", "delete", partial(delete_connections, sample)),
        Operator("add-node", "add", partial(add_node, sample)),
        Operator("delete-node", "delete", partial(delete_node, sample)),
        Operator("move-connections", "move", partial(move_connections, sample)),
    )
    if columns is None:
        return basic
    return (
        *basic,
        Operator("add-input", "add an input", partial(add_input, sample, columns)),
        Operator("delete-input", "delete an input", partial(delete_inputs, sample, columns)),
    )


def add_connections(sample: Sample, network: Network, rng: Generator, count: int = 0) -> Network:
    """Add the `count` connections that promise most; by default a random number of them."""
    model = Curvature(network, sample)
    gains, steps = _gains(model)
    gains *= _doubts(gains.shape, rng)
    best = np.argsort(-gains, axis=None, kind="stable")[: count or _draw_count(network, rng)]
    chosen = np.unravel_index(best, gains.shape)
    model.weights[chosen] += steps[chosen]
    return model.network()


def delete_connections(sample: Sample, network: Network, rng: Generator, count: int = 0) -> Network:
    """Delete the `count` connections that are missed least; by default a random number of them."""
    model = Curvature(network, sample)
    doubts = _doubts(model.weights[:, :-1].shape, rng)
    rises = _saliencies(model) * doubts
    for _ in range(min(count or _draw_count(network, rng), np.isfinite(rises).sum())):
        unit, feature = divmod(int(rises.argmin()), rises.shape[1])
        model.fix(unit, feature, 0)
        rises[unit] = model.saliencies(unit) * doubts[unit]
    return model.network()


def move_connections(sample: Sample, network: Network, rng: Generator) -> Network:
    """Delete some connections, and add as many."""
    count = _draw_count(network, rng)
    return add_connections(sample, delete_connections(sample, network, rng, count), rng, count)


def add_node(sample: Sample, network: Network, rng: Generator) -> Network:
    """Add the one of some random units that best explains the errors. It is as large as others."""
    model, hidden, inputs = Curvature(network, sample), network.hidden, network.inputs
    like = rng.integers(max(hidden, 1))
    fan_in = np.diff(network.starts)[like] if hidden else min(2, inputs)
    fan_out = np.count_nonzero(network.output_weights[like]) if hidden else 2
    appeal = rng.random((_UNIT_CANDIDATES, inputs))
    appeal[:, network.used_inputs] += 0.5
    reads = appeal.argsort(axis=1).argsort(axis=1) >= inputs - fan_in
    weights = (reads * rng.normal(0, 1.5 / np.sqrt(fan_in), reads.shape)).astype(np.float32)
    biases = rng.normal(size=_UNIT_CANDIDATES).astype(np.float32)
    activities = np.tanh(weights @ sample.inputs + biases[:, None])
    slopes = activities @ model.deltas[hidden:].T
    steps = -slopes / (activities**2 @ model.curvatures[hidden:].T + 1e-6)
    gains = -slopes * steps
    best = gains.sum(axis=1).argmax()
    feeds = (-gains[best]).argsort().argsort() < fan_out
    matrix = np.insert(np.insert(model.weights, -1, 0, axis=1), hidden, 0, axis=0)
    matrix[hidden, :inputs], matrix[hidden, -1] = weights[best], biases[best]
    matrix[hidden + 1 :, -2] = feeds * 0.1 * np.sign(steps[best])
    return Network.from_matrix(matrix[:, :-1], matrix[:, -1], inputs)


def delete_node(sample: Sample, network: Network, rng: Generator, count: int = 1) -> Network:
    """Delete the `count` hidden units that are missed least."""
    model = Curvature(network, sample)
    owners = np.append(np.full(network.inputs, -1), np.arange(network.hidden))
    return _without_groups(model, model.units[network.hidden :], owners, count, rng)


def add_input(sample: Sample, columns: Int64Array, network: Network, rng: Generator) -> Network:
    """Connect the units to the unread column that promises most."""
    model = Curvature(network, sample)
    gains, steps = (values[:, : network.inputs] for values in _gains(model))
    totals = np.bincount(columns, gains.sum(axis=0))
    totals[columns[network.used_inputs]] = 0
    chosen = np.flatnonzero(columns == np.argmax(totals * _doubts(totals.shape, rng)))
    model.weights[:, chosen] += steps[:, chosen]
    return model.network()


def delete_inputs(
    sample: Sample, columns: Int64Array, network: Network, rng: Generator, count: int = 1
) -> Network:
    """Stop reading the `count` columns that are missed least."""
    model = Curvature(network, sample)
    owners = np.append(columns, np.full(network.hidden, -1))
    return _without_groups(model, model.units, owners, count, rng)


def _without_groups(
    model: Curvature, units: range, owners: Int64Array, count: int, rng: Generator
) -> Network:
    """Cut `units` off from `count` groups of features. `owners` has each one's group, or -1."""
    for _ in range(count):
        rises = np.array([model.saliencies(unit) for unit in units])
        present = np.isfinite(rises) & (owners >= 0)
        if not present.any():
            break
        groups, members = np.unique(owners[present.nonzero()[1]], return_inverse=True)
        totals = np.bincount(members, rises[present]) * _doubts(groups.shape, rng)
        for row, feature in np.argwhere(present & (owners == groups[totals.argmin()])):
            model.fix(units[row], feature, 0)
    return model.network()


def _saliencies(model: Curvature) -> Float64Array:
    return np.array([model.saliencies(unit) for unit in model.units])


def _gains(model: Curvature) -> tuple[Float64Array, Float64Array]:
    """Each absent connection's gain and first weight, as (units, features)."""
    gains, steps = np.stack([model.gains(unit) for unit in model.units], axis=1)
    return gains, _FIRST_STEP * steps.clip(-1, 1)


def _draw_count(network: Network, rng: Generator) -> int:
    """From 1 up, evenly on a logarithmic scale."""
    return int((2 + _LARGEST_CHANGE * network.connections) ** rng.random())


def _doubts(shape: tuple[int, ...], rng: Generator) -> Float64Array:
    return rng.lognormal(0, _DOUBT, shape)
