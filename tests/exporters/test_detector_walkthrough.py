"""The commands and programs of docs/guide/export.md, as the page has them."""

import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from facefront import Detector, load, save

pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(shutil.which("cc") is None, reason="there is no C compiler")

PAGE = (Path(__file__).parents[2] / "docs" / "guide/export.md").read_text(encoding="utf-8")
PAGE = PAGE[PAGE.index("\n## From a labeled folder to a C program") :]


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def scene(rng):
    """A red square or a blue disc on noise, and its line of YOLO."""
    image = Image.fromarray(rng.integers(90, 160, (120, 160, 3), np.uint8))
    kind, side, x, y = rng.integers((0, 30, 0, 0), (2, 50, 110, 70))
    pen = ImageDraw.Draw(image)
    (pen.rectangle, pen.ellipse)[kind]([x, y, x + side, y + side], fill=("red", "blue")[kind])
    return (
        image,
        f"{kind} {(x + side / 2) / 160} {(y + side / 2) / 120} {side / 160} {side / 120}",
    )


def embolden(model, image):
    """Raise all odds until the best is 0.6, since seconds of training leave it sure of nothing."""
    network = replace(load(model).model, threshold=np.log(2), min_confidence=1e-9)
    best = Detector(network).detect(image, threshold=0).confidences[0]
    rise = np.log(1.5 * (1 - best) / best) * np.array([0, 0, 0, 0, 1, 1], np.float32)
    layers = [
        replace(layer, biases=(layer.biases + rise).astype(layer.biases.dtype))
        if layer.is_head
        else layer
        for layer in network.layers
    ]
    save(Detector(replace(network, layers=tuple(layers), min_confidence=0.4)), model)


@pytest.mark.slow
def test_the_page_leads_from_a_folder_to_programs_that_agree(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    Path("parts").mkdir()
    Path("parts/classes.txt").write_text("nut\nwasher\n")
    for number in range(24):
        image, line = scene(rng)
        image.save(f"parts/{number}.png")
        Path(f"parts/{number}.txt").write_text(line)
    image.resize((640, 480)).save("photo.ppm")
    Path("main.c").write_text(blocks("c")[0])

    for line in "".join(blocks("sh")).replace("--minutes 10", "--minutes 0.05").splitlines():
        program, *arguments = shlex.split(line)
        if program == "facefront":
            result = run(*arguments)
            assert result.status == 0, result.err
            if arguments[0] == "train-detector":
                embolden(Path("runs/parts/model.safetensors"), "photo.ppm")
        else:
            from_c = subprocess.check_output(line, shell=True, text=True).split()
    exec(blocks("py")[0])
    from_opencv = capsys.readouterr().out.split()

    detector = load("runs/parts")
    best = detector.detect("photo.ppm").confidences[0]
    assert from_c[0] in detector.class_names
    assert [float(from_c[1]), float(from_opencv[1])] == pytest.approx([best] * 2, abs=0.001)
