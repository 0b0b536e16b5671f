"""Drawing detections: on an array, and on copies of the files that `detect` reads."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path

from facefront.base.arrays import UInt8Array
from facefront.base.atomic import write_text
from facefront.base.errors import InputError
from facefront.compute.threads import shared_threads
from facefront.detection.detections import Detections
from facefront.media.drawing import FORMATS, draw_boxes, numbered_key, write_image
from facefront.media.image_writer import ImageFile
from facefront.media.images import ImageLike, read_rgb, to_rgb
from facefront.video.options import DetectOptions
from facefront.video.reader import needs_pages
from facefront.video.results import FrameResult, PendingResult
from facefront.video.runner import map_in_batches
from facefront.video.sources import Source, check_destination, make_unique

_KEPT_SUFFIXES = frozenset({*FORMATS, ".mp4", ".mov", ".mkv"})
_KEY_FILE = "key.txt"


def draw(
    image: ImageLike,
    detections: Detections,
    *,
    labels: Sequence[object] | None = None,
    landmarks: bool = False,
) -> UInt8Array:
    """Return a new RGB array of the image, with each box under its track ID and confidence.

    Parameters
    ----------
    image
        A file's path, a Pillow image or an array, as for `Detector.detect`.
    detections
        The boxes to draw. Each class has a color of its own.
    labels
        Further text for each box, such as its class name. The font has ASCII letters only.
    landmarks
        Also draw the landmarks, if there are any.

    Examples
    --------
    >>> from facefront import Detector, draw, sample_photo
    >>> image = sample_photo()
    >>> draw(image, Detector.default().detect(image)).shape
    (512, 512, 3)
    """
    words = [[f"{confidence:.2f}" for confidence in detections.confidences]]
    if detections.track_ids is not None:
        words.insert(0, [f"#{track_id}" for track_id in detections.track_ids])
    if labels is not None:
        if len(labels) != len(detections):
            raise InputError(f"there are {len(detections)} detections, but {len(labels)} `labels`")
        words.append(list(map(str, labels)))
    captions = list(map(" ".join, zip(*words, strict=True)))
    points = detections.landmarks if landmarks else None
    return draw_boxes(to_rgb(image), detections.boxes, captions, detections.classes, points)


class DrawingWriter:
    """Writes a copy of each source with its boxes, to the folder ``options.draw``.

    Those of the detector's `class_names` and the classifier's `label_names` that the font cannot
    show are drawn as numbers, and a key to them is written at once.
    """

    def __init__(
        self,
        options: DetectOptions,
        sources: Sequence[Source],
        class_names: Sequence[str],
        label_names: Sequence[str],
    ) -> None:
        """Choose each copy's path, refusing streams and paths that would replace a source.

        Names that the font cannot show are drawn as numbers, and a file lists them.
        """
        if any(source.is_stream for source in sources):
            raise InputError("`draw` makes copies of files: leave it out for stdin or a camera")
        folder, names = Path(options.draw or ""), make_unique(list(map(_drawing_name, sources)))
        check_destination(folder, names, sources, "draw")
        self._paths = {s.path: folder / name for s, name in zip(sources, names, strict=True)}
        self._class_names = class_names if len(class_names) > 1 else ()
        self._landmarks, self._threads = options.landmarks, shared_threads(options.jobs)
        self._key, key_path = numbered_key([*self._class_names, *label_names]), folder / _KEY_FILE
        if self._key:
            write_text(key_path, "".join(f"{v} {k}\n" for k, v in self._key.items()))
            warnings.warn(f"some names are drawn as numbers: see {key_path}", stacklevel=4)

    def write(self, results: Iterable[PendingResult]) -> Iterator[PendingResult]:
        """Yield the results unchanged, while drawing each on the copy of its file."""
        for is_video, run in groupby(results, lambda pending: pending.video_frame is not None):
            files = (file for _, file in groupby(run, lambda pending: pending.result.path))
            if is_video:
                yield from chain.from_iterable(map(self._write_video, files))
            else:
                written = map_in_batches(self._write_image, map(list, files), self._threads)
                yield from chain.from_iterable(written)

    def _write_image(self, results: list[PendingResult]) -> list[PendingResult]:
        """Read an image file again, write it with the results for its frames, and return them."""
        path = results[0].result.path
        file = ImageFile(path) if needs_pages(path) else None
        images = (page.rgb for page in file.pages) if file else [read_rgb(path)]
        drawn = [self._draw(rgb, p.result) for rgb, p in zip(images, results, strict=False)]
        write_image(self._paths[path], *drawn, rate=float((file and file.rate) or 1))
        return results

    def _write_video(self, results: Iterator[PendingResult]) -> Iterator[PendingResult]:
        """Yield the results for one video, while encoding its frames with their boxes."""
        from facefront.media.video_writer import open_video_writer  # PyAV is slow to import.

        path = (first := next(results)).result.path
        with open_video_writer(
            self._paths[path], path, keep_subtitles=True, threads=self._threads.size
        ) as writer:
            for pending in chain([first], results):
                frame = pending.video_frame
                writer.add_rgb(frame, self._draw(frame.upright("rgb24"), pending.result))
                yield pending

    def _draw(self, rgb: UInt8Array, result: FrameResult) -> UInt8Array:
        """Return a copy of the image with the result's boxes, class names and labels."""
        classes = result.detections.classes
        names = [[self._class_names[k] for k in classes]] if self._class_names else []
        if result.labels is not None:
            names.append(list(map(str, result.labels)))
        labels = [" ".join(self._key.get(n, n) for n in row) for row in zip(*names, strict=True)]
        return draw(rgb, result.detections, labels=labels or None, landmarks=self._landmarks)


def _drawing_name(source: Source) -> Path:
    """Return the source's name, with the suffix of a format in which drawings are written."""
    if source.name.suffix.lower() in _KEPT_SUFFIXES:
        return source.name
    return source.name.with_suffix(".mp4" if source.is_video else ".png")
