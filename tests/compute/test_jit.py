import errno
import importlib
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from facefront.compute.jit import kernel
from facefront.compute.kernel_cache import sources_digest
from facefront.compute.simd import LANES, load, splat, store

HELPER = """
from facefront.compute.jit import inline
OFFSET = 1
@inline
def double(x):
    return 2 * x
"""
KERNEL = """
from facefront.compute.jit import kernel
from toy import helper
from toy.helper import OFFSET
@kernel
def answer(x):
    "A docstring."
    return helper.double(x) + OFFSET
"""


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """Import a toy package afresh from the given sources; gives (result, whether it compiled)."""
    (tmp_path / "toy").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def answer(helper=HELPER, main=KERNEL):
        (tmp_path / "toy/helper.py").write_text(helper)
        (tmp_path / "toy/main.py").write_text(main)
        sources_digest.cache_clear()
        function = importlib.import_module("toy.main").answer
        result = function(10)
        for name in ("toy", "toy.helper", "toy.main"):
            del sys.modules[name]
        return result, bool(function.stats.cache_misses)

    return answer


def test_a_kernel_is_compiled_again_when_a_module_that_it_imports_has_changed(answer):
    assert answer() == (21, True)
    assert answer() == (21, False)
    assert answer(HELPER.replace("2 * x", "3 * x")) == (31, True)
    assert answer(HELPER.replace("OFFSET = 1", "OFFSET = 2")) == (22, True)


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi"])
def test_a_cache_file_that_is_cut_short_is_replaced(answer, tmp_path, pattern):
    answer()
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(file.read_bytes()[:100])
    assert [answer(), answer()] == [(21, True), (21, False)]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_kernels_run_uncached_on_a_disk_that_takes_nothing(answer, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert [answer(), answer()] == [(21, True), (21, True)]


def test_the_checked_mode_catches_a_vector_outside_its_array(monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)

    @kernel
    def copy(array, source, target):
        store(array, target, load(array, source) + splat(np.float32(1)))

    array = np.zeros((2, LANES), np.float32)
    copy(array, 0, LANES)
    assert array.tolist() == [[0] * LANES, [1] * LANES]
    for source, target in [(-1, 0), (LANES + 1, 0), (0, -1), (0, LANES + 1)]:
        with pytest.raises(IndexError, match=r"outside its array in .*copy"):
            copy(array, source, target)


@pytest.mark.slow
def test_kernels_ignore_a_disabled_jit_and_leave_it_disabled(tmp_path):
    code = (
        "import numba, numpy as np\n"
        "from facefront.compute import jit, simd\n"
        "total = jit.kernel(lambda a: simd.lane_sum(simd.load(np.sort(a), 0) * 2))\n"
        "own = lambda: 0\n"
        "print(total(np.ones(16)), numba.njit(own) is own)"
    )
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"32.0 True\n"
