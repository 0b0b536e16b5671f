"""`anonymize`: copies of pictures and video in which what a detector finds is hidden."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar, get_args

from facefront.anonymization import review as reviewing
from facefront.anonymization.corrections import (
    Correction,
    cells_of,
    corrected_marks,
    read_corrections,
)
from facefront.anonymization.hiding import Style, hide, padded
from facefront.anonymization.marks import (
    DOUBTFUL,
    Bar,
    Mark,
    bridged_marks,
    hidden_boxes,
    hold_frames,
    marks_of,
)
from facefront.base.arrays import UInt8Array
from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.names import format_names
from facefront.base.progress import Progress, ignore_progress
from facefront.detection.detections import Detections
from facefront.detection.detector import Detector
from facefront.detection.search import resolve_limits
from facefront.media.image_writer import ImageFile
from facefront.media.planes import Edit
from facefront.video.manifest import Manifest, open_manifest
from facefront.video.resumable import Task, work_through
from facefront.video.scanning import Shown, in_stored_pixels, open_detector, pixels_for
from facefront.video.sources import (
    Inputs,
    PathLike,
    Source,
    check_destination,
    distinct,
    list_sources,
)

S = TypeVar("S", bound=Shown)

MODEL, PADDING = "default", 0.3
_PICTURE_BAR = Bar(0.01, 0.2, (0.04, 0.8))
_VIDEO_BAR = Bar(0.05, 0.5, (1 / 12, 0.5))  # a face has many chances; a false box lasts a second
_UNREAD_PICTURES = frozenset(
    {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".raw"}
    | {".psd", ".xcf", ".jxl", ".exr", ".tga", ".svg", ".pdf", ".dv", ".rm", ".mod", ".3g2"}
)


class Anonymized(NamedTuple):
    """What `anonymize` did.

    Attributes
    ----------
    files : list of Path
        The outputs, of which `skipped` were there from an earlier run.
    hidden, doubtful : int
        The objects hidden, and the candidates left visible. In video a track counts once.
    page, boxes : Path
        The page on which to check the work, which shows faces, and the CSV of boxes.
    """

    files: list[Path]
    skipped: int
    hidden: int
    doubtful: int
    page: Path
    boxes: Path


def anonymize(
    inputs: Inputs,
    out: PathLike,
    *,
    style: Style = "blur",
    model: Detector | PathLike = MODEL,
    confidence: float | None = None,
    padding: float = PADDING,
    rotations: bool = True,
    min_size: float | None = None,
    full_scan_every: int | None = None,
    boxes: PathLike | None = None,
    keep_metadata: bool = False,
    review: PathLike | None = None,
    jobs: int | None = None,
    on_error: OnError = raise_error,
    progress: Progress = ignore_progress,
) -> Anonymized:
    """Copy pictures and videos to the folder `out`, with their faces hidden.

    Files keep their names, formats and places below an input folder. Each appears whole or not at
    all, and a second call skips those that are done. No detector finds every face: check the page.

    Parameters
    ----------
    inputs
        A picture, a video or a folder of them, or several of these.
    style
        "blur" and "pixelate" leave six cells across each padded box; "solid" leaves black.
    model
        A `Detector`, the name of one that ships, or a model file. All its classes are hidden.
    confidence
        What is at least this likely is hidden. What is half as likely is listed as doubtful.
        By default it rises with a box's size: from 0.01 to 0.2, and in video from 0.05 to 0.5.
    padding
        The share of a box's size that is added on each side. More is added above, for hair.
    rotations
        Whether to look for sideways and upside-down objects too.
    min_size
        The least width of a box in pixels, as for `Detector.detect`.
    full_scan_every
        One in so many frames of a video is scanned whole, and turned; by default two a second. In
        the others, only what has changed and what lies around an object is scanned.
    boxes
        A corrected CSV of boxes, which takes the detector's place in the files that it lists.
    keep_metadata
        Keep tags such as dates, cameras and GPS. Thumbnails and previews never stay.
    review
        The folder for the page, the CSV and the record of what is done. By default it lies beside
        `out`, with "-review" added to the name. It shows faces, so it must not be published.
    jobs
        Threads; None means all cores.
    on_error
        Hears of each file that cannot be processed. If it returns, the other files are done.
    progress
        Hears how far the work has got, and of the time left.

    Examples
    --------
    >>> from PIL import Image
    >>> from facefront import anonymize, sample_photo
    >>> Image.fromarray(sample_photo()).save("crew.jpg")
    >>> result = anonymize("crew.jpg", "public", style="pixelate")
    >>> result.files[0].name, result.hidden > 0, result.page.parent.name
    ('crew.jpg', True, 'public-review')
    """
    settings = _Settings(
        style, confidence, padding, rotations, min_size, full_scan_every, keep_metadata
    )
    detector, out = open_detector(model), Path(out)
    folder = _review_folder(out, review)
    page, csv, left_out = folder / reviewing.PAGE, folder / reviewing.BOXES, list[str]()

    def report(error: Exception) -> None:
        left_out.append(str(error))
        on_error(error)

    sources = _sources(inputs, out, folder, report)
    corrections = {} if boxes is None else read_corrections(Path(boxes), sources)
    resolve_limits(detector.model, min_size=min_size)
    job = _Job(detector, settings, corrections, detector.fingerprint)
    with open_manifest(out, folder, job.settings_for) as ledger:
        if boxes is None and ledger.is_edited(csv):
            raise InputError(f"{csv} has been edited: give it as `boxes`, or delete it")
        _keep_corrected([one for one in sources if one not in corrections], out, ledger, csv)
        outcome = work_through(sources, job.do, ledger, jobs, report, partial(progress, "Hiding"))
        totals = reviewing.write_review(folder, out, ledger, outcome.finished, left_out)
        ledger.warn_of_strangers()
    files = [out / source.name for source in outcome.finished]
    return Anonymized(files, outcome.skipped, totals["hidden"], totals["doubtful"], page, csv)


@dataclass(frozen=True)
class _Settings:
    style: Style
    confidence: float | None
    padding: float
    rotations: bool
    min_size: float | None
    full_scan_every: int | None
    keep_metadata: bool

    def __post_init__(self) -> None:
        if self.style not in get_args(Style):
            raise InputError(
                f"`style` is one of {format_names(get_args(Style))}, not {self.style!r}"
            )
        if self.confidence is not None and not 0 < self.confidence < 1:
            raise InputError(f"`confidence` must lie between 0 and 1, not {self.confidence}")
        if not 0 <= self.padding <= 2:
            raise InputError(f"`padding` is a share of a box, from 0 to 2, not {self.padding}")
        if self.full_scan_every is not None and self.full_scan_every < 1:
            raise InputError(f"`full_scan_every` must be 1 or more, not {self.full_scan_every}")


@dataclass(frozen=True)
class _Job:
    detector: Detector
    settings: _Settings
    corrections: Mapping[Source, list[Correction]]
    fingerprint: str

    def settings_for(self, source: Source) -> object:
        """All that the source's output depends on, other than the source."""
        rows = self.corrections.get(source)
        return self.settings, self.fingerprint if rows is None else [row[:-1] for row in rows]

    def do(self, task: Task) -> None:
        (self._do_video if task.source.is_video else self._do_picture)(task)

    def _do_picture(self, task: Task) -> None:
        file = ImageFile(task.source.path, self.settings.keep_metadata)
        is_single = len(file.pages) == 1
        for page, edit in self._edits(task, iter(file.pages), file.rate, is_single):
            if edit is not None:
                page.change(edit)
        file.write(task.entry.draft(task.source.name))

    def _do_video(self, task: Task) -> None:
        from facefront.media.video_writer import open_video_writer  # PyAV is slow to import.

        first = next(frames := task.frames())
        with open_video_writer(
            task.entry.draft(task.source.name),
            task.source.path,
            keep_metadata=self.settings.keep_metadata,
            threads=task.threads,
        ) as writer:
            for frame, edit in self._edits(task, chain([first], frames), first.rate, False):
                writer.add(frame, edit)

    def _edits(
        self, task: Task, frames: Iterator[S], rate: Fraction | None, is_single: bool
    ) -> Iterator[tuple[S, Edit | None]]:
        """Each frame or page with what hides its objects. The review's part goes to the entry."""
        evidence = reviewing.Evidence()
        for frame, marks in self._marks(task, frames, rate):
            regions = padded(hidden_boxes(marks), self.settings.padding)
            edit = partial(hide, regions=regions, shape=frame.shape, style=self.settings.style)
            evidence.add(frame, marks, edit, follows_on=rate is not None)
            for mark in marks:
                task.entry.add_row(*cells_of(mark, None if is_single else frame.number))
            yield frame, edit if len(regions) else None
        task.entry.notes |= evidence.notes() | {"corrected": task.source in self.corrections}

    def _marks(
        self, task: Task, frames: Iterator[S], rate: Fraction | None
    ) -> Iterator[tuple[S, list[Mark]]]:
        if task.source in self.corrections:
            return corrected_marks(frames, self.corrections[task.source])
        detector, settings = self.detector, self.settings
        detect = partial(detector.detect, min_size=settings.min_size, clip=False, jobs=task.threads)
        usual = _PICTURE_BAR if rate is None else _VIDEO_BAR
        bar = Bar(settings.confidence, settings.confidence) if settings.confidence else usual
        least, rotations = bar.least * DOUBTFUL, settings.rotations
        find: Callable[[UInt8Array], Detections] = partial(
            detect, confidence=least, rotations=rotations
        )
        if rate is not None:
            from facefront.anonymization.following import Follower  # SciPy is slow to import.

            interval = settings.full_scan_every or hold_frames(rate)
            find = Follower(detector, detect, least, rotations, interval, rate).find
        found = ((one, in_stored_pixels(find(pixels_for(detector, one)), one)) for one in frames)
        if rate is None:
            return ((page, marks_of(objects, bar, page.shape)) for page, objects in found)
        return bridged_marks(found, bar, hold_frames(rate))


def _keep_corrected(sources: list[Source], out: Path, ledger: Manifest, csv: Path) -> None:
    """Refuse to let the detector show again what a person had hidden in one of these."""
    corrected = (out / one.name for one in sources if ledger.notes(one).get("corrected"))
    if standing := [str(path) for path in corrected if path.exists()]:
        raise InputError(
            f"corrected boxes made {format_names(standing)}: give {csv} or your copy as `boxes`, or "
            "delete those results to let the detector decide"
        )


def _review_folder(out: Path, review: PathLike | None) -> Path:
    named = out if out.name not in ("", "..") else out.resolve()
    folder = named.parent / f"{named.name}-review" if review is None else Path(review)
    if folder.resolve().is_relative_to(out.resolve()):
        raise InputError(f"the review shows faces: name a folder outside {out} as `review`")
    return folder


def _sources(inputs: Inputs, out: Path, review: Path, on_error: OnError) -> list[Source]:
    """The files to do, each with a name of its own in `out`."""
    found, others = list_sources(inputs, on_error, (out, review))
    names = distinct([source.name for source in found], key=str)
    check_destination(out, names, found, "out")
    for path in others:
        if path.suffix.lower() in _UNREAD_PICTURES:
            on_error(InputError(f"cannot read {path}: convert it to JPEG, TIFF or MP4"))
    if rest := [str(path) for path in others if path.suffix.lower() not in _UNREAD_PICTURES]:
        warnings.warn(
            f"neither pictures nor video, so not copied: {format_names(rest)}", stacklevel=3
        )
    return [Source(source.path, name) for source, name in zip(found, names, strict=True)]
