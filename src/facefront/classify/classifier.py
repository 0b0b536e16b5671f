"""What `tune` and `evolve` save: a fitted model, and the way from raw data to its input."""

import os
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from facefront.base.arrays import Array, Int64Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.names import format_names, normalize_name
from facefront.classify.framing import Framing, OnLandmarks, read_windows
from facefront.data.dataset import Dataset, Roles
from facefront.data.encoding import Encoding
from facefront.data.reading import IN_MEMORY, Data, read_data
from facefront.media.images import to_uint8


@dataclass(frozen=True)
class Inputs:
    """What the training data was like. A table has `feature_names`; pictures have a `framing`."""

    roles: Roles
    feature_names: tuple[str, ...] = ()
    framing: Framing | None = None
    positive: str | None = None
    encoding: Encoding | None = None  # absent from the first release's models
    header: tuple[str, ...] = ()  # all of the table's columns, in order

    def __post_init__(self) -> None:
        if bool(self.feature_names) == (self.framing is not None):
            raise InputError("a classifier takes either named features or framed pictures")
        if self.encoding is not None and len(self.encoding.fills) != len(self.feature_names):
            raise InputError("the encoding does not match the features")

    @staticmethod
    def of_table(training: Dataset, positive: str | None = None) -> "Inputs":
        """Learn from these rows how to encode their table's text and fill its blanks."""
        return Inputs(
            training.roles,
            training.feature_names,
            positive=positive,
            encoding=Encoding.learn(training),
            header=training.header,
        )

    @property
    def encoded_names(self) -> tuple[str, ...]:
        """A name for each feature that `prepare` gives for a table."""
        names = self.feature_names
        return names if self.encoding is None else self.encoding.names(names)

    def read(self, data: Data, roles: Roles | None = None) -> Dataset:
        """Read data like that of training. What `roles` leaves open stays as it was then."""
        given, trained = roles or Roles(), self.roles
        # The `y` of an .npz is not the `y` of a box. Where it is a label, it is found unasked.
        label = None if self.framing is not None and trained.label == "y" else trained.label
        texts = () if self.encoding is None else self.encoding.categories
        roles = Roles(
            given.label or label,
            given.group or trained.group,
            given.id or trained.id,
            (*trained.ignore, *given.ignore),
            categorical=tuple(self.feature_names[text.column] for text in texts),
            header=given.header and trained.header,
            drop_unlabelled=given.drop_unlabelled or trained.drop_unlabelled,
        )
        unlabelled = tuple(name for name in self.header if name != trained.label)
        layouts = [names for names in (self.feature_names, unlabelled, self.header) if names]
        dataset = read_data(
            data, roles, features=self.feature_names or None, layouts=layouts, training=False
        )
        given.among(dataset.columns, dataset.source, required=True)
        if self.framing is not None:
            self.framing.check(dataset)
        elif dataset.has_pictures:
            raise InputError(f"{dataset.source} holds pictures, and the model takes a table")
        return dataset

    def prepare(
        self, dataset: Dataset, *, jobs: int | None = None, on_error: OnError = raise_error
    ) -> tuple[Int64Array, Array]:
        """The rows that can be read, and the model's input for them."""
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
class Classifier:
    """What `tune` and `evolve` store: a fitted model that reads raw rows or pictures.

    Get one from `facefront.load`. Each method takes the path of data like that of training, or:

    - for a model of a table, a DataFrame, a dict of columns or a list of dicts, whose columns are
      matched by name; or an array or list of rows, in the order of training. Text is encoded and
      blanks are filled as in training.
    - for a model of pictures, grey or RGB images as (n, height, width) or (n, height, width, 3),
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
    inputs: Inputs

    @property
    def classes_(self) -> Array:
        return np.asarray(self.model.classes_)

    def predict(self, X: Data) -> Array:
        """Each row's label."""
        return np.asarray(self.model.predict(self.encode(X)))

    def predict_proba(self, X: Data) -> Array:
        """(rows, classes): the probability of each of `classes_`."""
        return np.asarray(self.model.predict_proba(self.encode(X)))

    def decision_function(self, X: Data) -> Array:
        """For two classes, each row's score in favour of the second; for more, one a class."""
        return np.asarray(self.model.decision_function(self.encode(X)))

    def encode(self, X: Data) -> Any:
        """What `model` takes: (rows, features) of finite numbers, or (rows, height, width)."""
        if sparse.issparse(X):
            return X
        if isinstance(X, str | os.PathLike):
            dataset = self.inputs.read(X)
        elif self.inputs.framing is None:
            dataset = self.inputs.read(_without_foreign_names(X, self.inputs.feature_names))
        else:
            dataset = _image_dataset(np.asarray(X), self.inputs.framing)
        return self.inputs.prepare(dataset)[1]


def _without_foreign_names(table: Any, features: tuple[str, ...]) -> Any:
    """A DataFrame that shares no name with the model is taken by position, if it is as wide."""
    columns = [name for name in getattr(table, "columns", ()) if isinstance(name, str)]
    if len(columns) != len(features) or set(map(normalize_name, columns)) & set(
        map(normalize_name, features)
    ):
        return table
    if not all(map(str.isdecimal, features)):
        warnings.warn(
            f"no column is named as in training, so they are taken in order as {format_names(features)}",
            stacklevel=4,
        )
    return np.asarray(table)


def _image_dataset(images: Array, framing: Framing) -> Dataset:
    if images.ndim != 3 and images.shape[3:] != (3,):
        raise InputError(f"this model takes images as (n, height, width[, 3]), not {images.shape}")
    dataset = Dataset(IN_MEMORY, Roles(), columns={}, stack=to_uint8(images))
    if not isinstance(framing, OnLandmarks):
        return dataset
    unknown = np.full((len(images), len(framing.names), 2), np.nan)
    return replace(dataset, landmarks=unknown, landmark_names=framing.names)
