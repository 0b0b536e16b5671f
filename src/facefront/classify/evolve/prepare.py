"""What `evolve` and `study` share: preparing the data for a search, and saving its front."""

import math
import warnings
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np

from facefront.base.arrays import Array
from facefront.base.errors import InputError
from facefront.base.names import format_names, match_name
from facefront.classify.classifier import Classifier, InputSchema
from facefront.classify.evolve.options import NetworkRunOptions
from facefront.classify.evolve.results import NetworkResult
from facefront.classify.framing import BoxFraming, read_windows
from facefront.classify.holdout import write_split
from facefront.data.dataset import Dataset, Roles, require_readable
from facefront.data.mirroring import depends_on_side
from facefront.data.options import ColumnOptions
from facefront.data.reading import read_data
from facefront.network.estimator import ParetoNetClassifier
from facefront.network.experiment import LabeledRows, check_classes, draw_split, make_experiment
from facefront.network.front import FittedFront, RatedNetwork
from facefront.network.options import NetworkSettings
from facefront.runs.folder import Run
from facefront.runs.models import save

_MAX_UNSCALED_PIXELS = 32 * 32  # pixels; larger images shrink to the paper's size
_PAPER_PIXELS = 20 * 20


@dataclass(frozen=True)
class NetworkRunSettings:
    """Everything that decides a run's result besides the data. `window` is (height, width)."""

    network: NetworkSettings = field(metadata={"stored_as": "recipe"})
    window: tuple[int, int] | None = None
    positive: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        """Raise `InputError` unless the seed is an integer of 0 or more."""
        if not (isinstance(self.seed, int | np.integer) and self.seed >= 0):
            raise InputError(f"`seed` must be a whole number, 0 or more, not {self.seed!r}")

    def updated(self, options: NetworkRunOptions) -> "NetworkRunSettings":
        """Return a copy with the window, positive class and seed of `options`, where given."""
        return NetworkRunSettings(
            self.network,
            options.window or self.window,
            self.positive if options.positive is None else str(options.positive),
            self.seed if options.seed is None else options.seed,
        )


def read_dataset(options: NetworkRunOptions) -> Dataset:
    """Read the labeled data that `options` names, using its column options."""
    columns = {option.name: getattr(options, option.name) for option in fields(ColumnOptions)}
    return read_data(options.data, Roles.given(**columns))


def summarize_network(rated: RatedNetwork, int8: bool = False) -> NetworkResult:
    """Return a network's entry in the summary; with `int8`, also its firmware sizes and errors."""
    entry = NetworkResult(rated.hidden, rated.weights, rated.error)
    if not int8:
        return entry
    return replace(entry, bytes=rated.bytes, inputs=rated.inputs, int8_error=rated.int8_error)


class PreparedData:
    """A data set made ready for a search.

    `readable` has the rows that could be read, and `experiment` their split and preprocessing.
    `inputs` says how a saved model gets its features from a table or an image.
    """

    def __init__(
        self, dataset: Dataset, settings: NetworkRunSettings, options: NetworkRunOptions
    ) -> None:
        """Read a data set's images as windows, or encode its table, and set up the experiment.

        Raises `InputError` for continuous labels, or for a window size given with a table.
        """
        self._dataset, self._settings = dataset, settings
        if dataset.has_continuous_labels:
            raise InputError(
                f"the labels of {dataset.source} are quantities, and networks tell classes apart: "
                "name another column with `label`, or regress with tune"
            )
        classes = check_classes(dataset.labels(), settings.network)
        if settings.network.augment and depends_on_side(classes):
            settings = self._settings = replace(
                settings, network=replace(settings.network, mirror=False)
            )
        positive = _positive_class(settings.positive, classes, dataset)
        if dataset.features is None:
            framing = BoxFraming(settings.window or _default_window(dataset))
            rows, windows = read_windows(
                dataset,
                framing,
                jobs=options.jobs,
                on_error=options.on_error,
                progress=options.progress,
            )
            require_readable(dataset, len(rows))
            self.inputs = InputSchema(dataset.roles, framing=framing, positive=positive)
            self.readable = read = dataset.take(rows)
            pixels = windows.reshape(len(windows), math.prod(framing.shape))
            samples = LabeledRows(pixels, read.labels(), framing.shape, read.splits, read.groups)
        elif settings.window is not None:
            raise InputError(f"`window` resizes images, and {dataset.source} is a table")
        else:
            labels, groups, self.readable = dataset.labels(), dataset.groups, dataset
            split = draw_split(labels, dataset.splits, groups, settings.network, settings.seed)
            self.inputs = InputSchema.from_table(
                dataset.take(np.isin(split, ("train", "val"))), positive
            )
            rows, table = self.inputs.prepare(dataset)
            assert self.inputs.encoding is not None
            samples = LabeledRows(table, labels, None, split, groups, self.inputs.encoding.sources)
        self.experiment = make_experiment(samples, settings.network, settings.seed)
        self._split = np.full(len(dataset), "unused")
        self._split[rows] = self.experiment.split

    def write_front(self, run: Run, front: list[RatedNetwork]) -> dict[str, Any]:
        """Save the chosen model, each network of the Pareto `front` and the split in `run`.

        Returns the fields of the summary that describe them.
        """
        fitted, cost = self.experiment.fit_front(front), self._settings.network.cost
        folder = run.folder / "front"
        folder.mkdir(exist_ok=True)
        for stale in folder.glob("hidden*-weights*.safetensors"):  # of a run now taken further
            stale.unlink()
        entries = []
        for rated in front:
            ending = f"-{cost}{rated.cost:.0f}" if cost in ("bytes", "inputs") else ""
            name = f"hidden{rated.hidden}-weights{rated.weights}{ending}.safetensors"
            save(self._classifier(replace(fitted, front=(rated,), chosen=0)), folder / name)
            entries.append(replace(summarize_network(rated, int8=True), file=f"front/{name}"))
        save(self._classifier(fitted), run.model_path)
        write_split(run.folder, self._dataset, self._split)
        shape = fitted.preprocessing.shape
        return {
            "chosen": entries[fitted.chosen],
            "front": entries,
            "classes": fitted.classes,
            "positive": self.inputs.positive,
            "window": shape and {"width": shape[1], "height": shape[0]},
            "baseline_error": self.experiment.baseline_error("extern"),
        }

    def _classifier(self, fitted: FittedFront) -> Classifier:
        """Wrap fitted networks as a `Classifier` that takes the original tables or images."""
        parameters = asdict(self._settings.network)
        del parameters["max_cost_unit"]
        model = ParetoNetClassifier(**parameters, random_state=self._settings.seed)
        model._fitted, model.n_features_in_ = fitted, fitted.preprocessing.inputs
        return Classifier(model, self.inputs)


def _positive_class(requested: str | None, classes: Array, dataset: Dataset) -> str | None:
    """Return the class that a detector should look for: the `requested` one, "1", or None."""
    names = [str(name) for name in classes.tolist()]
    if len(names) > 2:
        if requested is not None:
            raise InputError(
                f"`positive` is for two classes, and {dataset.source} has {len(names)}"
            )
        return None
    if requested is not None:
        if (match := match_name(requested, names)) is None:
            raise InputError(
                f"{dataset.source} has no class {requested!r}; it has {format_names(names)}"
            )
        return match
    if names in (["0", "1"], ["-1", "1"]):
        return "1"
    if dataset.has_images:
        warnings.warn(
            "to use the model with detect, say with `positive` "
            f"which of {format_names(names)} to find",
            stacklevel=2,
        )
    return None


def _default_window(dataset: Dataset) -> tuple[int, int]:
    """Return the (height, width) of the median box or the first image, shrunk if it is large."""
    if dataset.boxes is not None and not np.isnan(dataset.boxes).all():
        width, height = np.nanmedian(dataset.boxes[:, 2:], axis=0)
    else:
        unreadable = list[Exception]()
        if (first := next(dataset.iter_images(unreadable.append), None)) is None:
            raise unreadable[0]
        height, width = first[1].shape
    area = height * width
    scale = 1.0 if area <= _MAX_UNSCALED_PIXELS else math.sqrt(_PAPER_PIXELS / area)
    return max(1, round(height * scale)), max(1, round(width * scale))
