from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from facefront.data.boxes import LabeledImage
from facefront.detection.detections import Detections
from facefront.detection.metrics import mean_average_precision

NAMES = ("a", "b", "c", "never labelled")


def scene(rng):
    """Crowded boxes on a coarse grid with few distinct scores, so that IoUs and scores tie."""
    count = rng.integers(0, 12)
    boxes = 8.0 * np.hstack([rng.integers(0, 6, (count, 2)), rng.integers(2, 16, (count, 2))])
    classes, ignored = rng.integers(0, 3, count), rng.random(count) < 0.15
    image = LabeledImage(Path(), 200, 200, boxes, classes, ignored, np.empty((count, 0, 2)))
    copied = rng.integers(0, count, 3 * count) if count else np.empty(0, int)
    near = boxes[copied] + 4 * rng.integers(-1, 2, (len(copied), 4))
    detected = Detections(
        boxes=np.vstack([near, rng.uniform(5, 120, (3, 4))]),
        scores=rng.integers(0, 20, len(near) + 3) / 20,
        classes=np.append(classes[copied], rng.integers(0, 4, 3)),
    )
    return image, detected


def pycocotools_precision(images, detections, cap):
    truth = COCO()
    annotations = [
        {"image_id": i, "category_id": c, "bbox": list(b), "area": b[2] * b[3], "iscrowd": int(x)}
        for i, image in enumerate(images)
        for b, c, x in zip(image.boxes, image.classes, image.ignored, strict=True)
    ]
    truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(images))],
        "categories": [{"id": index} for index in range(len(NAMES))],
        "annotations": [one | {"id": index} for index, one in enumerate(annotations, 1)],
    }
    truth.createIndex()
    results = [
        {"image_id": index, "category_id": c, "bbox": list(box), "score": score}
        for index, detected in enumerate(detections)
        for box, score, c in zip(detected.boxes, detected.scores, detected.classes, strict=True)
    ]
    scoring = COCOeval(truth, truth.loadRes(results), "bbox")
    scoring.params.maxDets = [cap]
    scoring.evaluate()
    scoring.accumulate()
    return np.ma.masked_less(scoring.eval["precision"][..., 0], 0)  # IoU, recall, class, area


@pytest.mark.parametrize(("seed", "cap"), [(0, 100), (1, 100), (2, 4), (3, 1)])
def test_every_figure_equals_pycocotools(seed, cap):
    rng = np.random.default_rng(seed)
    images, detections = zip(*(scene(rng) for _ in range(25)), strict=True)
    ours = mean_average_precision(images, detections, NAMES, max_detections=cap)
    precision = pycocotools_precision(images, detections, cap)
    pairs = [(ours, precision[..., 0])]
    pairs += [(ours["by_class"][name], precision[:, :, i, 0]) for i, name in enumerate("abc")]
    pairs += [(one, precision[..., i]) for i, one in enumerate(ours["by_size"].values(), 1)]
    for figures, theirs in pairs:
        assert figures["map50"] == pytest.approx(theirs[0].mean(), abs=1e-12)
        assert figures["map50_95"] == pytest.approx(theirs.mean(), abs=1e-12)
    assert ours["by_class"]["never labelled"] == {"objects": 0, "map50": None, "map50_95": None}


def grid_of(count):
    boxes = np.array([[20.0 * index, 0, 10, 10] for index in range(count)]).reshape(-1, 4)
    classes = np.zeros(count, int)
    image = LabeledImage(Path(), 9, 9, boxes, classes, classes > 0, np.empty((count, 0, 2)))
    return image, Detections(boxes=boxes, scores=np.ones(count), classes=classes)


def test_the_cap_grows_with_crowded_images():
    image, detected = grid_of(300)
    assert mean_average_precision([image], [detected], "a")["map50"] == 1
    assert mean_average_precision([image], [detected], "a", max_detections=100)["map50"] < 0.35


def test_nothing_found_scores_zero_and_nothing_labelled_has_no_score():
    (some, detected), (none, nothing) = grid_of(2), grid_of(0)
    assert mean_average_precision([some], [nothing], "a")["map50"] == 0
    assert mean_average_precision([none], [detected], "a")["map50"] is None
    assert mean_average_precision([], [], "a")["map50"] is None
