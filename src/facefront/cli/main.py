"""The `facefront` command: its subcommands, and how each of them ends."""

import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from facefront import InputError, __version__
from facefront.cli.anonymize import anonymize
from facefront.cli.crop import crop
from facefront.cli.demo import demo
from facefront.cli.detect import detect
from facefront.cli.evaluate import evaluate
from facefront.cli.evolve import evolve
from facefront.cli.export import export
from facefront.cli.messages import compilation_notice, describe, one_line_warnings, say, use_flags
from facefront.cli.predict import predict
from facefront.cli.review import review
from facefront.cli.study import study
from facefront.cli.train_detector import train_detector
from facefront.cli.tune import tune

COMMANDS: list[Callable[..., None]] = [
    # One line a command, in the order of `--help`.
    demo,
    evolve,
    study,
    tune,
    predict,
    evaluate,
    train_detector,
    detect,
    anonymize,
    review,
    crop,
    export,
]

FAILED = 1
BUG = 70  # EX_SOFTWARE of sysexits.h
INTERRUPTED = 130

Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")]


def main(arguments: list[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    # Plain help, since importing Rich would take most of the time that `--help` may use.
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_main_callback)
    for command in COMMANDS:
        app.command()(_with_error_handling(command))
    app(arguments, prog_name="facefront")


def _with_error_handling(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that it takes --debug and runs inside `_handle_errors`."""

    @wraps(command)
    def run(debug: bool, **options: object) -> None:
        """Run the command with its options."""
        with _handle_errors(debug):
            command(**options)

    debug = Parameter("debug", Parameter.KEYWORD_ONLY, default=False, annotation=Debug)
    own = signature(command)
    vars(run)["__signature__"] = own.replace(parameters=[*own.parameters.values(), debug])
    return run


@contextmanager
def _handle_errors(debug: bool) -> Iterator[None]:
    """Turn an error or Ctrl-C in the block into one line on stderr and an exit status."""
    try:
        with one_line_warnings(), compilation_notice(), _interrupted_by_sigterm():
            yield
        sys.stdout.flush()
    except (BrokenPipeError, typer.Exit, typer.BadParameter):
        raise  # Typer deals with these. It leaves without a word when `head` has had enough.
    except (Exception, KeyboardInterrupt) as error:
        if debug:
            traceback.print_exc()
        message, status = _message_and_status(error)
        say(message)
        raise typer.Exit(status) from None


def _message_and_status(error: BaseException) -> tuple[str, int]:
    """Return the line to print and the exit status for an exception."""
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", INTERRUPTED
    if isinstance(error, InputError | OSError | MemoryError):
        return f"error: {describe(error)}", FAILED
    return (
        f"internal error: {type(error).__name__}: {error}. This is a bug in facefront: "
        "run the command with --debug for a traceback to report.",
        BUG,
    )


@contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C during the block, so that a stopped job keeps its work."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _print_version(wanted: bool) -> None:
    """Print the version and exit, if --version was given."""
    if wanted:
        print(f"facefront {__version__}")
        raise typer.Exit


def _main_callback(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Search for small, fast models on an ordinary CPU, and put them to work."""
    group: Any = context.command
    use_flags(group.commands[context.invoked_subcommand].params)
