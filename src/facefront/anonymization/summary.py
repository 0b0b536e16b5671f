"""The summary of a run: a page that shows its outputs, and the CSV of boxes.

The page refers to the outputs where they lie, so the review folder holds no pixels.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from facefront.anonymization.corrections import COLUMNS
from facefront.anonymization.masks import Mask
from facefront.base.atomic import write_text
from facefront.reports.page import render
from facefront.video.manifest import Manifest
from facefront.video.reader import AnyFrame
from facefront.video.sources import Source

PAGE_FILE = "review.html"
BOXES_FILE = "boxes.csv"

_MAX_OUTLINES = 48  # of one file's doubtful candidates
_BROWSER_IMAGES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".avif", ".gif", ".bmp"})
_BROWSER_VIDEOS = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm"})


@dataclass
class FileSummary:
    """Collects what the manifest notes of one file, from its frames as they are rendered."""

    shapes: list[tuple[int, int]] = field(default_factory=list)  # of each page; one for a video
    stretch: list[float] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    tracks: dict[str, set[int | None]] = field(default_factory=dict)  # by their `hidden`
    outlines: list[list[float]] = field(default_factory=list)  # in percent of the first frame
    doubt: float = 0  # the highest confidence of a candidate that is left visible
    frames: int = 0

    def add(self, frame: AnyFrame, masks: Sequence[Mask]) -> None:
        """Take note of the next frame, and of its masks as they are rendered."""
        self.frames += 1
        if (time := getattr(frame, "time", None)) is not None:
            self.times.append(round(float(time), 6))
        if time is None or not self.shapes:
            self.shapes.append(frame.shape)
            self.stretch = frame.stretch.tolist()
        for mask in masks:
            self.tracks.setdefault(mask.hidden, set()).add(mask.track)
            if mask.hidden == "no":
                self.doubt = max(self.doubt, mask.confidence or 0)
                if self.frames == 1 and len(self.outlines) < _MAX_OUTLINES:
                    pairs = zip(mask.box, frame.shape[::-1] * 2, strict=True)
                    self.outlines.append([round(100 * value / side, 2) for value, side in pairs])

    def to_notes(self) -> dict[str, Any]:
        """Return the summary as JSON values, with counts in place of the tracks."""
        kinds = {"hidden": "yes", "doubtful": "no", "kept": "keep"}
        notes = {name: value for name, value in vars(self).items() if name != "tracks"}
        return notes | {kind: len(self.tracks.get(value, ())) for kind, value in kinds.items()}


def write_summary(
    manifest: Manifest, sources: Mapping[Source, str], errors: Sequence[str]
) -> dict[str, int]:
    """Write the page to the manifest's folder, and the CSV of boxes unless it has been edited.

    `sources` are the files that have an output, each with its path as the user gave it. `errors`
    say what was left out. Returns the total numbers of "hidden", "doubtful" and "kept" objects.
    """
    folder, out, files = manifest.folder, manifest.out, list[dict[str, Any]]()
    for source in sources:
        path, suffix = out.resolve() / source.name, source.name.suffix.lower()
        same_drive = path.drive == folder.resolve().drive
        url = _relative_url(path, folder.resolve()) if same_drive else path.as_uri()
        tag = "img" if suffix in _BROWSER_IMAGES else "video" if suffix in _BROWSER_VIDEOS else None
        files.append(manifest.notes(source) | {"source": source, "url": url, "tag": tag})
    has_ranges = any(row[-1] is not None for file in files for row in file["edits"])
    columns = COLUMNS if has_ranges else COLUMNS[:-1]
    rows = ([sources[f["source"]], *row] for f in files for row in _box_rows(manifest, f))
    manifest.write_table(folder / BOXES_FILE, columns, (row[: len(columns)] for row in rows))
    files.sort(key=lambda file: -file["doubt"])
    totals = {kind: sum(file[kind] for file in files) for kind in ("hidden", "doubtful", "kept")}
    page = render(totals, folder, "review", files=files, out=out, left_out=errors)
    write_text(folder / PAGE_FILE, page)
    return totals


def _box_rows(manifest: Manifest, file: Mapping[str, Any]) -> Iterator[list[object]]:
    """Yield a file's masks and then its edits as cells. With neither, yield a row without a box."""
    cells = None
    for cells in manifest.rows(file["source"]):
        yield [*cells, None]
    yield from file["edits"]
    if cells is None and not file["edits"]:
        yield [None] * (len(COLUMNS) - 1)


def _relative_url(path: Path, folder: Path) -> str:
    """Return the URL of `path` for a page in `folder`."""
    return quote(os.fsencode(Path(os.path.relpath(path, folder)).as_posix()))
