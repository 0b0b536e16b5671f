"""Running the detector over a file as `anonymize` does, and deciding its masks."""

from collections.abc import Iterator
from itertools import count

from facefront.anonymization.masks import (
    DOUBTFUL_FRACTION,
    ConfidenceThreshold,
    Mask,
    fill_track_gaps,
    select_masks,
)
from facefront.anonymization.options import AnonymizeOptions
from facefront.detection.detections import rescale
from facefront.detection.model import DetectorModel
from facefront.detection.search import Search, resolve_limits
from facefront.video.reader import Clip, scan_clip

_IMAGE_THRESHOLD = ConfidenceThreshold(0.01, 0.2, (0.04, 0.8))
_VIDEO_THRESHOLD = ConfidenceThreshold(0.05, 0.5, (1 / 12, 0.5))


def detect_masks(
    clip: Clip, model: DetectorModel, options: AnonymizeOptions, threads: int
) -> Iterator[tuple[list[Mask], bool]]:
    """Yield the masks of each frame or page, and whether it starts a shot."""
    threshold = _VIDEO_THRESHOLD if clip.rate else _IMAGE_THRESHOLD
    if options.confidence is not None:
        threshold = ConfidenceThreshold(options.confidence, options.confidence)
    min_confidence = threshold.small * DOUBTFUL_FRACTION
    limits = resolve_limits(model, confidence=min_confidence, min_size=options.min_size)
    search = Search(model, limits, options.rotations)
    rotation_interval = 0 if options.full_scan_every == 1 else 0.5
    scans = scan_clip(clip, search, threads, options.full_scan_every or 1, rotation_interval)
    frames = ((s.frame, rescale(s.detections, 1 / s.frame.stretch), s.is_cut) for s in scans)
    if clip.rate is None:
        tracks = count(1)
        for page, detections, _ in frames:
            masks = select_masks(detections, threshold, page.shape)
            yield [mask._replace(track=next(tracks)) for mask in masks], True
        return
    hold, tracks = min(max(round(0.5 * clip.rate), 2), 30), count(100_000)
    for _, masks, is_cut in fill_track_gaps(frames, threshold, max_gap=2 * hold):
        yield [mask._replace(track=mask.track or next(tracks)) for mask in masks], is_cut
