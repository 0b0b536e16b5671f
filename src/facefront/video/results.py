"""What `detect` gives for each image and frame, and the formats in which that is written."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from facefront.base.arrays import Int64Array
from facefront.base.atomic import atomic_write, write_text
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.base.options import PathLike
from facefront.data.output import write_csv
from facefront.detection.detections import Detections
from facefront.video.options import OutputFormat
from facefront.video.reader import has_several_images
from facefront.video.sources import Source, check_destination, make_unique

if TYPE_CHECKING:
    from facefront.video.labeling import ObjectLabel

_BOX_COLUMNS = ("x", "y", "width", "height")
_COCO_EXTRA_KEYS = ("track", "label", "probability")
_COCO_VISIBLE = 2  # a keypoint's state
_YOLO_LINE = "{} {:.6f} {:.6f} {:.6f} {:.6f}\n"


@dataclass(frozen=True)
class FrameResult:
    """The objects of one image, page or video frame.

    Attributes
    ----------
    path : Path
    shape : (int, int)
        The upright image's height and width.
    detections : Detections
    frame : int or None
        The number of the frame or page, from 0. None for a file's only image.
    time : float or None
        In video, when the frame is shown, in seconds.
    labels, probabilities : list or None
        With a classifier, each object's label and the probability of that label.
    """

    path: Path
    shape: tuple[int, int]
    detections: Detections
    frame: int | None = None
    time: float | None = None
    labels: list[object] | None = None
    probabilities: list[float | None] | None = None

    @property
    def tracks(self) -> Int64Array | None:
        """In video, a number from 1 that stays with each object."""
        return self.detections.track_ids


class PendingResult(NamedTuple):
    """A `FrameResult` with what is still needed to label it and to draw it."""

    result: FrameResult
    objects: list["ObjectLabel"]
    video_frame: Any  # a `Frame`; None for an image file, which is read again to be drawn


@dataclass
class DetectResults:
    """A `FrameResult` for each image and frame, in order. Iterating it reads the files, once."""

    _results: Iterator[FrameResult]
    _sources: Sequence[Source]
    _class_names: Sequence[str]
    _landmark_names: Sequence[str]  # those that were asked for
    _has_labels: bool
    _was_interrupted: bool = False

    def __iter__(self) -> Iterator[FrameResult]:
        """Return the one iterator over the results."""
        return self._results

    def write(self, format: OutputFormat = "csv", out: PathLike | None = None) -> None:
        """Write the results to the file `out` or to stdout; for "yolo", to the folder `out`.

        "csv" and "jsonl" have a row for each object. "coco" and "yolo" are for labeling tools.
        Ctrl-C ends a stream or a camera, and `out` then gets the frames so far.
        """
        if format not in (formats := get_args(OutputFormat)):
            raise InputError(f"`format` is one of {format_names(formats)}, not {format!r}")
        if out is not None and format != "yolo":
            check_destination(Path(out).parent, [Path(Path(out).name)], self._sources, "out")
        if format == "yolo":
            if out is None:
                raise InputError("YOLO labels are a file for each image: give a folder as `out`")
            self._write_yolo(Path(out))
        elif out is None:
            if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale
                sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
            for text in self._format_text(format):
                print(text, end="", flush=True)  # the reader of a pipe need not wait for more
        elif format == "csv":
            rows = (row for result in self._until_interrupted() for row in self._rows(result))
            write_csv(Path(out), self._columns, rows)
        else:
            with atomic_write(Path(out)) as draft, draft.open("wb") as file:
                file.writelines(text.encode(errors="replace") for text in self._format_text(format))
        if self._was_interrupted:
            raise KeyboardInterrupt

    def _until_interrupted(self) -> Iterator[FrameResult]:
        """Yield the results. If a source is a stream, Ctrl-C ends them and is raised later."""
        try:
            yield from self._results
        except KeyboardInterrupt:
            if not any(source.is_stream for source in self._sources):
                raise
            self._was_interrupted = True

    @cached_property
    def _columns(self) -> list[str]:
        """The names of the CSV's columns."""
        sources = self._sources
        optional = {
            ("class",): len(self._class_names) > 1,
            ("frame", "track"): any(s.is_video or has_several_images(s.path) for s in sources),
            ("time",): any(source.is_stream for source in sources),
            ("label", "probability"): self._has_labels,
        }
        columns = [name for names, is_wanted in optional.items() if is_wanted for name in names]
        landmarks = [f"{name}_{axis}" for name in self._landmark_names for axis in "xy"]
        return ["file", *_BOX_COLUMNS, "score", *columns, *landmarks]

    def _records(self, result: FrameResult) -> Iterator[dict[str, Any]]:
        """Yield the values of each object of one result, by column name."""
        detections = result.detections
        corners = detections.xyxy.round(1)  # rounded as corners, so that no box passes the image
        boxes = np.hstack([corners[:, :2], (corners[:, 2:] - corners[:, :2]).round(1)])
        for index, box in enumerate(boxes.tolist()):
            record = {"file": str(result.path), **dict(zip(_BOX_COLUMNS, box, strict=True))}
            record["score"] = float(f"{detections.scores[index]:.6g}")
            record["class"] = self._class_names[detections.classes[index]]
            record |= {"frame": result.frame, "time": result.time and round(result.time, 3)}
            if result.tracks is not None:
                record["track"] = int(result.tracks[index])
            if result.labels and result.probabilities:
                record["label"], probability = result.labels[index], result.probabilities[index]
                record["probability"] = probability and round(probability, 4)
            points = [] if detections.landmarks is None else detections.landmarks[index].round(1)
            for name, (x, y) in zip(self._landmark_names, points, strict=False):
                record |= {f"{name}_x": float(x), f"{name}_y": float(y)}
            yield record

    def _rows(self, result: FrameResult) -> list[list[object]]:
        """Return a row of `_columns` for each object of one result."""
        return [[record.get(name) for name in self._columns] for record in self._records(result)]

    def _format_text(self, format: OutputFormat) -> Iterator[str]:
        """Yield the output as text, in one piece for each frame where the format allows it."""
        tables = map(self._rows, self._until_interrupted())
        if format == "coco":
            yield json.dumps(self._to_coco(), ensure_ascii=False) + "\n"
        elif format == "csv":
            yield _format_csv([self._columns])
            yield from map(_format_csv, tables)
        else:
            for rows in tables:
                records = (dict(zip(self._columns, row, strict=True)) for row in rows)
                yield "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)

    def _to_coco(self) -> dict[str, Any]:
        """Collect all results into a COCO data set."""
        names = {source.path: source.name for source in self._sources}
        if len(set(names.values())) < len(names):
            names = {path: path for path in names}
        images, annotations = list[dict[str, Any]](), list[dict[str, Any]]()
        for image_id, result in enumerate(self._until_interrupted(), 1):
            height, width = result.shape
            image = {"id": image_id, "file_name": names[result.path].as_posix()}
            frame = {} if result.frame is None else {"frame": result.frame}
            images.append(image | {"width": width, "height": height} | frame)
            for record in self._records(result):
                ids = {"id": len(annotations) + 1, "image_id": image_id}
                annotations.append(ids | self._to_coco_annotation(record))
        points = {"keypoints": list(self._landmark_names)} if self._landmark_names else {}
        categories = [{"id": k, "name": n} | points for k, n in enumerate(self._class_names, 1)]
        return {"info": {}, "images": images, "annotations": annotations, "categories": categories}

    def _to_coco_annotation(self, record: dict[str, Any]) -> dict[str, Any]:
        """Convert one object's values, by column name, to a COCO annotation.

        Its score is the confidence.
        """
        annotation = {
            "category_id": self._class_names.index(record["class"]) + 1,
            "bbox": [record[name] for name in _BOX_COLUMNS],
            "area": round(record["width"] * record["height"], 2),
            "iscrowd": 0,
            "score": round(-float(np.expm1(-record["score"])), 5),
        }
        if names := self._landmark_names:
            points = [(record[f"{name}_x"], record[f"{name}_y"], _COCO_VISIBLE) for name in names]
            annotation["keypoints"] = [value for point in points for value in point]
            annotation["num_keypoints"] = len(names)
        return annotation | {key: record[key] for key in _COCO_EXTRA_KEYS if key in record}

    def _write_yolo(self, folder: Path) -> None:
        """Write classes.txt and a label file for each image, into a folder that holds no labels."""
        label_names = (source.name.with_suffix(".txt") for source in self._sources)
        classes_name, *names = make_unique([Path("classes.txt"), *label_names])
        paths = {s.path: folder / name for s, name in zip(self._sources, names, strict=True)}
        check_destination(folder, [], [], "out")
        if path := next(folder.rglob("*.txt"), None):
            raise InputError(f"{path} may be someone's labels: give a folder with none as `out`")
        write_text(folder / classes_name, "".join(f"{name}\n" for name in self._class_names))
        for result in self:
            path = paths[result.path]
            if result.frame is not None:
                path = path.with_suffix("") / f"frame_{result.frame:06}.txt"
            boxes = result.detections.boxes / (result.shape[::-1] * 2)
            boxes[:, :2] += boxes[:, 2:] / 2
            lines = zip(result.detections.classes.tolist(), boxes.tolist(), strict=True)
            write_text(path, "".join(_YOLO_LINE.format(index, *box) for index, box in lines))


def _format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Return rows as the text of a CSV file."""
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()
