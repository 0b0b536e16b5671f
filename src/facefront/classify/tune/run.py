"""`tune`: from labelled data to a run folder with the best RBF SVM that the search found."""

import os
from dataclasses import replace
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from facefront.base.arrays import Array, Int64Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.progress import Progress, ignore_progress
from facefront.classify.classifier import Classifier, Inputs
from facefront.classify.framing import (
    AsGiven,
    Framing,
    learn_alignment,
    learn_face_framing,
    read_windows,
)
from facefront.classify.holdout import held_out, train_test_split, warn_of_leaks, write_split
from facefront.classify.main_face import face_model
from facefront.classify.metrics import true_labels
from facefront.classify.tune.page import tune_page
from facefront.classify.tune.settings import BUDGETS, TuneSettings
from facefront.classify.tune.summary import Rows, summarise
from facefront.data.dataset import Dataset, Names, Roles, require_readable
from facefront.data.reading import Data, read_data, screen_labels
from facefront.detection.detector import Detector
from facefront.detection.model import weights_digest
from facefront.reports.writing import write_report
from facefront.runs.folder import Run, open_run, stored_settings
from facefront.runs.models import save
from facefront.svm.trials import SearchState
from facefront.vision.transformers import GaborFeatures

DEFAULT_WINDOW = (80, 80)


def tune(
    data: Data,
    out: str | os.PathLike[str],
    *,
    task: Literal["classify", "regress"] | None = None,
    test: Data = None,
    holdout: float | None = None,
    label: str | None = None,
    group: str | None = None,
    id: str | None = None,
    ignore: Names | None = None,
    categorical: Names | None = None,
    header: bool = True,
    drop_unlabelled: bool = False,
    positive: object = None,
    standardize: bool = True,
    align: bool = False,
    crop_faces: bool = False,
    detector: Detector | str | os.PathLike[str] | None = None,
    augment: int = 0,
    window: tuple[int, int] | None = None,
    method: Literal["nested", "de", "grid"] = "nested",
    folds: int = 10,
    scoring: str | None = None,
    class_weight: Literal["balanced"] | None = None,
    C_range: tuple[float, float] | None = None,
    gamma_range: tuple[float, float] | None = None,
    learn_metric: bool = False,
    model_size: float = 1.0,
    max_evaluations: int | None = None,
    max_time: float | None = None,
    target_score: float | None = None,
    seed: int = 0,
    jobs: int | None = None,
    memory_gb: float | None = None,
    scheduler: Any = None,
    resume: bool = False,
    on_error: OnError = raise_error,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Find the best RBF SVM for a table or for pictures, and write it to a run folder.

    A table's text is one-hot encoded, its blanks are filled and its numbers standardised. Pictures
    become Gabor features. `facefront.load(out)` gives a `Classifier` that does the same.

    Parameters
    ----------
    data : path or table
        A table's file, a folder of class folders, a list of pictures, a LIBSVM file or an .npz; or
        a DataFrame, a dict of columns or a list of dicts.
    out : path
        The folder for the model, ``summary.json``, ``report.html`` and the checkpoint.
    task : {"classify", "regress"}, optional
        By default labels are classes, unless they are numbers of many values.
    test : path or table, optional
        Rows on which the final model is scored. They choose nothing.
    holdout : float, optional
        Or the share of `data` to test on, drawn by label and group.
    label, group, id : str, optional
        The columns of labels, of groups that no fold may part, and of the rows' names. By default
        the labels are in ``label``, ``class``, ``target`` or ``y``.
    ignore, categorical : str or list of str, optional
        Columns that are no features, and columns whose numbers are categories.
    header : bool
        False if the first row is data. Columns are then named "1", "2", ..., the label last.
    drop_unlabelled : bool
        Leave out rows whose label is blank, ``?`` or ``NA``.
    positive : str, optional
        Of two classes, the one that scores such as "f1" and the report's curves are about.
    standardize : bool
        False leaves a table's numbers on their own scales.
    align, crop_faces : bool
        Frame each picture by its landmarks, or by the box of the face that the detector finds.
        For rows without landmarks, `align` uses the detector's.
    detector : Detector, name or path, optional
        The detector for `align` or `crop_faces`; "default" by default. The model keeps a copy.
    augment : int
        How many moved or mirrored copies of each picture to train on.
    window : (height, width), optional
        The size that pictures are framed to; 80 x 80 by default.
    folds : int
        Folds of cross-validation.
    scoring : str, optional
        The scikit-learn scorer to maximise; "accuracy" or "r2" by default.
    method, class_weight, C_range, gamma_range, learn_metric, model_size
        As in `NestedDESVC`.
    max_evaluations, max_time, target_score, memory_gb, scheduler
        As in `NestedDESVC`. They may differ on resuming.
    seed : int
        Decides every random choice.
    jobs : int, optional
        Threads; all cores by default. The result does not depend on it.
    resume : bool
        Go on from the checkpoint in `out`.
    on_error : callable
        Is given the error of each picture that cannot be read. If it returns, the picture is left
        out. By default the error is raised.
    progress : callable
        Is called with ``(stage, done, total, note)`` as the work goes on.

    Returns
    -------
    dict
        What ``summary.json`` holds: ``C``, ``gamma``, ``cv_score``, ``test_score`` and more.

    Examples
    --------
    >>> from facefront import tune
    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine(as_frame=True).frame
    >>> summary = tune(wine, "wine", label="target", holdout=0.25, folds=3)
    >>> summary["test"]["rows"], summary["test_score"] > 0.9
    (45, True)
    """
    if test is not None and holdout is not None:
        raise InputError("give either `test` or `holdout`, not both")
    if align and crop_faces:
        raise InputError("give either `align` or `crop_faces`, not both")
    if detector is not None and not (align or crop_faces):
        raise InputError("`detector` frames pictures for `align` or `crop_faces`: give one of them")
    if detector is None and (align or crop_faces) and resume and _began_with_cascade(Path(out)):
        detector = "cascade"
    roles = Roles.given(
        label=label,
        group=group,
        id=id,
        ignore=ignore,
        categorical=categorical,
        header=header,
        drop_unlabelled=drop_unlabelled,
    )
    settings = TuneSettings(
        task=task,
        seed=seed,
        roles=roles,
        positive=None if positive is None else str(positive),
        holdout=holdout,
        standardize=standardize,
        window=window,
        framing="landmarks" if align else "faces" if crop_faces else "as given",
        augment=augment,
        method=method,
        folds=folds,
        scoring=scoring,
        class_weight=class_weight,
        C_range=C_range,
        gamma_range=gamma_range,
        learn_metric=learn_metric,
        model_size=model_size,
        max_evaluations=max_evaluations,
        max_time=max_time,
        target_score=target_score,
    )
    dataset = read_data(data, roles)
    tuning = _Tuning(dataset, test, settings.completed(dataset), detector, jobs, on_error, progress)
    svm = tuning.settings.estimator(
        tuning.training, n_jobs=jobs, memory_gb=memory_gb, scheduler=scheduler
    )
    given = {"DATA": dataset} | ({} if test is None else {"--test": tuning.testing})
    with open_run(
        Path(out), "tune", settings=tuning.settings, data=given, resume=resume, may_change=BUDGETS
    ) as run:
        if holdout is not None:
            write_split(run.folder, dataset, tuning.split)
        summary = run.finish(tuning.fit(svm, run))
        write_report(run.folder, lambda: tune_page(summary, run.folder))
        return summary


def _began_with_cascade(folder: Path) -> bool:
    """Whether the run there has no other detector, as none of the first release has."""
    if (settings := stored_settings(folder, "tune")) is None:
        return False
    return settings.get("detector") in (None, weights_digest(face_model("cascade")))


class _Tuning:
    """The rows to train and to test on, and the way from them to a saved model."""

    def __init__(
        self,
        dataset: Dataset,
        test: Data,
        settings: TuneSettings,
        detector: Detector | str | os.PathLike[str] | None,
        jobs: int | None,
        on_error: OnError,
        progress: Progress,
    ) -> None:
        self.settings, self._dataset, self._tests_on_own_rows = settings, dataset, test is None
        self._jobs, self._on_error, self._progress = jobs, on_error, progress
        regress = settings.task == "regress"
        self.split = train_test_split(dataset, settings.holdout, settings.seed, regress=regress)
        self.training = dataset.take(self.split == "train")
        classes = None if regress else np.unique(self.training.labels())
        self._inputs = self._learn_inputs(detector)
        if (stored := getattr(self._inputs.framing, "detector", None)) is not None:
            self.settings = replace(settings, detector=weights_digest(stored))
        if test is None:
            self.testing = dataset.take(self.split == "test")
        else:
            drop = settings.roles.drop_unlabelled
            self.testing = screen_labels(held_out(self._inputs.read(test)), drop=drop)
        self._truth = true_labels(self.testing, classes) if len(self.testing) else np.empty(0)
        warn_of_leaks(self.training, self.testing)

    def fit(self, svm: Any, run: Run) -> dict[str, Any]:
        """Search, refit on all training rows, save the model, and give the summary's results."""
        # Read first, so that a fault in the test data shows before a long search.
        test_rows, test_X = self._test_inputs()
        require_readable(self.testing, len(test_rows))
        transformer, rows, X = self._features()
        training = self.training.take(rows)
        labels = self.settings.labels(training)
        self._search(svm, X, labels, training.groups, run)

        scorer = svm.scoring
        svm.set_params(
            scoring=self.settings.scoring, cv=self.settings.folds
        )  # as a file holds them
        model = Pipeline([*transformer.items(), ("svc", svm)])
        save(Classifier(model, self._inputs), run.model_path)
        tested = None
        if len(test_rows):
            self._progress("Testing")
            features = model[0].transform(test_X) if transformer else test_X
            tested = Rows(self.testing.take(test_rows), features, self._truth[test_rows])
        return summarise(svm, scorer, self._inputs, Rows(training, X, labels), tested)

    def _learn_inputs(self, detector: Detector | str | os.PathLike[str] | None) -> Inputs:
        training, positive = self.training, self.settings.positive_class(self.training)
        if not training.has_pictures:
            return Inputs.of_table(training, positive)
        shape = self.settings.window or DEFAULT_WINDOW
        framing: Framing = AsGiven(shape)
        if self.settings.framing != "as given":
            learn = learn_alignment if self.settings.framing == "landmarks" else learn_face_framing
            framing = learn(training, shape, face_model(detector or "default"))
        return Inputs(training.roles, framing=framing, positive=positive)

    @cached_property
    def _table(self) -> Array:
        """All the rows of a table, encoded at once so that one warning counts their blanks."""
        return self._inputs.prepare(self._dataset)[1]

    def _test_inputs(self) -> tuple[Int64Array, Array]:
        if self._inputs.framing is None and self._tests_on_own_rows:
            return np.arange(len(self.testing)), self._table[self.split == "test"]
        return self._inputs.prepare(self.testing, jobs=self._jobs, on_error=self._on_error)

    def _features(self) -> tuple[dict[str, Any], Int64Array, Array]:
        """The fitted step before the SVM by its name, the readable rows, and their features.

        Whole sets of augmented copies follow the features of those rows.
        """
        inputs = self._inputs
        if inputs.framing is None:
            rows, table = np.arange(len(self.training)), self._table[self.split == "train"]
            if not self.settings.standardize:
                return {}, rows, table
            assert inputs.encoding is not None
            scaler = StandardScaler().fit(table)
            # Standardised, the indicator of a rare category would outweigh all else in its rows.
            indicators = slice(len(inputs.encoding.numeric), None)
            scaler.scale_[indicators] = scaler.var_[indicators] = 1
            return {"scaler": scaler}, rows, scaler.transform(table)
        rows, windows = read_windows(
            self.training,
            inputs.framing,
            copies=self.settings.augment,
            seed=self.settings.seed,
            jobs=self._jobs,
            on_error=self._on_error,
            progress=self._progress,
        )
        require_readable(self.training, len(rows))
        self._progress("Computing Gabor features")
        gabor = GaborFeatures(n_jobs=self._jobs)
        return {"gabor": gabor}, rows, gabor.fit_transform(windows)

    def _search(self, svm: Any, X: Array, labels: Array, groups: Array | None, run: Run) -> None:
        def on_step(state: SearchState) -> None:
            run.checkpoint(state)
            done = max(
                state.evaluations / (state.planned or inf), state.seconds / (svm.max_time or inf)
            )
            C, gamma = state.best_pair
            note = f"best {state.best_score:.4f} at C {C:.3g}, gamma {gamma:.3g}"
            self._progress(
                "Searching", done, 1 if done else None, f"{state.evaluations} pairs, {note}"
            )
            if done >= 1:
                run.flush()
                self._progress("Refitting")

        self._progress("Searching")
        origin = np.arange(len(X)) % len(labels)
        svm._fit(
            X,
            labels[origin],
            groups=None if groups is None else groups[origin],
            origin=origin if len(X) > len(labels) else None,
            resume=run.saved_state(SearchState),
            on_step=on_step,
        )
