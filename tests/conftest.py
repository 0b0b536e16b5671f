from pathlib import Path
from types import SimpleNamespace

import pytest

from facefront.cli.main import main

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def run(capsys):
    """Run the command line in this process; gives its `status`, `out` and `err`."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return SimpleNamespace(status=ending.value.code or 0, out=printed.out, err=printed.err)

    return run
