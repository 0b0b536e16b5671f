"""Training the verifier on patches of objects and of mined negatives."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from facefront.base.arrays import Float32Array, Float64Array
from facefront.cascade.model import CHANNEL_MULTIPLE, VERIFIER_CONTEXT, Convolution, Verifier
from facefront.cascade.training.adam import Adam, logistic_gradient
from facefront.cascade.training.context import CascadeContext
from facefront.cascade.training.examples import (
    Jitter,
    Patches,
    augment_patches,
    concatenate_patches,
)
from facefront.cascade.verifier import (
    BATCH_SIZE,
    backward,
    compile_layers,
    forward,
    standardize_crops,
)

_CONVOLUTIONS = ((4, 16, 2), (3, 32, 2), (3, 64, 1), (3, 64, 1))  # kernel size, channels, stride
_DENSE_UNITS = 32
_JITTER = Jitter(shift=0.055, scale=0.1, stretch=0.04, angle=0.15, photometric=1.0)
_POSITIVES_PER_BATCH = 12
_BATCHES_PER_STEP = 4
_LEARNING_RATE = 2e-3
_WEIGHT_DECAY = 0.05
_BOX_LOSS_WEIGHT = 8.0  # of the squared error of the box regression, beside the logistic loss


def init_verifier(crop_shape: tuple[int, int], rng: Generator) -> Verifier:
    """Build a cascade's final convnet with random weights, for (height, width) `crop_shape`."""

    def init_layer(shape: tuple[int, ...], stride: int, gain: float = 2.0) -> Convolution:
        """Build a layer whose weights of `shape` have a variance of `gain` over the fan-in."""
        weights = rng.normal(0, np.sqrt(gain / np.prod(shape[:3])), shape)
        return Convolution(weights.astype(np.float16), np.zeros(shape[3], np.float16), stride)

    layers, shape, in_channels = [], crop_shape, 1
    for size, channels, stride in _CONVOLUTIONS:
        layers.append(init_layer((size, size, in_channels, channels), stride))
        shape, in_channels = layers[-1].output_shape(*shape), channels
    layers.append(init_layer((*shape, in_channels, _DENSE_UNITS), 1))
    layers.append(init_layer((1, 1, _DENSE_UNITS, CHANNEL_MULTIPLE), 1, gain=0.01))
    return Verifier(*crop_shape, tuple(layers))


def fit_verifier(
    context: CascadeContext,
    verifier: Verifier,
    positives: Patches,
    negatives: list[Patches],
    span: tuple[float, float],
    rng: Generator,
) -> Verifier:
    """Train a copy of a cascade's final convnet, `verifier`, and return the copy.

    `span` is the part of the learning rate schedule to run, as fractions from 0 to 1.

    `negatives` holds the patches from each round of mining so far.
    """
    layers = compile_layers(verifier)
    parameters = [array for layer in layers for array in (layer.weights, layer.bias)]
    optimizer = Adam(parameters, _WEIGHT_DECAY)
    weights = np.sqrt([len(patches.boxes) for patches in negatives])  # later rounds are harder
    is_object = np.arange(BATCH_SIZE) < _POSITIVES_PER_BATCH

    def run_batch(rng: Generator) -> tuple[list[Float32Array], int]:
        """Draw a batch, and return its gradients and its number of misclassified crops."""
        counts = rng.multinomial(BATCH_SIZE - _POSITIVES_PER_BATCH, weights / weights.sum())
        sources = [(positives, _POSITIVES_PER_BATCH), *zip(negatives, counts, strict=True)]
        batch = concatenate_patches([patches.sample(n, rng) for patches, n in sources if n])
        crops, targets = _make_crops(context, batch, _JITTER, rng)
        activations = forward(layers, crops)
        outputs, grad = activations[-1], np.zeros_like(activations[-1])
        grad[:, 0] = logistic_gradient(outputs[:, 0], is_object)
        grad[is_object, 1:5] = _BOX_LOSS_WEIGHT * (outputs[:, 1:5] - targets)[is_object]
        return backward(layers, activations, grad), int(np.sum(np.abs(grad[:, 0]) > 0.5))

    n_steps = context.scale_budget(1_000_000, 8_000_000) // (BATCH_SIZE * _BATCHES_PER_STEP) + 100
    mean_error = None
    for step in range(round(span[0] * n_steps), round(span[1] * n_steps)):
        results = context.threads.map(run_batch, rng.spawn(_BATCHES_PER_STEP))
        gradients, n_errors = zip(*results, strict=True)
        summed = [sum(terms[1:], terms[0]) for terms in zip(*gradients, strict=True)]
        optimizer.step(summed, _LEARNING_RATE, step / n_steps)
        error = sum(n_errors) / (BATCH_SIZE * _BATCHES_PER_STEP)
        mean_error = error if mean_error is None else 0.99 * mean_error + 0.01 * error
        context.progress("Training the verifier", step + 1, n_steps, f"error {mean_error:.1%}")

    trained = []
    for layer, compiled in zip(verifier.layers, layers, strict=True):
        filters = compiled.weights.reshape(layer.weights.shape).astype(np.float16)
        trained.append(Convolution(filters, compiled.bias.astype(np.float16), layer.stride))
    return replace(verifier, layers=tuple(trained))


def lower_quartile_logit(
    context: CascadeContext, verifier: Verifier, positives: Patches, rng: Generator
) -> float:
    """Estimate the logit that the convnet `verifier` exceeds on three true objects in four."""
    layers, logits = compile_layers(verifier), []
    for _ in range(30):
        crops, _targets = _make_crops(context, positives.sample(BATCH_SIZE, rng), Jitter(), rng)
        logits.append(forward(layers, crops)[-1][:, 0])
    return float(np.quantile(logits, 0.25))


def _make_crops(
    context: CascadeContext, patches: Patches, jitter: Jitter, rng: Generator
) -> tuple[Float32Array, Float64Array]:
    """Turn patches into augmented, standardized convnet inputs, and box regression targets."""
    zoom_out = (VERIFIER_CONTEXT, VERIFIER_CONTEXT)
    crops, targets = augment_patches(context, patches, context.crop_shape, zoom_out, jitter, rng)
    standardize_crops(crops)
    return crops, targets
