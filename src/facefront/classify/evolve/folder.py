"""What `evolve` and `study` share: from DATA to an experiment, and from a front to its files."""

import math
import warnings
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from facefront.base.arrays import Array
from facefront.base.errors import InputError, OnError
from facefront.base.names import format_names, match_name
from facefront.base.progress import Progress
from facefront.classify.classifier import Classifier, Inputs
from facefront.classify.framing import AsGiven, read_windows
from facefront.classify.holdout import write_split
from facefront.data.dataset import Dataset, require_readable
from facefront.network.estimator import ParetoNetClassifier
from facefront.network.experiment import Samples, classes_in, draw_split, experiment_for
from facefront.network.front import FittedFront, RatedNetwork
from facefront.network.recipe import Recipe
from facefront.runs.folder import Run
from facefront.runs.models import save
from facefront.runs.plain import from_plain

_LARGEST_UNSCALED = 32 * 32  # pixels; larger pictures shrink to the paper's size
_PAPER_PIXELS = 20 * 20


@dataclass(frozen=True)
class Options:
    """All that decides the outcome besides the data. `window` is (height, width)."""

    recipe: Recipe
    window: tuple[int, int] | None = None
    positive: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.seed, int | np.integer) and self.seed >= 0):
            raise InputError(f"`seed` must be a whole number, 0 or more, not {self.seed!r}")

    @classmethod
    def of(
        cls,
        stored: dict[str, Any] | None,
        window: tuple[int, int] | None,
        positive: object,
        seed: int | None,
        **recipe: Any,
    ) -> "Options":
        """From a user's arguments. None stands for the `stored` run's value, or the default."""
        if stored is None:
            earlier = cls(Recipe.of(**recipe))
        else:
            own = {field.name: stored.get(field.name) for field in fields(cls)}
            earlier = from_plain(own, cls, "the checkpoint's settings")
            earlier = replace(earlier, recipe=earlier.recipe.changed(**recipe))
        given = {
            "window": window,
            "positive": None if positive is None else str(positive),
            "seed": seed,
        }
        changes: dict[str, Any] = {
            name: value for name, value in given.items() if value is not None
        }
        return replace(earlier, **changes)


class Prepared:
    """DATA ready for evolving: the rows `read`, their `experiment`, and a model's `inputs`."""

    def __init__(
        self,
        dataset: Dataset,
        options: Options,
        on_error: OnError,
        jobs: int | None,
        progress: Progress,
    ) -> None:
        self._dataset, self._options = dataset, options
        if dataset.has_continuous_labels:
            raise InputError(
                f"the labels of {dataset.source} are quantities, and networks tell classes apart: "
                "name another column with `label`, or regress with tune"
            )
        classes = classes_in(dataset.labels(), options.recipe)
        positive = _positive_class(options.positive, classes, dataset)
        if dataset.features is None:
            framing = AsGiven(options.window or _usual_window(dataset))
            rows, windows = read_windows(
                dataset, framing, jobs=jobs, on_error=on_error, progress=progress
            )
            require_readable(dataset, len(rows))
            self.inputs = Inputs(dataset.roles, framing=framing, positive=positive)
            self.read = read = dataset.take(rows)
            pixels = windows.reshape(len(windows), math.prod(framing.shape))
            samples = Samples(pixels, read.labels(), framing.shape, read.splits, read.groups)
        elif options.window is not None:
            raise InputError(f"`window` resizes pictures, and {dataset.source} is a table")
        else:
            labels, groups, self.read = dataset.labels(), dataset.groups, dataset
            split = draw_split(labels, dataset.splits, groups, options.recipe, options.seed)
            self.inputs = Inputs.of_table(dataset.take(np.isin(split, ("train", "val"))), positive)
            rows, table = self.inputs.prepare(dataset)
            assert self.inputs.encoding is not None
            samples = Samples(table, labels, None, split, groups, self.inputs.encoding.sources)
        self.experiment = experiment_for(samples, options.recipe, options.seed)
        self._split = np.full(len(dataset), "unused")
        self._split[rows] = self.experiment.split

    def write_front(self, run: Run, front: list[RatedNetwork]) -> dict[str, Any]:
        """Write the chosen model, each network and the split. Gives their part of the summary."""
        fitted, cost = self.experiment.conclude(front), self._options.recipe.cost
        folder = run.folder / "front"
        folder.mkdir(exist_ok=True)
        for stale in folder.glob("hidden*-weights*.safetensors"):  # of a run now taken further
            stale.unlink()
        entries = []
        for index, rated in enumerate(front):
            ending = f"-{cost}{rated.cost:.0f}" if cost in ("bytes", "inputs") else ""
            name = f"hidden{rated.hidden}-weights{rated.weights}{ending}.safetensors"
            save(self._classifier(fitted.only(index)), folder / name)
            file = {"file": f"{folder.name}/{name}"}
            entries.append(rated.summary() | rated.firmware_summary() | file)
        save(self._classifier(fitted), run.model_path)
        write_split(run.folder, self._dataset, self._split)
        shape = fitted.preprocessing.shape
        return {
            "chosen": entries[fitted.chosen],
            "front": entries,
            "classes": fitted.classes,
            "positive": self.inputs.positive,
            "window": shape and {"width": shape[1], "height": shape[0]},
            "baseline_error": self.experiment.guessing_error("extern"),
        }

    def _classifier(self, fitted: FittedFront) -> Classifier:
        parameters = self._options.recipe.parameters()
        model = ParetoNetClassifier(**parameters, random_state=self._options.seed)
        model._fitted, model.n_features_in_ = fitted, fitted.preprocessing.inputs
        return Classifier(model, self.inputs)


def _positive_class(named: str | None, classes: Array, dataset: Dataset) -> str | None:
    names = [str(name) for name in classes.tolist()]
    if len(names) > 2:
        if named is not None:
            raise InputError(
                f"`positive` is for two classes, and {dataset.source} has {len(names)}"
            )
        return None
    if named is not None:
        if (found := match_name(named, names)) is None:
            raise InputError(
                f"{dataset.source} has no class {named!r}; it has {format_names(names)}"
            )
        return found
    if names in (["0", "1"], ["-1", "1"]):
        return "1"
    if dataset.has_pictures:
        warnings.warn(
            f"to use the model with detect, say with `positive` which of {format_names(names)} to find",
            stacklevel=2,
        )
    return None


def _usual_window(dataset: Dataset) -> tuple[int, int]:
    """The shape of the boxes or else of the first picture, shrunk if it is large."""
    if dataset.boxes is not None and not np.isnan(dataset.boxes).all():
        width, height = np.nanmedian(dataset.boxes[:, 2:], axis=0)
    else:
        unreadable = list[Exception]()
        if (first := next(dataset.pictures(unreadable.append), None)) is None:
            raise unreadable[0]
        height, width = first[1].shape
    area = height * width
    scale = 1.0 if area <= _LARGEST_UNSCALED else math.sqrt(_PAPER_PIXELS / area)
    return max(1, round(height * scale)), max(1, round(width * scale))
