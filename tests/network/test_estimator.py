from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from facefront import ParetoNetClassifier, WindowNormalizer, load, save
from facefront.network.experiment import LabeledRows, PaperExperiment
from facefront.network.options import NetworkSettings

SPLIT = np.repeat(["train", "val", "test", "extern"], [120, 40, 40, 40])


def small(**parameters):
    defaults = {"population": 4, "generations": 3, "iterations": 30, "n_jobs": 1, "random_state": 0}
    return ParetoNetClassifier(**defaults | parameters)


@pytest.fixture(scope="module", params=[True, False], ids=["paper", "guided"])
def model(request, blobs):
    return small(paper=request.param, generations=15, dense_start=4).fit(*blobs, split=SPLIT)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the chosen network errs")
@parametrize_with_checks([small(population=2, generations=1, dense_start=1, weight_decay=0.01)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_front_reports_the_errors_of_its_predictions(model, blobs):
    images, labels = blobs
    wrong = model.predict(images) != labels
    assert model.chosen_.error == {
        "fit": wrong[:160].mean(),
        "test": wrong[160:200].mean(),
        "extern": wrong[200:].mean(),
    }
    assert model.chosen_.error["extern"] <= 0.15
    sizes = [each.hidden if model.paper else each.weights for each in model.front_]
    assert np.all(np.diff(sizes) > 0)
    fit_errors = [rated.error["fit"] for rated in model.front_]
    if model.paper:
        assert np.all(np.diff(fit_errors) < 0)
    else:  # the front is sorted by the penalized loss, which a count of errors follows only roughly
        assert fit_errors[-1] < fit_errors[0] / 4


@pytest.mark.filterwarnings("ignore:the chosen network errs")
def test_test_only_chooses_and_extern_does_nothing(model, blobs):
    def refitted(rows):
        images, labels = (array.copy() for array in blobs)
        images[rows], labels[rows] = -images[rows], labels[rows][::-1]
        return clone(model).fit(images, labels, split=SPLIT)

    def weights(fitted):
        return [each.network.parameters() for each in fitted.front_]

    np.testing.assert_equal(weights(refitted(slice(160, None))), weights(model))
    other = refitted(slice(200, None))
    np.testing.assert_array_equal(
        other.decision_function(blobs[0]), model.decision_function(blobs[0])
    )


def test_a_network_that_only_guesses_is_warned_of():
    with pytest.warns(UserWarning, match="no better than always guessing"):
        small(generations=0).fit(np.ones((60, 2)), np.arange(60) % 3)


def test_select_gives_a_copy_that_predicts_with_another_network():
    table, labels = load_breast_cancer(return_X_y=True)
    split = np.resize(["train", "train", "val", "test", "extern"], len(table))
    fitted = small(paper=True, cost="connections", generations=30, dense_start=2).fit(
        table, labels, split=split
    )
    best, cheapest = fitted.chosen_, fitted.select(max_error=1)
    assert cheapest.chosen_ is fitted.front_[0] is not best
    assert fitted.chosen_ is best
    accuracy = cheapest.score(table[split == "extern"], labels[split == "extern"])
    assert accuracy == pytest.approx(1 - fitted.front_[0].error["extern"])


def test_images_rows_and_a_pipeline_give_the_same_model(blobs):
    images, labels = blobs
    rows = images.reshape(240, -1)
    quick = partial(small, generations=1, dense_start=1, weight_decay=0.02)
    expected = quick().fit(images, labels).decision_function(images)
    for estimator, X in [
        (quick(image_shape=(6, 8)), rows),
        (quick(image_shape=(6, 8)), sparse.csc_array(rows)),
        (quick(), np.asfortranarray(images)),
        (quick(), images.tolist()),
        (make_pipeline(WindowNormalizer(), quick(preprocess=False)), images),
    ]:
        np.testing.assert_array_equal(estimator.fit(X, labels).decision_function(X), expected)


def test_a_table_is_standardized_and_survives_saving(tmp_path):
    table, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    table["constant"] = 0.1
    fitted = small(cost="connections").fit(table, labels)
    assert fitted.chosen_.error["extern"] < 0.08
    save(fitted, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(table), fitted.predict_proba(table))
    assert repr(loaded.front_) == repr(fitted.front_)


@pytest.mark.filterwarnings("ignore:the chosen network errs")
def test_groups_of_near_copies_are_not_learned_by_heart():
    rng = np.random.default_rng(0)
    groups = np.arange(1000) // 5
    rows = rng.normal(size=(200, 30))[groups] + rng.normal(0, 0.01, (1000, 30))
    labels = rng.integers(2, size=200)[groups]
    model = small(paper=True)
    assert model.fit(rows, labels).chosen_.error["extern"] < 0.25
    assert model.fit(rows, labels, groups=pd.Series(groups)).chosen_.error["extern"] > 0.35


@pytest.mark.parametrize("mirror", [True, False])
def test_copies_are_added_to_train_alone(blobs, mirror):
    images, labels = blobs
    samples = LabeledRows(images.reshape(240, -1), labels, (6, 8), SPLIT)
    problem = PaperExperiment(samples, NetworkSettings(augment=1, mirror=mirror), seed=0).problem
    assert (problem.train.count, problem.val.count) == (240, 40)
    np.testing.assert_array_equal(*problem.train.targets.ravel()[:240].reshape(2, 120))
    originals, copies = np.hstack(problem.train.blocks).T[:240].reshape(2, 120, 6, 8)
    expected = originals[:, :, ::-1] if mirror else originals
    assert np.corrcoef(copies.ravel(), expected.ravel())[0, 1] > 0.9


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"selection": "best"}, "`selection` must be one of"),
        ({"population": 0}, "`population` must be 1 or more"),
        ({"generations": 2.5}, "`generations` must be a whole number"),
        ({"weight_decay": -1}, "`weight_decay` must be 0 or more"),
        ({"max_error": 5}, "`max_error` is a fraction"),
        ({"cost": "watts"}, "`cost` must be one of"),
        ({"cost": "bytes", "paper": True}, "the paper's method has no"),
        ({"augment": 1}, "this data is a table"),
        ({"image_shape": (5, 5)}, "does not have 48 pixels"),
        ({"dense_start": 10**9}, "past the limit"),
    ],
)
def test_bad_settings_are_named(blobs, parameters, message):
    with pytest.raises(ValueError, match=message):
        small(**parameters).fit(blobs[0].reshape(240, -1), blobs[1])


def test_bad_data_is_named(model, blobs):
    images, labels = blobs
    with pytest.raises(ValueError, match="There are 3 classes"):
        small(paper=True).fit(images, np.arange(240) % 3)
    with pytest.raises(ValueError, match="every row has the class blob"):
        small().fit(images, ["blob"] * 240)
    with pytest.raises(ValueError, match="split needs one entry for each"):
        small().fit(images, labels, split=SPLIT[:-1])
    with pytest.raises(ValueError, match=r"\(n, 6, 8\)"):
        model.predict(images.transpose(0, 2, 1))
    table = np.ones((240, 4))
    table[7, 2] = np.nan
    with pytest.raises(ValueError, match="row 7, column 2"):
        small().fit(table, labels)
