"""Limits on an estimator's input, and a check whose message says where the fault is."""

from typing import Any

import numpy as np

from facefront.base.arrays import Array
from facefront.base.errors import InputError

MAX_CLASSES = 1_000
MAX_FEATURES = 1_000_000
MAX_FEATURE_VALUE = 1e15  # the squares of MAX_FEATURES such values still fit in float32


def check_features(X: Any, names: Array | None) -> None:
    """Raise `InputError` if a dense or CSR table is too wide or has a NaN or huge value."""
    if X.shape[1] > MAX_FEATURES:
        raise InputError(
            f"X has {X.shape[1]:,} features, past the limit of {MAX_FEATURES:,}: use fewer"
        )
    dense = isinstance(X, np.ndarray)
    values = X if dense else X.data
    if values.size == 0 or -MAX_FEATURE_VALUE <= values.min() <= values.max() <= MAX_FEATURE_VALUE:
        return
    first = int(np.argmin(np.abs(values) <= MAX_FEATURE_VALUE))
    if dense:
        row, column = divmod(first, X.shape[1])
    else:
        row, column = int(np.searchsorted(X.indptr, first, "right")) - 1, X.indices[first]
    value = X[row, column]
    place = f"row {row}, column {column if names is None else repr(names[column])}"
    if np.isfinite(value):
        raise InputError(f"X has {value:g} in {place}: scale it to within {MAX_FEATURE_VALUE:g}")
    raise InputError(f"X has {'NaN' if np.isnan(value) else value} in {place}: fill or drop it")
