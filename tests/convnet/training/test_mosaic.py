from dataclasses import replace
from random import Random

import numpy as np

from facefront.convnet.model import Scaling
from facefront.convnet.training import plan
from facefront.convnet.training.dataset import ImageCache, ensure_validation_split
from facefront.convnet.training.mosaic import MosaicLoader
from facefront.convnet.training.tiles import TilePainter, TileView
from facefront.data.boxes import read_boxes
from facefront.data.mirroring import UNKNOWN


def test_boxes_and_landmarks_follow_their_objects(untrained):
    network, data = untrained
    data = replace(data, augmentation=replace(data.augmentation, occlusion=0))
    batch = MosaicLoader(data, network.scaling, np.random.default_rng(0)).next_batch()
    objects = np.flatnonzero(batch.classes >= 0)
    assert len(objects) > 40
    for index in objects:
        left, top, right, bottom = batch.boxes[index].round().astype(int)
        inside = batch.images[batch.image_indices[index], top:bottom, left:right]
        redness = inside[..., 0] - inside[..., 2]
        sign = 1 if network.class_names[batch.classes[index]] == "red" else -1
        assert (sign * redness > 30).mean() > 0.75
    # In a mirrored view the two marks change places, so the left one stays on the left.
    assert (batch.landmarks[objects, 0, 0] < batch.landmarks[objects, 1, 0]).all()


def test_landmarks_without_a_known_mirror_image_are_never_swapped(untrained):
    network, data = untrained
    augmentation = replace(data.augmentation, mirrored_landmarks=(UNKNOWN, UNKNOWN))
    loader = MosaicLoader(
        replace(data, augmentation=augmentation), network.scaling, np.random.default_rng(0)
    )
    xs = loader.next_batch().landmarks[..., 0]
    is_known = np.isfinite(xs).all(axis=1)
    assert 0.2 < is_known.mean() < 0.8
    assert np.isnan(xs[~is_known]).all()
    assert (xs[is_known, 0] < xs[is_known, 1]).mean() > 0.9


def test_a_tight_crop_shows_its_object_alone(untrained):
    network, data = untrained
    augmentation = replace(data.augmentation, occlusion=0, tilt=0)
    painter = TilePainter(augmentation, network.scaling, 192, Random(0))
    mosaic = np.empty((192, 192, 3), np.float32)
    for mipmap in data.cache.load(0):
        red = int(np.argmax(mipmap.labels.classes == network.class_names.index("red")))
        view = TileView(mipmap, 1.0, mipmap.labels.boxes[red], red, is_tight_crop=True)
        boxes, classes, _ = painter.paint(mosaic, (0, 0, 192, 192), view)
        ((left, top, right, bottom),) = boxes[classes >= 0].round().astype(int)
        redness = mosaic[..., 0] - mosaic[..., 2]
        assert (redness[top:bottom, left:right] > 30).mean() > 0.7
        assert (redness < -90).sum() < 150  # the blue square has 400 pixels or more


def test_classes_that_name_a_side_are_not_mirrored(squares):
    rng, scaling = np.random.default_rng(0), Scaling(96, 16, 64)
    dataset = ensure_validation_split(read_boxes(squares), rng)
    for names, mirror in ((("red", "blue"), True), (("left", "right"), False)):
        renamed = replace(dataset, class_names=names)
        data = plan.load_training_data(renamed, scaling, plan.TrainSettings(), rng)
        assert data.augmentation.mirror == mirror


def test_images_that_do_not_fit_take_turns(squares):
    images, budget = read_boxes(squares).images, 150_000
    cache, seen = ImageCache(images, Scaling(96, 16, 64), budget), set()
    for _ in images:
        cached = cache.load(96 * 96)
        assert 0 < sum(mipmap.nbytes for mipmap in cached) <= budget
        seen |= {mipmap.labels.path for mipmap in cached}
    assert len(seen) == len(images)
