"""Converting a user's images or table to the inputs of a network."""

import math
from dataclasses import dataclass

import numpy as np

from facefront.base.arrays import Array, Float32Array, Float64Array
from facefront.base.errors import InputError
from facefront.vision.normalization import normalize_windows


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """A fitted input transform. `shape` is the window's (height, width), or None for a table.

    With `normalize`, a window gets lighting correction and histogram equalization. With `mean` and
    `scale`, a table is standardized.
    """

    inputs: int
    shape: tuple[int, int] | None
    normalize: bool = False
    mean: Float64Array | None = None
    scale: Float64Array | None = None

    def __post_init__(self) -> None:
        """Raise `InputError` unless the image shape, means and scales fit the number of inputs."""
        if self.shape is None and self.normalize:
            raise InputError("only images can be normalized")
        if self.shape is not None and (min(self.shape) < 1 or math.prod(self.shape) != self.inputs):
            raise InputError(f"an image of shape {self.shape} does not have {self.inputs} pixels")
        if self.mean is None and self.scale is None:
            return
        for values in (self.mean, self.scale):
            if values is None or values.shape != (self.inputs,) or not np.isfinite(values).all():
                raise InputError("standardizing needs a finite mean and scale for each feature")
        if not np.all(self.scale):
            raise InputError("a feature's scale cannot be 0")

    @classmethod
    def fit(
        cls, train: Array, shape: tuple[int, int] | None, shared_binary_scale: bool = False
    ) -> "Preprocessing":
        """Return window normalization for images, or for a table the standardization of `train`.

        `shared_binary_scale` gives all 0/1 features one scale. Standardized, a rare one would be
        so large that it escaped weight decay.
        """
        if shape is not None:
            return cls(train.shape[1], shape, normalize=True)
        mean, deviation = train.mean(axis=0, dtype=np.float64), train.std(axis=0, dtype=np.float64)
        if shared_binary_scale:
            deviation[((train == 0) | (train == 1)).all(axis=0)] = 0.5
        varies = train.max(axis=0) > train.min(axis=0)
        return cls(train.shape[1], None, mean=mean, scale=np.where(varies, deviation, 1.0))

    def mean_and_scale(self) -> tuple[Float64Array, Float64Array]:
        """Return each input's mean and scale, which are 0 and 1 if nothing is standardized."""
        if self.mean is None or self.scale is None:
            return np.zeros(self.inputs), np.ones(self.inputs)
        return self.mean, self.scale

    def apply(self, rows: Array) -> Float32Array:
        """Transform rows of features or pixels to float32 network inputs of shape (n, inputs)."""
        if self.shape is not None and self.normalize:
            return normalize_windows(rows.reshape(-1, *self.shape)).reshape(-1, self.inputs)
        if self.mean is not None and self.scale is not None:
            rows = (rows - self.mean) / self.scale
        return np.asarray(rows, np.float32)
