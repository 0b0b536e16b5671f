"""Adding report.html to a run folder."""

import warnings
from collections.abc import Callable
from pathlib import Path

from facefront.base.atomic import write_text

REPORT_FILE = "report.html"


def write_report(folder: Path, make_page: Callable[[], str]) -> None:
    """Write `make_page()` as report.html. A failure only warns, so that the run is not lost."""
    try:
        (folder / REPORT_FILE).unlink(missing_ok=True)  # of a run now taken further
        write_text(folder / REPORT_FILE, make_page())
    except Exception as error:
        warnings.warn(
            f"the model and summary are saved, but {REPORT_FILE} is not "
            f"({type(error).__name__}: {error}); `resume=True` tries again",
            stacklevel=2,
        )
