"""The order of a cascade's training: each stage, the verifier's rounds, then the last threshold.

Every step draws from a generator of its own, so a resumed run mines the same negatives again,
and checkpoints need not hold them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from facefront.base.arrays import Float64Array
from facefront.base.errors import InputError
from facefront.base.progress import Progress, ignore_progress
from facefront.cascade.model import Cascade, Stage, Verifier
from facefront.cascade.pyramid import WHOLE_IMAGE
from facefront.cascade.training import examples, stages
from facefront.cascade.training.context import CascadeContext, CascadeSettings
from facefront.cascade.training.examples import NegativeMiner
from facefront.cascade.training.images import TrainingImage, default_window, train_val_split
from facefront.cascade.training.results import CascadeValidation
from facefront.cascade.training.stages import STAGE_DESIGNS, TrainedStage
from facefront.cascade.training.verifier import fit_verifier, init_verifier, lower_quartile_logit
from facefront.compute.threads import ThreadGroup, shared_threads
from facefront.detection.boxes import match_boxes
from facefront.detection.detections import confidence_to_score

_MATCH_IOU = 0.5  # with a true box, from which a detection is right
_FALSE_PER_MEGAPIXEL = 0.5  # false detections that the default threshold allows
_MIN_CONFIDENCE = 0.5  # of the default threshold
_ROUNDS = ((0.0, 0.12), (0.12, 0.35), (0.35, 0.65), (0.65, 1.0))  # spans of the verifier's schedule
_MAX_WINDOW_PIXELS = 200_000_000  # of each class: 0.8 GB
_MIN_NEGATIVES = 50  # windows; with fewer, no further stage is trained
_PASS_RATE_SAMPLE = 5000  # windows on which the last stage's final pass rate is measured
_SPLIT, _VALIDATION, _STAGE, _MINING, _VERIFIER, _TIGHTENING = range(6)  # random streams


@dataclass(frozen=True)
class CascadeState:
    """A checkpoint of training: the finished stages, and the verifier after each finished round."""

    stages: tuple[TrainedStage, ...] = ()
    verifiers: tuple[Verifier, ...] = field(default=(), metadata={"stored_as": "judges"})

    def __post_init__(self) -> None:
        """Raise `InputError` if there are more stages or verifier rounds than training has."""
        if len(self.stages) > len(STAGE_DESIGNS) or len(self.verifiers) > len(_ROUNDS):
            raise InputError("the state has more steps than training does")


class FalsePositive(NamedTuple):
    """A detection in a held-out image that matches no true box."""

    score: float
    image: TrainingImage
    box: Float64Array


class CascadeTrainer:
    """Trains the parts of a cascade. Each method skips the steps that `state` already holds."""

    def __init__(
        self,
        images: Sequence[TrainingImage],
        settings: CascadeSettings,
        threads: ThreadGroup,
        state: CascadeState | None = None,
        on_step: Callable[[CascadeState], None] = lambda _: None,
        progress: Progress = ignore_progress,
    ) -> None:
        """Choose the window, split the images, and cut out the objects to train and validate on.

        `state` is a checkpoint to resume from, if any. `on_step` is called with each new one.
        """
        self.state, self._on_step, self._seed = state or CascadeState(), on_step, settings.seed
        window = settings.window or default_window(images)
        train, val = train_val_split(images, self._make_rng(_SPLIT))
        self.context = CascadeContext(settings, window, train, val, threads, progress)
        progress("Cutting out the objects", 0, None, "")
        self._positives = examples.extract_positives(self.context)
        self._val_windows = stages.sample_val_windows(self.context, self._make_rng(_VALIDATION))

    def train_stages(self) -> None:
        """Train each stage on the negatives that pass those before it, and add it to `state`."""
        if self.state.verifiers:
            return
        context, val_windows = self.context, self._val_windows
        max_count = _MAX_WINDOW_PIXELS // (context.window[0] * context.window[1])
        count = max(min(context.scale_budget(60_000, 250_000), max_count), 4 * _MIN_NEGATIVES)
        for index in range(len(STAGE_DESIGNS)):
            if index == len(self.state.stages):
                rng = self._make_rng(_STAGE, index)
                epochs = 12 if index else 2  # with no stage to filter them, more would only repeat
                negatives = NegativeMiner(context, self._stages, count, epochs, rng).mine_windows()
                if len(negatives) < _MIN_NEGATIVES:
                    break
                positives = examples.sample_positive_windows(context, self._positives, count, rng)
                windows = stages.WindowDataset(positives, negatives)
                trained = stages.train_stage(context, index, windows, val_windows, rng)
                self._save_state(replace(self.state, stages=(*self.state.stages, trained)))
            val_windows = val_windows.filter(self._stages[index])

    def train_verifier(self) -> Verifier:
        """Train the cascade's final convnet in rounds, each after mining its false positives."""
        if len(self.state.verifiers) == len(_ROUNDS):
            return self.state.verifiers[-1]
        context, positives = self.context, self._positives
        count, epochs = context.scale_budget(30_000, 120_000), context.scale_budget(4, 12)
        verifier, negatives = init_verifier(context.crop_shape, self._make_rng(_VERIFIER)), []
        for index, span in enumerate(_ROUNDS):
            rng = self._make_rng(_MINING, index)
            miner = NegativeMiner(context, self._stages, count, epochs, rng)
            if index == 0:
                mined = _mine_first_negatives(miner)
            else:
                max_logit = lower_quartile_logit(context, verifier, positives, rng)
                mined = miner.mine_patches(verifier, max_logit)
            if len(mined.boxes):
                negatives.append(mined)
            if index == len(self.state.verifiers):
                rng = self._make_rng(_VERIFIER, index + 1)
                verifier = fit_verifier(context, verifier, positives, negatives, span, rng)
                self._save_state(replace(self.state, verifiers=(*self.state.verifiers, verifier)))
            verifier = self.state.verifiers[index]
        return verifier

    def finalize_stages(self) -> tuple[TrainedStage, ...]:
        """Return the stages for use, with a stricter threshold on the last.

        A lenient last stage gave the verifier, the final convnet, more to learn from, but would
        slow down scans.
        """
        val_windows, rng = self._val_windows, self._make_rng(_TIGHTENING)
        for stage in self._stages:
            val_windows = val_windows.filter(stage)
        miner = NegativeMiner(self.context, self._stages, _PASS_RATE_SAMPLE, epochs=1, rng=rng)
        *earlier, last = self.state.stages
        return *earlier, stages.raise_threshold(last, val_windows, miner.mine_windows())

    @property
    def _stages(self) -> list[Stage]:
        """The stages that have been trained so far."""
        return [trained.stage for trained in self.state.stages]

    def _save_state(self, state: CascadeState) -> None:
        """Make `state` the current one, and pass it to `on_step` for a checkpoint."""
        self.state = state
        self._on_step(state)

    def _make_rng(self, *stream: int) -> np.random.Generator:
        """Create the random generator of one training step, from the seed and the step's key."""
        return np.random.default_rng([self._seed, *stream])


def calibrate_threshold(
    context: CascadeContext, cascade: Cascade
) -> tuple[Cascade, CascadeValidation, list[FalsePositive]]:
    """Set the default threshold, to allow one false detection in two held-out megapixels.

    Returns the cascade with that threshold, its results on the held-out images, and its false
    positives there at any score, highest first.
    """
    images = context.val_images
    # A close-up may show other objects at its edges, which nobody boxed.
    counted = {image for image in images if not image.is_close_up} or set(images)
    true_scores, false_positives = [], []
    results = context.threads.imap(
        lambda image: cascade.scan(image.read(), WHOLE_IMAGE, shared_threads(1)), images
    )
    for image, (boxes, scores) in zip(images, results, strict=True):
        is_true = match_boxes(boxes, image.boxes, _MATCH_IOU)
        true_scores += scores[is_true].tolist()
        if image in counted:
            wrong = np.flatnonzero(~is_true)
            false_positives += [FalsePositive(scores[k], image, boxes[k]) for k in wrong]
    false_positives.sort(key=lambda detection: -detection.score)

    megapixels = sum(image.n_pixels for image in counted) / 1e6
    threshold = confidence_to_score(_MIN_CONFIDENCE)
    if true_scores and (excess := false_positives[int(_FALSE_PER_MEGAPIXEL * megapixels) :]):
        # An unboxed object must not raise it so far that over a tenth of the true ones are lost.
        ceiling = np.quantile(true_scores, 0.1)
        threshold = max(threshold, float(min(excess[0].score + 1e-3, ceiling)))
    n_objects = sum(len(image.boxes) for image in images)
    recall = sum(score >= threshold for score in true_scores) / n_objects
    n_false = sum(bool(detection.score >= threshold) for detection in false_positives)
    validation = CascadeValidation(n_objects, recall, len(counted), megapixels, n_false)
    return replace(cascade, threshold=threshold), validation, false_positives


def _mine_first_negatives(miner: NegativeMiner) -> examples.Patches:
    """Mine the stages' false positives. If there are very few, add unfiltered background."""
    mined, min_count = miner.mine_patches(), miner.count // 20 + 1
    if len(mined.boxes) >= min_count:
        return mined
    accept_all = replace(miner.stages[0], threshold=-1e9)
    unfiltered = replace(miner, stages=[accept_all], count=min_count, epochs=1).mine_patches()
    return examples.concatenate_patches([mined, unfiltered])
