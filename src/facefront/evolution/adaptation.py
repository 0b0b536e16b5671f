"""Operator adaptation (Igel and Kreutz 2003): what lately made better children is used more."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.errors import InputError

CYCLE = 4  # tau, in generations
_DECAY = 0.3  # zeta
_LEAST_PROBABILITY = 0.025  # p_min


@dataclass(frozen=True, eq=False)
class Adaptation:
    """For each operator: its chance, its running quality, and its record in this cycle."""

    probabilities: Float64Array
    qualities: Float64Array
    benefits: Float64Array
    children: Int64Array

    def __post_init__(self) -> None:
        for array in (self.probabilities, self.qualities, self.benefits, self.children):
            if array.shape != (self.probabilities.size,):
                raise InputError("operator statistics must be vectors of one length")
            if not (np.isfinite(array) & (array >= 0)).all():
                raise InputError("operator statistics must be finite and not negative")
        if abs(self.probabilities.sum() - 1) > 1e-9:
            raise InputError("operator probabilities must add up to 1")

    @classmethod
    def start(cls, groups: Sequence[str]) -> "Adaptation":
        """From each operator's group. Each group is as likely, and each operator within it."""
        sizes = Counter(groups)
        probabilities = np.array([1 / len(sizes) / sizes[group] for group in groups])
        count = len(groups)
        return cls(probabilities, probabilities, np.zeros(count), np.zeros(count, np.int64))

    def credited(self, applied: Sequence[Int64Array], benefits: Float64Array) -> "Adaptation":
        """Count each child once for every operator that had a part in it."""
        took_part = np.zeros((len(applied), len(self.probabilities)), np.bool_)
        for child, operators in enumerate(applied):
            took_part[child, operators] = True
        return replace(
            self,
            benefits=self.benefits + (took_part * np.maximum(benefits, 0)[:, None]).sum(axis=0),
            children=self.children + took_part.sum(axis=0),
        )

    def adapted(self) -> "Adaptation":
        """End a cycle."""
        count = len(self.probabilities)
        performance = self.benefits / np.maximum(self.children, 1)  # (5)
        total = performance.sum()
        shares = performance / total if total > 0 else np.full(count, 1 / count)
        qualities = _DECAY * shares + (1 - _DECAY) * self.qualities  # (8)
        free = 1 - count * _LEAST_PROBABILITY
        probabilities = _LEAST_PROBABILITY + free * qualities / qualities.sum()  # (9)
        return Adaptation(probabilities, qualities, np.zeros(count), np.zeros(count, np.int64))
