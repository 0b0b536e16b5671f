"""`detect`: finding the objects in image files, video files and live streams."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from facefront.base.errors import InputError
from facefront.base.options import takes_options
from facefront.detection.boxes import clip_boxes
from facefront.detection.detections import rescale
from facefront.detection.search import Search, resolve_limits
from facefront.detection.tracker import TrackMatcher
from facefront.video.drawing import DrawingWriter
from facefront.video.options import DetectOptions, check_full_scan_every
from facefront.video.reader import (
    Clip,
    StillImage,
    needs_pages,
    open_detector,
    read_clip,
    scan_clip,
)
from facefront.video.results import DetectResults, FrameResult, PendingResult
from facefront.video.runner import FileTask, process_files
from facefront.video.sources import list_sources

if TYPE_CHECKING:
    from facefront.video.labeling import Labeler, ObjectLabel


@takes_options(DetectOptions)
def detect(options: DetectOptions) -> DetectResults:
    """Find the objects in images and videos, which are read as the result is used.

    Among the inputs, "-" is a stream on stdin and "0" is the first camera.

    Returns
    -------
    iterable
        For each image and frame, its `path`, `frame`, `time`, `shape`, `detections`, `tracks`,
        `labels` and `probabilities`. Or call its ``write(format, out)`` for "csv", "jsonl",
        "coco" or "yolo".

    Examples
    --------
    >>> from PIL import Image
    >>> from facefront import detect, sample_photo
    >>> Image.fromarray(sample_photo()).save("crew.jpg")
    >>> [(result.path.name, len(result.detections) > 0) for result in detect("crew.jpg")]
    [('crew.jpg', True)]
    >>> detect("crew.jpg").write("coco", "labels.json")
    """
    detector = open_detector(options.model, options.positive)
    if options.landmarks and not detector.landmark_names:
        raise InputError("this `model` gives no landmarks: leave `landmarks` out")
    check_full_scan_every(options.full_scan_every)
    limits = resolve_limits(
        detector.model, options.threshold, options.confidence, options.min_size, options.max_size
    )
    search, labeler = Search(detector.model, limits, options.rotations), None
    if options.classify is not None:
        from facefront.video.labeling import Labeler  # Classifiers are slow to import.

        labeler = Labeler(options.classify, detector, options.jobs)
    sources, _ = list_sources(options.inputs, options.on_error, streams=True)
    work = partial(_detect_in_file, search, labeler, options.full_scan_every)
    results = process_files(work, sources, options, "Detecting")
    if labeler is not None:
        results = labeler.add_labels(results)
    if options.draw is not None:
        label_names = labeler.class_names if labeler else []
        results = DrawingWriter(options, sources, detector.class_names, label_names).write(results)
    landmark_names = detector.landmark_names if options.landmarks else ()
    finished = (pending.result for pending in results)
    return DetectResults(finished, sources, detector.class_names, landmark_names, bool(labeler))


def _detect_in_file(
    search: Search, labeler: "Labeler | None", full_scan_every: int | None, task: FileTask
) -> Iterator[PendingResult]:
    """Yield the result for each frame or page of one source, with track IDs if it moves."""
    path, is_video = task.source.path, task.source.is_video
    if is_video or needs_pages(path):
        clip = read_clip(task)
    else:
        clip = Clip([StillImage(path, search.model.color)], is_single=True)
    matcher, labels = TrackMatcher(), dict[int, "ObjectLabel"]()
    for scanned in scan_clip(clip, search, task.threads, full_scan_every):
        frame, _, detections, is_cut = scanned
        track_ids = matcher.update(detections.boxes, detections.classes, is_cut)
        objects = labeler.collect_windows(scanned, track_ids.tolist(), labels) if labeler else []
        detections = rescale(detections, 1 / frame.stretch)
        boxes = clip_boxes(detections.boxes, frame.shape)
        detections = replace(detections, boxes=boxes, track_ids=track_ids if clip.rate else None)
        number = None if clip.is_single else frame.number
        time = float(frame.time) if is_video else None  # type: ignore[union-attr]
        result = FrameResult(path, frame.shape, detections, number, time)
        yield PendingResult(result, objects, frame if is_video else None)
