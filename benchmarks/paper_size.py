"""`facefront tune` on FairFace, up to the size of the SVM paper: time, peak memory and accuracy.

Each face has two transformed copies, so 20,000 faces make the paper's 60,000 rows.
"""

import csv
import json
import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import parser, write_table

FACEFRONT = Path(sys.executable).with_name("facefront")
PAGE = "results/tune.md"
COPIES = 2
HEADER = ["Rows", "Pairs", "Minutes", "Peak GB", "C", "gamma", "Cross-validated", "Test"]


def write_first_faces(source, count, target):
    with source.open(newline="") as whole, target.open("w", newline="") as part:
        writer = csv.writer(part)
        writer.writerow(["file", "gender"])
        for face in islice(csv.DictReader(whole), count):
            writer.writerow([source.parent.resolve() / face["file"], face["gender"]])


def run_measured(command, stdout=None):
    """Run a command, and return its wall time in seconds and its peak resident memory in bytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=stdout) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"facefront ended with status {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(fairface, faces, pairs, folder):
    """Run the command in `folder`, and give its summary, with what it cost."""
    folder.mkdir(parents=True, exist_ok=True)
    write_first_faces(fairface / "train.csv", faces, folder / "train.csv")
    command = [FACEFRONT, "tune", folder / "train.csv", "--test", fairface / "test.csv"]
    command += ["--label", "gender", "--augment", str(COPIES), "--max-evaluations", str(pairs)]
    elapsed, peak = run_measured([*command, "--out", folder / "run"])
    summary = json.loads((folder / "run" / "summary.json").read_text())
    return summary | {"minutes": elapsed / 60, "peak_gb": peak / 1e9}


def result_row(summary):
    return [
        f"{summary['training']['rows'] + summary['training']['copies']:,}",
        summary["evaluations"],
        f"{summary['minutes']:.1f}",
        f"{summary['peak_gb']:.1f}",
        f"{summary['C']:.3g}",
        f"{summary['gamma']:.3g}",
        f"{summary['cv_score']:.1%}",
        f"{summary['test_score']:.1%}",
    ]


def subgroup_rows(summary):
    return [
        [f"{column} {name}", f"{metrics['rows']:,}", f"{1 - metrics['accuracy']:.1%}"]
        for column, subgroups in summary["test"]["subgroups"].items()
        for name, metrics in subgroups.items()
    ]


def main():
    options = parser(__doc__)
    options.add_argument("--faces", type=int, nargs="+", default=[2000, 20000])
    options.add_argument("--pairs", type=int, default=100, help="(C, gamma) pairs to evaluate")
    options.add_argument("--out", type=Path, help="a new folder in which to keep the runs")
    arguments = options.parse_args()
    rows = []
    with TemporaryDirectory() as scratch:
        for faces in arguments.faces:
            folder = Path(arguments.out or scratch, f"{faces}-faces")
            summary = measure(arguments.data / "fairface", faces, arguments.pairs, folder)
            rows.append(result_row(summary))
            write_table(PAGE, "paper-size", HEADER, rows)
    write_table(PAGE, "subgroups", ["Subgroup", "Faces", "Error"], subgroup_rows(summary))


if __name__ == "__main__":
    main()
