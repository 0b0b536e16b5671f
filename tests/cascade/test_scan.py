import numpy as np
import pytest
from scipy import ndimage

from facefront.cascade.contrast import normalised_windows
from facefront.cascade.grid import (
    EVERYWHERE,
    count_windows,
    origins_of,
    positions_in,
    tiles_over,
)
from facefront.cascade.pyramid import build_pyramid, level_of
from facefront.cascade.scan import compile_stages, scan


def plain_levels(picture, window):
    while picture.shape[0] >= window[0] and picture.shape[1] >= window[1]:
        yield picture
        places = [np.arange(side * 4 // 5) * 1.25 + 0.125 for side in picture.shape]
        grid = np.meshgrid(*places, indexing="ij")
        smaller = ndimage.map_coordinates(picture.astype(float), grid, order=1, mode="nearest")
        picture = np.floor(smaller + 0.5).astype(np.uint8)


def plain_scores(stage, windows):
    dense = stage.network.to_dense()
    sums = windows @ dense.weights.T + dense.biases
    return np.tanh(sums[:, :-1]) @ dense.output_weights + sums[:, -1]


def plain_windows(picture, window):
    """Each position with its normalised pixels, one by one, as the docs define them."""

    def local_mean(pixels):
        cells = pixels.reshape(len(pixels) // 2, 2, -1, 2).mean(axis=(1, 3))
        return np.kron(ndimage.uniform_filter(cells, 5), np.ones((2, 2)))

    for number, level in enumerate(plain_levels(picture, window)):
        height, width = level.shape
        padded = np.pad(level, ((20, 20 + height % 2), (20, 20 + width % 2)), "edge").astype(float)
        detail = padded - local_mean(padded)
        normalised = detail / (local_mean(np.abs(detail)) + 3)
        for row, y in enumerate(range(16, 20 + height - window[0] + 5, 2)):
            for column, x in enumerate(range(16, 20 + width - window[1] + 5, 2)):
                yield (
                    (number, row, column),
                    normalised[y : y + window[0], x : x + window[1]].ravel(),
                )


@pytest.mark.parametrize("shape", [(20, 20), (21, 67), (64, 33), (131, 97)])
def test_the_pyramid_is_bilinear_interpolation(shape):
    picture = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    pyramid, expected = build_pyramid(picture, (8, 8)), list(plain_levels(picture, (8, 8)))
    assert len(pyramid.layout) == len(expected)
    for number, level in enumerate(expected):
        np.testing.assert_array_equal(level_of(pyramid, number), level)


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((20, 20), (20, 20)),
        ((21, 53), (20, 20)),
        ((77, 41), (9, 13)),
        ((45, 99), (12, 37)),
        ((223, 31), (20, 20)),  # more than one tile down
        ((27, 571), (20, 20)),  # and across
    ],
)
def test_the_vector_scan_equals_window_by_window_evaluation(shape, window, random_stage):
    rng = np.random.default_rng(sum(shape))
    picture = rng.integers(0, 256, shape, dtype=np.uint8)
    stages = [random_stage(window, units, rng, threshold=-0.3) for units in (3, 0, 7)]
    positions, windows = map(np.array, zip(*plain_windows(picture, window), strict=True))
    margins = np.min([plain_scores(stage, windows) - stage.threshold for stage in stages], axis=0)

    pyramid = build_pyramid(picture, window)
    tiles = tiles_over(pyramid.layout, *window, EVERYWHERE)
    found, scores = scan(compile_stages(stages, window), *pyramid, tiles)

    numbers = {tuple(position): number for number, position in enumerate(positions.tolist())}
    passed = [numbers[tuple(position)] for position in found.tolist()]
    assert 0 < len(passed) == len(set(passed)) < count_windows(tiles) == len(positions)
    assert (
        set(np.flatnonzero(margins > 1e-3)) <= set(passed) <= set(np.flatnonzero(margins > -1e-3))
    )
    np.testing.assert_allclose(scores, plain_scores(stages[-1], windows[passed]), atol=1e-3)
    mined = normalised_windows(pyramid.pixels, *origins_of(pyramid, positions), *window)
    np.testing.assert_allclose(mined, windows, atol=1e-4)


def test_areas_that_share_an_edge_share_no_window():
    pyramid = build_pyramid(np.zeros((90, 130), np.uint8), (20, 20))

    def positions(areas):
        tiles = tiles_over(pyramid.layout, 20, 20, np.array(areas, float))
        return sorted(positions_in(tiles, np.arange(count_windows(tiles))).tolist())

    halves = [[-99, -99, 50, 999, 0, 999], [50, -99, 999, 999, 0, 999]]
    assert positions(halves) == positions(EVERYWHERE)
    assert {level for level, _, _ in positions([[0, 0, 130, 90, 30, 40]])} == {2, 3}
