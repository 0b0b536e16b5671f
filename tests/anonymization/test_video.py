import csv
from pathlib import Path

import numpy as np
import pytest

from facefront import anonymize
from facefront.media.video import read_frames


def detected_rows(result):
    return [
        row for row in csv.DictReader(result.boxes.read_text().splitlines()) if row["confidence"]
    ]


def count_sideways_scans(finder):
    """Make the finder see only images higher than wide, and list how often it was given one."""
    predict, scans = finder.model.predict, []

    def predict_sideways(image, limits, jobs):
        if is_sideways := image.shape[0] > image.shape[1]:
            scans.append(1)
        return predict(image, limits)[: None if is_sideways else 0]

    finder.model.predict = predict_sideways
    return scans


def test_every_frame_of_a_pan_is_scanned(finder, scene, film):
    frames = np.array([scene(*[(40 * k, 30, 24)] * (k % 2), shape=(400, 800)) for k in range(8)])
    for k, frame in enumerate(frames):
        frame[70:] = np.roll(np.arange(800) // 40 % 2 * 100, 8 * k)[:, None]
    result = anonymize(film(Path("a.mp4"), frames), "out", model=finder, rotations=False)
    assert [row["frame"] for row in detected_rows(result)] == ["1", "3", "5", "7"]
    assert finder.model.calls == 8


def test_a_track_ends_at_a_scene_cut(finder, shots, film):
    result = anonymize(film(Path("a.mp4"), shots([(60, 30, 24)] * 6, cut=3)), "out", model=finder)
    assert ([row["track"] for row in detected_rows(result)], result.hidden) == ([*"111222"], 2)


def test_rotations_are_scanned_twice_a_second_and_at_cuts_or_always_if_asked(finder, shots, film):
    scans, path = count_sideways_scans(finder), film(Path("a.mp4"), shots([None] * 30, cut=20))
    anonymize(path, "out", model=finder)
    assert len(scans) == 2 * len([0, 13, 20, 29])  # the last frame may be shown for long
    scans.clear()
    anonymize(path, "out", model=finder, full_scan_every=1)
    assert len(scans) == 2 * 30


@pytest.mark.parametrize("sees_parts", [True, False])
def test_a_rotated_object_is_followed_in_parts_of_frames_if_possible(
    finder, scene, film, sees_parts
):
    predict, whole_scans = finder.model.predict, []

    def predict_upside_down(image, limits, jobs):
        is_whole, detections = image.size == 300 * 400 * 3, predict(image, limits)
        whole_scans.append(is_whole)
        is_flipped = int(image[-1, 0, 1]) - int(image[0, 0, 1]) > 10
        return detections[: None if is_flipped and (is_whole or sees_parts) else 0]

    frames = np.array([scene((20 + 4 * k, 30, 24), shape=(300, 400)) for k in range(6)])
    frames = np.where(frames == 128, np.linspace(180, 0, 300).astype("u1")[:, None, None], frames)
    finder.model.predict = predict_upside_down
    rows = detected_rows(anonymize(film(Path("a.mp4"), frames), "out", model=finder))
    centers = [float(row["x"]) + float(row["width"]) / 2 for row in rows]
    np.testing.assert_allclose(centers, range(32, 56, 4), atol=1)
    assert sum(whole_scans) == 6 + 3 * (2 if sees_parts else 6)


def test_a_sideways_object_on_one_long_frame_is_hidden(finder, shots, film):
    count_sideways_scans(finder)
    frames = shots([None, None, (60, 30, 12), None], cut=0)
    anonymize(film(Path("a.mp4"), frames, [0, 40, 80, 3080]), "out", model=finder, style="solid")
    assert max(frame.rgb[..., 0].max() for frame in read_frames(Path("out/a.mp4"))) < 200


def test_a_small_object_in_a_large_frame_is_found_at_full_size_and_followed(finder, scene, film):
    frames = [scene((100 + 6 * k, 100, 8), shape=(1080, 1088)) for k in range(4)]
    rows = detected_rows(anonymize(film(Path("a.mp4"), frames), "out", model=finder))
    assert [(row["frame"], row["track"]) for row in rows] == [(k, "1") for k in "0123"]
