"""Pickles of both builds of release 0.1 must open in every later release. Never regenerate them.

Those in pickles/ were written by commit 63c1050, and those in second/ by 744b7dc.
"""

import copy
import pickle
import pickletools
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator, clone

import facefront
from facefront import Detector, InputError, NestedDESVC, load, load_old_pickle, save
from facefront.runs import pickles

HERE = Path(__file__).parent
FIRST = dict(np.load(HERE / "expected/pickles.npz"))
SECOND = dict(np.load(HERE / "second/expected.npz"))
TABLE = np.loadtxt(HERE / "data/table.csv", delimiter=",", skiprows=1, usecols=(0, 1, 2))
BARS = np.load(HERE / "data/bars.npz")["X"][:60]

pytestmark = pytest.mark.filterwarnings(
    "ignore:no face was found", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def answers(name, model):
    if isinstance(model, Detector):
        return np.column_stack(tuple(model.detect(HERE / "data/streets/0.jpg", threshold=0)))[:3]
    if name in ("gabor", "normalizer"):
        return model.transform(BARS[:1])[:, :50]
    if name == "svr":
        return model.predict(TABLE[:5])
    if name == "classifier-table" and len(model.inputs.feature_names) > TABLE.shape[1]:
        return model.decision_function(HERE / "data/table.csv")[:5]
    takes_table = getattr(model, "model", model).n_features_in_ == TABLE.shape[1]
    return model.decision_function(TABLE if takes_table else BARS)[:5]


def repickled(model):
    """Pickle and unpickle a model, checking that the pickle names no module below `facefront`."""
    data = pickle.dumps(model)
    texts = [argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)]
    assert not [text for text in texts if text.startswith("facefront.")]
    return pickle.loads(data)


CASES = [(f"pickles/{name}.pickle", FIRST[name]) for name in FIRST] + [
    (f"second/pickles/{path.name}", SECOND[path.stem])
    for path in sorted((HERE / "second/pickles").iterdir())
    if path.stem != "detections"
]


@pytest.mark.parametrize(("file", "expected"), CASES, ids=[file for file, _ in CASES])
def test_a_released_pickle_is_a_whole_model(file, expected, tmp_path):
    name, model = Path(file).stem, load_old_pickle(HERE / file)
    assert repr(model)
    if isinstance(model, BaseEstimator):
        assert clone(model).get_params().keys() == model.get_params().keys()
    copies = [model, repickled(model)]
    if not name.startswith("search"):
        save(model, tmp_path / "model")
        copies.append(load(tmp_path / "model"))
    for each in copies:
        np.testing.assert_allclose(answers(name, each), expected, atol=1e-2)


@pytest.mark.skipif(
    not sklearn.__version__.startswith("1.9."), reason="its SVC is one of scikit-learn 1.9"
)
def test_a_released_search_keeps_its_results_and_fits_again():
    search = load_old_pickle(HERE / "second/pickles/search.pickle")
    np.testing.assert_array_equal(search.cv_results_["mean_test_score"], SECOND["search-scores"])
    labels = np.loadtxt(HERE / "data/table.csv", str, delimiter=",", skiprows=1, usecols=3)
    scores = search.fit(TABLE, labels).cv_results_["mean_test_score"]
    np.testing.assert_allclose(scores, SECOND["search-scores"], atol=0.012)


def test_released_detections_keep_every_field():
    detections, tracked = load_old_pickle(HERE / "second/pickles/detections.pickle")
    for each in (repickled(detections), repickled(tracked)):
        np.testing.assert_array_equal(each.landmarks, SECOND["detections"])
        assert (len(each), each.classes.tolist()) == (1, [0])
    assert repickled(tracked).tracks.tolist() == [1]


def test_todays_pickles_pass_through_the_migration(tmp_path):
    joblib.dump({"detector": Detector.named("fast")}, tmp_path / "new")
    detector = load_old_pickle(tmp_path / "new")["detector"]
    assert detector.fingerprint == Detector.named("fast").fingerprint


class Subclass(NestedDESVC):
    pass


def test_a_subclass_and_an_unfitted_estimator_keep_their_type_and_parameters():
    assert repickled(NestedDESVC(cv=3)).get_params() == NestedDESVC(cv=3).get_params()
    assert type(copy.deepcopy(Subclass(cv=3))) is Subclass


def test_a_pickle_of_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickles, "FORMAT", pickles.FORMAT + 1)
        data = pickle.dumps(facefront.Detector.default())
    with pytest.raises(InputError, match="upgrade facefront"):
        pickle.loads(data)
