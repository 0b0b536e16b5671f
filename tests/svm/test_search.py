import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine, make_moons

from facefront import NestedDESVC
from facefront.svm import distances

pytestmark = pytest.mark.filterwarnings("ignore:the best", "ignore:`max_")


def assert_same_result(model, other, X):
    for column in ("param_C", "param_gamma", "mean_test_score"):
        np.testing.assert_array_equal(model.cv_results_[column], other.cv_results_[column])
    np.testing.assert_array_equal(model.predict_proba(X), other.predict_proba(X))


@pytest.mark.parametrize("method", ["nested", "de", "grid"])
@pytest.mark.parametrize("memory_gb", [None, 2e-4])
def test_a_seed_gives_one_result_for_any_jobs_and_across_a_resume(table, method, memory_gb):
    X, y = table(rows=250)
    options = {"method": method, "cv": 3, "C_range": (0.1, 10), "max_evaluations": 65}
    options |= {"memory_gb": memory_gb}
    states = []
    model = NestedDESVC(n_jobs=1, random_state=3, **options)._fit(X, y, on_step=states.append)
    assert states[-1].evaluations == len(model.cv_results_["params"]) == 65
    assert states[0].storage == ("rows" if memory_gb else "matrix")
    assert_same_result(model, NestedDESVC(n_jobs=4, random_state=3, **options).fit(X, y), X)
    for state in states[2], states[-1]:
        later = []
        resumed = NestedDESVC(n_jobs=2, **options)._fit(X, y, resume=state, on_step=later.append)
        assert_same_result(model, resumed, X)
        assert len(later) == len(states) - len(state.sweep_ends)


@pytest.mark.slow
def test_more_jobs_share_a_large_fit_and_one_matrix(table):
    X, y = table(rows=9000, features=150)
    options = {"cv": 3, "C_range": (1, 1), "gamma_range": (0.003, 0.01), "max_evaluations": 2}
    models, peaks = [], []
    for jobs in (1, 4):
        tracemalloc.start()
        models.append(NestedDESVC(n_jobs=jobs, random_state=0, **options).fit(X, y))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert_same_result(*models, X[:600])
    assert 4 * 9000**2 < min(peaks) <= max(peaks) < 1.2 * 4 * 9000**2


@pytest.mark.slow
def test_the_row_cache_keeps_to_its_budget_and_gives_the_same_model(table):
    X, y = table(rows=6000, classes=3)
    options = {"cv": 2, "C_range": (1, 1), "gamma_range": (0.1, 0.1), "max_evaluations": 1}
    whole = NestedDESVC(**options).fit(X, y)
    NestedDESVC(memory_gb=0.001, **options).fit(X[:900], y[:900])  # compiles, outside the count
    tracemalloc.start()
    cached = NestedDESVC(memory_gb=0.03, **options).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.03e9 + 25e6 < 4 * 6000**2  # with the thread's own scratch
    assert cached.best_score_ == pytest.approx(whole.best_score_, abs=1e-3)
    np.testing.assert_allclose(cached.predict_proba(X), whole.predict_proba(X), atol=5e-3)


def test_the_default_budget_follows_free_memory_and_a_resume_keeps_its_storage(table, monkeypatch):
    X, y = table(rows=600)
    model = NestedDESVC(cv=2, max_evaluations=2)
    whole = model.fit(X, y)._fitted.search
    with monkeypatch.context() as patch:
        patch.setattr(distances, "available_memory", lambda: 10**6)
        cached = model.fit(X, y)._fitted.search
        with pytest.raises(ValueError, match="free some memory"):
            model._fit(X, y, resume=whole)
    assert (whole.storage, cached.storage) == ("matrix", "rows")
    assert model._fit(X, y, resume=cached)._fitted.search.cache_rows == cached.cache_rows


def test_a_grid_tries_a_fixed_value_once(table):
    results = NestedDESVC(method="grid", cv=3, C_range=(2, 2)).fit(*table(rows=60)).cv_results_
    assert results["param_C"].tolist() == [2] * 10


def test_nesting_tries_many_values_of_c_under_each_gamma(table):
    results = (
        NestedDESVC(cv=3, max_evaluations=240, random_state=0).fit(*table(rows=100)).cv_results_
    )
    assert set(np.unique(results["param_gamma"], return_counts=True)[1]) == {10}
    assert len(results["params"]) == 240
    assert 2**-3 <= results["param_C"].min() < results["param_C"].max() <= 2**10


@pytest.mark.parametrize("method", ["nested", "de", "grid"])
def test_a_good_enough_score_ends_the_search(table, method):
    X, y = table()
    options = {"method": method, "cv": 3, "max_evaluations": 100, "random_state": 0}
    scores = NestedDESVC(**options).fit(X, y).cv_results_["mean_test_score"]
    model = NestedDESVC(target_score=scores.max(), **options).fit(X, y)
    np.testing.assert_array_equal(
        model.cv_results_["mean_test_score"], scores[: scores.argmax() + 1]
    )
    resumed = NestedDESVC(target_score=scores.max(), **options)
    assert_same_result(model, resumed._fit(X, y, resume=model._fitted.search), X)


@pytest.mark.parametrize("method", ["nested", "de", "grid"])
def test_time_that_has_run_out_still_gives_a_model_and_counts_across_a_resume(table, method):
    X, y = table()
    model = NestedDESVC(method=method, cv=3, max_time=1e-9).fit(X, y)
    state = model._fitted.search
    assert state.evaluations == 1
    model.set_params(max_time=1000)._fit(X, y, resume=replace(state, seconds=1000.0))
    assert model._fitted.search.evaluations == 1


@pytest.mark.parametrize(
    "data",
    [
        load_wine(return_X_y=True),
        load_breast_cancer(return_X_y=True),
        make_moons(300, noise=0.25, random_state=0),
    ],
    ids=["wine", "cancer", "moons"],
)
def test_the_defaults_match_a_fine_grid_on_unscaled_tables(data):
    grid = NestedDESVC(method="grid", grid_size=(14, 14)).fit(*data)
    assert NestedDESVC(random_state=0).fit(*data).best_score_ > grid.best_score_ - 0.012


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_the_default_range_of_gamma_follows_the_scale_of_the_data(table, scale):
    X, y = table()
    model = NestedDESVC(cv=3, max_evaluations=12, random_state=0)
    gamma, score = model.fit(X, y).best_params_["gamma"], model.best_score_
    assert model.fit(X * scale, y).best_params_["gamma"] * scale**2 == pytest.approx(gamma, 0.01)
    assert model.best_score_ == pytest.approx(score, abs=0.01)
