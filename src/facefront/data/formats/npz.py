"""NumPy's .npz files: pictures or features in `X`, and columns beside it."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from facefront.base.arrays import Array, UInt8Array
from facefront.base.checks import MAX_FEATURES
from facefront.base.errors import InputError
from facefront.base.limits import MAX_ARRAY_BYTES, MAX_PIXELS, check_limit
from facefront.base.names import format_names, match_name
from facefront.data.cells import as_text
from facefront.data.dataset import Dataset, Roles, numeric_table
from facefront.media.images import to_gray, to_uint8


def read_npz(path: Path, roles: Roles, features: Sequence[str] | None, training: bool) -> Dataset:
    """`X` holds the pictures or features. Every other array with an entry a row is a column."""
    arrays = _load_arrays(path)
    name = match_name("X", arrays)
    if name is None:
        raise InputError(f"{path} has no array 'X'; it has {format_names(arrays)}")
    X = arrays.pop(name)
    if X.dtype.kind not in "biuf" or not 2 <= X.ndim <= 4 or X.size == 0:
        raise InputError(
            f"{path}: X must hold numbers as (n, features) or (n, height, width), "
            f"not {X.dtype} as {X.shape}"
        )
    columns = {}
    for name, array in arrays.items():
        if array.shape in ((len(X),), (len(X), 1)):
            columns[name] = as_text(array.ravel())
        elif name in ("y", "split", "groups"):
            raise InputError(f"{path}: {name} has the shape {array.shape}, not ({len(X)},)")
    roles = roles.among(columns, path, required=training)
    roles = replace(roles, group=roles.group or match_name("groups", columns))
    if X.ndim > 2:
        return Dataset(path, roles, columns, stack=_grey_stack(path, X))
    check_limit(X.shape[1], MAX_FEATURES, "features", path, "keep fewer")
    if features and len(features) != X.shape[1]:
        raise InputError(
            f"{path} has {X.shape[1]} features, and the model was trained on {len(features)}"
        )
    names = features or [str(number) for number in range(1, X.shape[1] + 1)]
    return numeric_table(path, roles, columns, X, names)


def _grey_stack(path: Path, X: Array) -> UInt8Array:
    check_limit(X.shape[1] * X.shape[2], MAX_PIXELS, "pixels a picture", path, "scale them down")
    try:
        stack = to_uint8(X)
        return stack if X.ndim == 3 else np.stack([to_gray(picture) for picture in stack])
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _load_arrays(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            check_limit(size, MAX_ARRAY_BYTES, "bytes of arrays", "it", "keep fewer rows")
            for member in archive.infolist():
                _check_declared_size(archive, member)
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is not an .npz file, or is damaged: {error}") from error
    except ValueError as error:
        advice = "; save text with .astype(str)" if "allow_pickle" in str(error) else ""
        raise InputError(f"cannot read {path}: {error}{advice}") from error


def _check_declared_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """NumPy allocates what an array's header declares before it reads any of the data."""
    if not member.filename.endswith(".npy"):
        return
    with archive.open(member) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
        raise InputError(
            f"its array {member.filename.removesuffix('.npy')!r} declares the shape {shape}, "
            f"and holds only {member.file_size:,} bytes"
        )
