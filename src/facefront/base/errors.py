"""The one error type for a user's mistakes, and what to do with a file that cannot be read."""

from collections.abc import Callable
from typing import TypeAlias


class InputError(ValueError):
    """Data, a file or an option that cannot be used. The message says what to change.

    It is a `ValueError`. A message names an argument in backticks, as in "raise `max_time`" or
    "give `resume=True`". The command line shows its own flag in that place.

    Examples
    --------
    >>> from facefront import InputError, save
    >>> try:
    ...     save("a string", "model.safetensors")
    ... except InputError as error:
    ...     print(error)  # doctest: +ELLIPSIS
    cannot save a str: ...
    """


OnError: TypeAlias = Callable[[Exception], None]
"""Is called with the error of each unreadable file. If it returns, the file is skipped."""


def raise_error(error: Exception) -> None:
    """Raise `error`. As the default `OnError`, it stops at the first bad file."""
    raise error
