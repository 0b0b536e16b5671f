"""Writing C99: a model's constants and weights, between the fixed parts that are kept in `c/`."""

import re
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np

from facefront.base.arrays import Array
from facefront.base.atomic import write_text
from facefront.base.errors import InputError

DEFAULT_PREFIX = "facefront"

_SIGNATURE = "Exported by facefront."
_HEADER = """\
#ifndef FACEFRONT_H
#define FACEFRONT_H

#ifdef __cplusplus
extern "C" {{
#endif

{}
#ifdef __cplusplus
}}
#endif

#endif
"""


@dataclass(frozen=True)
class Program:
    """Pieces of C. Every name that is not static starts with `facefront_` or `FACEFRONT_`.

    `header` declares them, and says "Exported by facefront." in a comment. `notes` are lines for
    a comment above it, and may hold users' text, such as the names of classes.
    """

    header: Sequence[str]
    body: Sequence[str]
    notes: Sequence[str] = ()

    def write(self, out: Path, prefix: str | None = None) -> None:
        """Write the source, which is whole on its own, and its header beside it as a .h file."""
        prefix = DEFAULT_PREFIX if prefix is None else prefix
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
            raise InputError(
                f"the prefix {prefix!r} is no name in C: use letters, digits and _, a letter first"
            )

        def renamed(text: str) -> str:
            text = re.sub(r"\bfacefront_", f"{prefix}_", text)
            return re.sub(r"\bFACEFRONT_", f"{prefix.upper()}_", text)

        header = _comment(self.notes) + renamed(_HEADER.format("\n".join(self.header)))
        write_text(out, "\n".join([header, *map(renamed, self.body)]))
        beside = out.with_suffix(".h")
        if out.suffix.lower() == ".h":
            return
        if beside.exists() and _SIGNATURE.encode() not in beside.read_bytes():
            warnings.warn(f"wrote no header, since {beside} is not one of ours", stacklevel=2)
        else:
            write_text(beside, header)


def part(name: str) -> str:
    return (files(__package__) / "c" / name).read_text(encoding="utf-8")


def defines(constants: Mapping[str, object]) -> str:
    return "".join(f"#define {name} ({value})\n" for name, value in constants.items())


def array(c_type: str, name: str, values: Array | Sequence[float]) -> str:
    numbers = np.asarray(values, {"float": np.float32, "double": np.float64}.get(c_type, np.int64))
    text = ", ".join(map(literal, numbers)) or "0"  # C has no empty arrays
    body = textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ")
    return f"static const {c_type} {name}[] = {{\n{body}\n}};\n"


def structs(c_type: str, name: str, entries: Sequence[Sequence[object]]) -> str:
    rows = "".join(f"    {{{', '.join(map(str, entry))}}},\n" for entry in entries)
    return f"static const {c_type} {name}[] = {{\n{rows}}};\n"


def literal(number: np.generic) -> str:
    """The shortest text that reads back as the same number."""
    return f"{number!s}f" if isinstance(number, np.float32) else str(number)


def _comment(lines: Sequence[str]) -> str:
    """The lines as one comment, which no text in them can end, continue or turn into a trigraph."""
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
    safe = (re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in printable)
    return (
        "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in safe) + " */\n" if lines else ""
    )
