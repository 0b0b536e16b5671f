"""Pascal VOC: an XML file for each image, and splits as folders or as lists in ImageSets/Main."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from facefront.base.errors import InputError
from facefront.base.names import SPLITS, normalize_name
from facefront.data.formats import annotations
from facefront.data.formats.annotations import Annotation, AnnotationSet, ImageFinder, with_suffix


def is_voc(path: Path) -> bool:
    """Return whether an XML file has Pascal VOC's <annotation> tag near its start."""
    with path.open("rb") as file:
        start = file.read(1024).replace(b"\0", b"").lower()
    return b"<annotation>" in start or b"<annotation " in start


def read_voc(root: Path, files: Sequence[Path]) -> AnnotationSet:
    """Read a Pascal VOC dataset from the XML files and split lists among `files`, under `root`."""
    labels = AnnotationSet("Pascal VOC", ImageFinder(root))
    for path in with_suffix(files, ".xml"):
        if (tree := annotations.read_xml(path)).tag != "annotation":
            continue
        size = tree.findtext("size/width"), tree.findtext("size/height")
        if file := labels.add_image_of(path, tree.findtext("filename", "").strip(), size):
            file.annotations = [_parse_object(element, path) for element in tree.findall("object")]
    if lists := _find_split_lists(files):
        labels.apply_split_lists(lists)
    else:
        labels.skip_unlabeled_images("images without an XML file")
    return labels


def _find_split_lists(files: Sequence[Path]) -> list[tuple[str, Path]]:
    """Return each non-empty list of a split in ImageSets/Main, as the split and the file."""
    lists, trainval = [], []
    for path in with_suffix(files, ".txt"):
        if normalize_name(path.parent.name) in ("main", "imagesets"):
            name = normalize_name(path.stem)
            if name in SPLITS and annotations.read_lines(path):
                lists.append((SPLITS[name].replace("extern", "test"), path))
            elif name == "trainval":
                trainval.append(("train", path))
    return lists if any(split != "test" for split, _ in lists) else lists + trainval


def _parse_object(element: Element, path: Path) -> Annotation:
    """Convert an <object> element of the XML file `path` to an annotation."""
    location = f"{path}, line {element.get('line')}"
    if not (name := element.findtext("name", "").strip()):
        raise InputError(f"{location}: the <object> has no <name>")
    values = []
    for tag in ("xmin", "xmax", "ymin", "ymax"):
        if (child := element.find(f"bndbox/{tag}")) is None:
            raise InputError(f"{location}: the <object> has no <bndbox> with <{tag}>")
        text, line = (child.text or "").strip(), child.get("line")
        values.append(annotations.parse_number(text, f"<{tag}>", f"{path}, line {line}"))
    box = annotations.bounding_box(values[:2], values[2:])
    rotation = element.findtext("attributes/attribute[name='rotation']/value") or 0  # from CVAT
    box = annotations.rotate_box(box, annotations.parse_number(rotation, "the rotation", location))
    return Annotation(location, name, box, annotations.is_true(element.findtext("difficult")))
