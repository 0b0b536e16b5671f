"""The files that a command reads, and the names of what it writes for them."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple, TypeAlias

from facefront.base.errors import InputError, OnError
from facefront.base.names import normalize_name
from facefront.media.images import IMAGE_SUFFIXES, list_files

PathLike: TypeAlias = str | os.PathLike[str]
Inputs: TypeAlias = PathLike | Iterable[PathLike]

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".wmv", ".asf", ".flv", ".ogv", ".3gp", ".mxf", ".vob", ".y4m", ".h264", ".hevc", ".mjpeg"}
)


class Source(NamedTuple):
    """A file to read."""

    path: Path
    name: Path  # below the folder that was given; or the bare name of a file that was

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


class Listing(NamedTuple):
    sources: list[Source]
    others: list[Path]  # files in the folders that are neither pictures nor video


def list_sources(inputs: Inputs, on_error: OnError, outputs: Sequence[Path] = ()) -> Listing:
    """Each file of the `inputs`, once. Folders of `outputs` that lie inside one are not read."""
    sources, others = dict[Path, Source](), list[Path]()
    for given in map(Path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs):
        if not given.exists():
            on_error(FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(given)))
            continue
        found = [Source(given, Path(given.name))]
        if given.is_dir():
            found = []
            for source in _below(given, outputs):
                if source.is_video or source.path.suffix.lower() in IMAGE_SUFFIXES:
                    found.append(source)
                else:
                    others.append(source.path)
            if not found:
                on_error(InputError(f"{given} holds no pictures or videos"))
        for source in found:
            sources.setdefault(source.path.absolute(), source)
    return Listing(list(sources.values()), others)


def distinct(names: Sequence[Path], key: Callable[[str], str] = normalize_name) -> list[Path]:
    """The names, with -2, -3, ... added to each that an earlier one has.

    By default letter case does not tell names apart, since many file systems ignore it.
    """
    wished, taken, result = {key(str(name)) for name in names}, set[str](), []
    for name in names:
        numbered = (name.with_stem(f"{name.stem}-{number}") for number in count(2))
        unwished = (one for one in numbered if key(str(one)) not in wished)
        result.append(next(one for one in chain([name], unwished) if key(str(one)) not in taken))
        taken.add(key(str(result[-1])))
    return result


def check_destination(
    folder: Path, names: Iterable[Path], sources: Sequence[Source], argument: str
) -> None:
    """Refuse a `folder` that is none, or in which one of the `names` is one of the `sources`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"`{argument}` takes a folder, and {folder} is a file")
    originals = {_identity(source.path) for source in sources if source.path.exists()}
    for path in (folder / name for name in names):
        if path.exists() and _identity(path) in originals:
            raise InputError(f"`{argument}` would overwrite the input {path}: write elsewhere")


def _below(folder: Path, outputs: Sequence[Path]) -> Iterator[Source]:
    root = folder.resolve()
    inner = [out.relative_to(root) for out in map(Path.resolve, outputs) if root in out.parents]
    for path in list_files(folder):
        if not any(map((name := path.relative_to(folder)).is_relative_to, inner)):
            yield Source(path, name)


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name of a file, links included."""
    status = path.stat()
    return status.st_dev, status.st_ino
