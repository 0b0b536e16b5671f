from types import SimpleNamespace

import pytest

from facefront.cli.main import main


@pytest.fixture
def run(capsys):
    """Run the command line in this process; gives its `status`, `out` and `err`."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code or 0, out=printed.out, err=printed.err)

    return run
