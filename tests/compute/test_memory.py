import psutil
import pytest

from facefront.compute.memory import available_memory

V2 = {"memory.max": 9000, "memory.current": 5000}
V1 = {"memory/memory.limit_in_bytes": 9000, "memory/memory.usage_in_bytes": 5000}
MACHINES = {
    "file cache": (
        "0::/",
        V2 | {"memory.stat": "anon 1\nactive_file 500\ninactive_file 200"},
        4700,
    ),
    "version 1, seen from inside a container": (
        "5:cpu:/other\n4:memory:/docker/abc\n0::/",
        V1 | {"memory/memory.stat": "inactive_file 1\ntotal_inactive_file 700"},
        4700,
    ),
    "no memory.stat": ("4:memory:/", V1, 4000),
    "a limit on the job above the step": (
        "0::/slurm/job/step",
        {f"slurm/job/{name}": value for name, value in V2.items()}
        | {"slurm/job/step/memory.max": "max", "slurm/job/step/memory.current": 10}
        | {"slurm/memory.max": 90000, "slurm/memory.current": 5000},
        4000,
    ),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_the_tightest_limit_counts_and_file_cache_does_not(tmp_path, machine):
    membership, files, free = MACHINES[machine]
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_memory(tmp_path) == free


def test_without_cgroups_it_is_what_the_machine_has(tmp_path):
    assert 0 < available_memory(tmp_path) <= psutil.virtual_memory().total
