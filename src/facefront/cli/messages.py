"""What the program says on stderr, where it cannot mix with results.

The library writes "raise `max_time`" or "give `resume=True`", which is right for Python. On the
command line these read "raise --max-time" and "give --resume".
"""

import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from facefront import InputError

REPORT_FILE = "report.html"

# Arguments whose flag has another name, in every command.
_SYNONYMS = {"n_jobs": "jobs", "random_state": "seed"}
_ARGUMENT = re.compile(r"`(\w+)(?:=([^`]+))?`")

_flags: dict[str, str] = {}  # the running command's, by their own names and their parameters'


def use_flags(parameters: Iterable[Any]) -> None:
    """Record a Typer command's flags, so that `say` can show them in place of argument names."""
    _flags.clear()
    for parameter in parameters:
        spellings = [name for name in parameter.opts + parameter.secondary_opts if name[:2] == "--"]
        _flags.update({flag[2:].replace("-", "_"): flag for flag in spellings})
        _flags[parameter.name] = spellings[0] if spellings else parameter.name.upper()
    _flags.update({name: _flags[usual] for name, usual in _SYNONYMS.items() if usual in _flags})


def say(message: str) -> None:
    """Print one line to stderr, showing `argument` names as the running command's flags."""
    print(_ARGUMENT.sub(_as_flag, " ".join(message.splitlines())), file=sys.stderr, flush=True)


def _as_flag(argument: re.Match[str]) -> str:
    """Return the flag for a matched `name` or `name=value`, or else the match itself."""
    name, value = argument.groups()
    if value == "False":
        return _flags.get(f"no_{name}", argument[0])
    if name not in _flags:
        return argument[0]
    return _flags[name] if value in (None, "True") else _flags[name] + " " + value.strip("'\"")


def name_report(folder: Path) -> None:
    """Print the path of a run's report.html, if it was written."""
    if (report := folder / REPORT_FILE).exists():
        say(f"Open the report in a browser: {report}")


def describe(error: Exception) -> str:
    """Return an error's message for users; an `OSError` reads "file: reason"."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


@contextmanager
def skipping_unreadable() -> Iterator[Callable[[Exception], None]]:
    """Yield an `on_error` that prints each bad file, and raise after the block if any was."""
    skipped = []

    def skip(error: Exception) -> None:
        """Print that a file was skipped, and count it."""
        skipped.append(error)
        say(f"skipped: {describe(error)}")

    yield skip
    if skipped:
        raise InputError(f"{len(skipped):,} of the files could not be read or written in full")


@contextmanager
def one_line_warnings() -> Iterator[None]:
    """Show warnings without the source lines, which mean nothing to a user."""

    def show(message: Warning | str, *_origin: object, **_destination: object) -> None:
        """Print a warning as one line."""
        say(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        # Pillow's limit on pixels is lower than our own.
        warnings.filterwarnings("ignore", message="Image size .* exceeds limit")
        yield


@contextmanager
def compilation_notice() -> Iterator[None]:
    """Explain the pause, once, if Numba has to compile a function that is not in its cache."""
    unsaid = ["Compiling for this processor. Later runs reuse the result and start at once."]

    def explain(_record: logging.LogRecord) -> bool:
        """Print the notice at the first compilation, and suppress the log record."""
        if unsaid:
            say(unsaid.pop())
        return False

    log = logging.getLogger("facefront.compute.jit")
    level = log.level
    log.setLevel(logging.INFO)
    log.addFilter(explain)
    try:
        yield
    finally:
        log.removeFilter(explain)
        log.setLevel(level)
