"""`anonymize`: copying images and video with what a detector finds in them hidden."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from facefront.anonymization.corrections import read_corrections
from facefront.anonymization.options import AnonymizeOptions
from facefront.anonymization.review_folder import RunRecord, review_folder_for
from facefront.anonymization.summary import BOXES_FILE, PAGE_FILE, write_summary
from facefront.anonymization.writer import Anonymizer
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.base.options import takes_options
from facefront.detection.search import resolve_limits
from facefront.video.manifest import Manifest
from facefront.video.reader import open_detector
from facefront.video.sources import Source, check_destination, list_sources, make_unique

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
        The page that shows the outputs, and the CSV of boxes.

    Examples
    --------
    >>> from PIL import Image
    >>> from facefront import anonymize, sample_photo
    >>> Image.fromarray(sample_photo()).save("crew.jpg")
    >>> result = anonymize("crew.jpg", "public", style="pixelate")
    >>> result.files[0].name, result.hidden > 0, result.page.parent.name
    ('crew.jpg', True, 'public-review')
    """
    detector, out = open_detector(options.model), Path(options.out)
    resolve_limits(detector.model, min_size=options.min_size)  # refuses a bad one at once
    on_error, errors, review = options.on_error, list[str](), review_folder_for(out, options.review)

    def record_error(error: Exception) -> None:
        """Note an error for the summary page, and pass it on."""
        errors.append(str(error))
        on_error(error)

    options = replace(options, on_error=record_error)
    sources, csv = _list_inputs(options, review), review / BOXES_FILE
    manifest, corrections = Manifest(out, review, options), {}
    if options.boxes is not None:
        beside = Manifest(out, Path(options.boxes).parent, options)
        corrections = read_corrections(Path(options.boxes), sources, [beside, manifest])
    with manifest.lock():
        manifest.remove_thumbnails()
        if options.boxes is None and manifest.is_edited(csv):
            raise InputError(f"{csv} has been edited: give it as `boxes`, or delete it")
        _check_not_corrected([s for s in sources if s not in corrections], out, manifest, csv)
        anonymizer = Anonymizer(options, review, sources, detector, corrections)
        RunRecord.discard(review)
        finished, skipped = anonymizer.update_outputs()
        for message in (leftovers := manifest.sweep(sources, finished)):
            warnings.warn(message, stacklevel=3)
        paths = {source: str(source.path) for source in finished}
        totals = write_summary(manifest, paths, errors + leftovers)
        RunRecord.save(manifest, finished, errors + leftovers)
    files = [out / source.name for source in finished]
    return AnonymizeResult(
        files, skipped, totals["hidden"], totals["doubtful"], review / PAGE_FILE, csv
    )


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
