"""Printing results on stdout."""

import csv
import io
import sys
from collections.abc import Iterable, Sequence
from itertools import chain


def print_csv(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as it comes, with its cells unchanged, as UTF-8 whatever the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    csv.writer(sys.stdout, lineterminator="\n").writerows(chain([header], rows))
