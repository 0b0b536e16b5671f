"""The default search on data large enough for subsamples, fewer folds and on-demand kernels."""

import tracemalloc
import warnings

import numpy as np
import pytest
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit, cross_val_score
from sklearn.svm import SVC, SVR

from facefront import NestedDESVC, NestedDESVR, load, save
from facefront.svm.folds import check_targets, make_folds
from facefront.svm.subsamples import draw_subsamples

pytestmark = pytest.mark.filterwarnings("ignore:the best")


def waves(rows, classes=2):
    """Bands between wavy lines, with a little noise; for no `classes`, the height above them."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (rows, 3))
    height = X[:, 1] + 0.3 * np.sin(4 * X[:, 0]) + rng.normal(0, 0.03, rows)
    if classes is None:
        return X, height
    return X, np.digitize(height, np.linspace(-1, 1, classes + 1)[1:-1])


@pytest.mark.parametrize("cv", [10, 2, KFold(5, shuffle=True, random_state=0), TimeSeriesSplit()])
def test_a_subsample_trains_only_on_rows_that_its_folds_train_on(cv):
    origin = np.arange(12_000) % 6000  # the second half are copies
    y = (origin % 10 == 0) + 2 * (origin % 1000 == 1)
    targets = check_targets(y, False, origin=origin)
    with warnings.catch_warnings(action="ignore"):  # of the rare class
        folds = make_folds(targets, cv, np.zeros((len(y), 1)), None).thin()
    samples = draw_subsamples(targets, folds, seed=0)
    assert len(samples[0].train) == 1000
    for sample in samples:
        assert set(samples[0].train) <= set(sample.train)
        assert set(y[sample.train]) == {0, 1, 2}
        assert np.mean(y[sample.train] == 1) == pytest.approx(0.1, abs=0.03)
        for fold, held_out in enumerate(sample.held_out):
            assert folds.weights[fold, sample.train].all()
            assert set(held_out) <= set(folds.held_out[fold]) - set(origin[sample.train])


@pytest.mark.slow
def test_one_pair_sees_all_rows_and_its_score_is_that_of_scikit_learn(tmp_path):
    X, y = waves(10_000)
    model = NestedDESVC(n_jobs=1, random_state=0).fit(X, y)
    subsample = model.cv_results_["subsample"]
    assert np.flatnonzero(subsample == 0).tolist() == [model.best_index_]
    assert set(subsample) == {1000, 2236, 5000, 0}
    folds = list(StratifiedKFold(10).split(X, y))
    svc = SVC(**model.best_params_)
    expected = cross_val_score(svc, X, y, cv=[folds[0], folds[4], folds[9]])
    assert model.n_splits_ == 3
    assert model.best_score_ == pytest.approx(expected.mean(), abs=1e-3)
    assert model.best_score_ > 0.98
    assert np.mean(model.predict(X) == svc.fit(X, y).predict(X)) > 0.999
    resumed = NestedDESVC(n_jobs=2)._fit(X, y, resume=model._fitted.search)
    np.testing.assert_array_equal(resumed.predict_proba(X), model.predict_proba(X))
    save(model, tmp_path / "model.safetensors")
    assert load(tmp_path / "model.safetensors").best_params_ == model.best_params_


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 6, None])
def test_a_kernel_computed_on_demand_gives_the_model_of_libsvm_in_little_memory(classes):
    X, y = waves(6000, classes)
    options = {"C_range": (3, 3), "gamma_range": (2, 2), "cv": 2, "n_jobs": 1}
    model = (NestedDESVC if classes else NestedDESVR)(max_evaluations=1, **options).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 6000**2 / 2
    peer = (SVC(C=3, gamma=2) if classes else SVR(C=3, gamma=2, epsilon=model.epsilon_)).fit(X, y)
    method = "decision_function" if classes == 2 else "predict"
    ours, theirs = getattr(model, method)(X[:500]), getattr(peer, method)(X[:500])
    np.testing.assert_allclose(ours, theirs, atol=0.01)


@pytest.mark.slow
def test_a_search_on_subsamples_has_one_result_for_any_jobs_and_across_a_resume():
    X, y = waves(4500)
    states, options = [], {"cv": 3, "C_range": (0.5, 20)}
    model = NestedDESVC(n_jobs=1, random_state=1, **options)._fit(X, y, on_step=states.append)
    others = [NestedDESVC(**options)._fit(X, y, resume=states[step]) for step in (8, -1)]
    for other in NestedDESVC(n_jobs=3, random_state=1, **options).fit(X, y), *others:
        assert other.cv_results_["params"] == model.cv_results_["params"]
        np.testing.assert_array_equal(other.predict_proba(X), model.predict_proba(X))


@pytest.mark.slow
def test_too_little_time_for_all_rows_gives_the_model_of_a_subsample():
    X, y = waves(3500)
    with pytest.warns(UserWarning, match="all 3,500 rows, so the model is trained on 1,000"):
        model = NestedDESVC(max_time=1e-9, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.support_vectors_, X[model.support_])
    assert np.mean(model.predict_proba(X).argmax(axis=1) == y) > 0.85
    model.set_params(max_time=None)._fit(X, y, resume=model._fitted.search)
    assert model.cv_results_["subsample"][model.best_index_] == 0


def test_ctrl_c_in_fit_is_not_swallowed():
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        NestedDESVC()._fit(*waves(100), on_step=interrupt)
