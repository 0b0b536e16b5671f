"""How a long call tells its caller how far it has got."""

from typing import Protocol


class Progress(Protocol):
    """The type of the `progress` argument of long calls: a function that is called at each step.

    Parameters
    ----------
    stage : str
        What is being done. A new stage ends the one before it.
    done, total : float
        How much of the stage is done, out of how much. `total` is None where it is unknown.
    note : str
        The best result so far, or "".

    Examples
    --------
    >>> from facefront import Progress
    >>> def show(stage, done=0, total=None, note=""):
    ...     print(stage, f"{done / total:.0%}" if total else "", note)
    >>> progress: Progress = show
    >>> progress("Searching", 30, 120, "best 0.97")
    Searching 25% best 0.97
    """

    def __call__(
        self, stage: str, done: float = 0, total: float | None = None, note: str = ""
    ) -> None:
        """Report that `done` of `total` units of `stage` are finished."""


def ignore_progress(
    stage: str, done: float = 0, total: float | None = None, note: str = ""
) -> None:
    """Do nothing. This is the default `Progress` callback."""
