import numpy as np
import pytest
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.svm import SVC

from facefront import NestedDESVC
from facefront.svm.one_vs_one import class_probabilities

pytestmark = pytest.mark.filterwarnings("ignore:the best")


def test_two_classes_equal_the_calibration_wrapper(table):
    X, y = table()
    model = NestedDESVC(cv=5, max_evaluations=12, random_state=0).fit(X, y)
    wrapper = CalibratedClassifierCV(SVC(**model.best_params_), cv=5, ensemble=False).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), wrapper.predict_proba(X), atol=2e-3)


def test_coupling_recovers_the_probabilities_that_made_the_pairs():
    truth = np.random.default_rng(0).dirichlet(np.ones(5), 20)
    first, second = np.triu_indices(5, 1)
    decisions = logit(truth[:, first] / (truth[:, first] + truth[:, second]))
    coupled = class_probabilities(decisions, np.tile([1.0, 0.0], (10, 1)), 5)
    np.testing.assert_allclose(coupled, truth, atol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_search_can_be_scored_on_probabilities(table, classes):
    X, y = table(rows=1200, classes=classes)
    model = NestedDESVC(cv=4, scoring="neg_log_loss", max_evaluations=12, random_state=0)
    loss = log_loss(y[600:], model.fit(X[:600], y[:600]).predict_proba(X[600:]))
    assert loss == pytest.approx(-model.best_score_, abs=0.1)
    assert loss < -0.8 * model._fitted.baseline_score
