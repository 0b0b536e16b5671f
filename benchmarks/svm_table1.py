"""The SVM paper's Table 1: a grid, joint DE and nested DE in equal wall time, over several seeds.

Each method runs on LIBSVM as in the paper, where every new gamma costs a kernel from the features,
and on facefront's solver over shared distances. A seed draws the folds and drives the search.
"""

import warnings
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.harness import parser, write_table
from benchmarks.svm_data import features, gamma_range, sample
from facefront import NestedDESVC
from facefront.compute.pool import LocalPool
from facefront.compute.threads import ThreadGroup
from facefront.data.dataset import Roles
from facefront.data.reading import read_data
from facefront.svm.cross_validation import FoldResults
from facefront.svm.search import SVMSearch, new_state
from facefront.svm.settings import SVMSettings
from facefront.svm.sweeps import try_values
from facefront.svm.trials import SearchClock

PAGE = "results/svm.md"
FOLDS = 10
METHODS = {"grid": "Grid", "de": "Joint DE", "nested": "Nested DE"}
HEADER = ["Solver", "Method", "log2 C", "log2 gamma", "Cross-validated %", "Test %", "Pairs", "s"]


class LibsvmPool(LocalPool):
    """Runs the search's sweeps on LIBSVM instead."""

    def imap(self, _task, sweeps):
        return super().imap(sweep_on_libsvm, sweeps)


def sweep_on_libsvm(context, sweep):
    X, y, folds, kernel_for_each_pair, clock = context
    if clock.now() >= sweep.deadline and not sweep.required:
        return None

    def make_kernel():
        norms = np.einsum("ij,ij->i", X, X)
        return np.exp(-sweep.gamma * (norms[:, None] + norms - 2 * (X @ X.T))).astype(np.float64)

    kept = None if kernel_for_each_pair else make_kernel()

    def validate(C, _folds, deadline):
        if clock.now() >= deadline:
            raise TimeoutError
        kernel = make_kernel() if kept is None else kept
        svc = SVC(kernel="precomputed", C=C)
        scores = [
            svc.fit(kernel[np.ix_(train, train)], y[train]).score(
                kernel[np.ix_(test, train)], y[test]
            )
            for train, test in folds
        ]
        return FoldResults(np.array(scores), True, np.empty(0), 0.0)

    return try_values(sweep, validate, clock)


def search_on_libsvm(model, X, y):
    settings = SVMSettings(**model.get_params())
    state = new_state(
        settings, FOLDS, model.gamma_range, seed=model.random_state, scale=1, cache_rows=None
    )
    threads, clock = ThreadGroup(None), SearchClock()
    pool = LibsvmPool((X - X.mean(axis=0), y, model.cv, model.method != "nested", clock), threads)
    with threadpool_limits(1, user_api="blas"):
        state = SVMSearch(settings, state, pool, clock).run()
    threads.close()
    return state


def search_on_ours(model, X, y):
    return model.fit(X, y)._fitted.search


def grid_side(search, model, X, y, budget):
    """The side of the square grid that takes about `budget` seconds, found by growing grids."""
    side = 2
    while True:
        elapsed = search(model.set_params(grid_size=(side, side)), X, y).seconds
        if elapsed > budget / 2:
            return max(2, round(side * (budget / elapsed) ** 0.5))
        side = int(np.ceil(side * (0.7 * budget / elapsed) ** 0.5))


def outcome(state, X, y, test_X, test_y):
    C, gamma = state.trials.C[state.best_index], state.trials.gamma[state.best_index]
    model = NestedDESVC(cv=2, C_range=(C, C), gamma_range=(gamma, gamma), max_evaluations=1)
    scores = 100 * state.best_score, 100 * model.fit(X, y).score(test_X, test_y)
    return np.log2(C), np.log2(gamma), *scores, state.evaluations, state.seconds


def table(training, testing, seeds, budget):
    X, test_X = features(training, testing)
    y, groups = training.labels(), training.groups
    test_y = testing.labels(np.unique(y))
    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    NestedDESVC(max_evaluations=6).fit(X, y)  # compiles

    def model(method, seed):
        folds = list(splitter(FOLDS, shuffle=True, random_state=seed).split(X, y, groups))
        return NestedDESVC(method=method, cv=folds, gamma_range=gamma_range(X), random_state=seed)

    timed = {"max_time": budget, "max_evaluations": 10**6}  # a count of pairs turns racing off
    for solver, search in {"LIBSVM": search_on_libsvm, "facefront": search_on_ours}.items():
        side = grid_side(search, model("grid", 0), X, y, budget)
        for method, name in METHODS.items():
            limit = {"grid_size": (side, side)} if method == "grid" else timed
            states = (search(model(method, s).set_params(**limit), X, y) for s in range(seeds))
            runs = np.array([outcome(state, X, y, test_X, test_y) for state in states])
            means, spreads = runs.mean(axis=0), runs.std(axis=0, ddof=1)
            cells = [
                f"{mean:.2f} ± {spread:.2f}" for mean, spread in zip(means, spreads, strict=True)
            ]
            yield [solver, name, *cells[:4], f"{means[4]:,.0f}", f"{means[5]:.1f}"]


def main():
    options = parser(__doc__)
    options.add_argument("--own", nargs=2, type=Path, metavar=("TRAIN", "TEST"), help="any DATA")
    options.add_argument("--label", help="the column of labels in --own")
    options.add_argument("--group", help="the column of groups in --own")
    options.add_argument("--rows", type=int, default=1000, help="training rows, at most")
    options.add_argument("--seconds", type=float, default=3, help="for each search")
    options.add_argument("--seeds", type=int, default=5)
    arguments = options.parse_args()
    warnings.filterwarnings("ignore", "the best pair lies")

    def measure(train, test, roles):
        training = sample(read_data(train, roles), arguments.rows)
        testing = read_data(test, roles, features=training.feature_names or None, training=False)
        return list(table(training, testing, arguments.seeds, arguments.seconds))

    if arguments.own:
        for row in HEADER, *measure(*arguments.own, Roles(arguments.label, arguments.group)):
            print(*row, sep=" | ")
        return
    for name, group in ("lfw", "person"), ("fairface", None):
        folder = arguments.data / name
        rows = measure(folder / "train.csv", folder / "test.csv", Roles("gender", group))
        write_table(PAGE, f"table1-{name}", HEADER, rows)


if __name__ == "__main__":
    main()
