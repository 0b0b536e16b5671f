"""Training the verifier, in rounds that each add the negatives it still gets wrong."""

import numpy as np

from facefront.base.arrays import Float32Array, Float64Array
from facefront.cascade.convolution import BATCH, backward, forward, unroll
from facefront.cascade.model import VERIFIER_CONTEXT, Convolution, Verifier
from facefront.cascade.training.adam import Adam, annealed, logistic_slope
from facefront.cascade.training.patches import Jitter, Patches, draw, join
from facefront.cascade.training.task import Settings, Task
from facefront.cascade.views import standardise
from facefront.compute.simd import LANES

_FILTERS = ((4, 16, 2), (3, 32, 2), (3, 64, 1), (3, 64, 1))  # side, channels, stride
_DENSE_UNITS = 32
_JITTER = Jitter(shift=0.055, scale=0.1, stretch=0.04, tilt=0.15, wear=1.0)
_OBJECTS_IN_A_BATCH = 12
_BATCHES_IN_A_STEP = 4
_RATE, _DECAY = 2e-3, 0.05
_FRAMING_WEIGHT = 8.0  # of the squared error of corrections, beside the logistic loss


def untrained_verifier(view: tuple[int, int], rng: np.random.Generator) -> Verifier:
    def layer(shape: tuple[int, ...], stride: int, gain: float = 2.0) -> Convolution:
        weights = rng.normal(0, np.sqrt(gain / np.prod(shape[:3])), shape)
        return Convolution(weights.astype(np.float16), np.zeros(shape[3], np.float16), stride)

    layers, shape, inputs = [], view, 1
    for side, channels, stride in _FILTERS:
        layers.append(layer((side, side, inputs, channels), stride))
        shape, inputs = layers[-1].output_shape(*shape), channels
    layers.append(layer((*shape, inputs, _DENSE_UNITS), 1))
    layers.append(layer((1, 1, _DENSE_UNITS, LANES), 1, gain=0.01))
    return Verifier(*view, tuple(layers))


def train_verifier(
    task: Task,
    verifier: Verifier,
    objects: Patches,
    negatives: list[Patches],
    span: tuple[float, float],
    rng: np.random.Generator,
) -> Verifier:
    """Train through a `span` of the whole schedule, which runs from 0 to 1."""
    layers = unroll(verifier)
    optimiser = Adam([part for layer in layers for part in (layer.weights, layer.bias)], _DECAY)
    sizes = np.array([len(part.boxes) for part in negatives])
    shares = np.sqrt(sizes) / np.sqrt(sizes).sum()  # later rounds find fewer, but harder
    is_object = np.arange(BATCH) < _OBJECTS_IN_A_BATCH

    def gradients(_: None, rng: np.random.Generator) -> tuple[list[Float32Array], int]:
        counts = [_OBJECTS_IN_A_BATCH, *rng.multinomial(BATCH - _OBJECTS_IN_A_BATCH, shares)]
        pairs = zip([objects, *negatives], counts, strict=True)
        batch = join([part.take(rng.integers(len(part.boxes), size=n)) for part, n in pairs if n])
        views, corrections = draw_views(task.settings, batch, _JITTER, rng)
        activations = forward(layers, views)
        verdicts, error = activations[-1], np.zeros_like(activations[-1])
        error[:, 0] = logistic_slope(verdicts[:, 0], is_object)
        error[is_object, 1:5] = _FRAMING_WEIGHT * (verdicts[:, 1:5] - corrections)[is_object]
        return backward(layers, activations, error), int(np.sum(np.abs(error[:, 0]) > 0.5))

    total = task.amount(1_000_000, 8_000_000) // (BATCH * _BATCHES_IN_A_STEP) + 100
    error_rate = None
    for step in range(round(span[0] * total), round(span[1] * total)):
        parts, mistakes = zip(*task.pool.map(gradients, rng.spawn(_BATCHES_IN_A_STEP)), strict=True)
        summed = [sum(column[1:], column[0]) for column in zip(*parts, strict=True)]
        optimiser.step(summed, annealed(_RATE, step / total))
        rate = sum(mistakes) / (BATCH * _BATCHES_IN_A_STEP)
        error_rate = rate if error_rate is None else 0.99 * error_rate + 0.01 * rate
        task.report("Training the verifier", step + 1, total, f"errs on {error_rate:.1%}")

    trained = tuple(
        Convolution(
            new.weights.reshape(old.weights.shape).astype(np.float16),
            new.bias.astype(np.float16),
            old.stride,
        )
        for old, new in zip(verifier.layers, layers, strict=True)
    )
    return Verifier(verifier.height, verifier.width, trained)


def typical_odds(
    task: Task, verifier: Verifier, objects: Patches, rng: np.random.Generator
) -> float:
    """The log odds that three objects in four exceed."""
    layers, odds = unroll(verifier), []
    for _ in range(30):
        batch = objects.take(rng.integers(len(objects.boxes), size=BATCH))
        views, _corrections = draw_views(task.settings, batch, Jitter(0, 0, 0, 0, 0), rng)
        odds.append(forward(layers, views)[-1][:, 0])
    return float(np.quantile(odds, 0.25))


def draw_views(
    settings: Settings, patches: Patches, jitter: Jitter, rng: np.random.Generator
) -> tuple[Float32Array, Float64Array]:
    views, corrections = draw(
        patches,
        rng,
        window=settings.window,
        shape=settings.view,
        context=(VERIFIER_CONTEXT, VERIFIER_CONTEXT),
        jitter=jitter,
        mirror=settings.symmetric,
    )
    standardise(views)
    return views, corrections
