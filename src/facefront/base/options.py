"""Declaring a command's options once, for its Python function, its docstring and its flags.

A command's options are a frozen dataclass in a module that is quick to import, with each field
typed as ``Annotated[type, Option(...)]``. `takes_options` derives the public function from it, and
`cli.command.command_for` the command line.
"""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from textwrap import fill
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar, get_args

from facefront.base.errors import OnError, raise_error
from facefront.base.progress import Progress, ignore_progress

PathLike: TypeAlias = str | os.PathLike[str]

_Arguments = ParamSpec("_Arguments")
_Options = TypeVar("_Options")
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Option:
    """The description of one option, and how the command line takes it.

    Attributes
    ----------
    help : str
        Shown in ``--help`` and in the docstring.
    metavar : str, optional
        The placeholder for its value in ``--help``.
    python_help : str
        Further sentences for the docstring alone.
    flag : str, optional
        By default ``--the-name``, or ``--no-the-name`` for a boolean that defaults to True.
    positional : bool
        Whether the command line takes it as an argument rather than a flag.
    python_only : bool
        Whether it has no flag.
    required : bool
        Whether the flag must be given, although Python has a default.
    cli_type : type, optional
        The type that Typer reads, where the field's own type is richer.
    parse : callable, optional
        Converts what Typer read to the field's value. A `ValueError` becomes a usage error.
    min, max : float, optional
        The range that the command line accepts.
    """

    help: str
    metavar: str | None = None
    python_help: str = ""
    flag: str | None = None
    positional: bool = False
    python_only: bool = False
    required: bool = False
    cli_type: Any = None
    parse: Callable[[Any], Any] | None = None
    min: float | None = None
    max: float | None = None


def declared_options(options_type: Any) -> list[tuple[inspect.Parameter, Option]]:
    """List each field of an options dataclass as a parameter and its `Option`, in call order."""
    hints = {field.name: get_args(field.type) for field in fields(options_type)}
    # A class's own options come before the more general ones that it inherits.
    names = [name for base in options_type.__mro__ for name in inspect.get_annotations(base)]
    parameters = sorted(
        inspect.signature(options_type).parameters.values(),
        key=lambda parameter: (parameter.kind, names.index(parameter.name)),
    )
    return [(p.replace(annotation=hints[p.name][0]), hints[p.name][1]) for p in parameters]


def takes_options(
    options_type: Callable[_Arguments, _Options],
) -> Callable[[Callable[[_Options], _Result]], Callable[_Arguments, _Result]]:
    """Turn ``function(options)`` into a function that takes the dataclass's fields as arguments.

    A Parameters section is inserted before the docstring's Returns section.
    """

    def decorate(function: Callable[[_Options], _Result]) -> Callable[_Arguments, _Result]:
        """Wrap `function`, and give the wrapper the dataclass's signature and option docs."""

        @wraps(function, assigned=("__module__", "__name__", "__qualname__"))
        def public(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
            """Build the options from the arguments, and call the function with them."""
            signature.bind(*args, **kwargs)  # so that a TypeError does not name the dataclass
            return function(options_type(*args, **kwargs))

        declared = declared_options(options_type)
        signature = inspect.signature(function).replace(parameters=[p for p, _ in declared])
        section = "Parameters\n----------\n"
        for parameter, option in declared:
            text = f"{option.help} {option.python_help}".strip()
            section += f"{parameter.name}\n"
            section += fill(text, 96, initial_indent="    ", subsequent_indent="    ") + "\n"
        docstring = inspect.cleandoc(function.__doc__ or "")
        public.__doc__ = docstring.replace("Returns\n---", f"{section}\nReturns\n---", 1)
        vars(public)["__signature__"] = signature
        return public

    return decorate


def parse_window(text: str) -> tuple[int, int]:
    """Convert a size typed as WIDTHxHEIGHT to (height, width)."""
    width, _, height = text.lower().partition("x")
    if not all(side.isdecimal() and int(side) > 0 for side in (width, height)):
        raise ValueError(f"{text!r} is not a size such as 20x24.")
    return int(height), int(width)


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """The options of every command that works through many files or rows."""

    jobs: Annotated[int | None, Option("Threads to use; all cores by default.", "N", min=1)] = None
    on_error: Annotated[
        OnError,
        Option(
            "Is called with the error of each file that cannot be read. If it returns, the file "
            "is skipped. By default the error is raised.",
            python_only=True,
        ),
    ] = raise_error
    progress: Annotated[
        Progress,
        Option("Is called with ``(stage, done, total, note)`` as work goes on.", python_only=True),
    ] = ignore_progress


@dataclass(frozen=True, kw_only=True)
class RunOptions(CommonOptions):
    """The options of every command that searches or trains in a run folder."""

    seed: Annotated[int, Option("Decides every random choice.", "N", min=0, max=2**32 - 1)] = 0
    scheduler: Annotated[
        Any,
        Option(
            "Search on the Dask cluster at this address.",
            "ADDRESS",
            python_help="A `distributed.Client` works too.",
            cli_type=str | None,
        ),
    ] = None
    resume: Annotated[bool, Option("Continue from the checkpoint in the run folder.")] = False
