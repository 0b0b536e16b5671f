"""The model that `tune` and `evolve` save: a fitted estimator with its preprocessing."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from facefront.base.arrays import Array, Int64Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.names import format_names, normalize_name
from facefront.classify.framing import Framing, LandmarkFraming, read_windows
from facefront.data.dataset import Dataset, Roles
from facefront.data.encoding import Encoding
from facefront.data.formats.workbook import has_sheet
from facefront.data.reading import IN_MEMORY, Data, read_data
from facefront.media.images import to_uint8
from facefront.runs.pickles import PortablePickle


@dataclass(frozen=True)
class InputSchema:
    """What a classifier's training data was like, so that new data is read the same way.

    Attributes
    ----------
    roles : Roles
        The columns that held the labels, groups and ids.
    feature_names, encoding, header
        For a table: its feature columns, how their text and blanks become numbers, and all of its
        columns in order. The first release's models have no `encoding`.
    framing : Framing, optional
        For images: the window that is cut out of each.
    positive : str, optional
        Of two classes, the one that is looked for.
    """

    roles: Roles
    feature_names: tuple[str, ...] = ()
    framing: Framing | None = None
    positive: str | None = None
    encoding: Encoding | None = None
    header: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Refuse fields that do not fit together, as those of a damaged file may not."""
        if bool(self.feature_names) == (self.framing is not None):
            raise InputError("a classifier takes either named features or framed images")
        if self.encoding is not None and len(self.encoding.fills) != len(self.feature_names):
            raise InputError("the encoding does not match the features")

    @classmethod
    def from_table(cls, training: Dataset, positive: str | None = None) -> Self:
        """Learn from the training rows of a table how to encode its text and fill its blanks."""
        encoding = Encoding.fit(training)
        return cls(
            training.roles, training.feature_names, None, positive, encoding, training.header
        )

    @property
    def encoded_names(self) -> tuple[str, ...]:
        """The name of each feature that `prepare` returns for a table."""
        names = self.feature_names
        return names if self.encoding is None else self.encoding.names(names)

    def read(self, data: Data, roles: Roles | None = None) -> Dataset:
        """Read new data, and raise `InputError` unless it has what the model needs.

        Columns keep the roles that they had in training, unless `roles` names others.
        """
        given, trained = roles or Roles(), self.roles
        # The `y` of an .npz is not the `y` of a box. As a label, it is found by default.
        label = None if self.framing is not None and trained.label == "y" else trained.label
        one_hots = () if self.encoding is None else self.encoding.categories
        categories = {self.feature_names[one_hot.column]: one_hot.known for one_hot in one_hots}
        sheet = given.sheet
        if not sheet and trained.sheet and isinstance(data, str | os.PathLike):
            sheet = trained.sheet if has_sheet(Path(data), trained.sheet) else None
        roles = Roles(
            given.label or label,
            given.group or trained.group,
            given.id or trained.id,
            (*trained.ignore, *given.ignore),
            categorical=trained.categorical,
            header=given.header and trained.header,
            drop_unlabelled=given.drop_unlabelled or trained.drop_unlabelled,
            sheet=sheet,
        )
        without_label = tuple(name for name in self.header if name != trained.label)
        layouts = [names for names in (self.feature_names, without_label, self.header) if names]
        dataset = read_data(
            data,
            roles,
            features=self.feature_names or None,
            categories=categories,
            layouts=layouts,
            training=False,
        )
        given.resolve(dataset.columns, dataset.source, required=True)
        if self.framing is None and dataset.has_images:
            raise InputError(f"{dataset.source} holds images, and the model takes a table")
        if self.framing is not None and not dataset.has_images:
            raise InputError(f"{dataset.source} is a table of numbers, and images are needed")
        if isinstance(self.framing, LandmarkFraming) and self.framing.detector is None:
            missing = [name for name in self.framing.names if name not in dataset.landmark_names]
            if missing:
                raise InputError(
                    f"the model aligns images on landmarks, and {dataset.source} lacks the columns "
                    f"{missing[0]}_x and {missing[0]}_y: add them, empty if the images are "
                    "cropped as in training"
                )
        return dataset

    def prepare(
        self, dataset: Dataset, *, jobs: int | None = None, on_error: OnError = raise_error
    ) -> tuple[Int64Array, Array]:
        """Return the indices of the readable rows, and the estimator's input for them.

        That is (n, features) encoded numbers for a table, or (n, height, width) windows for images.
        """
        if self.framing is not None:
            return read_windows(dataset, self.framing, jobs=jobs, on_error=on_error)
        assert dataset.features is not None
        rows = np.arange(len(dataset))
        if self.encoding is not None:
            return rows, self.encoding.encode(dataset)
        for row, column in np.argwhere(np.isnan(dataset.features))[:1]:
            raise InputError(
                f"{dataset.place(row)}: column {self.feature_names[column]!r} is blank, and this "
                "model is too old to fill blanks: put a number there, or train it again"
            )
        return rows, dataset.features


@dataclass(frozen=True)
class Classifier(PortablePickle):
    """A fitted model from `tune` or `evolve`, which takes raw rows or images.

    Get one from `facefront.load`. Each method takes the path of data like that of training, or:

    - for a model of a table, a DataFrame, a dict of columns or a list of dicts, whose columns are
      matched by name; or an array or list of rows, in the order of training. Text is encoded and
      blanks are filled as in training.
    - for a model of images, gray or RGB images as (n, height, width) or (n, height, width, 3),
      which are framed as in training.

    A model from ``tune(task="regress")`` has only `predict` and `encode`, and predicts numbers.

    Attributes
    ----------
    model : estimator
        The fitted estimator or pipeline, which takes what `encode` gives.
    classes_ : ndarray of shape (classes,)
        The labels, sorted.

    Examples
    --------
    >>> import facefront
    >>> rows = {"grams": [118, 2, 131, 3] * 5, "skin": ["smooth", "hairy"] * 10}
    >>> rows["label"] = ["apple", "berry"] * 10
    >>> _ = facefront.tune(rows, "fruit", folds=2, max_evaluations=4)
    >>> classifier = facefront.load("fruit")
    >>> classifier.predict([{"skin": "Hairy", "grams": 4}]).tolist()
    ['berry']
    >>> classifier.encode([[4, "hairy"]])
    array([[4., 1.]])
    """

    model: Any
    inputs: InputSchema

    @property
    def classes_(self) -> Array:
        """The class labels, sorted."""
        return np.asarray(self.model.classes_)

    def predict(self, X: Data) -> Array:
        """Predict each row's label, or its number in a regression."""
        return np.asarray(self.model.predict(self.encode(X)))

    def predict_proba(self, X: Data) -> Array:
        """Predict the probability of each of `classes_`, as (rows, classes)."""
        return np.asarray(self.model.predict_proba(self.encode(X)))

    def decision_function(self, X: Data) -> Array:
        """Return (rows, classes) decision values; for two classes, (rows,) for the second."""
        return np.asarray(self.model.decision_function(self.encode(X)))

    def encode(self, X: Data) -> Any:
        """Convert raw data to the input of `model`: (rows, features), or (rows, height, width)."""
        if sparse.issparse(X):
            return X
        if isinstance(X, str | os.PathLike):
            dataset = self.inputs.read(X)
        elif self.inputs.framing is None:
            dataset = self.inputs.read(_drop_unknown_names(X, self.inputs.feature_names))
        else:
            images = np.asarray(X)
            if images.ndim != 3 and images.shape[3:] != (3,):
                raise InputError(
                    f"this model takes images as (n, height, width[, 3]), not {images.shape}"
                )
            dataset = Dataset(IN_MEMORY, Roles(), columns={}, stack=to_uint8(images))
        return self.inputs.prepare(dataset)[1]


def _drop_unknown_names(table: Any, features: tuple[str, ...]) -> Any:
    """Convert a DataFrame to an array if it has one column per feature but none of their names.

    Its columns are then matched by position. Any other `table` is returned as it is.
    """
    names = [
        normalize_name(name) for name in getattr(table, "columns", ()) if isinstance(name, str)
    ]
    if len(names) != len(features) or set(names) & set(map(normalize_name, features)):
        return table
    if not all(map(str.isdecimal, features)):
        warnings.warn(
            "no column is named as in training, so they are taken in order as "
            f"{format_names(features)}",
            stacklevel=4,
        )
    return np.asarray(table)
