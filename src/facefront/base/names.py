"""Names as people type them: of columns, classes and splits."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

import numpy as np

from facefront.base.arrays import Array

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
    "extern": "extern",
    "external": "extern",
}

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FORMATTED_INTEGER = re.compile(r"\+?(-?[0-9]+)(?:[.,]0{1,2})?")


def normalize_name(name: str) -> str:
    """Lowercase a name, collapse its whitespace and normalize its Unicode, for comparing."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def match_name(wanted: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that equals `wanted` apart from case and spacing, or None."""
    key = normalize_name(wanted)
    return next((name for name in names if normalize_name(name) == key), None)


def format_names(names: Collection[str], max_names: int = 8) -> str:
    """Quote the first `max_names` names for a message, and count the rest."""
    shown = ", ".join(map(repr, islice(names, max_names)))
    remaining = len(names) - max_names
    return f"{shown} and {remaining:,} more" if remaining > 0 else shown


def unify_labels(labels: Sequence[str], known: Sequence[str] = ()) -> Array:
    """Merge labels that differ only in spelling, into that of `known` or else the commonest.

    The result holds integers if every class, known ones included, is written as one.
    """
    spellings = {_label_key(name): name for name in known}
    unified = {name: name for name in known}
    keys = {label: _label_key(label) for label, _ in Counter(labels).most_common()}
    given = set(keys.values())
    for label, key in keys.items():
        if label not in unified:
            # A full stop is a slip only where the same data also has the label without it.
            bare = key.removesuffix(".")
            unified[label] = spellings.setdefault(bare if bare in given else key, label)
    if merged := {label: name for label, name in unified.items() if label != name}:
        warnings.warn(
            "labels that differ only in case, spaces, a full stop or number format are one class: "
            f"read {format_names(merged)} as {format_names(merged.values())}; "
            "rename them if they differ",
            stacklevel=2,
        )
    if all(_PLAIN_INTEGER.fullmatch(name) for name in unified.values()):
        return np.array([int(unified[label]) for label in labels], dtype=np.int64)
    return np.array([unified[label] for label in labels], dtype=str)


def _label_key(label: str) -> str:
    """Return the key under which spellings of a label are equal, such as "1" for "+1.0"."""
    number = _FORMATTED_INTEGER.fullmatch(label)
    return number[1] if number else normalize_name(unicodedata.normalize("NFKC", label))
