"""Muon (Jordan et al. 2024), the optimizer of the hidden layers' filters."""

import math

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


@torch.no_grad()
def muon_step(filters: Tensor, gradient: Tensor, momentum: Tensor, learning_rate: float) -> None:
    """Update `filters` and `momentum` in place by Muon.

    Muon is Nesterov momentum, with the update orthogonalized.
    """
    momentum.lerp_(gradient, 1 - _MOMENTUM)
    direction = gradient.lerp(momentum, _MOMENTUM).permute(0, 2, 3, 1)
    update = _orthogonalize(direction.flatten(1)).reshape(direction.shape).permute(0, 3, 1, 2)
    filters.sub_(update, alpha=learning_rate)
    # Batch normalization cancels the filters' norm. Fixing it keeps the learning rate an angle.
    filters.mul_(math.sqrt(len(filters)) / filters.norm())


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Return `matrix` with its singular values brought near 1 by Newton-Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
