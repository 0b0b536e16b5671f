from dataclasses import replace

import numpy as np

from facefront.convnet.model import Scaling
from facefront.convnet.training.dataset import ImageCache
from facefront.convnet.training.mosaic import MosaicLoader
from facefront.data.boxes import read_boxes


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


def test_images_that_do_not_fit_take_turns(squares):
    images, budget = read_boxes(squares).images, 150_000
    cache, seen = ImageCache(images, Scaling(96, 16, 64), budget), set()
    for _ in images:
        cached = cache.load(96 * 96)
        assert 0 < sum(mipmap.nbytes for mipmap in cached) <= budget
        seen |= {mipmap.labels.path for mipmap in cached}
    assert len(seen) == len(images)
