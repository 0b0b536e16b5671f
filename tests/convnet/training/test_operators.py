from dataclasses import replace

import numpy as np
import pytest

from facefront.convnet.model import ConvNet, Scaling, macs_per_pixel
from facefront.convnet.training import operators
from facefront.convnet.training.architecture import build_layers, replace_heads
from facefront.convnet.training.module import TrainableNetwork, activations
from facefront.convnet.training.operators import OPERATORS, ConvNetGenome
from facefront.convnet.training.validation import ConvNetIndividual


@pytest.fixture
def genome():
    rng = np.random.default_rng(0)

    def as_if_trained(layer):
        weights = rng.normal(0, 0.3, layer.weights.shape) if layer.is_head else layer.weights
        biases = rng.normal(0, 0.1, layer.channels)
        return replace(layer, weights=weights, biases=biases).astype(np.float32)

    layers = tuple(map(as_if_trained, build_layers([8, 16], (2, 1), rng, width=0.5)))
    return ConvNetGenome(
        layers, Scaling(96, 16, 64), rng.uniform(0, 255, (4, 96, 96, 3)).astype("f4")
    )


def heads(layers, pixels):
    outputs = activations(layers, pixels)
    return [outputs[index].numpy() for index, layer in enumerate(layers) if layer.is_head]


def assert_same_function(layers, genome):
    for ours, theirs in zip(
        heads(layers, genome.sample), heads(genome.layers, genome.sample), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize("grow", [operators.add_channels, operators.add_layer])
@pytest.mark.parametrize("seed", range(4))
def test_a_child_that_grows_computes_what_its_parent_does(genome, grow, seed):
    child = grow(genome, np.random.default_rng(seed))
    assert macs_per_pixel(child.layers) > macs_per_pixel(genome.layers)
    assert_same_function(child.layers, genome)
    assert_same_function(TrainableNetwork(child.layers, genome.sample).to_layers(), genome)


def test_pruning_removes_the_channels_that_nothing_reads(genome):
    wider = operators.add_channels(genome, np.random.default_rng(0))
    index = next(
        i for i, layer in enumerate(wider.layers) if layer.channels != genome.layers[i].channels
    )
    output = activations(wider.layers, genome.sample)[index]
    pruned = operators._prune_layer(wider.layers, index, genome.layers[index].channels, output)
    assert macs_per_pixel(pruned) == macs_per_pixel(genome.layers)
    assert_same_function(pruned, genome)


def test_any_line_of_mutations_gives_a_network_that_runs(genome):
    rng = np.random.default_rng(1)
    shapes = [head.shape for head in heads(genome.layers, genome.sample)]
    for index in rng.permutation(4 * len(OPERATORS)) % len(OPERATORS):
        genome = OPERATORS[index].apply(genome, rng)
        ConvNet(genome.layers, genome.scaling, ("a", "b"), ("mark",))  # checks the wiring
    assert [head.shape for head in heads(genome.layers, genome.sample)] == shapes


def test_new_heads_keep_the_boxes_and_the_classes_of_the_same_name(genome):
    network = ConvNet(genome.layers, genome.scaling, ("cat", "dog"), ("nose",))
    old = heads(network.layers, genome.sample)[0]
    new = heads(replace_heads(network, ["Dog", "bird"], []), genome.sample)[0]
    np.testing.assert_allclose(new[:, :5], old[:, [0, 1, 2, 3, 5]], atol=1e-5)
    assert (new[:, 5] < -4).all()


def test_calibration_does_not_pile_up_over_rounds_of_training(genome):
    network = ConvNet(genome.layers, genome.scaling, ("cat", "dog"), ("nose",))
    rounds = [heads(network.layers, genome.sample)[0]]
    for _ in range(4):
        stored = ConvNetIndividual(network, cost=0, map50=0, slope=3, offset=1).calibrated_network()
        network = replace(network, layers=replace_heads(stored, ("cat", "dog"), ("nose",)))
        rounds.append(heads(network.layers, genome.sample)[0])
    first, second, *_, last = (odds[:, 4].ravel() for odds in rounds)
    assert last.std() == pytest.approx(second.std(), rel=0.01)
    assert np.corrcoef(first, last)[0, 1] > 0.999
