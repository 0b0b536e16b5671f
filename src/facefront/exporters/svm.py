"""A fitted SVM, ours or scikit-learn's, as the plain arrays that the exporters write."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.svm.model import SVMModel
from facefront.svm.points import Points, make_points

SKLEARN_SVMS = SVC, SVR, NuSVC, NuSVR


@dataclass(frozen=True, eq=False)
class ExportedSVM:
    """A support vector machine, in the layout of `SVMModel` but with any of LIBSVM's kernels."""

    vectors: Points  # only an RBF kernel's are centered anywhere but at zero
    class_starts: Int64Array
    coefficients: Float64Array
    intercepts: Float64Array
    sigmoids: Float64Array | None  # None if it gives no probabilities
    regression: bool
    gamma: float
    kernel: str = "rbf"  # or "linear", "poly" or "sigmoid"
    coef0: float = 0.0
    degree: int = 0
    metric: Float64Array | None = None
    breaks_ties: bool = False  # of votes, by the margins and not by the classes' order
    scores_pairs: bool = False  # whether `decision_function` is one-vs-one

    @property
    def classes(self) -> int:
        """The number of classes; 2 for a regression."""
        return len(self.class_starts) - 1


def from_model(svm: SVMModel) -> ExportedSVM:
    """Convert the SVM of a `NestedDESVC` or a `NestedDESVR`."""
    arrays = svm.vectors, svm.class_starts, svm.coefficients, svm.intercepts, svm.sigmoids
    return ExportedSVM(*arrays, svm.regression, svm.gamma, metric=svm.metric)


def from_sklearn(svm: Any) -> ExportedSVM:
    """Convert a fitted one of `SKLEARN_SVMS` that has one of LIBSVM's kernels."""
    rows, regression = svm.support_vectors_, is_regressor(svm)
    count, width = rows.shape
    if count == 0:
        raise InputError("the SVM has no support vectors, and predicts a constant: lower `epsilon`")
    coefficients = svm.dual_coef_
    if sparse.issparse(rows):
        vectors, coefficients = make_points(rows, np.arange(count), None), coefficients.toarray()
    else:
        center = rows.mean(axis=0) if svm.kernel == "rbf" else np.zeros(width)
        vectors = Points(rows - center, center)
    sizes = [count, 0] if regression else svm.n_support_
    sign = -1 if not regression and len(sizes) == 2 else 1  # scikit-learn reverses a single pair
    sigmoids = None
    if hasattr(svm, "predict_proba"):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            sigmoids = -np.column_stack([svm.probA_, svm.probB_])
    has_votes = len(sizes) > 2
    return ExportedSVM(
        vectors=vectors,
        class_starts=np.cumsum([0, *sizes]),
        coefficients=sign * coefficients,
        intercepts=sign * svm.intercept_,
        sigmoids=sigmoids,
        regression=regression,
        gamma=float(svm._gamma),  # the number that "scale" stood for is not public
        kernel=svm.kernel,
        coef0=float(svm.coef0),
        degree=int(svm.degree),
        breaks_ties=has_votes and svm.break_ties,
        scores_pairs=has_votes and svm.decision_function_shape == "ovo",
    )
