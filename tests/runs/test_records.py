import json
import math
import resource
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from facefront.base.arrays import Array, Float32Array, Int32Array
from facefront.runs import records
from facefront.runs.plain import to_plain
from facefront.runs.records import read_record, write_record


@dataclass(frozen=True)
class Layer:
    weights: Float32Array
    sources: Int32Array

    def __post_init__(self):
        if self.sources.max(initial=0) >= self.weights.shape[1]:
            raise ValueError("a source is out of range")


@dataclass(frozen=True)
class Net:
    layers: tuple[Layer, ...]
    window: tuple[int, int]
    cost: Literal["hidden", "weights"]
    best: float
    classes: Array
    parent: "Layer | None" = None
    counts: dict[str, list[int]] = field(default_factory=dict)


LAYER = Layer(np.arange(6, dtype=np.float32).reshape(3, 2).T, np.array([0, 2], np.int32))
NET = Net((LAYER,), (20, 24), "hidden", math.inf, np.array(["猫", "dog"]), LAYER, {"a": [2**100]})


@pytest.fixture
def path(tmp_path):
    write_record(tmp_path / "net.safetensors", "model", NET)
    return tmp_path / "net.safetensors"


def test_a_record_comes_back_equal(path):
    net = read_record(path, "model", Net)
    np.testing.assert_equal(to_plain(net), to_plain(NET))
    assert net.window == (20, 24)
    assert isinstance(net.parent, Layer)
    weights = net.layers[0].weights
    assert weights.flags.writeable
    assert weights.flags.c_contiguous


@pytest.mark.parametrize(
    "array",
    [np.array(["a", "b"], object), np.array([True]), np.array(1.5), np.empty((0, 4), np.int8)],
)
def test_arrays_keep_their_type_and_shape(path, array):
    write_record(path, "model", replace(NET, layers=(), parent=None, classes=array))
    np.testing.assert_array_equal(read_record(path, "model", Net).classes, array, strict=True)


def test_the_file_is_safetensors_with_strict_json(path):
    with safe_open(path, "numpy") as file:
        np.testing.assert_array_equal(file.get_tensor("layers.0.weights"), LAYER.weights)
        header = json.loads(file.metadata()["facefront"], parse_constant=pytest.fail)
    assert (header["format"], header["kind"]) == (1, "model")


def test_equal_records_give_equal_bytes_and_the_usual_permissions(path):
    write_record(path.with_name("again"), "model", read_record(path, "model", Net))
    assert path.with_name("again").read_bytes() == path.read_bytes()
    path.with_name("usual").touch()
    assert path.stat().st_mode == path.with_name("usual").stat().st_mode


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": [20]}, "model.window should have 2 items"),
        ({"window": [20, True]}, "model.window.1 should be of type int"),
        ({"cost": "time"}, "should be one of"),
        ({"extra": 1}, "unknown field 'extra'"),
        ({"parent": {"weights": np.ones((1, 3)), "sources": LAYER.sources}}, "hold float32"),
        ({"parent": {"weights": LAYER.weights}}, "missing .* 'sources'"),
        ({"parent": {"weights": LAYER.weights, "sources": LAYER.sources + 9}}, "out of range"),
        ({"parent": {"weights": LAYER.weights[0], "sources": LAYER.sources}}, "model.parent"),
    ],
)
def test_what_the_hints_do_not_describe_is_refused(path, change, message):
    write_record(path, "model", to_plain(NET) | change)
    with pytest.raises(ValueError, match=f"is damaged: .*{message}"):
        read_record(path, "model", Net)


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(records, "FORMAT", 2)
        write_record(path, "model", NET)
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        read_record(path, "model", Net)


def test_other_files_are_refused(path):
    with pytest.raises(ValueError, match="is a model, not a checkpoint"):
        read_record(path, "checkpoint", Net)
    with pytest.raises(ValueError, match="is a folder"):
        read_record(path.parent, "model", Net)
    save_file({"w": np.ones(2)}, path)
    with pytest.raises(ValueError, match="not a facefront model"):
        read_record(path, "model", Net)


def test_a_cut_file_and_a_flipped_bit_are_noticed(path):
    whole = path.read_bytes()
    for damaged in (b"", whole[:40], whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            read_record(path, "model", Net)


def test_a_file_past_the_size_limit_is_refused(path, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD_BYTES", 100)
    with pytest.raises(ValueError, match="past the limit of 100"):
        read_record(path, "model", Net)


def test_running_out_of_space_leaves_the_old_file_whole(path):
    before = path.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*net\.safetensors"):
            write_record(path, "model", replace(NET, classes=np.zeros(10_000)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_an_older_file_passes_through_each_migration_since_its_format(tmp_path, monkeypatch):
    write_record(tmp_path / "first", "model", {"inches": np.array([1.0])})
    monkeypatch.setattr(records, "FORMAT", 2)
    write_record(tmp_path / "second", "model", {"cm": np.array([2.54])})
    monkeypatch.setattr(records, "FORMAT", 3)
    migrations = {
        1: lambda kind, value: {"cm": 2.54 * value["inches"]},
        2: lambda kind, value: {kind: 10 * value["cm"]},
    }
    monkeypatch.setattr(records, "MIGRATIONS", migrations)
    for name in ("first", "second"):
        assert read_record(tmp_path / name, "model", Any) == {"model": pytest.approx([25.4])}


def test_every_older_format_has_a_migration():
    assert list(records.MIGRATIONS) == list(range(1, records.FORMAT))
