"""Generating C99: a model's constants and weights, around the fixed templates in `c/`."""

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

_SIGNATURE = b"Exported by facefront."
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
class CProgram:
    """The pieces of a generated C file. Public names start with `facefront_` or `FACEFRONT_`.

    Attributes
    ----------
    header : sequence of str
        The declarations. A comment in them must say "Exported by facefront.".
    body : sequence of str
        The definitions.
    notes : sequence of str
        The lines of the comment at the top. They may hold users' text, such as class names.
    """

    header: Sequence[str]
    body: Sequence[str]
    notes: Sequence[str] = ()

    def write(self, out: Path, prefix: str | None = None) -> None:
        """Write a self-contained C file to `out`, and its header beside it as a .h file.

        `prefix` replaces "facefront" in every public name. A .h file that was not written by an
        export is left alone, with a warning.
        """
        prefix = DEFAULT_PREFIX if prefix is None else prefix
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
            raise InputError(
                f"the prefix {prefix!r} is no name in C: use letters, digits and _, a letter first"
            )
        declarations, definitions = (
            re.sub(r"\bFACEFRONT_", f"{prefix.upper()}_", re.sub(r"\bfacefront_", f"{prefix}_", x))
            for x in (_HEADER.format("\n".join(self.header)), "\n".join(self.body))
        )
        header = _c_comment(self.notes) + declarations
        write_text(out, f"{header}\n{definitions}")
        if out.suffix.lower() == ".h":
            return
        header_path = out.with_suffix(".h")
        if header_path.exists() and _SIGNATURE not in header_path.read_bytes():
            warnings.warn(f"wrote no header, since {header_path} is not one of ours", stacklevel=2)
        else:
            write_text(header_path, header)


def read_template(name: str) -> str:
    """Return the text of a C file in `codegen/c/`."""
    return (files(__package__) / "c" / name).read_text(encoding="utf-8")


def c_defines(constants: Mapping[str, object]) -> str:
    """Return a ``#define`` line for each name and value."""
    return "".join(f"#define {name} ({value})\n" for name, value in constants.items())


def c_array(c_type: str, name: str, values: Array | Sequence[float]) -> str:
    """Return the definition of a static, constant C array that holds the 1-D `values`."""
    numbers = np.asarray(values, {"float": np.float32, "double": np.float64}.get(c_type, np.int64))
    text = ", ".join(map(c_literal, numbers)) or "0"  # C has no empty arrays
    body = textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ")
    return f"static const {c_type} {name}[] = {{\n{body}\n}};\n"


def c_struct_array(c_type: str, name: str, entries: Sequence[Sequence[object]]) -> str:
    """Return the definition of a static array of structs. An entry lists one struct's members."""
    rows = "".join(f"    {{{', '.join(map(str, entry))}}},\n" for entry in entries)
    return f"static const {c_type} {name}[] = {{\n{rows}}};\n"


def c_string_array(name: str, texts: Sequence[str]) -> str:
    """Return the definition of a public array of UTF-8 strings, which may be users' text."""
    # Whatever could end a string, or be rewritten as a prefix, is escaped in octal.
    special = re.compile(rb"[^\w .,:;()+-]|(?<=facefront)_", re.IGNORECASE)
    encoded = (text.encode(errors="replace") for text in texts)
    escaped = (special.sub(lambda match: b"\\%03o" % match[0][0], text) for text in encoded)
    rows = "".join(f'    "{text.decode()}",\n' for text in escaped)
    return f"const char *const {name}[] = {{\n{rows}}};\n"


def c_literal(number: np.generic) -> str:
    """Return the shortest C literal that reads back as the same number."""
    return f"{number!s}f" if isinstance(number, np.float32) else str(number)


def _c_comment(lines: Sequence[str]) -> str:
    """Join lines into a block comment that no text can end, nest or turn into a trigraph."""
    printable = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
    safe = (re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in printable)
    body = "".join(f" * {line}".rstrip() + "\n" for line in safe)
    return f"/*\n{body} */\n" if lines else ""
