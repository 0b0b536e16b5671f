"""Our L-BFGS beside SciPy's L-BFGS-B, on the same compiled loss, in processor time on one core."""

import time

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from benchmarks import harness
from facefront.network import lbfgs
from facefront.network.passes import SampleBlocks
from facefront.network.topologies import fan_in_scaled_network

STEPS = 30
REPEATS = 15
# Rows, inputs, hidden units and classes.
CASES = [(500, 10, 2, 2), (3000, 10, 4, 2), (3000, 30, 16, 4), (3000, 400, 8, 2)]


def scipy_minimize(objective, parameters, _history, _first, steps):
    """Stand in for `lbfgs._minimize`, with the same memory and no stop before `steps`."""

    def loss_and_gradient(point):
        gradient = np.empty(len(point))
        return lbfgs._evaluate(objective, point.astype(np.float32), gradient), gradient

    options = {"maxiter": steps, "maxcor": 10, "ftol": 0, "gtol": 0}
    result = minimize(loss_and_gradient, parameters, jac=True, method="L-BFGS-B", options=options)
    parameters[:] = result.x
    return result.fun, result.nit


def measure(optimizer, network, samples):
    """Return the least processor time of a training with `optimizer`, and its result."""
    ours, lbfgs._minimize, seconds = lbfgs._minimize, optimizer, []
    try:
        for _ in range(REPEATS):
            start = time.process_time()
            result = lbfgs.train_lbfgs(network, samples, 2 / samples.count, STEPS)
            seconds.append(time.process_time() - start)
    finally:
        lbfgs._minimize = ours
    return min(seconds), result


def main():
    harness.parser(__doc__).parse_args()
    threadpool_limits(1)
    rng, table = np.random.default_rng(0), []
    for rows, inputs, hidden, classes in CASES:
        X = rng.normal(size=(rows, inputs))
        logits = np.tanh(X[:, :6] @ rng.normal(size=(6, 6))) @ rng.normal(size=(6, classes))
        samples = SampleBlocks(X, (logits + rng.normal(size=logits.shape)).argmax(axis=1), classes)
        network = fan_in_scaled_network(np.ones((hidden, inputs), bool), classes, rng, direct=False)
        ours, our_result = measure(lbfgs._minimize, network, samples)
        theirs, their_result = measure(scipy_minimize, network, samples)
        times = [f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / ours:.1f}x"]
        results = [f"{each.loss:.4f} ({each.iterations})" for each in (our_result, their_result)]
        table.append([f"{rows:,}", f"{network.connections:,}", *times, *results])
    header = ["Rows", "Weights", "facefront, ms", "SciPy, ms", "Speed-up"]
    header += ["Loss (steps): facefront", "SciPy"]
    harness.write_table("results/evolution.md", "lbfgs", header, table)


if __name__ == "__main__":
    main()
