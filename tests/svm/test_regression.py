"""scikit-learn's SVR is the oracle for `NestedDESVR`."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import KFold, cross_val_score
from sklearn.svm import SVR

from facefront import NestedDESVR
from facefront.svm import cross_validation

pytestmark = pytest.mark.filterwarnings("ignore:the best")


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize(("C", "gamma", "epsilon"), [(0.05, 1, 0), (10, 2, 0.5), (500, 0.1, 2)])
def test_models_and_fold_scores_equal_svrs(monkeypatch, dense, C, gamma, epsilon):
    if not dense:
        monkeypatch.setattr(cross_validation, "_DENSE_BYTES", 0)
    X, y = make_friedman1(150, 5, noise=1, random_state=0)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y))
    model = NestedDESVR(C_range=(C, C), gamma_range=(gamma, gamma), epsilon=epsilon, cv=3, tol=1e-5)
    svr = SVR(C=C, gamma=gamma, epsilon=epsilon, tol=1e-5)
    model.fit(X, y, sample_weight=weights)
    svr.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.predict(X + 0.05), svr.predict(X + 0.05), atol=5e-3)
    expected = cross_val_score(
        svr, X, y, cv=KFold(3, shuffle=True, random_state=0), params={"sample_weight": weights}
    )
    assert model.best_score_ == pytest.approx(expected.mean(), abs=1e-4)


def test_the_units_of_y_change_nothing():
    X, y = make_friedman1(120, 5, noise=1, random_state=0)
    plain, scaled = (NestedDESVR(cv=3, random_state=0).fit(X, v) for v in (y, 1e4 * y + 1e7))
    np.testing.assert_allclose((scaled.predict(X) - 1e7) / 1e4, plain.predict(X), atol=0.05)
    assert scaled.epsilon_ == pytest.approx(1e3 * y.std())


def test_score_follows_scoring():
    X, y = make_friedman1(60, 5, random_state=0)
    model = NestedDESVR(cv=3, scoring="neg_mean_absolute_error", random_state=0).fit(X, y)
    assert model.score(X, y) == pytest.approx(-mean_absolute_error(y, model.predict(X)))


@pytest.mark.parametrize("order", ["ascending", "descending", "roughly"])
def test_rows_sorted_by_their_target_score_as_shuffled_rows_do(order):
    X, y = make_friedman1(200, 5, noise=1, random_state=0)
    keys = {"ascending": y, "descending": -y, "roughly": y.round(-1)}[order]
    rows = np.argsort(keys, kind="stable")
    shuffled = NestedDESVR(random_state=0).fit(X, y).best_score_
    ordered = NestedDESVR(random_state=0).fit(X[rows], y[rows]).best_score_
    assert ordered == pytest.approx(shuffled, abs=0.03)
