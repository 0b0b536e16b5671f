"""The options that say what a table's columns are for, shared by `tune`, `evolve` and `study`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from facefront.base.options import Option


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """How to read a table of labeled rows."""

    label: Annotated[
        str | None,
        Option("The column of labels; by default label, class, target or y.", "COLUMN"),
    ] = None
    group: Annotated[
        str | None, Option("Rows that agree in this column are never split up.", "COLUMN")
    ] = None
    id: Annotated[
        str | None,
        Option("A column that names the rows and is not a feature; '' if none does.", "COLUMN"),
    ] = None
    ignore: Annotated[
        str | Sequence[str] | None,
        Option("Columns that are not features, such as a,b.", "COLUMN", cli_type=list[str] | None),
    ] = None
    categorical: Annotated[
        str | Sequence[str] | None,
        Option(
            "Columns whose cells are categories, exactly as written.",
            "COLUMN",
            cli_type=list[str] | None,
        ),
    ] = None
    header: Annotated[
        bool,
        Option(
            "With no header, the first row is data, and the columns are named 1, 2, ... "
            "with the label last."
        ),
    ] = True
    drop_unlabelled: Annotated[bool, Option("Leave out rows whose label is blank, ? or NA.")] = (
        False
    )
    sheet: Annotated[
        str | None, Option("A workbook's sheet; by default the first visible table.", "NAME")
    ] = None
