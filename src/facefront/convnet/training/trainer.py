"""The training loop of a convolutional detector.

Training runs for a length of time, not for a number of epochs. A CPU gets through few samples, so
most of a run goes to one network, the base model. `search` then derives cheaper ones from it.
"""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from facefront.compute.memory import keep_freed_heaps
from facefront.compute.threads import ThreadGroup, effective_n_jobs, open_threads
from facefront.convnet.model import ConvNet, output_strides
from facefront.convnet.training.dataset import TrainingData
from facefront.convnet.training.loss import detection_loss, distillation_loss
from facefront.convnet.training.mining import HardExampleMiner
from facefront.convnet.training.module import ConvBlock, TrainableNetwork, activations
from facefront.convnet.training.mosaic import MosaicBatch, MosaicLoader
from facefront.convnet.training.muon import muon_step
from facefront.convnet.training.session import TrainingSession, TrainingSnapshot
from facefront.convnet.training.validation import ConvNetIndividual
from facefront.detection.results import LearningCurvePoint

_PEAK_LEARNING_RATE_RANGE = (0.003, 0.03)  # radians by which a step rotates the filters
_WARMUP_STEPS = 20
_DECAY_FRACTION = 0.8  # of the training time
_ADAM_RATE_FACTOR = 0.4  # times Muon's learning rate
_MAX_EMA_STEPS = 200
_STEM_UPDATE_INTERVAL = 4  # steps, for a network that already knows the classes

_FINAL_PHASE_START = 0.85  # of the training time; it ends on samples more like real images
_FINAL_SINGLE_VIEW_FRACTION = 0.5  # of the mosaics in that phase
_FINETUNE_SINGLE_VIEW_FRACTION = 0.3
_MINING_START = 0.3  # of the training time; a new network's earlier errors are all easy ones
_MINING_FRACTION = 0.1  # of the time from then on
_MAX_EPOCHS_FOR_MINING = 8  # a longer run meets every hard example anyway

_MAX_THREADS = 8  # more would only enlarge the batches
# A long run has steps to spare, and large batches cost less per pixel.
_SECONDS_PER_BATCH_SCALE = 900.0
_MAX_BATCH_SCALE = 6.0
_CHECKPOINT_SECONDS = 10.0
_CURVE_POINTS = 8
_MIN_TRAINING_PER_VALIDATION = 30  # a ratio of times


class Trainer:
    """Trains one network: Muon for the filters, Adam for the rest, and an EMA of the weights.

    In each step, every thread draws a batch from its own loader and computes that batch's
    gradient. PyTorch's threads would divide such small convolutions badly, and would be idle
    while a batch is drawn.

    Parameters
    ----------
    start : TrainingSnapshot
        The network to train. If it already knows the classes, its stem (the layers finer than any
        head) is updated only on every fourth step: it has few weights but is a quarter of the cost.
    loaders : list of MosaicLoader
        One for each thread.
    threads : ThreadGroup
    teacher : ConvNet, optional
        An uncalibrated network with the same heads, whose outputs are learned beside the labels.
    loss : callable
        Takes the outputs of the heads and a batch, as `detection_loss` does.
    """

    def __init__(
        self,
        start: TrainingSnapshot,
        loaders: list[MosaicLoader],
        threads: ThreadGroup,
        teacher: ConvNet | None = None,
        loss: Callable[[Sequence[Tensor], MosaicBatch], Tensor] = detection_loss,
    ) -> None:
        """Build the PyTorch module of `start`, its averaged (EMA) copy and the optimizers.

        Each step takes one batch from each of the `loaders`, in parallel on `threads`.
        """
        keep_freed_heaps()
        self._start, self._loaders, self._threads = start, loaders, threads
        self._teacher, self._loss = teacher, loss
        layers = start.network.layers
        self._module = TrainableNetwork(layers, loaders[0].next_batch().images)
        self._ema_module = copy.deepcopy(self._module)
        blocks, strides = self._module.blocks, output_strides(layers)
        head_stride = min(strides[head] for head in start.network.heads)
        self._all_parameters: list[Tensor] = list(self._module.parameters())
        self._stem_parameters: list[Tensor] = [
            parameter
            for block, stride in zip(blocks, strides, strict=True)
            if stride < head_stride and start.knows_classes
            for parameter in block.parameters()
        ]
        filters: list[Tensor] = [block.filters for block in blocks if isinstance(block, ConvBlock)]
        self._momenta = {parameter: torch.zeros_like(parameter) for parameter in filters}
        others = [parameter for parameter in self._all_parameters if parameter not in self._momenta]
        self._adam = torch.optim.Adam(others, betas=(0.9, 0.98), fused=True)
        ema_state, state = self._ema_module.state_dict(), self._module.state_dict()
        self._ema_pairs = [(ema_state[k], v) for k, v in state.items() if v.is_floating_point()]
        self._steps, self._pixels, self._seconds = 0, start.pixels, start.seconds

    def fit(self, session: TrainingSession, until: float, miner: HardExampleMiner) -> None:
        """Train the session's base model until the run has used `until` seconds.

        The learning rate decays to zero at that time. The model is validated several times on the
        way, and checkpointed every ten seconds and on Ctrl-C.
        """
        self.step(0.0)  # compiles the kernels, which should not count as training
        origin = session.elapsed() - self._seconds
        duration = max(until - origin, 1e-3)
        interval = duration / _CURVE_POINTS
        next_validation, next_mining, losses = session.elapsed() + interval, 0.0, list[float]()
        try:
            while (now := session.elapsed()) < until or not losses:
                done = min(1, (now - origin) / duration)
                if now >= next_mining and self._should_mine(done, session.data.epoch_pixels):
                    miner.scan(self.snapshot().network, self._threads)
                    next_mining = now + (session.elapsed() - now) / _MINING_FRACTION
                single_views = _FINAL_SINGLE_VIEW_FRACTION if done > _FINAL_PHASE_START else 0.0
                losses.append(self.step(decay_rate(self._peak_rate(done), done), single_views))
                now = session.elapsed()
                self._seconds = now - origin
                if next_validation <= now < until - interval / 2:
                    self._validate(session, losses)
                    pause = _MIN_TRAINING_PER_VALIDATION * (session.elapsed() - now)
                    next_validation, losses = now + max(interval, pause), []
                elif now - session.state.seconds >= _CHECKPOINT_SECONDS:
                    self._checkpoint(session)
                session.report_progress("Training")
        except KeyboardInterrupt:
            self._checkpoint(session)
            raise
        session.update(scored_base_model=self._validate(session, losses))

    def finetune(self, peak_rate: float, until: float) -> ConvNet:
        """Train with a decaying learning rate until `time.monotonic` reaches `until`.

        Returns the trained network. There is no mining, validation or checkpoint.
        """
        duration = until - time.monotonic()
        while (remaining := until - time.monotonic()) > 0:
            rate = decay_rate(peak_rate, 1 - remaining / duration)
            self.step(rate, _FINETUNE_SINGLE_VIEW_FRACTION)
        return self.snapshot().network

    def step(self, learning_rate: float, single_view_fraction: float = 0.0) -> float:
        """Take one optimizer step on a batch from each loader, and return the mean loss.

        `learning_rate` is roughly the angle, in radians, by which the filters rotate.
        `single_view_fraction` is the share of mosaics that are one view rather than several tiles.
        """
        self._steps += 1
        self._pixels += sum(loader.batch_pixels for loader in self._loaders)
        learning_rate *= min(1, self._steps / _WARMUP_STEPS)
        for parameter in self._stem_parameters:
            parameter.requires_grad_(self._steps % _STEM_UPDATE_INTERVAL == 0)
        parameters = [parameter for parameter in self._all_parameters if parameter.requires_grad]
        compute = partial(self._compute_gradients, parameters, single_view_fraction)
        losses, gradients = zip(*self._threads.map(compute, self._loaders), strict=True)
        muon_inputs = []
        self._adam.zero_grad()
        for parameter, *thread_gradients in zip(parameters, *gradients, strict=True):
            gradient = reduce(Tensor.add_, thread_gradients)  # both optimizers ignore its scale
            if parameter in self._momenta:
                muon_inputs.append((parameter, gradient, self._momenta[parameter]))
            else:
                parameter.grad = gradient.contiguous()
        self._adam.param_groups[0]["lr"] = learning_rate * _ADAM_RATE_FACTOR
        self._adam.step()
        self._threads.map(lambda inputs: muon_step(*inputs, learning_rate), muon_inputs)
        for average, latest in self._ema_pairs:
            average.lerp_(latest, max(1 / _MAX_EMA_STEPS, min(1, 10 / self._steps)))
        return sum(losses) / len(losses)

    def snapshot(self) -> TrainingSnapshot:
        """Return the network with its averaged (EMA) weights, and its training so far."""
        network = replace(self._start.network, layers=self._ema_module.to_layers())
        steps = self._start.steps + self._steps
        knows_classes = self._start.knows_classes
        return TrainingSnapshot(network, knows_classes, self._seconds, steps, self._pixels)

    def _compute_gradients(
        self, parameters: list[Tensor], single_view_fraction: float, loader: MosaicLoader
    ) -> tuple[float, tuple[Tensor, ...]]:
        """Return the loss on the loader's next batch, and its gradient for each of `parameters`."""
        batch = loader.next_batch(single_view_fraction)
        head_outputs = self._module(batch.images)
        loss = self._loss(head_outputs, batch)
        if self._teacher is not None:
            taught = activations(self._teacher.layers, batch.images)
            targets = [taught[head] for head in self._teacher.heads]
            loss = loss + distillation_loss(head_outputs, targets, batch)
        return loss.item(), torch.autograd.grad(loss, parameters)

    def _peak_rate(self, done: float) -> float:
        """Choose the learning rate before decay, when the fraction `done` of the time has passed.

        The best rate falls with the square root of the projected number of steps. A network that
        knows the classes gets the lowest, since a high rate would erase what it has learned.
        """
        total_steps = (self._start.steps + self._steps) / max(done, 1e-3)
        rate = 0 if self._start.knows_classes else 1.1 / math.sqrt(total_steps)
        return float(np.clip(rate, *_PEAK_LEARNING_RATE_RANGE))

    def _should_mine(self, done: float, epoch_pixels: float) -> bool:
        """Tell whether to mine hard examples: the network is trained, and epochs are few."""
        is_trained = self._start.knows_classes or done > _MINING_START
        return is_trained and self._pixels < _MAX_EPOCHS_FOR_MINING * epoch_pixels * done

    def _checkpoint(self, session: TrainingSession) -> None:
        """Save the current weights as the base model, discarding any search on older weights."""
        session.update(base_model=self.snapshot(), scored_base_model=None, evolution=None)

    def _validate(self, session: TrainingSession, losses: list[float]) -> ConvNetIndividual:
        """Checkpoint and score the network, and add that score and the mean loss to the curve."""
        self._checkpoint(session)
        model, before = session.state.base_model, session.elapsed()
        individual = session.data.validation.evaluate(model.network, self._threads)
        now = session.elapsed()
        session.validation_seconds = (now - before) * len(self._loaders)
        point = LearningCurvePoint(now / 60, model.steps, float(np.mean(losses)), individual.map50)
        session.update(curve=(*session.state.curve, point))
        return individual


def train_base_model(session: TrainingSession, until: float, jobs: int | None) -> None:
    """Train the base model on `jobs` threads until the run has used `until` seconds.

    Does nothing for a resumed run whose base model has already had that time.
    """
    state, data = session.state, session.data
    if state.scored_base_model is not None and state.seconds >= until - _CHECKPOINT_SECONDS:
        return
    batch_scale = float(np.clip(until / _SECONDS_PER_BATCH_SCALE, 1, _MAX_BATCH_SCALE))
    loaders = create_loaders(data, state.base_model.network, session.rng, jobs, batch_scale)
    miner = HardExampleMiner(data, session.rng.spawn(1)[0])
    for loader in loaders:
        loader.hard_examples = miner.hard_examples
    with open_threads(len(loaders)) as threads:
        Trainer(state.base_model, loaders, threads).fit(session, until, miner)


def create_loaders(
    data: TrainingData,
    network: ConvNet,
    rng: np.random.Generator,
    jobs: int | None,
    batch_scale: float = 1.0,
) -> list[MosaicLoader]:
    """Create a loader for each training thread. Up to four threads share one step's batch."""
    count = min(effective_n_jobs(jobs), _MAX_THREADS)
    share = batch_scale / min(count, 4)
    return [MosaicLoader(data, network.scaling, child, share) for child in rng.spawn(count)]


def decay_rate(peak_rate: float, done: float) -> float:
    """Return the learning rate at the fraction `done` of training: flat, then linearly to zero."""
    return peak_rate * min(1, (1 - done) / _DECAY_FRACTION + 0.01)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Limit PyTorch to one thread inside the block, so that it does not compete with ours."""
    previous = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous)
