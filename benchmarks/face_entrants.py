"""The face detectors that are compared, and a store of what each has found."""

import hashlib
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import yunet
from facefront.detection.boxes import clip_boxes
from facefront.detection.detector import load_model

STORE = Path("runs/faces/detections.sqlite")
YUNET_THRESHOLD = 0.6
YUNET_LEAST = 0.02  # its AP rises as this falls, by under 0.001 from 0.05 to here
RECHECKED = 3  # stored images, for each entrant and run


class Entrant(NamedTuple):
    name: str
    key: str  # names its weights and settings in the store
    threshold: float  # the score that it asks for in everyday use
    candidates: Callable  # from RGB to rows of x, y, width, height and score, best first
    calls: dict[str, Callable]  # by runtime: from RGB to a call that finds its faces, to be timed


def digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def ours(model):
    """A shipped detector by its name, or a model's file."""
    detector = load_model(model)

    def candidates(rgb):
        return np.column_stack(tuple(detector.detect(rgb, threshold=0, jobs=1)))

    calls = {"facefront": lambda rgb: partial(detector.detect, rgb, jobs=1)}
    return Entrant(
        f"`{Path(model).stem}`", detector.fingerprint, detector.threshold, candidates, calls
    )


def peer(path, scale):
    """YuNet. Its candidates come from ONNX Runtime, whose suppression does not round boxes."""
    networks = yunet.InOpenCV(path, scale), yunet.InOnnxRuntime(path, scale)

    def call(network, rgb, least=YUNET_THRESHOLD):
        return partial(network, np.ascontiguousarray(rgb[..., ::-1]), least)

    def candidates(rgb):
        found = call(networks[1], rgb, YUNET_LEAST)()
        found[:, :4] = clip_boxes(found[:, :4], rgb.shape)
        return found

    name = "YuNet" if scale == 1 else f"YuNet at {scale:g}"
    calls = {network.runtime: partial(call, network) for network in networks}
    key = f"{digest(path.read_bytes())} at {scale:g}"
    return Entrant(name, key, YUNET_THRESHOLD, candidates, calls)


def all_candidates(entrants, images):
    """For each entrant, its candidates in each image. `images` maps names to RGB readers.

    Only what the store lacks is computed, and each image is stored as soon as it is done.
    """
    STORE.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(STORE, isolation_level=None)) as store:
        store.execute("PRAGMA synchronous = OFF")
        store.execute("CREATE TABLE IF NOT EXISTS found (key, name, rows, PRIMARY KEY (key, name))")
        results = [stored(store, entrant, images) for entrant in entrants]
        for name, read in images.items():
            rgb = None
            for entrant, found in zip(entrants, results, strict=True):
                if name not in found:
                    rgb = read() if rgb is None else rgb
                    rows = entrant.candidates(rgb).astype(np.float32)
                    values = entrant.key, name, rows.tobytes()
                    store.execute("REPLACE INTO found VALUES (?, ?, ?)", values)
                    found[name] = rows.astype(float)
    return results


def stored(store, entrant, images):
    """What the store has of these images, unless the code or the data now give something else."""
    query = store.execute("SELECT name, rows FROM found WHERE key = ?", [entrant.key])
    found = {
        name: np.frombuffer(rows, np.float32).reshape(-1, 5).astype(float)
        for name, rows in query
        if name in images
    }
    for name in [name for name in images if len(found.get(name, ()))][:RECHECKED]:
        now = entrant.candidates(images[name]())
        if now.shape != found[name].shape or not np.allclose(now, found[name], atol=0.01):
            print(f"{entrant.name} has changed on {name}: starting it anew", file=sys.stderr)
            store.execute("DELETE FROM found WHERE key = ?", [entrant.key])
            return {}
    return found
