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
COPIES = 2
HEADER = ["Rows", "Pairs", "Minutes", "Peak GB", "C", "gamma", "Cross-validated", "Test"]


def write_first_faces(source, count, target):
    with source.open(newline="") as whole, target.open("w", newline="") as part:
        writer = csv.writer(part)
        writer.writerow(["file", "gender"])
        for face in islice(csv.DictReader(whole), count):
            writer.writerow([source.parent.resolve() / face["file"], face["gender"]])


def run_measured(command):
    """The wall time in seconds, and the peak resident memory in bytes."""
    start = time.perf_counter()
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"facefront ended with status {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(fairface, faces, pairs, folder):
    """Run the command in `folder`, and give its row of the table."""
    folder.mkdir(parents=True, exist_ok=True)
    write_first_faces(fairface / "train.csv", faces, folder / "train.csv")
    command = [FACEFRONT, "tune", folder / "train.csv", "--test", fairface / "test.csv"]
    command += ["--label", "gender", "--augment", str(COPIES), "--max-evaluations", str(pairs)]
    elapsed, peak = run_measured([*command, "--out", folder / "run"])
    summary = json.loads((folder / "run" / "summary.json").read_text())
    return [
        f"{summary['training']['rows'] + summary['training']['copies']:,}",
        summary["evaluations"],
        f"{elapsed / 60:.1f}",
        f"{peak / 1e9:.1f}",
        f"{summary['C']:.3g}",
        f"{summary['gamma']:.3g}",
        f"{summary['cv_score']:.1%}",
        f"{summary['test_score']:.1%}",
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
            rows.append(measure(arguments.data / "fairface", faces, arguments.pairs, folder))
            write_table("classify-faces.md", "paper-size", HEADER, rows)


if __name__ == "__main__":
    main()
