"""Gradient descent against the clock: Muon for the filters, Adam for the rest, averaged weights."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

import torch
from torch import Tensor

from facefront.compute.memory import keep_freed_memory
from facefront.compute.threads import ThreadGroup
from facefront.convnet.model import Layer, strides_of
from facefront.convnet.training.loss import detection_loss
from facefront.convnet.training.module import Block, TrainableNetwork
from facefront.convnet.training.mosaic import Mosaics

_MOMENTUM = 0.9
_ADAM_SHARE = 0.4  # of the filters' learning rate
_WARM_UP = 20  # steps
_FALLING_SHARE = 0.8  # of the training
_LONGEST_AVERAGE = 200  # steps
_STEM_EVERY = 4  # steps, once it has settled
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Learner:
    """Takes steps from `layers`. A step learns from one batch of each supply, a thread for each.

    PyTorch shares such small convolutions out badly, and would leave its threads idle while a
    batch is drawn. The stem, whose cells are finer than any head's, has few weights and costs a
    quarter of a step, so it learns only now and then if it `has_settled`.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        supplies: Sequence[Mosaics],
        threads: ThreadGroup,
        has_settled: bool = False,
    ) -> None:
        keep_freed_memory()
        self._supplies, self._threads = supplies, threads
        self._network = TrainableNetwork(layers, supplies[0].draw().pixels)
        self._average = copy.deepcopy(self._network)
        parts, strides = self._network.parts, strides_of(layers)
        finest = min(stride for stride, one in zip(strides, layers, strict=True) if one.is_head)
        self._everything: list[Tensor] = list(self._network.parameters())
        self._usual: list[Tensor] = [
            parameter
            for part, stride in zip(parts, strides, strict=True)
            if stride >= finest or not has_settled
            for parameter in part.parameters()
        ]
        self._momenta: dict[Tensor, Tensor] = {
            part.filters: torch.zeros_like(part.filters)
            for part in parts
            if isinstance(part, Block)
        }
        others = [parameter for parameter in self._everything if parameter not in self._momenta]
        self._adam = torch.optim.Adam(others, betas=(0.9, 0.98), fused=True)
        self._pairs = [
            (mean, latest)
            for mean, latest in zip(_state(self._average), _state(self._network), strict=True)
            if latest.is_floating_point()
        ]
        self._in_bfloat16 = has_bfloat16()
        self.steps = self.pixels = 0

    def step(self, rate: float, whole_share: float = 0.0) -> float:
        """Turn the filters by about `rate` radians, and give the loss. See `Mosaics.draw`."""
        self.steps += 1
        self.pixels += sum(supply.pixels for supply in self._supplies)
        rate *= min(1, self.steps / _WARM_UP)
        learning = self._usual if self.steps % _STEM_EVERY else self._everything
        results = self._threads.map(partial(self._gradients, learning, whole_share), self._supplies)
        losses, parts = zip(*results, strict=True)
        # Both optimisers ignore the gradients' scale, so sums serve as means.
        layers = []
        self._adam.zero_grad()
        for parameter, *each in zip(learning, *parts, strict=True):
            gradient = reduce(Tensor.add_, each)
            if parameter in self._momenta:
                layers.append((parameter, gradient, self._momenta[parameter]))
            else:
                parameter.grad = gradient.contiguous()
        self._adam.param_groups[0]["lr"] = rate * _ADAM_SHARE
        self._adam.step()
        self._threads.map(lambda layer: _muon_step(*layer, rate), layers)
        share = max(1 / _LONGEST_AVERAGE, min(1, 10 / self.steps))
        for mean, latest in self._pairs:
            mean.lerp_(latest, share)
        return sum(losses) / len(losses)

    def layers(self) -> tuple[Layer, ...]:
        """The network, averaged over the last steps."""
        return self._average.folded()

    def _gradients(
        self, parameters: list[Tensor], whole_share: float, supply: Mosaics
    ) -> tuple[float, tuple[Tensor, ...]]:
        batch = supply.draw(whole_share)
        with torch.autocast("cpu", torch.bfloat16, enabled=self._in_bfloat16):
            heads = self._network(batch.pixels)
        loss = detection_loss(heads, batch)
        return loss.item(), torch.autograd.grad(loss, parameters)


def decayed(rate: float, done: float) -> float:
    """The rate once a share of the training is `done`: level at first, then falling to nothing."""
    return rate * min(1, (1 - done) / _FALLING_SHARE + 0.01)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Keep PyTorch from starting threads beside ours."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def has_bfloat16() -> bool:
    """Whether this CPU multiplies bfloat16 itself. Emulated, it is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def _state(network: TrainableNetwork) -> list[Tensor]:
    return list(network.state_dict().values())


@torch.no_grad()
def _muon_step(filters: Tensor, gradient: Tensor, momentum: Tensor, rate: float) -> None:
    """Muon (Jordan et al. 2024): Nesterov momentum, with every singular value brought near 1."""
    momentum.lerp_(gradient, 1 - _MOMENTUM)
    direction = gradient.lerp(momentum, _MOMENTUM).permute(0, 2, 3, 1)
    update = _orthogonalised(direction.flatten(1)).reshape(direction.shape).permute(0, 3, 1, 2)
    filters.sub_(update, alpha=rate)
    # Normalisation hides the filters' length; holding it keeps the rate's meaning.
    filters.mul_(math.sqrt(len(filters)) / filters.norm())


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
