"""The public `train_detector`, for both kinds of detector."""

import os
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.progress import Progress, ignore_progress
from facefront.convnet.model import ConvNet
from facefront.data.boxes import read_boxes
from facefront.detection.detector import Detector, load_model

PathLike = str | os.PathLike[str]

USUAL_MINUTES = 10.0
FROM_NOTHING = "nothing"


def train_detector(
    data: PathLike | None = None,
    out: PathLike | None = None,
    *,
    minutes: float | None = None,
    start_from: PathLike | Detector | None = None,
    classes: str | Sequence[str] | None = None,
    max_cost: float | None = None,
    input_size: int | None = None,
    int8: bool = False,
    scheduler: Any = None,
    on_data: Callable[[str], None] | None = None,
    positives: PathLike | Sequence[PathLike] | None = None,
    backgrounds: PathLike | None = None,
    window: tuple[int, int] | None = None,
    generations: int | None = None,
    effort: float | None = None,
    positive: str | None = None,
    mirror: bool = True,
    label: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    resume: bool = False,
    on_error: OnError = raise_error,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    """Train a detector, and write it to a run folder. `facefront.load(out)` gives the `Detector`.

    With `data` it is a convolutional detector, in colour and of any number of classes. That needs
    PyTorch. With `positives` it is the first paper's cascade: grey, rigid and of one class.

    Parameters
    ----------
    data : path
        A Pascal VOC, YOLO or COCO folder, or a CSV of boxes. Its validation split picks the model,
        and its test split only reports. With no validation split, 15% of the pictures serve.
    out : path
        The folder for the model, ``summary.json``, ``report.html`` and the checkpoint.
    minutes : float, optional
        The time for the whole call; 10 by default. It may be raised on resuming.
    start_from : path, name or Detector, optional
        A convolutional detector to fine-tune, also to other classes, or "nothing". By default
        the shipped face detector, unless the objects are too small for its strides.
    classes : list of str, optional
        The classes to learn; the others are background. By default all.
    max_cost : float, optional
        The most multiply-adds for a typical picture. By default the model is the most accurate
        member of the front that is under 1 MB.
    input_size : int, optional
        The pixels of a picture's longer side, as the network sees it. By default it follows from
        the sizes of the boxes.
    int8 : bool
        The models compute in bytes, which is over twice as fast on a CPU with VNNI, and a little
        less exact. It may change on resuming.
    scheduler : str or distributed.Client, optional
        A Dask cluster on which to train the children.
    on_data : callable, optional
        Is given a description of what was read, before training starts.
    positives : path or list of paths
        For a cascade: pictures with boxes or landmarks, or folders of crops.
    backgrounds : path, optional
        For a cascade: pictures without the object. Crops need them.
    window : (height, width), optional
        For a cascade: the smallest object; by default 400 pixels in the boxes' median shape.
    generations : int, optional
        For a cascade: of each stage's evolution; 40 by default, and 0 keeps the hand-designed ones.
    effort : float, optional
        For a cascade: scales the mining and training; 1 by default, and 0.1 is a quick try.
    positive : str, optional
        For a cascade: of several classes, the one to detect.
    mirror : bool
        False if a mirrored object, such as a letter or an arrow, is another object.
    label : str, optional
        A CSV's column of classes.
    seed : int
        Decides every random choice. A convolutional detector trains against the clock, so two
        runs still differ.
    jobs : int, optional
        Threads; all cores by default.
    resume : bool
        Go on from the checkpoint in `out`.
    on_error : callable
        Is given the error of each picture that cannot be read. If it returns, the picture is left
        out. By default the error is raised.
    progress : callable
        Is called with ``(stage, done, total, note)`` as the work goes on.

    Returns
    -------
    dict
        What ``summary.json`` holds. For `data`: ``map50``, ``by_class``, ``front``, ``verdict``.

    Examples
    --------
    >>> from PIL import Image
    >>> from facefront import load, train_detector
    >>> with open("boxes.csv", "w") as boxes:
    ...     print("file,x,y,width,height,class", file=boxes)
    ...     for k in range(8):
    ...         picture = Image.new("RGB", (96, 96), "grey")
    ...         picture.paste("red", (8 * k, 20, 8 * k + 30, 50))
    ...         picture.save(f"{k}.png")
    ...         print(f"{k}.png,{8 * k},20,30,30,square", file=boxes)
    >>> summary = train_detector("boxes.csv", "squares", minutes=0.02)
    >>> load("squares").class_names
    ('square',)
    """
    began = time.monotonic()
    if (data is None) == (positives is None):
        raise InputError(
            "give either `data`, for a convolutional detector, or `positives`, for a cascade"
        )
    if out is None:
        raise InputError("give `out`, the folder to write")
    shared: dict[str, Any] = {"jobs": jobs, "resume": resume, "progress": progress}
    if positives is not None:
        _refuse("data", minutes=minutes, start_from=start_from, classes=classes, int8=int8 or None)
        _refuse("data", max_cost=max_cost, input_size=input_size, scheduler=scheduler)
        from facefront.cascade.training.run import CascadeSettings, train_cascade

        options = CascadeSettings(
            window,
            mirror,
            CascadeSettings.generations if generations is None else generations,
            CascadeSettings.effort if effort is None else effort,
            label,
            positive,
            seed,
        )
        paths = [positives] if isinstance(positives, str | os.PathLike) else positives
        folder = None if backgrounds is None else Path(backgrounds)
        return train_cascade(
            [*map(Path, paths)], folder, Path(out), options, on_error=on_error, **shared
        )

    assert data is not None
    _refuse("positives", backgrounds=backgrounds, window=window, generations=generations)
    _refuse("positives", effort=effort, positive=positive)
    if find_spec("torch") is None:
        raise InputError("training needs PyTorch: run pip install '.[train]' in facefront's folder")
    source = _source(start_from)
    progress("Reading the labels")
    dataset = read_boxes(data, label=label, on_error=on_error)
    if classes:
        dataset = dataset.select(_names(classes, dataset.class_names))
    if on_data is not None:
        on_data(str(dataset))
    from facefront.convnet.training.mosaic import Augmentation
    from facefront.convnet.training.plan import TrainSettings, suits
    from facefront.convnet.training.run import train_convnet

    settings = TrainSettings(
        USUAL_MINUTES if minutes is None else minutes,
        Augmentation(mirror),
        max_cost,
        input_size,
        seed,
        int8,
    )
    if start_from is None and source is not None and not suits(source, dataset, settings):
        source = None
    return train_convnet(
        dataset, Path(out), settings, source, began=began, scheduler=scheduler, **shared
    )


def _refuse(needed: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"`{given[0]}` applies only to training from `{needed}`")


def _names(classes: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """A text that is not itself a class's name may list several, parted by commas."""
    texts = [classes] if isinstance(classes, str) else [*map(str, classes)]
    parts = [part for text in texts for part in ([text] if text in known else text.split(","))]
    return [part.strip() for part in parts if part.strip()]


def _source(start_from: PathLike | Detector | None) -> ConvNet | None:
    if str(start_from).casefold() == FROM_NOTHING:
        return None
    start_from = "default" if start_from is None else start_from
    model = start_from if isinstance(start_from, Detector) else load_model(start_from)
    if not (isinstance(model, Detector) and isinstance(model.model, ConvNet)):
        raise InputError(f"`start_from` needs a convolutional detector, and {start_from} is none")
    return model.model
