"""Record files: safetensors with JSON metadata, never a pickle. Models and checkpoints use them.

Numeric arrays become tensors. All else goes into one JSON document, in which an object with a
single `$` key stands for what JSON cannot hold.
"""

import hashlib
import json
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from facefront.base.arrays import Array
from facefront.base.atomic import atomic_write
from facefront.base.errors import InputError
from facefront.base.limits import MAX_RECORD_BYTES, check_limit
from facefront.runs.plain import from_plain, to_plain

FORMAT = 1
# For each older format, a function from a kind (model, checkpoint or pickle) and a plain value
# to that value in the next format.
MIGRATIONS: dict[int, Callable[[str, Any], Any]] = {}

# safetensors orders metadata keys at random. With only one, equal records give equal bytes.
_METADATA_KEY = "facefront"

Record = TypeVar("Record")
Tensors = dict[str, Array]


def write_record(path: Path, kind: str, record: object) -> None:
    """Write a dataclass as safetensors, atomically. `kind` is "model" or "checkpoint"."""
    tensors: Tensors = {}
    value = _extract_tensors(to_plain(record), "", tensors)
    size = sum(tensor.nbytes for tensor in tensors.values())
    check_limit(size, MAX_RECORD_BYTES, "bytes", f"the {kind}", "use fewer rows or features")
    header = {"format": FORMAT, "kind": kind, "crc32": _checksum(value, tensors), "value": value}
    with atomic_write(path) as temporary:
        temporary.touch()
        default_mode = temporary.stat().st_mode
        try:
            save_file(
                tensors, temporary, {_METADATA_KEY: json.dumps(header, separators=(",", ":"))}
            )
        except SafetensorError as error:
            raise OSError(error) from error
        temporary.chmod(default_mode)  # safetensors leaves a file that only its owner can read


def read_record(path: Path, kind: str, record_type: type[Record]) -> Record:
    """Read a file from `write_record`, migrate it, and validate it as a `record_type`."""
    header, tensors = _read_file(path, kind)
    _check_format(header["format"], path)
    if header.get("kind") != kind:
        raise InputError(f"{path} is a {header.get('kind')}, not a {kind}")
    try:
        if header.get("crc32") != _checksum(header.get("value"), tensors):
            raise InputError("its checksum does not match its contents")
        value = migrate(_insert_tensors(header["value"], tensors), kind, header["format"], path)
        record: Record = from_plain(value, record_type, kind)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return record


def migrate(value: Any, kind: str, format_number: int, source: object) -> Any:
    """Upgrade the dicts and lists read from an older file to the current file format, `FORMAT`.

    `kind` is "model" or "checkpoint", and `source` names the file in errors.
    """
    _check_format(format_number, source)
    for older in range(format_number, FORMAT):
        value = MIGRATIONS[older](kind, value)
    return value


def _check_format(format_number: int, source: object) -> None:
    """Raise `InputError` if `format_number` is that of a later release's files."""
    if format_number > FORMAT:
        raise InputError(
            f"{source} has format {format_number}, and this version reads up to {FORMAT}: "
            "upgrade facefront"
        )


def record_digest(record: object) -> str:
    """Hash all the values and arrays of a dataclass, and return 16 hexadecimal digits."""
    tensors: Tensors = {}
    text = json.dumps(_extract_tensors(to_plain(record), "", tensors))
    digest = hashlib.sha256(repr(json.loads(text, parse_int=float)).encode())  # 10 equals 10.0
    for tensor in tensors.values():
        digest.update(tensor.reshape(-1).data)
    return digest.hexdigest()[:16]


def _read_file(path: Path, kind: str) -> tuple[dict[str, Any], Tensors]:
    """Read the JSON header and the tensors of a model or checkpoint file, or raise `InputError`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder: name the {kind}'s .safetensors file")
    check_limit(path.stat().st_size, MAX_RECORD_BYTES, "bytes", path, f"is it a {kind} file?")
    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {}).get(_METADATA_KEY, "null"))
            if not isinstance(header, dict) or type(header.get("format")) is not int:
                raise InputError("it has no format number")
            names = file.keys()
            return header, {name: file.get_tensor(name) for name in names}
    except (SafetensorError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a facefront {kind}, or is cut short or damaged: {error}"
        ) from error


def _checksum(value: Any, tensors: Tensors) -> int:
    """Compute the CRC-32 of a file's JSON value and its tensors."""
    checksum = zlib.crc32(json.dumps(value).encode())
    for _, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{tensor.dtype}{tensor.shape}".encode(), checksum)
        checksum = zlib.crc32(tensor.reshape(-1).data, checksum)
    return checksum


def _extract_tensors(value: Any, name: str, tensors: Tensors) -> Any:
    """Move the numeric arrays in nested dicts and lists into `tensors`, and return strict JSON."""
    prefix = f"{name}." if name else ""
    match value:
        case dict():
            return {
                key: _extract_tensors(item, prefix + key, tensors) for key, item in value.items()
            }
        case list():
            return [_extract_tensors(item, f"{prefix}{i}", tensors) for i, item in enumerate(value)]
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case np.ndarray() if value.dtype.kind in "UT":
            return {"$strings": value.tolist()}
        case np.ndarray() if value.dtype.kind == "O":
            return {"$objects": to_plain(value.tolist())}
        case np.ndarray() if factors := _factor_filters(value):
            return {"$product": _extract_tensors(factors, name, tensors)}
        case np.ndarray():
            tensors[name] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
            return {"$tensor": name}
    return value


def _factor_filters(array: Array) -> list[Array]:
    """Return int8 values and a step for each filter whose product is exactly `array`, or nothing.

    Convolution filters that were rounded to such steps then take a quarter of the space.
    """
    if array.ndim != 4 or array.dtype != np.float32 or array.size <= len(array):
        return []
    with np.errstate(all="ignore"):
        steps = np.abs(array).max(axis=(1, 2, 3), keepdims=True) / np.float32(127)
        integers = np.rint(array / steps).astype(np.int8)
        return [integers, steps] if np.array_equal(integers * steps, array) else []


def _insert_tensors(value: Any, tensors: Tensors) -> Any:
    """Replace the placeholders that `_extract_tensors` left in JSON by their arrays and floats."""
    match value:
        case {"$float": str(text)}:
            return float(text)
        case {"$strings": list(strings)}:
            return np.array(strings, dtype=str)
        case {"$objects": list(objects)}:
            return np.array(objects, dtype=object)
        case {"$tensor": str(name)}:
            return tensors[name]
        case {"$product": list(factors)}:
            integers, steps = _insert_tensors(factors, tensors)
            return np.multiply(integers, steps)
        case dict():
            return {key: _insert_tensors(item, tensors) for key, item in value.items()}
        case list():
            return [_insert_tensors(item, tensors) for item in value]
    return value
