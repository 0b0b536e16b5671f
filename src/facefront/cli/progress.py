"""Progress on stderr: bars on a terminal, a few plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil

from facefront import Progress
from facefront.cli.messages import say

SECONDS_BETWEEN_LINES = 20


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a `Progress` callback that shows bars on a terminal, and plain lines elsewhere."""
    if sys.stderr.isatty():
        with _progress_bars() as progress:
            yield progress
    else:
        yield _ProgressLines()


class _ProgressLines:
    """A `Progress` that prints a line when a stage begins, and then every 20 seconds."""

    def __init__(self) -> None:
        """Start with no stage, so that the first call prints a line."""
        self._stage = ""
        self._next_line_at = 0.0
        self._first = (0.0, 0.0)  # when the stage was first heard of, and how much was done by then

    def __call__(
        self, stage: str, done: float = 0, total: float | None = None, note: str = ""
    ) -> None:
        """Print the stage, percentage, time left and note, if a line is due."""
        now = time.monotonic()
        if stage != self._stage:
            self._first = now, done
        elif now < self._next_line_at:
            return
        self._stage, self._next_line_at = stage, now + SECONDS_BETWEEN_LINES
        share = f"{min(done / total, 1):.0%}" if total and done else ""
        details = ", ".join(
            part for part in (share, self._time_left(now, done, total), note) if part
        )
        say(f"{stage}: {details}" if details else stage)

    def _time_left(self, now: float, done: float, total: float | None) -> str:
        """Estimate the stage's remaining time from its rate so far, as text; "" if unknown."""
        began, done_before = self._first  # a resumed run does not start from nothing
        if total is None or not done_before < done < total:
            return ""
        seconds = (total - done) * (now - began) / (done - done_before)
        if seconds < 90:
            return f"about {ceil(seconds)} s left"
        return (
            f"about {seconds / 60:.0f} min left"
            if seconds < 7200
            else f"about {seconds / 3600:.1f} h left"
        )


@contextmanager
def _progress_bars() -> Iterator[Progress]:
    """Yield a `Progress` callback that draws a Rich bar for each stage."""
    from rich import progress as rich  # Slow to import, and `--help` does not need it.
    from rich.console import Console

    display = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(bar_width=20),
        rich.TaskProgressColumn(),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
        rich.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=600,  # seconds; a step of a search may take minutes
    )

    def finish_last_bar() -> None:
        """Show the latest bar as complete."""
        for bar in display.tasks[-1:]:
            display.update(bar.id, completed=1, total=1)

    def update(stage: str, done: float = 0, total: float | None = None, note: str = "") -> None:
        """Advance the bar of `stage`, starting a new bar if the stage is new."""
        if not display.tasks or display.tasks[-1].description != stage:
            finish_last_bar()
            display.add_task(stage, total=total, completed=int(done), note=note)
        display.update(display.tasks[-1].id, completed=done, total=total, note=note)

    with display:
        yield update
        finish_last_bar()
