"""Numbers in a sheet, whose decimal mark may be a point or a comma."""

import math
import re
import sys
from collections.abc import Sequence

import numpy as np

from facefront.base.arrays import Array, Float64Array, Int64Array
from facefront.base.errors import InputError
from facefront.base.limits import MAX_ARRAY_BYTES, check_limit
from facefront.base.names import format_names
from facefront.data.cells import as_number, as_text, is_blank
from facefront.data.formats.sheet import Sheet

_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


class NumberColumns:
    """Collects some columns of a sheet as numbers, row by row, and never guesses at 1,234."""

    def __init__(
        self, sheet: Sheet, names: Sequence[str], *, blanks: bool, advice: str | None
    ) -> None:
        """`blanks` lets missing values through as NaN. `advice` ends the refusal of other text.

        With no `advice`, such text is NaN too, and is kept in `words`.
        """
        position = {name: index for index, name in enumerate(sheet.header)}
        self.names = names
        self.words: dict[str, dict[int, str]] = {}  # by column, then by row from 0
        self._parsed = [name for name in names if name not in sheet.numbers]
        self._indices = [position[name] for name in self._parsed]
        self._sheet = sheet
        self._blanks = blanks
        self._advice = advice
        self._rows: list[Float64Array] = []
        self._first_with: dict[str, str] = {}  # a mark, and the first cell that has it
        # The mark that separates thousands where this delimiter is used, until a cell disproves it.
        self._doubtful_mark: str | None = "." if sheet.delimiter == ";" else ","

    def add(self, line: int, row: list[str]) -> None:
        cells = [row[index] for index in self._indices]
        text = "\0".join(cells)
        plain = text.replace(",", ".").split("\0") if "," in text else cells
        try:
            numbers = np.array(plain, dtype=np.float64)
        except ValueError:
            numbers = None
        if numbers is None or "_" in text or not np.isfinite(numbers).all():
            values = [self._number(line, index, cell) for index, cell in enumerate(cells)]
            cells = ["" if math.isnan(v) else cell for v, cell in zip(values, cells, strict=True)]
            numbers, text = np.array(values), "".join(cells)
        for mark in ".,":
            if mark in text:
                self._note_mark(mark, line, cells)
        self._rows.append(numbers)

    def finish(self) -> Float64Array:
        """All the rows, as (rows, columns)."""
        path, ready = self._sheet.path, self._sheet.numbers
        if len(self._first_with) > 1:
            raise InputError(
                f"{path} has numbers with a point ({self._first_with['.']}) and with a comma "
                f"({self._first_with[',']}): use one decimal mark and no thousands separators"
            )
        if self._doubtful_mark in self._first_with:
            raise InputError(
                f"{path}: {self._first_with[self._doubtful_mark]} may be a decimal or "
                "thousands: save it with commas between cells, decimal points and no thousands "
                "separators"
            )
        parsed = np.array(self._rows)
        if len(self._parsed) == len(self.names):
            return parsed
        columns = {**ready, **dict(zip(self._parsed, parsed.T, strict=True))}
        return np.stack([columns[name] for name in self.names], axis=1, dtype=np.float64)

    def _note_mark(self, mark: str, line: int, cells: list[str]) -> None:
        if mark not in self._first_with:
            index = next(index for index, cell in enumerate(cells) if mark in cell)
            place = f"{self._sheet.place(line)}, column {self._parsed[index]!r}"
            self._first_with[mark] = f"{cells[index]} in {place}"
        if mark == self._doubtful_mark and not all(
            _LIKE_THOUSANDS.fullmatch(cell) for cell in cells if mark in cell
        ):
            self._doubtful_mark = None

    def _number(self, line: int, index: int, cell: str) -> float:
        number = as_number(cell)
        if not math.isnan(number) or (self._blanks and is_blank(cell)):
            return number
        name = self._parsed[index]
        if self._advice is None:
            self.words.setdefault(name, {})[len(self._rows)] = sys.intern(cell)
            return number
        fault = f"holds {cell!r}, which is not a finite number" if cell else "is blank"
        raise InputError(
            f"{self._sheet.path}, {self._sheet.place(line)}: column {name!r} {fault}: "
            f"{self._advice}"
        )


def read_rows(
    sheet: Sheet, numbers: NumberColumns
) -> tuple[dict[str, Array], Float64Array, Int64Array]:
    """Read to the end. Gives the other columns as text, the numbers, and each row's line."""
    skipped = set(numbers.names)
    texts: dict[int, list[str]] = {
        index: [] for index, name in enumerate(sheet.header) if name not in skipped
    }
    lines = []
    for line, cells in sheet.rows:
        lines.append(line)
        size = 8 * len(lines) * len(sheet.header)
        check_limit(size, MAX_ARRAY_BYTES, "bytes of numbers", sheet.path, "keep fewer rows")
        numbers.add(line, cells)
        for index, column in texts.items():
            column.append(cells[index])
    if not lines:
        raise InputError(f"{sheet.path} has no rows under its header, {format_names(sheet.header)}")
    columns = {
        (name := sheet.header[index]): as_text(sheet.numbers.get(name, column))
        for index, column in texts.items()
    }
    return columns, numbers.finish(), np.array(lines, dtype=np.int64)
