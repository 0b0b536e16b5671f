"""Pascal VOC: an XML file for each picture, and splits as folders or lists in ImageSets/Main."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from facefront.base.errors import InputError
from facefront.base.names import SPLITS, normalize_name
from facefront.data.formats.annotations import (
    MISSING,
    AnnotatedFile,
    Annotation,
    Annotations,
    PictureFinder,
    apply_split_lists,
    bounding_box,
    is_true,
    parse_number,
    stated_size,
    text_lines,
)

_UNLABELLED = "pictures without an XML file"


def is_voc(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1024).replace(b"\0", b"").lower()
    return b"<annotation>" in start or b"<annotation " in start


def read_voc(root: Path, files: Sequence[Path]) -> Annotations:
    """Read the VOC files among `files`, which are all those under `root`."""
    finder, found = PictureFinder(root), Annotations("Pascal VOC")
    for path in files:
        if path.suffix.lower() != ".xml":
            continue
        tree = _parse(path)
        if tree.tag != "annotation":
            continue
        # <filename> is often left over from before the files were renamed, so it comes second.
        written = _text(tree, "filename")
        suffix = Path(written).suffix
        picture = finder.find(path.stem + suffix, path) or finder.find(path.stem, path)
        if picture := picture or (finder.find(written, path) if written else None):
            annotations = [_annotation(element, path) for element in tree.findall("object")]
            size = stated_size(_text(tree, "size/width"), _text(tree, "size/height"))
            split = finder.split_of(path) or finder.split_of(picture)
            found.files.append(AnnotatedFile(picture, split, annotations, size))
        else:
            found.skipped[MISSING].append(f"that of {path}")
    if lists := _split_lists(files):
        apply_split_lists(found, lists, finder)
    else:
        labelled = {file.path for file in found.files}
        found.skipped[_UNLABELLED] += [str(p) for p in finder.pictures if p not in labelled]
    return found


def _split_lists(files: Sequence[Path]) -> list[tuple[str, Path]]:
    texts = [
        path
        for path in files
        if path.suffix.lower() == ".txt"
        and normalize_name(path.parent.name) in ("main", "imagesets")
    ]
    names = {**SPLITS, "extern": "test", "external": "test"}
    lists = [
        (names[normalize_name(p.stem)], p)
        for p in texts
        if normalize_name(p.stem) in names and text_lines(p)
    ]
    if not {"train", "val"} & {split for split, _ in lists}:
        lists += [("train", path) for path in texts if normalize_name(path.stem) == "trainval"]
    return lists


def _annotation(element: Element, path: Path) -> Annotation:
    place = f"{path}, line {element.get('line')}"
    if not (name := _text(element, "name")):
        raise InputError(f"{place}: the <object> has no <name>")

    def coordinate(tag: str) -> float:
        child = element.find(f"bndbox/{tag}")
        if child is None:
            raise InputError(f"{place}: the <object> has no <bndbox> with <{tag}>")
        return parse_number(
            (child.text or "").strip(), f"<{tag}>", f"{path}, line {child.get('line')}"
        )

    xs, ys = ([coordinate(axis + end) for end in ("min", "max")] for axis in "xy")
    return Annotation(place, name, bounding_box(xs, ys), is_true(_text(element, "difficult")))


def _text(element: Element, child: str) -> str:
    return element.findtext(child, "").strip()


def _parse(path: Path) -> Element:
    """The file's tree, with tags in lower case and each element's line as its one attribute."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: builder.start(
        tag.lower(), {"line": str(parser.CurrentLineNumber)}
    )
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes(), True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        raise InputError(f"{path}, line {error.lineno}: not valid XML: {reason}") from error
    except (ValueError, LookupError) as error:  # an encoding that expat lacks
        raise InputError(f"{path}, line 1: {error}: save it as UTF-8") from error
    return builder.close()
