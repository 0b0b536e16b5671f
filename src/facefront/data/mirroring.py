"""What mirroring an image does to its labels, as far as their names say."""

import re
from collections.abc import Iterable, Sequence

UNKNOWN = -1  # in place of the index of a landmark whose mirror image is not known

_OPPOSITES = {"left": "right", "right": "left", "l": "r", "r": "l"}
_FACE_PAIRS = {"eye1": "eye2", "eye2": "eye1", "mouth1": "mouth2", "mouth2": "mouth1"}
_DIRECTIONS = {"left", "right", "east", "west", "clockwise", "counterclockwise", "anticlockwise"}


def depends_on_side(class_names: Iterable[object]) -> bool:
    """Return whether mirroring may change one of these classes, as it does "turn left"."""
    names = {_split_words(str(name)) for name in class_names}
    has_pair = any(words != _swap_sides(words) and _swap_sides(words) in names for words in names)
    return has_pair or any(_DIRECTIONS.intersection(words) for words in names)


def pair_landmarks(names: Sequence[str]) -> tuple[int, ...]:
    """Return, for each landmark, the index of the one that takes its place in a mirrored image.

    Pairs are those like "left_eye" and "right_eye". Beside such a pair, a name without a side or a
    number, like "nose", is its own mirror image. Any other is `UNKNOWN`.
    """
    words = [_split_words(name) for name in names]
    mirrored = [_swap_sides(name) for name in words]
    has_pair = any(a != b and b in words for a, b in zip(words, mirrored, strict=True))
    indices = []
    for name, partner in zip(words, mirrored, strict=True):
        is_numbered = name == partner and any(map(str.isdecimal, "".join(name)))
        is_known = has_pair and partner in words and not is_numbered
        indices.append(words.index(partner) if is_known else UNKNOWN)
    return tuple(indices)


def _split_words(name: str) -> tuple[str, ...]:
    """Split a name such as "leftEye", "left_eye" or "LEFTEYE" into lowercase words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    spaced = re.sub(
        r"(?<![bcfw])(?<!up)(?<!copy)(left|right)", r" \1 ", spaced
    )  # but not "cleft" or "bright"
    return tuple(re.findall(r"[^\W_]+", spaced))


def _swap_sides(words: tuple[str, ...]) -> tuple[str, ...]:
    """Exchange left and right in the words of a name."""
    return tuple((_OPPOSITES | _FACE_PAIRS).get(word, word) for word in words)
