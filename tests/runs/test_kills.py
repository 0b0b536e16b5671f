import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from facefront import load
from facefront.network.guided_search import GuidedState
from facefront.runs.folder import CHECKPOINT_FILE, Checkpoint
from facefront.runs.plain import from_plain
from facefront.runs.records import read_record
from facefront.svm.trials import SearchState

pytestmark = pytest.mark.slow

MOMENTS = [f"{CHECKPOINT_FILE}:{write}" for write in (1, 2, 4, 4)]
MOMENTS += ["model.safetensors:1", "report.html:1", "summary.json:1"]

SEARCHES = {
    "evolve": (
        ["--generations", "9", "--population", "4", "--dense-start", "1"],
        lambda state: from_plain(state, GuidedState).generation,
        ["front", "history"],
    ),
    "tune": (
        ["--folds", "3", "--max-evaluations", "120"],
        lambda state: from_plain(state, SearchState).evaluations,
        ["C", "gamma", "cv_score", "evaluations"],
    ),
}


@pytest.mark.parametrize("command", SEARCHES)
def test_a_search_killed_again_and_again_ends_as_if_it_never_was(run, tmp_path, command):
    options, steps_done, results = SEARCHES[command]
    X = np.random.default_rng(0).normal(size=(200, 5))
    np.savez(tmp_path / "data.npz", X=X, y=(X[:, 0] * X[:, 1] > 0).astype(int))
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    arguments = [command, str(tmp_path / "data.npz"), *options, "--resume", "--out"]
    assert run(*arguments, whole).status == 0

    killer = [sys.executable, Path(__file__).with_name("kill_midway.py"), ",".join(MOMENTS)]
    statuses = subprocess.check_output([*killer, *arguments, killed], text=True).split()
    assert statuses == ["-9"] * len(MOMENTS)
    left = [tmp_path / f"killed{number}" / CHECKPOINT_FILE for number in (2, 3, 4)]
    steps = [steps_done(read_record(path, "checkpoint", Checkpoint).state) for path in left]
    assert not list(tmp_path.glob("killed*/summary.json"))  # none was marked as finished
    assert 0 < steps[0] < steps[1] < steps[2]  # each went on from the one before

    assert run(*arguments, killed).status == 0
    expected, summary = (json.loads((out / "summary.json").read_text()) for out in (whole, killed))
    assert [summary[key] for key in results] == [expected[key] for key in results]
    np.testing.assert_array_equal(load(killed).predict_proba(X), load(whole).predict_proba(X))
    assert not list(killed.rglob("*.unfinished"))
