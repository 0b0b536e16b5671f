"""What `detect` gives for each picture and frame, and the formats in which that is written."""

import csv
import io
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from facefront.base.arrays import Float64Array, Int64Array
from facefront.base.atomic import atomic_write, write_text
from facefront.base.errors import InputError
from facefront.base.names import format_names
from facefront.data.output import write_csv
from facefront.detection.detections import Detections
from facefront.video.sources import PathLike, Source, check_destination, distinct

Format: TypeAlias = Literal["csv", "jsonl", "coco", "yolo"]

_BOX = ("x", "y", "width", "height")
_VISIBLE = 2  # a COCO keypoint's state
_YOLO_LINE = "{} {:.6f} {:.6f} {:.6f} {:.6f}\n"


@dataclass(frozen=True)
class Sighting:
    """The objects of one picture, or of one frame of a video.

    Attributes
    ----------
    path : Path
    shape : (int, int)
        The upright picture's height and width.
    detections : Detections
    frame : int or None
        The frame's number, from 0.
    tracks : ndarray of shape (n,), or None
        In video, a number from 1 that stays with each object.
    labels : list or None
        What the classifier says of each object.
    """

    path: Path
    shape: tuple[int, int]
    detections: Detections
    frame: int | None = None
    tracks: Int64Array | None = None
    labels: list[object] | None = None


@dataclass(frozen=True)
class Sightings:
    """A `Sighting` for each picture and frame, in order. Files are read as it is iterated, once."""

    _sightings: Iterator[Sighting]
    _sources: Sequence[Source]
    _class_names: Sequence[str]
    _landmark_names: Sequence[str]  # those that were asked for
    _has_labels: bool

    def __iter__(self) -> Iterator[Sighting]:
        return self._sightings

    def write(self, format: Format = "csv", out: PathLike | None = None) -> None:
        """Write them to the file `out`, or to stdout; for "yolo", to the folder `out`.

        "csv" and "jsonl" have a row for each object. "coco" and "yolo" are for labelling tools.
        """
        if format not in get_args(Format):
            raise InputError(f"`format` is one of {format_names(get_args(Format))}, not {format!r}")
        if out is not None and format != "yolo":
            check_destination(Path(out).parent, [Path(Path(out).name)], self._sources, "out")
        if format == "yolo":
            if out is None:
                raise InputError("YOLO labels are a file for each picture: give a folder as `out`")
            self._write_yolo(Path(out))
        elif out is None:
            _print(self._text(format))
        elif format == "csv":
            write_csv(Path(out), self._columns, (row for one in self for row in self._rows(one)))
        else:
            with atomic_write(Path(out)) as draft, draft.open("wb") as file:
                file.writelines(part.encode(errors="replace") for part in self._text(format))

    @cached_property
    def _columns(self) -> list[str]:
        columns = ["file", *_BOX, "score"] + ["class"] * (len(self._class_names) > 1)
        columns += ["frame", "track"] * any(source.is_video for source in self._sources)
        columns += ["label"] * self._has_labels
        return columns + [f"{name}_{axis}" for name in self._landmark_names for axis in "xy"]

    def _objects(self, sighting: Sighting) -> Iterator[dict[str, Any]]:
        found = sighting.detections
        for index, box in enumerate(_rounded(found.boxes).tolist()):
            cells = {"file": str(sighting.path), **dict(zip(_BOX, box, strict=True))}
            cells["score"] = float(f"{found.scores[index]:.6g}")
            cells["class"] = self._class_names[found.classes[index]]
            if sighting.tracks is not None:
                cells |= {"frame": sighting.frame, "track": int(sighting.tracks[index])}
            if sighting.labels is not None:
                cells["label"] = sighting.labels[index]
            points = [] if found.landmarks is None else found.landmarks[index].round(1).tolist()
            for name, (x, y) in zip(self._landmark_names, points, strict=False):
                cells |= {f"{name}_x": x, f"{name}_y": y}
            yield cells

    def _rows(self, sighting: Sighting) -> list[list[object]]:
        return [[cells.get(name) for name in self._columns] for cells in self._objects(sighting)]

    def _text(self, format: Format) -> Iterator[str]:
        """The output in parts: one for each picture and frame, where the format allows it."""
        if format == "coco":
            yield json.dumps(self._coco(), ensure_ascii=False) + "\n"
        elif format == "csv":
            yield _csv_text([self._columns])
            yield from map(_csv_text, map(self._rows, self))
        else:
            for rows in map(self._rows, self):
                records = (dict(zip(self._columns, row, strict=True)) for row in rows)
                yield "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in records)

    def _coco(self) -> dict[str, Any]:
        names = {source.path: source.name for source in self._sources}
        if len(set(names.values())) < len(names):
            names = {path: path for path in names}
        images, annotations = list[dict[str, Any]](), list[dict[str, Any]]()
        for image_id, sighting in enumerate(self, 1):
            height, width = sighting.shape
            image = {"id": image_id, "file_name": names[sighting.path].as_posix()}
            frame = {} if sighting.frame is None else {"frame": sighting.frame}
            images.append(image | {"width": width, "height": height} | frame)
            for cells in self._objects(sighting):
                ids = {"id": len(annotations) + 1, "image_id": image_id}
                annotations.append(ids | self._coco_annotation(cells))
        points = {"keypoints": list(self._landmark_names)} if self._landmark_names else {}
        categories = [
            {"id": k, "name": name} | points for k, name in enumerate(self._class_names, 1)
        ]
        return {"info": {}, "images": images, "annotations": annotations, "categories": categories}

    def _coco_annotation(self, cells: dict[str, Any]) -> dict[str, Any]:
        annotation = {
            "category_id": self._class_names.index(cells["class"]) + 1,
            "bbox": [cells[name] for name in _BOX],
            "area": round(cells["width"] * cells["height"], 2),
            "iscrowd": 0,
            "score": round(-float(np.expm1(-cells["score"])), 5),
        }
        if names := self._landmark_names:
            points = [(cells[f"{name}_x"], cells[f"{name}_y"], _VISIBLE) for name in names]
            annotation["keypoints"] = [value for point in points for value in point]
            annotation["num_keypoints"] = len(names)
        return annotation | {key: cells[key] for key in ("track", "label") if key in cells}

    def _write_yolo(self, folder: Path) -> None:
        key = Path("classes.txt")
        wished = [key, *(source.name.with_suffix(".txt") for source in self._sources)]
        names = dict(zip((one.path for one in self._sources), distinct(wished)[1:], strict=True))
        check_destination(folder, [], [], "out")
        if held := next(folder.rglob("*.txt"), None):
            raise InputError(f"{held} may be someone's labels: give a folder with none as `out`")
        write_text(folder / key, "".join(f"{name}\n" for name in self._class_names))
        for sighting in self:
            path, found = folder / names[sighting.path], sighting.detections
            if sighting.frame is not None:
                path = path.with_suffix("") / f"frame_{sighting.frame:06}.txt"
            boxes = found.boxes / (sighting.shape[::-1] * 2)
            boxes[:, :2] += boxes[:, 2:] / 2
            lines = zip(found.classes.tolist(), boxes.tolist(), strict=True)
            write_text(path, "".join(_YOLO_LINE.format(index, *box) for index, box in lines))


def _rounded(boxes: Float64Array) -> Float64Array:
    """To a tenth of a pixel. Corners are rounded, so that no box comes to pass the picture."""
    starts, ends = boxes[:, :2].round(1), (boxes[:, :2] + boxes[:, 2:]).round(1)
    return np.hstack([starts, (ends - starts).round(1)])


def _csv_text(rows: Sequence[Sequence[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def _print(parts: Iterator[str]) -> None:
    """As UTF-8 whatever the locale, and at once: the reader of a pipe need not wait for more."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    for part in parts:
        print(part, end="", flush=True)
