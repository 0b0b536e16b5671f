"""How much memory this process may still take."""

from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
# For each version of cgroups: the limit, the usage, and the part of it that is only file cache.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
)


def free_bytes(cgroup_root: Path = _CGROUP_ROOT) -> int:
    """What the machine has available, or what a container's limit leaves if that is less."""
    free = int(psutil.virtual_memory().available)
    for limit_name, usage_name, cache_name in _CGROUP_FILES:
        limit_file = cgroup_root / limit_name
        if limit_file.exists() and (limit := limit_file.read_text().strip()) != "max":
            lines = limit_file.with_name("memory.stat").read_text().splitlines()
            cache = int(dict(line.split() for line in lines)[cache_name])
            used = int((cgroup_root / usage_name).read_text()) - cache
            free = min(free, int(limit) - used)
    return max(free, 0)
