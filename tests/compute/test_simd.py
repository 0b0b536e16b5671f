import numba
import numpy as np
import pytest

from facefront.compute import simd
from facefront.compute.simd import LANES, load, store

interleave = simd.shuffler([lane for k in range(8) for lane in (k, LANES + k)])


def apply(function, *arrays):
    function = numba.njit(function)

    @numba.njit
    def run(a, b, out):
        for start in range(0, len(out), LANES):
            store(out, start, function(load(a, start), load(b, start)))

    out = np.empty_like(arrays[0])
    run(arrays[0], arrays[-1], out)
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_equals_numpy(dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 64)).astype(dtype)

    def formula(a, b):
        a += 1
        chosen = simd.select((a > b) & ~(b >= 0.5), max(a, b) / 3, 2.0)
        return simd.fma(chosen, -b, simd.sqrt(abs(1 - min(a, b))))

    shifted = a + 1
    chosen = np.where((shifted > b) & (b < 0.5), np.maximum(shifted, b) / 3, 2)
    expected = chosen * -b + np.sqrt(np.abs(1 - np.minimum(shifted, b)))
    np.testing.assert_allclose(apply(formula, a, b), expected, atol=1e-6)


def test_tanh_and_exp_keep_their_stated_accuracy():
    x = np.linspace(-100, 100, 160_000, dtype=np.float32)
    tanh = apply(lambda a, _: simd.tanh(a), x)
    assert np.abs(tanh - np.tanh(x)).max() < 1e-4
    assert np.abs(tanh).max() <= 1
    exp = apply(lambda a, _: simd.exp(a), -np.abs(x))
    assert np.abs(exp - np.exp(-np.abs(x.astype(float)))).max() < 2e-7
    assert exp.min() >= np.finfo(np.float32).tiny


def test_reductions_masks_shuffles_and_conversions():
    @numba.njit
    def run(pixels, out):
        a = simd.convert(load(pixels, 0), np.float32)
        b = simd.convert(simd.lane_numbers(), np.float32) + simd.splat(np.float32(0.5))
        store(out, 0, simd.convert(interleave(a, b), np.uint8))
        return simd.lane_sum(a), simd.lane_min(a), simd.lane_max(a), simd.bits(a > 127)

    pixels = np.random.default_rng(1).integers(0, 256, LANES, dtype=np.uint8)
    out = np.empty(LANES, np.uint8)
    bright = sum(1 << int(lane) for lane in np.flatnonzero(pixels > 127))
    assert run(pixels, out) == (pixels.sum(), pixels.min(), pixels.max(), bright)
    assert out.tolist() == np.column_stack([pixels[:8], np.arange(8)]).ravel().tolist()


def test_aligned_zeros_start_on_a_cache_line():
    for size in range(1, 20):
        array = simd.aligned_zeros((size, 3), np.float64)
        assert (array.ctypes.data % 64, array.shape, array.any()) == (0, (size, 3), False)
