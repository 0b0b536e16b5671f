import numpy as np
import pytest

from facefront.network.genome import DenseNetwork
from facefront.network.kernels import squared_error_blocks
from facefront.network.passes import make_workspace
from facefront.network.rprop import ErrorTotals


@pytest.fixture
def random_network():
    """Builds networks with direct connections, and weights large enough for tanh to bend."""

    def build(rng, inputs, hidden, density=0.3):
        mask = rng.random((hidden + 1, inputs)) < density
        mask[np.arange(hidden), rng.integers(inputs, size=hidden)] = True
        weights = rng.normal(0, 1 / np.sqrt(1 + density * inputs), mask.shape)
        biases, output_weights = rng.normal(0, 0.3, hidden + 1), rng.normal(0, 0.4, hidden)
        return DenseNetwork(weights, mask, biases, output_weights).to_sparse()

    return build


@pytest.fixture
def evaluate_errors():
    """Measures a one-output network's errors on `SampleBlocks`, without training it."""

    def evaluate(network, samples):
        data, no_gradient = (samples.blocks, samples.targets), np.empty(0, np.float32)
        workspace = make_workspace(network)
        totals = squared_error_blocks(workspace, network.parameters(), *data, no_gradient)
        return ErrorTotals(samples.count, *totals)

    return evaluate


@pytest.fixture(scope="session")
def blobs():
    """240 noisy 6x8 images; those labelled "blob" have a bright spot left of the middle."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(["blob", "plain"] * 120)
    images = rng.normal(100, 20, (240, 6, 8))
    images[labels == "blob", 2:4, 2:4] += 40
    return images, labels
