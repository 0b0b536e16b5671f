"""scikit-learn's scalers and PCA in a model file: what each has learned, as plain arrays."""

from typing import Any

import numpy as np

from facefront.base.errors import InputError

# Each transformer's fitted attributes, less their underscore.
LEARNED = {
    "MaxAbsScaler": ("scale", "max_abs", "n_samples_seen"),
    "MinMaxScaler": ("scale", "min", "data_min", "data_max", "data_range", "n_samples_seen"),
    "Normalizer": (),
    "PCA": (
        "mean",
        "components",
        "explained_variance",
        "explained_variance_ratio",
        "singular_values",
        "noise_variance",
        "n_components",
        "n_samples",
    ),
    "RobustScaler": ("center", "scale"),
    "StandardScaler": ("mean", "var", "scale", "n_samples_seen"),
}

_COUNTS = ("n_components", "n_samples", "n_samples_seen", "noise_variance")  # single numbers
_PER_COMPONENT = ("explained_variance", "explained_variance_ratio", "singular_values")
# The parameters that let an attribute be None, by being False.
_SWITCHES = {
    "StandardScaler": {"mean": "with_mean", "var": "with_std", "scale": "with_std"},
    "RobustScaler": {"center": "with_centering", "scale": "with_scaling"},
}


def fitted_attributes(transformer: Any) -> dict[str, Any]:
    """Return the fitted attributes of a scikit-learn scaler or PCA, by name without the "_"."""
    return {key: getattr(transformer, f"{key}_") for key in LEARNED[type(transformer).__name__]}


def restore(transformer: Any, learned: dict[str, Any]) -> None:
    """Validate stored fitted attributes, and set them on a scaler or PCA with `n_features_in_`."""
    name, features = type(transformer).__name__, transformer.n_features_in_
    if learned.keys() != set(LEARNED[name]):
        raise InputError(f"its {name} should hold {LEARNED[name]}")
    components = learned.get("n_components")
    shapes = dict.fromkeys(_PER_COMPONENT, (components,)) | {"components": (components, features)}
    for key, value in learned.items():
        switch = _SWITCHES.get(name, {}).get(key)
        if value is None and switch and not getattr(transformer, switch):
            is_valid = True
        elif key in _COUNTS:
            is_valid = isinstance(value, int | float | np.ndarray)
        else:
            is_valid = isinstance(value, np.ndarray) and value.shape == shapes.get(key, (features,))
            is_valid = (
                is_valid and np.isfinite(value).all() and (key != "scale" or (value > 0).all())
            )
        if not is_valid:
            raise InputError(f"its {name} needs a finite {key} that suits its number of features")
        setattr(transformer, f"{key}_", value)
