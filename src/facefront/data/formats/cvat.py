"""CVAT for images: one XML file with the shapes of all images."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from facefront.base.errors import InputError
from facefront.data.formats import annotations
from facefront.data.formats.annotations import Annotation, AnnotationSet, Box, ImageFinder

_SHAPES = ("box", "polygon", "ellipse", "mask")


def is_cvat(path: Path) -> bool:
    """Return whether an XML file has CVAT's <annotations> tag near its start."""
    with path.open("rb") as file:
        return b"<annotations>" in file.read(1024)


def read_cvat(root: Path, paths: Sequence[Path]) -> AnnotationSet:
    """Read CVAT's XML files, with images under `root`. An image's subset gives its split."""
    labels = AnnotationSet("CVAT", ImageFinder(root))
    for path in paths:
        tree = annotations.read_xml(path)
        if tree.find("track") is not None:
            raise InputError(f'{path} is "CVAT for video": export it as "CVAT for images"')
        labels.class_names += [(e.text or "").strip() for e in tree.findall(".//label/name")]
        split = labels.finder.split_of(path) or annotations.split_in_name(path.stem)
        for element in tree.findall("image"):
            name, subset = element.get("name", ""), element.get("subset", "")
            if (path.parent / "images" / subset / name).is_file():  # as CVAT exports them
                name = str(Path("images", subset, name))
            if image := labels.find_image(name, path, f"{path}, line {element.get('line')}"):
                image_split = annotations.split_in_name(subset) or split
                size = element.get("width"), element.get("height")
                file = labels.add(image, image_split or labels.finder.split_of(image), size)
                file.annotations = _parse_shapes(element, path, labels)
    labels.drop_unused_classes()
    return labels


def _parse_shapes(image: Element, path: Path, labels: AnnotationSet) -> list[Annotation]:
    """Return an annotation with an xywh box for each shape with an area in an <image> element."""
    boxes = []
    for shape in image:
        location = f"{path}, line {shape.get('line')}"
        if shape.tag in _SHAPES:
            name = shape.get("label", "").strip() or annotations.DEFAULT_CLASS
            flags = (e.text for e in shape if e.get("name") in ("difficult", "iscrowd"))
            ignored = any(map(annotations.is_true, flags))
            boxes.append(Annotation(location, name, _parse_box(shape, location), ignored))
        elif shape.tag != "tag":  # a tag labels the whole image
            labels.skipped[annotations.NOT_BOXES].append(location)
    return boxes


def _parse_box(shape: Element, location: str) -> Box:
    """Return the upright xywh box around a CVAT box, polygon, ellipse or mask, even if rotated."""

    def parse(*names: str) -> list[float]:
        """Return the shape's attributes of these names as numbers."""
        return [annotations.parse_number(shape.get(name), name, location) for name in names]

    degrees = parse("rotation")[0] if shape.get("rotation") else 0
    if shape.tag == "polygon":
        values = annotations.parse_coordinates(re.split("[,;]", shape.get("points", "")), location)
        return annotations.bounding_box(values[0::2], values[1::2] or [0])
    if shape.tag == "ellipse":
        x, y, rx, ry = parse("cx", "cy", "rx", "ry")
        return annotations.ellipse_box((x, y), (rx, ry), degrees)
    if shape.tag == "mask":
        x, y, width, height = parse("left", "top", "width", "height")
        return x, y, width, height
    box = annotations.bounding_box(parse("xtl", "xbr"), parse("ytl", "ybr"))
    return annotations.rotate_box(box, degrees)
