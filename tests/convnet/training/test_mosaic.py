from dataclasses import replace

import numpy as np

from facefront.convnet.model import Scaling
from facefront.convnet.training.picture_cache import PictureCache
from facefront.data.boxes import read_boxes


def test_boxes_and_landmarks_follow_their_objects(planned):
    network, workshop = planned
    workshop = replace(workshop, augmentation=replace(workshop.augmentation, occlusion=0))
    batch = workshop.mosaics(network.scaling, np.random.default_rng(0), 400_000).draw()
    objects = np.flatnonzero(batch.classes >= 0)
    assert len(objects) > 40
    for index in objects:
        left, top, right, bottom = batch.boxes[index].round().astype(int)
        inside = batch.pixels[batch.canvases[index], top:bottom, left:right]
        redness = inside[..., 0] - inside[..., 2]
        sign = 1 if network.class_names[batch.classes[index]] == "red" else -1
        assert (sign * redness > 30).mean() > 0.75
    # In a mirrored view the two marks change places, so the left one stays on the left.
    assert (batch.landmarks[objects, 0, 0] < batch.landmarks[objects, 1, 0]).all()


def test_pictures_that_do_not_fit_take_turns(squares):
    pictures, budget = read_boxes(squares).pictures, 150_000
    cache, seen = PictureCache(pictures, Scaling(96, 16, 64), budget), set()
    for _ in pictures:
        held = cache.refresh(96 * 96)
        assert 0 < sum(mipmap.bytes for mipmap in held) <= budget
        seen |= {mipmap.labels.path for mipmap in held}
    assert len(seen) == len(pictures)
