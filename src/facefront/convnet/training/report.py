"""What a run of `train-detector DATA` says of its detector: a verdict, and a page."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from facefront.base.names import format_names
from facefront.convnet.training.figures import labelled_samples, worst_mistakes
from facefront.data.boxes import BoxDataset, LabeledImage
from facefront.detection.metrics import Found
from facefront.reports.charts import BLUE, GRAY, INK, render_chart
from facefront.reports.page import Summary, render

_GRADES = (  # from each mAP50 up
    (0.85, "works well"),
    (0.6, "is usable, though it makes mistakes"),
    (0.3, "is too rough to rely on"),
    (0.0, "is not usable yet"),
)
_FEW_TESTED = 30  # objects
_FEW_BOXES = 150  # of a class, to train on
_FEW_PICTURES = 1000
_FEW_EPOCHS = 40
_LAG = 0.15  # of mAP50: a part that is this far behind has a fault of its own
_RISE = 0.05  # of mAP50, over the last third of the run


def verdict(summary: Summary) -> str:
    """One sentence on whether the detector is usable, and on what would help it most."""
    map50 = summary["map50"]
    if map50 is None:
        return (
            "The detector is untested, since the held-out pictures have no boxes; label some "
            "objects in them."
        )
    grade = next(words for least, words in _GRADES if map50 >= least)
    objects = _objects(summary["by_class"])
    basis = f"only {objects}" if objects < _FEW_TESTED else f"{objects:,}"
    basis += f" held-out object{'s' * (objects != 1)}"
    return f"The detector {grade} (mAP50 {map50:.2f} on {basis}); {next(_remedies(summary))}."


def _remedies(summary: Summary) -> Iterator[str]:
    """What would help, the likeliest first."""
    map50, data = summary["map50"], summary["data"]
    curve = [point for point in summary["curve"] if point["map50"] is not None]
    validated = curve[-1]["map50"] if curve else map50
    is_good = min(map50, validated) >= _GRADES[0][0]
    if summary["epochs"] < _FEW_EPOCHS and not is_good:
        times = round(summary["epochs"])
        seen = f"each picture only about {times} times" if times > 1 else "each picture about once"
        yield f"train for longer, since it saw {seen if times else 'only some of the pictures'}"
    if summary["split"] == "test" and validated - map50 > _LAG:
        yield (
            f"it scores {validated:.2f} in validation, so add training pictures that are more "
            "like the test pictures"
        )
    lagging = _lagging(summary["by_class"])
    if absent := [name for name in lagging if not data["boxes"][name].get("train")]:
        yield f"the training pictures have no {format_names(absent, most=3)}, so move some there"
    if rare := [name for name in lagging if data["boxes"][name].get("train", 0) < _FEW_BOXES]:
        yield f"label more of {format_names(rare, most=3)}, where it has few examples and does worst"
    earlier = [p["map50"] for p in curve if p["minutes"] <= 2 / 3 * curve[-1]["minutes"]]
    if earlier and validated - max(earlier) > _RISE:
        yield "train for longer, since it was still improving"
    sizes = summary["by_size"]
    if "small" in _lagging(sizes) and 10 * sizes["small"]["objects"] >= _objects(sizes):
        yield "it does worst on small objects, so closer or larger pictures would help"
    if lagging:
        yield f"it does worst on {format_names(lagging, most=3)}, so check those labels in the report"
    if (pictures := data["pictures"]["train"]) < _FEW_PICTURES:
        yield f"more labelled pictures than these {pictures:,} would help most"
    yield "look through its mistakes in the report for wrong or missing labels"


def _objects(figures: Summary) -> int:
    return sum(one["objects"] for one in figures.values())


def _lagging(figures: Summary) -> list[str]:
    """The classes or sizes that score well below the best, worst first."""
    scores = {name: one["map50"] for name, one in figures.items() if one["map50"] is not None}
    bar = max(scores.values(), default=0) - _LAG
    return sorted((name for name in scores if scores[name] < bar), key=scores.__getitem__)


def page(
    summary: Summary,
    folder: Path,
    dataset: BoxDataset,
    pictures: Sequence[LabeledImage],
    detections: Sequence[Found],
) -> str:
    """The run's report, as HTML that needs no other file.

    `pictures` are those that the summary's figures were measured on, and `detections` all the
    candidates in each, with the classes of `dataset`.
    """
    names = dataset.class_names
    return render(
        summary,
        folder,
        "train-convnet",
        samples=labelled_samples(dataset.splits.get("train", dataset.pictures), names),
        mistakes=worst_mistakes(pictures, detections, names, summary["confidence"]),
        skipped=dataset.skipped,
        tested=len(pictures),
        front_chart=render_chart(_draw_front, summary) if len(summary["front"]) > 1 else None,
        curve_chart=render_chart(_draw_curve, summary["curve"])
        if len(summary["curve"]) > 1
        else None,
    )


def _draw_front(axes: Axes, summary: Summary) -> None:
    points = np.array([(one["milliseconds"], one["map50"]) for one in summary["front"]], float)
    axes.plot(*points[points[:, 0].argsort()].T, "o-", color=BLUE, ms=5, lw=1.4)
    axes.plot(*points[summary["chosen"]], "o", ms=13, mfc="none", mec=INK, mew=1.4)
    axes.set(xlabel="Milliseconds a picture (the chosen one is ringed)", ylabel="mAP50")
    axes.set_xlim(left=0)


def _draw_curve(axes: Axes, curve: Sequence[Summary]) -> None:
    points = np.array([(one["minutes"], one["map50"], one["loss"]) for one in curve], float)
    minutes, map50, loss = points.T
    measured = np.isfinite(map50)
    axes.plot(minutes[measured], map50[measured], "o-", color=BLUE, ms=4, lw=1.6)
    axes.set(xlabel="Minutes", ylabel="mAP50 in validation (blue)", ylim=(0, 1))
    losses = axes.twinx()
    losses.plot(minutes, loss, color=GRAY, lw=1.4)
    losses.set(ylabel="Training loss (grey)", ylim=(0, None))
    losses.grid(visible=False)
    axes.figure.subplots_adjust(right=0.92)
