"""How much memory this process may still take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import psutil


class _Names(NamedTuple):
    """What one version of cgroups calls its files."""

    mount: str
    limit: str
    usage: str
    prefix: str  # of the lines in memory.stat that count the cgroups below too


_VERSION_1 = _Names("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_VERSION_2 = _Names("", "memory.max", "memory.current", "")


def available_memory(root: Path = Path("/")) -> int:
    """What the machine has available, or what a container's or a job's limit leaves if less."""
    free = int(psutil.virtual_memory().available)
    for folder, names in _cgroups(root):
        with suppress(OSError, ValueError):  # no limit at this level: no file, or "max"
            limit, usage = (int((folder / name).read_text()) for name in (names.limit, names.usage))
            free = min(free, limit - usage + _file_cache(folder, names))
    return max(free, 0)


def _cgroups(root: Path) -> Iterator[tuple[Path, _Names]]:
    """The process's cgroups and all those above them, any of which may set a limit."""
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            names = _VERSION_1 if controllers else _VERSION_2
            own = PurePosixPath(path).relative_to("/")
            for level in (own, *own.parents):
                yield root / "sys/fs/cgroup" / names.mount / level, names


def _file_cache(folder: Path, names: _Names) -> int:
    counts = dict(line.split() for line in _lines(folder / "memory.stat"))
    return sum(int(counts.get(f"{names.prefix}{age}_file", 0)) for age in ("active", "inactive"))


def _lines(file: Path) -> list[str]:
    """No lines where the system has no such file, as macOS and gVisor have not."""
    try:
        return file.read_text().splitlines()
    except OSError:
        return []


def keep_freed_memory() -> None:
    """Spare repeated work the page faults for its work space: up to a third of a scan's time.

    glibc hands freed memory back to the system beyond twice the largest block that it has freed.
    """
    np.empty(30 * 2**20, np.uint8)
