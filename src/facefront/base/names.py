"""Names as people type them: of columns, classes and splits."""

import unicodedata
from collections.abc import Collection, Iterable
from itertools import islice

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
