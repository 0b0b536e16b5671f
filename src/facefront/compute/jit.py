"""How hot loops are compiled.

With NUMBA_BOUNDSCHECK=1 every index and every vector load and store is checked, and one outside
its array raises `IndexError`.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numba.extending
from llvmlite.binding import get_host_cpu_features
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from facefront.compute.kernel_cache import KernelCache

_Function = TypeVar("_Function", bound=Callable[..., Any])
_CALLED_BY_KERNELS = {"forceinline": True, "no_cpython_wrapper": True}


def targets_avx512() -> bool:
    """Tell whether Numba compiles for AVX-512, which NUMBA_CPU_NAME=generic forbids."""
    features = numba.config.CPU_FEATURES
    return "+avx512f" in (get_host_cpu_features().flatten() if features is None else features)


def kernel(function: _Function) -> _Function:
    """Decorate a function to be compiled by Numba and cached, without the GIL or bounds checks."""
    compiled = _KernelDispatcher(function, nogil=True)
    with suppress(RuntimeError):  # nowhere to write the cache: every process compiles anew
        compiled._cache = KernelCache(function)
    return cast(_Function, compiled)


def inline(function: _Function) -> _Function:
    """Decorate a helper for Numba to inline into compiled callers. Python cannot call it."""
    return cast(_Function, _KernelDispatcher(function, **_CALLED_BY_KERNELS))


def inline_without_refcounts(function: _Function) -> _Function:
    """Decorate as `inline` does, with reference counting off. The function may not allocate.

    Each count is an atomic instruction, which Numba often leaves inside a loop that takes views.
    """
    return cast(_Function, _KernelDispatcher(function, _nrt=False, **_CALLED_BY_KERNELS))


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that generates LLVM instructions, so that Numba code can call it."""
    return cast(Callable[..., Any], numba.extending.intrinsic(definition))


class _KernelDispatcher(CPUDispatcher):  # type: ignore[misc]
    """A `numba.njit` function that compiles even under NUMBA_DISABLE_JIT=1, as vectors must."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        """Wrap `function` for compilation in nopython mode; `options` override Numba's flags."""
        defaults = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=defaults | options)

    def compile(self, signature: Any) -> Any:
        """Compile the function for these argument types, ignoring NUMBA_DISABLE_JIT."""
        with global_compiler_lock:
            disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
            try:
                return super().compile(signature)
            finally:
                numba.config.DISABLE_JIT = disabled

    def __reduce__(self) -> str:
        """Pickle the compiled function by its name, so that unpickling imports it."""
        return str(self.__qualname__)  # by name, as a function is


class _LogCompilations(event.Listener):  # type: ignore[misc]
    """Logs each compilation, so that the command line can explain the pause."""

    def on_start(self, compilation: Any) -> None:
        """Log the name of a function that Numba starts to compile."""
        if isinstance(function := compilation.data["dispatcher"], _KernelDispatcher):
            logging.getLogger(__name__).info("compiling %s", function.__qualname__)

    def on_end(self, compilation: Any) -> None:
        """Do nothing when a compilation ends; Numba's listener interface requires this method."""
        pass


event.register("numba:compile", _LogCompilations())
