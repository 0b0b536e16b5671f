"""A network with one hidden layer, in a compact form to keep and a dense form to edit.

Both forms number the hidden units from 0 and put the output units last, so the outputs' rows
hold the direct input-to-output connections:

    activity = tanh(weights[:hidden] @ x + biases[:hidden])
    scores = activity @ output_weights + weights[hidden:] @ x + biases[hidden:]

Two classes share one output, whose value is tanh(score): towards +1 for the second class and -1
for the first. More classes have an output each, and their probabilities are softmax(scores).
"""

from dataclasses import dataclass, replace

import numpy as np

from facefront.base.arrays import Array, BoolArray, Float32Array, Int32Array, Int64Array
from facefront.base.errors import InputError
from facefront.network.options import Cost

_BYTES_PER_UNIT = 3  # its bias, and the scale of its weights


@dataclass(frozen=True, eq=False)
class Network:
    """A valid network, with its input connections listed unit by unit.

    Unit `u` reads the inputs `sources[starts[u]:starts[u + 1]]`, in ascending order, with the
    matching `input_weights`. Every hidden unit has at least one input. `output_weights` is
    (hidden,) for one output, and else (hidden, outputs), where 0 stands for no connection.
    """

    inputs: int
    starts: Int32Array
    sources: Int32Array
    input_weights: Float32Array
    biases: Float32Array
    output_weights: Float32Array

    def __post_init__(self) -> None:
        """Raise `InputError` unless the arrays are finite and describe valid connections."""
        self._check_arrays()
        self._check_graph()

    @property
    def hidden(self) -> int:
        """The number of hidden units."""
        return len(self.output_weights)

    @property
    def outputs(self) -> int:
        """The number of output units: 1 for two classes, and otherwise one per class."""
        return len(self.biases) - self.hidden

    @property
    def connections(self) -> int:
        """The number of weights, including biases and output weights, as the paper counts."""
        to_outputs = self.hidden if self.outputs == 1 else np.count_nonzero(self.output_weights)
        return len(self.input_weights) + len(self.biases) + int(to_outputs)

    @property
    def targets(self) -> Int32Array:
        """The unit that each input connection leads to."""
        return np.repeat(np.arange(len(self.biases), dtype=np.int32), np.diff(self.starts))

    @property
    def used_inputs(self) -> Int32Array:
        """The sorted indices of the inputs that at least one unit reads."""
        return np.unique(self.sources)

    def parameters(self) -> Float32Array:
        """Return a new vector of the input weights, then the biases, then the output weights."""
        return np.concatenate([self.input_weights, self.biases, self.output_weights.ravel()])

    def with_parameters(self, parameters: Float32Array) -> "Network":
        """Return this topology with new weights, ordered as `parameters()` returns them."""
        weights, biases, output_weights = np.split(
            parameters, np.cumsum([len(self.input_weights), len(self.biases)])
        )
        output_weights = output_weights.reshape(self.output_weights.shape)
        return replace(self, input_weights=weights, biases=biases, output_weights=output_weights)

    def matrix(self) -> Float32Array:
        """Return the weights as a dense (units, inputs + hidden) matrix, without biases."""
        matrix = np.zeros((len(self.biases), self.inputs + self.hidden), np.float32)
        matrix[self.targets, self.sources] = self.input_weights
        matrix[self.hidden :, self.inputs :] = self.output_weights.T
        return matrix

    @classmethod
    def from_matrix(cls, matrix: Array, biases: Array, inputs: int) -> "Network":
        """Build a network from a dense (units, inputs + hidden) weight matrix and its biases.

        Zero weights are dropped, and so are hidden units that have no inputs or no outputs.
        """
        hidden, matrix = matrix.shape[1] - inputs, matrix.astype(np.float32)
        to_outputs, has_inputs = matrix[hidden:, inputs:].T, matrix[:hidden].any(axis=1)
        biases = biases.astype(np.float32)
        biases[hidden:] += np.tanh(biases[:hidden][~has_inputs]) @ to_outputs[~has_inputs]
        is_live = has_inputs & to_outputs.any(axis=1)
        units = np.append(is_live, np.ones(len(biases) - hidden, np.bool_))
        weights = matrix[units, :inputs]
        to_outputs = to_outputs[is_live, 0] if len(biases) == hidden + 1 else to_outputs[is_live]
        return DenseNetwork(weights, weights != 0, biases[units], to_outputs).to_sparse()

    def to_dense(self) -> "DenseNetwork":
        """Return an editable copy, with a dense weight matrix and a mask of its connections."""
        shape = (len(self.biases), self.inputs)
        weights, mask = np.zeros(shape, np.float32), np.zeros(shape, np.bool_)
        present = (self.targets, self.sources)
        weights[present] = self.input_weights
        mask[present] = True
        return DenseNetwork(weights, mask, self.biases.copy(), self.output_weights.copy())

    def _check_arrays(self) -> None:
        """Raise `InputError` unless the arrays have matching shapes, dtypes and finite values."""
        hidden, *output_axis = self.output_weights.shape or (0,)
        outputs = max(2, output_axis[0]) if output_axis else 1
        expected = {
            "output_weights": (np.float32, (hidden, outputs) if output_axis else (hidden,)),
            "biases": (np.float32, (hidden + outputs,)),
            "starts": (np.int32, (hidden + outputs + 1,)),
            "sources": (np.int32, (self.sources.size,)),
            "input_weights": (np.float32, (self.sources.size,)),
        }
        for name, (dtype, shape) in expected.items():
            array = getattr(self, name)
            if array.dtype != dtype or array.shape != shape:
                size = " x ".join(map(str, shape))
                raise InputError(f"a network's {name} must be {size} of {dtype.__name__}")
        if not np.isfinite(self.parameters()).all():
            raise InputError("a network's weights must be finite")

    def _check_graph(self) -> None:
        """Raise `InputError` unless `starts` and `sources` describe valid connections."""
        if not 1 <= self.inputs <= np.iinfo(np.int32).max:
            raise InputError(f"a network cannot have {self.inputs} inputs")
        fan_ins = np.diff(self.starts.astype(np.int64))
        if self.starts[0] != 0 or self.starts[-1] != len(self.sources) or fan_ins.min() < 0:
            raise InputError("a network's starts must run from 0 to its number of connections")
        if (fan_ins[: self.hidden] < 1).any():
            raise InputError("each hidden unit of a network needs at least one input")
        if ((self.sources < 0) | (self.sources >= self.inputs)).any():
            raise InputError(f"a network's sources must lie between 0 and {self.inputs - 1}")
        if (np.diff(self.targets * np.int64(self.inputs) + self.sources) <= 0).any():
            raise InputError("the sources of each unit of a network must ascend")


@dataclass(eq=False)
class DenseNetwork:
    """A network in the form that mutations edit. `weights` and `mask` are (units, inputs)."""

    weights: Float32Array
    mask: BoolArray
    biases: Float32Array
    output_weights: Float32Array

    @property
    def hidden(self) -> int:
        """The number of hidden units."""
        return len(self.output_weights)

    @property
    def inputs(self) -> int:
        """The number of inputs."""
        return int(self.mask.shape[1])

    def add_unit(self, bias: float, output_weight: float) -> "DenseNetwork":
        """Return a copy of a one-output network with a new last hidden unit without inputs."""
        return DenseNetwork(
            np.insert(self.weights, -1, 0, axis=0),
            np.insert(self.mask, -1, False, axis=0),
            np.insert(self.biases, -1, bias),
            np.append(self.output_weights, np.float32(output_weight)),
        )

    def remove_unit(self, unit: int) -> "DenseNetwork":
        """Return a copy without the hidden unit of this index."""
        return DenseNetwork(
            np.delete(self.weights, unit, axis=0),
            np.delete(self.mask, unit, axis=0),
            np.delete(self.biases, unit),
            np.delete(self.output_weights, unit, axis=0),
        )

    def to_sparse(self) -> Network:
        """Return the `Network` of the connections under the mask; other weights are dropped."""
        present = np.flatnonzero(self.mask)
        starts = np.searchsorted(present, np.arange(len(self.mask) + 1) * self.inputs)
        return Network(
            inputs=self.inputs,
            starts=starts.astype(np.int32),
            sources=(present % self.inputs).astype(np.int32),
            input_weights=self.weights.ravel()[present].astype(np.float32),
            biases=self.biases.astype(np.float32),
            output_weights=self.output_weights.astype(np.float32),
        )


def network_cost(network: Network, cost: Cost, columns: Int64Array | None = None) -> int:
    """Return a network's size in hidden units, connections, int8 bytes or inputs read.

    `columns` maps each input to its table column, so that a one-hot encoded column counts once.
    """
    match cost:
        case "hidden":
            return network.hidden
        case "connections":
            return network.connections
        case "bytes":
            return int8_bytes(network)
    return len(network.used_inputs if columns is None else np.unique(columns[network.sources]))


def int8_bytes(network: Network) -> int:
    """Return the size in bytes of the network's arrays in the int8 C export.

    That is a byte per weight, three per unit, and a presence bit for each possible weight.
    """
    units = len(network.biases)
    bits = units * len(network.used_inputs) + network.outputs * network.hidden
    return network.connections - units + _BYTES_PER_UNIT * units + -(-bits // 8)
