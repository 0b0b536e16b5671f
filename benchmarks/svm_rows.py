"""The default SVM search on full-size tables: its time beside one fit, and against the rows.

Everything runs on one thread and is measured in CPU time. Each result is kept in `--results`, so a
second call measures only what is missing. The docs are rewritten from the results that are there.
"""

import json
import resource
import time
import warnings
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.svm import SVC, SVR
from threadpoolctl import threadpool_limits

import facefront
from benchmarks.harness import DOCS, parser, write_table

PAGE = "results/tune.md"
CHART = DOCS / "images" / "svm-rows.png"
GRID = {"C": [0.1, 1, 10, 100, 1000], "gamma": [1e-4, 1e-3, 0.01, 0.1, 1]}
CURVE_TABLE = "magic"
CURVE_ROWS = 500, 1000, 2000, 4000, 8000, 14_265
SEARCHES = {
    "default": "`NestedDESVC()`",
    "grid": "`GridSearchCV`",
    "halving": "`HalvingGridSearchCV`",
    "intelex": "`GridSearchCV` with intelex",
}


@cache
def read_table(data, name):
    """Return X and y, shuffled and standardized, the number of training rows, and if y is a number.

    Three quarters train. Adult has its own split, and its text is one-hot encoded.
    """
    if name == "adult":
        paths = [data / "tables" / "raw" / f"adult-{part}.csv" for part in ("train", "test")]
        parts = [pd.read_csv(path, header=None, skipinitialspace=True) for path in paths]
        frame, cut, regression = pd.concat(parts), len(parts[0]), False
        y = frame.pop(14).str.startswith(">").to_numpy()
    else:
        [path] = (data / "tables").glob(f"*/{name}.tsv")
        frame = pd.read_csv(path, sep="\t").sample(frac=1, random_state=0)
        y, cut = frame.pop("target").to_numpy(), len(frame) * 3 // 4
        if regression := path.parent.name == "regression":
            y = (y - y[:cut].mean()) / y[:cut].std()
    names = frame.select_dtypes("number").columns
    numbers = frame[names].iloc[:cut]
    frame[names] = (frame[names] - numbers.mean()) / numbers.std(ddof=0).replace(0, 1)
    return np.ascontiguousarray(pd.get_dummies(frame).to_numpy(float)), y, cut, regression


def make_search(name, regression=False):
    """Return an unfitted search. The peers try 25 pairs on their default of five folds."""
    if name == "default":
        search = facefront.NestedDESVR if regression else facefront.NestedDESVC
        return search(n_jobs=1, random_state=0)
    if name == "intelex":
        from sklearnex import svm

        return GridSearchCV(svm.SVC(n_jobs=1), GRID)
    if name == "halving":
        return HalvingGridSearchCV(SVC(), GRID, random_state=0)
    return GridSearchCV(SVC(), GRID)


def time_fit(model, X, y):
    """Fit `model`, and return the CPU seconds that it took."""
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start


def warm_up():
    """Load or compile every kernel, which is paid once and is no part of a search."""
    X = np.random.default_rng(0).normal(size=(4200, 2))
    fixed = {"C_range": (1, 1), "gamma_range": (1, 1), "cv": 3}
    make_search("default").set_params(**fixed).fit(X, X[:, 0] > 0).predict(X[:9])
    make_search("default").set_params(**fixed).fit(X, np.digitize(X[:, 0], np.arange(-1, 2, 0.5)))
    make_search("default", regression=True).fit(X[:60], X[:60, 0])


def measure_table(data, name):
    """Run the default search, and one fit at the pair that it chose."""
    X, y, cut, regression = read_table(data, name)
    model = make_search("default", regression)
    result = {"rows": cut, "seconds": time_fit(model, X[:cut], y[:cut])}
    result["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    result |= {"cv": model.best_score_, "test": model.score(X[cut:], y[cut:]), **model.best_params_}
    peer = SVR(epsilon=model.epsilon_) if regression else SVC()
    return result | {"fit": time_fit(peer.set_params(**model.best_params_), X[:cut], y[:cut])}


def measure_curve(data, name, rows):
    """Run one search on the first `rows` of the curve's table."""
    X, y, cut, _ = read_table(data, CURVE_TABLE)
    make_search(name).fit(X[:60], y[:60])  # imports
    model = make_search(name)
    return {"seconds": time_fit(model, X[:rows], y[:rows]), "test": model.score(X[cut:], y[cut:])}


def measure_once(file, measure, *arguments):
    """Return the result in `file`, or else measure it in a new process, which has its own peak."""
    if not file.exists():
        with get_context("fork").Pool(1) as pool:
            file.write_text(json.dumps(pool.apply(measure, arguments)))
    result = json.loads(file.read_text())
    print(file.stem, *(f"{key}={value:.4g}" for key, value in result.items()), flush=True)
    return result


def write_ratios(folder):
    """Write the table of every table's search beside one fit."""
    results = {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}
    rows = [
        [
            name,
            f"{r['rows']:,}",
            f"{r['seconds']:.2f}",
            f"{r['fit']:.3g}",
            f"{r['seconds'] / r['fit']:.1f}",
            f"{r['cv']:.3f}",
            f"{r['test']:.3f}",
            f"{r['peak_gb']:.2f}",
        ]
        for name, r in sorted(results.items(), key=lambda item: -item[1]["rows"])
    ]
    header = ["Table", "Rows", "Search, s", "One fit, s", "Ratio", "`best_score_`", "Test"]
    write_table(PAGE, "full-size", [*header, "Peak GB"], rows)


def extend(seconds):
    """Return a time for each of `CURVE_ROWS`, continuing the power law of the last two measured."""
    count = len(seconds)
    rows = np.array(CURVE_ROWS)
    power = np.log(seconds[-1] / seconds[-2]) / np.log(rows[count - 1] / rows[count - 2])
    return np.append(seconds, seconds[-1] * (rows[count:] / rows[count - 1]) ** power)


def write_curves(curves):
    """Write the table and the chart of time against rows. `curves` has each search's results."""
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 4), layout="constrained").add_subplot()
    columns = []
    for name, results in curves.items():
        seconds, count = extend([result["seconds"] for result in results]), len(results)
        cells = [f"{result['seconds']:.1f} ({result['test']:.1%})" for result in results]
        columns.append(cells + [f"*{float(f'{value:.2g}'):,.0f}*†" for value in seconds[count:]])
        label = SEARCHES[name].replace("`", "")
        [line] = axes.loglog(CURVE_ROWS[:count], seconds[:count], "o-", label=label)
        style = {"color": line.get_color(), "mfc": "white", "markevery": slice(1, None)}
        axes.loglog(CURVE_ROWS[count - 1 :], seconds[count - 1 :], "o:", **style)
    axes.plot([], [], "o:", color="gray", mfc="white", label="extrapolated")
    axes.set_xticks(CURVE_ROWS, [f"{rows:,}" for rows in CURVE_ROWS])
    axes.set(xlabel=f"Training rows of {CURVE_TABLE}", ylabel="CPU seconds, one thread")
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    axes.figure.savefig(CHART, dpi=110)
    rows = [[f"{count:,}", *cells] for count, *cells in zip(CURVE_ROWS, *columns, strict=True)]
    write_table(PAGE, "time-against-rows", ["Rows", *map(SEARCHES.get, curves)], rows)


def main():
    options = parser(__doc__)
    options.add_argument("--results", type=Path, default=Path("runs/svm-rows"))
    options.add_argument("--tables", nargs="*", help="their names; by default all, and adult")
    options.add_argument("--searches", nargs="*", choices=SEARCHES, default=SEARCHES)
    options.add_argument(
        "--peer-seconds", type=float, default=100, help="extrapolate after a peer takes this long"
    )
    options.add_argument("--no-docs", action="store_true", help="only print the results")
    arguments = options.parse_args()
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    warm_up()
    data, tables, curves = arguments.data, arguments.results / "tables", {}
    tables.mkdir(parents=True, exist_ok=True)
    every_table = [*sorted(path.stem for path in (data / "tables").glob("*/*.tsv")), "adult"]
    for name in every_table if arguments.tables is None else arguments.tables:
        result = measure_once(tables / f"{name}.json", measure_table, data, name)
        print(f"  the search takes {result['seconds'] / result['fit']:.2f} times one fit")
    for name in arguments.searches:
        results = curves[name] = []
        for rows in CURVE_ROWS:
            file = arguments.results / f"{name}-{rows}.json"
            too_slow = len(results) > 1 and results[-1]["seconds"] > arguments.peer_seconds
            if too_slow and name != "default" and not file.exists():
                break
            results.append(measure_once(file, measure_curve, data, name, rows))
    if not arguments.no_docs:
        write_ratios(tables)
        if curves:
            write_curves(curves)


if __name__ == "__main__":
    main()
