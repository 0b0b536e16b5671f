import psutil
import pytest

from facefront.compute.memory import free_bytes


@pytest.mark.parametrize(
    "files",
    [
        {
            "memory.max": "9000",
            "memory.current": "5000",
            "memory.stat": "anon 1\ninactive_file 700",
        },
        {
            "memory/memory.limit_in_bytes": "9000",
            "memory/memory.usage_in_bytes": "5000",
            "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 700",
        },
    ],
)
def test_a_containers_limit_counts_and_its_file_cache_does_not(tmp_path, files):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert free_bytes(tmp_path) == 4700


def test_without_a_limit_it_is_what_the_machine_has(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert 0 < free_bytes(tmp_path) <= psutil.virtual_memory().total
