"""Recognizing formats of labels that facefront does not read, so that a message can name them."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

_MAX_FILES = 200
_SAMPLE_BYTES = 2**16
_NUMBER = rb"-?[0-9.]+"

# For each suffix, a format's name and what the start of its files holds.
_JSON = {
    "Label Studio's JSON": rb'"(rectanglelabels|polygonlabels|from_name)"',
    "Create ML's JSON": rb'(?s)"annotations?".*"coordinates"',
    "VIA's JSON": rb'"(shape_attributes|_via_\w+)"',
    "Supervisely's JSON": rb'"classTitle"',
    "Datumaro's JSON": rb'(?s)"items".*"label_id"',
    "V7 Darwin's JSON": rb'(?s)"annotations".*"bounding_box"',
    "Labelbox's JSON": rb'"(data_row|DataRow ID)"',
    "VoTT's JSON": rb'(?s)"regions".*"boundingBox"',
    "BDD100K's JSON": rb'"box2d"',
    "CrowdHuman's ODGT": rb'"gtboxes"',
    "SageMaker's manifest": rb'"source-ref"',
}
_SIGNATURES = dict.fromkeys((".json", ".jsonl", ".ndjson", ".odgt", ".manifest"), _JSON) | {
    ".txt": {
        "KITTI's format": rb"\A[A-Za-z]\S*( %b){14,15}\s*(\n|\Z)" % _NUMBER,
        "DOTA's format": rb"(?m)^(%b ){8}[A-Za-z]" % _NUMBER,
        "MOT's or VisDrone's format": rb"\A(%b, ?){7,9}%b,?\s*(\n|\Z)" % (_NUMBER, _NUMBER),
        "WIDER FACE's format": rb"\A\S+\.jpg\s+[0-9]+\s*\n([0-9]+ ){4}",
        "FDDB's format": rb"\A\S+\s+[0-9]+\s*\n(%b +){5}1\s" % _NUMBER,
        "the format of YOLO for Keras": rb"\A.+\.\w+ (%b,){4}[0-9]+\s" % _NUMBER,
    },
    ".xml": {
        "dlib's XML": rb"(?s)<dataset>.*<images>",
        "roLabelImg's XML of rotated boxes": rb"<robndbox>",
        "the XML of MIT's LabelMe": rb"(?s)<polygon>.*<pt>",
    },
    ".tfrecord": {"TFRecord": b""},
    ".record": {"TFRecord": b""},
}


def find_unsupported_labels(files: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Yield each of the first `files` that is in a known but unsupported format, with its name."""
    candidates = (path for path in files if path.suffix.lower() in _SIGNATURES and path.is_file())
    for path in islice(candidates, _MAX_FILES):
        with path.open("rb") as file:
            start = file.read(_SAMPLE_BYTES)
        for name, pattern in _SIGNATURES[path.suffix.lower()].items():
            if re.search(pattern, start):
                yield path, name
