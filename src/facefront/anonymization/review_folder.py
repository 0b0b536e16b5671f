"""Opening a finished run of `anonymize`, to read its masks, save edits and render them.

Examples
--------
>>> from PIL import Image
>>> from facefront import anonymize, sample_photo
>>> Image.fromarray(sample_photo()).save("crew.jpg")
>>> _ = anonymize("crew.jpg", "public")
>>> run = ReviewFolder("public")
>>> face = run.masks("crew.jpg")[0][0]
>>> keep = Correction(Mask((), "keep", track=face.track))
>>> drawn = Correction(Mask((300, 300, 40, 50), "yes"), first_frame=0, last_frame=0)
>>> run.save_edits("crew.jpg", [keep, drawn])
>>> run.pending(), run.apply(), run.pending()
(['crew.jpg'], ['crew.jpg'], [])
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from facefront.anonymization.corrections import Correction
from facefront.anonymization.edits import EDITS_SUFFIX, MaskResolver, SavedEdits
from facefront.anonymization.hiding import pad_boxes
from facefront.anonymization.masks import Mask, is_in_image
from facefront.anonymization.options import AnonymizeOptions
from facefront.anonymization.summary import write_summary
from facefront.anonymization.writer import Anonymizer, group_masks
from facefront.base.arrays import Float64Array
from facefront.base.atomic import write_text
from facefront.base.errors import InputError, OnError, raise_error
from facefront.base.options import PathLike
from facefront.base.progress import Progress, ignore_progress
from facefront.video.manifest import RECORDS_FOLDER, Manifest, hash_text
from facefront.video.sources import Source

_RUN_FILE = Path(RECORDS_FOLDER, "run")


@dataclass(frozen=True)
class RunRecord:
    """What a finished run leaves in its review folder, so that it can be opened again."""

    out: str  # absolute
    working_directory: str
    settings: dict[str, Any]  # the options that decide the outputs
    files: dict[str, str]  # each output's name, with its source's path as the user gave it
    errors: list[str]

    @staticmethod
    def save(manifest: Manifest, sources: Sequence[Source], errors: list[str]) -> None:
        """Record a run in the manifest's folder, and where that is if it is not the default."""
        files = {source.name.as_posix(): str(source.path) for source in sources}
        out, folder = manifest.out.resolve(), manifest.folder.resolve()
        record = RunRecord(str(out), str(Path.cwd()), manifest.settings, files, errors)
        write_text(folder / _RUN_FILE, json.dumps(asdict(record), default=np.generic.item))
        with suppress(OSError):  # without it, `review` has to be given again
            if folder == review_folder_for(out).resolve():
                _pointer_path(out).unlink(missing_ok=True)
            else:
                write_text(_pointer_path(out), json.dumps(str(folder)))

    @staticmethod
    def discard(folder: Path) -> None:
        """Delete a review folder's file on the last run, whose outputs are about to change."""
        (folder / _RUN_FILE).unlink(missing_ok=True)


@dataclass(frozen=True)
class ReviewFile:
    """One file of a run, as it was last rendered.

    Attributes
    ----------
    name : str
        The output's path below `out`, with forward slashes.
    source, output : Path
        Both absolute.
    kind : {"image", "pages", "animation", "video"}
    shapes : list of (int, int)
        The upright height and width in stored pixels, in which boxes are given. An image file has
        a pair for each page or frame, and a video has one.
    stretch : (float, float)
        The x and y factors from stored pixels to displayed ones.
    frame_count : int
    times : list of float
        When each frame is shown, in seconds. Empty for an image or pages.
    cuts : list of int
        The frames after the first that start a shot or a page.
    hidden, doubtful, kept : int
        Counts of tracks.
    doubt : float
        The highest confidence of a doubtful candidate, or 0.
    """

    name: str
    source: Path
    output: Path
    kind: Literal["image", "pages", "animation", "video"]
    shapes: list[tuple[int, int]]
    stretch: tuple[float, float]
    frame_count: int
    times: list[float]
    cuts: list[int]
    hidden: int
    doubtful: int
    kept: int
    doubt: float


class ReviewFolder:
    """A finished run. A method that takes a file's `name` reads nothing of the other files.

    Nothing is cached, and threads may share it. An unknown `name` raises `KeyError`.

    Parameters
    ----------
    out
        The run's output folder, or its review folder.
    review
        The review folder, if the run named its own and was made by another user or elsewhere.

    Attributes
    ----------
    out, folder : Path
        The output folder and the review folder, both absolute.
    names : list of str
        The files that have an output, in the order of the inputs.
    options : AnonymizeOptions
        The run's settings, such as `style`, `shape` and `padding`.
    errors : list of str
        What the run left out or did not check.
    """

    def __init__(self, out: PathLike, review: PathLike | None = None) -> None:
        """Open the run whose output or review folder is `out`; raise `InputError` if unfinished.

        `review` names the review folder, if it is not where the run recorded it.
        """
        self.out = Path(out).resolve()
        if is_review := (self.out / _RUN_FILE).is_file():
            review = self.out
        elif review is None and _pointer_path(self.out).is_file():
            review = json.loads(_pointer_path(self.out).read_bytes())
        self.folder = self.out if is_review else review_folder_for(self.out, review).resolve()
        try:
            self._run = RunRecord(**json.loads((self.folder / _RUN_FILE).read_bytes()))
        except (OSError, ValueError, TypeError):
            raise InputError(
                f"{self.folder} holds no finished run: run anonymize with {out} as `out` first"
            ) from None
        if is_review:
            self.out = Path(self._run.out)
        self.names, self.errors = list(self._run.files), self._run.errors
        self.options = AnonymizeOptions((), self.out, **self._run.settings)
        self._manifest = Manifest(self.out, self.folder, self.options)

    def file(self, name: str) -> ReviewFile:
        """Read what is known of one file."""
        source = self._source(name)
        notes = self._record(name)["notes"]
        kind: Any = "animation" if notes["times"] else "pages" if notes["frames"] > 1 else "image"
        return ReviewFile(
            name=name,
            source=source.path,
            output=self.out / name,
            kind="video" if source.is_video else kind,
            shapes=[(height, width) for height, width in notes["shapes"]],
            stretch=tuple(notes["stretch"]),
            frame_count=notes["frames"],
            **{key: notes[key] for key in ("times", "cuts", "hidden", "doubtful", "kept", "doubt")},
        )

    def masks(self, name: str) -> dict[int, list[Mask]]:
        """Read a file's masks before edits, by frame. A photo is frame 0, and each has a track."""
        self._record(name)
        return dict(group_masks(self._manifest.rows(self._source(name))))

    def edits(self, name: str) -> list[Correction]:
        """Read the changes that a reviewer saved to a file's masks, whether applied or not."""
        return list(SavedEdits.read(self._edits_path(name)).edits)

    def save_edits(self, name: str, edits: Sequence[Correction]) -> None:
        """Replace a file's edits atomically, or raise `InputError` for one that does not fit it.

        They are rendered by `apply`, or by the next run of `anonymize`. The rows of one drawn
        object may share a `track` that no mask has.
        """
        file, record, checked = self.file(name), self._record(name), []
        for edit in edits:
            edit.check()
            if edit.mask.box:
                shape = file.shapes[min(edit.first_frame, len(file.shapes) - 1)]
                is_inside = file.kind == "video" or is_in_image(edit.mask.box, shape)
                if edit.first_frame >= file.frame_count or not is_inside:
                    raise InputError(f"a box lies outside {name}, or after its last frame")
                edit = edit._replace(last_frame=min(edit.last_frame, file.frame_count - 1))
            checked.append(edit)
        saved = SavedEdits(checked, record["source_hash"], record["rows_hash"])
        saved.write(self._edits_path(name))

    def resolve(
        self, masks: dict[int, list[Mask]], edits: Sequence[Correction]
    ) -> Callable[[int], list[Mask]]:
        """Return a function from a frame's number to its masks after `edits`, as rendered.

        Those whose `hidden` is "yes" are hidden. A false box on a kept face comes back as "keep".
        """
        resolver = MaskResolver(masks.items(), edits)
        return lambda frame: resolver.resolve(frame, masks.get(frame, ()))

    def regions(self, masks: Sequence[Mask], image_shape: tuple[int, int]) -> Float64Array:
        """Return the (n, 4) padded xywh boxes of masks in an image of this height and width.

        If ``options.shape`` is "ellipse", the ellipse that fills such a box is opaque, and fades
        out over a further `hiding.FEATHER` of its radius.
        """
        boxes = np.array([mask.box for mask in masks], np.float64).reshape(-1, 4)
        return pad_boxes(boxes, self.options.padding, image_shape)

    def pending(self) -> list[str]:
        """List the files whose saved edits are not those that their output was rendered with."""
        edited = set(self._manifest.records.glob(f"*{EDITS_SUFFIX}"))
        return [
            name
            for name in self.names
            if (path := self._edits_path(name)) in edited
            and SavedEdits.read(path).rows != self._manifest.notes(self._source(name)).get("edits")
        ]

    def apply(
        self,
        progress: Progress = ignore_progress,
        on_error: OnError = raise_error,
        jobs: int | None = None,
    ) -> list[str]:
        """Render the `pending` files with the run's own settings, and return their names.

        No detector runs. The summary page and the CSV of boxes are brought up to date. Raises
        `InputError` if another run is writing to the folder.
        """
        options = replace(self.options, progress=progress, on_error=on_error, jobs=jobs)
        with self._manifest.lock():
            if ReviewFolder(self.out, self.folder)._run.settings != self._run.settings:
                raise InputError(f"{self.out} was made again with other settings: open it again")
            sources = list(map(self._source, self.pending()))
            try:
                finished, _ = Anonymizer(options, self.folder, sources).update_outputs()
            finally:
                paths = {self._source(name): path for name, path in self._run.files.items()}
                intact = {s: path for s, path in paths.items() if self._manifest.has_rows(s)}
                write_summary(self._manifest, intact, self.errors)
        return [source.name.as_posix() for source in finished]

    def _source(self, name: str) -> Source:
        """Return the source of an output, with an absolute path."""
        return Source(Path(self._run.working_directory, self._run.files[name]), Path(name))

    def _record(self, name: str) -> dict[str, Any]:
        """Load what the manifest stored about a file, or raise `InputError` if that is damaged."""
        if not (record := self._manifest.record(self._source(name))):
            raise InputError(f"the record of {name} is damaged: run anonymize again")
        return record

    def _edits_path(self, name: str) -> Path:
        """Return where a file's edits are saved."""
        return self._manifest.record_path(self._source(name), EDITS_SUFFIX)


def review_folder_for(out: Path, review: PathLike | None = None) -> Path:
    """Return the review folder, by default OUT-review. Refuses one that lies inside `out`."""
    named = out if out.name not in ("", "..") else out.resolve()
    folder = named.parent / f"{named.name}-review" if review is None else Path(review)
    if folder.resolve().is_relative_to(out.resolve()):
        raise InputError(f"the review is not to be published: name a `review` outside {out}")
    return folder


def _pointer_path(out: Path) -> Path:
    """Return the file that names the review folder of `out`. In `out` it would be published."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache, "facefront", "reviews", hash_text(str(out)))
