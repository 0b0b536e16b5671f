import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facefront import Detector, sample_photo

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def test_find_faces(run_example, tmp_path):
    Image.fromarray(sample_photo()).save(tmp_path / "photo.png")
    assert run_example("find_faces", "photo.png").count("sure of a face") == 1
    assert not np.array_equal(Image.open("boxes.png"), sample_photo())
    assert len(Detector.default().detect("hidden.png", confidence=0.9)) == 0


def test_track_faces(run_example, film, tmp_path):
    frames = [np.roll(sample_photo(), shift, axis=1) for shift in range(0, 20, 4)]
    assert run_example("track_faces", film(tmp_path / "a.mp4", frames)) == "track 1: 5 frames\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file"), [("tune_svm", "svm.safetensors"), ("tiny_classifier", "wine.c")]
)
def test_a_classifier_is_accurate_and_written(run_example, name, file):
    assert float(run_example(name).split()[-1]) > 0.85
    assert Path(file).exists()
