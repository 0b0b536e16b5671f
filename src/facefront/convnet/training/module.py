"""Converting a detector's layers to a PyTorch module that trains well, and back again.

For training, each layer is split into filters of unit norm, batch normalization and, where the
shapes allow, a residual shortcut. All three fold into one convolution, so inference pays for none.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from facefront.base.arrays import Float32Array
from facefront.convnet.model import IMAGE, Layer, Weights
from facefront.convnet.training.layers.functional import batch_norm_relu, conv2d

_BATCH_NORM_MOMENTUM = 0.05


def layer_input(layer: Layer, outputs: dict[int, Tensor]) -> Tensor:
    """Concatenate the `outputs` of a layer's sources, upsampled to the size of the first."""
    first, *others = (outputs[source] for source in layer.sources)
    upsampled = [functional.interpolate(other, first.shape[2:]) for other in others]
    return torch.cat([first, *upsampled], dim=1) if others else first


def activations(layers: Sequence[Layer], images: Float32Array) -> dict[int, Tensor]:
    """Run `layers` on (n, height, width, 3) images, and return each layer's output by its index."""
    outputs = {IMAGE: _channels_first(images)}
    for index, layer in enumerate(layers):
        weights, biases = _to_tensor(layer.weights), _to_tensor(layer.biases)
        inputs = layer_input(layer, outputs)
        output = conv2d(inputs, weights, layer.stride, layer.padding).add_(biases[:, None, None])
        outputs[index] = output if layer.is_head else output.relu_()
    return outputs


class HeadBlock(nn.Module):
    """A trainable detection head: a convolution with biases and no activation."""

    def __init__(self, layer: Layer) -> None:
        """Copy the weights and biases of a detection head into trainable parameters."""
        super().__init__()
        self.layer = layer
        self.weights = nn.Parameter(_to_tensor(layer.weights))
        self.biases = nn.Parameter(_to_tensor(layer.biases))

    def forward(self, inputs: Tensor) -> Tensor:
        """Predict the box, class logits and landmarks of each cell of a feature map."""
        return conv2d(inputs, self.weights, 1, self.layer.padding) + self.biases[:, None, None]

    def to_layer(self) -> Layer:
        """Return the layer with the current weights."""
        return _with_weights(self.layer, self.weights, self.biases)


class ConvBlock(nn.Module):
    """A trainable hidden layer: convolution, batch normalization, an optional shortcut, and ReLU.

    `sample` is a typical input, from which the normalization's statistics are set. Unless the
    network `is_untrained`, the block starts out computing exactly what `layer` does.
    """

    def __init__(self, layer: Layer, sample: Tensor, is_untrained: bool) -> None:
        """Split `layer` into unit-norm filters, batch normalization and, if it fits, a shortcut.

        The normalization's statistics come from `sample`, a batch of the layer's inputs. Unless
        `is_untrained`, the block starts out computing what `layer` does.
        """
        super().__init__()
        self.layer = layer
        keeps_shape = layer.stride == 1 and sample.shape[1] == layer.channels
        self.has_shortcut = keeps_shape and layer.size > 1
        weights = _to_tensor(layer.weights)
        if self.has_shortcut and not is_untrained:
            weights = weights - self._identity_filters()
        norms = weights.flatten(1).norm(dim=1)
        # A newly added layer is its shortcut alone: any filters will do, at a gain of zero.
        filters = torch.where(norms.view(-1, 1, 1, 1) > 0, weights, torch.randn_like(weights))
        filters /= filters.flatten(1).norm(dim=1).view(-1, 1, 1, 1)
        self.filters = nn.Parameter(filters.contiguous(memory_format=torch.channels_last))
        self.norm = nn.BatchNorm2d(layer.channels, momentum=_BATCH_NORM_MOMENTUM)
        with torch.no_grad():
            variance, mean = torch.var_mean(self._convolve(sample), dim=(0, 2, 3))
            self.norm.running_mean, self.norm.running_var = mean, variance
            if not is_untrained:
                self.norm.weight.copy_(norms * (variance + self.norm.eps).sqrt())
                self.norm.bias.copy_(norms * mean + _to_tensor(layer.biases))
            elif self.has_shortcut:
                self.norm.weight.fill_(0.5)

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the block to a (n, channels, height, width) feature map."""
        shortcut = inputs if self.has_shortcut else None
        return batch_norm_relu(self._convolve(inputs), self.norm, shortcut)

    def to_layer(self) -> Layer:
        """Fold the normalization and the shortcut into the filters, and return a plain layer."""
        mean, variance, _ = self.norm.buffers()
        gains = self.norm.weight / (variance + self.norm.eps).sqrt()
        weights = self.filters * gains.view(-1, 1, 1, 1)
        if self.has_shortcut:
            weights = weights + self._identity_filters()
        return _with_weights(self.layer, weights, self.norm.bias - gains * mean)

    def _convolve(self, inputs: Tensor) -> Tensor:
        """Apply the filters alone, without normalization or activation."""
        return conv2d(inputs, self.filters, self.layer.stride, self.layer.padding)

    def _identity_filters(self) -> Tensor:
        """Return filters of this layer's shape that copy their input, as the shortcut does."""
        identity = torch.eye(self.layer.channels)[..., None, None]
        return functional.pad(identity, [self.layer.padding] * 4)


class TrainableNetwork(nn.Module):
    """A detector's `layers` as a PyTorch module. `sample` is a typical batch of images."""

    def __init__(self, layers: Sequence[Layer], sample: Float32Array) -> None:
        """Build a block for each layer, with normalization statistics from the images `sample`."""
        super().__init__()
        is_untrained = not any(layer.biases.any() for layer in layers if not layer.is_head)
        self.blocks: list[HeadBlock | ConvBlock] = []
        outputs = {IMAGE: _channels_first(sample)}
        for index, layer in enumerate(layers):
            inputs = layer_input(layer, outputs)
            block = HeadBlock(layer) if layer.is_head else ConvBlock(layer, inputs, is_untrained)
            with torch.no_grad():
                outputs[index] = block.eval()(inputs)
            self.blocks.append(block)
            self.add_module(str(index), block.train())

    def forward(self, images: Float32Array) -> list[Tensor]:
        """Run the network on (n, height, width, 3) images, and return the output of each head."""
        outputs = {IMAGE: _channels_first(images)}
        for index, block in enumerate(self.blocks):
            outputs[index] = block(layer_input(block.layer, outputs))
        return [outputs[index] for index, block in enumerate(self.blocks) if block.layer.is_head]

    def to_layers(self) -> tuple[Layer, ...]:
        """Return plain layers that compute what this module does in evaluation mode."""
        return tuple(block.to_layer() for block in self.blocks)


def _channels_first(images: Float32Array) -> Tensor:
    """View (n, height, width, 3) images as a (n, 3, height, width) tensor, without copying."""
    return torch.from_numpy(images).permute(0, 3, 1, 2)


def _to_tensor(values: Weights) -> Tensor:
    """Copy an array into a float32 tensor."""
    return torch.from_numpy(values.astype(np.float32))


def _with_weights(layer: Layer, weights: Tensor, biases: Tensor) -> Layer:
    """Return `layer` with NumPy copies of the given weights and biases."""
    weights_array, biases_array = (tensor.detach().numpy().copy() for tensor in (weights, biases))
    return replace(layer, weights=weights_array, biases=biases_array)
