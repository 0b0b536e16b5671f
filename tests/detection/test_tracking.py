import numpy as np

from facefront.detection.tracker import MAX_GAP, TrackMatcher


def boxes(*corners, size=40):
    return np.array([[x, y, size, size] for x, y in corners], float).reshape(-1, 4)


def test_numbers_follow_objects_whatever_their_order():
    rng, matcher = np.random.default_rng(0), TrackMatcher()
    places = boxes(*[(100 * k, 0) for k in range(6)])
    assert matcher.update(places).tolist() == [1, 2, 3, 4, 5, 6]
    for _ in range(50):
        order = rng.permutation(6)
        assert matcher.update(places[order] + rng.normal(0, 2, (6, 4))).tolist() == list(order + 1)


def test_objects_that_cross_keep_their_numbers_though_one_is_hidden_meanwhile():
    matcher = TrackMatcher()
    for step in range(21):
        both = boxes((15 * step, 0), (300 - 15 * step, 5))
        seen = 1 if 9 <= step <= 11 else 2
        assert matcher.update(both[:seen]).tolist() == [1, 2][:seen]


def test_an_object_that_stopped_while_hidden_keeps_its_number():
    matcher = TrackMatcher()
    for step in range(5):
        matcher.update(boxes((20 * step, 0)))
    for _ in range(10):
        matcher.update(boxes())
    assert matcher.update(boxes((80, 0))).tolist() == [1]


def test_a_number_survives_the_longest_gap_and_no_longer():
    for gap, expected in ((MAX_GAP, 1), (MAX_GAP + 1, 2)):
        matcher = TrackMatcher()
        matcher.update(boxes((0, 0)))
        for _ in range(gap):
            assert len(matcher.update(boxes())) == 0
        assert matcher.update(boxes((3, 0))).tolist() == [expected]


def test_a_box_far_away_or_of_another_size_is_a_newcomer():
    matcher = TrackMatcher()
    matcher.update(boxes((100, 100)))
    assert matcher.update(boxes((200, 100))).tolist() == [2]
    assert matcher.update(boxes((60, 60), size=120)).tolist() == [3]


def test_a_track_keeps_to_its_class():
    matcher = TrackMatcher()
    matcher.update(boxes((0, 0), (10, 0)), np.array([0, 1]))
    assert matcher.update(boxes((0, 0), (10, 0), (5, 0)), np.array([1, 0, 2])).tolist() == [2, 1, 3]


def test_a_scene_cut_ends_every_track():
    matcher = TrackMatcher()
    cuts = (False, False, True, False)
    assert [matcher.update(boxes((0, 0)), is_cut=cut)[0] for cut in cuts] == [1, 1, 2, 2]
