import pickle
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from facefront.svm.distances import LazyDistances
from facefront.svm.points import choose_center, make_points
from facefront.svm.solver.kernel_values import padded

GENERATOR = np.random.default_rng(0)
TABLES = {
    "several tiles": GENERATOR.normal(size=(1100, 3)),
    "far from the origin": 1e6 + GENERATOR.normal(size=(150, 300)),
    "sparse": sparse.random(150, 2000, density=0.01, format="csr", random_state=0),
}


def distances_of(X, cache_rows=None):
    return LazyDistances(
        partial(make_points, X, np.arange(X.shape[0])[::-1], choose_center(X)), cache_rows, 2
    )


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("cache_rows", [None, 64])
def test_fetched_rows_are_squared_distances(name, cache_rows):
    X = TABLES[name]
    dense = (X.toarray() if sparse.issparse(X) else X)[::-1]
    expected = cdist(dense, dense, "sqeuclidean")
    generator = np.random.default_rng(0)
    with distances_of(X, cache_rows).open() as rows:
        for size in generator.integers(1, 65, 30):
            wanted = generator.integers(len(dense), size=size, dtype=np.int32)
            store, slots = rows.fetch(wanted)
            assert len(store) == (cache_rows or padded(len(dense)))
            np.testing.assert_allclose(store[slots, : len(dense)], expected[wanted], rtol=1e-5)


def test_distances_on_demand_are_precise_far_from_the_origin():
    X = 1e6 + GENERATOR.normal(size=(203, 7))
    points = partial(make_points, X, np.arange(len(X)), choose_center(X))
    wanted = GENERATOR.integers(len(X), size=21, dtype=np.int32)
    with LazyDistances(points, None, 1, on_demand=True).open() as rows:
        store, slots = rows.fetch(wanted)
    expected = cdist(X[wanted], X, "sqeuclidean")
    np.testing.assert_allclose(store[slots, : len(X)], expected, rtol=1e-5)


def test_distances_are_built_once_and_never_travel():
    X = TABLES["several tiles"]
    distances = distances_of(X)
    with distances.open() as first:
        pass
    with distances.open() as second:
        assert second is first
    assert len(pickle.dumps(distances)) < 2 * X.nbytes
