import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from skimage.color import rgb2gray
from skimage.data import astronaut, brick, lfw_subset

from facefront import Detector, ParetoNetClassifier, load, save
from facefront.detection.boxes import box_centers, pairwise_iou
from facefront.media.images import to_gray, to_uint8

FACE = np.array([[177.0, 70, 94, 98]])  # in `astronaut`, roughly


@pytest.fixture(scope="module")
def detector():
    return Detector.named("cascade")


def head(width):
    """A gray patch in which the face, at its center, is about `width` wide."""
    side = round(width * 1.7)
    return np.array(Image.fromarray(to_gray(astronaut())[39:199, 144:304]).resize((side, side)))


def scene(*heads, shape=(300, 400)):
    image = brick()[: shape[0], : shape[1]].copy()
    for x, y, width in heads:
        patch = head(width)
        left, top = x - len(patch) // 2, y - len(patch) // 2
        image[top : top + len(patch), left : left + len(patch)] = patch
    return image


def assert_same(first, second):
    for a, b in zip(first, second, strict=False):
        np.testing.assert_array_equal(a, b)


def assert_found_at(detections, *middles):
    places = box_centers(detections.boxes)
    np.testing.assert_allclose(places[np.argsort(places[:, 0])], middles, atol=8)


@pytest.mark.parametrize(
    "form",
    [
        lambda rgb: rgb,
        lambda rgb: np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)]),
        lambda rgb: rgb.astype(np.uint16) * 257,
        rgb2gray,
        np.asfortranarray,
        Image.fromarray,
    ],
)
def test_every_form_of_array_gives_the_face(detector, form):
    detections = detector.detect(form(astronaut()))
    assert pairwise_iou(detections.boxes[:1], FACE) > 0.6


@pytest.mark.parametrize("shape", [(0, 0), (0, 50, 3), (1, 1), (5, 500), (500, 19), (200, 300)])
def test_tiny_and_flat_images_have_no_faces(detector, shape):
    image = np.full(shape, 128, np.uint8)
    for detections in (detector.detect(image), detector.detect(image, min_size=10)):
        assert (detections.boxes.shape, detections.scores.shape) == ((0, 4), (0,))
    tracker = detector.tracker()
    assert [len(tracker.update(image).tracks) for _ in range(2)] == [0, 0]


def test_the_threshold_only_cuts_a_ranked_list_short(detector):
    every = detector.detect(astronaut(), threshold=0)
    assert (every.scores > 0).all()
    assert (np.diff(every.scores) <= 0).all()
    kept = every.scores >= detector.threshold
    assert_same(detector.detect(astronaut()), (every.boxes[kept], every.scores[kept]))
    assert len(detector.detect(astronaut(), threshold=every.scores[0] + 1).boxes) == 0


def test_sizes_pick_faces_and_small_ones_are_found_by_enlarging(detector):
    image = scene((40, 50, 13), (130, 100, 40), (290, 180, 100))
    assert_found_at(detector.detect(image, min_size=25), (130, 100), (290, 180))
    assert_found_at(detector.detect(image, min_size=70), (290, 180))
    assert_found_at(detector.detect(image, min_size=8, max_size=70), (40, 50), (130, 100))


def test_boxes_are_clipped_to_the_image(detector):
    [box] = detector.detect(astronaut()[78:250, 184:400]).boxes[:1]
    assert box[0] == 0 or box[1] == 0
    assert (box >= 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": -1}, "threshold"),
        ({"threshold": float("nan")}, "threshold"),
        ({"min_size": 0}, "smallest size"),
        ({"min_size": 50, "max_size": 40}, "below the smallest, 50"),
        ({"max_size": 10}, "below the smallest, 20"),
        ({"min_size": 1}, "enlarged"),
        ({"jobs": 0}, "jobs"),
    ],
)
def test_bad_options_are_refused(detector, options, message):
    with pytest.raises(ValueError, match=message):
        detector.detect(np.zeros((1000, 1000), np.uint8), **options)


def test_results_survive_threads_pickling_and_saving(detector, tmp_path):
    image = astronaut()
    expected = detector.detect(image, threshold=0, jobs=1)
    save(detector, tmp_path / "faces.safetensors")
    copies = [pickle.loads(pickle.dumps(detector)), load(tmp_path / "faces.safetensors")]
    with ThreadPoolExecutor(4) as threads:
        detectors = [*copies, *[detector] * 6]
        for detections in threads.map(
            lambda copy: copy.detect(image, threshold=0, jobs=3), detectors
        ):
            assert_same(detections, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_process_gets_threads_of_its_own(detector):
    expected = detector.detect(astronaut(), jobs=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply_async(detector.detect, [astronaut()], {"jobs": 2}).get(60), expected)


def test_a_tracker_follows_faces_through_a_gap_an_arrival_and_a_cut(detector):
    tracker = detector.tracker(full_scan_every=1000)
    for step in range(16):
        heads = [(60 + 6 * step, 80, 40)] * (step not in (4, 5, 6)) + [(320, 220, 30)] * (step > 9)
        detections = tracker.update(scene(*heads))
        in_order = np.argsort(detections.boxes[:, 0])
        if step != 10:  # a newcomer may wait a frame for the turn of its level
            assert detections.tracks[in_order].tolist() == [1 + (x == 320) for x, _, _ in heads]
    detections = tracker.update(astronaut()[:300, :400])
    assert pairwise_iou(detections.boxes[:1], FACE) > 0.6
    assert detections.tracks[0] == 3


def test_a_tracker_keeps_a_still_face_also_when_enlarging(detector):
    image, tracker = scene((40, 50, 13), (290, 180, 100)), detector.tracker(min_size=8)
    for _ in range(8):
        assert_found_at(tracker.update(image), (40, 50), (290, 180))


@pytest.mark.parametrize("rotations", [False, True])
@pytest.mark.parametrize(("name", "every"), [("cascade", 1), ("fast", None)])
def test_full_scans_of_a_tracker_equal_detect(name, every, rotations):
    detector, options = Detector.named(name), {"confidence": 0.01, "rotations": rotations}
    tracker = detector.tracker(**options, full_scan_every=every)
    for turns in (0, 0, 1, 1):
        image = np.rot90(astronaut()[:256, 100:356], turns)
        assert_same(tracker.update(image), detector.detect(image, **options))


def test_follow_gives_frames_times_and_cuts_that_survive_indexing(detector, film, tmp_path):
    portrait = astronaut()[:240, 100:380]
    frames = [portrait, portrait, portrait[:, ::-1] // 2 + brick()[:240, :280, None] // 2]
    frames[2][60:180, 70:190] = portrait[60:180, 70:190]
    path = film(tmp_path / "a.mp4", frames, [0, 40, 500])
    results = [result[:1] for result in detector.tracker().follow(path, images=True)]
    seen = [(r.frame, r.time, r.is_cut, r.track_ids.tolist()) for r in results]
    assert seen == [(0, 0, True, [1]), (1, 0.04, False, [1]), (2, 0.5, True, [2])]
    assert np.abs(results[2].image - frames[2].astype(int)).mean() < 5
    (_, _, tracks), (_, scores) = results[0], results[0].detections
    assert (tracks is results[0].tracks, len(scores)) == (True, 1)
    assert next(detector.tracker().follow(path)).image is None


@pytest.mark.slow
def test_attention_keeps_the_faces_of_the_clips(detector, shared_data):
    whole, attended = [], []
    for clip in (shared_data / "clips").glob("*.mkv"):
        whole += detector.tracker(full_scan_every=1).follow(clip)
        attended += detector.tracker().follow(clip)
    pairs = zip(whole, attended, strict=True)
    kept = np.concatenate(
        [pairwise_iou(a.boxes, b.boxes).max(1, initial=0) > 0.5 for a, b in pairs]
    )
    assert len(whole) == 128
    assert kept.mean() >= 0.98
    assert np.mean([1 in detections.tracks for detections in attended]) >= 0.98


@pytest.fixture(scope="module")
def crops():
    return to_uint8(lfw_subset()), np.repeat([0, 1], 100)


def evolved(X, y, **options):
    small = {"generations": 1, "population": 4, "paper": True, "random_state": 0}
    return ParetoNetClassifier(**small, **options).fit(X, y)


@pytest.mark.slow
@pytest.mark.parametrize("names", [["face", "other"], ["face", "background"]])
def test_one_network_finds_its_positive_class_whatever_the_sort_order(crops, names, tmp_path):
    X, y = crops
    network = evolved(X, np.array(names)[y], augment=4)
    save(Detector.from_network(network, positive="face"), tmp_path / "one.safetensors")
    detector = load(tmp_path / "one.safetensors")
    best = [detector.detect(crop, threshold=0).scores.max(initial=0) for crop in X[::5]]
    assert np.median(best[:20]) > np.quantile(best[20:], 0.9)
    assert len(detector.detect(np.full((60, 60), 9), threshold=0).boxes) == 0


@pytest.mark.slow
def test_a_network_that_cannot_scan_is_refused(crops):
    X, y = crops
    for positive in (None, "cat"):
        with pytest.raises(ValueError, match="which of the network's classes"):
            Detector.from_network(evolved(X, y), positive=positive)
    with pytest.raises(ValueError, match="fitted on images"):
        Detector.from_network(evolved(X[:, 5], y), positive=0)
    with pytest.raises(ValueError, match="fitted network"):
        Detector.from_network(ParetoNetClassifier(), positive=0)
