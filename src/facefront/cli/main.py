"""The `facefront` command: its subcommands, and how each of them ends."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from facefront.cli.demo import demo
from facefront.cli.detect import detect
from facefront.cli.evaluate import evaluate
from facefront.cli.evolve import evolve
from facefront.cli.export import export
from facefront.cli.messages import compilation_notice, describe, one_line_warnings, say
from facefront.cli.predict import predict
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
    export,
]

FAILED = 1
INTERRUPTED = 130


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
    app.callback()(_facefront)
    for command in COMMANDS:
        app.command()(_running()(command))
    app(arguments, prog_name="facefront")


@contextmanager
def _running() -> Iterator[None]:
    """Surround a command, so that bad input and Ctrl-C end it with one line and a status."""
    try:
        with one_line_warnings(), compilation_notice():
            yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # The reader, such as `head`, has had enough. Typer leaves without a word.
    except (ValueError, OSError, MemoryError) as error:
        say(f"error: {describe(error)}")
        raise typer.Exit(FAILED) from None
    except KeyboardInterrupt:
        say("Interrupted.")
        raise typer.Exit(INTERRUPTED) from None


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # Slow to import.

        print(f"facefront {version('facefront')}")
        raise typer.Exit


def _facefront(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Search for small, fast image classifiers on an ordinary CPU, and put them to work."""
