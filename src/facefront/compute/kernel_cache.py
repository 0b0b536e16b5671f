"""Compiled kernels on disk, each filed under a digest of all that was compiled into it.

Numba's own cache looks only at the file that defines a kernel. It would go on using a helper or a
constant that has changed in another file, and would compile anew after an edit to a comment.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps

from facefront.base.atomic import atomic_write


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Keeps one file for each signature, where Numba would or else under NUMBA_CACHE_DIR.

    A file that cannot be read or written costs a compilation, and nothing more.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            stored = pickle.loads(self._file(signature, context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        return self._impl.rebuild(context, stored)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            with suppress(OSError), atomic_write(self._file(signature, compiled.codegen)) as draft:
                draft.write_bytes(dumps(self._impl.reduce(compiled)))

    def _file(self, signature: Any, code_generator: Any) -> Path:
        config, function = numba.config, self._py_func
        target = (sys.version, numba.__version__, np.__version__, code_generator.magic_tuple())
        options = (config.BOUNDSCHECK, int(config.OPT), _compiler_source())
        digest = hashlib.sha256(repr((target, options)).encode())
        for part in _Contents(function).of((function, signature)):
            digest.update(repr(part).encode())
        folder = Path(config.CACHE_DIR, "facefront") if config.CACHE_DIR else Path(self.cache_path)
        return folder / f"{function.__module__}.{function.__name__}-{digest.hexdigest()[:24]}.nbc"


@cache
def _compiler_source() -> str:
    """These files define decorators and operators, which kernels use without naming them."""
    files = [Path(__file__).with_name(name) for name in ("jit.py", "simd.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class _Contents:
    """Lists the code and constants that a kernel can reach within its own package."""

    def __init__(self, kernel: FunctionType) -> None:
        self._package = kernel.__module__.partition(".")[0]
        self._seen: set[FunctionType] = set()

    def of(self, value: Any) -> Iterator[object]:
        match value:
            case Dispatcher():
                yield sorted(value.targetoptions.items())
                yield from self.of(value.py_func)
            case numba.extending._Intrinsic():
                yield from self.of(value._defn)
            case FunctionType() if self._is_ours(value.__module__) and value not in self._seen:
                self._seen.add(value)
                yield value.__module__, value.__qualname__
                yield from self._code(value.__code__, value)
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
                yield from self.of([value.__defaults__, cells])
            case tuple() | list() | numba.types.BaseTuple():
                yield from self.of(getattr(value, "instance_class", type(value)))
                yield len(value)
                for item in value:
                    yield from self.of(item)
            case dict():
                yield from self.of(list(value.items()))
            case set() | frozenset():
                yield sorted(map(repr, value))
            case np.ndarray():
                yield value.dtype, value.shape, value.tobytes()
            case type():
                yield value.__module__, value.__qualname__, getattr(value, "_fields", ())
            case _:
                yield getattr(value, "__name__", value)

    def _code(self, code: CodeType, function: FunctionType) -> Iterator[object]:
        yield code.co_code, code.co_names, code.co_varnames
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._code(constant, function)
            elif constant is not function.__doc__:
                yield from self.of(constant)
        scopes = [function.__globals__]
        for name in code.co_names:
            for value in [scope[name] for scope in scopes if name in scope]:
                if isinstance(value, ModuleType) and self._is_ours(value.__name__):
                    scopes.append(vars(value))  # its attributes are named later
                yield from self.of(value)

    def _is_ours(self, module: str) -> bool:
        return module.partition(".")[0] == self._package
