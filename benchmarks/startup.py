"""How long the command takes to answer, from the start of its process to the end."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.harness import parser, seconds, write_table
from facefront import sample_photo

FACEFRONT = Path(sys.executable).with_name("facefront")
REPEATS = 5


def run(*arguments, **environment):
    command = [FACEFRONT, *arguments]
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)


def main():
    parser(__doc__).parse_args()
    with TemporaryDirectory() as folder:
        photo = Path(folder, "photo.jpg")
        Image.fromarray(sample_photo()).save(photo)
        detect = partial(run, "detect", photo, NUMBA_CACHE_DIR=str(Path(folder, "empty cache")))
        cascade = partial(detect, "--model", "cascade")
        times = {
            "`facefront --help`": seconds(partial(run, "--help"), REPEATS),
            "`facefront detect` on a 512x512 photograph, first run": seconds(detect),
            "With `--model cascade`, first run (compiles)": seconds(cascade),
            "With `--model cascade`, later runs": seconds(cascade, REPEATS),
        }
    rows = [[name, f"{time:.2f}"] for name, time in times.items()]
    write_table("results/benchmarks.md", "startup", ["Command", "Seconds"], rows)


if __name__ == "__main__":
    main()
