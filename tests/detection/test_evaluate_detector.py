from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score

from facefront import Detections, Detector, InputError
from facefront.detection.evaluation import evaluate_detector, recall_metrics


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_scikit_learns_times_the_share_of_objects_found(seed):
    rng = np.random.default_rng(seed)
    true = rng.random(60) < 0.5
    scores = rng.integers(1, 12, 60) + 3.0 * true  # with ties
    expected = average_precision_score(true, scores) * true.sum() / 50
    assert recall_metrics(scores, true, 50, 0)["average_precision"] == pytest.approx(expected)


def test_a_worked_curve():
    scores, true = np.array([9.0, 8, 7, 7, 5, 4]), np.array([1, 0, 1, 0, 1, 0], bool)
    figures = recall_metrics(scores, true, 4, threshold=7)
    assert (figures["recall"], figures["false_detections"]) == (0.5, 2)
    curve = [tuple(point.values()) for point in figures["curve"]]
    assert curve == [(0.25, 0, 9), (0.25, 1, 8), (0.75, 3, 4)]


def test_nothing_found_and_nothing_to_find():
    nothing = recall_metrics(np.empty(0), np.empty(0, bool), 3, 1)
    assert (nothing["recall"], nothing["average_precision"], nothing["curve"]) == (0, 0, [])
    unboxed = recall_metrics(np.array([2.0]), np.array([False]), 0, 1)
    assert (unboxed["recall"], unboxed["false_detections"]) == (None, 1)


class Stub:
    """Finds a cat and a dog side by side in every image, and the dog again at the bottom."""

    model = replace(Detector.default().model, threshold=1.0)
    class_names = ("cat", "dog")

    def detect(self, image, **options):
        boxes = np.array([[0.0, 0, 40, 40], [50, 0, 40, 40], [50, 50, 40, 40]])
        return Detections(boxes, np.array([3.0, 2, 4]), np.array([0, 1, 1]))


@pytest.fixture
def yolo(tmp_path):
    """Classes in another order than the detector's. Only the test split labels both dogs."""
    lines = ["1 .2 .2 .4 .4", "0 .7 .2 .4 .4", "2 .2 .7 .4 .4", "0 .7 .7 .4 .4"]
    for split, count in (("train", 1), ("valid", 3), ("test", 4)):
        (tmp_path / split).mkdir()
        Image.new("RGB", (100, 100)).save(tmp_path / split / "a.png")
        (tmp_path / split / "a.txt").write_text("\n".join(lines[:count]))
    (tmp_path / "data.yaml").write_text("names: [Dog, cat, fox]")
    return tmp_path


def test_classes_are_matched_by_name_on_the_split_that_training_never_saw(yolo):
    with pytest.warns(UserWarning, match="does not know 'fox'"):
        test, val, both = (evaluate_detector(Stub(), yolo, split=s) for s in (None, "Valid", "all"))
    assert (test.split, test.objects, test.map50_95) == ("test", 3, 1)
    assert {name: one["map50"] for name, one in val["by_class"].items()} == {"cat": 1, "dog": 0.5}
    assert (val["false_detections"], both["pictures"]) == (1, 3)


def test_numbered_classes_go_by_order_and_strange_ones_are_refused(yolo):
    (yolo / "data.yaml").write_text("names: [fox, hen, owl]")
    with pytest.raises(InputError, match=r"finds 'cat', 'dog', and .* has 'fox'"):
        evaluate_detector(Stub(), yolo)
    (yolo / "data.yaml").unlink()
    (yolo / "test/a.txt").write_text("0 .2 .2 .4 .4")
    with pytest.warns(UserWarning, match="detector's order"):
        assert evaluate_detector(Stub(), yolo / "test")["map50"] == 1


def test_one_csv_is_scored_whole_and_a_crowd_makes_no_false_detection(yolo):
    rows = ["train/a.png,0,0,40,40,cat,0,train", "test/a.png,45,0,55,100,dog,1,test"]
    (yolo / "a.csv").write_text("\n".join(["file,x,y,w,h,class,iscrowd,split", *rows]))
    with pytest.warns(UserWarning, match="includes its training images"):
        assert evaluate_detector(Stub(), yolo / "a.csv")["pictures"] == 2
    test = evaluate_detector(Stub(), yolo / "a.csv", split="test")
    assert (test["objects"], test["false_detections"], test["map50"]) == (0, 1, None)
    with pytest.raises(InputError, match="has 'train', 'test'"):
        evaluate_detector(Stub(), yolo / "a.csv", split="val")
