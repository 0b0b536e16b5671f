"""The base of the typed results that `tune`, `evolve`, `study`, `evaluate` and training return."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, eq=False)
class Result(dict[str, Any]):
    """A dataclass that is also a dict of its fields: ``result.gamma`` is ``result["gamma"]``.

    So it can be given to `json.dumps`. Declare subclasses with ``@dataclass(frozen=True,
    eq=False)``. A field that defaults to None has no key while it is None.
    """

    def __post_init__(self) -> None:
        """Copy each field into the dict, leaving out optional fields that are None."""
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                self[field.name] = value
