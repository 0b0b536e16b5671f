import numpy as np
import pytest

from facefront.detection.cascade import Stage


@pytest.fixture
def random_stage():
    def make(window, units, rng, threshold=0.0):
        def weights(*shape, density=1.0):
            return (rng.normal(0, 0.2, shape) * (rng.random(shape) < density)).astype(np.float16)

        pixels = window[0] * window[1]
        hidden, direct = weights(units, pixels, density=0.2), weights(pixels, density=0.05)
        return Stage(hidden, weights(units), weights(units), direct, 0.1, threshold)

    return make
