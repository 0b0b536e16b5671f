import json

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.slow


def test_both_searches_beat_guessing_and_the_demo_can_be_run_again(run, tmp_path):
    first = run("demo", "--out", tmp_path)
    assert first.status == 0, first.err
    for report in (tmp_path / "evolve" / "report.html", tmp_path / "tune" / "report.html"):
        assert report.exists()
        assert str(report) in first.out
    assert json.loads((tmp_path / "tune" / "summary.json").read_text())["test_score"] > 0.9
    evolved = run("evaluate", tmp_path / "evolve", tmp_path / "crops")
    assert json.loads(evolved.out)["accuracy"] > 0.8
    assert f"\n{tmp_path / 'astronaut.png'}," in first.out
    assert (tmp_path / "detect" / "astronaut.png").exists()
    before, after = np.hsplit(np.array(Image.open(tmp_path / "before-and-after.png"), int), 2)
    assert np.abs(before - after)[90:165, 190:260].mean() > 10
    assert run("demo", "--out", tmp_path).out == first.out
