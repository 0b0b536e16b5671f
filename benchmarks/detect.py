"""The time and peak memory of whole `facefront detect` commands."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.commands import FACEFRONT, run_on_one_core, write_repeated
from benchmarks.harness import parser, write_table
from facefront.media.images import read_rgb


def make_inputs(data, folder):
    """Inputs by their descriptions: a photograph and a clip, and many copies of each."""
    photograph, clip = data / "photos" / "Expedition 38 Crew.jpg", data / "clips" / "again.mkv"
    rgb = read_rgb(photograph)
    Image.fromarray(np.tile(rgb, (7, 7, 1))[:4000, :6000]).save(folder / "large.jpg")
    (folder / "many").mkdir()
    for number in range(100):
        (folder / "many" / f"{number}.jpg").write_bytes(photograph.read_bytes())
    write_repeated(folder / "long.mkv", clip, 10)
    return {
        "A 946x629 photograph": photograph,
        "100 of them": folder / "many",
        "A 24-megapixel mosaic of it": folder / "large.jpg",
        "A 640x480 video of 77 frames": clip,
        "The same, 770 frames": folder / "long.mkv",
    }


def main():
    data, rows = parser(__doc__).parse_args().data, []
    with TemporaryDirectory() as folder:
        inputs = make_inputs(data, Path(folder))
        for name, path in inputs.items():
            wall, processor, peak = run_on_one_core([FACEFRONT, "detect", path])
            rows.append([name, f"{wall:.1f}", f"{processor:.1f}", f"{peak:.0f}"])
    header = ["Input", "Seconds", "CPU seconds", "Peak MB"]
    write_table("results/anonymize.md", "commands", header, rows)


if __name__ == "__main__":
    main()
