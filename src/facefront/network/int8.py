"""A network in integers, as a microcontroller runs it. The exported `int8.c` does the same sums.

Weights have 8 bits, with a scale for each unit. Inputs and activations have 16 bits, since tables
have outliers that 8 would clip. Sums have 32.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from facefront.base.arrays import Array, BoolArray, Float64Array, Int32Array, Int64Array
from facefront.network.curvature import CurvatureBatch, QuadraticModel
from facefront.network.genome import Network

# The fixed-point integers that represent 1.0 in an input, a sum and a bias.
INPUT_ONE = 1 << 11
SUM_ONE = 1 << 14
BIAS_ONE = 1 << 8

LARGEST_SHIFTED_SUM = 1 << 26
TANH = np.rint(INPUT_ONE * np.tanh(np.arange(65) / 16)).astype(np.int64)

_INT16_MAX = 2**15 - 1
_MAX_WEIGHT_SUM = 60_000  # of a unit's absolute weights, so that no inputs overflow its sum

# A unit's scale is one byte: it shifts the sum right by `byte >> 3`, and multiplies by 8 to 15.
_SHIFTS, _GAINS = np.arange(256) >> 3, 8 + np.arange(256) % 8
_STEPS = _GAINS / 2.0**_SHIFTS * INPUT_ONE / SUM_ONE  # the weight that the integer 1 stands for


@dataclass(frozen=True, eq=False)
class Int8Network:
    """A quantized network, with int8 weights and a scale for each unit.

    Input i is ``round((x[used[i]] - origins[i]) * factors[i])`` for a row x of raw features.
    `matrix` is (units, inputs + hidden), with 0 for no connection.
    """

    used: Int32Array
    origins: Float64Array
    factors: Float64Array
    matrix: NDArray[np.int8]
    scales: NDArray[np.uint8]
    biases: NDArray[np.int16]

    @classmethod
    def quantize(
        cls, network: Network, mean: Float64Array, deviation: Float64Array
    ) -> "Int8Network":
        """Quantize a float network whose inputs are ``(value - mean) / deviation``."""
        factors, used = _input_factors(deviation), network.used_inputs
        matrix = network.matrix() * _weight_ratios(deviation, network.hidden)
        shifts = network.matrix()[:, : network.inputs] @ _origin_offsets(mean, deviation)
        biases = network.biases + shifts
        matrix = matrix[:, np.append(used, network.inputs + np.arange(network.hidden))]
        # Shrinking a unit that is too steep to store keeps its sign, and the order of the outputs.
        excess = np.maximum(
            _min_steps(matrix) / _STEPS.max(), np.abs(biases) * BIAS_ONE / _INT16_MAX
        ).clip(min=1)
        excess[network.hidden :] = excess[network.hidden :].max()
        scales = _choose_scales(matrix / excess[:, None])
        return cls(
            used,
            _input_origins(mean, deviation)[used],
            factors[used],
            np.rint(matrix / (excess * _STEPS[scales])[:, None]).astype(np.int8),
            scales.astype(np.uint8),
            np.rint(biases / excess * BIAS_ONE).astype(np.int16),
        )

    @property
    def hidden(self) -> int:
        """The number of hidden units."""
        return int(self.matrix.shape[1] - len(self.used))

    @property
    def possible(self) -> BoolArray:
        """A mask of the entries of `matrix` that may be weights: all but hidden to hidden."""
        possible = np.ones(self.matrix.shape, np.bool_)
        possible[: self.hidden, len(self.used) :] = False
        return possible

    def inputs(self, rows: Array) -> NDArray[np.int16]:
        """Quantize raw (n, features) rows to the int16 values of the inputs that are used."""
        scaled = (rows[:, self.used] - self.origins) * self.factors
        return np.asarray(np.rint(scaled).clip(-_INT16_MAX, _INT16_MAX), np.int16)

    def scores(self, inputs: NDArray[np.int16]) -> Int64Array:
        """Run the network on quantized inputs, and return (n, outputs) or (n,) integer scores.

        They are fixed-point numbers, in which `SUM_ONE` stands for 1.
        """
        activations = _integer_tanh(self._unit_sums(slice(self.hidden), inputs))
        scores = self._unit_sums(slice(self.hidden, None), np.hstack([inputs, activations]))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _unit_sums(self, units: slice, values: Array) -> Int64Array:
        """Return the fixed-point weighted sums, with biases, of `units` for rows of `values`."""
        weights, scales = self.matrix[units, : values.shape[1]], self.scales[units]
        sums = (values @ weights.T.astype(np.float64)).astype(np.int64) >> _SHIFTS[scales]
        sums = sums.clip(-LARGEST_SHIFTED_SUM, LARGEST_SHIFTED_SUM) * _GAINS[scales]
        return np.asarray(sums + self.biases[units].astype(np.int64) * (SUM_ONE // BIAS_ONE))


def round_to_int8(
    network: Network, batch: CurvatureBatch, mean: Float64Array, deviation: Float64Array
) -> Network:
    """Return a float network with weights on the int8 grid, so that C and Python agree.

    A unit's weights are rounded one at a time, largest first, and the others are adjusted to
    compensate. `Int8Network.quantize` then quantizes the result without further loss.
    """
    model, ratios = QuadraticModel(network, batch), _weight_ratios(deviation, network.hidden)
    matrix = network.matrix() * ratios
    for unit, step in enumerate(_STEPS[_choose_scales(matrix)]):
        largest = np.argsort(-np.abs(matrix[unit]))[: np.count_nonzero(matrix[unit])]
        for feature in largest:
            steps = model.weights[unit, feature] * ratios[feature] / step
            # Were the largest rounded down, the unit might get a finer scale on export.
            rounded = np.copysign(np.ceil(abs(steps)), steps) if feature == largest[0] else steps
            value = np.rint(rounded).clip(-127, 127) * step / ratios[feature]
            model.fix_weight(unit, feature, value)
    shifts = model.weights[:, : network.inputs] @ _origin_offsets(mean, deviation)
    model.weights[:, -1] = np.rint((model.weights[:, -1] + shifts) * BIAS_ONE) / BIAS_ONE - shifts
    return model.network()


def _input_factors(deviation: Float64Array) -> Float64Array:
    """Return each input's quantization factor: a power of two, so an integer needs only a shift."""
    return np.asarray(2 ** np.floor(np.log2(INPUT_ONE / deviation)))


def _input_origins(mean: Float64Array, deviation: Float64Array) -> Float64Array:
    """Round each input's mean to a number with few digits, to subtract before quantizing."""
    steps = 2 ** np.floor(np.log2(deviation / 4))
    return np.asarray(np.rint(mean / steps) * steps + 0.0)  # never -0


def _origin_offsets(mean: Float64Array, deviation: Float64Array) -> Float64Array:
    """Return the error of rounding each input's mean for quantization, in standard deviations.

    Quantized inputs are centered on the rounded mean, so the units' biases must make up for it.
    """
    return (_input_origins(mean, deviation) - mean) / deviation


def _weight_ratios(deviation: Float64Array, hidden: int) -> Float64Array:
    """Return the factor that adapts each input's and hidden unit's weights to quantized inputs."""
    return np.append(INPUT_ONE / (_input_factors(deviation) * deviation), np.ones(hidden))


def _min_steps(matrix: Float64Array) -> Float64Array:
    """Return each unit's smallest quantization step that fits int8 and cannot overflow its sum."""
    sizes = np.abs(matrix)
    steps = np.maximum(sizes.max(axis=1, initial=0) / 127, sizes.sum(axis=1) / _MAX_WEIGHT_SUM)
    return np.asarray(steps)


def _choose_scales(matrix: Float64Array) -> Int64Array:
    """Return each unit's weight scale, encoded in a byte: the finest that holds its weights."""
    ascending = np.argsort(_STEPS)
    indices = np.searchsorted(_STEPS[ascending], _min_steps(matrix) * (1 - 1e-5))
    return np.asarray(ascending[indices.clip(max=255)])


def _integer_tanh(sums: Int64Array) -> Int64Array:
    """Compute tanh of fixed-point sums by interpolating in the `TANH` table, as the C code does."""
    between = SUM_ONE // 16
    entry, rest = np.divmod(np.minimum(np.abs(sums), 4 * SUM_ONE - 1), between)
    rise = ((TANH[entry + 1] - TANH[entry]) * rest + between // 2) // between
    return np.asarray(np.sign(sums) * (TANH[entry] + rise))
