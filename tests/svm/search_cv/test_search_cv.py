"""`GridSearchCV` is the oracle for `SVMSearchCV`."""

import _thread
import pickle
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import loguniform
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris, make_friedman1
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RandomizedSearchCV,
    ShuffleSplit,
    cross_val_score,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

from facefront import SVMRandomizedSearchCV, SVMSearchCV
from facefront.svm.search_cv import decisions, fold, interrupts
from facefront.svm.solver import path

HAS_TEMPERATURE = "temperature" in CalibratedClassifierCV.__doc__  # from scikit-learn 1.8

pytestmark = pytest.mark.filterwarnings("error:.*handed to")

KERNELS = [
    {"kernel": ["linear"], "C": [1, 0.01]},
    {"kernel": ["rbf"], "C": [1, 30], "gamma": ["scale", "auto"]},
    {"kernel": ["poly"], "degree": [2, 3], "coef0": [0, 1]},
]
SIGMOID = {"kernel": ["sigmoid"], "C": [0.3, 30], "gamma": [0.003, "scale", 1], "coef0": [-0.5, 0]}


def compare(estimator, grid, X, y, *, atol=0.006, groups=None, **options):
    """Fit both searches, check that their results agree, and return ours."""
    options = {"cv": 3} | options
    ours = SVMSearchCV(estimator, grid, **options).fit(X, y, groups=groups)
    with warnings.catch_warnings(action="ignore"):
        theirs = GridSearchCV(estimator, grid, **options | {"n_jobs": 1}).fit(X, y, groups=groups)
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert set(vars(ours)) >= {name for name in vars(theirs) if not name.startswith("_")}
    for name, expected in theirs.cv_results_.items():
        actual = ours.cv_results_[name]
        if name.startswith("param"):
            assert list(actual) == list(expected)
            assert getattr(actual, "dtype", None) == getattr(expected, "dtype", None)
        elif name.startswith("mean") and not name.endswith("time"):
            np.testing.assert_allclose(actual, expected, atol=atol, err_msg=name)
    return ours


@pytest.mark.parametrize(("classes", "form"), [(2, np.asarray), (3, sparse.csr_matrix)])
def test_every_kernel_in_a_list_of_grids(table, classes, form):
    X, y = table(rows=200, classes=classes)
    search = compare(SVC(class_weight="balanced"), KERNELS, form(X), y)
    expected = SVC(class_weight="balanced", **search.best_params_).fit(form(X), y)
    assert type(search.best_estimator_) is SVC
    assert search.best_estimator_.get_params() == expected.get_params()
    again = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(again.decision_function(X), expected.decision_function(X))


@pytest.mark.parametrize("svm", [SVC(), SVR()], ids=["SVC", "SVR"])
def test_folds_too_large_to_hold_their_kernel(table, monkeypatch, svm):
    monkeypatch.setattr(decisions, "_MAX_PAIR_ROWS", 0)
    monkeypatch.setattr(decisions, "_MAX_QUICK_ROWS", 0)
    compare(svm, [*KERNELS, {"kernel": ["sigmoid"]}], *table(rows=200, classes=3))


def test_wide_features_and_training_rows_that_repeat(table):
    rows = np.random.default_rng(0).integers(150, size=(2, 170))
    cv = [(train, np.arange(150, 350)) for train in rows]
    grid = [*KERNELS, {"kernel": ["sigmoid"]}]
    compare(SVC(class_weight="balanced"), grid, *table(rows=350, classes=3, features=40), cv=cv)


def test_regression_with_every_kernel():
    X, y = make_friedman1(120, 5, random_state=0)
    grid = [kernel | {"epsilon": [0.5]} for kernel in KERNELS]
    scoring = ["r2", "neg_mean_absolute_error", "explained_variance"]
    compare(SVR(), grid, 2 * X - 1, y, scoring=scoring, refit="r2")


def test_regression_on_features_with_long_tails():
    generator = np.random.default_rng(0)
    X = generator.lognormal(sigma=1.5, size=(400, 12))
    y = np.log(X[:, :3]).sum(axis=1) + generator.normal(size=400)
    search = SVMSearchCV(SVR(kernel="linear"), {"C": [0.003, 0.01, 0.03]}, cv=8).fit(X, y)
    expected = cross_val_score(SVR(kernel="linear", C=0.03), X, y, cv=8)
    assert search.cv_results_["mean_test_score"][-1] == pytest.approx(expected.mean(), abs=0.002)


def test_a_pipeline_with_settings_of_its_own_and_several_scores(table):
    X, y = table(rows=200)
    pipeline = Pipeline([("scale", StandardScaler()), ("pca", PCA()), ("svm", SVC())])
    grid = {
        "scale": [MinMaxScaler(), "passthrough"],
        "pca__n_components": [2, 5],
        "svm__class_weight": [None, {0: 3}],
    }
    scoring = {"f1": "f1", "auc": "roc_auc", "kappa": make_scorer(cohen_kappa_score)}
    options = {"scoring": scoring, "refit": "auc", "return_train_score": True, "n_jobs": 2}
    search = compare(pipeline, grid, X, y, **options)
    assert search.best_score_ == search.cv_results_["mean_test_auc"].max()
    assert search.score(X, y) == search.scorer_["auc"](search.best_estimator_, X, y)


def test_a_frame_with_text_columns_text_labels_and_groups(table):
    X, y = table(rows=150)
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 0, "up", "down")}, index=-y)
    columns = make_column_transformer((StandardScaler(), ["a"]), (OneHotEncoder(), ["b"]))
    labels = pd.Series(np.array(["no", "yes"])[y], index=-y)
    options = {"cv": GroupKFold(3), "groups": np.arange(150) // 7}
    search = compare(make_pipeline(columns, SVC()), {"svc__C": [1, 9]}, frame, labels, **options)
    assert list(search.feature_names_in_) == ["a", "b"]
    assert list(search.classes_) == ["no", "yes"]


@pytest.mark.parametrize(("classes", "scoring"), [(2, "roc_auc"), (3, "accuracy")])
def test_scores_that_the_tolerance_decides_are_still_libsvms(classes, scoring):
    y = np.arange(120) % classes
    X = np.random.default_rng(0).normal(size=(120, 20)) + y[:, None] / 2
    grid = {"C": [0.01, 10], "gamma": [1e-6, 1, 5]}
    cv = [*ShuffleSplit(1, random_state=0).split(X), (np.r_[0:60], np.r_[60:120])]
    compare(SVC(), grid, X, y, scoring=scoring, cv=cv, atol=0.002)


def test_unscaled_features():
    X, y = load_breast_cancer(return_X_y=True)
    grid = [
        {"kernel": ["rbf", "poly"], "C": [1, 100]},
        {"kernel": ["linear"], "C": [0.01]},
    ]
    compare(SVC(), grid, X[::2], y[::2], atol=0.01)


def test_steps_are_fitted_once_for_each_fold_and_setting(table):
    sizes = []
    count = FunctionTransformer(lambda X, power: sizes.append(len(X)) or X**power)
    grid = {"f__kw_args": [{"power": 1}, {"power": 2}], "svm__C": [1, 2, 3]}
    SVMSearchCV(Pipeline([("f", count), ("svm", SVC())]), grid, refit=False).fit(*table(rows=100))
    assert sorted(sizes) == [20] * 10 + [80] * 10


@pytest.mark.parametrize("grid", [None, {"svc__C": [0.1, 1, 10]}])
def test_selecting_features_from_noise_scores_chance(grid):
    X, y = np.random.default_rng(0).normal(size=(100, 2000)), np.arange(100) % 2
    search = SVMSearchCV(make_pipeline(SelectKBest(k=20), SVC()), grid).fit(X, y)
    assert search.best_score_ < 0.65
    assert cross_val_score(SVC(), SelectKBest(k=20).fit_transform(X, y), y).mean() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
@pytest.mark.parametrize("regression", [False, True])
def test_without_a_grid_it_searches(table, steps, regression):
    X, y = make_friedman1(150, 5, random_state=0) if regression else table(rows=200)
    svm = SVR() if regression else SVC()
    estimator = make_pipeline(*steps, svm) if steps else svm
    search = SVMSearchCV(estimator).fit(X, y)
    expected = cross_val_score(clone(estimator).set_params(**search.best_params_), X, y).mean()
    assert search.best_score_ == pytest.approx(expected, abs=0.006)
    assert search.best_score_ >= cross_val_score(estimator, X, y).mean() - 0.01


@pytest.mark.parametrize(
    ("estimator", "grid", "cause"),
    [
        (LogisticRegression(), {"C": [1, 2]}, "the estimator LogisticRegression"),
        (SVC(), {"break_ties": [True, False]}, "3 of 6 fits .* break_ties=True"),
        (SVC(), {"kernel": ["poly"], "coef0": [-1]}, "coef0=-1"),
        (CalibratedClassifierCV(), {"cv": [2]}, "the estimator CalibratedClassifierCV"),
        (SVC(), {"kernel": [lambda A, B: A @ B.T]}, "kernel=<function"),
        (make_pipeline(SVC()), {"svc": [SVC(), LogisticRegression()]}, "LogisticRegression"),
    ],
)
def test_what_it_cannot_speed_up_goes_to_scikit_learn(table, estimator, grid, cause):
    with pytest.warns(UserWarning, match=f"(?=.*handed to).*{cause}"):
        compare(estimator, grid, *table(rows=200))


@pytest.mark.parametrize(
    ("svm", "classes"), [(SVC(), 2), (SVC(class_weight="balanced"), 4), (SVR(), 3)]
)
def test_a_sigmoid_kernel_reaches_libsvms_local_optimum(table, svm, classes):
    shuffled = ShuffleSplit(2, test_size=0.4, random_state=0)
    scoring = "neg_mean_absolute_error"
    compare(
        svm, SIGMOID, *table(rows=150, classes=classes), cv=shuffled, scoring=scoring, atol=0.01
    )


def test_fits_that_the_tolerance_decides_need_no_scikit_learn(monkeypatch):
    y = np.arange(120) % 3
    X = np.random.default_rng(0).normal(size=(120, 20)) + y[:, None] / 2
    monkeypatch.setattr(fold, "fit_interruptibly", None)
    grid = {"C": [0.1, 1, 10], "gamma": [1, 3, 10]}
    compare(SVC(), grid, X, y, atol=1e-12, error_score="raise")
    compare(SVC(), SIGMOID | {"C": [1]}, X, y, error_score="raise")


@pytest.mark.parametrize("seed", [0, np.random.RandomState(1)], ids=["int", "RandomState"])
@pytest.mark.parametrize("last", [SVC(), LogisticRegression()], ids=["fast", "handed over"])
def test_the_randomized_search_has_the_same_candidates(table, seed, last):
    pipeline = Pipeline([("pca", PCA()), ("last", last)])
    ranges = {"pca__n_components": [3, 6], "last__C": loguniform(0.01, 100)}
    warnings.filterwarnings("ignore", ".*handed to.*LogisticRegression")
    ours, theirs = (
        clone(search(pipeline, ranges, n_iter=5, cv=3, random_state=seed)).fit(*table(rows=200))
        for search in (SVMRandomizedSearchCV, RandomizedSearchCV)
    )
    assert ours.get_params(deep=False).keys() == theirs.get_params(deep=False).keys()
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    means = (search.cv_results_["mean_test_score"] for search in (ours, theirs))
    np.testing.assert_allclose(*means, atol=0.006)
    assert pickle.loads(pickle.dumps(ours)).best_params_ == ours.best_params_


@pytest.mark.parametrize("solver", ["randomized", "full"])
def test_pca_is_fitted_as_scikit_learn_fits_it(table, solver):
    pipeline = make_pipeline(PCA(svd_solver=solver, iterated_power=0, random_state=0), SVC())
    compare(pipeline, {"pca__n_components": [2, 6]}, *table(rows=200, features=40))


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("estimator", "prefix", "svm"),
    [
        (CalibratedClassifierCV(SVC(), cv=3), "", "estimator"),
        (
            make_pipeline(PCA(5), CalibratedClassifierCV(SVC())),
            "calibratedclassifiercv__",
            "estimator",
        ),
        (CalibratedClassifierCV(make_pipeline(PCA(5), SVC()), cv=3), "", "estimator__svc"),
    ],
    ids=["alone", "after steps", "around steps"],
)
def test_calibrated_svms(table, monkeypatch, classes, estimator, prefix, svm):
    monkeypatch.setattr(fold, "fit_interruptibly", None)
    grid = [
        {f"{prefix}{svm}__C": [0.01, 3], f"{prefix}ensemble": [True, False]},
        {f"{prefix}method": ["isotonic", *(["temperature"] if HAS_TEMPERATURE else [])]},
    ]
    options = {"scoring": ["accuracy", "neg_brier_score"], "refit": "accuracy", "cv": 2}
    X, y = table(rows=200, classes=classes)
    search = compare(estimator, grid, X, y, error_score="raise", return_train_score=True, **options)
    assert search.predict_proba(X).shape == (200, classes)


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize("error_score", [np.nan, 0])
def test_a_scorer_that_fails_costs_only_its_own_score(error_score):
    options = {"scoring": ["accuracy", "roc_auc"], "refit": "accuracy", "error_score": error_score}
    with pytest.warns(UserWarning, match="Scoring failed 6 times"):
        search = compare(SVC(), {"C": [0.001, 1]}, *load_iris(return_X_y=True), **options)
    assert search.best_params_ == {"C": 1}


def test_routed_groups_reach_the_splitter_and_the_scorer(table):
    def first_groups_accuracy(y, predicted, groups=None):
        return np.mean((y == predicted)[slice(None) if groups is None else groups == groups.min()])

    options = {"cv": GroupKFold(3), "groups": np.arange(150) // 7}
    with config_context(enable_metadata_routing=True):
        compare(SVC(), {"C": [1, 9]}, *table(rows=150), **options)
        scorer = make_scorer(first_groups_accuracy).set_score_request(groups=True)
        with pytest.warns(UserWarning, match="handed to.*groups"):
            compare(SVC(), {"C": [1, 9]}, *table(rows=150), scoring=scorer, **options)


@pytest.mark.filterwarnings("ignore:.*fits failed", "ignore:.*non-finite")
@pytest.mark.parametrize(("kernel", "offset"), [("rbf", 1.7e9), ("rbf", 3e7), ("linear", 1.7e9)])
def test_a_column_far_from_zero_gets_the_scores_of_scikit_learns_model(kernel, offset):
    X, y = load_iris(return_X_y=True)
    X[:, 0] += offset
    with pytest.warns(UserWarning, match="handed to.*scale them"):
        compare(SVC(kernel=kernel, gamma=0.5), {"C": [1]}, X, y, atol=0)


class Square(TransformerMixin, BaseEstimator):
    """It has no fitted attribute, so a pipeline that ends in it never counts as fitted."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X**2


def test_a_stateless_transformer_just_before_the_svm(table):
    compare(make_pipeline(StandardScaler(), Square(), SVC()), {"svc__C": [1, 9]}, *table(rows=150))


@pytest.mark.filterwarnings("ignore:(?s).*(fits failed|non-finite)")
def test_a_generator_of_folds_with_a_scorer_that_returns_a_dict(table):
    def scores(model, X, y):
        return {"right": model.score(X, y), "positive": model.predict(X).mean()}

    X, y = table(rows=200)
    ours, theirs = (
        search(SVC(), {"C": [1, -1, 9]}, scoring=scores, refit="right", cv=KFold(3).split(X))
        .fit(X, y)
        .cv_results_
        for search in (SVMSearchCV, GridSearchCV)
    )
    assert list(ours) == list(theirs)
    for name in ("mean_test_right", "mean_test_positive", "rank_test_right"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=0.006)


@pytest.mark.parametrize(
    "scorer",
    [
        lambda model, X, y: model[-1].n_support_.sum(),
        lambda model, X, y: getattr(model, "n_features_in_", 0),
        lambda model, X, y: int(type(model) is Pipeline),
        lambda model, X, y: len(str(model)),
        lambda model, X, y: model.score(X[::2], y[::2]),
        lambda model, X, y: int(model.score(X, y) > 0.7 and isinstance(model, Pipeline)),
    ],
)
def test_a_scorer_that_inspects_the_model_gets_the_real_one(table, scorer):
    pipeline = make_pipeline(StandardScaler(), SVC())
    with pytest.warns(UserWarning, match="handed to.*more of the model"):
        compare(pipeline, {"svc__C": [0.01, 3]}, *table(rows=150), scoring=scorer, atol=0)


def test_one_vs_one_decisions(table):
    svm, data = SVC(decision_function_shape="ovo"), table(rows=150, classes=3)
    compare(svm, {"C": [1, 9]}, *data)
    with pytest.warns(UserWarning, match="handed to.*ovo"):
        compare(svm, {"C": [1, 9]}, *data, scoring="top_k_accuracy", atol=0)


def test_callbacks_are_called_as_in_a_grid_search(table):
    pytest.importorskip("sklearn.callback")

    class Recorder:
        def __init__(self):
            self.tasks = []

        def setup(self, estimator, context):
            pass

        teardown = on_fit_task_end = setup

        def on_fit_task_begin(self, estimator, context):
            self.tasks.append(context.task_name)

    ours, theirs = Recorder(), Recorder()
    GridSearchCV(SVC(), {"C": [1]}).set_callbacks(theirs).fit(*table(rows=60))
    with pytest.warns(UserWarning, match="handed to.*callbacks"):
        SVMSearchCV(SVC(), {"C": [1]}).set_callbacks(ours).fit(*table(rows=60))
    assert ours.tasks == theirs.tasks != []


@pytest.mark.parametrize("error", [ValueError, IndexError, TypeError])
def test_a_bug_in_our_solver_raises(table, monkeypatch, error):
    def fail(*_):
        raise error("a bug")

    monkeypatch.setattr(path, "_advance", fail)
    with pytest.raises(error, match=r"^a bug$"):
        SVMSearchCV(SVC(), {"C": [1]}).fit(*table(rows=60))


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize("error_score", [np.nan, 0])
def test_a_failed_fit_gets_the_error_score(table, error_score):
    with pytest.warns(FitFailedWarning, match="3 fits failed out of 6"):
        search = compare(SVC(), {"C": [-1, 1]}, *table(rows=90), error_score=error_score)
    assert list(search.cv_results_["rank_test_score"]) == [2, 1]


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"C": [-1, 1]}, {"error_score": "raise"}, "'C' parameter of SVC"),
        ({"C": [-1]}, {}, "All the 5 fits failed"),
        ({"c": [1]}, {}, "Invalid parameter 'c'"),
        ({"C": [1]}, {"scoring": ["f1", "accuracy"]}, "`refit` must name one of"),
        ({"C": [1]}, {"scoring": "acuracy"}, "'scoring' parameter"),
        ({"C": [1]}, {"refit": lambda _: 1}, "must return a candidate's index"),
    ],
)
def test_bad_settings_are_refused(table, grid, options, message):
    with pytest.raises(ValueError, match=message):
        SVMSearchCV(SVC(), grid, **options).fit(*table(rows=60))


def test_verbose_prints_each_fit(table, capsys):
    SVMSearchCV(SVC(), {"C": [1, 2]}, cv=2, verbose=2).fit(*table(rows=60))
    first, *fits = capsys.readouterr().out.splitlines()
    assert first == "Fitting 2 folds for each of 2 candidates, totalling 4 fits"
    assert [line[:16] for line in fits[::3]] == ["[CV 1/2] END C=1", "[CV 2/2] END C=2"]


def test_a_fit_that_reaches_our_iteration_limit_gets_a_warning(table, monkeypatch):
    monkeypatch.setattr(path, "MIN_STEP_LIMIT", 1)
    monkeypatch.setattr(path, "STEP_LIMIT_PER_POINT", 0)
    with pytest.warns(ConvergenceWarning, match="2 of 2 fits reached the solver's iteration limit"):
        SVMSearchCV(SVC(kernel="linear"), {"C": [1000]}, cv=2, refit=False).fit(*table())


@pytest.mark.parametrize("coef0", [0, -1])
def test_a_fit_that_would_never_end_stops_with_a_warning(coef0, monkeypatch):
    monkeypatch.setattr(interrupts, "LIBSVM_MAX_ITER", 10**5)
    X, y = np.random.default_rng(0).normal(100, 30, (80, 2)), np.arange(80) % 2
    search = SVMSearchCV(SVC(kernel="poly", gamma=1, coef0=coef0), {"C": [100]}, cv=2)
    with pytest.warns(UserWarning, match="terminated early|iteration limit|handed to") as caught:
        search.fit(X, y)
    assert any("terminated early" in str(warning.message) for warning in caught)
    assert search.best_estimator_.max_iter == -1


def test_ctrl_c_ends_a_wait_for_libsvm(table, monkeypatch):
    release = threading.Event()

    def stuck(*_):
        _thread.interrupt_main()
        release.wait(60)

    monkeypatch.setattr(SVC, "fit", stuck)
    with pytest.raises(KeyboardInterrupt):
        SVMSearchCV(SVC(), {"C": [1]}).fit(*table(rows=60))
    release.set()


def test_a_solver_that_pauses_for_ctrl_c_goes_on_where_it_was(table, monkeypatch):
    X, y = table(rows=200, classes=3)
    search = SVMSearchCV(SVC(), {"C": [0.1, 10, 1000]}, scoring="top_k_accuracy", refit=False)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    monkeypatch.setattr(path, "WORK_PER_CALL", 0)
    np.testing.assert_array_equal(search.fit(X, y).cv_results_["mean_test_score"], expected)


def test_wide_features_with_one_column_that_spans_far_more_than_the_rest(table):
    X, y = table(rows=120, features=300)
    X[:, 0] = 1e5 * (np.arange(120) % 4)
    X[:, 1] += 9 * y
    with pytest.warns(UserWarning, match="handed to.*scale them"):
        compare(SVC(gamma=0.003), {"C": [1]}, X, y, atol=0)


@pytest.mark.parametrize("max_pair_rows", [0, 1000])
@pytest.mark.parametrize("classes", [2, 3])
def test_balanced_weights_under_a_small_c(table, monkeypatch, classes, max_pair_rows):
    monkeypatch.setattr(decisions, "_MAX_PAIR_ROWS", max_pair_rows)
    grid = {"C": [0.001, 0.01, 0.1], "gamma": [0.001, 0.02]}
    compare(SVC(class_weight="balanced"), grid, *table(rows=230, classes=classes))
