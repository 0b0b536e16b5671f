"""LabelMe: a JSON file of shapes for each image."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from facefront.base.errors import InputError
from facefront.data.formats import annotations
from facefront.data.formats.annotations import Annotation, AnnotationSet, ImageFinder, Point


def is_labelme(path: Path) -> bool:
    """Return whether a JSON file has LabelMe's keys."""
    text = path.read_bytes()
    return b'"shapes"' in text and b'"imagePath"' in text


def read_labelme(root: Path, paths: Sequence[Path]) -> AnnotationSet:
    """Read those of the JSON files `paths` that LabelMe wrote, with images under `root`."""
    labels = AnnotationSet("LabelMe", ImageFinder(root))
    for path in filter(is_labelme, paths):
        document = annotations.read_json(path)
        shapes = document.get("shapes") if isinstance(document, dict) else None
        if not (isinstance(shapes, list) and all(isinstance(shape, dict) for shape in shapes)):
            raise InputError(f'{path}: "shapes" must be a list of objects')
        size = document.get("imageWidth"), document.get("imageHeight")
        if file := labels.add_image_of(path, str(document.get("imagePath") or ""), size):
            file.annotations = _parse_shapes(shapes, path, labels)
    if len(paths) > 1:
        labels.skip_unlabeled_images("images without a JSON file")
    return labels


def _parse_shapes(
    shapes: Sequence[dict[str, Any]], path: Path, labels: AnnotationSet
) -> list[Annotation]:
    """Return an annotation with an xywh box for each of a LabelMe file's `shapes`.

    Polygons with the same label and group id are one object.
    """
    objects: dict[object, tuple[Annotation, list[Point]]] = {}
    for index, shape in enumerate(shapes):
        location, kind = f"{path}, shapes[{index}]", shape.get("shape_type") or "polygon"
        if kind in ("point", "points", "line", "linestrip"):
            labels.skipped[annotations.NOT_BOXES].append(location)
            continue
        points = _parse_points(shape.get("points"), location)
        if kind == "circle":  # its center, and a point on it
            (x, y), radius = points[0], math.dist(points[0], points[-1])
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        name = str(shape.get("label") or annotations.DEFAULT_CLASS).strip()
        flags = shape | shape["flags"] if isinstance(shape.get("flags"), dict) else shape
        ignored = any(annotations.is_true(flags.get(flag)) for flag in ("difficult", "iscrowd"))
        is_part = kind == "polygon" and shape.get("group_id") is not None
        key = (name, str(shape["group_id"])) if is_part else index
        new = Annotation(location, name, (0, 0, 0, 0), ignored)
        annotation, outline = objects.setdefault(key, (new, []))
        outline += points
        annotation.box = annotations.bounding_box(*zip(*outline, strict=True))
    return [annotation for annotation, _ in objects.values()]


def _parse_points(points: object, location: str) -> list[Point]:
    """Convert a shape's non-empty list of [x, y] to points."""
    pairs = points if isinstance(points, list) else []
    if not (pairs and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        raise InputError(f'{location}: "points" must be a list of [x, y]')
    return [(x, y) for x, y in (annotations.parse_coordinates(pair, location) for pair in pairs)]
