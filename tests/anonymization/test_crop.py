import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facefront import Detections, InputError, crop
from facefront.media.images import read_rgb


def rows(result):
    return list(csv.DictReader(result.table.read_text(encoding="utf-8").splitlines()))


@pytest.mark.slow
def test_crops_have_their_size_and_margin_and_tune_reads_them(run, scene, finder):
    for label, shade in (("dark", 0), ("light", 60)):
        Path("in", label).mkdir(parents=True)
        for k in range(2):
            rgb = scene((20 + k, 30, 20), (90, 30, 40, 0.9))
            rgb[rgb == 128] += shade
            Image.fromarray(rgb).save(f"in/{label}/{k}.png")
    result = crop("in", "out", model=finder, size=40, margin=0.5)
    assert [path.as_posix() for path in result.files[:2]] == [f"out/dark/0-{k}.png" for k in (1, 2)]
    for path in result.files:
        is_red = read_rgb(path)[..., 1] < 64
        assert (is_red.shape, is_red.sum(), is_red[10:30, 10:30].all()) == ((40, 40), 400, True)
    assert [row["label"] for row in rows(result)] == ["dark"] * 4 + ["light"] * 4
    options = ["--folds", 2, "--max-evaluations", 2, "--group", "source"]
    assert run("tune", result.table, "--out", "run", *options).status == 0


def test_a_rerun_skips_replaces_only_its_own_and_keeps_an_edited_list(scene, finder):
    Image.fromarray(scene((20, 30, 20), (90, 30, 40, 0.6))).save("a.png")
    first, second = (crop(".", "out", model=finder) for _ in range(2))
    assert (first, finder.model.calls) == (second, 1)
    result = crop(".", "out", model=finder, confidence=0.8)
    assert list(Path("out").glob("*.png")) == result.files == [Path("out/a-1.png")]
    result.table.write_text("file,label\na-1.png,mine\n")
    with pytest.raises(InputError, match="has been edited"):
        crop(".", "out", model=finder)
    assert rows(result) == [{"file": "a-1.png", "label": "mine"}]


def test_each_track_gives_its_best_frame(scene, film, finder):
    sides = [16, 20, 28, 22, 16]
    frames = [scene((20, 20, side)) for side in sides] + [scene()] * 20 + [scene((100, 40, 30))]
    result = crop(film(Path("a.mp4"), frames), "out", model=finder)
    assert [(row["file"], row["frame"]) for row in rows(result)] == [
        ("a-1.png", "2"),
        ("a-2.png", "25"),
    ]


def test_a_scene_cut_separates_two_objects_in_one_place(shots, film, finder):
    result = crop(film(Path("a.mp4"), shots([(60, 30, 24)] * 6, cut=3)), "out", model=finder)
    assert [int(row["frame"]) >= 3 for row in rows(result)] == [False, True]


def test_aligned_crops_stand_upright(scene, finder):
    with pytest.raises(InputError, match="five landmarks"):
        crop(".", "out", model=finder, align=True)
    upright = np.array([[32, 40], [68, 40], [50, 58], [35, 75], [65, 75]]) * 0.8
    rgb = scene(shape=(80, 80))
    rgb[:20] = 255  # the hair
    Image.fromarray(np.rot90(rgb)).save("a.png")
    points = np.column_stack([upright[:, 1], 80 - upright[:, 0]])
    detections = Detections(np.array([[0.0, 0, 80, 80]]), np.ones(1), None, points[None])
    finder.model.landmark_names = ("eye1", "eye2", "nose", "mouth1", "mouth2")
    finder.model.predict = lambda *_: detections
    result = crop("a.png", "out", model=finder, align=True, size=80, margin=0)
    assert np.abs(read_rgb(result.files[0]) - rgb.astype(int)).mean() < 1
    assert float(rows(result)[0]["eye2_x"]) == pytest.approx(upright[1, 0], abs=0.1)
