import pytest

from facefront.cascade.model import Stage
from facefront.network.genome import DenseNetwork


@pytest.fixture
def random_stage():
    def make(window, units, rng, threshold=0.0):
        mask = rng.random((units + 1, window[0] * window[1])) < 0.2
        weights = (rng.normal(0, 0.2, shape) for shape in (mask.shape, units + 1, units))
        network = DenseNetwork(next(weights), mask, *weights).to_sparse()
        return Stage(network, threshold)

    return make
