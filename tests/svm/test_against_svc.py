"""scikit-learn's SVC is the oracle for models, and its model selection for scores."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    StratifiedGroupKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.svm import SVC

from facefront import NestedDESVC

pytestmark = pytest.mark.filterwarnings("ignore:the best")


def fixed(C, gamma, **options):
    return NestedDESVC(C_range=(C, C), gamma_range=(gamma, gamma), max_evaluations=1, **options)


def fold_scores(model):
    return np.array([model.cv_results_[f"split{k}_test_score"][0] for k in range(model.n_splits_)])


def assert_same_model(model, svc, X):
    np.testing.assert_allclose(model.decision_function(X), svc.decision_function(X), atol=1e-2)
    np.testing.assert_allclose(model.intercept_, svc.intercept_, atol=1e-2)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("C", "gamma"), [(0.01, 0.1), (1, 0.05), (30, 2), (1000, 0.003)])
def test_models_and_fold_scores_equal_svcs(table, classes, weighted, C, gamma):
    X, y = table(classes=classes)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y)) if weighted else None
    class_weight = "balanced" if weighted else None
    model = fixed(C, gamma, cv=5, class_weight=class_weight).fit(X, y, sample_weight=weights)
    svc = SVC(C=C, gamma=gamma, class_weight=class_weight, tol=1e-5)
    expected = cross_val_score(svc, X, y, cv=5, params={"sample_weight": weights})
    assert np.abs(fold_scores(model) - expected).sum() * len(y) / 5 < 1.5  # a row on the boundary
    new, _ = table(seed=1)
    decisions = svc.fit(X, y, sample_weight=weights).decision_function(new)
    np.testing.assert_allclose(model.decision_function(new), decisions, atol=1e-2)
    # The intercept is the decision far from all rows, which only the oracle's own tol pins down.
    model.set_params(tol=svc.tol).fit(X, y, sample_weight=weights)
    assert_same_model(model, svc, new)


@pytest.mark.slow
@pytest.mark.parametrize("memory_gb", [None, 0.01])
def test_more_support_vectors_than_one_block_holds(table, memory_gb):
    X, y = table(rows=2600, features=40)
    y[::2] = np.random.default_rng(0).integers(2, size=1300)
    model = fixed(100, 0.012, cv=2, memory_gb=memory_gb).fit(X, y)
    assert model._fitted.search.storage == ("rows" if memory_gb else "matrix")
    assert len(model.support_) > 2048
    assert_same_model(model, SVC(C=100, gamma=0.012).fit(X, y), X[:600] + 0.1)


def test_the_fitted_attributes_are_svcs(table):
    X, y = table(classes=4)
    names = np.array(["d", "a", "c", "b"])[y]
    options = {"class_weight": {"a": 2.0, "c": 0.5}, "tol": 1e-6}
    model = fixed(3, 0.1, **options).fit(X, names)
    svc = SVC(C=3, gamma=0.1, **options).fit(X, names)
    for name in ("classes_", "support_", "n_support_"):
        np.testing.assert_array_equal(getattr(model, name), getattr(svc, name))
    for name in ("support_vectors_", "dual_coef_", "intercept_"):
        np.testing.assert_allclose(getattr(model, name), getattr(svc, name), atol=1e-3)
    np.testing.assert_array_equal(model.predict(X + 1), svc.predict(X + 1))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_grid_with_its_seeded_and_free_solutions_equals_grid_search(table, classes):
    X, y = table(rows=200, classes=classes)
    model = NestedDESVC(method="grid", cv=4, grid_size=(7, 3), gamma_range=(0.01, 1)).fit(X, y)
    pairs = [{name: [value] for name, value in p.items()} for p in model.cv_results_["params"]]
    search = GridSearchCV(SVC(), pairs, cv=4).fit(X, y)
    assert sorted(set(model.cv_results_["param_gamma"])) == pytest.approx([0.01, 0.1, 1])
    for column in ("mean_test_score", "std_test_score"):
        np.testing.assert_allclose(
            model.cv_results_[column], search.cv_results_[column], atol=0.006
        )
    assert model.best_score_ == pytest.approx(search.best_score_, abs=0.006)
    assert model.cv_results_["rank_test_score"][model.best_index_] == 1


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "cv",
    [
        GroupKFold(4),
        LeaveOneOut(),
        RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0),
        ShuffleSplit(3, train_size=0.5, test_size=0.3, random_state=0),
        TimeSeriesSplit(3),
        [(np.r_[0:40, 0:20], np.arange(30, 60))],  # rows drawn twice, and rows on both sides
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter(table, classes, cv):
    X, y = table(rows=60, classes=classes)
    groups = np.arange(60) // 5 if isinstance(cv, GroupKFold) else None
    expected = cross_val_score(SVC(C=2, gamma=0.1), X, y, cv=cv, groups=groups)
    np.testing.assert_allclose(fold_scores(fixed(2, 0.1, cv=cv).fit(X, y, groups)), expected)


def test_with_groups_an_integer_means_stratified_group_folds(table):
    X, y = table()
    groups = np.random.default_rng(0).integers(40, size=len(y))
    expected = cross_val_score(SVC(gamma=0.1), X, y, cv=StratifiedGroupKFold(5), groups=groups)
    np.testing.assert_allclose(fold_scores(fixed(1, 0.1, cv=5).fit(X, y, groups)), expected)


def test_a_fold_that_lacks_a_class_trains_on_the_rest(table):
    X, y = table(rows=90, classes=3)
    cv = [(np.flatnonzero(y != absent)[::2], np.arange(1, 90, 2)) for absent in range(3)]
    expected = cross_val_score(SVC(gamma=0.1), X, y, cv=cv)
    np.testing.assert_allclose(fold_scores(fixed(1, 0.1, cv=cv).fit(X, y)), expected)


def wrong_rows_first_feature(model, X, y):
    return -np.abs(X[model.predict(X) != y, 0]).sum()


AVERAGED = [
    f"{s}_{a}" for s in ("precision", "recall", "f1") for a in ("macro", "micro", "weighted")
]
ANY_CLASSES = ["balanced_accuracy", "matthews_corrcoef", "jaccard_macro", *AVERAGED]
TWO_CLASSES = ["precision", "recall", "f1", "roc_auc", "average_precision"]


@pytest.mark.filterwarnings("ignore:Precision is ill-defined")
@pytest.mark.parametrize(
    ("classes", "scoring"),
    [(2, scoring) for scoring in TWO_CLASSES]
    + [(4, scoring) for scoring in ANY_CLASSES]
    + [(3, make_scorer(cohen_kappa_score)), (2, wrong_rows_first_feature)],
)
def test_any_scorer(table, classes, scoring):
    X, y = table(rows=120, classes=classes)
    expected = cross_val_score(SVC(gamma=0.1, tol=1e-6), X, y, cv=4, scoring=scoring)
    model = fixed(1, 0.1, cv=4, scoring=scoring, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(fold_scores(model), expected)


def test_wide_sparse_rows_stay_sparse():
    X = sparse.random(200, 5000, density=0.004, format="csr", random_state=0)
    y = X[:, :2500].sum(axis=1).A1 > X[:, 2500:].sum(axis=1).A1
    model = fixed(10, 0.05).fit(X.tocsc(), y)
    svc = SVC(C=10, gamma=0.05).fit(X, y)
    assert sparse.issparse(model.support_vectors_)
    assert_same_model(model, svc, X * 1.1)
    assert_same_model(model, svc, X.toarray())


def test_copies_train_with_their_original_and_are_never_scored(table):
    X, y = table(rows=90)
    origin = np.tile(np.arange(90), 3)
    copies = X[origin] + np.random.default_rng(0).normal(size=(270, 8)) * (np.c_[0:270] >= 90)
    splits = list(ShuffleSplit(4, test_size=0.3, random_state=0).split(X))
    with_copies = [(np.flatnonzero(np.isin(origin, train)), test) for train, test in splits]
    expected = cross_val_score(SVC(gamma=0.1), copies, y[origin], cv=with_copies)
    model = fixed(1, 0.1, cv=splits)._fit(copies, y[origin], origin=origin)
    np.testing.assert_allclose(fold_scores(model), expected)
    assert_same_model(model, SVC(gamma=0.1).fit(copies, y[origin]), X)
    plain = fixed(1, 0.1, cv=with_copies).fit(copies, y[origin])
    np.testing.assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=2e-3)
