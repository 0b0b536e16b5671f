import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client

import facefront
from facefront import InputError, load, train_detector
from facefront.convnet.training import learning, plan, run, schedule, workshop
from facefront.convnet.training.validation import Member, Validation
from facefront.detection import train

QUICK = {"input_size": 64, "max_cost": 2e6, "jobs": 1, "start_from": "nothing"}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Time passes only with training steps, which are small, so every machine does the same."""
    clock = SimpleNamespace(now=0.0, interrupt_at=None, perf_counter=itertools.count().__next__)
    clock.monotonic = lambda: clock.now
    step = learning.Learner.step

    def timed_step(*arguments):
        clock.now += 1.5
        if clock.interrupt_at and clock.now > clock.interrupt_at:
            clock.interrupt_at = None
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(learning.Learner, "step", timed_step)
    for module in (train, run, workshop):
        monkeypatch.setattr(module, "time", clock)
    for module in (plan, run, schedule, workshop):
        monkeypatch.setattr(module, "BATCH_PIXELS", 20_000)
    monkeypatch.setattr(run, "write_report", lambda *_: None)
    return clock


def test_a_run_keeps_to_its_minutes_and_leaves_a_front(squares, tmp_path, clock, monkeypatch):
    def dearer_is_better(validation, network, *_):  # the squares are too easy to part networks
        return Member(network, cost := validation.cost(network), cost / (cost + 1e6))

    monkeypatch.setattr(Validation, "rate", dearer_is_better)
    summary = train_detector(squares, tmp_path, minutes=3, **QUICK)
    assert clock.now == pytest.approx(180, rel=0.1)
    assert summary["generations"] > 0
    front = summary["front"]
    assert len(front) > 1
    for cheaper, dearer in itertools.pairwise(front):
        assert cheaper["macs"] < dearer["macs"]
        assert cheaper["map50"] < dearer["map50"]
    assert front[summary["chosen"]]["macs"] <= QUICK["max_cost"]
    for member in front:
        assert set(load(tmp_path / member["file"]).class_names) == {"red", "blue"}

    before = clock.now
    budget = QUICK | {"max_cost": front[0]["macs"]}
    assert train_detector(squares, tmp_path, minutes=3, resume=True, **budget)["chosen"] == 0
    assert clock.now - before < 10


def test_an_interrupted_run_leaves_a_model_and_goes_on(squares, tmp_path, clock):
    clock.interrupt_at = 30
    with pytest.raises(KeyboardInterrupt):
        train_detector(squares, tmp_path, minutes=1, **QUICK)
    assert load(tmp_path).landmark_names == ("left", "right")
    train_detector(squares, tmp_path, minutes=1, resume=True, **QUICK)
    assert clock.now == pytest.approx(60, abs=12)


def test_a_finished_run_can_be_made_to_compute_in_bytes(squares, tmp_path):
    floats = train_detector(squares, tmp_path, minutes=1, **QUICK)
    assert not load(tmp_path).model.ranges
    in_bytes = train_detector(squares, tmp_path, minutes=1, resume=True, int8=True, **QUICK)
    assert load(tmp_path).model.ranges
    assert in_bytes["map50"] == pytest.approx(floats["map50"], abs=0.1)


def test_fine_tuning_takes_other_classes(squares, tmp_path):
    train_detector(squares, tmp_path / "red", minutes=0.1, classes="Red", **QUICK)
    options = QUICK | {"start_from": tmp_path / "red", "max_cost": None}
    train_detector(squares, tmp_path / "blue", minutes=0.1, classes=["blue"], **options)
    red, blue = (load(tmp_path / name) for name in ("red", "blue"))
    assert (red.class_names, blue.class_names) == (("red",), ("blue",))
    assert red.model.layers[1].weights.shape == blue.model.layers[1].weights.shape


def test_training_starts_from_the_face_network_unless_objects_are_too_small(squares, tmp_path):
    def first_filters(data, name):
        train_detector(data, tmp_path / name, minutes=0.05, input_size=96, jobs=1)
        return load(tmp_path / name).model.layers[0].weights.ravel()

    specks = tmp_path / "specks.csv"
    rows = [f"{squares.parent / f'{number}.png'},9,9,6,6" for number in range(4)]
    specks.write_text("\n".join(["file,x,y,width,height", *rows]))
    shipped = facefront.Detector.default().model.layers[0].weights.ravel()
    assert np.corrcoef(shipped, first_filters(squares, "squares"))[0, 1] > 0.8
    assert abs(np.corrcoef(shipped, first_filters(specks, "specks"))[0, 1]) < 0.2


def test_children_train_on_a_cluster(squares, tmp_path):
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as dask:
        train_detector(squares, tmp_path, minutes=0.7, scheduler=dask, **QUICK)
        (tasks,) = dask.run(lambda dask_worker: dask_worker.state.executed_count).values()
    assert tasks >= len(schedule._FOUNDERS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"minutes": 0}, "`minutes` must be over 0"),
        ({"max_cost": 100}, "raise `max_cost`"),
        ({"classes": "green"}, "no class 'green'"),
        ({"start_from": facefront.Detector.named("cascade")}, "needs a convolutional detector"),
        ({"effort": 0.1}, "`effort` applies only to training from `positives`"),
    ],
)
def test_a_mistake_is_named(squares, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        train_detector(squares, tmp_path, **QUICK | options)


def test_without_pytorch_one_line_says_what_to_install(squares, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install '\.\[train\]'"):
        train_detector(squares, tmp_path)
