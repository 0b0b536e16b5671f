"""Network evolution as a scikit-learn classifier."""

import copy
import numbers
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from facefront.base.arrays import Array, Float64Array
from facefront.base.checks import check_features
from facefront.network.experiment import LabeledRows, make_experiment
from facefront.network.front import FittedFront, RatedNetwork, choose_network
from facefront.network.options import Cost, NetworkSettings, Selection, check_limits
from facefront.network.passes import class_probabilities, predict_classes
from facefront.runs.pickles import PortablePickle
from facefront.vision.transformers import as_images

# `check_features` finds what is not finite, and says where.
_VALIDATION = {"accept_sparse": "csr", "ensure_all_finite": False}


class ParetoNetClassifier(PortablePickle, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Evolve small neural networks, and keep their front of cost against error.

    `X` is a table, or grayscale images as (n, height, width), with any number of classes. `fit`
    splits the rows in four: `train` and `val` fit the weights and drive selection, `test` picks the
    network that predicts, and only `extern` is held out, so its error is the one to quote.

    Parameters
    ----------
    paper
        Follow Wiegand, Igel and Handmann (2004) exactly, which takes two classes and overfits.
        By default pruned networks are evolved on the penalized cross-entropy.
    selection
        "nsga2" spreads the population along the front. "scalar" minimizes the paper's weighted
        sum, and implies `paper`.
    cost
        What to minimize beside the error: "connections" (the default), "bytes" of the int8
        export, "inputs" that are read, or "hidden" units (the paper's default).
        `max_cost` counts the same.
    population, generations
        Every generation trains one child for each member of the population. There are 40
        generations by default, and the paper has 200.
    iterations
        The most training steps for a child: 30 of L-BFGS, or the paper's 100 of iRprop+.
    dense_start
        The most hidden units to start from, each reading every input. By default images start
        from Rowley's receptive fields, stretched to their shape, and tables from 16 or 32 units.
    weight_decay
        The factor of the penalty on weights. By default it is cross-validated; the paper has none.
    augment
        How many slightly shifted, scaled and rotated copies of each training image to add.
    mirror
        Whether the first and every second copy is also mirrored.
    preprocess
        Apply `WindowNormalizer` to images, or standardize a table by its `train` rows. Without
        it, inputs should already lie around -1 to 1.
    max_cost, max_error
        Which network predicts: see `select`.
    image_shape
        (height, width), which lets `X` be rows of pixels.
    n_jobs
        Threads; None and -1 mean all cores. The result does not depend on it.
    random_state
        An integer gives the same result every time.
    scheduler
        The address of a Dask scheduler, or a `distributed.Client`, to train on.

    Attributes
    ----------
    front_
        The networks that no other beat in both cost and fit to train and val, cheapest first.
        Each has its numbers of `hidden` units, `weights`, `bytes` and `inputs`; `error`, a dict of
        the error rates on "fit" (train and val), "test" (which picks the network) and "extern"
        (held out); and `int8_error`, the same after quantizing.
    chosen_
        The one of `front_` that predicts.
    classes_, n_features_in_, feature_names_in_
        As everywhere in scikit-learn. An image's features are its pixels.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from facefront import ParetoNetClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = ParetoNetClassifier(cost="bytes", generations=2, random_state=0).fit(X, y)
    >>> small = model.select(max_cost=40)
    >>> small.chosen_.bytes <= 40 and small.score(X, y) > 0.9
    True
    """

    _fitted: FittedFront

    def __init__(
        self,
        *,
        paper: bool = False,
        selection: Selection = "nsga2",
        cost: Cost | None = None,
        population: int = 25,
        generations: int | None = None,
        iterations: int | None = None,
        dense_start: int | None = None,
        weight_decay: float | None = None,
        augment: int = 0,
        mirror: bool = True,
        preprocess: bool = True,
        max_cost: float | None = None,
        max_error: float | None = None,
        image_shape: tuple[int, int] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        scheduler: Any = None,
    ) -> None:
        """Store the parameters, which `fit` validates."""
        self.paper = paper
        self.selection = selection
        self.cost = cost
        self.population = population
        self.generations = generations
        self.iterations = iterations
        self.dense_start = dense_start
        self.weight_decay = weight_decay
        self.augment = augment
        self.mirror = mirror
        self.preprocess = preprocess
        self.max_cost = max_cost
        self.max_error = max_error
        self.image_shape = image_shape
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.scheduler = scheduler

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        split: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Evolve a Pareto front of networks, size against error, and choose one to predict with.

        `split` names each row's part: "train", "val", "test" or "extern". Parts that it lacks are
        drawn by class, as 64 : 16 : 10 : 10 or the paper's 30 : 14 : 20 : 22: `extern` from
        `test`, and the others from `train`. Drawing keeps the rows of each of `groups` together.
        """
        settings = NetworkSettings.from_arguments(self.get_params(deep=False))
        rows, shape = _flatten_images(X, self.image_shape)
        rows, labels = validate_data(self, rows, y, **_VALIDATION)
        check_classification_targets(labels)
        split, groups = (None if v is None else column_or_1d(v) for v in (split, groups))
        samples = LabeledRows(self._to_dense(rows), labels, shape, split, groups)
        experiment = make_experiment(samples, settings, _integer_seed(self.random_state))
        state = experiment.evolve(jobs=self.n_jobs, scheduler=self.scheduler)
        self._fitted = experiment.fit_front(experiment.front(state))
        return self

    def select(
        self,
        *,
        max_cost: float | None = None,
        max_error: float | None = None,
        cost: Cost | None = None,
    ) -> Self:
        """Return a fitted copy that predicts with another network of the same Pareto front.

        That network is the best on `test` among those that cost at most `max_cost` or, given
        `max_error` as a fraction, the cheapest within that error on `test`. With no limit it is the
        cheapest within noise of the best. If none meets a limit, the nearest is taken with a
        warning. `max_cost` counts this `cost`, by default the one that the search minimized.
        """
        check_is_fitted(self)
        check_limits(max_cost, max_error, cost)
        selected: Self = copy.copy(self).set_params(max_cost=max_cost, max_error=max_error)
        chosen = choose_network(self.front_, max_cost, max_error, cost)
        selected._fitted = replace(self._fitted, chosen=chosen)
        return selected

    def decision_function(self, X: ArrayLike) -> Float64Array:
        """Return raw scores as (n, classes); for two classes (n,), where over 0 is the second."""
        check_is_fitted(self)
        rows, _ = _flatten_images(X, self._fitted.preprocessing.shape)
        rows = validate_data(self, rows, reset=False, **_VALIDATION)
        return self._fitted.scores(self._to_dense(rows)).astype(np.float64)

    def predict(self, X: ArrayLike) -> Array:
        """Return the predicted class of each row or image, with shape (n,)."""
        best = predict_classes(self.decision_function(X))
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: ArrayLike) -> Float64Array:
        """Return the network's class probabilities as (n, classes), with no extra calibration."""
        return class_probabilities(self.decision_function(X))

    @property
    def classes_(self) -> Array:
        """The sorted class labels."""
        return self._fitted.classes

    @property
    def front_(self) -> list[RatedNetwork]:
        """The networks of the Pareto front, cheapest first."""
        return list(self._fitted.front)

    @property
    def chosen_(self) -> RatedNetwork:
        """The network of `front_` that predicts."""
        return self._fitted.front[self._fitted.chosen]

    def __sklearn_is_fitted__(self) -> bool:
        """Tell scikit-learn whether `fit` has been called."""
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn which inputs and how many classes are accepted."""
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self.paper and self.selection != "scalar"
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        return tags

    def _to_dense(self, rows: Any) -> Array:
        """Return `rows` as a dense array; raise `InputError` if a value is not finite."""
        check_features(rows, getattr(self, "feature_names_in_", None))
        return rows if isinstance(rows, np.ndarray) else np.asarray(rows.toarray())


def fitted_front(model: object) -> FittedFront | None:
    """Return what a `ParetoNetClassifier` has learned, or None if `model` is not a fitted one."""
    return getattr(model, "_fitted", None) if isinstance(model, ParetoNetClassifier) else None


def _flatten_images(X: Any, shape: tuple[int, int] | None) -> tuple[Any, tuple[int, int] | None]:
    """Flatten (n, height, width) images to rows, and return them with the image shape.

    Two-dimensional input is returned as it is, with its column names, and with `shape`.
    """
    if (X if hasattr(X, "ndim") else np.asarray(X)).ndim != 3:
        return X, None if shape is None else (int(shape[0]), int(shape[1]))
    images = as_images(X, shape)
    return images.reshape(len(images), -1), (images.shape[1], images.shape[2])


def _integer_seed(random_state: Any) -> int:
    """Return `random_state` if it is an integer, and otherwise a seed drawn from it."""
    generator = check_random_state(random_state)
    is_seed = isinstance(random_state, numbers.Integral)
    return int(random_state if is_seed else generator.randint(2**31))
