"""The public `train_detector`, for both kinds of detector."""

import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from facefront.base.errors import InputError
from facefront.base.options import takes_options
from facefront.data.boxes import read_boxes
from facefront.detection.options import CASCADE_ONLY, CONVNET_ONLY, TrainDetectorOptions
from facefront.detection.registry import training_module


@takes_options(TrainDetectorOptions)
def train_detector(options: TrainDetectorOptions) -> Any:
    """Train a detector, and write it to a run folder. `facefront.load(out)` gives the `Detector`.

    With `data` it is a convolutional detector, in color and of any number of classes. That needs
    PyTorch, and it trains against the clock, so two runs with one seed still differ. With
    `positives` it is the first paper's cascade: gray, rigid and of one class.

    Returns
    -------
    Result
        What ``summary.json`` holds, as attributes and as keys. For `data` it is a `ConvNetResult`,
        with ``map50``, ``by_class``, ``front`` and ``verdict``.

    Examples
    --------
    >>> from PIL import Image
    >>> from facefront import load, train_detector
    >>> with open("boxes.csv", "w") as boxes:
    ...     print("file,x,y,width,height,class", file=boxes)
    ...     for k in range(8):
    ...         image = Image.new("RGB", (96, 96), "gray")
    ...         image.paste("red", (8 * k, 20, 8 * k + 30, 50))
    ...         image.save(f"{k}.png")
    ...         print(f"{k}.png,{8 * k},20,30,30,square", file=boxes)
    >>> result = train_detector("boxes.csv", "squares", minutes=0.02)
    >>> load("squares").class_names
    ('square',)
    """
    start_time = time.monotonic()
    if (options.data is None) == (options.positives is None):
        raise InputError(
            "give either `data`, for a convolutional detector, or `positives`, for a cascade"
        )
    if options.out is None:
        raise InputError("give `out`, the folder to write")
    needed = "data" if options.data is None else "positives"
    for name in CONVNET_ONLY if options.data is None else CASCADE_ONLY:
        if getattr(options, name) != getattr(TrainDetectorOptions, name):  # its default
            raise InputError(f"`{name}` applies only to training from `{needed}`")
    if options.data is None:
        return training_module("cascade").train_cascade(options, Path(options.out))

    if find_spec("torch") is None:
        raise InputError("training needs PyTorch: run pip install '.[train]' in facefront's folder")
    options.progress("Reading the labels")
    dataset = read_boxes(options.data, label=options.label, on_error=options.on_error)
    if options.classes:
        dataset = dataset.select(_split_class_names(options.classes, dataset.class_names))
    if options.on_data is not None:
        options.on_data(str(dataset))
    convnet = training_module("convnet")
    return convnet.train_from_options(dataset, Path(options.out), options, start_time)


def _split_class_names(classes: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """Split comma-separated class names, except where a whole text is itself a `known` name."""
    texts = [classes] if isinstance(classes, str) else [*map(str, classes)]
    parts = [part for text in texts for part in ([text] if text in known else text.split(","))]
    return [part.strip() for part in parts if part.strip()]
