"""One training iteration beside masked dense NumPy, on one core, and how near the core's limit.

For `--table avx2`, set NUMBA_CPU_NAME=haswell, NUMBA_CPU_FEATURES="" and OPENBLAS_CORETYPE=Haswell.
"""

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks import harness
from facefront.compute.jit import kernel
from facefront.compute.simd import aligned_zeros, load, splat
from facefront.network.genome import Network
from facefront.network.passes import SampleBlocks
from facefront.network.rprop import iterate_rprop
from facefront.network.strips import STRIP, add_scaled, load_strip, store_strip
from facefront.network.topologies import network_from_mask, reference_network
from facefront.vision.normalization import normalize_windows

ITERATIONS = 20
DENSITIES = (0.01, 0.05, 0.25, 0.5, 0.75, 1.0)


class MaskedDense:
    """The same iteration in float32 NumPy, with no temporary the size of a layer."""

    def __init__(self, network, train, targets, val, val_targets):
        dense = network.to_dense()
        self.parameters = np.concatenate(
            [dense.weights[:-1].ravel(), dense.biases, dense.output_weights]
        )
        self.gradient = np.zeros_like(self.parameters)
        self._mask = dense.mask[:-1].astype(np.float32)
        self._train, self._val = (train, targets), (val, val_targets)
        self._activity = np.empty((network.hidden, len(train)), np.float32)
        self._val_activity = np.empty((network.hidden, len(val)), np.float32)
        self._steps = np.full_like(self.parameters, 0.0125)
        self._signs = np.zeros_like(self.parameters)
        self._loss = np.inf

    def iterate(self) -> float:
        """Give the mean squared error on val, and take one iRprop+ step."""
        rows, targets = self._val
        error = np.mean((self._forward(rows, self._val_activity) - targets) ** 2)
        self._step(self._backward())
        return float(error)

    def _parts(self, vector):
        weights, biases, output_weights = np.split(
            vector, [self._mask.size, self._mask.size + len(self._mask) + 1]
        )
        return weights.reshape(self._mask.shape), biases, output_weights

    def _forward(self, rows, activity):
        weights, biases, output_weights = self._parts(self.parameters)
        np.matmul(weights, rows.T, out=activity)
        activity += biases[:-1, None]
        return np.tanh(output_weights @ np.tanh(activity, out=activity) + biases[-1])

    def _backward(self) -> float:
        (rows, targets), activity = self._train, self._activity
        answers = self._forward(rows, activity)
        misses = answers - targets
        delta = misses * (1 - answers**2)
        of_weights, of_biases, of_output_weights = self._parts(self.gradient)
        np.matmul(activity, delta, out=of_output_weights)
        slopes = np.subtract(1, np.square(activity, out=activity), out=activity)
        output_weights = self._parts(self.parameters)[2]
        of_biases[:] = np.append(slopes @ delta * output_weights, delta.sum())
        np.matmul(np.multiply(slopes, delta, out=slopes), rows, out=of_weights)
        of_weights *= self._mask
        of_weights *= output_weights[:, None]
        return float(misses @ misses)

    def _step(self, loss: float) -> None:
        signs = np.sign(self.gradient)
        agreement = signs * self._signs
        grew, flipped = agreement > 0, agreement < 0
        if loss > self._loss:
            self.parameters += self._signs * self._steps * flipped
        self._steps *= 1 + np.float32(0.2) * grew - np.float32(0.5) * flipped
        self._signs, self._loss = signs * ~flipped, loss
        self.parameters -= self._signs * self._steps


@kernel
def _multiply_add_from_cache(memory, rounds):
    """The kernels' inner loop with nothing else to do: a load for each multiply-add."""
    total, factor = load_strip(memory, 0), splat(np.float32(0.5)) * load(memory, 0)
    for _ in range(rounds):
        for start in range(0, 32 * STRIP, STRIP):
            total = add_scaled(total, factor, load_strip(memory, start))
    store_strip(memory, 0, total)


def core_limit() -> float:
    """Multiply-adds a second."""
    memory, rounds = aligned_zeros(32 * STRIP), 20_000
    return (
        rounds * 32 * STRIP / harness.seconds(lambda: _multiply_add_from_cache(memory, rounds), 20)
    )


def compare(network: Network, train, targets, val, val_targets) -> tuple[float, float]:
    """The seconds of an iteration, ours and NumPy's, each the best of ten trainings."""
    patterns = SampleBlocks(train, targets > 0), SampleBlocks(val, val_targets > 0)

    def ours() -> list[float]:
        iterates = iterate_rprop(network, *patterns, ITERATIONS - 1)
        return [iterate.val.mse for iterate in iterates]

    def theirs() -> list[float]:
        peer = MaskedDense(network, train, targets, val, val_targets)
        return [peer.iterate() for _ in range(ITERATIONS)]

    # Later the curves part: Rprop follows signs, and those of saturated units are rounding noise.
    np.testing.assert_allclose(ours()[:3], theirs()[:3], rtol=1e-3)
    rounds = [(harness.seconds(ours), harness.seconds(theirs)) for _ in range(10)]
    return tuple(np.min(rounds, axis=0) / ITERATIONS)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--table", default="native", choices=["native", "avx2"])
    options = parser.parse_args()
    patches = np.load(options.data / "patches20.npz")
    rows, targets = (
        normalize_windows(patches["X"]).reshape(-1, 400),
        2 * np.float32(patches["y"]) - 1,
    )
    train, val = patches["split"] == "train", patches["split"] == "val"
    rng = np.random.default_rng(0)
    networks = {"Reference topology (13%)": reference_network((20, 20), rng)}
    for density in DENSITIES:
        mask = rng.permuted(np.tile(np.arange(400) < 400 * density, (52, 1)), axis=1)
        networks[f"Random, {density:.0%}"] = network_from_mask(mask, rng)

    limit, blas = core_limit(), threadpool_info()[0].get("architecture")
    table = []
    for name, network in networks.items():
        with threadpool_limits(1):
            ours, theirs = compare(network, rows[train], targets[train], rows[val], targets[val])
        rate = network.connections * (2 * train.sum() + val.sum()) / ours
        times = [f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / ours:.1f}x"]
        table.append([name, f"{network.connections:,}", *times, f"{rate / limit:.0%}"])
    header = ["52 hidden units", "Connections", "facefront, ms", f"NumPy ({blas} BLAS), ms"]
    header += ["Speed-up", f"Of the core's {limit / 1e9:.0f} G multiply-adds/s"]
    harness.write_table("results/evolution.md", options.table, header, table)


if __name__ == "__main__":
    main()
