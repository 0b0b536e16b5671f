from itertools import count

import numpy as np
import pytest

from facefront import Detections
from facefront.anonymization.masks import ConfidenceThreshold, hidden_boxes, select_masks
from facefront.anonymization.tracks import FrameDetections, track_masks

RATE, HOLD, SHAPE, THRESHOLD = 25, 13, (200, 600), ConfidenceThreshold(0.4, 0.41)


def detections_of(*objects):
    """Make detections from (x, confidence), best first."""
    boxes = np.array([[x, 100, 40, 40] for x, _ in objects], float).reshape(-1, 4)
    return Detections(boxes, -np.log1p(-np.array([confidence for _, confidence in objects])))


def tracked(frames, cuts=(), flashes=(), shape=SHAPE):
    """Return each frame's masks, from a list of (x, confidence) for each frame."""
    scans = [
        FrameDetections(
            detections_of(*objects), shape, 1 / RATE, k in cuts, dict(flashes).get(k, 0)
        )
        for k, objects in enumerate(frames)
    ]
    return [masks for masks, _ in track_masks(scans, THRESHOLD, RATE)]


def covers(masks, x):
    left, top, width, height = hidden_boxes(masks).T
    is_across = (left <= x + 0.1) & (x + 39.9 <= left + width)
    return (is_across & (top <= 100) & (top + height >= 140)).any()


def test_a_moving_face_is_hidden_before_between_and_after_its_detections():
    seen = {*range(20, 35), *range(55, 70)}
    masks = tracked([[(3 * k, 0.9)] * (k in seen) for k in range(90)])
    expected = range(20 - HOLD, 70 + HOLD)
    assert [k for k in range(90) if covers(masks[k], 3 * k)] == list(expected)
    tracks = [[mask.track for mask in frame] for frame in masks]
    assert tracks == [[1] * (k in expected) for k in range(90)]


def test_a_face_that_stops_where_it_is_lost_stays_hidden():
    masks = tracked([[(10 * k, 0.9)] for k in range(15)] + [[]] * HOLD)
    assert all(covers(frame, 140) for frame in masks[14:])


def test_masks_jitter_less_than_detections_and_follow_a_sudden_move():
    xs = 100 + np.random.default_rng(0).uniform(-1.5, 1.5, 60)
    xs[40:] += 30
    masks = tracked([[(x, 0.9)] for x in xs])
    assert all(map(covers, masks, xs))
    assert np.diff([frame[0].box[0] for frame in masks[5:30]]).std() < np.diff(xs[5:30]).std() / 4


def test_weak_detections_count_only_on_a_confident_track_also_before_it():
    masks = tracked([[(k, 0.9 if k == 40 else 0.3), (300, 0.3)] for k in range(200)])
    assert {(m.track, m.hidden) for frame in masks for m in frame} == {(1, "yes"), (2, "no")}
    assert all(map(covers, masks, count()))


@pytest.mark.parametrize(("confidence", "frames"), [(0.45, 5), (0.7, 3), (0.95, 1)])
def test_a_track_needs_one_sure_detection_or_a_few_that_pass(confidence, frames):
    for length in (frames - 1, frames):
        masks = tracked([[(50, confidence)]] * length + [[]] * 30)
        assert covers(masks[0], 50) == (length == frames)


def test_detections_that_come_and_go_as_on_a_hand_are_only_listed():
    masks = tracked([[(50 + k, 0.6)] * (k % 3 == 0) for k in range(60)])
    assert {mask.hidden for frame in masks for mask in frame} == {"no"}


@pytest.mark.parametrize(("shape", "is_hidden"), [((1080, 1920), True), (SHAPE, False)])
def test_a_box_that_flickers_about_the_threshold_is_hidden_if_it_is_small(shape, is_hidden):
    masks = tracked([[(50 + k, 0.42 if k % 5 < 2 else 0.3)] for k in range(50)], shape=shape)
    assert list(map(covers, masks, range(50, 100))) == [is_hidden] * 50


def test_no_mask_or_track_crosses_a_scene_cut():
    frames = [[(50, 0.9)]] * 8 + [[]] * 8 + [[(50, 0.9)]] * 8 + [[(50, 0.9)]] * 8
    tracks = [[mask.track for mask in masks] for masks in tracked(frames, cuts=(8, 16, 24))]
    assert tracks == [[1]] * 8 + [[]] * 8 + [[2]] * 8 + [[3]] * 8


def test_a_flash_neither_ends_a_track_nor_uncovers_it():
    frames = [[(50, 0.9)]] * 8 + [[]] * 5 + [[(50, 0.2)]] * 30
    masks = tracked(frames, cuts=(8, 13), flashes={13: 5})
    assert [[(m.track, m.hidden) for m in frame] for frame in masks] == [[(1, "yes")]] * 43


def test_a_jerk_that_is_taken_for_cuts_uncovers_nothing():
    frames = [[(50, 0.9)]] * 8 + [[]] * 3 + [[(55, 0.2)]] * 30
    masks = tracked(frames, cuts=(8, 11))
    assert all(map(covers, masks, [50] * 11 + [55] * 30))


def test_only_some_seconds_of_frames_wait_at_a_time():
    frames = (FrameDetections(detections_of(), SHAPE, 0.04) for _ in range(200))
    next(track_masks(frames, THRESHOLD, RATE))
    assert len(list(frames)) > 100


def test_a_doubtful_candidate_inside_a_hidden_box_is_not_listed():
    candidates = detections_of((0, 0.9), (5, 0.3), (100, 0.3), (200, 0.15))
    masks = select_masks(candidates, THRESHOLD, SHAPE)
    assert [(mask.confidence, mask.hidden) for mask in masks] == [(0.9, "yes"), (0.3, "no")]


def test_a_box_needs_more_confidence_if_large_and_less_in_a_crowd():
    threshold, alone = ConfidenceThreshold(0.1, 0.5, (0.1, 0.5), 0.5), detections_of((0, 0.2))
    assert [threshold.ratios(alone, (side, 4000))[0] >= 1 for side in (4000, 100)] == [True, False]
    crowd = detections_of(*[(50 * k, 0.9) for k in range(1, 9)], (0, 0.2))
    assert threshold.ratios(crowd, (100, 4000))[-1] >= 1


def test_a_face_that_comes_back_faintly_where_it_was_lost_is_hidden():
    frames = [[(50 + 6 * k, 0.9)] for k in range(10)] + [[]] * 22 + [[(125, 0.45)]] + [[]] * 9
    assert covers(tracked(frames)[32], 125)
