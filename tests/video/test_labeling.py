from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from facefront import detect
from facefront.classify.framing import BoxFraming
from facefront.video.labeling import LABEL_FRAMES

pytestmark = pytest.mark.filterwarnings("ignore:the model of `classify` sees each box")


class Scripted(ClassifierMixin, BaseEstimator):
    """Gives the windows of each call these probabilities of "b" in turn, and notes the counts."""

    classes_ = np.array(["a", "b"])

    def __init__(self, script):
        self.script, self.batches = script, []

    def predict(self, X):
        self.batches.append(len(X))
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X):
        probabilities = np.resize(self.script, len(X))
        return np.column_stack([1 - probabilities, probabilities])


class Counting(RegressorMixin, BaseEstimator):
    def predict(self, X):
        return np.arange(len(X), dtype=float)


@pytest.fixture(autouse=True)
def _any_model_is_a_classifier(monkeypatch):
    inputs = SimpleNamespace(framing=BoxFraming((8, 8)))
    monkeypatch.setattr(
        "facefront.video.labeling.load_classifier",
        lambda model, _: SimpleNamespace(model=model, inputs=inputs),
    )


def test_a_track_has_one_label_and_costs_nothing_once_it_has_it(film, portrait):
    model = Scripted([0.9, 0.2, 0.7])
    results = list(detect(film(Path("a.mp4"), [portrait] * (LABEL_FRAMES + 5)), classify=model))
    assert [result.labels for result in results] == [["b"]] * (LABEL_FRAMES + 5)
    np.testing.assert_allclose([result.probabilities for result in results], 0.6)
    assert model.batches == [LABEL_FRAMES]


def test_images_are_labeled_together_and_each_on_its_own(portrait):
    for name in "abcd":
        Image.fromarray(portrait * (name != "b")).save(f"{name}.png")
    results = list(detect(".", classify=(model := Scripted([0.9, 0.25]))))
    assert [result.labels for result in results] == [["b"], [], ["a"], ["b"]]
    assert [result.probabilities for result in results] == [[0.9], [], [0.75], [0.9]]
    assert model.batches == [3]


def test_a_regression_gives_a_track_its_mean(film, portrait):
    results = detect(film(Path("a.mp4"), [portrait] * 4), classify=Counting())
    assert [(result.labels, result.probabilities) for result in results] == [([1.5], [None])] * 4
