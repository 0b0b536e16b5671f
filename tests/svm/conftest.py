import pytest
from sklearn.datasets import make_classification


@pytest.fixture
def table():
    """A function that makes an overlapping, unequal classification problem."""

    def make(rows=300, classes=2, features=8, seed=0):
        shares = [0.5 / (classes - 1)] * (classes - 1) if classes > 2 else [0.35]
        return make_classification(
            rows,
            features,
            n_informative=min(features - 2, 6),
            n_classes=classes,
            weights=shares,
            flip_y=0.05,
            random_state=seed,
        )

    return make
