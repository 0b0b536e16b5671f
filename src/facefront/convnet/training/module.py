"""Plain layers as a PyTorch module that trains well, and back again, with the same function.

For training, each layer is split into filters of unit length, batch normalisation and, where the
shapes allow, a shortcut. All three fold into one convolution, so none costs anything at run time.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from facefront.base.arrays import Float32Array
from facefront.convnet.model import PICTURE, Layer, Weights
from facefront.convnet.training.convolution import convolve

_NORM_MOMENTUM = 0.05


def as_input(pixels: Float32Array) -> Tensor:
    """(n, height, width, 3) as (n, 3, height, width), still laid out with the channels last."""
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


def read_sources(layer: Layer, outputs: dict[int, Tensor]) -> Tensor:
    """What a layer's filters see, from the outputs so far."""
    first, *others = (outputs[source] for source in layer.sources)
    enlarged = [functional.interpolate(other, first.shape[2:]) for other in others]
    return torch.cat([first, *enlarged], dim=1) if others else first


def activations(layers: Sequence[Layer], pixels: Float32Array) -> dict[int, Tensor]:
    """The output of every plain layer, by its index."""
    outputs = {PICTURE: as_input(pixels)}
    for index, layer in enumerate(layers):
        weights, biases = _tensor(layer.weights), _tensor(layer.biases)
        read = read_sources(layer, outputs)
        sums = functional.conv2d(read, weights, biases, layer.stride, layer.padding)
        outputs[index] = sums if layer.is_head else sums.relu_()
    return outputs


class Head(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer
        self.weights = nn.Parameter(_tensor(layer.weights))
        self.biases = nn.Parameter(_tensor(layer.biases))

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.conv2d(inputs, self.weights, self.biases, padding=self.layer.padding)

    def folded(self) -> Layer:
        return replace(self.layer, weights=_array(self.weights), biases=_array(self.biases))


class Block(nn.Module):
    """A layer that is not a head. `sample`, typical of its input, sets the normalisation."""

    def __init__(self, layer: Layer, sample: Tensor, is_untrained: bool) -> None:
        super().__init__()
        self.layer = layer
        self.has_shortcut = (
            layer.stride == 1 and layer.size > 1 and len(sample[0]) == layer.channels
        )
        weights = _tensor(layer.weights)
        if self.has_shortcut and not is_untrained:
            weights = weights - self._identity()
        lengths = weights.flatten(1).norm(dim=1)
        # A new layer is its shortcut alone: any filters will do, at a gain of zero.
        filters = torch.where(_per_filter(lengths > 0), weights, torch.randn_like(weights))
        filters /= _per_filter(filters.flatten(1).norm(dim=1))
        self.filters = nn.Parameter(filters.contiguous(memory_format=torch.channels_last))
        self.norm = nn.BatchNorm2d(layer.channels, momentum=_NORM_MOMENTUM)
        with torch.no_grad():
            variance, mean = torch.var_mean(self._convolve(sample), dim=(0, 2, 3))
            self._mean.copy_(mean)
            self._variance.copy_(variance)
            if not is_untrained:
                self.norm.weight.copy_(lengths * (variance + self.norm.eps).sqrt())
                self.norm.bias.copy_(lengths * mean + _tensor(layer.biases))
            elif self.has_shortcut:
                self.norm.weight.fill_(0.5)

    @property
    def _mean(self) -> Tensor:
        return self.norm.get_buffer("running_mean")

    @property
    def _variance(self) -> Tensor:
        return self.norm.get_buffer("running_var")

    def forward(self, inputs: Tensor) -> Tensor:
        sums: Tensor = self.norm(self._convolve(inputs))
        return (sums.add_(inputs) if self.has_shortcut else sums).relu_()

    def folded(self) -> Layer:
        gains = self.norm.weight / (self._variance + self.norm.eps).sqrt()
        weights = self.filters * _per_filter(gains)
        if self.has_shortcut:
            weights = weights + self._identity()
        biases = self.norm.bias - gains * self._mean
        return replace(self.layer, weights=_array(weights), biases=_array(biases))

    def _convolve(self, inputs: Tensor) -> Tensor:
        return convolve(inputs, self.filters, self.layer.stride, self.layer.padding)

    def _identity(self) -> Tensor:
        return functional.pad(
            torch.eye(self.layer.channels)[..., None, None], [self.layer.padding] * 4
        )


class TrainableNetwork(nn.Module):
    """Computes what `layers` do on pictures like `sample`, unless they are untrained."""

    def __init__(self, layers: Sequence[Layer], sample: Float32Array) -> None:
        super().__init__()
        is_untrained = not any(layer.biases.any() for layer in layers if not layer.is_head)
        self.parts: list[Head | Block] = []
        outputs = {PICTURE: as_input(sample)}
        for index, layer in enumerate(layers):
            read = read_sources(layer, outputs)
            part = Head(layer) if layer.is_head else Block(layer, read, is_untrained)
            with torch.no_grad():
                outputs[index] = part.eval()(read)
            self.parts.append(part)
            self.add_module(str(index), part.train())

    def forward(self, pixels: Float32Array) -> list[Tensor]:
        """The output of each head."""
        outputs = {PICTURE: as_input(pixels)}
        for index, part in enumerate(self.parts):
            outputs[index] = part(read_sources(part.layer, outputs))
        return [outputs[index] for index, part in enumerate(self.parts) if isinstance(part, Head)]

    def folded(self) -> tuple[Layer, ...]:
        return tuple(part.folded() for part in self.parts)


def _per_filter(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _tensor(values: Weights) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))


def _array(values: Tensor) -> Float32Array:
    return values.detach().numpy().copy()
