import subprocess
import sys
import warnings
from importlib.metadata import version

import numba
import pytest

from facefront.cli import main
from facefront.cli.progress import show_progress


@pytest.fixture
def run_as_command(run, monkeypatch):
    def run_as_command(work):
        def trial():
            work()

        monkeypatch.setattr(main, "COMMANDS", [trial])
        return run("trial")

    return run_as_command


def raising(error):
    def work():
        raise error

    return work


def test_version(run):
    assert run("--version").out == f"facefront {version('facefront')}\n"


@pytest.mark.parametrize("arguments", [["--help"], ["tune", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    code = f"from facefront.cli.main import main; main({arguments})"
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", code], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "rich"}


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (ValueError("two\nlines"), 1, "error: two lines"),
        (FileNotFoundError(2, "No such file", "a.csv"), 1, "error: a.csv: No such file"),
        (KeyboardInterrupt(), 130, "Interrupted."),
    ],
)
def test_failures_are_one_line_and_a_status(run_as_command, error, status, line):
    result = run_as_command(raising(error))
    assert (result.status, result.out, result.err) == (status, "", f"{line}\n")


def test_a_bug_keeps_its_traceback(run_as_command):
    with pytest.raises(KeyError):
        run_as_command(raising(KeyError("a bug")))


def test_a_warning_is_one_line(run_as_command):
    result = run_as_command(lambda: warnings.warn("look out", stacklevel=1))
    assert (result.status, result.err) == (0, "warning: look out\n")


def test_compiling_is_announced_once_and_only_when_it_happens(run_as_command):
    double = numba.njit(lambda x: 2 * x)
    assert run_as_command(lambda: (double(1), double(1.5))).err.count("Compiling") == 1
    assert run_as_command(lambda: double(2)).err == ""


def test_a_closed_pipe_ends_the_command_quietly():
    code = (
        "from facefront.cli import main\n"
        "def count():\n"
        "    for number in range(10**6): print(number)\n"
        "main.COMMANDS.append(count)\n"
        "main.main(['count'])"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        assert process.stdout.readline() == b"0\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def report_two_stages():
    with show_progress() as progress:
        for step in range(1, 101):
            progress("Searching", step, 100, f"best [b]{step}")
        progress("Refitting")


def test_progress_in_a_log_is_sparse(capsys):
    report_two_stages()
    assert capsys.readouterr() == ("", "Searching: 1%, best [b]1\nRefitting\n")


def test_progress_on_a_terminal_is_a_bar_with_the_latest_note(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    report_two_stages()
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "━" in printed.err
    assert "best [b]100" in printed.err
