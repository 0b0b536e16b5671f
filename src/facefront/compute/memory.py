"""How much memory this process may still take."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import psutil


class _CgroupFiles(NamedTuple):
    """The names of the memory files in one version of cgroups."""

    mount: str
    limit: str
    usage: str
    prefix: str  # of the lines in memory.stat that count the cgroups below too


_VERSION_1 = _CgroupFiles("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_VERSION_2 = _CgroupFiles("", "memory.max", "memory.current", "")

# glibc's `mallopt` parameters, and their values in bytes.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_KEEP_HEAPS = {_M_TRIM_THRESHOLD: 2**29, _M_TOP_PAD: 2**26, _M_MMAP_THRESHOLD: 2**25}


def available_memory(root: Path = Path("/")) -> int:
    """Return the bytes that this process can still allocate, within any container's limit."""
    free = int(psutil.virtual_memory().available)
    for folder, names in _list_cgroups(root):
        with suppress(OSError, ValueError):  # no limit at this level: no file, or "max"
            limit, usage = (int((folder / name).read_text()) for name in (names.limit, names.usage))
            free = min(free, limit - usage + _file_cache_bytes(folder, names))
    return max(free, 0)


def _list_cgroups(root: Path) -> Iterator[tuple[Path, _CgroupFiles]]:
    """Yield the folder of each cgroup of this process and of its ancestors, with its file names."""
    for line in _read_lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            names = _VERSION_1 if controllers else _VERSION_2
            own = PurePosixPath(path).relative_to("/")
            for level in (own, *own.parents):
                yield root / "sys/fs/cgroup" / names.mount / level, names


def _file_cache_bytes(folder: Path, names: _CgroupFiles) -> int:
    """Return a cgroup's bytes of page cache, which count as used but can be reclaimed."""
    counts = dict(line.split() for line in _read_lines(folder / "memory.stat"))
    return sum(int(counts.get(f"{names.prefix}{age}_file", 0)) for age in ("active", "inactive"))


def _read_lines(file: Path) -> list[str]:
    """Read a file's lines, or none if it is missing, as on macOS and gVisor."""
    try:
        return file.read_text().splitlines()
    except OSError:
        return []


def keep_freed_memory() -> None:
    """Make glibc keep freed memory, which saves page faults: up to a third of a scan's time.

    glibc hands freed memory back to the system beyond twice the largest block that it has freed.
    """
    np.empty(30 * 2**20, np.uint8)


def keep_freed_heaps() -> None:
    """Make glibc keep whole freed heaps, for the rest of the process.

    A training step frees more than `keep_freed_memory` covers, and would otherwise fault it in
    again at the next step.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in _KEEP_HEAPS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
