"""The SVM search beside scikit-learn, scikit-learn-intelex, a hand-written loop and two tuners.

Everybody gets the same cores, rows, pairs, folds and tolerance. Our times also hold the distances
and the refit. Peers that would take many minutes are timed on a sample of their fits.
"""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.datasets import load_digits, make_classification
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    StratifiedKFold,
    cross_val_score,
)
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.harness import parser, seconds, write_table
from benchmarks.svm_data import features, gamma_range, sample
from facefront import NestedDESVC, save
from facefront.compute.threads import effective_n_jobs
from facefront.data.dataset import Roles
from facefront.data.reading import read_data

PAGE = "results/svm.md"
CORES = effective_n_jobs(None)
FOLDS = 5
CS = np.geomspace(2**-3, 2**10, 10)
# One C for each gamma, each used once, so that ten fits are spread over the whole grid.
SAMPLED_C = (3 * np.arange(10) + 4) % 10
MOMENTS = 1, 2, 5, 10, 30  # seconds


@dataclass
class Task:
    X: np.ndarray
    y: np.ndarray

    def __post_init__(self):
        self.gammas = np.geomspace(*gamma_range(self.X), 10)
        self.folds = list(StratifiedKFold(FOLDS).split(self.X, self.y))

    def search(self, **options):
        options = {"cv": self.folds, "gamma_range": self.gammas[[0, -1]]} | options
        return NestedDESVC(**options).fit(self.X, self.y)

    def one_pair(self, C, gamma, **options):
        return self.search(C_range=(C, C), gamma_range=(gamma, gamma), max_evaluations=1, **options)


@cache
def faces(data):
    dataset = sample(read_data(data / "lfw" / "train.csv", Roles(label="gender")), 4000)
    return Task(*features(dataset), dataset.labels() == "male")


@cache
def synthetic(features):
    return Task(
        *make_classification(20_000, features, n_informative=10, flip_y=0.03, random_state=0)
    )


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def intelex_svc(**options):
    from sklearnex.svm import SVC

    return SVC(**options)


def sampled_grid_search(task, svc, jobs):
    """The seconds for the whole grid if its fits shared the cores perfectly, and ten scores."""
    pairs = [{"C": [C], "gamma": [g]} for C, g in zip(CS[SAMPLED_C], task.gammas, strict=True)]
    search = GridSearchCV(svc, pairs, cv=task.folds[:1], n_jobs=jobs, refit=False)
    results = search.fit(task.X, task.y).cv_results_
    a_fit = np.mean(results["mean_fit_time"] + results["mean_score_time"])
    return a_fit * len(CS) * len(task.gammas) * FOLDS / jobs, results["mean_test_score"]


def hand_written_loop(task):
    """Every fold's score: distances once, a kernel for each gamma, a slice for each fold."""
    centered = task.X - task.X.mean(axis=0)
    norms = np.einsum("ij,ij->i", centered, centered)
    distances = norms[:, None] + norms - 2 * (centered @ centered.T)

    def scores(gamma):
        kernel = np.exp(-distances * distances.dtype.type(gamma)).astype(np.float64)
        for train, test in task.folds:
            fit, held_out = kernel[np.ix_(train, train)], kernel[np.ix_(test, train)]
            models = (SVC(kernel="precomputed", C=C).fit(fit, task.y[train]) for C in CS)
            yield [model.score(held_out, task.y[test]) for model in models]

    with ThreadPoolExecutor(CORES) as threads:  # LIBSVM releases the GIL
        by_gamma = list(threads.map(lambda gamma: list(scores(gamma)), task.gammas))
    return np.transpose(by_gamma, (1, 0, 2)).reshape(FOLDS, -1)


def compare_grids(name, task, *, repeats, libsvm=True):
    ours, model = min(
        (timed(lambda: task.search(method="grid")) for _ in range(repeats)), key=first
    )
    scores = np.array([model.cv_results_[f"split{fold}_test_score"] for fold in range(FOLDS)])
    sampled = scores[0, 10 * np.arange(10) + SAMPLED_C]
    rows = [["facefront", 500, f"{ours:.2f}", "", ""]]

    def add(peer, elapsed, theirs, expected):
        apart = round(np.abs(theirs - expected).max() * len(task.y) / FOLDS)
        rows.append([peer, theirs.size, f"{elapsed:,.1f}", f"{elapsed / ours:,.1f}x", apart])

    if libsvm:
        add("`GridSearchCV(SVC())`", *sampled_grid_search(task, SVC(), CORES), sampled)
    threaded = sampled_grid_search(task, intelex_svc(n_jobs=CORES), 1)
    in_processes = sampled_grid_search(task, intelex_svc(n_jobs=1), CORES)
    add("The same with scikit-learn-intelex", *min(threaded, in_processes, key=first), sampled)
    if libsvm:
        add("Hand-written loop", *timed(lambda: hand_written_loop(task)), scores)
    header = ["Search", "Fits timed", "Seconds for 500", "Ours is faster by", "Rows apart"]
    write_table(PAGE, name, header, rows)


def first(pair):
    return pair[0]


def single_fit(task):
    """One core, one fold, with the distances or the sliced kernel already there."""
    C, gamma = 4.0, task.gammas[4]
    train, test = task.folds[0]
    kernel = np.exp(-gamma * euclidean_distances(task.X.astype(np.float64), squared=True))
    fit, held_out = kernel[np.ix_(train, train)], kernel[np.ix_(test, train)]
    svc = SVC(kernel="precomputed", C=C)
    theirs = seconds(lambda: svc.fit(fit, task.y[train]).predict(held_out), 5)
    rows = [['`SVC(kernel="precomputed")`', f"{theirs * 1e3:.1f}", ""]]
    for name, folds in ("facefront, alone", task.folds[:1]), ("facefront, one of five", task.folds):
        # Six cold starts of all but the same pair; the first also pays for the distances.
        options = {"C_range": (C, C), "gamma_range": (gamma, gamma * 1.0001), "grid_size": (1, 6)}
        results = task.search(method="grid", cv=folds, n_jobs=1, **options).cv_results_
        ours = np.diff(results["elapsed_time"]).min() / len(folds)
        rows.append([name, f"{ours * 1e3:.1f}", f"{theirs / ours:.1f}x"])
    write_table(PAGE, "fit", ["Fit and prediction", "ms", "Faster by"], rows)


def prediction(task):
    model = task.one_pair(4.0, task.gammas[4])
    rows = []
    for name, fitted in {
        "facefront": model,
        "scikit-learn-intelex": intelex_svc(**model.best_params_).fit(task.X, task.y),
    }.items():
        single = seconds(lambda fitted=fitted: fitted.predict(task.X[:1]), 20)
        batch = seconds(lambda fitted=fitted: fitted.predict(task.X), 3)
        rows.append([name, f"{single * 1e3:.1f}", f"{len(task.X) / batch:,.0f}"])
    write_table(PAGE, "predict", ["Prediction", "ms for one row", "Rows a second"], rows)


def smaller_models(data):
    """The LFW model at the pair that `tune` finds, whole and at a quarter, on one thread."""
    parts = [read_data(data / "lfw" / f"{n}.csv", Roles(label="gender")) for n in ("train", "test")]
    (X, test_X), (y, test_y) = features(*parts), (part.labels() == "male" for part in parts)
    C, gamma = 8.6, 0.11
    pair = {"C_range": (C, C), "gamma_range": (gamma, gamma), "cv": 2, "n_jobs": 1}
    rows = []
    for name, model in {
        "facefront": NestedDESVC(**pair),
        "facefront, `model_size=0.25`": NestedDESVC(**pair, model_size=0.25),
        "scikit-learn-intelex": intelex_svc(C=C, gamma=gamma, n_jobs=1),
    }.items():
        with threadpool_limits(1):
            model.fit(X, y)
            moments = [time.process_time()]
            for _ in range(2):
                accuracy = model.score(test_X, test_y)
                moments.append(time.process_time())
        size = ""
        if isinstance(model, NestedDESVC):
            with TemporaryDirectory() as folder:
                save(model, file := Path(folder, "model.safetensors"))
                size = f"{file.stat().st_size / 1e6:.1f}"
        speed = f"{len(test_y) / np.diff(moments).min():,.0f}"
        rows.append([name, f"{len(model.support_):,}", size, f"{accuracy:.2%}", speed])
    write_table(PAGE, "smaller", ["Model", "Vectors", "MB", "Test", "Rows a second"], rows)


def storage(task):
    """One pair and its refit: a single task at a time, so that any gain from cores is within it."""
    task.one_pair(8, task.gammas[4])  # a virtual machine is slow to hand out memory the first time
    rows = []
    for name, memory_gb in ("Whole matrix, 1.6 GB", None), ("Row cache, 0.4 GB", 0.4):
        times = [
            timed(
                lambda o={"n_jobs": jobs, "memory_gb": memory_gb}: task.one_pair(
                    8, task.gammas[4], **o
                )
            )
            for jobs in (1, CORES)
        ]
        rows.append([name, *(f"{t:.1f}" for t, _ in times), f"{times[0][1].best_score_:.4f}"])
    write_table(PAGE, "storage", ["Distances", "1 core, s", f"{CORES} cores, s", "Score"], rows)


def nested_history(task):
    results = task.search(max_evaluations=240, random_state=0).cv_results_
    return results["elapsed_time"], results["mean_test_score"]


def optuna_history(task):
    import optuna

    history, start = [], time.perf_counter()

    def objective(trial):
        C = trial.suggest_float("C", CS[0], CS[-1], log=True)
        gamma = trial.suggest_float("gamma", task.gammas[0], task.gammas[-1], log=True)
        score = cross_val_score(intelex_svc(C=C, gamma=gamma), task.X, task.y, cv=task.folds).mean()
        history.append((time.perf_counter() - start, score))
        return score

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, timeout=MOMENTS[-1])
    return np.transpose(history)


def halving_history(task):
    """It has one answer, at its end, which is then scored on the same folds as the others'."""
    grid = {"C": CS, "gamma": task.gammas}
    search = HalvingGridSearchCV(intelex_svc(), grid, cv=FOLDS, refit=False, random_state=0)
    elapsed = seconds(lambda: search.fit(task.X, task.y))
    return np.array([elapsed]), np.array([task.one_pair(**search.best_params_).best_score_])


def tuners(task):
    rows = []
    for name, history in {
        "Nested DE": nested_history,
        "Optuna's TPE": optuna_history,
        "`HalvingGridSearchCV`": halving_history,
    }.items():
        times, scores = history(task)
        best = [f"{scores[times <= t].max():.2%}" if times.min() <= t else "" for t in MOMENTS]
        rows.append([name, *best, f"{scores.max():.2%} in {times.max():.1f} s"])
    write_table(PAGE, "tuners", ["Search", *(f"{t} s" for t in MOMENTS), "At its end"], rows)


SECTIONS = {
    "faces": lambda data: compare_grids("faces", faces(data), repeats=3),
    "fit": lambda data: single_fit(faces(data)),
    "predict": lambda data: prediction(faces(data)),
    "smaller": smaller_models,
    "few": lambda _: compare_grids("few", synthetic(20), repeats=1, libsvm=False),
    "digits": lambda _: compare_grids("digits", Task(*load_digits(return_X_y=True)), repeats=3),
    "storage": lambda _: storage(synthetic(300)),  # with fewer features, nothing is stored
    "tuners": lambda data: tuners(faces(data)),
}


def main():
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    arguments = options.parse_args()
    warnings.filterwarnings("ignore", "the best pair lies")
    digits = Task(*load_digits(return_X_y=True))
    digits.one_pair(1, digits.gammas[4]).predict(digits.X)  # compiles
    for name in arguments.only:
        SECTIONS[name](arguments.data)


if __name__ == "__main__":
    main()
