"""`anonymize`: copying images and video with what a detector finds in them hidden."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from facefront.anonymization.corrections import (
    Correction,
    apply_corrections,
    mask_to_row,
    read_corrections,
)
from facefront.anonymization.hiding import hide_regions, pad_boxes
from facefront.anonymization.masks import (
    DOUBTFUL_FRACTION,
    ConfidenceThreshold,
    MaskedFrame,
    fill_track_gaps,
    hidden_boxes,
    select_masks,
)
from facefront.anonymization.options import AnonymizeOptions
from facefront.anonymization.review import BOXES_FILE, PAGE_FILE, ReviewCollector, write_review
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.base.options import takes_options
from facefront.detection.detections import rescale
from facefront.detection.model import DetectorModel
from facefront.detection.search import Search, resolve_limits
from facefront.media.images import Edit
from facefront.video.manifest import Manifest, ManifestEntry
from facefront.video.reader import Clip, open_detector, read_clip, scan_clip
from facefront.video.runner import FileTask, update_outputs
from facefront.video.sources import Source, check_destination, list_sources, make_unique

_IMAGE_THRESHOLD = ConfidenceThreshold(0.01, 0.2, (0.04, 0.8))
# In video a face has many chances to be found, and a false box lasts a second.
_VIDEO_THRESHOLD = ConfidenceThreshold(0.05, 0.5, (1 / 12, 0.5))
_HOLD_TIME = 0.5  # seconds for which a track is hidden before and after each detection
_MIN_HOLD = 2  # frames
_MAX_HOLD = 30  # frames; so many wait in memory
_ROTATION_INTERVAL = 0.5  # seconds between a video's scans for rotated objects
_UNSUPPORTED_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".raw"}
    | {".psd", ".xcf", ".jxl", ".exr", ".tga", ".svg", ".pdf", ".dv", ".rm", ".mod", ".3g2"}
)


@dataclass(frozen=True)
class AnonymizeResult:
    """What `anonymize` did. Its docstring describes the fields."""

    files: list[Path]
    skipped: int
    hidden: int
    doubtful: int
    page: Path
    boxes: Path


@takes_options(AnonymizeOptions)
def anonymize(options: AnonymizeOptions) -> AnonymizeResult:
    """Copy images and videos to the folder `out`, with their faces hidden.

    Files keep their names, formats and places below an input folder. Each appears whole or not at
    all, and a second call skips those that are done. No detector finds every face: check the page.

    Returns
    -------
    files : list of Path
        The outputs, of which `skipped` were there from an earlier run.
    hidden, doubtful : int
        The objects hidden, and the candidates left visible. In video a track counts once.
    page, boxes : Path
        The page on which to check the work, which shows faces, and the CSV of boxes.

    Examples
    --------
    >>> from PIL import Image
    >>> from facefront import anonymize, sample_photo
    >>> Image.fromarray(sample_photo()).save("crew.jpg")
    >>> result = anonymize("crew.jpg", "public", style="pixelate")
    >>> result.files[0].name, result.hidden > 0, result.page.parent.name
    ('crew.jpg', True, 'public-review')
    """
    detector, out, review = open_detector(options.model), Path(options.out), _review_folder(options)
    resolve_limits(detector.model, min_size=options.min_size)  # refuses a bad one at once
    on_error, errors, fingerprint = options.on_error, list[str](), detector.fingerprint

    def record_error(error: Exception) -> None:
        """Note an error for the review page, and pass it on."""
        errors.append(str(error))
        on_error(error)

    def describe_boxes(source: Source) -> object:
        """Return the source's corrected rows, or else the detector's fingerprint."""
        return [row[:-1] for row in corrections[source]] if source in corrections else fingerprint

    options = replace(options, on_error=record_error)
    sources, csv = _list_inputs(options, review), review / BOXES_FILE
    corrections = {} if options.boxes is None else read_corrections(Path(options.boxes), sources)
    manifest = Manifest(out, review, options, describe_boxes)
    with manifest.lock():
        if options.boxes is None and manifest.is_edited(csv):
            raise InputError(f"{csv} has been edited: give it as `boxes`, or delete it")
        _check_not_corrected([s for s in sources if s not in corrections], out, manifest, csv)
        work = _Anonymizer(detector.model, options, corrections).write_file
        finished, skipped = update_outputs(work, sources, manifest, options, "Hiding")
        hidden, doubtful = write_review(review, out, manifest, finished, errors)
        manifest.warn_of_untracked_files()
    files = [out / source.name for source in finished]
    return AnonymizeResult(files, skipped, hidden, doubtful, review / PAGE_FILE, csv)


@dataclass(frozen=True)
class _Anonymizer:
    """Hides the objects of one file at a time. Threads may share it."""

    model: DetectorModel
    options: AnonymizeOptions
    corrections: Mapping[Source, list[Correction]]

    def write_file(self, task: FileTask, entry: ManifestEntry) -> None:
        """Write the hidden copy of the task's source as a draft of `entry`."""
        keep_metadata, draft = self.options.keep_metadata, entry.draft(task.source.name)
        clip = read_clip(task, keep_metadata)
        edits = self._plan_edits(clip, task, entry)
        if clip.image_file is not None:
            for page, edit in edits:
                if edit is not None:
                    page.change(edit)
            clip.image_file.write(draft)
            return
        from facefront.media.video_writer import open_video_writer  # PyAV is slow to import.

        path, threads = task.source.path, task.threads
        with open_video_writer(draft, path, keep_metadata=keep_metadata, threads=threads) as writer:
            for frame, edit in edits:
                writer.add(frame, edit)

    def _plan_edits(
        self, clip: Clip, task: FileTask, entry: ManifestEntry
    ) -> Iterator[tuple[Any, Edit | None]]:
        """Yield each frame with a function that hides its masks, or with None if it has none.

        The masks' rows and the file's part of the review page are stored in `entry`.
        """
        rows, collector = self.corrections.get(task.source), ReviewCollector()
        frames = self._detect(clip, task.threads) if rows is None else apply_corrections(clip, rows)
        style, padding = self.options.style, self.options.padding
        for masked in frames:
            frame, masks, _ = masked
            regions = pad_boxes(hidden_boxes(masks), padding)
            edit = partial(hide_regions, regions=regions, shape=frame.shape, style=style)
            collector.add(masked, edit)
            for mask in masks:
                entry.add_row(*mask_to_row(mask, None if clip.is_single else frame.number))
            yield frame, edit if len(regions) else None
        entry.notes |= collector.to_notes() | {"corrected": rows is not None}

    def _detect(self, clip: Clip, threads: int) -> Iterator[MaskedFrame]:
        """Run the detector over a clip, and return each frame with its masks."""
        options, threshold = self.options, _VIDEO_THRESHOLD if clip.rate else _IMAGE_THRESHOLD
        if options.confidence is not None:
            threshold = ConfidenceThreshold(options.confidence, options.confidence)
        min_confidence = threshold.small * DOUBTFUL_FRACTION
        limits = resolve_limits(self.model, confidence=min_confidence, min_size=options.min_size)
        search = Search(self.model, limits, options.rotations)
        rotation_interval = 0 if options.full_scan_every == 1 else _ROTATION_INTERVAL
        scans = scan_clip(clip, search, threads, options.full_scan_every or 1, rotation_interval)
        frames = ((s.frame, rescale(s.detections, 1 / s.frame.stretch), s.is_cut) for s in scans)
        if clip.rate is None:
            return (
                MaskedFrame(page, select_masks(detections, threshold, page.shape), is_cut)
                for page, detections, is_cut in frames
            )
        hold = min(max(round(_HOLD_TIME * clip.rate), _MIN_HOLD), _MAX_HOLD)
        return fill_track_gaps(frames, threshold, max_gap=2 * hold)


def _check_not_corrected(
    sources: Sequence[Source], out: Path, manifest: Manifest, csv: Path
) -> None:
    """Raise `InputError` if the output of one of these sources was made from corrected boxes.

    The detector would otherwise show again what a person had hidden.
    """
    outputs = (out / source.name for source in sources if manifest.notes(source).get("corrected"))
    if corrected := [str(path) for path in outputs if path.exists()]:
        raise InputError(
            f"corrected boxes made {format_names(corrected)}: give {csv} or your copy as `boxes`, "
            "or delete those results to let the detector decide"
        )


def _review_folder(options: AnonymizeOptions) -> Path:
    """Return the review folder, by default OUT-review. Refuses one that lies inside `out`."""
    out, review = Path(options.out), options.review
    named = out if out.name not in ("", "..") else out.resolve()
    folder = named.parent / f"{named.name}-review" if review is None else Path(review)
    if folder.resolve().is_relative_to(out.resolve()):
        raise InputError(f"the review shows faces: name a folder outside {out} as `review`")
    return folder


def _list_inputs(options: AnonymizeOptions, review: Path) -> list[Source]:
    """List the sources, each with a unique output name, and report the files that are left out."""
    out = Path(options.out)
    sources, others = list_sources(options.inputs, options.on_error, (out, review))
    names = make_unique([source.name for source in sources], key=str)
    check_destination(out, names, sources, "out")
    for path in others:
        if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
            options.on_error(InputError(f"cannot read {path}: convert it to JPEG, TIFF or MP4"))
    if rest := [str(path) for path in others if path.suffix.lower() not in _UNSUPPORTED_SUFFIXES]:
        message = f"neither images nor video, so not copied: {format_names(rest)}"
        warnings.warn(message, stacklevel=4)
    return [Source(source.path, name) for source, name in zip(sources, names, strict=True)]
