"""The SVM searches beside their peers on ordinary tables, on one thread, in processor time.

Every search runs in full, and its time includes its refit. Each result is kept in `--results`, so
a second call measures only what is missing; `--again` measures some methods anew.
"""

import json
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import loguniform
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    cross_val_score,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from threadpoolctl import threadpool_limits

import facefront
from benchmarks.harness import parser, write_table

PAGE = "results/svm.md"
GRID = {"svm__C": [0.1, 1, 10, 100, 1000], "svm__gamma": [1e-4, 1e-3, 0.01, 0.1, 1]}
KERNELS = {"svm__kernel": ["linear", "poly", "sigmoid"], "svm__C": [0.1, 1]}
PCA_GRID = {
    "pca__n_components": [0.8, 0.95],
    "svm__C": [1, 10, 100],
    "svm__gamma": [1e-3, 0.01, 0.1],
}
RANGES = {name: loguniform(values[0], values[-1]) for name, values in GRID.items()}
DRAWS = {"n_iter": 25, "random_state": 0}
CALIBRATED_GRID = {"svm__estimator__C": [1, 10, 100], "svm__estimator__gamma": [1e-3, 0.01, 0.1]}
TEST_ROWS = 3000  # at most


@dataclass
class Table:
    name: str
    regression: bool
    X: np.ndarray
    y: np.ndarray
    test_X: np.ndarray
    test_y: np.ndarray

    def pipeline(self, svm=None):
        usual = SVR() if self.regression else SVC()
        return Pipeline([("scaler", StandardScaler()), ("svm", usual if svm is None else svm)])

    def pca_pipeline(self):
        scaler, svm = self.pipeline().steps
        return Pipeline([scaler, ("pca", PCA()), svm])


def read_table(path, rows):
    """Shuffled; three quarters train, up to `rows`. Targets are standardized, as `SVR` needs."""
    frame = pd.read_csv(path, sep="\t").sample(frac=1, random_state=0)
    y = frame.pop("target").to_numpy()
    X = frame.to_numpy(float)
    cut = min(rows, len(y) * 3 // 4)
    if regression := path.parent.name == "regression":
        y = (y - y[:cut].mean()) / y[:cut].std()
    test = slice(cut, cut + TEST_ROWS)
    return Table(path.stem, regression, X[:cut], y[:cut], X[test], y[test])


def intelex(table):
    from sklearnex import svm

    return GridSearchCV(table.pipeline((svm.SVR if table.regression else svm.SVC)(n_jobs=1)), GRID)


class OptunaSearch:
    """TPE, with as many trials as the grid has pairs, in the grid's ranges."""

    def __init__(self, table):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=0)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.model = table.pipeline()

    def fit(self, X, y):
        def objective(trial):
            pair = {n: trial.suggest_float(n, v[0], v[-1], log=True) for n, v in GRID.items()}
            return cross_val_score(self.model.set_params(**pair), X, y).mean()

        self.study.optimize(objective, n_trials=25)
        self.model.set_params(**self.study.best_params).fit(X, y)

    def score(self, X, y):
        return self.model.score(X, y)


def nested(table, **options):
    search = facefront.NestedDESVR if table.regression else facefront.NestedDESVC
    return table.pipeline(search(n_jobs=1, random_state=0, **options))


def calibrated(table):
    return table.pipeline(CalibratedClassifierCV(SVC(), ensemble=False))


def boosting(table):
    trees = HistGradientBoostingRegressor if table.regression else HistGradientBoostingClassifier
    return trees(random_state=0)


METHODS = {
    "grid": lambda table: GridSearchCV(table.pipeline(), GRID),
    "intelex": intelex,
    "halving": lambda table: HalvingGridSearchCV(table.pipeline(), GRID, random_state=0),
    "optuna": OptunaSearch,
    "boosting": boosting,
    "same-grid": lambda table: facefront.SVMSearchCV(table.pipeline(), GRID, n_jobs=1),
    "no-grid": lambda table: facefront.SVMSearchCV(table.pipeline(), n_jobs=1),
    "default": nested,
    "metric": lambda table: nested(table, learn_metric=True),
    "kernels": lambda table: GridSearchCV(table.pipeline(), KERNELS),
    "same-kernels": lambda table: facefront.SVMSearchCV(table.pipeline(), KERNELS, n_jobs=1),
    "pca": lambda table: GridSearchCV(table.pca_pipeline(), PCA_GRID),
    "same-pca": lambda table: facefront.SVMSearchCV(table.pca_pipeline(), PCA_GRID, n_jobs=1),
    "random": lambda table: RandomizedSearchCV(table.pipeline(), RANGES, **DRAWS),
    "same-random": lambda table: facefront.SVMRandomizedSearchCV(table.pipeline(), RANGES, **DRAWS),
    "calibrated": lambda table: GridSearchCV(calibrated(table), CALIBRATED_GRID),
    "same-calibrated": lambda table: facefront.SVMSearchCV(calibrated(table), CALIBRATED_GRID),
}
NAMES = {
    "grid": "`GridSearchCV`, 5 x 5",
    "intelex": "The same with scikit-learn-intelex",
    "halving": "`HalvingGridSearchCV`",
    "optuna": "Optuna's TPE, 25 trials",
    "default": "**`NestedDESVC()`, `NestedDESVR()`**",
    "no-grid": "**`SVMSearchCV` with no grid**",
    "metric": "**`learn_metric=True`**",
    "boosting": "`HistGradientBoosting`, untuned",
}
SAME_GRIDS = {
    "grid": "RBF",
    "pca": "PCA",
    "kernels": "Other kernels",
    "random": "Randomized",
    "calibrated": "Calibrated",
}
PARTS = {  # each one's training rows, at most, and its methods
    "same-grid": (5000, [method for peer in SAME_GRIDS for method in (peer, f"same-{peer}")]),
    "searches": (1000, list(NAMES)),
}


def measure(method, table):
    model = METHODS[method](table)
    with threadpool_limits(1):
        start = time.process_time()
        model.fit(table.X, table.y)
        result = {"seconds": time.process_time() - start}
        result["test"] = model.score(table.test_X, table.test_y)
    if method.removeprefix("same-") in SAME_GRIDS:
        result["means"] = model.cv_results_["mean_test_score"].tolist()
    return result


def warm_up(method, regression):
    """Imports and compiling are paid once in a process, and are no part of a search."""
    X = np.random.default_rng(0).normal(size=(90, 3))
    y = X[:, 0] if regression else np.digitize(X[:, 0], [-0.5, 0.5])
    measure(method, Table("", regression, X, y, X, y))


def measure_missing(tables, methods, folder, arguments):
    """Table by table, so that all methods meet the machine in the same state."""
    start, warm = time.monotonic(), set()
    for table in tables:
        if time.monotonic() - start > arguments.seconds:
            return
        for method in methods:
            if table.regression and method.endswith("calibrated"):
                continue
            file = folder / f"{table.name}.{method}.json"
            if file.exists() and not arguments.again:
                continue
            if (method, table.regression) not in warm:
                warm.add((method, table.regression))
                warm_up(method, table.regression)
            result = measure(method, table)
            file.write_text(json.dumps(result))
            print(f"{table.name}, {method}: {result['seconds']:.3f} s", flush=True)


def read_results(folder, tables, method):
    """A row for each table, of NaN where it has not been measured."""
    files = [folder / f"{table.name}.{method}.json" for table in tables]
    rows = [json.loads(file.read_text()) if file.exists() else {} for file in files]
    return pd.DataFrame(rows, columns=["seconds", "test", "means"])


def report_same_grid(tables, results, write):
    """Each of our searches beside its peer, on the tables where both were measured."""
    rows, columns = [], []
    for peer, name in SAME_GRIDS.items():
        ours, theirs = results[f"same-{peer}"], results[peer]
        ratios = theirs.seconds / ours.seconds
        columns.append(["" if np.isnan(ratio) else f"{ratio:.1f}x" for ratio in ratios])
        if both := list(ratios.dropna().index):
            speeds = [f"{ratio:.1f}x" for ratio in ratios.quantile([0.5, 0, 1])]
            apart = np.abs(np.stack(ours.means[both]) - np.stack(theirs.means[both]))
            rows.append([name, len(both), *speeds, f"{apart.max():.4f}"])
    header = ["Search", "Tables", "Median", "Min", "Max", "Max difference in mean score"]
    write(PAGE, "same-grid", header, rows)

    rows = []
    for row, table in enumerate(tables):
        seconds = [results[method].seconds[row] for method in ("grid", "same-grid")]
        if not np.isnan(seconds).any():
            times, speeds = [f"{time:.2f}" for time in seconds], [column[row] for column in columns]
            rows.append([*describe(table), *times, *speeds])
    header = ["Table", "Size", "Classes", "`GridSearchCV`, s", "`SVMSearchCV`, s"]
    write(PAGE, "same-grid-by-table", [*header, *SAME_GRIDS.values()], rows)


def describe(table):
    kind = "R²" if table.regression else len(np.unique(table.y))
    return [table.name, " x ".join(map(str, table.X.shape)), kind]


def print_table(_page, _name, header, rows):
    print(pd.DataFrame(rows, columns=header).to_string(index=False), end="\n\n")


def report_searches(tables, results):
    """`results` has a frame for each method, with a row for each table."""
    regression, grid = np.array([table.regression for table in tables]), results["grid"]

    rows = []
    for method, name in NAMES.items():
        result = results[method]
        ratios, gains = grid.seconds / result.seconds, 100 * (result.test - grid.test)[~regression]
        speeds = [f"{ratio:.1f}x" for ratio in ratios.quantile([0.5, 0])]
        accuracy, r2 = (result.test[kind].mean(skipna=False) for kind in (~regression, regression))
        means = ["" if np.isnan(v) else format(v, f) for v, f in ((accuracy, ".2%"), (r2, ".3f"))]
        gain = "" if method == "grid" else f"{gains.mean():+.2f} ± {gains.sem():.2f}"
        rows.append([name, ratios.count(), *speeds, gain, *means])
    header = ["Search", "Tables", "Median speed", "Min speed", "Points gained", "Accuracy", "R²"]
    write_table(PAGE, "searches", header, rows)

    rows = []
    for row, table in enumerate(tables):
        times = [f"{results[m].seconds[row]:.2f}" for m in ("grid", "default")]
        scores = [f"{results[m].test[row]:.3f}" for m in ("grid", "default", "metric", "boosting")]
        rows.append([*describe(table), *times, *scores])
    times = ["Grid, s", "Default, s"]
    header = ["Table", "Size", "Classes", *times, "Grid", "Default", "Metric", "Boosting"]
    write_table(PAGE, "by-table", header, rows)


def noise():
    """The best score on labels that the features say nothing of, over five draws."""
    steps = [("select", SelectKBest(k=20))]
    pipeline = Pipeline([*steps, ("svm", SVC())])
    searches = {
        "`GridSearchCV`": GridSearchCV(pipeline, GRID),
        "`SVMSearchCV`, the same grid": facefront.SVMSearchCV(pipeline, GRID),
        "`SVMSearchCV`, no grid": facefront.SVMSearchCV(pipeline),
        "`SelectKBest`, then `NestedDESVC`": Pipeline(
            [*steps, ("svm", facefront.NestedDESVC(n_jobs=1, random_state=0))]
        ),
    }
    draws, y = np.random.default_rng(0).normal(size=(5, 200, 1000)), np.arange(200) % 2
    rows = []
    for name, model in searches.items():
        search = model[-1] if isinstance(model, Pipeline) else model
        scores = []
        for X in draws:
            model.fit(X, y)
            scores.append(search.best_score_)
        rows.append([name, f"{np.mean(scores):.3f}"])
    write_table(PAGE, "noise", ["Search", "`best_score_`"], rows)


def main():
    options = parser(__doc__)
    options.add_argument("--only", choices=PARTS, help="one part; by default both")
    options.add_argument("--rows", type=int, help="training rows, at most, in place of a part's")
    options.add_argument("--results", type=Path, default=Path("runs/svm-tables"))
    options.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options.add_argument("--tables", nargs="+", help="their names; by default all")
    options.add_argument("--again", action="store_true", help="ignore these methods' results")
    options.add_argument("--seconds", type=float, default=np.inf, help="begin nothing after this")
    arguments = options.parse_args()
    warnings.simplefilter("ignore")
    paths = sorted((arguments.data / "tables").glob("*/*.tsv"))
    paths = [path for path in paths if arguments.tables is None or path.stem in arguments.tables]
    is_standard = arguments.tables is None and arguments.rows is None
    for part in [arguments.only] if arguments.only else PARTS:
        rows, methods = PARTS[part]
        rows = arguments.rows or rows
        tables = sorted((read_table(path, rows) for path in paths), key=lambda table: len(table.y))
        folder = arguments.results / str(rows)
        folder.mkdir(parents=True, exist_ok=True)
        measure_missing(tables, [m for m in methods if m in arguments.methods], folder, arguments)
        results = {method: read_results(folder, tables, method) for method in methods}
        needed = set(methods) - {"intelex", "optuna"}
        if part == "same-grid":
            report_same_grid(tables, results, write_table if is_standard else print_table)
        elif is_standard and all(results[method].seconds.notna().all() for method in needed):
            report_searches(tables, results)
            noise()


if __name__ == "__main__":
    main()
