import numpy as np
import pytest
import torch

from facefront import Detector
from facefront.compute.threads import open_threads, shared_threads
from facefront.convnet.training.loss import distillation_loss
from facefront.convnet.training.mosaic import MosaicLoader
from facefront.convnet.training.session import TrainingSnapshot
from facefront.convnet.training.trainer import Trainer, decay_rate
from facefront.detection.boxes import pairwise_iou


def test_the_stem_of_a_network_that_knows_the_classes_learns_on_every_fourth_step(untrained):
    network, data = untrained
    loader = MosaicLoader(data, network.scaling, np.random.default_rng(0), 0.025)
    trainer = Trainer(TrainingSnapshot(network, knows_classes=True), [loader], shared_threads(1))
    filters, changed = trainer._module.blocks[0].filters, []
    for _ in range(8):
        before = filters.clone()
        trainer.step(0.05)
        changed.append(not filters.equal(before))
    assert changed == [False, False, False, True] * 2


@pytest.mark.slow
def test_a_network_learns_classes_boxes_and_landmarks(untrained):
    network, data = untrained
    loaders = [MosaicLoader(data, network.scaling, np.random.default_rng(k), 0.07) for k in (0, 1)]
    with open_threads(2) as threads:
        trainer = Trainer(TrainingSnapshot(network), loaders, threads)
        for step in range(180):
            trainer.step(decay_rate(0.05, step / 180))
    individual = data.validation.evaluate(trainer.snapshot().network, shared_threads(1))
    assert data.validation.evaluate(network, shared_threads(1)).map50 < 0.1
    assert individual.map50 > 0.9

    unseen = data.validation.median_image
    detections = Detector(individual.calibrated_network()).detect(unseen.path, threshold=0)
    for box, kind, marks in zip(unseen.boxes, unseen.classes, unseen.landmarks, strict=True):
        best = detections[detections.classes == kind]
        assert pairwise_iou(best.boxes[:1], box[None]) > 0.6
        assert best.landmarks[0] == pytest.approx(marks, abs=5)


def test_distillation_pulls_every_output_toward_the_teachers(untrained):
    network, data = untrained
    batch = MosaicLoader(data, network.scaling, np.random.default_rng(0), 0.025).next_batch()
    generator = torch.Generator().manual_seed(0)
    taught = [torch.randn(1, 10, side, side, generator=generator) / 2 for side in (6, 12)]
    outputs = [torch.zeros_like(head, requires_grad=True) for head in taught]
    assert distillation_loss(taught, taught, batch) == pytest.approx(0, abs=1e-5)
    optimizer = torch.optim.Adam(outputs, lr=0.03)
    for _ in range(150):
        optimizer.zero_grad()
        distillation_loss(outputs, taught, batch).backward()
        optimizer.step()
    for head, target in zip(outputs, taught, strict=True):
        assert (head - target).abs().mean(dim=(0, 2, 3)).max() < 0.05
