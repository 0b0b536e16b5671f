from dataclasses import replace

import numpy as np
import pytest

from facefront import Detector
from facefront.compute.threads import open_threads, shared_threads
from facefront.convnet.training.learning import Learner, decayed
from facefront.detection.boxes import pairwise_iou


def test_a_settled_stem_learns_on_every_fourth_step(planned):
    network, workshop = planned
    supply = workshop.mosaics(network.scaling, np.random.default_rng(0), 10_000)
    learner = Learner(network.layers, [supply], shared_threads(1), has_settled=True)
    filters, changed = learner._network.parts[0].filters, []
    for _ in range(8):
        before = filters.clone()
        learner.step(0.05)
        changed.append(not filters.equal(before))
    assert changed == [False, False, False, True] * 2


def test_a_network_learns_classes_boxes_and_landmarks(planned):
    network, workshop = planned
    supplies = [workshop.mosaics(network.scaling, np.random.default_rng(k), 28_000) for k in (0, 1)]
    with open_threads(2) as threads:
        learner = Learner(network.layers, supplies, threads)
        for step in range(100):
            learner.step(decayed(0.05, step / 100))
    member = workshop.validation.rate(replace(network, layers=learner.layers()))
    assert workshop.validation.rate(network).map50 < 0.1
    assert member.map50 > 0.9

    unseen = workshop.validation.typical
    found = Detector(member.calibrated()).detect(unseen.path, threshold=0)
    for box, kind, marks in zip(unseen.boxes, unseen.classes, unseen.landmarks, strict=True):
        best = found.select(found.classes == kind)
        assert pairwise_iou(best.boxes[:1], box[None]) > 0.6
        assert best.landmarks[0] == pytest.approx(marks, abs=5)
