import numpy as np
import pytest
from PIL import Image
from skimage import data

from facefront.detection.frame_changes import ChangeDetector, cell_means
from facefront.media.video import read_frames


@pytest.fixture(scope="module")
def photos():
    images = (data.astronaut(), data.camera(), data.coffee(), data.chelsea())
    return [np.array(Image.fromarray(image).convert("L").resize((640, 480))) for image in images]


def cuts(frames):
    detector = ChangeDetector()
    return [number for number, frame in enumerate(frames) if detector.update(frame).is_cut]


@pytest.mark.parametrize("shape", [(37, 50), (37, 50, 3), (3, 9), (0, 8, 3)])
def test_cell_means_are_means_in_any_memory_layout(shape):
    frame = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    rows, columns, channels = shape[0] // 4, shape[1] // 4, np.prod(shape[2:], dtype=int)
    for view in (frame, frame[..., ::-1], np.asfortranarray(frame)):
        cells = view[: 4 * rows, : 4 * columns].reshape(rows, 4, columns, 4 * channels)
        np.testing.assert_array_equal(cell_means(view), cells.sum((1, 3)) // (16 * channels))


def test_slow_change_adds_up_and_noise_does_not(photos):
    detector, rng = ChangeDetector(), np.random.default_rng(0)
    detector.update(frame := photos[0] // 2)
    counts = 0
    for _ in range(40):
        frame[8:16, 20:28] += 1
        counts += detector.update(frame + rng.integers(0, 8, frame.shape, np.uint8)).changed
    assert np.argwhere(counts).tolist() == [[2, 5], [2, 6], [3, 5], [3, 6]]


@pytest.mark.parametrize("dimming", [1, 12])
def test_cuts_are_found_also_between_dark_shots_and_views_of_one_scene(photos, dimming):
    shots = [*photos, photos[3][::-1], photos[3][:240, :320].repeat(2, 0).repeat(2, 1)]
    assert cuts([shot // dimming for shot in shots for _ in range(4)]) == list(range(0, 24, 4))


@pytest.mark.parametrize("speed", [4, 25, 60])
def test_a_sudden_pan_is_no_cut_but_a_cut_during_it_is(photos, speed):
    offsets = [0, 0, 0, *range(speed, 6 * speed, speed)]
    shots = [[photo[x // 3 :, x:][:240, :320] for x in offsets] for photo in photos[:2]]
    assert cuts(shots[0] + shots[1][::-1]) == [0, 8]


def test_a_fade_and_a_fast_object_are_no_cuts_and_a_new_size_is(photos):
    frames = [(photos[0] * gain).astype(np.uint8) for gain in np.linspace(1, 0.2, 5)]
    for left in range(0, 500, 100):
        frames.append(frames[4].copy())
        frames[-1][150:270, left : left + 120] = 0
    assert cuts([*frames, frames[-1][:400]]) == [0, 10]


def test_a_flash_is_told_from_a_cut_when_the_shot_comes_back(photos):
    flash, detector = np.full_like(photos[0], 255), ChangeDetector()
    frames = [photos[0]] * 3 + [flash] * 2 + [photos[0]] * 8 + [photos[1]] * 8 + [photos[0]]
    lengths = {k: detector.update(frame).flash_length for k, frame in enumerate(frames)}
    assert {k: length for k, length in lengths.items() if length} == {5: 2}


@pytest.mark.slow
def test_the_cuts_of_real_clips(shared_data):
    clips = {"speech.mp4": [0, 20, 82, 211], "again.mkv": [0], "thanks.mkv": [0]}
    for name, expected in clips.items():
        assert cuts(frame.rgb for frame in read_frames(shared_data / "clips" / name)) == expected
