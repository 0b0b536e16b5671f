"""The verdict on a trained detector, and its HTML report: sample labels, worst errors and charts.

The page lays boxes over its images with CSS rather than drawing them in, so class names stay text.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.names import format_names
from facefront.data.boxes import BoxDataset, LabeledImage
from facefront.detection.boxes import pairwise_iou
from facefront.detection.detections import Detections
from facefront.detection.metrics import match_detections
from facefront.detection.results import ConvNetResult, SubsetPrecision
from facefront.media.images import read_rgb
from facefront.reports.charts import BLUE, GRAY, INK, render_chart
from facefront.reports.page import render
from facefront.reports.tiles import image_data_uri

_GRADES = (  # from each mAP50 up
    (0.85, "works well"),
    (0.6, "is usable, though it makes mistakes"),
    (0.3, "is too rough to rely on"),
    (0.0, "is not usable yet"),
)
_FEW_TEST_OBJECTS = 30
_FEW_TRAINING_BOXES = 150  # of a class
_FEW_TRAINING_IMAGES = 1000
_FEW_EPOCHS = 40
_MAP_GAP = 0.15  # a subset whose mAP50 is this far behind has a problem of its own
_MAP_RISE = 0.05  # over the last third of the run, if it was still improving

_SAMPLE_COUNT = 9
_SAMPLE_SIDE = 480  # pixels
_ERROR_COUNT = 12  # of each kind
_ERROR_SIDE = 200  # pixels
_MAX_ERRORS_PER_IMAGE = 2
_CROP_FACTOR = 2.0  # the side of an error's thumbnail over that of its box
_MATCH_IOU = 0.5
_NEARBY_IOU = 0.1
_LABEL_HUE = 120  # degrees
_DETECTION_HUE = 350
_HUE_STEP = 137  # between classes: the golden angle


class BoxOverlay(NamedTuple):
    """A box to lay over a thumbnail, as x, y, width and height in fractions of the thumbnail."""

    box: Sequence[float]
    name: str
    hue: int
    is_ignored: bool = False


class ReportThumbnail(NamedTuple):
    """An image or a crop of one, as a data URI, with its overlays and its caption."""

    uri: str
    overlays: Sequence[BoxOverlay]
    landmarks: Sequence[Sequence[float]]  # in fractions of the thumbnail
    caption: str
    path: Path


class ErrorAnalysis(NamedTuple):
    """A detector's errors at one confidence threshold: their counts, and the worst of them."""

    found_count: int
    missed_count: int
    causes: Counter[str]  # of the false positives
    misses: list[ReportThumbnail]
    false_positives: list[ReportThumbnail]


def write_verdict(result: ConvNetResult) -> str:
    """Say in one sentence whether the detector is usable, and what would improve it most."""
    if (map50 := result.map50) is None:
        return "The detector is untested: the held-out images have no boxes, so label some in them."
    grade = next(words for min_map50, words in _GRADES if map50 >= min_map50)
    objects = sum(subset.objects for subset in result.by_class.values())
    count = f"only {objects}" if objects < _FEW_TEST_OBJECTS else f"{objects:,}"
    score = f"mAP50 {map50:.2f} on {count} held-out {'object' if objects == 1 else 'objects'}"
    return f"The detector {grade} ({score}); {next(_suggest_remedies(result, map50))}."


def _suggest_remedies(result: ConvNetResult, map50: float) -> Iterator[str]:
    """Yield advice on improving a detector whose test score is `map50`, most promising first."""
    curve, sizes = result.curve, result.by_size
    validation_map50 = curve[-1].map50 if curve else map50
    if result.epochs < _FEW_EPOCHS and min(map50, validation_map50) < _GRADES[0][0]:
        epochs = round(result.epochs)
        seen = f"each image only about {epochs} times" if epochs > 1 else "each image about once"
        yield f"train for longer, since it saw {seen if epochs else 'only some of the images'}"
    if result.split == "test" and validation_map50 - map50 > _MAP_GAP:
        advice = "add training images that are more like the test images"
        yield f"it scores {validation_map50:.2f} in validation, so {advice}"
    weak = _weak_subsets(result.by_class)
    box_counts = {name: result.data["boxes"][name].get("train", 0) for name in weak}
    if absent := [name for name in weak if not box_counts[name]]:
        yield f"the training images have no {format_names(absent, 3)}, so move some there"
    if rare := [name for name in weak if box_counts[name] < _FEW_TRAINING_BOXES]:
        yield f"label more of {format_names(rare, 3)}, where it has few examples and does worst"
    earlier = [point.map50 for point in curve if point.minutes <= 2 / 3 * curve[-1].minutes]
    if earlier and validation_map50 - max(earlier) > _MAP_RISE:
        yield "train for longer, since it was still improving"
    objects = sum(subset.objects for subset in sizes.values())
    if "small" in _weak_subsets(sizes) and 10 * sizes["small"].objects >= objects:
        yield "it does worst on small objects, so closer or larger images would help"
    if weak:
        yield f"it does worst on {format_names(weak, 3)}, so check those labels in the report"
    if (image_count := result.data["pictures"]["train"]) < _FEW_TRAINING_IMAGES:
        yield f"more labeled images than these {image_count:,} would help most"
    yield "look through its mistakes in the report for wrong or missing labels"


def _weak_subsets(subsets: dict[str, SubsetPrecision]) -> list[str]:
    """Name the classes or sizes whose mAP50 is well below that of the best, worst first."""
    scores = {name: subset.map50 for name, subset in subsets.items() if subset.map50 is not None}
    threshold = max(scores.values(), default=0) - _MAP_GAP
    return sorted((name for name in scores if scores[name] < threshold), key=scores.__getitem__)


def render_page(
    result: ConvNetResult,
    folder: Path,
    dataset: BoxDataset,
    images: Sequence[LabeledImage],
    detections: Sequence[Detections],
) -> str:
    """Render the report of the run in `folder`, as HTML that needs no other file.

    `images` are those on which `result` was measured, and `detections` all the candidates in each.
    """
    return render(
        result,
        folder,
        "train-convnet",
        samples=sample_thumbnails(dataset.splits["train"], dataset.class_names),
        errors=analyze_errors(images, detections, dataset.class_names, result.confidence),
        skipped=dataset.skipped,
        front_chart=render_chart(_plot_front, result) if len(result.front) > 1 else None,
        curve_chart=render_chart(_plot_learning_curve, result) if len(result.curve) > 1 else None,
    )


def sample_thumbnails(
    images: Sequence[LabeledImage], names: Sequence[str]
) -> list[ReportThumbnail]:
    """Choose a few images that show as many classes as possible, and overlay their labels."""
    indices = np.unique(np.linspace(0, len(images) - 1, 500).astype(int))
    candidates = [images[index] for index in np.random.default_rng(0).permutation(indices)]
    times_shown, thumbnails = Counter[int](), []
    for _ in range(min(_SAMPLE_COUNT, len(candidates))):
        image = max(candidates, key=lambda im: sum(4.0 ** -times_shown[c] for c in set(im.classes)))
        candidates.remove(image)
        times_shown.update(set(image.classes))
        size = np.array([image.width, image.height])
        boxes, hues = image.boxes / np.tile(size, 2), (_LABEL_HUE + _HUE_STEP * image.classes) % 360
        labels = [names[index] for index in image.classes]
        overlays = list(map(BoxOverlay, boxes.tolist(), labels, hues.tolist(), image.ignored))
        points = (image.landmarks[np.isfinite(image.landmarks).all(axis=2)] / size).tolist()
        pixels = _read_or_blank(image.path)
        pixels.thumbnail((_SAMPLE_SIDE, _SAMPLE_SIDE))
        uri = image_data_uri(pixels, "jpeg")
        thumbnails.append(ReportThumbnail(uri, overlays, points, image.path.name, image.path))
    return thumbnails


def analyze_errors(
    images: Sequence[LabeledImage],
    detections: Sequence[Detections],
    names: Sequence[str],
    threshold: float,
) -> ErrorAnalysis:
    """Count the misses and false positives at a confidence `threshold`, and crop out the worst.

    The worst misses are those with the lowest confidence, and then the largest. The worst false
    positives are the most confident.
    """
    matches = match_detections(images, detections, [_MATCH_IOU])
    confidences, is_true = -np.expm1(-matches.scores), matches.true[0, 0]
    true_boxes = np.vstack([image.boxes for image in images])
    true_images = np.repeat(np.arange(len(images)), [len(image.boxes) for image in images])
    reached = np.zeros(len(true_boxes))  # the confidence of each object's detection
    reached[matches.claimed[0, 0, is_true]] = confidences[is_true]
    is_found = (reached >= threshold) & (reached > 0)
    missed = np.flatnonzero(matches.is_target[0] & ~is_found)
    missed = missed[np.lexsort((-true_boxes[missed, 2:].prod(axis=1), reached[missed]))]
    false = np.flatnonzero(matches.false[0, 0] & (confidences >= threshold))
    false = false[np.argsort(-confidences[false], kind="stable")]
    analysis = ErrorAnalysis(int(is_found.sum()), len(missed), Counter(), [], [])

    for index in _limit_per_image(missed, true_images):
        outcome = f"only {reached[index]:.2f}" if reached[index] else "not seen"
        caption = f"{names[matches.true_classes[index]]}: {outcome}"
        boxes = [(true_boxes[index], _LABEL_HUE)]
        analysis.misses.append(_crop_thumbnail(images[true_images[index]], boxes, caption))
    shown = _limit_per_image(false, matches.image_indices)
    for index in false.tolist():
        image, box = images[matches.image_indices[index]], matches.boxes[index]
        cause, rows = _diagnose(box, matches.classes[index], image)
        analysis.causes[cause] += 1
        if index in shown:
            why = f"labeled {names[image.classes[rows[0]]]}" if cause == "wrong class" else cause
            caption = f"{names[matches.classes[index]]} {confidences[index]:.2f}: {why}"
            boxes = [*((image.boxes[row], _LABEL_HUE) for row in rows), (box, _DETECTION_HUE)]
            analysis.false_positives.append(_crop_thumbnail(image, boxes, caption))
    return analysis


def _diagnose(box: Float64Array, class_index: int, image: LabeledImage) -> tuple[str, list[int]]:
    """Return why an xywh `box` is a false positive, and the index of the label involved, if any."""
    ious, is_same_class = pairwise_iou(box[None], image.boxes)[0], image.classes == class_index
    causes = {
        "duplicate": is_same_class & (ious >= _MATCH_IOU),
        "wrong class": ious >= _MATCH_IOU,
        "misplaced": is_same_class & (ious >= _NEARBY_IOU),
    }
    for cause, is_involved in causes.items():
        if is_involved.any():
            return cause, [int(np.argmax(ious * is_involved))]
    return "no label there", []


def _limit_per_image(ranked: Int64Array, image_indices: Int64Array) -> list[int]:
    """Take the first few of the `ranked` errors, but at most two from any one image."""
    counts, chosen = Counter[int](), []
    for index in ranked.tolist():
        counts[image_indices[index]] += 1
        if counts[image_indices[index]] <= _MAX_ERRORS_PER_IMAGE:
            chosen.append(index)
    return chosen[:_ERROR_COUNT]


def _crop_thumbnail(
    image: LabeledImage, boxes: Sequence[tuple[Float64Array, int]], caption: str
) -> ReportThumbnail:
    """Crop a square around the last (xywh box, hue) pair in `boxes`, and overlay them all."""
    target, _ = boxes[-1]
    side = round(np.clip(_CROP_FACTOR * target[2:].max(), 16, 1.1 * max(image.width, image.height)))
    left, top = (target[:2] + target[2:] / 2 - side / 2).round().astype(int)
    crop = _read_or_blank(image.path).crop((left, top, left + side, top + side))
    overlays = [BoxOverlay(((b - (left, top, 0, 0)) / side).tolist(), "", hue) for b, hue in boxes]
    uri = image_data_uri(crop.resize((_ERROR_SIDE, _ERROR_SIDE), reducing_gap=2), "jpeg")
    return ReportThumbnail(uri, overlays, [], caption, image.path)


def _read_or_blank(path: Path) -> Image.Image:
    """Read an image file, or return a gray square if its pixels cannot be decoded."""
    try:
        return Image.fromarray(read_rgb(path))
    except (ValueError, OSError):
        return Image.new("RGB", (_SAMPLE_SIDE, _SAMPLE_SIDE), "gray")


def _plot_front(axes: Axes, result: ConvNetResult) -> None:
    """Plot each detector's validation mAP50 against its time, with a ring around the chosen one."""
    points = np.array([(row.milliseconds, row.map50) for row in result.front])
    axes.plot(*points[points[:, 0].argsort()].T, "o-", color=BLUE, ms=5, lw=1.4)
    axes.plot(*points[result.chosen], "o", ms=13, mfc="none", mec=INK, mew=1.4)
    axes.set(xlabel="Milliseconds per image (the chosen one is ringed)", ylabel="mAP50")
    axes.set_xlim(left=0)


def _plot_learning_curve(axes: Axes, result: ConvNetResult) -> None:
    """Plot the validation mAP50 and the training loss against minutes, on two y axes."""
    minutes, map50, loss = np.array([(p.minutes, p.map50, p.loss) for p in result.curve]).T
    axes.plot(minutes, map50, "o-", color=BLUE, ms=4, lw=1.6)
    axes.set(xlabel="Minutes", ylabel="mAP50 in validation (blue)", ylim=(0, 1))
    loss_axes = axes.twinx()
    loss_axes.plot(minutes, loss, color=GRAY, lw=1.4)
    loss_axes.set(ylabel="Training loss (gray)", ylim=(0, None))
    loss_axes.grid(visible=False)
    axes.figure.subplots_adjust(right=0.92)
