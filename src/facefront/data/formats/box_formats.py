"""Telling which format a data set of boxes is in, from its files."""

from collections.abc import Sequence
from pathlib import Path

from facefront.base.errors import InputError
from facefront.data.formats.annotations import Annotations
from facefront.data.formats.box_csv import is_box_csv, read_box_csvs
from facefront.data.formats.coco import coco_files, read_coco
from facefront.data.formats.voc import is_voc, read_voc
from facefront.data.formats.yolo import (
    YAML_SUFFIXES,
    has_yolo_labels,
    is_yolo_labels,
    is_yolo_yaml,
    read_yolo,
)
from facefront.media.images import IMAGE_SUFFIXES, list_images

_LABEL_SUFFIXES = frozenset(
    {".xml", ".json", ".txt", ".names", ".labels", ".csv", ".tsv", *YAML_SUFFIXES}
)


def box_format(path: Path) -> str | None:
    """The format of the boxes at `path`: "Pascal VOC", "YOLO", "COCO", "CSV", or None."""
    if path.is_dir():
        return _folder_format(path, list_images(path, _LABEL_SUFFIXES))[0]
    by_suffix = {".json": "COCO"} | dict.fromkeys(YAML_SUFFIXES, "YOLO")
    return by_suffix.get(path.suffix.lower()) or ("CSV" if is_box_csv(path) else None)


def read_annotations(source: Path, label: str | None) -> Annotations:
    """Tell the format from the files, and read it."""
    suffix = source.suffix.lower()
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.is_dir():
        return _read_folder(source, label)
    if suffix in YAML_SUFFIXES:
        return read_yolo(source.parent, list_images(source.parent, _LABEL_SUFFIXES), source)
    if suffix == ".json":
        return read_coco(source.parent, [source])
    if suffix in (".zip", ".tar", ".tgz"):
        raise InputError(f"{source} is an archive: unpack it, and name the folder")
    if suffix in (".npz", *IMAGE_SUFFIXES):
        raise _no_boxes(source)
    if suffix in (".xml", ".names", ".data"):
        raise InputError(f"{source} is one file of a data set: name the folder that holds it all")
    return read_box_csvs(source.parent, [source], label)


def _read_folder(folder: Path, label: str | None) -> Annotations:
    files = list_images(folder, _LABEL_SUFFIXES)
    match _folder_format(folder, files):
        case "YOLO", [config, *_]:
            inside = [path for path in files if config.parent in path.parents]
            return read_yolo(config.parent, inside, config)
        case "YOLO", []:
            return read_yolo(folder, files, None)
        case "COCO", documents:
            return read_coco(folder, documents)
        case "Pascal VOC", _:
            return read_voc(folder, files)
        case "CSV", tables:
            return read_box_csvs(folder, tables, label)
    tables = [path for path in files if path.suffix.lower() == ".csv"]
    if len(tables) == 1:  # its reader says what is wrong with it
        return read_box_csvs(folder, tables, label)
    raise _no_boxes(folder)


def _folder_format(folder: Path, files: Sequence[Path]) -> tuple[str | None, list[Path]]:
    """The format of a folder's labels, and the files that describe the whole data set in it."""

    def ending(*suffixes: str) -> list[Path]:
        return [path for path in files if path.suffix.lower() in suffixes]

    if configs := list(filter(is_yolo_yaml, ending(*YAML_SUFFIXES))):
        return "YOLO", sorted(configs, key=lambda path: (len(path.parts), path.stem != "data"))
    if documents := coco_files(ending(".json")):
        return "COCO", documents
    if any(map(is_voc, ending(".xml"))):
        return "Pascal VOC", []
    pictures = list_images(folder)
    stems = {path.stem for path in pictures}
    if any(is_yolo_labels(path) for path in ending(".txt") if path.stem in stems):
        return "YOLO", []
    if tables := list(filter(is_box_csv, ending(".csv", ".tsv"))):
        return "CSV", tables
    return "YOLO" if has_yolo_labels(pictures) else None, []


def _no_boxes(source: Path) -> InputError:
    return InputError(
        f"{source} has no boxes: give the whole folder of a data set, with Pascal VOC's XML files, "
        "YOLO's text files or COCO's JSON, or a CSV with the columns file,x,y,width,height"
    )
