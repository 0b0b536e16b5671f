"""Filling in a template.

Users' text (class names, columns, paths) goes only through templates, which escape it, and never
into a chart, where Matplotlib would read `$x$` as mathematics and lack most of the world's glyphs.
"""

import base64
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined

Summary: TypeAlias = Mapping[str, Any]  # what summary.json holds, or a part of it

_UNDEFINED = "\N{EN DASH}"


def render(summary: Summary, folder: Path, template: str = "", /, **values: object) -> str:
    """Render a run's HTML report from `template`, by default the one named for its command."""
    page_template = _TEMPLATES.get_template(f"{template or summary['command']}.html")
    page = page_template.render(run=summary, folder=folder.resolve(), **values)
    return page.encode(errors="replace").decode()  # a file's name need not be Unicode


def data_uri(media_type: str, content: bytes) -> str:
    """Encode bytes as a base64 data URI, for embedding in a page."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _format_number(value: float | None, style: str = ",") -> str:
    """Format a number with the format spec `style`, or a dash for None."""
    return _UNDEFINED if value is None else format(value, style)


def _format_percent(share: float | None) -> str:
    """Format a fraction as a percentage, with more decimals near 0% and 100%."""
    rare = share is not None and 0 < min(share, 1 - share) < 0.001
    return _format_number(share, ".3%" if rare else ".1%")


def _format_count(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_command(words: list[object]) -> str:
    """Join words into a shell command, with quoting."""
    return shlex.join(map(str, words))


_TEMPLATES = Environment(
    loader=PackageLoader("facefront.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    number=_format_number, percent=_format_percent, counted=_format_count, shell=_format_command
)
