"""Numba's cache of compiled kernels, in a folder that is named by a hash of their sources.

By itself Numba looks only at the file that defines a kernel, and would go on using a helper or a
constant that has changed in another file.
"""

import hashlib
import pickle
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.sigutils import normalize_signature


@cache
def sources_digest(module_name: str) -> str:
    """Hash a module's source, and that of every module of its package that it imports."""
    package = module_name.partition(".")[0]
    pattern = re.compile(rf"^from ({package}[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
    sources, pending = dict[str, str](), [module_name]
    while pending:
        name = pending.pop()
        if name not in sources and (file := getattr(sys.modules.get(name), "__file__", None)):
            sources[name] = Path(file).read_text(encoding="utf-8")
            for module, names in pattern.findall(sources[name]):
                pending += [module, *(f"{module}.{name}" for name in re.findall(r"\w+", names))]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]


class _KeyedBySources:
    """A mixin for Numba's cache locators, which replaces their file times by `sources_digest`."""

    def __init__(self, function: Any, file: str) -> None:
        """Compute the cache key from `function`'s sources and Numba's compiler settings."""
        super().__init__(function, file)  # type: ignore[call-arg]
        options = f"{numba.config.BOUNDSCHECK or 0}{int(numba.config.OPT)}"
        self._key = f"{sources_digest(function.__module__)}-{options}"

    def get_cache_path(self) -> str:
        """Return the folder for this version of the sources."""
        return str(Path(super().get_cache_path(), self._key))  # type: ignore[misc]

    def get_source_stamp(self) -> str:
        """Return what Numba compares to tell whether its cache is stale."""
        return self._key

    @classmethod
    def get_suitable_cache_subpath(cls, file: str) -> str:
        """Name a folder that installations with the same sources share."""
        return "facefront"


class _KeyedCacheImpl(CompileResultCacheImpl):  # type: ignore[misc]
    # Numba's first three locators: NUMBA_CACHE_DIR, __pycache__ and the user's cache folder.
    _locator_classes = tuple(
        type(locator.__name__, (_KeyedBySources, locator), {})
        for locator in CompileResultCacheImpl._locator_classes[:3]
    )


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A cache in which a file that cannot be read or written costs only a compilation."""

    _impl_class = _KeyedCacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached machine code for these argument types, or None."""
        try:
            kernel = super().load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None
        # Processes that save different signatures at once can mix up Numba's numbered files.
        arguments, _ = normalize_signature(signature)
        return kernel if kernel and kernel.signature.args == tuple(arguments) else None

    def save_overload(self, signature: Any, kernel: Any) -> None:
        """Write a function's machine code to the cache, ignoring a failure to write."""
        with suppress(OSError):
            super().save_overload(signature, kernel)
