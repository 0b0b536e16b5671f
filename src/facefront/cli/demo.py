"""`facefront demo`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

import facefront
from facefront.cli.anonymize import anonymize
from facefront.cli.detect import detect
from facefront.cli.evolve import evolve
from facefront.cli.messages import REPORT_FILE
from facefront.cli.tune import tune

GENERATIONS = 5

Out = Annotated[Path, Option(metavar="DIR", help="Where to put the data and the runs.")]


def demo(out: Out = Path("facefront-demo")) -> None:
    """Run both searches on 200 small images, and find and hide a face in a photo, all offline."""
    import numpy as np  # Both are slow to import.
    from PIL import Image

    crops, networks, svm = out / "crops", out / "evolve", out / "tune"
    for number, (image, label) in enumerate(zip(*facefront.sample_crops(), strict=True)):
        (crops / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(crops / label / f"{number % 100:02}.png")
    print(f"100 faces and 100 backgrounds are in {crops}.")

    _announce(
        "Evolving networks that tell them apart, from the cheapest to the most accurate:",
        ["evolve", crops, "--out", networks, "--positive", "face", "--generations", GENERATIONS],
    )
    evolve(crops, networks, positive="face", generations=GENERATIONS, resume=True)

    _announce(
        "Tuning an SVM on their Gabor features:",
        ["tune", crops, "--out", svm, "--holdout", 0.25, "--augment", 2],
    )
    tune(crops, svm, holdout=0.25, augment=2, resume=True)

    photograph, drawn = out / "astronaut.png", out / "detect"
    Image.fromarray(facefront.sample_photo()).save(photograph)
    _announce(
        "Finding faces with the detector that ships:",
        ["detect", photograph, "--draw", drawn],
    )
    detect([photograph], draw=drawn)
    print(f"The boxes are drawn in {drawn / photograph.name}.")

    public, comparison = out / "public", out / "before-and-after.png"
    _announce("Hiding them:", ["anonymize", photograph, "--out", public])
    anonymize([photograph], public)
    with Image.open(photograph) as before, Image.open(public / photograph.name) as after:
        Image.fromarray(np.hstack([np.asarray(before), np.asarray(after)])).save(comparison)
    print(f"The photograph before and after is in {comparison}.")
    print(f"\nOpen the reports in a browser: {networks / REPORT_FILE} and {svm / REPORT_FILE}")


def _announce(step: str, arguments: list[object]) -> None:
    """Print the title of a step of the demo, and the command line that it runs."""
    print(f"\n{step}\n$ facefront {shlex.join(map(str, arguments))}", flush=True)
