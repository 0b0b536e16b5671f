"""What Dask adds to a search: a scheduler and two worker processes on loopback, beside threads."""

import operator

import numpy as np
from distributed import LocalCluster

from benchmarks.harness import parser, seconds, write_table
from facefront.compute.pool import open_pool

GENERATION = 25  # tasks in one of evolve's batches
NETWORK_BYTES = 24_000  # the reference topology's weights and indices
DATA_BYTES = 100_000_000


def costs(scheduler: str | None) -> list[str]:
    """Each task hands its item back, so that only the cost of moving it remains."""
    networks = [np.zeros(NETWORK_BYTES, np.uint8) for _ in range(GENERATION)]
    data = np.random.default_rng(0).integers(0, 256, DATA_BYTES, np.uint8)

    def send_data() -> None:
        with open_pool(data, jobs=2, scheduler=scheduler):
            pass

    with open_pool(np.uint8(0), jobs=2, scheduler=scheduler) as pool:
        alone = seconds(lambda: pool.map(operator.add, networks[:1]), repeats=20)
        batch = seconds(lambda: pool.map(operator.add, networks), repeats=20)
    times = (alone, batch / GENERATION, seconds(send_data, repeats=3))
    return [f"{1000 * time:.3g}" if time < 1 else f"{1000 * time:,.0f}" for time in times]


def main() -> None:
    parser(__doc__).parse_args()
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        on_dask = costs(cluster.scheduler_address)
    cases = [
        "One task, 24 kB each way",
        f"Each of a batch of {GENERATION} such tasks",
        "Starting a search, with 100 MB of data",
    ]
    rows = list(zip(cases, on_dask, costs(None), strict=True))
    write_table("results/benchmarks.md", "cluster", ["Cost", "Dask, ms", "Threads, ms"], rows)


if __name__ == "__main__":
    main()
