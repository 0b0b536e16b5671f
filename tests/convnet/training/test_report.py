import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from facefront.convnet.training.report import (
    analyze_errors,
    render_page,
    sample_thumbnails,
    write_verdict,
)
from facefront.data.boxes import BoxDataset, LabeledImage
from facefront.detection.detections import Detections
from facefront.detection.metrics import mean_average_precision
from facefront.detection.results import ConvNetResult
from facefront.runs.plain import from_plain

NAMES = ("cat", "<b>dog</b>")


def labeled(path, boxes, classes, ignored=()):
    Image.new("RGB", (200, 100), "teal").save(path)
    flags = np.isin(np.arange(len(boxes)), ignored)
    landmarks = np.empty((len(boxes), 0, 2))
    return LabeledImage(path, 200, 100, np.array(boxes, float), np.array(classes), flags, landmarks)


def detected(*rows):
    table = np.array(rows, float)
    scores = -np.log1p(-table[:, 4])
    return Detections(boxes=table[:, :4], scores=scores, classes=table[:, 5].astype(int))


@pytest.fixture
def scored(tmp_path):
    boxes = [[10, 10, 40, 40], [60, 10, 40, 40], [110, 10, 20, 20], [150, 50, 40, 40]]
    images = [labeled(tmp_path / name, boxes, [0, 1, 0, 0], [3]) for name in ("a.png", "b.png")]
    found = [[*boxes[0], 0.9, 0], [*boxes[2], 0.9, 0], [*boxes[3], 0.9, 0]]
    detections = [
        detected(*found, [*boxes[0], 0.6, 0], [*boxes[1], 0.95, 0], [*boxes[1], 0.3, 1]),
        detected(*found, [10, 60, 30, 30, 0.8, 0], [85, 10, 40, 40, 0.7, 1]),
    ]
    return images, detections


def result_of(map50=0.9, classes=(0.9, 0.9), boxes=500, small=0.9, curve=(0.9,) * 3, epochs=100):
    def subset(objects, map50):
        return {"objects": objects, "map50": map50, "map50_95": map50}

    costs = {"macs": 2_000_000, "bytes": 90_000, "input_size": 64}
    summary = {
        "data": {"pictures": {"train": 200}, "boxes": {name: {"train": boxes} for name in NAMES}},
        "map50": map50,
        "map50_95": map50,
        "by_class": {name: subset(50, score) for name, score in zip(NAMES, classes, strict=True)},
        "by_size": {"small": subset(40, small), "large": subset(60, 0.9)},
        "curve": [
            {"minutes": m, "steps": m, "loss": 1 / m, "map50": score}
            for m, score in enumerate(curve, 1)
        ],
        "front": [costs | {"milliseconds": n, "map50": n / 4, "file": f"{n}.st"} for n in (1, 2)],
    }
    summary |= {"split": "test", "tested": 2, "confidence": 0.5, "chosen": 1, "epochs": epochs}
    summary |= {"generations": 0, "operators": {}, "minutes": 3}
    summary |= {"command": "train-detector", "seed": 0, "settings": {}, "versions": {}}
    return from_plain(summary, ConvNetResult)


def test_each_mistake_is_counted_once_with_its_cause(scored):
    errors = analyze_errors(*scored, ("cat", "dog"), threshold=0.5)
    assert (errors.found_count, errors.missed_count) == (4, 2)
    assert [thumbnail.caption for thumbnail in errors.misses] == ["dog: not seen", "dog: only 0.30"]
    assert [thumbnail.caption for thumbnail in errors.false_positives] == [
        "cat 0.95: labeled dog",
        "cat 0.80: no label there",
        "dog 0.70: misplaced",
        "cat 0.60: duplicate",
    ]
    assert errors.misses[0].overlays[0].box == [0.25, 0.25, 0.5, 0.5]


def test_a_rare_class_is_among_the_samples(tmp_path):
    box = [[20, 10, 100, 50]]
    images = [labeled(tmp_path / f"{n}.png", box, [int(n == 17)]) for n in range(40)]
    overlays = [
        overlay for thumbnail in sample_thumbnails(images, NAMES) for overlay in thumbnail.overlays
    ]
    assert {overlay.name for overlay in overlays} == set(NAMES)
    assert overlays[0].box == [0.1, 0.1, 0.5, 0.5]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "works well (mAP50 0.90 on 100 held-out objects); more labeled images"),
        (
            {"map50": 0.07, "epochs": 2},
            "not usable yet (mAP50 0.07 on 100 held-out objects); train",
        ),
        ({"map50": 0.07, "epochs": 0.04}, "saw only some of the images"),
        ({"classes": (0, 0.9), "boxes": 0}, "the training images have no 'cat'"),
        ({"map50": 0.5}, "more like the test images"),
        ({"classes": (0.4, 0.9), "boxes": 20}, "label more of 'cat'"),
        ({"classes": (0.4, 0.9)}, "worst on 'cat'"),
        ({"curve": (0.5, 0.7, 0.9)}, "still improving"),
        ({"small": 0.3}, "small objects"),
        ({"map50": None}, "untested"),
    ],
)
def test_the_verdict_names_what_would_help(changes, words):
    assert words in write_verdict(result_of(**changes))


def test_the_page_needs_no_other_file_and_keeps_names_as_text(scored, tmp_path):
    images, detections = scored
    dataset = BoxDataset(tmp_path, NAMES, (), {"train": tuple(images), "test": tuple(images * 2)})
    scores = mean_average_precision(images, detections, NAMES)
    result = replace(result_of(), **scores, data=dataset.describe())
    result = replace(result, verdict=write_verdict(result))
    html = render_page(result, tmp_path, dataset, images, detections)
    assert re.search(r"from 2 of that split's\s+4 images", html)
    assert "<b>dog" not in html
    assert "&lt;b&gt;dog" in html
    assert re.search(r"finds\s+4 of 6 objects", html)
    assert re.search(r'"marked">\s+<td[^>]*>2\.st', html)
    sources = re.findall(r'(?:src|href)="(data:image/\w+|[^"]*)', html)
    assert sorted(sources) == ["data:image/jpeg"] * (2 + 2 + 4) + ["data:image/svg"] * 2
