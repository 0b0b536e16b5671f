import numpy as np
import pytest
from scipy import ndimage

from facefront import Detections, Detector, sample_photo
from facefront.detection.boxes import pairwise_iou
from facefront.detection.model import Limits
from facefront.detection.motion import Motion, cover_blocks

SHAPE = (470, 650)
_CELLS = np.random.default_rng(0).integers(0, 200, (2, 10, 10, 1), np.uint8)
BACKGROUNDS = _CELLS.repeat(47, axis=1).repeat(65, axis=2).repeat(3, axis=3)


def scene(*squares, shot=0):
    frame = BACKGROUNDS[shot].copy()
    for x, y, side in squares:
        frame[y : y + side, x : x + side] = 255
    return frame


def followed(frames, interval=100):
    """Each frame's boxes of white squares, from left to right, and the share that was scanned."""
    motion, boxes, shares = Motion(interval), [], []

    def scan(pixels, _limits):
        shares[-1] += pixels[..., 0].size / np.prod(SHAPE)
        places = ndimage.find_objects(ndimage.label(pixels[..., 1] > 240)[0])
        corners = [[x.start, y.start, x.stop - x.start, y.stop - y.start] for y, x in places]
        squares = np.reshape(corners, (-1, 4)).astype(float)
        return Detections(squares, np.ones(len(squares)), None, squares[:, None, :2])

    for frame in frames:
        shares.append(0)
        detections = motion.find(frame, Limits(0.5), scan)
        np.testing.assert_array_equal(detections.landmarks[:, 0], detections.boxes[:, :2])
        boxes.append(sorted(detections.boxes.tolist()))
    return boxes, np.array(shares)


def test_moving_and_still_objects_are_found_in_a_small_part_of_each_frame():
    boxes, shares = followed([scene((9 * k, 50, 30), (620, 440, 30)) for k in range(20)], 10)
    assert boxes == [[[9 * k, 50, 30, 30], [620, 440, 30, 30]] for k in range(20)]
    assert np.flatnonzero(shares > 0.2).tolist() == [0, 10]


@pytest.mark.parametrize("arrival", [3, 4])
@pytest.mark.parametrize("corner", [(0, 0), (315, 123), (640, 460)])
def test_the_smallest_newcomer_is_found_at_once(arrival, corner):
    boxes, _ = followed([scene()] * arrival + [scene((*corner, 10))] * 4)
    assert boxes[arrival:] == [[[*corner, 10, 10]]] * 4


def test_what_fades_in_is_noticed_and_noise_is_not():
    frames = np.array([scene()] * 41)
    frames[:, 100:140, 100:140] = np.linspace(60, 255, 41)[:, None, None, None]
    frames[:, 200:] += np.random.default_rng(0).integers(0, 16, frames[:, 200:].shape, np.uint8)
    boxes, shares = followed(frames)
    assert (boxes[-1], shares[1:].max() < 0.2) == ([[100, 100, 40, 40]], True)


def test_a_cut_and_a_new_size_are_scanned_at_once():
    frames = [scene()] * 3 + [scene((300, 200, 20), shot=1), scene((40, 40, 20))[:99, :99]]
    assert followed(frames)[0][3:] == [[[300, 200, 20, 20]], [[40, 40, 20, 20]]]


def test_parts_hold_every_block_exactly_once():
    rng = np.random.default_rng(0)
    for share in np.linspace(0.001, 0.2, 40):
        blocks = ndimage.maximum_filter(rng.random((30, 40)) < share / 4, 3)
        scans = np.zeros(blocks.shape, int)
        for part in cover_blocks(blocks):
            scans[part] += 1
        assert scans.max() <= 1
        assert scans[blocks].all()


def test_the_shipped_tracker_keeps_a_face_that_comes_and_moves():
    detector, frames = Detector.default(), np.array([scene()] * 8)
    for k in range(2, 8):
        frames[k, 100:280, 9 * k : 9 * k + 180] = sample_photo()[30:210, 135:315]
    tracker = detector.tracker(jobs=1, full_scan_every=15)
    for frame, detections in list(zip(frames, map(tracker.update, frames), strict=True))[3:]:
        assert pairwise_iou(detections.boxes[:1], detector.detect(frame, jobs=1).boxes[:1]) > 0.8
        assert detections.tracks[0] == 1
