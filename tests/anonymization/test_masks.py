from types import SimpleNamespace

import numpy as np

from facefront import Detections
from facefront.anonymization.masks import (
    ConfidenceThreshold,
    fill_track_gaps,
    hidden_boxes,
    select_masks,
)

HOLD, THRESHOLD = 5, ConfidenceThreshold(0.5, 0.5)


def detections_of(*objects):
    """Make detections from (x, confidence), best first."""
    boxes = np.array([[x, 100, 40, 40] for x, _ in objects], float).reshape(-1, 4)
    return Detections(boxes, -np.log1p(-np.array([confidence for _, confidence in objects])))


def filled(detections, cut=0):
    frames = (SimpleNamespace(number=k, shape=(300, 600)) for k in range(len(detections)))
    scanned = [(f, d, f.number == cut) for f, d in zip(frames, detections, strict=True)]
    return [masked.masks for masked in fill_track_gaps(scanned, THRESHOLD, 2 * HOLD)]


def covers(masks, x):
    left, top, width, height = hidden_boxes(masks).T
    return ((left <= x) & (x + 40 <= left + width) & (top <= 100) & (top + height >= 140)).any()


def test_a_moving_face_is_hidden_before_between_and_after_its_detections():
    seen = {10, 11, 12, 13 + 2 * HOLD, 14 + 2 * HOLD}
    masks = filled(
        [detections_of((8 * k, 0.9)) if k in seen else detections_of() for k in range(60)]
    )
    expected = range(10 - HOLD, max(seen) + HOLD + 1)
    assert [k for k in range(60) if covers(masks[k], 8 * k)] == list(expected)
    assert [len(frame) for frame in masks] == [k in expected for k in range(60)]


def test_a_face_that_stops_where_it_is_lost_stays_hidden():
    masks = filled([detections_of((10 * k, 0.9)) for k in range(8)] + [detections_of()] * HOLD)
    assert all(covers(frame, 70) for frame in masks[7:])


def test_a_doubtful_candidate_continues_a_track_but_starts_none():
    masks = filled(
        [detections_of((0, 0.9))] + [detections_of((k, 0.3), (300, 0.3)) for k in range(1, 40)]
    )
    assert [(mask.box[0], mask.hidden) for mask in masks[-1]] == [(39, "yes"), (300, "no")]


def test_a_doubtful_candidate_inside_a_hidden_box_is_not_listed():
    masks = select_masks(
        detections_of((0, 0.9), (5, 0.3), (100, 0.3), (200, 0.2)), THRESHOLD, (300, 600)
    )
    assert [(mask.box[0], mask.hidden) for mask in masks] == [(0, "yes"), (100, "no")]


def test_only_a_few_frames_wait_at_a_time():
    frames = (
        (SimpleNamespace(number=k, shape=(300, 600)), detections_of(), False) for k in range(100)
    )
    next(fill_track_gaps(frames, THRESHOLD, 2 * HOLD))
    assert next(frames)[0].number <= 3 * HOLD


def test_the_jitter_of_two_detections_is_not_taken_for_a_long_journey():
    masks = filled(
        [detections_of((100, 0.9)), detections_of((110, 0.9))] + [detections_of()] * HOLD
    )
    _, _, width, height = masks[-1][0].box
    assert width / height == (40 + 3 * 10) / 40


def test_a_box_that_fills_more_of_the_image_needs_more_confidence():
    threshold, candidate = ConfidenceThreshold(0.1, 0.5, (0.1, 0.5)), detections_of((0, 0.3))
    met = [threshold.passes(candidate, (side, 4000))[0] for side in (4000, 140, 130, 40)]
    assert met == [True, True, False, False]


def test_no_track_crosses_a_scene_cut():
    detections = [detections_of((50, 0.9)) if k in (3, 7) else detections_of() for k in range(9)]
    tracks = [[mask.track for mask in masks] for masks in filled(detections, cut=5)]
    assert tracks == [[1]] * 5 + [[2]] * 4
