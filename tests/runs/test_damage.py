"""A damaged model or checkpoint gives a clear error or a sound result, and never a crash."""

import shutil
from typing import Any

import numpy as np
import pytest
from skimage.data import astronaut

from facefront import Detector, InputError, load, save
from facefront.cli.main import main
from facefront.runs.records import read_record, write_record

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(90, 4))
IMAGES = RNG.integers(0, 256, (90, 10, 8), dtype=np.uint8)

RUNS = {
    "evolve a table": (TABLE, 2, "evolve --generations 1 --population 2 --dense-start 1"),
    "evolve pictures": (IMAGES, 2, "evolve --generations 1 --population 2 --dense-start 1"),
    "tune a table": (TABLE, 3, "tune --folds 2 --max-evaluations 12"),
    "tune pictures": (IMAGES, 2, "tune --folds 2 --max-evaluations 12 --window 12x12"),
}
TRIALS = 80
ODD_VALUES = [None, True, "", "x", [], {}, -1, 0, 1, 2, 7, 2**31, 2**70, -0.5, 1e300, np.nan]

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def status_of(arguments):
    with pytest.raises(SystemExit) as ending:
        main([str(argument) for argument in arguments])
    return ending.value.code or 0


@pytest.fixture(scope="module", params=RUNS)
def finished(request, tmp_path_factory):
    X, classes, options = RUNS[request.param]
    folder = tmp_path_factory.mktemp("damage")
    np.savez(folder / "data.npz", X=X, y=np.arange(len(X)) % classes)
    arguments = [*options.split(), folder / "data.npz", "--jobs", 1, "--resume", "--out"]
    assert status_of([*arguments, folder / "run"]) == 0
    return folder / "run", X, arguments


def places(value):
    """Each (container, key) inside a plain value; of a list, only those of its ends."""
    keys = value if isinstance(value, dict) else sorted({0, len(value) - 1}) if value else []
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged_array(array, rng):
    flat, longer = array.ravel(), np.concatenate([np.atleast_1d(array)] * 2)
    choices = [flat[:0], flat[:-1], flat, longer, array[None], array.T, flat[::-1]]
    if array.ndim and array.dtype.kind in "iuf":
        choices += [array[..., :-1], array[:-1], array.astype(np.int8), -array, 0 * array]
        for odd in (-1, 10**9, np.nan, 3e38):
            choices.append(array.copy())
            choices[-1].flat[rng.integers(array.size or 1) :] = np.array(odd).astype(array.dtype)
    return choices[rng.integers(len(choices))]


def damage(source, target, kind, rng):
    """Change one part of a file, under a checksum that agrees, and say which."""
    value = read_record(source, kind, Any)
    candidates = list(places(value["state"] if kind == "checkpoint" else value))
    arrays = [(owner, key) for owner, key in candidates if isinstance(owner[key], np.ndarray)]
    candidates += 3 * arrays
    owner, key = candidates[rng.integers(len(candidates))]
    if rng.random() < 0.1:
        del owner[key]
    elif isinstance(owner[key], np.ndarray):
        owner[key] = damaged_array(owner[key], rng)
    else:
        owner[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
    write_record(target, kind, value)
    return key


def test_changed_bytes_never_change_a_prediction(finished, tmp_path):
    run, X, _ = finished
    whole, expected = (run / "model.safetensors").read_bytes(), load(run).predict_proba(X)
    rng, refused = np.random.default_rng(1), 0
    for _ in range(100):
        content = bytearray(whole[: rng.integers(1, len(whole))] if rng.random() < 0.1 else whole)
        content[rng.integers(min(len(content), rng.choice([3000, len(whole)])))] ^= (
            1 << rng.integers(8)
        )
        (tmp_path / "model.safetensors").write_bytes(content)
        try:
            model = load(tmp_path)
        except InputError:
            refused += 1
        else:
            np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert refused > 90


def test_a_damaged_model_is_refused_or_sound(finished, tmp_path):
    run, X, _ = finished
    rng, outcomes = np.random.default_rng(2), set()
    for _ in range(TRIALS):
        key = damage(run / "model.safetensors", tmp_path / "model.safetensors", "model", rng)
        try:
            model = load(tmp_path)
        except InputError:
            outcomes.add("refused")
            continue
        outcomes.add("sound")
        chances = model.predict_proba(X[:5])
        assert chances.shape == (5, len(model.classes_)), key
        np.testing.assert_allclose(chances.sum(axis=1), 1, rtol=1e-5, err_msg=str(key))
    assert outcomes == {"refused", "sound"}


@pytest.mark.parametrize("finished", ["tune a table"], indirect=True)
@pytest.mark.parametrize("index", [-1, 2**40])
def test_a_support_index_out_of_range_is_refused_by_name(finished, tmp_path, index):
    value = read_record(finished[0] / "model.safetensors", "model", Any)
    (machine,) = (owner for owner, key in places(value) if key == "support")
    machine["support"] = np.append(machine["support"][1:], index)
    write_record(tmp_path / "model.safetensors", "model", value)
    with pytest.raises(InputError, match="support holds an index"):
        load(tmp_path)


def test_a_damaged_detector_is_refused_or_sound(tmp_path):
    save(Detector.named("cascade"), tmp_path / "whole")
    rng, picture, outcomes = np.random.default_rng(4), astronaut()[60:200:2, 160:290:2], set()
    for _ in range(2 * TRIALS):
        key = damage(tmp_path / "whole", tmp_path / "model.safetensors", "model", rng)
        try:
            detector = load(tmp_path)
        except InputError:
            outcomes.add("refused")
            continue
        outcomes.add("sound")
        boxes, scores = detector.detect(picture, threshold=0)
        assert np.isfinite(boxes).all(), key
        assert (scores > 0).all(), key
    assert outcomes == {"refused", "sound"}


@pytest.mark.parametrize("finished", ["evolve a table", "tune a table"], indirect=True)
def test_a_damaged_checkpoint_is_refused_or_resumed(finished, tmp_path, capsys):
    run, X, arguments = finished
    further = ["--generations", 2] if arguments[0] == "evolve" else ["--max-evaluations", 30]
    rng, name, statuses = np.random.default_rng(3), "checkpoint.safetensors", set()
    for trial in range(TRIALS // 2):
        out = tmp_path / str(trial)
        key = damage(run / name, out / name, "checkpoint", rng)
        statuses.add(status := status_of([*arguments, out, *further]))
        message = capsys.readouterr().err
        if status == 0:
            assert load(out).predict(X[:5]).shape == (5,), key
        else:
            assert "checkpoint" in message, (key, message)
        shutil.rmtree(out)
    assert 1 in statuses
