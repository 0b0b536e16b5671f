import re
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from facefront.convnet.training.figures import labelled_samples, worst_mistakes
from facefront.convnet.training.report import page, verdict
from facefront.data.boxes import BoxDataset, LabeledImage
from facefront.detection.metrics import mean_average_precision

NAMES = ("cat", "<b>dog</b>")


def labelled(path, boxes, classes, ignored=()):
    Image.new("RGB", (200, 100), "teal").save(path)
    flags = np.isin(np.arange(len(boxes)), ignored)
    landmarks = np.empty((len(boxes), 0, 2))
    return LabeledImage(path, 200, 100, np.array(boxes, float), np.array(classes), flags, landmarks)


def detected(*rows):
    table = np.array(rows, float)
    scores = -np.log1p(-table[:, 4])
    return SimpleNamespace(boxes=table[:, :4], scores=scores, classes=table[:, 5].astype(int))


@pytest.fixture
def scored(tmp_path):
    boxes = [[10, 10, 40, 40], [60, 10, 40, 40], [110, 10, 20, 20], [150, 50, 40, 40]]
    pictures = [labelled(tmp_path / name, boxes, [0, 1, 0, 0], [3]) for name in ("a.png", "b.png")]
    found = [[*boxes[0], 0.9, 0], [*boxes[2], 0.9, 0], [*boxes[3], 0.9, 0]]
    detections = [
        detected(*found, [*boxes[0], 0.6, 0], [*boxes[1], 0.95, 0], [*boxes[1], 0.3, 1]),
        detected(*found, [10, 60, 30, 30, 0.8, 0], [85, 10, 40, 40, 0.7, 1]),
    ]
    return pictures, detections


def summary_of(map50=0.9, classes=(0.9, 0.9), boxes=500, small=0.9, curve=(0.9,) * 3, epochs=100):
    return {
        "data": {"pictures": {"train": 200}, "boxes": {name: {"train": boxes} for name in NAMES}},
        "split": "test",
        "map50": map50,
        "by_class": {n: {"objects": 50, "map50": c} for n, c in zip(NAMES, classes, strict=True)},
        "by_size": {
            "small": {"objects": 40, "map50": small},
            "large": {"objects": 60, "map50": 0.9},
        },
        "curve": [{"minutes": m, "loss": 1 / m, "map50": at} for m, at in enumerate(curve, 1)],
        "epochs": epochs,
    }


def test_each_mistake_is_counted_once_with_its_cause(scored):
    mistakes = worst_mistakes(*scored, ("cat", "dog"), confidence=0.5)
    assert (mistakes.found, mistakes.missed) == (4, 2)
    assert [view.caption for view in mistakes.misses] == ["dog: not seen", "dog: only 0.30"]
    assert [view.caption for view in mistakes.false_boxes] == [
        "cat 0.95: labelled dog",
        "cat 0.80: no label there",
        "dog 0.70: misplaced",
        "cat 0.60: duplicate",
    ]
    assert mistakes.misses[0].frames[0].box == [0.25, 0.25, 0.5, 0.5]


def test_a_rare_class_is_among_the_samples(tmp_path):
    box = [[20, 10, 100, 50]]
    pictures = [labelled(tmp_path / f"{n}.png", box, [int(n == 17)]) for n in range(40)]
    frames = [frame for view in labelled_samples(pictures, NAMES) for frame in view.frames]
    assert {frame.name for frame in frames} == set(NAMES)
    assert frames[0].box == [0.1, 0.1, 0.5, 0.5]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "works well (mAP50 0.90 on 100 held-out objects); more labelled pictures"),
        (
            {"map50": 0.07, "epochs": 2},
            "not usable yet (mAP50 0.07 on 100 held-out objects); train",
        ),
        ({"map50": 0.07, "epochs": 0.04}, "saw only some of the pictures"),
        ({"classes": (0, 0.9), "boxes": 0}, "the training pictures have no 'cat'"),
        ({"map50": 0.5}, "more like the test pictures"),
        ({"classes": (0.4, 0.9), "boxes": 20}, "label more of 'cat'"),
        ({"classes": (0.4, 0.9)}, "worst on 'cat'"),
        ({"curve": (0.5, 0.7, 0.9)}, "still improving"),
        ({"small": 0.3}, "small objects"),
        ({"map50": None}, "untested"),
    ],
)
def test_the_verdict_names_what_would_help(changes, words):
    assert words in verdict(summary_of(**changes))


def test_the_page_needs_no_other_file_and_keeps_names_as_text(scored, tmp_path):
    pictures, detections = scored
    dataset = BoxDataset(
        tmp_path, NAMES, (), {"train": tuple(pictures), "test": tuple(pictures * 2)}
    )
    front = [
        {"macs": 2e6 * n, "milliseconds": n, "bytes": 9e4 * n, "map50": n / 4, "file": f"{n}.st"}
        for n in (1, 2)
    ]
    summary = summary_of() | mean_average_precision(pictures, detections, NAMES)
    summary |= {"data": dataset.describe(), "confidence": 0.5, "front": front, "chosen": 1}
    summary |= {
        "command": "train-detector",
        "minutes": 3,
        "seed": 0,
        "settings": {},
        "versions": {},
    }
    html = page(summary | {"verdict": verdict(summary)}, tmp_path, dataset, pictures, detections)
    assert re.search(r"from 2 of that split's\s+4 pictures", html)
    assert "<b>dog" not in html
    assert "&lt;b&gt;dog" in html
    assert re.search(r"finds\s+4 of 6 objects", html)
    assert re.search(r'"marked">\s+<td[^>]*>2\.st', html)
    sources = re.findall(r'(?:src|href)="(data:image/\w+|[^"]*)', html)
    assert sorted(sources) == ["data:image/jpeg"] * (2 + 2 + 4) + ["data:image/svg"] * 2
