"""Class labels as people type them."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

from facefront.base.arrays import Array
from facefront.base.names import format_names, normalize_name

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FORMATTED_INTEGER = re.compile(r"\+?(-?[0-9]+)(?:[.,]0{1,2})?")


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
