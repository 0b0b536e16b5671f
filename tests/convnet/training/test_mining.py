from dataclasses import replace

import numpy as np
import pytest

from facefront.compute.threads import shared_threads
from facefront.convnet.model import ConvNet
from facefront.convnet.training import mining
from facefront.convnet.training.mining import HardExampleMiner, find_hard_examples
from facefront.convnet.training.mosaic import HardExample, MosaicLoader
from facefront.convnet.training.tiles import IGNORED
from facefront.detection.detections import Detections


def red_things(_, pixels, *__):
    """In place of `predict`: the box around all that is red."""
    rows, columns = np.nonzero(pixels[..., 0] > pixels[..., 2].astype(int) + 100)
    box = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
    return Detections(np.array([box], float), np.ones(1), np.zeros(1, int), None)


def red_and_blue(network, image):
    is_red = image.classes == network.class_names.index("red")
    return image.take(is_red), image.take(~is_red)


@pytest.mark.parametrize("rotations", range(4))
def test_hard_examples_are_false_positives_and_upright_misses(untrained, monkeypatch, rotations):
    network, data = untrained
    network = replace(network, scaling=replace(network.scaling, min_size=8))
    monkeypatch.setattr(ConvNet, "predict", red_things)
    mipmap = data.cache.load(0)[0]
    red, blue = red_and_blue(network, mipmap.labels)
    assert find_hard_examples(network, mipmap._replace(labels=red), rotations) == []
    examples = find_hard_examples(network, mipmap._replace(labels=blue), rotations)
    expected = red.boxes if rotations else [*red.boxes, *blue.boxes]
    np.testing.assert_array_equal([example.box for example in examples], expected)
    assert {example.rotations for example in examples} == {rotations}


def test_every_image_is_scanned_before_any_is_again(untrained, monkeypatch):
    network, data = untrained
    scanned = []
    monkeypatch.setattr(mining, "_IMAGES_PER_SCAN", 1)
    monkeypatch.setattr(
        mining, "find_hard_examples", lambda _, image, __: scanned.append(image.labels.path)
    )
    miner = HardExampleMiner(data, np.random.default_rng(0))
    for _ in data.cache.load(0) * 2:
        miner.scan(network, shared_threads(1))
    assert scanned == 2 * list(miner.hard_examples)


def test_views_go_to_hard_examples_and_rotated_objects_are_ignored(untrained, monkeypatch):
    network, data = untrained
    red, _ = red_and_blue(network, data.cache.load(0)[0].labels)
    loader, views = MosaicLoader(data, network.scaling, np.random.default_rng(0), 5), []
    loader.hard_examples, fill_tile = (
        {red.path: [HardExample(red.boxes[0], 1.0, 1)]},
        loader._painter.paint,
    )

    def noted(mosaic, tile, view):
        views.append((view.rotations, labels := fill_tile(mosaic, tile, view)))
        return labels

    monkeypatch.setattr(loader._painter, "paint", noted)
    loader.next_batch()
    rotated = [labels for rotations, labels in views if rotations]
    assert len(rotated) / len(views) == pytest.approx(0.4, abs=0.1)
    for _, classes, marks in rotated:
        assert set(classes) == {IGNORED}
        across, down = np.abs(marks[0, 1] - marks[0, 0])
        assert down > across
