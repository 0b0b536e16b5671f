import numpy as np
import pytest

from facefront.cascade.attention import BOX_MEMORY, Attention
from facefront.cascade.pyramid import (
    WHOLE_IMAGE,
    build_pyramid,
    count_windows,
    make_tiles,
    window_positions,
)

WINDOW = (24, 16)


def texture(seed, shape=(240, 320)):
    coarse = np.random.default_rng(seed).integers(30, 220, (shape[0] // 8 + 1, shape[1] // 8 + 1))
    return coarse.repeat(8, 0).repeat(8, 1)[: shape[0], : shape[1]].astype(np.uint8)


def tiles(frame, regions):
    return make_tiles(build_pyramid(frame, WINDOW).layout, *WINDOW, regions)


def scanned_fraction(frame, regions):
    return count_windows(tiles(frame, regions)) / count_windows(tiles(frame, WHOLE_IMAGE))


def covers(regions, x, y, width):
    left, top, right, bottom, size, _ = regions.T
    inside = (left <= x) & (x < right) & (top <= y) & (y < bottom)
    return (inside & (width / 1.13 < size) & (size < width * 1.13)).any()


def attention_after(first, full_scan_every=100):
    attention = Attention(WINDOW, full_scan_every)
    assert scanned_fraction(first, attention.select_regions(first)) == 1
    return attention


def test_a_still_noisy_scene_is_scanned_only_at_the_interval():
    rng, scene = np.random.default_rng(0), texture(0)
    frames = [(scene + rng.normal(0, 6, scene.shape)).astype(np.uint8) for _ in range(9)]
    attention = Attention(WINDOW, 4)
    fractions = [scanned_fraction(frame, attention.select_regions(frame)) for frame in frames]
    assert fractions == [1, 0, 0, 0] * 2 + [1]


def test_a_cut_is_scanned_whole():
    frame = texture(1)
    assert scanned_fraction(frame, attention_after(texture(0)).select_regions(frame)) == 1


@pytest.mark.parametrize("shape", [(240, 320), (97, 131), (25, 17), (333, 19)])
def test_in_constant_motion_two_frames_scan_each_window_once(shape):
    frames = [texture(0, shape) // 2 + np.uint8(100 * (step % 2)) for step in range(4)]
    attention = attention_after(frames[0])
    _, *later = (tiles(frame, attention.select_regions(frame)) for frame in frames[1:])
    chosen = np.vstack(later)
    positions = window_positions(chosen, np.arange(count_windows(chosen)))
    assert len(np.unique(positions, axis=0)) == len(positions)
    assert len(positions) == count_windows(tiles(frames[0], WHOLE_IMAGE))


def test_only_the_surroundings_of_a_new_object_are_scanned():
    frame = texture(0)
    attention = attention_after(frame)
    frame[100:148, 200:232] = texture(1, (48, 32))
    regions = np.vstack([attention.select_regions(frame), attention.select_regions(frame)])
    assert covers(regions, 216, 124, 32)
    assert scanned_fraction(frame, regions) < 0.15
    assert len(attention.select_regions(frame)) == 0


def test_change_too_slow_for_two_frames_to_show_adds_up():
    ground, figure = np.full((240, 320), 128, np.uint8), texture(1)
    attention = attention_after(ground)
    frames = [(ground + (figure - 128.0) * step / 50).astype(np.uint8) for step in range(1, 25)]
    assert any(covers(attention.select_regions(frame), 160, 120, 40) for frame in frames)


def test_change_without_contrast_is_ignored():
    frames = [np.full((240, 320), level, np.uint8) for level in (20, 60, 100, 140)]
    attention = attention_after(frames[0])
    fractions = [scanned_fraction(frame, attention.select_regions(frame)) for frame in frames[1:]]
    assert fractions == [1, 0, 0]  # the change starts suddenly


def test_an_object_is_looked_for_where_it_was_until_it_is_forgotten():
    frame = texture(0)
    attention = attention_after(frame)
    attention.remember_boxes(np.array([[-10.0, 50, 40, 60]]))
    for _ in range(BOX_MEMORY):
        regions = attention.select_regions(frame)
        assert all(
            covers(regions, 10 + shift, 80, width) for shift in (-6, 6) for width in (35, 48)
        )
        attention.remember_boxes(np.empty((0, 4)))
    assert len(attention.select_regions(frame)) == 0


def test_a_frame_of_another_size_is_scanned_whole():
    frame = texture(0)[:200]
    assert scanned_fraction(frame, attention_after(texture(0)).select_regions(frame)) == 1
