import numpy as np
import pytest

from facefront.network.front import RatedNetwork, choose_network
from facefront.network.topologies import dense_network

NETWORK = dense_network(1, 1, np.random.default_rng(0))
# On fit and extern the order is the reverse of that on test.
FRONT = [
    RatedNetwork(NETWORK, cost, {"fit": 1 - test, "test": test, "extern": 1 - test})
    for cost, test in [(2, 0.4), (4, 0.2), (6, 0.3), (8, 0.1), (10, 0.1)]
]


@pytest.mark.parametrize(
    ("max_cost", "max_error", "cost"),
    [(None, None, 8), (7, None, 4), (2, None, 2), (None, 0.3, 4), (None, 0.1, 8), (6, 0.4, 2)],
)
def test_the_test_error_and_the_limits_choose(max_cost, max_error, cost):
    assert FRONT[choose_network(FRONT, max_cost, max_error)].cost == cost


@pytest.mark.parametrize(
    ("max_cost", "max_error", "cost"), [(1, None, 2), (None, 0.05, 8), (6, 0.1, 4)]
)
def test_a_limit_that_none_meets_gives_the_nearest_and_a_warning(max_cost, max_error, cost):
    with pytest.warns(UserWarning, match="no network"):
        assert FRONT[choose_network(FRONT, max_cost, max_error)].cost == cost
