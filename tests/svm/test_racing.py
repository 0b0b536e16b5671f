"""The default search, and the budgets that end a search."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from facefront import NestedDESVC
from facefront.svm import trials

pytestmark = pytest.mark.filterwarnings("ignore:the best")


def test_most_pairs_are_dropped_and_the_best_has_its_true_score(table):
    X, y = table()
    model = NestedDESVC(random_state=0).fit(X, y)
    results = model.cv_results_
    scores = np.array([results[f"split{fold}_test_score"] for fold in range(10)])
    assert results["dropped"].mean() > 0.7
    np.testing.assert_array_equal(results["dropped"], np.isnan(scores).any(axis=0))
    assert not results["dropped"][model.best_index_]
    assert results["rank_test_score"][model.best_index_] == 1
    expected = cross_val_score(SVC(**model.best_params_), X, y, cv=10)
    assert model.best_score_ == pytest.approx(expected.mean(), abs=0.004)
    assert model.best_score_ > NestedDESVC(method="grid").fit(X, y).best_score_ - 0.02


def test_a_race_has_one_result_for_any_jobs_and_across_a_resume(table):
    X, y = table(rows=150, classes=3)
    states = []
    model = NestedDESVC(n_jobs=1, random_state=1)._fit(X, y, on_step=states.append)
    threaded = NestedDESVC(n_jobs=3, random_state=1).fit(X, y)
    for other in threaded, NestedDESVC()._fit(X, y, resume=states[4]):
        assert other.cv_results_["params"] == model.cv_results_["params"]
        np.testing.assert_array_equal(other.predict_proba(X), model.predict_proba(X))


@pytest.mark.filterwarnings("ignore:`max_evaluations` ended")
@pytest.mark.parametrize("method", ["nested", "de", "grid"])
def test_a_resumed_search_can_have_a_larger_budget(table, method):
    X, y = table(rows=90)
    states, options = [], {"method": method, "cv": 3, "grid_size": (5, 5), "random_state": 0}
    first = NestedDESVC(max_evaluations=12, **options)._fit(X, y, on_step=states.append)
    more = NestedDESVC(max_evaluations=25, **options)._fit(X, y, resume=states[-1])
    pairs = more.cv_results_["params"]
    assert pairs[:12] == first.cv_results_["params"]
    assert len({tuple(pair.values()) for pair in pairs}) == 25


def test_a_grid_has_round_values_and_warns_if_it_is_cut_short(table):
    options = {"C_range": (0.1, 1000), "gamma_range": (1e-4, 1), "grid_size": (5, 5), "cv": 2}
    with pytest.warns(UserWarning, match="ended the grid after 20 of its 25 pairs"):
        model = NestedDESVC(method="grid", max_evaluations=20, **options).fit(*table(rows=60))
    assert set(model.cv_results_["param_C"]) == {0.1, 1, 10, 100, 1000}
    assert set(model.cv_results_["param_gamma"]) == {1e-4, 1e-3, 0.01, 0.1}


def test_too_little_time_gets_warnings(table, monkeypatch):
    monkeypatch.setattr(trials, "search_time", itertools.count(step=10.0).__next__)
    with pytest.warns(UserWarning, match="max_time") as caught:
        NestedDESVC(max_time=20, n_jobs=1).fit(*table(rows=60))
    messages = "".join(str(warning.message) for warning in caught)
    assert "though `max_time` is 20" in messages
    assert "allowed only 1 pair of" in messages


def test_score_follows_scoring(table):
    X, y = table(rows=90)
    model = NestedDESVC(cv=3, scoring="f1", C_range=(0.3, 0.3), random_state=0).fit(X, y)
    assert model.score(X, y) == f1_score(y, model.predict(X)) != np.mean(model.predict(X) == y)


def test_a_race_from_before_the_plateau_goes_on_evolving_gamma(table):
    X, y = table(rows=90)
    states = []
    NestedDESVC(cv=3, random_state=0)._fit(X, y, on_step=states.append)
    model = NestedDESVC(cv=3)._fit(X, y, resume=replace(states[0], plateau=False))
    assert len(set(model.cv_results_["param_gamma"])) >= 13  # the first, and two generations
    assert model.best_score_ == model.cv_results_["mean_test_score"].max()
