"""A network in integers, as a microcontroller runs it. `exporters/c/int8.c` does the same sums.

Weights have 8 bits, with a scale for each unit. Inputs and activities have 16 bits, since tables
have outliers that 8 would clip. Sums have 32.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from facefront.base.arrays import Array, BoolArray, Float64Array, Int32Array, Int64Array
from facefront.network.curvature import Curvature, Sample
from facefront.network.genome import Network

# The integer that stands for 1.
INPUT_ONE = 1 << 11
SUM_ONE = 1 << 14
BIAS_ONE = 1 << 8

LARGEST_SHIFTED_SUM = 1 << 26
TANH = np.rint(INPUT_ONE * np.tanh(np.arange(65) / 16)).astype(np.int64)

_INT16 = 2**15 - 1
_LARGEST_TOTAL = 60_000  # of a unit's absolute weights, so that no inputs overflow its sum

# A unit's scale is one byte: it shifts the sum right by `byte >> 3`, and multiplies by 8 to 15.
_SHIFTS, _GAINS = np.arange(256) >> 3, 8 + np.arange(256) % 8
_STEPS = _GAINS / 2.0**_SHIFTS * INPUT_ONE / SUM_ONE  # the weight that the integer 1 stands for


@dataclass(frozen=True, eq=False)
class Int8Network:
    """Input i is (the raw value of feature `used[i]` - `origins[i]`) x `factors[i]`, rounded.

    `matrix` is (units, inputs + hidden), with 0 for no connection.
    """

    used: Int32Array
    origins: Float64Array
    factors: Float64Array
    matrix: NDArray[np.int8]
    scales: NDArray[np.uint8]
    biases: NDArray[np.int16]

    @classmethod
    def of(cls, network: Network, mean: Float64Array, deviation: Float64Array) -> "Int8Network":
        """Round a network that reads (value - mean) / deviation."""
        factors, used = _factors(deviation), network.used_inputs
        matrix = network.matrix() * _ratios(deviation, network.hidden)
        biases = network.biases + network.matrix()[:, : network.inputs] @ _offsets(mean, deviation)
        matrix = matrix[:, np.append(used, network.inputs + np.arange(network.hidden))]
        # Shrinking a unit that is too steep to store keeps its sign, and the order of the outputs.
        excess = np.maximum(
            _least_steps(matrix) / _STEPS.max(), np.abs(biases) * BIAS_ONE / _INT16
        ).clip(min=1)
        excess[network.hidden :] = excess[network.hidden :].max()
        scales = _scales(matrix / excess[:, None])
        return cls(
            used,
            _origins(mean, deviation)[used],
            factors[used],
            np.rint(matrix / (excess * _STEPS[scales])[:, None]).astype(np.int8),
            scales.astype(np.uint8),
            np.rint(biases / excess * BIAS_ONE).astype(np.int16),
        )

    @property
    def hidden(self) -> int:
        return int(self.matrix.shape[1] - len(self.used))

    @property
    def possible(self) -> BoolArray:
        """Which entries of `matrix` may be weights: hidden units do not read one another."""
        possible = np.ones(self.matrix.shape, np.bool_)
        possible[: self.hidden, len(self.used) :] = False
        return possible

    def inputs(self, rows: Array) -> NDArray[np.int16]:
        """The integers to pass for rows of all features."""
        scaled = (rows[:, self.used] - self.origins) * self.factors
        return np.asarray(np.rint(scaled).clip(-_INT16, _INT16), np.int16)

    def scores(self, inputs: NDArray[np.int16]) -> Int64Array:
        """(n, outputs) or (n,), in units of 1 / `SUM_ONE`."""
        activities = _tanh(self._sums(slice(self.hidden), inputs))
        scores = self._sums(slice(self.hidden, None), np.hstack([inputs, activities]))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _sums(self, units: slice, values: Array) -> Int64Array:
        weights, scales = self.matrix[units, : values.shape[1]], self.scales[units]
        sums = (values @ weights.T.astype(np.float64)).astype(np.int64) >> _SHIFTS[scales]
        sums = sums.clip(-LARGEST_SHIFTED_SUM, LARGEST_SHIFTED_SUM) * _GAINS[scales]
        return np.asarray(sums + self.biases[units].astype(np.int64) * (SUM_ONE // BIAS_ONE))


def snapped(
    network: Network, sample: Sample, mean: Float64Array, deviation: Float64Array
) -> Network:
    """A network that `Int8Network.of` keeps exactly, so that C and Python agree.

    A unit's weights are rounded one by one, largest first, and the rest make up for each change.
    """
    model, ratios = Curvature(network, sample), _ratios(deviation, network.hidden)
    matrix = network.matrix() * ratios
    for unit, step in enumerate(_STEPS[_scales(matrix)]):
        largest = np.argsort(-np.abs(matrix[unit]))[: np.count_nonzero(matrix[unit])]
        for feature in largest:
            steps = model.weights[unit, feature] * ratios[feature] / step
            # Were the largest rounded down, the unit might get a finer scale on export.
            whole = np.copysign(np.ceil(abs(steps)), steps) if feature == largest[0] else steps
            model.fix(unit, feature, np.rint(whole).clip(-127, 127) * step / ratios[feature])
    shifts = model.weights[:, : network.inputs] @ _offsets(mean, deviation)
    model.weights[:, -1] = np.rint((model.weights[:, -1] + shifts) * BIAS_ONE) / BIAS_ONE - shifts
    return model.network()


def _factors(deviation: Float64Array) -> Float64Array:
    """Powers of two, so that a sensor's integer reading needs only a shift."""
    return np.asarray(2 ** np.floor(np.log2(INPUT_ONE / deviation)))


def _origins(mean: Float64Array, deviation: Float64Array) -> Float64Array:
    """Short numbers near the means."""
    steps = 2 ** np.floor(np.log2(deviation / 4))
    return np.asarray(np.rint(mean / steps) * steps + 0.0)  # never -0


def _offsets(mean: Float64Array, deviation: Float64Array) -> Float64Array:
    """The standardised origins, which the biases take up."""
    return (_origins(mean, deviation) - mean) / deviation


def _ratios(deviation: Float64Array, hidden: int) -> Float64Array:
    """For each input and hidden unit, what its weights must be multiplied by."""
    return np.append(INPUT_ONE / (_factors(deviation) * deviation), np.ones(hidden))


def _least_steps(matrix: Float64Array) -> Float64Array:
    sizes = np.abs(matrix)
    steps = np.maximum(sizes.max(axis=1, initial=0) / 127, sizes.sum(axis=1) / _LARGEST_TOTAL)
    return np.asarray(steps)


def _scales(matrix: Float64Array) -> Int64Array:
    """For each unit, the finest scale that holds its weights."""
    ascending = np.argsort(_STEPS)
    places = np.searchsorted(_STEPS[ascending], _least_steps(matrix) * (1 - 1e-5))
    return np.asarray(ascending[places.clip(max=255)])


def _tanh(sums: Int64Array) -> Int64Array:
    between = SUM_ONE // 16
    entry, rest = np.divmod(np.minimum(np.abs(sums), 4 * SUM_ONE - 1), between)
    rise = ((TANH[entry + 1] - TANH[entry]) * rest + between // 2) // between
    return np.asarray(np.sign(sums) * (TANH[entry] + rise))
