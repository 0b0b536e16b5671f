"""How hot loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numba.extending
from llvmlite.binding import get_host_cpu_features

_Function = TypeVar("_Function", bound=Callable[..., Any])
_CALLED_BY_KERNELS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def targets_avx512() -> bool:
    """Whether kernels are compiled for it, which NUMBA_CPU_NAME=generic forbids."""
    chosen = numba.config.CPU_FEATURES
    return "+avx512f" in (get_host_cpu_features().flatten() if chosen is None else chosen)


def kernel(function: _Function) -> _Function:
    """Compile on first call, to run without the GIL and without checks of bounds or division."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # nowhere to write the cache: every process compiles anew
        compiled.enable_caching()
    return cast(_Function, compiled)


def inline(function: _Function) -> _Function:
    """Compile into each kernel that calls it. Only kernels can."""
    return cast(_Function, numba.njit(forceinline=True, **_CALLED_BY_KERNELS)(function))


def borrowing(function: _Function) -> _Function:
    """Like `inline`, for a loop that allocates nothing: it counts no references to its arrays.

    Each count is an atomic instruction, which Numba often leaves inside a loop that takes views.
    """
    return cast(_Function, numba.njit(_nrt=False, forceinline=True, **_CALLED_BY_KERNELS)(function))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function for kernels by the LLVM instructions that it emits."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))
