"""All that training a network takes. A pool's workers each hold one workshop."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from facefront.base.arrays import Int64Array
from facefront.compute.threads import shared_threads
from facefront.convnet.model import ConvNet, Scaling
from facefront.convnet.training.learning import Learner, decayed, one_torch_thread
from facefront.convnet.training.mosaic import Augmentation, Mosaics
from facefront.convnet.training.operators import OPERATORS, Genome, narrowed
from facefront.convnet.training.picture_cache import PictureCache
from facefront.convnet.training.validation import Member, Validation
from facefront.evolution.loop import OffspringPlan

BATCH_PIXELS = 400_000

_FOUNDER_RATE, _CHILD_RATE = 0.012, 0.003
_WHOLE_SHARE = 0.3  # of a child's canvases


@dataclass(frozen=True, eq=False)
class Workshop:
    """`median_size` is the objects', in the pixels of the first network."""

    cache: PictureCache
    validation: Validation
    augmentation: Augmentation
    class_counts: Int64Array
    median_size: float

    @property
    def epoch(self) -> float:
        """The pixels of all the training pictures, as the first network sees them."""
        scale = self.cache.scaling.scale
        return sum(p.width * p.height * scale(p.height, p.width) ** 2 for p in self.cache.pictures)

    def mosaics(self, scaling: Scaling, rng: np.random.Generator, pixels: int) -> Mosaics:
        """A supply of batches of about so many `pixels`, for one thread."""
        facts = self.augmentation, self.class_counts, self.median_size
        return Mosaics(self.cache, scaling, *facts, pixels, rng)

    @one_torch_thread()
    def found(self, order: tuple[ConvNet, float, np.random.Generator], seconds: float) -> Member:
        """Prune a network to a share of its channels, and train it."""
        network, share, rng = order
        genome = narrowed(self._genome(network, rng), share)
        return self._trained(network, genome, rng, _FOUNDER_RATE, seconds)

    @one_torch_thread()
    def raise_child(self, birth: OffspringPlan[Member], seconds: float) -> Member:
        """Mutate a parent, and train the child from the weights that it inherits."""
        network = birth.parent.network
        genome = birth.mutate(self._genome(network, birth.rng), OPERATORS)
        return self._trained(network, genome, birth.rng, _CHILD_RATE, seconds)

    def _genome(self, network: ConvNet, rng: np.random.Generator) -> Genome:
        sample = self.mosaics(network.scaling, rng, BATCH_PIXELS).draw().pixels
        return Genome(network.layers, network.scaling, sample)

    def _trained(
        self, parent: ConvNet, genome: Genome, rng: np.random.Generator, rate: float, seconds: float
    ) -> Member:
        end = time.monotonic() + seconds
        supplies: Sequence[Mosaics] = [self.mosaics(genome.scaling, rng, BATCH_PIXELS // 2)]
        learner = Learner(genome.layers, supplies, shared_threads(1))
        while (left := end - time.monotonic()) > 0:
            learner.step(decayed(rate, 1 - left / seconds), _WHOLE_SHARE)
        return self.validation.rate(
            replace(parent, layers=learner.layers(), scaling=genome.scaling)
        )
