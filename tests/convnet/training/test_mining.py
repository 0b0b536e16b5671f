from dataclasses import replace

import numpy as np
import pytest

from facefront.compute.threads import shared_threads
from facefront.convnet.inference import ConvNetFinder
from facefront.convnet.training import mining
from facefront.convnet.training.mining import Miner, find_mistakes
from facefront.convnet.training.mosaic import IGNORED, Mistake
from facefront.detection.detections import Detections


def red_things(_, pixels, *__):
    """In place of `find`: the box around all that is red."""
    rows, columns = np.nonzero(pixels[..., 0] > pixels[..., 2].astype(int) + 100)
    box = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
    return Detections(np.array([box], float), np.ones(1), np.zeros(1, int), None)


def red_and_blue(network, picture):
    is_red = picture.classes == network.class_names.index("red")
    return picture.take(is_red), picture.take(~is_red)


@pytest.mark.parametrize("turns", range(4))
def test_mistakes_are_false_boxes_and_upright_misses(planned, monkeypatch, turns):
    network, workshop = planned
    finder = ConvNetFinder(replace(network, scaling=replace(network.scaling, smallest=8)))
    monkeypatch.setattr(ConvNetFinder, "find", red_things)
    red, blue = red_and_blue(network, workshop.cache.pictures[0])
    assert find_mistakes(finder, red, turns) == []
    mistakes = find_mistakes(finder, blue, turns)
    expected = red.boxes if turns else [*red.boxes, *blue.boxes]
    np.testing.assert_array_equal([one.box for one in mistakes], expected)
    assert {one.turns for one in mistakes} == {turns}


def test_every_picture_is_scanned_before_any_is_again(planned, monkeypatch):
    network, workshop = planned
    scanned = []
    monkeypatch.setattr(mining, "_PICTURES_A_ROUND", 1)
    monkeypatch.setattr(mining, "find_mistakes", lambda _, one, __: scanned.append(one.path))
    miner = Miner(workshop.cache, workshop.augmentation, np.random.default_rng(0))
    for _ in workshop.cache.pictures * 2:
        miner.scan(network, shared_threads(1))
    assert scanned == 2 * list(miner.mistakes)


def test_views_go_to_mistakes_and_turned_objects_are_ignored(planned, monkeypatch):
    network, workshop = planned
    red, _ = red_and_blue(network, workshop.cache.pictures[0])
    mosaics, views = workshop.mosaics(network.scaling, np.random.default_rng(0), 2 * 10**6), []
    mosaics.mistakes, paint = {red.path: [Mistake(red.boxes[0], 1.0, 1)]}, mosaics._paint

    def noted(canvas, tile, aim):
        views.append((aim.turns, labels := paint(canvas, tile, aim)))
        return labels

    monkeypatch.setattr(mosaics, "_paint", noted)
    mosaics.draw()
    turned = [labels for turns, labels in views if turns]
    assert len(turned) / len(views) == pytest.approx(0.4, abs=0.1)
    for _, classes, marks in turned:
        assert set(classes) == {IGNORED}
        across, down = np.abs(marks[0, 1] - marks[0, 0])
        assert down > across
