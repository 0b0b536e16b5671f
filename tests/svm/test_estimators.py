import threading
from concurrent.futures import CancelledError

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_classifiers_train, parametrize_with_checks

from facefront import NestedDESVC, NestedDESVR
from facefront.compute import threads

pytestmark = pytest.mark.filterwarnings("ignore:the best", "ignore:classes with fewer rows")

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "as for SVC, and repeats change the folds",
    "check_sample_weight_equivalence_on_sparse_data": "as for SVC, and repeats change the folds",
    "check_classifiers_train": "near the boundary the likeliest class need not win the vote",
}


def quick(**options):
    return NestedDESVC(**{"cv": 3, "max_evaluations": 12, "random_state": 0} | options)


@pytest.mark.slow
@parametrize_with_checks(
    [quick(), NestedDESVR(cv=3, random_state=0)], expected_failed_checks=lambda _: EXCEPTIONS
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_the_check_on_training_passes_but_for_probabilities(monkeypatch):
    monkeypatch.delattr(NestedDESVC, "predict_proba")
    check_classifiers_train("NestedDESVC", quick())


FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "float16": lambda X: X.astype(np.float16),
    "uint8": lambda X: X.astype(np.uint8),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "list": np.ndarray.tolist,
    "DataFrame": lambda X: pd.DataFrame(X).convert_dtypes().add_prefix("x"),
    "csr_matrix": sparse.csr_matrix,
    "coo_array": lambda X: sparse.coo_array(X.astype(int)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_model(table, form):
    X, y = table(rows=100)
    X = np.clip(np.round(10 * X + 15), 0, 255)
    expected = quick().fit(X, y).decision_function(X)
    given = FORMS[form](X)
    np.testing.assert_array_equal(quick().fit(given, y).decision_function(given), expected)


def test_each_estimator_has_only_its_own_parameters():
    classifier, regressor = NestedDESVC().get_params(), NestedDESVR().get_params()
    assert classifier.keys() ^ regressor.keys() == {"class_weight", "epsilon"}
    assert repr(NestedDESVR(cv=3)) == "NestedDESVR(cv=3)"
    with pytest.raises(TypeError, match="epsilon"):
        NestedDESVC(epsilon=0.1)


def test_it_works_in_a_pipeline(table):
    X, y = table()
    assert make_pipeline(StandardScaler(), quick()).fit(X, y).score(X, y) > 0.85


def test_near_copies_in_groups_score_near_chance():
    generator = np.random.default_rng(0)
    groups = np.repeat(np.arange(20), 5)
    X = generator.normal(size=(20, 30))[groups] + generator.normal(0, 0.01, (100, 30))
    y = generator.permutation(20)[groups] % 2
    shuffled = generator.permutation(100)
    X, y, groups = X[shuffled], y[shuffled], groups[shuffled]
    assert quick().fit(X, y).best_score_ > 0.95
    assert quick().fit(X, y, groups=groups).best_score_ < 0.75
    with config_context(enable_metadata_routing=True):
        model = quick().set_fit_request(groups=True)
        outer = cross_validate(
            model, X, y, cv=GroupKFold(4), params={"groups": groups}, return_estimator=True
        )
    assert np.mean([fitted.best_score_ for fitted in outer["estimator"]]) < 0.75
    assert outer["test_score"].mean() < 0.75


def test_points_with_both_labels_and_a_vast_c_end_with_a_warning():
    X = np.tile(np.random.default_rng(0).normal(size=(100, 2)), (2, 1))
    y = np.repeat([0, 1], 100)
    with pytest.warns(ConvergenceWarning, match="iteration limit was reached"):
        model = quick(C_range=(1, 1e12), max_evaluations=6).fit(X, y)
    assert not model.cv_results_["converged"].all()
    assert np.isfinite(model.predict_proba(X)).all()


def test_a_solve_notices_that_it_was_cancelled(table, monkeypatch):
    closed = threading.Event()
    closed.set()
    with monkeypatch.context() as patch, pytest.raises(CancelledError):
        quick(n_jobs=1)._fit(
            *table(),
            on_step=lambda _: patch.setattr(threads._worker, "closed", closed, False),
        )


def test_a_score_no_better_than_guessing_gets_a_warning():
    X, y = np.random.default_rng(0).normal(size=(300, 4)), np.arange(300) % 50 == 0
    with pytest.warns(UserWarning, match=r"no better than always guessing .* \(0.98\)"):
        quick().fit(X, y)


def test_an_optimum_on_an_edge_gets_a_warning(table):
    model = quick(method="grid", grid_size=(3, 3), C_range=(0.01, 1), gamma_range=(1e-4, 0.01))
    with pytest.warns(UserWarning, match="the top of C_range and the top of gamma_range"):
        model.fit(*table())


def test_a_class_with_fewer_rows_than_folds_is_named(table):
    X, y = table(rows=60)
    names = np.array(["cat", "dog", "emu"])[np.r_[2, 2, y[2:]]]
    with pytest.warns(UserWarning, match="fewer rows than the 5 folds: 'emu' has 2;"):
        assert quick(cv=5).fit(X, names).n_splits_ == 5
    with pytest.warns(UserWarning, match="'a' has 3, 'b' has 3; using 3 folds"):
        assert quick(cv=10).fit(X[:6], list("ababab")).n_splits_ == 3


def test_rows_that_are_all_equal_give_the_most_frequent_class():
    model = quick().fit(np.ones((30, 2)), np.arange(30) % 3 == 0)
    assert not model.predict([[1, 1]])[0]
    assert model.predict_proba([[1, 1]])[0, 1] == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.parametrize(
    ("form", "column"), [("Fortran", "5"), ("csr_matrix", "5"), ("DataFrame", "'x5'")]
)
@pytest.mark.parametrize(("value", "text"), [(np.nan, "NaN"), (-np.inf, "-inf"), (1e30, "1e.30")])
def test_an_unusable_value_is_located(table, form, column, value, text):
    X, y = table(rows=30)
    model = quick().fit(FORMS[form](X), y)
    X[17, 5] = value
    for call in model.predict, lambda X: model.fit(X, y):
        with pytest.raises(ValueError, match=f"{text} in row 17, column {column}"):
            call(FORMS[form](X))


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": ["cat"] * 30}, "only one class, 'cat'"),
        ({"sample_weight": np.r_[1, -1, np.ones(28)]}, "row 1 has -1"),
        ({"sample_weight": np.arange(30) % 2}, "every sample weight of the class '0' is zero"),
        ({"groups": np.arange(29)}, r"groups must have the shape \(30,\)"),
        ({"groups": np.zeros(30)}, "all rows are in one group"),
        ({"origin": np.roll(np.arange(30), 1)}, "its own origin"),
        ({"X": np.zeros((1001, 1)), "y": np.arange(1001)}, "1,001 classes, past the limit"),
        ({"X": sparse.csr_array((30, 10**6 + 1))}, "1,000,001 features, past the limit"),
    ],
)
def test_bad_data_is_refused_by_name(table, data, message):
    with pytest.raises(ValueError, match=message):
        quick()._fit(**{"X": table(rows=30)[0], "y": np.arange(30) % 2} | data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "random"}, "`method` must be"),
        ({"C_range": (10, 1)}, "`C_range` must be"),
        ({"gamma_range": "scale"}, "`gamma_range` must be"),
        ({"grid_size": 10}, "`grid_size` must be"),
        ({"max_evaluations": 0}, "`max_evaluations` must be"),
        ({"max_time": np.nan}, "`max_time` must be"),
        ({"class_weight": {0: -1}}, "`class_weight` must be"),
        ({"tol": None}, "`tol` must be"),
        ({"tol": 0}, "`tol` must be"),
        ({"cv": 1}, "at least 2 folds"),
        ({"cv": []}, "at least one split"),
        ({"scoring": ["f1", "accuracy"]}, "`scoring` must be"),
        ({"scoring": "acuracy"}, "'acuracy' is not a valid scoring"),
        ({"scoring": lambda model, X, y: model.score(X + 1, y)}, "only about the X"),
        ({"memory_gb": 1e-6}, "need at least .* GB"),
    ],
)
def test_bad_settings_are_refused_by_name(table, options, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(*table(rows=30))
