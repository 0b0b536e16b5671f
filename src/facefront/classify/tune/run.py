"""`tune`: from labeled data to a run folder with the best RBF SVM that the search found."""

import difflib
import warnings
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from facefront.base.arrays import Array, Int64Array
from facefront.base.errors import InputError
from facefront.base.names import format_names, match_name
from facefront.base.options import CommonOptions, takes_options
from facefront.base.progress import Progress
from facefront.classify.classifier import Classifier, InputSchema
from facefront.classify.framing import (
    BoxFraming,
    Framing,
    learn_alignment,
    learn_face_framing,
    read_windows,
)
from facefront.classify.holdout import (
    select_test_rows,
    train_test_split,
    warn_about_leaks,
    write_split,
)
from facefront.classify.metrics import true_labels
from facefront.classify.options import TuneOptions
from facefront.classify.results import TuneResult
from facefront.classify.tune.detector import load_framing_detector, save_shipped_detector
from facefront.classify.tune.page import render_tune_page
from facefront.classify.tune.progress import report_search
from facefront.classify.tune.summary import LabeledFeatures, summarize
from facefront.data.dataset import Dataset, Roles, require_readable
from facefront.data.options import ColumnOptions
from facefront.data.reading import handle_missing_labels, read_data
from facefront.detection.model import weights_digest
from facefront.reports.writing import REPORT_FILE, write_report
from facefront.runs.folder import SUMMARY_FILE, Run, open_run
from facefront.runs.models import save
from facefront.runs.plain import from_plain
from facefront.svm.estimators import NestedDESVC, NestedDESVR
from facefront.svm.trials import SearchState
from facefront.vision.transformers import GaborFeatures

DEFAULT_WINDOW = (80, 80)  # height and width in pixels

_BUDGETS = ("max_evaluations", "max_time", "target_score")  # may change on resuming
_SVM_OPTIONS = ("method", "C_range", "gamma_range", "learn_metric", "model_size", *_BUDGETS)
_RESOURCES = ("memory_gb", "scheduler")  # the SVM takes these too, and they change no result
_BINARY_SCORERS = ("f1", "precision", "recall", "jaccard", "average_precision")
_REGRESSION_SCORER_WORDS = ("r2", "error", "deviance", "variance", "d2_absolute", "d2_pinball")


@takes_options(TuneOptions)
def tune(options: TuneOptions) -> TuneResult:
    """Find the best RBF SVM for a table or for images, and write it to a run folder.

    A table's text is one-hot encoded, its blanks are filled and its numbers are standardized.
    Images become Gabor features. `facefront.load(out)` gives a `Classifier` that does the same.
    `NestedDESVC` describes the options of the search. The budgets `max_evaluations`, `max_time`
    and `target_score` may be changed on resuming. After Ctrl-C, the best model so far is saved
    before `KeyboardInterrupt` is raised.

    Returns
    -------
    TuneResult
        What ``summary.json`` holds: ``C``, ``gamma``, ``cv_score``, ``test_score`` and more, as
        attributes and as keys.

    Examples
    --------
    >>> from facefront import tune
    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine(as_frame=True).frame
    >>> result = tune(wine, "wine", label="target", holdout=0.25, folds=3)
    >>> result.test.rows, result.test_score > 0.9
    (45, True)
    """
    roles = Roles.given(**{f.name: getattr(options, f.name) for f in fields(ColumnOptions)})
    dataset = read_data(options.data, roles)
    options = _resolve_defaults(options, dataset)
    regress = options.task == "regress"
    split = train_test_split(dataset, options.holdout, options.seed, regress=regress)
    training, testing = dataset.take(split == "train"), dataset.take(split == "test")
    classes = None if regress else np.unique(training.labels())
    inputs = _learn_inputs(training, options, _positive_class(options.positive, classes))
    fingerprinted = {"DATA": dataset}
    if options.test is not None:
        testing = select_test_rows(inputs.read(options.test))
        testing = fingerprinted["--test"] = handle_missing_labels(
            testing, drop=options.drop_unlabelled, classes=classes
        )
    y_test = true_labels(testing, classes) if len(testing) else np.empty(0)
    warn_about_leaks(training, testing)
    scorer = _make_scorer(str(options.scoring), classes, inputs.positive)
    svm = _make_svm(options, scorer, grouped=training.groups is not None)

    with open_run(
        Path(options.out),
        "tune",
        settings=_checkpoint_settings(options, roles, inputs),
        data=fingerprinted,
        resume=options.resume,
        may_change=_BUDGETS,
    ) as run:
        if options.holdout is not None:
            write_split(run.folder, dataset, split)
        if inputs.framing and inputs.framing.detector:
            save_shipped_detector(inputs.framing.detector, options)
        # A table is encoded whole, so that one warning counts its blanks.
        table = None if dataset.has_images else inputs.prepare(dataset)[1]
        # The test data comes first, so that a fault in it shows before a long search.
        if table is not None and options.test is None:
            test_rows, X_test = np.arange(len(testing)), table[split == "test"]
        else:
            test_rows, X_test = inputs.prepare(
                testing, jobs=options.jobs, on_error=options.on_error
            )
        require_readable(testing, len(test_rows))
        if table is not None:
            steps, X = _fit_scaler(table[split == "train"], inputs, options.standardize)
        else:
            steps, X, rows = _fit_gabor(training, inputs, options)
            training = training.take(rows)
        train = LabeledFeatures(training, X, training.targets() if regress else training.labels())

        completed = _run_search(svm, train, run, options.progress)
        svm.set_params(scoring=options.scoring, cv=options.folds)  # a file cannot hold objects
        save(Classifier(Pipeline([*steps, ("svc", svm)]), inputs), run.model_path)
        if not completed:
            for name in (SUMMARY_FILE, REPORT_FILE):  # of an earlier model
                (run.folder / name).unlink(missing_ok=True)
            raise KeyboardInterrupt(_describe_saved_model(svm, run))

        test = None
        if len(test_rows):
            options.progress("Testing")
            X_test = Pipeline(steps).transform(X_test) if steps else X_test
            test = LabeledFeatures(testing.take(test_rows), X_test, y_test[test_rows])
        summary = run.finish(summarize(svm, scorer, inputs, train, test))
        result: TuneResult = from_plain(summary, TuneResult)
        write_report(run.folder, lambda: render_tune_page(result, run.folder))
        return result


def _resolve_defaults(options: TuneOptions, dataset: Dataset) -> TuneOptions:
    """Fill in the task, scoring and C range that suit the data, and refuse options that do not."""
    if dataset.has_images:
        if not options.standardize or options.categorical:
            warnings.warn(
                f"{dataset.source} holds images: `standardize=False` and `categorical` are for "
                "tables, and have no effect",
                stacklevel=4,
            )
    elif options.augment or options.window or options.align or options.crop_faces:
        raise InputError(
            f"{dataset.source} is a table of numbers: `augment`, `align`, `crop_faces` and "
            "`window` are for images"
        )
    if options.task is None and dataset.has_continuous_labels:
        warnings.warn(
            f"the labels in {dataset.roles.label!r} are numbers of many values, so this is a "
            "regression: say so with `task='regress'`, or make each value a class with "
            "`task='classify'`",
            stacklevel=4,
        )
    elif options.task != "regress":
        scoring, C_range = options.scoring or "accuracy", options.C_range or NestedDESVC().C_range
        return replace(options, task="classify", scoring=scoring, C_range=C_range)
    if options.positive is not None or options.class_weight is not None:
        raise InputError("a regression has no classes: leave out `positive` and `class_weight`")
    return replace(options, task="regress", scoring=options.scoring or "r2")


def _checkpoint_settings(options: TuneOptions, roles: Roles, inputs: InputSchema) -> dict[str, Any]:
    """Return the options that decide the result, as a checkpoint stores them to check a resume."""
    omitted = {"data", "out", "test", "resume", "align", "crop_faces", *_RESOURCES}
    omitted |= {field.name for field in (*fields(ColumnOptions), *fields(CommonOptions))}
    detector = inputs.framing.detector if inputs.framing else None
    return {name: value for name, value in vars(options).items() if name not in omitted} | {
        "roles": roles,
        "positive": None if options.positive is None else str(options.positive),
        "framing": "landmarks" if options.align else "faces" if options.crop_faces else "as given",
        "detector": None if detector is None else weights_digest(detector),
    }


def _positive_class(positive: object, classes: Array | None) -> str | None:
    """Return the name in `classes` that the user's `positive` stands for, or None without one."""
    if positive is None or classes is None:
        return None
    names = classes.astype(str).tolist()
    if (name := match_name(str(positive), names)) is None or len(names) > 2:
        raise InputError(f"`positive` must be one of two classes; there are {format_names(names)}")
    return name


def _learn_inputs(training: Dataset, options: TuneOptions, positive: str | None) -> InputSchema:
    """Learn from the training rows how to encode a table, or how to frame images."""
    if not training.has_images:
        return InputSchema.from_table(training, positive)
    shape = options.window or DEFAULT_WINDOW
    framing: Framing = BoxFraming(shape)
    if options.align or options.crop_faces:
        learn = learn_alignment if options.align else learn_face_framing
        framing = learn(training, shape, load_framing_detector(options))
    return InputSchema(training.roles, framing=framing, positive=positive)


def _make_scorer(name: str, classes: Array | None, positive: str | None) -> Any:
    """Check a scikit-learn scorer's name, and return it, or a scorer for the `positive` class.

    The latter is for binary scores such as "f1". `classes` is None for a regression.
    """
    if name not in (known := metrics.get_scorer_names()):
        similar = difflib.get_close_matches(name, known) or ["accuracy", "f1", "r2"]
        raise InputError(
            f"scikit-learn has no scorer {name!r}; it has {format_names(similar)} and more"
        )
    if classes is None and not any(word in name for word in _REGRESSION_SCORER_WORDS):
        raise InputError(f"`scoring={name!r}` is for classes: try r2 or neg_mean_absolute_error")
    if classes is None or name not in _BINARY_SCORERS:
        return name
    names = classes.astype(str).tolist()
    if len(names) > 2:
        raise InputError(f"`scoring={name!r}` is for two classes: with more, try f1_macro")
    if positive is None and "1" not in names:
        raise InputError(f"`scoring={name!r}` needs `positive`, one of {format_names(names)}")
    score, label = getattr(metrics, f"{name}_score"), classes[names.index(positive or "1")].item()
    if name == "average_precision":
        return metrics.make_scorer(score, response_method="decision_function", pos_label=label)
    return metrics.make_scorer(score, pos_label=label, zero_division=0)


def _make_svm(options: TuneOptions, scorer: Any, *, grouped: bool) -> Any:
    """Create the unfitted `NestedDESVC` or `NestedDESVR`. `grouped` says if rows have groups."""
    parameters = {name: getattr(options, name) for name in (*_SVM_OPTIONS, *_RESOURCES)}
    parameters |= {"scoring": scorer, "random_state": options.seed, "n_jobs": options.jobs}
    if options.task == "classify":
        return NestedDESVC(cv=options.folds, class_weight=options.class_weight, **parameters)
    # Files are often sorted by their label, which unshuffled folds would then extrapolate.
    shuffled = KFold(options.folds, shuffle=True, random_state=options.seed)
    return NestedDESVR(cv=options.folds if grouped else shuffled, **parameters)


def _fit_scaler(X: Array, inputs: InputSchema, standardize: bool) -> tuple[list[Any], Array]:
    """Standardize the numeric columns of an encoded table if asked, and not its one-hot ones.

    Returns the fitted pipeline steps, one or none, and the transformed table.
    """
    if not standardize:
        return [], X
    assert inputs.encoding is not None
    scaler = StandardScaler().fit(X)
    # Standardized, the indicator of a rare category would outweigh all else in its rows.
    indicators = slice(len(inputs.encoding.numeric), None)
    scaler.scale_[indicators] = scaler.var_[indicators] = 1
    return [("scaler", scaler)], scaler.transform(X)


def _fit_gabor(
    training: Dataset, inputs: InputSchema, options: TuneOptions
) -> tuple[list[Any], Array, Int64Array]:
    """Read and augment the training images, and compute their Gabor features.

    Returns the fitted pipeline steps, the features, and the indices of the readable rows. The
    features of the augmented copies follow those of the rows.
    """
    assert inputs.framing is not None
    rows, windows = read_windows(
        training,
        inputs.framing,
        copies=options.augment,
        seed=options.seed,
        jobs=options.jobs,
        on_error=options.on_error,
        progress=options.progress,
    )
    require_readable(training, len(rows))
    options.progress("Computing Gabor features")
    gabor = GaborFeatures(n_jobs=options.jobs)
    return [("gabor", gabor)], gabor.fit_transform(windows), rows


def _describe_saved_model(svm: Any, run: Run) -> str:
    """Say where the model of an interrupted search is, what it was trained on, and its score."""
    state = svm._fitted.search
    rows = f"{state.best_subsample:,} of the" if state.best_subsample else "all"
    return (
        f"The best model so far is in {run.folder}. It is trained on {rows} {state.rows:,} rows, "
        f"and its cross-validated {svm.scoring} is {state.best_score:.4f}."
    )


def _run_search(svm: Any, train: LabeledFeatures, run: Run, progress: Progress) -> bool:
    """Fit `svm` in place, resuming from the run's checkpoint and writing one after each step.

    Returns False if Ctrl-C ended the search early.
    """
    completed = True

    def on_step(state: SearchState) -> None:
        """Checkpoint the search, and report its progress and its best pair."""
        run.checkpoint(state)
        report_search(progress, state, svm.max_time)
        if state.evaluations == state.planned:
            run.flush()
            progress("Refitting")

    def on_interrupt() -> None:
        """Write the checkpoint, and say why the command does not stop at once."""
        nonlocal completed
        completed = False
        run.flush()
        progress("Fitting the best pair so far", note="press Ctrl-C again to skip this")

    progress("Searching")
    X, y, groups = train.X, train.y, train.dataset.groups
    origin = np.arange(len(X)) % len(y)  # the row of which each feature row is a copy
    svm._fit(
        X,
        y[origin],
        groups=None if groups is None else groups[origin],
        origin=origin if len(X) > len(y) else None,
        resume=run.saved_state(SearchState),
        on_step=on_step,
        on_interrupt=on_interrupt,
    )
    return completed
