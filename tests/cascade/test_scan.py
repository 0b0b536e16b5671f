import numpy as np
import pytest
from scipy import ndimage

from facefront.cascade.pyramid import (
    WHOLE_IMAGE,
    build_pyramid,
    count_windows,
    make_tiles,
    window_positions,
)
from facefront.cascade.scan import compile_stages, extract_windows, run_stages


def plain_levels(image, window):
    while image.shape[0] >= window[0] and image.shape[1] >= window[1]:
        yield image
        places = [np.arange(side * 4 // 5) * 1.25 + 0.125 for side in image.shape]
        grid = np.meshgrid(*places, indexing="ij")
        smaller = ndimage.map_coordinates(image.astype(float), grid, order=1, mode="nearest")
        image = np.floor(smaller + 0.5).astype(np.uint8)


def plain_scores(stage, windows):
    dense = stage.network.to_dense()
    sums = windows @ dense.weights.T + dense.biases
    return np.tanh(sums[:, :-1]) @ dense.output_weights + sums[:, -1]


def plain_windows(image, window):
    """Each position with its normalized pixels, one by one, as the docs define them."""

    def local_mean(pixels):
        cells = pixels.reshape(len(pixels) // 2, 2, -1, 2).mean(axis=(1, 3))
        return np.kron(ndimage.uniform_filter(cells, 5), np.ones((2, 2)))

    for number, level in enumerate(plain_levels(image, window)):
        height, width = level.shape
        padded = np.pad(level, ((20, 20 + height % 2), (20, 20 + width % 2)), "edge").astype(float)
        detail = padded - local_mean(padded)
        normalized = detail / (local_mean(np.abs(detail)) + 3)
        for row, y in enumerate(range(16, 20 + height - window[0] + 5, 2)):
            for column, x in enumerate(range(16, 20 + width - window[1] + 5, 2)):
                yield (
                    (number, row, column),
                    normalized[y : y + window[0], x : x + window[1]].ravel(),
                )


@pytest.mark.parametrize("shape", [(20, 20), (21, 67), (64, 33), (131, 97)])
def test_the_pyramid_is_bilinear_interpolation(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    pyramid, expected = build_pyramid(image, (8, 8)), list(plain_levels(image, (8, 8)))
    assert len(pyramid.layout) == len(expected)
    for number, level in enumerate(expected):
        np.testing.assert_array_equal(pyramid.get_level(number), level)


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
    image = rng.integers(0, 256, shape, dtype=np.uint8)
    stages = [random_stage(window, units, rng, threshold=-0.3) for units in (3, 0, 7)]
    positions, windows = map(np.array, zip(*plain_windows(image, window), strict=True))
    margins = np.min([plain_scores(stage, windows) - stage.threshold for stage in stages], axis=0)

    pyramid = build_pyramid(image, window)
    tiles = make_tiles(pyramid.layout, *window, WHOLE_IMAGE)
    survivors, scores = run_stages(compile_stages(stages, window), *pyramid, tiles)

    numbers = {tuple(position): number for number, position in enumerate(positions.tolist())}
    passed = [numbers[tuple(position)] for position in survivors.tolist()]
    assert 0 < len(passed) == len(set(passed)) < count_windows(tiles) == len(positions)
    assert (
        set(np.flatnonzero(margins > 1e-3)) <= set(passed) <= set(np.flatnonzero(margins > -1e-3))
    )
    np.testing.assert_allclose(scores, plain_scores(stages[-1], windows[passed]), atol=1e-3)
    mined = extract_windows(*pyramid.locate_windows(positions), *window)
    np.testing.assert_allclose(mined, windows, atol=1e-4)


def test_regions_that_share_an_edge_share_no_window():
    pyramid = build_pyramid(np.zeros((90, 130), np.uint8), (20, 20))

    def positions(regions):
        tiles = make_tiles(pyramid.layout, 20, 20, np.array(regions, float))
        return sorted(window_positions(tiles, np.arange(count_windows(tiles))).tolist())

    halves = [[-99, -99, 50, 999, 0, 999], [50, -99, 999, 999, 0, 999]]
    assert positions(halves) == positions(WHOLE_IMAGE)
    assert {level for level, _, _ in positions([[0, 0, 130, 90, 30, 40]])} == {2, 3}
