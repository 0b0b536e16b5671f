"""Records to and from plain values: dicts, lists, scalars and arrays.

A record is a dataclass whose fields are arrays, scalars, Literals, unions, tuples, lists,
str-keyed dicts and other records. Its type hints are the schema. A field is stored under its own
name, unless its metadata gives another as "stored_as", which lets code rename what files cannot.

msgspec cannot tell apart the dataclasses of a union without a tag, which files lack. cattrs needs
as much code as this for strict scalars, arrays and such unions.
"""

import dataclasses
from functools import cache
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from facefront.base.errors import InputError


def to_plain(value: Any) -> Any:
    """Recursively turn dataclasses into dicts, tuples into lists, NumPy scalars into Python's."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str | np.ndarray):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: to_plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {key: to_plain(getattr(value, name)) for key, name in _field_names(value).items()}
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def from_plain(value: Any, hint: Any, where: str = "value") -> Any:
    """Build the type `hint` from a plain value, or raise an `InputError` that names the bad field.

    A part hinted as `Any` stays plain. A field may be absent only if it has a default, which is how
    a dataclass gains a field without a new format number. `where` names the value in errors. A
    plain value is made of dicts, lists, scalars and arrays, as `to_plain` returns it.
    """
    origin, args = get_origin(hint) or hint, get_args(hint)
    if hint is Any:
        return value
    if origin in (Union, UnionType):
        return _build_union(value, args, where)
    if origin is Literal and isinstance(value, str | int) and value in args:
        return value
    if origin in (np.ndarray, NDArray) and isinstance(value, np.ndarray):
        return _check_dtype(value, hint, where)
    if origin in (tuple, list) and isinstance(value, list):
        fixed_length = origin is tuple and args[-1] is not Ellipsis
        hints = args if fixed_length else args[:1] * len(value)
        if len(hints) != len(value):
            raise InputError(f"{where} should have {len(hints)} items, not {len(value)}")
        return origin(from_plain(item, hints[i], f"{where}.{i}") for i, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: from_plain(item, args[1], f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(origin) and isinstance(value, dict):
        return _build_record(value, hint, where)
    if hint is float and type(value) is int:
        return float(value)
    if hint in (bool, int, float, str, NoneType) and type(value) is hint:
        return value
    raise InputError(f"{where} should be {_describe(hint)}, not {value!r:.40}")


def _build_record(value: dict[str, Any], record_type: Any, where: str) -> Any:
    """Build a dataclass from a dict of its stored fields, refusing unknown ones."""
    names, hints = _field_names(get_origin(record_type) or record_type), _field_hints(record_type)
    if unknown := value.keys() - names.keys():
        raise InputError(f"{where} has the unknown field {min(unknown)!r}")
    fields = {
        names[key]: from_plain(value[key], hints[names[key]], f"{where}.{key}") for key in value
    }
    try:
        return record_type(**fields)
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        # A record's own checks can trip over a shape that they never expected.
        raise InputError(f"{where}: {error}") from error


def _build_union(value: Any, hints: tuple[Any, ...], where: str) -> Any:
    """Build the first of the union members `hints` that fits the value."""
    if type(value) in hints:
        return value
    reasons = []
    for hint in hints:
        try:
            return from_plain(value, hint, where)
        except ValueError as error:
            if hint is not NoneType:
                reasons.append(str(error))
    raise InputError("; or ".join(reasons))


def _check_dtype(array: NDArray[Any], hint: Any, where: str) -> NDArray[Any]:
    """Return the array if it has the dtype that an `NDArray` hint names, or raise."""
    allowed = _scalar_types(hint)
    if allowed and not any(np.issubdtype(array.dtype, scalar) for scalar in allowed):
        raise InputError(f"{where} should hold {allowed[0].__name__}, not {array.dtype}")
    return array


def _scalar_types(hint: Any) -> list[type]:
    """List the NumPy scalar types that are named anywhere inside a type hint."""
    origin = get_origin(hint) or hint
    if isinstance(origin, type) and issubclass(origin, np.generic):
        return [origin]
    return [scalar for argument in get_args(hint) for scalar in _scalar_types(argument)]


def _describe(hint: Any) -> str:
    """Describe a type hint in words, for an error message."""
    if get_origin(hint) is Literal:
        return f"one of {get_args(hint)}"
    return f"of type {hint.__name__}"


def _field_names(record: Any) -> dict[str, str]:
    """Map each dataclass field's name in a file to its name in code."""
    fields = [field for field in dataclasses.fields(record) if field.init]
    return {field.metadata.get("stored_as", field.name): field.name for field in fields}


@cache
def _field_hints(hint: Any) -> dict[str, Any]:
    """Return the field types of a dataclass, with a generic one's type arguments filled in."""
    record_type = get_origin(hint) or hint
    arguments = dict(zip(getattr(record_type, "__parameters__", ()), get_args(hint), strict=True))

    def substitute(hint: Any) -> Any:
        """Replace the type variables in a hint by the dataclass's type arguments."""
        if isinstance(hint, TypeVar):
            return arguments[hint]
        variables = getattr(hint, "__parameters__", ()) if arguments else ()
        return hint[tuple(arguments[variable] for variable in variables)] if variables else hint

    return {name: substitute(hint) for name, hint in get_type_hints(record_type).items()}
