"""Reading datasets that are stored as arrays: NumPy's .npz files and LIBSVM's sparse text."""

import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from facefront.base.arrays import Array
from facefront.base.checks import MAX_FEATURES
from facefront.base.errors import InputError
from facefront.base.limits import MAX_ARRAY_BYTES, check_limit
from facefront.base.names import format_names, match_name
from facefront.data.cells import to_text_array
from facefront.data.dataset import Dataset, Roles
from facefront.data.formats.tables import check_table_size, open_compressed
from facefront.media.images import check_pixels, to_gray, to_uint8

_LIBSVM_LINE = re.compile(rb"^[-+.\deE]+[ \t]+(qid:\d+[ \t]+)?\d+:[-+.\w]+(\s|$)", re.MULTILINE)
_SAMPLE_BYTES = 4096
_MAX_CHANNELS = 15  # of a signal, along a sample's shorter side
_MIN_STEPS_PER_CHANNEL = 3


def dataset_from_array(
    source: Path, columns: dict[str, Array], X: Array, names: Sequence[str]
) -> Dataset:
    """Wrap (n_rows, n_features) numbers, their `names` and other `columns` of text as a dataset.

    The columns have no roles yet. NaN is a missing value, and infinity raises InputError.
    """
    X = np.ascontiguousarray(X, dtype=np.float32 if X.dtype == np.float32 else np.float64)
    if (infinite := np.isinf(X)).any():
        row, column = divmod(int(infinite.argmax()), X.shape[1])
        raise InputError(
            f"{source}, row {row + 1}: column {names[column]} holds {X[row, column]}: "
            "put a finite number there"
        )
    return Dataset(source, Roles(), columns, X, tuple(names))


def is_libsvm(path: Path) -> bool:
    """Return whether a file starts with LIBSVM lines, such as `-1 3:0.5 7:1`."""
    with open_compressed(path, "rb") as file:
        return _LIBSVM_LINE.search(file.read(_SAMPLE_BYTES)) is not None


def read_libsvm(path: Path, features: Sequence[str] | None) -> Dataset:
    """Read a LIBSVM file as dense features, named by their indices, and a column "label".

    If a trained model's `features` are given, the result has exactly those.
    """
    from sklearn.datasets import load_svmlight_file  # slow to import

    with open_compressed(path, "rb") as file:
        try:
            X, y = load_svmlight_file(file, zero_based=True)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{path} is not a valid LIBSVM file: {error}") from error
    start = int(features[0] != "0" if features else 0 not in X.indices)  # the first index, 0 or 1
    stop = start + len(features) if features else X.shape[1]
    check_limit(stop - start, MAX_FEATURES, "features", path, "renumber or drop some")
    check_table_size(len(y), stop - start, path)
    if len(unknown := X.indices[(X.indices < start) | (X.indices >= stop)]):
        message = f"{path} has features that the model was not trained on, such as {unknown[0]}"
        warnings.warn(f"{message}; they are left out", stacklevel=2)
    X.resize(len(y), stop)
    names = features or list(map(str, range(start, stop)))
    return dataset_from_array(path, {"label": to_text_array(y)}, X[:, start:].toarray(), names)


def read_npz(path: Path, features: Sequence[str] | None, *, training: bool) -> Dataset:
    """Read an .npz file whose array `X` holds features or images, which are made grayscale.

    Every other array with one entry per row becomes a column. If a trained model's `features` are
    given, `X` must have as many. In `training`, samples too narrow for images are flattened.
    """
    arrays = _load_npz(path)
    if (key := match_name("X", arrays)) is None:
        raise InputError(f"{path} has no array 'X'; it has {format_names(arrays)}")
    X = arrays.pop(key)
    if X.dtype.kind not in "biuf" or not 2 <= X.ndim <= 4 or X.size == 0:
        raise InputError(
            f"{path}: X must hold numbers as (n, features) or (n, height, width), "
            f"not {X.dtype} as {X.shape}"
        )
    columns = {}
    for name, array in arrays.items():
        if array.shape in ((len(X),), (len(X), 1)):
            columns[name] = to_text_array(array.ravel())
        elif name in ("y", "split", "groups"):
            raise InputError(f"{path}: {name} has the shape {array.shape}, not ({len(X)},)")
    if X.ndim > 2 and training and not features:
        X = _flatten_signals(X, path)
    elif features and math.prod(X.shape[1:]) == len(features):
        X = X.reshape(len(X), -1)
    if X.ndim > 2:
        check_pixels(X.shape[1] * X.shape[2], f"each image of {path}")
        try:
            stack = to_uint8(X) if X.ndim == 3 else np.stack(list(map(to_gray, to_uint8(X))))
        except ValueError as error:
            raise InputError(f"{path}: {error}") from error
        return Dataset(path, Roles(), columns, stack=stack)
    check_limit(X.shape[1], MAX_FEATURES, "features", path, "keep fewer")
    names = features or list(map(str, range(1, X.shape[1] + 1)))
    if len(names) != X.shape[1]:
        message = f"{path} has {X.shape[1]} features, and the model was trained on {len(names)}"
        raise InputError(message)
    return dataset_from_array(path, columns, X, names)


def _flatten_signals(X: Array, path: Path) -> Array:
    """Flatten samples that are shaped like a sensor's (steps, channels), and return others as is.

    Warns of that, and of images whose values suggest that they are none.
    """
    shorter, longer = sorted(X.shape[1:3])
    start = f"{path}: X has the shape {X.shape}"
    if X.ndim == 3 and shorter <= _MAX_CHANNELS and longer >= _MIN_STEPS_PER_CHANNEL * shorter:
        warnings.warn(
            f"{start}, too narrow for images, so each sample is read as {X[0].size:,} features; "
            "if they are images, save them as (n, height, width, 3)",
            stacklevel=2,
        )
        return X.reshape(len(X), -1)
    if X.min() < 0:
        warnings.warn(
            f"{start} and negative values, and is read as images of 8 bits; if it holds "
            "measurements, save it as (n, features)",
            stacklevel=2,
        )
    return X


def _load_npz(path: Path) -> dict[str, Array]:
    """Load all arrays of an .npz file, after checking their sizes. Pickles are refused."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            check_limit(size, MAX_ARRAY_BYTES, "bytes of arrays", "it", "keep fewer rows")
            for member in archive.infolist():
                if member.filename.endswith(".npy"):
                    _check_declared_size(archive, member)
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is not an .npz file, or is damaged: {error}") from error
    except ValueError as error:
        advice = "; save text with .astype(str)" if "allow_pickle" in str(error) else ""
        raise InputError(f"cannot read {path}: {error}{advice}") from error


def _check_declared_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Raise InputError if an .npy member declares a shape that is larger than its data.

    NumPy would allocate the declared size before reading anything.
    """
    with archive.open(member) as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
        raise InputError(
            f"its array {member.filename.removesuffix('.npy')!r} declares the shape {shape}, "
            f"and holds only {member.file_size:,} bytes"
        )
