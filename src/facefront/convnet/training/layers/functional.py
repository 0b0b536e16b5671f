"""The kernels as differentiable functions of (n, channels, height, width) tensors.

A layer whose channels do not fill whole vectors runs in PyTorch's kernels, which beat padding it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from facefront.base.arrays import Float32Array
from facefront.compute.simd import LANES
from facefront.convnet.training.layers import direct, normalization, winograd

_FILTER_TRANSFORM = torch.from_numpy(winograd.FILTER_TRANSFORM)


def conv2d(inputs: Tensor, filters: Tensor, stride: int, padding: int) -> Tensor:
    """Convolve as `torch.nn.functional.conv2d` does, with square filters and no bias."""
    channels, input_channels, size, _ = filters.shape
    is_winograd = (size, stride, padding) == (3, 1, 1)
    if channels % LANES or (input_channels % LANES and (is_winograd or inputs.requires_grad)):
        return functional.conv2d(inputs, filters, None, stride, padding)
    inputs, filters = inputs.permute(0, 2, 3, 1), filters.permute(2, 3, 1, 0)
    outputs: Tensor
    if is_winograd:
        points = (_FILTER_TRANSFORM @ filters.reshape(9, -1)).view(-1, *filters.shape[2:])
        outputs = _WinogradConvolution.apply(inputs, points)  # type: ignore[no-untyped-call]
    else:
        arguments = inputs, filters.flatten(1, 2), stride, padding
        outputs = _DirectConvolution.apply(*arguments)  # type: ignore[no-untyped-call]
    return outputs.permute(0, 3, 1, 2)


def batch_norm_relu(inputs: Tensor, norm: nn.BatchNorm2d, shortcut: Tensor | None) -> Tensor:
    """Return ``relu(norm(inputs) + shortcut)``. In training, this updates `norm`'s statistics."""
    outputs: Tensor
    if inputs.shape[1] % LANES or not norm.training:
        outputs = norm(inputs) if shortcut is None else norm(inputs).add_(shortcut)
        return torch.relu_(outputs)
    values = inputs.permute(0, 2, 3, 1).contiguous()
    shortcut = None if shortcut is None else shortcut.permute(0, 2, 3, 1)
    means, squares = torch.from_numpy(normalization.moments(_to_cells(values)))
    means, variances = means.float(), (squares - means**2).clamp(min=0).float()
    for running, latest in zip(norm.buffers(), (means, variances), strict=False):
        running.lerp_(latest, norm.momentum or 1.0)
    arguments = values, norm.weight, norm.bias, shortcut, means, (variances + norm.eps).rsqrt()
    outputs = _BatchNormRelu.apply(*arguments)  # type: ignore[no-untyped-call]
    return outputs.permute(0, 3, 1, 2)


class _DirectConvolution(torch.autograd.Function):
    """`direct.convolve` with its gradient."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, filters: Tensor, stride: int, padding: int) -> Tensor:
        """Convolve channels-last `inputs` by `filters`, and keep both for the backward pass."""
        sides = ((side + 2 * padding - len(filters)) // stride + 1 for side in inputs.shape[1:3])
        outputs = torch.empty(len(inputs), *sides, filters.shape[2])
        direct.convolve(_to_array(inputs), _to_array(filters), stride, padding, outputs.numpy())
        context.save_for_backward(inputs, filters)
        context.geometry = stride, padding
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of the inputs and the filters, given that of the outputs."""
        (inputs, filters), is_needed = context.saved_tensors, context.needs_input_grad[0]
        results = (
            torch.empty(inputs.shape if is_needed else (0, 0, 0, 0)),
            torch.zeros(filters.shape),
        )
        arrays = map(_to_array, (gradient, *results))
        direct.backpropagate(_to_array(inputs), _to_array(filters.mT), *context.geometry, *arrays)
        return results[0] if is_needed else None, results[1], None, None


class _WinogradConvolution(torch.autograd.Function):
    """`winograd.convolve` with its gradient."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, filters: Tensor) -> Tensor:
        """Convolve channels-last `inputs` by transformed `filters`, and keep both."""
        outputs = torch.empty(*inputs.shape[:3], filters.shape[2])
        winograd.convolve(*map(_to_array, (inputs, filters, outputs)))
        context.save_for_backward(inputs, filters)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradients of the inputs and the filters, given that of the outputs."""
        inputs, filters = context.saved_tensors
        results = torch.empty(inputs.shape), torch.zeros(filters.shape)
        winograd.backpropagate(*map(_to_array, (inputs, filters.mT, gradient, *results)))
        return results


class _BatchNormRelu(torch.autograd.Function):
    """`normalization.activate` on a batch's own statistics, with its gradient."""

    @staticmethod
    def forward(
        context: Any,
        values: Tensor,
        weight: Tensor,
        bias: Tensor,
        shortcut: Tensor | None,
        means: Tensor,
        precisions: Tensor,
    ) -> Tensor:
        """Normalize channels-last `values`, scale and shift them, add `shortcut`, and rectify."""
        gains, outputs = weight * precisions, torch.empty(values.shape)
        affine = _to_array(gains), _to_array(bias - means * gains)
        added = _to_cells(values[:0] if shortcut is None else shortcut)
        normalization.activate(_to_cells(values), *affine, added, _to_cells(outputs))
        context.save_for_backward(values, outputs, means, precisions, gains)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of the values, weight, bias and shortcut, given the outputs'."""
        values, outputs, *statistics = context.saved_tensors
        of_values = torch.empty(values.shape)
        of_shortcut = torch.empty(values.shape) if context.needs_input_grad[3] else None
        gradients = gradient, of_values, of_values if of_shortcut is None else of_shortcut
        sums = normalization.backpropagate(
            *map(_to_cells, (values, outputs)),
            *map(_to_array, statistics),
            *map(_to_cells, gradients),
        )
        of_bias, of_weight = torch.from_numpy(sums)
        return of_values, of_weight, of_bias, of_shortcut, None, None


def _to_array(tensor: Tensor) -> Float32Array:
    """Return a tensor as a contiguous array, which shares its memory if it is contiguous."""
    return tensor.detach().contiguous().numpy()


def _to_cells(tensor: Tensor) -> Float32Array:
    """Return a channels-last tensor as a contiguous array of shape (cells, channels)."""
    return _to_array(tensor).reshape(-1, tensor.shape[-1])
