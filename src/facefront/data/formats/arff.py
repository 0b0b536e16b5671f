"""Reading Weka's ARFF files, dense or sparse, as rows of text."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from facefront.base.errors import InputError
from facefront.data.cells import NumberedRow

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|,)\s*((?:[0-9]+\s+)?(?:{_QUOTED})|[^,]*)")
_TOKEN = re.compile(rf"{_QUOTED}|[^\s,]+")
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED}|[0-9]%(?=\s*[,}}]|$))|%.*")  # keeps "50%"


def read_arff(
    path: Path, file: Iterable[str]
) -> tuple[list[str], list[str], Iterator[NumberedRow]]:
    """Return the names of all attributes, those of the nominal ones, and a stream of the rows."""
    lines = ((number, line) for number, line in enumerate(map(_strip_comment, file), 1) if line)
    names, nominal, defaults = [], [], []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.fullmatch(line):
            names.append(_unquote(attribute[1]))
            defaults.append("0")
            if attribute[2].startswith("{"):
                nominal.append(names[-1])
                defaults[-1] = _unquote(_CELL.findall(attribute[2].strip("{}"))[0])
    if not names:
        raise InputError(f"{path} is not an ARFF file: it has no @attribute line")
    rows = (
        (number, _parse_row(line, defaults, f"{path}, line {number}")) for number, line in lines
    )
    return names, nominal, rows


def _strip_comment(line: str) -> str:
    """Remove the surrounding spaces, and everything from a % that is outside quotes."""
    return (_QUOTED_OR_COMMENT.sub(r"\1", line.strip()) if "%" in line else line).strip()


def _parse_row(line: str, defaults: list[str], location: str) -> list[str]:
    """Split a data line into cells. `defaults` fills those that a sparse line leaves out."""
    if not line.startswith("{"):
        cells = _CELL.findall(line.removesuffix(","))
        if len(cells) < len(defaults) and ("\t" in line or "," not in _TOKEN.sub("", line)):
            cells = _TOKEN.findall(line)  # Weka also separates values by tabs or spaces
        if len(cells) != len(defaults):
            raise InputError(f"{location} has {len(cells)} values for {len(defaults)} attributes")
        return list(map(_unquote, cells))
    cells = defaults.copy()
    for pair in filter(None, _CELL.findall(line.strip("{}"))):
        index, _, value = pair.replace("\t", " ").partition(" ")
        if not index.isdecimal() or int(index) >= len(cells):
            raise InputError(f"{location}: {pair!r} is not an attribute's index and its value")
        cells[int(index)] = _unquote(value)
    return cells


def _unquote(cell: str) -> str:
    """Remove the surrounding spaces, quotes and backslash escapes from a value."""
    cell = cell.strip()
    return re.sub(r"\\(.)", r"\1", cell[1:-1]).strip() if cell.startswith(("'", '"')) else cell
