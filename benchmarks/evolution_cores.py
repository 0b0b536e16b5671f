"""A whole `evolve` run with the paper's settings, on one core and on two."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks import harness
from facefront import evolve


def main() -> None:
    data = harness.parser(__doc__).parse_args().data / "patches20.npz"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        evolve(data, folder / "compile", paper=True, population=1, generations=1)
        seconds = {
            jobs: harness.seconds(partial(evolve, data, folder / str(jobs), paper=True, jobs=jobs))
            for jobs in (1, 2)
        }
        if len({(folder / str(jobs) / "summary.json").read_bytes() for jobs in seconds}) > 1:
            raise SystemExit("the result depends on the number of jobs")
    rows = [[jobs, f"{time:.1f}", f"{seconds[1] / time:.2f}x"] for jobs, time in seconds.items()]
    harness.write_table("results/evolution.md", "cores", ["Jobs", "Seconds", "Speed-up"], rows)


if __name__ == "__main__":
    main()
