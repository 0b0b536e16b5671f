"""Opening delimited text, Excel, ARFF, Parquet and in-memory tables as a header and rows of text.

Files are read as people save them: under a title, with empty or ragged rows, or without a header.
Rows are streamed with their line numbers, so that memory stays low and errors can name a line.
"""

import bz2
import csv
import gzip
import lzma
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise, product
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from facefront.base.arrays import Array
from facefront.base.errors import InputError
from facefront.base.limits import MAX_ARRAY_BYTES, check_limit
from facefront.base.names import normalize_name
from facefront.data.cells import NumberedRow, is_missing, to_text_array
from facefront.data.formats.arff import read_arff
from facefront.data.formats.workbook import WORKBOOK_SUFFIXES, read_workbook

Layouts: TypeAlias = Sequence[Sequence[str]]  # lists of column names that a model accepts, in order

NO_HEADER_ADVICE = "give `header=False`, which names the columns 1, 2, ..."

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DELIMITERS = "\t;|,"  # the comma loses a tie, since it is also a decimal mark
_WIDTH_SAMPLE_ROWS = 50  # used to choose a delimiter
_HEADER_SAMPLE_ROWS = 200

_COMMENT = re.compile(r"#+(\s|$)")  # unlike "#,name" or "#N/A"


@dataclass(frozen=True)
class RawTable:
    """An open table whose cells have not been interpreted yet.

    `rows` can be iterated once. A row has a cell for each column that is not in `numbers`.
    """

    path: Path
    header: list[str]
    rows: Iterator[NumberedRow]
    delimiter: str = ","
    header_is_like_data: bool = False
    label_is_last: bool = False  # by the format's convention, unless another column is named
    categorical: Sequence[str] = ()  # the columns that the file declares as such
    numbers: Mapping[str, Array] = field(default_factory=dict)  # columns with a numeric dtype
    has_lines: bool = True  # if False, rows are numbered from 1

    def locate(self, line: int) -> str:
        """Return "line 7" for a file of text, or "row 7" for another table, for use in messages."""
        return f"{'line' if self.has_lines else 'row'} {line}"


@contextmanager
def open_table(
    path: Path, *, header: bool = True, layouts: Layouts = (), sheet: str | None = None
) -> Iterator[RawTable]:
    """Open delimited text, an ARFF file or an Excel workbook, to stream the rows below its header.

    If `header` is False, the columns are named by the one of `layouts` that has their number, or
    else "1", "2", ... `sheet` names a workbook's sheet.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        yield _split_off_header(path, read_workbook(path, sheet), None, header, layouts)
        return
    with open_compressed(path, "rt", encoding="utf-8-sig", newline="") as file:
        if format_suffix(path) == ".arff":
            names, nominal, rows = read_arff(path, file)
            _check_unique_names(path, names)
            yield RawTable(path, names, rows, label_is_last=True, categorical=nominal)
        else:
            # A model whose first column starts with "#" took that line for its header.
            has_comments = not any(layout[0].startswith("#") for layout in layouts)
            rows, delimiter = _read_text(path, file, has_header=header, has_comments=has_comments)
            yield _split_off_header(path, rows, delimiter, header, layouts)


def read_parquet(path: Path) -> RawTable:
    """Read a Parquet file, leaving out the unnamed index that pandas may have stored in it."""
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise InputError(
            f"reading {path} needs pyarrow: run pip install '.[parquet]' in facefront's folder"
        ) from error
    try:
        with path.open("rb") as file:
            contents = parquet.ParquetFile(file)
            check_table_size(contents.metadata.num_rows, contents.metadata.num_columns, path)
            frame = contents.read().to_pandas(ignore_metadata=True, timestamp_as_object=True)
    except ArrowException as error:
        raise InputError(f"{path} is not a Parquet file, or is damaged: {error}") from error
    return table_from_memory(path, frame.filter(regex="^(?!__index_level_)"))


def table_from_memory(source: Path, data: Any, layouts: Layouts = ()) -> RawTable:
    """Wrap a DataFrame, a dict of columns, a list of dicts or a 2-D array as a `RawTable`.

    `source` names the data in messages. Unnamed columns are named as in `open_table`.
    """
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        data = {key: [row.get(key) for row in data] for key in dict.fromkeys(chain(*data))}
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        keys = list(getattr(data, "columns", data))
        columns = [_to_array(data[key]) for key in keys]
    elif (matrix := _to_array(data)).ndim == 2:
        keys, columns = [], list(matrix.T)
    else:
        raise InputError(f"a table has the shape (rows, columns), not {matrix.shape}")
    if any(isinstance(key, str) for key in keys) or (keys and not layouts):
        header = [str(key).strip() for key in keys]
    else:
        header = _name_columns(source, len(columns), layouts)
    _check_unique_names(source, header)
    if len({column.shape for column in columns}) != 1 or columns[0].ndim != 1:
        raise InputError(f"{source} needs columns that are equally long, with one value a row")
    numbers, texts = {}, []
    for name, column in zip(header, columns, strict=True):
        if column.dtype.kind in "biuf" and not np.isinf(column).any():
            numbers[name] = column
        else:
            texts.append(to_text_array(iter(column)))  # `tolist` would turn dates into integers
    rows = np.array(texts, object).reshape(len(texts), len(columns[0])).T
    return RawTable(source, header, enumerate(map(list, rows), 1), numbers=numbers, has_lines=False)


def check_table_size(n_rows: int, n_columns: int, source: Path) -> None:
    """Raise InputError if a float64 array of this shape would be past the memory limit."""
    size = 8 * n_rows * n_columns
    check_limit(size, MAX_ARRAY_BYTES, "bytes of numbers", source, "keep fewer rows")


def format_suffix(path: Path) -> str:
    """Return the lowercase suffix that names a file's format: ".csv" for table.CSV.gz."""
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


@contextmanager
def open_compressed(path: Path, mode: str, **options: str) -> Iterator[IO[Any]]:
    """Open a file like `open`, decompressing .gz, .bz2 and .xz. Bad bytes raise InputError."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, mode, **options) as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8"') from error
    except (gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise InputError(f"{path} is damaged or cut short: {error}") from error


def _to_array(values: Any) -> Array:
    """Convert to an array. A list becomes an object array, so its numbers don't turn into text."""
    return np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)


def _read_text(
    path: Path, file: Iterable[str], *, has_header: bool, has_comments: bool
) -> tuple[Iterator[NumberedRow], str]:
    """Return the rows of delimited text without its comments, and its delimiter.

    A comment above the data that names its columns, as `numpy.savetxt` writes, is the first row.
    """
    comments: list[tuple[int, str]] = []
    sample, first_line = [], 1
    for first_line, text in enumerate(file, 1):
        if has_comments and _COMMENT.match(text):
            comments.append((first_line, text.strip()))
        elif text.strip():
            sample = [text, *islice(file, _WIDTH_SAMPLE_ROWS - 1)]
            break
    delimiter = _detect_delimiter([text for text in sample if not _COMMENT.match(text)] or sample)
    rows = _read_delimited(path, chain(sample, file), delimiter, first_line)
    if comments or (has_comments and delimiter == " "):
        rows = (row for row in rows if not _COMMENT.match(row[1][0]))
    top = list(islice(rows, _HEADER_SAMPLE_ROWS))
    if has_header and comments and top:
        top[:0] = _find_commented_header(comments, [cells for _, cells in top], delimiter)
    return chain(top, rows), delimiter


def _find_commented_header(
    comments: list[tuple[int, str]], rows: list[list[str]], delimiter: str
) -> list[NumberedRow]:
    """Return the last of the `comments` that has a name for each column of `rows`, or [].

    There is none if the first row is a header itself.
    """
    first, *below = rows
    if _is_like_data(first, below):
        delimiters = delimiter + _DELIMITERS + " "  # savetxt leaves the header as it was typed
    elif any(
        _is_number(c) or [c] in (row[i : i + 1] for row in below) for i, c in enumerate(first)
    ):
        delimiters = delimiter
    else:
        return []
    for (line, comment), separator in product(reversed(comments), delimiters):
        text = comment if comment.startswith("# of ") else comment.lstrip("#").strip()
        for candidate in text, comment:  # "#" may be the name of a column of row numbers
            names = next(csv.reader([candidate], delimiter=separator, skipinitialspace=True), [])
            if len(names) == len(first) and (candidate is text or separator == "\t"):
                return [(line, [name.strip() for name in names])]
    return []


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that splits the most `lines` into an equal number of cells."""
    counts = {delimiter: _count_regular_rows(lines, delimiter) for delimiter in _DELIMITERS}
    filled = [line.strip() for line in lines if line.strip()]
    if 2 * max(counts.values()) < len(filled) and all(" " in line for line in filled):
        return " "
    return max(counts, key=counts.__getitem__)


def _count_regular_rows(lines: list[str], delimiter: str) -> int:
    """Count the lines that `delimiter` splits into the most common number of cells above one."""
    try:
        widths = Counter(map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    except csv.Error:
        return 0
    return max((count for width, count in widths.items() if width > 1), default=0)


def _read_delimited(
    path: Path, lines: Iterable[str], delimiter: str, first_line: int
) -> Iterator[NumberedRow]:
    """Yield the line number and stripped cells of each non-empty row of delimited text."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for raw in reader:
            if any(cells := list(map(str.strip, raw))):
                yield line, cells[:-1] if delimiter == " " and not cells[-1] else cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; is a quote left open?") from error


def _split_off_header(
    path: Path,
    rows: Iterator[NumberedRow],
    delimiter: str | None,
    has_header: bool,
    layouts: Layouts,
) -> RawTable:
    """Find the header among the first `rows`, and return a table of the rows below it.

    A workbook has no `delimiter`.
    """
    top = list(islice(rows, _HEADER_SAMPLE_ROWS))
    if not top:
        raise InputError(f"{path} is empty")
    sample = [cells for _, cells in top]
    if not has_header:
        width = _count_columns(sample, delimiter)
        header = _name_columns(path, width, layouts)
        start = next(index for index, cells in enumerate(sample) if len(cells) > 1 or width < 3)
        body = _align_rows(path, header, chain(top[start:], rows), delimiter)
        return RawTable(path, header, body, delimiter or ",", label_is_last=True)
    start = _find_header_row(sample)
    line, header = top[start]
    below = [cells for cells in sample[start + 1 :] if cells != header]
    is_one_short = below and all(len(cells) == len(header) + 1 and cells[-1] for cells in below)
    is_padded = delimiter == "\t" and all("" in cells for cells in below)
    if delimiter not in (",", None) and is_one_short and not is_padded:
        header = ["", *header]  # R's write.table gives its row names no heading
    _check_unique_names(f"{path}, line {line}", header)
    # Concatenated files repeat the header.
    body = (row for row in chain(top[start + 1 :], rows) if row[1] != header)
    names, aligned = list(filter(None, header)), _align_rows(path, header, body, delimiter)
    return RawTable(path, names, aligned, delimiter or ",", _is_like_data(header, below))


def _count_columns(rows: list[list[str]], delimiter: str | None) -> int:
    """Count the columns of a table without a header, unswayed by a few lines that are too long."""
    lengths = Counter(map(len, rows))
    n_filled = {sum(map(bool, cells)) for cells in rows}
    if delimiter == "\t" and len(lengths) > 1 and len(n_filled) == 1:  # aligned with extra tabs
        return n_filled.pop()
    max_length = lengths.most_common(1)[0][0] if delimiter else None
    rows = [cells for cells in rows if max_length is None or len(cells) <= max_length]
    return max(index for cells in rows for index, cell in enumerate(cells, 1) if cell)


def _find_header_row(rows: list[list[str]]) -> int:
    """Return the index of the header in `rows`, skipping titles above it.

    A title is a row that is mostly empty, or that is shorter than a row of words just below it.
    """
    for index, (cells, below) in enumerate(pairwise(rows)):
        pairs = zip(cells, below, strict=False)
        heads_files = (name.casefold() == "file" and "." in cell for name, cell in pairs)
        if not any(map(_is_number, cells)) and any(heads_files):
            return index
    filled = [sum(map(bool, cells)) for cells in rows]
    median = sorted(filled)[len(filled) // 2]
    for index, (cells, below) in enumerate(pairwise(rows)):
        has_unnamed_index = len(cells) == len(below) and not cells[0] and all(cells[1:])
        is_short = filled[index] < filled[index + 1] and not has_unnamed_index
        if 2 * filled[index] > median and (not is_short or any(map(_is_number, below))):
            return index
    return len(rows) - 1


def _is_like_data(header: list[str], rows: list[list[str]]) -> bool:
    """Return whether a supposed `header` looks like another of the data `rows` below it.

    That is so if the header's words recur in their columns, or if it has only numbers and they
    don't count up.
    """
    words = {i: name for i, name in enumerate(header) if not (_is_number(name) or is_missing(name))}
    if not words:
        names = list(filter(None, header))
        counting = ([str(first + i) for i in range(len(names))] for first in (0, 1))
        return len(names) < 3 or names not in counting
    recurring = sum(any(row[i : i + 1] == [name] for row in rows) for i, name in words.items())
    return 2 * recurring + any(map(_is_number, header)) > len(words)


def _is_number(cell: str) -> bool:
    """Return whether `cell` parses as a float, with either decimal mark. "nan" and "inf" do."""
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True


def _align_rows(
    path: Path, header: list[str], rows: Iterable[NumberedRow], delimiter: str | None
) -> Iterator[NumberedRow]:
    """Yield each row with exactly one cell for each named column of `header`.

    Short rows are padded. An unnamed first column, as pandas and R write it, is dropped with a
    warning. A value in any other unnamed column raises InputError, unless extra tabs put it there.
    """
    named = [index for index, name in enumerate(header) if name]
    has_warned = False
    for line, cells in rows:
        cells += [""] * (len(header) - len(cells))
        if len(cells) == len(named):
            yield line, cells
            continue
        stray = [i for i, cell in enumerate(cells) if cell and not (i < len(header) and header[i])]
        if stray and stray[-1] > 0:
            if delimiter == "\t" and len(filled := list(filter(None, cells))) == len(named):
                yield line, filled
                continue
            raise InputError(
                f"{path}, line {line}: {cells[stray[-1]]!r} stands in column {stray[-1] + 1}, "
                "which has no name: name the column, remove an extra delimiter, or quote a "
                "cell that holds one"
            )
        if stray and not has_warned:
            warnings.warn(f"{path}: the first column has no name, and is left out", stacklevel=2)
            has_warned = True
        yield line, [cells[index] for index in named]


def _name_columns(source: Path, width: int, layouts: Layouts) -> list[str]:
    """Return names for `width` unnamed columns: the first layout that fits, or "1", "2", ..."""
    for layout in layouts or [[str(number) for number in range(1, width + 1)]]:
        if len(layout) == width:
            return list(layout)
    widths = " or ".join(dict.fromkeys(str(len(layout)) for layout in layouts))
    raise InputError(
        f"{source} has {width} columns without names, and the model takes {widths}, "
        "in the order of training"
    )


def _check_unique_names(location: object, header: Sequence[str]) -> None:
    """Raise InputError if two columns have the same name, ignoring case and extra spaces."""
    for name, count in Counter(normalize_name(name) for name in header if name).items():
        if count > 1:
            raise InputError(
                f"{location}: the header has {count} columns named {name!r}: give each a name of "
                f"its own. If the first row is data, {NO_HEADER_ADVICE}"
            )
