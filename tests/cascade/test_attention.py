import numpy as np
import pytest

from facefront.cascade.attention import MEMORY, Attention
from facefront.cascade.grid import EVERYWHERE, count_windows, positions_in, tiles_over
from facefront.cascade.pyramid import build_pyramid

WINDOW = (24, 16)


def texture(seed, shape=(240, 320)):
    coarse = np.random.default_rng(seed).integers(30, 220, (shape[0] // 8 + 1, shape[1] // 8 + 1))
    return coarse.repeat(8, 0).repeat(8, 1)[: shape[0], : shape[1]].astype(np.uint8)


def tiles(frame, areas):
    return tiles_over(build_pyramid(frame, WINDOW).layout, *WINDOW, areas)


def share(frame, areas):
    return count_windows(tiles(frame, areas)) / count_windows(tiles(frame, EVERYWHERE))


def covers(areas, x, y, width):
    left, top, right, bottom, size, _ = areas.T
    inside = (left <= x) & (x < right) & (top <= y) & (y < bottom)
    return (inside & (np.abs(np.log(size / width)) < 0.12)).any()


def after(first, interval=100):
    attention = Attention(WINDOW, interval)
    assert share(first, attention.areas(first)) == 1
    return attention


def test_a_still_noisy_scene_is_scanned_only_at_the_interval():
    rng, scene = np.random.default_rng(0), texture(0)
    frames = [(scene + rng.normal(0, 6, scene.shape)).astype(np.uint8) for _ in range(9)]
    attention = Attention(WINDOW, 4)
    assert [share(frame, attention.areas(frame)) for frame in frames] == [1, 0, 0, 0] * 2 + [1]


def test_a_cut_is_scanned_whole():
    frame = texture(1)
    assert share(frame, after(texture(0)).areas(frame)) == 1


@pytest.mark.parametrize("shape", [(240, 320), (97, 131), (25, 17), (333, 19)])
def test_in_constant_motion_two_frames_scan_each_window_once(shape):
    frames = [texture(0, shape) // 2 + np.uint8(100 * (step % 2)) for step in range(4)]
    attention = after(frames[0])
    _, *later = (tiles(frame, attention.areas(frame)) for frame in frames[1:])
    chosen = np.vstack(later)
    positions = positions_in(chosen, np.arange(count_windows(chosen)))
    assert len(np.unique(positions, axis=0)) == len(positions)
    assert len(positions) == count_windows(tiles(frames[0], EVERYWHERE))


def test_a_newcomer_draws_attention_to_itself_alone():
    frame = texture(0)
    attention = after(frame)
    frame[100:148, 200:232] = texture(1, (48, 32))
    areas = np.vstack([attention.areas(frame), attention.areas(frame)])
    assert covers(areas, 216, 124, 32)
    assert share(frame, areas) < 0.15
    assert len(attention.areas(frame)) == 0


def test_change_too_slow_for_two_frames_to_show_adds_up():
    ground, figure = np.full((240, 320), 128, np.uint8), texture(1)
    attention = after(ground)
    frames = [(ground + (figure - 128.0) * step / 50).astype(np.uint8) for step in range(1, 25)]
    assert any(covers(attention.areas(frame), 160, 120, 40) for frame in frames)


def test_change_without_contrast_is_ignored():
    frames = [np.full((240, 320), level, np.uint8) for level in (20, 60, 100, 140)]
    attention = after(frames[0])
    assert [share(frame, attention.areas(frame)) for frame in frames[1:]] == [1, 0, 0]  # a cut


def test_an_object_is_looked_for_where_it_was_until_it_is_forgotten():
    frame = texture(0)
    attention = after(frame)
    attention.remember(np.array([[-10.0, 50, 40, 60]]))
    for _ in range(MEMORY):
        areas = attention.areas(frame)
        assert all(covers(areas, 10 + shift, 80, width) for shift in (-6, 6) for width in (35, 48))
        attention.remember(np.empty((0, 4)))
    assert len(attention.areas(frame)) == 0


def test_a_frame_of_another_size_is_scanned_whole():
    frame = texture(0)[:200]
    assert share(frame, after(texture(0)).areas(frame)) == 1
