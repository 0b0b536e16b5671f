"""Error against weights and bytes: the evolved front beside its peers, on tables and on CBCL.

Each fit is kept in runs/small-models, so a stopped run goes on. Delete that folder to start anew.
"""

import math
import pickle
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks import harness, small_peers
from facefront import ParetoNetClassifier
from facefront.network.experiment import draw_split
from facefront.network.options import NetworkSettings
from facefront.network.preprocessing import Preprocessing
from facefront.reports.charts import BLUE, GRAY, GREEN, ORANGE

CACHE = Path("runs/small-models")
PAGE = "results/evolution.md"
MAX_ROWS = 4000
BUDGETS = {"weights": (16, 32, 64, 128, 256, 512), "bytes": (32, 64, 128, 256, 512, 1024)}
OURS, OUR_NAMES = "facefront", {"weights": "connections", "bytes": "bytes"}
PEERS = {
    "L1 logistic": small_peers.l1_logistic,
    "Pruned MLP": small_peers.pruned_mlps,
    "Tree": small_peers.trees,
}


class Task(NamedTuple):
    name: str
    rows: np.ndarray
    labels: np.ndarray
    split: np.ndarray
    shape: tuple[int, int] | None = None

    def part(self, *names):
        chosen = np.isin(self.split, names)
        return self.rows[chosen], self.labels[chosen]

    def preprocessed(self):
        preprocessing = Preprocessing.fit(self.part("train", "val")[0], self.shape)
        return self._replace(rows=preprocessing.apply(self.rows))


class Rated(NamedTuple):
    """A peer's model: its error and Brier score on `test`, and its mistakes on `extern`."""

    weights: int
    bytes: int
    error: float
    brier: float
    mistakes: np.ndarray


def tasks(data):
    for path in sorted((data / "tables/classification").glob("*.tsv")):
        table = np.loadtxt(path, skiprows=1)
        with path.open() as file:
            target = file.readline().rstrip().split("\t").index("target")
        labels = np.unique(table[:, target], return_inverse=True)[1]
        count = min(MAX_ROWS, len(table) * 3 // 4)
        given = np.full(len(table), "extern")
        numbers = np.arange(len(table))
        seen, _ = train_test_split(numbers, train_size=count, stratify=labels, random_state=0)
        given[seen] = "train"
        yield Task(path.stem, np.delete(table, target, axis=1), labels, _completed(given, labels))
    rows, labels, given = cached("cbcl", _read_cbcl, data / "cbcl")
    yield Task("CBCL", rows, labels, _completed(given, labels), (19, 19))


def _completed(given, labels):
    return draw_split(labels, given, None, NetworkSettings.from_arguments({}), 0)


def _read_cbcl(folder):
    files = sorted(folder.glob("*/*/*.*"))
    rows = np.array([np.asarray(Image.open(file)).ravel() for file in files])
    labels = np.array([file.parent.name == "face" for file in files], int)
    given = ["train" if file.parents[1].name == "train" else "extern" for file in files]
    return rows, labels, np.array(given)


def cached(name, work, *arguments):
    path = CACHE / f"{name}.pickle"
    if not path.exists():
        start, result = time.process_time(), work(*arguments)
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(result))
        print(f"{name}: {time.process_time() - start:.1f} s", flush=True)
    return pickle.loads(path.read_bytes())


def evolved(task):
    """The model of the defaults on one thread, and its seconds of processor time."""

    def fit():
        model = ParetoNetClassifier(image_shape=task.shape, n_jobs=1, random_state=0)
        start = time.process_time()
        return model.fit(task.rows, task.labels, split=task.split), time.process_time() - start

    return cached(f"{task.name}-ours", fit)


def our_mistakes(model, task, cost, budget):
    if min(item.cost_in(cost) for item in model.front_) > budget:
        return None
    rows, labels = task.part("extern")
    return model.select(cost=cost, max_cost=budget).predict(rows) != labels


def rate_peer(peer, task):
    task, rated = task.preprocessed(), []
    (held, held_labels), (rows, labels) = task.part("test"), task.part("extern")
    for model, weights, size in peer(*task.part("train", "val")):
        gaps = model.predict_proba(held) - (held_labels[:, None] == model.classes_)
        error, brier = np.mean(model.predict(held) != held_labels), (gaps**2).sum(axis=1).mean()
        rated.append((weights, size, error, brier, model.predict(rows) != labels))
    return rated


def peer_mistakes(task, name, cost, budget, measure):
    """Of a peer's model within the budget that is best on `test` by a `measure` of `Rated`."""
    rated = (Rated(*item) for item in cached(f"{task.name}-{name}", rate_peer, PEERS[name], task))
    within = [item for item in rated if getattr(item, cost) <= budget]
    best = min(within, key=lambda item: (getattr(item, measure), item.brier), default=None)
    return None if best is None else best.mistakes


def contest(task, cost):
    """For each method, its mistakes on `extern` at each budget; None where it has no model."""
    model, budgets = evolved(task)[0], BUDGETS[cost]
    ours = [our_mistakes(model, task, OUR_NAMES[cost], budget) for budget in budgets]
    results = {OURS: ours}
    for name in PEERS:
        # Hindsight, in the peer's favour: the way of picking that turns out better on this task.
        choices = [
            [peer_mistakes(task, name, cost, budget, measure) for budget in budgets]
            for measure in ("error", "brier")
        ]
        results[name] = min(
            choices, key=lambda choice: sum(item.sum() for item in choice if item is not None)
        )
    return results


def outcomes(results):
    """At each budget that any method meets, ours against the peer that did best there.

    A tie is a gap of at most one standard error of the paired difference.
    """
    for ours, *peers in zip(*results.values(), strict=True):
        best = min((item for item in peers if item is not None), key=np.sum, default=None)
        if ours is None or best is None:
            if ours is not best:
                yield ("loss", False) if ours is None else ("win", True)
            continue
        gap, noise = int(ours.sum()) - int(best.sum()), np.sqrt(np.sum(ours != best))
        yield "tie" if abs(gap) <= noise else "win" if gap < 0 else "loss", gap <= 0


def write_contests(all_tasks):
    rows, wins, ahead, strictly = [], Counter(), Counter(), Counter()
    contests = {cost: [contest(task, cost) for task in all_tasks] for cost in BUDGETS}
    for number, task in enumerate(all_tasks):
        row = [task.name, f"{task.rows.shape[1]}", task.labels.max() + 1]
        for cost in BUDGETS:
            verdicts, is_no_worse = zip(*outcomes(contests[cost][number]), strict=True)
            row.append(" / ".join(str(verdicts.count(item)) for item in ("win", "tie", "loss")))
            wins[cost] += verdicts.count("win") > len(verdicts) / 2
            ahead[cost] += verdicts.count("loss") < len(verdicts) / 2
            strictly[cost] += bool(np.mean(is_no_worse) > 0.5)
        at_128 = BUDGETS["bytes"].index(128)
        rows.append(
            row + [f"{choice[at_128].mean():.1%}" for choice in contests["bytes"][number].values()]
        )
    for name, counts in (
        ("Won at most budgets", wins),
        ("Best or tied at most budgets", ahead),
        ("With exact ties only", strictly),
    ):
        totals = [f"**{counts[cost]} of {len(all_tasks)}**" for cost in BUDGETS]
        rows.append([f"**{name}**", "", "", *totals, *[""] * (1 + len(PEERS))])
    header = ["Data", "Features", "Classes", "By weights: won / tied / lost", "By bytes"]
    harness.write_table(PAGE, "contests", [*header, f"Error in 128 bytes: {OURS}", *PEERS], rows)
    for cost, results in contests.items():
        draw(cost, [task.name for task in all_tasks], results)


def draw(cost, names, contests):
    figure = Figure(figsize=(13, 13))
    figure.subplots_adjust(0.05, 0.05, 0.99, 0.97, 0.25, 0.4)
    for number, (name, results) in enumerate(zip(names, contests, strict=True)):
        axes = figure.add_subplot(math.ceil((len(names) + 1) / 4), 4, number + 1, title=name)
        for (method, choice), color in zip(
            results.items(), (BLUE, ORANGE, GREEN, GRAY), strict=True
        ):
            errors = [np.nan if item is None else 100 * item.mean() for item in choice]
            axes.plot(errors, ".-", color=color, label=method, zorder=2 + (method == OURS))
        axes.set_xticks(range(len(errors)), BUDGETS[cost])
    figure.legend(*axes.get_legend_handles_labels(), loc="lower right", bbox_to_anchor=(0.6, 0.05))
    figure.supxlabel(f"Budget in {cost}")
    figure.supylabel("Error on extern, %", x=0.005)
    figure.savefig(harness.DOCS / f"images/small-models-{cost}.png", dpi=75)


def dense_mlps(task):
    """The weights of a 16-unit MLP, and its error on `extern` as shipped and when tuned."""
    task = task.preprocessed()
    X, y = task.part("train", "val", "test")
    is_held = task.split[task.split != "extern"] == "test"
    models = small_peers.mlp_of_16(X, y), small_peers.tuned_mlp_of_16(X, y, is_held)
    weights = sum(values.size for values in models[0].coefs_ + models[0].intercepts_)
    return weights, *(1 - model.score(*task.part("extern")) for model in models)


def write_half_weights(tables):
    rows, errors = [], []
    for task in tables:
        model, seconds = evolved(task)
        weights, *theirs = cached(f"{task.name}-dense", dense_mlps, task)
        half = model.select(cost="connections", max_cost=weights / 2).chosen_
        errors.append([*theirs, half.error["extern"], half.int8_error["extern"]])
        sizes = [f"{count:,}" for count in (np.sum(task.split != "extern"), weights, half.weights)]
        rows.append([task.name, *sizes, *(f"{item:.1%}" for item in errors[-1]), f"{seconds:.0f}"])
    rows.append(["**Mean**", "", "", "", *(f"**{item:.2%}**" for item in np.mean(errors, 0)), ""])
    header = ["Table", "Rows", "Weights: MLP", OURS, "Error: MLP", "Tuned MLP", OURS, "In int8"]
    harness.write_table(PAGE, "half", [*header, "Our processor seconds"], rows)


def main():
    data = harness.parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    ParetoNetClassifier(generations=1, dense_start=1).fit(np.eye(40), np.arange(40) % 2)  # compile
    all_tasks = list(tasks(data))
    write_half_weights([task for task in all_tasks if task.shape is None])
    write_contests(all_tasks)


if __name__ == "__main__":
    main()
