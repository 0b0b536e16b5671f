"""`tune` on seven tables as they were published, beside gradient boosting on the same rows."""

import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import facefront
from benchmarks.harness import parser, write_table

TABLES = {
    "penguins": {"label": "species"},
    "titanic": {"label": "survived", "ignore": ["alive"]},  # a copy of the label
    "mpg": {"label": "mpg", "task": "regress"},
    # Whether the lesion was surgical. The last columns describe it, and 23 is the outcome.
    "horse-colic": {"header": False, "label": "24", "ignore": ["3", "23", "25", "26", "27", "28"]},
    "abalone": {"header": False, "task": "regress"},
    "adult-test": {"header": False},
    "adult-train": {"header": False},
}


def boosting_score(path, inputs, training, regress):
    """Score boosting on the columns and rows that `tune` used; it encodes them itself."""
    names = None if inputs.roles.header else inputs.header
    table = pd.read_csv(path, names=names, na_values="?", skipinitialspace=True)
    X, y = table[list(inputs.feature_names)], table[inputs.roles.label]
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    peer = HistGradientBoostingRegressor if regress else HistGradientBoostingClassifier
    return peer(random_state=0).fit(X[training], y[training]).score(X[~training], y[~training])


def measure(path, options):
    with TemporaryDirectory() as out:
        start = time.process_time()
        result = facefront.tune(path, out, holdout=0.25, jobs=1, **options)
        seconds = time.process_time() - start
        inputs = facefront.load(out).inputs
        training = pd.read_csv(Path(out, "split.csv")).split == "train"
    peer = boosting_score(path, inputs, training, result.classes is None)
    return [
        f"{len(training):,}",
        result.evaluations,
        f"{seconds:.1f}",
        result.scoring,
        "{:.3f} ({:.3f} to {:.3f})".format(result.test_score, *result.test.interval),
        f"{peer:.3f}",
    ]


def main():
    folder = parser(__doc__).parse_args().data / "tables" / "raw"
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in ("penguins", "mpg"):  # so that no compiling is timed
            measure(folder / f"{name}.csv", TABLES[name])
        rows = [[name, *measure(folder / f"{name}.csv", given)] for name, given in TABLES.items()]
    header = ["Table", "Rows", "Pairs", "Seconds", "Score", "`tune`", "Boosting"]
    write_table("results/tune.md", "raw-tables", header, rows)


if __name__ == "__main__":
    main()
