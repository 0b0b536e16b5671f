import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client

import facefront
from facefront import InputError, load, train_detector
from facefront.convnet.training import mosaic, run, search, session, trainer
from facefront.convnet.training.validation import ConvNetIndividual, ValidationSet
from facefront.detection import train
from facefront.detection.model import weights_digest

QUICK = {"input_size": 64, "max_cost": 2e6, "jobs": 1, "start_from": "nothing"}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Time passes only with training steps, which are small, so every machine does the same."""
    clock = SimpleNamespace(now=0.0, interrupt_at=None, perf_counter=itertools.count().__next__)
    clock.monotonic = lambda: clock.now
    step = trainer.Trainer.step

    def timed_step(*arguments):
        clock.now += 1.5
        if clock.interrupt_at and clock.now > clock.interrupt_at:
            clock.interrupt_at = None
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(trainer.Trainer, "step", timed_step)
    for module in (train, run, search, session, trainer):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(mosaic, "_BATCH_PIXELS", 20_000)
    monkeypatch.setattr(run, "write_report", lambda *_: None)
    return clock


@pytest.mark.slow
def test_a_run_keeps_to_its_minutes_and_leaves_a_front(squares, tmp_path, clock, monkeypatch):
    # The squares are too easy to tell networks apart, so the first four get these scores.
    scores, evaluated = iter([0.7, 0.8, 0.5, 0.2]), {}

    def evaluate(validation, network, _):
        evaluated[cost] = evaluated.get(cost := validation.cost(network)) or next(scores, 0.1)
        return ConvNetIndividual(network, cost, evaluated[cost])

    monkeypatch.setattr(ValidationSet, "evaluate", evaluate)
    options = QUICK | {"minutes": 3, "max_cost": 4e6}
    result = train_detector(squares, tmp_path, **options)
    assert clock.now == pytest.approx(180, rel=0.1)
    assert result.generations > 0
    assert result == json.loads((tmp_path / "summary.json").read_text())
    pareto = [
        (round(cost), score)
        for cost, score in sorted(evaluated.items())
        if not any(other < cost and evaluated[other] >= score for other in evaluated)
    ]
    assert [(row.macs, row.map50) for row in result.front] == pareto
    assert 3 <= len(pareto) < len(evaluated)
    assert result.front[result.chosen].map50 == 0.8
    for row in result.front:
        assert set(load(tmp_path / row.file).class_names) == {"red", "blue"}

    before, second = clock.now, result.front[1]
    options["max_cost"] = second.macs + 1
    assert train_detector(squares, tmp_path, resume=True, **options).chosen == 1
    assert weights_digest(load(tmp_path).model) == weights_digest(
        load(tmp_path / second.file).model
    )
    assert clock.now - before < 10


@pytest.mark.slow
def test_an_interrupted_run_leaves_a_model_and_resumes(squares, tmp_path, clock):
    clock.interrupt_at = 30
    with pytest.raises(KeyboardInterrupt):
        train_detector(squares, tmp_path, minutes=1, **QUICK)
    assert load(tmp_path).landmark_names == ("left", "right")
    train_detector(squares, tmp_path, minutes=1, resume=True, **QUICK)
    assert clock.now == pytest.approx(60, abs=12)


@pytest.mark.slow
def test_a_finished_run_can_be_converted_to_int8(squares, tmp_path):
    options = {"minutes": 4, "input_size": 96, "jobs": 1}
    in_floats = train_detector(squares, tmp_path, **options)
    assert not load(tmp_path).model.activation_ranges
    in_int8 = train_detector(squares, tmp_path, resume=True, int8=True, **options)
    assert load(tmp_path).model.activation_ranges
    assert in_floats.map50 > 0.5  # or any two models would score alike
    assert in_int8.map50 == pytest.approx(in_floats.map50, abs=0.1)


@pytest.mark.slow
def test_fine_tuning_takes_other_classes(squares, tmp_path):
    train_detector(squares, tmp_path / "red", minutes=0.1, classes="Red", **QUICK)
    options = QUICK | {"start_from": tmp_path / "red", "max_cost": None}
    train_detector(squares, tmp_path / "blue", minutes=0.1, classes=["blue"], **options)
    red, blue = (load(tmp_path / name) for name in ("red", "blue"))
    assert (red.class_names, blue.class_names) == (("red",), ("blue",))
    assert red.model.layers[1].weights.shape == blue.model.layers[1].weights.shape


@pytest.mark.slow
def test_training_starts_from_the_face_network_unless_objects_are_too_small(squares, tmp_path):
    def first_filters(data, name):
        train_detector(data, tmp_path / name, minutes=0.05, input_size=96, jobs=1)
        return load(tmp_path / name).model.layers[0].weights.ravel()

    specks = tmp_path / "specks.csv"
    rows = [f"{squares.parent / f'{number}.png'},9,9,6,6" for number in range(4)]
    specks.write_text("\n".join(["file,x,y,width,height", *rows]))
    shipped = facefront.Detector.default().model.layers[0].weights.ravel()
    assert np.corrcoef(shipped, first_filters(squares, "squares"))[0, 1] > 0.8
    assert abs(np.corrcoef(shipped, first_filters(specks, "specks")[: len(shipped)])[0, 1]) < 0.2


@pytest.mark.slow
def test_children_train_on_a_cluster(squares, tmp_path):
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as dask:
        train_detector(squares, tmp_path, minutes=2, scheduler=dask, **QUICK)
        (tasks,) = dask.run(lambda dask_worker: dask_worker.state.executed_count).values()
    assert tasks >= 1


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
