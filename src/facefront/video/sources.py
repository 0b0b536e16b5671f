"""Listing the files that a command reads, and naming what it writes for them."""

import errno
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from facefront.base.errors import InputError, OnError
from facefront.base.names import normalize_name
from facefront.media.images import IMAGE_SUFFIXES, list_files
from facefront.video.options import Inputs

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".wmv", ".asf", ".flv", ".ogv", ".3gp", ".mxf", ".vob", ".y4m", ".h264", ".hevc", ".mjpeg"}
)


class Source(NamedTuple):
    """A file or stream to read."""

    path: Path
    name: Path  # relative to the folder that was given, or the bare name of a file that was
    is_stream: bool = False  # stdin or a camera

    @property
    def is_video(self) -> bool:
        """Whether it is a stream, or has the suffix of a video file."""
        return self.is_stream or self.path.suffix.lower() in VIDEO_SUFFIXES


def list_sources(
    inputs: Inputs, on_error: OnError, outputs: Sequence[Path] = (), streams: bool = False
) -> tuple[list[Source], list[Path]]:
    """List each image and video among `inputs` once, and apart from them the folders' other files.

    Parameters
    ----------
    inputs
        Files and folders. `on_error` is called for each that is missing or holds nothing to read.
    outputs
        Folders to leave out where they lie inside an input.
    streams
        Whether "-" stands for stdin and a number for a camera.
    """
    sources, other_files = dict[Path, Source](), list[Path]()
    for path in map(Path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs):
        listed = []
        if path.is_dir():
            for source in _list_folder(path, outputs):
                if source.is_video or source.path.suffix.lower() in IMAGE_SUFFIXES:
                    listed.append(source)
                else:
                    other_files.append(source.path)
            if not listed:
                on_error(InputError(f"{path} holds no images or videos"))
        elif path.exists():
            listed.append(Source(path, Path(path.name)))
        else:
            from facefront.media.video import is_stream  # PyAV is slow to import.

            if streams and is_stream(path):
                listed.append(Source(path, path, is_stream=True))
            else:
                on_error(FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path)))
        for source in listed:
            sources.setdefault(source.path.absolute(), source)
    return list(sources.values()), other_files


def make_unique(names: Sequence[Path], key: Callable[[str], str] = normalize_name) -> list[Path]:
    """Return the file names with -2, -3, ... added to each that repeats an earlier one.

    By default letter case does not tell names apart, since many file systems ignore it.
    """
    requested, taken, unique = {key(str(name)) for name in names}, set[str](), []
    counters = defaultdict[str, Iterator[int]](lambda: count(2))  # so that no number is tried twice
    for name in names:
        numbered = (name.with_stem(f"{name.stem}-{n}") for n in counters[key(str(name))])
        candidates = chain([name], (path for path in numbered if key(str(path)) not in requested))
        unique.append(next(path for path in candidates if key(str(path)) not in taken))
        taken.add(key(str(unique[-1])))
    return unique


def check_destination(
    folder: Path, names: Iterable[Path], sources: Sequence[Source], argument: str
) -> None:
    """Raise `InputError` if `folder` is a file, or writing `names` in it would replace a source.

    The message names the option `argument`.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"`{argument}` takes a folder, and {folder} is a file")
    originals = {_file_id(source.path) for source in sources if source.path.exists()}
    for path in (folder / name for name in names):
        if os.access(path, os.F_OK) and _file_id(path) in originals:
            raise InputError(f"`{argument}` would overwrite the input {path}: write elsewhere")


def _list_folder(folder: Path, outputs: Sequence[Path]) -> Iterator[Source]:
    """Yield the files at any depth under `folder`, except those inside one of the `outputs`."""
    root = folder.resolve()
    inner = [out.relative_to(root) for out in map(Path.resolve, outputs) if root in out.parents]
    for path in list_files(folder):
        if not any(map((name := path.relative_to(folder)).is_relative_to, inner)):
            yield Source(path, name)


def _file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode, which are equal for every name of a file, links included."""
    status = path.stat()
    return status.st_dev, status.st_ino
